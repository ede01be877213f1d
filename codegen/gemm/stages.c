/* Stages for matmul and attention. Operands are read where they lie, whatever their strides. */
#include "codegen/gemm/stages.h"

#include "codegen/gemm/attention.h"
#include "codegen/gemm/blocking.h"
#include "codegen/gemm/gemm.h"
#include "codegen/gemm/microkernels.h"
#include "codegen/gemm/quantized.h"
#include "codegen/loops/fuse.h"
#include "ir/graph/scalar.h"

enum {
    FEWEST_COPIED_STEPS = 64,
    FEWEST_COLUMNS_TO_COPY = 128,
    FEWEST_ROWS_TO_COPY = 32,
    FEWEST_ROWS_TO_SHARE_PANELS = 512,
    FEWEST_ROWS_TO_SHARE_COPIES = 2048, /* Of a B with dense rows, which a first tile packs cheaply. */
    MOST_SHARED_ELEMENTS = 4 << 20,
    MOST_SWAPPED_ROWS = 128,
    FEWEST_SWAPPED_STEPS = 256
};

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

bl_buffer_view bl_place_gemm_operand(bl_schedule *schedule, bl_node *node, bool may_widen) {
    bl_buffer_view layout;
    if (node->op == BL_OP_CONSTANT)
        return place_constant(schedule, node);
    return bl_find_in_memory(schedule, node, may_widen, &layout) ? layout : bl_place_node(schedule, node);
}

void bl_add_gemm_loop(bl_algebra *algebra, bl_loop_group *group, const bl_size *extent,
                      const bl_size *stride) {
    bl_shape *loops = &group->loops;
    if (extent == algebra->one)
        return;
    if (loops->rank > 0 && group->strides[loops->rank - 1] == bl_times(algebra, stride, extent))
        extent = bl_times(algebra, extent, loops->sizes[--loops->rank]);
    loops->sizes[loops->rank] = extent;
    group->strides[loops->rank++] = stride;
}

/* Batch axes that share the right operand are just more rows, for which it is packed only once. */
static int count_batch_axes(const bl_schedule *schedule, const bl_stage *stage, const bl_node *node) {
    int rank = node->shape.rank - 2;
    int count = rank;
    while (node->op != BL_OP_ATTENTION && count > 0 && rank - count < BL_MAX_SPATIAL_RANK &&
           stage->operands[BL_RIGHT].access.strides[count - 1] == schedule->algebra.zero)
        count--;
    return count;
}

static bool is_dense_along(const bl_buffer_view *layout, bl_dtype dtype, int axis) {
    return layout->buffer != NULL && layout->buffer->dtype == dtype &&
           bl_size_is(layout->access.strides[axis], 1);
}

/* The dtype that the node's values had before a cast, or else its own. */
static bl_dtype dtype_before_cast(const bl_node *node) {
    while (node->op == BL_OP_VIEW)
        node = node->operands[0];
    return node->op == BL_OP_CAST ? node->operands[0]->dtype : node->dtype;
}

static bool suits_a(const bl_gemm_format *format, const bl_node *a) {
    bl_dtype dtype = dtype_before_cast(a);
    return dtype == format->a || (format->a == BL_INT16 && bl_dtype_is_byte(dtype));
}

/* A dense copy, in a dtype that holds all its values. It is stored by the stage that computes them, if it can
 * be. */
