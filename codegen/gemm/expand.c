/* Rewriting contractions into the forms that the kernels are best at. Padding moves into a convolution that
 * slides a window, since that pads as it reads. A GEMM too narrow for a register tile becomes a sum of
 * products. */
#include <string.h>

#include "codegen/gemm/convolution.h"
#include "codegen/gemm/gemm.h"
#include "ir/graph/builder.h"
#include "ir/graph/stride_guess.h"
#include "ir/graph/views.h"

enum {
    FEWEST_TILED_COLUMNS = 4,
    FEWEST_GEMV_STEPS = 64,
    FEWEST_GEMV_COLUMNS = 256,
};

static bl_node *sum_of_products(bl_graph *graph, bl_node *left, bl_node *right, unsigned axes,
                                const bl_shape *shape) {
    bl_node *products = bl_graph_binary(graph, BL_OP_MULTIPLY, left, right);
    return bl_graph_reshape(graph, bl_graph_reduce(graph, products, BL_OP_ADD, axes), shape);
}

static bl_node *transposed(bl_graph *graph, bl_node *matrices) {
    if (matrices == NULL)
        return NULL;
    int order[BL_MAX_RANK], last = matrices->shape.rank - 1;
    for (int axis = 0; axis <= last; axis++)
        order[axis] = axis < last - 1 ? axis : 2 * last - 1 - axis;
    return bl_graph_permute(graph, matrices, order);
}

/* Plain loops would walk down such a matrix a cache line wide. A GEMV reads it in the order that it lies. */
static bool is_large_and_dense_across(const bl_node *matrix, int axis, const bl_size *steps,
                                      const bl_size *columns) {
    return steps->hint >= FEWEST_GEMV_STEPS && columns->hint >= FEWEST_GEMV_COLUMNS &&
           bl_is_likely_dense_along(matrix, axis);
}

bl_node *bl_expand_matmul(bl_graph *graph, const bl_node *node, bl_node **operands) {
    int last = node->shape.rank - 1;
    const bl_size *columns = node->shape.sizes[last];
    bool is_narrow = bl_size_is_constant(columns) && columns->value < FEWEST_TILED_COLUMNS;
    bool is_outer_product = bl_size_is(operands[0]->shape.sizes[last], 1);
    if (!(is_narrow || is_outer_product) || node->shape.rank == BL_MAX_RANK)
        return bl_graph_emit(graph, node, operands);
    const bl_size *const *sizes = operands[0]->shape.sizes;
    if (is_large_and_dense_across(operands[0], last - 1, sizes[last], sizes[last - 1]))
        return transposed(
            graph, bl_graph_matmul(graph, transposed(graph, operands[1]), transposed(graph, operands[0])));
    /* [batch..., m, n, k] */
    bl_shape shape = node->shape;
    shape.sizes[shape.rank++] = operands[0]->shape.sizes[last];
    bl_access left = bl_access_dense(graph->shapes, &operands[0]->shape);
    bl_access right = bl_access_dense(graph->shapes, &operands[1]->shape);
    left.strides[last + 1] = left.strides[last];
    right.strides[last + 1] = right.strides[last - 1];
    left.strides[last] = right.strides[last - 1] = left.offset;
    return sum_of_products(graph, bl_graph_view(graph, operands[0], &shape, &left),
                           bl_graph_view(graph, operands[1], &shape, &right), 1U << (last + 1), &node->shape);
}

static bl_node *pad_image(bl_graph *graph, bl_node *image, const bl_window *window) {
    const bl_size *amounts[BL_MAX_RANK];
    bool is_padded = false;
    for (int axis = 0; axis < image->shape.rank; axis++) {
        int64_t amount = axis > 1 ? window->padding[axis - 2] : 0;
        amounts[axis] = bl_size_constant(graph->shapes, amount);
        is_padded |= amount > 0;
    }
    return is_padded ? bl_graph_pad(graph, image, amounts, amounts, bl_graph_real(graph, image->dtype, 0))
                     : image;
}

/* Over [batch, groups, filters of a group, spatial..., channels of a group, window...]. */
static bl_node *convolve_by_windows(bl_graph *graph, const bl_node *node, bl_node *image, bl_node *filters) {
    bl_shapes *shapes = graph->shapes;
    const bl_window *window = &node->window;
    int spatial_rank = node->shape.rank - 2;
    int channel_axis = 3 + spatial_rank;
    bl_access pixels = bl_access_dense(shapes, &image->shape);
    bl_access weights = bl_access_dense(shapes, &filters->shape);
    const bl_size *zero = pixels.offset;
    const bl_size *groups = bl_size_constant(shapes, window->groups);
    const bl_size *columns = bl_size_floor_divide(shapes, filters->shape.sizes[0], groups);
    const bl_size *channels = filters->shape.sizes[1];
    bl_shape shape = {channel_axis + 1 + spatial_rank, {node->shape.sizes[0], groups, columns}};
    bl_access left = {zero, {pixels.strides[0], bl_size_multiply(shapes, pixels.strides[1], channels), zero}};
    bl_access right = {zero,
                       {zero, bl_size_multiply(shapes, weights.strides[0], columns), weights.strides[0]}};
    /* The channels and the window. Each spatial axis moves them up and adds one. */
    unsigned reduced = 1U << 3;
    shape.sizes[channel_axis] = channels;
    left.strides[channel_axis] = pixels.strides[1];
    right.strides[channel_axis] = weights.strides[1];
    for (int axis = 0; axis < spatial_rank; axis++) {
        const bl_size *stride = pixels.strides[axis + 2];
        shape.sizes[3 + axis] = node->shape.sizes[axis + 2];
        left.strides[3 + axis] =
            bl_size_multiply(shapes, stride, bl_size_constant(shapes, window->strides[axis]));
        right.strides[3 + axis] = zero;
        reduced = reduced << 1 | reduced << 2;
        int tap = channel_axis + 1 + axis;
        shape.sizes[tap] = filters->shape.sizes[axis + 2];
        left.strides[tap] =
            bl_size_multiply(shapes, stride, bl_size_constant(shapes, window->dilations[axis]));
        right.strides[tap] = weights.strides[axis + 2];
    }
    return sum_of_products(graph, bl_graph_view(graph, image, &shape, &left),
                           bl_graph_view(graph, filters, &shape, &right), reduced, &node->shape);
}

