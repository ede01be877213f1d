/* Constant and frozen weights are packed into panels ahead of any run. */
#include "codegen/gemm/blocking.h"

/* Some matrices of known weights, and the width of their panels. Strides count elements. */
typedef struct packing {
    int64_t offset, count, depth, columns, matrix_stride, depth_stride, column_stride, width, element_bytes;
} packing;

/* A few columns at a time, since the lines of many could all fall in one set of the cache. */
static void pack_panel(const packing *part, const char *source, char *target, int64_t columns,
                       int64_t bytes) {
    int64_t run = part->column_stride == 1 ? columns : 8;
    for (int64_t first = 0; first < columns; first += run) {
        int64_t count = columns - first < run ? columns - first : run;
        for (int64_t step = 0; step < part->depth; step++) {
            char *to = target + (step * part->width + first) * bytes;
            const char *from = source + (step * part->depth_stride + first * part->column_stride) * bytes;
            int64_t stride = part->column_stride * bytes;
            for (int64_t column = 0; bytes == sizeof(float) && column < count; column++)
                memcpy(to + column * bytes, from + column * stride, sizeof(float));
            for (int64_t column = 0; bytes == sizeof(double) && column < count; column++)
                memcpy(to + column * bytes, from + column * stride, sizeof(double));
        }
    }
}

/* As [matrix][panel][depth][column]. */
static void pack_matrices(const void *parameters, const void *source, void *packed) {
    const packing *part = parameters;
    char *target = packed;
    for (int64_t matrix = 0; matrix < part->count; matrix++) {
        for (int64_t first = 0; first < part->columns; first += part->width) {
            int64_t start = part->offset + matrix * part->matrix_stride + first * part->column_stride;
            int64_t columns = part->columns - first < part->width ? part->columns - first : part->width;
            pack_panel(part, (const char *)source + start * part->element_bytes, target, columns,
                       part->element_bytes);
            target += part->depth * part->width * part->element_bytes;
        }
    }
}

/* They may vary along at most the last axis of the batch. */
bool bl_pack_known_weights(bl_planner *planner, bl_gemm_problem *problem, int64_t width) {
    bl_algebra *algebra = planner->algebra;
    bl_buffer *source = problem->b.buffer;
    const bl_size **strides = problem->b.access.strides;
    int rank = problem->batch->rank;
    bool is_batched = rank > 0 && strides[rank - 1] != algebra->zero;
    const bl_size *count = is_batched ? problem->batch->sizes[rank - 1] : algebra->one;
    bool is_known = source->is_known && source->dtype == problem->format->accumulator &&
                    bl_size_is_constant(problem->b.access.offset) && bl_size_is_constant(problem->k) &&
                    bl_size_is_constant(problem->n) && bl_size_is_constant(count);
    for (int axis = 0; axis < rank + 2; axis++)
        is_known &= axis < rank - 1 ? strides[axis] == algebra->zero : bl_size_is_constant(strides[axis]);
    if (!is_known)
        return false;
    packing part = {problem->b.access.offset->value,
                    count->value,
                    problem->k->value,
                    problem->n->value,
                    is_batched ? strides[rank - 1]->value : 0,
                    strides[rank]->value,
                    strides[rank + 1]->value,
                    width,
                    bl_dtype_table[source->dtype].bytes};
    int64_t elements = part.count * bl_round_up(part.columns, width) * part.depth;
    bl_buffer *packed = bl_derive_buffer(planner->schedule, source, source->dtype, elements, pack_matrices,
                                         &part, sizeof part);
    if (packed == NULL)
        return false;
    problem->b.buffer = packed;
    problem->b.access.offset = algebra->zero;
    if (is_batched)
        strides[rank - 1] = bl_number(algebra, packed->count->value / part.count);
    strides[rank] = bl_number(algebra, width);
    strides[rank + 1] = algebra->one;
    return true;
}
