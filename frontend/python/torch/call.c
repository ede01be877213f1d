/* A torch call runs for real, and then enters the recording by the best way that holds: lowered, as a host
 * call, or not at all. */
#include "frontend/python/torch/call.h"

#include "frontend/python/cpython/signals.h"
#include "frontend/python/torch/determinism.h"
#include "frontend/python/torch/host_calls.h"
#include "frontend/python/torch/leaves.h"
#include "frontend/python/torch/overrides.h"
#include "frontend/python/torch/random.h"
#include "frontend/python/torch/replay.h"
#include "frontend/python/torch/tape.h"
#include "frontend/python/torch/warnings.h"
#include "frontend/python/torch/watch.h"
#include "frontend/python/torch/wrappers.h"

bl_operand *bl_call_operand(const bl_recorded_call *call, PyObject *tensor) {
    for (size_t index = 0; index < call->operands.count; index++) {
        if (call->operands.items[index].object == tensor)
            return &call->operands.items[index];
    }
    return NULL;
}

const bl_varying *bl_call_varying(const bl_recorded_call *call, PyObject *number) {
    for (size_t index = 0; index < call->varyings.count; index++) {
        if (call->varyings.items[index].object == number)
            return &call->varyings.items[index];
    }
    return NULL;
}

PyObject *bl_call_argument(const bl_recorded_call *call, Py_ssize_t position, const char *name) {
    if (position < PyTuple_GET_SIZE(call->arguments))
        return PyTuple_GET_ITEM(call->arguments, position);
    return call->keywords != NULL ? PyDict_GetItemString(call->keywords, name) : NULL;
}

static bool gather_leaf(void *context, PyObject *leaf);

static bool gather_tensor(bl_recorded_call *call, PyObject *tensor) {
    if (bl_call_operand(call, tensor) != NULL || bl_call_wrapped(call, tensor) != NULL)
        return true;
    bl_record *record = bl_record_find(call->recording, tensor, call->cause);
    if (record == NULL)
        return false;
    if (bl_is_grad_enabled())
        bl_record_guard_requires_grad(record);
    const bl_storage *storage = record->traced->storage;
    if (storage == NULL) {
        PyObject *tensors = bl_gather_wrapper(call, tensor, record);
        return tensors != NULL && bl_visit_leaves(tensors, gather_leaf, call);
    }
    if (record->memory != NULL && !bl_input_use(call->recording, record->memory, call->cause))
        return false;
    bl_operand operand = {.object = tensor,
                          .record = record,
                          .layout = bl_layout_of(record->traced),
                          .real_storage = bl_impl(tensor)->storage,
                          .version = bl_impl_version(bl_impl(tensor)),
                          .contents = storage->contents,
                          .write_count = storage->write_count};
    return BL_APPEND(call->operands, operand) || bl_blame_memory(call->cause);
}

static bool gather_number(bl_recorded_call *call, PyObject *number) {
    const bl_recorder_hooks *hooks = &call->recording->hooks;
    bl_varying varying = {.object = number};
    if (PyLong_CheckExact(number)) {
        varying.size = hooks->integer_size(hooks->context, number);
        if (varying.size == NULL || bl_size_is_constant(varying.size))
            return true;
    } else {
        bl_source_id source = hooks->real_source(hooks->context, number);
        if (source == BL_NO_SOURCE)
            return true;
        varying.node = bl_input_real(call->recording, source, PyFloat_AS_DOUBLE(number));
        if (varying.node == NULL)
            return bl_blame_memory(call->cause);
    }
    return BL_APPEND(call->varyings, varying) || bl_blame_memory(call->cause);
}

/* Anything else could hold data or state, as an array or a generator does. */
static bool is_immutable(PyObject *leaf) {
    return leaf == Py_None || leaf == Py_Ellipsis || PyLong_Check(leaf) || PyFloat_Check(leaf) ||
           PyComplex_Check(leaf) || PyUnicode_Check(leaf) || PyRange_Check(leaf) || PyType_Check(leaf) ||
           bl_torch_is_value(leaf);
}

