/* From LLVM IR to object code.
 *
 * Any thread may call these functions. A module belongs to one thread at a time. */
#ifndef BL_CODEGEN_LLVM_MODULE_H
#define BL_CODEGEN_LLVM_MODULE_H

#include <llvm-c/Core.h>
#include <llvm-c/Error.h>

#include "codegen/llvm/headroom.h"
#include "codegen/target.h"

/* Registers the back ends, once. bl_module_create calls it. */
bool bl_llvm_initialize(void);
/* Frees a failure of LLVM's, and reports it as "LLVM failed to `doing`". NULL is BL_OK. */
bl_status bl_llvm_take_error(LLVMErrorRef failure, const char *doing, bl_error *error);

typedef struct bl_module {
    const bl_target *target;
    bl_headroom headroom; /* Enough for one kernel. Claim more before building more. */
    LLVMContextRef context;
    LLVMModuleRef module;
    LLVMBuilderRef builder;
    size_t data_bytes; /* The sum of those that room was made for. */
    LLVMTypeRef int1, int8, int32, int64, pointer;
} bl_module;

/* An empty module in a context of its own. Destroy it even after a failure. */
bl_status bl_module_create(bl_module *module, const bl_target *target, bl_error *error);
void bl_module_destroy(bl_module *module);
/* Fails unless LLVM has the memory for so many more instructions, and bytes of constant data. */
bl_status bl_module_make_room(bl_module *module, size_t instruction_count, size_t data_bytes,
                              bl_error *error);
/* Adds an external function, and leaves the builder in its entry block. */
LLVMValueRef bl_module_add_function(bl_module *module, const char *name, LLVMTypeRef type);
/* Gives a function, or at index 1 and up one of its parameters, an attribute such as "noinline". */
void bl_module_add_attribute(bl_module *module, LLVMValueRef function, LLVMAttributeIndex index,
                             const char *name);
/* Calls an intrinsic such as "llvm.smax". `overloads` are the types that complete its name. */
LLVMValueRef bl_module_call_intrinsic(bl_module *module, const char *name, LLVMTypeRef *overloads,
                                      int overload_count, LLVMValueRef *arguments, int argument_count);

typedef enum bl_effort {
    BL_EFFORT_QUICK, /* No passes and the fast register allocator: for long straight-line code. */
    BL_EFFORT_FULL,  /* A few scalar passes and optimizing code generation: for loops. */
} bl_effort;

/* A position-independent ELF object. bl_free(object.bytes) releases it. */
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
