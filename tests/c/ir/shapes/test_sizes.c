#include "ir/shapes/events.h"
#include "tests/c/helpers/dice.h"
#include "tests/c/helpers/guards.h"
#include "tests/c/helpers/main.h"

static bl_shapes *shapes;
static const bl_size *s0, *s1, *s2;

static void set_up(void) {
    shapes = bl_shapes_create(true);
    s0 = bl_shapes_new_symbol(shapes, 16, (bl_range){2, INT64_MAX});
    s1 = bl_shapes_new_symbol(shapes, 17, (bl_range){2, INT64_MAX});
    s2 = bl_shapes_new_symbol(shapes, 33, (bl_range){2, INT64_MAX});
}

static void tear_down(void) {
    bl_shapes_release(shapes);
}

#define NUMBER(value) bl_size_constant(shapes, value)
#define ADD(left, right) bl_size_add(shapes, left, right)
#define SUBTRACT(left, right) bl_size_subtract(shapes, left, right)
#define TIMES(left, right) bl_size_multiply(shapes, left, right)
#define DIVIDE(left, right) bl_size_floor_divide(shapes, left, right)
#define MODULO(left, right) bl_size_modulo(shapes, left, right)

static const char *text_of(const bl_size *size) {
    static char buffer[256];
    return bl_size_format(bl_size_simplify(shapes, size), buffer, sizeof buffer);
}

static const char *guards_text(void) {
    static char buffer[1024];
    const bl_shape_guard *guards;
    size_t count;
    ck_assert_int_eq(bl_shapes_guards(shapes, &guards, &count, NULL), BL_OK);
    size_t length = 0;
    for (size_t index = 0; index < count; index++) {
        char text[128];
        length += (size_t)snprintf(buffer + length, sizeof buffer - length, "%s%s", index > 0 ? "; " : "",
                                   bl_shape_guard_format(&guards[index], text, sizeof text));
    }
    return buffer;
}

START_TEST(equal_polynomials_are_one_pointer) {
    ck_assert_ptr_eq(TIMES(ADD(s0, s1), SUBTRACT(s0, s1)), SUBTRACT(TIMES(s0, s0), TIMES(s1, s1)));
    ck_assert_ptr_eq(SUBTRACT(ADD(s1, s0), s1), s0);
    ck_assert_str_eq(text_of(SUBTRACT(TIMES(ADD(s1, NUMBER(-1)), s0), NUMBER(3))), "s0*s1 - s0 - 3");
}

START_TEST(division_cancels_exact_factors) {
    const bl_size *area = TIMES(s0, s1);
    ck_assert_str_eq(text_of(DIVIDE(TIMES(area, NUMBER(384)), area)), "384");
    ck_assert_str_eq(text_of(MODULO(TIMES(area, NUMBER(384)), TIMES(s1, NUMBER(12)))), "0");
    ck_assert_str_eq(text_of(DIVIDE(TIMES(ADD(s0, NUMBER(1)), s1), ADD(s0, NUMBER(1)))), "s1");
    ck_assert_str_eq(text_of(DIVIDE(TIMES(area, NUMBER(2)), TIMES(s1, NUMBER(6)))), "s0//3");
    ck_assert_str_eq(text_of(DIVIDE(ADD(DIVIDE(s0, NUMBER(2)), NUMBER(1)), NUMBER(2))), "(s0 + 2)//4");
    ck_assert_str_eq(guards_text(), "2 <= s0; 2 <= s1; 2 <= s2");
}

START_TEST(ranges_resolve_minima_and_maxima) {
    ck_assert_ptr_eq(bl_size_minimum(shapes, s0, NUMBER(INT64_MAX)), s0);
    ck_assert_ptr_eq(bl_size_maximum(shapes, TIMES(s0, s1), s1), TIMES(s0, s1));
    const bl_size *clamped = bl_size_minimum(shapes, s0, NUMBER(512));
    ck_assert_str_eq(text_of(clamped), "min(512, s0)");
    ck_assert(bl_shapes_prove(shapes, clamped, BL_LESS_EQUAL, s0));
    ck_assert(bl_shapes_decide(shapes, s0, BL_LESS, NUMBER(100)));
    ck_assert_str_eq(text_of(clamped), "s0");
}

START_TEST(overflow_and_division_by_zero_are_errors) {
    ck_assert_ptr_null(ADD(TIMES(s0, NUMBER(INT64_MAX / 2)), s1));
    ck_assert_int_eq(bl_shapes_error(shapes)->status, BL_OVERFLOW);
    bl_shapes_clear_error(shapes);
    ck_assert_ptr_null(DIVIDE(s1, SUBTRACT(s0, NUMBER(16))));
    ck_assert_int_eq(bl_shapes_error(shapes)->status, BL_INVALID_ARGUMENT);
    int64_t value;
    ck_assert(!bl_size_evaluate(TIMES(s0, s1), (int64_t[]){INT64_C(1) << 32, INT64_C(1) << 31}, &value));
}

