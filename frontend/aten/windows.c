#include "frontend/aten/windows.h"

#include "frontend/aten/builders.h"

bool bl_count_windows(bl_lowering *call, bl_sliding *sliding, const bl_shape *image, bool ceiling) {
    if (!expect(call, image->rank >= sliding->rank && image->rank + sliding->rank <= BL_MAX_RANK))
        return false;
    for (int axis = 0; axis < sliding->rank; axis++) {
        const bl_size *size = image->sizes[image->rank - sliding->rank + axis];
        const bl_size *stride = fixed(call, sliding->window.strides[axis]);
        int64_t padding = sliding->window.padding[axis];
        const bl_size *slack =
            plus(call, size, fixed(call, 2 * padding - bl_sliding_reach(sliding, axis) - 1));
        const bl_size *last = ceiling ? over_rounding_up(call, slack, stride) : over(call, slack, stride);
        /* No window starts in the padding at the end. */
        if (ceiling && !below(call, times(call, last, stride), plus(call, size, fixed(call, padding))))
            last = minus(call, last, fixed(call, 1));
        expect(call, padding >= 0 && !size_is(call, size, 0) && !is_negative(call, ceiling ? last : slack));
        sliding->counts[axis] = plus(call, last, fixed(call, 1));
    }
    return !bl_has_failed(call);
}

/* The windows, as a view of the padded image. */
typedef struct frame {
    const bl_size *before[BL_MAX_RANK], *after[BL_MAX_RANK];
    bl_shape padded, windows;
    bl_access access;
} frame;

static frame frame_of(bl_lowering *call, const bl_sliding *sliding, const bl_shape *image) {
    int leading = image->rank - sliding->rank;
    frame result = {.padded = *image, .windows = *image};
    for (int axis = 0; axis < sliding->rank; axis++) {
        const bl_size *size = image->sizes[leading + axis];
        const bl_size *padding = fixed(call, sliding->window.padding[axis]);
        const bl_size *stride = fixed(call, sliding->window.strides[axis]);
        const bl_size *last = times(call, minus(call, sliding->counts[axis], fixed(call, 1)), stride);
        const bl_size *overhang =
            minus(call, plus(call, last, fixed(call, bl_sliding_reach(sliding, axis) + 1)),
                  plus(call, size, padding));
        result.before[leading + axis] = padding;
        result.after[leading + axis] = below(call, padding, overhang) ? overhang : padding;
        result.padded.sizes[leading + axis] =
            plus(call, plus(call, size, padding), result.after[leading + axis]);
    }
    result.access = bl_access_dense(call->shapes, &result.padded);
    for (int axis = 0; axis < sliding->rank; axis++) {
        const bl_size *step = result.access.strides[leading + axis];
        result.windows.sizes[leading + axis] = fixed(call, sliding->kernel[axis]);
        result.access.strides[leading + axis] =
            times(call, step, fixed(call, sliding->window.dilations[axis]));
        bl_insert_axis(call, &result.windows, &result.access, result.windows.rank, sliding->counts[axis],
                       times(call, step, fixed(call, sliding->window.strides[axis])));
    }
    return result;
}

bl_node *bl_unfold_windows(bl_lowering *call, const bl_sliding *sliding, bl_node *image, bl_node *fill) {
    if (image == NULL)
        return NULL;
    frame view = frame_of(call, sliding, &image->shape);
    return bl_graph_view(call->graph, bl_pad(call, image, view.before, view.after, fill), &view.windows,
                         &view.access);
}

bl_node *bl_fold_windows(bl_lowering *call, const bl_sliding *sliding, bl_node *windows,
                         const bl_shape *image) {
    frame view = frame_of(call, sliding, image);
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
