/* The ways to compute a convolution. */
#ifndef BL_CODEGEN_GEMM_CONVOLUTION_H
#define BL_CODEGEN_GEMM_CONVOLUTION_H

#include "ir/graph/graph.h"

typedef enum bl_convolution_method {
    BL_CONVOLVE_BY_LOOPS, /* Too few filters in a group for a register tile: a plain sum of products. */
    BL_CONVOLVE_BY_GEMM, /* A GEMM that reads the windows where they lie, in an image that is padded first. */
    /* These read an image whose channels lie last, and pad it as they read. */
    BL_CONVOLVE_INDIRECTLY,
    BL_CONVOLVE_BY_WINOGRAD,
    BL_CONVOLVE_DEPTHWISE,
} bl_convolution_method;

static inline bool bl_pads_as_it_reads(bl_convolution_method method) {
    return method >= BL_CONVOLVE_INDIRECTLY;
}

/* It depends on neither the padding nor the image's size, so expanding the node does not change it. */
bl_convolution_method bl_choose_convolution_method(const bl_node *node);

#endif
