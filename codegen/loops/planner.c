/* From stages to the steps of a plan. */
#include "codegen/loops/planner.h"

#include <stdlib.h>
#include <string.h>

#include "support/hash.h"
#include "runtime/workspace.h"

enum { MOST_SLIGHT_WORK = 1024 };

/* -1 if absent. */
static int32_t find_number(const bl_map *map, uint64_t key) {
    return (int32_t)(intptr_t)bl_map_get(map, key) - 1;
}

static int32_t keep_number(bl_planner *planner, bl_map *map, uint64_t key, size_t count) {
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    bl_algebra_expect(planner->algebra, bl_map_set(map, key, (void *)count));
    return (int32_t)count - 1;
}

static bl_amount amount_of(bl_planner *planner, const bl_size *size) {
    bl_amount amount = find_number(&planner->amounts, (uintptr_t)size);
    if (amount >= 0 || !bl_algebra_expect(planner->algebra, BL_APPEND(planner->plan->sizes, size)))
        return amount;
    return keep_number(planner, &planner->amounts, (uintptr_t)size, planner->plan->sizes.count);
}

static void *keep(bl_planner *planner, const void *source, size_t bytes) {
    void *copy = bl_arena_copy(&planner->plan->arena, source, bytes);
    bl_algebra_expect(planner->algebra, copy != NULL);
    return copy;
}

/* Equal words are not shared, or a chance equality would make two kernels differ. */
static bl_term add_argument(bl_planner *planner, bl_argument argument) {
    if (planner->argument_count < BL_MAX_KERNEL_ARGUMENTS)
        planner->arguments[planner->argument_count++] = argument;
    else
        bl_fail(&planner->algebra->error, BL_UNSUPPORTED, "a kernel has too many arguments");
    return (bl_term){.is_argument = true, .value = (int16_t)(planner->argument_count - 1)};
}

bl_term bl_plan_size(bl_planner *planner, const bl_size *size) {
    if (bl_size_is_constant(size) && size->value >= -1 && size->value <= BL_WIDEST_SHUFFLED_STRIDE)
        return (bl_term){.value = (int16_t)size->value};
    return add_argument(planner, (bl_argument){.amount = amount_of(planner, size)});
}

bl_term bl_plan_number(bl_planner *planner, int64_t number) {
    return add_argument(planner,
                        (bl_argument){.amount = amount_of(planner, bl_number(planner->algebra, number))});
}

static void *add_constant(bl_planner *planner, size_t bytes) {
    char *memory = bl_arena_allocate(&planner->plan->arena, bytes + BL_BUFFER_ALIGNMENT);
    if (!bl_algebra_expect(planner->algebra, memory != NULL))
        return NULL;
    memory += -(uintptr_t)memory % BL_BUFFER_ALIGNMENT;
    bl_prefer_large_pages(memory, bytes);
    return bl_algebra_expect(planner->algebra,
                             BL_APPEND(planner->plan->constants, (bl_constant){memory, bytes}))
               ? memory
               : NULL;
}

void *bl_plan_constant(bl_planner *planner, bl_buffer *buffer, size_t bytes) {
    buffer->place = BL_PLACE_CONSTANT;
    buffer->index = (int32_t)planner->plan->constants.count;
    buffer->is_in_plan = true;
    return add_constant(planner, bytes);
}

static bl_argument address_of(bl_planner *planner, const bl_layout *layout) {
    bl_algebra *algebra = planner->algebra;
    if (layout->buffer == NULL)
        return (bl_argument){.amount = amount_of(planner, algebra->zero)};
    bl_buffer *owner = layout->buffer->owner;
    int bytes = bl_dtype_table[owner->dtype].bytes;
    if (owner->place == BL_PLACE_CONSTANT && !owner->is_in_plan) {
        void *copy = bl_plan_constant(planner, owner, owner->count->hint * bytes);
        if (copy != NULL && owner->count->hint > 0)
            memcpy(copy, owner->data, owner->count->hint * bytes);
    }
    const bl_size *offset = bl_plus(algebra, bl_scaled(algebra, layout->access.offset, bytes),
                                    bl_number(algebra, owner->displacement));
    return (bl_argument){owner->place, owner->index, amount_of(planner, offset)};
}

bl_term bl_plan_address(bl_planner *planner, const bl_layout *layout) {
    return add_argument(planner, address_of(planner, layout));
}

