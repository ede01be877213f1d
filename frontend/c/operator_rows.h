/* A row of the table of operators, and what the functions that lower one share. The aten rules trust that
 * eager has accepted a call, so those refuse what eager would. */
#ifndef BL_FRONTEND_C_OPERATOR_ROWS_H
#define BL_FRONTEND_C_OPERATOR_ROWS_H

#include "frontend/c/recording.h"

enum {
    ONLY_FLOATS = 1 << 0,
    NO_BOOLS = 1 << 1,
    NOT_EMPTY = 1 << 2,
    ONE_DTYPE = 1 << 3,
    WRITES = 1 << 4,
    GIVES_INDICES = 1 << 5
};
enum { MAX_ARGUMENTS = 10 };

typedef struct call call;

/* Where one of aten's arguments comes from. */
typedef enum argument_kind {
    NO_MORE,
    /* The operation's next operand. */
    TENSOR,
    NUMBER,
    OPERAND, /* Either of those. */
    /* Its next attribute. */
    AXIS,      /* Of the first operand. */
    AXIS_LIST, /* The same, as a list of one. */
    FLAG,
    INTEGER,
    DTYPE,
    SHAPE, /* All the attributes that remain. */
    /* A constant. */
    ONE,
    YES,
    NO,
    NONE,
    EXACT, /* The text "none", as an approximation. */
} argument_kind;

#define TAKES(...) {__VA_ARGS__}

typedef struct row {
    const char *name, *aten_name;
    argument_kind recipe[MAX_ARGUMENTS];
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
    size_t argument_count;
    bl_error error;
};

#define REFUSE(self, ...) bl_fail(&(self)->error, BL_INVALID_ARGUMENT, __VA_ARGS__)

static inline bl_aten_value integer(const call *self, int64_t value) {
    return (bl_aten_value){BL_ATEN_INTEGER, .integer = bl_size_constant(self->shapes, value)};
}

static inline bl_aten_value list(bl_aten_value *items, int count) {
    return (bl_aten_value){BL_ATEN_LIST, .list = {items, count}};
}

static const bl_aten_value none = {BL_ATEN_NONE, {NULL}};

static inline bl_status lower_as(call *self, const char *name, const bl_aten_value *arguments, size_t count) {
    BL_TRY(bl_c_recording_status(self->recording, &self->error));
    bl_aten_call aten = {.trace = &self->recording->trace,
                         .default_dtype = BL_FLOAT32,
                         .arguments = arguments,
                         .argument_count = (int)count};
    bl_status status = bl_aten_lower(bl_aten_find_rule(name), &aten, &self->error);
    self->result = aten.result.kind == BL_ATEN_LIST
                       ? aten.result.list.items[(self->row->flags & GIVES_INDICES) != 0]
                       : aten.result;
    if (status == BL_UNSUPPORTED)
        status = self->error.status = BL_INVALID_ARGUMENT;
    return status;
}

static inline bl_status lower_recipe(call *self) {
    return lower_as(self, self->row->aten_name, self->arguments, self->argument_count);
}

#define LOWER_AS(self, name, ...)                                                                            \
    lower_as(self, name, (bl_aten_value[]){__VA_ARGS__}, BL_COUNT_OF(((bl_aten_value[]){__VA_ARGS__})))
#define LOWER(self, ...) LOWER_AS(self, (self)->row->aten_name, __VA_ARGS__)

static inline bl_traced_tensor *tensor_at(const call *self, int place) {
    return self->arguments[place].tensor;
}

/* Of the first operand, counted from its front. */
static inline int axis_at(const call *self, int place) {
    int axis = (int)self->arguments[place].integer->value;
    return axis < 0 ? axis + tensor_at(self, 0)->shape.rank : axis;
}

static inline bl_status require_one_dtype(call *self, const bl_traced_tensor *first,
                                          const bl_traced_tensor *second) {
    return first->dtype == second->dtype
               ? BL_OK
               : REFUSE(self, "the operands are %s and %s", bl_dtype_table[first->dtype].text,
                        bl_dtype_table[second->dtype].text);
}

static inline bl_status give(call *self, bl_node *value) {
    self->result =
        (bl_aten_value){BL_ATEN_TENSOR, .tensor = bl_traced_new(&self->recording->trace, value, NULL)};
    return bl_c_recording_status(self->recording, &self->error);
}

/* layers.c and indexing.c. The last of each has no name. */
extern const row bl_layer_rows[], bl_indexing_rows[];

/* operators.c: writes the operation's last operand to the tensor. */
bl_status bl_write_last_operand(call *self, bl_traced_tensor *destination);

#endif
