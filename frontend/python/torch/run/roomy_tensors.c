#include "frontend/python/torch/run/roomy_tensors.h"

#include "frontend/python/cpython/internals.h"
#include "frontend/python/torch/abi/thread_state.h"

enum {
    LEAST_BYTES = 16 << 10, /* Fewer are as quick to copy. */
    MOST_SETTLINGS = 3,
    MOST_VISITS = 1 << 14,
    DEEPEST_VISIT = 4,
};

typedef struct lineage {
    PyObject *tensor; /* Owned. */
    bool was_roomy, has_successor;
    bool is_private; /* When that was last judged. */
    bool is_view;    /* In eager. */
    int settling_count;
    bl_thread_state view_state;
} lineage;

static _Thread_local struct {
    BL_ARRAY(lineage) lineages;
    size_t cursor; /* Steps come in the same order each time, so a search starts at the last hit. */
    bool checks_settle, check_wants_view;
} thread;

bool bl_find_runs(const bl_tensor_impl *impl, bl_pitched_runs *runs) {
    const int64_t *sizes = bl_impl_sizes(impl), *strides = bl_impl_strides(impl);
    int axis = (int)bl_body(impl)->rank - 1;
    *runs = (bl_pitched_runs){1, 1, 0};
    for (; axis >= 0 && strides[axis] == runs->length; axis--)
        runs->length *= sizes[axis];
    runs->pitch = axis >= 0 ? strides[axis] : runs->length;
    for (; axis >= 0 && strides[axis] == runs->pitch * runs->count; axis--)
        runs->count *= sizes[axis];
    return axis < 0;
}

void bl_fill_roomy_strides(const int64_t *sizes, int rank, int axis, int64_t capacity, int64_t *strides) {
    int64_t stride = 1;
    for (int index = rank - 1; index >= 0; index--) {
        strides[index] = stride;
        stride *= index == axis ? capacity : sizes[index];
    }
}

static bool move_to_dense_memory(bl_tensor_impl *impl, bl_dtype dtype, const bl_pitched_runs *runs) {
    int rank = (int)bl_body(impl)->rank, bytes = bl_dtype_table[dtype].bytes;
    bl_extents dense = {0};
    memcpy(dense.sizes, bl_impl_sizes(impl), (size_t)rank * sizeof *dense.sizes);
    bl_fill_roomy_strides(dense.sizes, rank, -1, 0, dense.strides);
    bl_tensor_handle fresh = bl_allocate_tensor(dtype, rank, &dense);
    if (fresh == NULL)
        return false;
    for (int64_t run = 0; run < runs->count; run++)
        memcpy((*fresh)->storage->data + run * runs->length * bytes,
               bl_impl_data(impl, bytes) + run * runs->pitch * bytes, (size_t)(runs->length * bytes));
    bl_impl_exchange_memory(impl, *fresh);
    bl_torch.release(fresh);
    return true;
}

static lineage *find_lineage(PyObject *tensor) {
    for (size_t passed = 0; passed < thread.lineages.count; passed++) {
        size_t index = (thread.cursor + passed) % thread.lineages.count;
        if (thread.lineages.items[index].tensor == tensor) {
            thread.cursor = index;
            return &thread.lineages.items[index];
        }
    }
    return NULL;
}

/* The object becomes a view of all of a new tensor that has its memory. A finalizer must not run meanwhile,
 * since it could change the lineages. */
static void become_view(PyObject *object, const bl_thread_state *thread_state) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    bool collects = PyGC_Disable();
    bl_thread_state saved;
    bl_thread_state_enter(thread_state, &saved);
    bl_tensor_impl *impl = bl_impl(object);
    int rank = (int)bl_body(impl)->rank;
    const int64_t *sizes = bl_impl_sizes(impl), *strides = bl_impl_strides(impl);
    bl_tensor_handle handle = NULL;
    PyObject *base = bl_torch.reinterpret(&impl, rank, sizes, strides, 0, &handle) == 0
                         ? bl_torch_wrap(handle, Py_TYPE(object))
                         : NULL;
    PyObject *view = base != NULL ? bl_strided_view(base, rank, sizes, strides, 0) : NULL;
    Py_XDECREF(view != NULL ? PyObject_CallFunctionObjArgs(bl_torch.swap_impl, object, view, NULL) : NULL);
    Py_XDECREF(view);
    Py_XDECREF(base);
    bl_thread_state_leave(&saved);
    if (collects)
        PyGC_Enable();
    PyErr_Restore(type, value, traceback);
}

/* Code that has turned __torch_function__ off may have viewed or rearranged it, and then it has to stay as it
 * is. */
bool bl_settle_tensor(PyObject *object) {
    if (!bl_is_roomy(object))
        return true;
    bl_tensor_impl *impl = bl_impl(object);
    bl_dtype dtype;
    bl_pitched_runs runs;
    bool moves = impl->strong_count == 1 && bl_impl_is_plain(impl, &dtype) && bl_find_runs(impl, &runs) &&
                 bl_impl_has_memory(impl, bl_dtype_table[dtype].bytes);
    if (moves && !move_to_dense_memory(impl, dtype, &runs))
        return false;
    Py_SET_TYPE(object, (PyTypeObject *)Py_NewRef(bl_torch.tensor_class));
    Py_DECREF(bl_torch.roomy_class);
    const lineage *line = find_lineage(object);
    if (moves && line != NULL && line->is_view)
        become_view(object, &line->view_state);
    return true;
}

