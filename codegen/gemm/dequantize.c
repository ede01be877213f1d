/* The arithmetic of dequantization, and the packer that turns bytes into panels of float32. */
#include "codegen/gemm/dequantize.h"

#include <math.h>

#include "codegen/loops/operations.h"

bl_groups bl_load_groups(bl_emitter *emitter, const bl_kernel *kernel, LLVMValueRef words,
                         LLVMValueRef first_column) {
    const bl_dequantization *wanted = &kernel->microkernel.dequantization;
    bl_groups groups = {.table_count = wanted->table_count, .rounding = wanted->rounding};
    groups.has_short_products = wanted->dtypes[BL_SCALE_TABLE] == BL_BFLOAT16 &&
                                (groups.table_count == 1 || wanted->dtypes[BL_ZERO_POINT_TABLE] ==
                                                                (int32_t)bl_format_of(emitter, kernel)->b);
    if (groups.table_count > 0)
        groups.size = bl_load_nth_word(emitter, words, BL_GROUP_SIZE_WORD);
    for (int index = 0; index < groups.table_count; index++) {
        size_t first = BL_FIRST_GROUP_WORD + (size_t)index * BL_GROUP_WORDS;
        bl_group_table *table = &groups.tables[index];
        table->dtype = wanted->dtypes[index];
        table->group_stride = bl_load_nth_word(emitter, words, first + BL_GROUP_STRIDE);
        table->column_stride = bl_load_nth_word(emitter, words, first + BL_GROUP_COLUMN_STRIDE);
        LLVMValueRef address = bl_load_field(emitter, emitter->module->pointer, words,
                                             (first + BL_GROUP_ADDRESS) * sizeof(int64_t));
        table->address = bl_step_by(emitter, address, first_column, table->column_stride);
    }
    return groups;
}

/* To nearest even, without leaving the 32 bits. The carry would turn a NaN with its low bits set into a
 * number, so one from a table has been given plain bits, and arithmetic makes no other. */
static LLVMValueRef round_to_bfloat16(const bl_emitter *emitter, LLVMValueRef value) {
    LLVMBuilderRef builder = emitter->builder;
    LLVMValueRef bits =
        LLVMBuildBitCast(builder, value, bl_type(emitter, BL_INT32, bl_lane_count(value)), "");
    LLVMValueRef is_odd = LLVMBuildAnd(builder, LLVMBuildLShr(builder, bits, bl_integer_like(bits, 16), ""),
                                       bl_integer_like(bits, 1), "");
    bits = bl_int_add(emitter, bl_int_add(emitter, bits, bl_integer_like(bits, 0x7fff)), is_odd);
    return LLVMBuildBitCast(builder, LLVMBuildAnd(builder, bits, bl_integer_like(bits, -0x10000), ""),
                            LLVMTypeOf(value), "");
}

/* Veltkamp's splitting: adding 2^16 times a float to itself rounds off its low 16 bits, to nearest even.
 * Where the product is exact, that factor can go with the scale, which a whole group shares. */
static LLVMValueRef multiply_and_split(const bl_emitter *emitter, const bl_groups *groups,
                                       LLVMValueRef integers, LLVMValueRef scales) {
    LLVMBuilderRef builder = emitter->builder;
    LLVMValueRef factor = bl_real_like(scales, 0x1p16 + 1);
    if (groups->has_short_products) {
        LLVMValueRef raised =
            LLVMBuildFMul(builder, integers, LLVMBuildFMul(builder, scales, factor, ""), "");
        return bl_emit_multiply_add(
            emitter, integers, LLVMBuildFMul(builder, scales, bl_real_like(scales, -0x1p16), ""), raised);
    }
    LLVMValueRef product = LLVMBuildFMul(builder, integers, scales, "");
    LLVMValueRef raised = LLVMBuildFMul(builder, product, factor, "");
    return LLVMBuildFSub(builder, raised, LLVMBuildFSub(builder, raised, product, ""), "");
}

LLVMValueRef bl_widen_group_entries(bl_emitter *emitter, const bl_groups *groups, int table,
                                    LLVMValueRef entries) {
    bl_dtype dtype = groups->tables[table].dtype;
    entries = bl_emit_cast(emitter, entries, dtype, BL_FLOAT32);
    if (groups->rounding != BL_BFLOAT16 || groups->rounds_quickly || dtype == BL_BFLOAT16 ||
        !bl_dtype_is_float(dtype))
        return entries;
    return bl_select(emitter, LLVMBuildFCmp(emitter->builder, LLVMRealUNO, entries, entries, ""),
                     bl_real_like(entries, NAN), entries);
}

