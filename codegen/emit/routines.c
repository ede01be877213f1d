#include "codegen/emit/routines.h"

#include "codegen/emit/operations.h"

enum { MOST_VECTORS = 4, MOST_LANES = 16, LANE_GROUP_BYTES = 16 };

void bl_call_routine(bl_emitter *emitter, bl_term routine, const char *signature, LLVMValueRef *arguments) {
    LLVMTypeRef type = bl_function_type(emitter->module, signature);
    LLVMBuildCall2(emitter->builder, type, bl_term_address(emitter, routine), arguments,
                   LLVMCountParamTypes(type), "");
}

static LLVMValueRef parameter(const bl_emitter *emitter, int index) {
    return LLVMGetParam(emitter->function, index);
}

static bl_lanes whole_vector(const bl_emitter *emitter, bl_dtype dtype) {
    return (bl_lanes){emitter->module->target->vector_bytes / bl_dtype_table[dtype].bytes, NULL};
}

static LLVMValueRef step_by(const bl_emitter *emitter, LLVMValueRef address, LLVMValueRef count,
                            LLVMValueRef stride) {
    return bl_advance(emitter, address, bl_int_multiply(emitter, count, stride));
}

static LLVMValueRef vector_at(const bl_emitter *emitter, LLVMValueRef address, int vector) {
    return bl_advance(emitter, address,
                      bl_int(emitter, (int64_t)vector * emitter->module->target->vector_bytes));
}

/* Each block of the depth is summed from zero and then added, which keeps long sums exact. */
static void store_tile(bl_emitter *emitter, const bl_kernel *kernel, int rows, LLVMValueRef first_row,
                       LLVMValueRef sums[][MOST_VECTORS]) {
    bl_lanes lanes = whole_vector(emitter, kernel->dtype);
    LLVMValueRef stride = parameter(emitter, BL_TILES_RESULT_STRIDE);
    LLVMValueRef starts[BL_TILE_ROWS] = {
        step_by(emitter, parameter(emitter, BL_TILES_RESULT), first_row, stride)};
    for (int row = 1; row < rows; row++)
        starts[row] = bl_advance(emitter, starts[row - 1], stride);
    LLVMBasicBlockRef pending =
        bl_if(emitter, LLVMBuildIsNotNull(emitter->builder, parameter(emitter, BL_TILES_ACCUMULATES), ""));
    for (int row = 0; row < rows; row++) {
        for (int vector = 0; vector < kernel->routine.vectors; vector++) {
            LLVMValueRef old =
                bl_load(emitter, kernel->dtype, vector_at(emitter, starts[row], vector), lanes);
            bl_set(emitter, sums[row][vector],
                   LLVMBuildFAdd(emitter->builder, bl_get(emitter, sums[row][vector]), old, ""));
        }
    }
    bl_end_if(emitter, pending);
    for (int row = 0; row < rows; row++)
        for (int vector = 0; vector < kernel->routine.vectors; vector++)
            bl_store(emitter, kernel->dtype, vector_at(emitter, starts[row], vector),
                     bl_get(emitter, sums[row][vector]), lanes);
}

static LLVMValueRef multiply_add(bl_emitter *emitter, const bl_kernel *kernel, LLVMValueRef left,
                                 LLVMValueRef right, LLVMValueRef sum) {
    if (!kernel->routine.is_paired)
        return bl_emit_multiply_add(emitter, left, right, sum);
    LLVMTypeRef pairs =
        LLVMVectorType(LLVMBFloatTypeInContext(emitter->module->context), 2 * bl_lane_count(sum));
    LLVMValueRef arguments[] = {sum, LLVMBuildBitCast(emitter->builder, left, pairs, ""),
                                LLVMBuildBitCast(emitter->builder, right, pairs, "")};
    return bl_module_call_intrinsic(emitter->module, "llvm.x86.avx512bf16.dpbf16ps.512", NULL, 0, arguments,
                                    3);
}

