/* What an AArch64 CPU has beyond NEON. Only the operating system can tell. */
#ifndef BL_SUPPORT_OS_ARM_FEATURES_H
#define BL_SUPPORT_OS_ARM_FEATURES_H

#include <stdbool.h>

/* False on another architecture. */
bool bl_arm_supports_dot_product(void);
bool bl_arm_supports_byte_matrices(void); /* And the dot product. */
bool bl_arm_supports_bfloat16(void);

#endif
