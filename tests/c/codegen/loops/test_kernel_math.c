/* Every elementwise operator on every dtype, on the values that break things, and the error of each
 * transcendental. BRUSHLESS_TEST_SCALE samples more, and prints the errors that it finds. */
#include <float.h>
#include <math.h>

#include "codegen/target/targets.h"
#include "ir/graph/builder.h"
#include "ir/graph/scalar.h"
#include "tests/c/helpers/main.h"
#include "tests/c/helpers/oracle.h"

static const char *const targets[] = {"avx512", "avx2", "sse4", "neon"};

static bl_scalar awkward_element(dice *source, bl_dtype dtype) {
    static const double reals[] = {0,    1,      0.5,  1.5,    2,    2.5,      3,    8,     1e-3,
                                   1e-7, 1e-40,  88.7, 104,    255,  300,      1000, 65519, 65520,
                                   3e6,  0x1p31, 3e9,  0x1p63, 3e38, INFINITY, NAN};
    static const int64_t integers[] = {0,     1,     2,        3,         7,         8,        15,
                                       16,    31,    32,       63,        64,        127,      128,
                                       32767, 32768, 16777217, INT32_MAX, 1LL << 31, INT64_MAX};
    int sign = roll(source, 0, 1) == 0 ? -1 : 1;
    if (bl_dtype_is_float(dtype)) {
        double real = roll(source, 0, 3) == 0 ? roll(source, 0, 99999) / 9973.0
                                              : reals[roll(source, 0, (int)BL_COUNT_OF(reals) - 1)];
        return bl_scalar_cast((bl_scalar){.real = sign * real}, BL_FLOAT64, dtype);
    }
    int64_t integer =
        sign * integers[roll(source, 0, (int)BL_COUNT_OF(integers) - 1)] - (sign < 0 && roll(source, 0, 1));
    return bl_scalar_cast((bl_scalar){.integer = dtype == BL_BOOL ? sign > 0 : integer}, BL_INT64, dtype);
}

static bool is_approximate(bl_op op) {
    return (op >= BL_OP_EXP && op <= BL_OP_HYPOT) || op == BL_OP_MULTIPLY_ADD;
}

static void add_operator(bl_graph *graph, bl_op op, bl_node **inputs) {
    int count = bl_op_table[op].operand_count;
    bl_node *result = NULL;
    if (op == BL_OP_SELECT)
        result = bl_graph_ternary(graph, op, bl_graph_cast(graph, inputs[2], BL_BOOL), inputs[0], inputs[1]);
    else if (op == BL_OP_MULTIPLY_ADD)
        result =
            bl_graph_ternary(graph, op, inputs[0], bl_graph_real(graph, inputs[0]->dtype, 0.5), inputs[1]);
    else if (count == 2)
        result = bl_graph_binary(graph, op, inputs[0], inputs[1]);
    else
        result = bl_graph_unary(graph, op, inputs[0]);
    bl_graph_add_output(graph, result);
    /* The comparison takes one zero for the other, so a division shows the sign. */
    if (bl_dtype_is_float(result->dtype) && bl_op_accepts(BL_OP_COPYSIGN, result->dtype) &&
        op != BL_OP_MINIMUM && op != BL_OP_MAXIMUM) {
        bl_node *is_zero =
            bl_graph_binary(graph, BL_OP_EQUAL, result, bl_graph_real(graph, result->dtype, 0));
        bl_node *one = bl_graph_real(graph, result->dtype, 1);
        bl_graph_add_output(graph, bl_graph_ternary(graph, BL_OP_SELECT, is_zero,
                                                    bl_graph_binary(graph, BL_OP_DIVIDE, one, result), one));
    }
}

