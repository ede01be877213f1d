/* Shapes that random graphs are too small to reach, and the promises about fusion and memory. */
#include <math.h>
#include <pthread.h>

#include "ir/graph/scalar.h"
#include "ir/graph/views.h"
#include "runtime/workspace.h"
#include "tests/c/helpers/main.h"
#include "tests/c/helpers/oracle.h"

static const char *const targets[] = {"avx512", "avx2", "sse4", "neon"};

static bl_node *floats(bl_graph *graph, bl_shape shape) {
    return input_of(graph, BL_FLOAT32, shape);
}

static bl_node *real(bl_graph *graph, double value) {
    return bl_graph_real(graph, BL_FLOAT32, value);
}

static bl_node *add(bl_graph *graph, bl_node *left, bl_node *right) {
    return bl_graph_binary(graph, BL_OP_ADD, left, right);
}

static bl_node *multiply(bl_graph *graph, bl_node *left, bl_node *right) {
    return bl_graph_binary(graph, BL_OP_MULTIPLY, left, right);
}

static bl_node *transposed(bl_graph *graph, bl_node *matrix) {
    return bl_graph_permute(graph, matrix, (int[]){1, 0});
}

static bl_node *rows_of(bl_graph *graph, bl_node *node, int64_t first, int64_t count) {
    return bl_graph_slice(graph, node, 0, bl_size_constant(graph->shapes, first),
                          bl_size_constant(graph->shapes, count), 1);
}

static bl_node *known(bl_graph *graph, bl_dtype dtype, bl_shape shape) {
    int64_t count = bl_shape_element_count(graph->shapes, &shape)->value;
    void *data = bl_arena_allocate(&graph->arena, count * bl_dtype_table[dtype].bytes);
    dice source = {count};
    for (int64_t index = 0; index < count; index++)
        bl_scalar_store(dtype, data, index, (bl_scalar){.real = roll(&source, -2, 2)});
    return bl_graph_data(graph, dtype, &shape, data);
}

static trial check(bl_graph *graph, bl_node *output, const char *target, double tolerance) {
    trial test = {.graph = graph, .target = target, .tolerances = {tolerance}};
    if (output != NULL)
        bl_graph_add_output(graph, output);
    for (int index = 0; index < bl_shapes_symbol_count(graph->shapes); index++)
        test.hints[index] = 21;
    compare_with_reference(&test);
    return test;
}

static const bl_size *symbol(bl_graph *graph) {
    return bl_shapes_new_symbol(graph->shapes, 21, (bl_range){0, INT64_MAX});
}

enum { TRANSPOSED = 1, KNOWN = 2, HALVES = 4, DOUBLES = 8, ALL_HALVES = 16 };

START_TEST(products_cross_every_block) {
    /* No rows stands for a symbol. */
    static const int cases[][4] = {
        {1, 260, 300, 0},
        {3, 132, 4200, 0},
        {1, 259, 301, TRANSPOSED},
        {4, 256, 270, TRANSPOSED},
        {6, 301, 200, 0},
        {7, 300, 130, TRANSPOSED},
        {300, 170, 70, 0},
        {520, 33, 50, TRANSPOSED},
        {0, 600, 129, TRANSPOSED},
        {0, 40, 1100, 0},
        {2, 290, 200, KNOWN},
        {33, 70, 90, KNOWN | TRANSPOSED},
        {20, 200, 75, HALVES | TRANSPOSED},
        {2, 260, 300, HALVES},
        {13, 330, 77, DOUBLES | TRANSPOSED},
        {2, 100, 19, DOUBLES | TRANSPOSED},
        {9, 50, 20, DOUBLES | KNOWN},
        {19, 600, 70, ALL_HALVES | TRANSPOSED},
        {0, 64, 130, ALL_HALVES | TRANSPOSED},
        {19, 61, 70, ALL_HALVES | TRANSPOSED},
        {19, 62, 70, ALL_HALVES},
    };
    for (size_t index = 0; can_run(targets[_i]) && index < BL_COUNT_OF(cases); index++) {
        int depth = cases[index][1], columns = cases[index][2], form = cases[index][3];
        bl_graph *graph = new_graph();
        bl_dtype dtype = form & DOUBLES ? BL_FLOAT64 : BL_FLOAT32;
        bl_dtype stored = form & (HALVES | ALL_HALVES) ? BL_BFLOAT16 : dtype;
        bl_shape left = SHAPE(graph, cases[index][0], depth);
        bl_shape right = form & TRANSPOSED ? SHAPE(graph, columns, depth) : SHAPE(graph, depth, columns);
        if (cases[index][0] == 0)
            left.sizes[0] = symbol(graph);
        bl_node *weights = form & KNOWN ? known(graph, stored, right) : input_of(graph, stored, right);
        weights = bl_graph_cast(graph, form & TRANSPOSED ? transposed(graph, weights) : weights, dtype);
        bl_node *product = bl_graph_matmul(
            graph, bl_graph_cast(graph, input_of(graph, form & ALL_HALVES ? stored : dtype, left), dtype),
            weights);
        trial test =
            check(graph, add(graph, product, input_of(graph, dtype, SHAPE(graph, columns))), targets[_i], 0);
        ck_assert_int_le(test.summary.kernel_count, form & ALL_HALVES ? 2 : 1);
    }
}
END_TEST