static bool gather_leaf(void *context, PyObject *leaf) {
    bl_recorded_call *call = context;
    if (bl_torch_is_tensor(leaf))
        return gather_tensor(call, leaf);
    if (PyLong_CheckExact(leaf) || PyFloat_CheckExact(leaf))
        return gather_number(call, leaf);
    return is_immutable(leaf) || (call->treatment == BL_TREAT_CONSTRUCT && bl_guard_object(call, leaf)) ||
           bl_blame(call->cause, BL_REASON_OPAQUE_OPERATOR, "%s is given a %s", call->name,
                    Py_TYPE(leaf)->tp_name);
}

static bool gather_arguments(bl_recorded_call *call) {
    if (!bl_recording_prepare(call->recording))
        return bl_blame_memory(call->cause);
    bl_blame(call->cause, BL_REASON_OPAQUE_OPERATOR, "the arguments of %s nest too deeply", call->name);
    return bl_visit_leaves(call->arguments, gather_leaf, call) &&
           bl_visit_leaves(call->keywords, gather_leaf, call);
}

static bool gather_product(void *context, PyObject *leaf) {
    bl_recorded_call *call = context;
    if (leaf == Py_None)
        return true;
    if (leaf == Py_NotImplemented)
        return bl_blame(call->cause, BL_REASON_OPAQUE_OPERATOR, "%s declined its operands", call->name);
    if (!bl_torch_is_tensor(leaf))
        return bl_blame(call->cause, BL_REASON_DATA_DEPENDENT, "%s", call->name);
    const bl_tensor_impl *impl = bl_impl(leaf);
    bl_dtype dtype;
    if (bl_impl_device(impl) != BL_DEVICE_CPU && bl_impl_device(impl) != BL_DEVICE_META)
        return bl_blame(call->cause, BL_REASON_FOREIGN_DEVICE, "the result of %s", call->name);
    if (bl_call_wrapped(call, leaf) != NULL)
        return true;
    if (!bl_impl_is_plain(impl, &dtype)) {
        PyObject *tensors = bl_gather_made_wrapper(call, leaf);
        return tensors != NULL && bl_visit_leaves(tensors, gather_product, call);
    }
    return BL_APPEND(call->products, (bl_call_product){.object = leaf}) || bl_blame_memory(call->cause);
}

static bool moved_version(const bl_operand *operand) {
    return bl_impl_version(bl_impl(operand->object)) != operand->version;
}

bool bl_call_shares_memory(const bl_recorded_call *call, PyObject *tensor) {
    for (size_t index = 0; index < call->operands.count; index++) {
        if (call->operands.items[index].real_storage == bl_impl(tensor)->storage)
            return true;
    }
    return false;
}

/* The operand that a traced tensor shares its memory with. */
static const bl_operand *aliased_operand(const bl_recorded_call *call, const bl_call_product *product) {
    const bl_operand *found = NULL;
    for (size_t index = 0; index < call->operands.count; index++) {
        const bl_operand *operand = &call->operands.items[index];
        if (operand->record->traced->storage == product->traced->storage &&
            (found == NULL || bl_impl(operand->object)->version == bl_impl(product->object)->version))
            found = operand;
    }
    return found;
}

static bool product_agrees(const bl_recorded_call *call, const bl_call_product *product) {
    const bl_operand *operand = aliased_operand(call, product);
    const bl_storage_impl *storage = bl_impl(product->object)->storage;
    if (operand != NULL ? operand->real_storage != storage || operand->layout.dtype != product->traced->dtype
                        : bl_call_shares_memory(call, product->object))
        return false;
    for (const bl_call_product *other = call->products.items; operand == NULL && other < product; other++) {
        if (other->traced != NULL && (other->traced->storage == product->traced->storage) !=
                                         (bl_impl(other->object)->storage == storage))
            return false;
    }
    return bl_record_agrees(call->recording, product->traced, operand ? operand->record->memory : NULL,
                            product->object);
}

