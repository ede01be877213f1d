/* Pooling. The variant of each rule is the number of spatial axes. */
#include "frontend/aten/builders.h"
#include "frontend/aten/layout.h"
#include "frontend/aten/sliding_windows.h"
#include "ir/graph/stride_guess.h"

enum { LONGEST_IDLE_WINDOW = 256 }; /* Its taps beyond the image cost less than a trace for each size. */

static unsigned spatial_axes(const bl_lowering *call, const bl_shape *image) {
    return axes_below(call->rule->variant) << (image->rank - call->rule->variant);
}

static bool is_image(bl_lowering *call, const bl_shape *image) {
    int leading = image->rank - call->rule->variant;
    bl_shape one = bl_without_axes(image, leading == 2 ? 1 : 0);
    return expect(call, (leading == 1 || leading == 2) && !is_empty(call, &one));
}

static void output_pooled(bl_lowering *call, const bl_traced_tensor *image, bl_node *value, bl_dtype dtype) {
    bl_shape shape = shape_of(value);
    bool is_batched = image->shape.rank == call->rule->variant + 2;
    bl_access layout = bl_layout_image(call, &shape, is_batched && bl_suggests_channels_last(call, image));
    bl_output(call, value, dtype, &layout);
}

static bool read_sliding(bl_lowering *call, bl_sliding *sliding) {
    int rank = call->rule->variant;
    *sliding = (bl_sliding){.rank = rank, .window.dilations = {1, 1, 1}};
    bl_integers_at(call, "kernel_size", rank, sliding->kernel);
    bl_integers_at(call, length_at(call, "stride") > 0 ? "stride" : "kernel_size", rank,
                   sliding->window.strides);
    bl_integers_at(call, "padding", rank, sliding->window.padding);
    if (is_given(call, "dilation"))
        bl_integers_at(call, "dilation", rank, sliding->window.dilations);
    const bl_shape *image = &tensor_at(call, "self")->shape;
    return is_image(call, image) && bl_count_windows(call, sliding, image, flag_at(call, "ceil_mode"));
}

/* For a window far larger than the image, as in global pooling, drops the taps that only ever read padding.
 */
static bl_sliding without_idle_taps(bl_lowering *call, bl_sliding sliding, const bl_shape *image) {
    for (int axis = 0; axis < sliding.rank; axis++) {
        const bl_size *size = image->sizes[image->rank - sliding.rank + axis];
        int64_t reach = bl_sliding_reach(&sliding, axis);
        bool stays_symbolic =
            reach <= LONGEST_IDLE_WINDOW && !bl_size_is_constant(bl_size_simplify(call->shapes, size));
        if (stays_symbolic || !size_less(call, size, constant_size(call, reach / 2)))
            continue;
        int64_t dilation = sliding.window.dilations[axis], *padding = &sliding.window.padding[axis];
        int64_t last_start = (specialize(call, sliding.counts[axis]) - 1) * sliding.window.strides[axis];
        int64_t idle = *padding > last_start ? (*padding - last_start) / dilation : 0;
        int64_t reaching = (specialize(call, size) + *padding - 1) / dilation + 1;
        sliding.kernel[axis] = (reaching < sliding.kernel[axis] ? reaching : sliding.kernel[axis]) - idle;
        *padding -= idle * dilation;
    }
    return sliding;
}

/* Each element's position within its plane, with the image's rank. */
static bl_node *plane_positions(bl_lowering *call, const bl_shape *image) {
    bl_shape plane = *image;
    for (int axis = 0; axis < image->rank - call->rule->variant; axis++)
        plane.sizes[axis] = constant_size(call, 1);
    return reshape(call, bl_graph_iota(call->graph, element_count(call, &plane)), &plane);
}

