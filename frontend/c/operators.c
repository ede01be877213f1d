/* The aten rules trust that eager has accepted a call, so what eager would refuse is refused here. */
#include "frontend/c/operators.h"

#include <string.h>

#include "frontend/c/recording.h"
#include "ir/graph/builder.h"
#include "ir/graph/views.h"

enum { ONLY_FLOATS = 1 << 0, NO_BOOLS = 1 << 1, NOT_EMPTY = 1 << 2, ONE_DTYPE = 1 << 3 };
enum { MAX_ARGUMENTS = 10 };

typedef struct call call;

/* The letters of `recipe` build aten's arguments. Some take the operation's next operand:
 *     T a tensor    N a number    O either
 * some take its next attribute:
 *     a an axis of the first operand    A the same, as a list    i an integer    D a dtype    S all the rest
 * and the others are constants:
 *     1 one    y true    n false    - None    e the text "none" */
typedef struct row {
    const char *name, *aten_name, *recipe;
    unsigned flags;
    /* Checks or rearranges the arguments, and lowers. NULL if the recipe gives just what aten takes. */
    bl_status (*lower)(call *self);
} row;

struct call {
    const row *row;
    const bl_operation *operation;
    bl_c_recording *recording;
    bl_graph *graph;
    bl_shapes *shapes;
    bl_aten_value arguments[MAX_ARGUMENTS], items[BL_MAX_RANK], result;
    bl_error error;
};

#define REFUSE(self, ...) bl_fail(&(self)->error, BL_INVALID_ARGUMENT, __VA_ARGS__)

static bl_aten_value integer(const call *self, int64_t value) {
    return (bl_aten_value){BL_ATEN_INTEGER, .integer = bl_size_constant(self->shapes, value)};
}

static bl_aten_value list(bl_aten_value *items, int count) {
    return (bl_aten_value){BL_ATEN_LIST, .list = {items, count}};
}

static const bl_aten_value none = {BL_ATEN_NONE, {NULL}};
static const bl_aten_value no = {BL_ATEN_BOOL, .boolean = false};

static bl_status lower_as(call *self, const char *name, const bl_aten_value *arguments, size_t count) {
    BL_TRY(bl_c_recording_status(self->recording, &self->error));
    bl_aten_call aten = {.trace = &self->recording->trace,
                         .default_dtype = BL_FLOAT32,
                         .arguments = arguments,
                         .argument_count = (int)count};
    bl_status status = bl_aten_lower(bl_aten_find_rule(name), &aten, &self->error);
    self->result = aten.result.kind == BL_ATEN_LIST ? aten.result.list.items[0] : aten.result;
    if (status == BL_UNSUPPORTED)
        status = self->error.status = BL_INVALID_ARGUMENT;
    return status;
}

static bl_status lower_recipe(call *self) {
    return lower_as(self, self->row->aten_name, self->arguments, strlen(self->row->recipe));
}

#define LOWER(self, ...)                                                                                     \
    lower_as(self, (self)->row->aten_name, (bl_aten_value[]){__VA_ARGS__},                                   \
             BL_COUNT_OF(((bl_aten_value[]){__VA_ARGS__})))

static bl_traced_tensor *tensor_at(const call *self, int place) {
    return self->arguments[place].tensor;
}

static bl_status give(call *self, bl_node *value) {
    self->result =
        (bl_aten_value){BL_ATEN_TENSOR, .tensor = bl_traced_new(&self->recording->trace, value, NULL)};
    return bl_c_recording_status(self->recording, &self->error);
}

static bl_status lower_where(call *self) {
    if (tensor_at(self, 0)->dtype != BL_BOOL)
        return REFUSE(self, "the condition is %s, not bool", bl_dtype_table[tensor_at(self, 0)->dtype].text);
    return lower_recipe(self);
}

