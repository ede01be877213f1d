/* Constant and frozen weights are packed into panels ahead of any run. */
#include "codegen/gemm/blocking.h"
#include "codegen/gemm/microkernels.h"
#include "codegen/gemm/winograd.h"

enum { FEWEST_TAP_CHANNELS = 64 };

/* Some matrices of known weights, and the width of their panels. Strides count elements. */
typedef struct packing {
    int64_t offset, count, depth, columns, matrix_stride, depth_stride, column_stride, width, element_bytes;
    int64_t taps; /* With more than one, the depth goes from [channel][tap] to [tap][channel]. */
} packing;

/* A few columns at a time, since the lines of many could all fall in one set of the cache. */
static void pack_panel(const packing *part, const char *source, char *target, int64_t columns,
                       int64_t bytes) {
    int64_t run = part->column_stride == 1 ? columns : 8;
    for (int64_t first = 0; first < columns; first += run) {
        int64_t count = columns - first < run ? columns - first : run;
        for (int64_t step = 0; step < part->depth; step++) {
            int64_t row =
                part->taps > 1 ? step % part->taps * (part->depth / part->taps) + step / part->taps : step;
            char *to = target + (row * part->width + first) * bytes;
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
void bl_pack_known_weights(bl_planner *planner, bl_gemm_problem *problem) {
    int64_t width = problem->nr;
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
        return;
    packing part = {problem->b.access.offset->value,
                    count->value,
                    problem->k->value,
                    problem->n->value,
                    is_batched ? strides[rank - 1]->value : 0,
                    strides[rank]->value,
                    strides[rank + 1]->value,
                    width,
                    bl_dtype_table[source->dtype].bytes,
                    1};
    /* Tiles are quicker on one tap's long run of channels than on short runs of each. */
    if (problem->taps > 1 && problem->segment / problem->taps >= FEWEST_TAP_CHANNELS)
        part.taps = problem->taps;
    int64_t elements = part.count * bl_round_up(part.columns, width) * part.depth;
    bl_buffer *packed = bl_derive_buffer(planner->schedule, source, source->dtype, elements, pack_matrices,
                                         &part, sizeof part);
    if (packed == NULL)
        return;
    problem->b.buffer = packed;
    problem->b.access.offset = algebra->zero;
    if (is_batched)
        strides[rank - 1] = bl_number(algebra, packed->count->value / part.count);
    strides[rank] = bl_number(algebra, width);
    strides[rank + 1] = algebra->one;
    problem->is_prepacked = true;
    if (part.taps > 1) {
        problem->segment /= part.taps;
        problem->taps = 1;
    }
}

/* Strides count elements. */
typedef struct filter_transform {
    int64_t offset, groups, filters, channels, group_stride, filter_stride, channel_stride, tap_stride, kc,
        nr, result_side;
} filter_transform;

/* Along one axis, as in codegen/gemm/winograd_transforms.c. */
static void taps_to_points(double *line, ptrdiff_t step, int side) {
    double taps[] = {line[0], line[step], line[2 * step]};
    for (int point = 1; point < side - 1; point++)
        line[point * step] =
            taps[0] + (taps[1] + taps[2] * bl_winograd_abscissas[point]) * bl_winograd_abscissas[point];
    line[(side - 1) * step] = taps[2];
}

static void transform_window(const char *taps, int64_t tap_bytes, int side, double *points) {
    enum { TAPS = BL_WINOGRAD_FILTER_SIDE };
    for (int tap = 0; tap < TAPS * TAPS; tap++) {
        float value;
        memcpy(&value, taps + tap * tap_bytes, sizeof value);
        points[tap / TAPS * side + tap % TAPS] = value;
    }
    for (int column = 0; column < TAPS; column++)
        taps_to_points(points + column, side, side);
    for (ptrdiff_t row = 0; row < side; row++)
        taps_to_points(points + row * side, 1, side);
}

static int64_t count_group_points(const filter_transform *part) {
    return bl_winograd_points((int)part->result_side) * bl_round_up(part->channels, part->kc) *
           bl_round_up(part->filters, part->nr);
}

static void transform_group(const filter_transform *part, const void *source, float *target) {
    enum { BYTES = sizeof(float) };
    int side = bl_winograd_side((int)part->result_side), point_count = side * side;
    int64_t matrix = part->kc * part->nr, blocks = bl_divide_up(part->channels, part->kc);
    for (int64_t first = 0; first < part->filters; first += part->nr) {
        int64_t count = bl_clamp(part->filters - first, 1, part->nr);
        for (int64_t channel = 0; channel < part->channels; channel++) {
            double points[BL_MOST_NR_VECTORS * BL_MOST_LANES][BL_WINOGRAD_MOST_POINTS];
            for (int64_t column = 0; column < count; column++) {
                int64_t start =
                    part->offset + (first + column) * part->filter_stride + channel * part->channel_stride;
                transform_window((const char *)source + start * BYTES, part->tap_stride * BYTES, side,
                                 points[column]);
            }
            int64_t block = first / part->nr * blocks + channel / part->kc;
            float *row = target + block * point_count * matrix + channel % part->kc * part->nr;
            for (int point = 0; point < point_count; point++, row += matrix)
                for (int64_t column = 0; column < count; column++)
                    row[column] = (float)points[column][point];
        }
    }
}

static void transform_filters(const void *parameters, const void *source, void *target) {
    filter_transform part = *(const filter_transform *)parameters;
    for (int64_t group = 0; group < part.groups; group++, part.offset += part.group_stride)
        transform_group(&part, source, (float *)target + group * count_group_points(&part));
}

bool bl_has_known_filters(const bl_gemm_problem *problem) {
    const bl_size *const *strides = problem->b.access.strides + problem->batch->rank;
    return problem->b.buffer->is_known && problem->b.buffer->dtype == BL_FLOAT32 &&
           bl_size_is_constant(problem->b.access.offset) && bl_size_is_constant(strides[0]) &&
           bl_size_is_constant(strides[1]) && bl_size_is_constant(problem->b.access.strides[0]);
}

bl_buffer *bl_transform_known_filters(bl_planner *planner, const bl_gemm_problem *problem, int64_t channels,
                                      int64_t kc, int result_side) {
    const bl_size *const *strides = problem->b.access.strides + problem->batch->rank;
    filter_transform part = {.offset = problem->b.access.offset->value,
                             .groups = problem->batch->sizes[0]->value,
                             .filters = problem->n->value,
                             .channels = channels,
                             .group_stride = problem->b.access.strides[0]->value,
                             .filter_stride = strides[1]->value,
                             .channel_stride = strides[0]->value * problem->taps,
                             .tap_stride = strides[0]->value * (problem->taps > 1 ? 1 : channels),
                             .kc = kc,
                             .nr = problem->nr,
                             .result_side = result_side};
    int64_t elements = part.groups * count_group_points(&part);
    return bl_derive_buffer(planner->schedule, problem->b.buffer, BL_FLOAT32, elements, transform_filters,
                            &part, sizeof part);
}
