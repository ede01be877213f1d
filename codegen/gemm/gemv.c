/* GEMV microkernels, for up to four rows. They read each weight once, in the order that they lie. */
#include "codegen/gemm/microkernels.h"
#include "codegen/loops/operations.h"

/* Lane i of the result is the sum of vector i. There are at most as many as lanes, and a power of two. */
static LLVMValueRef sum_each(const bl_emitter *emitter, LLVMValueRef *vectors, int count) {
    int lanes = bl_lane_count(vectors[0]);
    for (int partials = lanes; partials > 1; partials /= 2) {
        for (ptrdiff_t index = 0; index < (count + 1) / 2; index++) {
            LLVMValueRef left = vectors[2 * index], right = vectors[count > 1 ? 2 * index + 1 : 0];
            vectors[index] =
                LLVMBuildFAdd(emitter->builder, bl_extract_lanes(emitter, left, right, 0, 2, lanes),
                              bl_extract_lanes(emitter, left, right, 1, 2, lanes), "");
        }
        count = (count + 1) / 2;
    }
    return vectors[0];
}

/* Some rows by some columns of dot products. */
typedef struct dot_tile {
    int rows, columns;
    LLVMValueRef first_column;
    LLVMValueRef sources[BL_MOST_LANES], upcoming[BL_MOST_LANES];
    LLVMValueRef sums[BL_GEMV_ROWS * BL_MOST_LANES];
} dot_tile;

static void store_dots(bl_emitter *emitter, const bl_kernel *kernel, const dot_tile *tile) {
    int lanes = bl_whole_vector(emitter, kernel->dtype).count;
    int group = tile->columns;
    for (int first_row = 0; first_row < tile->rows; first_row += lanes / group) {
        int count = group;
        while (count < lanes && count < (tile->rows - first_row) * group)
            count *= 2;
        LLVMValueRef vectors[BL_MOST_LANES];
        for (int index = 0; index < count; index++)
            vectors[index] = bl_get(emitter, tile->sums[(first_row * group + index) % (tile->rows * group)]);
        LLVMValueRef totals = sum_each(emitter, vectors, count);
        for (int row = first_row; row < tile->rows && row < first_row + lanes / group; row++) {
            LLVMValueRef start = bl_step_by(emitter, bl_parameter(emitter, BL_GEMV_C), bl_int(emitter, row),
                                            bl_parameter(emitter, BL_GEMV_C_STRIDE));
            bl_store(emitter, kernel->dtype, bl_element(emitter, kernel->dtype, start, tile->first_column),
                     bl_extract_lanes(emitter, totals, NULL, (row - first_row) * group, 1, group),
                     (bl_lanes){group, NULL});
        }
    }
}

static void emit_dot_tile(bl_emitter *emitter, const bl_kernel *kernel, dot_tile *tile) {
    bl_dtype dtype = kernel->dtype;
    int lanes = bl_whole_vector(emitter, dtype).count;
    LLVMValueRef starts[BL_GEMV_ROWS], left[BL_GEMV_ROWS];
    for (int row = 0; row < tile->rows; row++)
        starts[row] = bl_advance(
            emitter, bl_parameter(emitter, BL_GEMV_A),
            bl_load_word(emitter, bl_parameter(emitter, BL_GEMV_ROW_OFFSETS), bl_int(emitter, row)));
    for (int index = 0; index < tile->rows * tile->columns; index++)
        tile->sums[index] = bl_variable(emitter, LLVMConstNull(bl_type(emitter, dtype, lanes)));
    for (bl_vector_loop sweep = bl_vector_loop_over(bl_int(emitter, 0), bl_parameter(emitter, BL_GEMV_K),
                                                    lanes, kernel->microkernel.has_tail);
         bl_vector_loop_next(emitter, &sweep);) {
        for (int row = 0; row < tile->rows; row++)
            left[row] =
                bl_load(emitter, dtype, bl_element(emitter, dtype, starts[row], sweep.index), sweep.lanes);
        for (int column = 0; column < tile->columns; column++) {
            LLVMValueRef right = bl_load_b(
                emitter, kernel, bl_b_step(emitter, kernel, tile->sources[column], sweep.index), sweep.lanes);
            if (kernel->microkernel.prefetches && tile->rows > 1)
                bl_prefetch(emitter, bl_b_step(emitter, kernel, tile->upcoming[column], sweep.index));
            for (int row = 0; row < tile->rows; row++) {
                LLVMValueRef sum = tile->sums[row * tile->columns + column];
                bl_set(emitter, sum, bl_emit_multiply_add(emitter, left[row], right, bl_get(emitter, sum)));
            }
        }
    }
    store_dots(emitter, kernel, tile);
}