static bl_buffer_view copy_narrowed(bl_schedule *schedule, bl_node *node, bl_dtype dtype) {
    bl_algebra *algebra = &schedule->algebra;
    bl_stage *stage = bl_schedule_new_stage(schedule, BL_STAGE_LOOPS, 0);
    bl_buffer_view copy = {bl_schedule_new_buffer(schedule, dtype, bl_count_of(algebra, &node->shape)),
                           bl_access_in_order(algebra, &node->shape, NULL)};
    if (stage == NULL || copy.buffer == NULL)
        return (bl_buffer_view){0};
    bl_inliner inliner;
    bl_inliner_start(&inliner, schedule, stage->body, &node->shape, 0);
    int value;
    if (!bl_inline_nodes(&inliner, &node, 1, &value))
        return (bl_buffer_view){0};
    value = bl_loop_body_add(stage->body, bl_value_make(BL_OP_CAST, dtype, value, BL_NO_VALUE, BL_NO_VALUE),
                             NULL);
    bl_loop_body_store(stage->body,
                       &(bl_buffer_view){copy.buffer, bl_inliner_by_loop(&inliner, &copy.access)}, value,
                       BL_NO_VALUE);
    bl_merge_or_append(schedule, stage);
    return copy;
}

static bl_buffer_view place_a_in_steps(bl_schedule *schedule, bl_node *a, const bl_gemm_format *format) {
    bl_buffer_view layout = {0};
    if (bl_dtype_is_float(format->a))
        return a->op == BL_OP_CAST ? bl_place_gemm_operand(schedule, a->operands[0], false) : layout;
    bool is_ready = a->op == BL_OP_CAST && bl_find_in_memory(schedule, a->operands[0], false, &layout) &&
                    is_dense_along(&layout, format->a, a->shape.rank - 1);
    return is_ready ? layout : copy_narrowed(schedule, a, format->a);
}

/* Many rows repay a copy of integers that do not lie along K, since the plain row is far slower. */
static bool find_b_in_steps(bl_schedule *schedule, bl_node *node, const bl_gemm_format *format,
                            bl_buffer_view *layout) {
    bl_node *b = node->operands[1];
    int last = node->shape.rank - 1;
    if (bl_find_in_memory(schedule, b, true, layout) && is_dense_along(layout, format->b, last - 1))
        return true;
    if (bl_dtype_is_float(format->b) || b->op != BL_OP_CAST || b->operands[0]->dtype != format->b ||
        node->shape.sizes[last - 1]->hint < FEWEST_ROWS_TO_COPY)
        return false;
    int order[BL_MAX_RANK];
    for (int axis = 0; axis <= last; axis++)
        order[axis] = axis < last - 1 ? axis : 2 * last - 1 - axis;
    *layout = bl_copy_in_order(schedule, b->operands[0], order);
    return is_dense_along(layout, format->b, last - 1);
}

/* A format whose steps are several elements needs both operands in its own types, and dense along K. */
static bool place_in_steps(bl_schedule *schedule, bl_stage *stage, bl_node *node,
                           const bl_gemm_format *format) {
    bl_algebra *algebra = &schedule->algebra;
    const bl_size *kr = bl_number(algebra, format->kr);
    bool takes_matrices = format->multiply_matrices != NULL;
    bl_node *a = node->operands[0];
    const bl_size *const *sizes = a->shape.sizes;
    int last = node->shape.rank - 1;
    bool wants_gemv = bl_has_gemv_rows(sizes[last - 1]);
    bl_buffer_view b;
    if (node->op != BL_OP_MATMUL || node->dtype != format->accumulator || !suits_a(format, a) ||
        (wants_gemv && format->microkernels->dot == NULL) ||
        bl_exact_quotient(algebra, sizes[last], bl_scaled(algebra, kr, takes_matrices ? 4 : 1)) == NULL ||
        !find_b_in_steps(schedule, node, format, &b))
        return false;
    for (int axis = 0; axis <= last; axis++) {
        if (axis != last - 1)
            b.access.strides[axis] = bl_exact_quotient(algebra, b.access.strides[axis], kr);
        if (b.access.strides[axis] == NULL)
            return false;
    }
    /* Only the packer that transposes B interleaves its steps. */
    if (takes_matrices && bl_size_is(b.access.strides[last], 1))
        return false;
    stage->operands[BL_LEFT] = place_a_in_steps(schedule, a, format);
    stage->operands[BL_RIGHT] = b;
    return is_dense_along(&stage->operands[BL_LEFT], format->a, last);
}

