/* Winograd's F(2x2, 3x3), for filters known at compile time. Each tile of 4x4 pixels becomes 16 sums and
 * differences, 16 matmuls take the place of 36, and sums of their results give 2x2 pixels. It is about as
 * exact as the direct sum and a NaN reaches the same pixels, but an infinite pixel may give NaN. */
#include "codegen/schedule/schedule.h"
#include "ir/views.h"
#include "runtime/workspace.h"

enum {
    FLOAT_BYTES = sizeof(float),
    SIDE = 4,
    POINTS = SIDE * SIDE,
    FEWEST_CHANNELS = 32,
    FEWEST_TILES = 12,
    /* With few channels it pays only while the transformed image stays in the cache. */
    MANY_CHANNELS = 128,
    MOST_CACHED_ELEMENTS = 2 << 20,
};

static int64_t tiles_along(const bl_node *node, int axis) {
    return (node->shape.sizes[axis]->hint + 1) / 2;
}

static const bl_node *data_of(const bl_node *filters) {
    return filters->op == BL_OP_VIEW ? filters->operands[0] : filters;
}

bool bl_suits_winograd(const bl_node *node, const bl_node *filters) {
    if (node->dtype != BL_FLOAT32 || node->shape.rank != 4 || node->window.groups != 1 ||
        data_of(filters)->op != BL_OP_DATA)
        return false;
    bool suits = filters->op != BL_OP_VIEW || bl_size_is_constant(filters->access.offset);
    for (int axis = 0; axis < 4; axis++) {
        const bl_size *size = filters->shape.sizes[axis];
        suits &= bl_size_is_constant(size) &&
                 (filters->op != BL_OP_VIEW || bl_size_is_constant(filters->access.strides[axis]));
        if (axis < 2)
            suits &= size->value >= FEWEST_CHANNELS && node->window.strides[axis] == 1 &&
                     node->window.dilations[axis] == 1;
        else
            suits &= size->value == 3 && bl_size_is_constant(node->shape.sizes[axis]);
    }
    int64_t tiles = node->shape.sizes[0]->hint * tiles_along(node, 2) * tiles_along(node, 3);
    int64_t channels = filters->shape.sizes[1]->hint;
    return suits && tiles >= FEWEST_TILES &&
           (channels >= MANY_CHANNELS || tiles * channels * POINTS <= MOST_CACHED_ELEMENTS);
}

static bl_shape constant_shape(bl_graph *graph, int rank, const int64_t *sizes) {
    bl_shape shape = {.rank = rank};
    for (int axis = 0; axis < rank; axis++)
        shape.sizes[axis] = bl_size_constant(graph->shapes, sizes[axis]);
    return shape;
}

static void spread(const double *taps, ptrdiff_t step, double *points) {
    points[0] = taps[0];
    points[step] = (taps[0] + taps[step] + taps[2 * step]) / 2;
    points[2 * step] = (taps[0] - taps[step] + taps[2 * step]) / 2;
    points[3 * step] = taps[2 * step];
}

static void transform_window(const char *taps, const bl_access *access, double *points) {
    double window[POINTS] = {0}, rows[POINTS];
    for (ptrdiff_t row = 0; row < 3; row++) {
        for (int column = 0; column < 3; column++) {
            float tap;
            memcpy(&tap,
                   taps +
                       (row * access->strides[2]->value + column * access->strides[3]->value) * FLOAT_BYTES,
                   sizeof tap);
            window[row * SIDE + column] = tap;
        }
        spread(window + row * SIDE, 1, rows + row * SIDE);
    }
    for (int column = 0; column < SIDE; column++)
        spread(rows + column, SIDE, points + column);
}

