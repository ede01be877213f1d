#include "ir/shapes/size.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "ir/shapes/environment.h"

enum { MAX_WEIGHT = 400 };

static const bl_size *overflow(bl_shapes *shapes) {
    return bl_shapes_fail(shapes, BL_OVERFLOW, "a size overflows 64 bits, or has too many terms");
}

static const bl_size *no_memory(bl_shapes *shapes) {
    return bl_shapes_fail(shapes, BL_OUT_OF_MEMORY, "no memory for a size");
}

static bool combine(bl_size_kind kind, int64_t left, int64_t right, int64_t *result) {
    switch (kind) {
    case BL_SIZE_SUM:
        return !__builtin_add_overflow(left, right, result);
    case BL_SIZE_PRODUCT:
        return !__builtin_mul_overflow(left, right, result);
    case BL_SIZE_FLOOR_DIVIDE:
        if (right == 0 || (left == INT64_MIN && right == -1))
            return false;
        *result = bl_floor_divide(left, right);
        return true;
    case BL_SIZE_MODULO:
        if (right == 0)
            return false;
        *result = bl_floor_modulo(left, right);
        return true;
    case BL_SIZE_MINIMUM:
        *result = left < right ? left : right;
        return true;
    default:
        *result = left > right ? left : right;
        return true;
    }
}

/* Sums and products start from their own value, and the others from their first operand. */
static bool accumulate(bl_size_kind kind, int index, int64_t operand, int64_t *total) {
    if (index > 0 || kind == BL_SIZE_SUM || kind == BL_SIZE_PRODUCT)
        return combine(kind, *total, operand, total);
    *total = operand;
    return true;
}

bool bl_size_evaluate(const bl_size *size, const int64_t *symbols, int64_t *value) {
    int64_t total = size->kind == BL_SIZE_SYMBOL ? symbols[size->value] : size->value;
    for (int index = 0; index < size->operand_count; index++) {
        int64_t operand;
        if (!bl_size_evaluate(size->operands[index], symbols, &operand) ||
            !accumulate(size->kind, index, operand, &total))
            return false;
    }
    *value = total;
    return true;
}

static bool matches(const bl_size *size, const bl_size *header, const bl_size *const *operands) {
    if (size->kind != header->kind || size->value != header->value ||
        size->operand_count != header->operand_count)
        return false;
    for (int index = 0; index < header->operand_count; index++)
        if (size->operands[index] != operands[index])
            return false;
    return true;
}

static const bl_size *intern(bl_shapes *shapes, bl_size *header, const bl_size *const *operands) {
    header->hash = bl_hash_combine(header->kind, (uint64_t)header->value);
    header->weight = 1;
    for (int index = 0; index < header->operand_count; index++) {
        if (operands[index] == NULL)
            return NULL;
        header->hash = bl_hash_combine(header->hash, operands[index]->hash);
        header->weight += operands[index]->weight;
        if (!accumulate(header->kind, index, operands[index]->hint, &header->hint))
            return overflow(shapes);
    }
    if (header->weight > MAX_WEIGHT)
        return overflow(shapes);
    uint64_t key = header->hash;
    for (const bl_size *found; (found = bl_map_get(&shapes->interned, key)) != NULL;) {
        if (matches(found, header, operands))
            return found;
        key = bl_hash_combine(key, 0);
    }
    size_t bytes = sizeof *header + (size_t)header->operand_count * sizeof(const bl_size *);
    bl_size *size = bl_arena_allocate(&shapes->arena, bytes);
    if (size == NULL || !BL_APPEND(shapes->memos, (bl_size_memo){0}))
        return no_memory(shapes);
    *size = *header;
    size->id = (int32_t)shapes->memos.count - 1;
    for (int index = 0; index < header->operand_count; index++)
        size->operands[index] = operands[index];
    return bl_map_set(&shapes->interned, key, size) ? size : no_memory(shapes);
}

