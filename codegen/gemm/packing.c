/* Copying the right operand into panels, and transposing squares in registers. */
#include "codegen/gemm/microkernels.h"

enum { LANE_GROUP_BYTES = 16 };

static LLVMValueRef panel_row(const bl_emitter *emitter, const bl_kernel *kernel, LLVMValueRef row) {
    int64_t bytes = (int64_t)kernel->routine.vectors * emitter->module->target->vector_bytes;
    return bl_step_by(emitter, bl_parameter(emitter, BL_PACK_PANEL), row, bl_int(emitter, bytes));
}

static void copy_rows(bl_emitter *emitter, const bl_kernel *kernel, bool is_partial) {
    bl_lanes whole = bl_whole_vector(emitter, kernel->dtype);
    bl_loop depth = bl_loop_begin(emitter, bl_int(emitter, 0), bl_parameter(emitter, BL_PACK_DEPTH));
    LLVMValueRef source = bl_step_by(emitter, bl_parameter(emitter, BL_PACK_SOURCE), depth.index,
                                     bl_parameter(emitter, BL_PACK_DEPTH_STRIDE));
    for (int vector = 0; vector < kernel->routine.vectors; vector++) {
        LLVMValueRef column = bl_int(emitter, (int64_t)vector * whole.count);
        bl_lanes lanes =
            is_partial
                ? bl_first_lanes(emitter, whole.count,
                                 bl_int_subtract(emitter, bl_parameter(emitter, BL_PACK_COLUMNS), column))
                : whole;
        LLVMValueRef loaded = bl_load_source(
            emitter, kernel, bl_element(emitter, kernel->routine.source_dtype, source, column), lanes);
        bl_store(emitter, kernel->dtype,
                 bl_vector_at(emitter, panel_row(emitter, kernel, depth.index), vector), loaded, whole);
    }
    bl_loop_end(emitter, &depth, bl_int(emitter, 1));
}

static void pack_rows(bl_emitter *emitter, const bl_kernel *kernel) {
    int64_t width = (int64_t)kernel->routine.vectors * bl_whole_vector(emitter, kernel->dtype).count;
    LLVMBasicBlockRef pending =
        bl_if(emitter, bl_int_less(emitter, bl_parameter(emitter, BL_PACK_COLUMNS), bl_int(emitter, width)));
    copy_rows(emitter, kernel, true);
    pending = bl_else(emitter, pending);
    copy_rows(emitter, kernel, false);
    bl_end_if(emitter, pending);
}

static LLVMValueRef source_column(const bl_emitter *emitter, LLVMValueRef column) {
    return bl_column_at(emitter, bl_parameter(emitter, BL_PACK_SOURCE), column,
                        bl_parameter(emitter, BL_PACK_COLUMNS), bl_parameter(emitter, BL_PACK_COLUMN_STRIDE));
}

static void pack_strided(bl_emitter *emitter, const bl_kernel *kernel) {
    bl_lanes one = {1, NULL};
    int64_t width = (int64_t)kernel->routine.vectors * bl_whole_vector(emitter, kernel->dtype).count;
    bl_loop depth = bl_loop_begin(emitter, bl_int(emitter, 0), bl_parameter(emitter, BL_PACK_DEPTH));
    bl_loop column = bl_loop_enter(emitter, bl_int(emitter, 0), bl_int(emitter, width));
    LLVMValueRef source = bl_step_by(emitter, source_column(emitter, column.index), depth.index,
                                     bl_parameter(emitter, BL_PACK_DEPTH_STRIDE));
    bl_store(emitter, kernel->dtype,
             bl_element(emitter, kernel->dtype, panel_row(emitter, kernel, depth.index), column.index),
             bl_load_source(emitter, kernel, source, one), one);
    bl_loop_end(emitter, &column, bl_int(emitter, 1));
    bl_loop_end(emitter, &depth, bl_int(emitter, 1));
}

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
static void transpose(const bl_emitter *emitter, bl_dtype dtype, LLVMValueRef *vectors, int lanes) {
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
            bl_column_at(emitter, bl_parameter(emitter, BL_TRANSPOSE_SOURCE), bl_int(emitter, lane), rows,
                         bl_parameter(emitter, BL_TRANSPOSE_SOURCE_STRIDE));
        vectors[lane] = bl_load(emitter, kernel->dtype, source, (bl_lanes){lanes, columns});
    }
    transpose(emitter, kernel->dtype, vectors, lanes);
    /* Backwards, so that the last column overwrites those that were stored in its place. */
    for (int lane = lanes - 1; lane >= 0; lane--) {
        LLVMValueRef target =
            bl_column_at(emitter, bl_parameter(emitter, BL_TRANSPOSE_TARGET), bl_int(emitter, lane), columns,
                         bl_parameter(emitter, BL_TRANSPOSE_TARGET_STRIDE));
        bl_store(emitter, kernel->dtype, target, vectors[lane], (bl_lanes){lanes, rows});
    }
}

static void pack_transposed(bl_emitter *emitter, const bl_kernel *kernel) {
    bl_lanes whole = bl_whole_vector(emitter, kernel->dtype);
    bl_loop columns = bl_loop_enter(emitter, bl_int(emitter, 0),
                                    bl_int(emitter, (int64_t)kernel->routine.vectors * whole.count));
    LLVMValueRef sources[BL_MOST_LANES], vectors[BL_MOST_LANES];
    for (int lane = 0; lane < whole.count; lane++)
        sources[lane] = source_column(emitter, bl_int_add(emitter, columns.index, bl_int(emitter, lane)));
    for (bl_sweep sweep = bl_sweep_of(bl_int(emitter, 0), bl_parameter(emitter, BL_PACK_DEPTH), whole.count,
                                      kernel->routine.has_tail);
         bl_sweep_next(emitter, &sweep);) {
        for (int lane = 0; lane < whole.count; lane++)
            vectors[lane] = bl_load_source(
                emitter, kernel,
                bl_element(emitter, kernel->routine.source_dtype, sources[lane], sweep.index), sweep.lanes);
        transpose(emitter, kernel->dtype, vectors, whole.count);
        LLVMValueRef target =
            bl_element(emitter, kernel->dtype, panel_row(emitter, kernel, sweep.index), columns.index);
        for (int lane = 0; lane < whole.count; lane++)
            bl_store(emitter, kernel->dtype, bl_vector_at(emitter, target, lane * kernel->routine.vectors),
                     vectors[lane], whole);
    }
    bl_loop_end(emitter, &columns, bl_int(emitter, whole.count));
}

void bl_emit_pack(bl_emitter *emitter, const bl_kernel *kernel) {
    if (kernel->routine.packing == BL_PACK_ROWS)
        pack_rows(emitter, kernel);
    else if (kernel->routine.packing == BL_PACK_TRANSPOSED)
        pack_transposed(emitter, kernel);
    else
        pack_strided(emitter, kernel);
}
