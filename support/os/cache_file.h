/* A file in a cache that any number of threads and processes of one user share. Nothing here fails: whatever
 * is wrong with a file or the disk makes a miss. */
#ifndef BL_SUPPORT_OS_CACHE_FILE_H
#define BL_SUPPORT_OS_CACHE_FILE_H

#include <limits.h>
#include <stddef.h>

enum { BL_CACHE_NAME_BYTES = 24 };

/* The file is root/shard/STEMSUFFIX. */
typedef struct bl_cache_file {
    char root[PATH_MAX], shard[BL_CACHE_NAME_BYTES], stem[BL_CACHE_NAME_BYTES];
    const char *suffix;
    size_t shard_bytes; /* The most that the shard's files may add up to. */
} bl_cache_file;

typedef struct bl_byte_range {
    const void *start;
    size_t size;
} bl_byte_range;

/* The contents, which the caller frees with bl_free. NULL if there are none, or another user could have
 * written them. It counts as a use of the file. */
char *bl_cache_file_read(const bl_cache_file *file, size_t *size);
/* Replaces the file at once with the parts in a row. It makes room by removing the least recently used. */
void bl_cache_file_write(const bl_cache_file *file, const bl_byte_range *parts, size_t part_count);

#endif
