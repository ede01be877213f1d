#include "ir/shapes/polynomial.h"

#include <string.h>

int64_t bl_floor_divide(int64_t left, int64_t right) {
    return left / right - (left % right != 0 && (left < 0) != (right < 0));
}

int64_t bl_floor_modulo(int64_t left, int64_t right) {
    int64_t remainder = right == -1 ? 0 : left % right;
    return remainder != 0 && (remainder < 0) != (right < 0) ? remainder + right : remainder;
}

/* Positive. It is 1 where the true answer does not fit. */
static int64_t common_divisor(int64_t left, int64_t right) {
    uint64_t larger = left < 0 ? -(uint64_t)left : (uint64_t)left;
    uint64_t smaller = right < 0 ? -(uint64_t)right : (uint64_t)right;
    while (smaller != 0) {
        uint64_t remainder = larger % smaller;
        larger = smaller;
        smaller = remainder;
    }
    return larger == 0 || larger > INT64_MAX ? 1 : (int64_t)larger;
}

int bl_size_order(const bl_size *left, const bl_size *right) {
    if (left->kind != right->kind)
        return left->kind < right->kind ? -1 : 1;
    if (left->value != right->value)
        return left->value < right->value ? -1 : 1;
    if (left->hash != right->hash)
        return left->hash < right->hash ? -1 : 1;
    return (left->id > right->id) - (left->id < right->id);
}

static int term_order(const bl_monomial *left, const bl_monomial *right) {
    if (left->degree != right->degree)
        return right->degree - left->degree;
    for (int index = 0; index < left->degree; index++)
        if (left->atoms[index] != right->atoms[index])
            return bl_size_order(left->atoms[index], right->atoms[index]);
    return 0;
}

static bl_monomial term_of(const bl_size *size) {
    if (size->kind != BL_SIZE_PRODUCT)
        return (bl_monomial){1, 1, {size}};
    bl_monomial term = {size->value, size->operand_count, {NULL}};
    for (int index = 0; index < size->operand_count; index++)
        term.atoms[index] = size->operands[index];
    return term;
}

static bool multiply_terms(const bl_monomial *left, const bl_monomial *right, bl_monomial *product) {
    product->degree = left->degree + right->degree;
    if (product->degree > BL_MAX_DEGREE)
        return false;
    int from_left = 0;
    int from_right = 0;
    for (int index = 0; index < product->degree; index++) {
        bool take_left =
            from_right == right->degree ||
            (from_left < left->degree && bl_size_order(left->atoms[from_left], right->atoms[from_right]) < 0);
        product->atoms[index] = take_left ? left->atoms[from_left++] : right->atoms[from_right++];
    }
    return !__builtin_mul_overflow(left->coefficient, right->coefficient, &product->coefficient);
}

/* Divides by the atom once, if it is a factor. */
static bool remove_atom(bl_monomial *term, const bl_size *atom) {
    for (int index = 0; index < term->degree; index++) {
        if (term->atoms[index] != atom)
            continue;
        term->degree--;
        for (; index < term->degree; index++)
            term->atoms[index] = term->atoms[index + 1];
        return true;
    }
    return false;
}

/* False unless the division is exact. */
static bool divide_term(bl_monomial *term, const bl_monomial *divisor) {
    if (divisor->coefficient == -1 && term->coefficient == INT64_MIN)
        return false;
    if (term->coefficient % divisor->coefficient != 0)
        return false;
    term->coefficient /= divisor->coefficient;
    for (int index = 0; index < divisor->degree; index++)
        if (!remove_atom(term, divisor->atoms[index]))
            return false;
    return true;
}

void bl_polynomial_expand(bl_polynomial *result, const bl_size *size) {
    result->count = 0;
    if (size->kind != BL_SIZE_SUM && size->kind != BL_SIZE_CONSTANT) {
        result->terms[result->count++] = term_of(size);
        return;
    }
    for (int index = 0; index < size->operand_count; index++)
        result->terms[result->count++] = term_of(size->operands[index]);
    if (size->value != 0)
        result->terms[result->count++] = (bl_monomial){.coefficient = size->value};
}

static bool add_term(bl_polynomial *sum, const bl_monomial *term) {
    if (term->coefficient == 0)
        return true;
    int index = 0;
    while (index < sum->count && term_order(&sum->terms[index], term) < 0)
        index++;
    bl_monomial *place = &sum->terms[index];
    if (index < sum->count && term_order(place, term) == 0) {
        if (__builtin_add_overflow(place->coefficient, term->coefficient, &place->coefficient))
            return false;
        if (place->coefficient == 0) {
            sum->count--;
            memmove(place, place + 1, (size_t)(sum->count - index) * sizeof *place);
        }
        return true;
    }
    if (sum->count == BL_MAX_TERMS)
        return false;
    memmove(place + 1, place, (size_t)(sum->count - index) * sizeof *place);
    *place = *term;
    sum->count++;
    return true;
}

bool bl_polynomial_add_constant(bl_polynomial *sum, int64_t value) {
    return add_term(sum, &(bl_monomial){.coefficient = value});
}

static bool add_multiple(bl_polynomial *sum, const bl_polynomial *addend, const bl_monomial *factor) {
    for (int index = 0; index < addend->count; index++) {
        bl_monomial product;
        if (!multiply_terms(&addend->terms[index], factor, &product) || !add_term(sum, &product))
            return false;
    }
    return true;
}

