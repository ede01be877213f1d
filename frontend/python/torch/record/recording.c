#include "frontend/python/torch/record/recording.h"

#include "frontend/python/cpython/signals.h"
#include "frontend/python/torch/abi/settings.h"
#include "frontend/python/torch/record/transforms.h"
#include "frontend/python/torch/run/random.h"
#include "ir/shapes/environment.h"

/* A sweep visits every live tensor, so with more than this many it is not made after every call. */
enum { SWEEP_BUDGET = 64 };

bool bl_blame(bl_cause *cause, bl_reason reason, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    cause->reason = reason;
    (void)vsnprintf(cause->detail, sizeof cause->detail, format, arguments);
    va_end(arguments);
    return false;
}

bool bl_blame_memory(bl_cause *cause) {
    return bl_blame(cause, BL_REASON_COMPILER_FAILURE, "out of memory");
}

bl_tensor_recording *bl_tensors_begin(bl_shapes *shapes, const bl_recorder_hooks *hooks,
                                      const bl_tensor_options *options) {
    bl_tensor_recording *recording = bl_allocate(sizeof *recording);
    if (recording == NULL)
        return NULL;
    recording->shapes = bl_shapes_retain(shapes);
    recording->hooks = *hooks;
    recording->options = *options;
    recording->trace.is_exported = options->exports;
    recording->is_deterministic = bl_settings_are_deterministic(bl_settings_read());
    recording->draws = bl_draws_take_over();
    return recording;
}

void bl_tensors_end(bl_tensor_recording *recording) {
    if (recording == NULL)
        return;
    bl_transform_destroy(recording->transform);
    for (size_t index = 0; index < recording->made.count; index++)
        Py_DECREF(recording->made.items[index]);
    for (size_t index = 0; index < recording->held.count; index++)
        Py_DECREF(recording->held.items[index]);
    for (size_t index = 0; index < recording->host_steps.count; index++)
        bl_host_step_destroy(recording->host_steps.items[index]);
    Py_XDECREF(recording->draws);
    Py_XDECREF(recording->tape);
    bl_free(recording->snapshots.items);
    bl_free(recording->recomputation.older.items);
    bl_free((void *)recording->leaves.items);
    bl_free((void *)recording->made.items);
    bl_free((void *)recording->held.items);
    bl_free((void *)recording->inputs.items);
    bl_free(recording->reals.items);
    bl_free(recording->object_guards.items);
    bl_free((void *)recording->host_steps.items);
    bl_map_free(&recording->records);
    bl_map_free(&recording->hooked);
    bl_arena_free(&recording->arena);
    if (recording->trace.graph != NULL)
        bl_graph_destroy(recording->trace.graph);
    bl_shapes_release(recording->shapes);
    bl_free(recording);
}

void bl_tensors_note_outside_call(bl_tensor_recording *recording) {
    recording->has_outside_call = true;
}

size_t bl_tensors_operation_count(const bl_tensor_recording *recording) {
    return recording->operation_count;
}

bool bl_tensors_have_written_input(const bl_tensor_recording *recording) {
    for (size_t index = 0; index < recording->inputs.count; index++)
        if (bl_input_is_written(recording->inputs.items[index]) ||
            recording->inputs.items[index]->replacement != NULL)
            return true;
    return false;
}

bl_tensor_cost bl_tensors_cost(const bl_tensor_recording *recording) {
    return recording->cost;
}

bool bl_tensors_repeat_draws(const bl_tensor_recording *recording) {
    return recording->draws != NULL;
}

bool bl_recording_prepare(bl_tensor_recording *recording) {
    if (recording->trace.graph == NULL)
        recording->trace.graph = bl_graph_create(recording->shapes);
    return recording->trace.graph != NULL;
}

bool bl_recording_hold(bl_tensor_recording *recording, PyObject *object) {
    if (!BL_APPEND(recording->held, object))
        return false;
    Py_INCREF(object);
    return true;
}

void bl_recording_sweep(bl_tensor_recording *recording) {
    if (++recording->calls_since_sweep * SWEEP_BUDGET < recording->made.count)
        return;
    recording->calls_since_sweep = 0;
    /* Newest first, since a view keeps its base alive. */
    for (size_t index = recording->made.count; index-- > 0;) {
        PyObject *tensor = recording->made.items[index];
        if (Py_REFCNT(tensor) > 1)
            continue;
        recording->made.items[index] = recording->made.items[--recording->made.count];
        bl_map_remove(&recording->records, (uintptr_t)tensor);
        Py_DECREF(tensor);
    }
}

const int64_t *bl_recorded_symbols(bl_tensor_recording *recording) {
    int count = bl_shapes_symbol_count(recording->shapes);
    int64_t *symbols = bl_arena_allocate(&recording->arena, (size_t)(count + 1) * sizeof *symbols);
    for (int index = 0; symbols != NULL && index < count; index++)
        symbols[index] = recording->shapes->symbols.items[index].size->hint;
    return symbols;
}

bl_record *bl_record_find(bl_tensor_recording *recording, PyObject *tensor, bl_cause *cause) {
    bl_record *record = bl_map_get(&recording->records, (uintptr_t)tensor);
    if (record != NULL)
        return record;
    bl_source_id source = recording->hooks.tensor_source(recording->hooks.context, tensor);
    if (source != BL_NO_SOURCE)
        return bl_input_add(recording, tensor, source, cause);
    bl_blame(cause, BL_REASON_OPAQUE_TENSOR, "a %s that uncompiled code has made", Py_TYPE(tensor)->tp_name);
    return NULL;
}