bool bl_is_worth_turning(const bl_buffer_view *a, int k_axis, const bl_size *k, const bl_size *m,
                         const bl_size *n) {
    return a->buffer != NULL && k->hint >= FEWEST_COPIED_STEPS && n->hint >= FEWEST_COLUMNS_TO_COPY &&
           m->hint >= FEWEST_ROWS_TO_COPY && a->access.strides[k_axis]->hint != 0 &&
           a->access.strides[k_axis]->hint * bl_dtype_table[a->buffer->dtype].bytes %
                   (BL_CONFLICTING_BYTES / 4) ==
               0;
}

const bl_gemm_format *bl_plain_format_of(const bl_schedule *schedule, const bl_stage *stage,
                                         const bl_node *node) {
    const bl_buffer *b = stage->operands[BL_RIGHT].buffer;
    return b != NULL ? bl_find_plain_format(schedule->target, node->dtype, b->dtype) : NULL;
}

/* Returns the first row of the target's table that the operands suit. */
static const bl_gemm_format *place_matrices(bl_schedule *schedule, bl_stage *stage, bl_node *node) {
    for (const bl_gemm_format *format = schedule->target->formats; format->microkernels != NULL; format++) {
        if (format->kr > 1 && format->scale_group == 0 && bl_may_use_format(schedule, format) &&
            place_in_steps(schedule, stage, node, format))
            return format;
    }
    bool is_attention = node->op == BL_OP_ATTENTION;
    for (int index = 0; index < node->operand_count - (stage->score_function != NULL); index++)
        stage->operands[index] = bl_place_gemm_operand(
            schedule, node->operands[index], index == BL_RIGHT || (is_attention && index == BL_VALUES));
    return bl_plain_format_of(schedule, stage, node);
}

static bool is_large_weight(const bl_schedule *schedule, const bl_stage *stage, const bl_size *k,
                            const bl_size *n) {
    const bl_buffer *b = stage->operands[BL_RIGHT].buffer;
    return stage->batch.rank == 0 && !b->is_known && b->dtype == stage->format->accumulator &&
           bl_size_is_constant(k) && bl_size_is_constant(n) &&
           2 * (double)k->value * (double)n->value * bl_dtype_table[b->dtype].bytes >
               (double)schedule->caches.level2_bytes;
}

static bool fills_panels(const bl_schedule *schedule, const bl_stage *stage, const bl_size *n) {
    return bl_size_is_constant(n) && n->value % bl_choose_nr(schedule->target, stage->format, n) == 0;
}

/* The result of a recent stage that does just this copy, as for the queries, keys and values of one input. */
static bl_buffer *find_panels(const bl_schedule *schedule, const bl_loop_body *wanted,
                              const bl_buffer_view *source) {
    enum { RECENT_STAGES = 8 };
    size_t count = schedule->stages.count;
    for (size_t index = count > RECENT_STAGES ? count - RECENT_STAGES : 0; index < count; index++) {
        const bl_stage *stage = schedule->stages.items[index];
        /* Panels from outside a loop have no producer in its body. */
        if (!stage->has_panels || stage->operands[BL_RIGHT].buffer->producer == NULL)
            continue;
        bl_buffer *panels = stage->operands[BL_RIGHT].buffer;
        const bl_loop_body *body = panels->producer->body;
        bool is_same = body->loops.rank == wanted->loops.rank && body->accesses[0].buffer == source->buffer &&
                       bl_loop_body_same_access(wanted, &body->accesses[0].access, &source->access);
        for (int loop = 0; is_same && loop < wanted->loops.rank; loop++)
            is_same = body->loops.sizes[loop] == wanted->loops.sizes[loop];
        if (is_same)
            return panels;
    }
    return NULL;
}

