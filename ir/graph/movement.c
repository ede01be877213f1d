/* Builders of the nodes that move elements, and their folds. Each fold moves a read nearer to the leaves. */
#include "ir/graph/builder.h"
#include "ir/graph/views.h"

/* How far back a read looks along a chain of updates, which keeps a long chain from costing its square. */
enum { MAX_SKIPPED_UPDATES = 64 };

/* The positions that an access visits, in order. */
typedef struct region {
    bl_shape shape;
    bl_access access;
} region;

static bool take_region(bl_graph *graph, const bl_shape *shape, const bl_access *access, region *result) {
    bl_shapes *shapes = graph->shapes;
    if (!bl_graph_take_shape(graph, shape, &result->shape))
        return false;
    result->access = (bl_access){.offset = bl_size_simplify(shapes, access->offset)};
    bool is_whole = result->access.offset != NULL;
    for (int axis = 0; axis < result->shape.rank; axis++) {
        result->access.strides[axis] = bl_size_is(result->shape.sizes[axis], 1)
                                           ? bl_size_constant(shapes, 0)
                                           : bl_size_simplify(shapes, access->strides[axis]);
        is_whole &= result->access.strides[axis] != NULL;
    }
    if (!is_whole)
        bl_graph_fail_on_size(graph);
    return is_whole;
}

static bool take_region_of(bl_graph *graph, const bl_node *node, region *result) {
    return take_region(graph, bl_node_access_shape(node), &node->access, result);
}

static bool same_region(const region *left, const region *right) {
    bool same = left->shape.rank == right->shape.rank && left->access.offset == right->access.offset;
    for (int axis = 0; same && axis < left->shape.rank; axis++)
        same = left->shape.sizes[axis] == right->shape.sizes[axis] &&
               left->access.strides[axis] == right->access.strides[axis];
    return same;
}

static bool is_identity(bl_shapes *shapes, const region *read, const bl_shape *source) {
    if (!bl_size_is(read->access.offset, 0) || !bl_shape_same(shapes, &read->shape, source))
        return false;
    bl_access dense = bl_access_dense(shapes, &read->shape);
    for (int axis = 0; axis < source->rank; axis++)
        if (!bl_size_is(read->shape.sizes[axis], 1) &&
            !bl_shapes_prove(shapes, read->access.strides[axis], BL_EQUAL, dense.strides[axis]))
            return false;
    return true;
}

/* The same positions in the same order, on as few axes as possible. A read can cross the merged axes. */
static region merge_axes(bl_shapes *shapes, const region *whole) {
    region merged = {.access.offset = whole->access.offset};
    for (int axis = 0; axis < whole->shape.rank; axis++) {
        const bl_size *size = whole->shape.sizes[axis];
        const bl_size *stride = whole->access.strides[axis];
        if (bl_size_is(size, 1))
            continue;
        int last = merged.shape.rank - 1;
        if (last >= 0 && bl_shapes_prove(shapes, merged.access.strides[last], BL_EQUAL,
                                         bl_size_multiply(shapes, size, stride)))
            size = bl_size_multiply(shapes, merged.shape.sizes[last], size);
        else
            last = merged.shape.rank++;
        merged.shape.sizes[last] = size;
        merged.access.strides[last] = stride;
    }
    return merged;
}

static const bl_size *distance_of(bl_shapes *shapes, const bl_size *start, const bl_size *const *coordinates,
                                  const region *within) {
    for (int axis = 0; axis < within->shape.rank; axis++)
        start = bl_size_add(shapes, start,
                            bl_size_multiply(shapes, coordinates[axis], within->access.strides[axis]));
    return start;
}

/* Restates a read of `inner`'s elements as a read of what `inner` reads. */
static bool compose(bl_shapes *shapes, const region *read, const region *inner, bl_access *composed) {
    region merged = merge_axes(shapes, inner);
    for (int axis = 0; axis < merged.shape.rank; axis++)
        if (merged.shape.sizes[axis] == NULL)
            return false;
    bl_axis_map map;
    if (!bl_access_by_axis(shapes, &read->shape, &read->access, &merged.shape, &map))
        return false;
    composed->offset = distance_of(shapes, merged.access.offset, map.origin, &merged);
    for (int axis = 0; axis < read->shape.rank; axis++)
        composed->strides[axis] = distance_of(shapes, bl_size_constant(shapes, 0), map.steps[axis], &merged);
    return true;
}

bool bl_access_through_view(bl_shapes *shapes, const bl_shape *shape, const bl_node *view,
                            bl_access *access) {
    region read = {*shape, *access}, inner = {view->shape, view->access};
    return compose(shapes, &read, &inner, access);
}

