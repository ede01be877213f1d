/* Writing files that belong together. */
#ifndef BL_SUPPORT_OS_PUBLISH_H
#define BL_SUPPORT_OS_PUBLISH_H

#include <stddef.h>

#include "support/status.h"

/* With no `bytes`, so many zeros. */
typedef struct bl_file_piece {
    const void *bytes;
    size_t size;
} bl_file_piece;

typedef struct bl_file_contents {
    const char *suffix;
    const bl_file_piece *pieces;
    size_t piece_count;
} bl_file_contents;

enum { BL_MOST_PUBLISHED_FILES = 3 };

/* Writes them all, each at `stem` plus its suffix, or none. Wherever the process dies, each file is whole.
 * The last one describes the others, and never lies beside any of another writing. */
bl_status bl_publish_files(const char *stem, const bl_file_contents *contents, size_t count, bl_error *error);

#endif
