/* Fourier transforms, as kernels against the plain sums of the reference evaluator. */
#include <math.h>

#include "ir/graph/scalar.h"
#include "ir/graph/views.h"
#include "tests/c/helpers/main.h"
#include "tests/c/helpers/oracle.h"

/* Every radix, other primes, and lengths that are padded, each also doubled so that a real signal is halved.
 */
static const int64_t lengths[] = {1, 2, 3, 8, 21, 64, 100, 143, 131, 262, 242, 96};
static const int64_t row_counts[] = {1, 3, 16, 21};
enum { FROM_REAL, FROM_REAL_TO_BOTH_SIDES, FORWARDS, BACKWARDS, TO_REAL, KIND_COUNT };

static bl_node *twiddles_of(bl_graph *graph, bl_dtype dtype, int64_t length) {
    void *data = bl_arena_allocate(&graph->arena, 2 * (size_t)length * sizeof(double));
    ck_assert_ptr_nonnull(data);
    for (int64_t index = 0; index < length; index++) {
        double angle = -2 * M_PI * (double)index / (double)length;
        bl_scalar_store(dtype, data, 2 * index, (bl_scalar){.real = cos(angle)});
        bl_scalar_store(dtype, data, 2 * index + 1, (bl_scalar){.real = sin(angle)});
    }
    bl_shape shape = SHAPE(graph, length, 2);
    return bl_graph_data(graph, dtype, &shape, data);
}

START_TEST(every_kind_agrees_along_the_rows_and_across_them) {
    static const char *const targets[] = {NULL, "avx2", "sse4"};
    static const int turned[] = {0, 2, 1, 3};
    dice source = {(uint64_t)_i + 1};
    int kind = _i % KIND_COUNT, parts = kind <= FROM_REAL_TO_BOTH_SIDES ? 1 : 2;
    int64_t length = lengths[_i % BL_COUNT_OF(lengths)],
            rows = row_counts[roll(&source, 0, BL_COUNT_OF(row_counts) - 1)];
    int64_t count = kind == TO_REAL ? length / 2 + 1 : length;
    bl_dtype dtype = roll(&source, 0, 3) == 0 ? BL_FLOAT64 : BL_FLOAT32;
    bl_graph *graph = new_graph();
    bl_node *signal =
        roll(&source, 0, 1) == 0
            ? input_of(graph, dtype, SHAPE(graph, 2, rows, count, parts))
            : bl_graph_permute(graph, input_of(graph, dtype, SHAPE(graph, 2, count, rows, parts)), turned);
    bl_node *result =
        bl_graph_fourier(graph, signal, twiddles_of(graph, dtype, length),
                         bl_size_constant(graph->shapes, kind == FROM_REAL ? length / 2 + 1 : length),
                         kind == TO_REAL ? 1 : 2, kind >= BACKWARDS);
    result = bl_graph_unary(graph, BL_OP_NEGATE, result);
    bl_graph_add_output(graph, roll(&source, 0, 1) == 0 ? result : bl_graph_permute(graph, result, turned));
    const char *target = targets[roll(&source, 0, BL_COUNT_OF(targets) - 1)];
    compare_with_reference(
        &(trial){.graph = graph,
                 .target = target != NULL && can_run(target) ? target : NULL,
                 .seed = (uint64_t)_i,
                 .tolerances = {(dtype == BL_FLOAT32 ? 1e-5 : 5e-14) * sqrt((double)length)}});
}

/* Each radix comes first once, and then a length that is padded. */
START_TEST(one_row_takes_its_first_pass_in_vectors) {
    static const char *const targets[] = {"avx512", "avx2", "sse4", "neon"};
    static const int64_t single_lengths[] = {136, 119, 85, 68, 51, 34, 131};
    for (size_t index = 0; can_run(targets[_i]) && index < BL_COUNT_OF(single_lengths); index++) {
        bl_graph *graph = new_graph();
        int64_t length = single_lengths[index];
        bl_dtype dtype = (index + (size_t)_i) % 3 == 2 ? BL_FLOAT64 : BL_FLOAT32;
        bl_node *signal = input_of(graph, dtype, SHAPE(graph, length, 2));
        bl_graph_add_output(graph, bl_graph_fourier(graph, signal, twiddles_of(graph, dtype, length),
                                                    signal->shape.sizes[0], 2, index % 2));
        compare_with_reference(&(trial){
            .graph = graph, .target = targets[_i], .tolerances = {dtype == BL_FLOAT32 ? 1e-4 : 1e-12}});
    }
}

START_TEST(the_counts_must_suit_the_length) {
    bl_graph *graph = new_graph();
    bl_node *signal = input_of(graph, BL_FLOAT32, SHAPE(graph, 3, 8, 2));
    ck_assert_ptr_null(bl_graph_fourier(graph, signal, twiddles_of(graph, BL_FLOAT32, 8),
                                        bl_size_constant(graph->shapes, 8), 1, true));
    ck_assert_str_eq(graph->error.message, "a Fourier transform is invalid: its shapes do not agree");
    bl_graph_destroy(graph);
}

Suite *test_suite(void) {
    Suite *suite = suite_create("fourier");
    TCase *cases = tcase_create("fourier");
    tcase_add_loop_test(cases, every_kind_agrees_along_the_rows_and_across_them, 0, scaled(20));
    tcase_add_loop_test(cases, one_row_takes_its_first_pass_in_vectors, 0, 4);
    tcase_add_test(cases, the_counts_must_suit_the_length);
    suite_add_tcase(suite, cases);
    return suite;
}
