/* The kernels of decoding. A task has all the queries of one matrix, and some or all of its keys. Nothing is
 * packed: the scores are dot products along the keys' rows, and the values' rows are summed as they lie.
 *
 * Unless the target prefetches deeply, memory serves several streams faster than one. So a block is two short
 * *runs* of keys, one from each half of the part, which are read by turns. The blocks of a short part, and
 * the last of a long one, have no gap. */
#include <math.h>

#include "codegen/gemm/attention.h"
#include "codegen/loops/operations.h"

enum { TILE_KEYS = 4, MOST_TILE_ROWS = 6, MOST_TILE_VECTORS = 8, PART_STEP = 16, FEWEST_PAIRED_KEYS = 256 };

static const bl_lanes SCALAR = {1, NULL};

/* One block of the keys or of the values. */
typedef struct cache_block {
    const bl_cache_stream *stream;
    LLVMValueRef matrix, row_stride;
    LLVMValueRef ahead; /* From a row to where that of the next block comes from. */
} cache_block;

static LLVMValueRef float_at(bl_emitter *emitter, LLVMValueRef address, int64_t index) {
    return bl_element(emitter, BL_FLOAT32, address, bl_int(emitter, index));
}

static LLVMValueRef real(const bl_emitter *emitter, double value, int lanes) {
    return bl_constant_of(emitter, BL_FLOAT32, (bl_scalar){.real = value}, lanes);
}

static int row_bytes_of(const bl_cache_stream *stream) {
    return stream->width * bl_dtype_table[stream->dtype].bytes;
}

static LLVMValueRef load_widened(bl_emitter *emitter, const bl_cache_stream *stream, LLVMValueRef row,
                                 LLVMValueRef column) {
    LLVMValueRef address = bl_element(emitter, stream->dtype, row, column);
    return bl_emit_cast(emitter,
                        bl_load(emitter, stream->dtype, address, bl_whole_vector(emitter, BL_FLOAT32)),
                        stream->dtype, BL_FLOAT32);
}

/* The key that is read at this turn, counted in the block. A turn takes `step` of them. */
static LLVMValueRef key_at_turn(const bl_softmax *softmax, LLVMValueRef turn, int step) {
    bl_emitter *emitter = softmax->emitter;
    LLVMValueRef is_second =
        bl_compare(emitter, LLVMBuildAnd(emitter->builder, turn, bl_int(emitter, step), ""), LLVMIntNE,
                   bl_int(emitter, 0));
    LLVMValueRef in_run = LLVMBuildAnd(emitter->builder, bl_int_divide(emitter, turn, bl_int(emitter, 2)),
                                       bl_int(emitter, -step), "");
    LLVMValueRef key = bl_int_add(
        emitter, in_run, bl_select(emitter, is_second, bl_int(emitter, softmax->lanes), bl_int(emitter, 0)));
    return bl_select(emitter, bl_int_less(emitter, bl_int(emitter, 0), softmax->gap), key, turn);
}

static LLVMValueRef row_of(const bl_softmax *softmax, const cache_block *block, LLVMValueRef key) {
    return bl_step_by(softmax->emitter, block->matrix, bl_key_position(softmax, key), block->row_stride);
}

static void prefetch_ahead(bl_emitter *emitter, const cache_block *block, LLVMValueRef address, int bytes) {
    for (int byte = 0; byte < bytes; byte += BL_LINE_BYTES)
        bl_prefetch_for(
            emitter, bl_advance(emitter, bl_advance(emitter, address, block->ahead), bl_int(emitter, byte)),
            BL_READ_NEXT);
}