/* If the region is one unbroken run of positions, gives its axes from the outermost in. */
static bool find_dense_order(bl_shapes *shapes, const region *written, int *order) {
    const bl_size *expected = bl_size_constant(shapes, 1);
    int remaining = written->shape.rank;
    unsigned placed = 0;
    for (int axis = remaining - 1; axis >= 0; axis--) {
        if (bl_size_is(written->shape.sizes[axis], 1)) {
            order[--remaining] = axis;
            placed |= 1U << axis;
        }
    }
    while (remaining > 0) {
        int axis = written->shape.rank - 1;
        while (axis >= 0 && ((placed >> axis & 1) ||
                             !bl_shapes_prove(shapes, written->access.strides[axis], BL_EQUAL, expected)))
            axis--;
        if (axis < 0)
            return false;
        order[--remaining] = axis;
        placed |= 1U << axis;
        expected = bl_size_multiply(shapes, expected, written->shape.sizes[axis]);
    }
    return true;
}

static bool covers(bl_shapes *shapes, const region *written, const bl_shape *base, int *order) {
    return bl_size_is(written->access.offset, 0) &&
           bl_shapes_prove(shapes, bl_shape_element_count(shapes, &written->shape), BL_EQUAL,
                           bl_shape_element_count(shapes, base)) &&
           find_dense_order(shapes, written, order);
}

typedef struct span {
    const bl_size *first, *last; /* NULL if not known. */
} span;

/* The extremes of the region's positions. With a period, those of their remainders, if they never wrap. */
static span span_of(bl_shapes *shapes, const region *visited, const bl_size *period) {
    const bl_size *zero = bl_size_constant(shapes, 0);
    const bl_size *offset = visited->access.offset;
    span result;
    result.first = result.last = period != NULL ? bl_size_modulo(shapes, offset, period) : offset;
    for (int axis = 0; axis < visited->shape.rank; axis++) {
        const bl_size *stride = visited->access.strides[axis];
        if (period != NULL && bl_size_is(bl_size_modulo(shapes, stride, period), 0))
            continue;
        bool ascends = bl_shapes_prove(shapes, zero, BL_LESS_EQUAL, stride);
        if (!ascends && !bl_shapes_prove(shapes, stride, BL_LESS_EQUAL, zero))
            return (span){0};
        const bl_size *steps =
            bl_size_subtract(shapes, visited->shape.sizes[axis], bl_size_constant(shapes, 1));
        const bl_size **end = ascends ? &result.last : &result.first;
        *end = bl_size_add(shapes, *end, bl_size_multiply(shapes, steps, stride));
    }
    if (period != NULL && !(bl_shapes_prove(shapes, zero, BL_LESS_EQUAL, result.first) &&
                            bl_shapes_prove(shapes, result.last, BL_LESS, period)))
        return (span){0};
    return result;
}

static bool are_apart(bl_shapes *shapes, const region *left, const region *right, const bl_size *period) {
    span one = span_of(shapes, left, period);
    span other = span_of(shapes, right, period);
    return bl_shapes_prove(shapes, one.last, BL_LESS, other.first) ||
           bl_shapes_prove(shapes, other.last, BL_LESS, one.first);
}

/* Slices along an inner axis interleave, and are apart only within each period of an outer stride. */
static bool are_disjoint(bl_shapes *shapes, const region *read, const region *written) {
    if (are_apart(shapes, read, written, NULL))
        return true;
    for (int axis = 0; axis < written->shape.rank; axis++) {
        const bl_size *period = written->access.strides[axis];
        if (bl_shapes_prove(shapes, bl_size_constant(shapes, 1), BL_LESS, period) &&
            are_apart(shapes, read, written, period))
            return true;
    }
    return false;
}

static bool lies_within(bl_shapes *shapes, const region *read, const region *dense) {
    span inner = span_of(shapes, read, NULL);
    const bl_size *end =
        bl_size_add(shapes, dense->access.offset, bl_shape_element_count(shapes, &dense->shape));
    return bl_shapes_prove(shapes, dense->access.offset, BL_LESS_EQUAL, inner.first) &&
           bl_shapes_prove(shapes, inner.last, BL_LESS, end);
}

/* Serves a read of an update from the value that was written, or from the start of the chain. It never stops
 * at an earlier link or at an input: a reader there would keep the later links from working in place. */
