/* NAME.weights, which is a stored format. It is this header, and then the elements of each weight as the
 * model has them, each at the next multiple of 64 bytes. All is little-endian. */
#ifndef BL_RUNTIME_STANDALONE_WEIGHT_FILE_H
#define BL_RUNTIME_STANDALONE_WEIGHT_FILE_H

#include <stdint.h>

#define BL_WEIGHT_FILE_MAGIC UINT64_C(0x5448474945574c42) /* "BLWEIGHT" */
enum { BL_WEIGHT_FILE_FORMAT = 1, BL_WEIGHT_FILE_ALIGNMENT = 64 };

typedef struct bl_weight_file_header {
    uint64_t magic, format;
    uint64_t bytes;  /* Of the whole file. */
    uint64_t layout; /* A hash of the dtypes, shapes and strides of the weights. */
    /* A hash of the model's arithmetic, and one of the release. Only equal releases agree on the first. */
    uint64_t arithmetic, release;
} bl_weight_file_header;

#endif
