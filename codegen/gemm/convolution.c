#include "codegen/gemm/convolution.h"

#include "codegen/gemm/winograd.h"

enum {
    FEWEST_TILED_FILTERS = 4,
    MANY_CHANNELS = 32, /* With these, even a tile that is mostly empty beats plain loops. */
    FEWEST_DEPTHWISE_FILTERS = 8,
    MOST_DEPTHWISE_GROUP_CHANNELS = 8,
    MOST_DEPTHWISE_GROUP_FILTERS = 32,
    MOST_CHANNELS_PER_FILTER = 4,
    /* The microkernel takes the channels of one tap at a time, and a panel holds at least 16 of every tap. */
    FEWEST_INDIRECT_CHANNELS = 8,
    MOST_INDIRECT_TAPS = 27,
    MOST_DEPTHWISE_TAPS = 1024,
    /* With less, the transforms cost what the products save. */
    FEWEST_WINOGRAD_CHANNELS = 32,
    FEWEST_WINOGRAD_TILES = 12,
};

static bool suits_winograd(const bl_node *node) {
    enum { SIDE = BL_WINOGRAD_SMALL };
    const bl_size *const *filters = node->operands[1]->shape.sizes;
    if (node->dtype != BL_FLOAT32 || node->shape.rank != 4 || node->window.groups != 1)
        return false;
    double tiles = (double)node->shape.sizes[0]->hint, pixels = tiles;
    for (int axis = 0; axis < 2; axis++) {
        if (filters[axis]->value < FEWEST_WINOGRAD_CHANNELS ||
            filters[axis + 2]->value != BL_WINOGRAD_FILTER_SIDE || node->window.strides[axis] != 1 ||
            node->window.dilations[axis] != 1)
            return false;
        int64_t size = node->shape.sizes[axis + 2]->hint, count = (size + SIDE - 1) / SIDE;
        tiles *= (double)count;
        pixels *= (double)size;
    }
    /* Tiles that hang over the edge are wasted. */
    return tiles >= FEWEST_WINOGRAD_TILES && 2 * pixels > 5 * tiles;
}

/* Whole groups must fill a panel, and the channels of a vector's groups must fit in a few vectors. */
static bool has_small_groups(const bl_node *node, int64_t channels, int64_t filters) {
    return node->window.groups > 1 && filters * node->window.groups >= FEWEST_DEPTHWISE_FILTERS &&
           channels <= MOST_CHANNELS_PER_FILTER * filters && channels <= MOST_DEPTHWISE_GROUP_CHANNELS &&
           filters <= MOST_DEPTHWISE_GROUP_FILTERS && (channels & (channels - 1)) == 0 &&
           (filters & (filters - 1)) == 0;
}

bl_convolution_method bl_choose_convolution_method(const bl_node *node) {
    const bl_shape *filters = &node->operands[1]->shape;
    int64_t group_filters = filters->sizes[0]->hint / node->window.groups, channels = filters->sizes[1]->hint;
    bool is_fixed = bl_size_is_constant(node->operands[0]->shape.sizes[1]);
    double taps = 1;
    for (int axis = 0; axis < filters->rank; axis++) {
        is_fixed &= bl_size_is_constant(filters->sizes[axis]);
        taps *= axis > 1 ? (double)filters->sizes[axis]->hint : 1;
    }
    if (is_fixed && has_small_groups(node, channels, group_filters) && taps > 1 &&
        taps <= MOST_DEPTHWISE_TAPS)
        return BL_CONVOLVE_DEPTHWISE;
    if (group_filters < FEWEST_TILED_FILTERS && (group_filters == 1 || channels < MANY_CHANNELS || taps == 1))
        return BL_CONVOLVE_BY_LOOPS;
    if (!is_fixed || channels < FEWEST_INDIRECT_CHANNELS || taps == 1 || taps > MOST_INDIRECT_TAPS)
        return BL_CONVOLVE_BY_GEMM;
    return suits_winograd(node) ? BL_CONVOLVE_BY_WINOGRAD : BL_CONVOLVE_INDIRECTLY;
}
