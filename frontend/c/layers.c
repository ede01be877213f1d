/* Attention, pooling, padding and quantized layers. */
#include <math.h>

#include "frontend/c/operator_rows.h"
#include "ir/graph/quantized.h"

static bool are_equal(const call *self, const bl_size *left, const bl_size *right) {
    return bl_shapes_decide(self->shapes, left, BL_EQUAL, right);
}

static bl_status check_attention(call *self) {
    enum { BATCH, HEADS, LENGTH, FEATURES, RANK };
    const bl_shape *query = &tensor_at(self, 0)->shape, *key = &tensor_at(self, 1)->shape,
                   *value = &tensor_at(self, 2)->shape;
    const bl_size *zero = bl_size_constant(self->shapes, 0);
    if (query->rank != RANK || key->rank != RANK || value->rank != RANK)
        return REFUSE(self, "the ranks are %d, %d and %d, and must be 4", query->rank, key->rank,
                      value->rank);
    if (!bl_dtype_is_float(tensor_at(self, 0)->dtype))
        return REFUSE(self, "operand 0 cannot be %s", bl_dtype_table[tensor_at(self, 0)->dtype].text);
    BL_TRY(require_one_dtype(self, tensor_at(self, 0), tensor_at(self, 1)));
    BL_TRY(require_one_dtype(self, tensor_at(self, 0), tensor_at(self, 2)));
    for (int axis = 0; axis < RANK; axis++) {
        const bl_size *own = query->sizes[axis], *shared = key->sizes[axis];
        if (are_equal(self, own, zero) || are_equal(self, shared, zero))
            return REFUSE(self, "axis %d is empty", axis);
        bool suits = axis == HEADS ? are_equal(self, bl_size_modulo(self->shapes, own, shared), zero)
                                   : axis == LENGTH || are_equal(self, own, shared);
        if (!suits || !are_equal(self, shared, value->sizes[axis]))
            return REFUSE(self, "the sizes %lld, %lld and %lld of axis %d do not go together",
                          (long long)own->hint, (long long)shared->hint, (long long)value->sizes[axis]->hint,
                          axis);
    }
    return BL_OK;
}

static bl_status attend(call *self, bl_aten_value is_causal, bl_aten_value mask) {
    return LOWER(self, self->arguments[0], self->arguments[1], self->arguments[2], integer(self, 0),
                 is_causal, mask, none);
}

static bl_status lower_attention(call *self) {
    BL_TRY(check_attention(self));
    return attend(self, self->arguments[3], none);
}

static bl_status lower_masked_attention(call *self) {
    BL_TRY(check_attention(self));
    bl_dtype dtype = tensor_at(self, 0)->dtype;
    bl_traced_tensor *mask = tensor_at(self, 3);
    if (mask->dtype != BL_BOOL) {
        BL_TRY(require_one_dtype(self, tensor_at(self, 0), mask));
        return attend(self, self->arguments[4], self->arguments[3]);
    }
    bl_graph *graph = self->graph;
    BL_TRY(
        give(self, bl_graph_ternary(graph, BL_OP_SELECT, bl_traced_read(&self->recording->trace, mask),
                                    bl_graph_real(graph, dtype, 0), bl_graph_real(graph, dtype, -INFINITY))));
    return attend(self, self->arguments[4], self->result);
}

static bl_status check_pooling(call *self) {
    enum { WINDOW, STRIDE, PADDING };
    enum { LARGEST = 1 << 16 };
    const bl_shape *image = &tensor_at(self, 0)->shape;
    const int64_t *attributes = self->operation->attributes;
    if (image->rank < 3 || image->rank > 2 + BL_MAX_SPATIAL_RANK)
        return REFUSE(self, "the rank is %d, and must be 3, 4 or 5", image->rank);
    if (attributes[WINDOW] < 1 || attributes[WINDOW] > LARGEST || attributes[STRIDE] < 1 ||
        attributes[STRIDE] > LARGEST || attributes[PADDING] < 0 ||
        attributes[PADDING] > attributes[WINDOW] / 2)
        return REFUSE(
            self, "the window and the stride must be between 1 and %d, and the padding at most half a window",
            LARGEST);
    for (int axis = 1; axis < image->rank; axis++) {
        int64_t least = axis == 1 ? 1 : attributes[WINDOW] - 2 * attributes[PADDING];
        if (bl_shapes_decide(self->shapes, image->sizes[axis], BL_LESS,
                             bl_size_constant(self->shapes, least > 1 ? least : 1)))
            return REFUSE(self, "axis %d has only %lld elements", axis, (long long)image->sizes[axis]->hint);
    }
    return BL_OK;
}