LLVMValueRef bl_dequantize(bl_emitter *emitter, const bl_groups *groups, LLVMValueRef integers,
                           const LLVMValueRef *entries) {
    if (groups->table_count == 0)
        return integers;
    if (groups->table_count > BL_ZERO_POINT_TABLE)
        integers = LLVMBuildFSub(emitter->builder, integers, entries[BL_ZERO_POINT_TABLE], "");
    if (groups->rounds_quickly)
        return multiply_and_split(emitter, groups, integers, entries[BL_SCALE_TABLE]);
    LLVMValueRef weights = LLVMBuildFMul(emitter->builder, integers, entries[BL_SCALE_TABLE], "");
    if (groups->rounding == BL_BFLOAT16)
        return round_to_bfloat16(emitter, weights);
    return bl_emit_cast(emitter, bl_emit_cast(emitter, weights, BL_FLOAT32, groups->rounding),
                        groups->rounding, BL_FLOAT32);
}

/* Whether any bit is set in bytes [begin, end), which are whole steps. */
static LLVMValueRef has_set_bits(bl_emitter *emitter, LLVMValueRef bytes, LLVMValueRef begin,
                                 LLVMValueRef end, int step) {
    LLVMValueRef bits = bl_variable(emitter, LLVMConstNull(bl_type(emitter, BL_UINT8, step)));
    bl_loop loop = bl_loop_begin(emitter, begin, end);
    LLVMValueRef loaded =
        bl_load(emitter, BL_UINT8, bl_advance(emitter, bytes, loop.index), (bl_lanes){step, NULL});
    bl_set(emitter, bits, LLVMBuildOr(emitter->builder, bl_get(emitter, bits), loaded, ""));
    bl_loop_end(emitter, &loop, bl_int(emitter, step));
    return LLVMBuildIsNotNull(emitter->builder,
                              bl_emit_across_lanes(emitter, BL_OP_OR, BL_UINT8, bl_get(emitter, bits)), "");
}

LLVMValueRef bl_are_zero_points_zero(bl_emitter *emitter, const bl_groups *groups, LLVMValueRef columns) {
    enum { STEP = 32 };
    const bl_group_table *table = &groups->tables[BL_ZERO_POINT_TABLE];
    LLVMValueRef count = bl_int_multiply(emitter, columns, table->column_stride);
    LLVMValueRef whole = LLVMBuildAnd(emitter->builder, count, bl_int(emitter, -STEP), "");
    LLVMValueRef in_front = has_set_bits(emitter, table->address, bl_int(emitter, 0), whole, STEP);
    return LLVMBuildNot(
        emitter->builder,
        LLVMBuildOr(emitter->builder, in_front, has_set_bits(emitter, table->address, whole, count, 1), ""),
        "");
}

/* A word is four bytes of a column, and a chunk four words: what one 128-bit load takes. */
enum { WORD_BYTES = 4, CHUNK_WORDS = 4, CHUNK_BYTES = WORD_BYTES * CHUNK_WORDS };

/* One vector of a panel's columns, from top to bottom. */
typedef struct strip {
    bl_emitter *emitter;
    const bl_kernel *kernel;
    bl_groups groups;
    int lanes;
    LLVMValueRef first_column;
    LLVMValueRef columns[BL_MOST_LANES];        /* Those past the end repeat the last. */
    LLVMValueRef entries[BL_MOST_GROUP_TABLES]; /* Of the current group. */
} strip;

static LLVMValueRef gather_columns(const strip *state, bl_dtype dtype, LLVMValueRef address,
                                   LLVMValueRef stride) {
    bl_emitter *emitter = state->emitter;
    LLVMValueRef vector = LLVMGetPoison(bl_type(emitter, dtype, state->lanes));
    for (int lane = 0; lane < state->lanes; lane++) {
        LLVMValueRef element = bl_load(
            emitter, dtype, bl_step_by(emitter, address, state->columns[lane], stride), (bl_lanes){1, NULL});
        vector = LLVMBuildInsertElement(emitter->builder, vector, element, bl_int(emitter, lane), "");
    }
    return vector;
}