/* `shift` leads from a row to its place in the past. */
static void copy_past(const bl_softmax *softmax, const cache_block *block, LLVMValueRef shift) {
    bl_emitter *emitter = softmax->emitter;
    const bl_cache_stream *stream = block->stream;
    bl_lanes whole = bl_whole_vector(emitter, BL_FLOAT32);
    bl_loop turns = bl_loop_enter(emitter, bl_int(emitter, 0), softmax->key_count);
    LLVMValueRef key = key_at_turn(softmax, turns.index, 1), row = row_of(softmax, block, key);
    LLVMBasicBlockRef pending = bl_if(emitter, bl_int_less(emitter, bl_key_position(softmax, key),
                                                           bl_kernel_integer(emitter, stream->past_count)));
    for (int column = 0; column < stream->width; column += whole.count) {
        LLVMValueRef address = bl_element(emitter, stream->dtype, row, bl_int(emitter, column));
        bl_store(emitter, stream->dtype, address,
                 bl_load(emitter, stream->dtype, bl_advance(emitter, address, shift), whole), whole);
    }
    bl_end_if(emitter, pending);
    bl_loop_end(emitter, &turns, bl_int(emitter, 1));
}

static cache_block open_block(const bl_softmax *softmax, const bl_cache_stream *stream) {
    bl_emitter *emitter = softmax->emitter;
    cache_block block = {stream, .row_stride = bl_kernel_integer(emitter, stream->row_stride)};
    block.matrix = bl_advance(emitter, bl_kernel_address(emitter, stream->matrices.base),
                              bl_distance(emitter, softmax->rows.batch, stream->matrices.strides,
                                          softmax->contraction->batch_rank));
    LLVMValueRef distance = bl_select(emitter, bl_int_less(emitter, bl_int(emitter, 0), softmax->gap),
                                      bl_int(emitter, softmax->lanes), bl_int(emitter, 2L * softmax->lanes));
    block.ahead = bl_int_multiply(emitter, distance, block.row_stride);
    if (stream->past.is_argument) {
        LLVMValueRef past = bl_step_by(emitter, bl_kernel_address(emitter, stream->past),
                                       softmax->rows.matrix, bl_kernel_integer(emitter, stream->past_pitch));
        LLVMValueRef shift =
            LLVMBuildPtrDiff2(emitter->builder, emitter->module->int8, past, block.matrix, "");
        copy_past(softmax, &block, shift);
        block.ahead = bl_int_add(emitter, block.ahead, shift);
    }
    return block;
}

/* Within each four lanes: the sums of the left's two pairs, and then those of the right's. */
static LLVMValueRef add_pairs(bl_emitter *emitter, LLVMValueRef left, LLVMValueRef right) {
    int lanes = bl_lane_count(left), even[BL_MOST_LANES], odd[BL_MOST_LANES];
    for (int lane = 0; lane < lanes; lane++) {
        even[lane] = lane / 4 * 4 + lane % 2 * 2 + (lane % 4 >= 2 ? lanes : 0);
        odd[lane] = even[lane] + 1;
    }
    return bl_add_sums(emitter, bl_shuffle(emitter, left, right, even, lanes),
                       bl_shuffle(emitter, left, right, odd, lanes));
}

/* Four lanes, each with the sum of one variable's. */
static LLVMValueRef sum_four(bl_emitter *emitter, const LLVMValueRef *variables) {
    LLVMValueRef sums =
        add_pairs(emitter, add_pairs(emitter, bl_get(emitter, variables[0]), bl_get(emitter, variables[1])),
                  add_pairs(emitter, bl_get(emitter, variables[2]), bl_get(emitter, variables[3])));
    for (int half = bl_lane_count(sums) / 2; half >= TILE_KEYS; half /= 2)
        sums = bl_add_sums(emitter, bl_extract_lanes(emitter, sums, NULL, 0, 1, half),
                           bl_extract_lanes(emitter, sums, NULL, half, 1, half));
    return sums;
}