static int count_settlings(const lineage *line) {
    return line->settling_count + (line->was_roomy && !bl_is_roomy(line->tensor));
}

bool bl_deserves_room(PyObject *tensor, bool is_likely_to_grow_on) {
    const lineage *line = find_lineage(tensor);
    if ((line == NULL || !line->is_private) && bl_has_other_threads(PyThreadState_Get()))
        return false;
    if (line == NULL)
        return is_likely_to_grow_on;
    return !line->has_successor && count_settlings(line) < MOST_SETTLINGS;
}

bool bl_continue_lineage(PyObject *past, PyObject *grown, const bl_thread_state *view_state) {
    if (!bl_is_roomy(grown) && bl_impl(grown)->storage->bytes < LEAST_BYTES)
        return false;
    lineage *line = find_lineage(past), next = {grown, .was_roomy = bl_is_roomy(grown)};
    if (view_state != NULL) {
        next.is_view = true;
        next.view_state = *view_state;
    }
    bool was_followed = line != NULL;
    if (was_followed) {
        next.settling_count = count_settlings(line);
        line->has_successor = true;
    }
    if (BL_APPEND(thread.lineages, next))
        Py_INCREF(grown);
    else
        (void)bl_settle_tensor(grown);
    return was_followed;
}

/* Dropping a tensor can run any code, so the list is taken off the thread meanwhile. */
static void end_lineages(bool ends_all) {
    __typeof__(thread.lineages) list = thread.lineages;
    size_t kept = 0;
    for (size_t index = 0; index < list.count; index++) {
        lineage line = list.items[index];
        bool is_dead = Py_REFCNT(line.tensor) == 1;
        if (!is_dead && !line.has_successor && !ends_all) {
            list.items[index] = list.items[kept];
            list.items[kept++] = line;
        } else if (!is_dead) {
            /* After a failure its class tries again. */
            (void)bl_settle_tensor(line.tensor);
        }
    }
    thread.lineages = (__typeof__(list)){0};
    thread.cursor = 0;
    for (size_t index = kept; index < list.count; index++)
        Py_DECREF(list.items[index].tensor);
    bl_free(thread.lineages.items);
    list.count = kept;
    thread.lineages = kept > 0 ? list : (__typeof__(list)){0};
    if (kept == 0)
        bl_free(list.items);
}

bool bl_has_growing_tensors(void) {
    return thread.lineages.count > 0;
}

void bl_forget_outgrown_tensors(void) {
    end_lineages(false);
}

void bl_settle_growing_tensors(void) {
    end_lineages(true);
}

void bl_settle_shared_growing_tensors(const bl_map *private_references) {
    for (lineage *line = thread.lineages.items; line < thread.lineages.items + thread.lineages.count;
         line++) {
        Py_ssize_t count = (Py_ssize_t)bl_map_get(private_references, (uintptr_t)line->tensor);
        line->is_private = count + 1 == Py_REFCNT(line->tensor) && !bl_has_weak_references(line->tensor);
        if (!line->is_private)
            (void)bl_settle_tensor(line->tensor);
    }
}

void bl_let_checks_settle(bool may_settle) {
    thread.checks_settle = may_settle;
}

bool bl_settle_views_for_checks(void) {
    bool is_wanted = thread.check_wants_view;
    thread.check_wants_view = false;
    if (is_wanted)
        bl_settle_growing_tensors();
    return is_wanted;
}

static bool settle_for_check(PyObject *object) {
    const lineage *line = find_lineage(object);
    bool is_view = line != NULL && line->is_view;
    thread.check_wants_view |= is_view;
    return !is_view && bl_settle_tensor(object);
}

intptr_t bl_recheck_tensor_class(PyObject *object, intptr_t keeps_room, intptr_t label) {
    return bl_is_roomy(object) && (keeps_room || (thread.checks_settle && settle_for_check(object))) ? 0
                                                                                                     : label;
}

typedef struct search {
    int visits, depth;
} search;

static int may_reach(PyObject *object, void *context) {
    search *state = context;
    if (object == NULL || !PyObject_IS_GC(object) || PyType_Check(object) || PyModule_Check(object))
        return ++state->visits > MOST_VISITS;
    if (bl_torch_is_tensor(object))
        return !Py_IS_TYPE(object, (PyTypeObject *)bl_torch.tensor_class) &&
               !Py_IS_TYPE(object, (PyTypeObject *)bl_torch.parameter_class);
    if (PyFunction_Check(object) || PyFrame_Check(object) || state->depth == DEEPEST_VISIT ||
        ++state->visits > MOST_VISITS)
        return true;
    state->depth++;
    int result = Py_TYPE(object)->tp_traverse(object, may_reach, state);
    state->depth--;
    return result;
}

bool bl_may_reach_growing_tensor(PyObject *object) {
    return may_reach(object, &(search){0}) != 0;
}
