/* The table of lowering rules, and what a rule is given.
 *
 * A rule reads its arguments by the names in its schema, and outputs each result in turn. It describes only
 * the functional operator: the in-place and `out=` forms are derived from it. Failure is sticky. After a rule
 * declines or a builder fails, helpers take and return NULL, and the outputs are dropped. So a rule needs an
 * early return only where it would otherwise dereference NULL. */
#ifndef BL_FRONTEND_ATEN_RULE_H
#define BL_FRONTEND_ATEN_RULE_H

#include "frontend/aten/schema.h"

typedef struct bl_lowering {
    const bl_aten_rule *rule;
    bl_tensor_trace *trace;
    bl_graph *graph;
    bl_shapes *shapes;
    bl_dtype default_dtype;
    bool is_differentiated;
    const bl_aten_value *arguments; /* Without the `out=` tensors. */
    int argument_count;
    bl_schema_parameter parameters[BL_MAX_SCHEMA_LENGTH];
    bl_dtype common_dtype; /* For a formula: what the operands were promoted to. */
    BL_ARRAY(bl_aten_value) results;
    bool returns_list; /* The results form a list, even if there is only one. */
    bl_error refusal;
} bl_lowering;

/* A formula computes one element of a pointwise result. After `call` it takes the schema's tensors and
 * numbers in order, converted to the dtype of the arithmetic, with NULL for None. It may leave off the last
 * of them. */
typedef bl_node *bl_formula_1(bl_lowering *, bl_node *);
typedef bl_node *bl_formula_2(bl_lowering *, bl_node *, bl_node *);
typedef bl_node *bl_formula_3(bl_lowering *, bl_node *, bl_node *, bl_node *);
typedef bl_node *bl_formula_4(bl_lowering *, bl_node *, bl_node *, bl_node *, bl_node *);
typedef bl_node *bl_formula_5(bl_lowering *, bl_node *, bl_node *, bl_node *, bl_node *, bl_node *);

typedef struct bl_formula {
    int arity;
    void (*function)(void);
} bl_formula;

/* clang-format off */
#define BL_FORMULA(function) \
    {_Generic((function), bl_formula_1 *: 1, bl_formula_2 *: 2, bl_formula_3 *: 3, bl_formula_4 *: 4, \
                          bl_formula_5 *: 5), \
     (void (*)(void))(function)}
/* clang-format on */

enum {
    BL_RULE_VIEW = 1 << 0,        /* In place, it changes the tensor's sizes and strides. */
    BL_RULE_ELEMENTWISE = 1 << 1, /* The destination may alias an operand, and have another dtype. */
    BL_RULE_DENSE_OUT = 1 << 2,   /* Eager may fill an `out=` tensor as if it were contiguous. */
    BL_RULE_COMPLEX = 1 << 10,    /* It takes complex arguments itself, as a view does. See complex.h. */
    /* The rest are for BL_POINTWISE rules, which are all elementwise. */
    BL_RULE_TO_FLOAT = 1 << 3,      /* Integers promote to the default dtype. */
    BL_RULE_TO_BOOL = 1 << 4,       /* The result is bool. */
    BL_RULE_WIDE_SCALAR = 1 << 5,   /* A second operand of one element is not rounded to half precision. */
    BL_RULE_NO_ARITHMETIC = 1 << 6, /* So half-precision operands are not widened. */
    BL_RULE_CONTIGUOUS = 1 << 7,    /* The result is row-major, whatever the operands are. */
    BL_RULE_LIKE_SELF = 1 << 8,     /* The result has the strides of empty_like(first argument). */
    BL_RULE_REVERSED = 1 << 9,      /* Eager visits the operands last to first, which can decide strides. */
};

/* The overloads of an operator are rows with one name, in one file. The first whose schema matches is used.
 */
struct bl_aten_rule {
    const char *name;
    bool in_place;
    const char *schema; /* See schema.h. */
    void (*lower)(bl_lowering *call);
    int variant; /* Tells apart the rows that share a function. */
    unsigned flags;
    bl_formula formula;
};

/* Each makes the rows of an operator and of its in-place form. Further fields of bl_aten_rule can follow the
 * function, by name. */