const bl_size *bl_size_intern(bl_shapes *shapes, bl_size_kind kind, int64_t value,
                              const bl_size *const *operands, int operand_count) {
    bl_size header = {.kind = kind, .value = value, .hint = value, .operand_count = operand_count};
    return intern(shapes, &header, operands);
}

const bl_size *bl_size_new_symbol(bl_shapes *shapes, int64_t hint) {
    if (!BL_APPEND(shapes->symbols, (bl_symbol){0}))
        return no_memory(shapes);
    size_t index = shapes->symbols.count - 1;
    bl_size header = {.kind = BL_SIZE_SYMBOL, .value = (int64_t)index, .hint = hint};
    const bl_size *symbol = intern(shapes, &header, NULL);
    shapes->symbols.items[index].size = symbol;
    shapes->symbols.count -= symbol == NULL;
    return symbol;
}

const bl_size *bl_size_constant(bl_shapes *shapes, int64_t value) {
    const bl_size **recent = &shapes->recent_constants[(uint64_t)value % BL_RECENT_CONSTANTS];
    if (*recent == NULL || (*recent)->value != value)
        *recent = bl_size_intern(shapes, BL_SIZE_CONSTANT, value, NULL, 0);
    return *recent;
}

static const bl_size *from_term(bl_shapes *shapes, const bl_monomial *term) {
    if (term->degree == 0)
        return bl_size_constant(shapes, term->coefficient);
    if (term->degree == 1 && term->coefficient == 1)
        return term->atoms[0];
    return bl_size_intern(shapes, BL_SIZE_PRODUCT, term->coefficient, term->atoms, term->degree);
}

const bl_size *bl_size_from_polynomial(bl_shapes *shapes, const bl_polynomial *polynomial) {
    if (polynomial->count == 0)
        return bl_size_constant(shapes, 0);
    if (polynomial->count == 1)
        return from_term(shapes, &polynomial->terms[0]);
    const bl_size *operands[BL_MAX_TERMS];
    int count = 0;
    int64_t constant = 0;
    for (int index = 0; index < polynomial->count; index++) {
        if (polynomial->terms[index].degree == 0)
            constant = polynomial->terms[index].coefficient;
        else
            operands[count++] = from_term(shapes, &polynomial->terms[index]);
    }
    return bl_size_intern(shapes, BL_SIZE_SUM, constant, operands, count);
}

static bool are_constants(const bl_size *left, const bl_size *right) {
    return bl_size_is_constant(left) && bl_size_is_constant(right);
}

static const bl_size *fold(bl_shapes *shapes, bl_size_kind kind, const bl_size *left, const bl_size *right) {
    int64_t value;
    return combine(kind, left->value, right->value, &value) ? bl_size_constant(shapes, value)
                                                            : overflow(shapes);
}

static const bl_size *add_scaled(bl_shapes *shapes, const bl_size *left, const bl_size *right, int scale) {
    if (left == NULL || right == NULL)
        return NULL;
    if (bl_size_is(right, 0))
        return left;
    bl_polynomial sum;
    bl_polynomial_expand(&sum, left);
    return bl_polynomial_add_size(&sum, right, scale) ? bl_size_from_polynomial(shapes, &sum)
                                                      : overflow(shapes);
}

const bl_size *bl_size_add(bl_shapes *shapes, const bl_size *left, const bl_size *right) {
    if (are_constants(left, right))
        return fold(shapes, BL_SIZE_SUM, left, right);
    return bl_size_is(left, 0) ? right : add_scaled(shapes, left, right, 1);
}

const bl_size *bl_size_subtract(bl_shapes *shapes, const bl_size *left, const bl_size *right) {
    if (!are_constants(left, right))
        return add_scaled(shapes, left, right, -1);
    int64_t value;
    return __builtin_sub_overflow(left->value, right->value, &value) ? overflow(shapes)
                                                                     : bl_size_constant(shapes, value);
}

