/* The sizes of this machine's data caches. */
#ifndef BL_SUPPORT_OS_CACHES_H
#define BL_SUPPORT_OS_CACHES_H

#include <stdint.h>

/* Of one core. */
typedef struct bl_caches {
    int64_t level1_bytes, level2_bytes;
} bl_caches;

/* A size that the system does not report, or that no real cache has, is taken from `assumed`. */
bl_caches bl_machine_caches(bl_caches assumed);

#endif
