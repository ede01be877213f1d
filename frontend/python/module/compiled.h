/* The objects that compile() and disable() return. */
#ifndef BL_FRONTEND_PYTHON_MODULE_COMPILED_H
#define BL_FRONTEND_PYTHON_MODULE_COMPILED_H

#include "frontend/python/recorder/builtins/wrapper.h"
#include "frontend/python/recorder/core/recorder.h"
#include "frontend/trace/cache.h"

typedef struct bl_compiled {
    bl_wrapper wrapper;
    /* The one whose segments and statistics it uses: itself, or another that it holds. */
    struct bl_compiled *owner;
    bl_options options;
    bl_cache cache;
    bl_journal journal;
    /* The entry position of the last call, which is nearly always that of the next. */
    bl_position *last_position;
    Py_ssize_t last_count;
    PyObject *last_keyword_names;
    bool has_had_tensor_work;
    uint64_t call_count;
    struct bl_compiled *previous, *next; /* All of them, for reset(). */
} bl_compiled;

extern PyTypeObject bl_compiled_type, bl_disabled_type;

/* Forgets the segments and statistics of every compiled function. */
void bl_reset_compiled(void);

#endif
