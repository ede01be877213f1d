#include "frontend/python/torch/abi/storage_watch.h"

#include "frontend/python/cpython/signals.h"
#include "runtime/weight_store.h"

typedef struct watch {
    PyObject *reference; /* A weak one, whose callback ends the watch. */
    uint64_t epoch;
} watch;

static bl_map watches; /* By the address of the storage. */
static uint64_t last_epoch;

static void mark(bl_storage_impl *storage) {
    (void)storage;
}

static bool is_marked(const bl_storage_impl *storage) {
    return bl_torch.has_materializers && bl_checks_of(storage)->checks_writes &&
           storage->materializer == mark;
}

uint64_t bl_storage_epoch(const bl_storage_impl *storage) {
    const watch *found = is_marked(storage) ? bl_map_get(&watches, (uintptr_t)storage) : NULL;
    return found != NULL ? found->epoch : 0;
}

static PyObject *end_watch(PyObject *address, PyObject *reference) {
    uintptr_t key = (uintptr_t)PyLong_AsVoidPtr(address);
    watch *found = bl_map_get(&watches, key);
    if (found != NULL && found->reference == reference) {
        bl_map_remove(&watches, key);
        bl_weights_forget(found->epoch);
        bl_free(found);
        Py_DECREF(reference);
    }
    Py_RETURN_NONE;
}

/* torch keeps a storage's Python object alive for as long as the storage. NULL when memory ran out. */
static watch *find_watch(PyObject *object, const bl_storage_impl *storage) {
    static PyMethodDef definition = {"end_watch", end_watch, METH_O, NULL};
    watch *found = bl_map_get(&watches, (uintptr_t)storage);
    if (found != NULL)
        return found;
    PyObject *address = PyLong_FromVoidPtr((void *)storage);
    PyObject *callback = address != NULL ? PyCFunction_New(&definition, address) : NULL;
    PyObject *reference = callback != NULL ? PyWeakref_NewRef(object, callback) : NULL;
    Py_XDECREF(address);
    Py_XDECREF(callback);
    /* A collection may have let another thread get here first. */
    found = bl_map_get(&watches, (uintptr_t)storage);
    watch *created = reference != NULL && found == NULL ? bl_allocate(sizeof *created) : NULL;
    if (created != NULL && bl_map_set(&watches, (uintptr_t)storage, created)) {
        created->reference = reference;
        return created;
    }
    bl_free(created);
    Py_XDECREF(reference);
    return found;
}

static bool is_private(PyObject *object) {
    PyObject *answer = PyObject_CallOneArg(bl_torch.is_shared, object);
    Py_XDECREF(answer);
    return answer == Py_False;
}

/* It changes an operator for the whole process, so it waits until a storage is to be watched. */
static bool allow_lazy_clones(void) {
    static bool has_begun;
    if (has_begun)
        return true;
    has_begun = true;
    PyObject *result = PyObject_CallNoArgs(bl_torch.allow_lazy_clones);
    Py_XDECREF(result);
    has_begun = result != NULL;
    return has_begun;
}

uint64_t bl_storage_watch(PyObject *tensor) {
    bl_storage_impl *storage = bl_impl(tensor)->storage;
    uint64_t epoch = bl_storage_epoch(storage);
    if (epoch != 0 || !bl_torch.has_materializers)
        return epoch;
    int32_t functions = bl_torch_disable_functions();
    PyObject *object = allow_lazy_clones() ? PyObject_CallOneArg(bl_torch.untyped_storage, tensor) : NULL;
    bl_torch_restore_functions(functions);
    watch *found = object != NULL && bl_impl(tensor)->storage == storage && is_private(object)
                       ? find_watch(object, storage)
                       : NULL;
    if (found != NULL && (!bl_checks_of(storage)->checks_writes || is_marked(storage))) {
        if (found->epoch != 0)
            bl_weights_forget(found->epoch);
        epoch = found->epoch = ++last_epoch;
        storage->materializer = mark;
        bl_checks_of(storage)->checks_writes = true;
    }
    Py_XDECREF(object);
    bl_clear_own_error();
    return epoch;
}

bool bl_storage_prepare_write(bl_storage_impl *storage) {
    bl_storage_checks *checks = bl_checks_of(storage);
    if (is_marked(storage)) {
        storage->materializer = NULL;
        checks->checks_writes = checks->refuses_writes || checks->refuses_reads || checks->warns_of_writes;
    }
    return !checks->checks_writes;
}

void bl_torch_end_watch(PyObject *tensor) {
    if (bl_torch.has_materializers && bl_torch_is_tensor(tensor) && bl_impl(tensor)->storage != NULL)
        (void)bl_storage_prepare_write(bl_impl(tensor)->storage);
}