/* Every other column. */
static bl_node *part_of(bl_graph *graph, bl_node *pairs, int part) {
    return bl_graph_slice(graph, pairs, 1, bl_size_constant(graph->shapes, part),
                          bl_size_constant(graph->shapes, pairs->shape.sizes[1]->value / 2), 2);
}

/* In a matrix with twice the columns. */
static bl_node *interleaved(bl_graph *graph, bl_node *first, bl_node *second) {
    int64_t rows = first->shape.sizes[0]->value, columns = first->shape.sizes[1]->value;
    bl_shape shape = SHAPE(graph, rows, 2 * columns), steps = SHAPE(graph, 2 * columns, 2);
    bl_node *pairs = bl_graph_undefined(graph, first->dtype, &shape);
    for (int part = 0; part < 2; part++)
        pairs = bl_graph_update(
            graph, pairs, part == 0 ? first : second,
            &(bl_access){bl_size_constant(graph->shapes, part), {steps.sizes[0], steps.sizes[1]}});
    return pairs;
}

START_TEST(pairs_keep_their_places_in_one_kernel) {
    enum { ALONE, BESIDE_SINGLES, SUMMED_DOWN, SUMMED_ALONG, FORM_COUNT };
    static const bl_dtype dtypes[] = {BL_FLOAT32, BL_FLOAT64, BL_INT16};
    for (size_t index = 0; can_run(targets[_i]) && index < BL_COUNT_OF(dtypes) * FORM_COUNT; index++) {
        bl_dtype dtype = dtypes[index / FORM_COUNT];
        int form = (int)(index % FORM_COUNT);
        bl_graph *graph = new_graph();
        bl_node *pairs = input_of(graph, dtype, SHAPE(graph, 70, 600));
        bl_node *parts[] = {part_of(graph, pairs, 0), part_of(graph, pairs, 1)};
        if (form == BESIDE_SINGLES)
            parts[1] = add(graph, parts[1], input_of(graph, dtype, SHAPE(graph, 70, 300)));
        for (int part = 0; part < 2 && form >= SUMMED_DOWN; part++)
            parts[part] = bl_graph_reduce(graph, parts[part], BL_OP_ADD, 1U << (form - SUMMED_DOWN));
        trial test = check(graph, interleaved(graph, parts[1], parts[0]), targets[_i], 0);
        ck_assert_int_eq(test.summary.kernel_count, 1);
    }
}
END_TEST

START_TEST(a_large_copy_is_a_kernel) {
    bl_graph *graph = new_graph();
    bl_node *matrix = floats(graph, SHAPE(graph, _i == 0 ? 3 : 300, 257));
    bl_graph_add_output(graph, matrix);
    ck_assert_int_eq(check(graph, rows_of(graph, matrix, 1, _i == 0 ? 2 : 299), NULL, 0).copy_count,
                     _i == 0 ? 2 : 0);
}
END_TEST

