#include "codegen/gemm/filters.h"

#include <stdlib.h>

#include "codegen/gemm/blocking.h"
#include "codegen/gemm/convolution.h"
#include "codegen/gemm/stages.h"
#include "codegen/loops/fuse.h"

enum { GROUP_AXIS, FILTER_AXIS, CHANNEL_AXIS };

typedef struct placement {
    bl_schedule *schedule;
    bl_stage *stage;
    bl_node *filters;
    int64_t groups;
    int kr;
    bl_buffer_view source; /* By group. */
    bl_loop_group columns; /* Of one matrix. Like the source's, its strides count elements. */
} placement;

static bl_buffer_view split_into_groups(bl_algebra *algebra, bl_buffer_view layout, const bl_shape *shape,
                                        int64_t groups) {
    if (layout.buffer == NULL)
        return layout;
    const bl_size **strides = layout.access.strides;
    for (int axis = shape->rank; axis > 0; axis--)
        strides[axis] = strides[axis - 1];
    strides[GROUP_AXIS] = bl_times(algebra, strides[0], bl_blocks_of(algebra, shape->sizes[0], groups));
    return layout;
}

bl_buffer_view bl_place_filters_by_group(bl_schedule *schedule, bl_node *filters, int64_t groups,
                                         bool may_widen) {
    bl_algebra *algebra = &schedule->algebra;
    const bl_shape *shape = &filters->shape;
    bl_shape split = {shape->rank + 1,
                      {bl_number(algebra, groups), bl_blocks_of(algebra, shape->sizes[0], groups)}};
    for (int axis = 1; axis < shape->rank; axis++)
        split.sizes[axis + 1] = shape->sizes[axis];
    bl_buffer_view layout;
    if (groups > 1 && filters->op == BL_OP_VIEW && bl_size_is_constant(shape->sizes[0]) &&
        !bl_find_in_memory(schedule, filters, may_widen, &layout) &&
        bl_place_reshaped(schedule, filters, &split, may_widen, &layout) && !layout.buffer->is_known)
        return layout;
    return split_into_groups(algebra, bl_place_gemm_operand(schedule, filters, may_widen), shape, groups);
}

static void take_source(placement *state, bl_buffer_view source) {
    bl_algebra *algebra = &state->schedule->algebra;
    int64_t groups = state->groups;
    state->source = source;
    state->columns = (bl_loop_group){0};
    if (source.buffer == NULL)
        return;
    if (state->stage->kind == BL_STAGE_DEPTHWISE)
        bl_add_gemm_loop(algebra, &state->columns, bl_number(algebra, groups),
                         source.access.strides[GROUP_AXIS]);
    bl_add_gemm_loop(algebra, &state->columns, bl_blocks_of(algebra, state->filters->shape.sizes[0], groups),
                     source.access.strides[FILTER_AXIS]);
}

static const bl_size *in_steps(const placement *state, const bl_size *stride) {
    bl_algebra *algebra = &state->schedule->algebra;
    return bl_exact_quotient(algebra, stride, bl_number(algebra, state->kr));
}

/* The stride between columns, in steps. NULL if they are not evenly spaced. */
static const bl_size *column_stride(const placement *state) {
    if (state->columns.loops.rank > 1)
        return NULL;
    return in_steps(state, state->columns.loops.rank == 1 ? state->columns.strides[0]
                                                          : state->source.access.strides[FILTER_AXIS]);
}

/* False if a stride is missing. */
static bool set_matrices(const placement *state, const bl_size *k_stride, const bl_size *n_stride) {
    const bl_size *batch_stride = state->stage->batch.sizes[0] == state->schedule->algebra.one
                                      ? state->schedule->algebra.zero
                                      : in_steps(state, state->source.access.strides[GROUP_AXIS]);
    state->stage->operands[BL_RIGHT] = (bl_buffer_view){
        state->source.buffer, {state->source.access.offset, {batch_stride, k_stride, n_stride}}};
    return batch_stride != NULL && k_stride != NULL && n_stride != NULL;
}

/* An indirection table has its taps in the order of the axes, and the channels are all before or all after
 * them. Returns false if the stage's order is neither. */
static bool note_tap_order(bl_stage *stage, const bl_shape *filters) {
    int last = 0;
    bool has_channels = false, has_taps_before = false, has_taps_after = false;
    for (int index = 0; index < filters->rank - 1; index++) {
        int axis = stage->filter_order[index];
        if (bl_size_is(filters->sizes[axis], 1))
            continue;
        if (axis > 1 && axis < last)
            return false;
        has_channels |= axis == 1;
        has_taps_before |= axis > 1 && !has_channels;
        has_taps_after |= axis > 1 && has_channels;
        last = axis > 1 ? axis : last;
    }
    stage->has_taps_first = has_channels && has_taps_before;
    return !(has_taps_before && has_taps_after);
}

/* If the axes of one filter have no gaps, the depth takes them as they lie. A step's channels lie together.
 */
