#include "support/os/process.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <time.h>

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
