/* Winograd's convolution (codegen/gemm/winograd_transforms.c). A block of tiles goes from the image to
 * points, through a GEMM for each point and back to pixels within one thread's scratch. Unless frozen, the
 * filters are transformed a panel at a time, just before they are used, so they need no memory of their own.
 *
 * The transforms subtract, so one infinite pixel or tap makes NaN where the plain sum gives an infinity or a
 * number. But a result that comes out finite had only finite terms. So the others are computed again, by the
 * indirect convolution that the contraction's own GEMM describes.
 *
 * In a large tile, a result also takes rounding errors from pixels outside its window. So one that is far
 * smaller than another of its tile is computed again too. */
#include "codegen/gemm/emit.h"
#include "codegen/gemm/winograd.h"
#include "codegen/loops/reals.h"

enum { IMAGE, DOWN, ACROSS, TILE_AXES };
enum { MOST_RANGE_IN_TILE = 64 };

static void transform_image(bl_emitter *emitter, const bl_winograd *winograd, const bl_row_block *rows) {
    bl_emit_window_offsets(emitter, &winograd->indirection, rows);
    LLVMValueRef arguments[BL_MOST_PARAMETERS] = {
        [BL_IMAGE_PIXELS] = rows->a,
        [BL_IMAGE_TABLE] = bl_scratch_at(emitter, winograd->indirection.table),
        [BL_IMAGE_TAP_STRIDE] = bl_kernel_integer(emitter, winograd->indirection.tap_stride),
        [BL_IMAGE_TILES] = rows->count,
        [BL_IMAGE_CHANNELS] = bl_kernel_integer(emitter, winograd->channels),
        [BL_IMAGE_A] = bl_scratch_at(emitter, winograd->a),
        [BL_IMAGE_ROW_STRIDE] = bl_kernel_integer(emitter, winograd->row_stride),
        [BL_IMAGE_POINT_STRIDE] = bl_kernel_integer(emitter, winograd->a_stride),
    };
    bl_call_microkernel(emitter, winograd->transform_image, &bl_winograd_image_prototype, arguments);
}

/* For some channels of one panel, which the block's depth counts. Unless it is packed already, that is done
 * first, a few channels at a time so that they stay in L1. */
static void transform_filters(bl_emitter *emitter, const bl_contraction *contraction,
                              const bl_panel_block *filters) {
    const bl_gemm *gemm = &contraction->gemm;
    const bl_winograd *winograd = &contraction->winograd;
    LLVMValueRef zero = bl_int(emitter, 0), taps = bl_kernel_integer(emitter, gemm->taps);
    LLVMValueRef k_stride = bl_kernel_integer(emitter, gemm->k_stride);
    LLVMValueRef step = bl_kernel_integer(emitter, winograd->packed_channels);
    bl_loop parts = bl_loop_enter(emitter, zero, filters->k);
    LLVMValueRef count = bl_int_minimum(emitter, step, bl_int_subtract(emitter, parts.end, parts.index));
    LLVMValueRef panel =
        bl_step_by(emitter, filters->b, bl_int_multiply(emitter, parts.index, taps), k_stride);
    LLVMValueRef tap_stride = bl_kernel_integer(emitter, winograd->tap_stride);
    if (gemm->pack.is_argument) {
        bl_loop segments = bl_loop_enter(emitter, zero, bl_int(emitter, BL_WINOGRAD_TAPS));
        LLVMValueRef passed =
            bl_int_multiply(emitter, segments.index, bl_kernel_integer(emitter, gemm->segment));
        LLVMValueRef first_k =
            bl_int_multiply(emitter, bl_int_add(emitter, filters->first_k, parts.index), taps);
        bl_panel_block part = {bl_step_by(emitter, panel, passed, k_stride),
                               bl_int_add(emitter, first_k, passed), bl_int_multiply(emitter, count, taps),
                               filters->first_column, filters->columns_left};
        bl_emit_packing(
            emitter, gemm, &part,
            bl_step_by(emitter, bl_scratch_at(emitter, winograd->packed), segments.index, tap_stride));
        bl_loop_end(emitter, &segments, taps);
        panel = bl_scratch_at(emitter, winograd->packed);
    }
    LLVMValueRef arguments[BL_MOST_PARAMETERS] = {
        [BL_FILTERS_PANEL] = panel,
        [BL_FILTERS_CHANNEL_STRIDE] = bl_kernel_integer(emitter, winograd->channel_stride),
        [BL_FILTERS_TAP_STRIDE] = tap_stride,
        [BL_FILTERS_CHANNELS] = count,
        [BL_FILTERS_B] = bl_element(emitter, BL_FLOAT32, bl_scratch_at(emitter, winograd->b),
                                    bl_int_multiply(emitter, parts.index, bl_int(emitter, gemm->nr))),
        [BL_FILTERS_POINT_STRIDE] = bl_kernel_integer(emitter, winograd->b_stride),
    };
    bl_call_microkernel(emitter, winograd->transform_filters, &bl_winograd_filters_prototype, arguments);
    bl_loop_end(emitter, &parts, step);
}