bool bl_polynomial_add(bl_polynomial *sum, const bl_polynomial *addend, int64_t scale) {
    return add_multiple(sum, addend, &(bl_monomial){.coefficient = scale});
}

bool bl_polynomial_add_size(bl_polynomial *sum, const bl_size *addend, int64_t scale) {
    bl_polynomial expanded;
    bl_polynomial_expand(&expanded, addend);
    return bl_polynomial_add(sum, &expanded, scale);
}

bool bl_polynomial_add_product(bl_polynomial *sum, const bl_polynomial *left, const bl_polynomial *right) {
    for (int index = 0; index < right->count; index++)
        if (!add_multiple(sum, left, &right->terms[index]))
            return false;
    return true;
}

bool bl_polynomial_scale(bl_polynomial *polynomial, int64_t scale) {
    if (scale == 0)
        polynomial->count = 0;
    for (int index = 0; index < polynomial->count; index++) {
        int64_t *coefficient = &polynomial->terms[index].coefficient;
        if (__builtin_mul_overflow(*coefficient, scale, coefficient))
            return false;
    }
    return true;
}

bool bl_polynomial_divide(bl_polynomial *dividend, const bl_polynomial *divisor, bl_polynomial *quotient) {
    const bl_monomial *leading = &divisor->terms[0];
    quotient->count = 0;
    /* A subtraction removes one term and changes only later ones, so one pass is enough. */
    for (int index = 0; index < dividend->count;) {
        bl_monomial part = dividend->terms[index];
        if (part.degree == 0 && leading->degree == 0 && leading->coefficient != -1) {
            part.coefficient = bl_floor_divide(part.coefficient, leading->coefficient);
            dividend->count--;
            int64_t rest = bl_floor_modulo(dividend->terms[index].coefficient, leading->coefficient);
            return add_term(quotient, &part) && bl_polynomial_add_constant(dividend, rest);
        }
        if (!divide_term(&part, leading) || part.coefficient == INT64_MIN) {
            index++;
            continue;
        }
        if (!add_term(quotient, &part))
            return false;
        part.coefficient = -part.coefficient;
        if (!add_multiple(dividend, divisor, &part))
            return false;
    }
    return true;
}

static void keep_common_factors(bl_monomial *common, const bl_polynomial *polynomial) {
    for (int index = 0; index < polynomial->count; index++) {
        bl_monomial term = polynomial->terms[index];
        common->coefficient = common_divisor(common->coefficient, term.coefficient);
        int kept = 0;
        for (int atom = 0; atom < common->degree; atom++)
            if (remove_atom(&term, common->atoms[atom]))
                common->atoms[kept++] = common->atoms[atom];
        common->degree = kept;
    }
}

bl_monomial bl_polynomial_cancel(bl_polynomial *left, bl_polynomial *right) {
    bl_monomial common = right->terms[0];
    keep_common_factors(&common, left);
    keep_common_factors(&common, right);
    for (int index = 0; index < left->count; index++)
        divide_term(&left->terms[index], &common);
    for (int index = 0; index < right->count; index++)
        divide_term(&right->terms[index], &common);
    return common;
}

void bl_polynomial_split(const bl_polynomial *whole, const bl_size *atom, bl_polynomial *with,
                         bl_polynomial *without) {
    with->count = 0;
    without->count = 0;
    for (int index = 0; index < whole->count; index++) {
        bl_monomial term = whole->terms[index];
        bl_polynomial *part = remove_atom(&term, atom) ? with : without;
        part->terms[part->count++] = term;
    }
}

int64_t bl_polynomial_take_constant(bl_polynomial *polynomial) {
    if (polynomial->count == 0 || polynomial->terms[polynomial->count - 1].degree > 0)
        return 0;
    return polynomial->terms[--polynomial->count].coefficient;
}

int64_t bl_polynomial_take_content(bl_polynomial *polynomial) {
    if (polynomial->count == 0)
        return 1;
    int64_t content = 0;
    for (int index = 0; index < polynomial->count; index++) {
        if (polynomial->terms[index].coefficient == INT64_MIN)
            return 1;
        content = common_divisor(content, polynomial->terms[index].coefficient);
    }
    if (polynomial->terms[0].coefficient < 0)
        content = -content;
    for (int index = 0; index < polynomial->count; index++)
        polynomial->terms[index].coefficient /= content;
    return content;
}

bool bl_polynomial_hint(const bl_polynomial *polynomial, int64_t *hint) {
    *hint = 0;
    for (int index = 0; index < polynomial->count; index++) {
        const bl_monomial *term = &polynomial->terms[index];
        int64_t product = term->coefficient;
        for (int atom = 0; atom < term->degree; atom++)
            if (__builtin_mul_overflow(product, term->atoms[atom]->hint, &product))
                return false;
        if (__builtin_add_overflow(*hint, product, hint))
            return false;
    }
    return true;
}

bool bl_polynomial_is(const bl_polynomial *polynomial, const bl_size *size) {
    bl_polynomial other;
    bl_polynomial_expand(&other, size);
    if (other.count != polynomial->count)
        return false;
    for (int index = 0; index < other.count; index++)
        if (other.terms[index].coefficient != polynomial->terms[index].coefficient ||
            term_order(&other.terms[index], &polynomial->terms[index]) != 0)
            return false;
    return true;
}