const bl_size *bl_size_multiply(bl_shapes *shapes, const bl_size *left, const bl_size *right) {
    if (left == NULL || right == NULL)
        return NULL;
    if (bl_size_is(left, 1) || bl_size_is(right, 0))
        return right;
    if (bl_size_is(right, 1) || bl_size_is(left, 0))
        return left;
    if (are_constants(left, right))
        return fold(shapes, BL_SIZE_PRODUCT, left, right);
    bl_polynomial first, second, product;
    bl_polynomial_expand(&first, left);
    bl_polynomial_expand(&second, right);
    product.count = 0;
    return bl_polynomial_add_product(&product, &first, &second) ? bl_size_from_polynomial(shapes, &product)
                                                                : overflow(shapes);
}

const bl_size *bl_size_product(bl_shapes *shapes, const bl_size *const *factors, int count) {
    const bl_size *product = bl_size_constant(shapes, 1);
    for (int index = 0; index < count; index++)
        product = bl_size_multiply(shapes, product, factors[index]);
    return product;
}

bool bl_size_divide_terms(bl_shapes *shapes, const bl_size *dividend, const bl_size *divisor,
                          const bl_size **quotient, const bl_size **remainder) {
    if (dividend == NULL || divisor == NULL)
        return false;
    if (are_constants(dividend, divisor)) {
        *quotient = fold(shapes, BL_SIZE_FLOOR_DIVIDE, dividend, divisor);
        *remainder = fold(shapes, BL_SIZE_MODULO, dividend, divisor);
    } else {
        bl_polynomial rest, by, whole;
        bl_polynomial_expand(&rest, dividend);
        bl_polynomial_expand(&by, divisor);
        bool fits = by.count > 0 && bl_polynomial_divide(&rest, &by, &whole);
        *quotient = fits ? bl_size_from_polynomial(shapes, &whole) : bl_size_constant(shapes, 0);
        *remainder = fits ? bl_size_from_polynomial(shapes, &rest) : dividend;
    }
    return *quotient != NULL && *remainder != NULL;
}

/* An atom that can take only one value is that value. */
static const bl_size *atom(bl_shapes *shapes, bl_size_kind kind, const bl_size *left, const bl_size *right) {
    const bl_size *size = bl_size_intern(shapes, kind, 0, (const bl_size *[]){left, right}, 2);
    if (size == NULL)
        return NULL;
    bl_range range = bl_bounds_of(shapes, size);
    return range.low == range.high ? bl_size_constant(shapes, range.low) : size;
}

/* Divides both by their common factor, and returns it. */
static const bl_size *cancel(bl_shapes *shapes, const bl_size **left, const bl_size **right) {
    bl_polynomial first, second;
    bl_polynomial_expand(&first, *left);
    bl_polynomial_expand(&second, *right);
    bl_monomial common = bl_polynomial_cancel(&first, &second);
    *left = bl_size_from_polynomial(shapes, &first);
    *right = bl_size_from_polynomial(shapes, &second);
    return from_term(shapes, &common);
}

static bool is_reduced(bl_shapes *shapes, const bl_size *remainder, const bl_size *divisor) {
    const bl_size *zero = bl_size_constant(shapes, 0);
    return remainder == zero || (bl_bounds_prove(shapes, zero, BL_LESS_EQUAL, remainder) &&
                                 bl_bounds_prove(shapes, remainder, BL_LESS, divisor));
}

static bool is_positive_constant(const bl_size *size) {
    return bl_size_is_constant(size) && size->value > 0;
}

