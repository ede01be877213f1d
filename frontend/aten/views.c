/* Operators that put new sizes and strides over the same storage. They emit no node. */
#include "frontend/aten/builders.h"
#include "frontend/aten/layout.h"

/* A tensor's sizes and strides, while a rule edits them. */
typedef struct geometry {
    bl_shape shape;
    bl_access layout;
} geometry;

static geometry geometry_of(const bl_traced_tensor *tensor) {
    return (geometry){tensor->shape, tensor->layout};
}

static geometry self_geometry(const bl_lowering *call) {
    return geometry_of(tensor_at(call, "self"));
}

static void output_view(bl_lowering *call, const geometry *view) {
    bl_output_tensor(call, bl_traced_view(call->trace, tensor_at(call, "self"), &view->shape, &view->layout));
}

static void advance(bl_lowering *call, geometry *view, int axis, const bl_size *count) {
    view->layout.offset = plus(call, view->layout.offset, times(call, count, view->layout.strides[axis]));
}

static void alias(bl_lowering *call) {
    geometry view = self_geometry(call);
    output_view(call, &view);
}

/* Fills in the one size that may be -1. */
static bl_shape infer_shape(bl_lowering *call, const char *name, const bl_size *count) {
    bl_shape shape = bl_sizes_at(call, name);
    for (int axis = 0; axis < shape.rank; axis++) {
        if (!is_negative(call, shape.sizes[axis]))
            continue;
        const bl_size *known = bl_count_over(call, &shape, ~(1U << axis));
        if (expect(call,
                   size_is(call, shape.sizes[axis], -1) && size_less(call, constant_size(call, 0), known)))
            shape.sizes[axis] = floor_quotient(call, count, known);
    }
    expect(call, same_size(call, element_count(call, &shape), count));
    return shape;
}

/* Finds the strides of a view. The old axes merge into runs that each have one stride in memory, and no new
 * axis may span two runs. */
static bool restride(bl_lowering *call, const geometry *old, geometry *view) {
    int next = view->shape.rank - 1;
    for (int axis = old->shape.rank - 1; axis >= 0;) {
        const bl_size *step = old->layout.strides[axis];
        const bl_size *run = old->shape.sizes[axis--];
        for (; axis >= 0; axis--) {
            const bl_size *continued = times(call, run, step);
            if (old->layout.strides[axis] != continued && !size_is(call, old->shape.sizes[axis], 1) &&
                !same_size(call, old->layout.strides[axis], continued))
                break;
            run = times(call, run, old->shape.sizes[axis]);
        }
        const bl_size *covered = constant_size(call, 1);
        for (; next >= 0; next--) {
            if (axis >= 0 && !size_is(call, view->shape.sizes[next], 1) && !size_less(call, covered, run))
                break;
            view->layout.strides[next] = times(call, covered, step);
            covered = times(call, covered, view->shape.sizes[next]);
        }
        if (axis >= 0 && !same_size(call, covered, run))
            return false;
    }
    return true;
}

static void view_as_shape(bl_lowering *call) {
    geometry old = self_geometry(call);
    geometry view = {infer_shape(call, "size", element_count(call, &old.shape)), old.layout};
    if (old.shape.rank > 0 && !is_empty(call, &old.shape)) {
        expect(call, restride(call, &old, &view));
    } else if (!bl_same_shape(call, &old.shape, &view.shape)) {
        view.layout = bl_layout_contiguous(call, &view.shape);
        view.layout.offset = old.layout.offset;
    }
    output_view(call, &view);
}