/* An odd count leaves a tail, and a count of one makes the kernel scalar. */
static void check_operators(const char *target, bl_dtype dtype, bool approximate, int64_t count) {
    bl_graph *graph = new_graph();
    bl_node *inputs[3];
    for (int index = 0; index < 3; index++)
        inputs[index] = input_of(graph, dtype, SHAPE(graph, count));
    for (int op = 0; op < BL_OP_COUNT; op++)
        if ((bl_op_table[op].flags & BL_ELEMENTWISE) && op != BL_OP_CAST && op != BL_OP_BITCAST &&
            bl_op_accepts(op, dtype) && is_approximate(op) == approximate)
            add_operator(graph, op, inputs);
    for (int other = 0; !approximate && other < BL_DTYPE_COUNT; other++) {
        bl_graph_add_output(graph, bl_graph_cast(graph, inputs[0], other));
        if (bl_dtype_table[other].bytes == bl_dtype_table[dtype].bytes && other != BL_BOOL &&
            !bl_dtype_is_float(dtype) && dtype != BL_BOOL)
            bl_graph_add_output(graph, bl_graph_bitcast(graph, inputs[0], other));
    }
    trial test = {.graph = graph, .target = target, .seed = dtype, .element = awkward_element};
    for (size_t index = 0; approximate && index < graph->outputs.count; index++)
        test.tolerances[index] = dtype == BL_FLOAT32 ? 2e-45 : 1e-323;
    test.relative_tolerance = approximate ? 4 * (dtype == BL_FLOAT32 ? FLT_EPSILON : DBL_EPSILON) : 0;
    compare_with_reference(&test);
}

START_TEST(operators_match_the_reference) {
    for (int dtype = 0; can_run(targets[_i]) && dtype < BL_DTYPE_COUNT; dtype++) {
        check_operators(targets[_i], dtype, false, 9999);
        check_operators(targets[_i], dtype, false, 1);
        if (dtype == BL_FLOAT32 || dtype == BL_FLOAT64) {
            check_operators(targets[_i], dtype, true, 9999);
            check_operators(targets[_i], dtype, true, 1);
        }
    }
}
END_TEST

/* In units in the last place. No bound means that libm does the work. */
static const struct {
    bl_op op;
    long double (*exact)(long double);
    double single_bound, double_bound;
} functions[] = {
    {BL_OP_EXP, expl, 1.5, 1.5},    {BL_OP_EXP2, exp2l, 1.5, 0},     {BL_OP_EXPM1, expm1l, 2, 2.5},
    {BL_OP_LOG, logl, 1.5, 1.5},    {BL_OP_LOG1P, log1pl, 1.5, 1.5}, {BL_OP_TANH, tanhl, 3, 3},
    {BL_OP_ERF, erfl, 1.5, 0},      {BL_OP_SIN, sinl, 2, 2.5},       {BL_OP_COS, cosl, 2, 2.5},
    {BL_OP_LOG2, log2l, 0.51, 0},   {BL_OP_LOG10, log10l, 0.51, 0},  {BL_OP_TAN, tanl, 1, 0},
    {BL_OP_ASIN, asinl, 0.51, 0},   {BL_OP_ACOS, acosl, 0.51, 0},    {BL_OP_ATAN, atanl, 0.51, 0},
    {BL_OP_SINH, sinhl, 0.51, 0},   {BL_OP_COSH, coshl, 0.51, 0},    {BL_OP_ASINH, asinhl, 0.51, 0},
    {BL_OP_ACOSH, acoshl, 0.51, 0}, {BL_OP_ATANH, atanhl, 0.51, 0},
};

/* Every binade, but mostly those near 1. */
static double sample(dice *source, bl_dtype dtype) {
    int reach = dtype == BL_FLOAT32 ? 149 : 1074;
    int exponent =
        roll(source, 0, 3) == 0 ? roll(source, -reach, reach) : roll(source, -4, roll(source, 0, 20));
    double fraction = 1 + roll(source, 0, (1 << 26) - 1) * 0x1p-26 + roll(source, 0, (1 << 26) - 1) * 0x1p-52;
    return ldexp(roll(source, 0, 1) == 0 ? fraction : -fraction, exponent);
}

static double error_of(bl_dtype dtype, double got, long double exact) {
    bool is_single = dtype == BL_FLOAT32;
    double nearest = is_single ? (float)exact : (double)exact;
    if (!isfinite(nearest) || !isfinite(got))
        return got == nearest || (isnan(got) && isnan(nearest)) ? 0 : INFINITY;
    long double unit = fmaxl(ldexpl(1, (exact == 0 ? -2000 : ilogbl(exact)) - (is_single ? 23 : 52)),
                             is_single ? 0x1p-149 : 0x1p-1074);
    return (double)(fabsl(got - exact) / unit);
}

