#include "support/os/address_space.h"

#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "support/os/unwind.h"

/* The fields of /proc/self/statm, which count pages. */
enum { MAPPED_PAGES = 0, DATA_PAGES = 5, FIELD_COUNT = 6 };

static bool can_map(size_t bytes, int flags) {
    void *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
    return pages != MAP_FAILED && munmap(pages, bytes) == 0;
}

bool bl_could_allocate(size_t bytes) {
    return can_map(bytes, 0);
}

static bool read_usage(uint64_t bytes[FIELD_COUNT]) {
    BL_DEFER_CANCELLATION();
    char text[160] = "";
    int file = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return false;
    bool is_read = read(file, text, sizeof text - 1) > 0;
    close(file);
    char *next = text;
    for (int field = 0; field < FIELD_COUNT; field++)
        bytes[field] = strtoull(next, &next, 10) * (uint64_t)sysconf(_SC_PAGESIZE);
    return is_read;
}

/* Under a limit, a trial mapping would for a moment take the very room that other threads count on. */
bool bl_has_address_space(size_t bytes) {
    struct rlimit mapped = {RLIM_INFINITY, RLIM_INFINITY}, data = mapped;
    getrlimit(RLIMIT_AS, &mapped);
    getrlimit(RLIMIT_DATA, &data);
    uint64_t used[FIELD_COUNT];
    if ((mapped.rlim_cur != RLIM_INFINITY || data.rlim_cur != RLIM_INFINITY) && read_usage(used))
        return used[MAPPED_PAGES] + bytes <= mapped.rlim_cur && used[DATA_PAGES] + bytes <= data.rlim_cur;
    return can_map(bytes, MAP_NORESERVE);
}

void bl_prefer_large_pages(void *memory, size_t bytes) {
    enum { LARGE_PAGE_BYTES = 2 << 20 };
    size_t skipped = -(uintptr_t)memory % LARGE_PAGE_BYTES;
    if (bytes >= skipped + LARGE_PAGE_BYTES)
        madvise((char *)memory + skipped, (bytes - skipped) / LARGE_PAGE_BYTES * LARGE_PAGE_BYTES,
                MADV_HUGEPAGE);
}
