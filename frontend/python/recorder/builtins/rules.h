/* A rule says how a call of one callable is recorded. rules.c is the table, and rule_lookup.c searches it. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_BUILTINS_RULES_H
#define BL_FRONTEND_PYTHON_RECORDER_BUILTINS_RULES_H

#include "frontend/python/recorder/core/recorder.h"

typedef struct bl_rule bl_rule;

/* A method's receiver is the first argument. */
#define BL_HANDLER(name)                                                                                     \
    bl_step bl_handle_##name(bl_recorder *recorder, const bl_call *call,                                     \
                             __attribute__((unused)) const bl_rule *rule)

struct bl_rule {
    const char *path;
    bl_step (*handle)(bl_recorder *recorder, const bl_call *call, const bl_rule *rule);
    bool is_absent; /* From this CPython version. */

    /* For the handler, which says which of these it reads. */
    const char *polyfill;       /* The path of the Python that is recorded for the general case. */
    const char *helper;         /* The path of Python that the handler calls, and does not record. */
    const char *usage;          /* See usage.h. */
    const char *special_method; /* Such as "__getitem__". */
    bool negates;               /* `is not`, `not`, `not in` */
    bool deletes;               /* __delitem__ and the like, where the handler otherwise stores. */
    bool only_tests;            /* hasattr */
    bool takes_sequence;        /* Its one argument holds the values. */
    bool is_intrinsic;   /* One of module/intrinsics.c, which takes its subject as its first argument. */
    bool needs_no_cache; /* A call of its lru_cache is recorded as a call of the function. */
    bool expects_truth;  /* A tensor that it tests is likely true on every call, if it is on one. */
    bool is_from_torch;  /* torch's spelling of one of our functions. */
};

/* Resolves the table. Returns -1 with an exception. */
int bl_rules_initialize(void);
/* For a C function, method, slot or type. NULL if there is none. */
const bl_rule *bl_rule_of(PyObject *callable);
const bl_rule *bl_rule_of_function(PyObject *function, bl_bytecode *bytecode);

/* Each ends with a rule that has no path. */
extern const bl_rule bl_c_rules[], bl_python_rules[];

#endif
