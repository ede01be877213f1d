/* Sorting, counting and searching. */
#include <float.h>

#include "frontend/aten/builders.h"
#include "frontend/aten/layout.h"

/* Integers in the order in which eager sorts: NaN after every number, and both zeros alike. */
static bl_node *keys_of(bl_lowering *call, bl_node *x, bool descends) {
    bl_dtype dtype = bl_dtype_table[dtype_of(x)].bytes == sizeof(int64_t) ? BL_INT64 : BL_INT32;
    if (!is_float(dtype_of(x)))
        return descends ? bitwise_not(call, cast(call, x, dtype)) : cast(call, x, dtype);
    x = widen(call, x);
    bl_node *magnitude = bl_graph_bitcast(call->graph, absolute(call, x), dtype);
    bl_node *keys = where(call, less_than(call, x, 0), negate(call, magnitude),
                          fill_where(call, equals(call, x, 0), 0, magnitude));
    keys = where(call, is_nan(call, x),
                 bl_graph_integer(call->graph, dtype, dtype == BL_INT64 ? INT64_MAX : INT32_MAX), keys);
    return descends ? bitwise_not(call, keys) : keys;
}

/* A stable rank sort: each key's place is the count of those that precede it. It runs across rows in vectors.
 */
static bl_node *sort_by_ranks(bl_lowering *call, bl_node *keys, int axis) {
    if (keys == NULL)
        return NULL;
    int rank = keys->shape.rank + 1;
    bl_node *other = bl_unsqueeze(call, keys, axis + 1);
    bl_node *own = bl_unsqueeze(call, keys, axis);
    bl_node *other_index = bl_iota_along(call, keys->shape.sizes[axis], axis, rank);
    bl_node *own_index = bl_iota_along(call, keys->shape.sizes[axis], axis + 1, rank);
    bl_node *goes_first =
        where(call, less(call, other_index, own_index), less_equal(call, other, own), less(call, other, own));
    bl_node *ranks = sum(call, cast(call, goes_first, BL_INT64), 1U << axis);
    bl_node *sources = sum(call, zero_unless(call, equal(call, ranks, other_index), own_index), 2U << axis);
    return bl_squeeze(call, sources, 2U << axis);
}

static bl_node *sort_along(bl_lowering *call, bl_node *keys, int axis, const bl_size *count,
                           bl_sort_method method) {
    int last = shape_of(keys).rank - 1;
    if (keys == NULL)
        return NULL;
    return bl_swap_axes(call, bl_graph_sort(call->graph, bl_swap_axes(call, keys, axis, last), count, method),
                        axis, last);
}

/* A tensor of rank 0 is a row of one. */
static bl_node *rows_at(bl_lowering *call, const char *name) {
    bl_node *x = value_at(call, name);
    return shape_of(x).rank > 0 ? x : bl_along_axis(call, x, 0, 1);
}

static void sort(bl_lowering *call) {
    /* Eager's sort is stable up to the first length, whatever `stable` says. From the second on, some of its
     * builds sort a vector of integers by radix, on several threads. */
    enum { LONGEST_STABLE = 16, SHORTEST_RADIX_SORT = 32768 };
    const bl_traced_tensor *self = tensor_at(call, "self");
    bl_node *x = rows_at(call, "self");
    int axis = axis_at(call, "dim", self->shape.rank);
    if (x == NULL)
        return;
    const bl_size *count = x->shape.sizes[axis];
    bool descends = flag_at(call, "descending");
    if (self->shape.rank == 1 && !descends && !is_float(self->dtype) && self->dtype != BL_BOOL &&
        !size_less(call, count, constant_size(call, SHORTEST_RADIX_SORT))) {
        bl_decline(call, "eager may sort so many integers by radix");
        return;
    }
    bl_node *keys = keys_of(call, x, descends), *sources;
    if (bl_size_is_constant(count) && count->value <= LONGEST_STABLE) {
        sources = sort_by_ranks(call, keys, axis);
    } else {
        /* Eager leaves an expanded axis as it is. */
        bool is_stable = flag_at(call, "stable") || size_is(call, self->layout.strides[axis], 0);
        sources = sort_along(call, keys, axis, count, is_stable ? BL_SORT_STABLE : BL_SORT_UNSTABLE);
    }
    bl_access layout = bl_layout_preserved(call, self);
    bl_output(call, reshape(call, bl_take_along(call, x, axis, sources), &self->shape), self->dtype, &layout);
    bl_output(call, reshape(call, sources, &self->shape), BL_INT64, &layout);
}