static const bl_size *floor_divide(bl_shapes *shapes, const bl_size *left, const bl_size *right) {
    const bl_size *quotient, *rest;
    if (!bl_size_divide_terms(shapes, left, right, &quotient, &rest))
        return NULL;
    if (are_constants(rest, right) || is_reduced(shapes, rest, right))
        return quotient;
    /* (x // a + b) // c is (x + a * b) // (a * c), so a stack of strided layers stays one division. */
    bool has_addend = rest->kind == BL_SIZE_SUM && rest->operand_count == 1;
    const bl_size *inner = has_addend ? rest->operands[0] : rest;
    if (inner->kind == BL_SIZE_FLOOR_DIVIDE && is_positive_constant(inner->operands[1]) &&
        is_positive_constant(right) && inner->operands[1]->value <= INT32_MAX && right->value <= INT32_MAX) {
        const bl_size *addend = bl_size_constant(shapes, has_addend ? rest->value : 0);
        rest = bl_size_add(shapes, inner->operands[0], bl_size_multiply(shapes, addend, inner->operands[1]));
        right = bl_size_multiply(shapes, right, inner->operands[1]);
        return bl_size_add(shapes, quotient, floor_divide(shapes, rest, right));
    }
    if (cancel(shapes, &rest, &right) == NULL)
        return NULL;
    if (are_constants(rest, right))
        return bl_size_add(shapes, quotient, fold(shapes, BL_SIZE_FLOOR_DIVIDE, rest, right));
    return bl_size_add(shapes, quotient, atom(shapes, BL_SIZE_FLOOR_DIVIDE, rest, right));
}

static const bl_size *modulo(bl_shapes *shapes, const bl_size *left, const bl_size *right) {
    if (are_constants(left, right))
        return fold(shapes, BL_SIZE_MODULO, left, right);
    const bl_size *quotient, *rest;
    if (!bl_size_divide_terms(shapes, left, right, &quotient, &rest))
        return NULL;
    if (is_reduced(shapes, rest, right))
        return rest;
    /* -(x % d) % d pads x to a multiple of d. In this form, their sum is plainly one. */
    const bl_size *inner =
        rest->kind == BL_SIZE_PRODUCT && rest->operand_count == 1 ? rest->operands[0] : rest;
    if (inner != rest && rest->value == -1 && inner->kind == BL_SIZE_MODULO && inner->operands[1] == right &&
        is_positive_constant(right)) {
        const bl_size *raised =
            bl_size_add(shapes, inner->operands[0], bl_size_constant(shapes, right->value - 1));
        const bl_size *multiple = bl_size_multiply(shapes, right, floor_divide(shapes, raised, right));
        return bl_size_subtract(shapes, multiple, inner->operands[0]);
    }
    const bl_size *common = cancel(shapes, &rest, &right);
    if (are_constants(rest, right))
        return bl_size_multiply(shapes, common, fold(shapes, BL_SIZE_MODULO, rest, right));
    return bl_size_multiply(shapes, common, atom(shapes, BL_SIZE_MODULO, rest, right));
}

/* Without this guard, a division that cancels would succeed where Python raises. */
static bool guard_divisor(bl_shapes *shapes, const bl_size *divisor) {
    if (divisor == NULL)
        return false;
    if (divisor->hint == 0) {
        bl_shapes_fail(shapes, BL_INVALID_ARGUMENT, "a size is divided by zero");
        return false;
    }
    return bl_size_is_constant(divisor) ||
           bl_shapes_decide(shapes, divisor, BL_NOT_EQUAL, bl_size_constant(shapes, 0));
}

const bl_size *bl_size_floor_divide(bl_shapes *shapes, const bl_size *left, const bl_size *right) {
    if (!guard_divisor(shapes, right))
        return NULL;
    return floor_divide(shapes, bl_size_simplify(shapes, left), bl_size_simplify(shapes, right));
}

const bl_size *bl_size_modulo(bl_shapes *shapes, const bl_size *left, const bl_size *right) {
    if (!guard_divisor(shapes, right))
        return NULL;
    return modulo(shapes, bl_size_simplify(shapes, left), bl_size_simplify(shapes, right));
}

