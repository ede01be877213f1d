/* Random programs of views and writes are folded as they are built. Plain arrays say what they must give, at
 * the recorded sizes and at any others that the guards admit. */
#include <string.h>

#include "ir/graph/views.h"
#include "ir/passes/passes.h"
#include "runtime/reference/reference.h"
#include "tests/c/helpers/dice.h"
#include "tests/c/helpers/guards.h"
#include "tests/c/helpers/main.h"

enum { RANK = 3, STEPS = 12, MAX_ELEMENTS = 4096, SIDE = 4, POINTS = SIDE * SIDE };

typedef struct array {
    int64_t sizes[RANK];
    int32_t elements[MAX_ELEMENTS];
} array;

typedef enum action {
    PERMUTE,
    RESHAPE,
    SLICE,
    FLIP,
    BROADCAST,
    CONCATENATE,
    WRITE,
    WRITE_PERMUTED,
    NEGATE
} action;

typedef struct step {
    action what;
    int source, axis, order[RANK];
    const bl_size *start;
    int stride;
    bl_node *node;
} step;

typedef struct program {
    dice random;
    bl_shapes *shapes;
    bl_graph *graph;
    step steps[STEPS];
    bl_shape results[STEPS];
    int count;
} program;

static const bl_size *number(const program *state, int64_t value) {
    return bl_size_constant(state->shapes, value);
}

/* Chooses a slice of the source that is not empty, and returns its length. */
static const bl_size *choose_slice(program *state, step *next, const bl_size *size) {
    bl_shapes *shapes = state->shapes;
    const bl_size *starts[] = {number(state, 0), number(state, 1),
                               bl_size_subtract(shapes, size, number(state, 1)),
                               bl_size_floor_divide(shapes, size, number(state, 2))};
    next->start = starts[roll(&state->random, 0, 3)];
    if (!bl_shapes_decide(shapes, next->start, BL_LESS, size))
        next->start = starts[0];
    next->stride = roll(&state->random, 0, 3) == 0 ? 2 : 1;
    if (roll(&state->random, 0, 2) == 0)
        return number(state, 1);
    const bl_size *span =
        bl_size_add(shapes, bl_size_subtract(shapes, size, next->start), number(state, next->stride - 1));
    return bl_size_floor_divide(shapes, span, number(state, next->stride));
}

static bl_node *build_write(program *state, step *next, bl_node *base) {
    bl_shapes *shapes = state->shapes;
    bl_shape shape = base->shape;
    shape.sizes[next->axis] = choose_slice(state, next, shape.sizes[next->axis]);
    bl_access access = bl_access_dense(shapes, &base->shape);
    access.offset = bl_size_multiply(shapes, next->start, access.strides[next->axis]);
    access.strides[next->axis] =
        bl_size_multiply(shapes, access.strides[next->axis], number(state, next->stride));
    bl_node *value =
        bl_graph_unary(state->graph, BL_OP_NOT, bl_graph_view(state->graph, base, &shape, &access));
    state->results[state->count] = shape;
    if (next->what == WRITE)
        return bl_graph_update(state->graph, base, value, &access);
    bl_access permuted = access;
    for (int axis = 0; axis < RANK; axis++)
        permuted.strides[axis] = access.strides[next->order[axis]];
    return bl_graph_update(state->graph, base, bl_graph_permute(state->graph, value, next->order), &permuted);
}

static bl_node *build_step(program *state, step *next) {
    bl_graph *graph = state->graph;
    bl_node *source = state->steps[next->source].node;
    bl_shape shape = source->shape;
    const bl_size *size = shape.sizes[next->axis];
    switch (next->what) {
    case PERMUTE:
        return bl_graph_permute(graph, source, next->order);
    case RESHAPE:
        for (int axis = 0; axis < RANK; axis++)
            shape.sizes[axis] = source->shape.sizes[next->order[axis]];
        if (next->axis > 0 && roll(&state->random, 0, 1) == 0) {
            shape.sizes[0] = bl_size_multiply(state->shapes, shape.sizes[0], shape.sizes[next->axis]);
            shape.sizes[next->axis] = number(state, 1);
        }
        return bl_graph_reshape(graph, source, &shape);
    case SLICE:
        size = choose_slice(state, next, size);
        return bl_graph_slice(graph, source, next->axis, next->start, size, next->stride);
    case FLIP:
        next->start = bl_size_subtract(state->shapes, size, number(state, 1));
        next->stride = -1;
        return bl_graph_slice(graph, source, next->axis, next->start, size, -1);
    case BROADCAST:
        if (bl_size_is(size, 1))
            shape.sizes[next->axis] = number(state, 2);
        return bl_graph_broadcast(graph, source, &shape);
    case CONCATENATE:
        return bl_graph_concatenate(graph, (bl_node *[]){source, bl_graph_unary(graph, BL_OP_NOT, source)}, 2,
                                    next->axis);
    case NEGATE:
        return bl_graph_unary(graph, BL_OP_NEGATE, source);
    default:
        return build_write(state, next, source);
    }
}