/* [points, filters, channels] */
static bl_node *transform_filters(bl_graph *graph, const bl_node *filters) {
    enum { RUN = 32 }; /* Channels at a time, so that whole lines are written. */
    int64_t count = filters->shape.sizes[0]->value, channels = filters->shape.sizes[1]->value;
    bl_access access =
        filters->op == BL_OP_VIEW ? filters->access : bl_access_dense(graph->shapes, &filters->shape);
    float *result = bl_arena_allocate(&graph->arena, POINTS * count * channels * sizeof *result);
    if (result == NULL || access.offset == NULL || access.strides[0] == NULL)
        return NULL;
    bl_prefer_large_pages(result, POINTS * count * channels * sizeof *result);
    for (int64_t filter = 0; filter < count; filter++) {
        const char *taps = (const char *)data_of(filters)->data +
                           (access.offset->value + filter * access.strides[0]->value) * FLOAT_BYTES;
        for (int64_t first = 0; first < channels; first += RUN) {
            double points[RUN][POINTS];
            int64_t length = channels - first < RUN ? channels - first : RUN;
            for (int index = 0; index < length; index++)
                transform_window(taps + (first + index) * access.strides[1]->value * FLOAT_BYTES, &access,
                                 points[index]);
            for (int point = 0; point < POINTS; point++)
                for (int index = 0; index < length; index++)
                    result[(point * count + filter) * channels + first + index] = (float)points[index][point];
        }
    }
    bl_shape shape = constant_shape(graph, 3, (int64_t[]){POINTS, count, channels});
    return bl_graph_data(graph, BL_FLOAT32, &shape, result);
}

/* A table that varies along one axis of `shape`. */
static bl_node *table(bl_graph *graph, bl_dtype dtype, const void *values, const bl_shape *shape, int axis) {
    bl_shape own = {.rank = shape->rank};
    for (int index = 0; index < shape->rank; index++)
        own.sizes[index] = index == axis ? shape->sizes[axis] : bl_size_constant(graph->shapes, 1);
    const void *copy =
        own.sizes[axis] != NULL
            ? bl_arena_copy(&graph->arena, values, own.sizes[axis]->value * bl_dtype_table[dtype].bytes)
            : NULL;
    return copy != NULL ? bl_graph_broadcast(graph, bl_graph_data(graph, dtype, &own, copy), shape) : NULL;
}

/* From [batch, rows, columns, channels] to [points, batch, tile rows, tile columns, channels]. Along each
 * side, point i is pixel pixels[0][i] plus signs[i] times pixel pixels[1][i]. */
static bl_node *transform_image(bl_graph *graph, bl_node *image, const bl_shape *tiled) {
    static const int pixels[2][SIDE] = {{0, 1, 2, 1}, {2, 2, 1, 3}};
    static const float signs[SIDE] = {-1, 1, -1, -1};
    bl_shapes *shapes = graph->shapes;
    int64_t column_stride = image->shape.sizes[3]->hint,
            row_stride = image->shape.sizes[2]->hint * column_stride;
    bl_access dense = bl_access_dense(shapes, &image->shape);
    bl_access access = {dense.offset,
                        {dense.offset, dense.strides[0], bl_size_constant(shapes, 2 * row_stride),
                         bl_size_constant(shapes, 2 * column_stride), dense.strides[3]}};
    bl_node *sum = NULL;
    for (int term = 0; term < 4; term++) {
        int64_t displacements[POINTS];
        float factors[POINTS];
        for (int point = 0; point < POINTS; point++) {
            displacements[point] =
                pixels[term / 2][point / SIDE] * row_stride + pixels[term % 2][point % SIDE] * column_stride;
            factors[point] =
                (term / 2 == 0 ? 1 : signs[point / SIDE]) * (term % 2 == 0 ? 1 : signs[point % SIDE]);
        }
        bl_node *pixel =
            bl_graph_gather(graph, image, table(graph, BL_INT64, displacements, tiled, 0), &access);
        sum = term == 0 ? pixel
                        : bl_graph_ternary(graph, BL_OP_MULTIPLY_ADD, pixel,
                                           table(graph, BL_FLOAT32, factors, tiled, 0), sum);
    }
    return sum;
}