static const bl_size *extremum(bl_shapes *shapes, bl_size_kind kind, const bl_size *left,
                               const bl_size *right) {
    if (left == NULL || right == NULL)
        return NULL;
    if (bl_bounds_prove(shapes, left, BL_LESS_EQUAL, right))
        return kind == BL_SIZE_MINIMUM ? left : right;
    if (bl_bounds_prove(shapes, right, BL_LESS_EQUAL, left))
        return kind == BL_SIZE_MINIMUM ? right : left;
    return bl_size_order(left, right) < 0 ? atom(shapes, kind, left, right) : atom(shapes, kind, right, left);
}

const bl_size *bl_size_minimum(bl_shapes *shapes, const bl_size *left, const bl_size *right) {
    return extremum(shapes, BL_SIZE_MINIMUM, bl_size_simplify(shapes, left), bl_size_simplify(shapes, right));
}

const bl_size *bl_size_maximum(bl_shapes *shapes, const bl_size *left, const bl_size *right) {
    return extremum(shapes, BL_SIZE_MAXIMUM, bl_size_simplify(shapes, left), bl_size_simplify(shapes, right));
}

/* c * d * (x // d) is c * (x - x % d), which is simpler once a guard has fixed x % d. */
static const bl_size *simplify_product(bl_shapes *shapes, const bl_size *size) {
    int64_t coefficient = size->value;
    const bl_size *product = bl_size_constant(shapes, 1);
    for (int index = 0; index < size->operand_count; index++) {
        const bl_size *factor = bl_size_simplify(shapes, size->operands[index]);
        if (factor->kind == BL_SIZE_FLOOR_DIVIDE && is_positive_constant(factor->operands[1]) &&
            coefficient % factor->operands[1]->value == 0) {
            const bl_size *rest = modulo(shapes, factor->operands[0], factor->operands[1]);
            if (bl_size_is_constant(rest)) {
                coefficient /= factor->operands[1]->value;
                factor = bl_size_subtract(shapes, factor->operands[0], rest);
            }
        }
        product = bl_size_multiply(shapes, product, factor);
    }
    return bl_size_multiply(shapes, product, bl_size_constant(shapes, coefficient));
}

static const bl_size *rebuild(bl_shapes *shapes, const bl_size *size) {
    if (size->kind == BL_SIZE_SYMBOL) {
        const bl_size *replacement = shapes->symbols.items[size->value].replacement;
        return replacement != NULL ? bl_size_simplify(shapes, replacement) : size;
    }
    if (size->kind == BL_SIZE_PRODUCT)
        return simplify_product(shapes, size);
    if (size->kind == BL_SIZE_SUM) {
        const bl_size *sum = bl_size_constant(shapes, size->value);
        for (int index = 0; index < size->operand_count; index++)
            sum = bl_size_add(shapes, sum, bl_size_simplify(shapes, size->operands[index]));
        return sum;
    }
    const bl_size *left = bl_size_simplify(shapes, size->operands[0]);
    const bl_size *right = bl_size_simplify(shapes, size->operands[1]);
    if (size->kind == BL_SIZE_FLOOR_DIVIDE)
        return floor_divide(shapes, left, right);
    if (size->kind == BL_SIZE_MODULO)
        return modulo(shapes, left, right);
    return extremum(shapes, size->kind, left, right);
}

const bl_size *bl_size_simplify(bl_shapes *shapes, const bl_size *size) {
    if (size == NULL || size->kind == BL_SIZE_CONSTANT)
        return size;
    if (shapes->memos.items[size->id].simplified_version == shapes->version)
        return shapes->memos.items[size->id].simplified;
    shapes->attempts++;
    const bl_size *simplified = rebuild(shapes, size);
    if (simplified != NULL) {
        bl_range range = bl_bounds_of(shapes, simplified);
        if (range.low == range.high)
            simplified = bl_size_constant(shapes, range.low);
    }
    shapes->attempts--;
    bl_size_memo *memo = &shapes->memos.items[size->id];
    memo->simplified = simplified != NULL ? simplified : size;
    memo->simplified_version = shapes->version;
    return memo->simplified;
}

