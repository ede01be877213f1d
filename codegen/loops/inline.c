/* Computing nodes in line. A node is asked for at a position that is affine in the loops. Elementwise nodes
 * pass the position on, and a view or a buffer composes it with its own strides. */
#include "codegen/loops/fuse.h"
#include "ir/graph/views.h"

void bl_inliner_start(bl_inliner *inliner, bl_schedule *schedule, bl_loop_body *body, const bl_shape *shape,
                      unsigned inner_axes) {
    *inliner = (bl_inliner){.schedule = schedule, .body = body, .shape = shape};
    body->loops = *shape;
    body->inner = inner_axes;
    for (int axis = 0; axis < shape->rank; axis++) {
        inliner->axes[axis] = axis;
        inliner->steps[axis] = schedule->algebra.one;
    }
}

bl_access bl_inliner_by_loop(const bl_inliner *inliner, const bl_access *access) {
    bl_algebra *algebra = &inliner->schedule->algebra;
    const bl_shape *loops = &inliner->body->loops;
    bl_access result = {.offset = access->offset};
    for (int loop = 0; loop < loops->rank; loop++) {
        const bl_size *stride = access->strides[inliner->axes[loop]];
        result.strides[loop] = loops->sizes[loop] == algebra->one
                                   ? algebra->zero
                                   : bl_times(algebra, stride, inliner->steps[loop]);
    }
    return result;
}

static bool split_loop(bl_inliner *inliner, int loop, const bl_size *extent) {
    bl_algebra *algebra = &inliner->schedule->algebra;
    bl_loop_body *body = inliner->body;
    bool is_scanned = body->is_ordered && (body->inner >> loop & 1);
    if (extent == NULL || is_scanned || !bl_loop_body_split(algebra, body, loop, extent))
        return false;
    for (int index = body->loops.rank - 1; index > loop; index--) {
        inliner->axes[index] = inliner->axes[index - 1];
        inliner->steps[index] = inliner->steps[index - 1];
    }
    inliner->steps[loop] = bl_times(algebra, inliner->steps[loop], extent);
    inliner->must_restart = true;
    return true;
}

/* Splits a loop that runs across several axes of the source, as one over a reshape does. */
static bool split_crossing_loop(bl_inliner *inliner, const bl_access *position, const bl_shape *source) {
    bl_algebra *algebra = &inliner->schedule->algebra;
    const bl_shape *loops = &inliner->body->loops;
    const bl_size *period = algebra->one;
    for (int axis = source->rank - 1; axis > 0; axis--) {
        period = bl_times(algebra, period, source->sizes[axis]);
        for (int loop = 0; loop < loops->rank; loop++) {
            const bl_size *stride = position->strides[loop];
            if (stride->hint < 0)
                stride = bl_scaled(algebra, stride, -1);
            if (stride->hint == 0 || stride == period)
                continue;
            const bl_size *extent = bl_exact_quotient(algebra, period, stride);
            if (extent != loops->sizes[loop] && extent != algebra->one && split_loop(inliner, loop, extent))
                return true;
        }
    }
    return false;
}

static const bl_size *dot(bl_algebra *algebra, const bl_size *const *left, const bl_size *const *right,
                          int count) {
    const bl_size *sum = algebra->zero;
    for (int index = 0; index < count; index++)
        sum = bl_plus(algebra, sum, bl_times(algebra, left[index], right[index]));
    return sum;
}

bool bl_inliner_compose(bl_inliner *inliner, const bl_access *position, const bl_shape *shape,
                        const bl_access *strides, bl_access *result) {
    bl_algebra *algebra = &inliner->schedule->algebra;
    const bl_shape *loops = &inliner->body->loops;
    if (position == &inliner->identity) {
        *result = bl_inliner_by_loop(inliner, strides);
        return true;
    }
    /* A position may run freely across axes that lie as one. */
    bl_shape joined = {0};
    const bl_size *joined_strides[BL_MAX_RANK] = {algebra->zero};
    for (int axis = 0; axis < shape->rank; axis++) {
        const bl_size *size = shape->sizes[axis];
        if (size == algebra->one)
            continue;
        if (joined.rank > 0 &&
            joined_strides[joined.rank - 1] == bl_times(algebra, size, strides->strides[axis]))
            size = bl_times(algebra, size, joined.sizes[--joined.rank]);
        joined.sizes[joined.rank] = size;
        joined_strides[joined.rank++] = strides->strides[axis];
    }
    if (joined.rank <= 1) {
        result->offset =
            bl_plus(algebra, strides->offset, bl_times(algebra, position->offset, joined_strides[0]));
        for (int loop = 0; loop < loops->rank; loop++)
            result->strides[loop] = bl_times(algebra, position->strides[loop], joined_strides[0]);
        return true;
    }
    bl_axis_map map;
    if (split_crossing_loop(inliner, position, &joined) ||
        !bl_access_by_axis(algebra->shapes, loops, position, &joined, &map))
        return false;
    result->offset = bl_plus(algebra, strides->offset, dot(algebra, map.origin, joined_strides, joined.rank));
    for (int loop = 0; loop < loops->rank; loop++)
        result->strides[loop] = dot(algebra, map.steps[loop], joined_strides, joined.rank);
    return true;
}