static void top_k(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, "self");
    bl_node *x = rows_at(call, "self");
    int axis = axis_at(call, "dim", self->shape.rank);
    const bl_size *count = size_at(call, "k");
    if (x == NULL ||
        !expect(call, !is_negative(call, count) && !size_less(call, x->shape.sizes[axis], count)) ||
        !expect(call, self->shape.rank > 0 || size_is(call, count, 1)))
        return;
    bl_node *sources = sort_along(call, keys_of(call, x, flag_at(call, "largest")), axis, count,
                                  flag_at(call, "sorted") ? BL_SORT_LEAST : BL_SORT_LEAST_UNSORTED);
    bl_shape shape = self->shape.rank > 0 ? shape_of(sources) : self->shape;
    bl_output(call, reshape(call, bl_take_along(call, x, axis, sources), &shape), self->dtype, NULL);
    bl_output(call, reshape(call, sources, &shape), BL_INT64, NULL);
}

/* One element along the axis, and its position if the operator takes a dimension. */
static void output_chosen(bl_lowering *call, bl_node *x, int axis, bl_node *source) {
    const bl_traced_tensor *self = tensor_at(call, "self");
    bl_shape shape = flag_at(call, "keepdim") && self->shape.rank > 0
                         ? shape_of(source)
                         : bl_without_axes(&x->shape, 1U << axis);
    bl_output(call, reshape(call, bl_take_along(call, x, axis, source), &shape), self->dtype, NULL);
    if (is_given(call, "dim"))
        bl_output(call, reshape(call, source, &shape), BL_INT64, NULL);
}

static void kth_value(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, "self");
    bl_node *x = rows_at(call, "self");
    int axis = axis_at(call, "dim", self->shape.rank);
    const bl_size *count = size_at(call, "k"), *one = constant_size(call, 1);
    if (x == NULL ||
        !expect(call, !size_less(call, count, one) && !size_less(call, x->shape.sizes[axis], count)))
        return;
    bl_node *source = sort_along(call, keys_of(call, x, false), axis, count, BL_SORT_NTH);
    output_chosen(call, x, axis, narrow(call, source, axis, minus(call, count, one), one));
}

/* Eager takes the first NaN, or else the lower middle. Along a dimension it breaks ties by position, so that
 * is put in the low half of each key. */
static void median(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, "self");
    bool has_dim = is_given(call, "dim");
    int axis = has_dim ? axis_at(call, "dim", self->shape.rank) : 0;
    bl_node *x = has_dim ? rows_at(call, "self") : bl_along_axis(call, value_at(call, "self"), 0, 1);
    if (x == NULL || is_empty(call, &x->shape) ||
        (has_dim ? bl_dtype_table[x->dtype].bytes == sizeof(int64_t) ||
                       !size_less(call, x->shape.sizes[axis], constant_size(call, INT32_MAX))
                 : !bl_is_contiguous(call, self))) {
        bl_decline(call, "it is empty, has elements of 64 bits, or is not contiguous");
        return;
    }
    const bl_size *count = x->shape.sizes[axis], *one = constant_size(call, 1);
    const bl_size *half = ceiling_quotient(call, count, constant_size(call, 2));
    bl_node *positions = bl_iota_along(call, count, axis, x->shape.rank),
            *past = size_node(call, count, BL_INT64);
    bl_node *keys = keys_of(call, x, false);
    if (has_dim)
        keys = add(call, multiply_constant(call, cast(call, keys, BL_INT64), 0x1p32), positions);
    bl_node *source = sort_along(call, keys, axis, half, BL_SORT_LEAST_UNSORTED);
    bl_node *first_nan =
        reduce(call, broadcast(call, where(call, is_nan(call, widen(call, x)), positions, past), &x->shape),
               BL_OP_MINIMUM, 1U << axis);
    source = where(call, less(call, first_nan, past), first_nan,
                   narrow(call, source, axis, minus(call, half, one), one));
    output_chosen(call, x, axis, source);
}

