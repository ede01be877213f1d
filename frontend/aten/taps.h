/* The neighbours that a resampled element blends along one axis, and their weights. */
#ifndef BL_FRONTEND_ATEN_TAPS_H
#define BL_FRONTEND_ATEN_TAPS_H

#include "frontend/aten/builders.h"

enum { MAX_TAPS = 4 };

typedef struct taps {
    int count;
    bl_node *indices[MAX_TAPS];
    bl_node *weights[MAX_TAPS]; /* NULL for a single tap. */
} taps;

/* Keys's kernel with the parameter `a`, at a distance within 1, or between 1 and 2. */
static inline bl_node *cubic_weight(bl_lowering *call, bl_node *distance, double a, bool is_outer) {
    const double coefficients[2][4] = {{a + 2, -a - 3, 0, 1}, {a, -5 * a, 8 * a, -4 * a}};
    bl_node *weight = constant(call, distance, coefficients[is_outer][0]);
    for (int power = 1; power < 4; power++)
        weight = add_constant(call, multiply(call, weight, distance), coefficients[is_outer][power]);
    return weight;
}

/* For a position that lies `fraction` past the second of four taps. */
static inline bl_node *cubic_tap_weight(bl_lowering *call, bl_node *fraction, int tap) {
    return cubic_weight(call, absolute(call, add_constant(call, fraction, 1 - tap)), -0.75,
                        tap == 0 || tap == 3);
}

#endif
