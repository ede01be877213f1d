#include "support/os/cache_file.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/memory.h"

/* The files may be run as code, so nobody else may have been able to write them. Returns -1 otherwise. */
static int open_private(int folder, const char *name, int flags, struct stat *status) {
    int file = openat(folder, name, flags | O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (file >= 0 && (fstat(file, status) != 0 || status->st_uid != geteuid() ||
                      (status->st_mode & (S_IWGRP | S_IWOTH)))) {
        close(file);
        return -1;
    }
    return file;
}

static void make_folders(const char *root) {
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s", root);
    for (char *slash = strchr(path + 1, '/'); slash != NULL; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, S_IRWXU);
        *slash = '/';
    }
    mkdir(path, S_IRWXU);
}

static int open_shard(const bl_cache_file *file, bool may_create) {
    struct stat status;
    if (may_create && access(file->root, F_OK) != 0)
        make_folders(file->root);
    int root = open_private(AT_FDCWD, file->root, O_DIRECTORY, &status);
    if (root < 0)
        return -1;
    if (may_create)
        mkdirat(root, file->shard, S_IRWXU);
    int shard = open_private(root, file->shard, O_DIRECTORY, &status);
    close(root);
    return shard;
}

static void format_name(const bl_cache_file *file, char name[NAME_MAX]) {
    (void)snprintf(name, NAME_MAX, "%s%s", file->stem, file->suffix);
}

char *bl_cache_file_read(const bl_cache_file *file, size_t *size) {
    int shard = open_shard(file, false);
    if (shard < 0)
        return NULL;
    char name[NAME_MAX];
    struct stat status;
    format_name(file, name);
    int descriptor = open_private(shard, name, 0, &status);
    close(shard);
    if (descriptor < 0)
        return NULL;
    *size = (size_t)status.st_size;
    char *contents = S_ISREG(status.st_mode) && *size <= file->shard_bytes ? bl_allocate(*size) : NULL;
    if (contents != NULL && read(descriptor, contents, *size) == (ssize_t)*size) {
        futimens(descriptor, NULL);
    } else {
        bl_free(contents);
        contents = NULL;
    }
    close(descriptor);
    return contents;
}

/* False if the shard has room already, or if nothing could be removed. */
static bool remove_oldest(DIR *shard, int folder, size_t most_bytes) {
    char oldest[NAME_MAX + 1] = "";
    double oldest_time = 0;
    size_t total = 0;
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
    return total > most_bytes && unlinkat(folder, oldest, 0) == 0;
}

/* Writing past the process's limit on file sizes would raise a signal. */
static bool may_write(size_t bytes) {
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes <= limit.rlim_cur;
}

static void write_and_rename(int folder, const bl_cache_file *file, const bl_byte_range *parts,
                             size_t part_count) {
    char name[NAME_MAX], draft[NAME_MAX];
    format_name(file, name);
    (void)snprintf(draft, sizeof draft, "%s.draft%d%s", file->stem, (int)gettid(), file->suffix);
    /* A killed process may have left one, and in a container each run has the same thread id. */
    unlinkat(folder, draft, 0);
    int descriptor = openat(folder, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (descriptor < 0)
        return;
    bool is_whole = true;
    for (size_t index = 0; is_whole && index < part_count; index++)
        is_whole = write(descriptor, parts[index].start, parts[index].size) == (ssize_t)parts[index].size;
    if (close(descriptor) != 0 || !is_whole || renameat(folder, draft, folder, name) != 0)
        unlinkat(folder, draft, 0);
}

void bl_cache_file_write(const bl_cache_file *file, const bl_byte_range *parts, size_t part_count) {
    size_t bytes = 0;
    for (size_t index = 0; index < part_count; index++)
        bytes += parts[index].size;
    int folder = bytes <= file->shard_bytes && may_write(bytes) ? open_shard(file, true) : -1;
    DIR *shard = folder >= 0 ? fdopendir(folder) : NULL;
    if (shard == NULL) {
        if (folder >= 0)
            close(folder);
        return;
    }
    while (remove_oldest(shard, folder, file->shard_bytes - bytes))
        continue;
    write_and_rename(folder, file, parts, part_count);
    closedir(shard);
}
