/* Stages for matmul, convolution and attention. Operands are read where they lie, whatever their strides. A
 * convolution is a product whose rows are pixels, and whose depth is the channels and the window. */
#include "codegen/gemm/gemm.h"
#include "codegen/gemm/winograd_filters.h"
#include "codegen/loops/fuse.h"
#include "ir/graph/scalar.h"

static bl_buffer_view place_constant(bl_schedule *schedule, const bl_node *node) {
    bl_buffer_view layout = {bl_schedule_new_buffer(schedule, node->dtype, schedule->algebra.one),
                             {.offset = schedule->algebra.zero}};
    void *data = bl_schedule_allocate(schedule, sizeof(bl_scalar));
    if (layout.buffer == NULL || data == NULL)
        return (bl_buffer_view){0};
    bl_scalar_store(node->dtype, data, 0, node->constant);
    layout.buffer->place = BL_PLACE_CONSTANT;
    layout.buffer->data = data;
    for (int axis = 0; axis < node->shape.rank; axis++)
        layout.access.strides[axis] = schedule->algebra.zero;
    return layout;
}

/* The microkernels that read a right operand widen halves as they go. */
static bl_buffer_view place_operand(bl_schedule *schedule, bl_node *node, bool may_widen) {
    bl_buffer_view layout;
    if (node->op == BL_OP_CONSTANT)
        return place_constant(schedule, node);
    return bl_find_in_memory(schedule, node, may_widen, &layout) ? layout : bl_place_node(schedule, node);
}

static void add_loop(bl_algebra *algebra, bl_loop_group *group, const bl_size *extent,
                     const bl_size *stride) {
    bl_shape *loops = &group->loops;
    if (extent == algebra->one)
        return;
    if (loops->rank > 0 && group->strides[loops->rank - 1] == bl_times(algebra, stride, extent))
        extent = bl_times(algebra, extent, loops->sizes[--loops->rank]);
    loops->sizes[loops->rank] = extent;
    group->strides[loops->rank++] = stride;
}

/* The first epilogue only stores the product. */
static void finish(bl_schedule *schedule, bl_stage *stage, const bl_node *node, const bl_shape *loops,
                   const bl_access *written, const bl_access *by_axis) {
    bl_algebra *algebra = &schedule->algebra;
    bl_buffer *buffer = bl_schedule_new_buffer(schedule, node->dtype, bl_count_of(algebra, loops));
    if (buffer == NULL)
        return;
    bl_loop_body *body = stage->body;
    body->loops = *loops;
    body->is_epilogue = true;
    int product = bl_loop_body_add(
        body, bl_value_make(BL_OP_MATMUL, node->dtype, BL_NO_VALUE, BL_NO_VALUE, BL_NO_VALUE), NULL);
    bl_loop_body_store(body, &(bl_buffer_view){buffer, *written}, product, BL_NO_VALUE);
    bl_loop_body_join_loops(algebra, body);
    stage->node = node;
    stage->columns = loops->sizes[loops->rank - 1];
    bl_schedule_append(schedule, stage);
    schedule->nodes[node->id].layout = (bl_buffer_view){buffer, *by_axis};
}

/* Batch axes that share the right operand are just more rows, for which it is packed only once. */
static int count_batch_axes(const bl_schedule *schedule, const bl_stage *stage, const bl_node *node) {
    int rank = node->shape.rank - 2;
    int count = rank;
    while (node->op == BL_OP_MATMUL && count > 0 && rank - count < BL_MAX_SPATIAL_RANK &&
           stage->operands[BL_RIGHT].access.strides[count - 1] == schedule->algebra.zero)
        count--;
    return count;
}

static bool is_deep_bfloat16(const bl_schedule *schedule, const bl_buffer_view *layout, int depth_axis) {
    return layout->buffer != NULL && layout->buffer->dtype == BL_BFLOAT16 &&
           layout->access.strides[depth_axis] == schedule->algebra.one;
}

/* Some machines multiply two pairs of bfloat16 in the time of two float32. */
static bool place_pairs(bl_schedule *schedule, bl_stage *stage, bl_node *node) {
    bl_algebra *algebra = &schedule->algebra;
    const bl_size *two = bl_number(algebra, 2);
    bl_node *left = node->operands[0];
    const bl_size *const *sizes = left->shape.sizes;
    int last = node->shape.rank - 1;
    bl_buffer_view right;
    if (!schedule->has_bfloat16_dot || node->op != BL_OP_MATMUL || left->op != BL_OP_CAST ||
        left->operands[0]->dtype != BL_BFLOAT16 ||
        (bl_size_is_constant(sizes[last - 1]) && sizes[last - 1]->value <= BL_DOT_ROWS) ||
        bl_exact_quotient(algebra, sizes[last], two) == NULL ||
        !bl_find_in_memory(schedule, node->operands[1], true, &right) ||
        !is_deep_bfloat16(schedule, &right, last - 1))
        return false;
    for (int axis = 0; axis <= last; axis++) {
        if (axis != last - 1)
            right.access.strides[axis] = bl_exact_quotient(algebra, right.access.strides[axis], two);
        if (right.access.strides[axis] == NULL)
            return false;
    }
    stage->operands[BL_LEFT] = place_operand(schedule, left->operands[0], false);
    stage->operands[BL_RIGHT] = right;
    return is_deep_bfloat16(schedule, &stage->operands[BL_LEFT], last);
}