bl_term bl_plan_table(bl_planner *planner, const int64_t *words, size_t count) {
    size_t bytes = count * sizeof *words;
    uint64_t key = bl_hash_bytes(words, bytes);
    int32_t number = find_number(&planner->table_numbers, key);
    const bl_constant *found = number >= 0 ? &planner->plan->constants.items[number] : NULL;
    if (found == NULL || found->bytes != bytes || memcmp(found->data, words, bytes) != 0) {
        void *copy = add_constant(planner, bytes);
        if (copy != NULL)
            memcpy(copy, words, bytes);
        number = keep_number(planner, &planner->table_numbers, key, planner->plan->constants.count);
    }
    return add_argument(planner,
                        (bl_argument){BL_PLACE_CONSTANT, number, amount_of(planner, planner->algebra->zero)});
}

bl_term bl_plan_zeros(bl_planner *planner, size_t bytes) {
    const int64_t *zeros = bl_schedule_allocate(planner->schedule, bytes);
    return zeros != NULL ? bl_plan_table(planner, zeros, bytes / sizeof *zeros) : (bl_term){0};
}

static int32_t number_kernel(bl_planner *planner, const bl_kernel *kernel) {
    uint64_t key = bl_hash_bytes(kernel, sizeof *kernel);
    int32_t number = find_number(&planner->kernel_numbers, key);
    if (number >= 0 && bl_kernel_equal(planner->kernels->items[number], kernel))
        return number;
    bl_kernel *copy = bl_allocate(sizeof *copy);
    if (copy == NULL || !BL_APPEND(*planner->kernels, copy)) {
        bl_algebra_expect(planner->algebra, false);
        bl_free(copy);
        return 0;
    }
    memcpy(copy, kernel, sizeof *copy);
    return keep_number(planner, &planner->kernel_numbers, key, planner->kernels->count);
}

bl_term bl_plan_routine(bl_planner *planner, bl_kernel_kind kind, bl_dtype dtype, bl_routine routine) {
    bl_kernel kernel;
    memset(&kernel, 0, sizeof kernel);
    kernel.kind = kind;
    kernel.dtype = dtype;
    kernel.routine = routine;
    bl_amount zero = amount_of(planner, planner->algebra->zero);
    return add_argument(planner, (bl_argument){BL_PLACE_FUNCTION, number_kernel(planner, &kernel), zero});
}

bl_term bl_plan_scratch(bl_planner *planner, const bl_size *bytes) {
    bl_algebra *algebra = planner->algebra;
    bl_term offset = bl_plan_size(planner, planner->scratch_bytes);
    bytes = bl_scaled(algebra, bl_blocks_of(algebra, bytes, BL_BUFFER_ALIGNMENT), BL_BUFFER_ALIGNMENT);
    planner->scratch_bytes = bl_plus(algebra, planner->scratch_bytes, bytes);
    return offset;
}

static void add_work(bl_plan *plan, int64_t work) {
    if (__builtin_add_overflow(plan->summary.work, work, &plan->summary.work))
        plan->summary.work = INT64_MAX;
}

static bl_step plan_kernel(bl_planner *planner, const bl_stage *stage) {
    bl_kernel kernel;
    memset(&kernel, 0, sizeof kernel);
    planner->argument_count = 0;
    planner->scratch_bytes = planner->algebra->zero;
    if (stage->kind == BL_STAGE_LOOPS)
        bl_plan_loops(planner, stage->program, &kernel.nest);
    else if (stage->kind == BL_STAGE_WINOGRAD)
        bl_plan_winograd(planner, stage, &kernel);
    else
        bl_plan_contraction(planner, stage, &kernel);
    add_work(planner->plan, planner->work->hint);
    kernel.is_slight = stage->kind == BL_STAGE_LOOPS && bl_size_is_constant(planner->work) &&
                       planner->work->value <= MOST_SLIGHT_WORK;
    bool is_serial = stage->program->is_ordered && stage->program->inner == 0;
    bl_step step = {.kind = BL_STEP_KERNEL,
                    .argument_count = planner->argument_count,
                    .arguments =
                        keep(planner, planner->arguments, planner->argument_count * sizeof(bl_argument)),
                    .function = number_kernel(planner, &kernel),
                    .task_count = amount_of(planner, planner->task_count),
                    .work = amount_of(planner, is_serial ? planner->algebra->zero : planner->work)};
    if (stage->node != NULL && stage->node->op == BL_OP_REQUIRE)
        step.message = keep(planner, stage->node->message, strlen(stage->node->message) + 1);
    bl_amount scratch = amount_of(planner, planner->scratch_bytes);
    bl_algebra_expect(planner->algebra, BL_APPEND(planner->scratch_sizes, scratch));
    return step;
}

