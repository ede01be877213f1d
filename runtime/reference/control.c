#include "runtime/reference/control.h"

#include <string.h>

#include "runtime/reference/ops.h"
#include "runtime/reference/reference.h"

typedef struct evaluation {
    const bl_node *node;
    const bl_graph *body;
    const int64_t *symbols;
    void *const *operands, *const *results;
    int result_count;
    bl_arena arena;
    void **inputs, **outputs; /* Of the body. */
    size_t *output_bytes;
    bl_error *error;
} evaluation;

/* Of the node's axes from `first_axis` on. */
static bl_status measure(const evaluation *state, const bl_node *node, int first_axis, size_t *bytes) {
    *bytes = (size_t)bl_dtype_table[node->dtype].bytes;
    for (int axis = first_axis; axis < node->shape.rank; axis++) {
        int64_t size;
        BL_TRY(bl_reference_size(node->shape.sizes[axis], state->symbols, &size, state->error));
        if (size < 0 || __builtin_mul_overflow(*bytes, (size_t)size, bytes) || *bytes > INT64_MAX / 2)
            return bl_fail(state->error, BL_OVERFLOW, "node %d has too many elements", node->id);
    }
    return BL_OK;
}

static bl_status no_memory(const evaluation *state) {
    return bl_fail(state->error, BL_OUT_OF_MEMORY, "no memory to evaluate a body");
}

static void copy(void *target, const void *source, size_t bytes) {
    if (bytes > 0)
        memcpy(target, source, bytes);
}

/* Each output gets memory of its own, and so does each carried value. */
static bl_status prepare(evaluation *state) {
    size_t input_count = (size_t)state->node->operand_count, output_count = state->body->outputs.count;
    state->inputs =
        (void **)bl_arena_allocate(&state->arena, (input_count + output_count + 1) * sizeof(void *));
    state->output_bytes = bl_arena_allocate(&state->arena, (output_count + 1) * sizeof(size_t));
    if (state->inputs == NULL || state->output_bytes == NULL)
        return no_memory(state);
    state->outputs = state->inputs + input_count;
    copy((void *)state->inputs, (const void *)state->operands, input_count * sizeof(void *));
    for (size_t index = 0; index < output_count; index++) {
        BL_TRY(measure(state, state->body->outputs.items[index], 0, &state->output_bytes[index]));
        size_t bytes = state->output_bytes[index];
        if ((state->outputs[index] = bl_arena_allocate(&state->arena, bytes + 1)) == NULL)
            return no_memory(state);
        if (index >= (size_t)state->node->control->carried_count)
            continue;
        if ((state->inputs[index] = bl_arena_allocate(&state->arena, bytes + 1)) == NULL)
            return no_memory(state);
        copy(state->inputs[index], state->operands[index], bytes);
    }
    return BL_OK;
}

static void store_result(const evaluation *state, int index, int64_t place, const void *value) {
    size_t bytes = state->output_bytes[index];
    if (index < state->result_count && state->results[index] != NULL)
        copy((char *)state->results[index] + (size_t)place * bytes, value, bytes);
}

/* A branch is one trip, at place 0. */
static bl_status run_trip(const evaluation *state, int64_t place) {
    const bl_control *control = state->node->control;
    for (int index = control->carried_count; index < control->carried_count + control->sliced_count;
         index++) {
        size_t bytes;
        BL_TRY(measure(state, state->node->operands[index], 1, &bytes));
        state->inputs[index] = bytes > 0 ? (char *)state->operands[index] + (size_t)place * bytes : NULL;
    }
    bl_run run = {.symbols = state->symbols, .inputs = state->inputs, .outputs = state->outputs};
    BL_TRY(bl_reference_run(state->body, &run, state->error));
    for (int index = 0; index < bl_result_count(state->node); index++) {
        if (index < control->carried_count)
            copy(state->inputs[index], state->outputs[index], state->output_bytes[index]);
        else
            store_result(state, index, place, state->outputs[index]);
    }
    return BL_OK;
}

static bl_status evaluate(evaluation *state) {
    const bl_control *control = state->node->control;
    BL_TRY(prepare(state));
    if (state->node->op == BL_OP_BRANCH)
        return run_trip(state, 0);
    int64_t count = 0;
    if (control->trip_count != NULL)
        BL_TRY(bl_reference_size(control->trip_count, state->symbols, &count, state->error));
    for (int64_t trip = 0; control->trip_count != NULL ? trip < count : *(char *)state->inputs[0] != 0;
         trip++)
        BL_TRY(run_trip(state, control->is_reversed ? count - 1 - trip : trip));
    for (int index = 0; index < control->carried_count; index++)
        store_result(state, index, 0, state->inputs[index]);
    return BL_OK;
}

bl_status bl_reference_control(const bl_node *node, const int64_t *symbols, void *const *operands,
                               void *const *results, int result_count, bl_error *error) {
    bool takes_second = node->op == BL_OP_BRANCH && *(char *)operands[0] == 0;
    evaluation state = {
        node, node->control->bodies[takes_second], symbols, operands, results, result_count, .error = error};
    bl_status status = evaluate(&state);
    bl_arena_free(&state.arena);
    return status;
}
