#include "support/os/caches.h"

#include <pthread.h>
#include <unistd.h>

/* The C library may ask the CPU each time, which in a virtual machine takes microseconds. */
static bl_caches reported;

static void ask_system(void) {
#ifdef _SC_LEVEL1_DCACHE_SIZE
    reported = (bl_caches){sysconf(_SC_LEVEL1_DCACHE_SIZE), sysconf(_SC_LEVEL2_CACHE_SIZE)};
#endif
}

bl_caches bl_machine_caches(bl_caches assumed) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, ask_system);
    if (reported.level1_bytes >= 16 << 10 && reported.level1_bytes <= 256 << 10)
        assumed.level1_bytes = reported.level1_bytes;
    if (reported.level2_bytes >= 128 << 10 && reported.level2_bytes <= 16 << 20)
        assumed.level2_bytes = reported.level2_bytes;
    return assumed;
}