static void emit_tile(bl_emitter *emitter, const bl_kernel *kernel, int rows, LLVMValueRef first_row,
                      const LLVMValueRef *prefetch_offsets, int prefetch_count) {
    bl_dtype dtype = kernel->dtype;
    bl_lanes lanes = whole_vector(emitter, dtype);
    int vectors = kernel->routine.vectors;
    LLVMValueRef starts[BL_TILE_ROWS], sums[BL_TILE_ROWS][MOST_VECTORS];
    LLVMValueRef row_offsets =
        bl_element(emitter, BL_INT64, parameter(emitter, BL_TILES_ROW_OFFSETS), first_row);
    for (int row = 0; row < rows; row++) {
        starts[row] = bl_advance(emitter, parameter(emitter, BL_TILES_LEFT),
                                 bl_load_word(emitter, row_offsets, bl_int(emitter, row)));
        for (int vector = 0; vector < vectors; vector++)
            sums[row][vector] = bl_variable(emitter, LLVMConstNull(bl_type(emitter, dtype, lanes.count)));
    }
    bl_loop depth = bl_loop_begin(emitter, bl_int(emitter, 0), parameter(emitter, BL_TILES_DEPTH));
    LLVMValueRef panel = step_by(emitter, parameter(emitter, BL_TILES_PANEL), depth.index,
                                 parameter(emitter, BL_TILES_PANEL_STRIDE));
    LLVMValueRef right[MOST_VECTORS];
    for (int vector = 0; vector < vectors; vector++)
        right[vector] = bl_load(emitter, dtype, vector_at(emitter, panel, vector), lanes);
    for (int index = 0; index < prefetch_count; index++)
        bl_prefetch(emitter, bl_advance(emitter, parameter(emitter, BL_TILES_UPCOMING),
                                        bl_load_word(emitter, prefetch_offsets[index], depth.index)));
    LLVMValueRef offset = bl_load_word(emitter, parameter(emitter, BL_TILES_DEPTH_OFFSETS), depth.index);
    for (int row = 0; row < rows; row++) {
        LLVMValueRef left = bl_splat(
            emitter, bl_load(emitter, dtype, bl_advance(emitter, starts[row], offset), (bl_lanes){1, NULL}),
            lanes.count);
        for (int vector = 0; vector < vectors; vector++)
            bl_set(emitter, sums[row][vector],
                   multiply_add(emitter, kernel, left, right[vector], bl_get(emitter, sums[row][vector])));
    }
    bl_loop_end(emitter, &depth, bl_int(emitter, 1));
    store_tile(emitter, kernel, rows, first_row, sums);
}

/* Past the last round, this is the last round again. */
static LLVMValueRef prefetch_round(const bl_emitter *emitter, LLVMValueRef round) {
    round =
        bl_least(emitter, round,
                 bl_int_subtract(emitter, parameter(emitter, BL_TILES_PREFETCH_ROUNDS), bl_int(emitter, 1)));
    return bl_element(emitter, BL_INT64, parameter(emitter, BL_TILES_PREFETCH_OFFSETS),
                      bl_int_multiply(emitter, round, parameter(emitter, BL_TILES_DEPTH)));
}

static int lines_across_panel(const bl_emitter *emitter, const bl_kernel *kernel) {
    return (kernel->routine.vectors * emitter->module->target->vector_bytes + BL_LINE_BYTES - 1) /
           BL_LINE_BYTES;
}

