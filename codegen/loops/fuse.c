/* Deciding which nodes go to memory, and making their stages. */
#include <limits.h>

#include "codegen/loops/fourier.h"
#include "codegen/loops/fuse.h"
#include "codegen/loops/sort.h"
#include "ir/graph/scalar.h"

enum {
    /* A node has up to three operands, and all of them must fit in one loop body. */
    MOST_INLINE_VALUES = BL_MAX_VALUES / 4,
    MOST_INLINE_ACCESSES = BL_MAX_ACCESSES / 4,
    MOST_REPEATED_COST = 3,
    MOST_REPEATED_INDEX_COST = 16,
    MOST_REPEATED_SCORE_COST = 24,
    MOST_HOISTED_NODES = 64,
};

static bl_node_state *state_of(const bl_schedule *schedule, const bl_node *node) {
    return &schedule->nodes[node->id];
}

static bool is_row_major(bl_algebra *algebra, const bl_shape *shape, const bl_access *access) {
    bl_access dense = bl_access_in_order(algebra, shape, NULL);
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->sizes[axis] != algebra->one && access->strides[axis] != dense.strides[axis])
            return false;
    return true;
}

static bool repeats_elements(const bl_node *view) {
    double ratio = 1;
    for (int axis = 0; axis < view->shape.rank; axis++) {
        ratio *= (double)view->shape.sizes[axis]->hint;
        if (bl_size_is(view->access.strides[axis], 0) && !bl_size_is(view->shape.sizes[axis], 1))
            return true;
    }
    const bl_shape *source = &view->operands[0]->shape;
    for (int axis = 0; axis < source->rank; axis++)
        ratio /= (double)source->sizes[axis]->hint;
    return ratio > 1.25;
}

static bool is_in_score_function(const bl_schedule *schedule, const bl_node *user, int index) {
    if (user->op == BL_OP_ATTENTION)
        return index == BL_MASK && (user->attention_flags & BL_ATTENTION_MASK_IS_SCORES);
    const bl_node_state *state = state_of(schedule, user);
    return state->score_uses == state->uses &&
           ((bl_op_table[user->op].flags & BL_ELEMENTWISE) || user->op == BL_OP_VIEW ||
            (user->op == BL_OP_GATHER && index == 1));
}

static void note_user(bl_schedule *schedule, const bl_node *node, int index) {
    const bl_node_state *user = state_of(schedule, node);
    bl_node_state *state = state_of(schedule, node->operands[index]);
    bool is_view = node->op == BL_OP_VIEW;
    if (index == 0 || node->operands[index] != node->operands[index - 1]) {
        state->uses += is_view ? user->uses : 1;
        if (is_in_score_function(schedule, node, index))
            state->score_uses += is_view ? user->uses : 1;
    }
    if (state->last_user < node->id)
        state->last_user = node->id;
    state->is_repeated |= is_view && (user->is_repeated || repeats_elements(node));
    state->wants_dense |=
        node->op == BL_OP_HOST || bl_op_is_control(node->op) || (index == 0 && node->op == BL_OP_GATHER) ||
        (index == 0 && node->op == BL_OP_SCATTER) ||
        (index == 0 && bl_op_writes(node->op) && user->wants_dense) ||
        (is_view && user->wants_dense && is_row_major(&schedule->algebra, &node->shape, &node->access));
    if (index == 0 && bl_op_writes(node->op))
        state->expiry = node->id;
}

static void note_result(bl_schedule *schedule, const bl_node *node) {
    bl_node_state *state = state_of(schedule, node);
    state->uses++;
    state->is_result = true;
    state->wants_dense = true;
}

static void find_uses(bl_schedule *schedule) {
    const bl_graph *graph = schedule->graph;
    for (size_t index = 0; index < graph->nodes.count; index++)
        schedule->nodes[index].expiry = INT_MAX;
    for (size_t index = 0; index < graph->outputs.count; index++)
        note_result(schedule, graph->outputs.items[index]);
    for (size_t index = 0; index < graph->write_backs.count; index++)
        note_result(schedule, graph->write_backs.items[index].value);
    int next_loop = INT_MAX;
    for (size_t index = graph->nodes.count; index-- > 0;) {
        bl_node *node = graph->nodes.items[index];
        if (schedule->nodes[index].uses == 0 && !(bl_op_table[node->op].flags & BL_HAS_EFFECT))
            continue;
        schedule->nodes[index].outlives_loop = schedule->nodes[index].last_user > next_loop;
        if (node->op == BL_OP_LOOP)
            next_loop = node->id;
        for (int operand = 0; operand < node->operand_count; operand++)
            note_user(schedule, node, operand);
        if (node->op == BL_OP_RESULT) {
            bl_node_state *host = state_of(schedule, node->operands[0]);
            schedule->nodes[index].next_result = host->next_result;
            host->next_result = node;
        }
    }
}

