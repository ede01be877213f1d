#include "support/os/process.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const char *bl_trusted_variable(const char *name) {
    return secure_getenv(name);
}

void *bl_find_symbol(const char *name) {
    /* dlsym searches the scope of its caller. After a tail call that would be whoever called us. */
    void *volatile address = dlsym(RTLD_DEFAULT, name);
    return address;
}

double bl_milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

int64_t bl_coarse_milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

int64_t bl_cpu_nanoseconds(clockid_t clock) {
    struct timespec used;
    return clock_gettime(clock, &used) == 0 ? used.tv_sec * 1000000000 + used.tv_nsec : -1;
}

bool bl_thread_may_be_forked(void) {
    /* The kernel's flags for the task are the seventh field after its name, which is in parentheses. */
    enum { FLAGS_FIELD = 7, FORKED_WITHOUT_EXEC = 0x40 };
    if (gettid() != getpid())
        return false;
    char text[512];
    const char *field = bl_read_text("/proc/self/stat", text, sizeof text) ? strrchr(text, ')') : NULL;
    for (int index = 0; index < FLAGS_FIELD && field != NULL; index++)
        field = strchr(field + 1, ' ');
    return field == NULL || (strtoul(field, NULL, 10) & FORKED_WITHOUT_EXEC) != 0;
}

bool bl_read_text(const char *path, char *text, size_t capacity) {
    FILE *file = fopen(path, "rce");
    if (file == NULL)
        return false;
    text[fread(text, 1, capacity - 1, file)] = '\0';
    fclose(file);
    return true;
}
