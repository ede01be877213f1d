/* Winograd's convolution (codegen/gemm/winograd_filters.h). A block of tiles goes from the image to points,
 * through the products and back to pixels within one thread's scratch, and so within one core's cache. */
#include "codegen/gemm/emit.h"
#include "codegen/gemm/microkernels.h"

enum { SIDE = BL_WINOGRAD_SIDE, POINTS = BL_WINOGRAD_POINTS, RESULT_SIDE = 2 };
enum { IMAGE, DOWN, ACROSS, TILE_AXES };

static LLVMValueRef add(const bl_emitter *emitter, LLVMValueRef left, LLVMValueRef right) {
    return LLVMBuildFAdd(emitter->builder, left, right, "");
}

static LLVMValueRef subtract(const bl_emitter *emitter, LLVMValueRef left, LLVMValueRef right) {
    return LLVMBuildFSub(emitter->builder, left, right, "");
}

/* Both work in place on one row or column of a tile, whose values lie `step` apart. */
static void pixels_to_points(const bl_emitter *emitter, LLVMValueRef *line, ptrdiff_t step) {
    LLVMValueRef pixels[] = {line[0], line[step], line[2 * step], line[3 * step]};
    line[0] = subtract(emitter, pixels[0], pixels[2]);
    line[step] = add(emitter, pixels[1], pixels[2]);
    line[2 * step] = subtract(emitter, pixels[2], pixels[1]);
    line[3 * step] = subtract(emitter, pixels[1], pixels[3]);
}

static void points_to_pixels(const bl_emitter *emitter, LLVMValueRef *line, ptrdiff_t step) {
    line[0] = add(emitter, line[0], add(emitter, line[step], line[2 * step]));
    line[step] = subtract(emitter, line[step], add(emitter, line[2 * step], line[3 * step]));
}

/* Gives the tile's image, and the row and column of its first pixel in the result. */
static void locate_tile(bl_emitter *emitter, const bl_winograd *winograd, LLVMValueRef tile,
                        LLVMValueRef *place) {
    bl_split_index(emitter, tile, winograd->tiles, TILE_AXES, place);
    for (int axis = DOWN; axis <= ACROSS; axis++)
        place[axis] = bl_int_multiply(emitter, place[axis], bl_int(emitter, RESULT_SIDE));
}

/* The address of each pixel that the tile reads. One in the padding gets that of the zeros. */
static void find_pixels(bl_emitter *emitter, const bl_contraction *contraction, LLVMValueRef tile,
                        LLVMValueRef *addresses) {
    const bl_winograd *winograd = &contraction->winograd;
    LLVMValueRef place[TILE_AXES], offsets[2][SIDE], is_inside[2][SIDE];
    locate_tile(emitter, winograd, tile, place);
    for (int side = 0; side < 2; side++) {
        LLVMValueRef first =
            bl_int_subtract(emitter, place[DOWN + side], bl_kernel_integer(emitter, winograd->padding[side]));
        for (int step = 0; step < SIDE; step++) {
            LLVMValueRef index = bl_int_add(emitter, first, bl_int(emitter, step));
            offsets[side][step] = bl_distance(emitter, &index, &winograd->image_strides[DOWN + side], 1);
            is_inside[side][step] =
                LLVMBuildICmp(emitter->builder, LLVMIntULT, index,
                              bl_kernel_integer(emitter, winograd->image_extents[side]), "");
        }
    }
    LLVMValueRef image = bl_element(emitter, BL_FLOAT32, bl_kernel_address(emitter, contraction->left.base),
                                    bl_distance(emitter, place, winograd->image_strides, 1));
    for (int point = 0; point < POINTS; point++) {
        int row = point / SIDE, column = point % SIDE;
        LLVMValueRef offset = bl_int_add(emitter, offsets[0][row], offsets[1][column]);
        addresses[point] = bl_select(
            emitter, LLVMBuildAnd(emitter->builder, is_inside[0][row], is_inside[1][column], ""),
            bl_element(emitter, BL_FLOAT32, image, offset), bl_kernel_address(emitter, winograd->zeros));
    }
}

