#include "runtime/reference/reference.h"

#include <string.h>

#include "runtime/reference/control.h"
#include "runtime/reference/ops.h"
#include "support/os/unwind.h"

enum { MAX_FIXED_OPERANDS = 5 };

typedef struct slot {
    bl_dense value;
    int readers; /* Those still to come. Outputs and write-backs never finish reading. */
    bool is_owned;
    struct slot *written_input; /* For each link of a write-back's chain. */
    bool *written_elements;     /* For such an input: which of them the chain has stored so far. */
} slot;

typedef struct evaluation {
    const bl_graph *graph;
    const bl_run *run;
    slot *slots; /* By node id. */
    bl_error *error;
} evaluation;

static size_t bytes_of(const bl_dense *value) {
    return (size_t)value->count * (size_t)bl_dtype_table[value->dtype].bytes;
}

static void copy_out(void *destination, const bl_dense *value) {
    if (value->count > 0)
        memmove(destination, value->elements, bytes_of(value));
}

static void copy_written(char *destination, const bl_dense *value) {
    size_t bytes = (size_t)bl_dtype_table[value->dtype].bytes;
    for (size_t position = 0; value->is_written != NULL && position < (size_t)value->count; position++)
        if (value->is_written[position])
            memcpy(destination + position * bytes, (const char *)value->elements + position * bytes, bytes);
}

static bool is_live(const evaluation *state, const bl_node *node) {
    return state->slots[node->id].readers > 0 || (bl_op_table[node->op].flags & BL_HAS_EFFECT);
}

static void count_readers(const evaluation *state) {
    const bl_graph *graph = state->graph;
    for (size_t index = 0; index < graph->outputs.count; index++)
        state->slots[graph->outputs.items[index]->id].readers++;
    for (size_t index = 0; index < graph->write_backs.count; index++) {
        bl_write_back write = graph->write_backs.items[index];
        state->slots[write.value->id].readers++;
        for (const bl_node *link = write.value; link != write.input; link = link->operands[0])
            state->slots[link->id].written_input = &state->slots[write.input->id];
    }
    for (size_t index = graph->nodes.count; index-- > 0;) {
        const bl_node *node = graph->nodes.items[index];
        for (int operand = 0; operand < node->operand_count && is_live(state, node); operand++)
            state->slots[node->operands[operand]->id].readers++;
    }
}

static bl_status measure(const evaluation *state, const bl_node *node) {
    bl_dense *value = &state->slots[node->id].value;
    *value = (bl_dense){.dtype = node->dtype, .rank = node->shape.rank, .count = 1};
    for (int axis = 0; axis < value->rank; axis++) {
        BL_TRY(bl_reference_size(node->shape.sizes[axis], state->run->symbols, &value->sizes[axis],
                                 state->error));
        if (value->sizes[axis] < 0 ||
            __builtin_mul_overflow(value->count, value->sizes[axis], &value->count) ||
            value->count > INT64_MAX / 16)
            return bl_fail(state->error, BL_OVERFLOW, "node %d cannot have size %lld on axis %d", node->id,
                           (long long)value->sizes[axis], axis);
    }
    return BL_OK;
}

static bl_status allocate(const evaluation *state, slot *place) {
    place->value.elements = bl_allocate(bytes_of(&place->value));
    place->is_owned = true;
    if (place->value.elements == NULL)
        return bl_fail(state->error, BL_OUT_OF_MEMORY, "no memory for a value of %zu bytes",
                       bytes_of(&place->value));
    return BL_OK;
}

static bool is_result_of(const evaluation *state, const bl_node *node, const bl_node *callee) {
    return node->op == BL_OP_RESULT && node->operands[0] == callee && is_live(state, node);
}

/* `pointers` has room for the operands and then the results. */
static bl_status call_with(const evaluation *state, const bl_node *callee, void **pointers,
                           int result_count) {
    void **results = pointers + callee->operand_count;
    for (int index = 0; index < callee->operand_count; index++)
        pointers[index] = state->slots[callee->operands[index]->id].value.elements;
    for (size_t index = (size_t)callee->id; index < state->graph->nodes.count; index++) {
        const bl_node *node = state->graph->nodes.items[index];
        if (!is_result_of(state, node, callee))
            continue;
        if (results[node->index] != NULL)
            return bl_fail(state->error, BL_INVALID_GRAPH, "host result %d has two types", node->index);
        BL_TRY(measure(state, node));
        BL_TRY(allocate(state, &state->slots[index]));
        results[node->index] = state->slots[index].value.elements;
    }
    const bl_run *run = state->run;
    if (bl_op_is_control(callee->op))
        return bl_reference_control(callee, run->symbols, pointers, results, result_count, state->error);
    return run->host_call(run->host_call_context, callee->index, pointers, results, result_count,
                          state->error);
}

