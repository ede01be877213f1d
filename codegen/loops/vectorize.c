/* From a loop body to a nest: which loop is vectorized, the order of the rest, and the passes over a row. */
#include <stdlib.h>

#include "codegen/loops/planner.h"
#include "codegen/loops/transpose.h"
#include "ir/graph/quantized.h"
#include "ir/graph/scalar.h"

enum {
    LONGEST_PLAIN_SUM = 64,
    MOST_UNROLLED_COST = 160,
    LEAST_KEPT_COST = 8,
    MOST_KEPT_BYTES = 256 << 10,
    SMALLEST_SYMBOL = 8, /* A size that varies is assumed to reach this. */
    MEMORY_COST = 3,
    COLD_ELEMENT_WORK = 16,
    REMOTE_ELEMENT_WORK = 36, /* For one that lies in another core's cache. */
    MOST_SIMPLE_EPILOGUE_COST = 16,
    MOST_WAITING_VALUES = 6,
    FEWEST_WAITING_ROWS = 32,
};

static unsigned loops_of(const bl_loop_body *body, const bl_access *access) {
    unsigned loops = 0;
    for (int loop = 0; loop < body->loops.rank; loop++)
        loops |= (unsigned)!bl_size_is(access->strides[loop], 0) << loop;
    return loops;
}

static void find_dependences(bl_loop_body *body) {
    unsigned all = (1U << body->loops.rank) - 1;
    for (int index = 0; index < body->value_count; index++) {
        bl_value *value = &body->values[index];
        unsigned varies =
            value->access != BL_NO_VALUE ? loops_of(body, &body->accesses[value->access].access) : 0;
        value->pass = 0;
        for (int position = 0; position < 3 && value->operands[position] != BL_NO_VALUE; position++) {
            const bl_value *operand = &body->values[value->operands[position]];
            varies |= operand->varies;
            if (operand->pass > value->pass)
                value->pass = operand->pass;
        }
        value->pass += value->op == BL_OP_REDUCE;
        if (value->op == BL_OP_REDUCE || (value->op == BL_OP_UPDATE && !(varies & body->inner)))
            varies = all & ~body->inner;
        else if (value->op == BL_OP_SCAN || value->op == BL_OP_MATMUL || bl_value_has_effect(value))
            varies = all;
        value->varies = (uint16_t)varies;
    }
}

static double typical(const bl_size *size) {
    return bl_size_is_constant(size) || size->hint > SMALLEST_SYMBOL ? (double)size->hint : SMALLEST_SYMBOL;
}

static double inner_count(const bl_loop_body *body) {
    double count = 1;
    for (int loop = 0; loop < body->loops.rank; loop++)
        if (body->inner >> loop & 1)
            count *= typical(body->loops.sizes[loop]);
    return count;
}

/* Whether the access is better made in tiles, which are transposed in registers, than along `loop`. */
static bool suits_tiles(const bl_loop_body *body, const bl_value *value, int loop, int dense_loop,
                        int lanes) {
    if ((value->op != BL_OP_INPUT && value->op != BL_OP_UPDATE) || body->inner != 0 || body->is_ordered ||
        dense_loop == loop || dense_loop < 0)
        return false;
    const bl_size *const *strides = body->accesses[value->access].access.strides;
    lanes = lanes < BL_MOST_LANES ? lanes : BL_MOST_LANES;
    int bytes = bl_dtype_table[value->dtype].bytes;
    return bytes >= 2 && lanes >= 4 && bytes * lanes >= BL_LANE_GROUP_BYTES &&
           bl_size_is(strides[dense_loop], 1) && llabs(strides[loop]->hint) > BL_WIDEST_SHUFFLED_STRIDE &&
           2 * typical(body->loops.sizes[dense_loop]) >= lanes;
}

/* The loop that should come just before `loop` for the sake of tiles, or BL_NO_VALUE. */
static int find_tiled_loop(const bl_loop_body *body, int loop, int lanes) {
    for (int index = 0; index < body->value_count; index++)
        for (int other = 0; other < body->loops.rank; other++)
            if (suits_tiles(body, &body->values[index], loop, other, lanes))
                return other;
    return BL_NO_VALUE;
}