/* The products of all points for one panel. Each prefetches its share of the filters that come next. */
static void multiply_points(bl_emitter *emitter, const bl_contraction *contraction,
                            const bl_gemm_operands *operands, LLVMValueRef group) {
    const bl_gemm *gemm = &contraction->gemm;
    const bl_winograd *winograd = &contraction->winograd;
    LLVMValueRef zero = bl_int(emitter, 0), block = bl_kernel_integer(emitter, winograd->channel_block);
    LLVMValueRef row_bytes = bl_int(emitter, gemm->nr * (int64_t)sizeof(float));
    LLVMValueRef lines = bl_kernel_integer(emitter, winograd->prefetch_lines);
    LLVMValueRef channel_stride = bl_int_multiply(emitter, bl_kernel_integer(emitter, gemm->taps),
                                                  bl_kernel_integer(emitter, gemm->k_stride));
    LLVMValueRef point_count = bl_int(emitter, bl_winograd_points(winograd->result_side));
    bl_loop channels = bl_loop_enter(emitter, zero, bl_kernel_integer(emitter, winograd->channels));
    LLVMValueRef remaining = bl_int_subtract(emitter, channels.end, channels.index);
    LLVMValueRef count = bl_int_minimum(emitter, remaining, block);
    LLVMValueRef filters = bl_step_by(emitter, operands->b, channels.index, channel_stride);
    LLVMValueRef b = bl_scratch_at(emitter, winograd->b),
                 b_stride = bl_kernel_integer(emitter, winograd->b_stride);
    LLVMValueRef panel = bl_int_add(
        emitter, bl_int_multiply(emitter, group, bl_kernel_integer(emitter, contraction->panel_count)),
        bl_int_divide(emitter, operands->first_column, bl_int(emitter, gemm->nr)));
    if (winograd->transformed.is_argument)
        b = bl_step_by(emitter,
                       bl_step_by(emitter, bl_kernel_address(emitter, winograd->transformed), panel,
                                  bl_kernel_integer(emitter, winograd->transformed_panel_stride)),
                       channels.index, bl_int_multiply(emitter, row_bytes, point_count));
    else
        transform_filters(
            emitter, contraction,
            &(bl_panel_block){filters, channels.index, count, operands->first_column, operands->n});

    bl_loop points = bl_loop_enter(emitter, zero, point_count);
    LLVMValueRef a = bl_element(emitter, BL_FLOAT32, bl_scratch_at(emitter, winograd->a), channels.index);
    LLVMValueRef tiles[BL_MOST_PARAMETERS] = {
        [BL_TILES_A] = bl_step_by(emitter, a, points.index, bl_kernel_integer(emitter, winograd->a_stride)),
        [BL_TILES_ROW_OFFSETS] = bl_scratch_at(emitter, winograd->row_offsets),
        [BL_TILES_M] = operands->m,
        [BL_TILES_K_OFFSETS] = LLVMConstNull(emitter->module->pointer),
        [BL_TILES_K] = count,
        [BL_TILES_PANEL] = bl_step_by(emitter, b, points.index, b_stride),
        [BL_TILES_PANEL_STRIDE] = row_bytes,
        [BL_TILES_C] = bl_step_by(emitter, bl_scratch_at(emitter, winograd->c), points.index,
                                  bl_kernel_integer(emitter, winograd->c_stride)),
        [BL_TILES_C_STRIDE] = row_bytes,
        [BL_TILES_ACCUMULATES] = channels.index,
        [BL_TILES_NEXT_PANEL] =
            bl_select(emitter, bl_int_less(emitter, block, remaining),
                      bl_step_by(emitter, filters, block, channel_stride), operands->next_b),
        [BL_TILES_PREFETCH_OFFSETS] =
            bl_element(emitter, BL_INT64, bl_kernel_address(emitter, winograd->prefetch_offsets),
                       bl_int_multiply(emitter, points.index, lines)),
        [BL_TILES_PREFETCH_LINES] = lines,
        [BL_TILES_TAPS] = zero,
        [BL_TILES_TAP_STRIDE] = zero,
        [BL_TILES_UNPACKED] = LLVMConstNull(emitter->module->pointer),
    };
    tiles[BL_TILES_RESULTS] = tiles[BL_TILES_C];
    tiles[BL_TILES_RESULT_STRIDE] = row_bytes;
    if (winograd->transformed.is_argument) {
        tiles[BL_TILES_NEXT_PANEL] = bl_advance(emitter, tiles[BL_TILES_PANEL], b_stride);
        tiles[BL_TILES_PREFETCH_OFFSETS] = bl_kernel_address(emitter, winograd->prefetch_offsets);
    }
    bl_call_microkernel(emitter, winograd->tiles, &bl_tiles_prototype, tiles);
    bl_loop_end(emitter, &points, bl_int(emitter, 1));
    bl_loop_end(emitter, &channels, block);
}