/* For a host call, a loop or a branch. */
static bl_status call(const evaluation *state, const bl_node *callee) {
    if (callee->op == BL_OP_HOST && state->run->host_call == NULL)
        return bl_fail(state->error, BL_INVALID_ARGUMENT, "the graph calls a host, and the run has none");
    int result_count = 0;
    for (size_t index = (size_t)callee->id; index < state->graph->nodes.count; index++) {
        const bl_node *node = state->graph->nodes.items[index];
        if (is_result_of(state, node, callee) && node->index >= result_count)
            result_count = node->index + 1;
    }
    void **pointers = (void **)bl_allocate((size_t)(callee->operand_count + result_count) * sizeof *pointers);
    if (pointers == NULL)
        return bl_fail(state->error, BL_OUT_OF_MEMORY, "no memory for a host call");
    BL_FINALLY(bl_free, (void *)pointers);
    return call_with(state, callee, pointers, result_count);
}

/* A write takes over the memory of a base that nothing else will read. */
static bl_status prepare_result(const evaluation *state, const bl_node *node) {
    slot *result = &state->slots[node->id];
    if (!bl_op_writes(node->op))
        return allocate(state, result);
    slot *input = result->written_input;
    if (input != NULL) {
        if (input->written_elements == NULL)
            input->written_elements = bl_allocate((size_t)result->value.count);
        if (input->written_elements == NULL)
            return bl_fail(state->error, BL_OUT_OF_MEMORY, "no memory to track the writes to an input");
        result->value.is_written = input->written_elements;
    }
    slot *base = &state->slots[node->operands[0]->id];
    if (base->is_owned && base->readers == 1) {
        result->value.elements = base->value.elements;
        result->is_owned = true;
        base->is_owned = false;
        return BL_OK;
    }
    BL_TRY(allocate(state, result));
    copy_out(result->value.elements, &base->value);
    return BL_OK;
}

static bl_status evaluate(const evaluation *state, const bl_node *node) {
    if (node->op == BL_OP_HOST || bl_op_is_control(node->op))
        return call(state, node);
    if (node->op == BL_OP_RESULT)
        return BL_OK;
    BL_TRY(measure(state, node));
    bl_dense *result = &state->slots[node->id].value;
    if (node->op == BL_OP_INPUT || node->op == BL_OP_DATA) {
        result->elements = node->op == BL_OP_INPUT ? state->run->inputs[node->index] : (void *)node->data;
        return BL_OK;
    }
    BL_TRY(prepare_result(state, node));
    const bl_dense *operands[MAX_FIXED_OPERANDS];
    for (int index = 0; index < node->operand_count; index++)
        operands[index] = &state->slots[node->operands[index]->id].value;
    return bl_reference_compute(node, operands, state->run->symbols, result, state->error);
}

static void release(slot *place) {
    if (place->is_owned)
        bl_free(place->value.elements);
    place->is_owned = false;
}

static bl_status evaluate_graph(const evaluation *state) {
    const bl_graph *graph = state->graph;
    count_readers(state);
    for (size_t index = 0; index < graph->nodes.count; index++) {
        const bl_node *node = graph->nodes.items[index];
        if (!is_live(state, node))
            continue;
        BL_TRY(evaluate(state, node));
        for (int operand = 0; operand < node->operand_count; operand++)
            if (--state->slots[node->operands[operand]->id].readers == 0)
                release(&state->slots[node->operands[operand]->id]);
    }
    /* Outputs go first, because one may be an input as it was before its write-back. */
    for (size_t index = 0; index < graph->outputs.count; index++)
        copy_out(state->run->outputs[index], &state->slots[graph->outputs.items[index]->id].value);
    for (size_t index = 0; index < graph->write_backs.count; index++) {
        bl_write_back write = graph->write_backs.items[index];
        copy_written(state->run->inputs[write.input->index], &state->slots[write.value->id].value);
    }
    return BL_OK;
}

static void free_slots(void *argument) {
    const evaluation *state = argument;
    for (size_t index = 0; index < state->graph->nodes.count; index++) {
        release(&state->slots[index]);
        bl_free(state->slots[index].written_elements);
    }
    bl_free(state->slots);
}

bl_status bl_reference_run(const bl_graph *graph, const bl_run *run, bl_error *error) {
    if (graph->error.status != BL_OK)
        return bl_fail(error, graph->error.status, "%s", graph->error.message);
    evaluation state = {graph, run, bl_allocate(graph->nodes.count * sizeof(slot)), error};
    if (state.slots == NULL)
        return bl_fail(error, BL_OUT_OF_MEMORY, "no memory to evaluate the graph");
    BL_FINALLY(free_slots, &state);
    return evaluate_graph(&state);
}
