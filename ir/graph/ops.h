/* Every operator of the graph, defined once.
 *
 * Operators are total: none traps or fails, whatever the data. Only REQUIRE and HOST can fail a run,
 * and only a LOOP can keep it from ending.
 * Floats follow IEEE 754. Integers wrap. float16 and bfloat16 are storage formats: they can be moved and
 * cast, and arithmetic on them is spelled as casts around float32, so each rounding is in the graph. */
#ifndef BL_IR_GRAPH_OPS_H
#define BL_IR_GRAPH_OPS_H

#include <stdbool.h>

enum {
    BL_ELEMENTWISE = 1 << 0, /* Every operand has the result's shape. */
    BL_COMMUTATIVE = 1 << 1,
    BL_COMBINER = 1 << 2,   /* Can combine the elements of a reduction, a scan or a scatter. */
    BL_COMPARISON = 1 << 3, /* The result is bool. */
    BL_HAS_EFFECT = 1 << 4, /* Never shared, dropped or moved past another effect. */
    BL_FROM_LIBM = 1 << 5,  /* Rare enough that a kernel may call the libm function named by its text. */
    BL_ON_BOOLS = 1 << 6,
    BL_ON_INTEGERS = 1 << 7,
    BL_ON_FLOATS = 1 << 8, /* float32 and float64 */
    BL_ON_HALVES = 1 << 9,

    BL_ON_NUMBERS = BL_ON_INTEGERS | BL_ON_FLOATS,
    BL_ON_BITS = BL_ON_BOOLS | BL_ON_INTEGERS,
    BL_ON_ORDERED = BL_ON_BOOLS | BL_ON_NUMBERS,
    BL_ON_ALL = BL_ON_ORDERED | BL_ON_HALVES,
    BL_MATH = BL_ELEMENTWISE | BL_ON_FLOATS,
    BL_MONOID = BL_ELEMENTWISE | BL_COMMUTATIVE | BL_COMBINER,
};

enum { BL_VARIADIC = -1 };

/* Columns: name, text in dumps, operand count, flags. ir/graph/graph.h describes those that are not
 * elementwise. */