static bool try_even_spacing(const placement *state) {
    bl_algebra *algebra = &state->schedule->algebra;
    const bl_shape *shape = &state->filters->shape;
    const bl_size *const *strides = state->source.access.strides + FILTER_AXIS;
    int *order = state->stage->filter_order;
    bl_order_by_stride(strides + 1, shape->rank - 1, order);
    bl_loop_group joined = {0};
    for (int index = 0; index < shape->rank - 1; index++) {
        order[index]++;
        bl_add_gemm_loop(algebra, &joined, shape->sizes[order[index]], strides[order[index]]);
    }
    return joined.loops.rank <= 1 && (state->kr == 1 || strides[1] == algebra->one) &&
           (!state->stage->is_indirect || note_tap_order(state->stage, shape)) &&
           set_matrices(state, joined.loops.rank == 1 ? joined.strides[0] : algebra->one,
                        column_stride(state));
}

static void order_by_channel(const placement *state) {
    for (int axis = 1; axis < state->filters->shape.rank; axis++)
        state->stage->filter_order[axis - 1] = axis;
    state->stage->has_taps_first = false;
    state->stage->channel_stride = state->source.access.strides[CHANNEL_AXIS];
}

static bool list_tap_places(const bl_shape *shape, const bl_size *const *strides, bl_tap_places *places) {
    *places = (bl_tap_places){.count = 1};
    for (int axis = shape->rank - 1; axis > 1; axis--) {
        const bl_size *stride = strides[axis];
        int count = places->count;
        if (!bl_size_is_constant(stride) || !bl_size_is_constant(shape->sizes[axis]) ||
            shape->sizes[axis]->value == 0 || shape->sizes[axis]->value > BL_MOST_LISTED_TAPS / count ||
            llabs(stride->value) > INT16_MAX / BL_MAX_SPATIAL_RANK / shape->sizes[axis]->value)
            return false;
        for (; places->count < count * shape->sizes[axis]->value; places->count++)
            places->offsets[places->count] =
                (int16_t)(places->offsets[places->count - count] + stride->value);
    }
    return true;
}

static bool try_listed_taps(const placement *state) {
    bl_algebra *algebra = &state->schedule->algebra;
    const bl_shape *shape = &state->filters->shape;
    const bl_size *const *strides = state->source.access.strides + FILTER_AXIS;
    bl_tap_places *places = bl_schedule_allocate(state->schedule, sizeof *places);
    if (places == NULL || state->stage->kind == BL_STAGE_DEPTHWISE || column_stride(state) == algebra->one ||
        !list_tap_places(shape, strides, places) ||
        !set_matrices(state, bl_exact_quotient(algebra, strides[1], bl_number(algebra, places->count)),
                      column_stride(state)))
        return false;
    order_by_channel(state);
    state->stage->tap_places = places;
    return true;
}

/* The tables hold every offset within a matrix, so B's own strides are zero. */
static bool try_gathering(const placement *state) {
    bl_algebra *algebra = &state->schedule->algebra;
    const bl_shape *shape = &state->filters->shape;
    const bl_size *const *strides = state->source.access.strides + FILTER_AXIS;
    bl_gathering *gathering = bl_schedule_allocate(state->schedule, sizeof *gathering);
    if (gathering == NULL || !set_matrices(state, algebra->zero, algebra->zero))
        return false;
    *gathering = (bl_gathering){.columns = state->columns};
    for (int axis = 1; axis < shape->rank; axis++) {
        int step = axis == 1 ? state->kr : 1;
        bl_add_gemm_loop(algebra, &gathering->depth, bl_blocks_of(algebra, shape->sizes[axis], step),
                         bl_scaled(algebra, strides[axis], step));
    }
    order_by_channel(state);
    state->stage->gathering = gathering;
    return true;
}

/* Steps want [filter][window][channels]. A derivative's filters have their first two axes exchanged, and the
 * copy reads those as they lie. */
static bl_buffer_view copy_evenly(const placement *state) {
    const bl_size *const *strides = state->source.access.strides;
    int rank = state->filters->shape.rank, order[BL_MAX_RANK];
    if (state->kr > 1) {
        bl_order_channels_last(rank, order);
    } else if (state->filters->op == BL_OP_VIEW && strides[FILTER_AXIS]->hint < strides[CHANNEL_AXIS]->hint) {
        for (int axis = 0; axis < rank; axis++)
            order[axis] = (axis + 1) % rank;
    } else {
        return bl_place_densely(state->schedule, state->filters);
    }
    return bl_copy_in_order(state->schedule, state->filters, order);
}

void bl_place_filters(bl_schedule *schedule, bl_stage *stage, bl_node *node) {
    bl_algebra *algebra = &schedule->algebra;
    int64_t groups = node->window.groups;
    placement state = {schedule, stage, node->operands[1], groups,
                       .kr = stage->format != NULL ? stage->format->kr : 1};
    if (state.kr > 1)
        state.filters = state.filters->operands[0];
    stage->batch = (bl_shape){1, {bl_number(algebra, stage->kind == BL_STAGE_DEPTHWISE ? 1 : groups)}};
    take_source(&state, bl_place_filters_by_group(schedule, state.filters, groups, state.kr == 1));
    if (bl_algebra_has_failed(algebra) || try_even_spacing(&state))
        return;
    /* The "filters" of a filter gradient are as large as the image. A copy turns those a vector at a time. */
    if (!state.source.buffer->is_known &&
        (try_listed_taps(&state) || (bl_slides_a_window(algebra->shapes, node) && try_gathering(&state))))
        return;
    take_source(&state, split_into_groups(algebra, copy_evenly(&state), &state.filters->shape, groups));
    bl_algebra_expect(algebra, !bl_algebra_has_failed(algebra) && try_even_spacing(&state));
}
