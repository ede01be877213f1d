/* From an operation to its row, and the rows of arithmetic and shapes. */
#include "frontend/c/operators.h"

#include <string.h>

#include "frontend/c/operator_rows.h"
#include "ir/graph/builder.h"
#include "ir/graph/views.h"

static bl_status lower_where(call *self) {
    if (tensor_at(self, 0)->dtype != BL_BOOL)
        return REFUSE(self, "the condition is %s, not bool", bl_dtype_table[tensor_at(self, 0)->dtype].text);
    return lower_recipe(self);
}

static bl_status lower_full(call *self) {
    bl_aten_value number = self->arguments[0], dtype = self->arguments[1], shape = self->arguments[2];
    for (int axis = 0; axis < shape.list.count; axis++)
        if (self->items[axis].integer->value < 0)
            return REFUSE(self, "axis %d has a negative size", axis);
    return LOWER(self, shape, number, dtype, none, none, none);
}

static bl_status lower_arange(call *self) {
    if (self->arguments[0].kind != BL_ATEN_INTEGER || self->arguments[0].integer->hint < 0)
        return REFUSE(self, "the count is not an integer of at least 0");
    return lower_recipe(self);
}

static bl_status lower_cast(call *self) {
    bl_node *value = bl_traced_read(&self->recording->trace, tensor_at(self, 0));
    return give(self, bl_graph_cast(self->graph, value, self->arguments[1].dtype));
}

static bl_status lower_layer_norm(call *self) {
    const bl_shape *shape = &tensor_at(self, 0)->shape;
    if (shape->rank == 0)
        return REFUSE(self, "a tensor of rank 0 has no last axis");
    bl_aten_value last = {BL_ATEN_INTEGER, .integer = shape->sizes[shape->rank - 1]};
    return LOWER(self, self->arguments[0], list(&last, 1), none, none, self->arguments[1]);
}

/* aten's products take one batch axis, and the graph's takes any number. Halves multiply as float32. */
static bl_status lower_matmul(call *self) {
    const bl_shape *shapes[] = {&tensor_at(self, 0)->shape, &tensor_at(self, 1)->shape};
    if (shapes[0]->rank < 2 || shapes[1]->rank < 2)
        return REFUSE(self, "the ranks are %d and %d, and must be at least 2", shapes[0]->rank,
                      shapes[1]->rank);
    int longer = shapes[1]->rank > shapes[0]->rank;
    bl_shape batch = *shapes[longer];
    const bl_shape *other = shapes[1 - longer];
    for (int axis = 0; axis < other->rank - 2; axis++)
        if (batch.sizes[batch.rank - other->rank + axis]->hint == 1)
            batch.sizes[batch.rank - other->rank + axis] = other->sizes[axis];
    bl_dtype dtype = tensor_at(self, 0)->dtype;
    bl_node *operands[2];
    for (int side = 0; side < 2; side++) {
        for (int back = 1; back <= 2; back++)
            batch.sizes[batch.rank - back] = shapes[side]->sizes[shapes[side]->rank - back];
        bl_node *value = bl_traced_read(&self->recording->trace, tensor_at(self, side));
        value = bl_graph_cast(self->graph, value, dtype == BL_FLOAT64 ? dtype : BL_FLOAT32);
        operands[side] = bl_graph_broadcast(self->graph, value, &batch);
    }
    return give(self,
                bl_graph_cast(self->graph, bl_graph_matmul(self->graph, operands[0], operands[1]), dtype));
}

