/* From LLVM IR to object code. Any thread may call these. */
#ifndef BL_CODEGEN_LLVM_OBJECT_H
#define BL_CODEGEN_LLVM_OBJECT_H

#include "codegen/llvm/module.h"

typedef enum bl_effort {
    BL_EFFORT_QUICK, /* No passes and the fast register allocator: for long straight-line code. */
    BL_EFFORT_FULL,  /* A few scalar passes and optimizing code generation: for loops. */
} bl_effort;

/* A position-independent object file, in the format of the target's triple. bl_free(object.bytes) releases
 * it. */
typedef struct bl_object {
    char *bytes;
    size_t size;
} bl_object;

/* Afterwards the module can only be destroyed. `verify` runs LLVM's verifier first. */
bl_status bl_module_compile(bl_module *module, bl_effort effort, bool verify, bl_object *object,
                            bl_error *error);

/* The same without verifying, but from the disk cache if it has the object, and into the cache if not. */
bl_status bl_module_compile_cached(bl_module *module, bl_effort effort, bl_object *object, bl_error *error);

#endif
