/* Each value is emitted in the outermost loop that it can be, and is a vector only if it varies along the
 * vector loop. A row makes one pass of the inner loops for each level of reductions. The last one stores. */
#include "codegen/loops/emit_nest.h"

#include "codegen/loops/operations.h"
#include "codegen/loops/transpose.h"
#include "ir/graph/scalar.h"

/* A long sum moves into a float64 total after this many additions. */
enum { SUM_BLOCK = 16 };

typedef struct walker {
    bl_emitter *emitter;
    const bl_nest *nest;
    LLVMValueRef indices[BL_MAX_RANK];
    bl_lanes lanes;
    LLVMValueRef emitted[BL_MAX_VALUES];
    LLVMValueRef accumulators[BL_MAX_VALUES], totals[BL_MAX_VALUES]; /* Variables. */
    uint8_t kept_by[BL_MAX_VALUES]; /* One more than the pass that kept it. */
    int pass;
    LLVMValueRef tiles[BL_MAX_VALUES], tile_row; /* For transposed streams. */
    LLVMValueRef record, failed;                 /* Variables. */
    LLVMValueRef products, product_stride;       /* Where column zero of the epilogue's row would be. */
} walker;

static bl_lanes lanes_of(const walker *state, const bl_value *value) {
    return value->varies >> state->nest->vector_loop & 1 ? state->lanes : (bl_lanes){1, NULL};
}

static bool is_long_sum(const walker *state, const bl_value *value) {
    return state->nest->has_long_sums && value->combiner == BL_OP_ADD && bl_dtype_is_float(value->dtype);
}

static bool is_inner(const walker *state, const bl_value *value) {
    return value->varies >> state->nest->outer_rank != 0;
}

static bool is_root(const walker *state, const bl_value *value) {
    if (value->op == BL_OP_REDUCE)
        return value->pass == state->pass + 1;
    return bl_value_has_effect(value) && is_inner(state, value) && state->pass == state->nest->pass_count - 1;
}

static bool was_kept(const walker *state, int index) {
    return state->kept_by[index] != 0 && state->kept_by[index] <= state->pass;
}

/* One step for each loop, so that LLVM can hoist the outer ones. */
static LLVMValueRef address_of(walker *state, const bl_value *value) {
    const bl_stream *stream = &state->nest->streams[value->access];
    LLVMValueRef address = bl_kernel_address(state->emitter, stream->base);
    for (int loop = 0; loop < state->nest->rank; loop++)
        address = bl_element(state->emitter, value->dtype, address,
                             bl_distance(state->emitter, &state->indices[loop], &stream->strides[loop], 1));
    return address;
}

static bl_kernel_word stride_of(const walker *state, const bl_value *value) {
    return state->nest->streams[value->access].strides[state->nest->vector_loop];
}

static LLVMValueRef emit_position(walker *state, const bl_value *value) {
    bl_emitter *emitter = state->emitter;
    const bl_stream *stream = &state->nest->streams[value->access];
    LLVMValueRef first = bl_int_add(emitter, bl_kernel_integer(emitter, stream->base),
                                    bl_distance(emitter, state->indices, stream->strides, state->nest->rank));
    int lanes = lanes_of(state, value).count;
    LLVMValueRef steps = bl_splat(emitter, bl_kernel_integer(emitter, stride_of(state, value)), lanes);
    return bl_int_add(emitter, bl_splat(emitter, first, lanes),
                      bl_int_multiply(emitter, bl_lane_numbers(emitter->module->int64, lanes), steps));
}

/* The value's vector in its tile, or NULL if it has no tile. */
static LLVMValueRef tile_address(const walker *state, const bl_value *value) {
    LLVMValueRef tile = state->tiles[value - state->nest->values];
    return tile == NULL ? NULL
                        : bl_element(state->emitter, value->dtype, tile,
                                     bl_int_multiply(state->emitter, state->tile_row,
                                                     bl_int(state->emitter, state->nest->lanes)));
}

static bool moves_pairs(const walker *state, const bl_value *value) {
    if (value->op == BL_OP_UPDATE)
        return value->operands[1] != BL_NO_VALUE && bl_kernel_word_is(stride_of(state, value), 2);
    return value->op == BL_OP_INPUT && value->constant.integer != 0;
}

