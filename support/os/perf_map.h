/* Tells Linux's perf the names of loaded code, under `perf record` or when BRUSHLESS_PERF_MAP is 1. */
#ifndef BL_SUPPORT_OS_PERF_MAP_H
#define BL_SUPPORT_OS_PERF_MAP_H

#include <stdint.h>

/* Names all the code of an ELF object, whose one external function was loaded at `function`. It cannot fail.
 */
void bl_perf_map_add(const char *object, uintptr_t function, const char *name);

#endif
