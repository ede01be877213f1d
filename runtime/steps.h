/* What a plan is made of. It is plain data, so it can be run here or written out as code. */
#ifndef BL_RUNTIME_STEPS_H
#define BL_RUNTIME_STEPS_H

#include "ir/shapes/shapes.h"
#include "runtime/plan.h"
#include "support/memory.h"

enum {
    BL_MAX_KERNEL_ARGUMENTS = 768,
    BL_BUFFER_ALIGNMENT = 64,
    /* Less work than this, a few microseconds of it, does not pay for a thread. */
    BL_WORK_PER_THREAD = 300000,
    /* A core's prefetchers run many strides past its scratch, and would take lines from the next core's. So
     * the two lie this many times their size apart, up to a limit. */
    BL_SCRATCH_GAP_RATIO = 3,
    BL_MOST_GAPPED_BYTES = 32 << 10,
};

/* Every kernel. It does tasks [begin, end), which is never empty, and returns nonzero if the data fails a
 * requirement. `scratch` is aligned, and private to the call. */
typedef int32_t (*bl_kernel_function)(const intptr_t *arguments, int64_t begin, int64_t end, void *scratch);

/* An index into the plan's sizes. */
typedef int32_t bl_amount;

typedef enum bl_place {
    BL_PLACE_NONE, /* The argument is just its amount. */
    BL_PLACE_INPUT,
    BL_PLACE_OUTPUT,
    BL_PLACE_SLOT,
    BL_PLACE_CONSTANT,
    BL_PLACE_FUNCTION, /* A routine that kernels share. */
} bl_place;

/* One word: the address of a place, plus an amount of bytes. */
typedef struct bl_argument {
    bl_place place;
    int32_t index;
    bl_amount amount;
} bl_argument;

typedef enum bl_plan_step_kind {
    BL_PLAN_STEP_KERNEL,
    BL_PLAN_STEP_COPY, /* memcpy of its three arguments, unless the last is zero. */
    BL_PLAN_STEP_HOST, /* The arguments are its operands, then its results. */
} bl_plan_step_kind;

typedef struct bl_plan_step {
    bl_plan_step_kind kind;
    int32_t argument_count;
    const bl_argument *arguments;
    int32_t function; /* KERNEL: an index into the plan's functions. HOST: the host's number for the call. */
    int32_t operand_count;
    bl_amount task_count;
    bl_amount work;      /* Of all its tasks. Zero if they must run in order. */
    const char *message; /* If the kernel can fail. */
    int32_t undone_step; /* In the undo list: the step whose writes it takes back. */
} bl_plan_step;

/* A part of the arena, which buffers share. Its size is the greatest of their ends. */
typedef struct bl_arena_slot {
    int32_t size_count;
    const bl_amount *sizes;
} bl_arena_slot;

typedef struct bl_constant {
    const void *data; /* Aligned to BL_BUFFER_ALIGNMENT. */
    size_t bytes;
} bl_constant;

/* The arena holds the slots in order, each aligned, and then `scratch` for each thread, with gaps between. */
struct bl_plan {
    bl_shapes *shapes;
    bl_arena arena; /* Owns what the arrays point to. */
    BL_ARRAY(const bl_size *) sizes;
    BL_ARRAY(bl_plan_step) steps;
    BL_ARRAY(bl_plan_step) undo; /* After a failure: last first, those whose step has run. */
    BL_ARRAY(bl_arena_slot) slots;
    BL_ARRAY(bl_constant) constants;
    bl_arena_slot scratch;
    bl_arena_slot
        largest_tensor; /* Of those that the program allocates, though the plan may never store them. */
    bl_plan_summary summary;
    bool is_fenced;         /* In a run, each slot ends at a protected page. */
    bool has_outside_slots; /* Each run is given them, and its arena holds only the scratch. */
    bl_plan_notes notes;

    /* From bl_plan_finish. */
    const int64_t *fixed_layout; /* NULL if any size is symbolic. */
    int32_t most_arguments;
    bool may_use_threads;

    /* From whoever loads the code. */
    void (**functions)(void);
    void *code;
    void (*release_code)(void *code);
};

/* Retains `shapes`. NULL when memory ran out. */
bl_plan *bl_plan_create(bl_shapes *shapes);
/* Works out once what does not change between runs. */
bl_status bl_plan_finish(bl_plan *plan, bl_error *error);

/* A layout is the value of each size, the offset of each slot, the offset of the scratch, and its size. */
static inline size_t bl_plan_layout_words(const bl_plan *plan) {
    return plan->sizes.count + plan->slots.count + 2;
}

bl_status bl_plan_lay_out(const bl_plan *plan, const int64_t *symbols, int64_t *layout, bl_error *error);
/* The slot's bytes, before they are aligned, given the value of each size. */
int64_t bl_arena_slot_bytes(const bl_arena_slot *slot, const int64_t *values);

#endif