static bl_buffer_view new_layout_in(bl_schedule *schedule, bl_dtype dtype, const bl_shape *room,
                                    const int *order) {
    return (bl_buffer_view){bl_schedule_new_buffer(schedule, dtype, bl_count_of(&schedule->algebra, room)),
                            bl_access_in_order(&schedule->algebra, room, order)};
}

static bl_buffer_view new_layout(bl_schedule *schedule, const bl_node *node, const int *order) {
    return new_layout_in(schedule, node->dtype, &node->shape, order);
}

static void set_layout(bl_schedule *schedule, const bl_node *node, bl_buffer_view layout) {
    bl_node_state *state = state_of(schedule, node);
    if (bl_algebra_has_failed(&schedule->algebra))
        return;
    if (is_row_major(&schedule->algebra, &node->shape, &layout.access))
        state->dense = layout;
    state->layout = layout;
}

/* For an elementwise node, a view, a reduction, a scan, or a copy of a node that is in memory. `room` is its
 * shape, or a larger one that leaves gaps. */
static void store_in_order(bl_schedule *schedule, bl_node *node, const bl_shape *room, bool has_order,
                           const int *wanted_order) {
    bl_stage *stage = bl_schedule_new_stage(schedule, BL_STAGE_LOOPS, 0);
    if (stage == NULL)
        return;
    bool combines = (node->op == BL_OP_REDUCE || node->op == BL_OP_SCAN) &&
                    state_of(schedule, node)->layout.buffer == NULL;
    bl_node *source = combines ? node->operands[0] : node;
    bl_inliner inliner;
    bl_inliner_start(&inliner, schedule, stage->body, &source->shape, combines ? node->axes : 0);
    stage->body->is_ordered = combines && node->op == BL_OP_SCAN;
    int value;
    if (!bl_inline_nodes(&inliner, &source, 1, &value))
        return;
    if (bl_loop_body_reduces_across_layouts(stage->body)) {
        store_in_order(schedule, source, &source->shape, false, NULL);
        if (!bl_inline_nodes(&inliner, &source, 1, &value))
            return;
    }
    if (combines) {
        bl_value combined = bl_value_make(node->op, node->dtype, value, BL_NO_VALUE, BL_NO_VALUE);
        combined.combiner = (uint8_t)node->combiner;
        value = bl_loop_body_add(stage->body, combined, NULL);
    }
    int order[BL_MAX_RANK];
    bl_inliner_choose_order(&inliner, order);
    bl_buffer_view layout = new_layout_in(schedule, node->dtype, room, has_order ? wanted_order : order);
    if (layout.buffer == NULL)
        return;
    bl_buffer_view written = {layout.buffer, bl_inliner_by_loop(&inliner, &layout.access)};
    bl_loop_body_store(stage->body, &written, value, BL_NO_VALUE);
    bl_merge_or_append(schedule, stage);
    set_layout(schedule, node, layout);
}

static void store_node(bl_schedule *schedule, bl_node *node, bool must_be_dense) {
    store_in_order(schedule, node, &node->shape, must_be_dense, NULL);
}

/* Known weights are laid out anew ahead of any run, with no stage. */
static bool derive_in_order(bl_schedule *schedule, bl_node *node, const int *order) {
    const bl_node *leaf = node->op == BL_OP_VIEW ? node->operands[0] : node;
    bl_buffer_view layout;
    if (!bl_node_is_known(leaf) || state_of(schedule, node)->is_result ||
        !bl_find_in_memory(schedule, node, false, &layout) || !layout.buffer->is_known)
        return false;
    layout = bl_derive_in_order(schedule, &layout, &node->shape, order);
    if (layout.buffer != NULL)
        set_layout(schedule, node, layout);
    return layout.buffer != NULL;
}

