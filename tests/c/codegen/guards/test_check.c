#include <string.h>

#include "codegen/guards/check.h"
#include "support/memory.h"
#include "tests/c/helpers/dice.h"
#include "tests/c/helpers/main.h"

enum { WORDS = 4096 };

/* Runs both forms of a check, which must agree on everything, and returns the label. */
static int32_t run_both(const bl_check *check, bl_check_function function, void *argument, intptr_t *kept) {
    static intptr_t native_kept[WORDS];
    int64_t symbols[2] = {0}, native_symbols[2] = {0};
    memset(native_kept, 0, sizeof native_kept);
    memset(kept, 0, sizeof native_kept);
    int32_t label = bl_check_evaluate(check, argument, symbols, kept);
    ck_assert_int_eq(function(argument, native_symbols, native_kept), label);
    ck_assert(memcmp(kept, native_kept, sizeof native_kept) == 0);
    ck_assert(memcmp(symbols, native_symbols, sizeof symbols) == 0);
    return label;
}

static bl_check_function compile(bl_check *check, bl_code **code) {
    bl_error error;
    bl_check_function function;
    ck_assert_msg(bl_check_finish(check, &error) == BL_OK, "%s", error.message);
    ck_assert_msg(bl_compile_check(check, code, &function, &error) == BL_OK, "%s", error.message);
    return function;
}

static bl_check *shape_check(bl_shapes *shapes) {
    bl_check *check = bl_check_create(shapes);
    if (check == NULL)
        return NULL;
    const bl_size *sizes[2];
    for (int index = 0; index < 2; index++) {
        sizes[index] = bl_shapes_new_symbol(shapes, 4 + index, (bl_range){2, INT64_MAX});
        bl_check_bind(check, sizes[index], bl_check_load(check, BL_CHECK_ARGUMENT, INT64_C(8) * index, 8));
    }
    bl_check_keep(check, bl_check_size(check, bl_size_product(shapes, sizes, 2)));
    bl_shapes_decide(shapes, bl_size_modulo(shapes, sizes[0], bl_size_constant(shapes, 4)), BL_EQUAL,
                     bl_size_constant(shapes, 0));
    return check;
}

START_TEST(a_failed_shape_guard_names_itself) {
    bl_shapes *shapes = bl_shapes_create(false);
    bl_check *check = shape_check(shapes);
    bl_shapes_release(shapes);
    bl_code *code;
    bl_check_function function = compile(check, &code);
    static intptr_t kept[WORDS];
    ck_assert_int_eq(bl_check_shape_guard_count(check), 3);
    ck_assert_int_eq(run_both(check, function, (int64_t[]){8, 7}, kept), 0);
    ck_assert_int_eq(kept[0], 56);
    ck_assert_str_eq(bl_check_label_text(check, run_both(check, function, (int64_t[]){8, 1}, kept)),
                     "2 <= s1");
    ck_assert_str_eq(bl_check_label_text(check, run_both(check, function, (int64_t[]){9, 7}, kept)),
                     "s0%4 == 0");
    int32_t label = run_both(check, function, (int64_t[]){8, INT64_MAX / 4}, kept);
    ck_assert_ptr_nonnull(strstr(bl_check_label_text(check, label), "overflow"));
    bl_code_release(code);
    bl_check_destroy(check);
}

static intptr_t mix(intptr_t first, intptr_t second, intptr_t third, intptr_t fourth) {
    return first ^ second >> 1 ^ third >> 2 ^ fourth >> 3;
}

static intptr_t label_if_odd(intptr_t word, intptr_t label) {
    return word & 1 ? label : 0;
}

/* A register, and the word that it must hold. */
typedef struct known {
    bl_register number;
    int64_t value;
} known;

static known random_word(dice *random, bl_check *check, const int64_t *memory, const known *from) {
    int choice = roll(random, 0, 6);
    if (choice <= BL_WORD_AND) {
        uint64_t left = (uint64_t)from[0].value;
        uint64_t right = (uint64_t)from[1].value;
        uint64_t results[] = {left + right, left - right, left * right, left & right};
        return (known){bl_check_compute(check, (bl_word_op)choice, from[0].number, from[1].number),
                       (int64_t)results[choice]};
    }
    if (choice == 4) {
        bl_register arguments[] = {from[0].number, from[1].number, from[2].number, from[3].number};
        return (known){bl_check_call(check, (bl_check_helper)mix, arguments, 4),
                       mix(from[0].value, from[1].value, from[2].value, from[3].value)};
    }
    int bytes = 1 << roll(random, 0, 3);
    int offset = roll(random, 0, 500);
    bl_register base = choice == 5 ? BL_CHECK_ARGUMENT : bl_check_address(check, memory);
    known loaded = {bl_check_load(check, base, offset, bytes), 0};
    memcpy(&loaded.value, (const char *)memory + offset, (size_t)bytes);
    return loaded;
}

