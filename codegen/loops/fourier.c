#include "codegen/loops/fourier.h"

#include "codegen/loops/fuse.h"

enum { SIGNAL, TWIDDLES, OPERAND_COUNT };
enum { NUMBER_WORK = 48 }; /* In multiply-adds, at a typical length. */

/* Rows that lie evenly apart make a group. Returns the first of the axes before `end` that do. */
static int join_axes(bl_algebra *algebra, const bl_shape *shape, const bl_access *access, int end,
                     const bl_size **stride) {
    const bl_size *count = algebra->one;
    *stride = algebra->zero;
    for (; end > 0; end--) {
        const bl_size *size = shape->sizes[end - 1], *own = access->strides[end - 1];
        if (count == algebra->one)
            *stride = size == algebra->one ? algebra->zero : own;
        else if (size != algebra->one && own != bl_times(algebra, *stride, count))
            break;
        count = bl_times(algebra, count, size);
    }
    return end;
}

static bool has_dense_rows(const bl_shape *shape, const bl_access *access) {
    int axis = shape->rank - 2;
    return bl_size_is(shape->sizes[axis], 1) || access->strides[axis] == shape->sizes[axis + 1];
}

/* The stage's rows get two loops: over the groups, and within one. Returns the first axis of the second, or
 * -1 if the kernel can read neither along the rows nor across them. */
static int group_rows(bl_algebra *algebra, bl_stage *stage, const bl_shape *shape) {
    const bl_access *access = &stage->operands[SIGNAL].access;
    int axis = shape->rank - 2;
    const bl_size *parts = shape->sizes[axis + 1], **strides = stage->rows.strides;
    int split = join_axes(algebra, shape, access, axis, &strides[1]);
    stage->rows.loops = (bl_shape){2,
                                   {bl_product_of(algebra, shape->sizes, split),
                                    bl_product_of(algebra, shape->sizes + split, axis - split)}};
    bool is_readable = join_axes(algebra, shape, access, split, &strides[0]) == 0 &&
                       (parts == algebra->one || access->strides[axis + 1] == algebra->one) &&
                       (has_dense_rows(shape, access) || strides[1] == parts);
    return is_readable ? split : -1;
}

static int lanes_of(const bl_schedule *schedule, const bl_node *node) {
    return schedule->target->vector_bytes / bl_dtype_table[node->dtype].bytes;
}

static const bl_size *quotient(bl_algebra *algebra, const bl_size *size, const bl_size *divisor) {
    const bl_size *result = bl_size_floor_divide(algebra->shapes, size, divisor);
    return bl_algebra_expect(algebra, result != NULL) ? result : algebra->one;
}

/* As many as keep the four planes within the second cache. Long dense rows that would leave lanes idle go
 * one at a time, which needs no turning and gives threads more tasks. */
static const bl_size *choose_block_rows(bl_schedule *schedule, const bl_stage *stage, const bl_node *node) {
    enum { SHORTEST_SINGLE_ROW = 1024 };
    bl_algebra *algebra = &schedule->algebra;
    int lanes = lanes_of(schedule, node);
    const bl_size *length = node->operands[TWIDDLES]->shape.sizes[0];
    int64_t room = schedule->caches.level2_bytes / 4 / bl_dtype_table[node->dtype].bytes;
    const bl_size *fitting = quotient(algebra, bl_number(algebra, room), length);
    if (!has_dense_rows(&node->operands[SIGNAL]->shape, &stage->operands[SIGNAL].access))
        return bl_at_most(algebra, bl_at_least(algebra, fitting, algebra->one), lanes);
    const bl_size *full_blocks = quotient(algebra, bl_smaller(algebra, fitting, stage->rows.loops.sizes[1]),
                                          bl_number(algebra, lanes));
    const bl_size *short_rows = quotient(algebra, bl_number(algebra, SHORTEST_SINGLE_ROW - 1), length);
    const bl_size *takes_many = bl_at_most(algebra, bl_plus(algebra, full_blocks, short_rows), 1);
    return bl_plus(algebra, bl_scaled(algebra, takes_many, lanes - 1), algebra->one);
}

