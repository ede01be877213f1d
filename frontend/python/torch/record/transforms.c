#include "frontend/python/torch/record/transforms.h"

#include "frontend/python/cpython/signals.h"
#include "frontend/python/torch/abi/settings.h"
#include "frontend/python/torch/abi/symbolic.h"
#include "frontend/python/torch/record/replay.h"

bool bl_tensors_begin_transform(bl_tensor_recording *recording, bool may_specialize) {
    bl_thread_state thread_state;
    bl_thread_state_read(&thread_state);
    /* In deterministic mode a call may run a second time. The tape's guard covers the hooks that `grad`
     * refuses. */
    if (recording->is_deterministic || recording->recomputation.number != 0 ||
        !bl_recording_prepare(recording) || !bl_tape_start(recording, &thread_state))
        return false;
    bl_transform *transform = bl_allocate(sizeof *transform);
    if (transform == NULL || !bl_replay_begin(&transform->replay, recording)) {
        bl_transform_destroy(transform);
        return false;
    }
    transform->outside_keys = bl_torch_thread()->keys->included;
    transform->replay.may_specialize = may_specialize;
    recording->transform = transform;
    return true;
}

/* A gradient may rely on the value of a float that an earlier call was given. */
static bool specialize_reals(const bl_tensor_recording *recording) {
    const bl_transform *transform = recording->transform;
    for (size_t index = 0; index < transform->reals.count; index++) {
        const bl_varying_number *real = &transform->reals.items[index];
        if (bl_symbolic_real_is_specialized(
                bl_map_get(&transform->replay.stand_ins, (uintptr_t)real->object)) &&
            !recording->hooks.specialize(recording->hooks.context, real->number))
            return false;
    }
    return true;
}

bool bl_tensors_end_transform(bl_tensor_recording *recording) {
    bl_transform *transform = recording->transform;
    bool is_as_before = specialize_reals(recording) && transform->level_count == 0 &&
                        transform->outside_keys == bl_torch_thread()->keys->included &&
                        bl_can_compile_gradients();
    recording->transform = NULL;
    bl_transform_destroy(transform);
    return is_as_before;
}

void bl_transform_destroy(bl_transform *transform) {
    if (transform == NULL)
        return;
    bl_replay_end(&transform->replay);
    bl_map_free(&transform->storages);
    bl_free(transform->reals.items);
    bl_free(transform);
}

PyObject *bl_suspend_transform(bl_tensor_recording *recording) {
    if (recording->transform == NULL)
        return NULL;
    bl_transform_destroy(recording->transform);
    recording->transform = NULL;
    PyObject *generator = PyObject_CallNoArgs(bl_torch.leave_levels);
    if (generator != NULL)
        Py_XDECREF(PyIter_Next(generator));
    bl_clear_own_error();
    return generator;
}

bl_tensor_outcome bl_record_level_call(bl_recorded_call *call) {
    enum { MAX_LEVELS = 64 };
    bl_transform *transform = call->recording->transform;
    bool enters_grad = strcmp(call->name, "_grad_increment_nesting") == 0;
    /* A replay has inference mode off, and would find derivatives that eager does not. */
    if ((enters_grad && bl_thread_state_is_inference(&call->thread_state)) ||
        transform->level_count == MAX_LEVELS) {
        bl_blame(call->cause, BL_REASON_OPAQUE_OPERATOR, "a derivative in inference mode");
        return BL_TENSOR_REFUSED;
    }
    bool had_gradients = bl_is_grad_enabled();
    call->result = PyObject_Call(call->callable, call->arguments, call->keywords);
    if (call->result == NULL) {
        bl_blame(call->cause, BL_REASON_EXCEPTION, "%s", call->name);
        return BL_TENSOR_RAN_OUTSIDE;
    }
    if (enters_grad) {
        transform->levels_without_gradients = transform->levels_without_gradients << 1 | !had_gradients;
        transform->level_count++;
    } else if (strcmp(call->name, "_grad_decrement_nesting") == 0) {
        transform->levels_without_gradients >>= 1;
        transform->level_count--;
    }
    return BL_TENSOR_RECORDED;
}

PyObject *bl_innermost(const bl_tensor_recording *recording, PyObject *tensor) {
    if (recording->transform == NULL)
        return tensor;
    PyObject *inner = PyObject_CallOneArg(bl_torch.innermost, tensor);
    bool is_held = inner != NULL && PyList_Append(recording->transform->replay.alive, inner) == 0;
    Py_XDECREF(inner);
    bl_clear_own_error();
    return is_held ? inner : NULL;
}

