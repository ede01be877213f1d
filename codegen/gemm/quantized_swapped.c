/* Tiles for 8-bit weights in which a lane is a row of the input, and each weight is broadcast from where it
 * is stored. The signed operand of AVX2's pmaddubsw can come from memory, so this saves a sixth of the
 * instructions, and nothing is unpacked. The sums and their order are those of quantized_microkernels.c.
 *
 * Until the last block along K, each square of a vector's side lies transposed in C. */
#include <stddef.h>

#include "codegen/gemm/quantized.h"
#include "codegen/loops/operations.h"

enum { STEPS = BL_GROUP_SIZE / 4, MOST_VECTORS = 4 };

static int lanes_of(const bl_emitter *emitter) {
    return bl_whole_vector(emitter, BL_INT32).count;
}

static LLVMValueRef turned_field(const bl_emitter *emitter, const bl_gemm_format *format, LLVMValueRef group,
                                 int field) {
    return bl_field_address(emitter, group, sizeof(int32_t) * field * format->mr);
}

/* Rows past the last repeat it. */
static void emit_turn(bl_emitter *emitter, const bl_kernel *kernel) {
    const bl_gemm_format *format = bl_format_of(emitter, kernel);
    bl_lanes lanes = bl_whole_vector(emitter, BL_INT32);
    LLVMValueRef zero = bl_int(emitter, 0), starts[BL_MOST_LANES], words[BL_MOST_LANES];
    bl_loop rows = bl_loop_enter(emitter, zero, bl_parameter(emitter, BL_TURN_M));
    for (int lane = 0; lane < lanes.count; lane++)
        starts[lane] = bl_step_by_clamped(emitter, bl_parameter(emitter, BL_TURN_A),
                                          bl_int_add(emitter, rows.index, bl_int(emitter, lane)), rows.end,
                                          bl_parameter(emitter, BL_TURN_A_STRIDE));
    bl_loop groups = bl_loop_enter(emitter, zero, bl_parameter(emitter, BL_TURN_GROUPS));
    LLVMValueRef target =
        bl_step_by(emitter, bl_element(emitter, BL_INT32, bl_parameter(emitter, BL_TURN_TARGET), rows.index),
                   groups.index, bl_int(emitter, bl_turned_group_bytes(format)));
    for (int first = 0; first < BL_TURNED_FIELDS; first += lanes.count) {
        for (int lane = 0; lane < lanes.count; lane++) {
            LLVMValueRef group =
                bl_step_by(emitter, starts[lane], groups.index, bl_int(emitter, sizeof(bl_rounded_group)));
            words[lane] = bl_load(emitter, BL_FLOAT32,
                                  bl_field_address(emitter, group, first * sizeof(int32_t)), lanes);
        }
        bl_transpose_vectors(emitter, BL_FLOAT32, words, lanes.count);
        for (int lane = 0; lane < lanes.count && first + lane < BL_TURNED_FIELDS; lane++)
            bl_store(emitter, BL_FLOAT32, turned_field(emitter, format, target, first + lane), words[lane],
                     lanes);
    }
    bl_loop_end(emitter, &groups, bl_int(emitter, 1));
    bl_loop_end(emitter, &rows, bl_int(emitter, lanes.count));
}

/* One column of a panel, by some vectors of rows. */
typedef struct tile {
    bl_emitter *emitter;
    const bl_gemm_format *format;
    int vectors;
    LLVMValueRef inputs;               /* A turned group. */
    LLVMValueRef totals[MOST_VECTORS]; /* Variables. */
} tile;

static LLVMValueRef load_inputs(const tile *state, bl_dtype dtype, size_t offset, int vector) {
    bl_emitter *emitter = state->emitter;
    LLVMValueRef field = turned_field(emitter, state->format, state->inputs, (int)(offset / sizeof(int32_t)));
    return bl_load(emitter, dtype, bl_vector_at(emitter, field, vector), bl_whole_vector(emitter, dtype));
}

static LLVMValueRef broadcast(bl_emitter *emitter, bl_dtype dtype, LLVMValueRef address) {
    return bl_splat(emitter, bl_load(emitter, dtype, address, (bl_lanes){1, NULL}),
                    bl_whole_vector(emitter, dtype).count);
}

