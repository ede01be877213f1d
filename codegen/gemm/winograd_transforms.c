/* The transforms of Winograd's F(2x2, 3x3) and F(4x4, 3x3), as in Lavin and Gray, "Fast Algorithms for
 * Convolutional Neural Networks" (2016). Along one axis, four pixels d and three taps g give two results y
 * with four products:
 *
 *     a = (d0 - d2,  d1 + d2,       d2 - d1,       d3 - d1)
 *     b = (g0,       g0 + g1 + g2,  g0 - g1 + g2,  g2)
 *     c = a b,       y = (c0 + (c1 + c2) / 2,  (c1 - c2) / 2 + c3)
 *
 * Done along both axes, 16 products take the place of 36. With six pixels, 36 take the place of 144. Its
 * points 1/2 and -2 round less than the usual 2 and -2. Every factor is exact in binary, and one division
 * comes last, so small whole numbers give exact results, as when a convolution counts the ones of a mask.
 *
 * Lanes are channels for pixels, and filters for taps. */
#include "codegen/gemm/microkernels.h"
#include "codegen/gemm/winograd.h"
#include "codegen/loops/reals.h"

enum { LARGE_DENOMINATOR = 15 }; /* Along one axis. */

/* One row or column of a tile, whose values lie `step` apart. It is transformed in place. */
typedef struct line {
    LLVMValueRef *values;
    ptrdiff_t step;
    int result_side;
} line;

static line row_of(LLVMValueRef *tile, int result_side, ptrdiff_t row) {
    return (line){tile + row * bl_winograd_side(result_side), 1, result_side};
}

static line column_of(LLVMValueRef *tile, int result_side, int column) {
    return (line){tile + column, bl_winograd_side(result_side), result_side};
}

static void read_line(line source, LLVMValueRef *values, int count) {
    for (int index = 0; index < count; index++)
        values[index] = source.values[index * source.step];
}

static void write_line(line target, const LLVMValueRef *values, int count) {
    for (int index = 0; index < count; index++)
        target.values[index * target.step] = values[index];
}

static void pixels_to_points(const bl_emitter *emitter, line pixels) {
    LLVMValueRef d[BL_WINOGRAD_MOST_SIDE] = {NULL};
    read_line(pixels, d, bl_winograd_side(pixels.result_side));
    LLVMValueRef first = minus(emitter, d[0], d[2]), odd = minus(emitter, d[3], d[1]);
    if (pixels.result_side == BL_WINOGRAD_SMALL) {
        LLVMValueRef a[] = {first, plus(emitter, d[1], d[2]), minus(emitter, d[2], d[1]), odd};
        write_line(pixels, a, BL_COUNT_OF(a));
        return;
    }
    LLVMValueRef even = minus(emitter, d[4], d[2]), last = minus(emitter, d[5], d[3]);
    LLVMValueRef low = scale_add(emitter, d[2], 1.5, odd), high = scale_add(emitter, d[3], 1.5, even);
    LLVMValueRef a[] = {scale_add(emitter, odd, 1.5, plus(emitter, first, even)),
                        plus(emitter, high, low),
                        minus(emitter, high, low),
                        scale_add(emitter, odd, 2, even),
                        scale_add(emitter, odd, -0.5, even),
                        scale_add(emitter, even, 1.5, minus(emitter, last, odd))};
    write_line(pixels, a, BL_COUNT_OF(a));
}

static void taps_to_points(const bl_emitter *emitter, line taps) {
    LLVMValueRef g[BL_WINOGRAD_FILTER_SIDE], b[BL_WINOGRAD_MOST_SIDE];
    int last = bl_winograd_side(taps.result_side) - 1;
    read_line(taps, g, BL_COUNT_OF(g));
    b[0] = g[0];
    for (int point = 1; point < last; point++) {
        double x = bl_winograd_abscissas[point];
        b[point] = scale_add(emitter, g[1], x, scale_add(emitter, g[2], x * x, g[0]));
    }
    b[last] = g[2];
    write_line(taps, b, last + 1);
}