static bl_status lower_convolve(call *self) {
    int rank = tensor_at(self, 0)->shape.rank;
    if (rank < 3 || rank > 2 + BL_MAX_SPATIAL_RANK || tensor_at(self, 1)->shape.rank != rank)
        return REFUSE(self, "the ranks are %d and %d, and must both be 3, 4 or 5", rank,
                      tensor_at(self, 1)->shape.rank);
    const int64_t *attributes = self->operation->attributes;
    int64_t stride = attributes[0], padding = attributes[1], groups = attributes[2];
    if (stride < 1 || padding < 0 || groups < 1)
        return REFUSE(self, "the stride and groups must be positive, and the padding not negative");
    if (stride > INT32_MAX || padding > INT32_MAX)
        return REFUSE(self, "the stride is %lld and the padding %lld, and neither may pass %d",
                      (long long)stride, (long long)padding, INT32_MAX);
    int64_t channels = tensor_at(self, 0)->shape.sizes[1]->hint,
            depth = tensor_at(self, 1)->shape.sizes[1]->hint;
    if (channels % groups != 0 || channels / groups != depth)
        return REFUSE(self, "%lld channels are not %lld groups of %lld", (long long)channels,
                      (long long)groups, (long long)depth);
    bl_aten_value strides[BL_MAX_SPATIAL_RANK], paddings[BL_MAX_SPATIAL_RANK];
    bl_aten_value dilations[BL_MAX_SPATIAL_RANK], output_paddings[BL_MAX_SPATIAL_RANK];
    for (int axis = 0; axis < BL_MAX_SPATIAL_RANK; axis++) {
        strides[axis] = integer(self, stride);
        paddings[axis] = integer(self, padding);
        dilations[axis] = integer(self, 1);
        output_paddings[axis] = integer(self, 0);
    }
    bl_aten_value image = self->arguments[0], filters = self->arguments[1], bias = none;
    bl_aten_value is_transposed = {BL_ATEN_BOOL, .boolean = false};
    return LOWER(self, image, filters, bias, list(strides, rank - 2), list(paddings, rank - 2),
                 list(dilations, rank - 2), is_transposed, list(output_paddings, rank - 2),
                 integer(self, groups));
}

static bool is_row_major(const call *self, const bl_traced_tensor *tensor) {
    bl_access dense = bl_access_dense(self->shapes, &tensor->shape);
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        if (!bl_shapes_prove(self->shapes, tensor->layout.strides[axis], BL_EQUAL, dense.strides[axis]) &&
            !bl_shapes_decide(self->shapes, tensor->shape.sizes[axis], BL_EQUAL,
                              bl_size_constant(self->shapes, 1)) &&
            !bl_shapes_decide(self->shapes, tensor->layout.strides[axis], BL_EQUAL, dense.strides[axis]))
            return false;
    return true;
}

static bl_status lower_reshape(call *self) {
    bl_traced_tensor *source = tensor_at(self, 0);
    bl_shape shape = {.rank = self->arguments[1].list.count};
    int inferred = -1;
    for (int axis = 0; axis < shape.rank; axis++) {
        int64_t size = self->operation->attributes[axis];
        shape.sizes[axis] = bl_size_constant(self->shapes, size < 0 ? 1 : size);
        if (size == BL_KEEP_SIZE && axis < source->shape.rank)
            shape.sizes[axis] = source->shape.sizes[axis];
        else if (size == BL_INFER_SIZE && inferred < 0)
            inferred = axis;
        else if (size < 0)
            return REFUSE(self, "axis %d cannot have size %lld", axis, (long long)size);
    }
    if (inferred >= 0)
        shape.sizes[inferred] =
            bl_size_floor_divide(self->shapes, bl_shape_element_count(self->shapes, &source->shape),
                                 bl_shape_element_count(self->shapes, &shape));
    bl_node *value = bl_graph_reshape(self->graph, bl_traced_read(&self->recording->trace, source), &shape);
    if (value == NULL || !is_row_major(self, source))
        return give(self, value);
    bl_access layout = bl_access_dense(self->shapes, &shape);
    layout.offset = source->layout.offset;
    self->result = (bl_aten_value){
        BL_ATEN_TENSOR, .tensor = bl_traced_view(&self->recording->trace, source, &shape, &layout)};
    return bl_c_recording_status(self->recording, &self->error);
}

static bl_status lower_slice(call *self) {
    enum { SLICED_AXIS, START, STOP, STEP };
    return self->operation->attributes[STEP] > 0 ? lower_recipe(self)
                                                 : REFUSE(self, "the step is not positive");
}

static bl_status lower_concatenate(call *self) {
    if (tensor_at(self, 0)->shape.rank != tensor_at(self, 1)->shape.rank)
        return REFUSE(self, "the ranks are %d and %d", tensor_at(self, 0)->shape.rank,
                      tensor_at(self, 1)->shape.rank);
    return LOWER(self, list(self->arguments, 2), self->arguments[2]);
}

/* The graph's values never change, so a source that overlaps the destination needs no care. */
bl_status bl_write_last_operand(call *self, bl_traced_tensor *destination) {
    bl_node *value;
    bl_handle *source = self->operation->operands[self->operation->operand_count - 1];
    BL_TRY(bl_c_recording_read(self->recording, source, &value, &self->error));
    if (bl_traced_overlaps_itself(self->shapes, destination))
        return REFUSE(self, "elements of the destination may share memory");
    value = bl_graph_cast(self->graph, value, destination->dtype);
    bl_traced_write(&self->recording->trace, destination,
                    bl_graph_broadcast(self->graph, value, &destination->shape));
    return bl_c_recording_status(self->recording, &self->error);
}

