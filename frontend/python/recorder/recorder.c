#include "frontend/python/recorder/recorder.h"

#include "frontend/python/recorder/exit_writer.h"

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

void bl_user_line(const bl_machine *machine, const char **file, int *line) {
    const bl_activation *found = NULL;
    for (size_t depth = machine->stack.count; depth > 0; depth--) {
        const bl_activation *activation = &machine->stack.items[depth - 1];
        if (activation->bytecode->author == BL_USER) {
            found = activation;
            break;
        }
        if (found == NULL && activation->bytecode->author == BL_TORCH)
            found = activation;
    }
    const bl_frame *frame = found != NULL ? found->frame : machine->caller;
    *file = frame != NULL ? bl_text_of(bl_frame_code(frame)->co_filename) : "?";
    if (found != NULL)
        *line = found->bytecode->instructions[Py_MAX(bl_frame_unit(frame), 0)].line;
    else
        *line = frame != NULL ? Py_MAX(bl_frame_line(frame), bl_frame_code(frame)->co_firstlineno) : 0;
}

void bl_note(bl_journal *journal, const bl_machine *machine, const bl_cause *cause) {
    const char *file;
    int line;
    bl_user_line(machine, &file, &line);
    bool is_for_good = cause->reason == BL_REASON_KEEPS_MISSING ||
                       cause->reason == BL_REASON_COMPILER_FAILURE ||
                       cause->reason == BL_REASON_FOREIGN_DEVICE;
    if (bl_journal_note(journal, cause, file, line) && is_for_good && journal->first_fallback == 0)
        journal->first_fallback = journal->entries.count;
}

void bl_checkpoint(bl_recorder *recorder) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    bl_exit *exit = bl_write_exit(recorder, BL_THEN_STEP);
    if (exit != NULL) {
        bl_exit_free(recorder->checkpoint);
        recorder->checkpoint = exit;
    }
    PyErr_Restore(type, value, traceback);
}