#define BL_OPS(X)                                                                                            \
    X(INPUT, "input", 0, BL_ON_ALL)                                                                          \
    X(CONSTANT, "constant", 0, BL_ON_ALL)                                                                    \
    X(DATA, "data", 0, BL_ON_ALL)                                                                            \
    X(UNDEFINED, "undefined", 0, BL_ON_ALL)                                                                  \
    X(SIZE, "size", 0, BL_ON_INTEGERS)                                                                       \
    X(IOTA, "iota", 0, BL_ON_INTEGERS)                                                                       \
    /* Converts as torch's CPU kernels do: to bool is `!= 0`, to a half rounds to nearest even. */           \
    X(CAST, "cast", 1, BL_ELEMENTWISE | BL_ON_ALL)                                                           \
    X(BITCAST, "bitcast", 1, BL_ELEMENTWISE | BL_ON_NUMBERS | BL_ON_HALVES)                                  \
    X(NEGATE, "negate", 1, BL_ELEMENTWISE | BL_ON_NUMBERS)                                                   \
    X(ABS, "abs", 1, BL_ELEMENTWISE | BL_ON_NUMBERS)                                                         \
    X(NOT, "not", 1, BL_ELEMENTWISE | BL_ON_BITS)                                                            \
    X(FLOOR, "floor", 1, BL_MATH)                                                                            \
    X(CEIL, "ceil", 1, BL_MATH)                                                                              \
    X(TRUNC, "trunc", 1, BL_MATH)                                                                            \
    X(ROUND, "round", 1, BL_MATH) /* Ties go to even. */                                                     \
    X(SQRT, "sqrt", 1, BL_MATH)                                                                              \
    X(EXP, "exp", 1, BL_MATH)                                                                                \
    X(LOG, "log", 1, BL_MATH)                                                                                \
    X(TANH, "tanh", 1, BL_MATH)                                                                              \
    X(ERF, "erf", 1, BL_MATH)                                                                                \
    X(SIN, "sin", 1, BL_MATH)                                                                                \
    X(COS, "cos", 1, BL_MATH)                                                                                \
    X(EXPM1, "expm1", 1, BL_MATH)                                                                            \
    X(LOG1P, "log1p", 1, BL_MATH)                                                                            \
    X(EXP2, "exp2", 1, BL_MATH | BL_FROM_LIBM)                                                               \
    X(LOG2, "log2", 1, BL_MATH | BL_FROM_LIBM)                                                               \
    X(LOG10, "log10", 1, BL_MATH | BL_FROM_LIBM)                                                             \
    X(TAN, "tan", 1, BL_MATH | BL_FROM_LIBM)                                                                 \
    X(ASIN, "asin", 1, BL_MATH | BL_FROM_LIBM)                                                               \
    X(ACOS, "acos", 1, BL_MATH | BL_FROM_LIBM)                                                               \
    X(ATAN, "atan", 1, BL_MATH | BL_FROM_LIBM)                                                               \
    X(SINH, "sinh", 1, BL_MATH | BL_FROM_LIBM)                                                               \
    X(COSH, "cosh", 1, BL_MATH | BL_FROM_LIBM)                                                               \
    X(ASINH, "asinh", 1, BL_MATH | BL_FROM_LIBM)                                                             \
    X(ACOSH, "acosh", 1, BL_MATH | BL_FROM_LIBM)                                                             \
    X(ATANH, "atanh", 1, BL_MATH | BL_FROM_LIBM)                                                             \
    X(ERFC, "erfc", 1, BL_MATH | BL_FROM_LIBM)                                                               \
    X(LGAMMA, "lgamma", 1, BL_MATH | BL_FROM_LIBM)                                                           \
    X(POWER, "pow", 2, BL_MATH | BL_FROM_LIBM)                                                               \
    X(ATAN2, "atan2", 2, BL_MATH | BL_FROM_LIBM)                                                             \
    X(HYPOT, "hypot", 2, BL_MATH | BL_FROM_LIBM)                                                             \
    X(NEXTAFTER, "nextafter", 2, BL_MATH | BL_FROM_LIBM)                                                     \
    X(COPYSIGN, "copysign", 2, BL_MATH)                                                                      \
    X(ADD, "add", 2, BL_MONOID | BL_ON_NUMBERS)                                                              \
    X(MULTIPLY, "multiply", 2, BL_MONOID | BL_ON_NUMBERS)                                                    \
    /* NaN if either operand is. Between zeros of opposite sign, either. */                                  \
    X(MINIMUM, "minimum", 2, BL_MONOID | BL_ON_NUMBERS)                                                      \
    X(MAXIMUM, "maximum", 2, BL_MONOID | BL_ON_NUMBERS)                                                      \
    X(AND, "and", 2, BL_MONOID | BL_ON_BITS)                                                                 \
    X(OR, "or", 2, BL_MONOID | BL_ON_BITS)                                                                   \
    X(XOR, "xor", 2, BL_ELEMENTWISE | BL_COMMUTATIVE | BL_ON_BITS)                                           \
    X(SUBTRACT, "subtract", 2, BL_ELEMENTWISE | BL_ON_NUMBERS)                                               \
    /* Integers truncate, as in C. An integer divisor of zero gives zero. */                                 \
    X(DIVIDE, "divide", 2, BL_ELEMENTWISE | BL_ON_NUMBERS)                                                   \
    X(REMAINDER, "remainder", 2, BL_ELEMENTWISE | BL_ON_NUMBERS)                                             \
    /* A count that is negative or not below the width shifts every bit out. */                              \
    X(SHIFT_LEFT, "shift_left", 2, BL_ELEMENTWISE | BL_ON_INTEGERS)                                          \
    X(SHIFT_RIGHT, "shift_right", 2, BL_ELEMENTWISE | BL_ON_INTEGERS)                                        \
    X(EQUAL, "equal", 2, BL_ELEMENTWISE | BL_COMPARISON | BL_COMMUTATIVE | BL_ON_ORDERED)                    \
    X(NOT_EQUAL, "not_equal", 2, BL_ELEMENTWISE | BL_COMPARISON | BL_COMMUTATIVE | BL_ON_ORDERED)            \
    X(LESS, "less", 2, BL_ELEMENTWISE | BL_COMPARISON | BL_ON_ORDERED)                                       \
    X(LESS_EQUAL, "less_equal", 2, BL_ELEMENTWISE | BL_COMPARISON | BL_ON_ORDERED)                           \
    X(MULTIPLY_ADD, "multiply_add", 3, BL_MATH)        /* a * b + c, rounded once where the target can. */   \
    X(SELECT, "select", 3, BL_ELEMENTWISE | BL_ON_ALL) /* condition, if true, if false */                    \
    X(VIEW, "view", 1, BL_ON_ALL)                                                                            \
    X(GATHER, "gather", 2, BL_ON_ALL)                                                                        \
    X(UPDATE, "update", 2, BL_ON_ALL)                                                                        \
    X(MASKED_UPDATE, "masked_update", 3, BL_ON_ALL)                                                          \
    X(SCATTER, "scatter", 3, BL_ON_ALL)                                                                      \
    X(REDUCE, "reduce", 1, BL_ON_ORDERED)                                                                    \
    X(SCAN, "scan", 1, BL_ON_ORDERED)                                                                        \
    X(SORT, "sort", 1, BL_ON_INTEGERS)                                                                       \
    X(FOURIER, "fourier", 2, BL_ON_FLOATS)                                                                   \
    X(MATMUL, "matmul", 2, BL_ON_NUMBERS)                                                                    \
    X(RAGGED_MATMUL, "ragged_matmul", 3, BL_ON_FLOATS)                                                       \
    X(DEQUANTIZING_MATMUL, "dequantizing_matmul", BL_VARIADIC, BL_ON_FLOATS)                                 \
    X(CONVOLUTION, "convolution", 2, BL_ON_FLOATS)                                                           \
    X(SCORES, "scores", 2, BL_ON_FLOATS) /* A MATMUL. See BL_ATTENTION_MASK_IS_SCORES. */                    \
    X(ATTENTION, "attention", BL_VARIADIC, BL_ON_FLOATS)                                                     \
    X(ROUND_GROUPS, "round_groups", 1, BL_ON_INTEGERS) /* This and the next are in quantized.h. */           \
    X(QUANTIZED_MATMUL, "quantized_matmul", BL_VARIADIC, BL_ON_FLOATS)                                       \
    X(REQUIRE, "require", 1, BL_HAS_EFFECT | BL_ON_BOOLS)                                                    \
    X(HOST, "host", BL_VARIADIC, BL_HAS_EFFECT | BL_ON_ALL)                                                  \
    X(PARAMETER, "parameter", 0, BL_ON_ALL) /* This and the next two are in control.h. */                    \
    X(LOOP, "loop", BL_VARIADIC, BL_HAS_EFFECT | BL_ON_ALL)                                                  \
    X(BRANCH, "branch", BL_VARIADIC, BL_HAS_EFFECT | BL_ON_ALL)                                              \
    X(RESULT, "result", 1, BL_ON_ALL) /* Of a host call, a loop or a branch. */

#define BL_OP_ENUM(name, text, operand_count, flags) BL_OP_##name,
typedef enum bl_op { BL_OPS(BL_OP_ENUM) BL_OP_COUNT } bl_op;

typedef struct bl_op_info {
    const char *text;
    int operand_count;
    unsigned flags;
} bl_op_info;

extern const bl_op_info bl_op_table[BL_OP_COUNT];

/* Whether the op gives its first operand with some elements replaced. */
static inline bool bl_op_writes(bl_op op) {
    return op == BL_OP_UPDATE || op == BL_OP_MASKED_UPDATE || op == BL_OP_SCATTER;
}

#endif
