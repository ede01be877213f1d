/* Windows that slide over the last axes of a value, for convolution and pooling. */
#ifndef BL_FRONTEND_ATEN_SLIDING_WINDOWS_H
#define BL_FRONTEND_ATEN_SLIDING_WINDOWS_H

#include "frontend/aten/rule.h"

typedef struct bl_sliding {
    int rank; /* How many axes it slides over. */
    int64_t kernel[BL_MAX_SPATIAL_RANK];
    bl_window window;
    const bl_size *counts[BL_MAX_SPATIAL_RANK]; /* The number of window positions along each. */
} bl_sliding;

/* How far the last element of a window lies from the first. */
static inline int64_t bl_sliding_reach(const bl_sliding *sliding, int axis) {
    return (sliding->kernel[axis] - 1) * sliding->window.dilations[axis];
}

/* Sets `counts` for an image of this shape. With `ceiling`, the last window may hang over the end. Declines
 * and returns false if no window fits. */
bool bl_count_windows(bl_lowering *call, bl_sliding *sliding, const bl_shape *image, bool ceiling);
/* From [leading..., spatial...] to [leading..., kernel..., counts...], with `fill` outside the image. */
bl_node *bl_unfold_windows(bl_lowering *call, const bl_sliding *sliding, bl_node *image, bl_node *fill);
/* The reverse, which sums where windows overlap. `windows` need only broadcast over the kernel's axes. */
bl_node *bl_fold_windows(bl_lowering *call, const bl_sliding *sliding, bl_node *windows,
                         const bl_shape *image);
/* The same from windows that lie as [batch, counts..., channels, kernel...]. It takes a kernel for each tap,
 * whose vectors are channels. */
bl_node *bl_fold_by_taps(bl_lowering *call, const bl_sliding *sliding, bl_node *windows,
                         const bl_shape *image);

#endif
