/* The CPUs that a thread may use, by its affinity and by the quotas of its control groups. */
#ifndef BL_SUPPORT_OS_CPUS_H
#define BL_SUPPORT_OS_CPUS_H

#include <stdint.h>

typedef struct bl_cpu_set {
    int count; /* Of threads that can run at once, so no more than the quota allows. At least 1. */
    uint64_t hash;
    uint64_t mask[64]; /* Zeros if the system did not tell. */
} bl_cpu_set;

/* This thread's, as of at most a tenth of a second ago. Only this thread's next call changes it. */
const bl_cpu_set *bl_usable_cpus(void);
/* Gives this thread another's affinity. `current` remembers its hash, and starts as zero. */
void bl_move_to_cpus(uint64_t *current, const bl_cpu_set *wanted);
/* The tightest quota on the process, in whole CPUs, rounded up. INT_MAX if there is none. `root` is put
 * before the paths of /proc and /sys. */
int bl_cpu_quota(const char *root);

#endif
