/* Names and descriptions of compiled code. */
#ifndef BL_CODEGEN_NOTES_H
#define BL_CODEGEN_NOTES_H

#include "codegen/schedule/schedule.h"

enum { BL_KERNEL_NAME_BYTES = 96 };

/* An identifier made of the kernel's kind and its arithmetic, such as "product_add_erf". */
const char *bl_kernel_name(const bl_kernel *kernel, char name[BL_KERNEL_NAME_BYTES]);
/* Gives its notes to the plan that was built from this schedule. */
bl_status bl_write_notes(const bl_schedule *schedule, const bl_kernel_list *kernels, bl_plan *plan,
                         bl_error *error);

#endif
