#include "support/os/arm_features.h"

#include <sys/auxv.h>

bool bl_arm_supports_dot_product(void) {
#if defined(__aarch64__)
    return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
    return false;
#endif
}
