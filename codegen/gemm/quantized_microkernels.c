/* The microkernels of a quantized GEMM. ir/graph/quantized.h describes their operands.
 *
 * A lane is a column, and one step takes four elements along K, so a group is eight steps. Its integer sums
 * are then added to float totals, which go on from C in each block along K. So a result has the
 * same bits from the tiles and from the GEMV, whatever the blocking. */
#include <stddef.h>

#include "codegen/gemm/matrix_steps.h"
#include "codegen/gemm/quantized.h"
#include "codegen/llvm/instruction_set.h"
#include "codegen/loops/operations.h"

enum { STEPS = BL_GROUP_SIZE / 4, MOST_VECTORS = 4, WORD_BYTES = BL_PANEL_ROWS * sizeof(int32_t) };

/* One group of some columns: stored, or unpacked. */
typedef struct columns {
    bl_emitter *emitter;
    const bl_gemm_format *format;
    bl_lanes lanes;
    int vectors;
    LLVMValueRef start;              /* Of the stored panel, or of the unpacked group. */
    LLVMValueRef group, group_count; /* NULL if it is unpacked. */
} columns;

static columns columns_of(bl_emitter *emitter, const bl_kernel *kernel, int width) {
    bl_lanes lanes = bl_whole_vector(emitter, BL_INT32);
    return (columns){emitter, bl_format_of(emitter, kernel), lanes, width / lanes.count, NULL, NULL, NULL};
}

static LLVMValueRef with_number(const bl_emitter *emitter, LLVMOpcode opcode, LLVMValueRef value,
                                int64_t number) {
    return LLVMBuildBinOp(emitter->builder, opcode, value, bl_integer_like(value, number), "");
}

LLVMValueRef bl_emit_plain_byte_dot(const bl_emitter *emitter, LLVMValueRef a, LLVMValueRef b,
                                    LLVMValueRef sum) {
    for (int shift = 24; shift >= 0; shift -= 8) {
        LLVMValueRef left = with_number(emitter, LLVMAShr, with_number(emitter, LLVMShl, a, shift), 24);
        LLVMValueRef right = with_number(emitter, LLVMLShr, with_number(emitter, LLVMShl, b, shift), 24);
        sum = bl_int_add(emitter, sum, bl_int_multiply(emitter, left, right));
    }
    return sum;
}

static LLVMValueRef load_stored(const columns *b, LLVMValueRef first_word, int word, int vector) {
    bl_emitter *emitter = b->emitter;
    LLVMValueRef words = bl_step_by(emitter, b->start, first_word, bl_int(emitter, WORD_BYTES));
    return bl_load(emitter, BL_INT32,
                   bl_vector_at(emitter, bl_field_address(emitter, words, (size_t)word * WORD_BYTES), vector),
                   b->lanes);
}

/* Each row's header from this byte on, to the end of its word. */
static LLVMValueRef load_header(const columns *b, LLVMValueRef byte, int vector) {
    bl_emitter *emitter = b->emitter;
    LLVMValueRef shift = with_number(emitter, LLVMShl, with_number(emitter, LLVMAnd, byte, 3), 3);
    shift = bl_splat(emitter, LLVMBuildTrunc(emitter->builder, shift, emitter->module->int32, ""),
                     b->lanes.count);
    return LLVMBuildLShr(emitter->builder, load_stored(b, with_number(emitter, LLVMLShr, byte, 2), 0, vector),
                         shift, "");
}

static LLVMValueRef unpacked_address(const columns *b, int field, int vector) {
    return bl_vector_at(
        b->emitter, bl_field_address(b->emitter, b->start, (size_t)field * BL_QUANTIZED_NR * sizeof(int32_t)),
        vector);
}

/* The scales or the zeros of one of a vector's two blocks. */
static LLVMValueRef block_factors(const columns *b, int field, int vector, int side) {
    return unpacked_address(b, field + side * BL_UNPACKED_OTHER_SCALES, vector);
}

