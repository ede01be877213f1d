/* Writes the specs by which a cached call rebuilds the tensors that are live at an exit. See run/program.h.
 */
#include "frontend/python/torch/record/exit.h"

#include "frontend/python/cpython/signals.h"
#include "frontend/python/torch/abi/flatten.h"
#include "frontend/python/torch/record/autograd.h"
#include "frontend/python/torch/run/pytree.h"
#include "ir/graph/views.h"

typedef struct exit_builder {
    bl_tensor_recording *recording;
    BL_ARRAY(bl_tensor_spec) specs;
    BL_ARRAY(bl_final_contents) outputs;
    bl_map numbers;       /* One more than the spec's number, by the address of a record. */
    bl_map real_storages; /* Under the debug setting, by the address of a traced storage. */
} exit_builder;

static int add_spec(exit_builder *builder, const bl_tensor_spec *spec) {
    return BL_APPEND(builder->specs, *spec) ? (int)builder->specs.count - 1 : -1;
}

static const void *copy_expected(exit_builder *builder, const char *data, int64_t bytes) {
    bl_tensor_recording *recording = builder->recording;
    if (!recording->options.debug || recording->is_incomparable || data == NULL || bytes <= 0)
        return NULL;
    return bl_arena_copy(&recording->arena, data, (size_t)bytes);
}

/* Whether a new tensor of this layout has exactly the storage's elements. */
static bool fills_storage(bl_shapes *shapes, const bl_traced_tensor *traced) {
    const bl_size *count = bl_shape_element_count(shapes, &traced->storage->contents->shape);
    const bl_size *one = bl_size_constant(shapes, 1), *span = one;
    for (int axis = 0; axis < traced->shape.rank; axis++) {
        const bl_size *last = bl_size_subtract(shapes, traced->shape.sizes[axis], one);
        span = bl_size_add(shapes, span, bl_size_multiply(shapes, last, traced->layout.strides[axis]));
    }
    const bl_size *own = bl_shape_element_count(shapes, &traced->shape);
    span = bl_storage_shape(shapes, traced->dtype, span).sizes[0];
    if (count == NULL || span == NULL || own == NULL || !bl_size_is(traced->layout.offset, 0) ||
        bl_dtype_is_conjugate(traced->dtype))
        return false;
    if (own->hint == 0)
        return bl_shapes_decide(shapes, count, BL_EQUAL, own) && bl_shapes_specialize(shapes, own) == 0;
    return bl_shapes_decide(shapes, span, BL_EQUAL, count);
}

static int add_allocation(exit_builder *builder, bl_tensor_spec spec, const bl_traced_tensor *traced) {
    bl_shapes *shapes = builder->recording->shapes;
    bl_node *contents = traced->storage->contents;
    const bl_size *count = bl_shape_element_count(shapes, &contents->shape);
    if (count == NULL || contents->dtype != bl_dtype_of_parts(traced->dtype))
        return -1;
    const bl_storage_impl *real = bl_map_get(&builder->real_storages, (uintptr_t)traced->storage);
    int64_t bytes = count->hint * bl_dtype_table[contents->dtype].bytes;
    const void *expected =
        real != NULL && real->bytes >= bytes ? copy_expected(builder, real->data, bytes) : NULL;
    spec.kind = BL_SPEC_ALLOCATE;
    spec.index = (int)builder->outputs.count;
    if (!BL_APPEND(builder->outputs, (bl_final_contents){contents, expected}))
        return -1;
    /* Only an alias is made to require a gradient. */
    if (!spec.record->is_new_leaf && fills_storage(shapes, traced))
        return add_spec(builder, &spec);
    bl_tensor_spec whole = spec;
    if (!bl_layout_flat(shapes, contents, &whole.layout))
        return -1;
    whole.requires_grad = false;
    whole.history = NULL;
    whole.record = NULL;
    whole.type = (PyTypeObject *)bl_torch.tensor_class;
    spec.kind = BL_SPEC_ALIAS;
    spec.link = BL_LINK_DETACHED;
    spec.crosses_dtypes = traced->dtype != contents->dtype;
    spec.index = add_spec(builder, &whole);
    return spec.index >= 0 ? add_spec(builder, &spec) : -1;
}