/* Past the block's end it repeats the last key, whose scores the softmax drops. */
static void score_keys(const bl_softmax *softmax, const cache_block *block, int first_row, int rows) {
    bl_emitter *emitter = softmax->emitter;
    const bl_contraction *contraction = softmax->contraction;
    bl_lanes whole = bl_whole_vector(emitter, BL_FLOAT32);
    LLVMValueRef zero = bl_int(emitter, 0), keys[TILE_KEYS], sums[MOST_TILE_ROWS][TILE_KEYS];
    bl_loop tiles = bl_loop_enter(emitter, zero, softmax->key_count);
    LLVMValueRef first = key_at_turn(softmax, tiles.index, TILE_KEYS),
                 address = row_of(softmax, block, first);
    LLVMValueRef keys_left = bl_int_subtract(emitter, softmax->key_count, first);
    for (int key = 0; key < TILE_KEYS; key++) {
        keys[key] = bl_step_by_clamped(emitter, address, bl_int(emitter, key), keys_left, block->row_stride);
        if (first_row == 0)
            prefetch_ahead(emitter, block, keys[key], row_bytes_of(block->stream));
        for (int row = 0; row < rows; row++)
            sums[row][key] = bl_variable(emitter, real(emitter, 0, whole.count));
    }
    bl_loop columns = bl_loop_enter(emitter, zero, bl_int(emitter, block->stream->width));
    LLVMValueRef queries[MOST_TILE_ROWS];
    for (int row = 0; row < rows; row++) {
        LLVMValueRef query = bl_step_by(emitter, softmax->rows.a, bl_int(emitter, first_row + row),
                                        bl_kernel_integer(emitter, contraction->m.strides[0]));
        queries[row] =
            bl_load(emitter, BL_FLOAT32, bl_element(emitter, BL_FLOAT32, query, columns.index), whole);
    }
    for (int key = 0; key < TILE_KEYS; key++) {
        LLVMValueRef part = load_widened(emitter, block->stream, keys[key], columns.index);
        for (int row = 0; row < rows; row++)
            bl_set(emitter, sums[row][key],
                   bl_emit_multiply_add(emitter, queries[row], part, bl_get(emitter, sums[row][key])));
    }
    bl_loop_end(emitter, &columns, bl_int(emitter, whole.count));
    for (int row = 0; row < rows; row++) {
        LLVMValueRef scores = bl_c_row(emitter, &contraction->gemm, bl_int(emitter, first_row + row));
        bl_store(emitter, BL_FLOAT32, bl_element(emitter, BL_FLOAT32, scores, first),
                 sum_four(emitter, sums[row]), (bl_lanes){TILE_KEYS, NULL});
    }
    bl_loop_end(emitter, &tiles, bl_int(emitter, TILE_KEYS));
}

/* Some rows by some vectors of the sums, as variables. */
typedef struct value_tile {
    int rows, vectors;
    bool prefetches;
    LLVMValueRef weights[MOST_TILE_ROWS], sums[MOST_TILE_ROWS][MOST_TILE_VECTORS];
} value_tile;

static void add_value(bl_emitter *emitter, const cache_block *block, const value_tile *tile, LLVMValueRef key,
                      LLVMValueRef values) {
    int lanes = bl_whole_vector(emitter, BL_FLOAT32).count;
    if (tile->prefetches)
        prefetch_ahead(emitter, block, values,
                       tile->vectors * lanes * bl_dtype_table[block->stream->dtype].bytes);
    LLVMValueRef weights[MOST_TILE_ROWS];
    for (int row = 0; row < tile->rows; row++)
        weights[row] = bl_splat(
            emitter,
            bl_load(emitter, BL_FLOAT32, bl_element(emitter, BL_FLOAT32, tile->weights[row], key), SCALAR),
            lanes);
    for (int vector = 0; vector < tile->vectors; vector++) {
        LLVMValueRef part =
            load_widened(emitter, block->stream, values, bl_int(emitter, (int64_t)vector * lanes));
        for (int row = 0; row < tile->rows; row++)
            bl_set(
                emitter, tile->sums[row][vector],
                bl_emit_multiply_add(emitter, weights[row], part, bl_get(emitter, tile->sums[row][vector])));
    }
}

