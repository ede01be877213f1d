/* Probes each row of surface.h. */
#ifndef BL_FRONTEND_PYTHON_TORCH_ABI_PROBES_H
#define BL_FRONTEND_PYTHON_TORCH_ABI_PROBES_H

#include <Python.h>

#include <stdbool.h>

/* Fills bl_torch, and turns off the parts whose rows fail. Returns -1 with an exception if no call can be
 * compiled. */
int bl_torch_probe(void);
/* Whether a polyfill may stand in for this function of torch's: it has a row, whose part is on. */
bool bl_torch_may_restate(const char *path);
/* A new list with the kind, the part and the name of each row. It needs no torch. */
PyObject *bl_torch_surface(void);

#endif