static LLVMValueRef load_scales(const columns *b, int vector) {
    bl_emitter *emitter = b->emitter;
    if (b->group == NULL)
        return bl_load(emitter, BL_FLOAT32, unpacked_address(b, BL_UNPACKED_SCALES, vector), b->lanes);
    LLVMValueRef header = load_header(b, with_number(emitter, LLVMShl, b->group, 1), vector);
    return LLVMBuildBitCast(emitter->builder, with_number(emitter, LLVMShl, header, 16),
                            bl_type(emitter, BL_FLOAT32, b->lanes.count), "");
}

/* Negated. */
static LLVMValueRef load_zeros(const columns *b, int vector) {
    bl_emitter *emitter = b->emitter;
    if (b->group == NULL)
        return bl_load(emitter, BL_FLOAT32, unpacked_address(b, BL_UNPACKED_ZEROS, vector), b->lanes);
    LLVMValueRef byte = bl_int_add(emitter, with_number(emitter, LLVMShl, b->group_count, 1), b->group);
    LLVMValueRef zeros = bl_emit_cast(
        emitter, with_number(emitter, LLVMAnd, load_header(b, byte, vector), 255), BL_INT32, BL_FLOAT32);
    return LLVMBuildFMul(emitter->builder, zeros, bl_real_like(zeros, -1.0 / BL_ZERO_STEPS), "");
}

static LLVMValueRef load_step(const columns *b, int step, int vector) {
    bl_emitter *emitter = b->emitter;
    if (b->group == NULL)
        return bl_load(emitter, BL_INT32, unpacked_address(b, BL_UNPACKED_STEPS + step, vector), b->lanes);
    int bits = b->format->weight_bits;
    LLVMValueRef header_bytes =
        with_number(emitter, LLVMMul, b->group_count, bl_header_bytes_per_group(bits));
    LLVMValueRef first =
        bl_int_add(emitter, with_number(emitter, LLVMLShr, with_number(emitter, LLVMAdd, header_bytes, 3), 2),
                   with_number(emitter, LLVMMul, b->group, BL_GROUP_SIZE * bits / 32));
    if (bits == 8)
        return with_number(emitter, LLVMXor, load_stored(b, first, step, vector),
                           b->format->centers_weights ? 0x80808080 : 0);
    LLVMValueRef word =
        with_number(emitter, LLVMLShr, load_stored(b, first, step / 2, vector), step % 2 * 4L);
    return with_number(emitter, LLVMAnd, word, 0x0f0f0f0f);
}

/* Some rows by the columns. */
typedef struct tile {
    columns b;
    int rows;
    LLVMValueRef inputs[BL_MOST_MR]; /* Each row's rounded group. */
    /* Variables. */
    LLVMValueRef next_inputs[BL_MOST_MR];
    LLVMValueRef sums[BL_MOST_MR][MOST_VECTORS], totals[BL_MOST_MR][MOST_VECTORS];
} tile;

static LLVMValueRef broadcast_input(const tile *state, int row, bl_dtype dtype, size_t offset) {
    bl_emitter *emitter = state->b.emitter;
    LLVMValueRef address = bl_field_address(emitter, state->inputs[row], offset);
    return bl_splat(emitter, bl_load(emitter, dtype, address, (bl_lanes){1, NULL}), state->b.lanes.count);
}

static bool sums_in_int16(const bl_gemm_format *format) {
    return format->multiply_pairs != NULL && format->weight_bits == 4;
}

