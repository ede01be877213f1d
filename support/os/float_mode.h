/* The thread's floating-point mode: how it rounds, and whether it flushes subnormals to zero. */
#ifndef BL_SUPPORT_OS_FLOAT_MODE_H
#define BL_SUPPORT_OS_FLOAT_MODE_H

#include <fenv.h>
#include <stdint.h>

typedef femode_t bl_float_mode;

static inline bl_float_mode bl_current_float_mode(void) {
    bl_float_mode mode;
    fegetmode(&mode);
    return mode;
}

/* Zero if the thread keeps subnormals. Otherwise a code for how it flushes them. Quicker than reading the
 * mode. */
static inline uint8_t bl_subnormal_modes(void) {
#ifdef __x86_64__
    enum { DENORMALS_ARE_ZERO = 1 << 6, FLUSH_TO_ZERO = 1 << 15 };
    unsigned control = __builtin_ia32_stmxcsr();
    return (uint8_t)((control & DENORMALS_ARE_ZERO) | (control & FLUSH_TO_ZERO) >> 8);
#else
    volatile float subnormal = 0x1p-140F;
    return subnormal * 2 == 0;
#endif
}

/* Returns the mode that it replaces. */
static inline bl_float_mode bl_exchange_float_mode(const bl_float_mode *mode) {
    bl_float_mode previous = bl_current_float_mode();
    fesetmode(mode);
    return previous;
}

static inline void bl_restore_float_mode(const bl_float_mode *mode) {
    fesetmode(mode);
}

/* Puts the thread in this mode until the enclosing block ends. */
#define BL_USE_FLOAT_MODE(mode)                                                                              \
    __attribute__((cleanup(bl_restore_float_mode), unused)) const bl_float_mode previous_float_mode =        \
        bl_exchange_float_mode(mode)

/* For all arithmetic at compile time. Its results outlive the mode that the program has set for the moment.
 */
#define BL_USE_IEEE_FLOAT_MODE() BL_USE_FLOAT_MODE(FE_DFL_MODE)

#endif