bl_buffer_view bl_copy_in_order(bl_schedule *schedule, bl_node *node, const int *order) {
    if (!derive_in_order(schedule, node, order))
        store_in_order(schedule, node, &node->shape, true, order);
    return state_of(schedule, node)->layout;
}

bl_buffer_view bl_copy_into_rows(bl_schedule *schedule, bl_node *node) {
    bl_algebra *algebra = &schedule->algebra;
    bl_shape room = node->shape;
    const bl_size **length = &room.sizes[room.rank - 1];
    int bytes = bl_dtype_table[node->dtype].bytes;
    if ((*length)->hint % (BL_CONFLICTING_BYTES / bytes) == 0)
        *length = bl_plus(algebra, *length, bl_number(algebra, BL_LINE_BYTES / bytes));
    if (!derive_in_order(schedule, node, NULL))
        store_in_order(schedule, node, &room, true, NULL);
    return state_of(schedule, node)->layout;
}

/* The nearest node under any views. */
static bl_node *under_views(const bl_schedule *schedule, bl_node *node) {
    while (node->op == BL_OP_VIEW && state_of(schedule, node)->layout.buffer == NULL)
        node = node->operands[0];
    return node;
}

/* Stores the view's source rather than the view. The source has its producer's loops, so it fuses more often.
 */
bool bl_place_reshaped(bl_schedule *schedule, bl_node *node, const bl_shape *shape, bool may_widen,
                       bl_buffer_view *layout) {
    if (bl_find_reshaped(schedule, node, shape, may_widen, layout))
        return true;
    bl_node *source = under_views(schedule, node);
    if (source == node || state_of(schedule, source)->layout.buffer != NULL ||
        bl_count_of(&schedule->algebra, &source->shape)->hint >
            bl_count_of(&schedule->algebra, &node->shape)->hint)
        return false;
    store_node(schedule, source, state_of(schedule, source)->wants_dense);
    return bl_find_reshaped(schedule, node, shape, false, layout);
}

bl_buffer_view bl_place_node(bl_schedule *schedule, bl_node *node) {
    bl_buffer_view layout;
    if (bl_place_reshaped(schedule, node, &node->shape, false, &layout))
        return layout;
    store_node(schedule, node, state_of(schedule, node)->wants_dense);
    return state_of(schedule, node)->layout;
}

bl_buffer_view bl_place_densely(bl_schedule *schedule, bl_node *node) {
    const bl_node_state *state = state_of(schedule, node);
    bl_buffer_view layout;
    if (state->dense.buffer != NULL)
        return state->dense;
    if (bl_find_in_memory(schedule, node, false, &layout) &&
        is_row_major(&schedule->algebra, &node->shape, &layout.access))
        return layout;
    if (!derive_in_order(schedule, node, NULL))
        store_node(schedule, node, true);
    return state->dense;
}

static bool is_whole_buffer(bl_schedule *schedule, const bl_node *node, const bl_buffer_view *layout) {
    return layout->buffer != NULL && layout->access.offset == schedule->algebra.zero &&
           layout->buffer->count == bl_count_of(&schedule->algebra, &node->shape);
}

/* Gives the result of an update its strides and its first contents. `order` suits the value written. */
static bl_buffer_view start_from_base(bl_schedule *schedule, bl_node *node, const int *order,
                                      bool must_be_dense) {
    bl_node *base = node->operands[0];
    bl_node *value = node->operands[1];
    bl_buffer_view result =
        new_layout(schedule, node, must_be_dense || value->shape.rank != node->shape.rank ? NULL : order);
    bool covers = node->op == BL_OP_UPDATE && bl_count_of(&schedule->algebra, &value->shape) ==
                                                  bl_count_of(&schedule->algebra, &node->shape);
    if (result.buffer == NULL || covers || base->op == BL_OP_UNDEFINED)
        return result;
    if (base->op == BL_OP_CONSTANT) {
        result.buffer->fill = base;
        return result;
    }
    /* Only a node's own layout is known to visit each element of its buffer once. */
    const bl_node_state *state = state_of(schedule, base);
    bl_buffer_view old =
        must_be_dense || state->layout.buffer == NULL ? bl_place_densely(schedule, base) : state->layout;
    if (state->in_place != NULL) {
        old = (bl_buffer_view){state->in_place, bl_access_in_order(&schedule->algebra, &base->shape, NULL)};
    } else if (!is_whole_buffer(schedule, base, &old)) {
        store_node(schedule, base, true);
        old = state->dense;
    }
    result.buffer->base = old.buffer;
    if (old.buffer != NULL) {
        old.buffer->is_base = true;
        result.buffer->is_extended = old.buffer->is_extended;
        result.access = old.access;
    }
    return result;
}

