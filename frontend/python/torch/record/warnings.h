/* Notices the warnings that this thread issues, through a filter at the front of `warnings.filters`. */
#ifndef BL_FRONTEND_PYTHON_TORCH_RECORD_WARNINGS_H
#define BL_FRONTEND_PYTHON_TORCH_RECORD_WARNINGS_H

#include "frontend/python/torch/abi/api.h"

typedef struct bl_warning_watch {
    PyObject *filters, *filter; /* NULL if the filter could not be added. */
} bl_warning_watch;

int bl_warnings_initialize(void);
void bl_warnings_watch(bl_warning_watch *watch, bool silences);
/* Returns whether there was a warning. It keeps any pending exception. */
bool bl_warnings_unwatch(bl_warning_watch *watch);

#endif
