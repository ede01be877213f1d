/* The extension module, brushless._native. */
#include "frontend/python/module/entry.h"
#include "frontend/python/module/exporter.h"
#include "frontend/python/module/intrinsics.h"
#include "frontend/python/module/machine_probe.h"
#include "frontend/python/module/startup.h"
#include "frontend/python/torch/abi/parts.h"
#include "frontend/python/torch/abi/probes.h"
#include "version.h"

static PyObject *is_compiling(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return PyBool_FromLong(bl_is_compiling());
}

static PyObject *running_compiled(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    bl_compiled *running = bl_running_compiled();
    return Py_NewRef(running != NULL ? (PyObject *)running : Py_None);
}

static PyObject *graph_break(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    Py_RETURN_NONE;
}

static PyObject *reset(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    bl_reset_compiled();
    Py_RETURN_NONE;
}

static PyObject *interpret(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count,
                           PyObject *keyword_names) {
    if (count == 0 || !PyCallable_Check(arguments[0]))
        return PyErr_Format(PyExc_TypeError, "interpret() needs a callable, not %s",
                            count == 0 ? "nothing" : Py_TYPE(arguments[0])->tp_name);
    return bl_interpret(&(bl_call){arguments[0], arguments + 1, count - 1, keyword_names});
}

static PyObject *declare_pure(PyObject *Py_UNUSED(module), PyObject *class) {
    if (bl_frontend_is_ready() && bl_torch_declare_pure(class) < 0)
        return NULL;
    return PyErr_Occurred() ? NULL : Py_NewRef(class);
}

static PyObject *settle(PyObject *Py_UNUSED(module), PyObject *tensor) {
    return bl_settle_tensor(tensor) ? Py_NewRef(Py_None) : PyErr_NoMemory();
}

static PyObject *end_watch(PyObject *Py_UNUSED(module), PyObject *tensor) {
    bl_torch_end_watch(tensor);
    Py_RETURN_NONE;
}

static PyObject *time_plans(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *function;
    int core_count = 0;
    return PyArg_ParseTuple(arguments, "O|i", &function, &core_count) ? bl_time_plans(function, core_count)
                                                                      : NULL;
}

static PyObject *faults(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    (void)bl_frontend_is_ready();
    PyObject *found = PyErr_Occurred() ? NULL : bl_torch_faults();
    return found != NULL ? PyDict_Copy(found) : NULL;
}

static PyObject *torch_surface(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return bl_torch_surface();
}

static PyObject *before_fork(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return bl_before_fork() ? Py_NewRef(Py_None) : NULL;
}

static PyObject *after_fork(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    bl_after_fork();
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"is_compiling", is_compiling, METH_NOARGS,
     "is_compiling($module, /)\n--\n\nTrue in this thread during a compiled call, and false in disabled "
     "functions."},
    {"graph_break", graph_break, METH_NOARGS,
     "graph_break($module, /)\n--\n\nEnd the compiled segment here. Outside a compiled call it does "
     "nothing."},
    {"reset", reset, METH_NOARGS,
     "reset($module, /)\n--\n\nForget every compiled segment, and all statistics."},
    {"interpret", (PyCFunction)(void (*)(void))interpret, METH_FASTCALL | METH_KEYWORDS,
     "interpret($module, function, /, *args, **kwargs)\n--\n\nRun a function in the interpreter, with "
     "recording off."},
    {"declare_pure", declare_pure, METH_O, NULL},
    {"running_compiled", running_compiled, METH_NOARGS, NULL},
    {"settle", settle, METH_O, NULL},
    {"end_watch", end_watch, METH_O, NULL},
    {"time_plans", time_plans, METH_VARARGS, NULL},
    {"faults", faults, METH_NOARGS, NULL},
    {"torch_surface", torch_surface, METH_NOARGS, NULL},
    {"before_fork", before_fork, METH_NOARGS, NULL},
    {"after_fork", after_fork, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

PyMODINIT_FUNC PyInit__native(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "brushless._native", .m_size = -1,
                                     .m_methods = functions};
    PyObject *module = PyModule_Create(&definition);
    if (module != NULL &&
        (PyModule_AddStringConstant(module, "version", BL_VERSION) < 0 || bl_add_intrinsics(module) < 0 ||
         PyModule_AddFunctions(module, bl_machine_probes) < 0 ||
         PyModule_AddFunctions(module, bl_stream_functions) < 0 ||
         PyModule_AddType(module, &bl_compiled_type) < 0 || PyModule_AddType(module, &bl_disabled_type) < 0 ||
         PyModule_AddType(module, &bl_missing_type) < 0 || PyModule_AddType(module, &bl_exporter_type) < 0))
        Py_CLEAR(module);
    return module;
}
