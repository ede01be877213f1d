/* The transforms of Winograd's F(2x2, 3x3), as in Lavin and Gray, "Fast Algorithms for Convolutional Neural
 * Networks" (2016). Along one axis, four pixels d and three taps g give two results y with four products:
 *
 *     a = (d0 - d2,  d1 + d2,             d2 - d1,             d1 - d3)
 *     b = (g0,       (g0 + g1 + g2) / 2,  (g0 - g1 + g2) / 2,  g2)
 *     c = a b,       y = (c0 + c1 + c2,  c1 - c2 - c3)
 *
 * Done along both axes, 16 products take the place of 36. Lanes are channels for pixels, and filters for
 * taps. */
#include "codegen/gemm/microkernels.h"
#include "codegen/loops/reals.h"

enum { SIDE = BL_WINOGRAD_SIDE, POINTS = BL_WINOGRAD_POINTS };

/* These three work in place on one row or column of a tile, whose values lie `step` apart. */

static void pixels_to_points(const bl_emitter *emitter, LLVMValueRef *line, ptrdiff_t step) {
    LLVMValueRef pixels[] = {line[0], line[step], line[2 * step], line[3 * step]};
    line[0] = minus(emitter, pixels[0], pixels[2]);
    line[step] = plus(emitter, pixels[1], pixels[2]);
    line[2 * step] = minus(emitter, pixels[2], pixels[1]);
    line[3 * step] = minus(emitter, pixels[1], pixels[3]);
}

static void taps_to_points(const bl_emitter *emitter, LLVMValueRef *line, ptrdiff_t step) {
    LLVMValueRef middle = line[step];
    LLVMValueRef ends = times(emitter, plus(emitter, line[0], line[2 * step]), bl_real_like(middle, 0.5));
    line[3 * step] = line[2 * step];
    line[step] = scale_add(emitter, middle, 0.5, ends);
    line[2 * step] = scale_add(emitter, middle, -0.5, ends);
}

static void points_to_pixels(const bl_emitter *emitter, LLVMValueRef *line, ptrdiff_t step) {
    line[0] = plus(emitter, line[0], plus(emitter, line[step], line[2 * step]));
    line[step] = minus(emitter, line[step], plus(emitter, line[2 * step], line[3 * step]));
}

/* Transforms the rows of a tile whose columns are done, and stores each point in its matrix. */
static void store_points(bl_emitter *emitter, LLVMValueRef *values,
                         void (*transform)(const bl_emitter *emitter, LLVMValueRef *line, ptrdiff_t step),
                         LLVMValueRef address, LLVMValueRef point_stride) {
    for (int point = 0; point < POINTS; point++) {
        if (point % SIDE == 0)
            transform(emitter, values + point, 1);
        bl_store(emitter, BL_FLOAT32, address, values[point], bl_whole_vector(emitter, BL_FLOAT32));
        address = bl_advance(emitter, address, point_stride);
    }
}

void bl_emit_winograd_image(bl_emitter *emitter, const bl_kernel *kernel) {
    LLVMValueRef zero = bl_int(emitter, 0), offsets[POINTS], values[POINTS];
    bl_loop tiles = bl_loop_enter(emitter, zero, bl_parameter(emitter, BL_IMAGE_TILES));
    LLVMValueRef table = bl_parameter(emitter, BL_IMAGE_TABLE);
    for (int point = 0; point < POINTS; point++) {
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
        for (int column = 0; column < SIDE; column++) {
            for (int point = column; point < POINTS; point += SIDE)
                values[point] =
                    bl_load(emitter, BL_FLOAT32, bl_advance(emitter, image, offsets[point]), sweep.lanes);
            pixels_to_points(emitter, values + column, SIDE);
        }
        store_points(emitter, values, pixels_to_points, bl_element(emitter, BL_FLOAT32, row, sweep.index),
                     bl_parameter(emitter, BL_IMAGE_POINT_STRIDE));
    }
    bl_loop_end(emitter, &tiles, bl_int(emitter, 1));
}

static LLVMValueRef panel_row_bytes(const bl_emitter *emitter, const bl_kernel *kernel) {
    return bl_int(emitter, (int64_t)kernel->microkernel.vectors * emitter->module->target->vector_bytes);
}