/* The index is that of the last NaN, or else of the first maximum. Padding has a negative position. */
static void output_maxima(bl_lowering *call, bl_node *windows, bl_node *positions, unsigned axes) {
    const bl_traced_tensor *image = tensor_at(call, "self");
    bl_node *best = reduce(call, windows, BL_OP_MAXIMUM, axes);
    bl_node *is_best = bitwise_and(call, equal(call, windows, best), greater_than(call, positions, -1));
    bl_node *beyond = bl_graph_integer(call->graph, BL_INT64, INT64_MAX);
    /* A NaN gets the complement of its position, which is negative, so one minimum finds either. */
    bl_node *ranks = where(call, is_nan(call, windows), bitwise_not(call, positions),
                           where(call, is_best, positions, beyond));
    bl_node *least = reduce(call, ranks, BL_OP_MINIMUM, axes);
    output_pooled(call, image, bl_squeeze(call, best, axes), image->dtype);
    output_pooled(call, image, bl_squeeze(call, maximum(call, least, bitwise_not(call, least)), axes),
                  BL_INT64);
}

static void max_pool(bl_lowering *call) {
    bl_sliding sliding;
    if (!read_sliding(call, &sliding))
        return;
    const bl_shape *image = &tensor_at(call, "self")->shape;
    for (int axis = 0; axis < sliding.rank; axis++)
        if (size_less(call, image->sizes[image->rank - sliding.rank + axis],
                      constant_size(call, sliding.window.dilations[axis])))
            bl_decline(call, "a window could step over the whole image");
    sliding = without_idle_taps(call, sliding, image);
    bl_node *x = widened_at(call, "self");
    bl_node *positions = plane_positions(call, image);
    output_maxima(call, bl_unfold_windows(call, &sliding, x, bl_lowest(call, dtype_of(x))),
                  bl_unfold_windows(call, &sliding, positions, constant(call, positions, -1)),
                  spatial_axes(call, image));
}

static void max_pool_backward(bl_lowering *call) {
    const bl_traced_tensor *image = tensor_at(call, "self");
    const bl_shape *pooled = &tensor_at(call, "grad_output")->shape;
    if (!is_image(call, &image->shape))
        return;
    unsigned axes = spatial_axes(call, &image->shape);
    const bl_size *area = bl_count_over(call, &image->shape, axes);
    /* The sums lie as the indices do: [images, places, channels], where an image may be a single plane. */
    int channel_axis = pooled->rank - call->rule->variant - 1;
    bl_node *index = value_at(call, "indices");
    unsigned channels = (unsigned)bl_is_likely_dense_along(index, channel_axis) << channel_axis;
    bl_shape planes = {3,
                       {bl_count_over(call, pooled, ~axes & ~channels), bl_count_over(call, pooled, channels),
                        bl_count_over(call, pooled, axes)}};
    index = bl_swap_axes(call, reshape(call, bl_checked_index(call, index, area, false), &planes), 1, 2);
    bl_node *shares = bl_swap_axes(call, reshape(call, widened_at(call, "grad_output"), &planes), 1, 2);
    bl_node *result = bl_swap_axes(call, bl_scatter_add_along(call, shares, 1, index, area), 1, 2);
    output_pooled(call, image, reshape(call, result, &image->shape), image->dtype);
}

/* What each window's sum is divided by.  */
static bl_node *window_divisor(bl_lowering *call, const bl_sliding *sliding) {
    const bl_traced_tensor *image = tensor_at(call, "self");
    if (!is_float(image->dtype))
        return bl_decline(call, "it averages integers");
    if (is_given(call, "divisor_override"))
        return bl_graph_real(call->graph, widened(image->dtype),
                             (double)integer_at(call, "divisor_override"));
    bl_node *area = bl_graph_integer(call->graph, BL_INT64, 1);
    for (int axis = 0; axis < sliding->rank; axis++) {
        int64_t padding = sliding->window.padding[axis];
        int64_t margin = flag_at(call, "count_include_pad") ? padding : 0;
        bl_node *length = constant(call, area, (double)sliding->kernel[axis]);
        if (flag_at(call, "ceil_mode") || margin != padding) {
            const bl_size *size = image->shape.sizes[image->shape.rank - sliding->rank + axis];
            bl_node *positions = bl_iota_along(call, sliding->counts[axis], axis, sliding->rank);
            bl_node *start =
                add_constant(call, multiply_constant(call, positions, (double)sliding->window.strides[axis]),
                             (double)-padding);
            bl_node *limit = size_node(call, plus(call, size, constant_size(call, margin)), BL_INT64);
            length = subtract(call, minimum(call, add(call, start, length), limit),
                              maximum(call, start, constant(call, start, (double)-margin)));
        }
        area = multiply(call, area, length);
    }
    return cast(call, area, widened(image->dtype));
}

