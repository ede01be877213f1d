/* Attention for a few queries and a long cache. */
#include <math.h>

#include "ir/graph/views.h"
#include "tests/c/helpers/main.h"
#include "tests/c/helpers/tables.h"

static bl_shape heads_of(bl_graph *graph, int heads, const bl_size *length, int width) {
    bl_shape shape = SHAPE(graph, heads, 1, width);
    shape.sizes[1] = length;
    return shape;
}

/* `hidden` for the keys from `first` on, and zero before. */
static bl_node *mask_from(bl_graph *graph, const bl_size *keys, bl_node *first, double hidden) {
    bl_node *is_seen = bl_graph_binary(graph, BL_OP_LESS, bl_graph_iota(graph, keys), first);
    return bl_graph_ternary(graph, BL_OP_SELECT, is_seen, bl_graph_real(graph, BL_FLOAT32, 0),
                            bl_graph_real(graph, BL_FLOAT32, hidden));
}

static bl_node *attend(bl_graph *graph, int rows, bl_node *keys, bl_node *values, bl_node *mask,
                       unsigned flags) {
    bl_shape shape = keys->shape;
    shape.sizes[1] = bl_size_constant(graph->shapes, rows);
    return bl_graph_attention(
        graph, input_of(graph, BL_FLOAT32, shape), bl_graph_cast(graph, keys, BL_FLOAT32),
        bl_graph_cast(graph, values, BL_FLOAT32), bl_graph_real(graph, BL_FLOAT32, 0.125), mask, flags);
}

START_TEST(keys_are_split_among_threads_on_every_table) {
    dice source = {_i};
    trial test = {.graph = new_graph(),
                  .custom_target = target_numbered(_i % TARGET_COUNT),
                  .thread_count = PICK(&source, 1, 2, 7),
                  .seed = _i,
                  .tolerances = {2e-5}};
    bl_graph *graph = test.graph;
    const bl_size *length = symbol(&test, PICK(&source, 3, 17, 130, 700), 1);
    bl_dtype stored = PICK(&source, BL_FLOAT32, BL_FLOAT16, BL_BFLOAT16);
    bl_node *keys = input_of(graph, stored, heads_of(graph, 3, length, PICK(&source, 16, 48, 128)));
    bl_node *values = input_of(graph, stored, heads_of(graph, 3, length, PICK(&source, 16, 64, 80)));
    /* It may hide whole parts, or every key. */
    bl_node *mask =
        _i % 3 == 0 ? NULL
                    : mask_from(graph, length,
                                bl_graph_integer(graph, BL_INT64, PICK(&source, 0, 2, 70, 200)), -INFINITY);
    check(&test, attend(graph, PICK(&source, 1, 3, 4, 7), keys, values, mask,
                        _i % 5 == 0 ? BL_ATTENTION_MASKED_ROWS_ARE_NAN : 0));
    ck_assert_int_eq(test.summary.kernel_count, 1 + (mask != NULL) + (test.thread_count > 1));
}
END_TEST

static trial decode_on(int thread_count, int heads, int key_count, const bl_target *target) {
    trial test = {
        .graph = new_graph(), .custom_target = target, .thread_count = thread_count, .tolerances = {2e-5}};
    bl_shape shape = heads_of(test.graph, heads, symbol(&test, key_count, 1), 16);
    bl_node *keys = input_of(test.graph, BL_FLOAT32, shape);
    check(&test, attend(test.graph, 2, keys, input_of(test.graph, BL_FLOAT32, shape), NULL, 0));
    return test;
}

/* A quantized layer can turn a last bit into another token. */
START_TEST(the_thread_count_changes_no_bit) {
    static const int cases[][2] = {{3, 40}, {3, 2100}, {1, 3100}, {4, 1100}};
    const bl_target *target = target_numbered(_i % TARGET_COUNT);
    trial alone = decode_on(1, cases[_i][0], cases[_i][1], target),
          shared = decode_on(16, cases[_i][0], cases[_i][1], target);
    ck_assert_int_eq(shared.summary.kernel_count, alone.summary.kernel_count + 1);
    ck_assert_uint_eq(shared.digest, alone.digest);
}
END_TEST

