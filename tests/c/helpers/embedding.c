#include "tests/c/helpers/embedding.h"

enum { MOST_HANDLES = 1024 };

static bl_handle *handles[MOST_HANDLES];
static int handle_count;
bl_jit *current_jit;

bl_handle *wrap_tensor(void *data, bl_data_type dtype, int rank, const int64_t *shape,
                       const int64_t *strides) {
    bl_tensor tensor = {
        .data = data, .ndim = rank, .dtype = dtype, .shape = (int64_t *)shape, .strides = (int64_t *)strides};
    ck_assert_int_lt(handle_count, MOST_HANDLES);
    EXPECT_OK(bl_wrap(&tensor, &handles[handle_count]));
    return handles[handle_count++];
}

bl_c_function compile_function(bl_c_function function, const char *signature) {
    bl_c_function compiled = NULL;
    bl_jit_destroy(current_jit);
    EXPECT_OK(bl_jit_create(function, signature, &current_jit, &compiled));
    return compiled;
}

int64_t counter(const char *name) {
    int64_t value = -1;
    EXPECT_OK(bl_jit_counter(current_jit, name, &value));
    return value;
}

void release_fixtures(void) {
    bl_jit_destroy(current_jit);
    current_jit = NULL;
    while (handle_count > 0)
        bl_release(handles[--handle_count]);
}