void bl_schedule_fourier(bl_schedule *schedule, bl_node *node) {
    bl_algebra *algebra = &schedule->algebra;
    bl_stage *stage = bl_schedule_new_stage(schedule, BL_STAGE_FOURIER, OPERAND_COUNT);
    if (stage == NULL)
        return;
    bl_node *signal = node->operands[SIGNAL];
    stage->operands[TWIDDLES] = bl_place_densely(schedule, node->operands[TWIDDLES]);
    stage->operands[SIGNAL] = bl_place_node(schedule, signal);
    if (!bl_algebra_has_failed(algebra) && group_rows(algebra, stage, &signal->shape) < 0)
        stage->operands[SIGNAL] = bl_place_densely(schedule, signal);
    if (bl_algebra_has_failed(algebra))
        return;
    int axis = node->shape.rank - 2, split = group_rows(algebra, stage, &signal->shape);
    const bl_size *const *rows = stage->rows.loops.sizes, *const *sizes = node->shape.sizes;
    stage->depth.loops = (bl_shape){1, {node->operands[TWIDDLES]->shape.sizes[0]}};
    /* What was read across the rows is written so too, unless it has to be turned anyway. */
    stage->is_swapped = !has_dense_rows(&signal->shape, &stage->operands[SIGNAL].access) &&
                        !schedule->nodes[node->id].wants_dense &&
                        choose_block_rows(schedule, stage, node)->hint == lanes_of(schedule, node);
    const bl_size *outer = stage->is_swapped ? sizes[axis] : rows[1];
    const bl_size *inner = stage->is_swapped ? rows[1] : sizes[axis];
    bl_shape loops = {3, {rows[0], outer, bl_times(algebra, inner, sizes[axis + 1])}};
    int order[BL_MAX_RANK];
    for (int index = 0; index < node->shape.rank; index++)
        order[index] = index < split || index > axis ? index : index == split ? axis : index - 1;
    bl_access written = bl_access_in_order(algebra, &loops, NULL);
    bl_access by_axis = bl_access_in_order(algebra, &node->shape, stage->is_swapped ? order : NULL);
    bl_append_with_epilogue(schedule, stage, node, &loops, &written, &by_axis);
}

static int64_t without_factor(int64_t value, int factor) {
    while (value % factor == 0)
        value /= factor;
    return value;
}

static bool has_large_factor(int64_t length) {
    for (int factor = 2; factor <= BL_GREATEST_FACTOR; factor++)
        length = without_factor(length, factor);
    return length > 1;
}

/* A constant length needs only the butterflies of its factors. */
static void plan_passes(bl_planner *planner, const bl_size *length, bl_dtype dtype, bool may_be_single,
                        bl_fourier_transform *fourier) {
    int64_t rest = length->hint;
    if (rest % 2 == 0 && fourier->input_parts != fourier->output_parts)
        rest /= 2;
    fourier->may_pad = !bl_size_is_constant(length) || has_large_factor(rest);
    for (int index = 0; index < BL_RADIX_COUNT; index++) {
        int radix = bl_radices[index];
        bool is_factor = radix == BL_ANY_ODD_RADIX ? rest > 1 : rest % radix == 0;
        if (!bl_size_is_constant(length) || (fourier->may_pad ? bl_is_even_radix(radix) : is_factor)) {
            bl_microkernel pass = {.mr = radix, .fewest_rows = may_be_single && radix != BL_ANY_ODD_RADIX};
            fourier->passes[index] = bl_plan_microkernel(planner, BL_MICROKERNEL_BUTTERFLIES, dtype, pass);
            /* Only the first pass needs that. */
            may_be_single &= !bl_size_is_constant(length);
        }
        if (radix != BL_ANY_ODD_RADIX)
            rest = without_factor(rest, radix);
    }
}