static void add_values(const bl_softmax *softmax, const cache_block *block, int first_row, int rows) {
    bl_emitter *emitter = softmax->emitter;
    const bl_contraction *contraction = softmax->contraction;
    bl_lanes whole = bl_whole_vector(emitter, BL_FLOAT32);
    value_tile tile = {rows, MOST_TILE_VECTORS, .prefetches = first_row == 0};
    while (rows * (tile.vectors + 1) >= emitter->module->target->vector_registers ||
           block->stream->width % (tile.vectors * whole.count) != 0)
        tile.vectors--;
    LLVMValueRef zero = bl_int(emitter, 0), run = bl_int(emitter, softmax->lanes), results[MOST_TILE_ROWS];
    bl_loop columns = bl_loop_enter(emitter, zero, bl_int(emitter, block->stream->width));
    for (int row = 0; row < rows; row++) {
        LLVMValueRef number = bl_int(emitter, first_row + row);
        tile.weights[row] = bl_c_row(emitter, &contraction->gemm, number);
        results[row] =
            bl_element(emitter, BL_FLOAT32, bl_c_row(emitter, &contraction->values, number), columns.index);
        for (int vector = 0; vector < tile.vectors; vector++)
            tile.sums[row][vector] = bl_variable(
                emitter, bl_load(emitter, BL_FLOAT32, bl_vector_at(emitter, results[row], vector), whole));
    }
    LLVMValueRef runs[] = {
        bl_element(emitter, block->stream->dtype, row_of(softmax, block, zero), columns.index),
        bl_element(emitter, block->stream->dtype, row_of(softmax, block, run), columns.index)};
    bl_loop keys = bl_loop_enter(emitter, zero, bl_int_minimum(emitter, run, softmax->key_count));
    add_value(emitter, block, &tile, keys.index, bl_step_by(emitter, runs[0], keys.index, block->row_stride));
    LLVMValueRef partner = bl_int_add(emitter, keys.index, run);
    LLVMBasicBlockRef pending = bl_if(emitter, bl_int_less(emitter, partner, softmax->key_count));
    add_value(emitter, block, &tile, partner, bl_step_by(emitter, runs[1], keys.index, block->row_stride));
    bl_end_if(emitter, pending);
    bl_loop_end(emitter, &keys, bl_int(emitter, 1));
    for (int row = 0; row < rows; row++)
        for (int vector = 0; vector < tile.vectors; vector++)
            bl_store(emitter, BL_FLOAT32, bl_vector_at(emitter, results[row], vector),
                     bl_get(emitter, tile.sums[row][vector]), whole);
    bl_loop_end(emitter, &columns, bl_int(emitter, (int64_t)tile.vectors * whole.count));
}

/* The first rows bring the block into the cache for the rest. */
static void for_each_tile_of_rows(const bl_softmax *softmax, const bl_cache_stream *stream,
                                  void (*emit)(const bl_softmax *, const cache_block *, int first_row,
                                               int rows)) {
    cache_block block = open_block(softmax, stream);
    int rows = softmax->contraction->decoding.rows;
    int most = (softmax->emitter->module->target->vector_registers - 1) / (TILE_KEYS + 1);
    int tiles = (rows + most - 1) / most;
    for (int tile = 0; tile < tiles; tile++)
        emit(softmax, &block, rows * tile / tiles, rows * (tile + 1) / tiles - rows * tile / tiles);
}

static void clear_rows(const bl_softmax *softmax) {
    bl_emitter *emitter = softmax->emitter;
    bl_lanes whole = bl_whole_vector(emitter, BL_FLOAT32);
    bl_loop rows = bl_loop_enter(emitter, bl_int(emitter, 0), softmax->rows.count);
    LLVMValueRef sums = bl_c_row(emitter, &softmax->contraction->values, rows.index);
    for (int column = 0; column < softmax->contraction->decoding.values.width; column += whole.count)
        bl_store(emitter, BL_FLOAT32, float_at(emitter, sums, column), real(emitter, 0, whole.count), whole);
    bl_store(emitter, BL_FLOAT32, bl_statistic_address(softmax, rows.index, BL_PEAK),
             real(emitter, -INFINITY, 1), SCALAR);
    bl_store(emitter, BL_FLOAT32, bl_statistic_address(softmax, rows.index, BL_TOTAL), real(emitter, 0, 1),
             SCALAR);
    bl_loop_end(emitter, &rows, bl_int(emitter, 1));
}

