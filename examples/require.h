/* How the C examples give up. */
#ifndef EXAMPLES_REQUIRE_H
#define EXAMPLES_REQUIRE_H

#include <stdio.h>
#include <stdlib.h>

static inline void require(int holds, const char *message) {
    if (holds)
        return;
    fprintf(stderr, "%s\n", message);
    exit(EXIT_FAILURE);
}

#endif