/* Each step rounds as eager's does, so that an element at the edge of a bin falls on the same side. */
static void histogram(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, "self");
    bl_node *x = bl_along_axis(call, value_at(call, "self"), 0, 1);
    double least = bl_real_at(call, "min"), most = bl_real_at(call, "max");
    if (self->dtype == BL_FLOAT32)
        least = (float)least, most = (float)most;
    int64_t bins = integer_at(call, "bins");
    if (x == NULL || is_half(self->dtype) || !(least < most && (most - least) * (double)bins < FLT_MAX)) {
        bl_decline(call, "its range comes from the data or is huge, or it counts in half precision");
        return;
    }
    bl_node *low = constant(call, x, least), *high = constant(call, x, most);
    bl_node *is_inside = bitwise_and(call, less_equal(call, low, x), less_equal(call, x, high));
    bl_node *place = divide(call, multiply_constant(call, subtract(call, x, low), (double)bins),
                            subtract(call, high, low));
    bl_node *bin = cast(call, zero_unless(call, is_inside, place), BL_INT64);
    bin = bl_clamp(call, bin, constant(call, bin, 0), constant(call, bin, (double)bins - 1));
    bl_output(call,
              bl_scatter_add_along(call, cast(call, is_inside, BL_INT64), 0, bin, constant_size(call, bins)),
              self->dtype, NULL);
}

