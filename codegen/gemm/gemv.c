/* GEMV microkernels, for up to four rows. They read each weight once, in long runs. */
#include "codegen/gemm/dequantize.h"
#include "codegen/loops/operations.h"

enum { DOT_COLUMNS = 4, MOST_CHAINS = 4, PREFETCH_BYTES = 256 };

/* Lane i of the result is the sum of vector i. There are at most as many as lanes, and a power of two. */
static LLVMValueRef sum_each(const bl_emitter *emitter, LLVMValueRef *vectors, int count) {
    int lanes = bl_lane_count(vectors[0]);
    for (int partials = lanes; partials > 1; partials /= 2) {
        for (ptrdiff_t index = 0; index < (count + 1) / 2; index++) {
            LLVMValueRef left = vectors[2 * index], right = vectors[count > 1 ? 2 * index + 1 : 0];
            vectors[index] = bl_add_sums(emitter, bl_extract_lanes(emitter, left, right, 0, 2, lanes),
                                         bl_extract_lanes(emitter, left, right, 1, 2, lanes));
        }
        count = (count + 1) / 2;
    }
    return vectors[0];
}

/* Some rows by some columns of dot products. */
typedef struct dot_tile {
    int rows, columns;
    LLVMValueRef numbers[DOT_COLUMNS]; /* Of its columns. Those past the end repeat the last. */
    LLVMValueRef starts[BL_GEMV_ROWS];
    bl_groups groups;
    /* Variables. */
    LLVMValueRef sums[BL_GEMV_ROWS * DOT_COLUMNS];
    LLVMValueRef suspicion; /* If it is not NULL, it sums zero times each result. */
} dot_tile;

/* One pass along K, over some of a tile's columns. Each sum is dealt among `chains` variables, so that enough
 * multiply-adds are in flight. */
typedef struct dot_sweep {
    const dot_tile *tile;
    int columns, chains;
    LLVMValueRef sources[DOT_COLUMNS];
    LLVMValueRef entries[DOT_COLUMNS][BL_MOST_GROUP_TABLES]; /* Of the current group. */
    LLVMValueRef sums[MOST_CHAINS][BL_GEMV_ROWS][DOT_COLUMNS];
} dot_sweep;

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
        if (tile->suspicion != NULL)
            bl_set(emitter, tile->suspicion,
                   bl_emit_multiply_add(emitter, totals, bl_real_like(totals, 0),
                                        bl_get(emitter, tile->suspicion)));
        for (int row = first_row; row < tile->rows && row < first_row + lanes / group; row++) {
            LLVMValueRef start = bl_step_by(emitter, bl_parameter(emitter, BL_GEMV_C), bl_int(emitter, row),
                                            bl_parameter(emitter, BL_GEMV_C_STRIDE));
            for (int column = 0; column < group; column++)
                bl_store(emitter, kernel->dtype,
                         bl_element(emitter, kernel->dtype, start, tile->numbers[column]),
                         LLVMBuildExtractElement(emitter->builder, totals,
                                                 bl_int(emitter, (row - first_row) * group + column), ""),
                         (bl_lanes){1, NULL});
        }
    }
}

/* Takes `count` vectors along K from `first` on. */
static void add_products(bl_emitter *emitter, const bl_kernel *kernel, const dot_sweep *sweep,
                         LLVMValueRef first, int count, bl_lanes lanes) {
    const bl_gemm_format *format = bl_format_of(emitter, kernel);
    const dot_tile *tile = sweep->tile;
    for (int column = 0; column < sweep->columns; column++) {
        LLVMValueRef source = bl_b_step(emitter, kernel, sweep->sources[column], first);
        for (int step = 0; step < count; step++) {
            LLVMValueRef address =
                bl_b_step(emitter, kernel, source, bl_int(emitter, (int64_t)step * lanes.count));
            LLVMValueRef right = bl_dequantize(
                emitter, &tile->groups, bl_load_b(emitter, kernel, address, lanes), sweep->entries[column]);
            /* An idle lane could have become infinite, and zero times that is NaN. */
            if (lanes.active != NULL && tile->groups.table_count > 0)
                right =
                    bl_select(emitter, bl_lane_mask(emitter, lanes), right, LLVMConstNull(LLVMTypeOf(right)));
            for (int row = 0; row < tile->rows; row++) {
                address =
                    bl_vector_at(emitter, bl_element(emitter, kernel->dtype, tile->starts[row], first), step);
                LLVMValueRef left = bl_load(emitter, kernel->dtype, address, lanes);
                LLVMValueRef sum = sweep->sums[step % sweep->chains][row][column];
                bl_set(emitter, sum, format->multiply_add(emitter, left, right, bl_get(emitter, sum)));
            }
        }
    }
}