static int lower(bl_inliner *inliner, bl_node *node, const bl_access *position);

static int lower_read(bl_inliner *inliner, bl_value value, const bl_shape *shape,
                      const bl_buffer_view *layout, const bl_access *position) {
    bl_buffer_view read = {.buffer = layout->buffer};
    if (!bl_inliner_compose(inliner, position, shape, &layout->access, &read.access))
        return BL_NO_VALUE;
    return bl_loop_body_add(inliner->body, value, &read);
}

static int lower_load(bl_inliner *inliner, const bl_node *node, const bl_buffer_view *layout,
                      const bl_access *position) {
    if (layout->buffer == NULL)
        return BL_NO_VALUE;
    bl_value load = bl_value_make(BL_OP_INPUT, node->dtype, BL_NO_VALUE, BL_NO_VALUE, BL_NO_VALUE);
    return lower_read(inliner, load, &node->shape, layout, position);
}

static int lower_view(bl_inliner *inliner, bl_node *node, const bl_access *position) {
    bl_loop_body *body = inliner->body;
    bl_access source_position;
    if (!bl_inliner_compose(inliner, position, &node->shape, &node->access, &source_position))
        return BL_NO_VALUE;
    int value_count = body->value_count;
    int access_count = body->access_count;
    int value = lower(inliner, node->operands[0], &source_position);
    if (value != BL_NO_VALUE || inliner->must_restart)
        return value;
    /* Any position at all is affine in a dense copy. */
    body->value_count = value_count;
    body->access_count = access_count;
    bl_buffer_view dense = bl_place_densely(inliner->schedule, node->operands[0]);
    return lower_load(inliner, node->operands[0], &dense, &source_position);
}

static int lower_gather(bl_inliner *inliner, bl_node *node, const bl_access *position) {
    int displacement = lower(inliner, node->operands[1], position);
    if (displacement == BL_NO_VALUE)
        return BL_NO_VALUE;
    bl_buffer_view source = bl_place_densely(inliner->schedule, node->operands[0]);
    if (source.buffer == NULL)
        return BL_NO_VALUE;
    bl_buffer_view read = {source.buffer, node->access};
    read.access.offset = bl_plus(&inliner->schedule->algebra, read.access.offset, source.access.offset);
    bl_value gather = bl_value_make(BL_OP_GATHER, node->dtype, displacement, BL_NO_VALUE, BL_NO_VALUE);
    return lower_read(inliner, gather, &node->shape, &read, position);
}

static bool is_at_hand(bl_inliner *inliner, const bl_node *node, const bl_access *position) {
    bl_algebra *algebra = &inliner->schedule->algebra;
    bl_access whole = bl_access_in_order(algebra, inliner->shape, NULL);
    bl_access own = bl_access_in_order(algebra, &node->shape, NULL), read;
    whole = bl_inliner_by_loop(inliner, &whole);
    return inliner->has_scores && bl_inliner_compose(inliner, position, &node->shape, &own, &read) &&
           bl_loop_body_same_access(inliner->body, &whole, &read);
}

/* Anywhere but in its own place in a score function, it has to be stored after all. */
static int lower_scores(bl_inliner *inliner, bl_node *node, const bl_access *position) {
    bl_schedule *schedule = inliner->schedule;
    if (is_at_hand(inliner, node, position))
        return bl_loop_body_add(
            inliner->body, bl_value_make(BL_OP_MATMUL, node->dtype, BL_NO_VALUE, BL_NO_VALUE, BL_NO_VALUE),
            NULL);
    size_t bytes = sizeof *node + (size_t)node->operand_count * sizeof(bl_node *);
    bl_node *product = inliner->must_restart ? NULL : bl_schedule_allocate(schedule, bytes);
    if (product == NULL)
        return BL_NO_VALUE;
    memcpy(product, node, bytes);
    product->op = BL_OP_MATMUL;
    schedule->schedule_contraction(schedule, product);
    return lower_load(inliner, node, &schedule->nodes[node->id].layout, position);
}