/* The two steps whose products the input's scale lets one int16 hold. At 4 bits it holds a whole group's. */
static void take_two_steps(const tile *state, int first) {
    bl_emitter *emitter = state->b.emitter;
    const bl_gemm_format *format = state->b.format;
    LLVMValueRef a[2], b[2][MOST_VECTORS];
    for (int half = 0; half < 2; half++)
        for (int vector = 0; vector < state->b.vectors; vector++)
            b[half][vector] = load_step(&state->b, first + half * STEPS / 2, vector);
    for (int row = 0; row < state->rows; row++) {
        for (int half = 0; half < 2; half++)
            a[half] = broadcast_input(state, row, BL_INT32, (first + half * STEPS / 2) * sizeof(int32_t));
        for (int vector = 0; vector < state->b.vectors; vector++) {
            LLVMValueRef sum = bl_get(emitter, state->sums[row][vector]);
            if (format->multiply_pairs == NULL) {
                for (int half = 0; half < 2; half++)
                    sum = format->multiply_add(emitter, a[half], b[half][vector], sum);
            } else {
                LLVMValueRef term = bl_int_add(emitter, format->multiply_pairs(emitter, a[0], b[0][vector]),
                                               format->multiply_pairs(emitter, a[1], b[1][vector]));
                sum = format->accumulate(emitter, sum,
                                         sums_in_int16(format) ? term : format->add_pairs(emitter, term));
            }
            bl_set(emitter, state->sums[row][vector], sum);
        }
    }
}

static void add_to_totals(const tile *state, int vector) {
    bl_emitter *emitter = state->b.emitter;
    const bl_gemm_format *format = state->b.format;
    LLVMValueRef scales = load_scales(&state->b, vector);
    LLVMValueRef zeros = format->weight_bits == 4 ? load_zeros(&state->b, vector) : NULL;
    for (int row = 0; row < state->rows; row++) {
        LLVMValueRef sum = bl_get(emitter, state->sums[row][vector]);
        if (sums_in_int16(format))
            sum = format->add_pairs(emitter, sum);
        /* These are small multiples of a sixteenth, so nothing is rounded yet. */
        sum = bl_emit_cast(emitter, sum, BL_INT32, BL_FLOAT32);
        if (zeros != NULL)
            sum = bl_emit_multiply_add(
                emitter, zeros, broadcast_input(state, row, BL_FLOAT32, offsetof(bl_rounded_group, sum)),
                sum);
        LLVMValueRef scale =
            LLVMBuildFMul(emitter->builder, scales,
                          broadcast_input(state, row, BL_FLOAT32, offsetof(bl_rounded_group, scale)), "");
        LLVMValueRef total = state->totals[row][vector];
        LLVMValueRef old = bl_get(emitter, total);
        /* The sums need the registers. LLVM folds this load, where it would not fold that of a spill. */
        LLVMSetVolatile(old, 2 * state->rows * state->b.vectors >= emitter->module->target->vector_registers);
        bl_set(emitter, total, bl_emit_multiply_add(emitter, sum, scale, old));
    }
}

static void start_sums(tile *state) {
    bl_emitter *emitter = state->b.emitter;
    const bl_gemm_format *format = state->b.format;
    int lanes = state->b.lanes.count;
    LLVMValueRef start = LLVMConstNull(sums_in_int16(format) ? bl_type(emitter, BL_INT16, 2 * lanes)
                                                             : bl_type(emitter, BL_INT32, lanes));
    for (int row = 0; row < state->rows; row++) {
        if (format->weight_bits == 8 && !format->centers_weights)
            start = broadcast_input(state, row, BL_INT32, offsetof(bl_rounded_group, offset));
        for (int vector = 0; vector < state->b.vectors; vector++)
            state->sums[row][vector] = bl_variable(emitter, start);
    }
}

/* Four words of a row's rounded group, from this one on. */
static LLVMValueRef load_input_words(const tile *state, int row, bl_dtype dtype, size_t offset) {
    bl_emitter *emitter = state->b.emitter;
    return bl_load(emitter, dtype, bl_field_address(emitter, state->inputs[row], offset), state->b.lanes);
}

/* Arm converts integers at a quarter of the rate at which it adds floats. A sum that starts at the bits of
 * this float is its value more than that, since no group's reaches 2^22. */
static const double SUM_BIAS = 0x1.8p23;