static int spec_for_object(exit_builder *builder, PyObject *tensor);

static PyObject *to_spec_number(void *context, PyObject *tensor) {
    int number = spec_for_object(context, tensor);
    return number >= 0 ? PyLong_FromLong(number) : NULL;
}

/* The program may have given the wrapper other tensors since it was made, so it is flattened again. */
static int add_wrapping(exit_builder *builder, bl_tensor_spec spec, const bl_record *record) {
    PyObject *flattened = bl_wrapper_flatten(record->wrapper), *numbers = NULL;
    if (flattened != NULL && bl_forms_equal(bl_flattened_form(flattened), record->form))
        numbers = bl_map_leaves(bl_flattened_tensors(flattened), to_spec_number, builder);
    spec.kind = BL_SPEC_WRAP;
    spec.is_node_result = record->history != NULL;
    spec.wrapping = numbers != NULL ? PyTuple_Pack(2, record->form, numbers) : NULL;
    bool is_held = spec.wrapping != NULL && bl_recording_hold(builder->recording, spec.wrapping);
    Py_XDECREF(spec.wrapping);
    Py_XDECREF(numbers);
    Py_XDECREF(flattened);
    bl_clear_own_error();
    return is_held ? add_spec(builder, &spec) : -1;
}

/* Such a tensor does not exist until the plan has run. */
static bool is_made_by_autograd(const bl_record *record) {
    return record->history != NULL && record->link == BL_LINK_VIEW;
}

/* Returns the spec's number, or -1. A tensor that is made only as the base of an alias needs no autograd
 * history. */
static int spec_for(exit_builder *builder, const bl_record *record, bool needs_history) {
    int number = (int)(intptr_t)bl_map_get(&builder->numbers, (uintptr_t)record) - 1;
    if (number >= 0 && needs_history)
        builder->specs.items[number].history = record->history;
    if (number >= 0)
        return number;
    bl_tensor_spec spec = {.memory = record->memory != NULL ? record->memory->index : -1,
                           .link = record->is_custom_view ? BL_LINK_VIEW : record->link,
                           .layout = bl_layout_of(record->traced),
                           .type = record->type,
                           .requires_grad =
                               record->is_new_leaf || (record->requires_grad && record->history == NULL),
                           .record = record,
                           .traced = record->traced,
                           .history = needs_history ? record->history : NULL,
                           .is_inference = record->is_inference,
                           .creation = record->creation,
                           .version = record->counter->moves,
                           .thread_state = record->thread_state};
    if (record->input != NULL) {
        spec.kind = BL_SPEC_INPUT;
        spec.index = record->input->index;
        number = add_spec(builder, &spec);
    } else if (record->wrapper != NULL) {
        number = add_wrapping(builder, spec, record);
    } else if (record->link == BL_LINK_NONE) {
        number = add_allocation(builder, spec, record->traced);
    } else {
        const bl_record *parent =
            is_made_by_autograd(record->parent) ? record->parent->parent : record->parent;
        spec.kind = is_made_by_autograd(record) ? BL_SPEC_BY_AUTOGRAD : BL_SPEC_ALIAS;
        spec.index = spec_for(builder, parent, record->link == BL_LINK_VIEW);
        spec.crosses_dtypes =
            record->traced->dtype != parent->traced->dtype ||
            (record->memory != NULL && record->traced->dtype != record->memory->storage->origin->dtype);
        number = spec.index >= 0 ? add_spec(builder, &spec) : -1;
    }
    return number >= 0 && bl_map_set(&builder->numbers, (uintptr_t)record, (void *)((intptr_t)number + 1))
               ? number
               : -1;
}

static int spec_for_object(exit_builder *builder, PyObject *tensor) {
    bl_cause cause;
    const bl_record *record = bl_record_find(builder->recording, tensor, &cause);
    if (record == NULL)
        return -1;
    const bl_storage *storage = record->traced->storage;
    if (builder->recording->options.debug && storage != NULL &&
        !bl_map_set(&builder->real_storages, (uintptr_t)storage, bl_impl(tensor)->storage))
        return -1;
    return spec_for(builder, record, true);
}