/* Each tile prefetches one round. Where there may be more rounds than tiles, it takes on a second. */
static void emit_any_rows(bl_emitter *emitter, const bl_kernel *kernel) {
    /* By the rows that remain. A tile of one or two leaves the machine idle, so few end that way. */
    static const int heights[] = {BL_TILE_ROWS, 1, 2, 3, 4, 3, BL_TILE_ROWS, 4, 4};
    LLVMValueRef zero = bl_int(emitter, 0);
    LLVMValueRef tile_count = bl_int_divide(
        emitter, bl_int_add(emitter, parameter(emitter, BL_TILES_ROWS), bl_int(emitter, BL_TILE_ROWS - 1)),
        bl_int(emitter, BL_TILE_ROWS));
    LLVMValueRef excess = bl_greatest(
        emitter, bl_int_subtract(emitter, parameter(emitter, BL_TILES_PREFETCH_ROUNDS), tile_count), zero);
    LLVMValueRef round = bl_variable(emitter, zero), height = bl_variable(emitter, zero);
    bl_loop rows = bl_loop_begin(emitter, zero, parameter(emitter, BL_TILES_ROWS));
    LLVMValueRef offsets[] = {prefetch_round(emitter, bl_get(emitter, round)),
                              prefetch_round(emitter, bl_int_add(emitter, bl_get(emitter, round), excess))};
    bl_set(emitter, round, bl_int_add(emitter, bl_get(emitter, round), bl_int(emitter, 1)));
    LLVMBasicBlockRef blocks[BL_TILE_ROWS + 1] = {NULL};
    for (size_t count = 0; count < BL_COUNT_OF(heights); count++)
        if (blocks[heights[count]] == NULL)
            blocks[heights[count]] = bl_new_block(emitter);
    LLVMValueRef choice = LLVMBuildSwitch(emitter->builder, bl_int_subtract(emitter, rows.end, rows.index),
                                          blocks[BL_TILE_ROWS], BL_COUNT_OF(heights));
    for (size_t count = 1; count < BL_COUNT_OF(heights); count++)
        LLVMAddCase(choice, bl_int(emitter, (int64_t)count), blocks[heights[count]]);
    LLVMBasicBlockRef done = bl_new_block(emitter);
    for (int count = 1; count <= BL_TILE_ROWS; count++) {
        if (blocks[count] == NULL)
            continue;
        LLVMPositionBuilderAtEnd(emitter->builder, blocks[count]);
        emit_tile(emitter, kernel, count, rows.index, offsets,
                  lines_across_panel(emitter, kernel) > 2 ? 2 : 1);
        bl_set(emitter, height, bl_int(emitter, count));
        LLVMBuildBr(emitter->builder, done);
    }
    LLVMPositionBuilderAtEnd(emitter->builder, done);
    bl_loop_end(emitter, &rows, bl_get(emitter, height));
}

void bl_emit_tiles(bl_emitter *emitter, const bl_kernel *kernel) {
    if (kernel->routine.is_paired)
        LLVMAddTargetDependentFunctionAttr(emitter->function, "target-features",
                                           "+avx512bf16,+evex512,-prefer-256-bit");
    if (kernel->routine.rows == 0) {
        emit_any_rows(emitter, kernel);
        return;
    }
    LLVMValueRef offsets[MOST_VECTORS];
    int count = lines_across_panel(emitter, kernel);
    for (int round = 0; round < count; round++)
        offsets[round] = prefetch_round(emitter, bl_int(emitter, round));
    emit_tile(emitter, kernel, kernel->routine.rows, bl_int(emitter, 0), offsets, count);
}

static LLVMValueRef load_source(bl_emitter *emitter, const bl_kernel *kernel, LLVMValueRef address,
                                bl_lanes lanes) {
    bl_dtype source_dtype = kernel->routine.source_dtype;
    return bl_emit_cast(emitter, bl_load(emitter, source_dtype, address, lanes), source_dtype, kernel->dtype);
}

static LLVMValueRef panel_row(const bl_emitter *emitter, const bl_kernel *kernel, LLVMValueRef row) {
    int64_t bytes = (int64_t)kernel->routine.vectors * emitter->module->target->vector_bytes;
    return step_by(emitter, parameter(emitter, BL_PACK_PANEL), row, bl_int(emitter, bytes));
}