/* It is loaded for each sum, because a copy would take the place of a multiplication. */
static LLVMValueRef load_bias(const tile *state, bl_dtype dtype) {
    bl_emitter *emitter = state->b.emitter;
    LLVMModuleRef module = emitter->module->module;
    LLVMTypeRef type = bl_type(emitter, BL_FLOAT32, state->b.lanes.count);
    LLVMValueRef bias = LLVMGetNamedGlobal(module, "sum_bias");
    if (bias == NULL) {
        bias = LLVMAddGlobal(module, type, "sum_bias");
        LLVMSetInitializer(bias, bl_real_like(LLVMConstNull(type), SUM_BIAS));
        LLVMSetLinkage(bias, LLVMPrivateLinkage);
        LLVMSetGlobalConstant(bias, true);
    }
    LLVMValueRef start = bl_load(emitter, dtype, bias, state->b.lanes);
    LLVMSetVolatile(start, true);
    return start;
}

/* Keeps LLVM from starting later work before this, for which it would have no registers. */
static LLVMValueRef finished(const tile *state, LLVMValueRef vector) {
    const bl_instruction_set *instructions = state->b.emitter->module->target->instructions;
    return state->rows > 1 && instructions->emit_finished != NULL
               ? instructions->emit_finished(state->b.emitter, vector)
               : vector;
}

static LLVMValueRef without_bias(const tile *state, LLVMValueRef sum, LLVMValueRef bias) {
    LLVMBuilderRef builder = state->b.emitter->builder;
    return LLVMBuildFSub(builder, LLVMBuildBitCast(builder, sum, LLVMTypeOf(bias), ""), bias, "");
}

/* As add_to_totals, with the same bits. */
static void add_scaled(const tile *state, LLVMValueRef total, LLVMValueRef sum, LLVMValueRef scales,
                       LLVMValueRef input_scale) {
    bl_emitter *emitter = state->b.emitter;
    LLVMValueRef scale = LLVMBuildFMul(emitter->builder, scales, input_scale, "");
    bl_set(emitter, total,
           finished(state, bl_emit_multiply_add(emitter, sum, scale, bl_get(emitter, total))));
}

/* With a register for each four steps of a row, the whole group of the inputs stays in registers. So each
 * vector of columns is finished before the next, and few integer sums are in use at a time. */
enum {
    HALVES = 2,
    INPUT_SUM_LANE = (offsetof(bl_rounded_group, sum) - offsetof(bl_rounded_group, scale)) / 4
};

static void multiply_by_lanes(const tile *state) {
    bl_emitter *emitter = state->b.emitter;
    const bl_gemm_format *format = state->b.format;
    int lanes = state->b.lanes.count;
    LLVMValueRef a[HALVES][BL_MOST_MR], trailers[BL_MOST_MR], sums[BL_MOST_MR];
    for (int row = 0; row < state->rows; row++) {
        for (int half = 0; half < HALVES; half++)
            a[half][row] = load_input_words(state, row, BL_INT32, half * BL_GROUP_SIZE / HALVES);
        trailers[row] = load_input_words(state, row, BL_FLOAT32, offsetof(bl_rounded_group, scale));
    }
    for (int vector = 0; vector < state->b.vectors; vector++) {
        for (int row = 0; row < state->rows; row++)
            sums[row] = load_bias(state, BL_INT32);
        for (int step = 0; step < STEPS; step++) {
            LLVMValueRef b = load_step(&state->b, step, vector);
            for (int row = 0; row < state->rows; row++)
                sums[row] = format->multiply_add(
                    emitter, bl_extract_lanes(emitter, a[step / lanes][row], NULL, step % lanes, 0, lanes), b,
                    sums[row]);
        }
        LLVMValueRef scales = load_scales(&state->b, vector);
        LLVMValueRef zeros = format->weight_bits == 4 ? load_zeros(&state->b, vector) : NULL;
        for (int row = 0; row < state->rows; row++) {
            LLVMValueRef sum = without_bias(state, sums[row], bl_real_like(scales, SUM_BIAS));
            if (zeros != NULL)
                sum = bl_emit_multiply_add(
                    emitter, zeros, bl_extract_lanes(emitter, trailers[row], NULL, INPUT_SUM_LANE, 0, lanes),
                    sum);
            add_scaled(state, state->totals[row][vector], sum, scales,
                       bl_extract_lanes(emitter, trailers[row], NULL, 0, 0, lanes));
        }
    }
}

