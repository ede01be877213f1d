/* Sorting and searching. */
#include "frontend/aten/builders.h"
#include "frontend/aten/layout.h"

/* NaN sorts after every number. */
static bl_node *precedes(bl_lowering *call, bl_node *left, bl_node *right) {
    return bitwise_or(call, less(call, left, right),
                      bitwise_and(call, is_nan(call, right), bitwise_not(call, is_nan(call, left))));
}

/* A rank sort: each element's position is the count of those that precede it. On a short axis that is faster
 * than a host call. Eager's sort is stable on such an axis, whatever `stable` says.  */
static void sort(bl_lowering *call) {
    enum { LONGEST = 16 };
    const bl_traced_tensor *self = tensor_at(call, "self");
    bl_node *x =
        self->shape.rank > 0 ? widened_at(call, "self") : bl_along_axis(call, widened_at(call, "self"), 0, 1);
    int axis = axis_at(call, "dim", self->shape.rank);
    if (x == NULL || size_less(call, constant_size(call, LONGEST), x->shape.sizes[axis])) {
        bl_decline(call, "it sorts a long axis");
        return;
    }
    int rank = x->shape.rank + 1;
    bl_node *other = bl_unsqueeze(call, x, axis + 1);
    bl_node *own = bl_unsqueeze(call, x, axis);
    bl_node *other_index = bl_iota_along(call, x->shape.sizes[axis], axis, rank);
    bl_node *own_index = bl_iota_along(call, x->shape.sizes[axis], axis + 1, rank);
    bool descends = flag_at(call, "descending");
    bl_node *is_ahead = descends ? precedes(call, own, other) : precedes(call, other, own);
    bl_node *is_behind = descends ? precedes(call, other, own) : precedes(call, own, other);
    bl_node *goes_first =
        where(call, less(call, other_index, own_index), bitwise_not(call, is_behind), is_ahead);
    bl_node *ranks = sum(call, cast(call, goes_first, BL_INT64), 1U << axis);
    bl_node *sources = sum(call, zero_unless(call, equal(call, ranks, other_index), own_index), 2U << axis);
    sources = bl_squeeze(call, sources, 2U << axis);
    bl_access layout = bl_layout_preserved(call, self);
    bl_output(call, reshape(call, bl_take_along(call, x, axis, sources), &self->shape), self->dtype, &layout);
    bl_output(call, reshape(call, sources, &self->shape), BL_INT64, &layout);
}

/* The same steps as eager's binary search, so that unsorted boundaries and NaN give its answers too. */
static bl_node *binary_search(bl_lowering *call, bl_node *boundaries, bl_node *values, bool from_right) {
    int axis = boundaries->shape.rank - 1;
    int64_t count = specialize(call, boundaries->shape.sizes[axis]);
    bl_node *low = filled(call, BL_INT64, &values->shape, 0);
    bl_node *high = filled(call, BL_INT64, &values->shape, (double)count);
    for (int64_t left = count; left > 0; left /= 2) {
        bl_node *middle = binary(call, BL_OP_SHIFT_RIGHT, add(call, low, high), constant(call, low, 1));
        bl_node *probe = bl_take_along(call, boundaries, axis,
                                       minimum(call, middle, constant(call, low, (double)count - 1)));
        bl_node *goes_down =
            bitwise_or(call, binary(call, from_right ? BL_OP_LESS : BL_OP_LESS_EQUAL, values, probe),
                       equal(call, low, high));
        low = where(call, goes_down, low, add_constant(call, middle, 1));
        high = where(call, goes_down, middle, high);
    }
    return low;
}

/* searchsorted and bucketize. */
static void search_sorted(bl_lowering *call) {
    const char *sequence = is_given(call, "boundaries") ? "boundaries" : "sorted_sequence";
    bl_dtype dtype = bl_result_type(call, call->arguments, 2);
    bl_node *boundaries = widen(call, operand_at(call, sequence, dtype));
    bl_node *values = widen(call, operand_at(call, "self", dtype));
    if (is_given(call, "sorter") || boundaries == NULL || values == NULL) {
        bl_decline(call, "it takes a sorter");
        return;
    }
    int last = boundaries->shape.rank - 1;
    if (last > 0) {
        bl_shape rows = bl_without_axes(&boundaries->shape, 1U << last);
        bl_shape other_rows = bl_without_axes(&values->shape, 1U << last);
        expect(call, bl_same_shape(call, &rows, &other_rows));
    }
    bl_node *queries = last > 0 ? values : bl_along_axis(call, values, 0, 1);
    if (!expect(call, last >= 0 && queries != NULL))
        return;
    bl_node *found =
        binary_search(call, boundaries, queries, flag_at(call, "right") || text_is(call, "side", "right"));
    bl_output(call, reshape(call, found, &values->shape), flag_at(call, "out_int32") ? BL_INT32 : BL_INT64,
              NULL);
}

static void is_in(bl_lowering *call) {
    enum { MAX_CANDIDATES = 64 };
    bl_dtype dtype = bl_result_type(call, call->arguments, 2);
    bl_node *elements = widen(call, operand_at(call, "elements", dtype));
    bl_node *candidates = bl_along_axis(call, widen(call, operand_at(call, "test_elements", dtype)), 0, 2);
    if (elements == NULL || candidates == NULL || flag_at(call, "assume_unique") ||
        size_less(call, constant_size(call, MAX_CANDIDATES), candidates->shape.sizes[0])) {
        bl_decline(call, "eager sorts so many candidates");
        return;
    }
    bl_node *found = reduce(call, equal(call, bl_along_axis(call, elements, 1, 2), candidates), BL_OP_OR, 1);
    bl_output(call,
              reshape(call, flag_at(call, "invert") ? bitwise_not(call, found) : found, &elements->shape),
              BL_BOOL, NULL);
}

const bl_aten_rule bl_sorting_rules[] = {
    BL_RULE("sort", "Tensor self, int dim, bool descending", sort),
    BL_RULE("sort", "Tensor self, bool? stable, int dim, bool descending", sort),
    BL_RULE(
        "searchsorted",
        "Tensor sorted_sequence, Tensor|Scalar self, bool out_int32, bool right, str? side, Tensor? sorter",
        search_sorted),
    BL_RULE("bucketize", "Tensor|Scalar self, Tensor boundaries, bool out_int32, bool right", search_sorted),
    BL_RULE("isin", "Tensor|Scalar elements, Tensor|Scalar test_elements, bool assume_unique, bool invert",
            is_in),
    {0},
};
