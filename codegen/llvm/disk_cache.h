/* Object code on disk, under BRUSHLESS_CACHE_DIR or the XDG cache folder. An empty BRUSHLESS_CACHE_DIR turns
 * it off. Nothing here fails: whatever is wrong with an entry or the disk makes a miss. Any number of threads
 * and processes may share it. */
#ifndef BL_CODEGEN_LLVM_DISK_CACHE_H
#define BL_CODEGEN_LLVM_DISK_CACHE_H

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

enum { BL_DISK_CACHE_BYTES = 256 << 20 };

/* Entries are files with this suffix, in the subfolders of one folder. */
#define BL_DISK_CACHE_SUFFIX ".kernel"
/* False if the cache is off. The folder may not exist yet. */
bool bl_disk_cache_folder(char path[PATH_MAX]);

/* Returns the value, which the caller frees with bl_free, or NULL. The whole key is compared. */
char *bl_disk_cache_read(const void *key, size_t key_bytes, size_t *value_bytes);
/* Drops the least recently used entries to stay within BL_DISK_CACHE_BYTES. */
void bl_disk_cache_write(const void *key, size_t key_bytes, const void *value, size_t value_bytes);

#endif
