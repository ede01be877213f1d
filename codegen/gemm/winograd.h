/* The tiles of Winograd's F(m x m, 3x3), for an m of 2 or 4. codegen/gemm/winograd_transforms.c has the
 * arithmetic. */
#ifndef BL_CODEGEN_GEMM_WINOGRAD_H
#define BL_CODEGEN_GEMM_WINOGRAD_H

enum {
    BL_WINOGRAD_FILTER_SIDE = 3,
    BL_WINOGRAD_TAPS = BL_WINOGRAD_FILTER_SIDE * BL_WINOGRAD_FILTER_SIDE,
    BL_WINOGRAD_SMALL = 2, /* The side of a tile of results: m. */
    BL_WINOGRAD_LARGE = 4,
    BL_WINOGRAD_MOST_SIDE = BL_WINOGRAD_LARGE + BL_WINOGRAD_FILTER_SIDE - 1,
    BL_WINOGRAD_MOST_POINTS = BL_WINOGRAD_MOST_SIDE * BL_WINOGRAD_MOST_SIDE,
};

/* The side of the tile of pixels that these results need, and of its tile of points. */
static inline int bl_winograd_side(int result_side) {
    return result_side + BL_WINOGRAD_FILTER_SIDE - 1;
}

static inline int bl_winograd_points(int result_side) {
    return bl_winograd_side(result_side) * bl_winograd_side(result_side);
}

/* Three taps, as a polynomial, are evaluated at the first m + 1 of these, and then at infinity. */
static const double bl_winograd_abscissas[BL_WINOGRAD_MOST_SIDE - 1] = {0, 1, -1, 0.5, -2};

#endif