/* `place` counts the parts of all matrices, each of which has room for the most. */
static void store_part(const bl_softmax *softmax, const bl_kernel *kernel, LLVMValueRef place,
                       LLVMValueRef part_count) {
    bl_emitter *emitter = softmax->emitter;
    const bl_gemm *values = &softmax->contraction->values;
    int width = softmax->contraction->decoding.values.width;
    bl_lanes statistics = {BL_STATISTIC_COUNT, NULL};
    bl_loop rows = bl_loop_enter(emitter, bl_int(emitter, 0), softmax->rows.count);
    LLVMValueRef trailer = float_at(emitter, bl_c_row(emitter, values, rows.index), width);
    bl_store(emitter, BL_FLOAT32, trailer,
             bl_load(emitter, BL_FLOAT32, bl_statistic_address(softmax, rows.index, 0), statistics),
             statistics);
    bl_store(emitter, BL_FLOAT32, float_at(emitter, trailer, BL_PART_COUNT),
             bl_emit_cast(emitter, part_count, BL_INT64, BL_FLOAT32), SCALAR);
    bl_loop_end(emitter, &rows, bl_int(emitter, 1));
    bl_block block = {.first_row = bl_int_multiply(emitter, place, softmax->rows.count),
                      .row_count = softmax->rows.count,
                      .first_column = bl_int(emitter, 0),
                      .column_count = bl_int(emitter, width + BL_PART_TRAILER),
                      .elements = bl_scratch_at(emitter, values->c),
                      .row_bytes = bl_kernel_integer(emitter, values->c_stride)};
    bl_emit_epilogue(emitter, kernel, &block);
}

/* Parts of one length. The last ones may be short or empty. */
typedef struct key_cuts {
    LLVMValueRef keys, count, length;
} key_cuts;

static key_cuts cut_keys(const bl_softmax *softmax) {
    bl_emitter *emitter = softmax->emitter;
    const bl_key_parts *parts = &softmax->contraction->decoding.parts;
    LLVMValueRef keys = bl_emit_needed_keys(softmax), fewest = bl_int(emitter, parts->fewest);
    LLVMValueRef count = bl_int_multiply(
        emitter, bl_int_divide(emitter, keys, bl_int(emitter, (int64_t)parts->fewest * BL_FEWEST_PART_KEYS)),
        fewest);
    count = bl_int_minimum(emitter, bl_int_maximum(emitter, count, fewest), bl_int(emitter, parts->most));
    LLVMValueRef length =
        bl_int_add(emitter, bl_int_divide(emitter, keys, count), bl_int(emitter, PART_STEP));
    return (key_cuts){keys, count, LLVMBuildAnd(emitter->builder, length, bl_int(emitter, -PART_STEP), "")};
}

static void attend_to_part(bl_softmax *softmax, const key_cuts *cuts, LLVMValueRef part) {
    bl_emitter *emitter = softmax->emitter;
    clear_rows(softmax);
    LLVMValueRef begin = bl_int_multiply(emitter, part, cuts->length);
    /* It may be negative. */
    LLVMValueRef count = bl_int_minimum(emitter, cuts->length, bl_int_subtract(emitter, cuts->keys, begin));
    const bl_decoding *decoding = &softmax->contraction->decoding;
    LLVMValueRef zero = bl_int(emitter, 0), two = bl_int(emitter, 2),
                 block = bl_int(emitter, 2L * softmax->lanes);
    LLVMValueRef paired = LLVMBuildAnd(emitter->builder, count, bl_int(emitter, -2L * softmax->lanes), "");
    paired = emitter->module->target->deep_prefetch_bytes > 0
                 ? zero
                 : bl_select(emitter, bl_int_less(emitter, count, bl_int(emitter, FEWEST_PAIRED_KEYS)), zero,
                             paired);
    bl_loop passed = bl_loop_begin(emitter, zero, count);
    LLVMValueRef is_paired = bl_int_less(emitter, passed.index, paired);
    softmax->first_key =
        bl_int_add(emitter, begin,
                   bl_select(emitter, is_paired, bl_int_divide(emitter, passed.index, two), passed.index));
    softmax->gap = bl_select(
        emitter, is_paired,
        bl_int_subtract(emitter, bl_int_divide(emitter, paired, two), bl_int(emitter, softmax->lanes)), zero);
    softmax->key_count = bl_int_minimum(emitter, block, bl_int_subtract(emitter, count, passed.index));
    for_each_tile_of_rows(softmax, &decoding->keys, score_keys);
    bl_emit_softmax_block(softmax, bl_int_less(emitter, zero, passed.index));
    for_each_tile_of_rows(softmax, &decoding->values, add_values);
    bl_loop_end(emitter, &passed, block);
}

