/* The Mersenne Twister (Matsumoto and Nishimura, 1998), and how torch draws a bool from it. That takes two
 * words, the high one first. Their low 53 bits are a fraction, which is compared with the chance. */
#ifndef BL_SUPPORT_TWISTER_H
#define BL_SUPPORT_TWISTER_H

#include <math.h>
#include <stdint.h>

enum { BL_TWISTER_WORDS = 624, BL_TWISTER_MIDDLE = 397, BL_TWISTER_FRACTION_BITS = 53 };

#define BL_TWISTER_HIGH_BIT 0x80000000U
#define BL_TWISTER_MATRIX 0x9908b0dfU
#define BL_TWISTER_FIRST_TEMPER 0x9d2c5680U
#define BL_TWISTER_SECOND_TEMPER 0xefc60000U
#define BL_TWISTER_HIGH_FRACTION ((1U << (BL_TWISTER_FRACTION_BITS - 32)) - 1)

/* A bool is true if its fraction's bits are below this. */
static inline uint64_t bl_twister_limit(double chance) {
    return (uint64_t)ceil(ldexp(chance, BL_TWISTER_FRACTION_BITS));
}

#endif