static double access_cost(const bl_loop_body *body, const bl_value *value, int loop, int lanes) {
    if (suits_tiles(body, value, loop, find_tiled_loop(body, loop, lanes), lanes))
        return bl_value_is_load(value) ? 8 : 10;
    const bl_size *stride = body->accesses[value->access].access.strides[loop];
    bool is_displaced = value->op == BL_OP_GATHER && (body->values[value->operands[0]].varies >> loop & 1);
    if (!is_displaced && bl_size_is_constant(stride)) {
        if (llabs(stride->value) <= 1)
            return 1;
        if (stride->value > 0 && stride->value <= BL_WIDEST_SHUFFLED_STRIDE)
            return (double)stride->value * (bl_value_is_load(value) ? 1.5 : 2.5);
    }
    return lanes * (bl_value_is_load(value) ? 2.0 : 4.0);
}

/* The instructions for one element, if `loop` has these lanes. */
static double element_cost(const bl_loop_body *body, int loop, int lanes) {
    double extent = typical(body->loops.sizes[loop]);
    double filled = extent / (double)(int64_t)((extent + lanes - 1) / lanes);
    double row = inner_count(body);
    bool is_inner = body->inner >> loop & 1;
    double cost = 2 / filled + 4 / extent;
    for (int index = 0; index < body->value_count; index++) {
        const bl_value *value = &body->values[index];
        double each = bl_op_cost(value->op, value->dtype);
        if (lanes > 1 && (bl_value_is_load(value) || bl_value_is_store(value)))
            each = access_cost(body, value, loop, lanes);
        if (value->op == BL_OP_REDUCE)
            cost += 2 / filled + (is_inner && lanes > 1 ? 12 / row : 0);
        else if (value->varies & body->inner || body->inner == 0)
            cost += each / filled;
        else
            cost += each / row / (is_inner ? 1 : filled);
    }
    return cost;
}

static bool may_vectorize(const bl_loop_body *body, int loop) {
    if (!body->is_ordered || body->inner != 0)
        return !body->is_ordered || !(body->inner >> loop & 1);
    /* The lanes of a scatter must be consecutive iterations, and write distinct elements. */
    for (int index = 0; index < body->value_count; index++) {
        const bl_value *value = &body->values[index];
        if (value->op == BL_OP_SCATTER &&
            ((body->values[value->operands[1]].varies >> loop & 1) ||
             !bl_size_is(body->accesses[value->access].access.strides[loop], 1)))
            return false;
    }
    return loop == body->loops.rank - 1;
}

static int native_lanes(const bl_target *target, const bl_loop_body *body) {
    int widest = 1;
    for (int index = 0; index < body->value_count; index++) {
        const bl_value *value = &body->values[index];
        int bytes = bl_dtype_table[value->dtype].bytes;
        if (value->varies != 0 && bytes > widest)
            widest = bytes;
    }
    bool has_floats = false;
    for (int index = 0; index < body->value_count; index++)
        has_floats |= body->values[index].dtype == BL_FLOAT32;
    int lanes = target->vector_bytes / (has_floats && widest > 4 ? 4 : widest);
    return lanes < BL_MOST_NEST_LANES ? lanes : BL_MOST_NEST_LANES;
}

/* A reduction is bound by the latency of its accumulator, so it uses two registers where it can fill them. */
static int fit_lanes(const bl_loop_body *body, const bl_size *extent, int lanes) {
    bool fills_two = bl_size_is_constant(extent)
                         ? extent->value % (2 * (int64_t)lanes) == 0 || extent->value > 8 * (int64_t)lanes
                         : extent->hint > 8 * (int64_t)lanes;
    if (body->inner != 0 && fills_two && lanes < BL_MOST_NEST_LANES)
        return 2 * lanes;
    while (bl_size_is_constant(extent) && lanes > 1 && lanes / 2 >= extent->value)
        lanes /= 2;
    return lanes;
}

/* A short body that walks down long columns waits for memory, which serves two cache lines as soon as one. */
static int widen_columns(const bl_loop_body *body, const bl_size *extent, int lanes) {
    bool waits = inner_count(body) >= FEWEST_WAITING_ROWS && body->value_count <= MOST_WAITING_VALUES;
    return waits && 2 * lanes == BL_MOST_NEST_LANES && extent->hint > 8 * (int64_t)lanes ? 2 * lanes : lanes;
}

static const bl_access *leading_access(const bl_loop_body *body, bool is_inner) {
    const bl_buffer_view *load = bl_loop_body_main_load(body);
    for (int index = 0; index < body->value_count && (load == NULL || !is_inner); index++)
        if (bl_value_is_store(&body->values[index]))
            return &body->accesses[body->values[index].access].access;
    return load != NULL ? &load->access : NULL;
}

