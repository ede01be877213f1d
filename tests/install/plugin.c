/* Compiles kernels that call libm and convert halves, and checks that they ran. */
#include <brushless.h>

static bl_status wave(bl_handle *out, bl_handle *x) {
    bl_begin();
    bl_handle *halves = bl_cast(bl_add(bl_sin(x), bl_cos(x)), (bl_data_type){BL_TYPE_FLOAT, 16, 1});
    bl_assign(out, bl_cast(halves, (bl_data_type){BL_TYPE_FLOAT, 32, 1}));
    return bl_end();
}

int run_plugin(void) {
    static float numbers[2][100];
    bl_handle *handles[2];
    for (int index = 0; index < 2; index++)
        bl_wrap(&(bl_tensor){.data = numbers[index],
                             .ndim = 1,
                             .dtype = {BL_TYPE_FLOAT, 32, 1},
                             .shape = (int64_t[]){100}},
                &handles[index]);
    bl_jit *jit;
    bl_c_function compiled;
    int64_t plain_calls = -1;
    if (bl_jit_create((bl_c_function)wave, "ot", &jit, &compiled) != BL_OK ||
        ((bl_status(*)(bl_handle *, bl_handle *))compiled)(handles[0], handles[1]) != BL_OK)
        return fprintf(stderr, "%s\n", bl_last_error()) != 0;
    bl_jit_explain(jit, stdout);
    bl_jit_counter(jit, "uncompiled_calls", &plain_calls);
    return plain_calls != 0 || numbers[0][99] != 1;
}
