/* Matmuls whose weights are bytes: dequantized as they are read, or multiplied as integers. */
#include <stdatomic.h>

#include "codegen/target/targets.h"
#include "ir/graph/scalar.h"
#include "ir/graph/views.h"
#include "tests/c/helpers/main.h"
#include "tests/c/helpers/tables.h"

/* Bytes of any value, a quarter of them extreme. Floats are small and whole, so that sums are exact. */
static bl_scalar any_byte(dice *source, bl_dtype dtype) {
    int value = roll(source, -3, 3);
    if (bl_dtype_is_byte(dtype))
        value = roll(source, 0, 3) == 0 ? PICK(source, -128, 127, -1) : roll(source, -128, 127);
    return bl_scalar_cast((bl_scalar){.integer = value}, BL_INT64, dtype);
}

static bl_node *transpose(bl_graph *graph, bl_node *matrix) {
    return bl_graph_permute(graph, matrix, (int[]){1, 0});
}

/* [rows, columns], lying as that or as its transpose. */
static bl_node *matrix_of(bl_graph *graph, bl_dtype dtype, const bl_size *rows, const bl_size *columns,
                          bool is_transposed) {
    return is_transposed ? transpose(graph, input_of(graph, dtype, (bl_shape){2, {columns, rows}}))
                         : input_of(graph, dtype, (bl_shape){2, {rows, columns}});
}

static const bl_size *number(bl_graph *graph, int64_t value) {
    return bl_size_constant(graph->shapes, value);
}

static bl_node *as_float(bl_graph *graph, bl_node *node) {
    return bl_graph_cast(graph, node, BL_FLOAT32);
}

/* The operands are [k, n] and [groups, n]. Either of the last two may be NULL. */
static bl_node *dequantize(bl_graph *graph, bl_node *integers, bl_node *scales, bl_node *zero_points,
                           bl_dtype rounding) {
    bl_node *weights = as_float(graph, integers), *tables[] = {zero_points, scales};
    for (int index = 0; index < 2; index++) {
        if (tables[index] == NULL)
            continue;
        const bl_size *groups = tables[index]->shape.sizes[0], *n = integers->shape.sizes[1];
        bl_shape shape = {3, {groups, number(graph, integers->shape.sizes[0]->hint / groups->hint), n}};
        bl_node *table = bl_graph_reshape(graph, as_float(graph, tables[index]),
                                          &(bl_shape){3, {groups, number(graph, 1), n}});
        weights = bl_graph_binary(graph, index == 0 ? BL_OP_SUBTRACT : BL_OP_MULTIPLY,
                                  bl_graph_reshape(graph, weights, &shape), table);
    }
    return as_float(graph,
                    bl_graph_cast(graph, bl_graph_reshape(graph, weights, &integers->shape), rounding));
}

/* Zeros but for one, which a test of the whole table must not miss. */
static bl_node *nearly_zeros(bl_graph *graph, bl_dtype dtype, bl_shape shape, dice *source) {
    int count = (int)bl_shape_element_count(graph->shapes, &shape)->value;
    char *data = bl_arena_allocate(&graph->arena, count);
    data[PICK(source, 0, count - 1, count / 2)] = (char)roll(source, 0, 1);
    return bl_graph_data(graph, dtype, &shape, data);
}

START_TEST(weights_are_dequantized_inside_the_product) {
    dice source = {_i};
    trial test = {.graph = new_graph(),
                  .custom_target = target_numbered(_i % TARGET_COUNT),
                  .seed = _i,
                  .element = any_byte};
    bl_graph *graph = test.graph;
    int rows = PICK(&source, 1, 1, 1, 2, 4, 7, 40, 600), size = PICK(&source, 3, 8, 16, 32, 32, 64, 96, 77);
    int group_count = rows > 100 ? PICK(&source, 1, 2) : PICK(&source, 1, 1, 2, 5, 14);
    const bl_size *m = roll(&source, 0, 3) == 0 ? symbol(&test, rows, 1) : number(graph, rows);
    const bl_size *groups = number(graph, group_count), *k = number(graph, (int64_t)group_count * size);
    const bl_size *n = number(graph, rows > 100 ? PICK(&source, 32, 37) : PICK(&source, 5, 32, 67, 301));
    bl_dtype byte = PICK(&source, BL_INT8, BL_INT8, BL_UINT8);
    bool is_transposed = roll(&source, 0, 2) > 0;
    bl_node *integers = matrix_of(graph, byte, k, n, is_transposed), *scales = NULL, *zero_points = NULL;
    if (roll(&source, 0, 5) > 0)
        scales = matrix_of(graph, PICK(&source, BL_FLOAT32, BL_BFLOAT16, BL_FLOAT16), groups, n,
                           is_transposed != (roll(&source, 0, 4) == 0));
    int kind = roll(&source, 0, 4);
    if (kind > 2)
        zero_points = transpose(graph, nearly_zeros(graph, byte, (bl_shape){2, {n, groups}}, &source));
    else if (kind > 0)
        zero_points = matrix_of(graph, kind == 1 ? byte : BL_FLOAT32, groups, n, is_transposed);
    test.frozen_inputs = roll(&source, 0, 2) > 0 ? (1U << graph->input_count) - 1 : 0;
    bl_node *weights = dequantize(graph, integers, scales, zero_points,
                                  PICK(&source, BL_FLOAT32, BL_FLOAT32, BL_BFLOAT16, BL_FLOAT16));
    check(&test, bl_graph_matmul(graph, matrix_of(graph, BL_FLOAT32, m, k, false), weights));
    ck_assert_int_eq(test.summary.kernel_count, 1);
    ck_assert_int_eq(test.derived_count, 0);
}
END_TEST

