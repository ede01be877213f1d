/* Random graphs, as kernels against the reference evaluator. The data are small whole numbers, so most
 * results must match exactly. Each value carries a bound on its magnitude and on its rounding error. */
#include <math.h>

#include "ir/graph/builder.h"
#include "ir/graph/scalar.h"
#include "ir/graph/views.h"
#include "tests/c/helpers/main.h"
#include "tests/c/helpers/oracle.h"

enum { MOST_VALUES = 64, MOST_RANK = 5, MOST_ELEMENTS = 12000, LARGEST_MAGNITUDE = 100000 };

typedef struct value {
    bl_node *node;
    double bound, error;
} value;

typedef struct generator {
    dice source;
    bl_graph *graph;
    bl_shapes *shapes;
    const bl_size *sizes[6];
    value values[MOST_VALUES];
    int count;
    value written[2]; /* Inputs, after the updates so far. */
} generator;

static int pick(generator *state, int low, int high) {
    return roll(&state->source, low, high);
}

static const bl_size *number(generator *state, int64_t constant) {
    return bl_size_constant(state->shapes, constant);
}

static const bl_size *any_size(generator *state) {
    return state->sizes[pick(state, 0, (int)BL_COUNT_OF(state->sizes) - 1)];
}

static const bl_size *count_of(generator *state, const bl_node *node) {
    return bl_shape_element_count(state->shapes, &node->shape);
}

static bool fits(generator *state, const bl_shape *shape) {
    return shape->rank <= MOST_RANK && bl_shape_element_count(state->shapes, shape)->hint <= MOST_ELEMENTS;
}

static bool has_at_least(generator *state, const bl_size *size, int least) {
    return bl_shapes_decide(state->shapes, number(state, least), BL_LESS_EQUAL, size);
}

static bool is_half(bl_dtype dtype) {
    return dtype == BL_FLOAT16 || dtype == BL_BFLOAT16;
}

static void shuffle(generator *state, int *order, int rank) {
    for (int index = 0; index < rank; index++) {
        int other = pick(state, 0, index);
        order[index] = index;
        order[index] = order[other];
        order[other] = index;
    }
}

/* Half of them lie in some other order. */
static value new_input(generator *state, bl_dtype dtype, const bl_shape *shape) {
    int order[BL_MAX_RANK];
    shuffle(state, order, shape->rank);
    if (pick(state, 0, 1) == 0)
        return (value){bl_graph_input(state->graph, dtype, shape), 3, 0};
    bl_shape stored = {.rank = shape->rank};
    for (int axis = 0; axis < shape->rank; axis++)
        stored.sizes[order[axis]] = shape->sizes[axis];
    return (value){bl_graph_permute(state->graph, bl_graph_input(state->graph, dtype, &stored), order), 3, 0};
}

static value any_value(generator *state) {
    return state->values[pick(state, 0, 2) > 0 ? state->count - 1 : pick(state, 0, state->count - 1)];
}

static value cast(generator *state, value from, bl_dtype dtype) {
    if (from.node->dtype == dtype)
        return from;
    if (from.error > 0 && dtype != BL_FLOAT32 && dtype != BL_FLOAT64)
        return new_input(state, dtype, &from.node->shape);
    double bound = dtype == BL_UINT8 ? 255 : from.bound * 1.01;
    if (dtype == BL_FLOAT16 && from.bound > 60000)
        return new_input(state, dtype, &from.node->shape);
    return (value){bl_graph_cast(state->graph, from.node, dtype), bound,
                   from.error > 0 ? from.error + 1e-6 * bound : 0};
}

/* An earlier value that broadcasts to the shape, or else a new input. */
static value value_like(generator *state, bl_dtype dtype, const bl_shape *shape) {
    for (int attempt = 0; attempt < 6; attempt++) {
        value other = state->values[pick(state, 0, state->count - 1)];
        bool agrees = other.node->shape.rank == shape->rank;
        for (int axis = 0; agrees && axis < shape->rank; axis++)
            agrees = other.node->shape.sizes[axis] == shape->sizes[axis] ||
                     bl_size_is(other.node->shape.sizes[axis], 1);
        if (agrees) {
            other = cast(state, other, dtype);
            other.node = bl_graph_broadcast(state->graph, other.node, shape);
            return other;
        }
    }
    bl_shape smaller = *shape;
    for (int axis = 0; axis < shape->rank; axis++)
        if (pick(state, 0, 4) == 0)
            smaller.sizes[axis] = number(state, 1);
    value fresh = new_input(state, dtype, &smaller);
    fresh.node = bl_graph_broadcast(state->graph, fresh.node, shape);
    return fresh;
}