/* Packs B once for all blocks of rows, by a stage of its own. */
static void share_panels(bl_schedule *schedule, bl_stage *stage, const bl_size *k, const bl_size *n) {
    bl_algebra *algebra = &schedule->algebra;
    bl_buffer_view *b = &stage->operands[BL_RIGHT];
    const bl_size *nr = bl_number(algebra, bl_choose_nr(schedule->target, stage->format, n));
    bl_stage *packing = bl_schedule_new_stage(schedule, BL_STAGE_LOOPS, 0);
    if (packing == NULL)
        return;
    const bl_size *const *strides = b->access.strides;
    bl_loop_body *body = packing->body;
    body->loops = (bl_shape){3, {bl_number(algebra, n->value / nr->value), k, nr}};
    bl_buffer_view source = {b->buffer,
                             {b->access.offset, {bl_times(algebra, strides[1], nr), strides[0], strides[1]}}};
    bl_buffer_view target = {find_panels(schedule, body, &source),
                             bl_access_in_order(algebra, &body->loops, NULL)};
    if (target.buffer == NULL) {
        target.buffer = bl_schedule_new_buffer(schedule, b->buffer->dtype, bl_times(algebra, k, n));
        if (target.buffer == NULL)
            return;
        bl_loop_body_store(body, &target, bl_loop_body_load(body, &source, BL_NO_VALUE), BL_NO_VALUE);
        bl_schedule_append(schedule, packing);
    }
    *b = (bl_buffer_view){target.buffer, {algebra->zero, {nr, algebra->one}}};
    stage->has_panels = true;
}

/* Whether a loop reads the same weights on many trips, so that they are worth packing before it. */
static bool gains_from_early_panels(const bl_schedule *schedule, const bl_stage *stage, const bl_size *m,
                                    const bl_size *k, const bl_size *n) {
    const bl_buffer *b = stage->operands[BL_RIGHT].buffer;
    return bl_is_same_on_many_trips(schedule, b) && !bl_has_gemv_rows(m) && stage->batch.rank == 0 &&
           b->dtype == stage->format->accumulator && bl_size_is_constant(k) &&
           fills_panels(schedule, stage, n);
}

static void share_panels_among_trips(bl_schedule *schedule, bl_stage *stage, const bl_size *k,
                                     const bl_size *n) {
    bl_buffer_view *b = &stage->operands[BL_RIGHT];
    *b = bl_view_from_outside(schedule, b);
    share_panels(schedule->enclosure->schedule, stage, k, n);
    b->buffer = bl_import_buffer(schedule, b->buffer);
}

/* For few rows, turning a linear layer's weights into panels would take a tenth of the time. As the A of the
 * transposed product they are read where they lie, and only the rows and the result are turned. */
static bool gains_from_swapping(const bl_schedule *schedule, const bl_stage *stage, const bl_size *m,
                                const bl_size *k, const bl_size *n) {
    const bl_size *const *strides = stage->operands[BL_RIGHT].access.strides;
    int lanes = schedule->target->vector_bytes / bl_dtype_table[stage->format->accumulator].bytes;
    return stage->rows.loops.rank == 1 && stage->depth.loops.rank == 1 && fills_panels(schedule, stage, m) &&
           m->value >= 2L * lanes && m->value <= MOST_SWAPPED_ROWS && k->value >= FEWEST_SWAPPED_STEPS &&
           n->value >= 4 * m->value && bl_size_is(strides[0], 1) && bl_size_is_constant(strides[1]);
}

