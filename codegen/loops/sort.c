#include "codegen/loops/sort.h"

#include "codegen/llvm/embedded.h"
#include "codegen/loops/emit_nest.h"
#include "codegen/loops/fuse.h"
#include "runtime/sorting.h"

/* In multiply-adds: of looking at a key, and of sorting it among many. */
enum { SCANNING_WORK = 32, SORTING_WORK = 1024, PADDED_POSITIONS = BL_LINE_BYTES / sizeof(int64_t) };

void bl_schedule_sort(bl_schedule *schedule, bl_node *node) {
    bl_stage *stage = bl_schedule_new_stage(schedule, BL_STAGE_SORT, 1);
    if (stage == NULL)
        return;
    bl_node *keys = node->operands[0];
    stage->operands[0] = bl_place_densely(schedule, keys);
    stage->depth.loops = (bl_shape){1, {keys->shape.sizes[keys->shape.rank - 1]}};
    bl_access dense = bl_access_in_order(&schedule->algebra, &node->shape, NULL);
    bl_append_with_epilogue(schedule, stage, node, &node->shape, &dense, &dense);
}

void bl_plan_sort(bl_planner *planner, const bl_stage *stage, bl_kernel *kernel) {
    bl_algebra *algebra = planner->algebra;
    const bl_node *node = stage->node;
    const bl_size *count = stage->depth.loops.sizes[0], *wanted = stage->columns;
    bl_sorting *sorting = &kernel->sorting;
    kernel->kind = BL_KERNEL_SORT;
    kernel->dtype = BL_INT64;
    sorting->keys = bl_plan_address(planner, &stage->operands[0]);
    sorting->key_bytes = bl_plan_number(planner, bl_dtype_table[node->operands[0]->dtype].bytes);
    sorting->count = bl_plan_argument(planner, count);
    sorting->wanted = bl_plan_argument(planner, wanted);
    sorting->method = bl_plan_number(planner, node->sort_method);
    sorting->room = bl_plan_scratch(
        planner,
        bl_scaled(algebra, count, bl_sort_items_needed(node->sort_method) * (int64_t)sizeof(bl_sort_item)));
    sorting->positions = bl_plan_scratch(planner, bl_scaled(algebra, wanted, sizeof(int64_t)));
    int element_work = bl_plan_epilogue(planner, stage->body, BL_INT64, PADDED_POSITIONS, &kernel->nest);
    /* A row that wants no positions has no task. */
    planner->task_count = bl_times(algebra, bl_product_of(algebra, node->shape.sizes, node->shape.rank - 1),
                                   bl_at_most(algebra, wanted, 1));
    planner->work = bl_times(algebra, planner->task_count,
                             bl_plus(algebra, bl_scaled(algebra, count, SCANNING_WORK),
                                     bl_scaled(algebra, wanted, SORTING_WORK + element_work)));
}

/* If linking fails, the function is only declared, and loading the code reports that. */
static LLVMValueRef sorting_function(const bl_emitter *emitter, const LLVMValueRef *arguments, int count) {
    static const char name[] = "bl_sort_row";
    const bl_module *module = emitter->module;
    if (LLVMGetNamedFunction(module->module, name) == NULL && bl_link_embedded(module, BL_EMBEDDED_SORTING))
        LLVMSetLinkage(LLVMGetNamedFunction(module->module, name), LLVMInternalLinkage);
    return bl_library_function(emitter, name, LLVMVoidTypeInContext(module->context), arguments, count);
}

void bl_emit_sort_kernel(bl_emitter *emitter, const bl_kernel *kernel) {
    const bl_sorting *sorting = &kernel->sorting;
    LLVMValueRef zero = bl_int(emitter, 0), one = bl_int(emitter, 1);
    LLVMValueRef key_bytes = bl_kernel_integer(emitter, sorting->key_bytes);
    LLVMValueRef count = bl_kernel_integer(emitter, sorting->count);
    LLVMValueRef wanted = bl_kernel_integer(emitter, sorting->wanted);
    LLVMValueRef positions = bl_scratch_at(emitter, sorting->positions);
    bl_loop rows = bl_loop_enter(emitter, bl_parameter(emitter, BL_PARAMETER_BEGIN),
                                 bl_parameter(emitter, BL_PARAMETER_END));
    LLVMValueRef keys = bl_step_by(emitter, bl_kernel_address(emitter, sorting->keys), rows.index,
                                   bl_int_multiply(emitter, count, key_bytes));
    LLVMValueRef arguments[] = {keys,
                                key_bytes,
                                count,
                                wanted,
                                bl_kernel_integer(emitter, sorting->method),
                                bl_scratch_at(emitter, sorting->room),
                                positions};
    bl_call_function(emitter, sorting_function(emitter, arguments, BL_COUNT_OF(arguments)), arguments);
    bl_emit_epilogue(emitter, kernel, &(bl_block){rows.index, one, zero, wanted, positions, zero});
    bl_loop_end(emitter, &rows, one);
}
