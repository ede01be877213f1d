/* Tests the layouts that are copied from CPython, since no header has them and any release may change them.
 */
#ifndef BL_FRONTEND_PYTHON_CPYTHON_PROBES_H
#define BL_FRONTEND_PYTHON_CPYTHON_PROBES_H

/* After bl_cpython_initialize. Returns -1 with an exception that names what differs. */
int bl_cpython_probe(void);

#endif