static bl_status lower_full(call *self) {
    for (int axis = 0; axis < self->arguments[2].list.count; axis++)
        if (self->items[axis].integer->value < 0)
            return REFUSE(self, "axis %d has a negative size", axis);
    return LOWER(self, self->arguments[2], self->arguments[0], self->arguments[1], none, none, none);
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
    if (attributes[0] < 1 || attributes[1] < 0 || attributes[2] < 1)
        return REFUSE(self, "the stride and groups must be positive, and the padding not negative");
    if (attributes[0] > INT32_MAX || attributes[1] > INT32_MAX)
        return REFUSE(self, "the stride is %lld and the padding %lld, and neither may pass %d",
                      (long long)attributes[0], (long long)attributes[1], INT32_MAX);
    int64_t channels = tensor_at(self, 0)->shape.sizes[1]->hint,
            depth = tensor_at(self, 1)->shape.sizes[1]->hint;
    if (channels % attributes[2] != 0 || channels / attributes[2] != depth)
        return REFUSE(self, "%lld channels are not %lld groups of %lld", (long long)channels,
                      (long long)attributes[2], (long long)depth);
    bl_aten_value windows[4][BL_MAX_SPATIAL_RANK];
    for (int axis = 0; axis < BL_MAX_SPATIAL_RANK; axis++) {
        windows[0][axis] = self->arguments[2];
        windows[1][axis] = self->arguments[3];
        windows[2][axis] = integer(self, 1);
        windows[3][axis] = integer(self, 0);
    }
    return LOWER(self, self->arguments[0], self->arguments[1], none, list(windows[0], rank - 2),
                 list(windows[1], rank - 2), list(windows[2], rank - 2), no, list(windows[3], rank - 2),
                 self->arguments[4]);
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
    return self->operation->attributes[3] > 0 ? lower_recipe(self) : REFUSE(self, "the step is not positive");
}

static bl_status lower_concatenate(call *self) {
    if (tensor_at(self, 0)->shape.rank != tensor_at(self, 1)->shape.rank)
        return REFUSE(self, "the ranks are %d and %d", tensor_at(self, 0)->shape.rank,
                      tensor_at(self, 1)->shape.rank);
    return LOWER(self, list(self->arguments, 2), self->arguments[2]);
}

static bl_status lower_take(call *self) {
    const bl_traced_tensor *indices = tensor_at(self, 2);
    if ((indices->dtype != BL_INT32 && indices->dtype != BL_INT64) || indices->shape.rank != 1)
        return REFUSE(self, "the indices are %s of rank %d, not a vector of int32 or int64",
                      bl_dtype_table[indices->dtype].text, indices->shape.rank);
    return lower_recipe(self);
}

/* The graph's values never change, so a source that overlaps the destination needs no care. */
static bl_status lower_assign(call *self) {
    bl_traced_tensor *destination = tensor_at(self, 0);
    bl_node *value;
    BL_TRY(bl_c_recording_read(self->recording, self->operation->operands[1], &value, &self->error));
    if (bl_traced_overlaps_itself(self->shapes, destination))
        return REFUSE(self, "elements of the destination may share memory");
    value = bl_graph_cast(self->graph, value, destination->dtype);
    bl_traced_write(&self->recording->trace, destination,
                    bl_graph_broadcast(self->graph, value, &destination->shape));
    return bl_c_recording_status(self->recording, &self->error);
}

#define ROW(name, aten_name, recipe, flags) {#name, aten_name, recipe, flags, NULL},
static const row rows[] = {{"where", "where", "TOO", 0, lower_where},
                           {"full", "full", "NDS", 0, lower_full},
                           {"arange", "arange", "N----", 0, lower_arange},
                           {"cast", NULL, "TD", 0, lower_cast},
                           {"layer_norm", "native_layer_norm", "TN", ONLY_FLOATS, lower_layer_norm},
                           {"matmul", NULL, "TT", ONLY_FLOATS | ONE_DTYPE, lower_matmul},
                           {"convolve", "convolution", "TTiii", ONLY_FLOATS | ONE_DTYPE, lower_convolve},
                           {"reshape", NULL, "TS", 0, lower_reshape},
                           {"transpose", "transpose", "Taa", 0, NULL},
                           {"slice", "slice", "Taiii", 0, lower_slice},
                           {"concatenate", "cat", "TTa", 0, lower_concatenate},
                           {"take", "index_select", "TaT", 0, lower_take},
                           {"assign", NULL, "TO", ONE_DTYPE, lower_assign},
                           BL_UNARY_OPERATORS(ROW) BL_BINARY_OPERATORS(ROW) BL_AXIS_OPERATORS(ROW)};

