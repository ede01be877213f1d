#include "frontend/c/recording.h"

#include <string.h>

#include "ir/graph/views.h"
#include "runtime/reference/reference.h"
#include "support/os/unwind.h"

bl_status bl_c_recording_begin(bl_c_recording *recording, bool should_record_events, bl_error *error) {
    recording->shapes = bl_shapes_create(should_record_events);
    recording->trace.graph = bl_graph_create(recording->shapes);
    return recording->trace.graph != NULL ? BL_OK : bl_fail(error, BL_OUT_OF_MEMORY, "no memory for a graph");
}

void bl_c_recording_end(bl_c_recording *recording) {
    for (size_t index = 0; index < recording->inputs.count; index++)
        bl_handle_drop(recording->inputs.items[index].handle);
    bl_free(recording->inputs.items);
    bl_free((void *)recording->pushed_modes.items);
    bl_foreign_free(&recording->foreign);
    bl_check_destroy(recording->check);
    bl_graph_destroy(recording->trace.graph);
    bl_shapes_release(recording->shapes);
}

bl_status bl_c_recording_status(const bl_c_recording *recording, bl_error *error) {
    const bl_error *failure = &recording->trace.graph->error;
    if (failure->status == BL_OK)
        failure = bl_shapes_error(recording->shapes);
    if (failure->status == BL_OK)
        return BL_OK;
    /* The program's arguments made the graph. */
    bl_status status = failure->status == BL_INVALID_GRAPH ? BL_INVALID_ARGUMENT : failure->status;
    return bl_fail(error, status, "%s", failure->message);
}

void bl_c_recording_blame(bl_c_recording *recording, bl_reason reason, const char *detail) {
    if (recording->has_given_up)
        return;
    recording->has_given_up = true;
    recording->cause.reason = reason;
    (void)snprintf(recording->cause.detail, sizeof recording->cause.detail, "%s", detail);
}

bl_status bl_c_recording_give_up(bl_c_recording *recording, bl_reason reason, const char *detail) {
    bl_c_recording_blame(recording, reason, detail);
    return bl_fail_scope_new(BL_UNSUPPORTED, "%s cannot be traced", detail);
}

void bl_c_recording_guard(bl_c_recording *recording, bl_register base, size_t offset, const void *expected,
                          size_t bytes, int32_t label) {
    bl_check *check = recording->check;
    for (size_t done = 0, width = sizeof(int64_t); done < bytes; done += width) {
        while (width > bytes - done)
            width /= 2;
        int64_t word = 0;
        memcpy(&word, (const char *)expected + done, width);
        bl_register actual = bl_check_load(check, base, (int64_t)(offset + done), (int)width);
        bl_check_guard(check, actual, BL_EQUAL, bl_check_constant(check, word), label);
    }
    recording->guard_count++;
}

const bl_size *bl_c_recording_bind_if_varying(bl_c_recording *recording, int parameter, int key,
                                              bl_register base, size_t offset, int64_t value,
                                              bool is_marked) {
    bool varies = recording->varies != NULL && recording->varies(recording->history, parameter, key, value);
    if (!(varies || is_marked) || value < 2 || value > BL_LARGEST_EXTENT)
        return NULL;
    const bl_size *symbol = bl_shapes_new_symbol(recording->shapes, value, (bl_range){1, BL_LARGEST_EXTENT});
    bl_check_bind(recording->check, symbol,
                  bl_check_load(recording->check, base, (int64_t)offset, sizeof value));
    return symbol;
}

/* A size, or from key BL_MAX_RANK on a stride. */
static const bl_size *describe_extent(bl_c_recording *recording, const bl_c_input *input, int key) {
    const bl_handle *handle = input->handle;
    bool is_size = key < BL_MAX_RANK;
    const int64_t *extent = is_size ? &handle->sizes[key] : &handle->strides[key - BL_MAX_RANK];
    if (input->parameter == BL_CAPTURED)
        return bl_size_constant(recording->shapes, *extent);
    size_t offset = (size_t)((const char *)extent - (const char *)handle);
    const bl_size *symbol =
        bl_c_recording_bind_if_varying(recording, input->parameter, key, input->place, offset, *extent,
                                       is_size && (handle->dynamic_axes >> key & 1));
    if (symbol != NULL)
        return symbol;
    int32_t label =
        bl_check_label(recording->check, "argument %d changed %s from %lld on axis %d", input->parameter,
                       is_size ? "size" : "stride", (long long)*extent, key % BL_MAX_RANK);
    bl_c_recording_guard(recording, input->place, offset, extent, sizeof *extent, label);
    return bl_size_constant(recording->shapes, *extent);
}