/* Appends the outer or the inner loops to `order`, by falling stride but with the vector loop last. */
static int append_loops(const bl_loop_body *body, bool is_inner, int vector_loop, int *order, int count) {
    int sorted[BL_MAX_RANK];
    const bl_access *access = body->is_ordered ? NULL : leading_access(body, is_inner);
    for (int loop = 0; loop < body->loops.rank; loop++)
        sorted[loop] = loop;
    if (access != NULL)
        bl_order_by_stride(access->strides, body->loops.rank, sorted);
    for (int index = 0; index < body->loops.rank; index++)
        if ((body->inner >> sorted[index] & 1) == is_inner && sorted[index] != vector_loop)
            order[count++] = sorted[index];
    if (vector_loop != BL_NO_VALUE && (body->inner >> vector_loop & 1) == is_inner)
        order[count++] = vector_loop;
    return count;
}

static void arrange_loops(bl_planner *planner, bl_loop_body *body, bl_nest *nest) {
    int lanes = native_lanes(planner->schedule->target, body);
    int vector_loop = BL_NO_VALUE;
    double least = body->loops.rank > 0 ? element_cost(body, body->loops.rank - 1, 1) : 0;
    for (int loop = 0; loop < body->loops.rank; loop++) {
        double cost = element_cost(body, loop, lanes);
        if (cost <= least && may_vectorize(body, loop)) {
            least = cost;
            vector_loop = loop;
        }
    }
    int group_loop = bl_loop_body_group_loop(planner->algebra, body);
    if (group_loop != BL_NO_VALUE)
        vector_loop = group_loop;
    int order[BL_MAX_RANK + 1] = {BL_NO_VALUE};
    nest->outer_rank = append_loops(body, false, vector_loop, order, 0);
    int tiled_loop = vector_loop == BL_NO_VALUE ? BL_NO_VALUE : find_tiled_loop(body, vector_loop, lanes);
    for (int index = 0; index < nest->outer_rank - 2; index++) {
        if (order[index] == tiled_loop) {
            order[index] = order[index + 1];
            order[index + 1] = tiled_loop;
        }
    }
    nest->outer_rank += nest->outer_rank == 0;
    nest->rank = append_loops(body, true, vector_loop, order, nest->outer_rank);
    bool is_inner = vector_loop != BL_NO_VALUE && (body->inner >> vector_loop & 1);
    nest->vector_loop = is_inner ? nest->rank - 1 : nest->outer_rank - 1;
    if (tiled_loop != BL_NO_VALUE && lanes > BL_MOST_LANES)
        lanes = BL_MOST_LANES;
    nest->lanes = vector_loop == BL_NO_VALUE ? 1 : fit_lanes(body, body->loops.sizes[vector_loop], lanes);
    if (vector_loop != BL_NO_VALUE && !is_inner)
        nest->lanes = widen_columns(body, body->loops.sizes[vector_loop], nest->lanes);
    if (group_loop != BL_NO_VALUE)
        nest->lanes = BL_GROUP_SIZE;
    if (nest->rank <= BL_MAX_RANK)
        bl_loop_body_permute(planner->algebra, body, order, nest->rank);
    else
        bl_fail(&planner->algebra->error, BL_UNSUPPORTED, "a reduction over %d axes has too many loops",
                BL_MAX_RANK);
}

static void count_passes(const bl_loop_body *body, bl_nest *nest) {
    for (int index = 0; index < body->value_count; index++) {
        const bl_value *value = &body->values[index];
        int needed = value->op == BL_OP_REDUCE ? value->pass : value->pass + 1;
        if ((value->op == BL_OP_REDUCE || (value->varies & body->inner)) && needed > nest->pass_count)
            nest->pass_count = needed;
    }
}

