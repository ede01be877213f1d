#include "frontend/python/torch/run/growth.h"

#include "frontend/python/torch/run/roomy_tensors.h"
#include "frontend/python/torch/run/threads.h"

enum { LEAST_SHARED_BYTES = 256 << 10 };

static int64_t capacity_of(PyObject *past, const bl_growth *growth) {
    const bl_tensor_impl *impl = bl_impl(past);
    int64_t length = bl_impl_sizes(impl)[growth->axis], count = bl_body(impl)->element_count;
    if (!bl_is_roomy(past) || count == 0)
        return length;
    return impl->storage->bytes / (count / length * growth->element_bytes);
}

intptr_t bl_choose_capacity(PyObject *past, const bl_growth *growth) {
    const bl_tensor_impl *impl = bl_impl(past);
    int rank = (int)bl_body(impl)->rank;
    int64_t strides[BL_MAX_RANK], capacity = capacity_of(past, growth);
    int64_t length = bl_impl_sizes(impl)[growth->axis] + growth->added;
    bl_fill_roomy_strides(bl_impl_sizes(impl), rank, growth->axis, capacity, strides);
    if (bl_body(impl)->element_count == 0 ||
        memcmp(strides, bl_impl_strides(impl), (size_t)rank * sizeof *strides) != 0)
        return 0;
    if (length <= capacity)
        return capacity;
    return bl_is_roomy(past) || bl_deserves_room(past, growth->has_continued) ? length + length / 2 : length;
}

static bool begin_step(const bl_tensor_spec *spec, const bl_growth *growth, PyObject *past, int64_t capacity,
                       bl_growth_step *step) {
    bl_tensor_impl *impl = bl_impl(past);
    int rank = spec->layout.shape.rank, axis = growth->axis;
    int64_t length = bl_impl_sizes(impl)[axis], past_capacity = capacity_of(past, growth);
    bl_extents extents = {0};
    memcpy(extents.sizes, bl_impl_sizes(impl), (size_t)rank * sizeof *extents.sizes);
    bl_fill_roomy_strides(extents.sizes, rank, axis, capacity, extents.strides);
    int64_t row_bytes = extents.strides[axis] * growth->element_bytes;
    *step = (bl_growth_step){.run_count = bl_body(impl)->element_count / length / extents.strides[axis],
                             .run_bytes = length * row_bytes,
                             .past_pitch = past_capacity * row_bytes,
                             .pitch = capacity * row_bytes,
                             .has_room = capacity > length + growth->added};
    bl_tensor_handle memory = &impl;
    step->memory = impl->storage->data;
    if (past_capacity == capacity && impl->storage->strong_count == 2 &&
        (step->spare = bl_take_spare_tensor(past)) != NULL) {
        step->has_room = true;
        bl_impl_lengthen(bl_impl(step->spare), axis, length + growth->added);
        return true;
    }
    /* Whoever shares the storage may have grown into it already. */
    if (past_capacity != capacity || impl->storage->strong_count != 1 || bl_body(impl)->offset != 0) {
        step->uncopied = bl_impl_data(impl, growth->element_bytes);
        extents.sizes[axis] = capacity;
        memory = step->result = bl_allocate_tensor(spec->layout.dtype, rank, &extents);
        if (memory == NULL)
            return false;
        step->memory = (*memory)->storage->data;
        if (!step->has_room)
            return true;
    }
    /* Even when it is full, it shares its memory with its past. */
    step->has_room = true;
    extents.sizes[axis] = length + growth->added;
    bl_tensor_handle result = NULL;
    bool succeeded = bl_torch.reinterpret(memory, rank, extents.sizes, extents.strides, 0, &result) == 0;
    if (step->result != NULL)
        bl_torch.release(step->result);
    step->result = succeeded ? result : NULL;
    return succeeded;
}

bl_growth_step *bl_growths_begin(const bl_tensor_program *program, const int64_t *symbols,
                                 PyObject *const *fetched, void **inputs) {
    bl_growth_step *steps = bl_allocate((size_t)program->growth_count * sizeof *steps);
    for (int index = 0; steps != NULL && index < program->growth_count; index++) {
        const bl_growth *growth = &program->growths[index];
        const bl_tensor_spec *spec = &program->specs[growth->spec];
        uint8_t *flags = &bl_torch_thread()->autograd->flags,
                before = bl_make_inference_tensors(flags, spec->is_inference);
        bool has_begun = begin_step(spec, growth, fetched[growth->binding], symbols[growth->capacity->value],
                                    &steps[index]);
        *flags = before;
        if (!has_begun) {
            bl_growths_end(program, steps, fetched, false);
            return NULL;
        }
        inputs[program->bindings[growth->binding].slot] = inputs[growth->slot] = steps[index].memory;
    }
    return steps;
}

typedef struct copy_job {
    const bl_growth_step *steps;
    int step_count;
    int64_t share_count;
} copy_job;

/* A share is a piece of every run. */
static void copy_shares(int64_t begin, int64_t end, void *argument) {
    const copy_job *job = argument;
    for (const bl_growth_step *step = job->steps; step < job->steps + job->step_count; step++) {
        int64_t first = step->run_bytes * begin / job->share_count,
                last = step->run_bytes * end / job->share_count;
        for (int64_t run = 0; step->uncopied != NULL && run < step->run_count; run++)
            memcpy(step->memory + run * step->pitch + first, step->uncopied + run * step->past_pitch + first,
                   (size_t)(last - first));
    }
}

void bl_growths_copy(const bl_tensor_program *program, const bl_growth_step *steps, bool is_long) {
    copy_job job = {steps, program->growth_count, 1};
    int64_t bytes = 0;
    for (int index = 0; index < job.step_count; index++)
        bytes += steps[index].uncopied != NULL ? steps[index].run_count * steps[index].run_bytes : 0;
    if (bytes < LEAST_SHARED_BYTES || !is_long) {
        copy_shares(0, 1, &job);
        return;
    }
    bl_host host = {0};
    bl_lend_threads(&host);
    PyThreadState *suspended = PyEval_SaveThread();
    if (host.thread_count > 1)
        host.parallel_for(host.context, job.share_count = host.thread_count, copy_shares, &job);
    else
        copy_shares(0, 1, &job);
    PyEval_RestoreThread(suspended);
}

PyObject *bl_growth_result(bl_growth_step *step) {
    PyObject *class = step->has_room ? bl_torch.roomy_class : bl_torch.tensor_class;
    step->object = step->spare != NULL ? step->spare : bl_torch_wrap(step->result, (PyTypeObject *)class);
    step->spare = NULL;
    step->result = NULL;
    return step->object;
}

void bl_growths_end(const bl_tensor_program *program, bl_growth_step *steps, PyObject *const *fetched,
                    bool has_succeeded) {
    for (int index = 0; index < program->growth_count; index++) {
        bl_growth *growth = &program->growths[index];
        const bl_tensor_spec *result = &program->specs[growth->result_spec];
        bool is_view = result->kind == BL_SPEC_ALIAS && !result->is_inference;
        if (has_succeeded)
            growth->has_continued = bl_continue_lineage(fetched[growth->binding], steps[index].object,
                                                        is_view ? &result->thread_state : NULL);
        else if (steps[index].result != NULL)
            bl_torch.release(steps[index].result);
        Py_XDECREF(steps[index].spare);
    }
    bl_free(steps);
}
