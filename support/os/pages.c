#include "support/os/pages.h"

#include <malloc.h>
#include <sys/mman.h>

#include "support/os/address_space.h"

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

void bl_pages_trim_heap(void) {
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}
