/* Arithmetic on sizes that never gives NULL. After a failure the results are wrong but safe to use, and the
 * error waits for the end of the pass. */
#ifndef BL_CODEGEN_LOOPS_ALGEBRA_H
#define BL_CODEGEN_LOOPS_ALGEBRA_H

#include "ir/graph/graph.h"

typedef struct bl_algebra {
    bl_shapes *shapes;
    const bl_size *zero, *one;
    bl_error error; /* The first failure. */
} bl_algebra;

bl_status bl_algebra_start(bl_algebra *algebra, bl_shapes *shapes, bl_error *error);

static inline bool bl_algebra_has_failed(const bl_algebra *algebra) {
    return algebra->error.status != BL_OK;
}

/* Notes that memory ran out unless `has_succeeded`, and returns it. */
static inline bool bl_algebra_expect(bl_algebra *algebra, bool has_succeeded) {
    if (has_succeeded)
        return true;
    if (!bl_algebra_has_failed(algebra))
        bl_fail(&algebra->error, BL_OUT_OF_MEMORY, "no memory to schedule the graph");
    return false;
}

const bl_size *bl_number(bl_algebra *algebra, int64_t value);
const bl_size *bl_plus(bl_algebra *algebra, const bl_size *left, const bl_size *right);
const bl_size *bl_times(bl_algebra *algebra, const bl_size *left, const bl_size *right);
const bl_size *bl_scaled(bl_algebra *algebra, const bl_size *size, int64_t factor);
const bl_size *bl_product_of(bl_algebra *algebra, const bl_size *const *factors, int count);
const bl_size *bl_count_of(bl_algebra *algebra, const bl_shape *shape);
/* Rounded up. */
const bl_size *bl_blocks_of(bl_algebra *algebra, const bl_size *size, int64_t block);
const bl_size *bl_at_least(bl_algebra *algebra, const bl_size *size, const bl_size *limit);
const bl_size *bl_smaller(bl_algebra *algebra, const bl_size *left, const bl_size *right);
const bl_size *bl_at_most(bl_algebra *algebra, const bl_size *size, int64_t limit);
/* NULL unless the division is exact whatever the symbols are. */
const bl_size *bl_exact_quotient(bl_algebra *algebra, const bl_size *size, const bl_size *divisor);

#endif
