/* A memo must answer as its check does, whatever changes between runs, and must seldom need the check. */
#include <stdlib.h>
#include <string.h>

#include "runtime/check_memo.h"
#include "support/memory.h"
#include "tests/c/helpers/dice.h"
#include "tests/c/helpers/main.h"

enum { NODE_COUNT = 600, KIND = 7, KEPT_WORDS = 2 * NODE_COUNT };

/* A stand-in for a model: a list whose links are guarded, and whose payloads are kept. */
typedef struct node {
    struct node *next;
    int64_t kind, version, payload;
    struct node *self;
} node;

static node *first;
static bl_check *check;
static int full_runs, restarts;

static int32_t run_in_full(void *argument, int64_t *symbols, intptr_t *kept) {
    full_runs++;
    return bl_check_evaluate(check, argument, symbols, kept);
}

static void restart(void *argument) {
    (void)argument;
    restarts++;
}

static intptr_t label_if_odd(intptr_t version, intptr_t label) {
    return version % 2 != 0 ? label : 0;
}

static node *get_self(node *item) {
    return item->self != NULL ? item->self : item;
}

static node *new_node(node *next) {
    node *item = malloc(sizeof *item);
    *item = (node){.next = next, .kind = KIND, .self = item};
    return item;
}

static void set_up(void) {
    bl_shapes *shapes = bl_shapes_create(false);
    check = bl_check_create(shapes);
    bl_shapes_release(shapes);
    first = NULL;
    full_runs = restarts = 0;
    bl_register zero = bl_check_constant(check, 0), limit = bl_check_load(check, BL_CHECK_ARGUMENT, 0, 8);
    bl_register item = bl_check_load(check, bl_check_address(check, (void *)&first), 0, 8);
    for (int index = 0; index < NODE_COUNT; index++) {
        first = new_node(first);
        int32_t label = bl_check_label(check, "node %d", index);
        bl_check_guard(check, item, BL_NOT_EQUAL, zero, label);
        item = bl_check_get_field(check, (bl_check_helper)get_self, item, offsetof(node, self));
        bl_check_guard(check, bl_check_load(check, item, offsetof(node, kind), index % 50 == 0 ? 4 : 8),
                       BL_EQUAL, bl_check_constant(check, KIND), label);
        bl_register version = bl_check_load(check, item, offsetof(node, version), 8);
        bl_check_recheck(check, version, zero, (bl_check_helper)label_if_odd,
                         (bl_register[]){version, bl_check_constant(check, label)}, 2);
        bl_register payload = bl_check_load(check, item, offsetof(node, payload), 8);
        bl_check_keep(check, payload);
        if (index % 100 == 0) {
            bl_check_guard(check, payload, BL_LESS, limit, label);
            bl_check_keep(check, bl_check_compute(check, BL_WORD_ADD, payload, limit));
        }
        item = bl_check_load(check, item, offsetof(node, next), 8);
    }
    ck_assert_int_eq(bl_check_finish(check, NULL), BL_OK);
}

static void tear_down(void) {
    while (first != NULL) {
        node *next = first->next;
        free(first);
        first = next;
    }
    bl_check_destroy(check);
}

static void expect_the_checks_answer(bl_check_memo *memo, int64_t limit) {
    intptr_t kept[KEPT_WORDS] = {0}, expected[KEPT_WORDS] = {0};
    int32_t label = bl_check_evaluate(check, &limit, NULL, expected);
    ck_assert_int_eq(bl_check_memo_run(memo, &limit, NULL, kept), label);
    ck_assert(label != 0 || memcmp(kept, expected, sizeof kept) == 0);
}

static node **link_to(int index) {
    node **link = &first;
    while (index-- > 0)
        link = &(*link)->next;
    return link;
}

START_TEST(words_that_keep_changing_do_not_spoil_the_short_cut) {
    bl_check_memo *memo = bl_check_memo_create(check, run_in_full, restart);
    for (int run = 0; run < 100; run++) {
        (*link_to(100))->payload = run;
        (*link_to(33))->version += 2;
        expect_the_checks_answer(memo, run < 20 ? 1000 + run : run + run % 2);
    }
    ck_assert_int_lt(full_runs, 12);
    ck_assert_int_gt(restarts, 0);
    bl_check_memo_destroy(memo);
}

/* A replaced node is freed, so under ASan a read through a stale link fails the test. */
START_TEST(any_change_is_seen) {
    dice rolls = {(uint64_t)_i + 1};
    bl_check_memo *memo = NULL;
    for (int run = 0; run < 600; run++) {
        /* So many changes would soon make it give up. */
        if (run % 30 == 0) {
            bl_check_memo_destroy(memo);
            memo = bl_check_memo_create(check, run_in_full, restart);
        }
        node **link = link_to(NODE_COUNT - 1 - roll(&rolls, 0, _i % 2 == 0 ? NODE_COUNT - 1 : 40)),
             *item = *link;
        node before = *item;
        int change = roll(&rolls, 0, 40);
        item->kind += change == 0;
        item->version += change == 1 ? 1 : change == 2 ? 2 : 0;
        item->payload += change == 3;
        item->self = change == 4 ? NULL : item->self;
        item->next = change == 5 ? NULL : item->next;
        if (change == 6) {
            *link = new_node(item->next);
            free(item);
        }
        expect_the_checks_answer(memo, run % 7 == 6 ? 0 : 1000);
        if (change <= 1 || change == 4 || change == 5)
            *item = before;
    }
    ck_assert_int_lt(full_runs, 550);
    bl_check_memo_destroy(memo);
}

START_TEST(each_allocation_can_fail) {
    for (long allowed = 0;; allowed++) {
        bl_fail_allocation_after(allowed);
        bl_check_memo *memo = bl_check_memo_create(check, run_in_full, restart);
        for (int run = 0; memo != NULL && run < 12; run++)
            expect_the_checks_answer(memo, 1);
        bl_check_memo_destroy(memo);
        if (bl_fail_allocation_after(-1) >= 0)
            break;
    }
}

Suite *test_suite(void) {
    Suite *suite = suite_create("check memo");
    TCase *tests = tcase_create("check memo");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, words_that_keep_changing_do_not_spoil_the_short_cut);
    tcase_add_loop_test(tests, any_change_is_seen, 0, 4);
    tcase_add_test(tests, each_allocation_can_fail);
    suite_add_tcase(suite, tests);
    return suite;
}
