#include <string.h>

#include "ir/shapes/events.h"
#include "support/memory.h"
#include "tests/c/helpers/main.h"

static const bl_range wide = {2, 1000};

static size_t event_count(const bl_shapes *shapes) {
    size_t count;
    bl_shapes_events(shapes, &count);
    return count;
}

/* Four events. */
static bl_shapes *make_history(bool should_record_events) {
    bl_shapes *shapes = bl_shapes_create(should_record_events);
    const bl_size *rows = bl_shapes_new_symbol(shapes, 8, wide);
    const bl_size *columns = bl_shapes_new_symbol(shapes, 12, wide);
    bl_shapes_decide(shapes, rows, BL_LESS, columns);
    bl_shapes_specialize(shapes, columns);
    return shapes;
}

START_TEST(with_the_setting_off_there_are_no_events) {
    bl_shapes *shapes = make_history(false);
    ck_assert(!bl_shapes_should_record_events(shapes));
    ck_assert(!bl_shapes_is_recording(shapes));
    ck_assert_uint_eq(event_count(shapes), 0);
    ck_assert_int_eq(bl_shapes_verify(shapes, NULL), BL_OK);
    bl_shapes_release(shapes);
}

/* A new symbol guards its range, and a specialization guards an equality, through the public call. */
START_TEST(only_the_outermost_call_is_an_event) {
    bl_shapes *shapes = make_history(true);
    size_t count;
    const bl_shape_event *events = bl_shapes_events(shapes, &count);
    ck_assert_uint_eq(count, 4);
    ck_assert_int_eq(events[0].kind, BL_EVENT_NEW_SYMBOL);
    ck_assert_int_eq(events[1].kind, BL_EVENT_NEW_SYMBOL);
    ck_assert_int_eq(events[2].kind, BL_EVENT_GUARD);
    ck_assert_int_eq(events[3].kind, BL_EVENT_SPECIALIZE);
    ck_assert(bl_shapes_should_record_events(shapes));
    ck_assert(!bl_shapes_is_recording(shapes));
    bl_shapes_release(shapes);
}

START_TEST(an_implied_decision_is_no_event) {
    bl_shapes *shapes = bl_shapes_create(true);
    const bl_size *size = bl_shapes_new_symbol(shapes, 8, wide);
    ck_assert(!bl_shapes_decide(shapes, size, BL_EQUAL, bl_size_constant(shapes, 1)));
    ck_assert_uint_eq(event_count(shapes), 1);
    bl_shapes_release(shapes);
}

START_TEST(a_call_that_fails_leaves_no_event) {
    bl_shapes *shapes = make_history(true);
    ck_assert_ptr_null(bl_shapes_new_symbol(shapes, 1, wide));
    ck_assert_int_eq(bl_shapes_error(shapes)->status, BL_INVALID_ARGUMENT);
    ck_assert(!bl_shapes_is_recording(shapes));
    ck_assert_uint_eq(event_count(shapes), 4);
    ck_assert_ptr_nonnull(bl_shapes_new_symbol(shapes, 3, wide));
    ck_assert_uint_eq(event_count(shapes), 5);
    ck_assert_int_eq(bl_shapes_verify(shapes, NULL), BL_OK);
    bl_shapes_release(shapes);
}

START_TEST(a_lost_guard_is_always_reported) {
    for (long successes = 1;; successes++) {
        bl_fail_allocation_after(successes);
        bl_shapes *shapes = make_history(true);
        bool has_failed = bl_fail_allocation_after(-1) < 0;
        const bl_shape_guard *guards;
        size_t count;
        ck_assert(!bl_shapes_is_recording(shapes));
        ck_assert_int_eq(bl_shapes_guards(shapes, &guards, &count, NULL),
                         has_failed ? BL_OUT_OF_MEMORY : BL_OK);
        bl_shapes_release(shapes);
        if (!has_failed)
            break;
    }
}

START_TEST(each_prefix_replays_with_recording_off) {
    static const char *const differences[] = {"symbols, replacements, ranges",
                                              "symbols, replacements, ranges", "replacements, ranges",
                                              "replacements, ranges, guards", ""};
    bl_shapes *shapes = make_history(true);
    bl_shapes *replayed = NULL;
    ck_assert_int_eq(bl_shapes_replay(shapes, 5, &replayed, NULL), BL_INVALID_ARGUMENT);
    ck_assert_int_eq(bl_shapes_replay(shapes, (size_t)_i, &replayed, NULL), BL_OK);
    ck_assert(!bl_shapes_should_record_events(replayed));
    ck_assert_uint_eq(event_count(replayed), 0);
    char fields[64];
    ck_assert_int_eq(bl_shapes_equal(shapes, replayed, fields, sizeof fields), _i == 4);
    ck_assert_str_eq(fields, differences[_i]);
    bl_shapes_release(replayed);
    bl_shapes_release(shapes);
}

START_TEST(comparison_ignores_what_no_guard_depends_on) {
    bl_shapes *recorded = make_history(true);
    bl_shapes *other = make_history(false);
    bl_shapes_set_location(other, "elsewhere.py", 3);
    ck_assert_ptr_null(bl_size_add(other, bl_size_constant(other, INT64_MAX), bl_size_constant(other, 77)));
    char fields[64];
    ck_assert(bl_shapes_equal(recorded, other, fields, sizeof fields));
    bl_shapes_release(other);
    bl_shapes_release(recorded);
}

START_TEST(bisection_names_a_wrong_guard) {
    bl_shapes *shapes = bl_shapes_create(true);
    char file[] = "model.py";
    const bl_size *size = bl_shapes_new_symbol(shapes, 8, wide);
    for (int line = 1; line <= 20; line++) {
        bl_shapes_set_location(shapes, file, line);
        if (line == _i)
            bl_shapes_assume(shapes, size, BL_LESS, bl_size_constant(shapes, 7));
        else
            bl_shapes_new_symbol(shapes, 10 + line, wide);
    }
    file[0] = '?';
    bl_error error;
    char expected[64];
    (void)snprintf(expected, sizeof expected, "event %d (s0 < 7) at model.py:%d", _i, _i);
    ck_assert_int_eq(bl_shapes_verify(shapes, &error), BL_GUARD_FAILED);
    ck_assert_msg(strstr(error.message, expected) != NULL, "%s", error.message);
    bl_shapes_release(shapes);
}

Suite *test_suite(void) {
    Suite *suite = suite_create("shape events");
    TCase *tests = tcase_create("events");
    tcase_add_test(tests, with_the_setting_off_there_are_no_events);
    tcase_add_test(tests, only_the_outermost_call_is_an_event);
    tcase_add_test(tests, an_implied_decision_is_no_event);
    tcase_add_test(tests, a_call_that_fails_leaves_no_event);
    tcase_add_test(tests, a_lost_guard_is_always_reported);
    tcase_add_loop_test(tests, each_prefix_replays_with_recording_off, 0, 5);
    tcase_add_test(tests, comparison_ignores_what_no_guard_depends_on);
    tcase_add_loop_test(tests, bisection_names_a_wrong_guard, 1, 21);
    suite_add_tcase(suite, tests);
    return suite;
}