static void build(program *state, bool is_symbolic) {
    bl_shape shape = {.rank = RANK};
    for (int axis = 0; axis < RANK; axis++) {
        int size = roll(&state->random, 2, 4);
        shape.sizes[axis] = is_symbolic && axis < 2
                                ? bl_shapes_new_symbol(state->shapes, size, (bl_range){1, SIDE})
                                : number(state, size);
    }
    state->results[0] = shape;
    state->steps[0].node = bl_graph_input(state->graph, BL_INT32, &shape);
    for (state->count = 1; state->count < STEPS; state->count++) {
        step *next = &state->steps[state->count];
        *next = (step){.what = (action)roll(&state->random, PERMUTE, NEGATE),
                       .source = state->count - roll(&state->random, 1, state->count > 1 ? 2 : 1),
                       .axis = roll(&state->random, 0, RANK - 1)};
        if (bl_size_range(state->shapes,
                          bl_shape_element_count(state->shapes, &state->steps[next->source].node->shape))
                .high > MAX_ELEMENTS / 2)
            next->source = 0;
        int turn = roll(&state->random, 1, 2);
        for (int axis = 0; axis < RANK; axis++)
            next->order[axis] = (next->axis + axis * turn) % RANK;
        next->node = build_step(state, next);
        ck_assert_msg(next->node != NULL, "%s", state->graph->error.message);
        if (next->what != WRITE && next->what != WRITE_PERMUTED)
            state->results[state->count] = next->node->shape;
    }
    for (int index = 0; index < STEPS; index++)
        bl_graph_add_output(state->graph, state->steps[index].node);
}

static int64_t value_of(const bl_size *size, const int64_t *symbols) {
    int64_t value = 0;
    if (size != NULL && !bl_size_evaluate(size, symbols, &value))
        ck_abort_msg("a size overflows");
    return value;
}

static int32_t *element_at(array *values, const int64_t *index) {
    return &values->elements[(index[0] * values->sizes[1] + index[1]) * values->sizes[2] + index[2]];
}

/* `shape` is the result's, or for a write that of the elements written. */
static void perform(const step *next, const bl_shape *shape, const int64_t *symbols, array *source,
                    array *result) {
    int64_t sizes[RANK];
    for (int axis = 0; axis < RANK; axis++)
        sizes[axis] = value_of(shape->sizes[axis], symbols);
    bool writes = next->what == WRITE || next->what == WRITE_PERMUTED;
    *result = *source;
    if (!writes)
        memcpy(result->sizes, sizes, sizeof sizes);
    for (int64_t position = 0; next->what != RESHAPE && position < sizes[0] * sizes[1] * sizes[2];
         position++) {
        int64_t index[RANK] = {position / sizes[2] / sizes[1], position / sizes[2] % sizes[1],
                               position % sizes[2]};
        int64_t from[RANK];
        for (int axis = 0; axis < RANK; axis++)
            from[next->what == PERMUTE ? next->order[axis] : axis] = index[axis];
        bool inverts = writes || (next->what == CONCATENATE && from[next->axis] >= source->sizes[next->axis]);
        if (next->start != NULL)
            from[next->axis] = value_of(next->start, symbols) + from[next->axis] * next->stride;
        else
            from[next->axis] %= source->sizes[next->axis];
        int32_t element = *element_at(source, from);
        *element_at(result, writes ? from : index) = inverts                ? ~element
                                                     : next->what == NEGATE ? -element
                                                                            : element;
    }
}

static void compare(const program *state, const int64_t *symbols, int seed) {
    static array expected[STEPS];
    static int32_t actual[STEPS][MAX_ELEMENTS];
    void *outputs[STEPS];
    for (int axis = 0; axis < RANK; axis++)
        expected[0].sizes[axis] = value_of(state->results[0].sizes[axis], symbols);
    for (int index = 0; index < SIDE * SIDE * SIDE; index++)
        expected[0].elements[index] = 100 * index + 50;
    for (int index = 0; index < STEPS; index++)
        outputs[index] = actual[index];
    bl_run run = {.symbols = symbols, .inputs = (void *[]){expected[0].elements}, .outputs = outputs};
    bl_error error;
    if (bl_reference_run(state->graph, &run, &error) != BL_OK)
        ck_abort_msg("seed %d: %s", seed, error.message);
    for (int index = 1; index < STEPS; index++) {
        const step *next = &state->steps[index];
        perform(next, &state->results[index], symbols, &expected[next->source], &expected[index]);
        const int64_t *sizes = expected[index].sizes;
        if (memcmp(actual[index], expected[index].elements, (size_t)(sizes[0] * sizes[1] * sizes[2]) * 4) !=
            0)
            ck_abort_msg("seed %d: step %d differs at sizes %d, %d", seed, index, (int)symbols[0],
                         (int)symbols[1]);
    }
}

START_TEST(folded_views_keep_their_elements) {
    int admitted = 0;
    for (int seed = 0; seed < scaled(600); seed++) {
        program state = {.random = {(uint64_t)seed}, .shapes = bl_shapes_create(true)};
        state.graph = bl_graph_create(state.shapes);
        build(&state, _i == 1);
        bl_error error;
        ck_assert_msg(bl_graph_verify(state.graph, "building", &error) == BL_OK &&
                          bl_graph_optimize(state.graph, &error) == BL_OK &&
                          bl_graph_verify(state.graph, "optimizing", &error) == BL_OK &&
                          bl_shapes_verify(state.shapes, &error) == BL_OK,
                      "seed %d: %s", seed, error.message);
        for (int point = 0; point < (_i == 1 ? POINTS : 1); point++) {
            int64_t symbols[] = {1 + point / SIDE, 1 + point % SIDE};
            if (guards_hold(state.shapes, symbols)) {
                compare(&state, symbols, seed);
                admitted++;
            }
        }
        bl_graph_destroy(state.graph);
        bl_shapes_release(state.shapes);
    }
    /* Folds must not pay for themselves with guards that admit little but the recorded sizes. */
    ck_assert_int_ge(admitted, (intmax_t)scaled(600) * (_i == 1 ? POINTS / 2 : 1));
}

Suite *test_suite(void) {
    Suite *suite = suite_create("views");
    TCase *tests = tcase_create("views");
    tcase_add_loop_test(tests, folded_views_keep_their_elements, 0, 2);
    suite_add_tcase(suite, tests);
    return suite;
}