static void copy_rows(bl_emitter *emitter, const bl_kernel *kernel, bool is_partial) {
    bl_lanes whole = whole_vector(emitter, kernel->dtype);
    bl_loop depth = bl_loop_begin(emitter, bl_int(emitter, 0), parameter(emitter, BL_PACK_DEPTH));
    LLVMValueRef source = step_by(emitter, parameter(emitter, BL_PACK_SOURCE), depth.index,
                                  parameter(emitter, BL_PACK_DEPTH_STRIDE));
    for (int vector = 0; vector < kernel->routine.vectors; vector++) {
        LLVMValueRef column = bl_int(emitter, (int64_t)vector * whole.count);
        bl_lanes lanes =
            is_partial ? bl_first_lanes(emitter, whole.count,
                                        bl_int_subtract(emitter, parameter(emitter, BL_PACK_COLUMNS), column))
                       : whole;
        LLVMValueRef loaded = load_source(
            emitter, kernel, bl_element(emitter, kernel->routine.source_dtype, source, column), lanes);
        bl_store(emitter, kernel->dtype, vector_at(emitter, panel_row(emitter, kernel, depth.index), vector),
                 loaded, whole);
    }
    bl_loop_end(emitter, &depth, bl_int(emitter, 1));
}

static void pack_rows(bl_emitter *emitter, const bl_kernel *kernel) {
    int64_t width = (int64_t)kernel->routine.vectors * whole_vector(emitter, kernel->dtype).count;
    LLVMBasicBlockRef pending =
        bl_if(emitter, bl_int_less(emitter, parameter(emitter, BL_PACK_COLUMNS), bl_int(emitter, width)));
    copy_rows(emitter, kernel, true);
    pending = bl_else(emitter, pending);
    copy_rows(emitter, kernel, false);
    bl_end_if(emitter, pending);
}

/* Past the last column, this is the last column again. */
static LLVMValueRef column_at(const bl_emitter *emitter, LLVMValueRef first, LLVMValueRef column,
                              LLVMValueRef columns, LLVMValueRef stride) {
    return step_by(emitter, first,
                   bl_least(emitter, column, bl_int_subtract(emitter, columns, bl_int(emitter, 1))), stride);
}

static LLVMValueRef source_column(const bl_emitter *emitter, LLVMValueRef column) {
    return column_at(emitter, parameter(emitter, BL_PACK_SOURCE), column, parameter(emitter, BL_PACK_COLUMNS),
                     parameter(emitter, BL_PACK_COLUMN_STRIDE));
}

static void pack_strided(bl_emitter *emitter, const bl_kernel *kernel) {
    bl_lanes one = {1, NULL};
    int64_t width = (int64_t)kernel->routine.vectors * whole_vector(emitter, kernel->dtype).count;
    bl_loop depth = bl_loop_begin(emitter, bl_int(emitter, 0), parameter(emitter, BL_PACK_DEPTH));
    bl_loop column = bl_loop_enter(emitter, bl_int(emitter, 0), bl_int(emitter, width));
    LLVMValueRef source = step_by(emitter, source_column(emitter, column.index), depth.index,
                                  parameter(emitter, BL_PACK_DEPTH_STRIDE));
    bl_store(emitter, kernel->dtype,
             bl_element(emitter, kernel->dtype, panel_row(emitter, kernel, depth.index), column.index),
             load_source(emitter, kernel, source, one), one);
    bl_loop_end(emitter, &column, bl_int(emitter, 1));
    bl_loop_end(emitter, &depth, bl_int(emitter, 1));
}

