/* Shape guards, tested on values of the symbols other than their hints. */
#ifndef BL_TESTS_GUARDS_H
#define BL_TESTS_GUARDS_H

#include <check.h>

#include "ir/shapes/shapes.h"

static inline bool all_hold(const bl_shape_guard *guards, size_t count, const int64_t *symbols) {
    for (size_t index = 0; index < count; index++) {
        int64_t left, right;
        if (!bl_size_evaluate(guards[index].left, symbols, &left) ||
            !bl_size_evaluate(guards[index].right, symbols, &right) ||
            !bl_relation_holds(left, guards[index].relation, right))
            return false;
    }
    return true;
}

static inline bool guards_hold(bl_shapes *shapes, const int64_t *symbols) {
    const bl_shape_guard *guards;
    size_t count;
    ck_assert_int_eq(bl_shapes_guards(shapes, &guards, &count, NULL), BL_OK);
    return all_hold(guards, count, symbols);
}

#endif