/* Marks what a pass computes. A costly value that an earlier pass computed is saved in scratch instead. */
static void mark_pass(bl_loop_body *body, bl_nest *nest, int pass, int *first_pass, const int *costs) {
    bool is_needed[BL_MAX_VALUES] = {false};
    for (int index = body->value_count - 1; index >= 0; index--) {
        bl_value *value = &body->values[index];
        bool is_root = value->op == BL_OP_REDUCE ? value->pass == pass + 1
                                                 : bl_value_has_effect(value) && pass == nest->pass_count - 1;
        if (!is_root && !(is_needed[index] && (value->varies >> (nest->rank - 1) & 1)))
            continue;
        if (first_pass[index] == 0)
            first_pass[index] = pass + 1;
        if (!is_root && first_pass[index] <= pass && costs[index] >= LEAST_KEPT_COST &&
            value->dtype != BL_BOOL) {
            if (value->kept == 0) {
                value->kept = (uint16_t)(nest->record_bytes + 1);
                nest->record_bytes += bl_dtype_table[value->dtype].bytes;
            }
            continue;
        }
        for (int position = 0; position < 3 && value->operands[position] != BL_NO_VALUE; position++)
            is_needed[value->operands[position]] = true;
    }
}

static void keep_costly_values(bl_planner *planner, bl_loop_body *body, bl_nest *nest) {
    if (inner_count(body) * 4 * (nest->vector_loop < nest->outer_rank ? nest->lanes : 1) > MOST_KEPT_BYTES)
        return;
    int costs[BL_MAX_VALUES], first_pass[BL_MAX_VALUES] = {0};
    for (int index = 0; index < body->value_count; index++) {
        const bl_value *value = &body->values[index];
        costs[index] = bl_op_cost(value->op, value->dtype);
        for (int position = 0; position < 3 && value->operands[position] != BL_NO_VALUE; position++)
            costs[index] += costs[value->operands[position]];
        if (costs[index] > LEAST_KEPT_COST || !(value->varies >> (nest->rank - 1) & 1))
            costs[index] = value->varies >> (nest->rank - 1) & 1 ? LEAST_KEPT_COST : 0;
    }
    for (int pass = 0; pass < nest->pass_count; pass++)
        mark_pass(body, nest, pass, first_pass, costs);
    const bl_size *bytes = bl_number(planner->algebra, (int64_t)nest->record_bytes * nest->lanes);
    for (int loop = nest->outer_rank; loop < nest->rank; loop++) {
        int lanes = loop == nest->vector_loop ? nest->lanes : 1;
        bytes =
            bl_times(planner->algebra, bytes, bl_blocks_of(planner->algebra, body->loops.sizes[loop], lanes));
    }
    planner->scratch_bytes = bytes;
}

static bool has_long_sums(const bl_loop_body *body, const bl_nest *nest) {
    bool has_sum = false;
    for (int index = 0; index < body->value_count; index++) {
        const bl_value *value = &body->values[index];
        has_sum |=
            value->op == BL_OP_REDUCE && value->combiner == BL_OP_ADD && bl_dtype_is_float(value->dtype);
    }
    bool is_long =
        inner_count(body) > LONGEST_PLAIN_SUM * (nest->vector_loop < nest->outer_rank ? 1 : nest->lanes);
    for (int loop = nest->outer_rank; loop < nest->rank; loop++)
        is_long |= !bl_size_is_constant(body->loops.sizes[loop]);
    return has_sum && is_long;
}

/* Short inner loops, such as those over a window, would spend more on looping than on their work. */
static int count_unrolled_loops(const bl_loop_body *body, const bl_nest *nest) {
    if (nest->has_long_sums || nest->vector_loop >= nest->outer_rank)
        return 0;
    int64_t cost = 1;
    for (int index = 0; index < body->value_count; index++) {
        const bl_value *value = &body->values[index];
        if (value->varies >> nest->outer_rank != 0 || value->op == BL_OP_REDUCE)
            cost += (int64_t)bl_op_cost(value->op, value->dtype) * nest->pass_count;
    }
    int count = 0;
    for (int loop = nest->rank - 1; loop >= nest->outer_rank; loop--, count++) {
        const bl_size *extent = body->loops.sizes[loop];
        if (!bl_size_is_constant(extent) || extent->value == 0 || extent->value > MOST_UNROLLED_COST / cost)
            break;
        cost *= extent->value;
    }
    return count;
}

/* Streams that step alike share an argument, and so a register. */
static bl_kernel_word plan_stride(bl_planner *planner, const bl_loop_body *body, const bl_nest *nest,
                                  int access, int loop) {
    const bl_size *stride = body->accesses[access].access.strides[loop];
    for (int earlier = 0; earlier < access; earlier++)
        if (body->accesses[earlier].access.strides[loop] == stride)
            return nest->streams[earlier].strides[loop];
    return bl_plan_size(planner, stride);
}

