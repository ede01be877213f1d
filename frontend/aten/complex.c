/* Making and viewing complex tensors, and reading and writing their parts. */
#include "frontend/aten/complex.h"

#include "frontend/aten/layout.h"

bool bl_is_complex_value(const bl_aten_value *value) {
    for (int index = 0; value->kind == BL_ATEN_LIST && index < value->list.count; index++)
        if (bl_is_complex_value(&value->list.items[index]))
            return true;
    return value->kind == BL_ATEN_COMPLEX ||
           (value->kind == BL_ATEN_DTYPE && bl_dtype_is_complex(value->dtype)) ||
           (value->kind == BL_ATEN_TENSOR && bl_dtype_is_complex(value->tensor->dtype));
}

/* The memory of one part. That of a conjugate's imaginary part holds its negation. */
static bl_traced_tensor *view_of_part(bl_lowering *call, bl_traced_tensor *tensor, int part) {
    bl_access layout = bl_layout_of_part(call->shapes, tensor, part);
    return bl_traced_view_as(call->trace, tensor, bl_dtype_of_parts(tensor->dtype), &tensor->shape, &layout);
}

static bl_aten_value real_value(bl_lowering *call, double number) {
    return (bl_aten_value){.kind = BL_ATEN_REAL,
                           .real = {number, bl_graph_real(call->graph, BL_FLOAT64, number), NULL}};
}

static bl_traced_tensor *part_of_tensor(bl_lowering *call, bl_traced_tensor *tensor, int part) {
    bool is_complex = bl_dtype_is_complex(tensor->dtype);
    bl_traced_tensor *view = is_complex ? view_of_part(call, tensor, part) : tensor;
    if (part == BL_REAL_PART || (is_complex && !bl_dtype_is_conjugate(tensor->dtype)))
        return view;
    bl_node *value =
        is_complex ? negate(call, read_tensor(call, view)) : filled(call, tensor->dtype, &tensor->shape, 0);
    return bl_traced_new(call->trace, value, bl_layout_preserved(call, tensor).strides);
}

bl_aten_value bl_part_of(bl_lowering *call, bl_aten_value value, int part) {
    if (value.kind == BL_ATEN_TENSOR)
        return tensor_value(part_of_tensor(call, value.tensor, part));
    if (value.kind == BL_ATEN_COMPLEX)
        return real_value(call, value.parts[part]);
    if (is_number(&value) && part == BL_IMAGINARY_PART)
        return real_value(call, 0);
    if (value.kind == BL_ATEN_DTYPE)
        value.dtype = bl_dtype_of_parts(value.dtype);
    if (value.kind != BL_ATEN_LIST)
        return value;
    bl_aten_value *items = bl_scratch(call, (size_t)value.list.count, sizeof *items);
    for (int index = 0; items != NULL && index < value.list.count; index++)
        items[index] = bl_part_of(call, value.list.items[index], part);
    return (bl_aten_value){.kind = items != NULL ? BL_ATEN_LIST : BL_ATEN_NONE,
                           .list = {items, value.list.count}};
}

bl_complex bl_complex_operand(bl_lowering *call, const bl_aten_value *value, bl_dtype dtype) {
    if (!bl_is_complex_value(value))
        return (bl_complex){bl_operand(call, value, dtype), bl_graph_real(call->graph, dtype, 0)};
    bl_aten_value real = bl_part_of(call, *value, BL_REAL_PART),
                  imaginary = bl_part_of(call, *value, BL_IMAGINARY_PART);
    return (bl_complex){bl_operand(call, &real, dtype), bl_operand(call, &imaginary, dtype)};
}

/* A later read of a part finds the value that was written, so a chain of operators never interleaves. */
static bl_node *interleave(bl_lowering *call, bl_node *contents, const bl_traced_tensor *tensor,
                           bl_complex value) {
    bl_node *parts[] = {broadcast(call, value.real, &tensor->shape),
                        broadcast(call, value.imaginary, &tensor->shape)};
    for (int part = BL_REAL_PART; part <= BL_IMAGINARY_PART; part++) {
        bl_access layout = bl_layout_of_part(call->shapes, tensor, part);
        contents = bl_graph_update(call->graph, contents, parts[part], &layout);
    }
    return contents;
}

