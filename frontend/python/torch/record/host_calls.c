#include "frontend/python/torch/record/host_calls.h"

#include "frontend/python/cpython/signals.h"
#include "frontend/python/torch/abi/symbolic.h"
#include "frontend/python/torch/run/pytree.h"
#include "frontend/python/torch/run/random.h"
#include "ir/graph/views.h"

enum { MOST_COPIED_BYTES = 32 << 10 };

static bool starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static bool names_a_write(const char *name) {
    if (!starts_with(name, "__"))
        return name[strlen(name) - 1] == '_';
    return strcmp(name, "__setitem__") == 0 || (starts_with(name, "__i") && strcmp(name, "__invert__") != 0);
}

/* A private operator, such as a fused optimizer, may write any of its arguments. */
static bool may_write_all(const char *name) {
    return name[0] == '_' && !starts_with(name, "__") && !starts_with(name, "_foreach_");
}

bool bl_is_named_as_written(const bl_recorded_call *call, const bl_tensor_operand *operand) {
    PyObject *tensor = operand->object;
    if (bl_tree_holds(bl_call_argument(call, PY_SSIZE_T_MAX, "out"), tensor))
        return true;
    if (call->treatment == BL_TREAT_STATISTICS)
        return tensor == bl_call_argument(call, 3, "running_mean") ||
               tensor == bl_call_argument(call, 4, "running_var");
    return names_a_write(call->name) && (may_write_all(call->name) || call->wrappers.count > 0 ||
                                         bl_tree_holds(bl_call_argument(call, 0, "input"), tensor));
}

/* It goes by the name as well, since an inference tensor has no version counter. */
bool bl_may_have_written(const bl_recorded_call *call, const bl_tensor_operand *operand) {
    PyObject *tensor = operand->object;
    if (bl_impl_version(bl_impl(tensor)) != operand->version || bl_is_named_as_written(call, operand))
        return true;
    /* Operators of torch.ops give their `out` tensors many names, and all hand them back. */
    return operand->record->is_inference && bl_tree_holds(call->keywords, tensor) &&
           bl_tree_holds(call->result, tensor);
}

static const bl_size *byte_count(bl_shapes *shapes, const bl_node *node) {
    return bl_size_multiply(shapes, bl_shape_element_count(shapes, &node->shape),
                            bl_size_constant(shapes, bl_dtype_table[node->dtype].bytes));
}

static bool describe_arguments(const bl_recorded_call *call, bl_host_step *step, bl_node **nodes) {
    bl_shapes *shapes = call->recording->shapes;
    for (size_t index = 0; index < call->operands.count; index++) {
        const bl_tensor_operand *operand = &call->operands.items[index];
        const bl_storage *storage = operand->record->traced->storage;
        size_t first = 0;
        while (call->operands.items[first].record->traced->storage != storage)
            first++;
        int number = first < index ? step->slots[first].buffer : step->buffer_count++;
        if (first == index) {
            nodes[number] = storage->contents;
            step->buffers[number] = (bl_host_buffer){byte_count(shapes, storage->contents), -1};
        }
        if (step->buffers[number].bytes == NULL || bl_dtype_is_conjugate(operand->layout.dtype))
            return false;
        if (step->buffers[number].copy < 0 && operand->is_target)
            step->buffers[number].copy = step->result_count++;
        step->slots[step->slot_count++] =
            (bl_host_argument){BL_HOST_TENSOR, (int)index, number, operand->layout, NULL};
    }
    for (size_t index = 0; index < call->varyings.count; index++) {
        const bl_varying_number *varying = &call->varyings.items[index];
        bl_host_argument *next = &step->slots[step->slot_count];
        *next = (bl_host_argument){.kind = varying->size ? BL_HOST_INTEGER : BL_HOST_REAL,
                                   .index = step->slot_count++,
                                   .size = varying->size};
        if (varying->size == NULL) {
            next->buffer = step->buffer_count++;
            nodes[next->buffer] = varying->node;
            step->buffers[next->buffer].copy = -1;
        }
    }
    return true;
}

typedef struct template_builder {
    const bl_recorded_call *call;
    bl_host_step *step;
} template_builder;