/* The same steps as eager's binary search, so that unsorted boundaries and NaN give its answers too. */
static bl_node *binary_search(bl_lowering *call, bl_node *boundaries, bl_node *values, bool from_right) {
    int axis = boundaries->shape.rank - 1;
    const bl_size *count = boundaries->shape.sizes[axis];
    /* Spare steps change nothing, so a count that varies is given some. */
    int64_t most =
        bl_size_is_constant(count) ? count->value : (2LL << (64 - __builtin_clzll(count->hint | 1))) - 1;
    expect(call,
           !size_less(call, constant_size(call, most), count) && (most == 0 || !size_is(call, count, 0)));
    bl_node *low = filled(call, BL_INT64, &values->shape, 0);
    bl_node *high = broadcast(call, size_node(call, count, BL_INT64), &values->shape);
    bl_node *last = size_node(call, minus(call, count, constant_size(call, 1)), BL_INT64);
    for (int64_t left = most; left > 0; left /= 2) {
        bl_node *middle = binary(call, BL_OP_SHIFT_RIGHT, add(call, low, high), constant(call, low, 1));
        bl_node *probe = bl_take_along(call, boundaries, axis, minimum(call, middle, last));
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
    if (boundaries == NULL || values == NULL)
        return;
    int last = boundaries->shape.rank - 1;
    if (last > 0) {
        bl_shape rows = bl_without_axes(&boundaries->shape, 1U << last);
        bl_shape other_rows = bl_without_axes(&values->shape, 1U << last);
        expect(call, bl_same_shape(call, &rows, &other_rows));
    }
    bl_node *queries = last > 0 ? values : bl_along_axis(call, values, 0, 1);
    if (!expect(call, last >= 0 && queries != NULL))
        return;
    if (is_given(call, "sorter") &&
        expect(call, bl_same_shape(call, &tensor_at(call, "sorter")->shape, &boundaries->shape)))
        boundaries = bl_take_along(
            call, boundaries, last,
            bl_checked_index(call, value_at(call, "sorter"), boundaries->shape.sizes[last], false));
    if (boundaries == NULL)
        return;
    bl_node *found =
        binary_search(call, boundaries, queries, flag_at(call, "right") || text_is(call, "side", "right"));
    bl_output(call, reshape(call, found, &values->shape), flag_at(call, "out_int32") ? BL_INT32 : BL_INT64,
              NULL);
}

/* For isin(arange(count), candidates), as a mask over a vocabulary is made. Strays go to a spare place. */
static bl_node *mark_positions(bl_lowering *call, const bl_size *count, bl_node *candidates) {
    bl_node *end = size_node(call, count, BL_INT64);
    bl_node *is_inside = bitwise_and(call, less_equal(call, constant(call, candidates, 0), candidates),
                                     less(call, candidates, end));
    bl_node *marks = filled(call, BL_BOOL, &(bl_shape){1, {plus(call, count, constant_size(call, 1))}}, 0);
    const bl_size *zero = constant_size(call, 0);
    marks =
        bl_graph_scatter(call->graph, marks, filled(call, BL_BOOL, &candidates->shape, 1),
                         where(call, is_inside, candidates, end), &(bl_access){zero, {zero}}, BL_OVERWRITE);
    return narrow(call, marks, 0, zero, count);
}

static bl_node *search_among(bl_lowering *call, bl_node *elements, bl_node *candidates) {
    const bl_size *count = candidates->shape.sizes[0];
    bl_node *order = bl_graph_sort(call->graph, keys_of(call, candidates, false), count, BL_SORT_UNSTABLE);
    bl_node *sorted = bl_take_along(call, candidates, 0, order);
    bl_node *boundaries = keys_of(call, sorted, false), *keys = keys_of(call, elements, false);
    if (boundaries == NULL || keys == NULL)
        return NULL;
    bl_node *last = size_node(call, minus(call, count, constant_size(call, 1)), BL_INT64);
    bl_node *place = minimum(call, binary_search(call, boundaries, keys, false), last);
    return equal(call, elements, bl_take_along(call, sorted, 0, place));
}

static void is_in(bl_lowering *call) {
    enum { MOST_COMPARED = 64 };
    bl_dtype dtype = bl_result_type(call, call->arguments, 2);
    bl_node *elements = widen(call, operand_at(call, "elements", dtype));
    bl_node *candidates = bl_along_axis(call, widen(call, operand_at(call, "test_elements", dtype)), 0, 1);
    bl_node *flat = bl_along_axis(call, elements, 0, 1), *found;
    if (flat == NULL || candidates == NULL || flag_at(call, "assume_unique")) {
        bl_decline(call, "it is told that its elements are unique");
        return;
    }
    if (flat->op == BL_OP_IOTA)
        found = mark_positions(call, flat->shape.sizes[0], candidates);
    else if (size_less(call, constant_size(call, MOST_COMPARED), candidates->shape.sizes[0]))
        found = search_among(call, flat, candidates);
    else
        found = reduce(call, equal(call, flat, bl_unsqueeze(call, candidates, 1)), BL_OP_OR, 1);
    bl_output(call,
              reshape(call, flag_at(call, "invert") ? bitwise_not(call, found) : found, &elements->shape),
              BL_BOOL, NULL);
}

const bl_aten_rule bl_sorting_rules[] = {
    BL_RULE("sort", "Tensor self, int dim, bool descending", sort),
    BL_RULE("sort", "Tensor self, bool? stable, int dim, bool descending", sort),
    BL_RULE("topk", "Tensor self, int k, int dim, bool largest, bool sorted", top_k),
    BL_RULE("median", "Tensor self", median),
    BL_RULE("median", "Tensor self, int dim, bool keepdim", median),
    BL_RULE("histc", "Tensor self, int bins, Scalar min, Scalar max", histogram),
    BL_RULE(
        "searchsorted",
        "Tensor sorted_sequence, Tensor|Scalar self, bool out_int32, bool right, str? side, Tensor? sorter",
        search_sorted),
    BL_RULE("bucketize", "Tensor|Scalar self, Tensor boundaries, bool out_int32, bool right", search_sorted),
    BL_RULE("isin", "Tensor|Scalar elements, Tensor|Scalar test_elements, bool assume_unique, bool invert",
            is_in),
    BL_RULE("kthvalue", "Tensor self, int k, int dim, bool keepdim", kth_value),
    {0},
};
