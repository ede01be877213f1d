/* Builders of elementwise nodes, and their folds.
 *
 * A fold keeps the dtype, the shape and every value, infinities and the sign of zero included. A NaN stays a
 * NaN. It returns an operand, a constant or a cheaper node, so folds cannot cycle. */
#include <math.h>

#include "ir/graph/builder.h"
#include "ir/graph/scalar.h"
#include "ir/graph/views.h"
#include "support/os/float_mode.h"

/* A subnormal constant is zero to a run that flushes subnormals, so only the run can compute with it. */
static bool is_foldable(const bl_node *node) {
    return node->op == BL_OP_CONSTANT && !bl_scalar_is_subnormal(node->constant, node->dtype);
}

/* Compares bits, so 0.0 is not -0.0. */
static bool holds_scalar(const bl_node *node, bl_scalar value) {
    return node->op == BL_OP_CONSTANT && node->constant.integer == value.integer;
}

static bool holds(const bl_node *node, double value) {
    return node->op == BL_OP_CONSTANT &&
           holds_scalar(node, bl_scalar_cast((bl_scalar){.real = value}, BL_FLOAT64, node->dtype));
}

static bl_node *fold_unary(bl_op op, bl_node *operand) {
    switch (op) {
    case BL_OP_NEGATE:
    case BL_OP_NOT:
        return operand->op == op ? operand->operands[0] : NULL;
    case BL_OP_ABS:
        return operand->op == op || operand->dtype == BL_UINT8 ? operand : NULL;
    case BL_OP_FLOOR:
    case BL_OP_CEIL:
    case BL_OP_TRUNC:
    case BL_OP_ROUND:
        return operand->op == op ? operand : NULL;
    default:
        return NULL;
    }
}

/* A constant operand of a commutative op is on the right. */
static bl_node *fold_binary(bl_op op, bl_node *left, bl_node *right) {
    switch (op) {
    case BL_OP_ADD:
        /* Adding +0.0 would turn -0.0 into +0.0. */
        return holds(right, -0.0) ? left : NULL;
    case BL_OP_SUBTRACT:
    case BL_OP_XOR:
    case BL_OP_SHIFT_LEFT:
    case BL_OP_SHIFT_RIGHT:
        return holds(right, 0.0) ? left : NULL;
    case BL_OP_MULTIPLY:
        /* A float times zero may be NaN or -0.0. */
        if (!bl_dtype_is_float(left->dtype) && holds(right, 0.0))
            return right;
        return holds(right, 1.0) ? left : NULL;
    case BL_OP_DIVIDE:
    case BL_OP_POWER:
        return holds(right, 1.0) ? left : NULL;
    case BL_OP_AND:
    case BL_OP_OR:
        if (holds_scalar(right, bl_scalar_identity(op == BL_OP_AND ? BL_OP_OR : BL_OP_AND, left->dtype)))
            return right;
        return left == right || holds_scalar(right, bl_scalar_identity(op, left->dtype)) ? left : NULL;
    case BL_OP_MINIMUM:
    case BL_OP_MAXIMUM:
        return left == right || holds_scalar(right, bl_scalar_identity(op, left->dtype)) ? left : NULL;
    default:
        return NULL;
    }
}

static bl_node *fold_select(bl_node *condition, bl_node *if_true, bl_node *if_false) {
    if (condition->op == BL_OP_CONSTANT)
        return condition->constant.integer ? if_true : if_false;
    if (if_true->dtype == BL_BOOL && holds(if_true, 1.0) && holds(if_false, 0.0))
        return condition;
    return if_true == if_false ? if_true : NULL;
}

/* The reciprocal of a power of two is exact, so multiplying by it rounds as dividing does. */
static bool has_exact_reciprocal(const bl_node *node) {
    int exponent;
    return node->op == BL_OP_CONSTANT && bl_dtype_is_float(node->dtype) &&
           fabs(frexp(node->constant.real, &exponent)) == 0.5 && exponent > -100 && exponent < 100;
}

/* The operands already have the result's shape. */
static bl_node *build(bl_graph *graph, bl_op op, bl_node **operands, int count) {
    BL_USE_IEEE_FLOAT_MODE();
    const bl_node *last = operands[count - 1];
    bl_dtype dtype = bl_op_table[op].flags & BL_COMPARISON ? BL_BOOL : last->dtype;
    bl_node header = {.op = op, .dtype = dtype, .shape = last->shape, .operand_count = count};
    bl_scalar values[3] = {{0}};
    int constant_count = 0;
    for (int index = 0; index < count; index++)
        if (is_foldable(operands[index]))
            values[constant_count++] = operands[index]->constant;
    if (constant_count == count && op != BL_OP_SELECT)
        return bl_graph_constant(graph, dtype, &header.shape, bl_scalar_apply(op, last->dtype, values));

    bl_node *folded = NULL;
    if (count == 1) {
        folded = fold_unary(op, operands[0]);
    } else if (count == 2) {
        if ((bl_op_table[op].flags & BL_COMMUTATIVE) && operands[0]->op == BL_OP_CONSTANT) {
            bl_node *constant = operands[0];
            operands[0] = operands[1];
            operands[1] = constant;
        }
        folded = fold_binary(op, operands[0], operands[1]);
        if (folded == NULL && op == BL_OP_DIVIDE && has_exact_reciprocal(last)) {
            header.op = BL_OP_MULTIPLY;
            bl_scalar reciprocal = {.real = 1 / last->constant.real};
            operands[1] = bl_graph_constant(graph, dtype, &header.shape, reciprocal);
        }
    } else if (op == BL_OP_SELECT) {
        folded = fold_select(operands[0], operands[1], operands[2]);
    }
    return folded != NULL ? folded : bl_graph_emit(graph, &header, operands);
}

