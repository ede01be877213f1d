/* Tensors that the segment has computed from constants alone, such as `torch.arange(1, x.dim())`. Their
 * elements are the same on every call, so Python may have them. */
#include "frontend/python/cpython/signals.h"
#include "frontend/python/torch/record/call.h"
#include "ir/graph/builder.h"

enum { MOST_VISITS = 256 };

/* What a walk does at a size that is not a constant. */
typedef enum on_symbol { REFUSE, ACCEPT, SPECIALIZE } on_symbol;

typedef struct walk {
    bl_shapes *shapes;
    on_symbol action;
    int visits;
} walk;

static bool visit_sizes(const walk *state, const bl_size *const *sizes, int count) {
    for (int index = 0; state->action != ACCEPT && index < count; index++) {
        if (state->action == SPECIALIZE)
            (void)bl_shapes_specialize(state->shapes, sizes[index]);
        else if (!bl_size_is_constant(bl_size_simplify(state->shapes, sizes[index])))
            return false;
    }
    return true;
}

static bool visit_access(const walk *state, const bl_access *access, const bl_shape *shape) {
    return visit_sizes(state, &access->offset, 1) && visit_sizes(state, access->strides, shape->rank) &&
           visit_sizes(state, shape->sizes, shape->rank);
}

static bool visit_node(walk *state, const bl_node *node) {
    if (++state->visits > MOST_VISITS || node->op == BL_OP_RESULT ||
        !visit_sizes(state, node->shape.sizes, node->shape.rank))
        return false;
    if (node->op == BL_OP_SIZE)
        return visit_sizes(state, &node->size, 1);
    if (node->operand_count == 0)
        return node->op == BL_OP_CONSTANT || node->op == BL_OP_DATA || node->op == BL_OP_IOTA;
    bool is_known =
        !bl_op_has_access(node->op) ||
        visit_access(state, &node->access, node->op == BL_OP_VIEW ? &node->shape : &node->operands[1]->shape);
    for (int index = 0; is_known && index < node->operand_count; index++)
        is_known = visit_node(state, node->operands[index]);
    return is_known;
}

static bool visit_tensor(const bl_tensor_recording *recording, PyObject *tensor, on_symbol action) {
    const bl_record *record = bl_map_get(&recording->records, (uintptr_t)tensor);
    walk state = {.shapes = recording->shapes, .action = action};
    return record != NULL && record->input == NULL && record->memory == NULL && !record->requires_grad &&
           record->traced->storage != NULL &&
           visit_access(&state, &record->traced->layout, &record->traced->shape) &&
           visit_node(&state, record->traced->storage->contents);
}

bool bl_is_known_tensor(const bl_tensor_recording *recording, PyObject *tensor) {
    return visit_tensor(recording, tensor, REFUSE);
}

bool bl_tensors_make_known(bl_tensor_recording *recording, PyObject *tensor) {
    return !bl_is_known_tensor(recording, tensor) && visit_tensor(recording, tensor, ACCEPT) &&
           visit_tensor(recording, tensor, SPECIALIZE) && bl_is_known_tensor(recording, tensor);
}

PyObject *bl_read_known_tensor(const bl_recorded_call *call) {
    bool reads = call->treatment == BL_TREAT_BRANCH || call->treatment == BL_TREAT_NUMBER ||
                 strcmp(call->name, "tolist") == 0;
    if (!reads || PyTuple_GET_SIZE(call->arguments) != 1 || call->keywords != NULL ||
        !bl_is_known_tensor(call->recording, PyTuple_GET_ITEM(call->arguments, 0)))
        return NULL;
    int32_t functions = bl_torch_disable_functions();
    PyObject *result = PyObject_Call(call->callable, call->arguments, NULL);
    bl_torch_restore_functions(functions);
    bl_clear_own_error();
    return result;
}