static PyObject *to_template(void *context, PyObject *leaf) {
    const template_builder *builder = context;
    const bl_recorded_call *call = builder->call;
    const bl_tensor_operand *operand = bl_call_operand(call, leaf);
    const bl_varying_number *varying = bl_call_varying(call, leaf);
    if (operand == NULL && varying == NULL)
        return Py_NewRef(leaf);
    size_t index = operand != NULL ? (size_t)(operand - call->operands.items)
                                   : call->operands.count + (size_t)(varying - call->varyings.items);
    return PyCapsule_New(&builder->step->slots[index], NULL, NULL);
}

static bool has_hints(const bl_shape *shape, const bl_tensor_impl *impl) {
    bool matches = shape->rank == bl_body(impl)->rank;
    for (int axis = 0; matches && axis < shape->rank; axis++)
        matches = shape->sizes[axis]->hint == bl_impl_sizes(impl)[axis];
    return matches;
}

/* Reads a shape from a sequence of ints, as factories take it. */
static bool shape_in(const bl_recorded_call *call, PyObject *sequence, bl_shape *shape) {
    if (sequence == NULL || (!PyTuple_Check(sequence) && !PyList_Check(sequence)) ||
        PySequence_Fast_GET_SIZE(sequence) > BL_MAX_RANK)
        return false;
    shape->rank = (int)PySequence_Fast_GET_SIZE(sequence);
    for (int axis = 0; axis < shape->rank; axis++) {
        PyObject *item = PySequence_Fast_GET_ITEM(sequence, axis);
        const bl_varying_number *varying = bl_call_varying(call, item);
        int overflow = !PyLong_CheckExact(item);
        int64_t value = overflow ? 0 : PyLong_AsLongLongAndOverflow(item, &overflow);
        shape->sizes[axis] =
            varying != NULL ? varying->size : bl_size_constant(call->recording->shapes, value);
        if (overflow || shape->sizes[axis] == NULL)
            return false;
    }
    return true;
}

static bool has_symbolic_sizes(const bl_recorded_call *call) {
    for (size_t index = 0; index < call->varyings.count; index++) {
        if (call->varyings.items[index].size != NULL && call->treatment != BL_TREAT_LITERAL)
            return true;
    }
    for (size_t index = 0; index < call->operands.count; index++) {
        const bl_shape *shape = &call->operands.items[index].layout.shape;
        for (int axis = 0; axis < shape->rank; axis++) {
            if (!bl_size_is_constant(bl_size_simplify(call->recording->shapes, shape->sizes[axis])))
                return true;
        }
    }
    return false;
}

/* The shape of the probabilities, with the count of samples in place of their last axis. */
static bool samples_shape(const bl_recorded_call *call, const bl_tensor_impl *impl, bl_shape *shape) {
    const bl_varying_number *count = bl_call_varying(call, bl_call_argument(call, 1, "num_samples"));
    *shape = call->operands.items[0].layout.shape;
    const bl_size *size = count != NULL ? count->size
                                        : bl_size_constant(call->recording->shapes,
                                                           bl_impl_sizes(impl)[bl_body(impl)->rank - 1]);
    shape->sizes[shape->rank - 1] = size;
    return size != NULL;
}

/* Under symbolic sizes, a result must have a shape that the call was given. Every run tests that. */
static bool expect_shape(const bl_recorded_call *call, const bl_tensor_impl *impl, bl_shape *shape) {
    if (bl_body(impl)->rank == 0 || !has_symbolic_sizes(call)) {
        shape->rank = (int)bl_body(impl)->rank;
        for (int axis = 0; axis < shape->rank; axis++)
            shape->sizes[axis] = bl_size_constant(call->recording->shapes, bl_impl_sizes(impl)[axis]);
        return bl_shapes_error(call->recording->shapes)->status == BL_OK;
    }
    if (call->operands.count == 0) {
        Py_ssize_t count = PyTuple_GET_SIZE(call->arguments);
        PyObject *places[] = {call->arguments,
                              count > 0 ? PyTuple_GET_ITEM(call->arguments, count - 1) : NULL,
                              bl_call_argument(call, count, "size")};
        for (size_t index = 0; index < BL_COUNT_OF(places); index++) {
            if (shape_in(call, places[index], shape) && has_hints(shape, impl))
                return true;
        }
        return false;
    }
    if (call->treatment == BL_TREAT_MULTINOMIAL && call->operands.count == 1)
        return samples_shape(call, impl, shape) && has_hints(shape, impl);
    /* A varying int may be what sets a size, and match the operand's by chance. */
    for (size_t index = 0; index < call->varyings.count; index++) {
        if (call->varyings.items[index].size != NULL)
            return false;
    }
    *shape = call->operands.items[0].layout.shape;
    return has_hints(shape, impl);
}

