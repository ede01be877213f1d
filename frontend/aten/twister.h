/* Draws a dropout's mask inside a graph, so that a kernel can draw it again and need not store it. */
#ifndef BL_FRONTEND_ATEN_TWISTER_H
#define BL_FRONTEND_ATEN_TWISTER_H

#include "frontend/aten/builders.h"

/* A *stream* is the next 624 words of torch's Mersenne Twister, from which all later ones follow. From int32
 * streams of shape [n, 624], this gives the bools [n, count] that `bernoulli_(chance)` would draw from each.
 */
bl_node *bl_draw_from_streams(bl_lowering *call, bl_node *streams, const bl_size *count, double chance);

#endif