/* Returns an i1 for whether any of the pixels is not finite. */
static LLVMValueRef compute_pixels(bl_emitter *emitter, const bl_contraction *contraction,
                                   const bl_gemm_trip *trip) {
    const bl_winograd *winograd = &contraction->winograd;
    LLVMValueRef nr = bl_int(emitter, contraction->gemm.nr),
                 needs_repair = bl_variable(emitter, bl_int32(emitter, 0));
    LLVMValueRef panel_stride = bl_kernel_integer(emitter, contraction->gemm.panel_stride);
    bl_loop columns = bl_loop_enter(emitter, bl_int(emitter, 0), trip->operands.n);
    bl_gemm_operands operands = trip->operands;
    operands.b = bl_step_by(emitter, operands.b, bl_int_divide(emitter, columns.index, nr), panel_stride);
    operands.n = bl_int_subtract(emitter, columns.end, columns.index);
    operands.next_b = bl_select(emitter, bl_int_less(emitter, nr, operands.n),
                                bl_advance(emitter, operands.b, panel_stride), operands.next_b);
    operands.first_column = bl_int_add(emitter, operands.first_column, columns.index);
    multiply_points(emitter, contraction, &operands, trip->rows.matrix);
    LLVMValueRef arguments[BL_MOST_PARAMETERS] = {
        [BL_RESULT_C] = bl_scratch_at(emitter, winograd->c),
        [BL_RESULT_POINT_STRIDE] = bl_kernel_integer(emitter, winograd->c_stride),
        [BL_RESULT_TILES] = operands.m,
        [BL_RESULT_PIXELS] =
            bl_element(emitter, BL_FLOAT32, bl_scratch_at(emitter, winograd->pixels), columns.index),
        [BL_RESULT_PIXEL_STRIDE] = trip->block.row_bytes,
    };
    LLVMValueRef outcome =
        bl_call_microkernel(emitter, winograd->transform_result, &bl_winograd_result_prototype, arguments);
    bl_set(emitter, needs_repair, LLVMBuildOr(emitter->builder, bl_get(emitter, needs_repair), outcome, ""));
    bl_loop_end(emitter, &columns, nr);
    return LLVMBuildIsNotNull(emitter->builder, bl_get(emitter, needs_repair), "");
}

/* Finite pixels stay as they are, so that none depends on how the tiles were shared out. */
static void repair_pixels(bl_emitter *emitter, const bl_kernel *kernel, const bl_gemm_trip *trip,
                          const bl_block *block) {
    const bl_contraction *contraction = &kernel->contraction;
    bl_lanes whole = bl_whole_vector(emitter, BL_FLOAT32);
    bl_gemm_operands operands = trip->operands;
    operands.m = block->row_count;
    bl_emit_row_offsets(emitter, contraction,
                        &(bl_row_block){.first = block->first_row, .count = operands.m, .a = operands.a});
    bl_emit_gemm(emitter, kernel, &contraction->gemm, &operands);
    bl_loop bytes =
        bl_loop_enter(emitter, bl_int(emitter, 0), bl_int_multiply(emitter, operands.m, block->row_bytes));
    LLVMValueRef address = bl_advance(emitter, block->elements, bytes.index);
    LLVMValueRef pixels = bl_load(emitter, BL_FLOAT32, address, whole);
    LLVMValueRef sums = bl_load(emitter, BL_FLOAT32, bl_advance(emitter, operands.c, bytes.index), whole);
    LLVMValueRef is_finite = is(emitter, magnitude_of(emitter, pixels), LLVMRealOLT, INFINITY);
    bl_store(emitter, BL_FLOAT32, address, bl_select(emitter, is_finite, pixels, sums), whole);
    bl_loop_end(emitter, &bytes, bl_int(emitter, emitter->module->target->vector_bytes));
}