static void schedule_matrices(bl_schedule *schedule, bl_stage *stage, bl_node *node) {
    bl_algebra *algebra = &schedule->algebra;
    stage->is_paired = place_pairs(schedule, stage, node);
    for (int index = 0; !stage->is_paired && index < node->operand_count; index++)
        stage->operands[index] =
            place_operand(schedule, node->operands[index], index == BL_RIGHT || index == BL_VALUES);
    if (bl_algebra_has_failed(algebra))
        return;
    const bl_shape *left = &node->operands[0]->shape;
    const bl_size *const *strides = stage->operands[BL_LEFT].access.strides;
    int last = left->rank - 1;
    stage->batch = *left;
    stage->batch.rank = count_batch_axes(schedule, stage, node);
    for (int axis = stage->batch.rank; axis < last; axis++)
        add_loop(algebra, &stage->rows, left->sizes[axis], strides[axis]);
    int step = stage->is_paired ? 2 : 1;
    add_loop(algebra, &stage->depth, bl_blocks_of(algebra, left->sizes[last], step),
             bl_scaled(algebra, strides[last], step));

    const bl_size **right = stage->operands[BL_RIGHT].access.strides;
    bool is_attention = node->op == BL_OP_ATTENTION;
    const bl_size *depth_stride = right[is_attention ? last : last - 1];
    const bl_size *column_stride = right[is_attention ? last - 1 : last];
    right[stage->batch.rank] = depth_stride;
    right[stage->batch.rank + 1] = column_stride;
    if (is_attention)
        stage->keys = node->operands[1]->shape.sizes[last - 1];
    bl_access dense = bl_access_in_order(algebra, &node->shape, NULL);
    finish(schedule, stage, node, &node->shape, &dense, &dense);
}

/* Orders the axes of one filter as they lie. Returns their common stride, or NULL if they have gaps. */
static const bl_size *order_filter_axes(bl_algebra *algebra, const bl_shape *shape, const bl_access *access,
                                        int *order) {
    bl_order_by_stride(access->strides + 1, shape->rank - 1, order);
    bl_loop_group joined = {0};
    for (int index = 0; index < shape->rank - 1; index++) {
        order[index]++;
        add_loop(algebra, &joined, shape->sizes[order[index]], access->strides[order[index]]);
    }
    if (joined.loops.rank > 1)
        return NULL;
    return joined.loops.rank == 1 ? joined.strides[0] : algebra->one;
}

/* A derivative's filters have their first two axes exchanged. The copy reads them as they lie. */
static bl_buffer_view join_filter_axes(bl_schedule *schedule, bl_node *filters, const bl_access *access) {
    if (filters->op != BL_OP_VIEW || access->strides[0]->hint >= access->strides[1]->hint)
        return bl_place_densely(schedule, filters);
    int order[BL_MAX_RANK];
    for (int axis = 0; axis < filters->shape.rank; axis++)
        order[axis] = (axis + 1) % filters->shape.rank;
    return bl_copy_in_order(schedule, filters, order);
}

static void order_channels_last(int rank, int *order) {
    order[0] = 0;
    for (int axis = 2; axis < rank; axis++)
        order[axis - 1] = axis;
    order[rank - 1] = 1;
}

/* The loops are the groups, the pixels, and the filters of a group. The result has its channels last. */
static void finish_convolution(bl_schedule *schedule, bl_stage *stage, const bl_node *node) {
    bl_algebra *algebra = &schedule->algebra;
    const bl_size *groups = bl_number(algebra, node->window.groups);
    const bl_size *columns = bl_blocks_of(algebra, node->operands[1]->shape.sizes[0], node->window.groups);
    int rank = node->shape.rank, order[BL_MAX_RANK];
    order_channels_last(rank, order);
    bl_access by_axis = bl_access_in_order(algebra, &node->shape, order);
    bl_shape loops = {rank + 1, {groups}};
    bl_access written = {algebra->zero, {groups == algebra->one ? algebra->zero : columns}};
    for (int index = 0; index < rank; index++) {
        int axis = order[index];
        loops.sizes[index + 1] = axis == 1 ? columns : node->shape.sizes[axis];
        written.strides[index + 1] =
            loops.sizes[index + 1] == algebra->one ? algebra->zero : by_axis.strides[axis];
    }
    finish(schedule, stage, node, &loops, &written, &by_axis);
}

