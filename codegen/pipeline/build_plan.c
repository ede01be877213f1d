/* From stages to the steps of a plan. */
#include <stdlib.h>
#include <string.h>

#include "codegen/gemm/gemm.h"
#include "codegen/loops/fourier.h"
#include "codegen/loops/sort.h"
#include "codegen/pipeline/control.h"
#include "codegen/pipeline/passes.h"

enum { MOST_TINY_WORK = 1024 };

static void *keep(bl_planner *planner, const void *source, size_t bytes) {
    void *copy = bl_arena_copy(&planner->plan->arena, source, bytes);
    bl_algebra_expect(planner->algebra, copy != NULL);
    return copy;
}

static void add_work(bl_plan *plan, int64_t work) {
    if (__builtin_add_overflow(plan->summary.work, work, &plan->summary.work))
        plan->summary.work = INT64_MAX;
}

static bl_plan_step plan_kernel(bl_planner *planner, const bl_stage *stage) {
    bl_kernel kernel;
    memset(&kernel, 0, sizeof kernel);
    planner->argument_count = 0;
    planner->scratch_bytes = planner->algebra->zero;
    if (stage->kind == BL_STAGE_LOOPS)
        bl_plan_loops(planner, stage->body, &kernel.nest);
    else if (stage->kind == BL_STAGE_SORT)
        bl_plan_sort(planner, stage, &kernel);
    else if (stage->kind == BL_STAGE_FOURIER)
        bl_plan_fourier(planner, stage, &kernel);
    else
        bl_plan_contraction(planner, stage, &kernel);
    add_work(planner->plan, planner->work->hint);
    kernel.is_tiny = stage->kind == BL_STAGE_LOOPS && bl_size_is_constant(planner->work) &&
                     planner->work->value <= MOST_TINY_WORK;
    bool is_serial = stage->body->is_ordered && stage->body->inner == 0;
    bl_plan_step step = {.kind = BL_PLAN_STEP_KERNEL,
                         .argument_count = planner->argument_count,
                         .arguments =
                             keep(planner, planner->arguments, planner->argument_count * sizeof(bl_argument)),
                         .function = bl_plan_function(planner, &kernel),
                         .task_count = bl_plan_amount(planner, planner->task_count),
                         .work = bl_plan_amount(planner, is_serial ? planner->algebra->zero : planner->work)};
    if (stage->node != NULL && stage->node->op == BL_OP_REQUIRE)
        step.message = keep(planner, stage->node->message, strlen(stage->node->message) + 1);
    bl_amount scratch = bl_plan_amount(planner, planner->scratch_bytes);
    bl_algebra_expect(planner->algebra, BL_APPEND(planner->scratch_sizes, scratch));
    return step;
}

static bl_plan_step plan_call(bl_planner *planner, const bl_stage *stage) {
    bool is_copy = stage->kind == BL_STAGE_COPY;
    bl_plan_step step = {.kind = is_copy ? BL_PLAN_STEP_COPY : BL_PLAN_STEP_HOST,
                         .argument_count = stage->operand_count + is_copy};
    bl_argument *arguments =
        bl_arena_allocate(&planner->plan->arena, step.argument_count * sizeof *arguments);
    bl_algebra_expect(planner->algebra, arguments != NULL);
    if (arguments == NULL)
        return step;
    step.arguments = arguments;
    for (int index = 0; index < stage->operand_count; index++)
        arguments[index] = bl_plan_place(planner, &stage->operands[index]);
    if (is_copy) {
        int bytes = bl_dtype_table[stage->operands[BL_SOURCE].buffer->dtype].bytes;
        arguments[stage->operand_count].amount =
            bl_plan_amount(planner, bl_scaled(planner->algebra, stage->copied_count, bytes));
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

static bl_arena_slot make_slot(bl_planner *planner, bl_amount *sizes, size_t count) {
    int32_t kept = 0;
    if (count > 0)
        qsort(sizes, count, sizeof *sizes, compare_amounts);
    for (size_t index = 0; index < count; index++)
        if (kept == 0 || sizes[kept - 1] != sizes[index])
            sizes[kept++] = sizes[index];
    return (bl_arena_slot){kept, keep(planner, sizes, kept * sizeof *sizes)};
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
        bl_amount end = bl_plan_amount(planner, bl_buffer_end(planner->algebra, buffer));
        bl_algebra_expect(planner->algebra, BL_APPEND(sizes[buffer->index], end));
    }
    for (int index = 0; index < schedule->slot_count; index++) {
        bl_arena_slot slot = make_slot(planner, sizes[index].items, sizes[index].count);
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
        sizes[index] = bl_plan_amount(planner, schedule->tensor_bytes.items[index]);
    planner->plan->largest_tensor = make_slot(planner, sizes, schedule->tensor_bytes.count);
}

static bool has_cold_inputs(const bl_schedule *schedule) {
    double bytes = 0;
    for (size_t index = 0; index < schedule->buffers.count; index++) {
        const bl_buffer *buffer = schedule->buffers.items[index];
        if (buffer->place == BL_PLACE_INPUT && bl_size_is_constant(buffer->count))
            bytes += (double)buffer->count->value * bl_dtype_table[buffer->dtype].bytes;
    }
    return bytes > 32 * (double)schedule->caches.level2_bytes;
}

void bl_plan_stages(bl_planner *planner) {
    const bl_schedule *schedule = planner->schedule;
    bl_plan *plan = planner->plan;
    for (size_t index = 0; index < schedule->stages.count && !bl_algebra_has_failed(planner->algebra);
         index++) {
        bl_stage *stage = schedule->stages.items[index];
        stage->first_step = plan->steps.count;
        if (stage->kind == BL_STAGE_CONTROL) {
            bl_plan_control(planner, stage);
        } else {
            bl_plan_step step = stage->body != NULL ? plan_kernel(planner, stage) : plan_call(planner, stage);
            bl_algebra_expect(planner->algebra, BL_APPEND(plan->steps, step));
            plan->summary.host_call_count += step.kind == BL_PLAN_STEP_HOST;
            plan->summary.kernel_count += step.kind != BL_PLAN_STEP_HOST;
        }
        stage->step_count = plan->steps.count - stage->first_step;
    }
}

void bl_build_plan(bl_schedule *schedule, bl_plan *plan, bl_kernel_list *kernels) {
    bl_algebra *algebra = &schedule->algebra;
    bl_planner planner = {.schedule = schedule,
                          .algebra = algebra,
                          .plan = plan,
                          .kernels = kernels,
                          .has_cold_inputs = has_cold_inputs(schedule)};
    bl_plan_amount(&planner, algebra->zero);
    bl_plan_stages(&planner);
    for (size_t index = 0; index < schedule->undo.count && !bl_algebra_has_failed(algebra); index++) {
        bl_plan_step step = plan_kernel(&planner, schedule->undo.items[index]);
        step.undone_step = (int64_t)schedule->undo.items[index]->undone->first_step;
        bl_algebra_expect(algebra, BL_APPEND(plan->undo, step));
    }
    size_t lasting = (size_t)schedule->first_lasting_write;
    plan->summary.undoable_step_count = lasting > 0 && lasting <= schedule->stages.count
                                            ? schedule->stages.items[lasting - 1]->first_step
                                            : plan->steps.count;
    plan_slots(&planner);
    plan_largest_tensor(&planner);
    bl_map_free(&planner.amounts);
    bl_map_free(&planner.kernel_numbers);
    bl_map_free(&planner.table_numbers);
    bl_free(planner.scratch_sizes.items);
}