static void take_trip(bl_emitter *emitter, const bl_kernel *kernel, const dot_sweep *sweep,
                      LLVMValueRef first) {
    bl_lanes whole = bl_whole_vector(emitter, kernel->dtype);
    int bytes = kernel->microkernel.steps * whole.count *
                bl_dtype_table[bl_step_dtype(bl_format_of(emitter, kernel))].bytes;
    for (int column = 0; kernel->microkernel.prefetches && column < sweep->columns; column++)
        for (int offset = 0; offset < bytes; offset += BL_LINE_BYTES)
            bl_prefetch(emitter,
                        bl_advance(emitter, bl_b_step(emitter, kernel, sweep->sources[column], first),
                                   bl_int(emitter, PREFETCH_BYTES + offset)));
    add_products(emitter, kernel, sweep, first, kernel->microkernel.steps, whole);
}

static void sum_range(bl_emitter *emitter, const bl_kernel *kernel, const dot_sweep *sweep,
                      LLVMValueRef begin, LLVMValueRef end) {
    int lanes = bl_whole_vector(emitter, kernel->dtype).count, trip = kernel->microkernel.steps * lanes;
    bl_loop trips =
        bl_loop_begin(emitter, begin, LLVMBuildAnd(emitter->builder, end, bl_int(emitter, -trip), ""));
    take_trip(emitter, kernel, sweep, trips.index);
    bl_loop_end(emitter, &trips, bl_int(emitter, trip));
    if (kernel->microkernel.has_tail)
        for (bl_vector_loop rest = bl_vector_loop_over(trips.end, end, lanes, true);
             bl_vector_loop_next(emitter, &rest);)
            add_products(emitter, kernel, sweep, rest.index, 1, rest.lanes);
}

/* A group is whole trips, unless it is all of K. */
static void sum_groups(bl_emitter *emitter, const bl_kernel *kernel, dot_sweep *sweep,
                       const LLVMValueRef *numbers) {
    const bl_groups *groups = &sweep->tile->groups;
    int lanes = bl_whole_vector(emitter, kernel->dtype).count;
    LLVMValueRef cursors[DOT_COLUMNS][BL_MOST_GROUP_TABLES];
    for (int column = 0; column < sweep->columns; column++)
        for (int index = 0; index < groups->table_count; index++)
            cursors[column][index] =
                bl_variable(emitter, bl_step_by(emitter, groups->tables[index].address, numbers[column],
                                                groups->tables[index].column_stride));
    bl_loop loop = bl_loop_begin(emitter, bl_int(emitter, 0), bl_parameter(emitter, BL_GEMV_K));
    for (int column = 0; column < sweep->columns; column++) {
        for (int index = 0; index < groups->table_count; index++) {
            LLVMValueRef address = bl_get(emitter, cursors[column][index]);
            bl_set(emitter, cursors[column][index],
                   bl_advance(emitter, address, groups->tables[index].group_stride));
            LLVMValueRef entry = bl_load(emitter, groups->tables[index].dtype, address, (bl_lanes){1, NULL});
            sweep->entries[column][index] =
                bl_widen_group_entries(emitter, groups, index, bl_splat(emitter, entry, lanes));
        }
    }
    if (kernel->microkernel.has_one_trip_groups)
        take_trip(emitter, kernel, sweep, loop.index);
    else
        sum_range(emitter, kernel, sweep, loop.index, bl_int_add(emitter, loop.index, groups->size));
    bl_loop_end(emitter, &loop, groups->size);
}