static void average_pool(bl_lowering *call) {
    bl_sliding sliding;
    if (!read_sliding(call, &sliding))
        return;
    const bl_traced_tensor *image = tensor_at(call, "self");
    for (int axis = 0; sliding.rank == 3 && axis < sliding.rank; axis++)
        expect(call, !size_less(call, image->shape.sizes[image->shape.rank - 3 + axis],
                                constant_size(call, sliding.kernel[axis])));
    unsigned axes = spatial_axes(call, &image->shape);
    bl_node *x = widened_at(call, "self");
    bl_sliding taps = without_idle_taps(call, sliding, &image->shape);
    bl_node *totals = sum(call, bl_unfold_windows(call, &taps, x, constant(call, x, 0)), axes);
    bl_node *result = divide(call, bl_squeeze(call, totals, axes), window_divisor(call, &sliding));
    /* Eager adds each quotient to zero, so a negative divisor gives no -0. */
    if (is_given(call, "divisor_override") && integer_at(call, "divisor_override") < 0)
        result = add_constant(call, result, 0);
    if (sliding.rank == 3)
        bl_output(call, result, image->dtype, NULL);
    else
        output_pooled(call, image, result, image->dtype);
}

static void average_pool_backward(bl_lowering *call) {
    bl_sliding sliding;
    if (!read_sliding(call, &sliding))
        return;
    const bl_traced_tensor *image = tensor_at(call, "self");
    bl_node *shares = divide(call, widened_at(call, "grad_output"), window_divisor(call, &sliding));
    for (int axis = 0; axis < sliding.rank; axis++)
        shares = bl_unsqueeze(call, shares, image->shape.rank - sliding.rank);
    bl_sliding taps = without_idle_taps(call, sliding, &image->shape);
    output_pooled(call, image, bl_fold_windows(call, &taps, shares, &image->shape), image->dtype);
}

/* Adaptive windows along one axis, as [bins, longest]. A shorter window repeats its last element. */
typedef struct bins {
    const bl_size *count, *longest;
    bl_node *index, *is_inside, *length; /* `index` is NULL where the windows just divide up the axis. */
} bins;

static bins bins_of(bl_lowering *call, const bl_size *size, const bl_size *wanted) {
    bins result = {.count = wanted};
    if (!expect(call, size_less(call, constant_size(call, 0), wanted)))
        return result;
    result.longest = size == wanted ? constant_size(call, 1) : floor_quotient(call, size, result.count);
    if (same_size(call, times(call, result.longest, result.count), size)) {
        result.length = size_node(call, result.longest, BL_INT64);
        return result;
    }
    result.longest = plus(call, result.longest, constant_size(call, 2));
    bl_node *total = size_node(call, size, BL_INT64);
    bl_node *parts = size_node(call, wanted, BL_INT64);
    bl_node *scaled = multiply(call, bl_iota_along(call, result.count, 0, 2), total);
    bl_node *start = divide(call, scaled, parts);
    bl_node *last = divide(call, add_constant(call, add(call, scaled, total), -1), parts);
    bl_node *index = add(call, start, bl_iota_along(call, result.longest, 1, 2));
    result.index = minimum(call, index, last);
    result.is_inside = less_equal(call, index, last);
    result.length = add_constant(call, subtract(call, last, start), 1);
    return result;
}

/* Replaces an axis by [bins, longest]. */
static bl_node *split_into_bins(bl_lowering *call, bl_node *x, int axis, const bins *along) {
    if (x == NULL)
        return NULL;
    bl_shape shape = x->shape;
    if (along->index != NULL)
        x = bl_take_along(call, x, axis, bl_along_axis(call, along->index, axis, shape.rank));
    shape.sizes[axis] = along->longest;
    bl_insert_axis(call, &shape, NULL, axis, along->count, NULL);
    return reshape(call, x, &shape);
}

