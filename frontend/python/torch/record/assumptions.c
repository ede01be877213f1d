/* A tensor's truth, taken as known. A step of the plan tests it, and if that fails the stretch runs in torch.
 */
#include "frontend/python/cpython/signals.h"
#include "frontend/python/torch/record/call.h"
#include "frontend/python/torch/record/wrappers.h"
#include "ir/graph/views.h"

static bool gives_truth(const bl_recorded_call *call) {
    if (call->operands.count != 1 || call->wrappers.count > 0)
        return false;
    const bl_tensor_layout *layout = &call->operands.items[0].layout;
    if (call->treatment != BL_TREAT_BRANCH && layout->dtype != BL_BOOL)
        return false;
    bl_shapes *shapes = call->recording->shapes;
    return bl_traced_size_is(shapes, bl_shape_element_count(shapes, &layout->shape), 1);
}

static bool require(const bl_recorded_call *call, bool truth) {
    bl_tensor_trace *trace = &call->recording->trace;
    bl_tensor_mark mark = bl_tensor_trace_mark(trace);
    bl_note_origin(call);
    bl_node *condition =
        bl_graph_cast(trace->graph, bl_traced_read(trace, call->operands.items[0].record->traced), BL_BOOL);
    if (!truth)
        condition = bl_graph_unary(trace->graph, BL_OP_NOT, condition);
    if (bl_graph_require(trace->graph, condition, "a check of the program failed") != NULL)
        return true;
    bl_tensor_trace_rewind(trace, mark);
    return false;
}

static bl_assumption assume(bl_recorded_call *call, bool truth) {
    if (!bl_gather_arguments(call) || !gives_truth(call))
        return BL_NOT_ASSUMABLE;
    PyObject *answer = PyObject_Call(call->callable, call->arguments, NULL);
    Py_XDECREF(answer);
    if (answer != Py_True && answer != Py_False)
        return BL_NOT_ASSUMABLE;
    if ((answer == Py_True) != truth)
        return BL_ASSUMPTION_FALSE;
    if (!require(call, truth))
        return BL_NOT_ASSUMABLE;
    call->recording->operation_count++;
    return BL_ASSUMED;
}

bl_assumption bl_tensors_assume(bl_tensor_recording *recording, PyObject *callable, PyObject *tensor,
                                bool truth) {
    bl_cause cause;
    bl_recorded_call call = {.recording = recording, .callable = callable, .cause = &cause};
    call.treatment = bl_callable_treatment(callable, call.name, sizeof call.name);
    if (call.treatment != BL_TREAT_BRANCH && strcmp(call.name, "item") != 0)
        return BL_NOT_ASSUMABLE;
    int32_t functions = bl_torch_disable_functions();
    call.arguments = PyTuple_Pack(1, tensor);
    bl_assumption assumption = call.arguments != NULL ? assume(&call, truth) : BL_NOT_ASSUMABLE;
    bl_torch_restore_functions(functions);
    bl_clear_own_error();
    Py_XDECREF(call.arguments);
    bl_free(call.operands.items);
    bl_release_wrappers(&call);
    return assumption;
}