/* False if the operands must be lowered again. */
static bool add_update(bl_inliner *inliner, bl_node *node, const int *values, bool *must_be_dense,
                       bl_buffer_view *result) {
    bl_schedule *schedule = inliner->schedule;
    int order[BL_MAX_RANK];
    bl_inliner_choose_order(inliner, order);
    *result = start_from_base(schedule, node, order, *must_be_dense);
    bl_access position = bl_inliner_by_loop(inliner, &node->access);
    bl_buffer_view written = {.buffer = result->buffer};
    if (!bl_inliner_compose(inliner, &position, &node->shape, &result->access, &written.access)) {
        *must_be_dense |= !inliner->must_restart;
        return false;
    }
    bl_value store = bl_value_make(node->op, node->dtype, values[0], values[1], BL_NO_VALUE);
    store.combiner = node->op == BL_OP_SCATTER ? (uint8_t)node->combiner : 0;
    bl_loop_body_add(inliner->body, store, &written);
    return true;
}

static void schedule_update(bl_schedule *schedule, bl_node *node) {
    bl_stage *stage = bl_schedule_new_stage(schedule, BL_STAGE_LOOPS, 0);
    if (stage == NULL)
        return;
    bl_loop_body *body = stage->body;
    bl_inliner inliner;
    bl_inliner_start(&inliner, schedule, body, &node->operands[1]->shape, 0);
    body->is_ordered = node->op == BL_OP_SCATTER;
    bool must_be_dense = node->op == BL_OP_SCATTER || state_of(schedule, node)->wants_dense;
    bool is_detached = false;
    int values[] = {BL_NO_VALUE, BL_NO_VALUE};
    while (bl_inline_nodes(&inliner, &node->operands[1], node->operand_count - 1, values)) {
        bl_buffer_view result;
        if (!add_update(&inliner, node, values, &must_be_dense, &result) ||
            bl_algebra_has_failed(&schedule->algebra))
            continue;
        const bl_buffer *base = result.buffer->base;
        if (is_detached || base == NULL ||
            bl_loop_body_may_overwrite(body, bl_loop_body_store_to(body, result.buffer), base)) {
            bl_merge_or_append(schedule, stage);
            set_layout(schedule, node, result);
            if (state_of(schedule, node->operands[0])->in_place != NULL &&
                is_row_major(&schedule->algebra, &node->shape, &result.access))
                state_of(schedule, node)->in_place = result.buffer;
            return;
        }
        /* The value reads what it overwrites. Copying the value is cheaper than copying the base. */
        for (int index = 1; index < node->operand_count; index++)
            store_node(schedule, node->operands[index], false);
        is_detached = true;
    }
}

/* Whether two neighbouring nodes interleave their values in new memory, as the parts of complex numbers lie.
 */
static bool is_interleaving(bl_schedule *schedule, const bl_node *second) {
    bl_algebra *algebra = &schedule->algebra;
    const bl_node *first = second->op == BL_OP_UPDATE ? second->operands[0] : NULL;
    if (first == NULL || first->op != BL_OP_UPDATE || first->id + 1 != second->id ||
        first->operands[0]->op != BL_OP_UNDEFINED || state_of(schedule, first)->uses != 1 ||
        state_of(schedule, second)->uses == 0 || second->operands[1] == first ||
        second->access.offset != bl_plus(algebra, first->access.offset, algebra->one))
        return false;
    const bl_shape *shape = &first->operands[1]->shape, *other = &second->operands[1]->shape;
    bool is_alike = shape->rank == other->rank;
    for (int axis = 0; is_alike && axis < shape->rank; axis++)
        is_alike = shape->sizes[axis] == other->sizes[axis] &&
                   first->access.strides[axis] == second->access.strides[axis] &&
                   bl_exact_quotient(algebra, first->access.strides[axis], bl_number(algebra, 2)) != NULL;
    return is_alike;
}

