/* What an AArch64 CPU has beyond NEON. Only the operating system can tell. */
#ifndef BL_SUPPORT_OS_ARM_FEATURES_H
#define BL_SUPPORT_OS_ARM_FEATURES_H

#include <stdbool.h>

/* False on another architecture. */
bool bl_arm_supports_dot_product(void);

#endif