static bl_status lower_assign(call *self) {
    return bl_write_last_operand(self, tensor_at(self, 0));
}

#define ROW(name, ...) {#name, __VA_ARGS__, NULL},
static const row rows[] = {
    {"where", "where", TAKES(TENSOR, OPERAND, OPERAND), 0, lower_where},
    {"full", "full", TAKES(NUMBER, DTYPE, SHAPE), 0, lower_full},
    {"arange", "arange", TAKES(NUMBER, NONE, NONE, NONE, NONE), 0, lower_arange},
    {"cast", NULL, TAKES(TENSOR, DTYPE), 0, lower_cast},
    {"layer_norm", "native_layer_norm", TAKES(TENSOR, NUMBER), ONLY_FLOATS, lower_layer_norm},
    {"matmul", NULL, TAKES(TENSOR, TENSOR), ONLY_FLOATS | ONE_DTYPE, lower_matmul},
    {"convolve", "convolution", TAKES(TENSOR, TENSOR, INTEGER, INTEGER, INTEGER), ONLY_FLOATS | ONE_DTYPE,
     lower_convolve},
    {"reshape", NULL, TAKES(TENSOR, SHAPE), 0, lower_reshape},
    {"transpose", "transpose", TAKES(TENSOR, AXIS, AXIS), 0, NULL},
    {"slice", "slice", TAKES(TENSOR, AXIS, INTEGER, INTEGER, INTEGER), 0, lower_slice},
    {"concatenate", "cat", TAKES(TENSOR, TENSOR, AXIS), 0, lower_concatenate},
    {"assign", NULL, TAKES(TENSOR, OPERAND), ONE_DTYPE | WRITES, lower_assign},
    BL_UNARY_OPERATORS(ROW) BL_BINARY_OPERATORS(ROW) BL_AXIS_OPERATORS(ROW){0}};

static bool is_operand(argument_kind kind) {
    return kind == TENSOR || kind == NUMBER || kind == OPERAND;
}

static bool is_attribute(argument_kind kind) {
    return kind == AXIS || kind == AXIS_LIST || kind == FLAG || kind == INTEGER || kind == DTYPE;
}

static bl_status take_operand(call *self, argument_kind kind, int index, bl_aten_value *value) {
    BL_TRY(bl_c_recording_value(self->recording, self->operation->operands[index], value, &self->error));
    bool is_tensor = value->kind == BL_ATEN_TENSOR;
    if (kind != OPERAND && is_tensor != (kind == TENSOR))
        return REFUSE(self, "operand %d must be a %s", index, is_tensor ? "number" : "tensor");
    if (!is_tensor)
        return BL_OK;
    bl_dtype dtype = value->tensor->dtype;
    unsigned flags = self->row->flags;
    if (((flags & ONLY_FLOATS) && !bl_dtype_is_float(dtype)) || ((flags & NO_BOOLS) && dtype == BL_BOOL))
        return REFUSE(self, "operand %d cannot be %s", index, bl_dtype_table[dtype].text);
    return flags & ONE_DTYPE ? require_one_dtype(self, tensor_at(self, 0), value->tensor) : BL_OK;
}

static bl_status take_attribute(call *self, argument_kind kind, int64_t attribute, bl_aten_value *value) {
    *value = integer(self, attribute);
    if (kind == DTYPE) {
        bl_data_type type = {(uint8_t)(attribute / BL_DTYPE_CODE_SCALE), (uint8_t)attribute, 1};
        value->kind = BL_ATEN_DTYPE;
        return attribute >= 0 && bl_dtype_from_public(type, &value->dtype)
                   ? BL_OK
                   : REFUSE(self, "the dtype is unknown");
    }
    if (kind == FLAG)
        *value = (bl_aten_value){BL_ATEN_BOOL, .boolean = attribute != 0};
    if (kind == INTEGER || kind == FLAG)
        return BL_OK;
    const bl_shape *shape = &tensor_at(self, 0)->shape;
    if (attribute < -shape->rank || attribute >= shape->rank)
        return REFUSE(self, "rank %d has no axis %lld", shape->rank, (long long)attribute);
    const bl_size *size = shape->sizes[attribute < 0 ? attribute + shape->rank : attribute];
    if ((self->row->flags & NOT_EMPTY) &&
        bl_shapes_decide(self->shapes, size, BL_EQUAL, bl_size_constant(self->shapes, 0)))
        return REFUSE(self, "axis %lld is empty", (long long)attribute);
    if (kind == AXIS_LIST) {
        self->items[0] = *value;
        *value = list(self->items, 1);
    }
    return BL_OK;
}