/* first + (second + third) for the first pixel along `axis`, and first - (second + third) for the second. */
static bl_node *combine(bl_graph *graph, bl_node *const *terms, const bl_shape *shape, int axis) {
    static const float signs[] = {1, -1};
    bl_node *rest = bl_graph_binary(graph, BL_OP_ADD, terms[1], terms[2]);
    return bl_graph_ternary(graph, BL_OP_MULTIPLY_ADD, rest, table(graph, BL_FLOAT32, signs, shape, axis),
                            terms[0]);
}

/* From [points, batch, tile rows, tile columns, filters] to [batch, tile rows, 2, tile columns, 2, filters].
 */
static bl_node *transform_products(bl_graph *graph, bl_node *products, const bl_shape *tiled) {
    bl_shapes *shapes = graph->shapes;
    const bl_size *const *sizes = tiled->sizes;
    const bl_size *two = bl_size_constant(shapes, 2);
    bl_access dense = bl_access_dense(shapes, tiled);
    const bl_size *point = dense.strides[0];
    bl_shape shape = {6, {sizes[1], sizes[2], two, sizes[3], two, sizes[4]}};
    bl_access access = {.strides = {dense.strides[1], dense.strides[2],
                                    bl_size_multiply(shapes, point, bl_size_constant(shapes, SIDE)),
                                    dense.strides[3], point, dense.strides[4]}};
    bl_node *rows[3], *terms[3];
    for (int row = 0; row < 3; row++) {
        for (int column = 0; column < 3; column++) {
            access.offset = bl_size_multiply(shapes, point, bl_size_constant(shapes, row * SIDE + column));
            terms[column] = bl_graph_view(graph, products, &shape, &access);
        }
        rows[row] = combine(graph, terms, &shape, 4);
    }
    return combine(graph, rows, &shape, 2);
}

bl_node *bl_convolve_by_winograd(bl_graph *graph, const bl_node *node, bl_node *image,
                                 const bl_node *filters) {
    bl_shapes *shapes = graph->shapes;
    const bl_size *zero = bl_size_constant(shapes, 0), *batch = node->shape.sizes[0];
    const bl_size *before[] = {zero, zero, zero, zero}, *after[] = {zero, zero, zero, zero};
    for (int axis = 1; axis <= 2; axis++) {
        before[axis] = bl_size_constant(shapes, node->window.padding[axis - 1]);
        after[axis] =
            bl_size_constant(shapes, node->window.padding[axis - 1] + node->shape.sizes[axis + 1]->value % 2);
    }
    image = bl_graph_pad(graph, bl_graph_permute(graph, image, (int[]){0, 2, 3, 1}), before, after,
                         bl_graph_real(graph, BL_FLOAT32, 0));
    if (image == NULL)
        return NULL;
    int64_t rows = tiles_along(node, 2), columns = tiles_along(node, 3);
    bl_shape tiled =
        constant_shape(graph, 5, (int64_t[]){POINTS, 1, rows, columns, filters->shape.sizes[1]->value});
    tiled.sizes[1] = batch;
    bl_shape matrices = {3, {tiled.sizes[0], bl_size_product(shapes, tiled.sizes + 1, 3), tiled.sizes[4]}};
    bl_node *products =
        bl_graph_matmul(graph, bl_graph_reshape(graph, transform_image(graph, image, &tiled), &matrices),
                        bl_graph_permute(graph, transform_filters(graph, filters), (int[]){0, 2, 1}));
    tiled.sizes[4] = filters->shape.sizes[0];
    bl_shape whole =
        constant_shape(graph, 4, (int64_t[]){1, 2 * rows, 2 * columns, filters->shape.sizes[0]->value});
    whole.sizes[0] = batch;
    bl_node *result = bl_graph_reshape(graph, transform_products(graph, products, &tiled), &whole);
    for (int axis = 1; axis <= 2; axis++)
        result = bl_graph_slice(graph, result, axis, zero, node->shape.sizes[axis + 1], 1);
    return bl_graph_permute(graph, result, (int[]){0, 3, 1, 2});
}
