/* The parts of runtime/ that generated code holds, from the IR that scripts/generate_executor makes of them.
 */
#ifndef BL_CODEGEN_LLVM_EMBEDDED_H
#define BL_CODEGEN_LLVM_EMBEDDED_H

#include "codegen/llvm/module.h"

typedef enum bl_embedded_part { BL_EMBEDDED_EXECUTOR, BL_EMBEDDED_SORTING } bl_embedded_part;

/* Adds the part's functions to the module. False if LLVM refused. */
bool bl_link_embedded(const bl_module *module, bl_embedded_part part);

#endif