static value arithmetic_value(generator *state) {
    value operand = any_value(state);
    return is_half(operand.node->dtype) || operand.node->dtype == BL_BOOL ? cast(state, operand, BL_FLOAT32)
                                                                          : operand;
}

static value real_value(generator *state) {
    value operand = any_value(state);
    return operand.node->dtype == BL_FLOAT64 ? operand : cast(state, operand, BL_FLOAT32);
}

static value rounded(value result) {
    result.error += result.error > 0 ? 1e-6 * result.bound : 0;
    return result;
}

static value make_binary(generator *state) {
    static const bl_op ops[] = {BL_OP_ADD, BL_OP_SUBTRACT, BL_OP_MULTIPLY, BL_OP_MAXIMUM, BL_OP_MINIMUM};
    value left = arithmetic_value(state);
    value right = value_like(state, left.node->dtype, &left.node->shape);
    bl_op op = ops[pick(state, 0, 4)];
    bl_node *node = bl_graph_binary(state->graph, op, left.node, right.node);
    if (op == BL_OP_MULTIPLY)
        return rounded(
            (value){node, left.bound * right.bound, left.error * right.bound + right.error * left.bound});
    return rounded((value){node, left.bound + right.bound, left.error + right.error});
}

static value make_select(generator *state) {
    value left = any_value(state);
    const bl_shape *shape = &left.node->shape;
    value right = value_like(state, left.node->dtype, shape);
    bl_node *positions =
        bl_graph_reshape(state->graph, bl_graph_iota(state->graph, count_of(state, left.node)), shape);
    bl_node *low_bits =
        bl_graph_binary(state->graph, BL_OP_AND, positions, bl_graph_integer(state->graph, BL_INT64, 3));
    bl_node *condition =
        bl_graph_binary(state->graph, BL_OP_LESS, low_bits, value_like(state, BL_INT64, shape).node);
    return (value){bl_graph_ternary(state->graph, BL_OP_SELECT, condition, left.node, right.node),
                   fmax(left.bound, right.bound), fmax(left.error, right.error)};
}

static value make_cast(generator *state) {
    return cast(state, any_value(state), (bl_dtype)pick(state, 0, BL_DTYPE_COUNT - 1));
}

static value make_tanh(generator *state) {
    value operand = real_value(state);
    return (value){bl_graph_unary(state->graph, BL_OP_TANH, operand.node), 1, operand.error + 1e-6};
}

/* Slices, steps, flips and permutes a shape. No two indices meet. */
static bl_access choose_region(generator *state, bl_shape *shape) {
    bl_shapes *shapes = state->shapes;
    bl_access access = bl_access_dense(shapes, shape);
    for (int axis = 0; axis < shape->rank; axis++) {
        const bl_size **size = &shape->sizes[axis], **stride = &access.strides[axis];
        int choice = pick(state, 0, 7);
        if (choice > 3 || !has_at_least(state, *size, 2))
            continue;
        const bl_size *shorter = bl_size_subtract(shapes, *size, number(state, 1));
        if (choice == 0)
            access.offset = bl_size_add(shapes, access.offset, *stride);
        if (choice == 1)
            access.offset = bl_size_add(shapes, access.offset, bl_size_multiply(shapes, shorter, *stride));
        int step = choice == 1 ? -1 : 1;
        if (choice == 2)
            step = has_at_least(state, *size, 5) ? pick(state, 2, 5) : 2;
        if (choice != 1)
            *size = choice == 2 ? bl_size_floor_divide(shapes, *size, number(state, step)) : shorter;
        *stride = bl_size_multiply(shapes, *stride, number(state, step));
    }
    int order[BL_MAX_RANK];
    shuffle(state, order, shape->rank);
    bl_shape whole = *shape;
    bl_access unpermuted = access;
    bool permutes = pick(state, 0, 2) == 0;
    for (int axis = 0; permutes && axis < shape->rank; axis++) {
        shape->sizes[axis] = whole.sizes[order[axis]];
        access.strides[axis] = unpermuted.strides[order[axis]];
    }
    return access;
}