static void swap_operands(bl_schedule *schedule, bl_stage *stage, const bl_node *node, const bl_size *m,
                          const bl_size *k) {
    bl_algebra *algebra = &schedule->algebra;
    const bl_size *n = node->shape.sizes[node->shape.rank - 1];
    bl_buffer_view rows = stage->operands[BL_LEFT], weights = stage->operands[BL_RIGHT];
    stage->operands[BL_LEFT] = weights;
    stage->operands[BL_RIGHT] = (bl_buffer_view){
        rows.buffer, {rows.access.offset, {stage->depth.strides[0], stage->rows.strides[0]}}};
    stage->rows = (bl_loop_group){{1, {n}}, {weights.access.strides[1]}};
    stage->depth.strides[0] = algebra->one;
    stage->is_swapped = true;
    if (!bl_size_is(stage->operands[BL_RIGHT].access.strides[1], 1) ||
        !bl_are_compact_rows(stage->operands[BL_RIGHT].access.strides[0],
                             bl_choose_nr(schedule->target, stage->format, m)))
        share_panels(schedule, stage, k, m);
    /* The result stays transposed if it may, so that the next such layer has nothing to turn. */
    bool stays = !schedule->nodes[node->id].wants_dense;
    int order[BL_MAX_RANK] = {node->shape.rank - 1};
    for (int axis = 1; axis < node->shape.rank; axis++)
        order[axis] = axis - 1;
    bl_access by_axis = bl_access_in_order(algebra, &node->shape, stays ? order : NULL);
    bl_access written = {algebra->zero, {stays ? m : algebra->one, stays ? algebra->one : n}};
    bl_append_with_epilogue(schedule, stage, node, &(bl_shape){2, {n, m}}, &written, &by_axis);
}

static void find_loops_of_a(bl_algebra *algebra, bl_stage *stage, const bl_shape *shape) {
    const bl_size *const *strides = stage->operands[BL_LEFT].access.strides;
    int last = shape->rank - 1, step = stage->format->kr;
    stage->rows = stage->depth = (bl_loop_group){0};
    for (int axis = stage->batch.rank; axis < last; axis++)
        bl_add_gemm_loop(algebra, &stage->rows, shape->sizes[axis], strides[axis]);
    bl_add_gemm_loop(algebra, &stage->depth, bl_blocks_of(algebra, shape->sizes[last], step),
                     bl_scaled(algebra, strides[last], step));
}

/* Finishes a stage that leaves the sums of each part of the keys, and returns the one that merges them. */
static bl_stage *split_keys(bl_schedule *schedule, bl_stage *stage, const bl_node *node) {
    bl_algebra *algebra = &schedule->algebra;
    int rank = stage->batch.rank;
    const bl_size *rows =
        bl_scaled(algebra, bl_product_of(algebra, node->shape.sizes, rank + 1), stage->parts.most);
    bl_shape parts = {2, {rows, bl_number(algebra, node->shape.sizes[rank + 1]->value + BL_PART_TRAILER)}};
    bl_access dense = bl_access_in_order(algebra, &parts, NULL);
    bl_append_with_epilogue(schedule, stage, node, &parts, &dense, &dense);
    bl_stage *merging = bl_schedule_new_stage(schedule, BL_STAGE_MERGING, 1);
    if (merging == NULL)
        return NULL;
    merging->operands[BL_LEFT] = schedule->nodes[node->id].layout;
    merging->batch = stage->batch;
    merging->format = stage->format;
    merging->parts = stage->parts;
    return merging;
}

