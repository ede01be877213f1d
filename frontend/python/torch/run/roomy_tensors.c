#include "frontend/python/torch/run/roomy_tensors.h"

#include "frontend/python/cpython/internals.h"
#include "frontend/python/torch/abi/thread_state.h"

enum {
    LEAST_BYTES = 16 << 10, /* Fewer are as quick to copy. */
    MOST_SETTLINGS = 3,
    MOST_VISITS = 1 << 14,
    DEEPEST_VISIT = 4,
};

typedef struct member {
    PyObject *tensor; /* Owned, or NULL. */
    bool is_view;     /* In eager. */
    bl_thread_state view_state;
} member;

typedef struct lineage {
    member last;
    member previous; /* Once the program has dropped it, its object serves for the next step. */
    bool was_roomy;
    bool is_private; /* When that was last judged. */
    int settling_count;
} lineage;

static _Thread_local struct {
    BL_ARRAY(lineage) lineages;
    size_t cursor; /* Steps come in the same order each time, so a search starts at the last hit. */
    bool checks_settle, check_wants_view;
} thread;

/* A dense tensor but for gaps at even distances. All count elements. */
typedef struct pitched_runs {
    int64_t count, length, pitch;
} pitched_runs;

/* False if the tensor does not lie so. */
static bool find_runs(const bl_tensor_impl *impl, pitched_runs *runs) {
    const int64_t *sizes = bl_impl_sizes(impl), *strides = bl_impl_strides(impl);
    int axis = (int)bl_body(impl)->rank - 1;
    *runs = (pitched_runs){1, 1, 0};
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

static bool move_to_dense_memory(bl_tensor_impl *impl, bl_dtype dtype, const pitched_runs *runs) {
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
        lineage *line = &thread.lineages.items[index];
        if (line->last.tensor == tensor || line->previous.tensor == tensor) {
            thread.cursor = index;
            return line;
        }
    }
    return NULL;
}

static lineage *find_lineage_ending_in(PyObject *tensor) {
    lineage *line = find_lineage(tensor);
    return line != NULL && line->last.tensor == tensor ? line : NULL;
}

/* NULL unless the tensor stands for a view. */
static const bl_thread_state *find_view_state(PyObject *tensor) {
    const lineage *line = find_lineage(tensor);
    const member *found = line == NULL ? NULL : line->last.tensor == tensor ? &line->last : &line->previous;
    return found != NULL && found->is_view ? &found->view_state : NULL;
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
    pitched_runs runs;
    bool moves = impl->strong_count == 1 && bl_impl_is_plain(impl, &dtype) && find_runs(impl, &runs) &&
                 bl_impl_has_memory(impl, bl_dtype_table[dtype].bytes);
    if (moves && !move_to_dense_memory(impl, dtype, &runs))
        return false;
    if (!bl_set_class(object, (PyTypeObject *)bl_torch.tensor_class))
        return false;
    const bl_thread_state *view_state = moves ? find_view_state(object) : NULL;
    if (view_state != NULL)
        become_view(object, view_state);
    return true;
}

static int count_settlings(const lineage *line) {
    return line->settling_count + (line->was_roomy && !bl_is_roomy(line->last.tensor));
}

bool bl_deserves_room(PyObject *tensor, bool is_likely_to_grow_on) {
    const lineage *line = find_lineage_ending_in(tensor);
    if ((line == NULL || !line->is_private) && bl_has_other_threads(PyThreadState_Get()))
        return false;
    return line == NULL ? is_likely_to_grow_on : count_settlings(line) < MOST_SETTLINGS;
}

/* Only the lineage knows of it, it is as it was made, and it lies where the last does. */
static bool has_spare(const lineage *line) {
    PyObject *spare = line->previous.tensor;
    if (spare == NULL || Py_REFCNT(spare) != 1 || !bl_is_roomy(spare) || bl_has_weak_references(spare))
        return false;
    PyObject **dict = bl_managed_dict_address(spare);
    if (dict == NULL || *dict != NULL)
        return false;
    const bl_tensor_impl *impl = bl_impl(spare), *last = bl_impl(line->last.tensor);
    return impl->strong_count == 1 && impl->storage == last->storage &&
           bl_body(impl)->keys == bl_body(last)->keys;
}

PyObject *bl_take_spare_tensor(PyObject *past) {
    lineage *line = find_lineage_ending_in(past);
    if (line == NULL || !has_spare(line))
        return NULL;
    PyObject *spare = line->previous.tensor;
    line->previous.tensor = NULL;
    return spare;
}

bool bl_continue_lineage(PyObject *past, PyObject *grown, const bl_thread_state *view_state) {
    if (!bl_is_roomy(grown) && bl_impl(grown)->storage->bytes < LEAST_BYTES)
        return false;
    lineage *line = find_lineage_ending_in(past),
            next = {.last.tensor = grown, .was_roomy = bl_is_roomy(grown)};
    if (view_state != NULL)
        next.last = (member){grown, true, *view_state};
    if (line == NULL) {
        if (BL_APPEND(thread.lineages, next))
            Py_INCREF(grown);
        else
            (void)bl_settle_tensor(grown);
        return false;
    }
    PyObject *unused = line->previous.tensor;
    next.previous = line->last;
    next.settling_count = count_settlings(line);
    *line = next;
    Py_INCREF(grown);
    Py_XDECREF(unused);
    return true;
}

/* Dropping a tensor can run any code, which may change the list. */
static void release_member(member *released) {
    PyObject *tensor = released->tensor;
    /* After a failure its class tries again. */
    if (tensor != NULL && Py_REFCNT(tensor) > 1)
        (void)bl_settle_tensor(tensor);
    released->tensor = NULL;
    Py_XDECREF(tensor);
}

static void end_lineages(bool ends_all) {
    for (size_t index = 0; index < thread.lineages.count;) {
        lineage *line = &thread.lineages.items[index];
        bool ends = ends_all || Py_REFCNT(line->last.tensor) == 1;
        if (line->previous.tensor != NULL && (ends || !has_spare(line))) {
            release_member(&line->previous);
        } else if (ends) {
            PyObject *tensor = line->last.tensor;
            if (Py_REFCNT(tensor) > 1)
                (void)bl_settle_tensor(tensor);
            *line = thread.lineages.items[--thread.lineages.count];
            Py_DECREF(tensor);
        } else {
            index++;
        }
    }
    if (thread.lineages.count == 0) {
        bl_free(thread.lineages.items);
        thread.lineages = (__typeof__(thread.lineages)){0};
    }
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
        Py_ssize_t count = (Py_ssize_t)bl_map_get(private_references, (uintptr_t)line->last.tensor);
        line->is_private =
            count + 1 == Py_REFCNT(line->last.tensor) && !bl_has_weak_references(line->last.tensor);
        if (!line->is_private)
            (void)bl_settle_tensor(line->last.tensor);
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
    bool is_view = find_view_state(object) != NULL;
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
