/* Ahead of time, from a C function. */
#include "codegen/export/export.h"
#include "frontend/c/recording.h"
#include "support/os/unwind.h"

enum { NAME_BYTES = 24 };

typedef struct request {
    bl_c_function function;
    bl_signature signature;
    bl_c_argument arguments[BL_MAX_PARAMETERS];
    bl_c_recording recording;
    bl_exporter *exporter;
    bl_export_tensor *weights;
} request;

static bl_status refuse_calls(const bl_c_recording *recording, bl_error *error) {
    char text[sizeof error->message] = "";
    size_t length = 0;
    for (size_t index = 0; index < recording->foreign.calls.count && length < sizeof text; index++) {
        const bl_foreign_call *call = recording->foreign.calls.items[index];
        length += (size_t)snprintf(text + length, sizeof text - length, "%s%s with signature \"%.*s\"",
                                   index > 0 ? ", " : "", call->is_effect ? "bl_call_effect" : "bl_call_host",
                                   call->signature.count, call->signature.letters);
    }
    if (length > 0)
        return bl_fail(error, BL_UNSUPPORTED, "an object cannot call C functions: %s", text);
    if (recording->popped_mode_count > 0 || recording->pushed_modes.count > 0)
        return bl_fail(error, BL_UNSUPPORTED, "an object cannot change the stack of modes");
    return BL_OK;
}

static bl_status add_trace(request *state, bl_error *error) {
    const bl_c_recording *recording = &state->recording;
    char names[BL_MAX_PARAMETERS][NAME_BYTES];
    const char *output_names[BL_MAX_PARAMETERS];
    bl_export_input inputs[BL_MAX_PARAMETERS];
    bl_export_trace trace = {recording->trace.graph, inputs, 0, state->weights, output_names};
    for (int index = 0, output = 0; index < state->signature.count; index++) {
        (void)snprintf(names[index], NAME_BYTES, "argument %d", index);
        if (state->signature.letters[index] == BL_OUTPUT_LETTER)
            output_names[output++] = names[index];
    }
    for (size_t index = 0; index < recording->inputs.count; index++) {
        const bl_c_input *input = &recording->inputs.items[index];
        const bl_handle *handle = input->handle;
        if (input->parameter == BL_CAPTURED)
            state->weights[index] = (bl_export_tensor){handle->begin != NULL ? handle->begin : "",
                                                       &input->tensor->shape, input->tensor->layout.strides};
        else if (handle->form.is_row_major)
            inputs[trace.input_count++] = (bl_export_input){names[input->parameter], handle->form.dtype,
                                                            input->tensor->shape,    (int)index,
                                                            handle->dynamic_axes,    NULL};
        else
            return bl_fail(error, BL_INVALID_ARGUMENT, "argument %d is not row-major", input->parameter);
    }
    return bl_exporter_add(state->exporter, &trace, error);
}

static bl_status export_call(request *state, bl_error *error) {
    bl_c_recording *recording = &state->recording;
    bl_node *outputs[BL_MAX_PARAMETERS] = {NULL};
    BL_TRY(bl_c_recording_begin(recording, false, error));
    BL_TRY(bl_c_trace(recording, state->function, &state->signature, state->arguments, outputs, error));
    BL_DEFER_CANCELLATION();
    BL_TRY(refuse_calls(recording, error));
    for (int index = 0; index < BL_MAX_PARAMETERS && outputs[index] != NULL; index++)
        bl_graph_add_output(recording->trace.graph, outputs[index]);
    BL_TRY(bl_c_recording_status(recording, error));
    state->weights = bl_allocate(recording->inputs.count * sizeof *state->weights);
    if (state->weights == NULL)
        return bl_fail(error, BL_OUT_OF_MEMORY, "no memory to export");
    BL_TRY(add_trace(state, error));
    return bl_exporter_write(state->exporter, error);
}

static void free_request(void *argument) {
    request *state = argument;
    bl_free(state->weights);
    bl_c_recording_end(&state->recording);
    bl_exporter_destroy(state->exporter);
}

static bl_status export_with_list(bl_c_function function, const char *path, const bl_export_options *options,
                                  const char *signature, va_list list) {
    const bl_thread *thread = bl_this_thread();
    if (function == NULL || path == NULL || options == NULL)
        return bl_report_new(BL_INVALID_ARGUMENT, "bl_export is given a null pointer");
    if (thread->recording != NULL)
        return bl_c_recording_give_up(thread->recording, BL_REASON_UNKNOWN_CALL, "bl_export");
    if (thread->scope_status != BL_OK)
        return thread->scope_status;
    request state = {.function = function};
    bl_export_settings settings = {path, options->target, options->system, options->has_weight_file};
    bl_error error;
    if (bl_signature_parse(&state.signature, signature, BL_TRACED_FUNCTION_LETTERS, &ffi_type_sint, &error) !=
            BL_OK ||
        bl_exporter_create(&settings, &state.exporter, &error) != BL_OK)
        return bl_report(&error);
    bl_signature_read(&state.signature, list, state.arguments);
    BL_FINALLY(free_request, &state);
    return export_call(&state, &error) == BL_OK ? BL_OK : bl_report(&error);
}

bl_status bl_export(bl_c_function function, const char *path, const char *target, const char *signature,
                    ...) {
    va_list list;
    va_start(list, signature);
    bl_status status =
        export_with_list(function, path, &(bl_export_options){.target = target}, signature, list);
    va_end(list);
    return status;
}

bl_status bl_export_with(bl_c_function function, const char *path, const bl_export_options *options,
                         const char *signature, ...) {
    va_list list;
    va_start(list, signature);
    bl_status status = export_with_list(function, path, options, signature, list);
    va_end(list);
    return status;
}
