#include "codegen/gemm/winograd_filters.h"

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
        !bl_node_is_known(data_of(filters)))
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

typedef struct filter_layout {
    int64_t count, channels, offset, strides[4];
} filter_layout;

static void transform_window(const char *taps, const filter_layout *layout, double *points) {
    double window[POINTS] = {0}, rows[POINTS];
    for (ptrdiff_t row = 0; row < 3; row++) {
        for (int column = 0; column < 3; column++) {
            float tap;
            memcpy(&tap, taps + (row * layout->strides[2] + column * layout->strides[3]) * FLOAT_BYTES,
                   sizeof tap);
            window[row * SIDE + column] = tap;
        }
        spread(window + row * SIDE, 1, rows + row * SIDE);
    }
    for (int column = 0; column < SIDE; column++)
        spread(rows + column, SIDE, points + column);
}

static void transform_filters(const void *parameters, const void *source, void *target) {
    enum { RUN = 32 }; /* Channels at a time, so that whole lines are written. */
    const filter_layout *layout = parameters;
    int64_t count = layout->count, channels = layout->channels;
    float *result = target;
    for (int64_t filter = 0; filter < count; filter++) {
        const char *taps =
            (const char *)source + (layout->offset + filter * layout->strides[0]) * FLOAT_BYTES;
        for (int64_t first = 0; first < channels; first += RUN) {
            double points[RUN][POINTS];
            int64_t length = channels - first < RUN ? channels - first : RUN;
            for (int index = 0; index < length; index++)
                transform_window(taps + (first + index) * layout->strides[1] * FLOAT_BYTES, layout,
                                 points[index]);
            for (int point = 0; point < POINTS; point++)
                for (int index = 0; index < length; index++)
                    result[(point * count + filter) * channels + first + index] = (float)points[index][point];
        }
    }
}

bl_buffer_view bl_transform_filters(bl_schedule *schedule, const bl_node *filters) {
    bl_algebra *algebra = &schedule->algebra;
    int64_t count = filters->shape.sizes[0]->value, channels = filters->shape.sizes[1]->value;
    bl_access access =
        filters->op == BL_OP_VIEW ? filters->access : bl_access_in_order(algebra, &filters->shape, NULL);
    if (bl_algebra_has_failed(algebra))
        return (bl_buffer_view){0};
    filter_layout layout = {count, channels, access.offset->value, {0}};
    for (int axis = 0; axis < 4; axis++)
        layout.strides[axis] = access.strides[axis]->value;
    bl_buffer *buffer =
        bl_derive_buffer(schedule, schedule->nodes[data_of(filters)->id].layout.buffer, BL_FLOAT32,
                         POINTS * count * channels, transform_filters, &layout, sizeof layout);
    return (bl_buffer_view){
        buffer,
        {algebra->zero, {bl_number(algebra, count * channels), algebra->one, bl_number(algebra, channels)}}};
}
