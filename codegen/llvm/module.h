/* A module of LLVM IR, in a context of its own.
 *
 * Any thread may call these functions. A module belongs to one thread at a time. */
#ifndef BL_CODEGEN_LLVM_MODULE_H
#define BL_CODEGEN_LLVM_MODULE_H

#include <llvm-c/Core.h>
#include <llvm-c/Error.h>

#include "codegen/llvm/escape.h"
#include "codegen/llvm/headroom.h"
#include "codegen/target.h"

/* Registers the back ends, once. bl_module_create calls it. */
bool bl_llvm_initialize(void);
/* Frees a failure of LLVM's, and reports it as "LLVM failed to `doing`". NULL is BL_OK. */
bl_status bl_llvm_take_error(LLVMErrorRef failure, const char *doing, bl_error *error);

typedef struct bl_module {
    const bl_target *target;
    bl_headroom headroom; /* Enough for one kernel. Claim more before building more. */
    bool has_escaped;     /* LLVM has left it in no state even to be destroyed. */
    LLVMContextRef context;
    LLVMModuleRef module;
    LLVMBuilderRef builder;
    size_t data_bytes; /* The sum of those that room was made for. */
    LLVMTypeRef int1, int8, int32, int64, pointer;
} bl_module;

/* An empty module in a context of its own. Destroy it even after a failure. */
bl_status bl_module_create(bl_module *module, const bl_target *target, bl_error *error);
void bl_module_destroy(bl_module *module);
/* Whatever builds or reads the module runs through this. See escape.h. */
bl_status bl_module_work(bl_module *module, bl_llvm_task task, void *context, bl_error *error);
/* Fails unless LLVM has the memory for so many more instructions, and bytes of constant data. */
bl_status bl_module_make_room(bl_module *module, size_t instruction_count, size_t data_bytes,
                              bl_error *error);

#endif