static bool bind_input(exit_builder *builder, const bl_input *input, bl_binding *binding,
                       bl_final_contents *final) {
    *binding = (bl_binding){.slot = -1,
                            .is_used = input->is_used,
                            .is_autocast = input->is_autocast,
                            .version_moves = input->counter.moves,
                            .replacement = -1};
    if (input->is_used) {
        binding->slot = input->storage->input->index;
        binding->element_bytes = bl_input_element_bytes(input);
        binding->is_written = bl_input_is_written(input);
    }
    if (binding->is_written) {
        /* A write moves a tensor that shared its memory with a lazy clone. */
        char *data = input->replacement == NULL ? bl_impl_data(bl_impl(input->object), binding->element_bytes)
                                                : input->begin;
        *final = (bl_final_contents){input->storage->contents,
                                     copy_expected(builder, data, input->end - input->begin)};
    }
    if (input->replacement == NULL)
        return true;
    /* A source whose own data is set may have changed by then, so an alias is made of it beforehand. */
    const bl_record *source = input->replacement->parent;
    bool source_changes = source->input != NULL && source->input->replacement != NULL;
    binding->replacement =
        spec_for(builder, source_changes || is_made_by_autograd(source) ? input->replacement : source, true);
    return binding->replacement >= 0;
}

static bool fill_exit(exit_builder *builder, bl_tensor_exit *exit, PyObject *const *tensors, size_t count) {
    bl_tensor_recording *recording = builder->recording;
    bl_arena *arena = &recording->arena;
    exit->results = bl_allocate_array(arena, NULL, count, sizeof *exit->results);
    for (size_t index = 0; exit->results != NULL && index < count; index++) {
        exit->results[index] = spec_for_object(builder, tensors[index]);
        if (exit->results[index] < 0)
            return false;
    }
    for (size_t index = 0; index < recording->leaves.count; index++) {
        if (spec_for(builder, recording->leaves.items[index], true) < 0)
            return false;
    }
    exit->bindings = bl_allocate_array(arena, NULL, recording->inputs.count, sizeof *exit->bindings);
    exit->inputs = bl_allocate_array(arena, NULL, recording->inputs.count, sizeof *exit->inputs);
    if (exit->results == NULL || exit->bindings == NULL || exit->inputs == NULL)
        return false;
    for (size_t index = 0; index < recording->inputs.count; index++) {
        if (!bind_input(builder, recording->inputs.items[index], &exit->bindings[index],
                        &exit->inputs[index]))
            return false;
    }
    if (recording->trace.graph != NULL)
        exit->mark = bl_tensor_trace_mark(&recording->trace);
    exit->call_count = recording->call_count;
    exit->tape_length = bl_tape_length(recording);
    exit->host_step_count = recording->host_steps.count;
    exit->native_count = recording->native_count;
    exit->result_count = (int)count;
    exit->binding_count = (int)recording->inputs.count;
    exit->spec_count = (int)builder->specs.count;
    exit->output_count = (int)builder->outputs.count;
    exit->specs = bl_allocate_array(arena, builder->specs.items, builder->specs.count, sizeof *exit->specs);
    exit->outputs =
        bl_allocate_array(arena, builder->outputs.items, builder->outputs.count, sizeof *exit->outputs);
    return exit->specs != NULL && exit->outputs != NULL;
}

bl_tensor_exit *bl_tensors_mark_exit(bl_tensor_recording *recording, PyObject *const *tensors, size_t count) {
    exit_builder builder = {.recording = recording};
    bl_tensor_exit *exit = bl_arena_allocate(&recording->arena, sizeof *exit);
    bool is_filled = exit != NULL && fill_exit(&builder, exit, tensors, count);
    bl_free(builder.specs.items);
    bl_free(builder.outputs.items);
    bl_map_free(&builder.numbers);
    bl_map_free(&builder.real_storages);
    return is_filled ? exit : NULL;
}