static void sweep_columns(bl_emitter *emitter, const bl_kernel *kernel, dot_tile *tile, int first,
                          int count) {
    dot_sweep sweep = {.tile = tile, .columns = count, .chains = 1};
    while (sweep.chains < kernel->microkernel.steps && sweep.chains * count * tile->rows < MOST_CHAINS)
        sweep.chains *= 2;
    LLVMValueRef zeros =
        LLVMConstNull(bl_type(emitter, kernel->dtype, bl_whole_vector(emitter, kernel->dtype).count));
    const LLVMValueRef *numbers = tile->numbers + first;
    for (int column = 0; column < count; column++) {
        sweep.sources[column] = bl_step_by(emitter, bl_parameter(emitter, BL_GEMV_B), numbers[column],
                                           bl_parameter(emitter, BL_GEMV_B_STRIDE));
        for (int row = 0; row < tile->rows; row++)
            for (int chain = 0; chain < sweep.chains; chain++)
                sweep.sums[chain][row][column] = bl_variable(emitter, zeros);
    }
    if (tile->groups.table_count > 0)
        sum_groups(emitter, kernel, &sweep, numbers);
    else
        sum_range(emitter, kernel, &sweep, bl_int(emitter, 0), bl_parameter(emitter, BL_GEMV_K));
    for (int column = 0; column < count; column++) {
        for (int row = 0; row < tile->rows; row++) {
            LLVMValueRef sum = tile->sums[row * tile->columns + first + column] = sweep.sums[0][row][column];
            for (int chain = 1; chain < sweep.chains; chain++)
                bl_set(emitter, sum,
                       bl_add_sums(emitter, bl_get(emitter, sum),
                                   bl_get(emitter, sweep.sums[chain][row][column])));
        }
    }
}

static LLVMValueRef start_of_row(bl_emitter *emitter, int row) {
    return bl_advance(
        emitter, bl_parameter(emitter, BL_GEMV_A),
        bl_load_word(emitter, bl_parameter(emitter, BL_GEMV_ROW_OFFSETS), bl_int(emitter, row)));
}

static bl_groups load_groups(bl_emitter *emitter, const bl_kernel *kernel) {
    return bl_load_groups(emitter, kernel, bl_parameter(emitter, BL_GEMV_GROUPS),
                          bl_parameter(emitter, BL_GEMV_FIRST_COLUMN));
}

/* A tile's columns lie far apart: of 12 it takes 0, 3, 6 and 9, and then 1, 4, 7 and 10. So memory is read as
 * a few long streams, which the hardware prefetches well. Neighbouring columns would be short streams within
 * one page, at as little as half the rate.
 *
 * Returns a vector that has a NaN if any result is not finite, or NULL unless the rounding is quick. */
static LLVMValueRef multiply_columns(bl_emitter *emitter, const bl_kernel *kernel, int rows,
                                     bl_groups groups) {
    int lanes = bl_whole_vector(emitter, kernel->dtype).count;
    dot_tile tile = {.rows = rows, .columns = lanes < DOT_COLUMNS ? lanes : DOT_COLUMNS, .groups = groups};
    while (tile.rows * (tile.columns + 1) >= emitter->module->target->vector_registers)
        tile.columns /= 2;
    for (int row = 0; row < rows; row++)
        tile.starts[row] = start_of_row(emitter, row);
    if (groups.rounds_quickly)
        tile.suspicion = bl_variable(emitter, LLVMConstNull(bl_type(emitter, kernel->dtype, lanes)));
    LLVMValueRef last = bl_int_subtract(emitter, bl_parameter(emitter, BL_GEMV_N), bl_int(emitter, 1));
    LLVMValueRef width = bl_int(emitter, tile.columns),
                 run = bl_int_divide(emitter, bl_int_add(emitter, last, width), width);
    bl_loop columns = bl_loop_begin(emitter, bl_int(emitter, 0), run);
    for (int column = 0; column < tile.columns; column++)
        tile.numbers[column] = bl_int_minimum(
            emitter,
            bl_int_add(emitter, columns.index, bl_int_multiply(emitter, run, bl_int(emitter, column))), last);
    /* Scales and zero points of more columns would not fit in the registers. A short cut must sum in the same
     * order, since the threads' blocks decide where it is taken. */
    int count = kernel->microkernel.dequantization.table_count > 1 && tile.columns > 2 ? 2 : tile.columns;
    for (int first = 0; first < tile.columns; first += count)
        sweep_columns(emitter, kernel, &tile, first, count);
    store_dots(emitter, kernel, &tile);
    bl_loop_end(emitter, &columns, bl_int(emitter, 1));
    return groups.rounds_quickly ? bl_get(emitter, tile.suspicion) : NULL;
}