static void transform_image(bl_emitter *emitter, const bl_contraction *contraction,
                            const bl_row_block *rows) {
    const bl_winograd *winograd = &contraction->winograd;
    bl_lanes whole = bl_whole_vector(emitter, BL_FLOAT32);
    LLVMValueRef zero = bl_int(emitter, 0), pixels[POINTS], values[POINTS];
    bl_loop tiles = bl_loop_enter(emitter, zero, rows->count);
    find_pixels(emitter, contraction, bl_int_add(emitter, rows->first, tiles.index), pixels);
    LLVMValueRef first_point = bl_step_by(emitter, bl_scratch_at(emitter, winograd->points), tiles.index,
                                          bl_kernel_integer(emitter, contraction->rows.strides[0]));
    LLVMValueRef channels = bl_kernel_integer(emitter, contraction->depth.count);
    for (bl_vector_loop sweep = bl_vector_loop_over(zero, channels, whole.count, winograd->has_tail);
         bl_vector_loop_next(emitter, &sweep);) {
        for (int column = 0; column < SIDE; column++) {
            for (int point = column; point < POINTS; point += SIDE)
                values[point] =
                    bl_load(emitter, BL_FLOAT32, bl_element(emitter, BL_FLOAT32, pixels[point], sweep.index),
                            sweep.lanes);
            pixels_to_points(emitter, values + column, SIDE);
        }
        LLVMValueRef address = bl_element(emitter, BL_FLOAT32, first_point, sweep.index);
        for (int point = 0; point < POINTS; point++) {
            if (point % SIDE == 0)
                pixels_to_points(emitter, values + point, 1);
            bl_store(emitter, BL_FLOAT32, address, values[point], whole);
            address = bl_advance(emitter, address, bl_kernel_integer(emitter, winograd->left_bytes));
        }
    }
    bl_loop_end(emitter, &tiles, bl_int(emitter, 1));
}

static void multiply_points(bl_emitter *emitter, const bl_kernel *kernel, const bl_product_trip *trip) {
    const bl_contraction *contraction = &kernel->contraction;
    const bl_winograd *winograd = &contraction->winograd;
    LLVMValueRef zero = bl_int(emitter, 0);
    LLVMValueRef matrix_bytes = bl_kernel_integer(emitter, contraction->product.right.strides[0]);
    /* The row offsets count from the very first tile, and the scratch from the block's. */
    LLVMValueRef origin = bl_step_by(emitter, bl_scratch_at(emitter, winograd->points),
                                     bl_int_subtract(emitter, zero, trip->rows.first),
                                     bl_kernel_integer(emitter, contraction->rows.strides[0]));
    bl_loop points = bl_loop_enter(emitter, zero, bl_int(emitter, POINTS));
    bl_factors factors = trip->factors;
    factors.left =
        bl_step_by(emitter, origin, points.index, bl_kernel_integer(emitter, winograd->left_bytes));
    factors.right = bl_step_by(emitter, factors.right, points.index, matrix_bytes);
    factors.result =
        bl_step_by(emitter, factors.result, points.index, bl_kernel_integer(emitter, winograd->result_bytes));
    factors.upcoming = bl_select(emitter, bl_int_less(emitter, points.index, bl_int(emitter, POINTS - 1)),
                                 bl_advance(emitter, factors.right, matrix_bytes), factors.upcoming);
    bl_emit_block_product(emitter, kernel, &contraction->product, &factors);
    bl_loop_end(emitter, &points, bl_int(emitter, 1));
}

