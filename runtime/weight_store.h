/* The weight store: one copy, for the whole process, of each value that is computed from frozen inputs alone.
 *
 * A plan never holds such a value, only a table that says how to derive it. For `x @ (w * 2)` with w frozen:
 *
 *     input 0   x
 *     input 1   w
 *     input 2   run the plan for `w * 2` on input 1
 *     input 3   pack input 2 into GEMM panels
 *
 * Before each run, bl_weights_acquire supplies inputs 2 and 3. It looks each up by its derivation and its
 * operands, and computes it if it is missing. No kernel reads input 2, so only input 3 keeps its memory.
 * Other plans that pack the same `w * 2` find that copy, and this plan can be run on another w.
 *
 * A value is dropped when its source is forgotten, or when the last plan that has used it is destroyed. */
#ifndef BL_RUNTIME_WEIGHT_STORE_H
#define BL_RUNTIME_WEIGHT_STORE_H

#include "runtime/plan.h"
#include "support/memory.h"

/* `target` is zeroed and aligned. `source` may be misaligned. */
typedef void (*bl_weight_packer)(const void *parameters, const void *source, void *target);

/* A pure function from buffers to one buffer: a packer, or a plan with at most one output. */
typedef struct bl_derivation bl_derivation;

/* Equal arguments give the same derivation, with one more reference. The description is a packer's
 * parameters. With no packer it identifies a plan, which the caller then sets unless there is one.
 * NULL when memory ran out. */
bl_derivation *bl_derivation_intern(bl_weight_packer packer, const void *description,
                                    size_t description_bytes, size_t result_bytes);
size_t bl_derivation_result_bytes(const bl_derivation *derivation);
bool bl_derivation_has_plan(const bl_derivation *derivation);
/* Takes the plan. */
void bl_derivation_set_plan(bl_derivation *derivation, bl_plan *plan);

typedef struct bl_derived_weight {
    bl_derivation *derivation;
    int32_t *operands; /* Inputs with lower numbers. */
    int32_t operand_count;
    bool is_kept; /* A step reads it, or it stands for a check. Otherwise it is only an operand. */
} bl_derived_weight;

/* Row i is the plan's input `first_input + i`. A zeroed struct is an empty table. */
typedef struct bl_weight_table {
    int32_t first_input;
    BL_ARRAY(bl_derived_weight) rows;
} bl_weight_table;

/* Takes the reference to the derivation, which may be NULL. Returns the new input, or -1 when memory ran out.
 */
int32_t bl_weight_table_add(bl_weight_table *table, bl_derivation *derivation, const int32_t *operands,
                            int32_t operand_count);
void bl_weight_table_free(bl_weight_table *table);
const bl_weight_table *bl_plan_weights(const bl_plan *plan);

/* Says which contents a frozen input has. */
typedef struct bl_weight_source {
    uint64_t memory; /* The caller's name for the allocation. With zero, derived values serve one run only. */
    uint64_t version; /* If it differs from last time, the memory is forgotten. */
} bl_weight_source;

typedef struct bl_stored_weight bl_stored_weight;

/* Fills in `inputs` from first_input on. `sources` goes by input, and is read for the table's operands.
 * `held` has one entry a row, and must be released after the run, whatever the status. BL_BAD_DATA means that
 * a folded check has failed. */
bl_status bl_weights_acquire(const bl_weight_table *table, const bl_weight_source *sources, void **inputs,
                             bl_stored_weight **held, bl_error *error);
void bl_weights_release(const bl_weight_table *table, bl_stored_weight *const *held);
/* Drops all that was derived from memory that has been written or freed. A run under way keeps its values. */
void bl_weights_forget(uint64_t memory);
/* The size of all the values that exist. */
size_t bl_weight_store_bytes(void);

#endif