/* Adds a part's row to the row so far. Both are scaled to the greater of their peaks. */
static void merge_row(const bl_softmax *softmax, LLVMValueRef row, LLVMValueRef sums,
                      LLVMValueRef statistics) {
    bl_emitter *emitter = softmax->emitter;
    bl_lanes whole = bl_whole_vector(emitter, BL_FLOAT32);
    int width = softmax->contraction->decoding.values.width;
    LLVMValueRef peak_address = bl_statistic_address(softmax, row, BL_PEAK);
    LLVMValueRef peaks[] = {bl_load(emitter, BL_FLOAT32, peak_address, SCALAR),
                            bl_load(emitter, BL_FLOAT32, float_at(emitter, statistics, BL_PEAK), SCALAR)};
    LLVMValueRef peak = bl_greater_score(softmax, peaks[0], peaks[1]);
    bl_store(emitter, BL_FLOAT32, peak_address, peak, SCALAR);
    LLVMValueRef decay = bl_weight_of_score(softmax, peaks[0], peak),
                 weight = bl_weight_of_score(softmax, peaks[1], peak);
    LLVMValueRef merged = bl_c_row(emitter, &softmax->contraction->values, row);
    for (int column = 0; column <= width; column += whole.count) {
        bool is_total = column == width;
        bl_lanes lanes = is_total ? SCALAR : whole;
        LLVMValueRef address =
            is_total ? bl_statistic_address(softmax, row, BL_TOTAL) : float_at(emitter, merged, column);
        LLVMValueRef added = bl_load(
            emitter, BL_FLOAT32,
            is_total ? float_at(emitter, statistics, BL_TOTAL) : float_at(emitter, sums, column), lanes);
        LLVMValueRef kept =
            bl_emit_binary(emitter, BL_OP_MULTIPLY, BL_FLOAT32, bl_load(emitter, BL_FLOAT32, address, lanes),
                           bl_splat(emitter, decay, lanes.count));
        bl_store(emitter, BL_FLOAT32, address,
                 bl_emit_multiply_add(emitter, added, bl_splat(emitter, weight, lanes.count), kept), lanes);
    }
}

static void attend_to_matrix(bl_softmax *softmax, const bl_kernel *kernel, const key_cuts *cuts) {
    bl_emitter *emitter = softmax->emitter;
    const bl_decoding *decoding = &softmax->contraction->decoding;
    LLVMValueRef zero = bl_int(emitter, 0), one = bl_int(emitter, 1);
    if (decoding->parts.most == 1) {
        attend_to_part(softmax, cuts, zero);
        bl_emit_attention_results(softmax, kernel);
        return;
    }
    bl_contraction of_merged = *softmax->contraction;
    of_merged.values.c = decoding->merged_sums;
    of_merged.statistics = decoding->merged_statistics;
    bl_softmax merged = {emitter, &of_merged, BL_FLOAT32, .rows = softmax->rows};
    clear_rows(&merged);
    bl_loop parts = bl_loop_enter(emitter, zero, cuts->count);
    attend_to_part(softmax, cuts, parts.index);
    bl_loop rows = bl_loop_enter(emitter, zero, softmax->rows.count);
    merge_row(&merged, rows.index, bl_c_row(emitter, &softmax->contraction->values, rows.index),
              bl_statistic_address(softmax, rows.index, 0));
    bl_loop_end(emitter, &rows, one);
    bl_loop_end(emitter, &parts, one);
    bl_emit_attention_results(&merged, kernel);
}

/* The parts are spread evenly over the matrix's tasks. Does the tasks from `first` to before `end`, as far as
 * they are this matrix's, and returns how many that is. */
