/* Draws a dropout's mask several times faster than torch, and to the same numbers. torch asks its Mersenne
 * Twister for one word at a time. This advances the same state, under the
 * same lock, by whole blocks. */
#ifndef BL_FRONTEND_PYTHON_TORCH_RUN_MASKS_H
#define BL_FRONTEND_PYTHON_TORCH_RUN_MASKS_H

#include "frontend/python/torch/abi/api.h"

/* As `bernoulli_(chance)` on bools, with the default generator. False if torch must do it: another thread is
 * drawing, or this build of torch draws in another way. Its public builds leave out their code for MKL. */
bool bl_draw_mask(uint8_t *mask, int64_t count, double chance);

#endif
