/* Arithmetic on accesses. */
#include "ir/graph/builder.h"
#include "ir/graph/views.h"
#include "ir/shapes/environment.h"

const bl_size *bl_shape_element_count(bl_shapes *shapes, const bl_shape *shape) {
    return bl_size_product(shapes, shape->sizes, shape->rank);
}

bl_access bl_access_dense(bl_shapes *shapes, const bl_shape *shape) {
    bl_access access = {.offset = bl_size_constant(shapes, 0)};
    const bl_size *stride = bl_size_constant(shapes, 1);
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        access.strides[axis] = stride;
        if (axis > 0)
            stride = bl_size_multiply(shapes, stride, shape->sizes[axis]);
    }
    return access;
}

bool bl_access_fits(const bl_shape *shape, const bl_access *access, const bl_shape *source) {
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->sizes[axis]->hint == 0)
            return true;
    int64_t first = access->offset->hint;
    int64_t last = first;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t reach;
        if (__builtin_mul_overflow(shape->sizes[axis]->hint - 1, access->strides[axis]->hint, &reach) ||
            __builtin_add_overflow(reach < 0 ? first : last, reach, reach < 0 ? &first : &last))
            return false;
    }
    int64_t count = 1;
    for (int axis = 0; axis < source->rank; axis++)
        count *= source->sizes[axis]->hint;
    return first >= 0 && last < count;
}

static const bl_size *negate(bl_shapes *shapes, const bl_size *size) {
    return bl_size_subtract(shapes, bl_size_constant(shapes, 0), size);
}

/* Writes a distance in the mixed radix of the source's sizes. The identity is exact whatever the digits are,
 * so the hints may guide them. Whether each is in range is asked later. */
static bool split_distance(bl_shapes *shapes, const bl_size *distance, const bl_shape *source, int outermost,
                           const bl_size **digits) {
    if (distance == NULL)
        return false;
    bool is_negative = distance->hint < 0;
    const bl_size *rest = bl_size_simplify(shapes, is_negative ? negate(shapes, distance) : distance);
    for (int axis = source->rank - 1; axis >= outermost; axis--) {
        const bl_size *size = source->sizes[axis];
        const bl_size *digit = rest;
        if (axis > outermost) {
            if (size->hint == 0 || !bl_size_divide_terms(shapes, rest, size, &rest, &digit))
                return false;
            /* Polynomial division gives (n - 1) / n as 1 with remainder -1. Borrow to make that n - 1. */
            if (digit->hint < 0) {
                digit = bl_size_add(shapes, digit, size);
                rest = bl_size_subtract(shapes, rest, bl_size_constant(shapes, 1));
            }
        }
        digits[axis] = is_negative ? negate(shapes, digit) : digit;
        if (digits[axis] == NULL)
            return false;
    }
    return true;
}

static bool at_most(bl_shapes *shapes, const bl_size *left, const bl_size *right, bool should_guard) {
    if (left == NULL || right == NULL || left->hint > right->hint)
        return false;
    return !should_guard || bl_shapes_decide(shapes, left, BL_LESS_EQUAL, right);
}

static bool stays_on_axis(bl_shapes *shapes, const bl_shape *shape, const bl_axis_map *map, int axis,
                          const bl_size *size, bool should_guard) {
    const bl_size *zero = bl_size_constant(shapes, 0);
    const bl_size *one = bl_size_constant(shapes, 1);
    const bl_size *first = map->origin[axis];
    const bl_size *last = first;
    for (int index = 0; index < shape->rank; index++) {
        const bl_size *step = map->steps[index][axis];
        if (step == zero)
            continue;
        bool descends = step->hint < 0;
        if (!at_most(shapes, descends ? step : zero, descends ? zero : step, should_guard))
            return false;
        const bl_size **end = descends ? &first : &last;
        const bl_size *reach =
            bl_size_multiply(shapes, step, bl_size_subtract(shapes, shape->sizes[index], one));
        *end = bl_size_add(shapes, *end, reach);
    }
    return at_most(shapes, zero, first, should_guard) &&
           at_most(shapes, bl_size_add(shapes, last, one), size, should_guard);
}

static bool map_axes(bl_shapes *shapes, const bl_shape *shape, const bl_access *access,
                     const bl_shape *source, bl_axis_map *map) {
    int outermost = 0;
    while (outermost < source->rank && bl_size_is(source->sizes[outermost], 1))
        outermost++;
    if (!split_distance(shapes, access->offset, source, outermost, map->origin))
        return false;
    for (int index = 0; index < shape->rank; index++)
        if (!bl_size_is(shape->sizes[index], 1) && !bl_size_is(access->strides[index], 0) &&
            !split_distance(shapes, access->strides[index], source, outermost, map->steps[index]))
            return false;
    /* The hints answer first, so that a refusal adds no guard. The outermost axis needs no test, since every
     * position is within the source. */
    for (int should_guard = 0; should_guard <= 1; should_guard++)
        for (int axis = outermost + 1; axis < source->rank; axis++)
            if (!stays_on_axis(shapes, shape, map, axis, source->sizes[axis], should_guard))
                return false;
    return true;
}

bool bl_access_by_axis(bl_shapes *shapes, const bl_shape *shape, const bl_access *access,
                       const bl_shape *source, bl_axis_map *map) {
    const bl_size *zero = bl_size_constant(shapes, 0);
    if (zero == NULL)
        return false;
    bl_shape simplified = {.rank = source->rank};
    for (int axis = 0; axis < source->rank; axis++) {
        simplified.sizes[axis] = bl_size_simplify(shapes, source->sizes[axis]);
        map->origin[axis] = zero;
        for (int index = 0; index < shape->rank; index++)
            map->steps[index][axis] = zero;
    }
    if (bl_shape_is_empty(shape))
        return true;
    shapes->attempts++;
    bool is_mapped = map_axes(shapes, shape, access, &simplified, map);
    shapes->attempts--;
    return is_mapped;
}
