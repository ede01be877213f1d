#include "codegen/pipeline/fold.h"

#include "codegen/pipeline/compile.h"
#include "ir/passes/fold_constants.h"
#include "runtime/steps.h"

typedef struct evaluator {
    bl_graph *graph;
    bl_weight_table *table;
    bl_compile_options options;
    BL_ARRAY(bl_plan *) plans; /* They keep their kernels loaded, for the next layer's equal ones. */
} evaluator;

static bl_status no_memory(bl_error *error) {
    return bl_fail(error, BL_OUT_OF_MEMORY, "no memory to fold constants");
}

static bl_status evaluate_now(evaluator *self, const bl_constant_expression *expression,
                              bl_folded_value *value, bl_error *error) {
    bl_plan *plan;
    BL_TRY(bl_compile_graph(expression->graph, &self->options, &plan, error));
    void *data = bl_arena_allocate(&self->graph->arena, expression->result_bytes + 1);
    if (data == NULL || !BL_APPEND(self->plans, plan)) {
        bl_plan_destroy(plan);
        return no_memory(error);
    }
    value->data = data;
    return bl_plan_run(plan, &(bl_run){.outputs = &data}, error);
}

static bl_status evaluate(void *context, const bl_constant_expression *expression, bl_folded_value *value,
                          bl_error *error) {
    evaluator *self = context;
    if (expression->graph->input_count == 0)
        return evaluate_now(self, expression, value, error);
    bl_derivation *derivation = bl_derivation_intern(NULL, expression->fingerprint,
                                                     expression->fingerprint_bytes, expression->result_bytes);
    value->input =
        bl_weight_table_add(self->table, derivation, expression->inputs, expression->graph->input_count);
    if (value->input < 0)
        return no_memory(error);
    bool is_check = expression->graph->outputs.count == 0;
    self->table->rows.items[value->input - self->table->first_input].is_kept = is_check;
    if (bl_derivation_has_plan(derivation))
        return BL_OK;
    bl_plan *plan;
    BL_TRY(bl_compile_graph(expression->graph, &self->options, &plan, error));
    bl_derivation_set_plan(derivation, plan);
    return BL_OK;
}

bl_status bl_fold_graph(bl_graph *graph, bl_weight_table *table, bool verify, bl_error *error) {
    evaluator self = {.graph = graph, .table = table, .options = {.verify = verify}};
    bl_status status = bl_fold_constants(graph, evaluate, &self, error);
    for (size_t index = 0; index < self.plans.count; index++)
        bl_plan_destroy(self.plans.items[index]);
    bl_free((void *)self.plans.items);
    return status;
}

void bl_keep_read_weights(bl_plan *plan) {
    bl_weight_table *table = &plan->weights;
    for (size_t index = 0; table->rows.count > 0 && index < plan->steps.count; index++) {
        const bl_plan_step *step = &plan->steps.items[index];
        for (int position = 0; position < step->argument_count; position++) {
            const bl_argument *argument = &step->arguments[position];
            if (argument->place == BL_PLACE_INPUT && argument->index >= table->first_input)
                table->rows.items[argument->index - table->first_input].is_kept = true;
        }
    }
}