/* Whether nothing but loads and stores of pairs can tell which element a lane has. */
static bool may_reorder_lanes(const walker *state, bl_dtype dtype) {
    const bl_nest *nest = state->nest;
    for (int index = 0; index < nest->value_count; index++) {
        const bl_value *value = &nest->values[index];
        bool has_place = value->access != BL_NO_VALUE || value->op == BL_OP_MATMUL ||
                         value->op == BL_OP_SCORES || value->op == BL_OP_ROUND_GROUPS;
        if (has_place && lanes_of(state, value).count > 1 &&
            (!moves_pairs(state, value) || value->dtype != dtype))
            return false;
    }
    return state->lanes.active == NULL;
}

/* Pairs are parted and joined in half the shuffles if none leaves its group of lanes. With two groups of
 * four, the lanes then have the elements 0 1 4 5 2 3 6 7. */
static int element_in_lane(const walker *state, bl_dtype dtype, int lane) {
    int bytes = bl_dtype_table[dtype].bytes, whole = state->emitter->module->target->vector_bytes / bytes;
    if (state->lanes.count < whole || !may_reorder_lanes(state, dtype))
        return lane;
    int length = BL_LANE_GROUP_BYTES / bytes / 2, run = lane % whole / length;
    return lane / whole * whole + run % 2 * whole / 2 + run / 2 * length + lane % length;
}

static LLVMValueRef emit_pair_load(walker *state, const bl_value *value) {
    const bl_value *first = &state->nest->values[value->constant.integer - 1];
    int picks[BL_MOST_NEST_LANES] = {0};
    for (int lane = 0; lane < state->lanes.count; lane++)
        picks[lane] = 2 * element_in_lane(state, value->dtype, lane) + (value != first);
    LLVMValueRef pairs = bl_load_pairs(state->emitter, value->dtype, address_of(state, first), state->lanes);
    return bl_shuffle(state->emitter, pairs, NULL, picks, state->lanes.count);
}

static void prefetch_later_row(const walker *state, const bl_value *value, LLVMValueRef address) {
    enum { ROWS_AHEAD = 8 };
    const bl_nest *nest = state->nest;
    if (nest->rank < 2 || !(value->varies >> (nest->rank - 2) & 1) ||
        !bl_kernel_word_is(stride_of(state, value), 1))
        return;
    bl_emitter *emitter = state->emitter;
    LLVMValueRef stride = bl_kernel_integer(emitter, nest->streams[value->access].strides[nest->rank - 2]);
    bl_prefetch(emitter, bl_element(emitter, value->dtype, address,
                                    bl_int_multiply(emitter, stride, bl_int(emitter, ROWS_AHEAD))));
}

static LLVMValueRef emit_load(walker *state, const bl_value *value, LLVMValueRef displacement) {
    LLVMValueRef tiled = tile_address(state, value);
    if (tiled != NULL)
        return bl_load(state->emitter, value->dtype, tiled, (bl_lanes){state->lanes.count, NULL});
    if (value->constant.integer != 0 && state->lanes.count > 1)
        return emit_pair_load(state, value);
    LLVMValueRef address = address_of(state, value);
    if (state->nest->prefetches_rows && displacement == NULL)
        prefetch_later_row(state, value, address);
    if (displacement != NULL && bl_lane_count(displacement) == 1) {
        address = bl_element(state->emitter, value->dtype, address, displacement);
        displacement = NULL;
    }
    return bl_load_strided(state->emitter, value->dtype, address, stride_of(state, value), displacement,
                           lanes_of(state, value));
}

static void emit_store(walker *state, const bl_value *value, LLVMValueRef stored, LLVMValueRef displacement) {
    bl_emitter *emitter = state->emitter;
    bl_lanes lanes = lanes_of(state, value);
    LLVMValueRef tiled = tile_address(state, value);
    if (tiled != NULL) {
        bl_store(emitter, value->dtype, tiled, stored, (bl_lanes){lanes.count, NULL});
        return;
    }
    LLVMValueRef address = address_of(state, value);
    if (displacement != NULL)
        address = bl_element(emitter, value->dtype, address, displacement);
    if (displacement != NULL && value->combiner != BL_OVERWRITE)
        stored = bl_emit_binary(emitter, value->combiner, value->dtype,
                                bl_load(emitter, value->dtype, address, lanes),
                                bl_splat(emitter, stored, lanes.count));
    bl_store_strided(emitter, value->dtype, address, stride_of(state, value), stored, lanes);
}