static void store_row(const strip *state, LLVMValueRef first_row, int row, LLVMValueRef integers) {
    bl_emitter *emitter = state->emitter;
    int vectors = state->kernel->microkernel.vectors;
    LLVMValueRef index =
        bl_int_multiply(emitter, first_row, bl_int(emitter, (int64_t)vectors * state->lanes));
    LLVMValueRef target = bl_element(emitter, BL_FLOAT32, bl_parameter(emitter, BL_PACK_PANEL),
                                     bl_int_add(emitter, index, state->first_column));
    bl_store(emitter, BL_FLOAT32, bl_vector_at(emitter, target, row * vectors),
             bl_dequantize(emitter, &state->groups, integers, state->entries),
             (bl_lanes){state->lanes, NULL});
}

static void pack_row(const strip *state, LLVMValueRef row) {
    bl_emitter *emitter = state->emitter;
    bl_dtype dtype = bl_format_of(emitter, state->kernel)->b;
    LLVMValueRef source =
        bl_step_by(emitter, bl_parameter(emitter, BL_PACK_B), row, bl_parameter(emitter, BL_PACK_K_STRIDE));
    LLVMValueRef bytes = bl_variable(emitter, LLVMGetPoison(bl_type(emitter, dtype, state->lanes)));
    LLVMValueRef is_dense = LLVMConstNull(emitter->module->int1);
    if (state->kernel->microkernel.packing == BL_PACK_ROWS)
        is_dense =
            bl_int_less(emitter, bl_int_add(emitter, state->first_column, bl_int(emitter, state->lanes - 1)),
                        bl_parameter(emitter, BL_PACK_N));
    LLVMBasicBlockRef pending = bl_if(emitter, is_dense);
    bl_set(emitter, bytes,
           bl_load(emitter, dtype, bl_advance(emitter, source, state->first_column),
                   (bl_lanes){state->lanes, NULL}));
    pending = bl_else(emitter, pending);
    bl_set(emitter, bytes, gather_columns(state, dtype, source, bl_parameter(emitter, BL_PACK_N_STRIDE)));
    bl_end_if(emitter, pending);
    store_row(state, row, 0, bl_emit_cast(emitter, bl_get(emitter, bytes), dtype, BL_FLOAT32));
}

/* The chunks of columns first, first + 4, ..., side by side in `count` lanes. */
static LLVMValueRef load_chunks(const strip *state, LLVMValueRef row, int first, int count) {
    bl_emitter *emitter = state->emitter;
    if (count > CHUNK_WORDS) {
        LLVMValueRef low = load_chunks(state, row, first, count / 2);
        return bl_extract_lanes(emitter, low, load_chunks(state, row, first + count / 2, count / 2), 0, 1,
                                count);
    }
    LLVMValueRef column = bl_step_by(emitter, bl_parameter(emitter, BL_PACK_B), state->columns[first],
                                     bl_parameter(emitter, BL_PACK_N_STRIDE));
    return bl_load(emitter, BL_INT32, bl_advance(emitter, column, row), (bl_lanes){CHUNK_WORDS, NULL});
}

/* Applies a shuffle of two chunks to each pair of chunks in two vectors. */
static LLVMValueRef shuffle_chunks(const strip *state, LLVMValueRef left, LLVMValueRef right,
                                   const int pattern[CHUNK_WORDS]) {
    int picks[BL_MOST_LANES] = {0};
    for (int lane = 0; lane < state->lanes; lane++) {
        int pick = pattern[lane % CHUNK_WORDS];
        picks[lane] =
            pick / CHUNK_WORDS * state->lanes + lane / CHUNK_WORDS * CHUNK_WORDS + pick % CHUNK_WORDS;
    }
    return bl_shuffle(state->emitter, left, right, picks, state->lanes);
}

/* B is dense along K. Transposing words, and not floats, takes a quarter of the shuffles: shifts then part
 * each vector of words into four rows. */
