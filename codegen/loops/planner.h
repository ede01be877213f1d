/* Turning one stage into a kernel, and the words that its step passes to it. */
#ifndef BL_CODEGEN_LOOPS_PLANNER_H
#define BL_CODEGEN_LOOPS_PLANNER_H

#include "codegen/loops/schedule.h"

/* Where the inputs, outputs and slots of a body are at run time. */
typedef struct bl_body_places {
    const bl_argument *inputs, *outputs, *slots;
} bl_body_places;

typedef struct bl_planner {
    bl_schedule *schedule;
    bl_algebra *algebra;
    bl_plan *plan;
    bl_kernel_list *kernels;
    bl_map amounts, kernel_numbers, table_numbers; /* Each value is an index, plus one. */
    BL_ARRAY(bl_amount) scratch_sizes;
    bool has_cold_inputs;         /* They are so large that a run pushes them out of the caches. */
    const bl_body_places *places; /* While the schedule is that of a body. */
    int register_count;           /* That the loops around it use. */

    /* Of the step being built. */
    bl_argument arguments[BL_MAX_KERNEL_ARGUMENTS];
    int argument_count;
    const bl_size *task_count, *work, *scratch_bytes;
} bl_planner;

/* These add a size or a kernel to the plan, unless it has an equal one, and return its index. */
bl_amount bl_plan_amount(bl_planner *planner, const bl_size *size);
int32_t bl_plan_function(bl_planner *planner, const bl_kernel *kernel);
/* Where the layout's first element is at run time. */
bl_argument bl_plan_place(bl_planner *planner, const bl_buffer_view *layout);
bl_argument bl_plan_beyond(bl_planner *planner, bl_argument place, const bl_size *bytes);

/* A constant if it is so small that a stride of it changes the code, or else an argument. */
bl_kernel_word bl_plan_size(bl_planner *planner, const bl_size *size);
/* Always an argument, the next in order. */
bl_kernel_word bl_plan_argument(bl_planner *planner, const bl_size *size);
bl_kernel_word bl_plan_number(bl_planner *planner, int64_t number);
/* The address of the layout's first element. */
bl_kernel_word bl_plan_address(bl_planner *planner, const bl_buffer_view *layout);
/* The address of a microkernel, of a copy of some words, or of zeros. */
bl_kernel_word bl_plan_microkernel(bl_planner *planner, bl_kernel_kind kind, bl_dtype dtype,
                                   bl_microkernel microkernel);
bl_kernel_word bl_plan_table(bl_planner *planner, const int64_t *words, size_t count);
bl_kernel_word bl_plan_zeros(bl_planner *planner, size_t bytes);
/* Sets aside more of the scratch, and returns its offset. */
bl_kernel_word bl_plan_scratch(bl_planner *planner, const bl_size *bytes);

/* Orders and vectorizes the loops, and sets the step's tasks and work. */
void bl_plan_loops(bl_planner *planner, bl_loop_body *body, bl_nest *nest);
/* Whether it is a few cheap operations over just rows and columns, on tensors that are dense along the
 * columns. */
bool bl_is_simple_epilogue(bl_planner *planner, bl_loop_body *body);
/* The blocks that it is given start at multiples of `panel_columns`, and are padded to such. Returns the work
 * for one element. */
int bl_plan_epilogue(bl_planner *planner, bl_loop_body *body, bl_dtype dtype, int panel_columns,
                     bl_nest *nest);

#endif
