#include "support/os/cpus.h"

#include <limits.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/hash.h"
#include "support/os/process.h"

enum { FRESH_MILLISECONDS = 100, TEXT_BYTES = 4096, NUMBER_BYTES = 64 };

static bool read_setting(const char *group, const char *name, char text[NUMBER_BYTES]) {
    char path[PATH_MAX];
    return snprintf(path, sizeof path, "%s/%s", group, name) < PATH_MAX &&
           bl_read_text(path, text, NUMBER_BYTES);
}

/* Version 2 has "max 100000" or "150000 100000" in one file. Version 1 has two files, and -1 for no limit. */
static int quota_of_group(const char *group) {
    char text[NUMBER_BYTES], other[NUMBER_BYTES], *period_text = other;
    long long quota = 0;
    if (read_setting(group, "cpu.max", text))
        quota = strtoll(text, &period_text, 10);
    else if (read_setting(group, "cpu.cfs_quota_us", text) && read_setting(group, "cpu.cfs_period_us", other))
        quota = strtoll(text, NULL, 10);
    long long period = quota > 0 ? strtoll(period_text, NULL, 10) : 0;
    return period > 0 && quota / period < INT_MAX ? (int)((quota - 1) / period + 1) : INT_MAX;
}

/* A parent's quota binds too. In a container the path may not exist, and the mount is then the group itself.
 */
static int quota_along_path(const char *root, const char *mount, const char *path) {
    char group[PATH_MAX];
    int length = snprintf(group, sizeof group, "%s/sys/fs/cgroup%s%s", root, mount, path), least = INT_MAX;
    if (length >= PATH_MAX)
        return least;
    char *own_part = group + length - strlen(path);
    while (true) {
        int quota = quota_of_group(group);
        least = quota < least ? quota : least;
        char *slash = strrchr(own_part, '/');
        if (slash == NULL)
            return least;
        *slash = '\0';
    }
}

static bool lists_cpu(char *controllers) {
    for (const char *name; (name = strsep(&controllers, ",")) != NULL;)
        if (strcmp(name, "cpu") == 0)
            return true;
    return false;
}

int bl_cpu_quota(const char *root) {
    char name[PATH_MAX], text[TEXT_BYTES], *rest = text;
    snprintf(name, sizeof name, "%s/proc/self/cgroup", root);
    int least = INT_MAX;
    if (!bl_read_text(name, text, sizeof text))
        return least;
    /* Each line is number:controllers:path. Version 2 names no controllers. */
    for (char *line; (line = strsep(&rest, "\n")) != NULL;) {
        strsep(&line, ":");
        char *controllers = strsep(&line, ":");
        if (line == NULL)
            continue;
        bool is_unified = *controllers == '\0';
        int quota = is_unified || lists_cpu(controllers)
                        ? quota_along_path(root, is_unified ? "" : "/cpu", line)
                        : INT_MAX;
        least = quota < least ? quota : least;
    }
    return least;
}

/* Reading it takes several files, so that is done once. */
static int process_quota(void) {
    static atomic_int quota;
    if (atomic_load(&quota) == 0)
        atomic_store(&quota, bl_cpu_quota(""));
    return atomic_load(&quota);
}

const bl_cpu_set *bl_usable_cpus(void) {
    static _Thread_local struct {
        bl_cpu_set cpus;
        int64_t expiry;
    } known;
    int64_t now = bl_coarse_milliseconds();
    bl_cpu_set *cpus = &known.cpus;
    if (now < known.expiry)
        return cpus;
    known.expiry = now + FRESH_MILLISECONDS;
    bl_cpu_set found = {.count = 1};
    cpu_set_t *mask = (cpu_set_t *)found.mask;
    if (sched_getaffinity(0, sizeof found.mask, mask) == 0)
        found.count = CPU_COUNT_S(sizeof found.mask, mask);
    if (found.count > process_quota())
        found.count = process_quota();
    found.hash = bl_hash_bytes(found.mask, sizeof found.mask);
    /* Workers of an enclosing loop may be reading it. */
    if (found.hash != cpus->hash)
        *cpus = found;
    return cpus;
}

void bl_move_to_cpus(uint64_t *current, const bl_cpu_set *wanted) {
    if (*current != wanted->hash)
        sched_setaffinity(0, sizeof wanted->mask, (const cpu_set_t *)wanted->mask);
    *current = wanted->hash;
}