static void multiply_group(const tile *state, LLVMValueRef weights, LLVMValueRef scale_address) {
    bl_emitter *emitter = state->emitter;
    const bl_gemm_format *format = state->format;
    LLVMValueRef sums[MOST_VECTORS];
    for (int first = 0; first < STEPS / 2; first++) {
        size_t offsets[] = {first * sizeof(int32_t), (first + STEPS / 2) * sizeof(int32_t)};
        LLVMValueRef b[2], pairs[2];
        for (int half = 0; half < 2; half++)
            b[half] = broadcast(emitter, BL_INT32,
                                bl_field_address(emitter, weights, offsets[half] * BL_PANEL_ROWS));
        for (int vector = 0; vector < state->vectors; vector++) {
            for (int half = 0; half < 2; half++)
                pairs[half] = format->multiply_pairs(
                    emitter, load_inputs(state, BL_INT32, offsets[half], vector), b[half]);
            LLVMValueRef term = format->add_pairs(emitter, bl_int_add(emitter, pairs[0], pairs[1]));
            sums[vector] = format->accumulate(
                emitter,
                first > 0 ? sums[vector]
                          : load_inputs(state, BL_INT32, offsetof(bl_rounded_group, offset), vector),
                term);
        }
    }
    LLVMValueRef scale = LLVMBuildBitCast(emitter->builder, broadcast(emitter, BL_INT16, scale_address),
                                          LLVMTypeOf(sums[0]), "");
    scale = LLVMBuildBitCast(emitter->builder,
                             LLVMBuildShl(emitter->builder, scale, bl_integer_like(scale, 16), ""),
                             bl_type(emitter, BL_FLOAT32, lanes_of(emitter)), "");
    for (int vector = 0; vector < state->vectors; vector++) {
        LLVMValueRef scales =
            LLVMBuildFMul(emitter->builder, scale,
                          load_inputs(state, BL_FLOAT32, offsetof(bl_rounded_group, scale), vector), "");
        bl_set(emitter, state->totals[vector],
               bl_emit_multiply_add(emitter, bl_emit_cast(emitter, sums[vector], BL_INT32, BL_FLOAT32),
                                    scales, bl_get(emitter, state->totals[vector])));
    }
}

static LLVMValueRef c_at(const bl_emitter *emitter, LLVMValueRef row, LLVMValueRef column) {
    return bl_element(emitter, BL_FLOAT32,
                      bl_step_by(emitter, bl_parameter(emitter, BL_QUANTIZED_C), row,
                                 bl_parameter(emitter, BL_QUANTIZED_C_STRIDE)),
                      column);
}

static LLVMValueRef totals_in_c(const bl_emitter *emitter, LLVMValueRef column, int vector) {
    LLVMValueRef lane = LLVMBuildAnd(emitter->builder, column, bl_int(emitter, lanes_of(emitter) - 1), "");
    return c_at(emitter, bl_int_add(emitter, lane, bl_int(emitter, (int64_t)vector * lanes_of(emitter))),
                bl_int_subtract(emitter, column, lane));
}

/* The words of a row lie a panel apart. */
static LLVMValueRef byte_of_row(const bl_emitter *emitter, LLVMValueRef row, LLVMValueRef byte) {
    LLVMValueRef within = LLVMBuildAnd(emitter->builder, byte, bl_int(emitter, sizeof(int32_t) - 1), "");
    return bl_step_by(emitter, bl_advance(emitter, row, within), bl_int_subtract(emitter, byte, within),
                      bl_int(emitter, BL_PANEL_ROWS));
}