static value make_view(generator *state) {
    value result = any_value(state);
    bl_shape shape = result.node->shape;
    bl_access access = choose_region(state, &shape);
    result.node = bl_graph_view(state->graph, result.node, &shape, &access);
    return result;
}

/* Shuffles the sizes and joins two, or splits one. */
static value make_reshape(generator *state) {
    value result = any_value(state);
    bl_shape shape = result.node->shape;
    int order[BL_MAX_RANK];
    shuffle(state, order, shape.rank);
    bool shuffles = pick(state, 0, 3) == 0;
    for (int axis = 0; shuffles && axis < shape.rank; axis++)
        shape.sizes[axis] = result.node->shape.sizes[order[axis]];
    int axis = pick(state, 0, shape.rank - 1);
    const bl_size *size = shape.sizes[axis];
    if (bl_size_is_constant(size) && size->value % 2 == 0 && pick(state, 0, 1) == 0) {
        memmove((void *)&shape.sizes[axis + 1], (const void *)&shape.sizes[axis],
                (shape.rank++ - axis) * sizeof(const bl_size *));
        shape.sizes[axis] = number(state, 2);
        shape.sizes[axis + 1] = number(state, size->value / 2);
    } else if (axis + 1 < shape.rank) {
        shape.sizes[axis + 1] = bl_size_multiply(state->shapes, size, shape.sizes[axis + 1]);
        memmove((void *)&shape.sizes[axis], (const void *)&shape.sizes[axis + 1],
                (--shape.rank - axis) * sizeof(const bl_size *));
    }
    result.node = bl_graph_reshape(state->graph, result.node, &shape);
    return result;
}

static value make_reduction(generator *state) {
    value result = arithmetic_value(state);
    const bl_shape *shape = &result.node->shape;
    bool scans = pick(state, 0, 4) == 0;
    int first = pick(state, 0, 1) == 0 ? shape->rank - 1 : pick(state, 0, shape->rank - 1);
    unsigned axes =
        1U << first | (scans || pick(state, 0, 2) > 0 ? 0 : (unsigned)pick(state, 0, (1 << shape->rank) - 1));
    bl_op combiner = pick(state, 0, 2) == 0 ? BL_OP_MAXIMUM : BL_OP_ADD;
    for (int axis = 0; axis < shape->rank; axis++) {
        double length = 2.0 * (double)shape->sizes[axis]->hint + 1;
        if ((axes >> axis & 1) && combiner == BL_OP_ADD)
            result = rounded((value){result.node, result.bound * length, result.error * length});
        else if ((axes >> axis & 1) && !has_at_least(state, shape->sizes[axis], 1))
            return result;
    }
    bl_node *operand = result.node;
    result.node = scans ? bl_graph_scan(state->graph, operand, combiner, first)
                        : bl_graph_reduce(state->graph, operand, combiner, axes);
    if (pick(state, 0, 1) == 0)
        return rounded((value){bl_graph_binary(state->graph, BL_OP_SUBTRACT, operand, result.node),
                               2 * result.bound, 2 * result.error});
    return result;
}

static value make_concatenation(generator *state) {
    value first = any_value(state);
    bl_shape shape = first.node->shape;
    int axis = pick(state, 0, shape.rank - 1);
    if (pick(state, 0, 1) == 0) {
        const bl_size *before[BL_MAX_RANK], *after[BL_MAX_RANK];
        for (int index = 0; index < shape.rank; index++) {
            before[index] = number(state, pick(state, 0, 1));
            after[index] = number(state, index == axis);
        }
        first.node = bl_graph_pad(state->graph, first.node, before, after,
                                  bl_graph_integer(state->graph, first.node->dtype, 1));
        return first;
    }
    value second = value_like(state, first.node->dtype, &shape);
    return (value){bl_graph_concatenate(state->graph, (bl_node *[]){first.node, second.node}, 2, axis),
                   fmax(first.bound, second.bound), fmax(first.error, second.error)};
}

