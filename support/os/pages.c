#include "support/os/pages.h"

#include <malloc.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "support/os/address_space.h"
#include "support/os/unwind.h"

void *bl_pages_allocate(size_t bytes) {
    void *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        return NULL;
    bl_prefer_large_pages(pages, bytes);
    return pages;
}

void bl_pages_free(void *pages, size_t bytes) {
    munmap(pages, bytes);
}

/* The pages come back from the library's file when they next run. Code that a program has moved into
 * anonymous memory would come back as zeros, and so stays. */
static void unmap_own_code(void) {
    BL_DEFER_CANCELLATION();
    FILE *maps = fopen("/proc/self/maps", "re");
    if (maps == NULL)
        return;
    char *line = NULL;
    size_t room = 0;
    uintptr_t own = (uintptr_t)unmap_own_code;
    while (getline(&line, &room, maps) > 0) {
        char *rest;
        uintptr_t first = strtoull(line, &rest, 16), end = strtoull(rest + 1, &rest, 16);
        if (first <= own && own < end && strncmp(rest, " r-xp", 5) == 0 && strchr(rest, '/') != NULL)
            madvise((void *)first, end - first, MADV_DONTNEED);
    }
    free(line);
    (void)fclose(maps);
}

void bl_pages_trim(void) {
#ifdef __GLIBC__
    malloc_trim(0);
#endif
    unmap_own_code();
}