static void schedule_matrices(bl_schedule *schedule, bl_stage *stage, bl_node *node) {
    bl_algebra *algebra = &schedule->algebra;
    stage->format = place_matrices(schedule, stage, node);
    if (bl_algebra_has_failed(algebra))
        return;
    const bl_shape *left = &node->operands[0]->shape;
    int last = left->rank - 1;
    stage->batch = *left;
    stage->batch.rank = count_batch_axes(schedule, stage, node);
    find_loops_of_a(algebra, stage, left);

    const bl_size **right = stage->operands[BL_RIGHT].access.strides;
    bool is_attention = node->op == BL_OP_ATTENTION;
    const bl_size *depth_stride = right[is_attention ? last : last - 1];
    const bl_size *column_stride = right[is_attention ? last - 1 : last];
    right[stage->batch.rank] = depth_stride;
    right[stage->batch.rank + 1] = column_stride;
    if (is_attention) {
        stage->keys = node->operands[1]->shape.sizes[last - 1];
        bl_choose_decoding(schedule, stage, node);
        if (stage->parts.tasks > 1 && (stage = split_keys(schedule, stage, node)) == NULL)
            return;
    }
    const bl_size *m = bl_count_of(algebra, &stage->rows.loops), *k = left->sizes[last],
                  *n = node->shape.sizes[last];
    stage->rereads_right = bl_is_same_on_many_trips(schedule, stage->operands[BL_RIGHT].buffer);
    if (node->op == BL_OP_MATMUL && gains_from_early_panels(schedule, stage, m, k, n))
        share_panels_among_trips(schedule, stage, k, n);
    if (bl_algebra_has_failed(algebra))
        return;
    bool is_large = !is_attention && !stage->has_panels && is_large_weight(schedule, stage, k, n);
    if (is_large && gains_from_swapping(schedule, stage, m, k, n)) {
        swap_operands(schedule, stage, node, m, k);
        return;
    }
    if (!is_attention && bl_is_worth_turning(&stage->operands[BL_LEFT], last, k, left->sizes[last - 1], n)) {
        stage->operands[BL_LEFT] = bl_copy_into_rows(schedule, node->operands[0]);
        if (bl_algebra_has_failed(algebra))
            return;
        find_loops_of_a(algebra, stage, left);
    }
    int64_t fewest_rows =
        bl_size_is(column_stride, 1) ? FEWEST_ROWS_TO_SHARE_COPIES : FEWEST_ROWS_TO_SHARE_PANELS;
    if (is_large && m->hint >= fewest_rows && fills_panels(schedule, stage, n) &&
        k->value <= MOST_SHARED_ELEMENTS / n->value)
        share_panels(schedule, stage, k, n);
    bl_access dense = bl_access_in_order(algebra, &node->shape, NULL);
    bl_append_with_epilogue(schedule, stage, node, &node->shape, &dense, &dense);
}

/* The matrices are the batch, all of which has the same A. */
static void schedule_ragged_product(bl_schedule *schedule, bl_stage *stage, bl_node *node) {
    bl_algebra *algebra = &schedule->algebra;
    if (node->op == BL_OP_QUANTIZED_MATMUL) {
        bl_place_quantized_operands(schedule, stage, node);
    } else {
        stage->operands[BL_LEFT] = bl_place_densely(schedule, node->operands[0]);
        stage->operands[BL_RIGHT] = bl_place_gemm_operand(schedule, node->operands[1], true);
        stage->format = bl_plain_format_of(schedule, stage, node);
    }
    stage->operands[BL_RUN_ENDS] = bl_place_densely(schedule, bl_node_run_ends(node));
    if (bl_algebra_has_failed(algebra))
        return;
    if (node->op != BL_OP_QUANTIZED_MATMUL)
        find_loops_of_a(algebra, stage, &node->operands[0]->shape);

    stage->operands[BL_LEFT].access.strides[0] = algebra->zero;
    stage->batch = bl_node_run_ends(node)->shape;
    bl_access dense = bl_access_in_order(algebra, &node->shape, NULL);
    bl_append_with_epilogue(schedule, stage, node, &node->shape, &dense, &dense);
}

void bl_schedule_contraction(bl_schedule *schedule, bl_node *node) {
    bl_stage_kind kind = node->op == BL_OP_ATTENTION ? BL_STAGE_ATTENTION : BL_STAGE_GEMM;
    bl_stage *stage = kind == BL_STAGE_ATTENTION ? bl_new_attention_stage(schedule, node)
                                                 : bl_schedule_new_stage(schedule, kind, node->operand_count);
    if (stage == NULL)
        return;
    if (bl_node_run_ends(node) != NULL) {
        schedule_ragged_product(schedule, stage, node);
        return;
    }
    if (node->op == BL_OP_QUANTIZED_MATMUL) {
        bl_access dense = bl_access_in_order(&schedule->algebra, &node->shape, NULL);
        bl_place_quantized_operands(schedule, stage, node);
        bl_append_with_epilogue(schedule, stage, node, &node->shape, &dense, &dense);
        return;
    }
    (node->op == BL_OP_CONVOLUTION ? bl_schedule_convolution : schedule_matrices)(schedule, stage, node);
}