/* The inputs of each two rows, as blocks. A scale or a sum is there for both columns. */
typedef struct input_blocks {
    LLVMValueRef steps[STEPS / 2], scales, sums;
} input_blocks;

static input_blocks load_input_blocks(const tile *state, int row) {
    bl_emitter *emitter = state->b.emitter;
    input_blocks blocks = {0};
    LLVMValueRef words[2];
    for (int index = 0; index < 2; index++)
        words[index] = load_input_words(state, row + index, BL_FLOAT32, offsetof(bl_rounded_group, scale));
    LLVMValueRef both = finished(
        state, bl_shuffle(emitter, words[0], words[1], (int[]){0, 4, INPUT_SUM_LANE, 4 + INPUT_SUM_LANE}, 4));
    blocks.scales = finished(state, bl_shuffle(emitter, both, NULL, (int[]){0, 0, 1, 1}, 4));
    if (state->b.format->weight_bits == 4)
        blocks.sums = finished(state, bl_shuffle(emitter, both, NULL, (int[]){2, 2, 3, 3}, 4));
    for (int half = 0; half < HALVES; half++) {
        for (int index = 0; index < 2; index++)
            words[index] = load_input_words(state, row + index, BL_INT32, half * BL_GROUP_SIZE / HALVES);
        bl_exchange_halves(emitter, words);
        for (int index = 0; index < 2; index++)
            blocks.steps[2 * half + index] = finished(state, words[index]);
    }
    return blocks;
}

/* The same for blocks of two rows by two columns, which is how the totals are then kept. A tile is wide, to
 * repay the shuffles of its inputs. That leaves two registers, so each operand is used up before the next. */
static void multiply_by_matrices(const tile *state) {
    bl_emitter *emitter = state->b.emitter;
    const columns *b = &state->b;
    int pairs = state->rows / 2;
    input_blocks a[BL_MOST_MR / 2];
    for (int pair = 0; pair < pairs; pair++)
        a[pair] = load_input_blocks(state, 2 * pair);
    for (int block = 0; block < 2 * b->vectors; block++) {
        int vector = block / 2, side = block % 2;
        LLVMValueRef sums[BL_MOST_MR / 2];
        for (int pair = 0; pair < pairs; pair++)
            sums[pair] = load_bias(state, BL_INT32);
        for (int step = 0; step < STEPS / 2; step++) {
            LLVMValueRef weights = load_step(b, 2 * step + side, vector);
            for (int pair = 0; pair < pairs; pair++)
                sums[pair] = b->format->multiply_matrices(emitter, a[pair].steps[step], weights, sums[pair]);
        }
        LLVMValueRef operand = load_bias(state, BL_FLOAT32);
        for (int pair = 0; pair < pairs; pair++)
            sums[pair] = finished(state, without_bias(state, sums[pair], operand));
        if (b->format->weight_bits == 4) {
            operand =
                bl_load(emitter, BL_FLOAT32, block_factors(b, BL_UNPACKED_ZEROS, vector, side), b->lanes);
            for (int pair = 0; pair < pairs; pair++)
                sums[pair] =
                    finished(state, bl_emit_multiply_add(emitter, operand, a[pair].sums, sums[pair]));
        }
        operand = bl_load(emitter, BL_FLOAT32, block_factors(b, BL_UNPACKED_SCALES, vector, side), b->lanes);
        for (int pair = 0; pair < pairs; pair++)
            add_scaled(state, state->totals[2 * pair + side][vector], sums[pair], operand, a[pair].scales);
    }
}

/* From rows to blocks, or back. */
static void exchange_totals(const tile *state) {
    bl_emitter *emitter = state->b.emitter;
    for (int row = 0; state->b.format->multiply_matrices != NULL && row < state->rows; row += 2)
        for (int vector = 0; vector < state->b.vectors; vector++)
            bl_exchange_halves_of(emitter, state->totals[row][vector], state->totals[row + 1][vector]);
}