/* BL_NO_VALUE if some position is not affine. */
static int lower(bl_inliner *inliner, bl_node *node, const bl_access *position) {
    bl_algebra *algebra = &inliner->schedule->algebra;
    const bl_node_state *state = &inliner->schedule->nodes[node->id];
    bl_value value = bl_value_make(node->op, node->dtype, BL_NO_VALUE, BL_NO_VALUE, BL_NO_VALUE);
    if (node->op == BL_OP_CONSTANT || node->op == BL_OP_UNDEFINED) {
        value.op = BL_OP_CONSTANT;
        value.constant = node->op == BL_OP_CONSTANT ? node->constant : (bl_scalar){0};
        return bl_loop_body_add(inliner->body, value, NULL);
    }
    if (node->op == BL_OP_SIZE || node->op == BL_OP_IOTA) {
        bl_buffer_view count = {
            .access = {node->op == BL_OP_SIZE ? node->size : algebra->zero, {algebra->one}}};
        value.op = BL_OP_IOTA;
        return lower_read(inliner, value, &node->shape, &count, position);
    }
    if (state->layout.buffer != NULL)
        return lower_load(inliner, node, &state->layout, position);
    if (bl_algebra_has_failed(algebra))
        return BL_NO_VALUE;
    if (node->op == BL_OP_VIEW)
        return lower_view(inliner, node, position);
    if (node->op == BL_OP_SCORES)
        return lower_scores(inliner, node, position);
    if (node->op == BL_OP_GATHER)
        return lower_gather(inliner, node, position);
    for (int index = 0; index < node->operand_count; index++) {
        value.operands[index] = (int16_t)lower(inliner, node->operands[index], position);
        if (value.operands[index] == BL_NO_VALUE)
            return BL_NO_VALUE;
    }
    return bl_loop_body_add(inliner->body, value, NULL);
}

bool bl_inline_nodes(bl_inliner *inliner, bl_node *const *nodes, int count, int *values) {
    bl_algebra *algebra = &inliner->schedule->algebra;
    bool is_whole;
    do {
        inliner->must_restart = false;
        inliner->body->value_count = 0;
        inliner->body->access_count = 0;
        is_whole = true;
        for (int index = 0; is_whole && index < count; index++) {
            values[index] = lower(inliner, nodes[index], &inliner->identity);
            is_whole = values[index] != BL_NO_VALUE;
        }
    } while (inliner->must_restart);
    if (!is_whole && !bl_algebra_has_failed(algebra))
        bl_fail(&algebra->error, BL_INTERNAL_ERROR, "node %d does not fit in a kernel", nodes[0]->id);
    return !bl_algebra_has_failed(algebra);
}

void bl_inliner_choose_order(const bl_inliner *inliner, int *order) {
    const bl_loop_body *body = inliner->body;
    const bl_buffer_view *load = bl_loop_body_main_load(body);
    const bl_size *strides[BL_MAX_RANK];
    for (int loop = 0; loop < body->loops.rank; loop++)
        strides[inliner->axes[loop]] =
            load != NULL ? load->access.strides[loop] : inliner->schedule->algebra.zero;
    bl_order_by_stride(strides, inliner->shape->rank, order);
}

bool bl_find_reshaped(bl_schedule *schedule, bl_node *node, const bl_shape *shape, bool may_widen,
                      bl_buffer_view *layout) {
    /* Loops that are scanned are never split, so these stay the axes. */
    bl_shape loops = *shape;
    bl_loop_body body = {.is_ordered = true};
    bl_inliner inliner;
    bl_inliner_start(&inliner, schedule, &body, &loops, ~0U);
    const bl_access *position = &inliner.identity;
    bl_access viewed;
    if (shape != &node->shape) {
        viewed = bl_access_in_order(&schedule->algebra, shape, NULL);
        viewed = bl_inliner_by_loop(&inliner, &viewed);
        position = &viewed;
    }
    while (schedule->nodes[node->id].layout.buffer == NULL) {
        if (node->op == BL_OP_VIEW) {
            bl_access composed;
            if (!bl_inliner_compose(&inliner, position, &node->shape, &node->access, &composed))
                return false;
            viewed = composed;
            position = &viewed;
        } else if (!may_widen || !bl_node_is_widening(node)) {
            return false;
        }
        node = node->operands[0];
    }
    const bl_buffer_view *stored = &schedule->nodes[node->id].layout;
    layout->buffer = stored->buffer;
    return bl_inliner_compose(&inliner, position, &node->shape, &stored->access, &layout->access);
}

bool bl_find_in_memory(bl_schedule *schedule, bl_node *node, bool may_widen, bl_buffer_view *layout) {
    return bl_find_reshaped(schedule, node, &node->shape, may_widen, layout);
}