static bl_traced_tensor *trace_output(const bl_recorded_call *call, bl_node *host, int result,
                                      PyObject *tensor) {
    bl_tensor_trace *trace = &call->recording->trace;
    bl_shapes *shapes = call->recording->shapes;
    const bl_tensor_impl *impl = bl_impl(tensor);
    bl_shape shape;
    bl_dtype dtype;
    if (!bl_impl_is_plain(impl, &dtype) || bl_dtype_is_conjugate(dtype) || bl_body(impl)->offset != 0 ||
        bl_impl_span(impl) != bl_body(impl)->element_count || bl_impl_may_overlap_itself(impl) ||
        !expect_shape(call, impl, &shape))
        return NULL;
    bl_access layout = {.offset = bl_size_constant(shapes, 0)};
    int order[BL_MAX_RANK];
    bl_order_axes(impl, order);
    for (int place = 0; place < shape.rank; place++) {
        int64_t stride = bl_impl_strides(impl)[order[place]];
        const bl_size *size = bl_dense_stride(shapes, &shape, layout.strides, stride);
        layout.strides[order[place]] = size != NULL ? size : bl_size_constant(shapes, stride);
    }
    bl_shape flat = bl_storage_shape(shapes, dtype, bl_shape_element_count(shapes, &shape));
    if (bl_shapes_error(shapes)->status != BL_OK)
        return NULL;
    return bl_traced_over_as(
        trace, dtype, bl_graph_host_result(trace->graph, host, result, bl_dtype_of_parts(dtype), &flat),
        &shape, &layout);
}

static bool trace_writes(const bl_recorded_call *call, const bl_host_step *step, bl_node *host) {
    bl_tensor_trace *trace = &call->recording->trace;
    for (size_t index = 0; index < call->operands.count; index++) {
        const bl_tensor_operand *operand = &call->operands.items[index];
        if (!operand->is_target)
            continue;
        bl_traced_tensor *target = operand->record->traced;
        int result = step->buffers[step->slots[index].buffer].copy;
        bl_node *copy =
            bl_graph_host_result(trace->graph, host, result, target->dtype, &operand->contents->shape);
        bl_node *value = bl_graph_view(trace->graph, copy, &target->shape, &target->layout);
        if (value == NULL || bl_traced_write(trace, target, value) != BL_OK)
            return false;
    }
    return true;
}

static bool trace_step(bl_recorded_call *call, bl_host_step *step, bl_node **nodes) {
    bl_tensor_recording *recording = call->recording;
    if (!describe_arguments(call, step, nodes))
        return false;
    bl_node *host = bl_graph_host(recording->trace.graph, (int)recording->host_steps.count - 1, nodes,
                                  step->buffer_count);
    if (host == NULL || !trace_writes(call, step, host))
        return false;
    for (size_t index = 0; index < call->outputs.count; index++) {
        bl_call_output *output = &call->outputs.items[index];
        bl_host_output *expected = &step->outputs[step->output_count++];
        const bl_tensor_operand *operand = bl_call_operand(call, output->object);
        expected->result = operand != NULL ? -1 : step->result_count++;
        if (operand == NULL &&
            (output->traced = trace_output(call, host, expected->result, output->object)) == NULL)
            return false;
        expected->layout = operand != NULL ? operand->layout : bl_layout_of(output->traced);
    }
    template_builder builder = {call, step};
    step->arguments = bl_map_leaves(call->arguments, to_template, &builder);
    if (step->arguments != NULL && call->keywords != NULL)
        step->keywords = bl_map_leaves(call->keywords, to_template, &builder);
    bool is_complete = !PyErr_Occurred();
    bl_clear_own_error();
    return is_complete;
}

