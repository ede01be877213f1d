/* What each public operator means, in terms of the aten rules that the frontends share. */
#ifndef BL_FRONTEND_C_OPERATORS_H
#define BL_FRONTEND_C_OPERATORS_H

#include "frontend/c/handle.h"

/* Columns: our name, aten's, its arguments, and flags. operators.c explains the last two. */
#define BL_UNARY_OPERATORS(X)                                                                                \
    X(negate, "neg", "O", NO_BOOLS)                                                                          \
    X(abs, "abs", "O", NO_BOOLS)                                                                             \
    X(sqrt, "sqrt", "O", 0)                                                                                  \
    X(exp, "exp", "O", 0)                                                                                    \
    X(log, "log", "O", 0)                                                                                    \
    X(sin, "sin", "O", 0)                                                                                    \
    X(cos, "cos", "O", 0)                                                                                    \
    X(tanh, "tanh", "O", 0)                                                                                  \
    X(sigmoid, "sigmoid", "O", 0)                                                                            \
    X(relu, "relu", "O", NO_BOOLS)                                                                           \
    X(gelu, "gelu", "Te", ONLY_FLOATS)

#define BL_BINARY_OPERATORS(X)                                                                               \
    X(add, "add", "OO1", 0)                                                                                  \
    X(subtract, "sub", "OO1", NO_BOOLS)                                                                      \
    X(multiply, "mul", "OO", 0)                                                                              \
    X(divide, "div", "OO", 0)                                                                                \
    X(power, "pow", "OO", NO_BOOLS)                                                                          \
    X(minimum, "minimum", "OO", 0)                                                                           \
    X(maximum, "maximum", "OO", 0)                                                                           \
    X(equal, "eq", "OO", 0)                                                                                  \
    X(less, "lt", "OO", 0)

#define BL_AXIS_OPERATORS(X)                                                                                 \
    X(sum, "sum", "TAy-", 0)                                                                                 \
    X(mean, "mean", "TAy-", ONLY_FLOATS)                                                                     \
    X(max, "amax", "TAy", NOT_EMPTY)                                                                         \
    X(argmax, "argmax", "Tay", NOT_EMPTY | NO_BOOLS)                                                         \
    X(softmax, "_softmax", "Tan", ONLY_FLOATS)

enum { BL_MAX_OPERANDS = 3, BL_DTYPE_CODE_SCALE = 256 };

/* Performs an operation that no mode has taken. */
bl_handle *bl_operate(const bl_operation *operation);

#endif
