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
    return bl_stop(recorder, reason, "%s", bl_qualified_name(recorder, callable));
}

/* The class that is being made says more than the one that defines __new__. */
static bl_step stop_at_call(bl_recorder *recorder, bl_reason reason, const bl_call *call) {
    if (call->count > 0 && PyType_Check(call->arguments[0]) &&
        strcmp(bl_callable_name(call->callable), "__new__") == 0)
        return bl_stop(recorder, reason, "%s()", bl_callable_name(call->arguments[0]));
    return bl_stop_at(recorder, reason, call->callable);
}

bl_step bl_split_at_call(bl_recorder *recorder, const bl_call *call) {
    return stop_at_call(recorder, BL_REASON_UNRECORDED, call);
}

bl_step bl_stop_at_unknown(bl_recorder *recorder, const bl_call *call) {
    return stop_at_call(recorder, BL_REASON_UNKNOWN_CALL, call);
}

/* Before the call has a frame of its own. A compiled `forward` is called by torch, which is skipped. */
static void line_of_caller(PyThreadState *thread, const char **file, int *line) {
    *file = "?";
    *line = 0;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyFrameObject *object = PyThreadState_GetFrame(thread);
    while (object != NULL) {
        const bl_frame *frame = bl_frame_of((PyObject *)object);
        bool is_users = bl_is_users_module(frame->f_globals);
        if (is_users || *line == 0) {
            *file = bl_text_of(bl_frame_code(frame)->co_filename);
            *line = Py_MAX(bl_frame_line(frame), bl_frame_code(frame)->co_firstlineno);
        }
        Py_SETREF(object, is_users ? NULL : PyFrame_GetBack(object));
    }
    bl_clear_own_error();
    PyErr_Restore(type, value, traceback);
}

void bl_user_line(const bl_interpreter *interpreter, const char **file, int *line) {
    const bl_activation *found = NULL;
    for (size_t depth = interpreter->stack.count; depth > 0; depth--) {
        const bl_activation *activation = &interpreter->stack.items[depth - 1];
        if (activation->bytecode->is_users) {
            found = activation;
            break;
        }
        if (found == NULL && activation->bytecode->kind != BL_POLYFILL_CODE)
            found = activation;
    }
    if (found == NULL) {
        line_of_caller(interpreter->thread, file, line);
        return;
    }
    *file = bl_text_of(bl_frame_code(found->frame)->co_filename);
    *line = found->bytecode->instructions[Py_MAX(bl_frame_unit(found->frame), 0)].line;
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