static bl_status take_operand(call *self, char letter, int index, bl_aten_value *value) {
    BL_TRY(bl_c_recording_value(self->recording, self->operation->operands[index], value, &self->error));
    bool is_tensor = value->kind == BL_ATEN_TENSOR;
    if (letter != 'O' && is_tensor != (letter == 'T'))
        return REFUSE(self, "operand %d must be a %s", index, is_tensor ? "number" : "tensor");
    if (!is_tensor)
        return BL_OK;
    bl_dtype dtype = value->tensor->dtype;
    unsigned flags = self->row->flags;
    if (((flags & ONLY_FLOATS) && !bl_dtype_is_float(dtype)) || ((flags & NO_BOOLS) && dtype == BL_BOOL))
        return REFUSE(self, "operand %d cannot be %s", index, bl_dtype_table[dtype].text);
    if ((flags & ONE_DTYPE) && dtype != tensor_at(self, 0)->dtype)
        return REFUSE(self, "the operands are %s and %s", bl_dtype_table[tensor_at(self, 0)->dtype].text,
                      bl_dtype_table[dtype].text);
    return BL_OK;
}

static bl_status take_attribute(call *self, char letter, int64_t attribute, bl_aten_value *value) {
    *value = integer(self, attribute);
    if (letter == 'D') {
        bl_data_type type = {(uint8_t)(attribute / BL_DTYPE_CODE_SCALE), (uint8_t)attribute, 1};
        value->kind = BL_ATEN_DTYPE;
        return attribute >= 0 && bl_dtype_from_public(type, &value->dtype)
                   ? BL_OK
                   : REFUSE(self, "the dtype is unknown");
    }
    if (letter == 'i')
        return BL_OK;
    const bl_shape *shape = &tensor_at(self, 0)->shape;
    if (attribute < -shape->rank || attribute >= shape->rank)
        return REFUSE(self, "rank %d has no axis %lld", shape->rank, (long long)attribute);
    const bl_size *size = shape->sizes[attribute < 0 ? attribute + shape->rank : attribute];
    if ((self->row->flags & NOT_EMPTY) &&
        bl_shapes_decide(self->shapes, size, BL_EQUAL, bl_size_constant(self->shapes, 0)))
        return REFUSE(self, "axis %lld is empty", (long long)attribute);
    if (letter == 'A') {
        self->items[0] = *value;
        *value = list(self->items, 1);
    }
    return BL_OK;
}

static int count_letters(const char *recipe, const char *letters) {
    int count = 0;
    for (; *recipe != '\0'; recipe++)
        count += strchr(letters, *recipe) != NULL;
    return count;
}

static bl_status follow_recipe(call *self) {
    const bl_operation *operation = self->operation;
    const char *recipe = self->row->recipe;
    int spare = operation->attribute_count - count_letters(recipe, "aAiD");
    if (strchr(recipe, 'S') != NULL && (spare < 0 || spare > BL_MAX_RANK))
        return REFUSE(self, "rank %d is not between 0 and %d", spare, BL_MAX_RANK);
    if (operation->operand_count != count_letters(recipe, "TNO") ||
        (strchr(recipe, 'S') == NULL && spare != 0))
        return REFUSE(self, "it cannot take %d operands and %d attributes", operation->operand_count,
                      operation->attribute_count);
    int operand = 0;
    int attribute = 0;
    for (bl_aten_value *value = self->arguments; *recipe != '\0'; recipe++, value++) {
        if (strchr("TNO", *recipe) != NULL) {
            BL_TRY(take_operand(self, *recipe, operand++, value));
        } else if (strchr("aAiD", *recipe) != NULL) {
            BL_TRY(take_attribute(self, *recipe, operation->attributes[attribute++], value));
        } else if (*recipe == 'S') {
            for (int axis = 0; axis < spare; axis++)
                self->items[axis] = integer(self, operation->attributes[attribute++]);
            *value = list(self->items, spare);
        } else if (*recipe == 'y' || *recipe == 'n') {
            *value = (bl_aten_value){BL_ATEN_BOOL, .boolean = *recipe == 'y'};
        } else if (*recipe == 'e') {
            *value = (bl_aten_value){BL_ATEN_TEXT, .text = "none"};
        } else {
            *value = *recipe == '1' ? integer(self, 1) : none;
        }
    }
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

bl_handle *bl_operate(const bl_operation *operation) {
    call request = {.operation = operation};
    for (size_t index = 0; index < BL_COUNT_OF(rows) && request.row == NULL; index++)
        if (strcmp(rows[index].name, operation->name) == 0)
            request.row = &rows[index];
    bl_handle *result = NULL;
    if (request.row == NULL)
        bl_fail_scope_new(BL_INVALID_ARGUMENT, "there is no operator \"%s\"", operation->name);
    else if (request.row->lower != lower_assign)
        bl_perform(record_operation, &request, &result);
    else if (bl_perform(record_operation, &request, NULL) == BL_OK)
        result = operation->operands[0];
    return result;
}