static void pack_chunk(const strip *state, LLVMValueRef first_row) {
    static const int interleavings[2][CHUNK_WORDS] = {{0, 4, 1, 5}, {2, 6, 3, 7}};
    static const int halves[2][CHUNK_WORDS] = {{0, 1, 4, 5}, {2, 3, 6, 7}};
    bl_emitter *emitter = state->emitter;
    LLVMOpcode widening = bl_format_of(emitter, state->kernel)->b == BL_INT8 ? LLVMAShr : LLVMLShr;
    LLVMValueRef chunks[CHUNK_WORDS];
    for (int column = 0; column < CHUNK_WORDS; column++)
        chunks[column] = load_chunks(state, first_row, column, state->lanes);
    for (int word = 0; word < CHUNK_WORDS; word++) {
        LLVMValueRef front = shuffle_chunks(state, chunks[0], chunks[1], interleavings[word / 2]);
        LLVMValueRef back = shuffle_chunks(state, chunks[2], chunks[3], interleavings[word / 2]);
        LLVMValueRef words = shuffle_chunks(state, front, back, halves[word % 2]);
        for (int byte = 0; byte < WORD_BYTES; byte++) {
            LLVMValueRef top =
                LLVMBuildShl(emitter->builder, words, bl_integer_like(words, 24 - 8 * byte), "");
            LLVMValueRef integers =
                LLVMBuildBinOp(emitter->builder, widening, top, bl_integer_like(words, 24), "");
            store_row(state, first_row, word * WORD_BYTES + byte,
                      bl_emit_cast(emitter, integers, BL_INT32, BL_FLOAT32));
        }
    }
}

static void pack_rows(const strip *state, LLVMValueRef begin, LLVMValueRef end) {
    bl_emitter *emitter = state->emitter;
    if (state->kernel->microkernel.packing == BL_PACK_TRANSPOSED) {
        LLVMValueRef count = LLVMBuildAnd(emitter->builder, bl_int_subtract(emitter, end, begin),
                                          bl_int(emitter, -CHUNK_BYTES), "");
        bl_loop chunks = bl_loop_begin(emitter, begin, bl_int_add(emitter, begin, count));
        pack_chunk(state, chunks.index);
        bl_loop_end(emitter, &chunks, bl_int(emitter, CHUNK_BYTES));
        begin = chunks.end;
    }
    bl_loop rows = bl_loop_begin(emitter, begin, end);
    pack_row(state, rows.index);
    bl_loop_end(emitter, &rows, bl_int(emitter, 1));
}

/* The panel may begin and end within a group. */
static void pack_groups(strip *state) {
    bl_emitter *emitter = state->emitter;
    const bl_groups *groups = &state->groups;
    LLVMValueRef first_k = bl_parameter(emitter, BL_PACK_FIRST_K), k = bl_parameter(emitter, BL_PACK_K);
    LLVMValueRef next_group = bl_variable(
        emitter, bl_int_divide(emitter, first_k, bl_int_maximum(emitter, groups->size, bl_int(emitter, 1))));
    bl_loop rows = bl_loop_begin(emitter, bl_int(emitter, 0), k);
    LLVMValueRef group = bl_get(emitter, next_group),
                 following = bl_int_add(emitter, group, bl_int(emitter, 1));
    bl_set(emitter, next_group, following);
    for (int index = 0; index < groups->table_count; index++) {
        const bl_group_table *table = &groups->tables[index];
        LLVMValueRef row = bl_step_by(emitter, table->address, group, table->group_stride);
        state->entries[index] = bl_widen_group_entries(
            emitter, groups, index, gather_columns(state, table->dtype, row, table->column_stride));
    }
    LLVMValueRef end = bl_int_minimum(
        emitter, bl_int_subtract(emitter, bl_int_multiply(emitter, following, groups->size), first_k), k);
    pack_rows(state, rows.index, end);
    bl_loop_end(emitter, &rows, bl_int_subtract(emitter, end, rows.index));
}

void bl_emit_dequantizing_pack(bl_emitter *emitter, const bl_kernel *kernel) {
    strip state = {.emitter = emitter,
                   .kernel = kernel,
                   .groups = bl_load_groups(emitter, kernel, bl_parameter(emitter, BL_PACK_GROUPS),
                                            bl_parameter(emitter, BL_PACK_FIRST_COLUMN)),
                   .lanes = bl_whole_vector(emitter, BL_FLOAT32).count};
    LLVMValueRef last = bl_int_subtract(emitter, bl_parameter(emitter, BL_PACK_N), bl_int(emitter, 1));
    bl_loop strips = bl_loop_enter(emitter, bl_int(emitter, 0),
                                   bl_int(emitter, (int64_t)kernel->microkernel.vectors * state.lanes));
    state.first_column = strips.index;
    for (int lane = 0; lane < state.lanes; lane++)
        state.columns[lane] =
            bl_int_minimum(emitter, bl_int_add(emitter, strips.index, bl_int(emitter, lane)), last);
    if (state.groups.table_count > 0)
        pack_groups(&state);
    else
        pack_rows(&state, bl_int(emitter, 0), bl_parameter(emitter, BL_PACK_K));
    bl_loop_end(emitter, &strips, bl_int(emitter, state.lanes));
}
