/* A band is the part of an image that one block of a convolution's results reads. A thread packs it into its
 * scratch just before use, with zeros where it passes the image's edge, so no padded image is ever stored.
 *
 * It lies as [channel][planes...][images][spatial...]. Along an axis, tap t of result i is in plane
 * t % period, at t / period * shift + i * advance. For 3 taps with a stride of 2:
 *
 *     as the pixels lie      0 1 2 3 4 5 6                   a period of 1, and an advance of 2
 *     a plane a phase        0 2 4 6    1 3 5 7              neighbouring results read neighbours
 *     a plane a tap          0 2 4      1 3 5      2 4 6     the same, with nothing between the lines
 *
 * Axis 0 is the batch, which has one tap. */
#ifndef BL_CODEGEN_GEMM_BAND_H
#define BL_CODEGEN_GEMM_BAND_H

#include "codegen/loops/planner.h"

typedef struct bl_band_request {
    int64_t most_results,
        fewest_results; /* In a block. It shrinks from one to the other until the band fits. */
    int64_t channels, most_bytes;
    /* Then a block is a rectangle of one plane, and each axis advances by one. Otherwise its results follow
     * one another. */
    bool has_pixel_lanes;
} bl_band_request;

/* Strides count elements. */
typedef struct bl_band_axis {
    int64_t taps, period, shift, advance;
    int64_t step;                  /* From one element to the next, in pixels of the image. */
    const bl_size *block, *length; /* The results of a whole block, and the elements that they read. */
    const bl_size *block_count, *stride, *plane_stride;
} bl_band_axis;

typedef struct bl_band_layout {
    int rank;
    bl_band_axis axes[BL_BAND_AXES];
    const bl_size *block_count;
    const bl_size *channel_stride; /* It leaves room to read a register tile past the last element. */
} bl_band_layout;

bl_band_layout bl_lay_out_band(bl_algebra *algebra, const bl_node *node, bl_band_request request);
/* Whether the packer takes an image that lies so. */
bool bl_can_pack_band(const bl_target *target, const bl_buffer_view *image, const bl_shape *shape,
                      bl_dtype dtype);
/* Whether it has to turn the stage's image, which it does for a vector of channels at a time. */
bool bl_band_is_turned(const bl_stage *stage);
/* Sets aside a band of `channels`, and plans its packer. That takes `all_channels` so many at a time. */
bl_band bl_plan_band(bl_planner *planner, const bl_stage *stage, const bl_band_layout *layout,
                     int64_t channels, int64_t all_channels);

#endif
