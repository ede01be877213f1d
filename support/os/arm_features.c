#include "support/os/arm_features.h"

#include <sys/auxv.h>

/* Linux's bits, which older C libraries do not name. */
enum { DOT_PRODUCT = 1 << 20, BYTE_MATRICES = 1 << 13, BFLOAT16 = 1 << 14 };

static bool has(unsigned long word, unsigned long bit) {
#if defined(__aarch64__)
    return (getauxval(word) & bit) != 0;
#else
    (void)word, (void)bit;
    return false;
#endif
}

bool bl_arm_supports_dot_product(void) {
    return has(AT_HWCAP, DOT_PRODUCT);
}

bool bl_arm_supports_byte_matrices(void) {
    return bl_arm_supports_dot_product() && has(AT_HWCAP2, BYTE_MATRICES);
}

bool bl_arm_supports_bfloat16(void) {
    return has(AT_HWCAP2, BFLOAT16);
}