static bl_step plan_call(bl_planner *planner, const bl_stage *stage) {
    bool is_copy = stage->kind == BL_STAGE_COPY;
    bl_step step = {.kind = is_copy ? BL_STEP_COPY : BL_STEP_HOST,
                    .argument_count = stage->operand_count + is_copy};
    bl_argument *arguments =
        bl_arena_allocate(&planner->plan->arena, step.argument_count * sizeof *arguments);
    bl_algebra_expect(planner->algebra, arguments != NULL);
    if (arguments == NULL)
        return step;
    step.arguments = arguments;
    for (int index = 0; index < stage->operand_count; index++)
        arguments[index] = address_of(planner, &stage->operands[index]);
    if (is_copy) {
        int bytes = bl_dtype_table[stage->operands[BL_SOURCE].buffer->dtype].bytes;
        arguments[stage->operand_count].amount =
            amount_of(planner, bl_scaled(planner->algebra, stage->copied_count, bytes));
        add_work(planner->plan, stage->copied_count->hint);
    } else {
        step.function = stage->node->index;
        step.operand_count = stage->node->operand_count;
    }
    return step;
}

static int compare_amounts(const void *left, const void *right) {
    return *(const bl_amount *)left - *(const bl_amount *)right;
}

static bl_slot make_slot(bl_planner *planner, bl_amount *sizes, size_t count) {
    int32_t kept = 0;
    if (count > 0)
        qsort(sizes, count, sizeof *sizes, compare_amounts);
    for (size_t index = 0; index < count; index++)
        if (kept == 0 || sizes[kept - 1] != sizes[index])
            sizes[kept++] = sizes[index];
    return (bl_slot){kept, keep(planner, sizes, kept * sizeof *sizes)};
}

static void plan_slots(bl_planner *planner) {
    bl_schedule *schedule = planner->schedule;
    BL_ARRAY(bl_amount) *sizes = bl_schedule_allocate(schedule, schedule->slot_count * sizeof *sizes);
    if (sizes == NULL)
        return;
    for (size_t index = 0; index < schedule->buffers.count; index++) {
        const bl_buffer *buffer = schedule->buffers.items[index];
        if (buffer->place != BL_PLACE_SLOT)
            continue;
        const bl_size *bytes =
            bl_scaled(planner->algebra, buffer->count, bl_dtype_table[buffer->dtype].bytes);
        bl_amount end = amount_of(
            planner, bl_plus(planner->algebra, bytes, bl_number(planner->algebra, buffer->displacement)));
        bl_algebra_expect(planner->algebra, BL_APPEND(sizes[buffer->index], end));
    }
    for (int index = 0; index < schedule->slot_count; index++) {
        bl_slot slot = make_slot(planner, sizes[index].items, sizes[index].count);
        bl_algebra_expect(planner->algebra, BL_APPEND(planner->plan->slots, slot));
        bl_free(sizes[index].items);
    }
    planner->plan->scratch = make_slot(planner, planner->scratch_sizes.items, planner->scratch_sizes.count);
}

static void plan_largest_tensor(bl_planner *planner) {
    bl_schedule *schedule = planner->schedule;
    bl_amount *sizes = bl_schedule_allocate(schedule, schedule->tensor_bytes.count * sizeof *sizes);
    if (sizes == NULL)
        return;
    for (size_t index = 0; index < schedule->tensor_bytes.count; index++)
        sizes[index] = amount_of(planner, schedule->tensor_bytes.items[index]);
    planner->plan->largest_tensor = make_slot(planner, sizes, schedule->tensor_bytes.count);
}

void bl_build_plan(bl_schedule *schedule, bl_plan *plan, bl_kernel_list *kernels) {
    bl_algebra *algebra = &schedule->algebra;
    bl_planner planner = {.schedule = schedule, .algebra = algebra, .plan = plan, .kernels = kernels};
    amount_of(&planner, algebra->zero);
    for (size_t index = 0; index < schedule->stages.count && !bl_algebra_has_failed(algebra); index++) {
        const bl_stage *stage = schedule->stages.items[index];
        bl_step step = stage->program != NULL ? plan_kernel(&planner, stage) : plan_call(&planner, stage);
        bl_algebra_expect(algebra, BL_APPEND(plan->steps, step));
        plan->summary.host_call_count += step.kind == BL_STEP_HOST;
        plan->summary.kernel_count += step.kind != BL_STEP_HOST;
    }
    for (size_t index = 0; index < schedule->undo.count && !bl_algebra_has_failed(algebra); index++) {
        bl_step step = plan_kernel(&planner, schedule->undo.items[index]);
        step.undone_step = schedule->undo.items[index]->undone->order - 1;
        bl_algebra_expect(algebra, BL_APPEND(plan->undo, step));
    }
    plan->summary.undoable_step_count =
        schedule->first_lasting_write > 0 ? (size_t)schedule->first_lasting_write - 1 : plan->steps.count;
    plan_slots(&planner);
    plan_largest_tensor(&planner);
    bl_map_free(&planner.amounts);
    bl_map_free(&planner.kernel_numbers);
    bl_map_free(&planner.table_numbers);
    bl_free(planner.scratch_sizes.items);
}