static bool keeps_layout(bl_shapes *shapes, const bl_traced_tensor *traced, const bl_layout *before) {
    bool is_kept = traced->shape.rank == before->shape.rank &&
                   bl_shapes_decide(shapes, traced->layout.offset, BL_EQUAL, before->access.offset);
    for (int axis = 0; is_kept && axis < traced->shape.rank; axis++) {
        is_kept =
            bl_shapes_decide(shapes, traced->shape.sizes[axis], BL_EQUAL, before->shape.sizes[axis]) &&
            bl_shapes_decide(shapes, traced->layout.strides[axis], BL_EQUAL, before->access.strides[axis]);
    }
    return is_kept;
}

/* An exit hands back inputs as they came, so their own metadata must not change. */
static bool operand_agrees(const bl_recorded_call *call, const bl_operand *operand) {
    bl_record *record = operand->record;
    if (bl_impl(operand->object)->storage != operand->real_storage ||
        !bl_record_agrees(call->recording, record->traced, record->memory, operand->object))
        return false;
    bool is_fetched =
        call->recording->hooks.tensor_source(call->recording->hooks.context, operand->object) != BL_NO_SOURCE;
    return !is_fetched || keeps_layout(call->recording->shapes, record->traced, &operand->layout);
}

/* A run makes its results before it sets the data of any input. */
static bool views_new_data(const bl_recorded_call *call, const bl_call_product *product) {
    const bl_operand *operand = aliased_operand(call, product);
    if (operand == NULL || operand->record->link != BL_LINK_DATA ||
        bl_impl(operand->object)->version != bl_impl(product->object)->version)
        return false;
    return bl_input_find(call->recording, operand->object) != NULL;
}

/* Nothing tells how far each write moved the counter, and the two may not share one on a later call. */
static bool shares_version_move(const bl_recorded_call *call, const bl_operand *operand) {
    if (!moved_version(operand) || !bl_operand_is_written(operand))
        return false;
    for (const bl_operand *other = call->operands.items; other < operand; other++) {
        if (bl_impl(other->object)->version == bl_impl(operand->object)->version &&
            other->record->counter != operand->record->counter && bl_operand_is_written(other))
            return true;
    }
    return false;
}

/* Compares the trace with what the real call did. */
static bool trace_agrees(bl_recorded_call *call) {
    if (!bl_wrappers_are_intact(call))
        return bl_blame(call->cause, BL_REASON_OPAQUE_OPERATOR, "%s changes a wrapper", call->name);
    for (size_t index = 0; index < call->operands.count; index++) {
        const bl_operand *operand = &call->operands.items[index];
        const bl_input *memory = operand->record->memory;
        if (!operand_agrees(call, operand))
            return bl_blame(call->cause, BL_REASON_OPAQUE_OPERATOR, "%s changes a tensor's layout",
                            call->name);
        if (shares_version_move(call, operand))
            return bl_blame(call->cause, BL_REASON_OPAQUE_OPERATOR, "%s writes two views of one base",
                            call->name);
        if (memory != NULL && bl_operand_is_written(operand) &&
            !bl_input_may_be_written(call->recording, memory, call->cause))
            return false;
    }
    for (size_t index = 0; index < call->products.count; index++) {
        const bl_call_product *product = &call->products.items[index];
        if (product->traced == NULL)
            continue;
        if (!product_agrees(call, product))
            return bl_blame(call->cause, BL_REASON_REPLAY_MISMATCH, "%s", call->name);
        if (views_new_data(call, product))
            return bl_blame(call->cause, BL_REASON_OPAQUE_OPERATOR, "%s of a tensor whose data was set",
                            call->name);
    }
    return true;
}

/* Views of one base may not share a counter on a later call, so a move belongs to the written one. */
static bool owns_version_move(const bl_recorded_call *call, const bl_operand *operand) {
    for (const bl_operand *other = call->operands.items; other < call->operands.items + call->operands.count;
         other++) {
        if (other < operand && other->record->counter == operand->record->counter)
            return false;
        if (other->record->counter != operand->record->counter && !bl_operand_is_written(operand) &&
            bl_operand_is_written(other) &&
            bl_impl(other->object)->version == bl_impl(operand->object)->version)
            return false;
    }
    return true;
}

