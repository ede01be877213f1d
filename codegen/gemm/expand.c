/* Rewriting contractions into the forms that the kernels are best at. Padding becomes explicit. A product too
 * narrow for a register tile becomes a sum of products, and a long sum gets a part for each thread. */
#include <string.h>

#include "codegen/gemm/winograd_filters.h"
#include "ir/graph/builder.h"
#include "ir/graph/views.h"

enum { FEWEST_TILED_COLUMNS = 4, LONG_SUM = 1 << 16, MOST_SUM_PARTS = 32, ENOUGH_SUMS = 4 };

static bl_node *sum_of_products(bl_graph *graph, bl_node *left, bl_node *right, unsigned axes,
                                const bl_shape *shape) {
    bl_node *products = bl_graph_binary(graph, BL_OP_MULTIPLY, left, right);
    return bl_graph_reshape(graph, bl_graph_reduce(graph, products, BL_OP_ADD, axes), shape);
}

static bl_node *expand_matmul(bl_graph *graph, const bl_node *node, bl_node **operands) {
    int last = node->shape.rank - 1;
    const bl_size *columns = node->shape.sizes[last];
    bool is_narrow = bl_size_is_constant(columns) && columns->value < FEWEST_TILED_COLUMNS;
    bool is_outer_product = bl_size_is(operands[0]->shape.sizes[last], 1);
    if (!(is_narrow || is_outer_product) || node->shape.rank == BL_MAX_RANK)
        return bl_graph_emit(graph, node, operands);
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

/* With channels last, pixels a power of two apart would all fall in the same few sets of the cache. So the
 * copy gets a line of spare channels. */
static bl_node *pad_image(bl_graph *graph, bl_node *image, const bl_window *window) {
    const bl_size *before[BL_MAX_RANK], *after[BL_MAX_RANK];
    bool is_padded = false;
    for (int axis = 0; axis < image->shape.rank; axis++) {
        int64_t amount = axis > 1 ? window->padding[axis - 2] : 0;
        before[axis] = after[axis] = bl_size_constant(graph->shapes, amount);
        is_padded |= amount > 0;
    }
    if (!is_padded)
        return image;
    const bl_size *channels = image->shape.sizes[1];
    int bytes = bl_dtype_table[image->dtype].bytes;
    if (bl_size_is_constant(channels) && channels->value * bytes % BL_CONFLICTING_BYTES == 0)
        after[1] = bl_size_constant(graph->shapes, BL_LINE_BYTES / bytes);
    image = bl_graph_pad(graph, image, before, after, bl_graph_real(graph, image->dtype, 0));
    return bl_graph_slice(graph, image, 1, before[1], channels, 1);
}

/* A copy that lies as [window..., filters, channels], so that the weights of neighbouring channels load as
 * one vector. The spare line after each tap keeps reads from being forwarded to the original. */
static bl_node *copy_window_first(bl_graph *graph, bl_node *filters, bl_access *access) {
    bl_shapes *shapes = graph->shapes;
    const bl_size *const *sizes = filters->shape.sizes;
    const bl_size *spare = bl_size_constant(shapes, BL_LINE_BYTES / bl_dtype_table[filters->dtype].bytes);
    const bl_size *count = bl_size_add(shapes, bl_size_multiply(shapes, sizes[0], sizes[1]), spare);
    *access = (bl_access){bl_size_constant(shapes, 0), {sizes[1], bl_size_constant(shapes, 1)}};
    for (int axis = filters->shape.rank - 1; axis > 1; axis--) {
        access->strides[axis] = count;
        count = bl_size_multiply(shapes, count, sizes[axis]);
    }
    return bl_graph_update(graph, bl_graph_undefined(graph, filters->dtype, &(bl_shape){1, {count}}), filters,
                           access);
}

/* Over [batch, groups, filters of a group, spatial..., channels of a group, window...]. */
static bl_node *convolve_by_windows(bl_graph *graph, const bl_node *node, bl_node *image, bl_node *filters) {
    bl_shapes *shapes = graph->shapes;
    const bl_window *window = &node->window;
    int spatial_rank = node->shape.rank - 2;
    int channel_axis = 3 + spatial_rank;
    bl_access pixels = bl_access_dense(shapes, &image->shape);
    bl_access weights;
    bl_node *taps = copy_window_first(graph, filters, &weights);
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
                           bl_graph_view(graph, taps, &shape, &right), reduced, &node->shape);
}