typedef struct text {
    char *buffer;
    size_t capacity, length;
} text;

__attribute__((format(printf, 2, 3))) static void append(text *out, const char *format, ...) {
    if (out->length >= out->capacity)
        return;
    va_list arguments;
    va_start(arguments, format);
    out->length +=
        (size_t)vsnprintf(out->buffer + out->length, out->capacity - out->length, format, arguments);
    va_end(arguments);
}

static void append_size(text *out, const bl_size *size);

static void append_factor(text *out, const bl_size *size) {
    bool is_bare = size->operand_count == 0 || size->kind == BL_SIZE_MINIMUM || size->kind == BL_SIZE_MAXIMUM;
    append(out, "%s", is_bare ? "" : "(");
    append_size(out, size);
    append(out, "%s", is_bare ? "" : ")");
}

static uint64_t magnitude(int64_t value) {
    return value < 0 ? -(uint64_t)value : (uint64_t)value;
}

static void append_term(text *out, const bl_size *term, bool is_first) {
    bool is_product = term->kind == BL_SIZE_PRODUCT;
    if (is_product && term->value < 0)
        append(out, "%s", is_first ? "-" : " - ");
    else if (!is_first)
        append(out, " + ");
    if (!is_product) {
        append_size(out, term);
        return;
    }
    if (magnitude(term->value) != 1)
        append(out, "%" PRIu64 "*", magnitude(term->value));
    for (int index = 0; index < term->operand_count; index++) {
        append(out, "%s", index > 0 ? "*" : "");
        append_factor(out, term->operands[index]);
    }
}

static void append_size(text *out, const bl_size *size) {
    switch (size->kind) {
    case BL_SIZE_CONSTANT:
    case BL_SIZE_SYMBOL:
        append(out, "%s%" PRId64, size->kind == BL_SIZE_SYMBOL ? "s" : "", size->value);
        break;
    case BL_SIZE_SUM:
        for (int index = 0; index < size->operand_count; index++)
            append_term(out, size->operands[index], index == 0);
        if (size->value != 0)
            append(out, " %c %" PRIu64, size->value < 0 ? '-' : '+', magnitude(size->value));
        break;
    case BL_SIZE_PRODUCT:
        append_term(out, size, true);
        break;
    case BL_SIZE_FLOOR_DIVIDE:
    case BL_SIZE_MODULO:
        append_factor(out, size->operands[0]);
        append(out, "%s", size->kind == BL_SIZE_MODULO ? "%" : "//");
        append_factor(out, size->operands[1]);
        break;
    case BL_SIZE_MINIMUM:
    case BL_SIZE_MAXIMUM:
        append(out, "%s(", size->kind == BL_SIZE_MINIMUM ? "min" : "max");
        append_size(out, size->operands[0]);
        append(out, ", ");
        append_size(out, size->operands[1]);
        append(out, ")");
        break;
    }
}

const char *bl_size_format(const bl_size *size, char *buffer, size_t capacity) {
    text out = {buffer, capacity, 0};
    if (size == NULL)
        append(&out, "?");
    else
        append_size(&out, size);
    return buffer;
}

void bl_spell_symbols(const char *formula, const char *const *names, size_t count, char *buffer,
                      size_t capacity) {
    size_t length = 0;
    buffer[0] = '\0';
    while (*formula != '\0' && length < capacity) {
        char *end = NULL;
        size_t symbol = formula[0] == 's' && formula[1] >= '0' && formula[1] <= '9'
                            ? strtoul(formula + 1, &end, 10)
                            : count;
        const char *name = symbol < count ? names[symbol] : NULL;
        length += (size_t)(name != NULL ? snprintf(buffer + length, capacity - length, "%s", name)
                                        : snprintf(buffer + length, capacity - length, "%c", *formula));
        formula = name != NULL ? end : formula + 1;
    }
}
