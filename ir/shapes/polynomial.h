/* Polynomials with integer coefficients: the form in which sizes are added, multiplied and compared.
 *
 * The variables are *atoms*: symbols, quotients, remainders, minima and maxima. A function that returns false
 * has overflowed a coefficient or run out of room, and its result is not to be used. */
#ifndef BL_IR_SHAPES_POLYNOMIAL_H
#define BL_IR_SHAPES_POLYNOMIAL_H

#include "ir/shapes/size.h"

enum { BL_MAX_DEGREE = 12, BL_MAX_TERMS = 48 };

typedef struct bl_monomial {
    int64_t coefficient;
    int degree;
    const bl_size *atoms[BL_MAX_DEGREE]; /* In the order of bl_size_order. */
} bl_monomial;

/* No coefficient is zero. Terms are in graded lexicographic order, so a constant term is last. */
typedef struct bl_polynomial {
    int count;
    bl_monomial terms[BL_MAX_TERMS];
} bl_polynomial;

/* Python's // and %. The divisor is not zero, and the quotient fits. */
int64_t bl_floor_divide(int64_t left, int64_t right);
int64_t bl_floor_modulo(int64_t left, int64_t right);

/* An order that depends on structure alone, so that canonical forms do not depend on history. */
int bl_size_order(const bl_size *left, const bl_size *right);

void bl_polynomial_expand(bl_polynomial *result, const bl_size *size);
bool bl_polynomial_add_constant(bl_polynomial *sum, int64_t value);
/* sum += scale * addend */
bool bl_polynomial_add(bl_polynomial *sum, const bl_polynomial *addend, int64_t scale);
bool bl_polynomial_add_size(bl_polynomial *sum, const bl_size *addend, int64_t scale);
/* sum += left * right */
bool bl_polynomial_add_product(bl_polynomial *sum, const bl_polynomial *left, const bl_polynomial *right);
bool bl_polynomial_scale(bl_polynomial *polynomial, int64_t scale);

/* Long division, which leaves the remainder in `dividend`. The divisor is not zero. */
bool bl_polynomial_divide(bl_polynomial *dividend, const bl_polynomial *divisor, bl_polynomial *quotient);
/* Divides both by the largest positive term that divides all of their terms, and returns that term. */
bl_monomial bl_polynomial_cancel(bl_polynomial *left, bl_polynomial *right);
/* whole = atom * with + without */
void bl_polynomial_split(const bl_polynomial *whole, const bl_size *atom, bl_polynomial *with,
                         bl_polynomial *without);

/* Removes the constant term, and returns it. */
int64_t bl_polynomial_take_constant(bl_polynomial *polynomial);
/* Divides out, and returns, the factor that leaves coprime coefficients of which the first is positive. */
int64_t bl_polynomial_take_content(bl_polynomial *polynomial);

bool bl_polynomial_hint(const bl_polynomial *polynomial, int64_t *hint);
bool bl_polynomial_is(const bl_polynomial *polynomial, const bl_size *size);

#endif