/* aten pools one axis as an image of one row. */
static bl_status pool(call *self, bool takes_maximum) {
    enum { WINDOW, STRIDE, PADDING, DILATION, LIST_COUNT };
    BL_TRY(check_pooling(self));
    bl_aten_value image = self->arguments[0], items[LIST_COUNT][BL_MAX_SPATIAL_RANK], lists[LIST_COUNT];
    bool is_row = image.tensor->shape.rank == 3;
    if (is_row) {
        BL_TRY(LOWER_AS(self, "unsqueeze", image, integer(self, 2)));
        image = self->result;
    }
    int rank = image.tensor->shape.rank - 2;
    for (int kind = 0; kind < LIST_COUNT; kind++) {
        for (int axis = 0; axis < rank; axis++)
            items[kind][axis] = kind == DILATION || (is_row && axis == 0) ? integer(self, kind != PADDING)
                                                                          : self->arguments[1 + kind];
        lists[kind] = list(items[kind], rank);
    }
    bl_aten_value no = {BL_ATEN_BOOL, .boolean = false}, yes = {BL_ATEN_BOOL, .boolean = true};
    if (takes_maximum)
        BL_TRY(LOWER_AS(self, rank == 2 ? "max_pool2d_with_indices" : "max_pool3d_with_indices", image,
                        lists[WINDOW], lists[STRIDE], lists[PADDING], lists[DILATION], no));
    else
        BL_TRY(LOWER_AS(self, rank == 2 ? "avg_pool2d" : "avg_pool3d", image, lists[WINDOW], lists[STRIDE],
                        lists[PADDING], no, yes, none));
    return is_row ? LOWER_AS(self, "squeeze", self->result, integer(self, 2)) : BL_OK;
}

static bl_status lower_max_pool(call *self) {
    return pool(self, true);
}

static bl_status lower_average_pool(call *self) {
    return pool(self, false);
}

static bl_status lower_pad(call *self) {
    enum { AXIS_PLACE = 1, BEFORE, AFTER, VALUE };
    for (int place = BEFORE; place <= AFTER; place++)
        if (self->arguments[place].integer->value < 0 ||
            self->arguments[place].integer->value > BL_LARGEST_EXTENT)
            return REFUSE(self, "it cannot add %lld elements",
                          (long long)self->arguments[place].integer->value);
    /* aten lists the last axis first. */
    bl_aten_value amounts[2 * BL_MAX_RANK];
    int count = 2 * (tensor_at(self, 0)->shape.rank - axis_at(self, AXIS_PLACE));
    for (int index = 0; index < count; index++)
        amounts[index] = index < count - 2 ? integer(self, 0) : self->arguments[BEFORE + index % 2];
    return LOWER(self, self->arguments[0], list(amounts, count), self->arguments[VALUE]);
}

static bl_status lower_quantized_matmul(call *self) {
    const bl_traced_tensor *x = tensor_at(self, 0), *blocks = tensor_at(self, 1);
    int64_t bits = self->operation->attributes[0];
    if (bits != 4 && bits != 8)
        return REFUSE(self, "the bits are %lld, not 4 or 8", (long long)bits);
    if (!bl_dtype_is_float(x->dtype) || x->shape.rank == 0)
        return REFUSE(self, "operand 0 is not rows of floats");
    int64_t k = bl_shapes_specialize(self->shapes, x->shape.sizes[x->shape.rank - 1]);
    if (k == 0 || blocks->dtype != BL_INT32 || blocks->shape.rank != 2 ||
        bl_shapes_specialize(self->shapes, blocks->shape.sizes[1]) != bl_row_words((int)bits, k))
        return REFUSE(self, "rows of %lld need weights of int32 [n, %lld]", (long long)k,
                      (long long)bl_row_words((int)bits, k));
    return LOWER(self, self->arguments[0], self->arguments[1], none, self->arguments[2]);
}

#define ATTENTION "_scaled_dot_product_flash_attention_for_cpu"
const row bl_layer_rows[] = {
    {"attention", ATTENTION, TAKES(TENSOR, TENSOR, TENSOR, FLAG), 0, lower_attention},
    {"masked_attention", ATTENTION, TAKES(TENSOR, TENSOR, TENSOR, TENSOR, NO), 0, lower_masked_attention},
    {"max_pool", NULL, TAKES(TENSOR, INTEGER, INTEGER, INTEGER), ONLY_FLOATS, lower_max_pool},
    {"average_pool", NULL, TAKES(TENSOR, INTEGER, INTEGER, INTEGER), ONLY_FLOATS, lower_average_pool},
    {"pad_axis", "constant_pad_nd", TAKES(TENSOR, AXIS, INTEGER, INTEGER, NUMBER), 0, lower_pad},
    {"quantized_matmul", "quantized_linear", TAKES(TENSOR, TENSOR, INTEGER), 0, lower_quantized_matmul},
    {0},
};