static void as_strided(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, "self");
    geometry view = {bl_shape_at(call, "size"), self->layout};
    bl_shape strides = bl_shape_at(call, "stride");
    if (!expect(call, strides.rank == view.shape.rank))
        return;
    for (int axis = 0; axis < strides.rank; axis++)
        view.layout.strides[axis] = strides.sizes[axis];
    if (is_given(call, "storage_offset")) {
        if (self->storage->input != NULL)
            bl_decline(call, "its offset counts from the start of a storage from outside");
        view.layout.offset = size_at(call, "storage_offset");
    }
    const bl_size *end =
        plus(call, view.layout.offset, bl_traced_span(call->shapes, &view.shape, strides.sizes));
    if (is_negative(call, view.layout.offset) ||
        size_less(call, element_count(call, &self->storage->contents->shape),
                  bl_storage_shape(call->shapes, self->dtype, end).sizes[0]))
        bl_decline(call, "it reaches outside the tensor's own memory");
    output_view(call, &view);
}

/* The stride that eager gives to a new axis of size 1. */
static const bl_size *stride_before(bl_lowering *call, const geometry *view, int axis) {
    if (axis >= view->shape.rank)
        return constant_size(call, 1);
    return times(call, view->shape.sizes[axis], view->layout.strides[axis]);
}

static void expand(bl_lowering *call) {
    geometry old = self_geometry(call);
    geometry view = {bl_sizes_at(call, "size"), {.offset = old.layout.offset}};
    for (int axis = view.shape.rank - 1; axis >= 0; axis--) {
        int own = axis - (view.shape.rank - old.shape.rank);
        const bl_size *size = own >= 0 ? old.shape.sizes[own] : constant_size(call, 1);
        if (is_negative(call, view.shape.sizes[axis]) &&
            expect(call, own >= 0 && size_is(call, view.shape.sizes[axis], -1)))
            view.shape.sizes[axis] = size;
        view.layout.strides[axis] = own >= 0 ? old.layout.strides[own] : stride_before(call, &view, axis + 1);
        if (old.shape.rank == 0 || !same_size(call, size, view.shape.sizes[axis])) {
            expect(call, size_is(call, size, 1));
            view.layout.strides[axis] = constant_size(call, 0);
        }
    }
    expect_countable(call, &view.shape);
    output_view(call, &view);
}

static void permute(bl_lowering *call) {
    geometry old = self_geometry(call);
    geometry view = old;
    if (!expect(call, length_at(call, "dims") == old.shape.rank))
        return;
    for (int axis = 0; axis < old.shape.rank; axis++) {
        int source = bl_wrap_axis(call, item_at(call, "dims", axis)->integer, old.shape.rank);
        view.shape.sizes[axis] = old.shape.sizes[source];
        view.layout.strides[axis] = old.layout.strides[source];
    }
    output_view(call, &view);
}

static void transpose(bl_lowering *call) {
    geometry old = self_geometry(call);
    geometry view = old;
    int rank = old.shape.rank;
    int axes[] = {0, rank == 2 ? 1 : 0};
    if (is_given(call, "dim0")) {
        axes[0] = axis_at(call, "dim0", rank);
        axes[1] = axis_at(call, "dim1", rank);
    }
    for (int side = 0; side < 2; side++) {
        view.shape.sizes[axes[side]] = old.shape.sizes[axes[1 - side]];
        view.layout.strides[axes[side]] = old.layout.strides[axes[1 - side]];
    }
    output_view(call, &view);
}

static void squeeze(bl_lowering *call) {
    geometry view = self_geometry(call);
    unsigned axes = is_given(call, "dim") ? bl_axes_at(call, "dim", view.shape.rank) : ~0U;
    for (int axis = view.shape.rank - 1; axis >= 0; axis--)
        if (has_axis(axes, axis) && size_is(call, view.shape.sizes[axis], 1))
            bl_remove_axis(&view.shape, &view.layout, axis);
    output_view(call, &view);
}

static void unsqueeze(bl_lowering *call) {
    geometry view = self_geometry(call);
    int axis = axis_at(call, "dim", view.shape.rank + 1);
    bl_insert_axis(call, &view.shape, &view.layout, axis, constant_size(call, 1),
                   stride_before(call, &view, axis));
    output_view(call, &view);
}

static void output_selection(bl_lowering *call, int axis, const bl_size *index) {
    geometry view = self_geometry(call);
    advance(call, &view, axis, index);
    bl_remove_axis(&view.shape, &view.layout, axis);
    output_view(call, &view);
}

