/* From a check to one native function. */
#ifndef BL_CODEGEN_GUARDS_CHECK_H
#define BL_CODEGEN_GUARDS_CHECK_H

#include "codegen/code.h"
#include "runtime/check.h"

/* The function lives until bl_code_release(*code). */
bl_status bl_compile_check(const bl_check *check, bl_code **code, bl_check_function *function,
                           bl_error *error);

#endif