static bool is_view(PyObject *tensor) {
    if (bl_impl(tensor)->autograd == NULL)
        return false;
    PyObject *answer = PyObject_CallOneArg(bl_torch.is_view, tensor);
    if (answer == NULL)
        bl_clear_own_error();
    Py_XDECREF(answer);
    return answer == Py_True;
}

int bl_view_creation(PyObject *view) {
    PyObject *answer = PyObject_CallOneArg(bl_torch.creation_of, view);
    int creation = answer != NULL ? (int)PyLong_AsLong(answer) : -1;
    Py_XDECREF(answer);
    bl_clear_own_error();
    return creation;
}

/* A view of memory that was made inside the same torch call has a base that Python never saw. */
static bl_record *add_unseen_base(bl_tensor_recording *recording, const bl_record *view) {
    bl_record *base = bl_arena_copy(&recording->arena, view, sizeof *view);
    if (base != NULL) {
        base->traced = view->traced->storage->origin;
        base->type = (PyTypeObject *)bl_torch.tensor_class;
    }
    return base;
}

static bool link_record(bl_tensor_recording *recording, bl_record *record, PyObject *tensor,
                        bl_record *parent, PyObject *parent_object) {
    const bl_tensor_impl *impl = bl_impl(tensor);
    bool shares_counter = parent != NULL && bl_impl(parent_object)->version == impl->version;
    record->counter =
        shares_counter ? parent->counter : bl_arena_allocate(&recording->arena, sizeof(bl_counter));
    if (record->counter == NULL)
        return false;
    if (!shares_counter)
        record->counter->moves = bl_impl_version(impl);
    if (parent != NULL) {
        record->memory = parent->memory;
        record->hides_writes = parent->hides_writes || !shares_counter;
        record->parent = parent->link == BL_LINK_VIEW ? parent->parent : parent;
        record->link = is_view(tensor) ? BL_LINK_VIEW : shares_counter ? BL_LINK_DETACHED : BL_LINK_DATA;
    } else if (record->traced->storage != NULL && is_view(tensor)) {
        record->parent = add_unseen_base(recording, record);
        record->link = BL_LINK_VIEW;
    }
    /* With gradients off, the thread's state alone marks a view so. */
    if (record->link == BL_LINK_VIEW && !record->requires_grad && bl_is_grad_enabled())
        record->creation = bl_view_creation(tensor);
    return record->link == BL_LINK_NONE || record->parent != NULL;
}

bl_record *bl_record_add(bl_tensor_recording *recording, PyObject *tensor, bl_traced_tensor *traced,
                         bl_record *parent, PyObject *parent_object) {
    bl_record *record = bl_arena_allocate(&recording->arena, sizeof *record);
    if (record == NULL || traced == NULL)
        return NULL;
    record->traced = traced;
    record->type = Py_TYPE(tensor);
    record->checkpoint = recording->recomputation.number;
    record->requires_grad = bl_torch.requires_grad(bl_impl(tensor));
    record->is_inference = bl_impl(tensor)->version == NULL;
    bl_thread_state_read(&record->thread_state);
    if ((PyObject *)record->type != bl_torch.tensor_class &&
        !bl_recording_hold(recording, (PyObject *)record->type))
        return NULL;
    if (!link_record(recording, record, tensor, parent, parent_object) || !BL_APPEND(recording->made, tensor))
        return NULL;
    Py_INCREF(tensor);
    return bl_map_set(&recording->records, (uintptr_t)tensor, record) ? record : NULL;
}

void bl_record_guard_requires_grad(const bl_record *record) {
    const bl_record *base = record->link == BL_LINK_VIEW ? record->parent : record;
    if (base->input != NULL)
        base->input->guards_requires_grad = true;
}

bool bl_record_agrees(bl_tensor_recording *recording, bl_traced_tensor *traced, const bl_input *memory,
                      PyObject *tensor) {
    const bl_tensor_impl *impl = bl_impl(tensor);
    bl_tensor_layout layout = bl_layout_of(traced);
    bl_dtype dtype;
    if (!bl_impl_is_plain(impl, &dtype) || dtype != traced->dtype ||
        !bl_extents_describe(&layout.recorded, traced->shape.rank, impl))
        return false;
    int64_t origin = memory != NULL ? memory->offset * bl_input_element_bytes(memory) : 0;
    if ((bl_body(impl)->offset - layout.recorded.offset) * bl_dtype_table[dtype].bytes != origin &&
        bl_body(impl)->element_count > 0)
        return false;
    for (int axis = 0; axis < bl_body(impl)->rank; axis++) {
        int64_t stride = bl_impl_strides(impl)[axis];
        if (stride == layout.recorded.strides[axis])
            continue;
        const bl_size *size =
            bl_dense_stride(recording->shapes, &traced->shape, layout.access.strides, stride);
        size = size != NULL ? size : bl_size_constant(recording->shapes, stride);
        if (size == NULL)
            return false;
        /* A stride is arbitrary only while its axis has one element, or the tensor none. */
        for (int other = 0; other < bl_body(impl)->rank; other++) {
            if (layout.recorded.sizes[other] == 0 || (other == axis && layout.recorded.sizes[other] == 1))
                bl_shapes_specialize(recording->shapes, traced->shape.sizes[other]);
        }
        traced->layout.strides[axis] = size;
    }
    return true;
}
