/* Sorting and searching. */
#include "frontend/aten/builders.h"
#include "frontend/aten/layout.h"

/* NaN sorts after every number. */
static bl_node *precedes(bl_lowering *call, bl_node *left, bl_node *right) {
    return either(call, less(call, left, right),
                  both(call, is_nan(call, right), invert(call, is_nan(call, left))));
}

/* Ranks each element by counting those before it, which beats a call of eager on a short axis. Eager's sort
 * is stable on such an axis, asked or not. The axis and the direction are the last two arguments. */
static void sort(bl_lowering *call) {
    enum { LONGEST = 16 };
    const bl_traced_tensor *self = tensor_at(call, 0);
    bl_node *x = self->shape.rank > 0 ? wide_at(call, 0) : bl_along(call, wide_at(call, 0), 0, 1);
    int axis = axis_at(call, call->argument_count - 2, self->shape.rank);
    if (x == NULL || below(call, fixed(call, LONGEST), x->shape.sizes[axis])) {
        bl_decline(call, "it sorts a long axis");
        return;
    }
    int rank = x->shape.rank + 1;
    bl_node *other = bl_unsqueeze(call, x, axis + 1);
    bl_node *own = bl_unsqueeze(call, x, axis);
    bl_node *other_place = bl_positions(call, x->shape.sizes[axis], axis, rank);
    bl_node *own_place = bl_positions(call, x->shape.sizes[axis], axis + 1, rank);
    bool descends = flag_at(call, call->argument_count - 1);
    bl_node *is_ahead = descends ? precedes(call, own, other) : precedes(call, other, own);
    bl_node *is_behind = descends ? precedes(call, other, own) : precedes(call, own, other);
    bl_node *goes_first = choose(call, less(call, other_place, own_place), invert(call, is_behind), is_ahead);
    bl_node *ranks = sum(call, cast(call, goes_first, BL_INT64), 1U << axis);
    bl_node *sources = sum(call, keep(call, equal(call, ranks, other_place), own_place), 2U << axis);
    sources = bl_squeeze(call, sources, 2U << axis);
    bl_access layout = bl_layout_preserved(call, self);
    bl_give(call, reshape(call, bl_take_along(call, x, axis, sources), &self->shape), self->dtype, &layout);
    bl_give(call, reshape(call, sources, &self->shape), BL_INT64, &layout);
}

/* Eager's own bisection, step for step, so that unsorted boundaries and NaN give its answers too. */
static bl_node *bisect(bl_lowering *call, bl_node *boundaries, bl_node *values, bool from_right) {
    int axis = boundaries->shape.rank - 1;
    int64_t count = specialize(call, boundaries->shape.sizes[axis]);
    bl_node *low = filled(call, BL_INT64, &values->shape, 0);
    bl_node *high = filled(call, BL_INT64, &values->shape, (double)count);
    for (int64_t left = count; left > 0; left /= 2) {
        bl_node *middle = binary(call, BL_OP_SHIFT_RIGHT, add(call, low, high), constant(call, low, 1));
        bl_node *probe = bl_take_along(call, boundaries, axis,
                                       minimum(call, middle, constant(call, low, (double)count - 1)));
        bl_node *goes_down =
            either(call, binary(call, from_right ? BL_OP_LESS : BL_OP_LESS_EQUAL, values, probe),
                   equal(call, low, high));
        low = choose(call, goes_down, low, shift(call, middle, 1));
        high = choose(call, goes_down, middle, high);
    }
    return low;
}

/* The variant is the place of the boundaries. */
static void search_sorted(bl_lowering *call) {
    int place = call->rule->variant;
    bl_dtype dtype = bl_result_type(call, call->arguments, 2);
    bl_node *boundaries = widen(call, operand_at(call, place, dtype));
    bl_node *values = widen(call, operand_at(call, 1 - place, dtype));
    if (is_given(call, 5) || boundaries == NULL || values == NULL) {
        bl_decline(call, "it takes a sorter");
        return;
    }
    int last = boundaries->shape.rank - 1;
    if (last > 0) {
        bl_shape rows = bl_without_axes(&boundaries->shape, 1U << last);
        bl_shape other_rows = bl_without_axes(&values->shape, 1U << last);
        expect(call, bl_same_shape(call, &rows, &other_rows));
    }
    bl_node *queries = last > 0 ? values : bl_along(call, values, 0, 1);
    if (!expect(call, last >= 0 && queries != NULL))
        return;
    bl_node *found = bisect(call, boundaries, queries, flag_at(call, 3) || text_is(call, 4, "right"));
    bl_give(call, reshape(call, found, &values->shape), flag_at(call, 2) ? BL_INT32 : BL_INT64, NULL);
}

static void is_in(bl_lowering *call) {
    enum { MOST_CANDIDATES = 64 };
    bl_dtype dtype = bl_result_type(call, call->arguments, 2);
    bl_node *elements = widen(call, operand_at(call, 0, dtype));
    bl_node *candidates = bl_along(call, widen(call, operand_at(call, 1, dtype)), 0, 2);
    if (elements == NULL || candidates == NULL || flag_at(call, 2) ||
        below(call, fixed(call, MOST_CANDIDATES), candidates->shape.sizes[0])) {
        bl_decline(call, "eager sorts so many candidates");
        return;
    }
    bl_node *found = reduce(call, equal(call, bl_along(call, elements, 1, 2), candidates), BL_OP_OR, 1);
    bl_give(call, reshape(call, flag_at(call, 3) ? invert(call, found) : found, &elements->shape), BL_BOOL,
            NULL);
}

const bl_aten_rule bl_ordering_rules[] = {
    BL_RULE("sort", "TIB", sort),
    BL_RULE("sort", "TbIB", sort),
    BL_RULE("searchsorted", "TOBBst", search_sorted, 0),
    BL_RULE("bucketize", "OTBB", search_sorted, 1),
    BL_RULE("isin", "OOBB", is_in),
    {0},
};