static bl_node *expand_convolution(bl_graph *graph, const bl_node *node, bl_node **operands) {
    /* That kernel pads as it reads. */
    if (bl_suits_winograd(node, operands[1]))
        return bl_graph_emit(graph, node, operands);
    operands[0] = pad_image(graph, operands[0], &node->window);
    if (operands[0] == NULL)
        return NULL;
    if (node->shape.sizes[1]->hint / node->window.groups < FEWEST_TILED_COLUMNS)
        return convolve_by_windows(graph, node, operands[0], operands[1]);
    bl_node header = *node;
    memset(header.window.padding, 0, sizeof header.window.padding);
    return bl_graph_emit(graph, &header, operands);
}

static bl_node *expand_reduction(bl_graph *graph, const bl_node *node, bl_node **operands) {
    const bl_shape *whole = &operands[0]->shape;
    double results = 1, length = 1;
    for (int axis = 0; axis < whole->rank; axis++)
        *(node->axes >> axis & 1 ? &length : &results) *= (double)whole->sizes[axis]->hint;
    int axis = 0;
    while (axis < whole->rank - 1 && !(node->axes >> axis & 1))
        axis++;
    const bl_size *size = whole->sizes[axis];
    if (results >= ENOUGH_SUMS || length < LONG_SUM || whole->rank == BL_MAX_RANK)
        return bl_graph_emit(graph, node, operands);
    bl_node *parts = operands[0];
    unsigned axes = node->axes & (node->axes - 1);
    if (axes == 0 || length / (double)size->hint < MOST_SUM_PARTS * MOST_SUM_PARTS) {
        int64_t count = MOST_SUM_PARTS;
        while (bl_size_is_constant(size) && size->value % count != 0)
            count--;
        if (!bl_size_is_constant(size) || count == 1)
            return bl_graph_emit(graph, node, operands);
        bl_shape shape = {.rank = whole->rank + 1};
        for (int index = 0; index < shape.rank; index++)
            shape.sizes[index] = whole->sizes[index <= axis ? index : index - 1];
        shape.sizes[axis] = bl_size_constant(graph->shapes, count);
        shape.sizes[axis + 1] = bl_size_constant(graph->shapes, size->value / count);
        parts = bl_graph_reshape(graph, parts, &shape);
        axes = node->axes << 1;
    }
    parts = bl_graph_reduce(graph, parts, node->combiner, axes);
    return bl_graph_reshape(graph, bl_graph_reduce(graph, parts, node->combiner, 1U << axis), &node->shape);
}

static bl_node *expand_node(bl_graph *graph, const bl_node *node, bl_node **operands) {
    switch (node->op) {
    case BL_OP_MATMUL:
        return expand_matmul(graph, node, operands);
    case BL_OP_CONVOLUTION:
        return expand_convolution(graph, node, operands);
    case BL_OP_REDUCE:
        return expand_reduction(graph, node, operands);
    default:
        return bl_graph_emit(graph, node, operands);
    }
}

/* `copies` is indexed by old id, and is followed by room for one node's operands. */
static bool expand_nodes(const bl_graph *graph, bl_graph *expanded, bl_node **copies) {
    bl_node **operands = copies + graph->nodes.count;
    for (size_t index = 0; index < graph->nodes.count; index++) {
        const bl_node *node = graph->nodes.items[index];
        for (int operand = 0; operand < node->operand_count; operand++)
            operands[operand] = copies[node->operands[operand]->id];
        expanded->origin = node->origin;
        copies[index] = expand_node(expanded, node, operands);
        if (copies[index] == NULL)
            return false;
    }
    expanded->input_count = graph->input_count;
    for (size_t index = 0; index < graph->outputs.count; index++)
        if (!BL_APPEND(expanded->outputs, copies[graph->outputs.items[index]->id]))
            return false;
    for (size_t index = 0; index < graph->write_backs.count; index++) {
        bl_write_back old = graph->write_backs.items[index];
        if (!BL_APPEND(expanded->write_backs, (bl_write_back){copies[old.input->id], copies[old.value->id]}))
            return false;
    }
    return true;
}

bl_status bl_expand_graph(const bl_graph *graph, bl_graph *expanded, bl_error *error) {
    size_t most_operands = 0;
    for (size_t index = 0; index < graph->nodes.count; index++)
        if ((size_t)graph->nodes.items[index]->operand_count > most_operands)
            most_operands = (size_t)graph->nodes.items[index]->operand_count;
    bl_node **copies = (bl_node **)bl_allocate((graph->nodes.count + most_operands) * sizeof *copies);
    bool is_expanded = copies != NULL && expand_nodes(graph, expanded, copies);
    bl_free((void *)copies);
    if (is_expanded)
        return BL_OK;
    if (expanded->error.status != BL_OK)
        return bl_fail(error, expanded->error.status, "%s", expanded->error.message);
    return bl_fail(error, BL_OUT_OF_MEMORY, "no memory to expand the graph");
}