/* Positions along one axis, from data. The access has no stride there. */
static bl_node *choose_displacement(generator *state, const bl_shape *source, bl_shape *shape,
                                    bl_access *access) {
    bl_graph *graph = state->graph;
    int axis = pick(state, 0, source->rank - 1);
    if (!has_at_least(state, source->sizes[axis], 1))
        return NULL;
    *shape = *source;
    *access = bl_access_dense(state->shapes, source);
    shape->sizes[axis] = any_size(state);
    bl_shape indexed = *shape;
    for (int other = 0; other < shape->rank; other++)
        if (other != axis && pick(state, 0, 2) > 0)
            indexed.sizes[other] = number(state, 1);
    bl_node *indices = bl_graph_unary(graph, BL_OP_ABS, value_like(state, BL_INT64, &indexed).node);
    indices = bl_graph_binary(graph, BL_OP_REMAINDER, indices, bl_graph_size(graph, source->sizes[axis]));
    indices = bl_graph_binary(graph, BL_OP_MULTIPLY, indices, bl_graph_size(graph, access->strides[axis]));
    access->strides[axis] = number(state, 0);
    return fits(state, shape) ? bl_graph_broadcast(graph, indices, shape) : NULL;
}

static value make_gather(generator *state) {
    value result = any_value(state);
    bl_shape shape;
    bl_access access;
    bl_node *displacement = choose_displacement(state, &result.node->shape, &shape, &access);
    if (displacement != NULL)
        result.node = bl_graph_gather(state->graph, result.node, displacement, &access);
    return result;
}

static value scatter_into(generator *state, value base) {
    bl_shape shape;
    bl_access access;
    bl_node *displacement = choose_displacement(state, &base.node->shape, &shape, &access);
    if (displacement == NULL)
        return base;
    value added = value_like(state, base.node->dtype, &shape);
    bool adds = bl_op_accepts(BL_OP_ADD, base.node->dtype) && pick(state, 0, 1) == 0;
    double times = adds ? 140 : 1;
    return rounded((value){bl_graph_scatter(state->graph, base.node, added.node, displacement, &access,
                                            adds ? BL_OP_ADD : BL_OVERWRITE),
                           base.bound + times * added.bound, base.error + times * added.error});
}

/* The value often reads the region that it overwrites, or one that overlaps it. */
static value update_part(generator *state, value base) {
    if (pick(state, 0, 3) == 0)
        return scatter_into(state, base);
    bl_shape shape = base.node->shape;
    bl_access access = choose_region(state, &shape);
    value part = value_like(state, base.node->dtype, &shape);
    if (bl_op_accepts(BL_OP_ADD, base.node->dtype) && pick(state, 0, 2) > 0) {
        bl_access read = pick(state, 0, 1) == 0 ? access : bl_access_dense(state->shapes, &shape);
        part.node = bl_graph_binary(state->graph, BL_OP_ADD,
                                    bl_graph_view(state->graph, base.node, &shape, &read), part.node);
    }
    bl_node *written = pick(state, 0, 2) == 0
                           ? bl_graph_masked_update(state->graph, base.node, part.node,
                                                    value_like(state, BL_BOOL, &shape).node, &access)
                           : bl_graph_update(state->graph, base.node, part.node, &access);
    return rounded((value){written, base.bound + part.bound, base.error + part.error});
}

static value make_update(generator *state) {
    return update_part(state, any_value(state));
}

static value make_write(generator *state) {
    value *input = &state->written[pick(state, 0, 1)];
    value updated = update_part(state, *input);
    if (updated.bound < LARGEST_MAGNITUDE)
        *input = updated;
    return *input;
}

static bl_status copy_first_byte(void *context, int call, void *const *operands, void *const *results,
                                 int result_count, bl_error *error) {
    (void)context;
    if (call % 8 == 0)
        return bl_fail(error, BL_HOST_CALL_FAILED, "as asked");
    if (result_count > 1 && results[1] != NULL)
        *(int8_t *)results[1] = (int8_t)(*(const int64_t *)operands[0] % 4);
    return BL_OK;
}