/* The results of a large tile are left to be divided. */
static void points_to_pixels(const bl_emitter *emitter, line points) {
    LLVMValueRef c[BL_WINOGRAD_MOST_SIDE] = {NULL};
    read_line(points, c, bl_winograd_side(points.result_side));
    LLVMValueRef sum = plus(emitter, c[1], c[2]), difference = minus(emitter, c[1], c[2]);
    if (points.result_side == BL_WINOGRAD_SMALL) {
        LLVMValueRef y[] = {scale_add(emitter, sum, 0.5, c[0]), scale_add(emitter, difference, 0.5, c[3])};
        write_line(points, y, BL_COUNT_OF(y));
        return;
    }
    LLVMValueRef odd = times(emitter, sum, bl_real_like(sum, 5));
    LLVMValueRef even = times(emitter, difference, bl_real_like(sum, 5));
    LLVMValueRef y[] = {
        scale_add(emitter, c[0], LARGE_DENOMINATOR, plus(emitter, scale_add(emitter, c[3], -16, c[4]), even)),
        scale_add(emitter, scale_add(emitter, c[3], 4, c[4]), -2, odd),
        scale_add(emitter, minus(emitter, c[4], c[3]), 4, even),
        scale_add(emitter, c[5], LARGE_DENOMINATOR,
                  scale_add(emitter, scale_add(emitter, c[4], 4, c[3]), -2, odd))};
    write_line(points, y, BL_COUNT_OF(y));
}

/* Transforms the rows of a tile whose columns are done, and stores each point in its matrix. */
static void store_points(bl_emitter *emitter, LLVMValueRef *tile, int result_side,
                         void (*transform)(const bl_emitter *emitter, line values), LLVMValueRef address,
                         LLVMValueRef point_stride) {
    int side = bl_winograd_side(result_side);
    for (int point = 0; point < side * side; point++) {
        if (point % side == 0)
            transform(emitter, row_of(tile, result_side, point / side));
        bl_store(emitter, BL_FLOAT32, address, tile[point], bl_whole_vector(emitter, BL_FLOAT32));
        address = bl_advance(emitter, address, point_stride);
    }
}

void bl_emit_winograd_image(bl_emitter *emitter, const bl_kernel *kernel) {
    int result_side = kernel->microkernel.result_side, side = bl_winograd_side(result_side);
    LLVMValueRef zero = bl_int(emitter, 0), offsets[BL_WINOGRAD_MOST_POINTS] = {NULL},
                 tile[BL_WINOGRAD_MOST_POINTS] = {NULL};
    bl_loop tiles = bl_loop_enter(emitter, zero, bl_parameter(emitter, BL_IMAGE_TILES));
    LLVMValueRef table = bl_parameter(emitter, BL_IMAGE_TABLE);
    for (int point = 0; point < side * side; point++) {
        offsets[point] = bl_load_word(emitter, table, tiles.index);
        table = bl_advance(emitter, table, bl_parameter(emitter, BL_IMAGE_TAP_STRIDE));
    }
    LLVMValueRef row = bl_step_by(emitter, bl_parameter(emitter, BL_IMAGE_A), tiles.index,
                                  bl_parameter(emitter, BL_IMAGE_ROW_STRIDE));
    for (bl_vector_loop sweep =
             bl_vector_loop_over(zero, bl_parameter(emitter, BL_IMAGE_CHANNELS),
                                 bl_whole_vector(emitter, BL_FLOAT32).count, kernel->microkernel.has_tail);
         bl_vector_loop_next(emitter, &sweep);) {
        LLVMValueRef image =
            bl_element(emitter, BL_FLOAT32, bl_parameter(emitter, BL_IMAGE_PIXELS), sweep.index);
        for (int column = 0; column < side; column++) {
            for (int point = column; point < side * side; point += side)
                tile[point] =
                    bl_load(emitter, BL_FLOAT32, bl_advance(emitter, image, offsets[point]), sweep.lanes);
            pixels_to_points(emitter, column_of(tile, result_side, column));
        }
        store_points(emitter, tile, result_side, pixels_to_points,
                     bl_element(emitter, BL_FLOAT32, row, sweep.index),
                     bl_parameter(emitter, BL_IMAGE_POINT_STRIDE));
    }
    bl_loop_end(emitter, &tiles, bl_int(emitter, 1));
}

static LLVMValueRef panel_row_bytes(const bl_emitter *emitter, const bl_kernel *kernel) {
    return bl_int(emitter, (int64_t)kernel->microkernel.vectors * emitter->module->target->vector_bytes);
}