static void emit_masked_store(walker *state, const bl_value *value, LLVMValueRef stored, LLVMValueRef mask) {
    bl_store_masked(state->emitter, value->dtype, address_of(state, value), stride_of(state, value), stored,
                    mask, lanes_of(state, value));
}

static void emit_pair_store(walker *state, const bl_value *value, LLVMValueRef first, LLVMValueRef second) {
    bl_emitter *emitter = state->emitter;
    bl_lanes lanes = lanes_of(state, value);
    LLVMValueRef address = address_of(state, value);
    if (lanes.count == 1 || !moves_pairs(state, value)) {
        bl_store_strided(emitter, value->dtype, address, stride_of(state, value), first, lanes);
        bl_store_strided(emitter, value->dtype,
                         bl_element(emitter, value->dtype, address, bl_int(emitter, 1)),
                         stride_of(state, value), second, lanes);
        return;
    }
    int order[BL_MOST_NEST_LANES] = {0};
    for (int lane = 0; lane < lanes.count; lane++)
        order[element_in_lane(state, value->dtype, lane)] = lane;
    bl_store_pairs(emitter, value->dtype, address, first, second, order, lanes);
}

static LLVMValueRef product_address(const walker *state, const bl_value *value) {
    return bl_element(state->emitter, value->dtype, state->products,
                      state->indices[state->nest->vector_loop]);
}

static void emit_requirement(walker *state, LLVMValueRef holds) {
    bl_emitter *emitter = state->emitter;
    LLVMBuilderRef builder = emitter->builder;
    LLVMValueRef fails = LLVMBuildNot(builder, bl_splat(emitter, holds, state->lanes.count), "");
    fails = LLVMBuildAnd(builder, fails, bl_lane_mask(emitter, state->lanes), "");
    fails = LLVMBuildBitCast(builder, fails,
                             LLVMIntTypeInContext(emitter->module->context, state->lanes.count), "");
    bl_set(emitter, state->failed,
           LLVMBuildOr(builder, bl_get(emitter, state->failed), LLVMBuildIsNotNull(builder, fails, ""), ""));
}

/* As in torch, a running sum or product of float32 is carried in float64. */
static bl_dtype accumulator_dtype(const bl_value *value) {
    bool is_arithmetic = value->combiner == BL_OP_ADD || value->combiner == BL_OP_MULTIPLY;
    return value->op == BL_OP_SCAN && is_arithmetic && value->dtype == BL_FLOAT32 ? BL_FLOAT64 : value->dtype;
}

static LLVMValueRef accumulate(walker *state, int index, LLVMValueRef element) {
    bl_emitter *emitter = state->emitter;
    const bl_value *value = &state->nest->values[index];
    bl_dtype dtype = accumulator_dtype(value);
    LLVMValueRef old = bl_get(emitter, state->accumulators[index]);
    element = bl_splat(emitter, bl_emit_cast(emitter, element, value->dtype, dtype), state->lanes.count);
    LLVMValueRef combined = bl_emit_binary(emitter, value->combiner, dtype, element, old);
    if (state->lanes.active != NULL && state->nest->vector_loop >= state->nest->outer_rank)
        combined = bl_select(emitter, bl_lane_mask(emitter, state->lanes), combined, old);
    bl_set(emitter, state->accumulators[index], combined);
    return bl_emit_cast(emitter, combined, dtype, value->dtype);
}

static LLVMValueRef emit_elementwise(walker *state, const bl_value *value, LLVMValueRef *operands) {
    bl_emitter *emitter = state->emitter;
    int lanes = lanes_of(state, value).count;
    int count = bl_op_table[value->op].operand_count;
    bl_dtype dtype = state->nest->values[value->operands[count - 1]].dtype;
    for (int position = 0; position < count; position++)
        operands[position] = bl_splat(emitter, operands[position], lanes);
    if (value->op == BL_OP_CAST)
        return bl_emit_cast(emitter, operands[0], dtype, value->dtype);
    if (value->op == BL_OP_BITCAST)
        return LLVMBuildBitCast(emitter->builder, operands[0], bl_type(emitter, value->dtype, lanes), "");
    return bl_emit_operation(emitter, value->op, dtype, operands);
}

/* Eager converts a subnormal constant at run time, which gives zero if the thread flushes subnormals. So does
 * a multiplication by one, where LLVM cannot see that it is by one. */
