/* Turns the tensors and floats that a segment fetches into inputs of its graph. */
#include "frontend/python/torch/record/recording.h"

static const char *name_of(const bl_tensor_recording *recording, bl_source_id source) {
    return recording->hooks.source_name(recording->hooks.context, source);
}

/* 0 and 1 stay constants, since they broadcast and decide contiguity. */
static const bl_size *describe_extent(bl_tensor_recording *recording, const bl_input *input, int key,
                                      int64_t value) {
    bool varies = recording->hooks.size_varies(recording->hooks.context, input->source, key, value);
    if (!varies || value < 2 || value > BL_LARGEST_EXTENT)
        return bl_size_constant(recording->shapes, value);
    return bl_shapes_new_symbol(recording->shapes, value, (bl_range){2, BL_LARGEST_EXTENT});
}

static bool describe_extents(bl_tensor_recording *recording, bl_input *input, const bl_tensor_impl *impl) {
    input->shape.rank = (int)bl_body(impl)->rank;
    for (int axis = 0; axis < bl_body(impl)->rank; axis++) {
        input->shape.sizes[axis] = describe_extent(recording, input, axis, bl_impl_sizes(impl)[axis]);
        if (input->shape.sizes[axis] == NULL)
            return false;
    }
    int order[BL_MAX_RANK];
    bl_order_axes(impl, order);
    for (int place = 0; place < bl_body(impl)->rank; place++) {
        int axis = order[place];
        int64_t stride = bl_impl_strides(impl)[axis];
        const bl_size *size = bl_dense_stride(recording->shapes, &input->shape, input->strides, stride);
        input->strides[axis] =
            size != NULL ? size : describe_extent(recording, input, BL_MAX_RANK + axis, stride);
        if (input->strides[axis] == NULL)
            return false;
    }
    return true;
}

static bool has_plain_metadata(const bl_tensor_impl *impl) {
    return (bl_body(impl)->traits & BL_TRAITS_CUSTOM) == 0 && impl->storage != NULL &&
           bl_body(impl)->rank <= BL_MAX_RANK;
}

static bl_traced_tensor *trace_input(bl_tensor_recording *recording, bl_input *input,
                                     const bl_tensor_impl *impl) {
    bl_dtype dtype;
    if (!bl_impl_is_plain(impl, &dtype)) {
        bl_traced_tensor bare = {.shape = input->shape,
                                 .layout.offset = bl_size_constant(recording->shapes, 0)};
        memcpy((void *)bare.layout.strides, (const void *)input->strides, sizeof input->strides);
        return bare.layout.offset != NULL ? bl_arena_copy(&recording->arena, &bare, sizeof bare) : NULL;
    }
    bl_traced_tensor *traced = bl_traced_input(&recording->trace, dtype, &input->shape, input->strides);
    if (traced == NULL)
        return NULL;
    int element_bytes = bl_dtype_table[dtype].bytes;
    input->storage = traced->storage;
    input->overlaps_itself = bl_impl_may_overlap_itself(impl);
    input->begin = bl_impl_data(impl, element_bytes);
    input->end = input->begin != NULL ? input->begin + bl_impl_span(impl) * element_bytes : NULL;
    return traced;
}

bl_record *bl_input_add(bl_tensor_recording *recording, PyObject *tensor, bl_source_id source,
                        bl_cause *cause) {
    const bl_tensor_impl *impl = bl_impl(tensor);
    if (bl_impl_device(impl) != BL_DEVICE_CPU && bl_impl_device(impl) != BL_DEVICE_META) {
        bl_blame(cause, BL_REASON_FOREIGN_DEVICE, "%s", name_of(recording, source));
        return NULL;
    }
    if (!has_plain_metadata(impl)) {
        bl_blame(cause, BL_REASON_OPAQUE_TENSOR, "%s", name_of(recording, source));
        return NULL;
    }
    bl_input *input = bl_arena_allocate(&recording->arena, sizeof *input);
    bl_record *record = bl_arena_allocate(&recording->arena, sizeof *record);
    if (input != NULL && record != NULL && bl_recording_prepare(recording) &&
        bl_recording_hold(recording, tensor)) {
        *input = (bl_input){.index = (int)recording->inputs.count,
                            .source = source,
                            .object = tensor,
                            .keys = bl_body(impl)->keys,
                            .traits = bl_body(impl)->traits,
                            .offset = bl_body(impl)->offset,
                            .version = bl_impl_version(impl),
                            .requires_grad = bl_torch.requires_grad(impl),
                            .is_inference = impl->version == NULL};
        *record = (bl_record){.input = input,
                              .memory = input,
                              .counter = &input->counter,
                              .type = Py_TYPE(tensor),
                              .requires_grad = input->requires_grad,
                              .is_inference = input->is_inference};
        if (describe_extents(recording, input, impl) && BL_APPEND(recording->inputs, input) &&
            (record->traced = trace_input(recording, input, impl)) != NULL &&
            bl_map_set(&recording->records, (uintptr_t)tensor, record))
            return record;
    }
    bl_blame_memory(cause);
    return NULL;
}

bl_input *bl_input_find(const bl_tensor_recording *recording, PyObject *tensor) {
    for (size_t index = 0; index < recording->inputs.count; index++) {
        if (recording->inputs.items[index]->object == tensor)
            return recording->inputs.items[index];
    }
    return NULL;
}

static bool overlap(const bl_input *left, const bl_input *right) {
    return left != right && left->begin < left->end && right->begin < right->end &&
           left->begin < right->end && right->begin < left->end;
}

bool bl_input_use(bl_tensor_recording *recording, bl_input *input, bl_cause *cause) {
    if (input->is_used)
        return true;
    if (input->storage == NULL || !bl_impl_has_memory(bl_impl(input->object), bl_input_element_bytes(input)))
        return bl_blame(cause, BL_REASON_OPAQUE_TENSOR, "%s", name_of(recording, input->source));
    for (size_t index = 0; index < recording->inputs.count; index++) {
        const bl_input *other = recording->inputs.items[index];
        if (overlap(input, other) && bl_input_is_written(other))
            return bl_blame(cause, BL_REASON_OVERLAPPING_INPUTS, "%s", name_of(recording, input->source));
    }
    if (recording->options.debug && input->begin != input->end) {
        input->saved_bytes =
            bl_arena_copy(&recording->arena, input->begin, (size_t)(input->end - input->begin));
        if (input->saved_bytes == NULL)
            return bl_blame_memory(cause);
    }
    input->is_used = true;
    return true;
}

bool bl_input_may_be_written(const bl_tensor_recording *recording, const bl_input *input, bl_cause *cause) {
    bool is_shared = input->overlaps_itself;
    for (size_t index = 0; !is_shared && index < recording->inputs.count; index++)
        is_shared = recording->inputs.items[index]->is_used && overlap(input, recording->inputs.items[index]);
    return !is_shared ||
           bl_blame(cause, BL_REASON_OVERLAPPING_INPUTS, "%s", name_of(recording, input->source));
}

bl_node *bl_input_real(bl_tensor_recording *recording, bl_source_id source, double value) {
    for (size_t index = 0; index < recording->reals.count; index++) {
        if (recording->reals.items[index].source == source)
            return recording->reals.items[index].node;
    }
    bl_node *node = bl_graph_input(recording->trace.graph, BL_FLOAT64, &(bl_shape){0});
    if (node == NULL || !BL_APPEND(recording->reals, (bl_real_input){source, node, node->index, value}))
        return NULL;
    return node;
}