static void multiply_group(tile *state) {
    bl_emitter *emitter = state->b.emitter;
    const bl_gemm_format *format = state->b.format;
    for (int row = 0; row < state->rows; row++) {
        state->inputs[row] = bl_get(emitter, state->next_inputs[row]);
        bl_set(emitter, state->next_inputs[row],
               bl_field_address(emitter, state->inputs[row], sizeof(bl_rounded_group)));
    }
    if (format->takes_lanes) {
        (format->multiply_matrices != NULL && state->rows > 1 ? multiply_by_matrices
                                                              : multiply_by_lanes)(state);
        return;
    }
    start_sums(state);
    for (int first = 0; first < STEPS / 2; first++)
        take_two_steps(state, first);
    for (int vector = 0; vector < state->b.vectors; vector++)
        add_to_totals(state, vector);
}

static void move_totals(const tile *state, LLVMValueRef first_row, LLVMValueRef c, bool are_stored) {
    bl_emitter *emitter = state->b.emitter;
    LLVMValueRef stride = bl_parameter(emitter, BL_QUANTIZED_C_STRIDE);
    c = bl_step_by(emitter, c, first_row, stride);
    for (int row = 0; row < state->rows; row++, c = bl_advance(emitter, c, stride)) {
        for (int vector = 0; vector < state->b.vectors; vector++) {
            LLVMValueRef address = bl_vector_at(emitter, c, vector), total = state->totals[row][vector];
            if (are_stored)
                bl_store(emitter, BL_FLOAT32, address, bl_get(emitter, total), state->b.lanes);
            else
                bl_set(emitter, total, bl_load(emitter, BL_FLOAT32, address, state->b.lanes));
        }
    }
}

/* Rows past M repeat the last. */
static void start_tile(tile *state, LLVMValueRef first_row, LLVMValueRef c) {
    bl_emitter *emitter = state->b.emitter;
    for (int row = 0; row < state->rows; row++) {
        state->next_inputs[row] =
            bl_variable(emitter, bl_step_by_clamped(emitter, bl_parameter(emitter, BL_QUANTIZED_A),
                                                    bl_int_add(emitter, first_row, bl_int(emitter, row)),
                                                    bl_parameter(emitter, BL_QUANTIZED_M),
                                                    bl_parameter(emitter, BL_QUANTIZED_A_STRIDE)));
        for (int vector = 0; vector < state->b.vectors; vector++)
            state->totals[row][vector] =
                bl_variable(emitter, LLVMConstNull(bl_type(emitter, BL_FLOAT32, state->b.lanes.count)));
    }
    LLVMBasicBlockRef pending = bl_if(
        emitter, LLVMBuildIsNotNull(emitter->builder, bl_parameter(emitter, BL_QUANTIZED_FIRST_GROUP), ""));
    move_totals(state, first_row, c, false);
    bl_end_if(emitter, pending);
}

/* Asks for an address in each of the next two panels, and moves on. */
static void prefetch(const bl_emitter *emitter, LLVMValueRef cursor) {
    LLVMValueRef address = bl_get(emitter, cursor);
    bl_set(emitter, cursor, bl_advance(emitter, address, bl_parameter(emitter, BL_QUANTIZED_PREFETCH_STEP)));
    for (int index = 0; index < BL_QUANTIZED_NR / BL_PANEL_ROWS; index++) {
        bl_prefetch(emitter, address);
        address = bl_advance(emitter, address, bl_parameter(emitter, BL_QUANTIZED_PREFETCH_GAP));
    }
}

