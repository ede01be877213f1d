#include "frontend/python/torch/abi/probes.h"

#include <dlfcn.h>

#include "frontend/python/cpython/named_objects.h"
#include "frontend/python/cpython/signals.h"
#include "frontend/python/torch/abi/api.h"

/* Calls a function of brushless._torch.probes that describes torch through its public API. Each probe of a
 * layout compares that with what it reads, and is false, perhaps with an exception, if they differ. */
static PyObject *sample(const char *name) {
    return PyObject_CallMethod(bl_torch.probes, name, NULL);
}

static bool extents_match(const int64_t *extents, PyObject *expected) {
    for (Py_ssize_t axis = 0; axis < PyTuple_GET_SIZE(expected); axis++) {
        if (extents[axis] != PyLong_AsLongLong(PyTuple_GET_ITEM(expected, axis)))
            return false;
    }
    return true;
}

/* The first sample is copy-on-write, and so shows where the flags are. */
static bool checks_match(const bl_storage_impl *storage, bool checks_writes) {
    enum { OTHER_FLAGS = 3 }; /* From torch 2.16 on there are four. */
    if (bl_torch.checks_offset == 0)
        bl_torch.checks_offset = OTHER_FLAGS + !storage->flags[OTHER_FLAGS];
    return bl_checks_of(storage)->checks_writes == checks_writes;
}

/* Plain fields are compared before the pointers among them are followed. */
static bool tensor_matches(PyObject *facts) {
    PyObject *tensor, *sizes, *strides;
    unsigned long long keys, data;
    long long offset, count, bytes;
    unsigned version;
    int device, checks_writes;
    if (!PyArg_ParseTuple(facts, "OKKO!O!LLLIip", &tensor, &keys, &data, &PyTuple_Type, &sizes, &PyTuple_Type,
                          &strides, &offset, &count, &bytes, &version, &device, &checks_writes))
        return false;
    const bl_tensor_impl *impl = bl_impl(tensor);
    if (bl_torch.body_offset == 0)
        bl_torch.body_offset = sizeof *impl + (*(PyObject *const *)(impl + 1) == tensor ? 0 : sizeof(void *));
    return bl_body(impl)->keys == keys && (impl->weak_count & INT32_MAX) == 1 &&
           bl_body(impl)->object == tensor && bl_body(impl)->rank == PyTuple_GET_SIZE(sizes) &&
           bl_body(impl)->offset == offset && bl_body(impl)->element_count == count &&
           bl_impl_device(impl) == device && (bl_body(impl)->traits & BL_TRAITS_CUSTOM) == 0 &&
           extents_match(bl_impl_sizes(impl), sizes) && extents_match(bl_impl_strides(impl), strides) &&
           (uintptr_t)impl->storage->data == data && impl->storage->bytes == bytes &&
           checks_match(impl->storage, checks_writes) && bl_impl_version(impl) == version;
}

static bool probe_tensors(void) {
    PyObject *samples = sample("sample_tensors");
    bool matches = samples != NULL;
    for (Py_ssize_t index = 0; matches && index < PyList_GET_SIZE(samples); index++)
        matches = tensor_matches(PyList_GET_ITEM(samples, index));
    Py_XDECREF(samples);
    return matches;
}

static bool probe_materializers(void) {
    PyObject *clone = bl_part_is_on(BL_PART_FREEZE) ? sample("sample_lazy_clone") : NULL;
    bl_torch.has_materializers = clone != NULL && bl_torch.copy_on_write != NULL &&
                                 bl_impl(clone)->storage->materializer == bl_torch.copy_on_write;
    Py_XDECREF(clone);
    return bl_torch.has_materializers;
}

static bool probe_keys(void) {
    PyObject *samples = sample("sample_kinds"), *plain, *inference, *proxy, *custom, *conjugate;
    unsigned long long names_key;
    bool matches = samples != NULL && PyArg_ParseTuple(samples, "OOOOOK", &plain, &inference, &proxy, &custom,
                                                       &conjugate, &names_key);
    if (matches) {
        bl_torch.names_key = names_key;
        bl_torch.plain_keys = bl_body(bl_impl(plain))->keys;
        bl_torch.inference_keys = bl_body(bl_impl(inference))->keys;
        bl_torch.conjugate_key = bl_body(bl_impl(conjugate))->keys & ~bl_torch.plain_keys;
        bl_torch.python_keys = bl_body(bl_impl(proxy))->keys & ~bl_torch.plain_keys;
        matches = bl_impl(inference)->version == NULL && bl_torch.conjugate_key != 0 &&
                  (bl_body(bl_impl(custom))->traits & BL_TRAITS_CUSTOM) != 0;
    }
    Py_XDECREF(samples);
    return matches;
}

