#include "codegen/loops/transpose.h"

enum { LANE_GROUP_BYTES = 16 };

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

/* First within groups of 16 bytes, where shuffles are cheapest, and then the groups. */
void bl_transpose_vectors(const bl_emitter *emitter, bl_dtype dtype, LLVMValueRef *vectors, int lanes) {
    int group = LANE_GROUP_BYTES / bl_dtype_table[dtype].bytes;
    for (int first = 0; first < lanes; first += group)
        transpose_runs(emitter, vectors + first, group, 1, 1);
    for (int first = 0; first < group; first++)
        transpose_runs(emitter, vectors + first, lanes / group, group, group);
}

void bl_emit_transpose(bl_emitter *emitter, const bl_kernel *kernel) {
    int lanes = bl_whole_vector(emitter, kernel->dtype).count;
    LLVMValueRef rows = bl_parameter(emitter, BL_TRANSPOSE_ROWS),
                 columns = bl_parameter(emitter, BL_TRANSPOSE_COLUMNS);
    LLVMValueRef vectors[BL_MOST_LANES];
    for (int lane = 0; lane < lanes; lane++) {
        LLVMValueRef source =
            bl_step_by_clamped(emitter, bl_parameter(emitter, BL_TRANSPOSE_SOURCE), bl_int(emitter, lane),
                               rows, bl_parameter(emitter, BL_TRANSPOSE_SOURCE_STRIDE));
        vectors[lane] = bl_load(emitter, kernel->dtype, source, (bl_lanes){lanes, columns});
    }
    bl_transpose_vectors(emitter, kernel->dtype, vectors, lanes);
    /* Backwards, so that the last column overwrites those that were stored in its place. */
    for (int lane = lanes - 1; lane >= 0; lane--) {
        LLVMValueRef target =
            bl_step_by_clamped(emitter, bl_parameter(emitter, BL_TRANSPOSE_TARGET), bl_int(emitter, lane),
                               columns, bl_parameter(emitter, BL_TRANSPOSE_TARGET_STRIDE));
        bl_store(emitter, kernel->dtype, target, vectors[lane], (bl_lanes){lanes, rows});
    }
}
