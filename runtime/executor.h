/* The executor: it runs the steps of a plan, for the JIT and inside exported objects.
 *
 * It is compiled twice: into the library, and by scripts/generate_executor into the IR that each object gets.
 * So executor.c, region.c, standalone/ and what they include have no state, and call nothing but memcpy,
 * memset, malloc and free. Run that script after changing them. */
#ifndef BL_RUNTIME_EXECUTOR_H
#define BL_RUNTIME_EXECUTOR_H

#include "runtime/run.h"
#include "runtime/step_table.h"

/* The slot's bytes, before they are aligned, given the value of each size. */
int64_t bl_arena_slot_bytes(const bl_arena_slot *slot, const int64_t *values);
/* Completes a layout that has the values of the sizes. False if an offset does not fit in 64 bits. */
bool bl_lay_out_slots(const bl_step_table *table, int64_t *layout);

/* One run. */
typedef struct bl_execution {
    const bl_step_table *table;
    const bl_run *run;
    const int64_t *values, *slot_offsets;
    char *arena, *scratch;
    intptr_t *words; /* The arguments of the step under way, and the registers. */
    size_t step_index;
    int64_t scratch_stride; /* From one thread's to the next. */
    int64_t slot_bytes, scratch_bytes, arena_bytes;
    int thread_count;
    bool has_bad_data; /* The kernel at `step_index` failed. */
} bl_execution;

/* Works out `arena_bytes`. False if that does not fit in 64 bits. */
bool bl_execution_start(bl_execution *state, const bl_step_table *table, const bl_run *run,
                        const int64_t *layout);
/* `words` has room for BL_MAX_KERNEL_ARGUMENTS. */
void bl_execution_place(bl_execution *state, void *arena, intptr_t *words);
/* Runs the steps up to the first that fails. Only the run's own functions write to `error`. */
bl_status bl_execution_run(bl_execution *state, bl_error *error);
/* Takes back what the steps before `step_index` wrote to inputs. */
void bl_execution_undo(const bl_execution *state);

#endif
