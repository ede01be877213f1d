/* Entries are spread over shards, each with its part of the bound, so a write looks at few files. */
#include "codegen/llvm/disk_cache.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "support/hash.h"
#include "support/memory.h"

enum { SHARD_COUNT = 64, SHARD_BYTES = BL_DISK_CACHE_BYTES / SHARD_COUNT, NAME_BYTES = 64 };

/* The key and the value follow it. */
typedef struct header {
    uint64_t key_bytes, value_bytes, checksum;
} header;

bool bl_disk_cache_folder(char path[PATH_MAX]) {
    const char *chosen = secure_getenv("BRUSHLESS_CACHE_DIR");
    const char *cache_home = secure_getenv("XDG_CACHE_HOME");
    const char *home = secure_getenv("HOME");
    int length = -1;
    if (chosen != NULL)
        length = chosen[0] != '\0' ? snprintf(path, PATH_MAX, "%s/kernels", chosen) : -1;
    else if (cache_home != NULL && cache_home[0] == '/')
        length = snprintf(path, PATH_MAX, "%s/brushless/kernels", cache_home);
    else if (home != NULL && home[0] == '/')
        length = snprintf(path, PATH_MAX, "%s/.cache/brushless/kernels", home);
    return length > 0 && length < PATH_MAX;
}

/* Entries are run as code, so nobody else may have been able to write them. Returns -1 otherwise. */
static int open_private(int folder, const char *name, int flags, struct stat *status) {
    int file = openat(folder, name, flags | O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (file >= 0 && (fstat(file, status) != 0 || status->st_uid != geteuid() ||
                      (status->st_mode & (S_IWGRP | S_IWOTH)))) {
        close(file);
        return -1;
    }
    return file;
}

static void make_folders(char *path) {
    for (char *slash = strchr(path + 1, '/'); slash != NULL; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, S_IRWXU);
        *slash = '/';
    }
    mkdir(path, S_IRWXU);
}

static int open_shard(uint64_t hash, bool may_create) {
    char path[PATH_MAX], name[NAME_BYTES];
    struct stat status;
    if (!bl_disk_cache_folder(path))
        return -1;
    if (may_create && access(path, F_OK) != 0)
        make_folders(path);
    int root = open_private(AT_FDCWD, path, O_DIRECTORY, &status);
    if (root < 0)
        return -1;
    (void)snprintf(name, sizeof name, "%02x", (unsigned)(hash % SHARD_COUNT));
    if (may_create)
        mkdirat(root, name, S_IRWXU);
    int shard = open_private(root, name, O_DIRECTORY, &status);
    close(root);
    return shard;
}

static void name_entry(uint64_t hash, char name[NAME_BYTES]) {
    (void)snprintf(name, NAME_BYTES, "%016" PRIx64 BL_DISK_CACHE_SUFFIX, hash);
}

static char *read_entry(int file, size_t file_bytes, const void *key, size_t key_bytes, size_t *value_bytes) {
    size_t prefix = sizeof(header) + key_bytes;
    char *contents = file_bytes > prefix && file_bytes <= SHARD_BYTES ? bl_allocate(file_bytes) : NULL;
    if (contents != NULL && read(file, contents, file_bytes) == (ssize_t)file_bytes) {
        *value_bytes = file_bytes - prefix;
        header expected = {key_bytes, *value_bytes, bl_hash_bytes(contents + prefix, *value_bytes)};
        if (memcmp(contents, &expected, sizeof expected) == 0 &&
            memcmp(contents + sizeof expected, key, key_bytes) == 0) {
            futimens(file, NULL);
            return memmove(contents, contents + prefix, *value_bytes);
        }
    }
    bl_free(contents);
    return NULL;
}

char *bl_disk_cache_read(const void *key, size_t key_bytes, size_t *value_bytes) {
    uint64_t hash = bl_hash_bytes(key, key_bytes);
    int shard = open_shard(hash, false);
    if (shard < 0)
        return NULL;
    char name[NAME_BYTES];
    struct stat status;
    name_entry(hash, name);
    int file = open_private(shard, name, 0, &status);
    close(shard);
    if (file < 0)
        return NULL;
    char *value = S_ISREG(status.st_mode)
                      ? read_entry(file, (size_t)status.st_size, key, key_bytes, value_bytes)
                      : NULL;
    close(file);
    return value;
}

/* False if the shard has room already, or if nothing could be removed. */
static bool remove_oldest(DIR *shard, int folder, size_t wanted_bytes) {
    char oldest[NAME_MAX + 1] = "";
    double oldest_time = 0;
    size_t total = wanted_bytes;
    rewinddir(shard);
    for (const struct dirent *item; (item = readdir(shard)) != NULL;) {
        struct stat status;
        if (fstatat(folder, item->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISREG(status.st_mode))
            continue;
        total += (size_t)status.st_size;
        double time = (double)status.st_mtim.tv_sec + 1e-9 * (double)status.st_mtim.tv_nsec;
        if (oldest[0] == '\0' || time < oldest_time) {
            oldest_time = time;
            (void)snprintf(oldest, sizeof oldest, "%s", item->d_name);
        }
    }
    return total > SHARD_BYTES && unlinkat(folder, oldest, 0) == 0;
}

/* Writing past the process's limit on file sizes would raise a signal. */
static bool may_write(size_t bytes) {
    struct rlimit limit;
    return bytes <= SHARD_BYTES && getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes <= limit.rlim_cur;
}

void bl_disk_cache_write(const void *key, size_t key_bytes, const void *value, size_t value_bytes) {
    uint64_t hash = bl_hash_bytes(key, key_bytes);
    size_t bytes = sizeof(header) + key_bytes + value_bytes;
    int folder = may_write(bytes) ? open_shard(hash, true) : -1;
    DIR *shard = folder >= 0 ? fdopendir(folder) : NULL;
    if (shard == NULL) {
        if (folder >= 0)
            close(folder);
        return;
    }
    while (remove_oldest(shard, folder, bytes))
        continue;
    char name[NAME_BYTES], draft[NAME_BYTES];
    name_entry(hash, name);
    (void)snprintf(draft, sizeof draft, "%016" PRIx64 ".draft%d" BL_DISK_CACHE_SUFFIX, hash, (int)gettid());
    /* A killed process may have left one, and in a container each run has the same thread id. */
    unlinkat(folder, draft, 0);
    int file = openat(folder, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (file >= 0) {
        header head = {key_bytes, value_bytes, bl_hash_bytes(value, value_bytes)};
        struct iovec parts[] = {{&head, sizeof head}, {(void *)key, key_bytes}, {(void *)value, value_bytes}};
        bool is_whole = writev(file, parts, 3) == (ssize_t)bytes;
        if (close(file) != 0 || !is_whole || renameat(folder, draft, folder, name) != 0)
            unlinkat(folder, draft, 0);
    }
    closedir(shard);
}
