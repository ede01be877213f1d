#define Py_BUILD_CORE_MODULE
#include "frontend/python/cpython/signals.h"

#include <internal/pycore_ceval.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#include <opcode.h>
#include <pthread.h>
#include <signal.h>

#include "frontend/python/cpython/named_objects.h"

void (*bl_before_signal_handlers)(void);

static _Thread_local PyObject *put_aside;
/* While these are false, no delivery needs to look further. */
static bool has_put_any_aside, has_asked_for_delivery;

/* CPython runs handlers only on the thread that this field names. During a hold it has the complement of that
 * name, which is no thread's. Only the main thread changes it, and a forked child gets a new one. */
static unsigned long *const main_thread = &_PyRuntime.main_thread;

static bool end_hold(void) {
    unsigned long thread = pthread_self();
    bool is_held = *main_thread == ~thread;
    if (is_held)
        *main_thread = thread;
    return is_held;
}

bool bl_signals_are_pending(void) {
#if PY_MINOR_VERSION == 11
    return _Py_atomic_load_relaxed(&_PyRuntime.ceval.signals_pending);
#elif PY_MINOR_VERSION == 12
    return _Py_atomic_load_relaxed(&_PyRuntime.signals.is_tripped);
#else
    return _Py_atomic_load_int_relaxed(&_PyRuntime.signals.is_tripped);
#endif
}

bool bl_signals_hold(void) {
    unsigned long thread = pthread_self();
    if (*main_thread != thread)
        return *main_thread == ~thread;
    *main_thread = ~thread;
#if PY_MINOR_VERSION == 11
    /* Under a profiler, the evaluation loop would come back for ever to a signal or a pending call that it
     * may no longer handle. So it is left with only its other reasons to break. */
    struct _ceval_state *loop = &_PyRuntime.interpreters.main->ceval;
    if (_Py_atomic_load_relaxed(&loop->eval_breaker))
        _Py_atomic_store_relaxed(&loop->eval_breaker,
                                 _Py_atomic_load_relaxed(&loop->gil_drop_request) | loop->pending.async_exc);
#endif
    return false;
}

bool bl_thread_takes_signals(void) {
    unsigned long thread = pthread_self();
    return *main_thread == thread || *main_thread == ~thread;
}

bool bl_has_signal_handlers(void) {
    PyObject *get = bl_object_at("_signal:getsignal"), *usual = bl_object_at("_signal:default_int_handler");
    bool has_any = get == NULL || usual == NULL;
    for (int number = 1; !has_any && number < NSIG; number++) {
        PyObject *handler = PyObject_CallFunction(get, "i", number);
        has_any = handler == NULL || (handler != usual && PyCallable_Check(handler));
        Py_XDECREF(handler);
    }
    bl_clear_own_error();
    return has_any;
}

/* The exception that is set, as an instance that holds its traceback, or NULL. */
static PyObject *take_exception(void) {
    PyObject *type, *exception, *traceback;
    PyErr_Fetch(&type, &exception, &traceback);
    PyErr_NormalizeException(&type, &exception, &traceback);
    if (traceback != NULL)
        (void)PyException_SetTraceback(exception, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return exception;
}

static void set_exception(PyObject *exception) {
    PyErr_Restore(Py_NewRef(Py_TYPE(exception)), exception, PyException_GetTraceback(exception));
}

static bool run_handlers(void) {
    if (has_put_any_aside && put_aside != NULL) {
        PyObject *exception = put_aside;
        put_aside = NULL;
        set_exception(exception);
        return false;
    }
    bool are_pending = bl_signals_are_pending();
    if (are_pending && bl_before_signal_handlers != NULL)
        bl_before_signal_handlers();
    /* The first call also takes our request out of CPython's queue, which is short, and on 3.11 only it
     * clears the flag of pending signals. */
    return !(has_asked_for_delivery || are_pending) ||
           (Py_MakePendingCalls() == 0 && PyErr_CheckSignals() == 0);
}

static bool deliver(void) {
    if (!PyErr_Occurred())
        return run_handlers();
    PyObject *earlier = take_exception();
    if (run_handlers()) {
        set_exception(earlier);
        return true;
    }
    PyObject *later = take_exception();
    if (later != earlier)
        PyException_SetContext(later, Py_NewRef(earlier));
    Py_DECREF(earlier);
    set_exception(later);
    return false;
}

bool bl_signals_deliver(void) {
    bool was_held = end_hold();
    bool is_quiet = deliver();
    if (was_held)
        (void)bl_signals_hold();
    return is_quiet;
}

bool bl_signals_release(bool were_held) {
    if (were_held)
        return true;
    (void)end_hold();
    return deliver();
}

static int deliver_on_request(void *Py_UNUSED(nothing)) {
    has_asked_for_delivery = false;
    return PyErr_CheckSignals();
}

void bl_signals_allow(void) {
    /* A signal that came during the hold has not alerted the evaluation loop, so a pending call does. */
    if (end_hold())
        has_asked_for_delivery |= Py_AddPendingCall(deliver_on_request, NULL) == 0;
}

static bool comes_from_raise(PyObject *exception) {
    PyTracebackObject *entry = (PyTracebackObject *)((PyBaseExceptionObject *)exception)->traceback;
    if (entry == NULL || !PyTraceBack_Check(entry))
        return true;
    while (entry->tb_next != NULL)
        entry = entry->tb_next;
    PyCodeObject *code = PyFrame_GetCode(entry->tb_frame);
    PyObject *units = PyCode_GetCode(code);
    bool raises = units != NULL && entry->tb_lasti >= 0 && entry->tb_lasti < PyBytes_GET_SIZE(units) &&
                  (unsigned char)PyBytes_AS_STRING(units)[entry->tb_lasti] == RAISE_VARARGS;
    Py_XDECREF(units);
    Py_DECREF(code);
    return raises;
}

/* Timeout libraries send a class of their own to a thread. It appears with no arguments, and at no `raise`.
 */
static bool was_sent_by_another_thread(void) {
    if (!PyType_HasFeature((PyTypeObject *)PyErr_Occurred(), Py_TPFLAGS_HEAPTYPE))
        return false;
    PyObject *exception = take_exception(), *arguments = ((PyBaseExceptionObject *)exception)->args;
    bool was_sent = arguments != NULL && PyTuple_GET_SIZE(arguments) == 0 && !comes_from_raise(exception);
    set_exception(exception);
    return was_sent;
}

bool bl_is_own_error(void) {
    return PyErr_ExceptionMatches(PyExc_Exception) && !PyErr_ExceptionMatches(PyExc_TimeoutError) &&
           !was_sent_by_another_thread();
}

void bl_clear_own_error(void) {
    if (!PyErr_Occurred())
        return;
    if (bl_is_own_error()) {
        PyErr_Clear();
    } else {
        Py_XSETREF(put_aside, take_exception());
        has_put_any_aside = true;
    }
}
