/* Quantized layers, on every quantized row of the microkernel tables. */
#include <math.h>

#include "codegen/target/targets.h"
#include "ir/graph/quantized.h"
#include "ir/graph/views.h"
#include "tests/c/helpers/main.h"
#include "tests/c/helpers/tables.h"

enum { MOST_QUANTIZED_ROWS = 6 };

/* A target whose only quantized row is one of its own, in plain IR if this machine lacks what it needs. */
static const bl_target *with_one_row(int number, int *bits) {
    static bl_target target;
    static bl_gemm_format formats[MOST_FORMATS];
    target = *target_numbered(number % TARGET_COUNT);
    int first = 0, count = 1;
    for (; target.formats[first].scale_group == 0; first++)
        formats[first] = target.formats[first];
    while (target.formats[first + count].scale_group != 0)
        count++;
    formats[first] = target.formats[first + number / TARGET_COUNT % count];
    if (formats[first].runs_here != NULL && !formats[first].runs_here())
        write_in_plain_ir(&formats[first]);
    *bits = formats[first].weight_bits;
    target.formats = formats;
    return &target;
}

/* Scales are from 1/16 to 1/4 of either sign. All else is random, or else all ones. */
static bl_node *weights_of(bl_graph *graph, int bits, int64_t n, int64_t k, bool are_greatest) {
    int64_t words = bl_row_words(bits, k), scale_bytes = 2 * bl_group_count(k);
    uint8_t *bytes = bl_arena_allocate(&graph->arena, n * words * 4);
    dice source = {n * k};
    for (int64_t first = 0, position = 0; first < n; first += BL_PANEL_ROWS) {
        int64_t width = n - first < BL_PANEL_ROWS ? n - first : BL_PANEL_ROWS;
        for (int64_t index = 0; index < width * words * 4; index++, position++) {
            int64_t byte = index / 4 / width * 4 + index % 4;
            bytes[position] = are_greatest ? 255 : roll(&source, 0, 255);
            if (byte < scale_bytes && byte % 2 == 1)
                bytes[position] = (bytes[position - 1] & 128 ? 0x3d : 0x3e) | (bytes[position] & 128);
        }
    }
    bl_shape shape = SHAPE(graph, n, words);
    /* The sum is a temporary, so that BRUSHLESS_FENCE can put a protected page behind it. */
    return bl_graph_binary(
        graph, BL_OP_ADD, bl_graph_data(graph, BL_INT32, &shape, bytes),
        bl_graph_cast(graph,
                      bl_graph_binary(graph, BL_OP_LESS, input_of(graph, BL_FLOAT32, SHAPE(graph, 1)),
                                      bl_graph_real(graph, BL_FLOAT32, -INFINITY)),
                      BL_INT32));
}

/* Fractions, with one in some thousands not finite. */
static bl_scalar rarely_finite(dice *source, bl_dtype dtype) {
    static const double oddities[] = {INFINITY, -INFINITY, NAN};
    int odd = roll(source, 0, 9000);
    (void)dtype;
    return (bl_scalar){.real = odd < 3 ? oddities[odd] : (float)roll(source, -999, 999) / 777};
}

static bl_scalar fraction(dice *source, bl_dtype dtype) {
    (void)dtype;
    return (bl_scalar){.real = (float)roll(source, -999, 999) / 777};
}