/* Whether autograd would notice that the call has written this storage. */
static bool shows_write(const bl_recorded_call *call, const bl_storage *storage) {
    for (size_t index = 0; index < call->operands.count; index++) {
        const bl_operand *operand = &call->operands.items[index];
        if (operand->record->traced->storage == storage && !operand->record->hides_writes &&
            moved_version(operand))
            return true;
    }
    return false;
}

static void count_writes(const bl_recorded_call *call) {
    for (size_t index = 0; index < call->operands.count; index++) {
        const bl_operand *operand = &call->operands.items[index];
        if (moved_version(operand) && owns_version_move(call, operand))
            operand->record->counter->moves += bl_impl_version(bl_impl(operand->object)) - operand->version;
    }
    for (size_t index = 0; index < call->operands.count; index++) {
        const bl_operand *operand = &call->operands.items[index];
        bl_storage *storage = operand->record->traced->storage;
        if (storage->write_count != operand->write_count && !shows_write(call, storage))
            storage->write_count = operand->write_count;
    }
}

static bool add_product(bl_recorded_call *call, const bl_call_product *product) {
    bl_tensor_recording *recording = call->recording;
    if (product->traced == NULL || bl_map_get(&recording->records, (uintptr_t)product->object) != NULL)
        return true;
    const bl_operand *operand = aliased_operand(call, product);
    PyObject *parent = operand != NULL ? operand->object : NULL;
    for (const bl_call_product *other = call->products.items; parent == NULL && other < product; other++) {
        if (other->traced != NULL && other->traced->storage == product->traced->storage)
            parent = other->object;
    }
    bl_record *parent_record = parent != NULL ? bl_map_get(&recording->records, (uintptr_t)parent) : NULL;
    return bl_record_add(recording, product->object, product->traced, parent_record, parent) != NULL;
}

static bool commit(bl_recorded_call *call) {
    for (size_t index = 0; index < call->products.count; index++) {
        if (!add_product(call, &call->products.items[index]))
            return bl_blame_memory(call->cause);
    }
    count_writes(call);
    bl_tape_commit(call);
    return bl_commit_wrappers(call) || bl_blame_memory(call->cause);
}

static bool attempt(bl_recorded_call *call, bool (*trace)(bl_recorded_call *)) {
    bl_tensor_recording *recording = call->recording;
    bl_tensor_mark mark = bl_tensor_trace_mark(&recording->trace);
    size_t tape_length = bl_tape_length(recording), step_count = recording->host_steps.count;
    if (trace(call) && trace_agrees(call) && commit(call))
        return true;
    bl_tensor_trace_rewind(&recording->trace, mark);
    bl_shapes_clear_error(recording->shapes);
    bl_tape_truncate(recording, tape_length);
    while (recording->host_steps.count > step_count)
        bl_host_step_destroy(recording->host_steps.items[--recording->host_steps.count]);
    for (size_t index = 0; index < call->products.count; index++)
        call->products.items[index].traced = NULL;
    for (size_t index = 0; index < call->operands.count; index++)
        call->operands.items[index].record->traced->layout = call->operands.items[index].layout.access;
    return false;
}

static bool has_wrappers(const bl_recorded_call *call) {
    return call->wrappers.count > 0 || call->made_wrappers.count > 0 || call->treatment == BL_TREAT_CONSTRUCT;
}

static bool trace_natively(bl_recorded_call *call) {
    if (has_wrappers(call)) {
        bl_specialize_for_wrappers(call);
        return bl_replay(call);
    }
    if (call->treatment == BL_TREAT_ALIAS)
        return bl_trace_alias(call);
    return call->treatment == BL_TREAT_LITERAL ? bl_trace_literal(call) : bl_replay(call);
}

static bool leaves_memory_unwritten(const bl_recorded_call *call) {
    return strstr(call->name, "empty") != NULL || strstr(call->name, "resize") != NULL;
}