static bool probe_dtypes(void) {
    for (int index = 0; index < BL_TENSOR_DTYPE_COUNT; index++) {
        PyObject *dtype = bl_torch_find(bl_dtype_table[index].text);
        Py_XSETREF(bl_torch.dtypes[index], dtype);
        PyObject *tensor = dtype ? PyObject_CallMethod(bl_torch.probes, "sample_dtype", "O", dtype) : NULL;
        if (tensor == NULL)
            return false;
        int32_t code = bl_torch.dtype_codes[index] =
            (int32_t)(bl_body(bl_impl(tensor))->traits & BL_TRAITS_DTYPE);
        Py_DECREF(tensor);
        bl_tensor_handle handle;
        if (bl_torch.empty_strided(0, NULL, NULL, code, BL_DEVICE_CPU, 0, &handle) != 0)
            return false;
        tensor = bl_torch_wrap(handle, NULL);
        PyObject *found = tensor != NULL ? PyObject_GetAttrString(tensor, "dtype") : NULL;
        Py_XDECREF(tensor);
        Py_XDECREF(found);
        if (found != dtype)
            return false;
    }
    return true;
}

/* Steps a generator that enters a known state before each of its items, to its end. */
static bool matches_each_state(const char *name, bool (*state_matches)(PyObject *state)) {
    PyObject *states = sample(name), *state;
    bool matches = true;
    for (; states != NULL && (state = PyIter_Next(states)) != NULL; Py_DECREF(state))
        matches = matches && state_matches(state);
    Py_XDECREF(states);
    return matches && !PyErr_Occurred();
}

static intptr_t callers_mode_count;

static bool thread_state_matches(PyObject *state) {
    const bl_torch_thread_locals *thread = bl_torch_thread();
    int flags, added_modes;
    if (!PyArg_ParseTuple(state, "ii", &flags, &added_modes))
        return false;
    if (flags & BL_INFERENCE_MODE)
        bl_torch.inference_change = *thread->keys;
    return (thread->autograd->flags & (BL_GRAD_MODE | BL_INFERENCE_MODE)) == flags &&
           thread->functions->disabled == BL_FUNCTIONS_DISABLED &&
           bl_torch_mode_count() == callers_mode_count + added_modes;
}

static bool subclasses_are_disabled(PyObject *Py_UNUSED(state)) {
    return bl_torch_thread()->functions->disabled == BL_SUBCLASSES_DISABLED;
}

static bool probe_thread_state(void) {
    bool has_sixth_flag = bl_object_at("torch._C:_is_grad_layout_enforcement_enabled") != NULL;
    if (!has_sixth_flag && !PyErr_ExceptionMatches(PyExc_AttributeError))
        return false;
    bl_clear_own_error();
    bl_torch.autograd_mask = has_sixth_flag ? 0x3f : 0x1f;
    callers_mode_count = bl_torch_mode_count();
    if (!matches_each_state("sample_states", thread_state_matches) || bl_torch.inference_change.excluded == 0)
        return false;
    /* torch disables subclasses only where all is enabled, so this tests both numbers. */
    bl_torch_restore_functions(BL_FUNCTIONS_ENABLED);
    bool matches = matches_each_state("sample_disabled_subclasses", subclasses_are_disabled);
    bl_torch_disable_functions();
    return matches;
}

static bool saved_tensor_hooks_match(PyObject *has_hooks) {
    return bl_has_saved_tensor_hooks() == (has_hooks == Py_True);
}

static bool probe_saved_tensor_hooks(void) {
    return matches_each_state("sample_hooks", saved_tensor_hooks_match);
}

static bool node_hooks_match(PyObject *has_hooks) {
    return bl_has_node_hooks() == (has_hooks == Py_True);
}

static bool probe_node_hooks(void) {
    return matches_each_state("sample_node_hooks", node_hooks_match);
}

typedef enum row_kind { OBJECT, NAME, SYMBOL, LAYOUT, ATTRIBUTE, FUNCTION } row_kind;

typedef struct row {
    row_kind kind;
    bl_torch_part part;
    const char *name;
    void *field;
    bool (*probe)(void);
} row;

#define OBJECT_ROW(part, field, path) {OBJECT, BL_PART_##part, path, (void *)&bl_torch.field, NULL},
#define NAME_ROW(part, path) {NAME, BL_PART_##part, path, NULL, NULL},
#define SYMBOL_ROW(part, field, name, ...) {SYMBOL, BL_PART_##part, name, (void *)&bl_torch.field, NULL},
#define LAYOUT_ROW(part, name, probe) {LAYOUT, BL_PART_##part, name, NULL, probe},
#define ATTRIBUTE_ROW(part, path) {ATTRIBUTE, BL_PART_##part, path, NULL, NULL},
#define FUNCTION_ROW(part, path) {FUNCTION, BL_PART_##part, path, NULL, NULL},
static const row rows[] = {
    BL_TORCH_SURFACE(OBJECT_ROW, NAME_ROW, SYMBOL_ROW, LAYOUT_ROW, ATTRIBUTE_ROW, FUNCTION_ROW)};

