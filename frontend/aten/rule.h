/* The table of rules, and what a rule is given.
 *
 * A rule reads `call->arguments`, which match its signature, and gives each result in turn. It describes the
 * functional operator alone: the in-place and `out=` forms are derived from it. Failure is sticky. After a
 * rule declines or a builder fails, helpers take and return NULL, and whatever was given is dropped. So a
 * rule returns early only where it could not go on safely. */
#ifndef BL_FRONTEND_ATEN_RULE_H
#define BL_FRONTEND_ATEN_RULE_H

#include "frontend/aten/lowering.h"

typedef struct bl_lowering {
    const bl_aten_rule *rule;
    bl_tensor_trace *trace;
    bl_graph *graph;
    bl_shapes *shapes;
    bl_dtype default_dtype;
    bool is_differentiated;
    const bl_aten_value *arguments; /* Without the `out=` tensors. */
    int argument_count;
    bl_dtype common_dtype; /* For a formula: what the operands were promoted to. */
    BL_ARRAY(bl_aten_value) results;
    bool returns_list; /* Even of one tensor. */
    bl_error refusal;
} bl_lowering;

/* One element of a pointwise result. `x` holds the tensors and numbers among the arguments, each in its place
 * and converted to the dtype of the arithmetic. */
typedef bl_node *bl_formula(bl_lowering *call, bl_node *const *x);

enum {
    BL_RULE_VIEW = 1 << 0,        /* In place, it changes the tensor's sizes and strides. */
    BL_RULE_ELEMENTWISE = 1 << 1, /* An operand may be the destination, which may have another dtype. */
    BL_RULE_DENSE_OUT = 1 << 2,   /* Eager may fill an `out=` tensor as if it were contiguous. */
    /* The rest are for formulas. */
    BL_RULE_TO_FLOAT = 1 << 3,    /* Integers promote to the default dtype. */
    BL_RULE_TO_BOOL = 1 << 4,     /* The result is bool. */
    BL_RULE_WIDE_SCALAR = 1 << 5, /* A second operand of one element is not rounded to half precision. */
    BL_RULE_MOVES = 1 << 6,       /* No arithmetic: halves and bools stay as they are. */
    BL_RULE_CONTIGUOUS = 1 << 7,  /* The result is row-major, whatever the operands are. */
    BL_RULE_LIKE_SELF = 1 << 8,   /* The result has the strides of empty_like(first argument). */
    BL_RULE_REVERSED = 1 << 9,    /* Eager visits the operands last to first, which can decide strides. */
};

/* A signature has a letter for each argument, in lower case if it may be None:
 *
 *   T tensor    N number    I integer    B bool    D dtype    S text    L list of integers
 *   V list of tensors or Nones    * anything
 *   O an operand, tensor or number: it takes part in type promotion, and has a say in the result's strides
 *   P a number that takes part in type promotion alone
 *
 * The overloads of an operator are rows with one name, in one file. The first that matches is used. */
struct bl_aten_rule {
    const char *name;
    bool in_place;
    const char *signature;
    void (*lower)(bl_lowering *call);
    int variant; /* Tells apart the rows that share a function. */
    unsigned flags;
    bl_formula *formula;
};

/* Columns: name, signature, function, and optionally variant and flags. */
#define BL_RULE(text, ...)                                                                                   \
    {.name = (text), .signature = __VA_ARGS__}, {                                                            \
        .name = text "_", .in_place = true, .signature = __VA_ARGS__                                         \
    }
#define BL_POINTWISE(text, signature, formula, variant, flags)                                               \
    BL_RULE(text, signature, bl_lower_pointwise, variant, BL_RULE_ELEMENTWISE | (flags), formula)
/* dtype, layout, device and pin_memory. */
#define BL_OPTIONS "dssb"

/* Each topic defines bl_TOPIC_rules, which ends with a row that has no name. */
#define BL_RULE_TOPICS(X)                                                                                    \
    X(view)                                                                                                  \
    X(arithmetic)                                                                                            \
    X(special)                                                                                               \
    X(activation)                                                                                            \
    X(factory)                                                                                               \
    X(copy)                                                                                                  \
    X(reduction)                                                                                             \
    X(normalization)                                                                                         \
    X(product)                                                                                               \
    X(indexing)                                                                                              \
    X(convolution)                                                                                           \
    X(pooling)                                                                                               \
    X(attention)                                                                                             \
    X(interpolation)                                                                                         \
    X(ordering)                                                                                              \
    X(layer)                                                                                                 \
    X(loss)                                                                                                  \
    X(foreach)

#define BL_DECLARE_RULES(topic) extern const bl_aten_rule bl_##topic##_rules[];
BL_RULE_TOPICS(BL_DECLARE_RULES)

/* Returns NULL, so that a helper can end with it. The first reason stands. */
void *bl_decline(bl_lowering *call, const char *reason);
bool bl_has_failed(const bl_lowering *call);
/* Zeroed, and freed with the graph. */
void *bl_scratch(bl_lowering *call, size_t count, size_t item_bytes);

void bl_give_value(bl_lowering *call, bl_aten_value value);
void bl_give_tensor(bl_lowering *call, bl_traced_tensor *tensor);
/* A tensor in new memory, converted to `dtype`. It is row-major if `layout` is NULL. */
void bl_give(bl_lowering *call, bl_node *value, bl_dtype dtype, const bl_access *layout);
/* The same, or None if the list of bools in the last argument does not ask for the next result. */
void bl_give_if_wanted(bl_lowering *call, bl_node *value, bl_dtype dtype, const bl_access *layout);
/* For a rule that changes a part of its first argument: that tensor if the call is in place, or else a copy
 * with this layout. The rule writes to it once, and gives it. */
bl_traced_tensor *bl_destination(bl_lowering *call, const bl_access *layout);
/* Lowers another operator on the call's behalf, and returns its result. */
bl_aten_value bl_delegate(bl_lowering *call, const char *name, const bl_aten_value *arguments, int count);

void bl_lower_pointwise(bl_lowering *call);

#endif