void bl_emit_winograd_filters(bl_emitter *emitter, const bl_kernel *kernel) {
    enum { TAPS = BL_WINOGRAD_FILTER_SIDE };
    int result_side = kernel->microkernel.result_side, side = bl_winograd_side(result_side);
    LLVMValueRef zero = bl_int(emitter, 0), tile[BL_WINOGRAD_MOST_POINTS] = {NULL};
    bl_loop channels = bl_loop_enter(emitter, zero, bl_parameter(emitter, BL_FILTERS_CHANNELS));
    bl_loop bytes = bl_loop_enter(emitter, zero, panel_row_bytes(emitter, kernel));
    LLVMValueRef address =
        bl_step_by(emitter, bl_advance(emitter, bl_parameter(emitter, BL_FILTERS_PANEL), bytes.index),
                   channels.index, bl_parameter(emitter, BL_FILTERS_CHANNEL_STRIDE));
    for (int tap = 0; tap < TAPS * TAPS; tap++) {
        tile[tap / TAPS * side + tap % TAPS] =
            bl_load(emitter, BL_FLOAT32, address, bl_whole_vector(emitter, BL_FLOAT32));
        address = bl_advance(emitter, address, bl_parameter(emitter, BL_FILTERS_TAP_STRIDE));
    }
    for (int column = 0; column < TAPS; column++)
        taps_to_points(emitter, column_of(tile, result_side, column));
    store_points(emitter, tile, result_side, taps_to_points,
                 bl_step_by(emitter, bl_advance(emitter, bl_parameter(emitter, BL_FILTERS_B), bytes.index),
                            channels.index, bytes.end),
                 bl_parameter(emitter, BL_FILTERS_POINT_STRIDE));
    bl_loop_end(emitter, &bytes, bl_int(emitter, emitter->module->target->vector_bytes));
    bl_loop_end(emitter, &channels, bl_int(emitter, 1));
}

void bl_emit_winograd_result(bl_emitter *emitter, const bl_kernel *kernel) {
    int result_side = kernel->microkernel.result_side, side = bl_winograd_side(result_side);
    bl_lanes whole = bl_whole_vector(emitter, BL_FLOAT32);
    LLVMValueRef zero = bl_int(emitter, 0), tile[BL_WINOGRAD_MOST_POINTS] = {NULL};
    LLVMValueRef pixel_stride = bl_parameter(emitter, BL_RESULT_PIXEL_STRIDE);
    LLVMValueRef tile_stride = bl_int_multiply(emitter, pixel_stride, bl_int(emitter, result_side));
    /* Zero times a pixel is NaN unless the pixel is finite. */
    LLVMValueRef probe = bl_variable(emitter, LLVMConstNull(bl_type(emitter, BL_FLOAT32, whole.count)));
    bl_loop tiles = bl_loop_enter(emitter, zero, bl_parameter(emitter, BL_RESULT_TILES));
    bl_loop bytes = bl_loop_enter(emitter, zero, panel_row_bytes(emitter, kernel));
    LLVMValueRef address =
        bl_step_by(emitter, bl_advance(emitter, bl_parameter(emitter, BL_RESULT_C), bytes.index), tiles.index,
                   bytes.end);
    for (int point = 0; point < side * side; point++) {
        tile[point] = bl_load(emitter, BL_FLOAT32, address, whole);
        address = bl_advance(emitter, address, bl_parameter(emitter, BL_RESULT_POINT_STRIDE));
        if (point % side == side - 1)
            points_to_pixels(emitter, row_of(tile, result_side, point / side));
    }
    address = bl_step_by(emitter, bl_advance(emitter, bl_parameter(emitter, BL_RESULT_PIXELS), bytes.index),
                         tiles.index, tile_stride);
    for (int column = 0; column < result_side; column++) {
        points_to_pixels(emitter, column_of(tile, result_side, column));
        LLVMValueRef target = address, total = NULL;
        for (int row = 0; row < result_side; row++) {
            LLVMValueRef pixel = tile[row * side + column];
            total = row == 0 ? pixel : plus(emitter, total, pixel);
            if (result_side == BL_WINOGRAD_LARGE)
                pixel = over(emitter, pixel, bl_real_like(pixel, LARGE_DENOMINATOR * LARGE_DENOMINATOR));
            bl_store(emitter, BL_FLOAT32, target, pixel, whole);
            target = bl_step_by(emitter, target, tiles.end, tile_stride);
        }
        bl_set(emitter, probe, scale_add(emitter, total, 0, bl_get(emitter, probe)));
        address = bl_advance(emitter, address, pixel_stride);
    }
    bl_loop_end(emitter, &bytes, bl_int(emitter, emitter->module->target->vector_bytes));
    bl_loop_end(emitter, &tiles, bl_int(emitter, 1));
    LLVMValueRef sum = bl_emit_across_lanes(emitter, BL_OP_ADD, BL_FLOAT32, bl_get(emitter, probe));
    bl_return_if(emitter, is(emitter, sum, LLVMRealUNO, 0), bl_int32(emitter, 1));
}