bl_status bl_c_recording_add_input(bl_c_recording *recording, bl_handle *handle, int parameter,
                                   bl_register place, bl_aten_value *value, bl_error *error) {
    bl_c_input input = {handle, parameter, NULL, place};
    bl_shape shape = {.rank = handle->form.rank};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.sizes[axis] = describe_extent(recording, &input, axis);
    bl_access layout = bl_access_dense(recording->shapes, &shape);
    for (int axis = 0; axis < shape.rank && !handle->form.is_row_major; axis++)
        layout.strides[axis] = describe_extent(recording, &input, BL_MAX_RANK + axis);
    input.tensor = bl_traced_input(&recording->trace, handle->form.dtype, &shape, layout.strides);
    BL_TRY(bl_c_recording_status(recording, error));
    if (input.tensor == NULL || !BL_APPEND(recording->inputs, input))
        return bl_fail(error, BL_OUT_OF_MEMORY, "no memory for an input");
    bl_handle_retain(handle);
    if (recording->check != NULL)
        bl_check_keep(recording->check, bl_check_load(recording->check, place, offsetof(bl_handle, begin),
                                                      sizeof handle->begin));
    *value = (bl_aten_value){BL_ATEN_TENSOR, .tensor = input.tensor};
    return BL_OK;
}

/* A handle never changes, so a captured one needs a guard only on its being alive. */
static bl_status capture(bl_c_recording *recording, bl_handle *handle, bl_aten_value *value,
                         bl_error *error) {
    for (size_t index = 0; index < recording->inputs.count; index++) {
        const bl_c_input *input = &recording->inputs.items[index];
        if (input->handle == handle && input->parameter == BL_CAPTURED) {
            *value = (bl_aten_value){BL_ATEN_TENSOR, .tensor = input->tensor};
            return BL_OK;
        }
    }
    bl_register place = 0;
    if (recording->check != NULL) {
        place = bl_check_address(recording->check, handle);
        int32_t label = bl_check_label(recording->check, "a handle that the function uses was released");
        bl_c_recording_guard(recording, place, offsetof(bl_handle, is_released), &(int){0}, sizeof(int),
                             label);
    }
    return bl_c_recording_add_input(recording, handle, BL_CAPTURED, place, value, error);
}

bl_status bl_c_recording_value(bl_c_recording *recording, bl_handle *handle, bl_aten_value *value,
                               bl_error *error) {
    switch (handle->form.kind) {
    case BL_HANDLE_MEMORY:
        return capture(recording, handle, value, error);
    case BL_HANDLE_INTEGER:
        *value = (bl_aten_value){BL_ATEN_INTEGER,
                                 .integer = bl_size_constant(recording->shapes, handle->number.integer)};
        break;
    case BL_HANDLE_REAL:
        *value = (bl_aten_value){BL_ATEN_REAL, .real.hint = handle->number.real};
        value->real.node = bl_graph_real(recording->trace.graph, BL_FLOAT64, handle->number.real);
        break;
    default:
        *value = handle->traced;
        if (value->kind == BL_ATEN_NONE)
            return bl_fail(error, BL_INVALID_ARGUMENT, "an output is read before it is assigned");
    }
    return bl_c_recording_status(recording, error);
}

bl_status bl_c_recording_read(bl_c_recording *recording, bl_handle *handle, bl_node **node, bl_error *error) {
    bl_aten_value value;
    BL_TRY(bl_c_recording_value(recording, handle, &value, error));
    if (value.kind == BL_ATEN_TENSOR)
        *node = bl_traced_read(&recording->trace, value.tensor);
    else
        *node = value.kind == BL_ATEN_REAL ? value.real.node
                                           : bl_graph_size(recording->trace.graph, value.integer);
    return bl_c_recording_status(recording, error);
}

