#include "tests/c/helpers/folder.h"

#include <check.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>

char test_folder[PATH_MAX];

void make_test_folder(void) {
    const char *parent = getenv("TMPDIR");
    (void)snprintf(test_folder, sizeof test_folder, "%s/brushless-test-XXXXXX",
                   parent != NULL ? parent : "/tmp");
    ck_assert_ptr_nonnull(mkdtemp(test_folder));
    setenv("BRUSHLESS_CACHE_DIR", test_folder, 1);
}

static int remove_one(const char *path, const struct stat *status, int type, struct FTW *place) {
    (void)status, (void)type, (void)place;
    return remove(path);
}

void remove_test_folder(void) {
    nftw(test_folder, remove_one, 8, FTW_DEPTH | FTW_PHYS);
}
