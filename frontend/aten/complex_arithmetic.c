/* Pointwise operators on complex numbers. Promotion and strides follow from the real operator's row. */
#include "frontend/aten/complex.h"
#include "frontend/aten/layout.h"

/* `x` has the schema's tensors and numbers in order. A real result has no imaginary part. */
typedef bl_complex formula(bl_lowering *call, const bl_complex *x);

static bl_complex product(bl_lowering *call, const bl_complex *x) {
    return (bl_complex){
        subtract(call, multiply(call, x[0].real, x[1].real), multiply(call, x[0].imaginary, x[1].imaginary)),
        add(call, multiply(call, x[0].real, x[1].imaginary), multiply(call, x[0].imaginary, x[1].real))};
}

static bl_complex negation(bl_lowering *call, const bl_complex *x) {
    return (bl_complex){negate(call, x->real), negate(call, x->imaginary)};
}

static bl_complex conjugate(bl_lowering *call, const bl_complex *x) {
    return (bl_complex){x->real, negate(call, x->imaginary)};
}

/* Eager multiplies even by an alpha of one, which turns an infinite part's partner into NaN. */
static bl_complex scaled_sum(bl_lowering *call, const bl_complex *x) {
    bl_complex term = product(call, x + 1);
    return (bl_complex){add(call, x->real, term.real), add(call, x->imaginary, term.imaginary)};
}

static bl_complex scaled_difference(bl_lowering *call, const bl_complex *x) {
    return scaled_sum(call, (bl_complex[]){x[0], x[1], negation(call, x + 2)});
}

static bl_complex reversed_difference(bl_lowering *call, const bl_complex *x) {
    return scaled_difference(call, (bl_complex[]){x[1], x[0], x[2]});
}

static bl_complex select_between(bl_lowering *call, bl_node *condition, bl_complex if_true,
                                 bl_complex if_false) {
    return (bl_complex){where(call, condition, if_true.real, if_false.real),
                        where(call, condition, if_true.imaginary, if_false.imaginary)};
}

/* Smith's method, which cannot overflow in between. Where the divisor's imaginary part is the larger, both
 * operands are first multiplied by -i. */
static bl_complex quotient(bl_lowering *call, const bl_complex *x) {
    bl_node *is_turned = less(call, absolute(call, x[1].real), absolute(call, x[1].imaginary));
    bl_complex top =
        select_between(call, is_turned, (bl_complex){x[0].imaginary, negate(call, x[0].real)}, x[0]);
    bl_complex bottom =
        select_between(call, is_turned, (bl_complex){x[1].imaginary, negate(call, x[1].real)}, x[1]);
    bl_node *ratio = divide(call, bottom.imaginary, bottom.real);
    bl_node *scale = reciprocal(call, multiply_add(call, bottom.imaginary, ratio, bottom.real));
    bl_complex result = {
        multiply(call, multiply_add(call, top.imaginary, ratio, top.real), scale),
        multiply(call, multiply_add(call, negate(call, top.real), ratio, top.imaginary), scale)};
    bl_complex by_zero = {multiply_constant(call, top.real, INFINITY),
                          multiply_constant(call, top.imaginary, INFINITY)};
    return select_between(call,
                          bitwise_and(call, equals(call, x[1].real, 0), equals(call, x[1].imaginary, 0)),
                          by_zero, result);
}

static bl_complex inverse(bl_lowering *call, const bl_complex *x) {
    return quotient(call, (bl_complex[]){{constant(call, x->real, 1), constant(call, x->real, 0)}, *x});
}

static bl_complex magnitude(bl_lowering *call, const bl_complex *x) {
    return (bl_complex){binary(call, BL_OP_HYPOT, x->real, x->imaginary), NULL};
}

static bl_complex phase(bl_lowering *call, const bl_complex *x) {
    return (bl_complex){binary(call, BL_OP_ATAN2, x->imaginary, x->real), NULL};
}

static bl_complex direction(bl_lowering *call, const bl_complex *x) {
    bl_node *length = magnitude(call, x).real, *is_zero = equals(call, length, 0);
    return (bl_complex){fill_where(call, is_zero, 0, divide(call, x->real, length)),
                        fill_where(call, is_zero, 0, divide(call, x->imaginary, length))};
}

