/* A fixture: a new, empty folder, which is also the disk cache's. */
#ifndef BL_TESTS_FOLDER_H
#define BL_TESTS_FOLDER_H

#include <limits.h>

extern char test_folder[PATH_MAX];

void make_test_folder(void);
void remove_test_folder(void);

#endif
