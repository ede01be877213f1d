#include "frontend/python/autograd/backward_run.h"

#include "frontend/python/torch/run/plan_run.h"
#include "runtime/steps.h"

enum { LOCAL_WORDS = 256, LEAST_EARLY_ELEMENTS = 1024 };

/* The buffers are numbered: the inputs, then the outputs, then the slots. */
typedef struct event {
    size_t step; /* It happens before this one. */
    int buffer;
    bool is_end;
} event;

struct bl_lifetimes {
    const bl_tensor_program *program;
    int first_output, first_slot, buffer_count;
    size_t *ends; /* By buffer: the step after the last that uses it, or zero. */
    const bl_tensor_layout **output_layouts;
    event *events;
    size_t event_count;
};

typedef struct backward_run {
    const bl_lifetimes *lifetimes;
    const int64_t *symbols;
    void **addresses;          /* By buffer. */
    bl_tensor_handle *handles; /* The same. They have no Python objects, so freeing one needs no GIL. */
    size_t next_event;
} backward_run;

static int buffer_of(const bl_lifetimes *lifetimes, const bl_argument *argument) {
    switch (argument->place) {
    case BL_PLACE_INPUT:
        return argument->index;
    case BL_PLACE_OUTPUT:
        return lifetimes->first_output + argument->index;
    case BL_PLACE_SLOT:
        return lifetimes->program->plan->has_outside_slots ? lifetimes->first_slot + argument->index : -1;
    default:
        return -1;
    }
}

static int compare_events(const void *left_item, const void *right_item) {
    const event *left = left_item, *right = right_item;
    if (left->step != right->step)
        return left->step < right->step ? -1 : 1;
    return left->is_end != right->is_end ? right->is_end - left->is_end : left->buffer - right->buffer;
}

static void list_events(bl_lifetimes *lifetimes) {
    const bl_plan *plan = lifetimes->program->plan;
    size_t end = 0;
    for (size_t index = 0; index < plan->steps.count; index++) {
        const bl_plan_step *step = &plan->steps.items[index];
        /* What any step of a loop uses must last until the loop is over. */
        end = Py_MAX(end, Py_MAX(index, (size_t)step->last_step) + 1);
        for (int position = 0; position < step->argument_count; position++) {
            int buffer = buffer_of(lifetimes, &step->arguments[position]);
            if (buffer >= lifetimes->first_output && lifetimes->ends[buffer] == 0)
                lifetimes->events[lifetimes->event_count++] = (event){index, buffer, false};
            if (buffer >= 0)
                lifetimes->ends[buffer] = end;
        }
    }
    for (int buffer = 0; buffer < lifetimes->buffer_count; buffer++) {
        bool is_output = buffer >= lifetimes->first_output && buffer < lifetimes->first_slot;
        if (!is_output || lifetimes->ends[buffer] == 0)
            lifetimes->events[lifetimes->event_count++] =
                (event){lifetimes->ends[buffer], buffer, !is_output};
    }
    qsort(lifetimes->events, lifetimes->event_count, sizeof *lifetimes->events, compare_events);
}

const bl_lifetimes *bl_lifetimes_create(bl_tensor_program *program) {
    bl_arena *arena = &program->arena;
    bl_lifetimes lifetimes = {.program = program, .first_output = program->binding_count};
    lifetimes.first_slot = lifetimes.first_output + program->output_count;
    lifetimes.buffer_count = lifetimes.first_slot + (int)program->plan->slots.count;
    size_t room = (size_t)lifetimes.buffer_count + 1;
    lifetimes.ends = bl_arena_allocate(arena, room * sizeof *lifetimes.ends);
    lifetimes.events = bl_arena_allocate(arena, 2 * room * sizeof *lifetimes.events);
    lifetimes.output_layouts =
        (const bl_tensor_layout **)bl_arena_allocate(arena, room * sizeof(bl_tensor_layout *));
    if (lifetimes.ends == NULL || lifetimes.events == NULL || lifetimes.output_layouts == NULL)
        return NULL;
    for (int index = 0; index < program->spec_count; index++) {
        if (program->specs[index].kind == BL_SPEC_ALLOCATE)
            lifetimes.output_layouts[program->specs[index].index] = &program->specs[index].layout;
    }
    list_events(&lifetimes);
    return bl_arena_copy(arena, &lifetimes, sizeof lifetimes);
}

bool bl_lifetimes_reads(const bl_lifetimes *lifetimes, int input) {
    return lifetimes->ends[input] > 0;
}

static bl_tensor_handle allocate(const backward_run *run, int buffer) {
    const bl_lifetimes *lifetimes = run->lifetimes;
    if (buffer >= lifetimes->first_slot)
        return bl_allocate_bytes(
            bl_plan_slot_bytes(lifetimes->program->plan, buffer - lifetimes->first_slot, run->symbols));
    const bl_tensor_layout *layout = lifetimes->output_layouts[buffer - lifetimes->first_output];
    bl_extents scratch;
    const bl_extents *extents = bl_layout_evaluate(layout, run->symbols, &scratch);
    return extents != NULL ? bl_allocate_tensor(layout->dtype, layout->shape.rank, extents) : NULL;
}

