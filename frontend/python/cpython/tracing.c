#include "frontend/python/cpython/tracing.h"

#include "frontend/python/cpython/internals.h"

#if PY_MINOR_VERSION == 12
#define Py_BUILD_CORE
#undef _PyGC_FINALIZED
#include <internal/pycore_interp.h>
#endif

/* It changes with the events that any tool listens to, and is 0 until then. */
static uint64_t monitoring_version(const PyThreadState *thread) {
#if BL_PYTHON_FROM(13)
    enum { REQUEST_BITS = 8 };
    return __atomic_load_n(&thread->eval_breaker, __ATOMIC_RELAXED) >> REQUEST_BITS;
#elif BL_PYTHON_FROM(12)
    return thread->interp->monitoring_version;
#else
    (void)thread;
    return 0;
#endif
}

static bool has_listener(void) {
    enum { PROFILER = 2, TOOL_COUNT = 6 };
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyObject *monitoring = PySys_GetObject("monitoring");
    bool listens = false;
    for (int tool = 0; monitoring != NULL && tool < TOOL_COUNT; tool++) {
        PyObject *events = tool != PROFILER ? PyObject_CallMethod(monitoring, "get_events", "i", tool) : NULL;
        listens |= events != NULL && PyObject_IsTrue(events) > 0;
        Py_XDECREF(events);
        PyErr_Clear();
    }
    PyErr_Restore(type, value, traceback);
    return listens;
}

bool bl_is_traced(const PyThreadState *thread) {
    static uint64_t known_version;
    static bool is_monitored;
    uint64_t version = monitoring_version(thread);
    if (version != known_version) {
        is_monitored = has_listener();
        known_version = version;
    }
    return is_monitored || thread->c_tracefunc != NULL;
}