static bool passes(const row *probed) {
    if (probed->kind == LAYOUT)
        return !bl_part_is_on(probed->part) || probed->probe();
    void *found = probed->kind != SYMBOL     ? (void *)bl_object_at(probed->name)
                  : bl_torch.library != NULL ? dlsym(bl_torch.library, probed->name)
                                             : NULL;
    if (probed->field != NULL)
        memcpy(probed->field, (const void *)&found, sizeof found);
    return found != NULL;
}

static int probe_rows(row_kind kind) {
    for (const row *probed = rows; probed < rows + BL_COUNT_OF(rows); probed++) {
        if (probed->kind != kind || passes(probed))
            continue;
        /* These say nothing about torch. */
        if (PyErr_Occurred() && (!bl_is_own_error() || PyErr_ExceptionMatches(PyExc_RecursionError) ||
                                 PyErr_ExceptionMatches(PyExc_MemoryError)))
            return -1;
        PyErr_Clear();
        PyObject *reason = PyUnicode_FromFormat("this torch differs in %s", probed->name);
        int status = reason != NULL ? bl_turn_off(probed->part, reason) : -1;
        if (status == 0 && probed->part == BL_PART_CALLS)
            PyErr_SetObject(PyExc_ImportError, reason);
        Py_XDECREF(reason);
        if (PyErr_Occurred())
            return -1;
    }
    return 0;
}

static int find_objects(void) {
#define FIND_OBJECT(field, path) (bl_torch.field = bl_object_at(path)) != NULL &&
    return BL_TORCH_OBJECTS(FIND_OBJECT) true ? 0 : -1;
}

/* A search from the library that defines Tensor also covers those that it needs. */
static int probe_symbols(void) {
    Dl_info info;
    if (dladdr(bl_torch.tensor_base, &info) != 0)
        bl_torch.library = dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    return probe_rows(SYMBOL);
}

/* It is the byte that changes with grad mode. If there is none, probe_thread_state fails. */
static void find_autograd_flags(void) {
    enum { GREATEST_OFFSET = 24 };
    const volatile uint8_t *bytes = bl_torch.autograd_state();
    bool is_enabled = bl_torch.grad_mode();
    for (size_t offset = 0; offset <= GREATEST_OFFSET; offset++) {
        uint8_t before = bytes[offset];
        bl_torch.set_grad_mode(!is_enabled);
        bool has_changed = bytes[offset] != before;
        bl_torch.set_grad_mode(is_enabled);
        if (has_changed) {
            bl_torch.autograd_offset = offset;
            return;
        }
    }
}

/* The first compiled call may come under any mode, so these run in a state of their own. */
static int probe_layouts(void) {
    find_autograd_flags();
    const bl_torch_thread_locals *thread = bl_torch_thread();
    bl_local_keys keys = *thread->keys;
    *thread->keys = (bl_local_keys){0};
    PyObject *guard = sample("enter_default_state");
    int status = -1;
    if (guard != NULL) {
        *thread->keys = (bl_local_keys){0};
        status = probe_rows(LAYOUT);
        PyObject *type, *value, *traceback;
        PyErr_Fetch(&type, &value, &traceback);
        Py_XDECREF(PyObject_CallMethod(guard, "close", NULL));
        PyErr_Restore(type, value, traceback);
        Py_DECREF(guard);
    }
    *thread->keys = keys;
    return status;
}

int bl_torch_probe(void) {
    if (bl_parts_initialize() < 0)
        return -1;
    /* Even a probe may crash on a torch that has failed the self-test. */
    if (!bl_part_is_on(BL_PART_CALLS)) {
        PyErr_SetString(PyExc_ImportError, "the self-test has failed");
        return -1;
    }
    return probe_rows(OBJECT) < 0 || probe_rows(NAME) < 0 || find_objects() < 0 || probe_symbols() < 0 ||
                   probe_layouts() < 0
               ? -1
               : 0;
}

bool bl_torch_may_restate(const char *path) {
    for (size_t index = 0; index < BL_COUNT_OF(rows); index++)
        if (rows[index].part != BL_PART_CALLS && strcmp(rows[index].name, path) == 0)
            return bl_part_is_on(rows[index].part);
    return false;
}

PyObject *bl_torch_surface(void) {
    static const char *const kinds[] = {"object", "name", "symbol", "layout", "attribute", "function"};
    PyObject *list = PyList_New(BL_COUNT_OF(rows));
    for (size_t index = 0; list != NULL && index < BL_COUNT_OF(rows); index++) {
        const row *each = &rows[index];
        PyObject *item = Py_BuildValue("sss", kinds[each->kind], bl_part_names[each->part], each->name);
        if (item != NULL)
            PyList_SET_ITEM(list, index, item);
        else
            Py_CLEAR(list);
    }
    return list;
}
