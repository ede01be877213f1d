/* What each public operator means, in terms of the aten rules that the frontends share. */
#ifndef BL_FRONTEND_C_OPERATORS_H
#define BL_FRONTEND_C_OPERATORS_H

#include "frontend/c/handle.h"

/* Columns: our name, aten's, its arguments, and flags. operator_rows.h explains the last two. */
#define BL_UNARY_OPERATORS(X)                                                                                \
    X(negate, "neg", TAKES(OPERAND), NO_BOOLS)                                                               \
    X(abs, "abs", TAKES(OPERAND), NO_BOOLS)                                                                  \
    X(sqrt, "sqrt", TAKES(OPERAND), 0)                                                                       \
    X(exp, "exp", TAKES(OPERAND), 0)                                                                         \
    X(log, "log", TAKES(OPERAND), 0)                                                                         \
    X(sin, "sin", TAKES(OPERAND), 0)                                                                         \
    X(cos, "cos", TAKES(OPERAND), 0)                                                                         \
    X(tanh, "tanh", TAKES(OPERAND), 0)                                                                       \
    X(sigmoid, "sigmoid", TAKES(OPERAND), 0)                                                                 \
    X(relu, "relu", TAKES(OPERAND), NO_BOOLS)                                                                \
    X(gelu, "gelu", TAKES(TENSOR, EXACT), ONLY_FLOATS)

#define BL_BINARY_OPERATORS(X)                                                                               \
    X(add, "add", TAKES(OPERAND, OPERAND, ONE), 0)                                                           \
    X(subtract, "sub", TAKES(OPERAND, OPERAND, ONE), NO_BOOLS)                                               \
    X(multiply, "mul", TAKES(OPERAND, OPERAND), 0)                                                           \
    X(divide, "div", TAKES(OPERAND, OPERAND), 0)                                                             \
    X(power, "pow", TAKES(OPERAND, OPERAND), NO_BOOLS)                                                       \
    X(minimum, "minimum", TAKES(OPERAND, OPERAND), 0)                                                        \
    X(maximum, "maximum", TAKES(OPERAND, OPERAND), 0)                                                        \
    X(equal, "eq", TAKES(OPERAND, OPERAND), 0)                                                               \
    X(less, "lt", TAKES(OPERAND, OPERAND), 0)

#define BL_AXIS_OPERATORS(X)                                                                                 \
    X(sum, "sum", TAKES(TENSOR, AXIS_LIST, YES, NONE), 0)                                                    \
    X(mean, "mean", TAKES(TENSOR, AXIS_LIST, YES, NONE), ONLY_FLOATS)                                        \
    X(max, "amax", TAKES(TENSOR, AXIS_LIST, YES), NOT_EMPTY)                                                 \
    X(argmax, "argmax", TAKES(TENSOR, AXIS, YES), NOT_EMPTY | NO_BOOLS)                                      \
    X(softmax, "_softmax", TAKES(TENSOR, AXIS, NO), ONLY_FLOATS)

enum { BL_MAX_OPERANDS = 4, BL_DTYPE_CODE_SCALE = 256 };

/* Performs an operation that no mode has taken. */
bl_handle *bl_operate(const bl_operation *operation);

#endif
