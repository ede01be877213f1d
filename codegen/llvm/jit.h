/* From object code to functions that can be called. Any thread may call these. */
#ifndef BL_CODEGEN_LLVM_JIT_H
#define BL_CODEGEN_LLVM_JIT_H

#include "codegen/code.h"
#include "codegen/llvm/object.h"

typedef void (*bl_function)(void);

/* Links a copy of the object against the process, and finds the function `name`. Different objects may use
 * the same names. The function lives until bl_code_release(*code). */
bl_status bl_code_load(const bl_object *object, const char *name, bl_code **code, bl_function *function,
                       bl_error *error);

/* bl_module_compile, then bl_code_load. */
bl_status bl_module_load(bl_module *module, bl_effort effort, bool verify, const char *name, bl_code **code,
                         bl_function *function, bl_error *error);

#endif