/* Widens `shape` to take in `other`. bl_graph_broadcast then guards that they agree. */
static void widen(bl_shape *shape, const bl_shape *other) {
    for (int axis = 0; axis < other->rank; axis++) {
        const bl_size **size = &shape->sizes[shape->rank - other->rank + axis];
        if (*size == NULL || bl_size_is(*size, 1) || ((*size)->hint == 1 && other->sizes[axis]->hint != 1))
            *size = other->sizes[axis];
    }
}

static bl_node *elementwise(bl_graph *graph, bl_op op, bl_node **operands, int count) {
    bl_shape shape = {0};
    for (int index = 0; index < count; index++) {
        if (operands[index] == NULL)
            return NULL;
        if (operands[index]->shape.rank > shape.rank)
            shape.rank = operands[index]->shape.rank;
    }
    if ((unsigned)op >= BL_OP_COUNT || !(bl_op_table[op].flags & BL_ELEMENTWISE) ||
        bl_op_table[op].operand_count != count || op == BL_OP_CAST || op == BL_OP_BITCAST)
        return bl_graph_fail(graph, BL_INVALID_GRAPH, "op %d is not elementwise on %d operands", (int)op,
                             count);
    bl_dtype dtype = operands[count - 1]->dtype;
    if (!bl_op_accepts(op, dtype))
        return bl_graph_fail(graph, BL_INVALID_GRAPH, "%s does not take %s", bl_op_table[op].text,
                             bl_dtype_table[dtype].text);
    for (int index = 0; index < count; index++) {
        bl_dtype expected = op == BL_OP_SELECT && index == 0 ? BL_BOOL : dtype;
        if (operands[index]->dtype != expected)
            return bl_graph_fail(graph, BL_INVALID_GRAPH, "operand %d of %s is %s, not %s", index,
                                 bl_op_table[op].text, bl_dtype_table[operands[index]->dtype].text,
                                 bl_dtype_table[expected].text);
        widen(&shape, &operands[index]->shape);
    }
    for (int index = 0; index < count; index++) {
        operands[index] = bl_graph_broadcast(graph, operands[index], &shape);
        if (operands[index] == NULL)
            return NULL;
    }
    return build(graph, op, operands, count);
}

bl_node *bl_graph_unary(bl_graph *graph, bl_op op, bl_node *operand) {
    return elementwise(graph, op, &operand, 1);
}

bl_node *bl_graph_binary(bl_graph *graph, bl_op op, bl_node *left, bl_node *right) {
    return elementwise(graph, op, (bl_node *[]){left, right}, 2);
}

bl_node *bl_graph_ternary(bl_graph *graph, bl_op op, bl_node *first, bl_node *second, bl_node *third) {
    return elementwise(graph, op, (bl_node *[]){first, second, third}, 3);
}

/* Whether `to` holds every value of `from`. A wider float has more digits than an integer has bits. */
static bool is_exact_cast(bl_dtype from, bl_dtype to) {
    const bl_dtype_info *source = &bl_dtype_table[from];
    const bl_dtype_info *target = &bl_dtype_table[to];
    return from == BL_BOOL || (target->bytes > source->bytes && target->kind >= source->kind);
}

bl_node *bl_graph_cast(bl_graph *graph, bl_node *operand, bl_dtype dtype) {
    BL_USE_IEEE_FLOAT_MODE();
    if (operand == NULL || operand->dtype == dtype)
        return operand;
    if (!bl_op_accepts(BL_OP_CAST, dtype))
        return bl_graph_fail(graph, BL_INVALID_GRAPH, "%d is no dtype", (int)dtype);
    if (is_foldable(operand))
        return bl_graph_constant(graph, dtype, &operand->shape,
                                 bl_scalar_cast(operand->constant, operand->dtype, dtype));
    if (operand->op == BL_OP_CAST && is_exact_cast(operand->operands[0]->dtype, operand->dtype))
        return bl_graph_cast(graph, operand->operands[0], dtype);
    bl_node header = {.op = BL_OP_CAST, .dtype = dtype, .shape = operand->shape, .operand_count = 1};
    return bl_graph_emit(graph, &header, &operand);
}

bl_node *bl_graph_bitcast(bl_graph *graph, bl_node *operand, bl_dtype dtype) {
    BL_USE_IEEE_FLOAT_MODE();
    if (operand == NULL || operand->dtype == dtype)
        return operand;
    if (!bl_op_accepts(BL_OP_BITCAST, dtype) || !bl_op_accepts(BL_OP_BITCAST, operand->dtype) ||
        bl_dtype_table[dtype].bytes != bl_dtype_table[operand->dtype].bytes)
        return bl_graph_fail(graph, BL_INVALID_GRAPH, "the bits of %s cannot be read as that dtype",
                             bl_dtype_table[operand->dtype].text);
    if (operand->op == BL_OP_BITCAST)
        return bl_graph_bitcast(graph, operand->operands[0], dtype);
    if (is_foldable(operand)) {
        _Alignas(int64_t) char bits[sizeof(int64_t)];
        bl_scalar_store(operand->dtype, bits, 0, operand->constant);
        bl_scalar value = bl_scalar_load(dtype, bits, 0);
        /* A constant does not keep the bits of a NaN, or for certain those of a subnormal. */
        if (!bl_dtype_is_float(dtype) || !(isnan(value.real) || bl_scalar_is_subnormal(value, dtype)))
            return bl_graph_constant(graph, dtype, &operand->shape, value);
    }
    bl_node header = {.op = BL_OP_BITCAST, .dtype = dtype, .shape = operand->shape, .operand_count = 1};
    return bl_graph_emit(graph, &header, &operand);
}