/* One store of whole vectors takes the place of two that would each skip every other element. */
static void schedule_interleaving(bl_schedule *schedule, bl_node *second) {
    bl_stage *stage = bl_schedule_new_stage(schedule, BL_STAGE_LOOPS, 0);
    bl_buffer_view layout = new_layout(schedule, second, NULL);
    if (stage == NULL || layout.buffer == NULL)
        return;
    bl_node *first = second->operands[0], *parts[] = {first->operands[1], second->operands[1]};
    bl_inliner inliner;
    bl_inliner_start(&inliner, schedule, stage->body, &parts[0]->shape, 0);
    int values[2];
    if (!bl_inline_nodes(&inliner, parts, 2, values))
        return;
    bl_loop_body_add(stage->body,
                     bl_value_make(BL_OP_UPDATE, second->dtype, values[0], values[1], BL_NO_VALUE),
                     &(bl_buffer_view){layout.buffer, bl_inliner_by_loop(&inliner, &first->access)});
    bl_merge_or_append(schedule, stage);
    set_layout(schedule, second, layout);
}

static void schedule_rounding(bl_schedule *schedule, bl_node *node) {
    bl_stage *stage = bl_schedule_new_stage(schedule, BL_STAGE_LOOPS, 0);
    bl_buffer_view layout = new_layout(schedule, node, NULL);
    if (stage == NULL || layout.buffer == NULL)
        return;
    bl_inliner inliner;
    for (int attempt = 0; attempt < 2; attempt++) {
        /* The operand's layout has cut the groups. */
        if (attempt > 0)
            store_node(schedule, node->operands[0], true);
        bl_inliner_start(&inliner, schedule, stage->body, &node->shape, 0);
        int value;
        if (!bl_inline_nodes(&inliner, node->operands, 1, &value))
            return;
        bl_access position = bl_inliner_by_loop(&inliner, &layout.access);
        bl_value rounded = bl_value_make(node->op, node->dtype, value, BL_NO_VALUE, BL_NO_VALUE);
        rounded.constant.integer = node->is_rotated;
        value = bl_loop_body_add(stage->body, rounded, &(bl_buffer_view){NULL, position});
        bl_loop_body_store(stage->body, &(bl_buffer_view){layout.buffer, position}, value, BL_NO_VALUE);
        if (bl_loop_body_group_loop(&schedule->algebra, stage->body) != BL_NO_VALUE)
            break;
    }
    bl_merge_or_append(schedule, stage);
    set_layout(schedule, node, layout);
}

static void schedule_require(bl_schedule *schedule, bl_node *node) {
    bl_stage *stage = bl_schedule_new_stage(schedule, BL_STAGE_LOOPS, 0);
    if (stage == NULL)
        return;
    bl_inliner inliner;
    bl_inliner_start(&inliner, schedule, stage->body, &node->operands[0]->shape, 0);
    int value;
    if (!bl_inline_nodes(&inliner, node->operands, 1, &value))
        return;
    bl_loop_body_add(stage->body, bl_value_make(BL_OP_REQUIRE, BL_BOOL, value, BL_NO_VALUE, BL_NO_VALUE),
                     NULL);
    stage->node = node;
    bl_schedule_append(schedule, stage);
}

static void schedule_host(bl_schedule *schedule, bl_node *node) {
    int result_count = 0;
    for (bl_node *result = node; (result = state_of(schedule, result)->next_result) != NULL;)
        if (result->index >= result_count)
            result_count = result->index + 1;
    bl_stage *stage = bl_schedule_new_stage(schedule, BL_STAGE_HOST, node->operand_count + result_count);
    if (stage == NULL)
        return;
    stage->node = node;
    stage->read_count = node->operand_count;
    for (int index = 0; index < node->operand_count; index++)
        stage->operands[index] = bl_place_densely(schedule, node->operands[index]);
    for (bl_node *result = node; (result = state_of(schedule, result)->next_result) != NULL;) {
        bl_buffer_view *shared = &stage->operands[node->operand_count + result->index];
        if (shared->buffer == NULL)
            *shared = new_layout(schedule, result, NULL);
        set_layout(
            schedule, result,
            (bl_buffer_view){shared->buffer, bl_access_in_order(&schedule->algebra, &result->shape, NULL)});
    }
    bl_schedule_append(schedule, stage);
}