/* Weights beyond L2, and more columns than one call of a GEMV takes. */
START_TEST(one_row_meets_large_weights) {
    trial test = {.graph = new_graph(), .seed = _i, .element = any_byte};
    bl_graph *graph = test.graph;
    const bl_size *k = number(graph, 256), *n = number(graph, 4203), *groups = number(graph, 4);
    bl_node *weights =
        dequantize(graph, matrix_of(graph, BL_INT8, k, n, _i), matrix_of(graph, BL_FLOAT32, groups, n, _i),
                   matrix_of(graph, BL_INT8, groups, n, _i), BL_BFLOAT16);
    check(&test, bl_graph_matmul(graph, input_of(graph, BL_FLOAT32, SHAPE(graph, 1, 256)), weights));
    ck_assert_int_eq(test.summary.kernel_count, 1);
}
END_TEST

/* Scales with 8 to 24 digits, so that many products are ties. The last few are huge or not finite. */
static bl_node *awkward_scales(bl_graph *graph, bl_dtype dtype, int count, dice *source) {
    static const uint32_t oddities[] = {0x7fffffff, 0xffffffff, 0x7f800000,
                                        0x7b7f0000, 0x77800000, 0x7f7f0000};
    uint32_t *bits = bl_arena_allocate(&graph->arena, count * sizeof *bits);
    for (int index = 0; index < count; index++) {
        uint32_t digits = (uint32_t)roll(source, 0, (1 << 23) - 1) & ~0U << PICK(source, 0, 13, 14, 15, 16);
        bits[index] = (uint32_t)roll(source, 0, 1) << 31 | (uint32_t)roll(source, 100, 150) << 23 | digits;
        if (count - index <= (int)BL_COUNT_OF(oddities))
            bits[index] = oddities[count - index - 1];
        if (dtype == BL_BFLOAT16)
            memcpy((char *)bits + 2L * index, &(uint16_t){bits[index] >> 16}, sizeof(uint16_t));
    }
    return bl_graph_data(graph, dtype, &(bl_shape){2, {number(graph, 1), number(graph, count)}}, bits);
}

/* Each row of A picks one weight of each column, so any wrong bit shows. */
START_TEST(weights_round_as_a_cast_does) {
    enum { K = 9, N = 9000 };
    static const float picks[5][K] = {{1}, {[8] = 1}, {[2] = 1}, {[3] = 1}, {[4] = 1}};
    dice source = {_i};
    trial test = {.graph = new_graph(), .seed = _i, .element = any_byte};
    bl_graph *graph = test.graph;
    bl_node *scales = awkward_scales(graph, _i % 2 == 0 ? BL_FLOAT32 : BL_BFLOAT16, N, &source);
    bl_node *weights = dequantize(graph, matrix_of(graph, BL_INT8, number(graph, K), number(graph, N), true),
                                  scales, input_of(graph, BL_INT8, SHAPE(graph, 1, N)), BL_BFLOAT16);
    bl_shape rows = SHAPE(graph, _i < 2 ? 1 : 5, K);
    check(&test, bl_graph_matmul(graph, bl_graph_data(graph, BL_FLOAT32, &rows, picks), weights));
    ck_assert_int_eq(test.summary.kernel_count, 1);
}
END_TEST

static bl_scalar least_or_greatest(dice *source, bl_dtype dtype) {
    (void)source;
    return (bl_scalar){.integer = dtype == BL_UINT8 ? UINT8_MAX : INT8_MIN};
}

START_TEST(integer_products_are_exact) {
    dice source = {_i};
    trial test = {.graph = new_graph(),
                  .custom_target = target_numbered(_i % TARGET_COUNT),
                  .seed = _i,
                  .element = roll(&source, 0, 3) == 0 ? least_or_greatest : any_byte};
    bl_graph *graph = test.graph;
    int rows = PICK(&source, 1, 1, 3, 7, 40, 600);
    const bl_size *m = roll(&source, 0, 3) == 0 ? symbol(&test, rows, 1) : number(graph, rows);
    const bl_size *k = number(graph, rows > 100 ? PICK(&source, 4, 36) : PICK(&source, 4, 33, 70, 128, 1700));
    const bl_size *n = number(graph, PICK(&source, 5, 32, 67));
    bl_node *b = matrix_of(graph, BL_INT8, k, n, roll(&source, 0, 3) > 0);
    test.frozen_inputs = roll(&source, 0, 2) == 0;
    bl_node *a =
        matrix_of(graph, _i / TARGET_COUNT % 2 == 0 ? BL_INT8 : BL_UINT8, m, k, roll(&source, 0, 5) == 0);
    check(&test,
          bl_graph_matmul(graph, bl_graph_cast(graph, a, BL_INT32), bl_graph_cast(graph, b, BL_INT32)));
}
END_TEST