static LLVMValueRef emit_constant(bl_emitter *emitter, bl_dtype dtype, bl_scalar value) {
    if (!bl_scalar_is_subnormal(value, dtype))
        return bl_constant_of(emitter, dtype, value, 1);
    bl_dtype wide = dtype == BL_FLOAT64 ? BL_FLOAT64 : BL_FLOAT32;
    LLVMValueRef constant = bl_constant_of(emitter, wide, value, 1);
    LLVMValueRef one = bl_get(emitter, bl_variable(emitter, bl_real_like(constant, 1)));
    LLVMSetVolatile(one, true);
    return bl_emit_cast(emitter, LLVMBuildFMul(emitter->builder, constant, one, ""), wide, dtype);
}

static LLVMValueRef evaluate(walker *state, int index);

/* Whether it is c erf(x) + c in float32, as in GELU, and the erf is not to be had for less. */
static bool adds_erf_to_one(const walker *state, const bl_value *value) {
    if (value->op != BL_OP_MULTIPLY_ADD || value->dtype != BL_FLOAT32 ||
        value->operands[1] != value->operands[2])
        return false;
    const bl_value *factor = &state->nest->values[value->operands[0]];
    return factor->op == BL_OP_ERF && factor->kept == 0 && state->emitted[value->operands[0]] == NULL;
}

static LLVMValueRef compute(walker *state, int index) {
    bl_emitter *emitter = state->emitter;
    const bl_value *value = &state->nest->values[index];
    LLVMValueRef operands[3] = {NULL};
    if (adds_erf_to_one(state, value))
        operands[0] = bl_emit_erf_beside_one(
            emitter, evaluate(state, state->nest->values[value->operands[0]].operands[0]));
    for (int position = operands[0] != NULL; position < 3 && value->operands[position] != BL_NO_VALUE;
         position++)
        operands[position] = evaluate(state, value->operands[position]);
    switch (value->op) {
    case BL_OP_CONSTANT:
        return emit_constant(emitter, value->dtype, value->constant);
    case BL_OP_IOTA:
        return emit_position(state, value);
    case BL_OP_INPUT:
    case BL_OP_GATHER:
        return emit_load(state, value, operands[0]);
    case BL_OP_MATMUL:
        return bl_load(emitter, value->dtype, product_address(state, value),
                       (bl_lanes){state->lanes.count, NULL});
    case BL_OP_ROUND_GROUPS:
        return bl_emit_round_groups(emitter, bl_splat(emitter, operands[0], state->lanes.count),
                                    value->constant.integer != 0);
    case BL_OP_SCAN:
        return accumulate(state, index, operands[0]);
    default:
        return emit_elementwise(state, value, operands);
    }
}

static LLVMValueRef evaluate(walker *state, int index) {
    bl_emitter *emitter = state->emitter;
    const bl_value *value = &state->nest->values[index];
    if (state->emitted[index] != NULL)
        return state->emitted[index];
    if (value->kept == 0)
        return state->emitted[index] = compute(state, index);
    bl_lanes whole = {lanes_of(state, value).count, NULL};
    LLVMValueRef address = bl_advance(emitter, bl_get(emitter, state->record),
                                      bl_int(emitter, (int64_t)(value->kept - 1) * state->nest->lanes));
    if (was_kept(state, index))
        return state->emitted[index] = bl_load(emitter, value->dtype, address, whole);
    state->emitted[index] = compute(state, index);
    state->kept_by[index] = (uint8_t)(state->pass + 1);
    bl_store(emitter, value->dtype, address, state->emitted[index], whole);
    return state->emitted[index];
}

/* Before `loop` opens, emits what is needed within it and does not vary from there on. */
static void hoist(walker *state, int loop) {
    const bl_nest *nest = state->nest;
    bool is_needed[BL_MAX_VALUES] = {false};
    bool is_in_pass = loop >= nest->outer_rank;
    for (int index = nest->value_count - 1; index >= 0; index--) {
        const bl_value *value = &nest->values[index];
        bool is_open = is_in_pass ? is_root(state, value) : bl_value_has_effect(value);
        is_open |=
            is_needed[index] && state->emitted[index] == NULL && !(is_in_pass && was_kept(state, index));
        for (int position = 0; is_open && position < 3 && value->operands[position] != BL_NO_VALUE;
             position++)
            is_needed[value->operands[position]] = true;
    }
    for (int index = 0; index < nest->value_count; index++)
        if (is_needed[index] && nest->values[index].varies >> loop == 0)
            evaluate(state, index);
}