static LLVMValueRef in_every_lane(const bl_emitter *emitter, LLVMValueRef condition) {
    return bl_intrinsic(emitter, "llvm.vector.reduce.and", &condition, 1);
}

/* The results of one tile that lie within the image, for one vector of filters. */
typedef struct tile_results {
    LLVMValueRef first, row_count, row_stride, column_count, column_stride;
} tile_results;

/* Makes NaN of each result that the others dwarf for every filter, and sets the variable if there was one. */
static void spoil_dwarfed_results(bl_emitter *emitter, const tile_results *tile, LLVMValueRef needs_repair) {
    LLVMBuilderRef builder = emitter->builder;
    bl_lanes whole = bl_whole_vector(emitter, BL_FLOAT32);
    LLVMValueRef zero = bl_int(emitter, 0), one = bl_int(emitter, 1);
    LLVMValueRef nothing = LLVMConstNull(bl_type(emitter, BL_FLOAT32, whole.count));
    LLVMValueRef least = bl_variable(emitter, bl_real_like(nothing, INFINITY)),
                 most = bl_variable(emitter, nothing);
    bl_loop rows = bl_loop_enter(emitter, zero, tile->row_count);
    for (int column = 0; column < BL_WINOGRAD_LARGE; column++) {
        LLVMValueRef address =
            bl_step_by_clamped(emitter, bl_step_by(emitter, tile->first, rows.index, tile->row_stride),
                               bl_int(emitter, column), tile->column_count, tile->column_stride);
        LLVMValueRef size = magnitude_of(emitter, bl_load(emitter, BL_FLOAT32, address, whole));
        LLVMValueRef low = bl_get(emitter, least), high = bl_get(emitter, most);
        bl_set(emitter, least,
               bl_select(emitter, LLVMBuildFCmp(builder, LLVMRealOLT, size, low, ""), size, low));
        /* As bits, a NaN is the greatest. It may stand for a sum that overflowed. */
        high = bl_int_maximum(emitter, as(emitter, size, BL_INT32), as(emitter, high, BL_INT32));
        bl_set(emitter, most, as(emitter, high, BL_FLOAT32));
    }
    bl_loop_end(emitter, &rows, one);
    LLVMValueRef limit =
        times(emitter, bl_get(emitter, most), bl_real_like(nothing, 1.0 / MOST_RANGE_IN_TILE));
    LLVMValueRef is_empty = in_every_lane(emitter, is(emitter, limit, LLVMRealOEQ, 0));
    LLVMValueRef is_wide =
        in_every_lane(emitter, LLVMBuildFCmp(builder, LLVMRealULE, bl_get(emitter, least), limit, ""));

    LLVMBasicBlockRef pending =
        bl_if(emitter, LLVMBuildAnd(builder, is_wide, LLVMBuildNot(builder, is_empty, ""), ""));
    rows = bl_loop_enter(emitter, zero, tile->row_count);
    bl_loop columns = bl_loop_enter(emitter, zero, tile->column_count);
    LLVMValueRef address = bl_step_by(emitter, bl_step_by(emitter, tile->first, rows.index, tile->row_stride),
                                      columns.index, tile->column_stride);
    LLVMValueRef value = bl_load(emitter, BL_FLOAT32, address, whole);
    LLVMValueRef is_dwarfed =
        in_every_lane(emitter, LLVMBuildFCmp(builder, LLVMRealULE, magnitude_of(emitter, value), limit, ""));
    bl_store(emitter, BL_FLOAT32, address, bl_select(emitter, is_dwarfed, bl_real_like(value, NAN), value),
             whole);
    bl_set(emitter, needs_repair, LLVMBuildOr(builder, bl_get(emitter, needs_repair), is_dwarfed, ""));
    bl_loop_end(emitter, &columns, one);
    bl_loop_end(emitter, &rows, one);
    bl_end_if(emitter, pending);
}

/* For a run of large tiles, whose top row is the block. Returns whether the run now needs repair. */
static LLVMValueRef check_ranges(bl_emitter *emitter, const bl_block *block, LLVMValueRef row_count,
                                 LLVMValueRef row_stride, LLVMValueRef needs_repair) {
    LLVMValueRef zero = bl_int(emitter, 0), side = bl_int(emitter, BL_WINOGRAD_LARGE),
                 flag = bl_variable(emitter, needs_repair);
    bl_loop across = bl_loop_enter(emitter, zero, block->row_count);
    tile_results tile = {
        .row_count = row_count,
        .row_stride = row_stride,
        .column_stride = block->row_bytes,
        .column_count = bl_int_minimum(emitter, side, bl_int_subtract(emitter, across.end, across.index))};
    bl_loop filters = bl_loop_enter(emitter, zero, block->column_count);
    tile.first =
        bl_element(emitter, BL_FLOAT32, bl_step_by(emitter, block->elements, across.index, block->row_bytes),
                   filters.index);
    spoil_dwarfed_results(emitter, &tile, flag);
    bl_loop_end(emitter, &filters, bl_int(emitter, bl_whole_vector(emitter, BL_FLOAT32).count));
    bl_loop_end(emitter, &across, side);
    return bl_get(emitter, flag);
}

