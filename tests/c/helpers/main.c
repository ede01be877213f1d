#include "tests/c/helpers/main.h"

#include <stdlib.h>

#ifdef __SANITIZE_THREAD__
/* LLVM is not instrumented, so the sanitizer sees its calls to libc but not the atomics that order them. */
__attribute__((visibility("default"))) const char *__tsan_default_suppressions(void) {
    return "race:libLLVM\n";
}
#endif

int main(void) {
    /* Check's default of four seconds is too short for a sanitizer build on a busy machine. */
    setenv("CK_DEFAULT_TIMEOUT", "600", 0);
    SRunner *runner = srunner_create(test_suite());
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