/* Lines up a table of [bins, longest] with a value whose bins are followed by `trailing` axes. */
static bl_node *before_axes(bl_lowering *call, bl_node *table, int trailing) {
    for (int axis = 0; axis < trailing; axis++)
        table = bl_unsqueeze(call, table, shape_of(table).rank);
    return table;
}

static void adaptive_average_pool(bl_lowering *call) {
    const bl_traced_tensor *image = tensor_at(call, "self");
    int rank = call->rule->variant;
    if (!is_image(call, &image->shape) ||
        !expect(call, length_at(call, "output_size") == rank && is_float(image->dtype)))
        return;
    bl_node *x = widened_at(call, "self");
    for (int trailing = 0; trailing < rank; trailing++) {
        int axis = image->shape.rank - 1 - trailing;
        bins along = bins_of(call, image->shape.sizes[axis],
                             item_at(call, "output_size", rank - 1 - trailing)->integer);
        x = split_into_bins(call, x, axis, &along);
        if (along.index != NULL)
            x = zero_unless(call, before_axes(call, along.is_inside, trailing), x);
        bl_node *length = cast(call, before_axes(call, along.length, trailing), dtype_of(x));
        x = bl_squeeze(call, divide(call, sum(call, x, 2U << axis), length), 2U << axis);
    }
    if (rank == 3)
        bl_output(call, x, image->dtype, NULL);
    else
        output_pooled(call, image, x, image->dtype);
}

static void adaptive_average_pool_backward(bl_lowering *call) {
    const bl_traced_tensor *image = tensor_at(call, "self");
    if (!is_image(call, &image->shape))
        return;
    bl_node *x = widened_at(call, "grad_output");
    for (int trailing = 0; trailing < call->rule->variant && x != NULL; trailing++) {
        int axis = image->shape.rank - 1 - trailing;
        bins along = bins_of(call, image->shape.sizes[axis], x->shape.sizes[axis]);
        bl_shape merged = x->shape;
        merged.sizes[axis] = times(call, along.count, along.longest);
        bl_shape split = x->shape;
        bl_insert_axis(call, &split, NULL, axis + 1, along.longest, NULL);
        x = divide(call, bl_unsqueeze(call, x, axis + 1),
                   cast(call, before_axes(call, along.length, trailing), x->dtype));
        if (along.index != NULL)
            x = zero_unless(call, before_axes(call, along.is_inside, trailing), x);
        x = reshape(call, broadcast(call, x, &split), &merged);
        if (along.index != NULL)
            x = bl_scatter_add_along(call, x, axis, bl_along_axis(call, along.index, axis, merged.rank),
                                     image->shape.sizes[axis]);
    }
    output_pooled(call, image, x, image->dtype);
}

static void adaptive_max_pool(bl_lowering *call) {
    const bl_shape *image = &tensor_at(call, "self")->shape;
    int rank = call->rule->variant;
    if (!is_image(call, image) || !expect(call, length_at(call, "output_size") == rank))
        return;
    bl_node *x = widened_at(call, "self");
    bl_node *positions = plane_positions(call, image);
    unsigned axes = 0;
    for (int trailing = 0; trailing < rank; trailing++) {
        int axis = image->rank - 1 - trailing;
        bins along =
            bins_of(call, image->sizes[axis], item_at(call, "output_size", rank - 1 - trailing)->integer);
        x = split_into_bins(call, x, axis, &along);
        positions = split_into_bins(call, positions, axis, &along);
        axes = axes << 1 | 2U << axis;
    }
    output_maxima(call, x, positions, axes);
}

