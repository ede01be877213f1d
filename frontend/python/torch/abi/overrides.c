/* torch.library keeps a set with a text such as "aten/div.Tensor/CPU" for each kernel that it has registered.
 */
#include "frontend/python/torch/abi/overrides.h"

#include "frontend/python/cpython/internals.h"

static _Thread_local bool *python_flag;
static Py_ssize_t scanned_size = -1; /* Of the set, when the fingerprint was last computed. */

/* The part of the next entry that follows "aten/", among those that a CPU tensor can reach. NULL at the end.
 */
static const char *next_override(Py_ssize_t *cursor, Py_hash_t *hash) {
    static const char prefix[] = "aten/";
    static const char *const keys[] = {"",
                                       "CPU",
                                       "Autograd",
                                       "AutogradCPU",
                                       "AutocastCPU",
                                       "ADInplaceOrView",
                                       "BackendSelect",
                                       "CompositeImplicitAutograd",
                                       "CompositeExplicitAutograd",
                                       "CompositeExplicitAutogradNonFunctional"};
    for (PyObject *entry; bl_set_next(bl_torch.library_kernels, cursor, &entry);) {
        const char *text =
            PyUnicode_CheckExact(entry) && PyUnicode_IS_ASCII(entry) ? PyUnicode_DATA(entry) : "";
        if (strncmp(text, prefix, sizeof prefix - 1) != 0)
            continue;
        const char *key = strrchr(text, '/') + 1;
        for (size_t index = 0; index < BL_COUNT_OF(keys); index++) {
            if (strcmp(key, keys[index]) == 0) {
                *hash = PyObject_Hash(entry);
                return text + sizeof prefix - 1;
            }
        }
    }
    return NULL;
}

static PyObject *note_addition(PyObject *self, PyObject *unused) {
    (void)self, (void)unused;
    scanned_size = -1;
    Py_RETURN_NONE;
}

/* A set has no version, and a removal and an addition together can leave all its counts as they were. So
 * torch.library is made to add through a wrapper that tells us. A removal alone shows in the size. */
int bl_overrides_initialize(void) {
    static PyMethodDef definition = {"note_addition", note_addition, METH_NOARGS, NULL};
    if (!PySet_CheckExact(bl_torch.library_kernels)) {
        PyErr_SetString(PyExc_ImportError, "this torch differs in torch.library:_impls");
        return -1;
    }
    PyObject *result =
        PyObject_CallFunction(bl_torch.report_additions, "N", PyCFunction_New(&definition, NULL));
    Py_XDECREF(result);
    return result != NULL ? 0 : -1;
}

uint32_t bl_overrides_fingerprint(void) {
    static uint32_t fingerprint;
    if (PySet_GET_SIZE(bl_torch.library_kernels) == scanned_size)
        return fingerprint;
    scanned_size = PySet_GET_SIZE(bl_torch.library_kernels);
    fingerprint = 0;
    Py_hash_t hash;
    for (Py_ssize_t cursor = 0; next_override(&cursor, &hash) != NULL;)
        fingerprint = (fingerprint ^ (uint32_t)hash) | 1;
    return fingerprint;
}

bool bl_is_overridden(const char *name) {
    if (bl_overrides_fingerprint() == 0)
        return false;
    size_t length = strlen(name);
    Py_ssize_t cursor = 0;
    Py_hash_t hash;
    for (const char *entry; (entry = next_override(&cursor, &hash)) != NULL;) {
        if (strcspn(entry, "./") == length && strncmp(entry, name, length) == 0)
            return true;
    }
    return false;
}

static int note_python(PyObject *unused, PyFrameObject *frame, int event, PyObject *argument) {
    (void)unused, (void)frame, (void)event, (void)argument;
    *python_flag = true;
    return 0;
}

PyObject *bl_call_noting_python(PyObject *callable, PyObject *arguments, PyObject *keywords,
                                bool *has_run_python) {
    PyThreadState *thread = PyThreadState_Get();
    Py_tracefunc profiler = thread->c_profilefunc;
    PyObject *profiler_state = Py_XNewRef(thread->c_profileobj), *type, *value, *traceback;
    bool *outer_flag = python_flag;
    python_flag = has_run_python;
    PyEval_SetProfile(note_python, NULL);
    PyObject *result = PyObject_Call(callable, arguments, keywords);
    PyErr_Fetch(&type, &value, &traceback);
    PyEval_SetProfile(profiler, profiler_state);
    PyErr_Restore(type, value, traceback);
    python_flag = outer_flag;
    Py_XDECREF(profiler_state);
    return result;
}
