/* Damages or replaces an entry of the disk cache. A hit is allowed only for a file that the writer would
 * write. */
#include <glob.h>
#include <libgen.h>
#include <string.h>
#include <unistd.h>

#include "codegen/llvm/disk_cache.h"
#include "support/memory.h"
#include "tests/fuzz/fuzz.h"

enum { MOST_BYTES = 8192 };

static const char KEY[] = "the key";
static char entry_path[PATH_MAX];

/* The entry, its shard, kernels/ and the cache's folder. */
static void remove_cache(void) {
    char *path = entry_path;
    for (int level = 0; level < 4; level++, path = dirname(path))
        (void)remove(path);
}

static void make_cache(void) {
    char folder[] = "/tmp/brushless-fuzz-XXXXXX", pattern[PATH_MAX];
    REQUIRE(mkdtemp(folder) != NULL && setenv("BRUSHLESS_CACHE_DIR", folder, 1) == 0);
    bl_disk_cache_write(KEY, sizeof KEY, "value", 5);
    (void)snprintf(pattern, sizeof pattern, "%s/kernels/*/*", folder);
    glob_t found;
    REQUIRE(glob(pattern, 0, NULL, &found) == 0 && found.gl_pathc == 1);
    (void)snprintf(entry_path, sizeof entry_path, "%s", found.gl_pathv[0]);
    globfree(&found);
    REQUIRE(atexit(remove_cache) == 0);
}

static size_t entry_for(const void *value, size_t value_bytes, uint8_t contents[MOST_BYTES]) {
    /* Replacing a file would make some file systems wait for the disk. */
    (void)remove(entry_path);
    bl_disk_cache_write(KEY, sizeof KEY, value, value_bytes);
    FILE *file = fopen(entry_path, "rb");
    REQUIRE(file != NULL);
    size_t size = fread(contents, 1, MOST_BYTES, file);
    REQUIRE(fclose(file) == 0);
    return size;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static uint8_t contents[MOST_BYTES], genuine[MOST_BYTES];
    if (entry_path[0] == '\0')
        make_cache();
    if (size < 2 || size > MOST_BYTES / 2)
        return 0;
    byte_stream input = {data, size};
    int flip_count = choose(&input, 5) - 1;
    size_t length = input.left;
    bool is_intact = flip_count == 0;
    if (flip_count < 0) {
        memcpy(contents, input.next, length);
    } else {
        length = entry_for(data, size, contents);
        for (; flip_count > 0; flip_count--) {
            int place = choose(&input, length);
            contents[place] ^= choose(&input, 256);
        }
        if (choose(&input, 4) == 1) {
            length = (size_t)choose(&input, length + 8);
            is_intact = false;
        }
    }
    (void)remove(entry_path);
    FILE *file = fopen(entry_path, "wbx");
    REQUIRE(file != NULL && fwrite(contents, 1, length, file) == length && fclose(file) == 0);

    size_t value_bytes;
    char *value = bl_disk_cache_read(KEY, sizeof KEY, &value_bytes);
    REQUIRE(!is_intact || (value != NULL && value_bytes == size && memcmp(value, data, size) == 0));
    REQUIRE(value == NULL ||
            (entry_for(value, value_bytes, genuine) == length && memcmp(genuine, contents, length) == 0));
    bl_free(value);
    return 0;
}