static bl_status take_argument(call *self, argument_kind kind, int *operand, int *attribute,
                               bl_aten_value *value) {
    const bl_operation *operation = self->operation;
    if (is_operand(kind))
        return take_operand(self, kind, (*operand)++, value);
    if (is_attribute(kind))
        return take_attribute(self, kind, operation->attributes[(*attribute)++], value);
    if (kind == SHAPE) {
        int rank = operation->attribute_count - *attribute;
        for (int axis = 0; axis < rank; axis++)
            self->items[axis] = integer(self, operation->attributes[(*attribute)++]);
        *value = list(self->items, rank);
    } else if (kind == YES || kind == NO) {
        *value = (bl_aten_value){BL_ATEN_BOOL, .boolean = kind == YES};
    } else if (kind == EXACT) {
        *value = (bl_aten_value){BL_ATEN_TEXT, .text = "none"};
    } else {
        *value = kind == ONE ? integer(self, 1) : none;
    }
    return BL_OK;
}

static bl_status check_counts(call *self) {
    const bl_operation *operation = self->operation;
    int spare_operands = operation->operand_count, spare_attributes = operation->attribute_count;
    bool takes_shape = false;
    for (const argument_kind *kind = self->row->recipe; *kind != NO_MORE; kind++) {
        spare_operands -= is_operand(*kind);
        spare_attributes -= is_attribute(*kind);
        takes_shape |= *kind == SHAPE;
    }
    if (takes_shape && (spare_attributes < 0 || spare_attributes > BL_MAX_RANK))
        return REFUSE(self, "rank %d is not between 0 and %d", spare_attributes, BL_MAX_RANK);
    if (spare_operands != 0 || (!takes_shape && spare_attributes != 0))
        return REFUSE(self, "it cannot take %d operands and %d attributes", operation->operand_count,
                      operation->attribute_count);
    return BL_OK;
}

static bl_status follow_recipe(call *self) {
    BL_TRY(check_counts(self));
    int operand = 0, attribute = 0;
    for (const argument_kind *kind = self->row->recipe; *kind != NO_MORE; kind++)
        BL_TRY(take_argument(self, *kind, &operand, &attribute, &self->arguments[self->argument_count++]));
    BL_TRY(bl_c_recording_status(self->recording, &self->error));
    return self->row->lower != NULL ? self->row->lower(self) : lower_recipe(self);
}

/* An export's output has no tensor until one is assigned to it. */
static bl_status define_output(call *self) {
    bl_node *value;
    BL_TRY(bl_c_recording_read(self->recording, self->operation->operands[1], &value, &self->error));
    BL_TRY(give(self, value));
    self->operation->operands[0]->traced = self->result;
    return BL_OK;
}

static bl_status record_operation(bl_c_recording *recording, const void *context, bl_aten_value *result,
                                  bl_error *error) {
    call self = *(const call *)context;
    self.recording = recording;
    self.graph = recording->trace.graph;
    self.shapes = recording->shapes;
    bl_handle *const *operands = self.operation->operands;
    bool is_definition = self.row->lower == lower_assign && self.operation->operand_count == 2 &&
                         operands[0]->form.kind == BL_HANDLE_TRACED &&
                         operands[0]->traced.kind == BL_ATEN_NONE;
    bl_status status = is_definition ? define_output(&self) : follow_recipe(&self);
    if (status != BL_OK)
        return bl_fail(error, status, "bl_%s: %s", self.row->name, self.error.message);
    if (result != NULL)
        *result = self.result;
    return BL_OK;
}

static const row *find_row(const char *name) {
    static const row *const tables[] = {rows, bl_layer_rows, bl_indexing_rows};
    for (size_t table = 0; table < BL_COUNT_OF(tables); table++)
        for (const row *found = tables[table]; found->name != NULL; found++)
            if (strcmp(found->name, name) == 0)
                return found;
    return NULL;
}

bl_handle *bl_operate(const bl_operation *operation) {
    call request = {find_row(operation->name), .operation = operation};
    bl_handle *result = NULL;
    if (request.row == NULL)
        bl_fail_scope_new(BL_INVALID_ARGUMENT, "there is no operator \"%s\"", operation->name);
    else if (!(request.row->flags & WRITES))
        bl_perform(record_operation, &request, &result);
    else if (bl_perform(record_operation, &request, NULL) == BL_OK)
        result = operation->operands[0];
    return result;
}