static void forget(walker *state, int loop) {
    for (int index = 0; index < state->nest->value_count; index++)
        if (state->nest->values[index].varies >> loop != 0)
            state->emitted[index] = NULL;
}

/* Every load comes before every store, since a store may be over what is loaded. */
static void emit_effects(walker *state, bool inner) {
    const bl_nest *nest = state->nest;
    LLVMValueRef operands[BL_MAX_VALUES][2];
    for (int index = 0; index < nest->value_count; index++) {
        const bl_value *value = &nest->values[index];
        operands[index][0] = operands[index][1] = NULL;
        if (!bl_value_has_effect(value) || is_inner(state, value) != inner)
            continue;
        operands[index][0] = evaluate(state, value->operands[0]);
        if (value->operands[1] != BL_NO_VALUE)
            operands[index][1] = evaluate(state, value->operands[1]);
    }
    for (int index = 0; index < nest->value_count; index++) {
        if (operands[index][0] != NULL && nest->values[index].op == BL_OP_REQUIRE)
            emit_requirement(state, operands[index][0]);
        else if (operands[index][0] != NULL && nest->values[index].op == BL_OP_SCORES)
            bl_store(state->emitter, nest->values[index].dtype, product_address(state, &nest->values[index]),
                     operands[index][0], (bl_lanes){state->lanes.count, NULL});
        else if (operands[index][0] != NULL && nest->values[index].op == BL_OP_MASKED_UPDATE)
            emit_masked_store(state, &nest->values[index], operands[index][0], operands[index][1]);
        else if (operands[index][1] != NULL && nest->values[index].op == BL_OP_UPDATE)
            emit_pair_store(state, &nest->values[index], operands[index][0], operands[index][1]);
        else if (operands[index][0] != NULL)
            emit_store(state, &nest->values[index], operands[index][0], operands[index][1]);
    }
}

static bool reduces_now(const walker *state, int index) {
    return state->nest->values[index].op == BL_OP_REDUCE && is_root(state, &state->nest->values[index]);
}

static void emit_innermost(walker *state) {
    bl_emitter *emitter = state->emitter;
    const bl_nest *nest = state->nest;
    for (int index = 0; index < nest->value_count; index++)
        if (reduces_now(state, index))
            accumulate(state, index, evaluate(state, nest->values[index].operands[0]));
    if (state->pass == nest->pass_count - 1)
        emit_effects(state, true);
    if (nest->record_bytes > 0)
        bl_set(emitter, state->record,
               bl_advance(emitter, bl_get(emitter, state->record),
                          bl_int(emitter, (int64_t)nest->record_bytes * nest->lanes)));
}

static void emit_row(walker *state);
static void emit_inner_loop(walker *state, int loop);

static void emit_body(walker *state, int loop) {
    if (loop < state->nest->outer_rank)
        emit_row(state);
    else if (loop < state->nest->rank - 1)
        emit_inner_loop(state, loop + 1);
    else
        emit_innermost(state);
    forget(state, loop);
}

static void emit_range(walker *state, int loop, LLVMValueRef begin, LLVMValueRef end) {
    const bl_nest *nest = state->nest;
    bool is_vector = loop == nest->vector_loop;
    for (bl_vector_loop vectors =
             bl_vector_loop_over(begin, end, is_vector ? nest->lanes : 1, nest->has_tail);
         bl_vector_loop_next(state->emitter, &vectors);) {
        state->indices[loop] = vectors.index;
        if (is_vector)
            state->lanes = vectors.lanes;
        emit_body(state, loop);
    }
}