static void schedule_leaf(bl_schedule *schedule, const bl_node *node) {
    const bl_enclosure *enclosure = node->op == BL_OP_INPUT ? schedule->enclosure : NULL;
    const bl_buffer_view *operand = enclosure != NULL ? &enclosure->operands.items[node->index] : NULL;
    if (operand != NULL && bl_is_read_directly(enclosure->node, node->index, operand)) {
        set_layout(schedule, node, *operand);
        return;
    }
    bl_buffer_view layout = new_layout(schedule, node, NULL);
    if (layout.buffer == NULL)
        return;
    layout.buffer->is_known = bl_node_is_known(node);
    if (node->op == BL_OP_INPUT) {
        layout.buffer->place = BL_PLACE_INPUT;
        layout.buffer->index = node->index;
        layout.buffer->is_extended = node->is_extended;
        state_of(schedule, node)->in_place = layout.buffer;
    } else {
        layout.buffer->place = BL_PLACE_CONSTANT;
        layout.buffer->data = node->data;
    }
    set_layout(schedule, node, layout);
}

/* Leaves the node to be computed in line, unless that would repeat work or read overwritten memory. */
static void consider_inlining(bl_schedule *schedule, bl_node *node) {
    bl_node_state *state = state_of(schedule, node);
    state->value_count = 1;
    state->access_count = node->op == BL_OP_GATHER || node->op == BL_OP_IOTA || node->op == BL_OP_SIZE;
    state->cost = bl_op_cost(node->op, node->dtype);
    int expiry = INT_MAX;
    for (int index = 0; index < node->operand_count; index++) {
        const bl_node_state *operand = state_of(schedule, node->operands[index]);
        bool is_stored = operand->layout.buffer != NULL;
        state->value_count += is_stored ? 1 : operand->value_count;
        state->access_count += is_stored ? 1 : operand->access_count;
        state->cost += is_stored ? 1 : operand->cost;
        if (operand->expiry < expiry && operand->expiry > node->id)
            expiry = operand->expiry;
    }
    bool is_shared = node->op != BL_OP_VIEW && (state->uses > 1 || state->is_repeated);
    bool is_too_large = state->value_count > MOST_INLINE_VALUES || state->access_count > MOST_INLINE_ACCESSES;
    bool is_costly = state->cost > MOST_REPEATED_COST || (state->access_count > 1 && !state->is_repeated);
    /* Checking and scaling indices costs little beside the gather or scatter, and is not worth a kernel. */
    if (node->dtype == BL_INT64 || (node->dtype == BL_BOOL && !state->is_repeated))
        is_costly &= state->cost > MOST_REPEATED_INDEX_COST;
    /* It would take as much memory as the scores, or those of one head. */
    if (state->score_uses == state->uses)
        is_costly = state->is_repeated && state->cost > MOST_REPEATED_SCORE_COST;
    /* A total over the results of many loops would otherwise hold them all until the last has run. */
    bool holds_terms = node->op == BL_OP_ADD && bl_dtype_is_float(node->dtype) && state->outlives_loop &&
                       state->access_count > 1 && state->score_uses == 0;
    if (is_too_large || holds_terms || (is_shared && is_costly) || state->last_user > expiry)
        store_node(schedule, node, state->wants_dense);
    else if (expiry < state->expiry)
        state->expiry = expiry;
}

static void visit(bl_schedule *schedule, bl_node *node) {
    bl_node_state *state = state_of(schedule, node);
    if (state->is_visited || (state->uses == 0 && !(bl_op_table[node->op].flags & BL_HAS_EFFECT)))
        return;
    state->is_visited = true;
    switch (node->op) {
    case BL_OP_INPUT:
    case BL_OP_DATA:
        schedule_leaf(schedule, node);
        break;
    case BL_OP_REDUCE:
    case BL_OP_SCAN:
        store_node(schedule, node, state->wants_dense);
        break;
    case BL_OP_UPDATE:
        if (is_interleaving(schedule, node))
            schedule_interleaving(schedule, node);
        else if ((size_t)node->id + 1 == schedule->graph->nodes.count ||
                 !is_interleaving(schedule, schedule->graph->nodes.items[node->id + 1]))
            schedule_update(schedule, node);
        break;
    case BL_OP_MASKED_UPDATE:
    case BL_OP_SCATTER:
        schedule_update(schedule, node);
        break;
    case BL_OP_ROUND_GROUPS:
        schedule_rounding(schedule, node);
        break;
    case BL_OP_SORT:
        bl_schedule_sort(schedule, node);
        break;
    case BL_OP_FOURIER:
        bl_schedule_fourier(schedule, node);
        break;
    case BL_OP_RAGGED_MATMUL:
    case BL_OP_QUANTIZED_MATMUL:
    case BL_OP_MATMUL:
    case BL_OP_DEQUANTIZING_MATMUL:
    case BL_OP_CONVOLUTION:
    case BL_OP_ATTENTION:
        schedule->schedule_contraction(schedule, node);
        break;
    case BL_OP_REQUIRE:
        schedule_require(schedule, node);
        break;
    case BL_OP_HOST:
        schedule_host(schedule, node);
        break;
    case BL_OP_LOOP:
    case BL_OP_BRANCH:
        schedule->schedule_control(schedule, node);
        break;
    case BL_OP_SCORES:
        state->value_count = 1;
        break;
    case BL_OP_RESULT:
        break;
    default:
        consider_inlining(schedule, node);
    }
}