static void select_index(bl_lowering *call) {
    const bl_shape *shape = &tensor_at(call, "self")->shape;
    int axis = axis_at(call, "dim", shape->rank);
    const bl_size *index = size_at(call, "index");
    if (is_negative(call, index))
        index = plus(call, index, shape->sizes[axis]);
    expect(call, !is_negative(call, index) && size_less(call, index, shape->sizes[axis]));
    output_selection(call, axis, index);
}

static void unbind(bl_lowering *call) {
    const bl_shape *shape = &tensor_at(call, "self")->shape;
    int axis = axis_at(call, "dim", shape->rank);
    int64_t count = specialize(call, shape->sizes[axis]);
    call->returns_list = true;
    for (int64_t index = 0; index < count && !bl_has_failed(call); index++)
        output_selection(call, axis, constant_size(call, index));
}

/* A slice's bound, counted from the start and clamped to [low, size]. */
static const bl_size *clamp_bound(bl_lowering *call, const bl_size *bound, const bl_size *low,
                                  const bl_size *size) {
    if (bl_size_is_constant(bound) && (bound->value > INT64_MAX / 2 || bound->value < INT64_MIN / 2))
        return bound->value > 0 ? size : low;
    if (is_negative(call, bound))
        bound = plus(call, bound, size);
    if (size_less(call, bound, low))
        return low;
    return size_less(call, size, bound) ? size : bound;
}

static void slice(bl_lowering *call) {
    geometry view = self_geometry(call);
    int axis = axis_at(call, "dim", view.shape.rank);
    const bl_size *size = view.shape.sizes[axis];
    const bl_size *zero = constant_size(call, 0);
    const bl_size *start =
        is_given(call, "start") ? clamp_bound(call, size_at(call, "start"), zero, size) : zero;
    const bl_size *end = is_given(call, "end") ? clamp_bound(call, size_at(call, "end"), start, size) : size;
    const bl_size *step = size_at(call, "step");
    if (!expect(call, size_less(call, zero, step)))
        return;
    advance(call, &view, axis, start);
    view.shape.sizes[axis] = ceiling_quotient(call, minus(call, end, start), step);
    view.layout.strides[axis] = times(call, view.layout.strides[axis], step);
    output_view(call, &view);
}

/* Outputs the next piece of a split, and moves past it. */
static void output_piece(bl_lowering *call, geometry *view, int axis, const bl_size *length) {
    view->shape.sizes[axis] = length;
    output_view(call, view);
    advance(call, view, axis, length);
}

static void split(bl_lowering *call) {
    geometry view = self_geometry(call);
    int axis = axis_at(call, "dim", view.shape.rank);
    const bl_size *length = size_at(call, "split_size");
    const bl_size *left = view.shape.sizes[axis];
    call->returns_list = true;
    if (!expect(call, size_less(call, constant_size(call, 0), length)))
        return;
    for (; !bl_has_failed(call) && size_less(call, length, left); left = minus(call, left, length))
        output_piece(call, &view, axis, length);
    output_piece(call, &view, axis, left);
}

static void split_with_sizes(bl_lowering *call) {
    geometry view = self_geometry(call);
    int axis = axis_at(call, "dim", view.shape.rank);
    const bl_size *left = view.shape.sizes[axis];
    call->returns_list = true;
    for (int index = 0; index < length_at(call, "split_sizes"); index++) {
        const bl_size *length = item_at(call, "split_sizes", index)->integer;
        expect(call, !is_negative(call, length));
        output_piece(call, &view, axis, length);
        left = minus(call, left, length);
    }
    expect(call, size_is(call, left, 0));
}