static void emit_inner_loop(walker *state, int loop) {
    bl_emitter *emitter = state->emitter;
    const bl_nest *nest = state->nest;
    LLVMValueRef zero = bl_int(emitter, 0);
    LLVMValueRef extent = bl_kernel_integer(emitter, nest->extents[loop]);
    hoist(state, loop);
    if (loop >= nest->rank - nest->unrolled_count) {
        for (int index = 0; index < nest->extents[loop].value; index++) {
            state->indices[loop] = bl_int(emitter, index);
            emit_body(state, loop);
        }
        return;
    }
    bool has_long_sum = false;
    for (int index = 0; index < nest->value_count; index++)
        has_long_sum |= reduces_now(state, index) && is_long_sum(state, &nest->values[index]);
    if (loop < nest->rank - 1 || !has_long_sum) {
        emit_range(state, loop, zero, extent);
        return;
    }
    LLVMValueRef step = bl_int(emitter, (int64_t)SUM_BLOCK * (loop == nest->vector_loop ? nest->lanes : 1));
    bl_loop blocks = bl_loop_begin(emitter, zero, extent);
    emit_range(state, loop, blocks.index,
               bl_int_minimum(emitter, bl_int_add(emitter, blocks.index, step), extent));
    for (int index = 0; index < nest->value_count; index++) {
        if (!reduces_now(state, index) || !is_long_sum(state, &nest->values[index]))
            continue;
        LLVMValueRef part = bl_get(emitter, state->accumulators[index]);
        LLVMValueRef wide = bl_emit_cast(emitter, part, nest->values[index].dtype, BL_FLOAT64);
        bl_set(emitter, state->totals[index],
               LLVMBuildFAdd(emitter->builder, bl_get(emitter, state->totals[index]), wide, ""));
        bl_set(emitter, state->accumulators[index], bl_real_like(part, 0));
    }
    bl_loop_end(emitter, &blocks, step);
}

static void emit_pass(walker *state) {
    bl_emitter *emitter = state->emitter;
    const bl_nest *nest = state->nest;
    for (int index = 0; index < nest->value_count; index++) {
        const bl_value *value = &nest->values[index];
        if (!reduces_now(state, index) && value->op != BL_OP_SCAN)
            continue;
        bl_dtype dtype = accumulator_dtype(value);
        state->accumulators[index] = bl_variable(
            emitter, bl_constant_of(emitter, dtype, bl_scalar_identity(value->combiner, dtype), nest->lanes));
        if (is_long_sum(state, value))
            state->totals[index] =
                bl_variable(emitter, LLVMConstNull(bl_type(emitter, BL_FLOAT64, nest->lanes)));
    }
    if (nest->record_bytes > 0)
        state->record = bl_variable(emitter, bl_parameter(emitter, BL_PARAMETER_SCRATCH));
    emit_inner_loop(state, nest->outer_rank);
    for (int index = 0; index < nest->value_count; index++) {
        const bl_value *value = &nest->values[index];
        if (!reduces_now(state, index))
            continue;
        bl_dtype dtype = is_long_sum(state, value) ? BL_FLOAT64 : value->dtype;
        LLVMValueRef result =
            bl_get(emitter, is_long_sum(state, value) ? state->totals[index] : state->accumulators[index]);
        if (nest->vector_loop >= nest->outer_rank)
            result = bl_emit_across_lanes(emitter, value->combiner, dtype, result);
        state->emitted[index] = bl_emit_cast(emitter, result, dtype, value->dtype);
    }
}

static void emit_row(walker *state) {
    memset(state->kept_by, 0, sizeof state->kept_by);
    for (state->pass = 0; state->pass < state->nest->pass_count; state->pass++)
        emit_pass(state);
    emit_effects(state, false);
}

/* The loops before the last outer one advance like an odometer, so only the first row costs divisions. */
typedef struct odometer {
    bl_loop loop;
    LLVMValueRef digits[BL_MAX_RANK];
} odometer;

static odometer begin_rows(walker *state, LLVMValueRef first, LLVMValueRef end) {
    bl_emitter *emitter = state->emitter;
    int rank = state->nest->outer_rank - 1;
    odometer rows = {.loop.index = first};
    if (rank == 0)
        return rows;
    bl_split_index(emitter, first, state->nest->extents, rank, rows.digits);
    for (int loop = 0; loop < rank; loop++)
        rows.digits[loop] = bl_variable(emitter, rows.digits[loop]);
    rows.loop = bl_loop_enter(emitter, first, end);
    for (int loop = 0; loop < rank; loop++)
        state->indices[loop] = bl_get(emitter, rows.digits[loop]);
    return rows;
}

