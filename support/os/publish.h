/* Writing two files that belong together. */
#ifndef BL_SUPPORT_OS_PUBLISH_H
#define BL_SUPPORT_OS_PUBLISH_H

#include <stddef.h>

#include "support/status.h"

typedef struct bl_file_contents {
    const char *suffix, *bytes;
    size_t size;
} bl_file_contents;

/* Writes both, each at `stem` plus its suffix, or neither. Wherever the process dies, each file is whole, and
 * a header that exists is that of the object beside it. */
bl_status bl_publish_files(const char *stem, bl_file_contents object, bl_file_contents header,
                           bl_error *error);

#endif
