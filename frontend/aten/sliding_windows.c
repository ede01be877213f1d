#include "frontend/aten/sliding_windows.h"

#include "frontend/aten/builders.h"

bool bl_count_windows(bl_lowering *call, bl_sliding *sliding, const bl_shape *image, bool ceiling) {
    if (!expect(call, image->rank >= sliding->rank && image->rank + sliding->rank <= BL_MAX_RANK))
        return false;
    for (int axis = 0; axis < sliding->rank; axis++) {
        const bl_size *size = image->sizes[image->rank - sliding->rank + axis];
        const bl_size *stride = constant_size(call, sliding->window.strides[axis]);
        int64_t padding = sliding->window.padding[axis];
        const bl_size *slack =
            plus(call, size, constant_size(call, 2 * padding - bl_sliding_reach(sliding, axis) - 1));
        const bl_size *last =
            ceiling ? ceiling_quotient(call, slack, stride) : floor_quotient(call, slack, stride);
        /* No window starts in the padding at the end. */
        if (ceiling &&
            !size_less(call, times(call, last, stride), plus(call, size, constant_size(call, padding))))
            last = minus(call, last, constant_size(call, 1));
        expect(call, padding >= 0 && !size_is(call, size, 0) && !is_negative(call, ceiling ? last : slack));
        sliding->counts[axis] = plus(call, last, constant_size(call, 1));
    }
    return !bl_has_failed(call);
}

/* The windows, as a view of the padded image. */
typedef struct window_view {
    const bl_size *before[BL_MAX_RANK], *after[BL_MAX_RANK];
    bl_shape padded, windows;
    bl_access access;
} window_view;

static window_view window_view_of(bl_lowering *call, const bl_sliding *sliding, const bl_shape *image) {
    int leading = image->rank - sliding->rank;
    window_view result = {.padded = *image, .windows = *image};
    for (int axis = 0; axis < sliding->rank; axis++) {
        const bl_size *size = image->sizes[leading + axis];
        const bl_size *padding = constant_size(call, sliding->window.padding[axis]);
        const bl_size *stride = constant_size(call, sliding->window.strides[axis]);
        const bl_size *last = times(call, minus(call, sliding->counts[axis], constant_size(call, 1)), stride);
        const bl_size *overhang =
            minus(call, plus(call, last, constant_size(call, bl_sliding_reach(sliding, axis) + 1)),
                  plus(call, size, padding));
        result.before[leading + axis] = padding;
        result.after[leading + axis] = size_less(call, padding, overhang) ? overhang : padding;
        result.padded.sizes[leading + axis] =
            plus(call, plus(call, size, padding), result.after[leading + axis]);
    }
    result.access = bl_access_dense(call->shapes, &result.padded);
    for (int axis = 0; axis < sliding->rank; axis++) {
        const bl_size *step = result.access.strides[leading + axis];
        result.windows.sizes[leading + axis] = constant_size(call, sliding->kernel[axis]);
        result.access.strides[leading + axis] =
            times(call, step, constant_size(call, sliding->window.dilations[axis]));
        bl_insert_axis(call, &result.windows, &result.access, result.windows.rank, sliding->counts[axis],
                       times(call, step, constant_size(call, sliding->window.strides[axis])));
    }
    return result;
}

bl_node *bl_unfold_windows(bl_lowering *call, const bl_sliding *sliding, bl_node *image, bl_node *fill) {
    if (image == NULL)
        return NULL;
    window_view view = window_view_of(call, sliding, &image->shape);
    return bl_graph_view(call->graph, bl_pad(call, image, view.before, view.after, fill), &view.windows,
                         &view.access);
}

bl_node *bl_fold_by_taps(bl_lowering *call, const bl_sliding *sliding, bl_node *windows,
                         const bl_shape *image) {
    window_view view = window_view_of(call, sliding, image);
    int rank = sliding->rank, order[BL_MAX_RANK] = {0, 1 + rank};
    bl_shape stored = view.padded, places = view.padded;
    stored.sizes[1 + rank] = places.sizes[1 + rank] = image->sizes[1];
    int64_t taps = 1;
    for (int axis = 0; axis < rank; axis++) {
        order[2 + axis] = 1 + axis;
        stored.sizes[1 + axis] = view.padded.sizes[2 + axis];
        places.sizes[1 + axis] = sliding->counts[axis];
        taps *= sliding->kernel[axis];
    }
    bl_shape by_tap = places;
    by_tap.sizes[by_tap.rank++] = constant_size(call, taps);
    windows = reshape(call, windows, &by_tap);
    bl_node *result = filled(call, dtype_of(windows), &stored, 0);
    for (int64_t tap = 0; tap < taps && !bl_has_failed(call); tap++) {
        bl_access access = bl_access_dense(call->shapes, &stored);
        int64_t rest = tap;
        for (int axis = rank - 1; axis >= 0; rest /= sliding->kernel[axis--]) {
            const bl_size **stride = &access.strides[1 + axis];
            int64_t first = rest % sliding->kernel[axis] * sliding->window.dilations[axis];
            access.offset = plus(call, access.offset, times(call, *stride, constant_size(call, first)));
            *stride = times(call, *stride, constant_size(call, sliding->window.strides[axis]));
        }
        bl_node *share = narrow(call, windows, 2 + rank, constant_size(call, tap), constant_size(call, 1));
        bl_node *total =
            add(call, bl_graph_view(call->graph, result, &places, &access), reshape(call, share, &places));
        result = bl_graph_update(call->graph, result, total, &access);
    }
    result = bl_graph_permute(call->graph, result, order);
    for (int axis = 2; axis < image->rank; axis++)
        result = narrow(call, result, axis, view.before[axis], image->sizes[axis]);
    return result;
}

bl_node *bl_fold_windows(bl_lowering *call, const bl_sliding *sliding, bl_node *windows,
                         const bl_shape *image) {
    window_view view = window_view_of(call, sliding, image);
    bl_node *zeros = filled(call, dtype_of(windows), &view.padded, 0);
    windows = broadcast(call, windows, &view.windows);
    bool overlaps = false;
    for (int axis = 0; axis < sliding->rank; axis++)
        overlaps = overlaps || bl_sliding_reach(sliding, axis) >= sliding->window.strides[axis];
    bl_node *result =
        overlaps ? bl_graph_scatter(call->graph, zeros, windows, filled(call, BL_INT64, &view.windows, 0),
                                    &view.access, BL_OP_ADD)
                 : bl_graph_update(call->graph, zeros, windows, &view.access);
    for (int axis = image->rank - sliding->rank; axis < image->rank; axis++)
        result = narrow(call, result, axis, view.before[axis], image->sizes[axis]);
    return result;
}
