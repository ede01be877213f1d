// Leaves a call by an exception or by longjmp, from each kind of the program's code, and then calls again.
#include <brushless.h>

#include <cassert>
#include <csetjmp>
#include <initializer_list>

namespace {

enum class Place { nowhere, function, mode, host_call, effect };

Place leave_from = Place::nowhere;
bool should_jump;
std::jmp_buf landing;
int interceptions;

void reach(Place here) {
    if (here == leave_from && should_jump)
        std::longjmp(landing, 1);
    if (here == leave_from)
        throw here;
}

bl_handle *count_operator(void *, const bl_operation *operation) {
    interceptions++;
    reach(Place::mode);
    return bl_apply(operation);
}

int double_it(bl_tensor *result, const bl_tensor *source) {
    reach(Place::host_call);
    *static_cast<float *>(result->data) = 2 * *static_cast<float *>(source->data);
    return 0;
}

void observe() {
    reach(Place::effect);
}

bl_status twice(bl_handle *out, bl_handle *x) {
    bl_begin();
    bl_handle *positive = bl_relu(x);
    reach(Place::function);
    bl_assign(out, bl_call_host(reinterpret_cast<bl_c_function>(double_it), x, "ot", positive));
    bl_call_effect(observe, "");
    return bl_end();
}

bl_handle *wrap(float *number) {
    bl_tensor tensor{};
    tensor.data = number;
    tensor.dtype = {BL_TYPE_FLOAT, 32, 1};
    bl_handle *handle;
    assert(bl_wrap(&tensor, &handle) == BL_OK);
    return handle;
}

template <typename Call> void expect_to_leave(Call call) {
    try {
        if (setjmp(landing) == 0) {
            call();
            assert(!"the call returned");
        }
    } catch (Place) {
    }
    assert(bl_end() == BL_INVALID_ARGUMENT); // No scope is left open.
}

void leave_and_call_again(Place place) {
    static float input = 3, output;
    bl_handle *x = wrap(&input), *out = wrap(&output);
    bl_jit *jit;
    bl_c_function erased;
    assert(bl_jit_create(reinterpret_cast<bl_c_function>(twice), "ot", &jit, &erased) == BL_OK);
    auto compiled = reinterpret_cast<decltype(&twice)>(erased);
    leave_from = place;
    for (int round = 0; round < 20; round++)
        expect_to_leave([&] { compiled(out, x); });
    if (place == Place::function)
        expect_to_leave(
            [&] { bl_export(reinterpret_cast<bl_c_function>(twice), "twice", nullptr, "ot", x); });
    if (place == Place::mode)
        expect_to_leave([&] { bl_assign(out, x); });

    leave_from = Place::nowhere;
    output = 0;
    int64_t plain_calls;
    assert(compiled(out, x) == BL_OK && output == 6);
    assert(bl_jit_counter(jit, "uncompiled_calls", &plain_calls) == BL_OK && plain_calls == 0);
    interceptions = 0;
    assert(bl_assign(out, x) == BL_OK && interceptions == 1); // The mode is still there.
    bl_jit_destroy(jit);
    bl_release(x);
    bl_release(out);
}

} // namespace

int main() {
    const bl_mode mode = {count_operator, nullptr};
    bl_push_mode(&mode);
    for (bool jumps : {false, true}) {
        should_jump = jumps;
        for (Place place : {Place::function, Place::mode, Place::host_call, Place::effect})
            leave_and_call_again(place);
    }
}