/* Interleaves the low or the high halves of each `span` lanes of two vectors, in runs of `run` lanes. */
static LLVMValueRef interleave(const bl_emitter *emitter, LLVMValueRef left, LLVMValueRef right, int run,
                               int span, bool is_high) {
    int lanes = bl_lane_count(left);
    int picks[MOST_LANES];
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
        LLVMValueRef mixed[MOST_LANES];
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
    int lanes = whole_vector(emitter, kernel->dtype).count;
    LLVMValueRef rows = parameter(emitter, BL_TRANSPOSE_ROWS),
                 columns = parameter(emitter, BL_TRANSPOSE_COLUMNS);
    LLVMValueRef vectors[MOST_LANES];
    for (int lane = 0; lane < lanes; lane++) {
        LLVMValueRef source =
            column_at(emitter, parameter(emitter, BL_TRANSPOSE_SOURCE), bl_int(emitter, lane), rows,
                      parameter(emitter, BL_TRANSPOSE_SOURCE_STRIDE));
        vectors[lane] = bl_load(emitter, kernel->dtype, source, (bl_lanes){lanes, columns});
    }
    transpose(emitter, kernel->dtype, vectors, lanes);
    /* Backwards, so that the last column overwrites those that were stored in its place. */
    for (int lane = lanes - 1; lane >= 0; lane--) {
        LLVMValueRef target =
            column_at(emitter, parameter(emitter, BL_TRANSPOSE_TARGET), bl_int(emitter, lane), columns,
                      parameter(emitter, BL_TRANSPOSE_TARGET_STRIDE));
        bl_store(emitter, kernel->dtype, target, vectors[lane], (bl_lanes){lanes, rows});
    }
}