START_TEST(a_cancelled_divisor_is_still_guarded) {
    const bl_size *divisor = SUBTRACT(s0, NUMBER(5));
    ck_assert_ptr_eq(DIVIDE(TIMES(divisor, s1), divisor), s1);
    ck_assert_str_eq(guards_text(), "2 <= s0; 2 <= s1; 2 <= s2; s0 != 5");
}

START_TEST(a_size_that_keeps_growing_fails_cleanly) {
    const bl_size *size = s0;
    for (int step = 0; step < 1000; step++)
        size = MODULO(ADD(TIMES(size, size), s1), NUMBER(1009));
    ck_assert_ptr_null(size);
    ck_assert_int_eq(bl_shapes_error(shapes)->status, BL_OVERFLOW);
}

START_TEST(equalities_become_substitutions) {
    ck_assert(bl_shapes_decide(shapes, ADD(s0, s1), BL_EQUAL, s2));
    ck_assert(bl_shapes_decide(shapes, s1, BL_EQUAL, ADD(s0, NUMBER(1))));
    ck_assert_str_eq(text_of(s2), "2*s0 + 1");
    ck_assert_str_eq(guards_text(), "s1 == s0 + 1; s2 == s0 + s1; 2 <= s0");
    ck_assert_int_eq(bl_shapes_specialize(shapes, s2), 33);
    ck_assert_str_eq(text_of(s1), "17");
}

START_TEST(divisibility_is_remembered) {
    ck_assert(bl_shapes_decide(shapes, MODULO(s0, NUMBER(8)), BL_EQUAL, NUMBER(0)));
    ck_assert_str_eq(text_of(TIMES(DIVIDE(s0, NUMBER(8)), NUMBER(24))), "3*s0");
}

START_TEST(implied_guards_are_dropped) {
    ck_assert(bl_shapes_decide(shapes, s0, BL_LESS, s2));
    ck_assert(bl_shapes_decide(shapes, s0, BL_LESS, s1));
    ck_assert(!bl_shapes_decide(shapes, s2, BL_LESS_EQUAL, s1));
    ck_assert(!bl_shapes_decide(shapes, TIMES(s0, s2), BL_EQUAL, NUMBER(1)));
    ck_assert(bl_shapes_decide(shapes, NUMBER(9), BL_LESS, TIMES(s0, NUMBER(2))));
    ck_assert_str_eq(guards_text(), "5 <= s0; s0 - s1 <= -1; s1 - s2 <= -1");
}

/* Random expressions, each beside its true values at many points. */
enum { SYMBOLS = 3, LOW = -2, SIDE = 9, POINTS = SIDE * SIDE * SIDE, EXPRESSIONS = 24 };

typedef struct expression {
    const bl_size *size;
    int64_t values[POINTS];
} expression;

typedef struct experiment {
    dice random;
    int count;
    expression expressions[EXPRESSIONS];
    bool agrees[POINTS]; /* Whether each decision so far goes at this point as it did on the hints. */
} experiment;

static int64_t python_divide(int64_t left, int64_t right) {
    int64_t quotient = left / right;
    return quotient * right != left && (left ^ right) < 0 ? quotient - 1 : quotient;
}

static int64_t true_value(int operation, int64_t left, int64_t right) {
    switch (operation) {
    case 0:
        return left + right;
    case 1:
        return left - right;
    case 2:
        return left * right;
    case 3:
        return left < right ? left : right;
    case 4:
        return left > right ? left : right;
    case 5:
        return python_divide(left, right);
    default:
        return left - python_divide(left, right) * right;
    }
}

static void add_symbols(experiment *state) {
    for (int point = 0; point < POINTS; point++)
        state->agrees[point] = true;
    for (int stride = 1; state->count < SYMBOLS; stride *= SIDE) {
        expression *symbol = &state->expressions[state->count++];
        int low = roll(&state->random, LOW - 1, 2);
        bl_range range = {low < LOW ? INT64_MIN : low, roll(&state->random, 0, 2) == 0 ? 5 : INT64_MAX};
        symbol->size = bl_shapes_new_symbol(shapes, roll(&state->random, low < LOW ? LOW : low, 5), range);
        for (int point = 0; point < POINTS; point++) {
            symbol->values[point] = LOW + point / stride % SIDE;
            state->agrees[point] &= symbol->values[point] >= range.low && symbol->values[point] <= range.high;
        }
    }
}

static const expression *pick(experiment *state) {
    return &state->expressions[roll(&state->random, 0, state->count - 1)];
}

