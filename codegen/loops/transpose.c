#include "codegen/loops/transpose.h"

/* Interleaves the low or the high halves of each `span` lanes of two vectors, in runs of `run` lanes. */
static LLVMValueRef interleave(const bl_emitter *emitter, LLVMValueRef left, LLVMValueRef right, int run,
                               int span, bool is_high) {
    int lanes = bl_lane_count(left);
    int picks[BL_MOST_LANES];
    for (int lane = 0; lane < lanes; lane++) {
        int within = lane % span;
        picks[lane] = lane - within + is_high * span / 2 + within / (2 * run) * run + within % run +
                      within / run % 2 * lanes;
    }
    return bl_shuffle(emitter, left, right, picks, lanes);
}

/* Transposes `count` vectors `distance` apart, as a matrix of runs within each span. */
static void transpose_runs(const bl_emitter *emitter, LLVMValueRef *vectors, int count, int distance,
                           int run) {
    for (int round = 1; round < count; round *= 2) {
        LLVMValueRef mixed[BL_MOST_LANES];
        for (int index = 0; index < count; index++)
            mixed[index] = interleave(emitter, vectors[(ptrdiff_t)(index / 2) * distance],
                                      vectors[(ptrdiff_t)(index / 2 + count / 2) * distance], run,
                                      run * count, index % 2);
        for (int index = 0; index < count; index++)
            vectors[(ptrdiff_t)index * distance] = mixed[index];
    }
}

/* First within groups of lanes, and then the groups. */
void bl_transpose_vectors(const bl_emitter *emitter, bl_dtype dtype, LLVMValueRef *vectors, int lanes) {
    int group = BL_LANE_GROUP_BYTES / bl_dtype_table[dtype].bytes;
    for (int first = 0; first < lanes; first += group)
        transpose_runs(emitter, vectors + first, group, 1, 1);
    for (int first = 0; first < group; first++)
        transpose_runs(emitter, vectors + first, lanes / group, group, group);
}

/* `rows` and `columns` are NULL if the square is whole. */
static void transpose_square(bl_emitter *emitter, const bl_kernel *kernel, LLVMValueRef rows,
                             LLVMValueRef columns) {
    int lanes = kernel->microkernel.mr;
    LLVMValueRef side = bl_int(emitter, lanes), vectors[BL_MOST_LANES];
    for (int lane = 0; lane < lanes; lane++) {
        LLVMValueRef source =
            bl_step_by_clamped(emitter, bl_parameter(emitter, BL_TRANSPOSE_SOURCE), bl_int(emitter, lane),
                               rows != NULL ? rows : side, bl_parameter(emitter, BL_TRANSPOSE_SOURCE_STRIDE));
        vectors[lane] = bl_load(emitter, kernel->dtype, source, (bl_lanes){lanes, columns});
    }
    bl_transpose_vectors(emitter, kernel->dtype, vectors, lanes);
    /* Backwards, so that the last column overwrites those that were stored in its place. */
    for (int lane = lanes - 1; lane >= 0; lane--) {
        LLVMValueRef target = bl_step_by_clamped(emitter, bl_parameter(emitter, BL_TRANSPOSE_TARGET),
                                                 bl_int(emitter, lane), columns != NULL ? columns : side,
                                                 bl_parameter(emitter, BL_TRANSPOSE_TARGET_STRIDE));
        bl_store(emitter, kernel->dtype, target, vectors[lane], (bl_lanes){lanes, rows});
    }
}

static void transpose_elements(bl_emitter *emitter, bl_dtype dtype, LLVMValueRef rows, LLVMValueRef columns) {
    bl_lanes one = {1, NULL};
    bl_loop row = bl_loop_enter(emitter, bl_int(emitter, 0), rows);
    LLVMValueRef source = bl_step_by(emitter, bl_parameter(emitter, BL_TRANSPOSE_SOURCE), row.index,
                                     bl_parameter(emitter, BL_TRANSPOSE_SOURCE_STRIDE));
    LLVMValueRef target = bl_element(emitter, dtype, bl_parameter(emitter, BL_TRANSPOSE_TARGET), row.index);
    bl_loop column = bl_loop_enter(emitter, bl_int(emitter, 0), columns);
    bl_store(emitter, dtype,
             bl_step_by(emitter, target, column.index, bl_parameter(emitter, BL_TRANSPOSE_TARGET_STRIDE)),
             bl_load(emitter, dtype, bl_element(emitter, dtype, source, column.index), one), one);
    bl_loop_end(emitter, &column, bl_int(emitter, 1));
    bl_loop_end(emitter, &row, bl_int(emitter, 1));
}

/* Without mask registers, a masked store can cost more than storing its elements one by one. */
void bl_emit_transpose(bl_emitter *emitter, const bl_kernel *kernel) {
    LLVMValueRef rows = bl_parameter(emitter, BL_TRANSPOSE_ROWS),
                 columns = bl_parameter(emitter, BL_TRANSPOSE_COLUMNS);
    if (emitter->module->target->has_mask_registers) {
        transpose_square(emitter, kernel, rows, columns);
        return;
    }
    LLVMBasicBlockRef pending = bl_if(emitter, bl_int_less(emitter, bl_int_minimum(emitter, rows, columns),
                                                           bl_int(emitter, kernel->microkernel.mr)));
    transpose_elements(emitter, kernel->dtype, rows, columns);
    pending = bl_else(emitter, pending);
    transpose_square(emitter, kernel, NULL, NULL);
    bl_end_if(emitter, pending);
}
