/* The options of one compiled function. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_CORE_OPTIONS_H
#define BL_FRONTEND_PYTHON_RECORDER_CORE_OPTIONS_H

#include "frontend/python/recorder/cached/exit.h"

typedef enum bl_dynamic { BL_DYNAMIC_ON_CHANGE, BL_DYNAMIC_ALWAYS, BL_DYNAMIC_NEVER } bl_dynamic;

struct bl_recorder;

/* Takes each finished recording, in place of the cache. export/request.h has the only one. */
typedef struct bl_export_hook {
    void (*take)(struct bl_recorder *recorder, bl_continuation continuation);
} bl_export_hook;

typedef struct bl_options {
    bool fullgraph;
    bool compiles_nothing; /* The program still sees what it would while it is recorded. */
    bl_dynamic dynamic;
    bl_tensor_options tensors;
    bl_export_hook *export; /* Not NULL while a call is recorded for an object file. */
} bl_options;

#endif