/* Fills the tiles of the transposed loads, or empties those of the stores. */
static void move_tiles(walker *state, bool are_stores, LLVMValueRef height) {
    bl_emitter *emitter = state->emitter;
    const bl_nest *nest = state->nest;
    LLVMValueRef width = state->lanes.active != NULL ? state->lanes.active : bl_int(emitter, nest->lanes);

    for (int index = 0; index < nest->value_count; index++) {
        const bl_value *value = &nest->values[index];
        if (state->tiles[index] == NULL || bl_value_is_store(value) != are_stores)
            continue;
        LLVMValueRef address = address_of(state, value);
        LLVMValueRef tile_stride = bl_int(emitter, (int64_t)nest->lanes * bl_dtype_table[value->dtype].bytes);
        LLVMValueRef stride = bl_int_multiply(emitter, bl_kernel_integer(emitter, stride_of(state, value)),
                                              bl_int(emitter, bl_dtype_table[value->dtype].bytes));
        LLVMValueRef filling[] = {address, stride, width, height, state->tiles[index], tile_stride};
        LLVMValueRef emptying[] = {state->tiles[index], tile_stride, height, width, address, stride};
        bl_call_microkernel(emitter, nest->transpose, &bl_transpose_prototype,
                            are_stores ? emptying : filling);
    }
}

/* Takes up to a vector of rows at once, and returns how many. */
static LLVMValueRef emit_tiled_rows(walker *state, const odometer *rows, LLVMValueRef begin,
                                    LLVMValueRef end) {
    bl_emitter *emitter = state->emitter;
    const bl_nest *nest = state->nest;
    int across = nest->vector_loop, down = across - 1;
    for (int index = 0; index < nest->value_count; index++)
        if (nest->values[index].access != BL_NO_VALUE && nest->is_transposed[nest->values[index].access])
            state->tiles[index] = bl_stack_slot(
                emitter,
                LLVMArrayType2(bl_type(emitter, nest->values[index].dtype, nest->lanes), nest->lanes));
    LLVMValueRef top = state->indices[down], products = state->products;
    LLVMValueRef height =
        bl_int_minimum(emitter, bl_int_subtract(emitter, rows->loop.end, rows->loop.index),
                       bl_int_subtract(emitter, bl_kernel_integer(emitter, nest->extents[down]), top));
    height = bl_int_minimum(emitter, height, bl_int(emitter, nest->lanes));
    for (bl_vector_loop vectors = bl_vector_loop_over(begin, end, nest->lanes, nest->has_tail);
         bl_vector_loop_next(emitter, &vectors);) {
        state->indices[across] = vectors.index;
        state->lanes = vectors.lanes;
        move_tiles(state, false, height);
        bl_loop tile = bl_loop_enter(emitter, bl_int(emitter, 0), height);
        state->tile_row = tile.index;
        state->indices[down] = bl_int_add(emitter, top, tile.index);
        if (products != NULL)
            state->products =
                bl_advance(emitter, products, bl_int_multiply(emitter, tile.index, state->product_stride));
        emit_effects(state, false);
        memset((void *)state->emitted, 0, sizeof state->emitted);
        bl_loop_end(emitter, &tile, bl_int(emitter, 1));
        state->indices[down] = top;
        move_tiles(state, true, height);
    }
    return height;
}

static void finish_rows(walker *state, const odometer *rows, LLVMValueRef begin, LLVMValueRef end) {
    bl_emitter *emitter = state->emitter;
    int rank = state->nest->outer_rank - 1;
    LLVMValueRef taken = bl_int(emitter, 1);
    if (state->nest->transpose.is_argument) {
        taken = emit_tiled_rows(state, rows, begin, end);
    } else {
        hoist(state, rank);
        emit_range(state, rank, begin, end);
    }
    LLVMValueRef carry = taken;
    for (int loop = rank - 1; loop >= 0; loop--) {
        LLVMValueRef next = bl_int_add(emitter, state->indices[loop], carry);
        if (loop > 0) {
            LLVMValueRef stays =
                bl_int_less(emitter, next, bl_kernel_integer(emitter, state->nest->extents[loop]));
            next = bl_select(emitter, stays, next, bl_int(emitter, 0));
            carry = bl_select(emitter, stays, bl_int(emitter, 0), bl_int(emitter, 1));
        }
        bl_set(emitter, rows->digits[loop], next);
    }
    if (rank > 0)
        bl_loop_end(emitter, &rows->loop, taken);
}