static LLVMValueRef attend_to_shared_parts(bl_softmax *softmax, const bl_kernel *kernel, const key_cuts *cuts,
                                           LLVMValueRef first, LLVMValueRef end) {
    bl_emitter *emitter = softmax->emitter;
    const bl_key_parts *limits = &softmax->contraction->decoding.parts;
    LLVMValueRef matrix = softmax->rows.matrix, tasks = bl_int(emitter, limits->tasks);
    LLVMValueRef start = bl_int_multiply(emitter, matrix, tasks);
    first = bl_int_subtract(emitter, first, start);
    end = bl_int_minimum(emitter, bl_int_subtract(emitter, end, start), tasks);
    bl_loop parts =
        bl_loop_begin(emitter, bl_int_divide(emitter, bl_int_multiply(emitter, first, cuts->count), tasks),
                      bl_int_divide(emitter, bl_int_multiply(emitter, end, cuts->count), tasks));
    attend_to_part(softmax, cuts, parts.index);
    store_part(
        softmax, kernel,
        bl_int_add(emitter, bl_int_multiply(emitter, matrix, bl_int(emitter, limits->most)), parts.index),
        cuts->count);
    bl_loop_end(emitter, &parts, bl_int(emitter, 1));
    return bl_int_subtract(emitter, end, first);
}

void bl_emit_decoding_kernel(bl_emitter *emitter, const bl_kernel *kernel) {
    const bl_contraction *contraction = &kernel->contraction;
    const bl_key_parts *parts = &contraction->decoding.parts;
    bl_softmax softmax = {emitter, contraction, BL_FLOAT32, .lanes = contraction->decoding.run_keys};
    LLVMValueRef end = bl_parameter(emitter, BL_PARAMETER_END), done = bl_int(emitter, 1);
    bl_loop tasks = bl_loop_enter(emitter, bl_parameter(emitter, BL_PARAMETER_BEGIN), end);
    softmax.rows = bl_emit_row_block(emitter, contraction,
                                     bl_int_divide(emitter, tasks.index, bl_int(emitter, parts->tasks)));
    key_cuts cuts = cut_keys(&softmax);
    if (parts->tasks > 1)
        done = attend_to_shared_parts(&softmax, kernel, &cuts, tasks.index, end);
    else
        attend_to_matrix(&softmax, kernel, &cuts);
    bl_loop_end(emitter, &tasks, done);
}

/* A task is one matrix. The parts lie as [matrix][part][row]. */
void bl_emit_merging_kernel(bl_emitter *emitter, const bl_kernel *kernel) {
    const bl_contraction *contraction = &kernel->contraction;
    const bl_decoding *decoding = &contraction->decoding;
    int width = decoding->values.width;
    int64_t row_bytes = (width + BL_PART_TRAILER) * (int64_t)sizeof(float),
            part_bytes = decoding->rows * row_bytes;
    LLVMValueRef zero = bl_int(emitter, 0), one = bl_int(emitter, 1), count = bl_int(emitter, decoding->rows);
    bl_loop tasks = bl_loop_enter(emitter, bl_parameter(emitter, BL_PARAMETER_BEGIN),
                                  bl_parameter(emitter, BL_PARAMETER_END));
    bl_softmax softmax = {
        emitter, contraction, BL_FLOAT32,
        .rows = {.count = count, .flat_first = bl_int_multiply(emitter, tasks.index, count)}};
    clear_rows(&softmax);
    LLVMValueRef matrix = bl_step_by(emitter, bl_kernel_address(emitter, contraction->a.base), tasks.index,
                                     bl_int(emitter, decoding->parts.most * part_bytes));
    LLVMValueRef part_count = bl_emit_cast(
        emitter, bl_load(emitter, BL_FLOAT32, float_at(emitter, matrix, width + BL_PART_COUNT), SCALAR),
        BL_FLOAT32, BL_INT64);
    bl_loop parts = bl_loop_enter(emitter, zero, part_count);
    LLVMValueRef part = bl_step_by(emitter, matrix, parts.index, bl_int(emitter, part_bytes));
    bl_loop rows = bl_loop_enter(emitter, zero, count);
    LLVMValueRef sums = bl_step_by(emitter, part, rows.index, bl_int(emitter, row_bytes));
    merge_row(&softmax, rows.index, sums, float_at(emitter, sums, width));
    bl_loop_end(emitter, &rows, one);
    bl_loop_end(emitter, &parts, one);
    bl_emit_attention_results(&softmax, kernel);
    bl_loop_end(emitter, &tasks, one);
}
