/* The few instructions that C cannot spell. They need no library. */
#ifndef BL_SUPPORT_PROCESSOR_H
#define BL_SUPPORT_PROCESSOR_H

#include <stdint.h>

/* Compiles a function for each width of vector unit. The loader picks one. */
#if defined(__x86_64__) && defined(__GLIBC__)
#define BL_FOR_WIDE_VECTORS __attribute__((target_clones("default", "avx2")))
#else
#define BL_FOR_WIDE_VECTORS
#endif

#if defined(__x86_64__)

/* One trip of a loop that waits for another core: some tens of nanoseconds. */
static inline void bl_pause(void) {
    __builtin_ia32_pause();
}

/* The register that says how vector arithmetic rounds, and whether it flushes subnormals to zero. */
static inline uint64_t bl_float_control(void) {
    return __builtin_ia32_stmxcsr();
}

static inline void bl_set_float_control(uint64_t control) {
    __builtin_ia32_ldmxcsr((uint32_t)control);
}

#elif defined(__aarch64__) && defined(__clang__)

/* YIELD takes no time on most cores, so a count of them would be no measure of a wait. */
static inline void bl_pause(void) {
    __builtin_arm_isb(15);
}

static inline uint64_t bl_float_control(void) {
    return __builtin_arm_rsr64("fpcr");
}

static inline void bl_set_float_control(uint64_t control) {
    __builtin_arm_wsr64("fpcr", control);
}

#elif defined(__aarch64__)

static inline void bl_pause(void) {
    __asm__ volatile("isb");
}

static inline uint64_t bl_float_control(void) {
    return __builtin_aarch64_get_fpcr();
}

static inline void bl_set_float_control(uint64_t control) {
    __builtin_aarch64_set_fpcr((unsigned)control);
}

#else
#error "brushless runs only on x86-64 and AArch64"
#endif

#endif
