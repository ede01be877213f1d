#include "codegen/gemm/convolution.h"

#include <math.h>

#include "codegen/gemm/band.h"
#include "codegen/gemm/format.h"
#include "codegen/gemm/winograd.h"

enum {
    FEWEST_DEPTHWISE_FILTERS = 8,
    MOST_DEPTHWISE_GROUP_CHANNELS = 8,
    MOST_DEPTHWISE_GROUP_FILTERS = 32,
    MOST_CHANNELS_PER_FILTER = 4,
    /* The microkernel takes the channels of one tap at a time, and a panel holds at least 16 of every tap. */
    FEWEST_INDIRECT_CHANNELS = 8,
    USUAL_INDIRECT_TAPS = 27,
    MOST_DEPTHWISE_TAPS = 1024,
    MOST_TAPS = 4096,
    /* To turn a planar image for the depthwise microkernel pays only for short rows, or for a large window on
     * one channel, whose neighbouring results share their loads there. */
    FEWEST_PLANAR_PIXELS = 24,
    MOST_PLANAR_TAPS = 25,
    /* With less, the transforms cost what the products save. */
    FEWEST_WINOGRAD_CHANNELS = 16,
    FEWEST_WINOGRAD_TILES = 12,
};

static bool suits_winograd(const bl_node *node) {
    enum { SIDE = BL_WINOGRAD_SMALL };
    const bl_size *const *filters = node->operands[1]->shape.sizes;
    if (node->dtype != BL_FLOAT32 || node->shape.rank != 4)
        return false;
    double tiles = (double)node->shape.sizes[0]->hint, pixels = tiles;
    for (int axis = 0; axis < 2; axis++) {
        if (filters[axis]->value / (axis == 0 ? node->window.groups : 1) < FEWEST_WINOGRAD_CHANNELS ||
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

static double count_taps(const bl_node *node) {
    double taps = 1;
    for (int axis = 2; axis < node->shape.rank; axis++)
        taps *= (double)node->operands[1]->shape.sizes[axis]->hint;
    return taps;
}

/* Whether a window may pass the image's edge. */
static bool is_padded(bl_shapes *shapes, const bl_node *node) {
    for (int axis = 2; axis < node->shape.rank; axis++)
        if (node->window.padding[axis - 2] > 0 ||
            node->shape.sizes[axis] != bl_convolved_size(shapes, node->operands[0]->shape.sizes[axis],
                                                         node->operands[1]->shape.sizes[axis], &node->window,
                                                         axis - 2))
            return true;
    return false;
}

bool bl_slides_a_window(bl_shapes *shapes, const bl_node *node) {
    const bl_shape *filters = &node->operands[1]->shape;
    bool is_fixed = bl_size_is_constant(node->operands[0]->shape.sizes[1]);
    double taps = count_taps(node), results = 1;
    for (int axis = 0; axis < filters->rank; axis++) {
        is_fixed &= bl_size_is_constant(filters->sizes[axis]) && filters->sizes[axis]->value > 0;
        results *= axis > 1 ? (double)node->shape.sizes[axis]->hint : 1;
    }
    return is_fixed && (is_padded(shapes, node) || (taps > 1 && (taps <= USUAL_INDIRECT_TAPS ||
                                                                 (results >= taps && taps <= MOST_TAPS))));
}

/* The share of the products that is left, if a register tile skips a tap that meets nothing but padding. */
static double share_without_padding(const bl_node *node) {
    double needed = 1;
    for (int axis = 2; axis < node->shape.rank && count_taps(node) <= BL_MOST_LISTED_TAPS; axis++) {
        double results = (double)node->shape.sizes[axis]->hint,
               stride = (double)node->window.strides[axis - 2], inside = 0;
        double pixels = (double)node->operands[0]->shape.sizes[axis]->hint;
        int64_t taps = node->operands[1]->shape.sizes[axis]->hint;
        for (int64_t tap = 0; tap < taps; tap++) {
            double first = (double)tap * (double)node->window.dilations[axis - 2] -
                           (double)node->window.padding[axis - 2];
            double count = (fmin(first + results * stride, pixels) - fmax(first, 0)) / stride;
            /* Along the last axis, a tile that straddles the edge is computed whole. */
            if (count > 0)
                inside += fmin(results, count + (axis == node->shape.rank - 1 ? BL_MOST_MR - 1 : 0));
        }
        needed *= inside / (results * (double)taps);
    }
    return needed;
}

bool bl_gains_from_skipping_padding(const bl_node *node) {
    static const double most_left = 0.92;
    return share_without_padding(node) <= most_left;
}

/* It compares the two kinds of tile on one channel of one block, in the time of a vector's multiply-add. With
 * one vector of filters, or one filter, a tile waits for its loads. */
static bool suits_pixel_lanes(bl_algebra *algebra, const bl_node *node, int64_t filters, int lanes,
                              bool is_planar) {
    enum { USUAL_RESULTS = 512 };
    static const double narrow_tile = 1.75, packing = 6, turning = 10;
    if (filters > (is_planar && node->operands[1]->shape.sizes[1]->value > 1 ? lanes : lanes / 2) &&
        filters >= BL_FEWEST_TILED_FILTERS)
        return false;
    bl_band_layout band = bl_lay_out_band(algebra, node,
                                          (bl_band_request){.most_results = USUAL_RESULTS,
                                                            .fewest_results = USUAL_RESULTS,
                                                            .channels = 1,
                                                            .has_pixel_lanes = true});
    const bl_band_axis *rows = &band.axes[band.rank - 2], *columns = rows + 1;
    double pitch = (double)columns->length->hint, taps = count_taps(node);
    double packed = (double)rows->length->hint * ceil(pitch / lanes);
    for (int axis = 0; axis < band.rank; axis++)
        packed *= (double)band.axes[axis].period;
    return ceil((double)rows->block->hint * pitch / lanes + 1) * taps * fmax((double)filters, narrow_tile) +
               packed * (is_planar ? packing : turning) <
           (double)rows->block->hint * (double)columns->block->hint * taps * narrow_tile;
}

bl_convolution_method bl_choose_convolution_method(bl_algebra *algebra, const bl_node *node, int lanes,
                                                   bool is_planar, bool has_steps) {
    if (!bl_slides_a_window(algebra->shapes, node))
        return BL_CONVOLVE_IN_PLACE;
    const bl_size *const *sizes = node->operands[1]->shape.sizes;
    int64_t filters = sizes[0]->value / node->window.groups, channels = sizes[1]->value;
    double taps = count_taps(node);
    int last = node->shape.rank - 1;
    bool stays_planar = is_planar && filters <= lanes &&
                        node->shape.sizes[last]->hint >= FEWEST_PLANAR_PIXELS &&
                        (last == 2 || channels > 1 || taps <= MOST_PLANAR_TAPS);
    bool has_pixel_lanes = suits_pixel_lanes(algebra, node, filters, lanes, is_planar);
    /* With more channels than filters, the depthwise microkernel loads several vectors for each product. */
    stays_planar |=
        has_pixel_lanes && channels > filters && (is_planar || channels == MOST_DEPTHWISE_GROUP_CHANNELS);
    if (has_small_groups(node, channels, filters) && taps > 1 && taps <= MOST_DEPTHWISE_TAPS && !stays_planar)
        return BL_CONVOLVE_DEPTHWISE;
    if ((stays_planar && filters == 1) || has_pixel_lanes)
        return BL_CONVOLVE_PLANAR;
    /* A panel of many taps does not fit in L1, which only a greater gain makes up for. */
    static const double most_left = 0.8;
    bool gains_much = has_steps || share_without_padding(node) <= most_left;
    if (channels < FEWEST_INDIRECT_CHANNELS ||
        taps > (gains_much ? BL_MOST_LISTED_TAPS : USUAL_INDIRECT_TAPS))
        return is_padded(algebra->shapes, node) ? BL_CONVOLVE_IN_BANDS : BL_CONVOLVE_IN_PLACE;
    return suits_winograd(node) ? BL_CONVOLVE_BY_WINOGRAD : BL_CONVOLVE_INDIRECTLY;
}