/* The copy needs a stage of its own only if another reads the cache first. */
START_TEST(a_joined_cache_is_copied_as_it_is_read) {
    trial test = {.graph = new_graph(), .thread_count = 1 + _i % 2, .seed = _i, .tolerances = {0, 0, 2e-5}};
    bl_graph *graph = test.graph;
    bool is_read_first = _i >= 4;
    int heads = _i % 4 < 2 ? 3 : 1;
    const bl_size *length = symbol(&test, 530, 1), *added = bl_size_constant(graph->shapes, 1 + _i % 3);
    bl_node *caches[2];
    for (int side = 0; side < 2; side++) {
        bl_dtype stored = _i % 2 == 0 ? BL_FLOAT32 : BL_BFLOAT16;
        bl_node *parts[] = {input_of(graph, stored, heads_of(graph, heads, length, 32)),
                            input_of(graph, stored, heads_of(graph, heads, added, 32))};
        caches[side] = bl_graph_concatenate(graph, parts, 2, 1);
        bl_graph_add_output(graph, caches[side]);
    }
    bl_node *total = bl_graph_reduce(graph, bl_graph_cast(graph, caches[0], BL_FLOAT32), BL_OP_MAXIMUM, 7);
    bl_graph_add_output(graph, attend(graph, 2, caches[0], caches[1], NULL, 0));
    if (is_read_first)
        bl_graph_add_output(graph, total);
    compare_with_reference(&test);
    ck_assert_int_eq(test.summary.kernel_count, 2 + test.thread_count + 2 * is_read_first);
}
END_TEST

/* Rows see different lengths, and some see nothing. */
START_TEST(the_hidden_end_of_a_written_cache_changes_nothing) {
    trial test = {.graph = new_graph(), .thread_count = 2, .seed = _i, .tolerances = {2e-5}};
    bl_graph *graph = test.graph;
    int rows = _i % 2 == 0 ? 3 : 40;
    const bl_size *length = symbol(&test, 300, 1);
    bl_shape shape = heads_of(graph, 1, length, 16);
    bl_access dense = bl_access_dense(graph->shapes, &shape);
    bl_node *cache = input_of(graph, BL_FLOAT32, shape);
    bl_node *keys =
        bl_graph_update(graph, cache, input_of(graph, BL_FLOAT32, SHAPE(graph, 1, 1, 16)), &dense);
    bl_graph_add_write_back(graph, cache, keys);
    bl_node *ends = bl_graph_reshape(graph, bl_graph_iota(graph, bl_size_constant(graph->shapes, rows)),
                                     &(bl_shape){2, {bl_size_constant(graph->shapes, rows), shape.sizes[0]}});
    ends = bl_graph_binary(graph, BL_OP_ADD, ends, bl_graph_integer(graph, BL_INT64, _i / 2 % 3 * 43L));
    bl_node *mask = mask_from(graph, length, ends, _i < 6 ? -INFINITY : -3.4e38);
    check(&test, attend(graph, rows, keys, input_of(graph, BL_FLOAT32, shape), mask, 0));
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("decoding");
    TCase *cases = tcase_create("decoding");
    tcase_add_loop_test(cases, keys_are_split_among_threads_on_every_table, 0, scaled(16));
    tcase_add_loop_test(cases, the_thread_count_changes_no_bit, 0, 4);
    tcase_add_loop_test(cases, a_joined_cache_is_copied_as_it_is_read, 0, 6);
    tcase_add_loop_test(cases, the_hidden_end_of_a_written_cache_changes_nothing, 0, 8);
    suite_add_tcase(suite, cases);
    return suite;
}
