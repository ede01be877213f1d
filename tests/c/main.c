#include "tests/c/main.h"

#include <stdlib.h>

int main(void) {
    /* Check's default of four seconds is too short for a sanitizer build on a busy machine. */
    setenv("CK_DEFAULT_TIMEOUT", "600", 0);
    SRunner *runner = srunner_create(test_suite());
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