PyObject *bl_shadow_of(const bl_tensor_recording *recording, PyObject *tensor) {
    if (recording->transform == NULL || !bl_torch_is_tensor(tensor) ||
        bl_innermost(recording, tensor) == tensor)
        return NULL;
    return bl_map_get(&recording->transform->replay.stand_ins, (uintptr_t)tensor);
}

bool bl_below_transform(bl_recorded_call *call, bool (*function)(bl_recorded_call *, bool), bool argument) {
    const bl_transform *transform = call->recording->transform;
    if (transform == NULL)
        return function(call, argument);
    const bl_torch_thread_locals *thread = bl_torch_thread();
    bl_local_keys keys = *thread->keys;
    uint8_t flags = thread->autograd->flags;
    thread->keys->included &= transform->outside_keys;
    if (transform->levels_without_gradients != 0)
        thread->autograd->flags &= ~BL_GRAD_MODE;
    bool result = function(call, argument);
    *thread->keys = keys;
    thread->autograd->flags = flags;
    return result;
}

PyObject *bl_pair_shadows(bl_recorded_call *call, PyObject *replayed) {
    bl_replay_state *state = &call->recording->transform->replay;
    PyObject *answer = PyObject_CallFunctionObjArgs(bl_torch.pair_results, call->result, replayed, NULL);
    Py_DECREF(replayed);
    bool agrees = answer != NULL && PyList_Append(state->alive, answer) == 0;
    PyObject *pairs = agrees ? PyTuple_GET_ITEM(answer, 0) : NULL;
    for (Py_ssize_t index = 0; agrees && index < PyList_GET_SIZE(pairs); index++) {
        PyObject *real = PyTuple_GET_ITEM(PyList_GET_ITEM(pairs, index), 0);
        PyObject *shadow = PyTuple_GET_ITEM(PyList_GET_ITEM(pairs, index), 1);
        PyObject *known = bl_map_get(&state->stand_ins, (uintptr_t)real);
        agrees = known != NULL ? known == shadow : bl_map_set(&state->stand_ins, (uintptr_t)real, shadow);
    }
    PyObject *proxies = agrees ? Py_NewRef(PyTuple_GET_ITEM(answer, 1)) : NULL;
    Py_XDECREF(answer);
    if (proxies == NULL)
        bl_blame(call->cause, BL_REASON_REPLAY_MISMATCH, "%s", call->name);
    return proxies;
}

/* A gradient could be a view of a tensor that an earlier call has saved, and that is no operand of this one.
 */
static bool outputs_are_accounted_for(const bl_recorded_call *call) {
    bl_map *storages = &call->recording->transform->storages;
    for (const bl_call_output *output = call->outputs.items;
         output < call->outputs.items + call->outputs.count; output++)
        if (output->traced != NULL && bl_aliased_operand(call, output) == NULL &&
            bl_map_get(storages, (uintptr_t)output->traced->storage) != NULL)
            return false;
    bool is_noted = true;
    for (size_t index = 0; index < call->outputs.count + call->operands.count; index++) {
        const bl_traced_tensor *traced =
            index < call->outputs.count ? call->outputs.items[index].traced
                                        : call->operands.items[index - call->outputs.count].record->traced;
        is_noted &= traced == NULL || bl_map_set(storages, (uintptr_t)traced->storage, traced->storage);
    }
    return is_noted;
}

bool bl_replay_in_transform(bl_recorded_call *call) {
    bl_transform *transform = call->recording->transform;
    size_t step_count = call->recording->host_steps.count;
    if (call->wrappers.count > 0 || call->made_wrappers.count > 0)
        return bl_blame(call->cause, BL_REASON_OPAQUE_TENSOR, "a subclass in %s", call->name);
    for (size_t index = 0; index < call->varyings.count; index++)
        if (call->varyings.items[index].node != NULL &&
            !BL_APPEND(transform->reals, call->varyings.items[index]))
            return bl_blame_memory(call->cause);
    if (!bl_replay_with(&transform->replay, call))
        return false;
    if (call->recording->host_steps.count > step_count)
        return bl_blame(call->cause, BL_REASON_OPAQUE_OPERATOR, "%s, which draws random numbers", call->name);
    return outputs_are_accounted_for(call) ||
           bl_blame(call->cause, BL_REASON_OPAQUE_OPERATOR, "%s, which gives a view of an earlier tensor",
                    call->name);
}