static void emit_tiles(bl_emitter *emitter, const bl_kernel *kernel) {
    const bl_gemm_format *format = bl_format_of(emitter, kernel);
    tile state = {.b = columns_of(emitter, kernel, format->nr), .rows = format->mr};
    LLVMValueRef zero = bl_int(emitter, 0);
    LLVMValueRef upcoming = bl_variable(emitter, bl_parameter(emitter, BL_QUANTIZED_PREFETCH));
    bl_loop across = bl_loop_enter(emitter, zero, bl_int(emitter, BL_QUANTIZED_NR));
    LLVMValueRef panel = bl_element(emitter, BL_INT32, bl_parameter(emitter, BL_QUANTIZED_B), across.index);
    bl_loop down = bl_loop_enter(emitter, zero, bl_parameter(emitter, BL_QUANTIZED_M));
    LLVMValueRef c = bl_element(emitter, BL_FLOAT32, bl_parameter(emitter, BL_QUANTIZED_C), across.index);
    start_tile(&state, down.index, c);
    exchange_totals(&state);
    bl_loop groups = bl_loop_enter(emitter, zero, bl_parameter(emitter, BL_QUANTIZED_GROUPS));
    state.b.start =
        bl_step_by(emitter, panel, groups.index, bl_int(emitter, bl_unpacked_group_bytes(format)));
    prefetch(emitter, upcoming);
    multiply_group(&state);
    bl_loop_end(emitter, &groups, bl_int(emitter, 1));
    exchange_totals(&state);
    move_totals(&state, down.index, c, true);
    bl_loop_end(emitter, &down, bl_int(emitter, format->mr));
    bl_loop_end(emitter, &across, bl_int(emitter, format->nr));
}

/* The steps are a little longer than a group, so that they also cover the next panel's header. */
static void prefetch_stream(const columns *b) {
    bl_emitter *emitter = b->emitter;
    int bits = b->format->weight_bits, header_bytes = BL_PANEL_ROWS * bl_header_bytes_per_group(bits);
    int step = header_bytes + BL_PANEL_ROWS * BL_GROUP_SIZE * bits / 8;
    const bl_target *target = emitter->module->target;
    size_t lead = target->deep_prefetch_bytes > 0     ? (size_t)target->deep_prefetch_bytes
                  : bl_gemv_streams(target, bits) > 1 ? 256
                                                      : 2048;
    LLVMValueRef place = bl_step_by(emitter, b->start, b->group_count, bl_int(emitter, header_bytes));
    place = bl_step_by(emitter, place, b->group, bl_int(emitter, step));
    for (size_t offset = 0; offset < (size_t)step; offset += BL_LINE_BYTES)
        bl_prefetch_for(emitter, bl_field_address(emitter, place, lead + offset), BL_READ_NEXT);
}

/* The panels take turns, a group at a time, so the totals stay in C. */
void bl_emit_quantized_gemv(bl_emitter *emitter, const bl_kernel *kernel) {
    tile state = {.b = columns_of(emitter, kernel, BL_PANEL_ROWS), .rows = 1};
    LLVMValueRef zero = bl_int(emitter, 0), one = bl_int(emitter, 1);
    bl_loop groups = bl_loop_enter(emitter, zero, bl_parameter(emitter, BL_QUANTIZED_GEMV_GROUPS));
    state.b.group = groups.index;
    state.b.group_count = groups.end;
    bl_loop rows = bl_loop_enter(emitter, zero, bl_parameter(emitter, BL_QUANTIZED_GEMV_M));
    LLVMValueRef a = bl_step_by(emitter, bl_parameter(emitter, BL_QUANTIZED_GEMV_A), rows.index,
                                bl_parameter(emitter, BL_QUANTIZED_GEMV_A_STRIDE));
    LLVMValueRef c = bl_step_by(emitter, bl_parameter(emitter, BL_QUANTIZED_GEMV_C), rows.index,
                                bl_parameter(emitter, BL_QUANTIZED_GEMV_C_STRIDE));
    bl_loop panels = bl_loop_enter(emitter, zero, bl_parameter(emitter, BL_QUANTIZED_GEMV_END));
    state.next_inputs[0] =
        bl_variable(emitter, bl_step_by(emitter, a, groups.index, bl_int(emitter, sizeof(bl_rounded_group))));
    state.b.start = bl_step_by(emitter, bl_parameter(emitter, BL_QUANTIZED_GEMV_B), panels.index,
                               bl_parameter(emitter, BL_QUANTIZED_GEMV_PANEL_BYTES));
    c = bl_step_by(emitter, c, panels.index, bl_int(emitter, WORD_BYTES));
    for (int vector = 0; vector < state.b.vectors; vector++) {
        LLVMValueRef old = bl_load(emitter, BL_FLOAT32, bl_vector_at(emitter, c, vector), state.b.lanes);
        state.totals[0][vector] =
            bl_variable(emitter, bl_select(emitter, LLVMBuildIsNull(emitter->builder, groups.index, ""),
                                           LLVMConstNull(LLVMTypeOf(old)), old));
    }
    prefetch_stream(&state.b);
    multiply_group(&state);
    for (int vector = 0; vector < state.b.vectors; vector++)
        bl_store(emitter, BL_FLOAT32, bl_vector_at(emitter, c, vector),
                 bl_get(emitter, state.totals[0][vector]), state.b.lanes);
    bl_loop_end(emitter, &panels, bl_parameter(emitter, BL_QUANTIZED_GEMV_GAP));
    bl_loop_end(emitter, &rows, one);
    bl_loop_end(emitter, &groups, one);
}