/* A factor of e^(x / 2) at a time, since e^x can overflow where the result does not. */
static bl_complex complex_exponential(bl_lowering *call, const bl_complex *x) {
    bl_node *root = exponential(call, multiply_constant(call, x->real, 0.5));
    bl_node *real = multiply(call, multiply(call, root, unary(call, BL_OP_COS, x->imaginary)), root);
    bl_node *imaginary = multiply(call, multiply(call, root, unary(call, BL_OP_SIN, x->imaginary)), root);
    return (bl_complex){real, where(call, equals(call, x->imaginary, 0), x->imaginary, imaginary)};
}

static bl_complex complex_logarithm(bl_lowering *call, const bl_complex *x) {
    bl_complex wide = {cast(call, x->real, BL_FLOAT64), cast(call, x->imaginary, BL_FLOAT64)};
    bl_node *length =
        dtype_of(x->real) == BL_FLOAT64
            ? magnitude(call, x).real
            : square_root(call, add(call, square(call, wide.real), square(call, wide.imaginary)));
    return (bl_complex){cast(call, logarithm(call, length), dtype_of(x->real)), phase(call, x).real};
}

static bl_complex power(bl_lowering *call, const bl_complex *x) {
    if (!bl_is_constant_at(call, "exponent", 2))
        bl_decline(call, "it raises complex numbers to a power other than 2");
    return product(call, (bl_complex[]){*x, *x});
}

static bl_complex equality(bl_lowering *call, const bl_complex *x) {
    return (bl_complex){
        bitwise_and(call, equal(call, x[0].real, x[1].real), equal(call, x[0].imaginary, x[1].imaginary)),
        NULL};
}

static bl_complex inequality(bl_lowering *call, const bl_complex *x) {
    return (bl_complex){bitwise_not(call, equality(call, x).real), NULL};
}

static bl_complex selection(bl_lowering *call, const bl_complex *x) {
    return select_between(call, cast(call, x[0].real, BL_BOOL), x[1], x[2]);
}

static bl_complex masked_fill(bl_lowering *call, const bl_complex *x) {
    if (!bl_is_complex_value(bl_argument_at(call, "self")) || tensor_at(call, "value") != NULL)
        bl_decline(call, "its value may not fit the tensor's dtype");
    return selection(call, (bl_complex[]){x[1], x[2], x[0]});
}

static formula *find_formula(const bl_lowering *call) {
    static const struct {
        const char *name;
        formula *function;
    } rows[] = {
        {"add", scaled_sum},
        {"sub", scaled_difference},
        {"rsub", reversed_difference},
        {"mul", product},
        {"div", quotient},
        {"reciprocal", inverse},
        {"neg", negation},
        {"conj_physical", conjugate},
        {"_conj_physical", conjugate},
        {"abs", magnitude},
        {"angle", phase},
        {"sgn", direction},
        {"exp", complex_exponential},
        {"log", complex_logarithm},
        {"pow", power},
        {"eq", equality},
        {"ne", inequality},
        {"where", selection},
        {"masked_fill", masked_fill},
    };
    for (size_t index = 0; index < BL_COUNT_OF(rows); index++)
        if (rule_is(call, rows[index].name))
            return rows[index].function;
    return NULL;
}

void bl_lower_complex_pointwise(bl_lowering *call) {
    formula *function = find_formula(call);
    bl_dtype dtype = bl_pointwise_dtype(call);
    if (function == NULL || !is_float(dtype) || is_half(dtype)) {
        bl_decline(call, "it takes complex numbers");
        return;
    }
    call->common_dtype = bl_dtype_with_parts(dtype);
    bl_shape shape = {0};
    bl_complex x[BL_MAX_SCHEMA_LENGTH] = {{0}};
    int count = 0;
    for (int position = 0; position < call->argument_count; position++) {
        const bl_aten_value *argument = &call->arguments[position];
        if (argument->kind == BL_ATEN_TENSOR)
            bl_broadcast_shape(call, &shape, &argument->tensor->shape);
        else if (call->parameters[position].role == BL_ROLE_DATA)
            bl_checked_operand(call, argument, dtype);
        if (call->parameters[position].role != BL_ROLE_OPTION)
            x[count++] = bl_complex_operand(call, argument, dtype);
    }
    if (bl_has_failed(call))
        return;
    bl_complex result = function(call, x);
    result.real = broadcast(call, result.real, &shape);
    bl_access layout = function == magnitude ? bl_layout_preserved(call, tensor_at(call, "self"))
                       : function == phase   ? bl_layout_contiguous(call, &shape)
                                             : bl_pointwise_layout(call, &shape);
    if (result.imaginary != NULL)
        bl_output_complex(call, result, &layout);
    else
        bl_output(call, result.real, dtype_of(result.real), &layout);
}
