/* Entries are spread over shards, each with its part of the bound, so a write looks at few files. */
#include "codegen/llvm/disk_cache.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>

#include "support/hash.h"
#include "support/memory.h"
#include "support/os/cache_file.h"
#include "support/os/process.h"

enum { SHARD_COUNT = 64 };

/* The key and the value follow it. */
typedef struct header {
    uint64_t key_bytes, value_bytes, checksum;
} header;

bool bl_disk_cache_folder(char path[PATH_MAX]) {
    const char *chosen = bl_trusted_variable("BRUSHLESS_CACHE_DIR");
    const char *cache_home = bl_trusted_variable("XDG_CACHE_HOME");
    const char *home = bl_trusted_variable("HOME");
    int length = -1;
    if (chosen != NULL)
        length = chosen[0] != '\0' ? snprintf(path, PATH_MAX, "%s/kernels", chosen) : -1;
    else if (cache_home != NULL && cache_home[0] == '/')
        length = snprintf(path, PATH_MAX, "%s/brushless/kernels", cache_home);
    else if (home != NULL && home[0] == '/')
        length = snprintf(path, PATH_MAX, "%s/.cache/brushless/kernels", home);
    return length > 0 && length < PATH_MAX;
}

static bool locate_entry(const void *key, size_t key_bytes, bl_cache_file *file) {
    uint64_t hash = bl_hash_bytes(key, key_bytes);
    (void)snprintf(file->shard, sizeof file->shard, "%02x", (unsigned)(hash % SHARD_COUNT));
    (void)snprintf(file->stem, sizeof file->stem, "%016" PRIx64, hash);
    file->suffix = BL_DISK_CACHE_SUFFIX;
    file->shard_bytes = BL_DISK_CACHE_BYTES / SHARD_COUNT;
    return bl_disk_cache_folder(file->root);
}

char *bl_disk_cache_read(const void *key, size_t key_bytes, size_t *value_bytes) {
    bl_cache_file file;
    size_t file_bytes, prefix = sizeof(header) + key_bytes;
    char *contents = locate_entry(key, key_bytes, &file) ? bl_cache_file_read(&file, &file_bytes) : NULL;
    if (contents != NULL && file_bytes > prefix) {
        *value_bytes = file_bytes - prefix;
        header expected = {key_bytes, *value_bytes, bl_hash_bytes(contents + prefix, *value_bytes)};
        if (memcmp(contents, &expected, sizeof expected) == 0 &&
            memcmp(contents + sizeof expected, key, key_bytes) == 0)
            return memmove(contents, contents + prefix, *value_bytes);
    }
    bl_free(contents);
    return NULL;
}

void bl_disk_cache_write(const void *key, size_t key_bytes, const void *value, size_t value_bytes) {
    bl_cache_file file;
    header head = {key_bytes, value_bytes, bl_hash_bytes(value, value_bytes)};
    bl_byte_range parts[] = {{&head, sizeof head}, {key, key_bytes}, {value, value_bytes}};
    if (locate_entry(key, key_bytes, &file))
        bl_cache_file_write(&file, parts, sizeof parts / sizeof parts[0]);
}