/* Returns from the microkernel, unless quick rounding may have overflowed. */
static void try_columns(bl_emitter *emitter, const bl_kernel *kernel, bl_groups groups) {
    LLVMValueRef suspicion = multiply_columns(emitter, kernel, 1, groups),
                 is_right = LLVMConstAllOnes(emitter->module->int1);
    if (suspicion != NULL) {
        suspicion = bl_emit_across_lanes(emitter, BL_OP_ADD, BL_FLOAT32, suspicion);
        is_right = LLVMBuildFCmp(emitter->builder, LLVMRealORD, suspicion, suspicion, "");
    }
    bl_return_if(emitter, is_right, bl_int32(emitter, 0));
}

/* With one row, dequantizing takes longer than reading memory, so it is worth two short cuts. Symmetric
 * quantization stores zero points that are all zero, and rounding to bfloat16 has a quick form. */
static void take_short_cuts(bl_emitter *emitter, const bl_kernel *kernel, bl_groups groups) {
    groups.rounds_quickly = groups.rounding == BL_BFLOAT16;
    LLVMBasicBlockRef pending = NULL;
    if (kernel->microkernel.has_dense_zero_points) {
        pending = bl_if(emitter, bl_are_zero_points_zero(emitter, &groups, bl_parameter(emitter, BL_GEMV_N)));
        bl_groups symmetric = groups;
        symmetric.table_count = 1;
        try_columns(emitter, kernel, symmetric);
        pending = bl_else(emitter, pending);
    }
    if (groups.rounds_quickly)
        try_columns(emitter, kernel, groups);
    if (pending != NULL)
        bl_end_if(emitter, pending);
}

static void emit_dot(bl_emitter *emitter, const bl_kernel *kernel, int rows) {
    bl_groups groups = load_groups(emitter, kernel);
    if (rows == 1 && groups.table_count > 0)
        take_short_cuts(emitter, kernel, groups);
    multiply_columns(emitter, kernel, rows, groups);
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
        starts[row] = start_of_row(emitter, row);
    }
    const bl_gemm_format *format = bl_format_of(emitter, kernel);
    bl_groups groups = load_groups(emitter, kernel);
    bl_loop clearing = bl_loop_enter(emitter, zero, columns);
    for (int row = 0; row < rows; row++)
        bl_store(emitter, dtype, bl_element(emitter, dtype, results[row], clearing.index),
                 LLVMConstNull(bl_type(emitter, dtype, whole.count)), whole);
    bl_loop_end(emitter, &clearing, bl_int(emitter, whole.count));

    bl_loop depth = bl_loop_begin(emitter, zero, bl_parameter(emitter, BL_GEMV_K));
    LLVMValueRef sources[BL_AXPY_STEPS], table_rows[BL_MOST_GROUP_TABLES],
        entries[BL_MOST_GROUP_TABLES] = {NULL};
    for (int index = 0; index < groups.table_count; index++)
        table_rows[index] =
            bl_step_by(emitter, groups.tables[index].address,
                       bl_int_divide(emitter, depth.index, groups.size), groups.tables[index].group_stride);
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
        for (int index = 0; index < groups.table_count; index++) {
            bl_dtype stored = groups.tables[index].dtype;
            entries[index] = bl_widen_group_entries(
                emitter, &groups, index,
                bl_load(emitter, stored, bl_element(emitter, stored, table_rows[index], sweep.index),
                        sweep.lanes));
        }
        for (int step = 0; step < BL_AXPY_STEPS; step++) {
            right[step] = bl_load_b(emitter, kernel, bl_b_step(emitter, kernel, sources[step], sweep.index),
                                    sweep.lanes);
            right[step] = bl_dequantize(emitter, &groups, right[step], entries);
            if (rows > 1)
                bl_prefetch(emitter,
                            bl_b_step(emitter, kernel, bl_step_by(emitter, sources[step], group, stride),
                                      sweep.index));
        }
        for (int row = 0; row < rows; row++) {
            LLVMValueRef address = bl_element(emitter, dtype, results[row], sweep.index);
            LLVMValueRef sum = bl_emit_binary(emitter, BL_OP_MULTIPLY, dtype, left[row][0], right[0]);
            for (int step = 1; step < BL_AXPY_STEPS; step++)
                sum = format->multiply_add(emitter, left[row][step], right[step], sum);
            bl_store(emitter, dtype, address,
                     bl_add_sums(emitter, bl_load(emitter, dtype, address, whole), sum), whole);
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