#define BL_RULE(aten_name, parameters, ...)                                                                  \
    {.name = (aten_name), .schema = (parameters), .lower = __VA_ARGS__}, {                                   \
        .name = aten_name "_", .in_place = true, .schema = (parameters), .lower = __VA_ARGS__                \
    }
/* For an operator that has no other form. */
#define BL_IN_PLACE_RULE(aten_name, parameters, ...)                                                         \
    {.name = (aten_name), .in_place = true, .schema = (parameters), .lower = __VA_ARGS__}
#define BL_POINTWISE(aten_name, parameters, function, ...)                                                   \
    BL_RULE(aten_name, parameters, bl_lower_pointwise, .formula = BL_FORMULA(function), __VA_ARGS__)

/* Each topic defines bl_TOPIC_rules, which ends with a row that has no name. */
#define BL_RULE_TOPICS(X)                                                                                    \
    X(view)                                                                                                  \
    X(arithmetic)                                                                                            \
    X(special_function)                                                                                      \
    X(bessel)                                                                                                \
    X(orthogonal_polynomial)                                                                                 \
    X(distance)                                                                                              \
    X(grid_sampling)                                                                                         \
    X(activation)                                                                                            \
    X(factory)                                                                                               \
    X(data_movement)                                                                                         \
    X(reduction)                                                                                             \
    X(normalization)                                                                                         \
    X(matmul)                                                                                                \
    X(indexing)                                                                                              \
    X(convolution)                                                                                           \
    X(pooling)                                                                                               \
    X(attention)                                                                                             \
    X(interpolation)                                                                                         \
    X(sorting)                                                                                               \
    X(fused_layer)                                                                                           \
    X(recurrent)                                                                                             \
    X(quantized)                                                                                             \
    X(expert)                                                                                                \
    X(complex)                                                                                               \
    X(linear_algebra)                                                                                        \
    X(fourier)                                                                                               \
    X(loss)                                                                                                  \
    X(foreach)

#define BL_DECLARE_RULES(topic) extern const bl_aten_rule bl_##topic##_rules[];
BL_RULE_TOPICS(BL_DECLARE_RULES)

/* Leaves the operator to eager. Only the first reason is kept. Returns NULL, for a helper to return. */
void *bl_decline(bl_lowering *call, const char *reason);
/* Declines if eager is the quicker, because a measure of the work exceeds the limit. An export never does. */
void bl_leave_to_eager_above(bl_lowering *call, const bl_size *work, const bl_size *limit);
bool bl_has_failed(const bl_lowering *call);
/* Zeroed, and freed with the graph. */
void *bl_scratch(bl_lowering *call, size_t count, size_t item_bytes);

void bl_output_value(bl_lowering *call, bl_aten_value value);
void bl_output_tensor(bl_lowering *call, bl_traced_tensor *tensor);
/* A tensor in new memory, converted to `dtype`. It is row-major if `layout` is NULL. */
void bl_output(bl_lowering *call, bl_node *value, bl_dtype dtype, const bl_access *layout);
/* The same, or None if the argument `output_mask` does not ask for the next result. */
void bl_output_if_requested(bl_lowering *call, bl_node *value, bl_dtype dtype, const bl_access *layout);
/* For a rule that changes a part of `self`: that tensor if the call is in place, or else a copy
 * with this layout. The rule writes to it once, and outputs it. */
bl_traced_tensor *bl_destination(bl_lowering *call, const bl_access *layout);
/* Lowers another operator as a part of this one, and returns its result. */
bl_aten_value bl_delegate(bl_lowering *call, const char *name, const bl_aten_value *arguments, int count);

void bl_lower_pointwise(bl_lowering *call);
/* What the operands of such a rule are promoted to, and the strides of its result, once `common_dtype` is
 * set. */
bl_dtype bl_pointwise_dtype(const bl_lowering *call);
bl_access bl_pointwise_layout(bl_lowering *call, const bl_shape *shape);
/* Calls the rule's formula on the tensors and numbers from position `first` on. `operands` has a node for
 * each argument. */
bl_node *bl_apply_formula(bl_lowering *call, bl_node *const *operands, int first);

#endif