static value make_effect(generator *state) {
    bl_graph *graph = state->graph;
    value operand = cast(state, any_value(state), BL_INT64);
    if (pick(state, 0, 1) == 0) {
        bl_node *limit =
            bl_graph_integer(graph, BL_INT64, pick(state, 0, 4) == 0 ? 3 : 10 * LARGEST_MAGNITUDE);
        bl_graph_require(graph, bl_graph_binary(graph, BL_OP_LESS, operand.node, limit), "too large");
        return operand;
    }
    bl_node *sum = bl_graph_reduce(graph, operand.node, BL_OP_ADD, (1U << operand.node->shape.rank) - 1);
    bl_shape single = {1, {number(state, 1)}};
    return (value){
        bl_graph_host_result(graph, bl_graph_host(graph, pick(state, 1, 8), &sum, 1), 1, BL_INT8, &single), 3,
        0};
}

static value product_of(bl_node *node, value left, value right, double length) {
    return rounded((value){node, left.bound * right.bound * length,
                           (left.error * right.bound + right.error * left.bound) * length});
}

static value make_matmul(generator *state) {
    value left = real_value(state);
    bl_shape shape = left.node->shape;
    if (shape.rank < 2)
        return left;
    const bl_size *depth = shape.sizes[shape.rank - 1];
    shape.sizes[shape.rank - 2] = depth;
    shape.sizes[shape.rank - 1] = any_size(state);
    if (!fits(state, &shape))
        return left;
    value right = value_like(state, left.node->dtype, &shape);
    return product_of(bl_graph_matmul(state->graph, left.node, right.node), left, right,
                      2.0 * (double)depth->hint);
}

static value make_convolution(generator *state) {
    value image = real_value(state);
    bl_shape shape = image.node->shape;
    if (shape.rank < 3)
        return image;
    bl_window window = {.groups = 1};
    if (bl_size_is_constant(shape.sizes[1]) && shape.sizes[1]->value > 0 && pick(state, 0, 1) == 0)
        window.groups = shape.sizes[1]->value % 2 == 0 ? 2 : shape.sizes[1]->value;
    shape.sizes[0] = number(state, window.groups * (pick(state, 0, 3) == 0 ? 1 : pick(state, 2, 20)));
    shape.sizes[1] = bl_size_floor_divide(state->shapes, shape.sizes[1], number(state, window.groups));
    for (int axis = 0; axis < shape.rank - 2; axis++) {
        window.strides[axis] = pick(state, 1, 2);
        window.dilations[axis] = pick(state, 1, 2);
        window.padding[axis] = pick(state, 0, 2);
        int taps = pick(state, 1, 3);
        if (!has_at_least(state, shape.sizes[axis + 2], (int)((taps - 1) * window.dilations[axis] + 1)))
            return image;
        shape.sizes[axis + 2] = number(state, taps);
    }
    if (!fits(state, &shape))
        return image;
    value filters = new_input(state, image.node->dtype, &shape);
    return product_of(bl_graph_convolution(state->graph, image.node, filters.node, &window), image, filters,
                      54.0 * (double)shape.sizes[1]->hint);
}

static value make_attention(generator *state) {
    value query = real_value(state);
    bl_dtype dtype = query.node->dtype;
    bl_shape keys = query.node->shape;
    int last = keys.rank - 1;
    if (last < 1 || query.bound > 20 || query.error > 0)
        return query;
    keys.sizes[last - 1] = any_size(state);
    bl_shape values = keys, scores = query.node->shape;
    values.sizes[last] = any_size(state);
    scores.sizes[last] = keys.sizes[last - 1];
    if (!fits(state, &keys) || !fits(state, &values) || !fits(state, &scores))
        return query;
    value weighed = value_like(state, dtype, &values);
    bl_node *mask = NULL;
    if (pick(state, 0, 1) == 0)
        mask = bl_graph_ternary(state->graph, BL_OP_SELECT, value_like(state, BL_BOOL, &scores).node,
                                bl_graph_real(state->graph, dtype, 1),
                                bl_graph_real(state->graph, dtype, -INFINITY));
    bl_node *key = new_input(state, dtype, &keys).node;
    return (value){bl_graph_attention(state->graph, query.node, key, weighed.node,
                                      bl_graph_real(state->graph, dtype, 0.125), mask, pick(state, 0, 1)),
                   weighed.bound, weighed.error + 2e-5 * weighed.bound};
}

