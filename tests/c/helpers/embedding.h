/* What the tests of the embedding API share. */
#ifndef BL_TESTS_EMBEDDING_H
#define BL_TESTS_EMBEDDING_H

#include <string.h>

#include "include/brushless.h"
#include "tests/c/helpers/main.h"

#define FLOAT32 ((bl_data_type){BL_TYPE_FLOAT, 32, 1})
#define INT64 ((bl_data_type){BL_TYPE_INT, 64, 1})

#define EXPECT_OK(call) ck_assert_msg((call) == BL_OK, "%s", bl_last_error())
#define EXPECT_FAILURE(call, status, text)                                                                   \
    do {                                                                                                     \
        ck_assert_int_eq(call, status);                                                                      \
        ck_assert_msg(strstr(bl_last_error(), text) != NULL, "%s", bl_last_error());                         \
    } while (0)

typedef bl_status (*unary_function)(bl_handle *out, bl_handle *x);

/* A handle that lives until release_fixtures. */
bl_handle *wrap_tensor(void *data, bl_data_type dtype, int rank, const int64_t *shape,
                       const int64_t *strides);
#define WRAP(data, dtype, ...)                                                                               \
    wrap_tensor(data, dtype, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), (int64_t[]){__VA_ARGS__},   \
                NULL)

/* Makes `current_jit`, which lives until the next one or release_fixtures. */
bl_c_function compile_function(bl_c_function function, const char *signature);
#define COMPILE(function, signature)                                                                         \
    ((__typeof__(&(function)))compile_function((bl_c_function)(function), signature))
extern bl_jit *current_jit;
int64_t counter(const char *name);

void release_fixtures(void);

#endif