/* Whether all that the node needs is a little work that overwrites nothing. */
static bool is_hoistable(const bl_schedule *schedule, const bl_node *node, int *budget) {
    if (state_of(schedule, node)->is_visited)
        return true;
    if (--*budget < 0 || bl_op_writes(node->op) || node->op == BL_OP_HOST || bl_op_is_control(node->op))
        return false;
    for (int index = 0; index < node->operand_count; index++)
        if (!is_hoistable(schedule, node->operands[index], budget))
            return false;
    return true;
}

static void visit_with_operands(bl_schedule *schedule, bl_node *node) {
    for (int index = 0; !state_of(schedule, node)->is_visited && index < node->operand_count; index++)
        visit_with_operands(schedule, node->operands[index]);
    if (!bl_algebra_has_failed(&schedule->algebra))
        visit(schedule, node);
}

/* A requirement that is tested before any input is written needs no undo log. Effects keep their order. */
static void hoist_requirements(bl_schedule *schedule) {
    const bl_graph *graph = schedule->graph;
    for (size_t index = 0; index < graph->nodes.count; index++) {
        bl_node *node = graph->nodes.items[index];
        int budget = MOST_HOISTED_NODES;
        if (!(bl_op_table[node->op].flags & BL_HAS_EFFECT))
            continue;
        if (!is_hoistable(schedule, node, &budget))
            return;
        visit_with_operands(schedule, node);
    }
}

static bl_buffer_view place_write_back(bl_schedule *schedule, bl_node *node) {
    const bl_node_state *state = state_of(schedule, node);
    if (state->in_place != NULL && state->in_place->producer != NULL)
        return (bl_buffer_view){state->in_place, bl_access_in_order(&schedule->algebra, &node->shape, NULL)};
    bl_buffer_view layout = bl_place_densely(schedule, node);
    if (layout.buffer == NULL || layout.buffer->producer != NULL)
        return layout;
    store_node(schedule, node, true);
    return state->dense;
}

void bl_schedule_graph(bl_schedule *schedule,
                       void (*schedule_contraction)(bl_schedule *schedule, bl_node *node)) {
    schedule->schedule_contraction = schedule_contraction;
    const bl_graph *graph = schedule->graph;
    size_t output_count = graph->outputs.count;
    schedule->nodes = bl_schedule_allocate(schedule, graph->nodes.count * sizeof *schedule->nodes);
    schedule->results =
        bl_schedule_allocate(schedule, (output_count + graph->write_backs.count) * sizeof(bl_buffer_view));
    if (bl_algebra_has_failed(&schedule->algebra))
        return;
    find_uses(schedule);
    if (graph->write_backs.count > 0)
        hoist_requirements(schedule);
    for (size_t index = 0; index < graph->nodes.count && !bl_algebra_has_failed(&schedule->algebra);
         index++) {
        bl_node *node = graph->nodes.items[index];
        visit(schedule, node);
        /* A result is stored at once, while what it reads is still in the cache and not yet overwritten. */
        if (schedule->nodes[index].is_result)
            bl_place_densely(schedule, node);
    }
    for (size_t index = 0; index < output_count; index++)
        schedule->results[index] = bl_place_densely(schedule, graph->outputs.items[index]);
    for (size_t index = 0; index < graph->write_backs.count; index++)
        schedule->results[output_count + index] =
            place_write_back(schedule, graph->write_backs.items[index].value);
}