static bool read_through_updates(bl_graph *graph, bl_node *source, const region *read, bl_node **result) {
    bl_shapes *shapes = graph->shapes;
    for (int skipped = 0; source->op == BL_OP_UPDATE; skipped++) {
        region written;
        int order[BL_MAX_RANK];
        if (skipped == MAX_SKIPPED_UPDATES || !take_region_of(graph, source, &written))
            return false;
        if (same_region(read, &written)) {
            *result = source->operands[1];
            return true;
        }
        if (covers(shapes, &written, &source->shape, order) ||
            (find_dense_order(shapes, &written, order) && lies_within(shapes, read, &written))) {
            bl_access shifted = read->access;
            shifted.offset = bl_size_subtract(shapes, shifted.offset, written.access.offset);
            bl_node *in_order = bl_graph_permute(graph, source->operands[1], order);
            *result = bl_graph_view(graph, in_order, &read->shape, &shifted);
            return true;
        }
        if (!are_disjoint(shapes, read, &written))
            return false;
        source = source->operands[0];
    }
    if (source->op == BL_OP_INPUT || bl_op_writes(source->op))
        return false;
    *result = bl_graph_view(graph, source, &read->shape, &read->access);
    return true;
}

static bool reads_one_position(const region *read) {
    for (int axis = 0; axis < read->shape.rank; axis++)
        if (!bl_size_is(read->access.strides[axis], 0))
            return false;
    return bl_size_is_constant(read->access.offset);
}

static bool check_bounds(bl_graph *graph, bl_op op, const region *visited, const bl_shape *source) {
    if (bl_access_fits(&visited->shape, &visited->access, source))
        return true;
    char shape_text[BL_SHAPE_TEXT_BYTES], source_text[BL_SHAPE_TEXT_BYTES];
    bl_graph_fail(graph, BL_INVALID_GRAPH, "%s of shape %s at offset %lld reaches outside %s",
                  bl_op_table[op].text, bl_shape_format(&visited->shape, shape_text),
                  (long long)visited->access.offset->hint, bl_shape_format(source, source_text));
    return false;
}

bl_node *bl_graph_view(bl_graph *graph, bl_node *source, const bl_shape *shape, const bl_access *access) {
    region read, inner;
    if (source == NULL || !take_region(graph, shape, access, &read) ||
        !check_bounds(graph, BL_OP_VIEW, &read, &source->shape))
        return NULL;
    bl_node *forwarded;
    if (source->op == BL_OP_UPDATE && !bl_shape_is_empty(&read.shape) &&
        read_through_updates(graph, source, &read, &forwarded))
        return forwarded;
    if (is_identity(graph->shapes, &read, &source->shape))
        return source;
    if (bl_shape_is_empty(&read.shape))
        return bl_graph_constant(graph, source->dtype, &read.shape, (bl_scalar){0});
    if (source->op == BL_OP_CONSTANT)
        return bl_graph_constant(graph, source->dtype, &read.shape, source->constant);
    if (source->op == BL_OP_UNDEFINED)
        return bl_graph_undefined(graph, source->dtype, &read.shape);
    if (source->op == BL_OP_IOTA && reads_one_position(&read))
        return bl_graph_constant(graph, BL_INT64, &read.shape,
                                 (bl_scalar){.integer = read.access.offset->value});
    bl_access composed;
    if (source->op == BL_OP_VIEW && take_region_of(graph, source, &inner) &&
        compose(graph->shapes, &read, &inner, &composed))
        return bl_graph_view(graph, source->operands[0], &read.shape, &composed);
    bl_node header = {.op = BL_OP_VIEW,
                      .dtype = source->dtype,
                      .shape = read.shape,
                      .access = read.access,
                      .operand_count = 1};
    return bl_graph_emit(graph, &header, &source);
}

/* A node with the same element at each position, of whatever shape. */
static bl_node *strip_reshapes(bl_graph *graph, bl_node *source) {
    region visited;
    int order[BL_MAX_RANK];
    if ((source->op != BL_OP_VIEW && source->op != BL_OP_UPDATE) ||
        !take_region_of(graph, source, &visited) ||
        !covers(graph->shapes, &visited, &source->operands[0]->shape, order))
        return source;
    if (source->op == BL_OP_UPDATE)
        return bl_graph_permute(graph, source->operands[1], order);
    bool is_reshape = is_identity(graph->shapes, &visited, &source->shape);
    return is_reshape ? strip_reshapes(graph, source->operands[0]) : source;
}

static bool check_dtype(bl_graph *graph, bl_op op, const bl_node *operand, bl_dtype dtype) {
    if (operand != NULL && operand->dtype != dtype)
        bl_graph_fail(graph, BL_INVALID_GRAPH, "an operand of %s is %s, not %s", bl_op_table[op].text,
                      bl_dtype_table[operand->dtype].text, bl_dtype_table[dtype].text);
    return operand != NULL && operand->dtype == dtype;
}