/* Scales or zeros. */
static void store_factors(const columns *target, int field, int vector, LLVMValueRef factors) {
    bl_emitter *emitter = target->emitter;
    if (target->format->multiply_matrices == NULL) {
        bl_store(emitter, BL_FLOAT32, unpacked_address(target, field, vector), factors, target->lanes);
        return;
    }
    for (int side = 0; side < 2; side++) {
        int columns_twice[] = {2 * side, 2 * side + 1, 2 * side, 2 * side + 1};
        bl_store(emitter, BL_FLOAT32, block_factors(target, field, vector, side),
                 bl_shuffle(emitter, factors, NULL, columns_twice, 4), target->lanes);
    }
}

static void emit_unpack(bl_emitter *emitter, const bl_kernel *kernel) {
    columns source = columns_of(emitter, kernel, BL_PANEL_ROWS), target = source;
    bl_loop groups = bl_loop_enter(emitter, bl_int(emitter, 0), bl_parameter(emitter, BL_UNPACK_COUNT));
    source.start = bl_parameter(emitter, BL_UNPACK_PANEL);
    source.group = bl_int_add(emitter, bl_parameter(emitter, BL_UNPACK_FIRST), groups.index);
    source.group_count = bl_parameter(emitter, BL_UNPACK_ALL_GROUPS);
    target.start = bl_step_by(emitter, bl_parameter(emitter, BL_UNPACK_TARGET), groups.index,
                              bl_int(emitter, bl_unpacked_group_bytes(source.format)));
    for (int vector = 0; vector < source.vectors; vector++) {
        store_factors(&target, BL_UNPACKED_SCALES, vector, load_scales(&source, vector));
        if (source.format->weight_bits == 4)
            store_factors(&target, BL_UNPACKED_ZEROS, vector, load_zeros(&source, vector));
    }
    for (int first = 0; first < STEPS; first += 2) {
        for (int vector = 0; vector < source.vectors; vector++) {
            LLVMValueRef steps[] = {load_step(&source, first, vector), load_step(&source, first + 1, vector)};
            if (source.format->multiply_matrices != NULL)
                bl_interleave_steps(emitter, steps);
            for (int index = 0; index < 2; index++)
                bl_store(emitter, BL_INT32,
                         unpacked_address(&target, BL_UNPACKED_STEPS + first + index, vector), steps[index],
                         source.lanes);
        }
    }
    bl_loop_end(emitter, &groups, bl_int(emitter, 1));
}

const bl_gemm_microkernels bl_quantized_microkernels = {
    .pack = emit_unpack, .tiles = emit_tiles, .dot = bl_emit_quantized_gemv};