static double measure(const char *target, size_t function, bl_dtype dtype) {
    enum { COUNT = 20000 };
    static double arguments[COUNT], results[COUNT];
    bl_graph *graph = new_graph();
    bl_graph_add_output(
        graph, bl_graph_unary(graph, functions[function].op, input_of(graph, dtype, SHAPE(graph, COUNT))));
    bl_compile_options options = {.verify = true};
    bl_plan *plan;
    ck_assert(bl_target_find(target, &options.target, NULL) == BL_OK &&
              bl_compile_graph(graph, &options, &plan, NULL) == BL_OK);
    dice source = {function};
    double worst = 0;
    for (int round = 0; round < scaled(1); round++) {
        for (int index = 0; index < COUNT; index++)
            bl_scalar_store(dtype, arguments, index, (bl_scalar){.real = sample(&source, dtype)});
        ck_assert_int_eq(
            bl_plan_run(plan, &(bl_run){.inputs = (void *[]){arguments}, .outputs = (void *[]){results}},
                        NULL),
            BL_OK);
        for (int index = 0; index < COUNT; index++)
            worst = fmax(worst,
                         error_of(dtype, bl_scalar_load(dtype, results, index).real,
                                  functions[function].exact(bl_scalar_load(dtype, arguments, index).real)));
    }
    bl_plan_destroy(plan);
    bl_graph_destroy(graph);
    return worst;
}

START_TEST(transcendentals_keep_their_bounds) {
    for (size_t index = 0; can_run(targets[_i]) && index < BL_COUNT_OF(functions); index++) {
        const char *name = bl_op_table[functions[index].op].text;
        double single = measure(targets[_i], index, BL_FLOAT32);
        double wide = functions[index].double_bound > 0 ? measure(targets[_i], index, BL_FLOAT64) : 0;
        if (scaled(1) > 1)
            (void)fprintf(stderr, "%s %s: float32 %.2f, float64 %.2f\n", targets[_i], name, single, wide);
        ck_assert_msg(single <= functions[index].single_bound && wide <= functions[index].double_bound,
                      "%s on %s is off by %g and %g ULP", name, targets[_i], single, wide);
    }
}
END_TEST

/* As GELU has it. Far out it is exactly 0 or 1, so that a product with x is not large. */
START_TEST(the_normal_distribution_keeps_its_bound) {
    enum { COUNT = 20000 };
    static float arguments[COUNT] = {NAN, INFINITY, -INFINITY, 1e30F, -1e30F, 0}, results[COUNT];
    if (!can_run(targets[_i]))
        return;
    bl_graph *graph = new_graph();
    bl_node *half = bl_graph_real(graph, BL_FLOAT32, 0.5);
    bl_node *error_function =
        bl_graph_unary(graph, BL_OP_ERF, input_of(graph, BL_FLOAT32, SHAPE(graph, COUNT)));
    bl_graph_add_output(graph, bl_graph_ternary(graph, BL_OP_MULTIPLY_ADD, error_function, half, half));
    bl_compile_options options = {.verify = true};
    bl_plan *plan;
    ck_assert(bl_target_find(targets[_i], &options.target, NULL) == BL_OK &&
              bl_compile_graph(graph, &options, &plan, NULL) == BL_OK);
    for (int index = 6; index < COUNT; index++)
        arguments[index] = (float)index * 10 / COUNT - 5;
    ck_assert_int_eq(
        bl_plan_run(plan, &(bl_run){.inputs = (void *[]){arguments}, .outputs = (void *[]){results}}, NULL),
        BL_OK);
    ck_assert(isnan(results[0]));
    for (int index = 1; index < COUNT; index++) {
        double exact = erfc(-(double)arguments[index]) / 2;
        if (fabsf(arguments[index]) >= 4)
            ck_assert_float_eq(results[index], arguments[index] > 0);
        ck_assert_double_le(fabs(results[index] - exact), 1e-7);
    }
    bl_plan_destroy(plan);
    bl_graph_destroy(graph);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("kernel math");
    TCase *cases = tcase_create("kernel math");
    tcase_add_loop_test(cases, operators_match_the_reference, 0, (int)BL_COUNT_OF(targets));
    tcase_add_loop_test(cases, transcendentals_keep_their_bounds, 0, (int)BL_COUNT_OF(targets));
    tcase_add_loop_test(cases, the_normal_distribution_keeps_its_bound, 0, (int)BL_COUNT_OF(targets));
    suite_add_tcase(suite, cases);
    return suite;
}
