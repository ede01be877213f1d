/* Symbolic integers: sizes, strides, offsets, and Python ints that change between calls.
 *
 * A size is immutable, canonical and interned in its shape environment, so equal pointers mean equal values.
 * The converse holds once bl_size_simplify has applied the equalities that guards have added since.
 *
 * A builder that fails (no memory, overflow, division by zero) stores the error in the environment and
 * returns NULL. Given NULL, it returns NULL, so a chain of calls needs one test at its end. */
#ifndef BL_IR_SHAPES_SIZE_H
#define BL_IR_SHAPES_SIZE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct bl_shapes bl_shapes;

typedef enum bl_size_kind {
    BL_SIZE_CONSTANT,     /* value */
    BL_SIZE_SYMBOL,       /* symbols[value] */
    BL_SIZE_SUM,          /* value + operands[0] + operands[1] + ... */
    BL_SIZE_PRODUCT,      /* value * operands[0] * operands[1] * ... */
    BL_SIZE_FLOOR_DIVIDE, /* Python's // on two operands */
    BL_SIZE_MODULO,       /* Python's % on two operands */
    BL_SIZE_MINIMUM,      /* of two operands */
    BL_SIZE_MAXIMUM,      /* of two operands */
} bl_size_kind;

typedef struct bl_size {
    bl_size_kind kind;
    int32_t id; /* Dense, in order of creation. */
    int64_t value;
    int64_t hint;   /* Its value in the call being recorded. */
    uint64_t hash;  /* Of its structure alone, so it is the same in every environment. */
    int32_t weight; /* Its nodes, counted as a tree. Builders bound this, and so every walk over it. */
    int operand_count;
    const struct bl_size *operands[];
} bl_size;

const bl_size *bl_size_constant(bl_shapes *shapes, int64_t value);
const bl_size *bl_size_add(bl_shapes *shapes, const bl_size *left, const bl_size *right);
const bl_size *bl_size_subtract(bl_shapes *shapes, const bl_size *left, const bl_size *right);
const bl_size *bl_size_multiply(bl_shapes *shapes, const bl_size *left, const bl_size *right);
/* These two guard that the divisor is not zero. */
const bl_size *bl_size_floor_divide(bl_shapes *shapes, const bl_size *left, const bl_size *right);
const bl_size *bl_size_modulo(bl_shapes *shapes, const bl_size *left, const bl_size *right);
const bl_size *bl_size_minimum(bl_shapes *shapes, const bl_size *left, const bl_size *right);
const bl_size *bl_size_maximum(bl_shapes *shapes, const bl_size *left, const bl_size *right);
const bl_size *bl_size_product(bl_shapes *shapes, const bl_size *const *factors, int count);

/* The same value, with every equality that the guards imply applied. */
const bl_size *bl_size_simplify(bl_shapes *shapes, const bl_size *size);

/* Bounds that hold whenever the guards do. INT64_MIN and INT64_MAX stand for no bound. */
typedef struct bl_range {
    int64_t low, high;
} bl_range;
bl_range bl_size_range(bl_shapes *shapes, const bl_size *size);

static inline bool bl_size_is_constant(const bl_size *size) {
    return size != NULL && size->kind == BL_SIZE_CONSTANT;
}

static inline bool bl_size_is(const bl_size *size, int64_t value) {
    return bl_size_is_constant(size) && size->value == value;
}

/* False on overflow or division by zero. Any thread may call it. */
bool bl_size_evaluate(const bl_size *size, const int64_t *symbols, int64_t *value);

/* Writes text such as "2*s0 + 1", cut to fit, and returns `buffer`. */
const char *bl_size_format(const bl_size *size, char *buffer, size_t capacity);
/* Copies text such as "2*s0 <= 16", with the name of each symbol in its place: "2*x.size(0) <= 16". */
void bl_spell_symbols(const char *formula, const char *const *names, size_t count, char *buffer,
                      size_t capacity);

#endif