static bool add_step(bl_recorded_call *call, bool is_random, bool is_mask) {
    bl_host_step *step = bl_allocate(sizeof *step);
    if (step == NULL || !BL_APPEND(call->recording->host_steps, step)) {
        bl_free(step);
        return false;
    }
    size_t count = call->operands.count + call->varyings.count + 1;
    step->callable = Py_NewRef(call->callable);
    step->thread_state = call->thread_state;
    step->call_number = call->recording->call_count;
    step->is_random = is_random;
    step->is_mask = is_mask;
    step->recorded_state = is_random ? Py_XNewRef(call->random_state) : NULL;
    size_t index = call->recording->host_steps.count - 1;
    bl_host_step *earlier = index > 0 ? call->recording->host_steps.items[index - 1] : NULL;
    if (earlier != NULL && earlier->call_number == step->call_number)
        earlier->next_of_call = step;
    step->buffers = bl_allocate(count * sizeof *step->buffers);
    step->slots = bl_allocate(count * sizeof *step->slots);
    step->outputs = bl_allocate((call->outputs.count + 1) * sizeof *step->outputs);
    bl_node **nodes = (bl_node **)bl_allocate(count * sizeof *nodes);
    bool is_traced = step->buffers != NULL && step->slots != NULL && step->outputs != NULL && nodes != NULL &&
                     trace_step(call, step, nodes);
    bl_free((void *)nodes);
    return is_traced;
}

/* A host call writes a copy of the whole storage, so that a later failure can undo it. That may cost no more
 * than the split which would write in place, unless the call fills the storage anyway. */
static bool can_afford_copy(const bl_recorded_call *call, const bl_tensor_operand *target, bool is_filled) {
    bl_shapes *shapes = call->recording->shapes;
    const bl_size *count = bl_shape_element_count(shapes, &target->layout.shape);
    const bl_size *bytes = byte_count(shapes, target->contents),
                  *limit = bl_size_constant(shapes, MOST_COPIED_BYTES);
    if (count == NULL || bytes == NULL || limit == NULL)
        return false;
    return (is_filled && bl_shapes_decide(shapes, count, BL_EQUAL,
                                          bl_shape_element_count(shapes, &target->contents->shape))) ||
           bl_shapes_decide(shapes, bytes, BL_LESS_EQUAL, limit);
}

bool bl_trace_host_call(bl_recorded_call *call) {
    bool fills_targets = call->cause->reason == BL_REASON_RANDOM_OPERATOR;
    /* The replay may have stopped before it reached a random operator. */
    bool is_random = fills_targets || bl_random_has_moved(call->random_state);
    /* On failure, the detail still names the operator that had no native form. */
    call->cause->reason = BL_REASON_OPAQUE_OPERATOR;
    if (call->treatment == BL_TREAT_STRIDED)
        return false;
    for (size_t index = 0; index < call->operands.count; index++) {
        bl_tensor_operand *operand = &call->operands.items[index];
        operand->is_target = bl_may_have_written(call, operand);
        if (!operand->is_target)
            continue;
        /* All of a target is stored back, which would undo another thread's write to what the call leaves
         * alone. */
        bool may_lose_writes =
            operand->record->memory != NULL && !fills_targets && call->treatment != BL_TREAT_STATISTICS;
        if (may_lose_writes || bl_impl_may_overlap_itself(bl_impl(operand->object)) ||
            !can_afford_copy(call, operand, fills_targets))
            return false;
    }
    return add_step(call, is_random, false);
}

bool bl_trace_host_fill(const bl_recorded_call *outer, PyObject *function, PyObject *arguments,
                        bl_traced_tensor *target) {
    PyObject *proxy = PyTuple_GET_ITEM(arguments, 0);
    bl_record record = {.traced = target};
    bl_tensor_operand operand = {.object = proxy,
                                 .record = &record,
                                 .layout = bl_layout_of(target),
                                 .contents = target->storage->contents,
                                 .is_target = true};
    enum { MOST_SIZES = 2 };
    bl_varying_number sizes[MOST_SIZES];
    size_t size_count = 0;
    for (Py_ssize_t index = 1; index < PyTuple_GET_SIZE(arguments) && size_count < MOST_SIZES; index++) {
        PyObject *argument = PyTuple_GET_ITEM(arguments, index);
        bl_aten_value value;
        if ((PyObject *)Py_TYPE(argument) != bl_torch.symbolic_int_class)
            continue;
        if (!bl_symbolic_unwrap(outer->recording->trace.graph, argument, &value))
            return false;
        sizes[size_count++] = (bl_varying_number){.object = argument, .size = value.integer};
    }
    bl_call_output output = {.object = proxy};
    bl_recorded_call call = {.recording = outer->recording,
                             .callable = function,
                             .arguments = arguments,
                             .thread_state = outer->thread_state,
                             .random_state = outer->random_state,
                             .operands = {&operand, 1, 1},
                             .varyings = {sizes, size_count, size_count},
                             .outputs = {&output, 1, 1}};
    return add_step(&call, true, true);
}