static void plan_scratch(bl_planner *planner, const bl_node *node, const bl_size *block_rows,
                         bl_fourier_transform *fourier) {
    bl_algebra *algebra = planner->algebra;
    int64_t two_vectors = 2L * lanes_of(planner->schedule, node);
    const bl_size *length =
        bl_scaled(algebra, node->operands[TWIDDLES]->shape.sizes[0], fourier->may_pad ? BL_MOST_PADDING : 1);
    /* With room for what spills over, and an odd number of vectors, lest the planes compete in the cache. */
    const bl_size *numbers =
        bl_times(algebra, bl_plus(algebra, length, bl_number(algebra, two_vectors)), block_rows);
    const bl_size *vectors =
        bl_plus(algebra, bl_scaled(algebra, bl_blocks_of(algebra, numbers, two_vectors), 2), algebra->one);
    const bl_size *plane_bytes = bl_scaled(algebra, vectors, planner->schedule->target->vector_bytes);
    fourier->plane_bytes = bl_plan_argument(planner, plane_bytes);
    fourier->planes = bl_plan_scratch(planner, bl_scaled(algebra, plane_bytes, 4));
    if (fourier->may_pad)
        fourier->tables = bl_plan_scratch(
            planner, bl_scaled(algebra, length, 2L * BL_PADDED_TABLES * bl_dtype_table[node->dtype].bytes));
}

void bl_plan_fourier(bl_planner *planner, const bl_stage *stage, bl_kernel *kernel) {
    bl_algebra *algebra = planner->algebra;
    const bl_node *node = stage->node;
    const bl_shape *signal = &node->operands[SIGNAL]->shape;
    const bl_buffer_view *input = &stage->operands[SIGNAL];
    const bl_size *length = stage->depth.loops.sizes[0], *const *rows = stage->rows.loops.sizes;
    int axis = signal->rank - 2, lanes = lanes_of(planner->schedule, node);
    bl_fourier_transform *fourier = &kernel->fourier;
    kernel->kind = BL_KERNEL_FOURIER;
    kernel->dtype = node->dtype;
    fourier->input_parts = (int32_t)signal->sizes[axis + 1]->value;
    fourier->output_parts = (int32_t)node->shape.sizes[axis + 1]->value;
    fourier->is_inverse = node->is_inverse;
    fourier->reads_across = !has_dense_rows(signal, &input->access);
    fourier->writes_across = stage->is_swapped;
    fourier->input = bl_plan_address(planner, input);
    fourier->group_stride = bl_plan_argument(planner, stage->rows.strides[0]);
    fourier->row_stride = bl_plan_argument(planner, stage->rows.strides[1]);
    fourier->element_stride = bl_plan_argument(planner, input->access.strides[axis]);
    fourier->group_rows = bl_plan_argument(planner, rows[1]);
    fourier->twiddles = bl_plan_address(planner, &stage->operands[TWIDDLES]);
    fourier->length = bl_plan_argument(planner, length);
    fourier->input_count = bl_plan_argument(planner, signal->sizes[axis]);
    fourier->output_count = bl_plan_argument(planner, node->shape.sizes[axis]);

    const bl_size *block_rows =
        stage->is_swapped ? bl_number(algebra, lanes) : choose_block_rows(planner->schedule, stage, node);
    fourier->block_rows = bl_plan_argument(planner, block_rows);
    const bl_size *first_rows = bl_smaller(algebra, block_rows, rows[1]);
    plan_passes(planner, length, node->dtype, !bl_size_is_constant(first_rows) || first_rows->value == 1,
                fourier);
    plan_scratch(planner, node, block_rows, fourier);

    int element_work = bl_plan_epilogue(planner, stage->body, node->dtype, lanes, &kernel->nest);
    const bl_size *blocks = quotient(
        algebra, bl_plus(algebra, rows[1], bl_plus(algebra, block_rows, bl_number(algebra, -1))), block_rows);
    planner->task_count = bl_times(algebra, rows[0], blocks);
    planner->work = bl_scaled(algebra, bl_count_of(algebra, &node->shape), NUMBER_WORK + element_work);
}