static void release(backward_run *run, int buffer) {
    if (run->handles[buffer] != NULL)
        bl_torch.release(run->handles[buffer]);
    run->handles[buffer] = NULL;
}

static bl_status prepare_step(void *context, size_t step, bl_error *error) {
    backward_run *run = context;
    const bl_lifetimes *lifetimes = run->lifetimes;
    for (; run->next_event < lifetimes->event_count; run->next_event++) {
        const event *next = &lifetimes->events[run->next_event];
        if (next->step > step)
            break;
        if (next->is_end) {
            release(run, next->buffer);
            continue;
        }
        bl_tensor_handle handle = run->handles[next->buffer] = allocate(run, next->buffer);
        if (handle == NULL)
            return bl_fail(error, BL_OUT_OF_MEMORY, "can't allocate memory");
        run->addresses[next->buffer] = (*handle)->storage->data;
    }
    return BL_OK;
}

/* If only the list refers to a tensor, replaces it by a C++ handle, which can be freed in mid-run without the
 * GIL. */
static void take_over(backward_run *run, PyObject *inputs, int index) {
    PyObject *tensor = PyList_GET_ITEM(inputs, index);
    bl_tensor_impl *impl = bl_impl(tensor);
    if (Py_REFCNT(tensor) == 1 && bl_body(impl)->element_count >= LEAST_EARLY_ELEMENTS &&
        bl_torch.reinterpret(&impl, bl_body(impl)->rank, bl_impl_sizes(impl), bl_impl_strides(impl), 0,
                             &run->handles[index]) == 0)
        (void)PyList_SetItem(inputs, index, Py_NewRef(Py_None));
}

static PyObject *wrap_results(backward_run *run) {
    const bl_tensor_program *program = run->lifetimes->program;
    PyObject *results = PyTuple_New(program->spec_count);
    for (int index = 0; results != NULL && index < program->spec_count; index++) {
        const bl_tensor_spec *spec = &program->specs[index];
        PyObject *result = Py_None;
        if (spec->kind == BL_SPEC_ALLOCATE)
            result = bl_torch.wrap(run->handles[run->lifetimes->first_output + spec->index]);
        else
            Py_INCREF(result);
        PyTuple_SET_ITEM(results, index, result);
        if (result == NULL)
            Py_CLEAR(results);
    }
    return results;
}

static PyObject *run_plan(backward_run *run, PyObject *inputs) {
    const bl_lifetimes *lifetimes = run->lifetimes;
    const bl_tensor_program *program = lifetimes->program;
    bool is_long = program->is_long;
    for (int index = 0; index < program->binding_count; index++) {
        if (PyList_GET_ITEM(inputs, index) == Py_None)
            continue;
        const bl_tensor_impl *impl = bl_impl(PyList_GET_ITEM(inputs, index));
        run->addresses[index] = bl_impl_data(impl, program->bindings[index].element_bytes);
        is_long |= bl_input_makes_long(program, impl);
        take_over(run, inputs, index);
    }
    bl_run buffers = {.symbols = run->symbols,
                      .inputs = run->addresses,
                      .outputs = run->addresses + lifetimes->first_output,
                      .slots = run->addresses + lifetimes->first_slot,
                      .prepare_step = prepare_step,
                      .preparer = run};
    bl_error error = {0};
    bl_storage_holds holds = {PySequence_Fast_ITEMS(inputs), program->binding_count, NULL};
    bl_status status = is_long && !bl_storage_holds_take_among_threads(&holds)
                           ? bl_fail(&error, BL_OUT_OF_MEMORY, "can't allocate memory")
                           : bl_program_run_plan(program, buffers, is_long, &holds, NULL, NULL, &error);
    bl_storage_holds_release(&holds);
    if (status == BL_OK && prepare_step(run, SIZE_MAX, &error) == BL_OK)
        return wrap_results(run);
    return PyErr_Occurred()
               ? NULL
               : PyErr_Format(PyExc_RuntimeError, "a compiled backward pass failed: %s", error.message);
}

PyObject *bl_run_backward(const bl_lifetimes *lifetimes, const int64_t *symbols, PyObject *inputs) {
    void *local[LOCAL_WORDS];
    size_t bytes = 2 * (size_t)lifetimes->buffer_count * sizeof *local;
    void **words = (void **)(bytes <= sizeof local ? memset((void *)local, 0, bytes) : bl_allocate(bytes));
    if (words == NULL)
        return PyErr_NoMemory();
    backward_run run = {lifetimes, symbols, words, (bl_tensor_handle *)(words + lifetimes->buffer_count), 0};
    PyObject *results = run_plan(&run, inputs);
    for (int buffer = 0; buffer < lifetimes->buffer_count; buffer++)
        release(&run, buffer);
    if (words != local)
        bl_free((void *)words);
    return results;
}