/* Turns the products of `count` tiles, from the block's row `first` on, into two rows of pixels. */
static void transform_products(bl_emitter *emitter, const bl_winograd *winograd, const bl_block *block,
                               LLVMValueRef first, LLVMValueRef count, LLVMValueRef pixel_row_bytes) {
    bl_lanes whole = bl_whole_vector(emitter, BL_FLOAT32);
    LLVMValueRef zero = bl_int(emitter, 0), values[POINTS];
    bl_loop tiles = bl_loop_enter(emitter, zero, count);
    LLVMValueRef products =
        bl_step_by(emitter, block->elements, bl_int_add(emitter, first, tiles.index), block->row_bytes);
    LLVMValueRef pixels =
        bl_step_by(emitter, bl_scratch_at(emitter, winograd->pixels),
                   bl_int_multiply(emitter, tiles.index, bl_int(emitter, RESULT_SIDE)), block->row_bytes);
    bl_loop columns = bl_loop_enter(emitter, zero, block->column_count);
    LLVMValueRef address = bl_element(emitter, BL_FLOAT32, products, columns.index);
    for (int point = 0; point < POINTS; point++) {
        values[point] = bl_load(emitter, BL_FLOAT32, address, whole);
        address = bl_advance(emitter, address, bl_kernel_integer(emitter, winograd->result_bytes));
        if (point % SIDE == SIDE - 1)
            points_to_pixels(emitter, values + point + 1 - SIDE, 1);
    }
    address = bl_element(emitter, BL_FLOAT32, pixels, columns.index);
    for (int column = 0; column < RESULT_SIDE; column++) {
        points_to_pixels(emitter, values + column, SIDE);
        bl_store(emitter, BL_FLOAT32, address, values[column], whole);
        bl_store(emitter, BL_FLOAT32, bl_advance(emitter, address, pixel_row_bytes), values[SIDE + column],
                 whole);
        address = bl_advance(emitter, address, block->row_bytes);
    }
    bl_loop_end(emitter, &columns, bl_int(emitter, whole.count));
    bl_loop_end(emitter, &tiles, bl_int(emitter, 1));
}

/* The epilogue takes pixels that follow one another, so the tiles go in runs that lie side by side. */
static void finish_tiles(bl_emitter *emitter, const bl_kernel *kernel, const bl_product_trip *trip) {
    const bl_winograd *winograd = &kernel->contraction.winograd;
    LLVMValueRef zero = bl_int(emitter, 0), one = bl_int(emitter, 1), two = bl_int(emitter, RESULT_SIDE);
    LLVMValueRef height = bl_kernel_integer(emitter, winograd->result_extents[0]);
    LLVMValueRef width = bl_kernel_integer(emitter, winograd->result_extents[1]);
    LLVMValueRef place[TILE_AXES];
    bl_loop runs = bl_loop_enter(emitter, zero, trip->rows.count);
    locate_tile(emitter, winograd, bl_int_add(emitter, trip->rows.first, runs.index), place);
    bl_block block = trip->block;
    block.row_count =
        bl_int_minimum(emitter, bl_int_subtract(emitter, width, place[ACROSS]),
                       bl_int_multiply(emitter, bl_int_subtract(emitter, runs.end, runs.index), two));
    LLVMValueRef length = bl_int_divide(emitter, bl_int_add(emitter, block.row_count, one), two);
    LLVMValueRef pixel_row_bytes =
        bl_int_multiply(emitter, bl_int_multiply(emitter, length, two), block.row_bytes);
    transform_products(emitter, winograd, &trip->block, runs.index, length, pixel_row_bytes);

    LLVMValueRef top = bl_int_add(emitter, bl_int_multiply(emitter, place[IMAGE], height), place[DOWN]);
    bl_loop rows = bl_loop_enter(emitter, zero,
                                 bl_int_minimum(emitter, two, bl_int_subtract(emitter, height, place[DOWN])));
    block.first_row = bl_int_add(
        emitter, bl_int_multiply(emitter, bl_int_add(emitter, top, rows.index), width), place[ACROSS]);
    block.elements =
        bl_step_by(emitter, bl_scratch_at(emitter, winograd->pixels), rows.index, pixel_row_bytes);
    bl_emit_epilogue(emitter, &kernel->nest, &block);
    bl_loop_end(emitter, &rows, one);
    bl_loop_end(emitter, &runs, length);
}

void bl_emit_winograd_kernel(bl_emitter *emitter, const bl_kernel *kernel) {
    const bl_contraction *contraction = &kernel->contraction;
    /* The first tile of the block whose points are in the scratch. Its later panels use them again. */
    LLVMValueRef transformed = bl_variable(emitter, bl_int(emitter, -1));
    bl_product_trip trip = bl_begin_product_trips(emitter, contraction);
    LLVMBasicBlockRef pending =
        bl_if(emitter, bl_int_less(emitter, bl_get(emitter, transformed), trip.rows.first));
    transform_image(emitter, contraction, &trip.rows);
    bl_set(emitter, transformed, trip.rows.first);
    bl_end_if(emitter, pending);
    multiply_points(emitter, kernel, &trip);
    finish_tiles(emitter, kernel, &trip);
    bl_end_product_trips(emitter, &trip);
}
