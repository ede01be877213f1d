/* What the executor reads of a plan. It is plain data with no padding, so an exported object holds a copy. */
#ifndef BL_RUNTIME_STEP_TABLE_H
#define BL_RUNTIME_STEP_TABLE_H

#include <stddef.h>
#include <stdint.h>

enum {
    BL_MAX_KERNEL_ARGUMENTS = 768,
    BL_BUFFER_ALIGNMENT = 64,
    /* Less work than this, a few microseconds of it, does not pay for a thread. */
    BL_WORK_PER_THREAD = 300000,
    BL_MOST_THREADS = 256,
};

/* Every kernel. It does tasks [begin, end), which is never empty, and returns nonzero if the data fails a
 * requirement. `scratch` is aligned, and private to the call. If `resumes` is nonzero, it holds what this
 * thread's last call left there, and that call was for other tasks of the same step. */
typedef int32_t (*bl_kernel_function)(const intptr_t *arguments, int64_t begin, int64_t end, void *scratch,
                                      int64_t resumes);

/* An index into the plan's sizes. */
typedef int32_t bl_amount;

typedef enum bl_place {
    BL_PLACE_NONE, /* The argument is just its amount. */
    BL_PLACE_INPUT,
    BL_PLACE_OUTPUT,
    BL_PLACE_SLOT,
    BL_PLACE_CONSTANT,
    BL_PLACE_FUNCTION, /* A microkernel that kernels share. */
    BL_PLACE_REGISTER, /* A word that a jump has set. */
} bl_place;

/* One word: the address of a place, plus an amount of bytes. */
typedef struct bl_argument {
    bl_place place;
    int32_t index;
    bl_amount amount;
} bl_argument;

typedef enum bl_plan_step_kind {
    BL_PLAN_STEP_KERNEL,
    BL_PLAN_STEP_COPY,          /* memcpy of its three arguments, unless it would change nothing. */
    BL_PLAN_STEP_HOST,          /* The arguments are its operands, then its results. */
    BL_PLAN_STEP_JUMP,          /* It first sets registers to its arguments, all at once. */
    BL_PLAN_STEP_JUMP_IF_ZERO,  /* If its one argument is. */
    BL_PLAN_STEP_JUMP_IF_FALSE, /* If the bool that its one argument points to is. */
} bl_plan_step_kind;

typedef struct bl_plan_step {
    bl_plan_step_kind kind;
    int32_t argument_count;
    const bl_argument *arguments;
    union {
        int32_t
            function; /* KERNEL: an index into the plan's functions. HOST: the host's number for the call. */
        int32_t target; /* The jumps: the index of a step. */
    };
    union {
        int32_t operand_count;  /* HOST */
        int32_t first_register; /* JUMP */
    };
    bl_amount task_count;
    bl_amount work;      /* Of all its tasks. Zero if they must run in order. */
    const char *message; /* If the kernel can fail. */
    union {
        int64_t undone_step; /* In the undo list: the step whose writes it takes back. */
        int64_t last_step;   /* The jump into a loop: the last step of that loop. */
    };
} bl_plan_step;

/* A part of the arena, which buffers share. Its size is the greatest of their ends. */
typedef struct bl_arena_slot {
    int64_t size_count;
    const bl_amount *sizes;
} bl_arena_slot;

typedef struct bl_constant {
    const void *data; /* Aligned to BL_BUFFER_ALIGNMENT. */
    size_t bytes;
} bl_constant;

/* The arena holds the slots in order, each aligned, and then `scratch` for each thread, with gaps between. */
typedef struct bl_step_table {
    const bl_plan_step *steps;
    const bl_plan_step *undo; /* After a failure: last first, those whose step has run. */
    const bl_arena_slot *slots;
    const bl_constant *constants;
    void (**functions)(void);
    size_t step_count, undo_count, slot_count, size_count;
    bl_arena_slot scratch;
    int32_t word_count; /* Room for the arguments of any step, and after them the registers, last first. */
    int16_t may_use_threads;
    int16_t has_outside_slots; /* Each run is given them, and its arena holds only the scratch. */
} bl_step_table;

/* A layout is the value of each size, the offset of each slot, the offset of the scratch, and its size. */
static inline size_t bl_layout_words(const bl_step_table *table) {
    return table->size_count + table->slot_count + 2;
}

#endif