START_TEST(attention_spans_blocks_of_keys) {
    static const int cases[][4] = {{100, 600, false, true},
                                   {300, 300, true, false},
                                   {1, 530, false, false},
                                   {270, 100, true, true},
                                   {7, 336, false, false}};
    for (size_t index = 0; can_run(targets[_i]) && index < BL_COUNT_OF(cases); index++) {
        int queries = cases[index][0], keys = cases[index][1];
        bl_graph *graph = new_graph();
        bl_node *mask = NULL;
        /* Some rows see nothing in the first block of keys, and some see nothing at all. */
        if (cases[index][3]) {
            bl_node *first = multiply(graph, input_of(graph, BL_INT64, SHAPE(graph, queries, 1)),
                                      bl_graph_integer(graph, BL_INT64, 280));
            bl_node *is_hidden = bl_graph_binary(
                graph, BL_OP_LESS, bl_graph_iota(graph, bl_size_constant(graph->shapes, keys)), first);
            mask = bl_graph_ternary(graph, BL_OP_SELECT, is_hidden, real(graph, -INFINITY), real(graph, 0));
        }
        bl_node *query = floats(graph, SHAPE(graph, 2, queries, 12)),
                *key = floats(graph, SHAPE(graph, 2, keys, 12));
        bl_shape shape = SHAPE(graph, 2, keys, 70);
        bl_node *values = index % 2 == 0 ? known(graph, BL_FLOAT32, shape) : floats(graph, shape);
        bl_node *result =
            bl_graph_attention(graph, query, key, values, real(graph, 0.25), mask, cases[index][2]);
        ck_assert_int_eq(check(graph, result, targets[_i], 1e-5).summary.kernel_count, 1 + (mask != NULL));
    }
}
END_TEST

START_TEST(a_convolution_takes_its_batch_norm_as_an_epilogue) {
    if (!can_run(targets[_i]))
        return;
    bl_graph *graph = new_graph();
    bl_window window = {{1, 2}, {1, 1}, {0, 0}, 1};
    bl_node *image = bl_graph_permute(graph, floats(graph, SHAPE(graph, 2, 23, 35, 20)), (int[]){0, 3, 1, 2});
    image = bl_graph_convolution(graph, image, floats(graph, SHAPE(graph, 37, 20, 3, 3)), &window);
    bl_node *scale = bl_graph_unary(graph, BL_OP_EXP2, floats(graph, SHAPE(graph, 37, 1, 1)));
    image = add(graph, multiply(graph, image, scale), floats(graph, image->shape));
    ck_assert_int_eq(check(graph, image, targets[_i], 0).summary.kernel_count, 2);
}
END_TEST

START_TEST(known_filters_give_the_same_pixels) {
    for (int padding = 0; can_run(targets[_i]) && padding <= 2; padding++) {
        bl_graph *graph = new_graph();
        bl_window window = {{1, 1}, {1, 1}, {padding, 1}, 1};
        bl_shape shape = SHAPE(graph, 2, 33, padding == 2 ? 2 : 9, 6 + padding);
        if (padding == 2)
            shape.sizes[0] = symbol(graph);
        bl_node *filters =
            known(graph, BL_FLOAT32, padding == 1 ? SHAPE(graph, 40, 3, 3, 33) : SHAPE(graph, 70, 33, 3, 3));
        if (padding == 1)
            filters = bl_graph_permute(graph, filters, (int[]){0, 3, 1, 2});
        check(graph, bl_graph_convolution(graph, floats(graph, shape), filters, &window), targets[_i], 0);
    }
}
END_TEST

START_TEST(known_filters_take_one_kernel_at_any_image_size) {
    for (int is_symbolic = 0; can_run(targets[_i]) && is_symbolic <= 1; is_symbolic++) {
        bl_graph *graph = new_graph();
        bl_window window = {{1, 1}, {1, 1}, {2, 3}, 1};
        bl_shape shape = SHAPE(graph, 1, 13, 19, is_symbolic ? 32 : 300);
        for (int axis = 1; is_symbolic && axis <= 2; axis++)
            shape.sizes[axis] = symbol(graph);
        bl_node *image = bl_graph_permute(graph, floats(graph, shape), (int[]){0, 3, 1, 2});
        bl_node *filters =
            known(graph, BL_FLOAT32, SHAPE(graph, is_symbolic ? 32 : 130, shape.sizes[3]->value, 3, 3));
        image = bl_graph_convolution(graph, image, filters, &window);
        image = add(graph, image, floats(graph, image->shape));
        ck_assert_int_eq(check(graph, image, targets[_i], 0).summary.kernel_count, 1);
    }
}
END_TEST