START_TEST(layers_of_every_format_and_size) {
    int bits;
    dice source = {_i};
    trial test = {.graph = new_graph(),
                  .custom_target = with_one_row(_i, &bits),
                  .seed = _i,
                  .tolerances = {0, 2e-3},
                  .element = rarely_finite};
    bl_graph *graph = test.graph;
    int m = PICK(&source, 1, 2, 4, 5, 13, 20, 70), k = PICK(&source, 3, 32, 45, 160, m < 70 ? 1700 : 97);
    int n = PICK(&source, 1, 16, 31, 48, m < 5 ? 208 : 80, k < 1000 ? 150 : 33);
    bl_shape shape = SHAPE(graph, m, k);
    if (roll(&source, 0, 2) == 0)
        shape.sizes[0] = symbol(&test, m, 1);
    setenv("BRUSHLESS_FENCE", "1", 1);
    bl_node *result = bl_graph_quantized_linear(graph, input_of(graph, BL_FLOAT32, shape),
                                                weights_of(graph, bits, n, k, false), bits);
    bl_graph_add_output(graph, result->operands[0]);
    check(&test, result);
    unsetenv("BRUSHLESS_FENCE");
}
END_TEST

/* Symbolic rows take both the GEMV and the tiles. */
START_TEST(each_row_for_neon) {
    int bits;
    trial test = {.graph = new_graph(),
                  .custom_target = with_one_row((_i + 1) * TARGET_COUNT - 1, &bits),
                  .tolerances = {2e-3},
                  .element = fraction};
    bl_graph *graph = test.graph;
    bl_shape shape = SHAPE(graph, 7, 64);
    shape.sizes[0] = symbol(&test, 7, 1);
    bl_node *weights = weights_of(graph, bits, 32, 64, false)->operands[0];
    check(&test, bl_graph_quantized_linear(graph, input_of(graph, BL_FLOAT32, shape), weights, bits));
}
END_TEST

START_TEST(experts_of_every_format) {
    enum { COUNT = 3 };
    int bits;
    dice source = {_i};
    trial test = {.graph = new_graph(),
                  .custom_target = with_one_row(_i, &bits),
                  .seed = _i,
                  .tolerances = {2e-3},
                  .element = fraction};
    bl_graph *graph = test.graph;
    int m = PICK(&source, 1, 2, 13, 70, 300), k = PICK(&source, 32, 45, 160), n = PICK(&source, 16, 48);
    bl_shape rows = SHAPE(graph, m, k), stack = SHAPE(graph, COUNT, n, bl_row_words(bits, k));
    if (roll(&source, 0, 2) == 0)
        rows.sizes[0] = symbol(&test, m, 1);
    bl_node *weights = bl_graph_reshape(graph, weights_of(graph, bits, (int64_t)COUNT * n, k, false), &stack);
    check(&test, bl_graph_ragged_quantized_linear(graph, input_of(graph, BL_FLOAT32, rows), weights,
                                                  ends_of_runs(graph, &source, COUNT, m), bits));
}
END_TEST

/* Equal inputs fill every quad to its limit: as they are at 4 bits, and in the partial group at 8. */
static bl_scalar all_equal(dice *source, bl_dtype dtype) {
    (void)source, (void)dtype;
    return (bl_scalar){.real = 1};
}

START_TEST(the_greatest_sums_do_not_saturate) {
    int bits;
    trial test = {.graph = new_graph(),
                  .custom_target = with_one_row(_i, &bits),
                  .tolerances = {2e-3},
                  .element = all_equal};
    bl_graph *graph = test.graph;
    bl_node *input = input_of(graph, BL_FLOAT32, SHAPE(graph, _i % 3 == 0 ? 1 : 6, 63));
    if (_i % 5 < 2)
        input = bl_graph_unary(graph, BL_OP_NEGATE, input);
    check(&test, bl_graph_quantized_linear(graph, input, weights_of(graph, bits, 16, 63, true), bits));
}
END_TEST

static bl_node *layer(bl_graph *graph, bl_node *input, int64_t n, int bits) {
    int64_t k = input->shape.sizes[1]->value;
    bl_node *weights = weights_of(graph, bits, n, k, false)->operands[0];
    return bl_graph_quantized_linear(graph, input, weights, bits);
}

/* A norm feeds two layers, and their product a third. That one's input has float rounding errors, which can
 * move an integer. */
