/* Indirection tables, after Dukhan, "The Indirect Convolution Algorithm" (2019). A convolution reads each
 * pixel through a table, and a tap that falls in the padding reads a pixel of zeros, so the image is never
 * padded. A thread fills the table for one block of rows at a time. */
#include "codegen/gemm/microkernels.h"

static LLVMValueRef axis_word(const bl_emitter *emitter, int axis, int word) {
    return bl_load_nth_word(emitter, bl_parameter(emitter, BL_INDIRECTION_GEOMETRY),
                            1 + axis * BL_AXIS_WORDS + word);
}

static LLVMValueRef table_row(const bl_emitter *emitter, LLVMValueRef row) {
    return bl_step_by(emitter, bl_parameter(emitter, BL_INDIRECTION_TABLE), row,
                      bl_parameter(emitter, BL_INDIRECTION_TAP_STRIDE));
}

/* Splits `flat` along the spatial axes, whose extents are this word of each. Returns what is left over. */
static LLVMValueRef split_by_axes(const bl_emitter *emitter, LLVMValueRef flat, int rank, int word,
                                  LLVMValueRef *indices) {
    for (int axis = rank - 1; axis >= 0; axis--) {
        LLVMValueRef extent = axis_word(emitter, axis, word), rest = bl_int_divide(emitter, flat, extent);
        indices[axis] = bl_int_subtract(emitter, flat, bl_int_multiply(emitter, rest, extent));
        flat = rest;
    }
    return flat;
}

static LLVMValueRef spread(const bl_emitter *emitter, LLVMValueRef value) {
    return bl_splat(emitter, value, BL_TABLE_LANES);
}

static LLVMValueRef load_line(bl_emitter *emitter, LLVMValueRef row, LLVMValueRef index) {
    return bl_load(emitter, BL_INT64, bl_element(emitter, BL_INT64, row, index),
                   (bl_lanes){BL_TABLE_LANES, NULL});
}

/* Where each window starts: its coordinate along each axis, and last its offset. The windows go in runs along
 * the last axis, and each run overwrites what the one before wrote past its end. */
static void find_corners(bl_emitter *emitter, int rank, const LLVMValueRef *corners) {
    LLVMValueRef zero = bl_int(emitter, 0), places[BL_MAX_SPATIAL_RANK + 1] = {NULL},
                 steps[BL_MAX_SPATIAL_RANK + 1] = {NULL};
    bl_loop runs = bl_loop_enter(emitter, zero, bl_parameter(emitter, BL_INDIRECTION_COUNT));
    LLVMValueRef image =
        split_by_axes(emitter, bl_int_add(emitter, bl_parameter(emitter, BL_INDIRECTION_FIRST), runs.index),
                      rank, BL_AXIS_RESULTS, places);
    LLVMValueRef length = bl_int_minimum(
        emitter, bl_int_subtract(emitter, axis_word(emitter, rank - 1, BL_AXIS_RESULTS), places[rank - 1]),
        bl_int_subtract(emitter, runs.end, runs.index));
    places[rank] = bl_int_multiply(
        emitter, image, bl_load_nth_word(emitter, bl_parameter(emitter, BL_INDIRECTION_GEOMETRY), 0));
    for (int axis = 0; axis < rank; axis++) {
        LLVMValueRef stride = axis_word(emitter, axis, BL_AXIS_STRIDE);
        LLVMValueRef pixel_stride = axis_word(emitter, axis, BL_AXIS_PIXEL_STRIDE);
        places[axis] = bl_int_subtract(emitter, bl_int_multiply(emitter, places[axis], stride),
                                       axis_word(emitter, axis, BL_AXIS_PADDING));
        places[rank] =
            bl_int_add(emitter, places[rank], bl_int_multiply(emitter, places[axis], pixel_stride));
        steps[axis] = axis == rank - 1 ? stride : zero;
        steps[rank] = bl_int_multiply(emitter, stride, pixel_stride);
    }
    LLVMValueRef lanes = bl_lane_numbers(emitter->module->int64, BL_TABLE_LANES);
    bl_loop lines = bl_loop_enter(emitter, zero, length);
    for (int axis = 0; axis <= rank; axis++) {
        LLVMValueRef first =
            bl_int_add(emitter, places[axis], bl_int_multiply(emitter, lines.index, steps[axis]));
        bl_store_word(emitter, corners[axis], bl_int_add(emitter, runs.index, lines.index),
                      bl_int_add(emitter, spread(emitter, first),
                                 bl_int_multiply(emitter, lanes, spread(emitter, steps[axis]))));
    }
    bl_loop_end(emitter, &lines, bl_int(emitter, BL_TABLE_LANES));
    bl_loop_end(emitter, &runs, length);
}

void bl_emit_indirection(bl_emitter *emitter, const bl_kernel *kernel) {
    int rank = kernel->microkernel.spatial_rank;
    LLVMValueRef zero = bl_int(emitter, 0), tap_count = bl_int(emitter, 1);
    LLVMValueRef corners[BL_MAX_SPATIAL_RANK + 1], shifts[BL_MAX_SPATIAL_RANK], pixels[BL_MAX_SPATIAL_RANK];
    for (int axis = 0; axis < rank; axis++) {
        tap_count = bl_int_multiply(emitter, tap_count, axis_word(emitter, axis, BL_AXIS_TAPS));
        pixels[axis] = spread(emitter, axis_word(emitter, axis, BL_AXIS_PIXELS));
    }
    for (int axis = 0; axis <= rank; axis++)
        corners[axis] = table_row(emitter, bl_int_add(emitter, tap_count, bl_int(emitter, axis)));
    find_corners(emitter, rank, corners);

    LLVMValueRef zeros = spread(emitter, bl_parameter(emitter, BL_INDIRECTION_ZEROS));
    bl_loop taps = bl_loop_enter(emitter, zero, tap_count);
    LLVMValueRef row = table_row(emitter, taps.index), offset = zero;
    split_by_axes(emitter, taps.index, rank, BL_AXIS_TAPS, shifts);
    for (int axis = 0; axis < rank; axis++) {
        shifts[axis] = bl_int_multiply(emitter, shifts[axis], axis_word(emitter, axis, BL_AXIS_DILATION));
        offset = bl_int_add(
            emitter, offset,
            bl_int_multiply(emitter, shifts[axis], axis_word(emitter, axis, BL_AXIS_PIXEL_STRIDE)));
    }
    bl_loop lines = bl_loop_enter(emitter, zero, bl_parameter(emitter, BL_INDIRECTION_COUNT));
    LLVMValueRef is_inside = bl_lane_mask(emitter, (bl_lanes){BL_TABLE_LANES, NULL});
    for (int axis = 0; axis < rank; axis++) {
        LLVMValueRef place = bl_int_add(emitter, load_line(emitter, corners[axis], lines.index),
                                        spread(emitter, shifts[axis]));
        is_inside = LLVMBuildAnd(emitter->builder, is_inside,
                                 bl_compare(emitter, place, LLVMIntULT, pixels[axis]), "");
    }
    LLVMValueRef offsets =
        bl_int_add(emitter, load_line(emitter, corners[rank], lines.index), spread(emitter, offset));
    bl_store_word(emitter, row, lines.index, bl_select(emitter, is_inside, offsets, zeros));
    bl_loop_end(emitter, &lines, bl_int(emitter, BL_TABLE_LANES));
    bl_store_word(emitter, row, lines.end, zeros);
    bl_loop_end(emitter, &taps, bl_int(emitter, 1));
}