/* Its padding is explicit by now. */
static void schedule_convolution(bl_schedule *schedule, bl_stage *stage, bl_node *node) {
    bl_algebra *algebra = &schedule->algebra;
    const bl_shape *filter_shape = &node->operands[1]->shape;
    bl_buffer_view image = place_operand(schedule, node->operands[0], false);
    bl_buffer_view filters = place_operand(schedule, node->operands[1], true);
    int order[BL_MAX_RANK] = {0};
    if (filters.buffer != NULL && order_filter_axes(algebra, filter_shape, &filters.access, order) == NULL)
        filters = join_filter_axes(schedule, node->operands[1], &filters.access);
    if (bl_algebra_has_failed(algebra))
        return;
    const bl_size *depth_stride = order_filter_axes(algebra, filter_shape, &filters.access, order);
    if (!bl_algebra_expect(algebra, depth_stride != NULL))
        return;
    const bl_size *const *strides = image.access.strides;
    int rank = node->shape.rank;
    for (int index = 0; index < rank - 1; index++) {
        int axis = order[index];
        add_loop(algebra, &stage->depth, filter_shape->sizes[axis],
                 bl_scaled(algebra, strides[axis], axis > 1 ? node->window.dilations[axis - 2] : 1));
    }
    add_loop(algebra, &stage->rows, node->shape.sizes[0], strides[0]);
    for (int axis = 2; axis < rank; axis++)
        add_loop(algebra, &stage->rows, node->shape.sizes[axis],
                 bl_scaled(algebra, strides[axis], node->window.strides[axis - 2]));
    stage->batch = (bl_shape){1, {bl_number(algebra, node->window.groups)}};
    const bl_size *columns = bl_blocks_of(algebra, filter_shape->sizes[0], node->window.groups);
    const bl_size *filter_stride = filters.access.strides[0];
    stage->operands[BL_LEFT] = (bl_buffer_view){
        image.buffer, {image.access.offset, {bl_times(algebra, strides[1], filter_shape->sizes[1])}}};
    stage->operands[BL_RIGHT] = (bl_buffer_view){
        filters.buffer,
        {filters.access.offset, {bl_times(algebra, filter_stride, columns), depth_stride, filter_stride}}};
    finish_convolution(schedule, stage, node);
}

/* The kernel loads whole vectors of channels. */
static bl_buffer_view place_channels_last(bl_schedule *schedule, bl_node *image) {
    bl_buffer_view layout = bl_place_node(schedule, image);
    if (layout.buffer == NULL || layout.access.strides[1] == schedule->algebra.one)
        return layout;
    int order[BL_MAX_RANK];
    order_channels_last(image->shape.rank, order);
    return bl_copy_in_order(schedule, image, order);
}

static void schedule_winograd(bl_schedule *schedule, bl_stage *stage, bl_node *node) {
    const bl_size *const *filter_sizes = node->operands[1]->shape.sizes;
    stage->operands[BL_LEFT] = place_channels_last(schedule, node->operands[0]);
    stage->operands[BL_RIGHT] = bl_transform_filters(schedule, node->operands[1]);
    stage->batch = (bl_shape){1, {bl_number(&schedule->algebra, BL_WINOGRAD_POINTS)}};
    stage->depth.loops = (bl_shape){3, {filter_sizes[1], filter_sizes[2], filter_sizes[3]}};
    if (!bl_algebra_has_failed(&schedule->algebra))
        finish_convolution(schedule, stage, node);
}

static bl_stage_kind kind_of(const bl_node *node) {
    if (node->op == BL_OP_CONVOLUTION && bl_suits_winograd(node, node->operands[1]))
        return BL_STAGE_WINOGRAD;
    return node->op == BL_OP_ATTENTION ? BL_STAGE_ATTENTION : BL_STAGE_GEMM;
}

void bl_schedule_contraction(bl_schedule *schedule, bl_node *node) {
    bl_stage *stage = bl_schedule_new_stage(schedule, kind_of(node), node->operand_count);
    if (stage == NULL)
        return;
    if (stage->kind == BL_STAGE_WINOGRAD)
        schedule_winograd(schedule, stage, node);
    else if (node->op == BL_OP_CONVOLUTION)
        schedule_convolution(schedule, stage, node);
    else
        schedule_matrices(schedule, stage, node);
}
