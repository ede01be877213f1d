/* The integers of a quantized layer. docs/quantization.md describes the weights as a stored format, and
 * brushless/_quantized/blocks.py writes them.
 *
 * Both operands are cut along K into groups of 32, each with a scale. A product of two groups is summed in
 * integers, and the groups are then added in order, in float32:
 *
 *     total = (sum of input[k] * (weight[k] - zero)) * (input scale * weight scale) + total
 *
 * A weight is unsigned. Its zero is 128 at 8 bits. At 4 bits each group has its own, in sixteenths.
 *
 * The input's scale keeps the positive integers among k, k + 1, k + 16 and k + 17, for even k, from adding up
 * to more than 128, and the negative ones likewise. So four products with any weights fit in an int16, and a
 * CPU with no dot product instruction can sum them there without saturating.
 *
 * That costs most of a bit. At 8 bits more than that is won back: each whole group of both operands is first
 * multiplied by a Hadamard matrix, which leaves their product as it is and spreads an outlier over the group.
 */
#ifndef BL_IR_GRAPH_QUANTIZED_H
#define BL_IR_GRAPH_QUANTIZED_H

#include "ir/graph/graph.h"

enum {
    BL_GROUP_SIZE = 32,
    BL_MIDDLE_WEIGHT = 128,
    BL_ZERO_STEPS = 16,
    BL_PANEL_ROWS =
        16, /* This many rows of weights are interleaved, word by word. The last panel has the rest. */
};

/* What the largest quad adds up to before rounding, which can add a half to each of the four. With a whole
 * number, the rows of a quantized embedding would often fall on ties, which a last bit then decides. */
#define BL_QUAD_LIMIT 126.31831F
/* Below this, a group rounds as if it were this large, so that the reciprocal of its scale is finite. */
#define BL_LEAST_ROUNDED_BOUND 0x1p-100F

/* What ROUND_GROUPS gives in place of 32 floats, as the bytes of 32 int16. */
typedef struct bl_rounded_group {
    int8_t values[BL_GROUP_SIZE];
    float scale;    /* NaN, with all else zero, unless the whole group was finite. */
    int32_t offset; /* The sum, times -BL_MIDDLE_WEIGHT. */
    float sum;      /* Of the values. */
    int32_t zeros[5];
} bl_rounded_group;

static inline int64_t bl_group_count(int64_t k) {
    return (k + BL_GROUP_SIZE - 1) / BL_GROUP_SIZE;
}

/* A row of weights is 32-bit words. The first hold a bfloat16 scale for each group, and then at 4 bits a byte
 * for each zero. */
static inline int bl_header_bytes_per_group(int bits) {
    return bits == 4 ? 3 : 2;
}

static inline int64_t bl_header_words(int bits, int64_t k) {
    return (bl_group_count(k) * bl_header_bytes_per_group(bits) + 3) / 4;
}

/* The rest hold four weights as bytes. At 4 bits those are the low nibbles, and the next four the high. */
static inline int64_t bl_row_words(int bits, int64_t k) {
    return bl_header_words(bits, k) + (k * bits + 31) / 32;
}

/* float32 [m, k] by int32 [n, row words], which gives float32 [m, n]. K and the weights' sizes are constant.
 */
bl_node *bl_graph_quantized_linear(bl_graph *graph, bl_node *input, bl_node *weights, int bits);
/* The same by int32 [matrices, n, row words], for runs of rows as in bl_graph_ragged_matmul. */
bl_node *bl_graph_ragged_quantized_linear(bl_graph *graph, bl_node *input, bl_node *weights, bl_node *ends,
                                          int bits);

#endif
