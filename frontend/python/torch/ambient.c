#include "frontend/python/torch/ambient.h"

#include "frontend/python/cpython.h"

/* The meaning of bl_ambient's words. It has no padding, so equal states have equal bytes. */
typedef union state {
    bl_ambient ambient;
    struct {
        bl_local_keys keys; /* Autocast, dispatch modes, functorch and JIT traces all show here. */
        uint8_t autograd_flags, functions_disabled, skips_next_function, has_forward_level;
        int8_t cpu_autocast_dtype, cuda_autocast_dtype;
        uint16_t autocast_caches;
        int64_t autocast_depth;
        bl_settings settings;
    };
} state;

_Static_assert(sizeof(state) == sizeof(bl_ambient), "the fields fill the words exactly");

static PyObject *level_name;

int bl_ambient_initialize(void) {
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
    const bl_thread_state *thread = bl_torch_thread();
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

void bl_ambient_read(bl_ambient *ambient) {
    state now = read_thread();
    now.settings = bl_settings_read();
    *ambient = now.ambient;
}

int bl_ambient_change(const bl_ambient *from, const bl_ambient *to) {
    const bl_thread_state *thread = bl_torch_thread();
    state old = {.ambient = *from}, new = {.ambient = *to};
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

bool bl_ambient_is_foreign(const bl_ambient *ambient) {
    state given = {.ambient = *ambient};
    return given.has_forward_level || (given.keys.included & ~bl_torch.inference_change.included) != 0;
}

bl_settings bl_ambient_settings(const bl_ambient *ambient) {
    return ((state){.ambient = *ambient}).settings;
}

bool bl_ambient_has_current_settings(const bl_ambient *ambient) {
    return bl_settings_equal(bl_ambient_settings(ambient), bl_settings_read());
}

bool bl_ambient_is_deterministic(const bl_ambient *ambient) {
    return bl_settings_are_deterministic(bl_ambient_settings(ambient));
}

bool bl_ambient_is_in_autocast_block(const bl_ambient *ambient) {
    return ((state){.ambient = *ambient}).autocast_depth > 0;
}

intptr_t bl_torch_mode_count(void) {
    const bl_function_state *functions = bl_torch_thread()->functions;
    return functions->end_of_modes - functions->first_mode;
}

void bl_ambient_enter(const bl_ambient *recorded, bl_ambient *saved) {
    *saved = read_thread().ambient;
    state wanted = {.ambient = *recorded};
    wanted.functions_disabled = BL_FUNCTIONS_DISABLED;
    wanted.skips_next_function = false;
    /* A visit must neither fill the cache of casts nor clear it. */
    wanted.autocast_caches = false;
    wanted.autocast_depth = ((state){.ambient = *saved}).autocast_depth;
    bl_ambient_change(saved, &wanted.ambient);
}

void bl_ambient_leave(const bl_ambient *saved) {
    bl_ambient now = read_thread().ambient;
    bl_ambient_change(&now, saved);
}

bl_ambient bl_ambient_for_replay(const bl_ambient *ambient) {
    state wanted = {.ambient = *ambient};
    wanted.keys.included &= ~bl_torch.inference_change.included;
    wanted.keys.excluded &= ~(bl_torch.inference_change.excluded | bl_torch.python_keys);
    wanted.autograd_flags &= ~BL_INFERENCE_MODE;
    return wanted.ambient;
}

bl_ambient bl_ambient_for_autograd(const bl_ambient *ambient) {
    state wanted = {.ambient = *ambient};
    wanted.keys = (bl_local_keys){0};
    return wanted.ambient;
}

bool bl_ambient_is_plain(const bl_ambient *ambient) {
    state given = {.ambient = *ambient};
    return given.keys.included == 0 && (given.keys.excluded & ~bl_torch.names_key) == 0 &&
           !given.has_forward_level && given.settings.overridden_kernels == 0;
}