static bool record_effects(bl_recorded_call *call, bool warned) {
    bl_tensor_recording *recording = call->recording;
    if (!bl_visit_leaves(call->result, gather_product, call) || !bl_tape_admit(call))
        return false;
    bl_note_origin(call);
    size_t step_count = recording->host_steps.count;
    if (warned) {
        bl_blame(call->cause, BL_REASON_NO_LOWERING, "%s, which warns", call->name);
    } else if (recording->is_deterministic && leaves_memory_unwritten(call)) {
        bl_blame(call->cause, BL_REASON_NO_LOWERING, "%s, which deterministic mode fills", call->name);
    } else if (attempt(call, trace_natively)) {
        recording->operation_count += call->operator_count > 0;
        recording->native_count += call->operator_count;
        if (recording->host_steps.count > step_count) {
            bl_blame(call->cause, BL_REASON_RANDOM_OPERATOR, "the mask of %s", call->name);
            recording->hooks.note(recording->hooks.context, call->cause);
        }
        return true;
    }
    if (PyErr_Occurred() || bl_reason_table[call->cause->reason].consequence != BL_HOST_CALL)
        return false;
    /* A wrapper's dispatch may do what cannot be undone, and only eager knows a host call's gradient. */
    if (has_wrappers(call) || call->is_differentiable) {
        call->cause->reason = BL_REASON_OPAQUE_OPERATOR;
        return false;
    }
    bl_cause why = *call->cause;
    if (!attempt(call, bl_trace_host_call)) {
        if (call->cause->reason == BL_REASON_REPLAY_MISMATCH)
            call->cause->reason = BL_REASON_OPAQUE_OPERATOR;
        return false;
    }
    recording->operation_count++;
    recording->hooks.note(recording->hooks.context, &why);
    return true;
}

/* Returns whether the call has reached a kernel from torch.library. */
static bool run_for_real(bl_recorded_call *call) {
    PyObject *drawn = bl_draws_find(call->recording->draws, ++call->recording->call_count);
    call->random_state = drawn != NULL ? Py_NewRef(drawn) : bl_random_state();
    PyObject *callable = bl_random_redrawing(call->callable, drawn);
    bool is_overridden = bl_is_overridden(call->name);
    if (callable != NULL && bl_overrides_fingerprint() != 0)
        call->result = bl_call_noting_python(callable, call->arguments, call->keywords, &is_overridden);
    else if (callable != NULL)
        call->result = PyObject_Call(callable, call->arguments, call->keywords);
    Py_XDECREF(callable);
    return is_overridden;
}

/* Whether the real call has done nothing but make its result. */
static bool has_left_no_trace(const bl_recorded_call *call) {
    for (size_t index = 0; index < call->operands.count; index++) {
        if (bl_may_have_written(call, &call->operands.items[index]))
            return false;
    }
    /* A checkpoint's hooks have counted what it saved. */
    return call->recording->recomputation.number == 0 &&
           call->cause->reason != BL_REASON_IRREVERSIBLE_OPERATOR && !bl_random_has_moved(call->random_state);
}

static bl_tensor_outcome record_operator(bl_recorded_call *call) {
    bl_tensor_recording *recording = call->recording;
    if (!gather_arguments(call) || (recording->is_deterministic && !bl_prepare_to_run_again(call)))
        return BL_TENSOR_REFUSED;
    bl_warning_watch watch;
    bl_warnings_watch(&watch, false);
    bool is_overridden = run_for_real(call);
    bool warned = bl_warnings_unwatch(&watch);
    if (call->result == NULL) {
        bl_blame(call->cause, BL_REASON_EXCEPTION, "%s", call->name);
    } else if (is_overridden) {
        bl_blame(call->cause, BL_REASON_IRREVERSIBLE_OPERATOR, "%s, with a kernel from torch.library",
                 call->name);
    } else if (record_effects(call, warned)) {
        recording->is_incomparable |= leaves_memory_unwritten(call);
        return BL_TENSOR_RECORDED;
    } else if (PyErr_Occurred()) {
        Py_CLEAR(call->result);
    } else if (recording->is_deterministic && !warned && has_left_no_trace(call)) {
        /* It runs again after the segment, on the results of the kernels. */
        Py_CLEAR(call->result);
        recording->call_count--;
        return BL_TENSOR_REFUSED;
    }
    for (size_t index = 0; index < call->operands.count; index++) {
        const bl_operand *operand = &call->operands.items[index];
        recording->is_incomparable |= moved_version(operand) || operand->record->is_inference ||
                                      call->treatment == BL_TREAT_STATISTICS || has_wrappers(call);
    }
    return BL_TENSOR_RAN_OUTSIDE;
}