/* All the tiles of a nest have elements of one size: the widest of which a vector holds a row. */
static void plan_transposes(bl_planner *planner, const bl_loop_body *body, bl_nest *nest) {
    int bytes = planner->schedule->target->vector_bytes / nest->lanes * 2;
    bool has_tiles = false;
    while (!has_tiles && bytes > 2 && nest->lanes <= BL_MOST_LANES) {
        bytes /= 2;
        for (int index = 0; index < body->value_count; index++) {
            const bl_value *value = &body->values[index];
            if (bl_dtype_table[value->dtype].bytes == bytes &&
                suits_tiles(body, value, nest->vector_loop, nest->vector_loop - 1, nest->lanes)) {
                nest->is_transposed[value->access] = true;
                has_tiles = true;
            }
        }
    }
    /* A gather may share its stream with a load, and cannot have a tile. */
    for (int index = 0; index < body->value_count; index++)
        if (body->values[index].op == BL_OP_GATHER)
            nest->is_transposed[body->values[index].access] = false;
    if (has_tiles)
        nest->transpose = bl_plan_microkernel(planner, BL_MICROKERNEL_TRANSPOSE,
                                              bytes == 2   ? BL_INT16
                                              : bytes == 4 ? BL_FLOAT32
                                                           : BL_FLOAT64,
                                              (bl_microkernel){.mr = nest->lanes});
}

static bool loads_pairs(const bl_loop_body *body, const bl_nest *nest, int index) {
    const bl_value *value = &nest->values[index];
    return value->op == BL_OP_INPUT && value->constant.integer == 0 &&
           bl_size_is(body->accesses[value->access].access.strides[nest->vector_loop], 2);
}

/* The parts of complex numbers come from one whole load, where each would otherwise take a masked one. */
static void pair_loads(bl_algebra *algebra, const bl_loop_body *body, bl_nest *nest) {
    for (int first = 0; first < nest->value_count; first++) {
        for (int second = 0; second < nest->value_count && loads_pairs(body, nest, first); second++) {
            if (!loads_pairs(body, nest, second))
                continue;
            bl_buffer_view next = body->accesses[nest->values[first].access];
            const bl_buffer_view *other = &body->accesses[nest->values[second].access];
            next.access.offset = bl_plus(algebra, next.access.offset, algebra->one);
            if (next.buffer == other->buffer && bl_loop_body_same_access(body, &next.access, &other->access))
                nest->values[first].constant.integer = nest->values[second].constant.integer = first + 1;
        }
    }
}

/* Returns the work for one element. */
static int describe(bl_planner *planner, const bl_loop_body *body, bl_nest *nest) {
    bl_algebra *algebra = planner->algebra;
    const bl_size *extent = body->loops.sizes[nest->vector_loop];
    nest->has_tail = bl_exact_quotient(algebra, extent, bl_number(algebra, nest->lanes)) == NULL;
    for (int loop = 0; loop < nest->rank; loop++)
        nest->extents[loop] = loop < nest->rank - nest->unrolled_count
                                  ? bl_plan_size(planner, body->loops.sizes[loop])
                                  : (bl_kernel_word){.value = (int16_t)body->loops.sizes[loop]->value};
    for (int index = 0; index < body->access_count; index++) {
        const bl_buffer_view *layout = &body->accesses[index];
        nest->streams[index].base = layout->buffer != NULL ? bl_plan_address(planner, layout)
                                                           : bl_plan_size(planner, layout->access.offset);
        for (int loop = 0; loop < nest->rank; loop++)
            nest->streams[index].strides[loop] = plan_stride(planner, body, nest, index, loop);
    }
    plan_transposes(planner, body, nest);
    nest->value_count = body->value_count;
    double cost = 0;
    for (int index = 0; index < body->value_count; index++) {
        const bl_value *value = &body->values[index];
        nest->values[index] = *value;
        if (!(value->varies >> (nest->rank - 1) & 1) && value->op != BL_OP_REDUCE)
            continue;
        bool moves = bl_value_is_load(value) || bl_value_is_store(value);
        cost += moves ? MEMORY_COST + access_cost(body, value, nest->vector_loop, nest->lanes) / 2
                      : bl_op_cost(value->op, value->dtype) / 2.0;
    }
    pair_loads(algebra, body, nest);
    return 1 + (int)(cost * (nest->lanes < 16 ? 16.0 / nest->lanes : 1));
}