START_TEST(short_strides_store_only_their_own_elements) {
    static const bl_dtype dtypes[] = {BL_FLOAT32, BL_FLOAT64, BL_BFLOAT16, BL_BOOL};
    for (int index = 0; can_run(targets[_i]) && index < 12; index++) {
        bl_graph *graph = new_graph();
        int step = 2 + index % 3, count = index % 2 == 0 ? 64 : 77;
        bl_node *values = input_of(graph, dtypes[index / 3], SHAPE(graph, count));
        /* The last store is to the last element. */
        bl_node *base = input_of(graph, values->dtype, SHAPE(graph, (count - 1) * step + 2));
        bl_access access = {bl_size_constant(graph->shapes, 1), {bl_size_constant(graph->shapes, step)}};
        check(graph, bl_graph_update(graph, base, values, &access), targets[_i], 0);
    }
}
END_TEST

START_TEST(crossed_layouts_are_transposed_before_they_are_reduced) {
    bl_graph *graph = new_graph();
    bl_node *crossed = multiply(graph, floats(graph, SHAPE(graph, 37, 50)),
                                transposed(graph, floats(graph, SHAPE(graph, 50, 37))));
    if (_i == 1)
        bl_graph_add_output(graph, crossed);
    bl_node *sums = bl_graph_reduce(graph, crossed, BL_OP_ADD, 1);
    ck_assert_int_eq(check(graph, sums, NULL, 0).summary.kernel_count, 2);
}
END_TEST

START_TEST(padding_fills_only_its_border) {
    dice source = {_i};
    bl_graph *graph = new_graph();
    const bl_size *before[3], *after[3];
    for (int axis = 0; axis < 3; axis++) {
        before[axis] = bl_size_constant(graph->shapes, roll(&source, 0, 2));
        after[axis] = bl_size_constant(graph->shapes, axis == 1 ? 1 : roll(&source, 0, 2));
    }
    bl_shape shape = SHAPE(graph, 15, 17, 35);
    bl_node *inside = floats(graph, _i % 2 == 0 ? shape : SHAPE(graph, 3, 15, 17, 35));
    if (_i % 2 != 0)
        inside = bl_graph_reshape(graph, bl_graph_reduce(graph, inside, BL_OP_ADD, 1), &shape);
    bl_node *padded = bl_graph_pad(graph, inside, before, after, real(graph, 7));
    /* The copy, and at least two parts of the border. */
    ck_assert_int_gt(check(graph, padded, NULL, 0).summary.kernel_count, 2);
}
END_TEST

START_TEST(pixels_a_power_of_two_apart_get_spare_channels) {
    bl_graph *graph = new_graph();
    bl_window window = {{1, 1}, {1, 1}, {1, 1}, _i == 0 ? 1 : 256};
    bl_node *image = bl_graph_permute(graph, floats(graph, SHAPE(graph, 1, 7, 8, 256)), (int[]){0, 3, 1, 2});
    bl_node *filters = floats(graph, _i == 0 ? SHAPE(graph, 5, 256, 3, 3) : SHAPE(graph, 256, 1, 3, 3));
    ck_assert_int_eq(check(graph, bl_graph_convolution(graph, image, filters, &window), NULL, 0).copy_count,
                     0);
}
END_TEST

START_TEST(transposes_go_through_tiles) {
    for (int dtype = BL_INT16; can_run(targets[_i]) && dtype <= BL_INT64; dtype++) {
        bl_graph *graph = new_graph();
        bl_node *turned =
            bl_graph_permute(graph, input_of(graph, dtype, SHAPE(graph, 3, 205, 171)), (int[]){0, 2, 1});
        ck_assert_int_eq(
            check(graph, add(graph, turned, input_of(graph, dtype, turned->shape)), targets[_i], 0)
                .summary.kernel_count,
            1);
    }
}
END_TEST