START_TEST(rounding_fuses_into_its_producer) {
    int bits;
    trial test = {.graph = new_graph(),
                  .custom_target = with_one_row(_i, &bits),
                  .tolerances = {2e-3, 2e-3, 100},
                  .element = fraction};
    bl_graph *graph = test.graph;
    bl_node *input = input_of(graph, BL_FLOAT32, SHAPE(graph, 7, 96));
    input =
        bl_graph_binary(graph, BL_OP_SUBTRACT, input, bl_graph_reduce(graph, input, BL_OP_MAXIMUM, 1U << 1));
    bl_node *gate = layer(graph, input, 64, bits), *up = layer(graph, input, 64, bits);
    bl_graph_add_output(graph, gate);
    bl_graph_add_output(graph, up);
    check(&test, layer(graph, bl_graph_binary(graph, BL_OP_MAXIMUM, gate, up), 16, bits));
    ck_assert_int_eq(test.summary.kernel_count, 4);
}
END_TEST

/* Heads of 24 features, which cut the groups, and a transposed input. */
START_TEST(any_layout_can_be_rounded) {
    trial test = {.graph = new_graph(), .tolerances = {2e-3}, .element = fraction};
    bl_graph *graph = test.graph;
    bl_shape rows = SHAPE(graph, 5, 96);
    bl_node *input =
        _i == 0
            ? bl_graph_permute(graph, input_of(graph, BL_FLOAT32, SHAPE(graph, 4, 5, 24)), (int[]){1, 0, 2})
        : _i == 1 ? bl_graph_permute(graph, input_of(graph, BL_FLOAT32, SHAPE(graph, 96, 5)), (int[]){1, 0})
                  : bl_graph_broadcast(graph, input_of(graph, BL_FLOAT32, SHAPE(graph, 5, 1)), &rows);
    check(&test, layer(graph, bl_graph_reshape(graph, input, &rows), 16, 8));
}
END_TEST

/* The rows that ran in plain IR above, with their real instructions. */
START_TEST(every_row_compiles_for_its_own_target) {
    static const char *const names[TARGET_COUNT] = {"avx512", "avx2", "sse4", "neon"};
    static const bl_kernel_kind kinds[] = {BL_MICROKERNEL_QUANTIZED_TILES, BL_MICROKERNEL_QUANTIZED_GEMV};
    static bl_kernel kernel = {.dtype = BL_FLOAT32};
    const bl_target *target;
    ck_assert_int_eq(bl_target_find(names[_i], &target, NULL), BL_OK);
    for (int row = 0; target->formats[row].microkernels != NULL; row++) {
        for (size_t kind = 0; target->formats[row].scale_group != 0 && kind < BL_COUNT_OF(kinds); kind++) {
            kernel.kind = kinds[kind];
            kernel.microkernel.format = row;
            expect_to_compile(target, &kernel);
        }
    }
}
END_TEST

Suite *test_suite(void) {
    enum { ROWS = TARGET_COUNT * MOST_QUANTIZED_ROWS };
    Suite *suite = suite_create("quantized");
    TCase *cases = tcase_create("quantized");
    tcase_add_loop_test(cases, layers_of_every_format_and_size, 0, scaled(2 * ROWS));
    tcase_add_loop_test(cases, experts_of_every_format, 0, scaled(ROWS));
    tcase_add_loop_test(cases, the_greatest_sums_do_not_saturate, 0, ROWS);
    tcase_add_loop_test(cases, rounding_fuses_into_its_producer, 0, 2 * TARGET_COUNT);
    tcase_add_loop_test(cases, any_layout_can_be_rounded, 0, 3);
    tcase_add_loop_test(cases, every_row_compiles_for_its_own_target, 0, TARGET_COUNT);
    suite_add_tcase(suite, cases);
    /* What scripts/test also runs under QEMU: the rows with smmla and sdot. */
    TCase *share = tcase_create("neon");
    tcase_add_loop_test(share, each_row_for_neon, 0, 4);
    suite_add_tcase(suite, share);
    return suite;
}