static void multiply_panel(bl_emitter *emitter, const bl_gemm_format *format, int vectors) {
    bl_lanes lanes = bl_whole_vector(emitter, BL_FLOAT32);
    tile state = {.emitter = emitter, .format = format, .vectors = vectors};
    LLVMValueRef zero = bl_int(emitter, 0), one = bl_int(emitter, 1),
                 first = bl_parameter(emitter, BL_QUANTIZED_FIRST_GROUP);
    LLVMValueRef upcoming = bl_variable(emitter, bl_parameter(emitter, BL_QUANTIZED_PREFETCH));
    bl_loop columns = bl_loop_enter(emitter, zero, bl_int(emitter, BL_PANEL_ROWS));
    LLVMValueRef row = bl_element(emitter, BL_INT32, bl_parameter(emitter, BL_QUANTIZED_B), columns.index);
    for (int vector = 0; vector < vectors; vector++) {
        LLVMValueRef old = bl_load(emitter, BL_FLOAT32, totals_in_c(emitter, columns.index, vector), lanes);
        state.totals[vector] =
            bl_variable(emitter, bl_select(emitter, LLVMBuildIsNull(emitter->builder, first, ""),
                                           LLVMConstNull(LLVMTypeOf(old)), old));
    }
    LLVMValueRef weights = bl_step_by(emitter, row, bl_parameter(emitter, BL_QUANTIZED_HEADER_WORDS),
                                      bl_int(emitter, BL_PANEL_ROWS * sizeof(int32_t)));
    bl_loop groups = bl_loop_enter(emitter, zero, bl_parameter(emitter, BL_QUANTIZED_GROUPS));
    LLVMValueRef group = bl_int_add(emitter, first, groups.index);
    state.inputs = bl_step_by(emitter, bl_parameter(emitter, BL_QUANTIZED_A), groups.index,
                              bl_int(emitter, bl_turned_group_bytes(format)));
    bl_prefetch(emitter, bl_get(emitter, upcoming));
    bl_set(emitter, upcoming,
           bl_advance(emitter, bl_get(emitter, upcoming), bl_parameter(emitter, BL_QUANTIZED_PREFETCH_STEP)));
    multiply_group(
        &state, bl_step_by(emitter, weights, group, bl_int(emitter, (int64_t)BL_PANEL_ROWS * BL_GROUP_SIZE)),
        byte_of_row(emitter, row, bl_int_add(emitter, group, group)));
    bl_loop_end(emitter, &groups, one);
    for (int vector = 0; vector < vectors; vector++)
        bl_store(emitter, BL_FLOAT32, totals_in_c(emitter, columns.index, vector),
                 bl_get(emitter, state.totals[vector]), lanes);
    bl_loop_end(emitter, &columns, one);
}

static void transpose_squares(bl_emitter *emitter) {
    bl_lanes lanes = bl_whole_vector(emitter, BL_FLOAT32);
    LLVMValueRef zero = bl_int(emitter, 0), side = bl_int(emitter, lanes.count), addresses[BL_MOST_LANES],
                 vectors[BL_MOST_LANES];
    bl_loop rows = bl_loop_enter(emitter, zero, bl_parameter(emitter, BL_QUANTIZED_M));
    bl_loop columns = bl_loop_enter(emitter, zero, bl_int(emitter, BL_PANEL_ROWS));
    for (int lane = 0; lane < lanes.count; lane++) {
        addresses[lane] = lane == 0 ? c_at(emitter, rows.index, columns.index)
                                    : bl_advance(emitter, addresses[lane - 1],
                                                 bl_parameter(emitter, BL_QUANTIZED_C_STRIDE));
        vectors[lane] = bl_load(emitter, BL_FLOAT32, addresses[lane], lanes);
    }
    bl_transpose_vectors(emitter, BL_FLOAT32, vectors, lanes.count);
    for (int lane = 0; lane < lanes.count; lane++)
        bl_store(emitter, BL_FLOAT32, addresses[lane], vectors[lane], lanes);
    bl_loop_end(emitter, &columns, side);
    bl_loop_end(emitter, &rows, side);
}

static void emit_tiles(bl_emitter *emitter, const bl_kernel *kernel) {
    const bl_gemm_format *format = bl_format_of(emitter, kernel);
    int lanes = lanes_of(emitter);
    LLVMValueRef vectors = bl_int_divide(
        emitter, bl_int_add(emitter, bl_parameter(emitter, BL_QUANTIZED_M), bl_int(emitter, lanes - 1)),
        bl_int(emitter, lanes));
    for (int count = 1; count <= format->mr / lanes; count++) {
        LLVMBasicBlockRef pending =
            bl_if(emitter, bl_compare(emitter, vectors, LLVMIntEQ, bl_int(emitter, count)));
        multiply_panel(emitter, format, count);
        bl_end_if(emitter, pending);
    }
    LLVMBasicBlockRef pending =
        bl_if(emitter, LLVMBuildIsNotNull(emitter->builder, bl_parameter(emitter, BL_QUANTIZED_IS_LAST), ""));
    transpose_squares(emitter);
    bl_end_if(emitter, pending);
}

const bl_gemm_microkernels bl_swapped_quantized_microkernels = {
    .pack = emit_turn, .tiles = emit_tiles, .dot = bl_emit_quantized_gemv};
