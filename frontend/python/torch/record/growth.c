#include "frontend/python/torch/record/growth.h"

#include "frontend/python/torch/record/exit.h"
#include "ir/graph/builder.h"
#include "ir/graph/views.h"

static bool has_dense_strides(bl_shapes *shapes, const bl_shape *shape, const bl_size *const *strides) {
    const bl_size *expected = bl_size_constant(shapes, 1);
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        if (shape->sizes[axis]->hint == 0 || !bl_shapes_prove(shapes, strides[axis], BL_EQUAL, expected))
            return false;
        expected = bl_size_multiply(shapes, expected, shape->sizes[axis]);
    }
    return true;
}

static bool is_whole_view(bl_shapes *shapes, const bl_tensor_spec *alias, const bl_tensor_spec *base) {
    const bl_tensor_layout *layout = &alias->layout;
    return (alias->link == BL_LINK_VIEW || alias->is_inference) && alias->type == base->type &&
           !alias->requires_grad && alias->is_inference == base->is_inference &&
           layout->dtype == base->layout.dtype &&
           bl_shape_same(shapes, &layout->shape, &base->layout.shape) &&
           has_dense_strides(shapes, &layout->shape, layout->access.strides);
}

/* The spec, or a view of all of it if the program keeps only that. */
static int find_result(bl_shapes *shapes, const bl_tensor_program *program, int spec) {
    int result = spec;
    for (int index = 0; index < program->spec_count; index++) {
        const bl_tensor_spec *other = &program->specs[index];
        if (other->kind != BL_SPEC_ALIAS || other->index != spec)
            continue;
        if (result != spec || !is_whole_view(shapes, other, &program->specs[spec]))
            return spec;
        result = index;
    }
    for (int index = 0; index < program->result_count; index++)
        if (program->results[index] == spec)
            return spec;
    return result;
}

/* Whether another tensor is made from the spec, or lies in the binding's memory. If not, the spec is a
 * result. */
static bool is_shared(const bl_tensor_program *program, int spec, int binding) {
    for (int index = 0; index < program->spec_count; index++) {
        const bl_tensor_spec *other = &program->specs[index];
        if (other->memory == binding || (other->kind == BL_SPEC_ALIAS && other->index == spec))
            return true;
    }
    for (int index = 0; index < program->binding_count; index++)
        if (program->bindings[index].replacement == spec)
            return true;
    return false;
}

/* The binding of the input that the spec's tensor extends, or -1. */
static int find_past(const bl_tensor_recording *recording, const bl_tensor_program *program, int number,
                     bl_graph_growth *growth) {
    bl_shapes *shapes = recording->shapes;
    const bl_tensor_spec *spec = &program->specs[number];
    const bl_node *joined = recording->trace.graph->outputs.items[spec->index];
    const bl_node *past = bl_find_growing_input(shapes, joined, growth);
    if (past == NULL || past->is_frozen || (PyObject *)spec->type != bl_torch.tensor_class ||
        spec->version != 0 || !bl_shape_same(shapes, &spec->layout.shape, &joined->shape) ||
        !has_dense_strides(shapes, &joined->shape, spec->layout.access.strides))
        return -1;
    for (int index = 0; index < program->binding_count; index++) {
        const bl_binding *binding = &program->bindings[index];
        const bl_input *input = recording->inputs.items[index];
        if (binding->slot != past->index)
            continue;
        bool is_plain = (PyObject *)Py_TYPE(input->object) == bl_torch.tensor_class &&
                        !input->requires_grad &&
                        input->keys == (spec->is_inference ? bl_torch.inference_keys : bl_torch.plain_keys);
        /* The check would have to bind a stride that is a symbol of its own. */
        for (int axis = 0; axis < input->shape.rank; axis++)
            is_plain &= !bl_has_own_stride_symbol(input, axis);
        bool is_only_read = !binding->is_written && binding->version_moves == 0 && binding->replacement < 0;
        return is_plain && is_only_read && binding->growth == NULL &&
                       !is_shared(program, find_result(shapes, program, number), index) &&
                       bl_shape_same(shapes, &input->shape, &growth->past_shape) &&
                       has_dense_strides(shapes, &input->shape, input->strides)
                   ? index
                   : -1;
    }
    return -1;
}

const bl_graph_growth *bl_plan_growths(bl_tensor_recording *recording, bl_tensor_program *program) {
    bl_graph *graph = recording->trace.graph;
    size_t most = (size_t)program->output_count;
    bl_graph_growth *found = bl_allocate_array(&recording->arena, NULL, most, sizeof *found);
    program->growths = bl_allocate_array(&program->arena, NULL, most, sizeof *program->growths);
    if (found == NULL || program->growths == NULL)
        return NULL;
    /* Outputs are numbered in the order of their specs. */
    for (int number = 0; number < program->spec_count; number++) {
        bl_tensor_spec *spec = &program->specs[number];
        if (spec->kind != BL_SPEC_ALLOCATE)
            continue;
        bl_graph_growth *next = &found[program->growth_count];
        int binding = find_past(recording, program, number, next);
        if (binding < 0) {
            spec->index -= program->growth_count;
            continue;
        }
        int64_t length = spec->layout.shape.sizes[next->axis]->hint;
        /* Decisions go by the hint, and none may count on there being no room. */
        next->capacity =
            bl_shapes_new_symbol(recording->shapes, 2 * length + 1, (bl_range){2, 2 * BL_LARGEST_EXTENT});
        if (next->capacity == NULL)
            return NULL;
        next->output = spec->index;
        next->past_input = program->bindings[binding].slot;
        next->room_input = graph->input_count++;
        spec->kind = BL_SPEC_GROW;
        spec->index = program->growth_count++;
        program->bindings[binding].growth = &program->growths[spec->index];
        program->growths[spec->index] =
            (bl_growth){.spec = number,
                        .binding = binding,
                        .result_spec = find_result(recording->shapes, program, number),
                        .output = next->output,
                        .slot = next->room_input,
                        .axis = next->axis,
                        .element_bytes = program->bindings[binding].element_bytes,
                        .added = length - next->past_shape.sizes[next->axis]->hint,
                        .capacity = next->capacity};
    }
    program->slot_count = graph->input_count;
    return found;
}
