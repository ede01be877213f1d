#include "frontend/python/recorder/core/stops.h"

#include "frontend/python/recorder/core/names.h"

void bl_abandon(bl_recorder *recorder) {
    recorder->is_abandoned = true;
    bl_clear_own_error();
}

bl_step bl_stop(bl_recorder *recorder, bl_reason reason, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(recorder->cause.detail, sizeof recorder->cause.detail, format, arguments);
    va_end(arguments);
    recorder->cause.reason = reason;
    return (bl_step){.kind = BL_STEP_STOP};
}

bl_step bl_stop_at(bl_recorder *recorder, bl_reason reason, PyObject *callable) {
    bool is_method = Py_IS_TYPE(callable, &PyMethodDescr_Type) || Py_IS_TYPE(callable, &PyWrapperDescr_Type);
    return bl_stop(recorder, reason, "%s%s%s", is_method ? PyDescr_TYPE(callable)->tp_name : "",
                   is_method ? "." : "", bl_callable_name(callable));
}

bl_step bl_split_at_call(bl_recorder *recorder, const bl_call *call) {
    return bl_stop_at(recorder, BL_REASON_FOR_REAL, call->callable);
}

bl_step bl_stop_at_unknown(bl_recorder *recorder, const bl_call *call) {
    return bl_stop_at(recorder, BL_REASON_UNKNOWN_CALL, call->callable);
}

void bl_user_line(const bl_interpreter *interpreter, const char **file, int *line) {
    const bl_activation *found = NULL;
    for (size_t depth = interpreter->stack.count; depth > 0; depth--) {
        const bl_activation *activation = &interpreter->stack.items[depth - 1];
        if (activation->bytecode->kind == BL_USER_CODE) {
            found = activation;
            break;
        }
        if (found == NULL && activation->bytecode->kind == BL_TORCH_CODE)
            found = activation;
    }
    const bl_frame *frame = found != NULL ? found->frame : interpreter->caller;
    *file = frame != NULL ? bl_text_of(bl_frame_code(frame)->co_filename) : "?";
    if (found != NULL)
        *line = found->bytecode->instructions[Py_MAX(bl_frame_unit(frame), 0)].line;
    else
        *line = frame != NULL ? Py_MAX(bl_frame_line(frame), bl_frame_code(frame)->co_firstlineno) : 0;
}

void bl_note(bl_journal *journal, const bl_interpreter *interpreter, const bl_cause *cause) {
    const char *file;
    int line;
    bl_user_line(interpreter, &file, &line);
    bool is_for_good = cause->reason == BL_REASON_KEEPS_MISSING ||
                       cause->reason == BL_REASON_COMPILER_FAILURE ||
                       cause->reason == BL_REASON_FOREIGN_DEVICE;
    if (bl_journal_note(journal, cause, file, line) && is_for_good && journal->first_fallback == 0)
        journal->first_fallback = journal->entries.count;
}
