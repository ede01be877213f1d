#include "frontend/python/module/entry.h"

#include "frontend/python/module/driver.h"
#include "frontend/python/module/logging.h"
#include "frontend/python/module/startup.h"
#include "support/os/stack.h"

enum { STACK_MARGIN_BYTES = 256 * 1024 };

typedef struct calling_thread {
    bool is_compiling;
    bl_compiled *running;
    uintptr_t stack_limit; /* Zero until it is known. */
} calling_thread;

static _Thread_local calling_thread this_thread;

bool bl_is_compiling(void) {
    return this_thread.is_compiling;
}

bl_compiled *bl_running_compiled(void) {
    return this_thread.running;
}

PyObject *bl_run_disabled(const bl_call *call) {
    bool was_compiling = this_thread.is_compiling;
    this_thread.is_compiling = false;
    PyObject *result = bl_call_run(call);
    this_thread.is_compiling = was_compiling;
    return result;
}

/* A call between Python functions uses no C stack, so programs raise the recursion limit freely. A call of
 * a compiled function does use it. */
static bool has_stack_room(calling_thread *thread) {
    char here;
    if (thread->stack_limit == 0) {
        bl_stack_extent stack = bl_thread_stack();
        thread->stack_limit = stack.lowest + Py_MIN(stack.bytes / 4, STACK_MARGIN_BYTES) + 1;
    }
    /* Far below the limit, this is some other stack, such as a greenlet's. */
    return thread->stack_limit - (uintptr_t)&here > STACK_MARGIN_BYTES;
}

static void *begin_range(PyObject *target) {
    PyObject *function = PyMethod_Check(target) ? PyMethod_GET_FUNCTION(target) : target;
    return bl_range_begin(PyFunction_Check(function)
                              ? bl_text_of(((PyFunctionObject *)function)->func_qualname)
                              : Py_TYPE(function)->tp_name);
}

static PyObject *run_compiled(bl_compiled *called, const bl_call *call) {
    bl_compiled *compiled = called->owner;
    calling_thread *thread = &this_thread;
    if (!has_stack_room(thread)) {
        PyErr_SetString(PyExc_RecursionError, "maximum recursion depth exceeded in a compiled function");
        return NULL;
    }
    if (!bl_frontend_is_ready()) {
        compiled->journal.counters.uncompiled_calls++;
        return PyErr_Occurred() ? NULL : bl_call_run(call);
    }
    bool was_compiling = thread->is_compiling;
    bl_compiled *outer = thread->running;
    thread->is_compiling = true;
    thread->running = compiled;
    bool were_held = bl_signals_hold();
    void *range = bl_is_profiling() ? begin_range(call->callable) : NULL;
    PyObject *result = bl_drive(called, call, &thread->is_compiling);
    if (range != NULL)
        bl_range_end(range);
    thread->is_compiling = was_compiling;
    thread->running = outer;
    bl_log_findings(compiled);
    if (!bl_signals_release(were_held))
        Py_CLEAR(result);
    return result;
}

/* Inside torch.compile, Dynamo would take the frames of our own Python for the program's. */
static PyObject *run_without_dynamo(bl_compiled *compiled, const bl_call *call) {
    PyObject *set_hook = bl_object_at("torch._C:_dynamo.eval_frame.set_eval_frame");
    PyObject *hook = set_hook != NULL ? PyObject_CallOneArg(set_hook, Py_None) : NULL;
    if (hook == NULL) {
        /* The probe names what is missing. */
        bl_clear_own_error();
        return run_compiled(compiled, call);
    }
    PyObject *result = run_compiled(compiled, call);
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    Py_XDECREF(PyObject_CallOneArg(set_hook, hook));
    Py_DECREF(hook);
    PyErr_Restore(type, value, traceback);
    return result;
}

PyObject *bl_run_compiled(bl_compiled *compiled, const bl_call *call) {
    bool are_frames_hooked =
        _PyInterpreterState_GetEvalFrameFunc(PyInterpreterState_Get()) != _PyEval_EvalFrameDefault;
    return are_frames_hooked ? run_without_dynamo(compiled, call) : run_compiled(compiled, call);
}
