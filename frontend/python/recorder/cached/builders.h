/* The steps that exits are made of. Those that only write return None. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_CACHED_BUILDERS_H
#define BL_FRONTEND_PYTHON_RECORDER_CACHED_BUILDERS_H

#include "frontend/python/recorder/cached/exit.h"
#include "frontend/trace/mode_stack.h"

#define BL_BUILDER(name) PyObject *bl_build_##name(PyObject *const *operands, size_t count, intptr_t detail)

BL_BUILDER(call); /* callable, keyword names or None, arguments... */
/* The same, under frames that stand for the user's. A tuple of (code, globals, unit) comes first. */
BL_BUILDER(call_from);
BL_BUILDER(tuple);
BL_BUILDER(instance);   /* class, builtin base: an empty instance, with no __init__ run. */
BL_BUILDER(append);     /* list, items... */
BL_BUILDER(entry);      /* dict, then key and value pairs, or one key to delete. Detail: it is ordered. */
BL_BUILDER(members);    /* An empty set, the result of bl_set_layout, members... */
BL_BUILDER(field);      /* object, and a value unless it is emptied. Detail: the offset. */
BL_BUILDER(attributes); /* object, its __dict__ */
BL_BUILDER(function);   /* code, globals */
BL_BUILDER(method);     /* function, receiver */
BL_BUILDER(frame);      /* function */
BL_BUILDER(finished_generator); /* code */
/* owner, then each slot, or BL_UNCHANGED. Detail: bl_frame_state. */
BL_BUILDER(slots);
BL_BUILDER(iterator); /* class, then its fields. */
BL_BUILDER(advance);  /* iterator. Detail: by how many items. */
BL_BUILDER(modes);    /* The modes to push. Detail: how many to pop first. */

/* No program can get hold of this object. */
#define BL_UNCHANGED ((PyObject *)bl_missing_type.tp_dict)

/* Packs where a frame stands, which is -1 at the least, with the state of its generator. */
intptr_t bl_frame_state(int unit, bl_generator_state state);

/* torch's stack of function modes. */
extern const bl_real_modes bl_torch_modes;

#endif