static void pack_transposed(bl_emitter *emitter, const bl_kernel *kernel) {
    bl_lanes whole = whole_vector(emitter, kernel->dtype);
    bl_loop columns = bl_loop_enter(emitter, bl_int(emitter, 0),
                                    bl_int(emitter, (int64_t)kernel->routine.vectors * whole.count));
    LLVMValueRef sources[MOST_LANES], vectors[MOST_LANES];
    for (int lane = 0; lane < whole.count; lane++)
        sources[lane] = source_column(emitter, bl_int_add(emitter, columns.index, bl_int(emitter, lane)));
    for (bl_sweep sweep = bl_sweep_of(bl_int(emitter, 0), parameter(emitter, BL_PACK_DEPTH), whole.count,
                                      kernel->routine.has_tail);
         bl_sweep_next(emitter, &sweep);) {
        for (int lane = 0; lane < whole.count; lane++)
            vectors[lane] = load_source(
                emitter, kernel,
                bl_element(emitter, kernel->routine.source_dtype, sources[lane], sweep.index), sweep.lanes);
        transpose(emitter, kernel->dtype, vectors, whole.count);
        LLVMValueRef target =
            bl_element(emitter, kernel->dtype, panel_row(emitter, kernel, sweep.index), columns.index);
        for (int lane = 0; lane < whole.count; lane++)
            bl_store(emitter, kernel->dtype, vector_at(emitter, target, lane * kernel->routine.vectors),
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

/* Lane i of the result is the sum of vector i. There are at most as many as lanes, and a power of two. */
static LLVMValueRef sum_each(const bl_emitter *emitter, LLVMValueRef *vectors, int count) {
    int lanes = bl_lane_count(vectors[0]);
    for (int partials = lanes; partials > 1; partials /= 2) {
        for (ptrdiff_t index = 0; index < (count + 1) / 2; index++) {
            LLVMValueRef left = vectors[2 * index], right = vectors[count > 1 ? 2 * index + 1 : 0];
            vectors[index] = LLVMBuildFAdd(emitter->builder, bl_pick(emitter, left, right, 0, 2, lanes),
                                           bl_pick(emitter, left, right, 1, 2, lanes), "");
        }
        count = (count + 1) / 2;
    }
    return vectors[0];
}

/* Some rows by some columns of dot products. */
typedef struct dot_tile {
    int rows, columns;
    LLVMValueRef first_column;
    LLVMValueRef sources[MOST_LANES], upcoming[MOST_LANES];
    LLVMValueRef sums[BL_DOT_ROWS * MOST_LANES];
} dot_tile;

static void store_dots(bl_emitter *emitter, const bl_kernel *kernel, const dot_tile *tile) {
    int lanes = whole_vector(emitter, kernel->dtype).count;
    int group = tile->columns;
    for (int first_row = 0; first_row < tile->rows; first_row += lanes / group) {
        int count = group;
        while (count < lanes && count < (tile->rows - first_row) * group)
            count *= 2;
        LLVMValueRef vectors[MOST_LANES];
        for (int index = 0; index < count; index++)
            vectors[index] = bl_get(emitter, tile->sums[(first_row * group + index) % (tile->rows * group)]);
        LLVMValueRef totals = sum_each(emitter, vectors, count);
        for (int row = first_row; row < tile->rows && row < first_row + lanes / group; row++) {
            LLVMValueRef start = step_by(emitter, parameter(emitter, BL_DOT_RESULT), bl_int(emitter, row),
                                         parameter(emitter, BL_DOT_RESULT_STRIDE));
            bl_store(emitter, kernel->dtype, bl_element(emitter, kernel->dtype, start, tile->first_column),
                     bl_pick(emitter, totals, NULL, (row - first_row) * group, 1, group),
                     (bl_lanes){group, NULL});
        }
    }
}

static void emit_dot_tile(bl_emitter *emitter, const bl_kernel *kernel, dot_tile *tile) {
    bl_dtype dtype = kernel->dtype, source_dtype = kernel->routine.source_dtype;
    int lanes = whole_vector(emitter, dtype).count;
    LLVMValueRef starts[BL_DOT_ROWS], left[BL_DOT_ROWS];
    for (int row = 0; row < tile->rows; row++)
        starts[row] =
            bl_advance(emitter, parameter(emitter, BL_DOT_LEFT),
                       bl_load_word(emitter, parameter(emitter, BL_DOT_ROW_OFFSETS), bl_int(emitter, row)));
    for (int index = 0; index < tile->rows * tile->columns; index++)
        tile->sums[index] = bl_variable(emitter, LLVMConstNull(bl_type(emitter, dtype, lanes)));
    for (bl_sweep sweep = bl_sweep_of(bl_int(emitter, 0), parameter(emitter, BL_DOT_DEPTH), lanes,
                                      kernel->routine.has_tail);
         bl_sweep_next(emitter, &sweep);) {
        for (int row = 0; row < tile->rows; row++)
            left[row] =
                bl_load(emitter, dtype, bl_element(emitter, dtype, starts[row], sweep.index), sweep.lanes);
        for (int column = 0; column < tile->columns; column++) {
            LLVMValueRef right = load_source(
                emitter, kernel, bl_element(emitter, source_dtype, tile->sources[column], sweep.index),
                sweep.lanes);
            if (kernel->routine.prefetches)
                bl_prefetch(emitter, bl_element(emitter, source_dtype, tile->upcoming[column], sweep.index));
            for (int row = 0; row < tile->rows; row++) {
                LLVMValueRef sum = tile->sums[row * tile->columns + column];
                bl_set(emitter, sum, bl_emit_multiply_add(emitter, left[row], right, bl_get(emitter, sum)));
            }
        }
    }
    store_dots(emitter, kernel, tile);
}

void bl_emit_dot(bl_emitter *emitter, const bl_kernel *kernel) {
    int lanes = whole_vector(emitter, kernel->dtype).count;
    dot_tile tile = {.rows = kernel->routine.rows, .columns = lanes < 4 ? lanes : 4};
    if (tile.rows == 1 && lanes >= 8 && !kernel->routine.prefetches)
        tile.columns = 8;
    while (tile.rows * (tile.columns + 1) >= emitter->module->target->vector_registers)
        tile.columns /= 2;
    LLVMValueRef stride = parameter(emitter, BL_DOT_STRIDE);
    bl_loop columns = bl_loop_begin(emitter, bl_int(emitter, 0), parameter(emitter, BL_DOT_COLUMNS));
    tile.first_column = columns.index;
    for (int column = 0; column < tile.columns; column++) {
        tile.sources[column] =
            column_at(emitter, parameter(emitter, BL_DOT_RIGHT),
                      bl_int_add(emitter, columns.index, bl_int(emitter, column)), columns.end, stride);
        tile.upcoming[column] = step_by(emitter, tile.sources[column], bl_int(emitter, tile.columns), stride);
    }
    emit_dot_tile(emitter, kernel, &tile);
    bl_loop_end(emitter, &columns, bl_int(emitter, tile.columns));
}

void bl_emit_stream(bl_emitter *emitter, const bl_kernel *kernel) {
    bl_dtype dtype = kernel->dtype, source_dtype = kernel->routine.source_dtype;
    bl_lanes whole = whole_vector(emitter, dtype);
    int rows = kernel->routine.rows;
    LLVMValueRef zero = bl_int(emitter, 0), group = bl_int(emitter, BL_STREAMED_ROWS);
    LLVMValueRef stride = parameter(emitter, BL_DOT_STRIDE), columns = parameter(emitter, BL_DOT_COLUMNS);
    LLVMValueRef results[BL_DOT_ROWS], starts[BL_DOT_ROWS], left[BL_DOT_ROWS][BL_STREAMED_ROWS],
        right[BL_STREAMED_ROWS];
    for (int row = 0; row < rows; row++) {
        results[row] = step_by(emitter, parameter(emitter, BL_DOT_RESULT), bl_int(emitter, row),
                               parameter(emitter, BL_DOT_RESULT_STRIDE));
        starts[row] =
            bl_advance(emitter, parameter(emitter, BL_DOT_LEFT),
                       bl_load_word(emitter, parameter(emitter, BL_DOT_ROW_OFFSETS), bl_int(emitter, row)));
    }
    bl_loop clearing = bl_loop_enter(emitter, zero, columns);
    for (int row = 0; row < rows; row++)
        bl_store(emitter, dtype, bl_element(emitter, dtype, results[row], clearing.index),
                 LLVMConstNull(bl_type(emitter, dtype, whole.count)), whole);
    bl_loop_end(emitter, &clearing, bl_int(emitter, whole.count));

    bl_loop depth = bl_loop_begin(emitter, zero, parameter(emitter, BL_DOT_DEPTH));
    LLVMValueRef sources[BL_STREAMED_ROWS];
    for (int step = 0; step < BL_STREAMED_ROWS; step++) {
        LLVMValueRef index = bl_int_add(emitter, depth.index, bl_int(emitter, step));
        sources[step] = step_by(emitter, parameter(emitter, BL_DOT_RIGHT), index, stride);
        for (int row = 0; row < rows; row++)
            left[row][step] = bl_splat(
                emitter,
                bl_load(emitter, dtype, bl_element(emitter, dtype, starts[row], index), (bl_lanes){1, NULL}),
                whole.count);
    }
    for (bl_sweep sweep = bl_sweep_of(zero, columns, whole.count, kernel->routine.has_tail);
         bl_sweep_next(emitter, &sweep);) {
        for (int step = 0; step < BL_STREAMED_ROWS; step++) {
            right[step] = load_source(
                emitter, kernel, bl_element(emitter, source_dtype, sources[step], sweep.index), sweep.lanes);
            if (kernel->routine.prefetches)
                bl_prefetch(emitter, bl_element(emitter, source_dtype,
                                                step_by(emitter, sources[step], group, stride), sweep.index));
        }
        for (int row = 0; row < rows; row++) {
            LLVMValueRef address = bl_element(emitter, dtype, results[row], sweep.index);
            LLVMValueRef sum = LLVMBuildFMul(emitter->builder, left[row][0], right[0], "");
            for (int step = 1; step < BL_STREAMED_ROWS; step++)
                sum = bl_emit_multiply_add(emitter, left[row][step], right[step], sum);
            bl_store(emitter, dtype, address,
                     LLVMBuildFAdd(emitter->builder, bl_load(emitter, dtype, address, whole), sum, ""),
                     whole);
        }
    }
    bl_loop_end(emitter, &depth, group);
}
