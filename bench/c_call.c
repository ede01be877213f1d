/* What a cached call from C costs, guard included, beside plain C behind a bare libffi closure.
 * Both add one to eight floats. */
#include <brushless.h>
#include <ffi.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { COUNT = 8, CALLS = 100000, ROUNDS = 50 };

typedef int (*function)(void *out, void *x);

static bl_status add_one(bl_handle *out, bl_handle *x) {
    return bl_assign(out, bl_add(x, bl_real(1)));
}

static void add_one_plainly(ffi_cif *interface, void *result, void **arguments, void *context) {
    (void)interface;
    (void)context;
    float *out = *(float **)arguments[0];
    const float *x = *(float **)arguments[1];
    for (int index = 0; index < COUNT; index++)
        out[index] = x[index] + 1;
    *(ffi_sarg *)result = 0;
}

static function make_bare_closure(void) {
    static ffi_type *types[] = {&ffi_type_pointer, &ffi_type_pointer};
    static ffi_cif interface;
    void *code;
    ffi_closure *closure = ffi_closure_alloc(sizeof *closure, &code);
    function result = NULL;
    if (closure != NULL && ffi_prep_cif(&interface, FFI_DEFAULT_ABI, 2, &ffi_type_sint, types) == FFI_OK &&
        ffi_prep_closure_loc(closure, &interface, add_one_plainly, NULL, code) == FFI_OK)
        memcpy((void *)&result, (const void *)&code, sizeof code);
    return result;
}

static double nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static void time_round(function called, void *out, void *x, double *best) {
    double start = nanoseconds();
    for (int call = 0; call < CALLS; call++)
        called(out, x);
    double each = (nanoseconds() - start) / CALLS;
    *best = *best == 0 || each < *best ? each : *best;
}

static bl_handle *wrap(float *data) {
    bl_handle *handle = NULL;
    bl_wrap(
        &(bl_tensor){.data = data, .ndim = 1, .dtype = {BL_TYPE_FLOAT, 32, 1}, .shape = &(int64_t){COUNT}},
        &handle);
    return handle;
}

int main(void) {
    static float x[COUNT] = {1, 2, 3, 4, 5, 6, 7, 8}, expected[COUNT], actual[COUNT];
    bl_handle *x_handle = wrap(x);
    bl_handle *out_handle = wrap(actual);
    function bare = make_bare_closure();
    bl_jit *jit;
    bl_c_function compiled;
    if (bare == NULL || bl_jit_create((bl_c_function)add_one, "ot", &jit, &compiled) != BL_OK ||
        ((function)compiled)(out_handle, x_handle) != BL_OK) {
        fprintf(stderr, "c_call: %s\n", bare == NULL ? "libffi made no closure" : bl_last_error());
        return EXIT_FAILURE;
    }
    double bare_time = 0;
    double jit_time = 0;
    for (int round = 0; round < ROUNDS; round++) {
        time_round(bare, expected, x, &bare_time);
        time_round((function)compiled, out_handle, x_handle, &jit_time);
    }
    printf("{\"jit_ns\": %.1f, \"closure_ns\": %.1f}\n", jit_time, bare_time);
    bl_jit_destroy(jit);
    bl_release(out_handle);
    bl_release(x_handle);
    for (int index = 0; index < COUNT; index++)
        if (actual[index] != expected[index])
            return EXIT_FAILURE;
    return EXIT_SUCCESS;
}