bl_status bl_c_recording_add_write_backs(bl_c_recording *recording, bl_error *error) {
    for (size_t index = 0; index < recording->inputs.count; index++) {
        const bl_storage *storage = recording->inputs.items[index].tensor->storage;
        bl_graph_add_write_back(recording->trace.graph, storage->input, storage->contents);
    }
    return bl_c_recording_status(recording, error);
}

static bl_status evaluate(const void *graph, const bl_run *run, bl_error *error) {
    return bl_reference_run(graph, run, error);
}

/* Gives the handle the tensor's place: in an input's memory, or in new memory that the graph will fill. */
static bl_status place_result(bl_c_recording *recording, const bl_traced_tensor *tensor, bl_handle *handle,
                              bl_error *error) {
    const bl_storage *storage = tensor->storage;
    int64_t element_bytes = bl_dtype_table[tensor->dtype].bytes;
    char *memory;
    if (storage->input != NULL) {
        handle->base = bl_handle_retain(recording->inputs.items[storage->input->index].handle);
        memory = handle->base->begin;
    } else {
        const bl_size *count = bl_shape_element_count(recording->shapes, &storage->contents->shape);
        bl_graph_add_output(recording->trace.graph, storage->contents);
        BL_TRY(bl_c_recording_status(recording, error));
        memory = count->hint <= BL_LARGEST_EXTENT ? bl_reallocate(NULL, (size_t)(count->hint * element_bytes))
                                                  : NULL;
        if (memory == NULL)
            return bl_fail(error, BL_OUT_OF_MEMORY, "no memory for %lld elements", (long long)count->hint);
        handle->allocation = memory;
    }
    handle->form.dtype = (uint8_t)tensor->dtype;
    handle->form.rank = (uint8_t)tensor->shape.rank;
    for (int axis = 0; axis < tensor->shape.rank; axis++) {
        handle->sizes[axis] = tensor->shape.sizes[axis]->hint;
        handle->strides[axis] = tensor->layout.strides[axis]->hint;
    }
    return bl_handle_place(
        handle, memory != NULL ? memory + tensor->layout.offset->hint * element_bytes : NULL, error);
}

static bl_status run_step(bl_c_recording *recording, bl_c_step step, const void *context, bl_handle *result,
                          bl_error *error) {
    bl_aten_value value = {BL_ATEN_NONE, {NULL}};
    BL_TRY(bl_c_recording_begin(recording, false, error));
    BL_TRY(step(recording, context, &value, error));
    if (result != NULL)
        BL_TRY(place_result(recording, value.tensor, result, error));
    BL_TRY(bl_c_recording_add_write_backs(recording, error));
    void *inputs[BL_MAX_PARAMETERS];
    for (size_t index = 0; index < recording->inputs.count; index++)
        inputs[index] = recording->inputs.items[index].handle->begin;
    bl_run run = {.inputs = inputs, .outputs = result != NULL ? &result->allocation : NULL};
    return bl_foreign_run(&recording->foreign, evaluate, recording->trace.graph, run, error);
}

static void end_recording(void *recording) {
    bl_c_recording_end(recording);
}

bl_status bl_perform(bl_c_step step, const void *context, bl_handle **result) {
    bl_thread *thread = bl_this_thread();
    bl_c_recording *recording = thread->recording;
    bl_handle *handle = NULL;
    if (thread->scope_status != BL_OK)
        return thread->scope_status;
    if (result != NULL) {
        handle = bl_handle_temporary(recording != NULL ? BL_HANDLE_TRACED : BL_HANDLE_MEMORY);
        if (handle == NULL)
            return thread->last_error.status;
        handle->recording = recording;
    }
    bl_error error;
    bl_status status;
    if (recording != NULL) {
        recording->operation_count++;
        status = step(recording, context, handle != NULL ? &handle->traced : NULL, &error);
    } else {
        bl_c_recording single = {0};
        BL_FINALLY(end_recording, &single);
        status = run_step(&single, step, context, handle, &error);
    }
    if (status != BL_OK)
        return bl_fail_scope(&error);
    if (result != NULL)
        *result = handle;
    return BL_OK;
}