static bool is_refused(bl_recorded_call *call) {
    static const struct {
        bl_treatment treatment;
        bl_reason reason;
    } refusals[] = {
        {BL_TREAT_BRANCH, BL_REASON_TENSOR_BRANCH},
        {BL_TREAT_NUMBER, BL_REASON_DATA_DEPENDENT},
        {BL_TREAT_ESCAPE, BL_REASON_TENSOR_ESCAPE},
        {BL_TREAT_OPAQUE, BL_REASON_OPAQUE_OPERATOR},
        {BL_TREAT_IRREVERSIBLE, BL_REASON_IRREVERSIBLE_OPERATOR},
    };
    for (size_t index = 0; index < BL_COUNT_OF(refusals); index++) {
        if (refusals[index].treatment == call->treatment)
            return !bl_blame(call->cause, refusals[index].reason, "%s", call->name);
    }
    return false;
}

/* `named` is the callable, or the descriptor that it is a method of. */
static bl_tensor_outcome record_call(bl_recorded_call *call, PyObject *named, PyObject **result) {
    call->treatment = bl_callable_treatment(named, call->name, sizeof call->name);
    /* With no argument, `type` is a query. */
    if (strcmp(call->name, "type") == 0 && bl_call_argument(call, 1, "dtype") == NULL)
        call->treatment = BL_TREAT_GUARDED;
    *result = call->treatment == BL_TREAT_NUMBER ? bl_read_counter(call) : NULL;
    if (*result != NULL)
        return BL_TENSOR_RECORDED;
    if (is_refused(call))
        return BL_TENSOR_REFUSED;
    bl_recording_sweep(call->recording);
    int32_t functions = bl_torch_disable_functions();
    bl_thread_state_read(&call->thread_state);
    bl_tensor_outcome outcome = bl_is_query(call->treatment) ? bl_record_query(call) : record_operator(call);
    bl_torch_restore_functions(functions);
    bl_free(call->operands.items);
    bl_free(call->varyings.items);
    bl_free(call->products.items);
    Py_XDECREF(call->random_state);
    bl_release_wrappers(call);
    *result = call->result;
    return outcome;
}

bl_tensor_outcome bl_tensors_call(bl_tensor_recording *recording, PyObject *callable, PyObject *arguments,
                                  PyObject *keywords, PyObject **result, bl_cause *cause) {
    bl_recorded_call call = {.recording = recording,
                             .callable = callable,
                             .arguments = arguments,
                             .keywords = keywords,
                             .cause = cause};
    return record_call(&call, callable, result);
}

bl_tensor_outcome bl_read_attribute(bl_tensor_recording *recording, PyObject *descriptor, PyObject *tensor,
                                    PyObject **result, bl_cause *cause) {
    bl_recorded_call call = {.recording = recording, .cause = cause};
    call.callable = PyObject_GetAttrString(descriptor, "__get__");
    call.arguments = call.callable != NULL ? PyTuple_Pack(1, tensor) : NULL;
    bl_tensor_outcome outcome = BL_TENSOR_REFUSED;
    if (call.arguments != NULL) {
        outcome = record_call(&call, descriptor, result);
    } else {
        bl_clear_own_error();
        bl_blame_memory(cause);
    }
    Py_XDECREF(call.callable);
    Py_XDECREF(call.arguments);
    return outcome;
}