static void add_true_guard(dice *random, bl_check *check, const known *from) {
    int32_t label = bl_check_label(check, "a guard");
    bl_relation relation = (bl_relation)roll(random, BL_EQUAL, BL_LESS_EQUAL);
    if (bl_relation_holds(from[0].value, relation, from[1].value)) {
        bl_check_guard(check, from[0].number, relation, from[1].number, label);
    } else if (from[2].value % 2 == 0) {
        bl_register arguments[] = {from[2].number, bl_check_constant(check, label)};
        bl_check_recheck(check, from[0].number, bl_check_constant(check, from[0].value),
                         (bl_check_helper)label_if_odd, arguments, 2);
    }
}

/* The lengths fall on both sides of the one at which pieces start to share code. */
START_TEST(random_checks_agree_with_the_evaluator) {
    static known words[WORDS];
    static intptr_t expected[WORDS], kept[WORDS];
    dice random = {(uint64_t)_i};
    int64_t memory[64];
    for (size_t index = 0; index < BL_COUNT_OF(memory); index++)
        memory[index] = (int64_t)bl_hash_combine(index, (uint64_t)_i);
    bl_shapes *shapes = bl_shapes_create(false);
    bl_check *check = bl_check_create(shapes);
    const bl_size *symbol = bl_shapes_new_symbol(shapes, 5, (bl_range){INT64_MIN, INT64_MAX});
    words[0] = (known){bl_check_constant(check, 5), 5};
    bl_check_bind(check, symbol, words[0].number);
    words[1] = (known){bl_check_size(check, bl_size_multiply(shapes, symbol, symbol)), 25};
    for (int count = 2; count < 8 << _i % 9; count++) {
        known from[4];
        for (int index = 0; index < 4; index++)
            from[index] =
                words[roll(&random, count < 3 || roll(&random, 0, 3) == 0 ? 0 : count - 3, count - 1)];
        words[count] = random_word(&random, check, memory, from);
        if (roll(&random, 0, 2) == 0)
            add_true_guard(&random, check, from);
        if (roll(&random, 0, 3) == 0)
            expected[bl_check_keep(check, from[3].number)] = from[3].value;
        if (count % 16 == 0)
            bl_check_expect_read(check, count % 32 == 0 ? memory : NULL);
    }
    bl_code *code;
    bl_check_function function = compile(check, &code);
    ck_assert_int_eq(run_both(check, function, memory, kept), 0);
    ck_assert(memcmp(kept, expected, (size_t)bl_check_kept_count(check) * sizeof *kept) == 0);
    for (size_t index = 0; index < BL_COUNT_OF(memory); index++) {
        memory[index] = ~memory[index];
        run_both(check, function, memory, kept);
        memory[index] = ~memory[index];
    }
    bl_code_release(code);
    bl_check_destroy(check);
    bl_shapes_release(shapes);
}

START_TEST(each_allocation_can_fail) {
    for (long successes = 0;; successes++) {
        bl_fail_allocation_after(successes);
        bl_shapes *shapes = bl_shapes_create(false);
        bl_check *check = shape_check(shapes);
        for (int index = 0; check != NULL && index < 1000; index++)
            bl_check_keep(check, BL_CHECK_ARGUMENT);
        bl_code *code = NULL;
        bl_check_function function;
        bl_status status = check != NULL ? bl_check_finish(check, NULL) : BL_OUT_OF_MEMORY;
        if (status == BL_OK)
            status = bl_compile_check(check, &code, &function, NULL);
        bool has_failed = bl_fail_allocation_after(-1) < 0;
        ck_assert_int_eq(status, has_failed ? BL_OUT_OF_MEMORY : BL_OK);
        bl_code_release(code);
        bl_check_destroy(check);
        bl_shapes_release(shapes);
        if (!has_failed)
            break;
    }
}

Suite *test_suite(void) {
    Suite *suite = suite_create("check");
    TCase *tests = tcase_create("check");
    tcase_add_test(tests, a_failed_shape_guard_names_itself);
    tcase_add_loop_test(tests, random_checks_agree_with_the_evaluator, 0, 18);
    tcase_add_test(tests, each_allocation_can_fail);
    suite_add_tcase(suite, tests);
    return suite;
}
