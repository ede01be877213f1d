/* From a kernel's description to LLVM IR. */
#ifndef BL_CODEGEN_PIPELINE_EMIT_H
#define BL_CODEGEN_PIPELINE_EMIT_H

#include "codegen/kernel.h"
#include "codegen/llvm/module.h"

/* Adds one function, which needs nothing from outside but libm.  */
LLVMValueRef bl_emit_kernel(bl_module *module, const bl_kernel *kernel, const char *name);

#endif
