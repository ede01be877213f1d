/* What the first compiled call prepares. */
#ifndef BL_FRONTEND_PYTHON_MODULE_STARTUP_H
#define BL_FRONTEND_PYTHON_MODULE_STARTUP_H

#include "frontend/python/cpython/signals.h"

/* Imports torch and resolves the tables, once. False, after one warning, if something is missing. */
bool bl_frontend_is_ready(void);
/* They keep a fork and another thread's start-up apart, since the child would wait forever for a module that
 * was being imported. The first is false if a signal handler raised. The second is for the parent. */
bool bl_before_fork(void);
void bl_after_fork(void);

#endif