static void add_expression(experiment *state) {
    static const bl_size *(*const builders[])(bl_shapes *, const bl_size *, const bl_size *) = {
        bl_size_add,     bl_size_subtract,     bl_size_multiply, bl_size_minimum,
        bl_size_maximum, bl_size_floor_divide, bl_size_modulo};
    const expression *left = pick(state);
    const expression *right = pick(state);
    int operation = roll(&state->random, -2, 6);
    int constant = roll(&state->random, -3, 8);
    for (int point = 0; point < POINTS; point++)
        if (llabs(left->values[point]) > 10000 || llabs(right->values[point]) > 10000)
            operation = -1;
    if (operation >= 5 && right->size->hint == 0)
        return;
    expression *result = &state->expressions[state->count++];
    result->size = operation < 0 ? NUMBER(constant) : builders[operation](shapes, left->size, right->size);
    ck_assert_ptr_nonnull(result->size);
    for (int point = 0; point < POINTS; point++) {
        bool raises = operation >= 5 && right->values[point] == 0;
        state->agrees[point] &= !raises;
        result->values[point] = operation < 0 || raises
                                    ? constant
                                    : true_value(operation, left->values[point], right->values[point]);
    }
}

static void add_decision(experiment *state) {
    const expression *left = pick(state);
    const expression *right = pick(state);
    bl_relation relation = (bl_relation)roll(&state->random, BL_EQUAL, BL_LESS_EQUAL);
    bool answer = bl_shapes_decide(shapes, left->size, relation, right->size);
    for (int point = 0; point < POINTS; point++)
        state->agrees[point] &=
            bl_relation_holds(left->values[point], relation, right->values[point]) == answer;
}

static bool keeps_value(const expression *built, bl_range range, const int64_t *symbols, int point) {
    int64_t value, simplified;
    return bl_size_evaluate(built->size, symbols, &value) && value == built->values[point] &&
           bl_size_evaluate(bl_size_simplify(shapes, built->size), symbols, &simplified) &&
           simplified == value && range.low <= value && value <= range.high;
}

static void run_experiment(int seed) {
    static experiment state;
    state = (experiment){.random = {(uint64_t)seed}};
    add_symbols(&state);
    while (state.count < EXPRESSIONS) {
        add_expression(&state);
        if (roll(&state.random, 0, 4) == 0)
            add_decision(&state);
    }
    bl_error error;
    ck_assert_msg(bl_shapes_verify(shapes, &error) == BL_OK, "seed %d: %s", seed, error.message);
    bl_range ranges[EXPRESSIONS];
    for (int index = 0; index < EXPRESSIONS; index++)
        ranges[index] = bl_size_range(shapes, state.expressions[index].size);
    const bl_shape_guard *guards;
    size_t count;
    ck_assert_int_eq(bl_shapes_guards(shapes, &guards, &count, NULL), BL_OK);
    for (int point = 0; point < POINTS; point++) {
        int64_t symbols[SYMBOLS];
        for (int index = 0; index < SYMBOLS; index++)
            symbols[index] = state.expressions[index].values[point];
        if (all_hold(guards, count, symbols) != state.agrees[point])
            ck_abort_msg("seed %d: the guards are not the decisions at point %d: %s", seed, point,
                         guards_text());
        for (int index = 0; index < EXPRESSIONS && state.agrees[point]; index++)
            if (!keeps_value(&state.expressions[index], ranges[index], symbols, point))
                ck_abort_msg("seed %d: %s is wrong at point %d", seed, text_of(state.expressions[index].size),
                             point);
    }
}

/* The guards hold exactly where every decision goes the same way, and there every size has its true value.
 * bl_shapes_verify adds that replay gives an equal environment. */
START_TEST(random_sizes_keep_their_values) {
    for (int seed = 0; seed < scaled(1500); seed++) {
        bl_shapes_release(shapes);
        shapes = bl_shapes_create(true);
        run_experiment(seed);
    }
}

Suite *test_suite(void) {
    Suite *suite = suite_create("sizes");
    TCase *tests = tcase_create("sizes");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, equal_polynomials_are_one_pointer);
    tcase_add_test(tests, division_cancels_exact_factors);
    tcase_add_test(tests, ranges_resolve_minima_and_maxima);
    tcase_add_test(tests, overflow_and_division_by_zero_are_errors);
    tcase_add_test(tests, a_cancelled_divisor_is_still_guarded);
    tcase_add_test(tests, a_size_that_keeps_growing_fails_cleanly);
    tcase_add_test(tests, equalities_become_substitutions);
    tcase_add_test(tests, divisibility_is_remembered);
    tcase_add_test(tests, implied_guards_are_dropped);
    tcase_add_test(tests, random_sizes_keep_their_values);
    suite_add_tcase(suite, tests);
    return suite;
}
