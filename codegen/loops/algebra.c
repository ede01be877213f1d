#include "codegen/loops/algebra.h"

#include "ir/shapes/environment.h"

bl_status bl_algebra_start(bl_algebra *algebra, bl_shapes *shapes, bl_error *error) {
    *algebra = (bl_algebra){
        .shapes = shapes, .zero = bl_size_constant(shapes, 0), .one = bl_size_constant(shapes, 1)};
    if (algebra->zero == NULL || algebra->one == NULL)
        return bl_fail(error, BL_OUT_OF_MEMORY, "no memory for a size");
    return BL_OK;
}

static const bl_size *checked(bl_algebra *algebra, const bl_size *size) {
    if (size != NULL)
        return size;
    if (!bl_algebra_has_failed(algebra))
        algebra->error = *bl_shapes_error(algebra->shapes);
    bl_algebra_expect(algebra, false);
    return algebra->one;
}

const bl_size *bl_number(bl_algebra *algebra, int64_t value) {
    return checked(algebra, bl_size_constant(algebra->shapes, value));
}

const bl_size *bl_plus(bl_algebra *algebra, const bl_size *left, const bl_size *right) {
    if (left == algebra->zero || right == algebra->zero)
        return left == algebra->zero ? right : left;
    return checked(algebra, bl_size_add(algebra->shapes, left, right));
}

const bl_size *bl_times(bl_algebra *algebra, const bl_size *left, const bl_size *right) {
    if (left == algebra->zero || right == algebra->one)
        return left;
    if (right == algebra->zero || left == algebra->one)
        return right;
    return checked(algebra, bl_size_multiply(algebra->shapes, left, right));
}

const bl_size *bl_scaled(bl_algebra *algebra, const bl_size *size, int64_t factor) {
    return bl_times(algebra, size, bl_number(algebra, factor));
}

const bl_size *bl_product_of(bl_algebra *algebra, const bl_size *const *factors, int count) {
    const bl_size *product = algebra->one;
    for (int index = 0; index < count; index++)
        product = bl_times(algebra, product, factors[index]);
    return product;
}

const bl_size *bl_count_of(bl_algebra *algebra, const bl_shape *shape) {
    return bl_product_of(algebra, shape->sizes, shape->rank);
}

const bl_size *bl_blocks_of(bl_algebra *algebra, const bl_size *size, int64_t block) {
    const bl_size *padded = bl_plus(algebra, size, bl_number(algebra, block - 1));
    return checked(algebra, bl_size_floor_divide(algebra->shapes, padded, bl_number(algebra, block)));
}

const bl_size *bl_at_least(bl_algebra *algebra, const bl_size *size, const bl_size *limit) {
    return checked(algebra, bl_size_maximum(algebra->shapes, size, limit));
}

const bl_size *bl_smaller(bl_algebra *algebra, const bl_size *left, const bl_size *right) {
    return checked(algebra, bl_size_minimum(algebra->shapes, left, right));
}

const bl_size *bl_at_most(bl_algebra *algebra, const bl_size *size, int64_t limit) {
    return bl_smaller(algebra, size, bl_number(algebra, limit));
}

const bl_size *bl_exact_quotient(bl_algebra *algebra, const bl_size *size, const bl_size *divisor) {
    if (divisor->hint <= 0 || size->hint % divisor->hint != 0)
        return NULL;
    const bl_size *quotient, *remainder;
    if (!bl_size_divide_terms(algebra->shapes, size, divisor, &quotient, &remainder))
        return NULL;
    return remainder == algebra->zero ? quotient : NULL;
}
