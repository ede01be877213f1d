/* Descriptions of a plan's steps. */
#ifndef BL_CODEGEN_PIPELINE_NOTES_H
#define BL_CODEGEN_PIPELINE_NOTES_H

#include "codegen/loops/schedule.h"

/* Gives its notes to the plan that was built from this schedule. */
bl_status bl_write_notes(const bl_schedule *schedule, const bl_kernel_list *kernels, bl_plan *plan,
                         bl_error *error);

#endif
