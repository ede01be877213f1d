/* The operators that take positions as data. */
#include "frontend/c/operator_rows.h"
#include "ir/graph/views.h"

static bool holds(const call *self, const bl_size *left, bl_relation relation, const bl_size *right) {
    return bl_shapes_decide(self->shapes, left, relation, right);
}

static bool is_index_dtype(bl_dtype dtype) {
    return dtype == BL_INT32 || dtype == BL_INT64;
}

static bl_status lower_take(call *self) {
    const bl_traced_tensor *indices = tensor_at(self, 2);
    if (!is_index_dtype(indices->dtype) || indices->shape.rank != 1)
        return REFUSE(self, "the indices are %s of rank %d, not a vector of int32 or int64",
                      bl_dtype_table[indices->dtype].text, indices->shape.rank);
    return lower_recipe(self);
}

static bl_status lower_scatter(call *self) {
    const bl_traced_tensor *x = tensor_at(self, 0), *indices = tensor_at(self, 2),
                           *source = tensor_at(self, 3);
    if (indices->dtype != BL_INT64)
        return REFUSE(self, "the indices are %s, not int64", bl_dtype_table[indices->dtype].text);
    BL_TRY(require_one_dtype(self, x, source));
    if (indices->shape.rank != x->shape.rank || source->shape.rank != x->shape.rank)
        return REFUSE(self, "the ranks are %d, %d and %d", x->shape.rank, indices->shape.rank,
                      source->shape.rank);
    for (int axis = 0; axis < x->shape.rank; axis++) {
        const bl_size *count = indices->shape.sizes[axis];
        if (holds(self, source->shape.sizes[axis], BL_LESS, count) ||
            (axis != axis_at(self, 1) && holds(self, x->shape.sizes[axis], BL_LESS, count)))
            return REFUSE(self, "the indices are too long on axis %d", axis);
    }
    return lower_recipe(self);
}

/* The view of `length` slices from a start that is a number. */
static bl_status narrow(call *self, const bl_size *length) {
    const bl_size *start = self->arguments[2].integer,
                  *size = tensor_at(self, 0)->shape.sizes[axis_at(self, 1)];
    if (holds(self, start, BL_LESS, bl_size_constant(self->shapes, 0)) ||
        holds(self, bl_size_subtract(self->shapes, size, length), BL_LESS, start))
        return REFUSE(self, "%lld slices from %lld on are not among the %lld", (long long)length->hint,
                      (long long)start->hint, (long long)size->hint);
    bl_aten_value stop = {BL_ATEN_INTEGER, .integer = bl_size_add(self->shapes, start, length)};
    return LOWER_AS(self, "slice", self->arguments[0], self->arguments[1], self->arguments[2], stop,
                    integer(self, 1));
}

/* The indices of `length` slices from a start that is a tensor. */
static bl_status count_from_start(call *self, const bl_size *length) {
    bl_node *start = bl_traced_read(&self->recording->trace, tensor_at(self, 2));
    start = bl_graph_reshape(self->graph, bl_graph_cast(self->graph, start, BL_INT64), &(bl_shape){0});
    return give(self, bl_graph_binary(self->graph, BL_OP_ADD, bl_graph_iota(self->graph, length), start));
}

static bl_status check_start(call *self) {
    const bl_aten_value *start = &self->arguments[2];
    bool is_start = start->kind == BL_ATEN_TENSOR
                        ? is_index_dtype(start->tensor->dtype) &&
                              bl_size_is(bl_shape_element_count(self->shapes, &start->tensor->shape), 1)
                        : start->kind == BL_ATEN_INTEGER;
    return is_start ? BL_OK
                    : REFUSE(self, "the start is neither an integer nor one element of int32 or int64");
}

static bl_status lower_slice_at(call *self) {
    BL_TRY(check_start(self));
    const bl_aten_value *length = &self->arguments[3];
    if (length->kind != BL_ATEN_INTEGER ||
        holds(self, length->integer, BL_LESS, bl_size_constant(self->shapes, 0)) ||
        holds(self, tensor_at(self, 0)->shape.sizes[axis_at(self, 1)], BL_LESS, length->integer))
        return REFUSE(self, "the length is not an integer between 0 and the size of the axis");
    if (self->arguments[2].kind == BL_ATEN_INTEGER)
        return narrow(self, length->integer);
    BL_TRY(count_from_start(self, length->integer));
    return LOWER(self, self->arguments[0], self->arguments[1], self->result);
}

static bl_status lower_assign_at(call *self) {
    bl_traced_tensor *destination = tensor_at(self, 0), *source = tensor_at(self, 3);
    int along = axis_at(self, 1);
    BL_TRY(check_start(self));
    BL_TRY(require_one_dtype(self, destination, source));
    if (source->shape.rank != destination->shape.rank)
        return REFUSE(self, "the ranks are %d and %d", destination->shape.rank, source->shape.rank);
    for (int axis = 0; axis < source->shape.rank; axis++)
        if (!holds(self, source->shape.sizes[axis], axis == along ? BL_LESS_EQUAL : BL_EQUAL,
                   destination->shape.sizes[axis]))
            return REFUSE(self, "the source has size %lld on axis %d, and the destination %lld",
                          (long long)source->shape.sizes[axis]->hint, axis,
                          (long long)destination->shape.sizes[axis]->hint);
    if (self->arguments[2].kind == BL_ATEN_INTEGER) {
        BL_TRY(narrow(self, source->shape.sizes[along]));
        return bl_write_last_operand(self, self->result.tensor);
    }
    if (bl_traced_overlaps_itself(self->shapes, destination))
        return REFUSE(self, "elements of the destination may share memory");
    /* A copy, since the two may overlap. */
    BL_TRY(give(self, bl_traced_read(&self->recording->trace, source)));
    bl_aten_value copy = self->result;
    BL_TRY(count_from_start(self, source->shape.sizes[along]));
    return LOWER(self, self->arguments[0], self->arguments[1], self->result, copy);
}

static bl_status lower_top_k(call *self) {
    bl_aten_value x = self->arguments[0], axis = self->arguments[1], count = self->arguments[2];
    const bl_size *size = x.tensor->shape.sizes[axis_at(self, 1)];
    if (count.integer->value < 0 || holds(self, size, BL_LESS, count.integer))
        return REFUSE(self, "it cannot take %lld of %lld elements", (long long)count.integer->value,
                      (long long)size->hint);
    return LOWER(self, x, count, axis, self->arguments[3], self->arguments[4]);
}

const row bl_indexing_rows[] = {
    {"take", "index_select", TAKES(TENSOR, AXIS, TENSOR), 0, lower_take},
    {"scatter", "scatter", TAKES(TENSOR, AXIS, TENSOR, TENSOR), 0, lower_scatter},
    {"scatter_add", "scatter_add", TAKES(TENSOR, AXIS, TENSOR, TENSOR), 0, lower_scatter},
    {"slice_at", "index_select", TAKES(TENSOR, AXIS, OPERAND, NUMBER), 0, lower_slice_at},
    {"assign_at", "index_copy_", TAKES(TENSOR, AXIS, OPERAND, TENSOR), WRITES, lower_assign_at},
    {"top_k", "topk", TAKES(TENSOR, AXIS, INTEGER, YES, YES), NO_BOOLS, lower_top_k},
    {"top_k_indices", "topk", TAKES(TENSOR, AXIS, INTEGER, YES, YES), NO_BOOLS | GIVES_INDICES, lower_top_k},
    {0},
};
