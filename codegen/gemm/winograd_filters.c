#include "codegen/gemm/winograd_filters.h"

#include "support/os/address_space.h"

enum {
    FLOAT_BYTES = sizeof(float),
    SIDE = BL_WINOGRAD_SIDE,
    POINTS = BL_WINOGRAD_POINTS,
    FEWEST_CHANNELS = 32,
    FEWEST_TILES = 12,
};

static double count_tiles(const bl_shape *result) {
    int64_t rows = (result->sizes[2]->hint + 1) / 2, columns = (result->sizes[3]->hint + 1) / 2;
    return (double)result->sizes[0]->hint * (double)rows * (double)columns;
}

static const bl_node *data_of(const bl_node *filters) {
    return filters->op == BL_OP_VIEW ? filters->operands[0] : filters;
}

bool bl_suits_winograd(const bl_node *node, const bl_node *filters) {
    if (node->dtype != BL_FLOAT32 || node->shape.rank != 4 || node->window.groups != 1 ||
        data_of(filters)->op != BL_OP_DATA)
        return false;
    bool suits = filters->op != BL_OP_VIEW || bl_size_is_constant(filters->access.offset);
    for (int axis = 0; axis < 4; axis++) {
        const bl_size *size = filters->shape.sizes[axis];
        suits &= bl_size_is_constant(size) &&
                 (filters->op != BL_OP_VIEW || bl_size_is_constant(filters->access.strides[axis]));
        if (axis < 2)
            suits &= size->value >= FEWEST_CHANNELS && node->window.strides[axis] == 1 &&
                     node->window.dilations[axis] == 1;
        else
            suits &= size->value == 3;
    }
    return suits && count_tiles(&node->shape) >= FEWEST_TILES;
}

static void spread(const double *taps, ptrdiff_t step, double *points) {
    points[0] = taps[0];
    points[step] = (taps[0] + taps[step] + taps[2 * step]) / 2;
    points[2 * step] = (taps[0] - taps[step] + taps[2 * step]) / 2;
    points[3 * step] = taps[2 * step];
}

static void transform_window(const char *taps, const bl_access *access, double *points) {
    double window[POINTS] = {0}, rows[POINTS];
    for (ptrdiff_t row = 0; row < 3; row++) {
        for (int column = 0; column < 3; column++) {
            float tap;
            memcpy(&tap,
                   taps +
                       (row * access->strides[2]->value + column * access->strides[3]->value) * FLOAT_BYTES,
                   sizeof tap);
            window[row * SIDE + column] = tap;
        }
        spread(window + row * SIDE, 1, rows + row * SIDE);
    }
    for (int column = 0; column < SIDE; column++)
        spread(rows + column, SIDE, points + column);
}

bl_buffer_view bl_transform_filters(bl_schedule *schedule, const bl_node *filters) {
    enum { RUN = 32 }; /* Channels at a time, so that whole lines are written. */
    bl_algebra *algebra = &schedule->algebra;
    int64_t count = filters->shape.sizes[0]->value, channels = filters->shape.sizes[1]->value;
    int64_t elements = POINTS * count * channels;
    bl_access access =
        filters->op == BL_OP_VIEW ? filters->access : bl_access_in_order(algebra, &filters->shape, NULL);
    bl_buffer *buffer = bl_schedule_new_buffer(schedule, BL_FLOAT32, bl_number(algebra, elements));
    float *result = bl_schedule_allocate(schedule, elements * sizeof *result);
    if (bl_algebra_has_failed(algebra))
        return (bl_buffer_view){0};
    bl_prefer_large_pages(result, elements * sizeof *result);
    for (int64_t filter = 0; filter < count; filter++) {
        const char *taps = (const char *)data_of(filters)->data +
                           (access.offset->value + filter * access.strides[0]->value) * FLOAT_BYTES;
        for (int64_t first = 0; first < channels; first += RUN) {
            double points[RUN][POINTS];
            int64_t length = channels - first < RUN ? channels - first : RUN;
            for (int index = 0; index < length; index++)
                transform_window(taps + (first + index) * access.strides[1]->value * FLOAT_BYTES, &access,
                                 points[index]);
            for (int point = 0; point < POINTS; point++)
                for (int index = 0; index < length; index++)
                    result[(point * count + filter) * channels + first + index] = (float)points[index][point];
        }
    }
    buffer->place = BL_PLACE_CONSTANT;
    buffer->data = result;
    return (bl_buffer_view){
        buffer,
        {algebra->zero, {bl_number(algebra, count * channels), algebra->one, bl_number(algebra, channels)}}};
}