static bl_node *normalized_softmax(bl_graph *graph, bl_node *rows) {
    bl_node *squares = bl_graph_reduce(graph, multiply(graph, rows, rows), BL_OP_ADD, 2);
    rows = bl_graph_binary(graph, BL_OP_DIVIDE, rows,
                           bl_graph_unary(graph, BL_OP_SQRT, add(graph, squares, real(graph, 1))));
    rows = bl_graph_unary(
        graph, BL_OP_EXP,
        bl_graph_binary(graph, BL_OP_SUBTRACT, rows, bl_graph_reduce(graph, rows, BL_OP_MAXIMUM, 2)));
    return bl_graph_binary(graph, BL_OP_DIVIDE, rows, bl_graph_reduce(graph, rows, BL_OP_ADD, 2));
}

START_TEST(a_row_takes_several_reductions_in_one_kernel) {
    for (int is_symbolic = 0; can_run(targets[_i]) && is_symbolic <= 1; is_symbolic++) {
        bl_graph *graph = new_graph();
        bl_shape shape = is_symbolic ? (bl_shape){2, {symbol(graph), symbol(graph)}} : SHAPE(graph, 70, 2100);
        ck_assert_int_eq(check(graph, normalized_softmax(graph, floats(graph, shape)), targets[_i], 3e-7)
                             .summary.kernel_count,
                         1);
    }
}
END_TEST

static bl_scalar a_tenth(dice *source, bl_dtype dtype) {
    (void)source;
    return bl_scalar_cast((bl_scalar){.real = 0.1}, BL_FLOAT64, dtype);
}

START_TEST(long_sums_stay_exact) {
    static const int cases[][3] = {{1, 1000003, 2}, {1, 1 << 20, 2}, {50000, 20, 1}, {700, 1500, 3}};
    bl_graph *graph = new_graph();
    bl_node *terms = floats(graph, SHAPE(graph, cases[_i][0], cases[_i][1]));
    bl_graph_add_output(graph, bl_graph_reduce(graph, terms, BL_OP_ADD, cases[_i][2]));
    compare_with_reference(&(trial){.graph = graph, .element = a_tenth, .relative_tolerance = 3e-7});
}
END_TEST

START_TEST(equal_layers_share_their_kernels) {
    int function_counts[2];
    for (int attempt = 0; attempt < 2; attempt++) {
        bl_graph *graph = new_graph();
        bl_node *rows = floats(graph, SHAPE(graph, 9, 48));
        int layer_count = 2 + 18 * attempt;
        for (int layer = 0; layer < layer_count; layer++)
            rows = normalized_softmax(
                graph, bl_graph_matmul(graph, rows, transposed(graph, floats(graph, SHAPE(graph, 48, 48)))));
        trial test = check(graph, rows, NULL, 1e-6);
        ck_assert_int_eq(test.summary.kernel_count, 2L * layer_count);
        function_counts[attempt] = test.function_count;
    }
    ck_assert_int_eq(function_counts[0], function_counts[1]);
}
END_TEST

START_TEST(a_long_chain_is_cut_into_kernels) {
    bl_graph *graph = new_graph();
    bl_node *first = floats(graph, SHAPE(graph, 50)), *second = floats(graph, SHAPE(graph, 50));
    for (int step = 0; step < 3000; step++) {
        bl_node *next = bl_graph_binary(graph, step % 2 == 0 ? BL_OP_MAXIMUM : BL_OP_MINIMUM,
                                        bl_graph_unary(graph, BL_OP_NEGATE, first), second);
        first = second;
        second = add(graph, next, real(graph, 1));
    }
    ck_assert_int_lt(check(graph, second, NULL, 0).function_count, 20);
}
END_TEST

/* rows[first : first + count] = value */
static bl_node *assign_rows(bl_graph *graph, bl_node *rows, int64_t first, bl_node *value) {
    bl_access access = bl_access_dense(graph->shapes, &rows->shape);
    access.offset =
        bl_size_multiply(graph->shapes, bl_size_constant(graph->shapes, first), access.strides[0]);
    return bl_graph_update(graph, rows, value, &access);
}

