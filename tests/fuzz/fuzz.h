/* What the fuzzers share. scripts/fuzz runs them under libFuzzer. */
#ifndef BL_TESTS_FUZZ_FUZZ_H
#define BL_TESTS_FUZZ_FUZZ_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define REQUIRE(condition)                                                                                   \
    ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: false: %s\n", __FILE__, __LINE__, #condition), abort()))

typedef struct byte_stream {
    const uint8_t *next;
    size_t left;
} byte_stream;

/* A number below `count`, which is at most 256. Past the end it is zero. */
static inline int choose(byte_stream *stream, size_t count) {
    if (stream->left == 0)
        return 0;
    stream->left--;
    return (int)(*stream->next++ % count);
}

#endif
