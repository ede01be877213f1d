#ifndef BL_TESTS_MAIN_H
#define BL_TESTS_MAIN_H

#include <check.h>

/* Each test program defines this, and shares one main(). */
Suite *test_suite(void);

#endif