void bl_output_complex(bl_lowering *call, bl_complex value, const bl_access *layout) {
    if (dtype_of(value.real) != BL_FLOAT32 && dtype_of(value.real) != BL_FLOAT64)
        bl_decline(call, "its parts are in half precision");
    if (bl_has_failed(call) || value.real == NULL)
        return;
    bl_dtype dtype = bl_dtype_with_parts(value.real->dtype);
    bl_traced_tensor form = {.shape = value.real->shape, .layout = *layout};
    bl_shape flat = bl_storage_shape(call->shapes, dtype, element_count(call, &form.shape));
    bl_node *contents =
        interleave(call, bl_graph_undefined(call->graph, value.real->dtype, &flat), &form, value);
    bl_output_tensor(call, bl_traced_over_as(call->trace, dtype, contents, &form.shape, layout));
}

void bl_write_complex(bl_lowering *call, bl_traced_tensor *target, bl_traced_tensor *source) {
    bl_aten_value argument = tensor_value(source);
    bl_complex value = bl_complex_operand(call, &argument, bl_dtype_of_parts(target->dtype));
    if (bl_dtype_is_conjugate(target->dtype))
        value.imaginary = negate(call, value.imaginary);
    if (!bl_dtype_is_complex(source->dtype) ||
        bl_traced_write(call->trace, view_of_part(call, target, BL_REAL_PART), value.real) != BL_OK ||
        bl_traced_write(call->trace, view_of_part(call, target, BL_IMAGINARY_PART), value.imaginary) != BL_OK)
        bl_decline(call, "its write could not be built");
}

static void view_as_real(bl_lowering *call) {
    bl_traced_tensor *self = tensor_at(call, "self");
    bl_shape shape = self->shape;
    bl_access layout = bl_layout_of_part(call->shapes, self, BL_REAL_PART);
    bl_insert_axis(call, &shape, &layout, shape.rank, constant_size(call, 2), constant_size(call, 1));
    bl_output_tensor(call,
                     bl_traced_view_as(call->trace, self, bl_dtype_of_parts(self->dtype), &shape, &layout));
}

static const bl_size *halved(bl_lowering *call, const bl_size *size) {
    const bl_size *half = floor_quotient(call, size, constant_size(call, 2));
    expect(call, same_size(call, plus(call, half, half), size));
    return half;
}

static void view_as_complex(bl_lowering *call) {
    bl_traced_tensor *self = tensor_at(call, "self");
    bl_shape shape = self->shape;
    if (!expect(call, shape.rank > 0 && !is_half(self->dtype) &&
                          size_is(call, shape.sizes[shape.rank - 1], 2) &&
                          size_is(call, self->layout.strides[shape.rank - 1], 1)))
        return;
    shape.rank--;
    bl_access layout = {.offset = halved(call, self->layout.offset)};
    for (int axis = 0; axis < shape.rank; axis++)
        layout.strides[axis] = halved(call, self->layout.strides[axis]);
    bl_output_tensor(call,
                     bl_traced_view_as(call->trace, self, bl_dtype_with_parts(self->dtype), &shape, &layout));
}

static void conjugate_view(bl_lowering *call) {
    bl_traced_tensor *self = tensor_at(call, "self");
    if (expect(call, bl_dtype_is_complex(self->dtype)))
        bl_output_tensor(call, bl_traced_view_as(call->trace, self, bl_dtype_conjugated(self->dtype),
                                                 &self->shape, &self->layout));
}

enum { CARTESIAN, POLAR };

static void from_coordinates(bl_lowering *call) {
    bl_traced_tensor operands[] = {*positional_tensor(call, 0), *positional_tensor(call, 1)};
    bl_shape shape = operands[0].shape;
    bl_broadcast_shape(call, &shape, &operands[1].shape);
    bl_node *first = read_tensor(call, positional_tensor(call, 0));
    bl_node *second = read_tensor(call, positional_tensor(call, 1));
    bl_complex value = {first, second};
    if (call->rule->variant == POLAR)
        value = (bl_complex){multiply(call, first, unary(call, BL_OP_COS, second)),
                             multiply(call, first, unary(call, BL_OP_SIN, second))};
    value.real = broadcast(call, value.real, &shape);
    bl_access layout = bl_layout_iterated(call, &shape, operands, 2);
    bl_output_complex(call, value, &layout);
}

const bl_aten_rule bl_complex_rules[] = {
    BL_RULE("view_as_real", "Tensor self", view_as_real, .flags = BL_RULE_COMPLEX),
    BL_RULE("view_as_complex", "Tensor self", view_as_complex),
    BL_RULE("_conj", "Tensor self", conjugate_view, .flags = BL_RULE_COMPLEX),
    BL_RULE("complex", "Tensor real, Tensor imag", from_coordinates, .variant = CARTESIAN),
    BL_RULE("polar", "Tensor abs, Tensor angle", from_coordinates, .variant = POLAR),
    {0},
};
