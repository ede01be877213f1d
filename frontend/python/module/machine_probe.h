/* What the `brushless` command asks about this machine. */
#ifndef BL_FRONTEND_PYTHON_MODULE_MACHINE_PROBE_H
#define BL_FRONTEND_PYTHON_MODULE_MACHINE_PROBE_H

#include <Python.h>

extern PyMethodDef bl_machine_probes[];

#endif