/* Loads that read each element of an input once. */
static int count_input_streams(const bl_loop_body *body) {
    int count = 0;
    for (int index = 0; index < body->value_count; index++) {
        const bl_value *value = &body->values[index];
        const bl_buffer *buffer = bl_value_is_load(value) ? body->accesses[value->access].buffer : NULL;
        count += buffer != NULL && buffer->producer == NULL &&
                 __builtin_popcount(value->varies) == body->loops.rank;
    }
    return count;
}

static int count_loaded_products(const bl_loop_body *body) {
    int count = 0;
    for (int index = 0; index < body->value_count; index++) {
        const bl_value *value = &body->values[index];
        const bl_stage *producer =
            bl_value_is_load(value) ? body->accesses[value->access].buffer->producer : NULL;
        count += producer != NULL && producer->kind == BL_STAGE_GEMM;
    }
    return count;
}

void bl_plan_loops(bl_planner *planner, bl_loop_body *body, bl_nest *nest) {
    bl_algebra *algebra = planner->algebra;
    planner->task_count = planner->work = algebra->zero;
    bl_loop_body_join_loops(algebra, body);
    find_dependences(body);
    arrange_loops(planner, body, nest);
    if (bl_algebra_has_failed(algebra))
        return;
    find_dependences(body);
    count_passes(body, nest);
    if (nest->pass_count > 1)
        keep_costly_values(planner, body, nest);
    nest->has_long_sums = has_long_sums(body, nest);
    nest->unrolled_count = count_unrolled_loops(body, nest);
    int cost = describe(planner, body, nest);
    if (planner->has_cold_inputs)
        cost += COLD_ELEMENT_WORK * count_input_streams(body);
    /* The gates of a recurrent layer are little arithmetic, on a product that all threads have just written.
     */
    if (planner->places != NULL)
        cost += REMOTE_ELEMENT_WORK * count_loaded_products(body);
    const bl_size *const *extents = body->loops.sizes;
    int last = nest->outer_rank - 1;
    planner->task_count = bl_product_of(algebra, extents, last);
    if (!nest->transpose.is_argument)
        planner->task_count =
            bl_times(algebra, planner->task_count,
                     bl_blocks_of(algebra, extents[last], last == nest->vector_loop ? nest->lanes : 1));
    planner->work = bl_scaled(algebra, bl_product_of(algebra, extents, nest->rank), cost);
}

/* A polynomial is one long chain, whose latency only a second vector can hide. */
static bool has_long_chain(const bl_loop_body *body) {
    for (int index = 0; index < body->value_count; index++) {
        const bl_value *value = &body->values[index];
        if (value->dtype == BL_FLOAT32 &&
            bl_op_cost(value->op, value->dtype) == bl_op_cost(BL_OP_EXP, BL_FLOAT32))
            return true;
    }
    return false;
}

bool bl_is_simple_epilogue(bl_planner *planner, bl_loop_body *body) {
    bl_loop_body_join_loops(planner->algebra, body);
    int cost = 0;
    for (int index = 0; index < body->value_count; index++)
        cost += bl_op_cost(body->values[index].op, body->values[index].dtype);
    bool is_simple =
        body->loops.rank == 2 && cost <= MOST_SIMPLE_EPILOGUE_COST && !bl_loop_body_has(body, BL_OP_GATHER);
    for (int index = 0; is_simple && index < body->access_count; index++) {
        const bl_size *stride = body->accesses[index].access.strides[1];
        is_simple = bl_size_is(stride, 0) || bl_size_is(stride, 1);
    }
    return is_simple;
}

int bl_plan_epilogue(bl_planner *planner, bl_loop_body *body, bl_dtype dtype, int panel_columns,
                     bl_nest *nest) {
    bl_loop_body_join_loops(planner->algebra, body);
    find_dependences(body);
    nest->rank = nest->outer_rank = body->loops.rank;
    nest->vector_loop = nest->rank - 1;
    nest->lanes = planner->schedule->target->vector_bytes / bl_dtype_table[dtype].bytes;
    if (has_long_chain(body) && panel_columns % (2 * nest->lanes) == 0 &&
        find_tiled_loop(body, nest->vector_loop, nest->lanes) == BL_NO_VALUE)
        nest->lanes *= 2;
    if (bl_loop_body_has(body, BL_OP_ROUND_GROUPS))
        nest->lanes = BL_GROUP_SIZE;
    return describe(planner, body, nest);
}