void bl_emit_winograd_filters(bl_emitter *emitter, const bl_kernel *kernel) {
    enum { TAPS = BL_WINOGRAD_FILTER_SIDE };
    LLVMValueRef zero = bl_int(emitter, 0), values[POINTS];
    bl_loop channels = bl_loop_enter(emitter, zero, bl_parameter(emitter, BL_FILTERS_CHANNELS));
    bl_loop bytes = bl_loop_enter(emitter, zero, panel_row_bytes(emitter, kernel));
    LLVMValueRef address =
        bl_step_by(emitter, bl_advance(emitter, bl_parameter(emitter, BL_FILTERS_PANEL), bytes.index),
                   channels.index, bl_parameter(emitter, BL_FILTERS_CHANNEL_STRIDE));
    for (int tap = 0; tap < TAPS * TAPS; tap++) {
        values[tap / TAPS * SIDE + tap % TAPS] =
            bl_load(emitter, BL_FLOAT32, address, bl_whole_vector(emitter, BL_FLOAT32));
        address = bl_advance(emitter, address, bl_parameter(emitter, BL_FILTERS_TAP_STRIDE));
    }
    for (int column = 0; column < TAPS; column++)
        taps_to_points(emitter, values + column, SIDE);
    store_points(emitter, values, taps_to_points,
                 bl_step_by(emitter, bl_advance(emitter, bl_parameter(emitter, BL_FILTERS_B), bytes.index),
                            channels.index, bytes.end),
                 bl_parameter(emitter, BL_FILTERS_POINT_STRIDE));
    bl_loop_end(emitter, &bytes, bl_int(emitter, emitter->module->target->vector_bytes));
    bl_loop_end(emitter, &channels, bl_int(emitter, 1));
}

void bl_emit_winograd_result(bl_emitter *emitter, const bl_kernel *kernel) {
    enum { RESULTS = BL_WINOGRAD_RESULT_SIDE };
    bl_lanes whole = bl_whole_vector(emitter, BL_FLOAT32);
    LLVMValueRef zero = bl_int(emitter, 0), values[POINTS];
    LLVMValueRef pixel_stride = bl_parameter(emitter, BL_RESULT_PIXEL_STRIDE);
    LLVMValueRef tile_stride = bl_int_multiply(emitter, pixel_stride, bl_int(emitter, RESULTS));
    /* Zero times a pixel is NaN unless the pixel is finite. */
    LLVMValueRef probe = bl_variable(emitter, LLVMConstNull(bl_type(emitter, BL_FLOAT32, whole.count)));
    bl_loop tiles = bl_loop_enter(emitter, zero, bl_parameter(emitter, BL_RESULT_TILES));
    bl_loop bytes = bl_loop_enter(emitter, zero, panel_row_bytes(emitter, kernel));
    LLVMValueRef address =
        bl_step_by(emitter, bl_advance(emitter, bl_parameter(emitter, BL_RESULT_C), bytes.index), tiles.index,
                   bytes.end);
    for (int point = 0; point < POINTS; point++) {
        values[point] = bl_load(emitter, BL_FLOAT32, address, whole);
        address = bl_advance(emitter, address, bl_parameter(emitter, BL_RESULT_POINT_STRIDE));
        if (point % SIDE == SIDE - 1)
            points_to_pixels(emitter, values + point + 1 - SIDE, 1);
    }
    address = bl_step_by(emitter, bl_advance(emitter, bl_parameter(emitter, BL_RESULT_PIXELS), bytes.index),
                         tiles.index, tile_stride);
    for (int column = 0; column < RESULTS; column++) {
        points_to_pixels(emitter, values + column, SIDE);
        bl_store(emitter, BL_FLOAT32, address, values[column], whole);
        bl_store(emitter, BL_FLOAT32, bl_step_by(emitter, address, tiles.end, tile_stride),
                 values[SIDE + column], whole);
        address = bl_advance(emitter, address, pixel_stride);
    }
    LLVMValueRef total =
        plus(emitter, plus(emitter, values[0], values[1]), plus(emitter, values[SIDE], values[SIDE + 1]));
    bl_set(emitter, probe, scale_add(emitter, total, 0, bl_get(emitter, probe)));
    bl_loop_end(emitter, &bytes, bl_int(emitter, emitter->module->target->vector_bytes));
    bl_loop_end(emitter, &tiles, bl_int(emitter, 1));
    LLVMValueRef sum = bl_emit_across_lanes(emitter, BL_OP_ADD, BL_FLOAT32, bl_get(emitter, probe));
    bl_return_if(emitter, is(emitter, sum, LLVMRealUNO, 0), bl_int32(emitter, 1));
}