enum { MOST_INTEGER_ROWS = 3 };

static bl_gemm_format watched;
static atomic_bool was_used;

static LLVMValueRef emit_watched_step(const bl_emitter *emitter, LLVMValueRef a, LLVMValueRef b,
                                      LLVMValueRef sum) {
    was_used = true;
    return watched.multiply_add(emitter, a, b, sum);
}

/* The target with one of its integer rows alone, in plain IR if this machine cannot run it. NULL if it has no
 * such row. */
static const bl_target *with_integer_row(const bl_target *whole, int wanted) {
    static bl_target target;
    static bl_gemm_format formats[MOST_FORMATS];
    int count = 0, seen = 0;
    for (const bl_gemm_format *format = whole->formats; format->microkernels != NULL; format++) {
        bool is_integer = format->microkernels == &bl_integer_microkernels;
        if (is_integer && seen++ != wanted)
            continue;
        formats[count] = *format;
        if (is_integer) {
            if (format->runs_here != NULL && !format->runs_here())
                write_in_plain_ir(&formats[count]);
            watched = formats[count];
            formats[count].multiply_add = emit_watched_step;
        }
        count++;
    }
    formats[count] = (bl_gemm_format){0};
    target = *whole;
    target.formats = formats;
    return seen > wanted ? &target : NULL;
}

/* Symbolic rows take both the GEMV and the tiles. Every sum of the first trial is as large as it can be. */
START_TEST(every_integer_row_is_exact) {
    const bl_target *target = with_integer_row(target_numbered(_i % TARGET_COUNT), _i / TARGET_COUNT);
    for (int round = 0; target != NULL && round < 2; round++) {
        trial test = {.graph = new_graph(),
                      .custom_target = target,
                      .seed = _i,
                      .element = round == 0 ? least_or_greatest : any_byte};
        bl_graph *graph = test.graph;
        const bl_size *k = number(graph, watched.multiply_matrices != NULL ? 1712 : 1700);
        bl_node *a = matrix_of(graph, watched.a == BL_INT16 ? BL_INT8 : watched.a,
                               symbol(&test, 3 + 4 * round, 1), k, false);
        bl_node *b = matrix_of(graph, BL_INT8, k, number(graph, 67), true);
        check(&test,
              bl_graph_matmul(graph, bl_graph_cast(graph, a, BL_INT32), bl_graph_cast(graph, b, BL_INT32)));
        ck_assert(was_used);
    }
}
END_TEST

/* The rows that ran in plain IR above, with their real instructions. */
START_TEST(every_integer_row_compiles_for_its_own_target) {
    static const char *const names[TARGET_COUNT] = {"avx512", "avx2", "sse4", "neon"};
    static bl_kernel kernel = {.dtype = BL_INT32};
    const bl_target *target;
    ck_assert_int_eq(bl_target_find(names[_i], &target, NULL), BL_OK);
    for (const bl_gemm_format *format = target->formats; format->microkernels != NULL; format++) {
        for (int is_gemv = 0; format->microkernels == &bl_integer_microkernels && is_gemv <= 1; is_gemv++) {
            kernel.kind = is_gemv ? BL_MICROKERNEL_DOT : BL_MICROKERNEL_TILES;
            int rows = is_gemv ? 1 : format->mr;
            kernel.microkernel =
                (bl_microkernel){.format = (int32_t)(format - target->formats),
                                 .mr = format->mr,
                                 .vectors = format->nr * (int)sizeof(int32_t) / target->vector_bytes,
                                 .fewest_rows = rows,
                                 .most_rows = rows,
                                 .steps = 4,
                                 .chains = 1,
                                 .has_tail = true};
            expect_to_compile(target, &kernel);
        }
    }
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("byte_weights");
    TCase *cases = tcase_create("byte_weights");
    tcase_add_loop_test(cases, weights_are_dequantized_inside_the_product, 0, scaled(24));
    tcase_add_loop_test(cases, one_row_meets_large_weights, 0, 2);
    tcase_add_loop_test(cases, weights_round_as_a_cast_does, 0, 4);
    tcase_add_loop_test(cases, integer_products_are_exact, 0, scaled(12));
    tcase_add_loop_test(cases, every_integer_row_is_exact, 0, MOST_INTEGER_ROWS * TARGET_COUNT);
    tcase_add_loop_test(cases, every_integer_row_compiles_for_its_own_target, 0, TARGET_COUNT);
    suite_add_tcase(suite, cases);
    return suite;
}