/* If `padded` is an image with zeros around its planes, returns that image and adds those in front to the
 * padding. */
static bl_node *strip_padding(bl_shapes *shapes, bl_node *padded, bl_window *window) {
    if (padded->op != BL_OP_UPDATE || padded->operands[0]->op != BL_OP_CONSTANT ||
        padded->operands[0]->constant.integer != 0 || padded->operands[1]->shape.rank != padded->shape.rank)
        return padded;
    bl_node *image = padded->operands[1];
    bl_access dense = bl_access_dense(shapes, &padded->shape);
    bl_window wider = *window;
    const bl_size *offset = padded->access.offset;
    for (int axis = 0; axis < padded->shape.rank; axis++) {
        const bl_size *size = image->shape.sizes[axis], *stride = dense.strides[axis];
        const bl_size *added = bl_size_subtract(shapes, padded->shape.sizes[axis], size);
        if (!bl_size_is_constant(added) || offset == NULL || stride == NULL ||
            (axis < 2 && added->value != 0) ||
            (!bl_size_is(size, 1) && padded->access.strides[axis] != stride))
            return padded;
        int64_t before = added->value > 0 && stride->hint > 0 ? offset->hint / stride->hint : 0;
        if (before < 0 || before > added->value)
            return padded;
        offset = bl_size_subtract(shapes, offset,
                                  bl_size_multiply(shapes, stride, bl_size_constant(shapes, before)));
        if (axis >= 2)
            wider.padding[axis - 2] += before;
    }
    if (!bl_size_is(offset, 0))
        return padded;
    *window = wider;
    return image;
}

/* A few filters of one pixel each, times each image as a matrix of channels by pixels. NULL if it is not
 * that. */
static bl_node *convolve_by_gemv(bl_graph *graph, const bl_node *node, bl_node *image, bl_node *filters) {
    const bl_size *const *sizes = filters->shape.sizes;
    int last = node->shape.rank - 1;
    bool is_pointwise = node->window.groups == 1;
    for (int axis = 2; axis <= last; axis++)
        is_pointwise &= bl_size_is(sizes[axis], 1) && node->window.strides[axis - 2] == 1;
    const bl_size *pixels = bl_size_product(graph->shapes, node->shape.sizes + 2, last - 1);
    if (!is_pointwise || pixels == NULL || !is_large_and_dense_across(image, last, sizes[1], pixels))
        return NULL;
    const bl_size *batch = node->shape.sizes[0];
    filters =
        bl_graph_broadcast(graph, bl_graph_reshape(graph, filters, &(bl_shape){2, {sizes[0], sizes[1]}}),
                           &(bl_shape){3, {batch, sizes[0], sizes[1]}});
    image = bl_graph_reshape(graph, image, &(bl_shape){3, {batch, sizes[1], pixels}});
    return bl_graph_reshape(graph, bl_graph_matmul(graph, filters, image), &node->shape);
}

/* Whether a GEMM that reads in place would leave most of its lanes empty. */
static bool suits_plain_loops(const bl_node *node, const bl_node *filters) {
    enum { MANY_CHANNELS = 32 };
    int64_t count = filters->shape.sizes[0]->hint / node->window.groups;
    bool is_pointwise = true;
    for (int axis = 2; axis < node->shape.rank; axis++)
        is_pointwise &= bl_size_is(filters->shape.sizes[axis], 1);
    return count < BL_FEWEST_TILED_FILTERS &&
           (count == 1 || is_pointwise || filters->shape.sizes[1]->hint < MANY_CHANNELS);
}

bl_node *bl_expand_convolution(bl_graph *graph, const bl_node *node, bl_node **operands) {
    bl_node header = *node;
    if (bl_slides_a_window(graph->shapes, node)) {
        /* From here on the padding is what lies in front, and the node's shape implies the rest. */
        operands[0] = strip_padding(graph->shapes, operands[0], &header.window);
        return bl_graph_emit(graph, &header, operands);
    }
    operands[0] = pad_image(graph, operands[0], &node->window);
    if (operands[0] == NULL)
        return NULL;
    if (suits_plain_loops(node, operands[1])) {
        bl_node *product = convolve_by_gemv(graph, node, operands[0], operands[1]);
        return product != NULL ? product : convolve_by_windows(graph, node, operands[0], operands[1]);
    }
    memset(header.window.padding, 0, sizeof header.window.padding);
    return bl_graph_emit(graph, &header, operands);
}
