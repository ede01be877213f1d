#include "frontend/python/torch/run/host_step.h"

#include "frontend/python/cpython/signals.h"
#include "frontend/python/torch/abi/thread_state.h"
#include "frontend/python/torch/run/masks.h"
#include "frontend/python/torch/run/pytree.h"
#include "frontend/python/torch/run/random.h"

bool bl_host_step_is_random(const bl_host_step *step) {
    return step->is_random;
}

void bl_host_step_forget_draws(bl_host_step *step) {
    Py_CLEAR(step->recorded_state);
}

void bl_host_step_destroy(bl_host_step *step) {
    if (step == NULL)
        return;
    Py_XDECREF(step->callable);
    Py_XDECREF(step->arguments);
    Py_XDECREF(step->keywords);
    Py_XDECREF(step->recorded_state);
    bl_free(step->buffers);
    bl_free(step->slots);
    bl_free(step->outputs);
    bl_free(step);
}

typedef struct host_run {
    const bl_host_step *step;
    const int64_t *symbols;
    void *const *results;
    int result_count, output_count;
    void **memory;      /* By buffer. */
    PyObject **objects; /* By slot. */
    bl_arena arena;
} host_run;

static void *result_buffer(const host_run *run, int result) {
    return result < run->result_count ? run->results[result] : NULL;
}

static bool prepare_memory(host_run *run, void *const *operands) {
    for (int index = 0; index < run->step->buffer_count; index++) {
        const bl_host_buffer *described = &run->step->buffers[index];
        int64_t bytes;
        run->memory[index] = operands[index];
        if (described->copy < 0)
            continue;
        if (!bl_size_evaluate(described->bytes, run->symbols, &bytes))
            return false;
        void *copy = result_buffer(run, described->copy);
        copy = copy != NULL ? copy : bl_arena_allocate(&run->arena, (size_t)bytes + 1);
        if (copy == NULL)
            return false;
        if (bytes > 0 && !run->step->is_mask)
            memmove(copy, operands[index], (size_t)bytes);
        run->memory[index] = copy;
    }
    return true;
}

static PyObject *build_argument(const host_run *run, const bl_host_argument *described) {
    int64_t integer;
    if (described->kind == BL_HOST_INTEGER)
        return bl_size_evaluate(described->size, run->symbols, &integer) ? PyLong_FromLongLong(integer)
                                                                         : PyErr_NoMemory();
    char *memory = run->memory[described->buffer];
    if (described->kind == BL_HOST_REAL)
        return PyFloat_FromDouble(*(const double *)memory);
    const bl_tensor_layout *layout = &described->layout;
    bl_extents scratch;
    const bl_extents *extents = bl_layout_evaluate(layout, run->symbols, &scratch);
    bl_tensor_handle handle;
    if (extents == NULL ||
        bl_torch.from_memory(memory != NULL ? memory + extents->offset * bl_dtype_table[layout->dtype].bytes
                                            : NULL,
                             layout->shape.rank, extents->sizes, extents->strides, 0,
                             bl_torch.dtype_codes[layout->dtype], BL_DEVICE_CPU, 0, &handle) != 0)
        return PyErr_NoMemory();
    return bl_torch_wrap(handle, NULL);
}

static PyObject *from_template(void *context, PyObject *leaf) {
    const host_run *run = context;
    if (!PyCapsule_CheckExact(leaf))
        return Py_NewRef(leaf);
    const bl_host_argument *described = PyCapsule_GetPointer(leaf, NULL);
    if (run->objects[described->index] == NULL)
        run->objects[described->index] = build_argument(run, described);
    return Py_XNewRef(run->objects[described->index]);
}

static bool take_output(void *context, PyObject *leaf) {
    host_run *run = context;
    if (leaf == Py_None)
        return true;
    if (!bl_torch_is_tensor(leaf) || run->output_count == run->step->output_count)
        return false;
    const bl_host_output *expected = &run->step->outputs[run->output_count++];
    const bl_tensor_impl *impl = bl_impl(leaf);
    if (!bl_layout_describes(&expected->layout, run->symbols, impl))
        return false;
    void *destination = expected->result >= 0 ? result_buffer(run, expected->result) : NULL;
    int element_bytes = bl_dtype_table[expected->layout.dtype].bytes;
    if (destination == NULL || bl_body(impl)->element_count == 0)
        return true;
    if (bl_impl_span(impl) != bl_body(impl)->element_count)
        return false;
    memcpy(destination, bl_impl_data(impl, element_bytes),
           (size_t)bl_body(impl)->element_count * element_bytes);
    return true;
}

/* The step's arguments are a dense mask, and perhaps the chance. */
static bool draw_mask(const host_run *run) {
    PyObject *arguments = run->step->arguments;
    int64_t count;
    return PyTuple_GET_SIZE(arguments) == 2 &&
           bl_size_evaluate(run->step->buffers[0].bytes, run->symbols, &count) &&
           bl_draw_mask(run->memory[0], count, PyFloat_AS_DOUBLE(PyTuple_GET_ITEM(arguments, 1)));
}

static bool call_torch(host_run *run) {
    const bl_host_step *step = run->step;
    bl_thread_state saved;
    bl_thread_state_enter(&step->thread_state, &saved);
    PyObject *callable = bl_random_redrawing(step->callable, step->recorded_state, NULL);
    PyObject *result = callable != NULL
                           ? bl_call_mapped(callable, step->arguments, step->keywords, from_template, run)
                           : NULL;
    if (result != NULL && step->recorded_state != NULL && step->next_of_call != NULL)
        Py_XSETREF(step->next_of_call->recorded_state, PyObject_CallMethod(callable, "state", NULL));
    Py_XDECREF(callable);
    bl_thread_state_leave(&saved);
    bool succeeded = result != NULL && bl_visit_leaves(result, take_output, run) &&
                     run->output_count == step->output_count;
    Py_XDECREF(result);
    for (int index = 0; index < step->slot_count; index++)
        Py_XDECREF(run->objects[index]);
    return succeeded;
}

bool bl_host_step_run(const bl_host_step *step, const int64_t *symbols, void *const *operands,
                      void *const *results, int result_count, PyObject **draws) {
    host_run run = {.step = step, .symbols = symbols, .results = results, .result_count = result_count};
    run.memory =
        (void **)bl_arena_allocate(&run.arena, (size_t)(step->buffer_count + 1) * sizeof *run.memory);
    run.objects =
        (PyObject **)bl_arena_allocate(&run.arena, (size_t)(step->slot_count + 1) * sizeof *run.objects);
    bool succeeded = false, draws_anew = step->is_random && step->recorded_state == NULL;
    PyObject *before = NULL;
    if (run.memory != NULL && run.objects != NULL && prepare_memory(&run, operands) &&
        (!draws_anew || (before = bl_random_state()) != NULL)) {
        succeeded = (step->is_mask && draws_anew && draw_mask(&run)) || call_torch(&run);
    }
    bl_arena_free(&run.arena);
    bl_clear_own_error();
    if (before != NULL && !bl_draws_note(draws, step->call_number, before)) {
        bl_clear_own_error();
        succeeded = false;
    }
    Py_XDECREF(before);
    return succeeded;
}