static void emit_dot(bl_emitter *emitter, const bl_kernel *kernel, int rows) {
    int lanes = bl_whole_vector(emitter, kernel->dtype).count;
    dot_tile tile = {.rows = rows, .columns = lanes < 4 ? lanes : 4};
    if (tile.rows == 1 && lanes >= 8)
        tile.columns = 8;
    while (tile.rows * (tile.columns + 1) >= emitter->module->target->vector_registers)
        tile.columns /= 2;
    LLVMValueRef stride = bl_parameter(emitter, BL_GEMV_B_STRIDE);
    bl_loop columns = bl_loop_begin(emitter, bl_int(emitter, 0), bl_parameter(emitter, BL_GEMV_N));
    tile.first_column = columns.index;
    for (int column = 0; column < tile.columns; column++) {
        tile.sources[column] = bl_step_by_clamped(emitter, bl_parameter(emitter, BL_GEMV_B),
                                                  bl_int_add(emitter, columns.index, bl_int(emitter, column)),
                                                  columns.end, stride);
        tile.upcoming[column] =
            bl_step_by(emitter, tile.sources[column], bl_int(emitter, tile.columns), stride);
    }
    emit_dot_tile(emitter, kernel, &tile);
    bl_loop_end(emitter, &columns, bl_int(emitter, tile.columns));
}

static void emit_axpy(bl_emitter *emitter, const bl_kernel *kernel, int rows) {
    bl_dtype dtype = kernel->dtype;
    bl_lanes whole = bl_whole_vector(emitter, dtype);
    LLVMValueRef zero = bl_int(emitter, 0), group = bl_int(emitter, BL_AXPY_STEPS);
    LLVMValueRef stride = bl_parameter(emitter, BL_GEMV_B_STRIDE), columns = bl_parameter(emitter, BL_GEMV_N);
    LLVMValueRef results[BL_GEMV_ROWS], starts[BL_GEMV_ROWS], left[BL_GEMV_ROWS][BL_AXPY_STEPS],
        right[BL_AXPY_STEPS];
    for (int row = 0; row < rows; row++) {
        results[row] = bl_step_by(emitter, bl_parameter(emitter, BL_GEMV_C), bl_int(emitter, row),
                                  bl_parameter(emitter, BL_GEMV_C_STRIDE));
        starts[row] = bl_advance(
            emitter, bl_parameter(emitter, BL_GEMV_A),
            bl_load_word(emitter, bl_parameter(emitter, BL_GEMV_ROW_OFFSETS), bl_int(emitter, row)));
    }
    bl_loop clearing = bl_loop_enter(emitter, zero, columns);
    for (int row = 0; row < rows; row++)
        bl_store(emitter, dtype, bl_element(emitter, dtype, results[row], clearing.index),
                 LLVMConstNull(bl_type(emitter, dtype, whole.count)), whole);
    bl_loop_end(emitter, &clearing, bl_int(emitter, whole.count));

    bl_loop depth = bl_loop_begin(emitter, zero, bl_parameter(emitter, BL_GEMV_K));
    LLVMValueRef sources[BL_AXPY_STEPS];
    for (int step = 0; step < BL_AXPY_STEPS; step++) {
        LLVMValueRef index = bl_int_add(emitter, depth.index, bl_int(emitter, step));
        sources[step] = bl_step_by(emitter, bl_parameter(emitter, BL_GEMV_B), index, stride);
        for (int row = 0; row < rows; row++)
            left[row][step] = bl_splat(
                emitter,
                bl_load(emitter, dtype, bl_element(emitter, dtype, starts[row], index), (bl_lanes){1, NULL}),
                whole.count);
    }
    for (bl_vector_loop sweep = bl_vector_loop_over(zero, columns, whole.count, kernel->microkernel.has_tail);
         bl_vector_loop_next(emitter, &sweep);) {
        for (int step = 0; step < BL_AXPY_STEPS; step++) {
            right[step] = bl_load_b(emitter, kernel, bl_b_step(emitter, kernel, sources[step], sweep.index),
                                    sweep.lanes);
            if (rows > 1)
                bl_prefetch(emitter,
                            bl_b_step(emitter, kernel, bl_step_by(emitter, sources[step], group, stride),
                                      sweep.index));
        }
        for (int row = 0; row < rows; row++) {
            LLVMValueRef address = bl_element(emitter, dtype, results[row], sweep.index);
            LLVMValueRef sum = LLVMBuildFMul(emitter->builder, left[row][0], right[0], "");
            for (int step = 1; step < BL_AXPY_STEPS; step++)
                sum = bl_emit_multiply_add(emitter, left[row][step], right[step], sum);
            bl_store(emitter, dtype, address,
                     LLVMBuildFAdd(emitter->builder, bl_load(emitter, dtype, address, whole), sum, ""),
                     whole);
        }
    }
    bl_loop_end(emitter, &depth, group);
}

static void emit_for_each_row_count(bl_emitter *emitter, const bl_kernel *kernel,
                                    void (*emit)(bl_emitter *emitter, const bl_kernel *kernel, int rows)) {
    for (int rows = kernel->microkernel.fewest_rows; rows < kernel->microkernel.most_rows; rows++) {
        LLVMBasicBlockRef pending = bl_if(
            emitter, bl_compare(emitter, bl_parameter(emitter, BL_GEMV_M), LLVMIntEQ, bl_int(emitter, rows)));
        emit(emitter, kernel, rows);
        LLVMBuildRet(emitter->builder, bl_int32(emitter, 0));
        bl_end_if(emitter, pending);
    }
    emit(emitter, kernel, kernel->microkernel.most_rows);
}

void bl_emit_dot(bl_emitter *emitter, const bl_kernel *kernel) {
    emit_for_each_row_count(emitter, kernel, emit_dot);
}

void bl_emit_axpy(bl_emitter *emitter, const bl_kernel *kernel) {
    emit_for_each_row_count(emitter, kernel, emit_axpy);
}