LLVMValueRef bl_emit_loops(bl_emitter *emitter, const bl_nest *nest) {
    walker state = {.emitter = emitter, .nest = nest, .lanes = {nest->lanes, NULL}};
    state.failed = bl_variable(emitter, LLVMConstNull(emitter->module->int1));
    LLVMValueRef begin = bl_parameter(emitter, BL_PARAMETER_BEGIN);
    LLVMValueRef end = bl_parameter(emitter, BL_PARAMETER_END);
    int last = nest->outer_rank - 1;
    int lanes = last == nest->vector_loop ? nest->lanes : 1;
    LLVMValueRef zero = bl_int(emitter, 0), one = bl_int(emitter, 1), step = bl_int(emitter, lanes);
    LLVMValueRef extent = bl_kernel_integer(emitter, nest->extents[last]);
    odometer rows = {0};
    if (nest->transpose.is_argument) {
        rows = begin_rows(&state, begin, end);
        finish_rows(&state, &rows, zero, extent);
        return bl_get(emitter, state.failed);
    }
    if (last > 0) {
        LLVMValueRef row_tasks =
            bl_int_divide(emitter, bl_int_add(emitter, extent, bl_int(emitter, lanes - 1)), step);
        LLVMValueRef last_row = bl_int_divide(emitter, bl_int_subtract(emitter, end, one), row_tasks);
        rows =
            begin_rows(&state, bl_int_divide(emitter, begin, row_tasks), bl_int_add(emitter, last_row, one));
        LLVMValueRef passed = bl_int_multiply(emitter, rows.loop.index, row_tasks);
        begin = bl_int_maximum(emitter, bl_int_subtract(emitter, begin, passed), zero);
        end = bl_int_subtract(emitter, end, passed);
    }
    finish_rows(&state, &rows, bl_int_multiply(emitter, begin, step),
                bl_int_minimum(emitter, bl_int_multiply(emitter, end, step), extent));
    return bl_get(emitter, state.failed);
}

LLVMValueRef bl_emit_nest_on_block(bl_emitter *emitter, const bl_nest *nest, bl_dtype dtype,
                                   const bl_block *block) {
    walker state = {.emitter = emitter, .nest = nest, .lanes = {nest->lanes, NULL}};
    state.failed = bl_variable(emitter, LLVMConstNull(emitter->module->int1));
    int element_bytes = bl_dtype_table[dtype].bytes;
    LLVMValueRef origin =
        bl_advance(emitter, block->elements,
                   bl_int_multiply(emitter, block->first_column, bl_int(emitter, -element_bytes)));
    odometer rows =
        begin_rows(&state, block->first_row, bl_int_add(emitter, block->first_row, block->row_count));
    LLVMValueRef row = bl_int_subtract(emitter, rows.loop.index, block->first_row);
    state.product_stride = block->row_bytes;
    state.products = bl_advance(emitter, origin, bl_int_multiply(emitter, row, block->row_bytes));
    finish_rows(&state, &rows, block->first_column,
                bl_int_add(emitter, block->first_column, block->column_count));
    return bl_get(emitter, state.failed);
}

void bl_emit_epilogue_of_vectors(bl_emitter *emitter, const bl_nest *nest, LLVMValueRef first_row,
                                 LLVMValueRef column, const LLVMValueRef *products, int count) {
    walker state = {
        .emitter = emitter, .nest = nest, .lanes = {nest->lanes, NULL}, .indices = {NULL, column}};
    for (int row = 0; row < count; row++) {
        state.indices[0] = bl_int_add(emitter, first_row, bl_int(emitter, row));
        for (int index = 0; index < nest->value_count; index++)
            if (nest->values[index].varies & 1)
                state.emitted[index] = nest->values[index].op == BL_OP_MATMUL ? products[row] : NULL;
        emit_effects(&state, false);
    }
}

bl_stored_rows bl_find_stored_rows(bl_emitter *emitter, const bl_nest *nest, LLVMValueRef row,
                                   LLVMValueRef column) {
    walker state = {.emitter = emitter, .nest = nest, .indices = {row, column}};
    for (int index = 0; nest->rank == 2 && index < nest->value_count; index++) {
        const bl_value *value = &nest->values[index];
        if (value->op != BL_OP_UPDATE || !bl_kernel_word_is(stride_of(&state, value), 1))
            continue;
        LLVMValueRef stride = bl_kernel_integer(emitter, nest->streams[value->access].strides[0]);
        return (bl_stored_rows){
            address_of(&state, value),
            bl_int_multiply(emitter, stride, bl_int(emitter, bl_dtype_table[value->dtype].bytes)),
            value->dtype};
    }
    return (bl_stored_rows){0};
}
