#include "frontend/python/module/logging.h"

/* Only a level that is set on our own logger asks for findings. Reading it runs no Python. */
static bool has_own_log_level(void) {
    PyObject *logger = bl_object_at("brushless._report:LOGGER");
    PyObject *level = logger != NULL ? PyObject_GetAttrString(logger, "level") : NULL;
    bool has_level = level != NULL && PyObject_IsTrue(level) > 0;
    Py_XDECREF(level);
    return has_level;
}

void bl_log_findings(bl_compiled *compiled) {
    bl_journal *journal = &compiled->journal;
    /* Code with no tensor work loses nothing. Work on another device is never recorded. */
    bool should_warn =
        journal->first_fallback != 0 && !journal->has_warned &&
        (compiled->has_had_tensor_work ||
         journal->entries.items[journal->first_fallback - 1].reason == BL_REASON_FOREIGN_DEVICE);
    size_t first = journal->logged_count;
    if ((!should_warn && first == journal->entries.count) || compiled->options.compiles_nothing)
        return;
    journal->logged_count = journal->entries.count;
    journal->has_warned |= should_warn;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyObject *log =
        should_warn || has_own_log_level() ? bl_object_at("brushless._report:log_findings") : NULL;
    Py_ssize_t fallback = should_warn ? (Py_ssize_t)journal->first_fallback - 1 : -1;
    Py_XDECREF(log != NULL ? PyObject_CallFunction(log, "Onn", compiled, (Py_ssize_t)first, fallback) : NULL);
    bl_clear_own_error();
    PyErr_Restore(type, value, traceback);
}
