/* The kernels that are loaded in this process. Plans share equal ones, and the last to go frees the code. */
#ifndef BL_CODEGEN_PIPELINE_LOADER_H
#define BL_CODEGEN_PIPELINE_LOADER_H

#include "codegen/kernel.h"
#include "codegen/target.h"
#include "runtime/steps.h"

/* Gives the plan its functions. Those that are new are compiled in parallel. Any thread may call this. */
bl_status bl_load_kernels(bl_plan *plan, bl_kernel *const *kernels, size_t count, const bl_target *target,
                          bool verify, bl_error *error);

#endif