bl_node *bl_graph_gather(bl_graph *graph, bl_node *source, bl_node *displacement, const bl_access *access) {
    region read;
    if (source == NULL || !check_dtype(graph, BL_OP_GATHER, displacement, BL_INT64) ||
        !take_region(graph, &displacement->shape, access, &read))
        return NULL;
    if (source->op == BL_OP_CONSTANT || bl_shape_is_empty(&read.shape))
        return bl_graph_constant(graph, source->dtype, &read.shape,
                                 source->op == BL_OP_CONSTANT ? source->constant : (bl_scalar){0});
    if (displacement->op == BL_OP_CONSTANT && displacement->constant.integer == 0 &&
        bl_access_fits(&read.shape, &read.access, &source->shape))
        return bl_graph_view(graph, source, &read.shape, &read.access);
    bl_node header = {.op = BL_OP_GATHER,
                      .dtype = source->dtype,
                      .shape = read.shape,
                      .access = read.access,
                      .operand_count = 2};
    return bl_graph_emit(graph, &header, (bl_node *[]){strip_reshapes(graph, source), displacement});
}

bl_node *bl_graph_update(bl_graph *graph, bl_node *base, bl_node *value, const bl_access *access) {
    region written, earlier;
    if (base == NULL || !check_dtype(graph, BL_OP_UPDATE, value, base->dtype) ||
        !take_region(graph, &value->shape, access, &written) ||
        !check_bounds(graph, BL_OP_UPDATE, &written, &base->shape))
        return NULL;
    if (bl_shape_is_empty(&written.shape) ||
        (value == base && is_identity(graph->shapes, &written, &base->shape)))
        return base;
    if (value->op == BL_OP_VIEW && value->operands[0] == base && take_region_of(graph, value, &earlier) &&
        same_region(&written, &earlier))
        return base;
    /* A write-back needs its chain to start at the input. Reads skip such an update all the same. */
    int order[BL_MAX_RANK];
    if (covers(graph->shapes, &written, &base->shape, order)) {
        if (bl_node_chain_root(base)->op != BL_OP_INPUT)
            return bl_graph_reshape(graph, bl_graph_permute(graph, value, order), &base->shape);
        if (base->op == BL_OP_UPDATE && take_region_of(graph, base, &earlier) &&
            covers(graph->shapes, &earlier, &base->shape, order))
            base = base->operands[0];
    }
    bl_node header = {.op = BL_OP_UPDATE,
                      .dtype = base->dtype,
                      .shape = base->shape,
                      .access = written.access,
                      .operand_count = 2};
    return bl_graph_emit(graph, &header, (bl_node *[]){base, value});
}

bl_node *bl_graph_masked_update(bl_graph *graph, bl_node *base, bl_node *value, bl_node *mask,
                                const bl_access *access) {
    region written;
    if (base == NULL || !check_dtype(graph, BL_OP_MASKED_UPDATE, value, base->dtype) ||
        !check_dtype(graph, BL_OP_MASKED_UPDATE, mask, BL_BOOL) ||
        !take_region(graph, &value->shape, access, &written) ||
        !check_bounds(graph, BL_OP_MASKED_UPDATE, &written, &base->shape))
        return NULL;
    if (bl_shape_is_empty(&written.shape))
        return base;
    if (mask->op == BL_OP_CONSTANT)
        return mask->constant.integer ? bl_graph_update(graph, base, value, access) : base;
    bl_node header = {.op = BL_OP_MASKED_UPDATE,
                      .dtype = base->dtype,
                      .shape = base->shape,
                      .access = written.access,
                      .operand_count = 3};
    return bl_graph_emit(graph, &header,
                         (bl_node *[]){base, value, bl_graph_broadcast(graph, mask, &written.shape)});
}

bl_node *bl_graph_scatter(bl_graph *graph, bl_node *base, bl_node *value, bl_node *displacement,
                          const bl_access *access, bl_op combiner) {
    region written;
    if (base == NULL || !check_dtype(graph, BL_OP_SCATTER, value, base->dtype) ||
        !check_dtype(graph, BL_OP_SCATTER, displacement, BL_INT64) ||
        !take_region(graph, &value->shape, access, &written))
        return NULL;
    if (combiner != BL_OVERWRITE && !bl_op_combines(combiner, base->dtype))
        return bl_graph_fail(graph, BL_INVALID_GRAPH, "a scatter of %s cannot combine with op %d",
                             bl_dtype_table[base->dtype].text, (int)combiner);
    if (bl_shape_is_empty(&written.shape))
        return base;
    displacement = bl_graph_broadcast(graph, displacement, &written.shape);
    bl_node header = {.op = BL_OP_SCATTER,
                      .dtype = base->dtype,
                      .shape = base->shape,
                      .combiner = combiner,
                      .access = written.access,
                      .operand_count = 3};
    return bl_graph_emit(graph, &header, (bl_node *[]){base, value, displacement});
}
