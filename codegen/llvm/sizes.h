/* Symbolic integers as LLVM IR. */
#ifndef BL_CODEGEN_LLVM_SIZES_H
#define BL_CODEGEN_LLVM_SIZES_H

#include "codegen/llvm/emitter.h"
#include "ir/shapes/size.h"

/* The size's value as an i64, with no branches. `symbols` points to the symbols' values. Overflow and
 * division by zero never trap: they are or-ed into the i1 at `failed`, which the caller starts as false. */
LLVMValueRef bl_emit_size(bl_emitter *emitter, const bl_size *size, LLVMValueRef symbols,
                          LLVMValueRef *failed);

#endif