static void diagonal(bl_lowering *call) {
    geometry view = self_geometry(call);
    int64_t offset = integer_at(call, "offset");
    int rows = axis_at(call, "dim1", view.shape.rank);
    int columns = axis_at(call, "dim2", view.shape.rank);
    int shifted = offset >= 0 ? columns : rows;
    const bl_size *skipped = constant_size(call, offset >= 0 ? offset : -offset);
    const bl_size *length = minus(call, view.shape.sizes[shifted], skipped);
    const bl_size *other = view.shape.sizes[rows + columns - shifted];
    if (size_less(call, other, length))
        length = other;
    if (size_less(call, constant_size(call, 0), length))
        advance(call, &view, shifted, skipped);
    else
        length = constant_size(call, 0);
    const bl_size *stride = plus(call, view.layout.strides[rows], view.layout.strides[columns]);
    bl_remove_axis(&view.shape, &view.layout, rows > columns ? rows : columns);
    bl_remove_axis(&view.shape, &view.layout, rows > columns ? columns : rows);
    bl_insert_axis(call, &view.shape, &view.layout, view.shape.rank, length, stride);
    output_view(call, &view);
}

static void unfold(bl_lowering *call) {
    geometry view = self_geometry(call);
    int rank = view.shape.rank;
    int axis = axis_at(call, "dimension", rank);
    const bl_size *length = size_at(call, "size");
    const bl_size *step = size_at(call, "step");
    const bl_size *slack = minus(call, rank > 0 ? view.shape.sizes[axis] : constant_size(call, 1), length);
    if (!expect(call, !is_negative(call, length) && !is_negative(call, slack) &&
                          size_less(call, constant_size(call, 0), step)))
        return;
    bl_insert_axis(call, &view.shape, &view.layout, rank, length,
                   rank > 0 ? view.layout.strides[axis] : constant_size(call, 1));
    if (rank > 0) {
        view.shape.sizes[axis] = plus(call, floor_quotient(call, slack, step), constant_size(call, 1));
        view.layout.strides[axis] = times(call, view.layout.strides[axis], step);
    }
    output_view(call, &view);
}

#define VIEW(name, schema, lower) BL_RULE(name, schema, lower, .flags = BL_RULE_VIEW)

const bl_aten_rule bl_view_rules[] = {
    VIEW("view", "Tensor self, int[] size", view_as_shape),
    VIEW("_unsafe_view", "Tensor self, int[] size", view_as_shape),
    VIEW("t", "Tensor self", transpose),
    VIEW("transpose", "Tensor self, int dim0, int dim1", transpose),
    VIEW("permute", "Tensor self, int[] dims", permute),
    VIEW("expand", "Tensor self, int[] size, bool implicit", expand),
    VIEW("slice", "Tensor self, int dim, int? start, int? end, int step", slice),
    VIEW("select", "Tensor self, int dim, int index", select_index),
    VIEW("unsqueeze", "Tensor self, int dim", unsqueeze),
    VIEW("squeeze", "Tensor self", squeeze),
    VIEW("squeeze", "Tensor self, int dim", squeeze),
    VIEW("squeeze", "Tensor self, int[] dim", squeeze),
    VIEW("alias", "Tensor self", alias),
    {.name = "detach", .schema = "Tensor self", .lower = alias, .flags = BL_RULE_COMPLEX},
    {.name = "lift_fresh", .schema = "Tensor self", .lower = alias, .flags = BL_RULE_COMPLEX},
    VIEW("as_strided", "Tensor self, int[] size, int[] stride, int? storage_offset", as_strided),
    VIEW("_reshape_alias", "Tensor self, int[] size, int[] stride", as_strided),
    VIEW("diagonal", "Tensor self, int offset, int dim1, int dim2", diagonal),
    VIEW("unfold", "Tensor self, int dimension, int size, int step", unfold),
    VIEW("unbind", "Tensor self, int dim", unbind),
    VIEW("split", "Tensor self, int split_size, int dim", split),
    VIEW("unsafe_split", "Tensor self, int split_size, int dim", split),
    VIEW("split_with_sizes", "Tensor self, int[] split_sizes, int dim", split_with_sizes),
    VIEW("unsafe_split_with_sizes", "Tensor self, int[] split_sizes, int dim", split_with_sizes),
    {0},
};
