/* What the first compiled call prepares. */
#ifndef BL_FRONTEND_PYTHON_MODULE_STARTUP_H
#define BL_FRONTEND_PYTHON_MODULE_STARTUP_H

#include "frontend/python/cpython/signals.h"

/* Imports torch and resolves the tables, once. False, after one warning, if something is missing. */
bool bl_frontend_is_ready(void);

#endif