static void choose_sizes(generator *state, trial *test) {
    static const int usual[] = {1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 17, 31, 32, 33, 64, 70};
    int symbol_count = pick(state, 0, 1) * pick(state, 1, 3);
    for (int index = 0; index < (int)BL_COUNT_OF(state->sizes); index++) {
        int hint = usual[pick(state, index < symbol_count, index % 2 == 0 ? 15 : 7)];
        test->hints[index] = hint;
        state->sizes[index] =
            index < symbol_count
                ? bl_shapes_new_symbol(state->shapes, hint, (bl_range){pick(state, 0, 2), INT64_MAX})
                : number(state, hint);
    }
}

static void try_seed(uint64_t seed, const char *target) {
    static value (*const makers[])(generator *) = {
        make_binary, make_binary,      make_binary,   make_select,    make_cast,      make_tanh,
        make_view,   make_view,        make_reshape,  make_reduction, make_reduction, make_concatenation,
        make_gather, make_update,      make_write,    make_write,     make_effect,    make_matmul,
        make_matmul, make_convolution, make_attention};
    generator state = {.source = {seed}, .graph = new_graph()};
    trial test = {.graph = state.graph, .target = target, .seed = seed, .host_call = copy_first_byte};
    state.shapes = state.graph->shapes;
    choose_sizes(&state, &test);
    bl_node *inputs[2];
    for (int index = 0; index < 2; index++) {
        bl_shape shape;
        do {
            shape.rank = pick(&state, 1, 4);
            for (int axis = 0; axis < shape.rank; axis++)
                shape.sizes[axis] = any_size(&state);
        } while (!fits(&state, &shape));
        bl_dtype dtype = pick(&state, 0, 1) == 0 ? BL_FLOAT32 : (bl_dtype)pick(&state, 0, BL_DTYPE_COUNT - 1);
        inputs[index] = bl_graph_input(state.graph, dtype, &shape);
        state.values[state.count++] = state.written[index] = (value){inputs[index], 3, 0};
    }
    for (int steps = pick(&state, 2, 16); steps > 0 && state.graph->error.status == BL_OK; steps--) {
        value made = makers[pick(&state, 0, (int)BL_COUNT_OF(makers) - 1)](&state);
        if (made.node != NULL && made.bound < LARGEST_MAGNITUDE && fits(&state, &made.node->shape)) {
            made.bound = made.node->dtype == BL_UINT8 ? 255 : made.bound;
            state.values[state.count++] = made;
        }
    }
    int results = 0;
    for (int index = 0; index < state.count; index++) {
        if (index == state.count - 1 || pick(&state, 0, 4) == 0) {
            bl_graph_add_output(state.graph, state.values[index].node);
            test.tolerances[results++] = state.values[index].error;
        }
    }
    for (int index = 0; index < 2; index++) {
        size_t before = state.graph->write_backs.count;
        bl_graph_add_write_back(state.graph, inputs[index], state.written[index].node);
        if (state.graph->write_backs.count > before)
            test.tolerances[results++] = state.written[index].error;
    }
    test.frozen_inputs = pick(&state, 0, 2) == 0 ? (uint64_t)pick(&state, 1, 3) : 0;
    compare_with_reference(&test);
}

static const char *const targets[] = {"avx512", "avx2", "sse4", "neon"};

/* BRUSHLESS_TEST_SEED runs one seed alone. */
START_TEST(kernels_match_the_reference) {
    const char *only = getenv("BRUSHLESS_TEST_SEED");
    for (int index = 0; can_run(targets[_i]) && index < (only != NULL ? 1 : scaled(_i == 2 ? 60 : 200));
         index++)
        try_seed(only != NULL ? strtoull(only, NULL, 10) : (uint64_t)(_i + 1) * 1000000 + index, targets[_i]);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("random graphs");
    TCase *cases = tcase_create("random graphs");
    tcase_add_loop_test(cases, kernels_match_the_reference, 0, (int)BL_COUNT_OF(targets));
    suite_add_tcase(suite, cases);
    return suite;
}