START_TEST(inputs_are_written_in_place) {
    enum { SAME_REGION, SHIFTED, SWAPPED, WHOLE };
    static const int kernel_counts[] = {[SAME_REGION] = 1, [SHIFTED] = 2, [SWAPPED] = 4, [WHOLE] = 1};
    bl_graph *graph = new_graph();
    bl_node *input = floats(graph, SHAPE(graph, 40, 50));
    bl_node *part =
        _i == WHOLE ? input : rows_of(graph, input, _i == SAME_REGION ? 3 : 2, _i == SWAPPED ? 1 : 20);
    bl_node *other = rows_of(graph, input, 3, 1);
    bl_node *written = assign_rows(graph, input, _i == WHOLE ? 0 : 3, add(graph, part, real(graph, 1)));
    if (_i == SWAPPED)
        written = assign_rows(graph, written, 2, other);
    bl_graph_add_write_back(graph, input, written);
    trial test = check(graph, NULL, NULL, 0);
    ck_assert_int_eq(test.copy_count, 0);
    ck_assert_int_le(test.summary.kernel_count, kernel_counts[_i]);
}
END_TEST

START_TEST(only_a_late_requirement_needs_an_undo_log) {
    bl_graph *graph = new_graph();
    bl_node *input = floats(graph, SHAPE(graph, 40, 50));
    bl_node *written =
        assign_rows(graph, input, 3, add(graph, floats(graph, SHAPE(graph, 2, 50)), real(graph, 10)));
    bl_node *tested = _i == 0 ? floats(graph, SHAPE(graph, 99)) : written;
    bl_graph_require(graph, bl_graph_binary(graph, BL_OP_LESS, tested, real(graph, 3)), "too large");
    bl_graph_add_write_back(graph, input, written);
    trial test = check(graph, NULL, NULL, 0);
    ck_assert_int_eq(test.status, BL_BAD_DATA);
    ck_assert_int_eq(test.undo_count, _i);
    ck_assert_int_eq(test.copy_count, 0);
}
END_TEST

static bl_graph *small_model(void) {
    bl_graph *graph = new_graph();
    bl_node *input = floats(graph, (bl_shape){2, {symbol(graph), bl_size_constant(graph->shapes, 64)}});
    bl_node *rows = normalized_softmax(
        graph, bl_graph_matmul(graph, input, known(graph, BL_FLOAT32, SHAPE(graph, 64, 64))));
    bl_graph_add_output(graph, bl_graph_concatenate(graph, (bl_node *[]){rows, input}, 2, 0));
    return graph;
}

START_TEST(every_allocation_may_fail) {
    bl_graph *first = small_model();
    bl_plan *loaded, *plan;
    ck_assert_int_eq(bl_compile_graph(first, &(bl_compile_options){.verify = true}, &loaded, NULL), BL_OK);
    long left = -1;
    for (long successes = 0; left < 0; successes++) {
        bl_graph *graph = small_model();
        bl_error error = {0};
        bl_fail_allocation_after(successes);
        bl_status status = bl_compile_graph(graph, &(bl_compile_options){.verify = true}, &plan, &error);
        left = bl_fail_allocation_after(-1);
        ck_assert_msg(status == BL_OK || (left < 0 && status == BL_OUT_OF_MEMORY && plan == NULL), "%s",
                      error.message);
        bl_plan_destroy(plan);
        bl_graph_destroy(graph);
    }
    bl_plan_destroy(loaded);
    bl_graph_destroy(first);
}
END_TEST

START_TEST(a_size_that_overflows_is_an_error) {
    bl_graph *graph = small_model();
    bl_plan *plan;
    ck_assert_int_eq(bl_compile_graph(graph, &(bl_compile_options){.verify = true}, &plan, NULL), BL_OK);
    ck_assert_int_eq(bl_plan_run(plan, &(bl_run){.symbols = (int64_t[]){INT64_MAX / 8}}, NULL), BL_OVERFLOW);
    bl_plan_destroy(plan);
    bl_graph_destroy(graph);
}
END_TEST

enum { RACED_ROWS = 200 };

typedef struct racer {
    const bl_plan *plan;
    float input[RACED_ROWS * 64], expected[2 * RACED_ROWS * 64], output[2 * RACED_ROWS * 64];
    bool agrees;
} racer;

