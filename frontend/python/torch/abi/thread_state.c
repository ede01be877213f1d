#include "frontend/python/torch/abi/thread_state.h"

#include "frontend/python/cpython/internals.h"

/* The meaning of bl_thread_state's words. It has no padding, so equal states have equal bytes. */
typedef union state {
    bl_thread_state thread_state;
    struct {
        bl_local_keys keys; /* Autocast, dispatch modes, functorch and JIT traces all show here. */
        uint8_t autograd_flags, functions_disabled, skips_next_function, has_forward_level;
        int8_t cpu_autocast_dtype, cuda_autocast_dtype;
        uint16_t autocast_caches;
        int64_t autocast_depth;
        bl_settings settings;
    };
} state;

_Static_assert(sizeof(state) == sizeof(bl_thread_state), "the fields fill the words exactly");

static PyObject *level_name;

int bl_thread_state_initialize(void) {
    Py_XSETREF(level_name, PyUnicode_InternFromString("_current_level"));
    return level_name != NULL ? 0 : -1;
}

/* The level is a Python global, so it is looked up only when its module's globals have changed. */
static bool has_forward_level(void) {
    static int64_t version = BL_NO_VERSION;
    static bool answer;
    PyObject *globals = bl_torch.forward_ad_globals;
    if (*bl_dict_version_word(globals) != version) {
        PyObject *level = PyDict_GetItem(globals, level_name);
        answer = level == NULL || !PyLong_Check(level) || PyNumber_AsSsize_t(level, NULL) >= 0;
        version = bl_dict_version(globals);
    }
    return answer;
}

/* All but the settings. */
static inline state read_thread(void) {
    const bl_torch_thread_locals *thread = bl_torch_thread();
    /* torch has no other way to ask for the depth. */
    bl_torch.enter_autocast();
    return (state){
        .keys = *thread->keys,
        .autograd_flags = thread->autograd->flags & bl_torch.autograd_mask,
        .functions_disabled = (uint8_t)thread->functions->disabled,
        .skips_next_function = thread->functions->skips_next,
        .has_forward_level = has_forward_level(),
        .cpu_autocast_dtype = bl_torch.autocast_dtype(BL_DEVICE_CPU),
        .cuda_autocast_dtype = bl_torch.autocast_dtype(BL_DEVICE_CUDA),
        .autocast_caches = bl_torch.autocast_caches(),
        .autocast_depth = bl_torch.leave_autocast(),
    };
}

void bl_thread_state_read(bl_thread_state *thread_state) {
    state now = read_thread();
    now.settings = bl_settings_read();
    *thread_state = now.thread_state;
}

int bl_thread_state_change(const bl_thread_state *from, const bl_thread_state *to) {
    const bl_torch_thread_locals *thread = bl_torch_thread();
    state old = {.thread_state = *from}, new = {.thread_state = *to};
    *thread->keys = new.keys;
    thread->autograd->flags = (thread->autograd->flags & ~bl_torch.autograd_mask) | new.autograd_flags;
    thread->functions->disabled = new.functions_disabled;
    thread->functions->skips_next = new.skips_next_function;
    if (old.cpu_autocast_dtype != new.cpu_autocast_dtype)
        bl_torch.set_autocast_dtype(BL_DEVICE_CPU, new.cpu_autocast_dtype);
    if (old.cuda_autocast_dtype != new.cuda_autocast_dtype)
        bl_torch.set_autocast_dtype(BL_DEVICE_CUDA, new.cuda_autocast_dtype);
    if (old.autocast_caches != new.autocast_caches)
        bl_torch.set_autocast_caches(new.autocast_caches);
    for (int64_t depth = old.autocast_depth; depth < new.autocast_depth; depth++)
        bl_torch.enter_autocast();
    for (int64_t depth = old.autocast_depth; depth > new.autocast_depth; depth--)
        bl_torch.leave_autocast();
    return 0;
}

bool bl_thread_state_is_foreign(const bl_thread_state *thread_state) {
    state given = {.thread_state = *thread_state};
    return given.has_forward_level || (given.keys.included & ~bl_torch.inference_change.included) != 0;
}

bl_settings bl_thread_state_settings(const bl_thread_state *thread_state) {
    return ((state){.thread_state = *thread_state}).settings;
}

bool bl_thread_state_has_current_settings(const bl_thread_state *thread_state) {
    return bl_settings_equal(bl_thread_state_settings(thread_state), bl_settings_read());
}

bool bl_thread_state_is_deterministic(const bl_thread_state *thread_state) {
    return bl_settings_are_deterministic(bl_thread_state_settings(thread_state));
}

bool bl_thread_state_is_inference(const bl_thread_state *thread_state) {
    return (((state){.thread_state = *thread_state}).autograd_flags & BL_INFERENCE_MODE) != 0;
}

bool bl_thread_state_is_in_autocast_block(const bl_thread_state *thread_state) {
    return ((state){.thread_state = *thread_state}).autocast_depth > 0;
}

intptr_t bl_torch_mode_count(void) {
    const bl_function_state *functions = bl_torch_thread()->functions;
    return functions->end_of_modes - functions->first_mode;
}

bool bl_torch_allows_modes(void) {
    return bl_torch_thread()->functions->disabled != BL_FUNCTIONS_DISABLED;
}

bool bl_torch_allows_overrides(void) {
    return bl_torch_thread()->functions->disabled == BL_FUNCTIONS_ENABLED;
}

void bl_thread_state_enter(const bl_thread_state *recorded, bl_thread_state *saved) {
    *saved = read_thread().thread_state;
    state wanted = {.thread_state = *recorded};
    wanted.functions_disabled = BL_FUNCTIONS_DISABLED;
    wanted.skips_next_function = false;
    /* A visit must neither fill the cache of casts nor clear it. */
    wanted.autocast_caches = false;
    wanted.autocast_depth = ((state){.thread_state = *saved}).autocast_depth;
    bl_thread_state_change(saved, &wanted.thread_state);
}

void bl_thread_state_leave(const bl_thread_state *saved) {
    bl_thread_state now = read_thread().thread_state;
    bl_thread_state_change(&now, saved);
}

bl_thread_state bl_thread_state_for_replay(const bl_thread_state *thread_state) {
    state wanted = {.thread_state = *thread_state};
    wanted.keys.included &= ~bl_torch.inference_change.included;
    wanted.keys.excluded &= ~(bl_torch.inference_change.excluded | bl_torch.python_keys);
    wanted.autograd_flags &= ~BL_INFERENCE_MODE;
    return wanted.thread_state;
}

bl_thread_state bl_thread_state_for_autograd(const bl_thread_state *thread_state) {
    state wanted = {.thread_state = *thread_state};
    wanted.keys = (bl_local_keys){0};
    return wanted.thread_state;
}

bool bl_thread_state_is_plain(const bl_thread_state *thread_state) {
    state given = {.thread_state = *thread_state};
    return given.keys.included == 0 && (given.keys.excluded & ~bl_torch.names_key) == 0 &&
           !given.has_forward_level && given.settings.overridden_kernels == 0;
}