static void max_unpool(bl_lowering *call) {
    const bl_traced_tensor *pooled = tensor_at(call, "self");
    bl_shape sizes = bl_shape_at(call, "output_size");
    if (!is_image(call, &pooled->shape) ||
        !expect(call, sizes.rank == call->rule->variant &&
                          bl_same_shape(call, &pooled->shape, &tensor_at(call, "indices")->shape)))
        return;
    bl_shape image = pooled->shape;
    for (int axis = 0; axis < sizes.rank; axis++)
        image.sizes[image.rank - sizes.rank + axis] = sizes.sizes[axis];
    bl_access planes = bl_access_dense(call->shapes, &image);
    for (int axis = image.rank - sizes.rank; axis < image.rank; axis++)
        planes.strides[axis] = constant_size(call, 0);
    bl_node *index = bl_checked_index(call, value_at(call, "indices"), element_count(call, &sizes), false);
    bl_node *zeros = filled(call, pooled->dtype, &image, 0);
    output_pooled(call, pooled,
                  bl_graph_scatter(call->graph, zeros, value_at(call, "self"), index, &planes, BL_OVERWRITE),
                  pooled->dtype);
}

const bl_aten_rule bl_pooling_rules[] = {
    BL_RULE("max_pool2d_with_indices",
            "Tensor self, int[] kernel_size, int[] stride, int[] padding, int[] dilation, bool ceil_mode",
            max_pool, .variant = 2),
    BL_RULE("max_pool3d_with_indices",
            "Tensor self, int[] kernel_size, int[] stride, int[] padding, int[] dilation, bool ceil_mode",
            max_pool, .variant = 3),
    BL_RULE("max_pool2d_with_indices_backward",
            "Tensor grad_output, Tensor self, int[] kernel_size, int[] stride, int[] padding, "
            "int[] dilation, bool ceil_mode, Tensor indices",
            max_pool_backward, .variant = 2),
    BL_RULE("max_pool3d_with_indices_backward",
            "Tensor grad_output, Tensor self, int[] kernel_size, int[] stride, int[] padding, "
            "int[] dilation, bool ceil_mode, Tensor indices",
            max_pool_backward, .variant = 3),
    BL_RULE("avg_pool2d",
            "Tensor self, int[] kernel_size, int[] stride, int[] padding, bool ceil_mode, "
            "bool count_include_pad, int? divisor_override",
            average_pool, .variant = 2),
    BL_RULE("avg_pool3d",
            "Tensor self, int[] kernel_size, int[] stride, int[] padding, bool ceil_mode, "
            "bool count_include_pad, int? divisor_override",
            average_pool, .variant = 3, .flags = BL_RULE_DENSE_OUT),
    BL_RULE("avg_pool2d_backward",
            "Tensor grad_output, Tensor self, int[] kernel_size, int[] stride, int[] padding, "
            "bool ceil_mode, bool count_include_pad, int? divisor_override",
            average_pool_backward, .variant = 2),
    BL_RULE("avg_pool3d_backward",
            "Tensor grad_output, Tensor self, int[] kernel_size, int[] stride, int[] padding, "
            "bool ceil_mode, bool count_include_pad, int? divisor_override",
            average_pool_backward, .variant = 3),
    BL_RULE("_adaptive_avg_pool2d", "Tensor self, int[] output_size", adaptive_average_pool, .variant = 2),
    BL_RULE("_adaptive_avg_pool3d", "Tensor self, int[] output_size", adaptive_average_pool, .variant = 3),
    BL_RULE("_adaptive_avg_pool2d_backward", "Tensor grad_output, Tensor self",
            adaptive_average_pool_backward, .variant = 2),
    BL_RULE("_adaptive_avg_pool3d_backward", "Tensor grad_output, Tensor self",
            adaptive_average_pool_backward, .variant = 3),
    BL_RULE("adaptive_max_pool2d", "Tensor self, int[] output_size", adaptive_max_pool, .variant = 2),
    BL_RULE("adaptive_max_pool3d", "Tensor self, int[] output_size", adaptive_max_pool, .variant = 3),
    BL_RULE("adaptive_max_pool2d_backward", "Tensor grad_output, Tensor self, Tensor indices",
            max_pool_backward, .variant = 2),
    BL_RULE("adaptive_max_pool3d_backward", "Tensor grad_output, Tensor self, Tensor indices",
            max_pool_backward, .variant = 3),
    BL_RULE("max_unpool2d", "Tensor self, Tensor indices, int[] output_size", max_unpool, .variant = 2),
    BL_RULE("max_unpool3d", "Tensor self, Tensor indices, int[] output_size, int[] stride, int[] padding",
            max_unpool, .variant = 3),
    {0},
};