static bool run_racer(const bl_plan *plan, racer *own, float *output) {
    bl_run run = {
        .symbols = (int64_t[]){RACED_ROWS}, .inputs = (void *[]){own->input}, .outputs = (void *[]){output}};
    return bl_plan_run(plan, &run, NULL) == BL_OK;
}

static void *race(void *argument) {
    racer *own = argument;
    bl_graph *graph = small_model();
    bl_plan *plan;
    own->agrees = bl_compile_graph(graph, &(bl_compile_options){.verify = true}, &plan, NULL) == BL_OK &&
                  run_racer(plan, own, own->expected);
    for (int round = 0; own->agrees && round < 200; round++)
        own->agrees = run_racer(own->plan, own, own->output) &&
                      memcmp((char *)own->output, (char *)own->expected, sizeof own->output) == 0;
    bl_plan_destroy(plan);
    bl_graph_destroy(graph);
    return NULL;
}

START_TEST(threads_compile_and_share_a_plan) {
    static racer racers[6];
    pthread_t threads[BL_COUNT_OF(racers)];
    bl_graph *graph = small_model();
    bl_plan *plan;
    ck_assert_int_eq(bl_compile_graph(graph, &(bl_compile_options){.verify = true}, &plan, NULL), BL_OK);
    dice source = {1};
    for (size_t index = 0; index < BL_COUNT_OF(racers); index++) {
        racers[index].plan = plan;
        for (size_t position = 0; position < BL_COUNT_OF(racers[index].input); position++)
            racers[index].input[position] = (float)roll(&source, -9, 9);
        ck_assert_int_eq(pthread_create(&threads[index], NULL, race, &racers[index]), 0);
    }
    for (size_t index = 0; index < BL_COUNT_OF(racers); index++)
        ck_assert(pthread_join(threads[index], NULL) == 0 && racers[index].agrees);
    ck_assert_uint_gt(bl_workspace_trim(), 0);
    bl_plan_destroy(plan);
    bl_graph_destroy(graph);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("kernels");
    TCase *cases = tcase_create("kernels");
    int target_count = (int)BL_COUNT_OF(targets);
    tcase_add_loop_test(cases, products_cross_every_block, 0, target_count);
    tcase_add_loop_test(cases, pairs_keep_their_places_in_one_kernel, 0, target_count);
    tcase_add_loop_test(cases, a_large_copy_is_a_kernel, 0, 2);
    tcase_add_loop_test(cases, attention_spans_blocks_of_keys, 0, target_count);
    tcase_add_loop_test(cases, a_convolution_takes_its_batch_norm_as_an_epilogue, 0, target_count);
    tcase_add_loop_test(cases, short_strides_store_only_their_own_elements, 0, target_count);
    tcase_add_loop_test(cases, crossed_layouts_are_transposed_before_they_are_reduced, 0, 2);
    tcase_add_loop_test(cases, known_filters_give_the_same_pixels, 0, target_count);
    tcase_add_loop_test(cases, known_filters_take_one_kernel_at_any_image_size, 0, target_count);
    tcase_add_loop_test(cases, padding_fills_only_its_border, 0, 8);
    tcase_add_loop_test(cases, pixels_a_power_of_two_apart_get_spare_channels, 0, 2);
    tcase_add_loop_test(cases, transposes_go_through_tiles, 0, target_count);
    tcase_add_loop_test(cases, a_row_takes_several_reductions_in_one_kernel, 0, target_count);
    tcase_add_loop_test(cases, long_sums_stay_exact, 0, 4);
    tcase_add_test(cases, equal_layers_share_their_kernels);
    tcase_add_test(cases, a_long_chain_is_cut_into_kernels);
    tcase_add_loop_test(cases, inputs_are_written_in_place, 0, 4);
    tcase_add_loop_test(cases, only_a_late_requirement_needs_an_undo_log, 0, 2);
    tcase_add_test(cases, every_allocation_may_fail);
    tcase_add_test(cases, a_size_that_overflows_is_an_error);
    tcase_add_test(cases, threads_compile_and_share_a_plan);
    suite_add_tcase(suite, cases);
    return suite;
}
