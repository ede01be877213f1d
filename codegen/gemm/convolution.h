/* The ways to compute a convolution. */
#ifndef BL_CODEGEN_GEMM_CONVOLUTION_H
#define BL_CODEGEN_GEMM_CONVOLUTION_H

#include "codegen/kernel.h"
#include "codegen/loops/algebra.h"

enum { BL_FEWEST_TILED_FILTERS = 4 };

typedef enum bl_convolution_method {
    BL_CONVOLVE_IN_PLACE, /* A GEMM that reads the windows where they lie. All the others pad as they read. */
    BL_CONVOLVE_IN_BANDS, /* The same, from codegen/gemm/band.h. */
    BL_CONVOLVE_PLANAR,   /* codegen/gemm/planar.h */
    /* These read an image whose channels lie last, through a table. */
    BL_CONVOLVE_INDIRECTLY,
    BL_CONVOLVE_BY_WINOGRAD,
    BL_CONVOLVE_DEPTHWISE,
} bl_convolution_method;

/* Otherwise it is a plain product of views: one pixel of filters, or a gradient of filters, whose window is
 * most of the image. */
bool bl_slides_a_window(bl_shapes *shapes, const bl_node *node);
/* Whether many register tiles would multiply a tap by nothing but padding, as under a wide dilation. */
bool bl_gains_from_skipping_padding(const bl_node *node);
/* `is_planar` says that the image is dense along its last axis, and `has_steps` that a format with several
 * channels in a step suits. Only some GEMMs can use that. */
bl_convolution_method bl_choose_convolution_method(bl_algebra *algebra, const bl_node *node, int lanes,
                                                   bool is_planar, bool has_steps);

#endif