/* The epilogue takes pixels that follow one another, so the tiles go in runs that lie side by side. */
static void finish_tiles(bl_emitter *emitter, const bl_kernel *kernel, const bl_gemm_trip *trip,
                         LLVMValueRef needs_repair) {
    const bl_winograd *winograd = &kernel->contraction.winograd;
    LLVMValueRef zero = bl_int(emitter, 0), one = bl_int(emitter, 1),
                 side = bl_int(emitter, winograd->result_side);
    LLVMValueRef height = bl_kernel_integer(emitter, winograd->result_extents[0]);
    LLVMValueRef width = bl_kernel_integer(emitter, winograd->result_extents[1]);
    LLVMValueRef images =
        bl_int_multiply(emitter, trip->rows.matrix, bl_kernel_integer(emitter, winograd->tile_counts[IMAGE]));
    LLVMValueRef earlier_groups =
        bl_int_multiply(emitter, images, bl_int_multiply(emitter, height, width)); /* Their pixels. */
    LLVMValueRef place[TILE_AXES];
    bl_loop runs = bl_loop_enter(emitter, zero, trip->rows.count);
    bl_split_index(emitter, bl_int_add(emitter, trip->rows.first, runs.index), winograd->tile_counts,
                   TILE_AXES, place);
    LLVMValueRef down = bl_int_multiply(emitter, place[DOWN], side),
                 across = bl_int_multiply(emitter, place[ACROSS], side);
    bl_block block = trip->block;
    block.row_count =
        bl_int_minimum(emitter, bl_int_subtract(emitter, width, across),
                       bl_int_multiply(emitter, bl_int_subtract(emitter, runs.end, runs.index), side));
    LLVMValueRef top = bl_int_add(emitter, bl_int_multiply(emitter, place[IMAGE], height), down);
    LLVMValueRef row_count = bl_int_minimum(emitter, side, bl_int_subtract(emitter, height, down));
    LLVMValueRef tile_bytes = bl_int_multiply(emitter, side, block.row_bytes);
    LLVMValueRef row_stride = bl_int_multiply(emitter, runs.end, tile_bytes);
    block.elements = bl_step_by(emitter, bl_scratch_at(emitter, winograd->pixels), runs.index, tile_bytes);
    if (winograd->result_side == BL_WINOGRAD_LARGE)
        needs_repair = check_ranges(emitter, &block, row_count, row_stride, needs_repair);

    bl_loop rows = bl_loop_enter(emitter, zero, row_count);
    block.first_row =
        bl_int_add(emitter, bl_int_multiply(emitter, bl_int_add(emitter, top, rows.index), width), across);
    block.elements = bl_step_by(emitter, block.elements, rows.index, row_stride);
    LLVMBasicBlockRef pending = bl_if(emitter, needs_repair);
    repair_pixels(emitter, kernel, trip, &block);
    bl_end_if(emitter, pending);
    block.first_row = bl_int_add(emitter, block.first_row, earlier_groups);
    bl_emit_epilogue(emitter, kernel, &block);
    bl_loop_end(emitter, &rows, one);
    bl_loop_end(emitter, &runs,
                bl_int_divide(emitter,
                              bl_int_add(emitter, block.row_count, bl_int_subtract(emitter, side, one)),
                              side));
}

void bl_emit_winograd_kernel(bl_emitter *emitter, const bl_kernel *kernel) {
    const bl_contraction *contraction = &kernel->contraction;
    const bl_winograd *winograd = &contraction->winograd;
    bl_gemm_trip trip = bl_begin_gemm_trips(emitter, contraction);
    LLVMBasicBlockRef pending = bl_if(emitter, trip.has_new_rows);
    bl_emit_offsets(emitter, &(bl_walk){.rank = 1, .strides = {winograd->row_stride}}, bl_int(emitter, 0),
                    trip.rows.count, bl_scratch_at(emitter, winograd->row_offsets));
    transform_image(emitter, winograd, &trip.rows);
    bl_end_if(emitter, pending);
    finish_tiles(emitter, kernel, &trip, compute_pixels(emitter, contraction, &trip));
    bl_end_gemm_trips(emitter, &trip);
}
