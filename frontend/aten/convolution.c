/* Convolution, its transpose and its derivatives, and the operators that expose its windows. */
#include "frontend/aten/builders.h"
#include "frontend/aten/layout.h"
#include "frontend/aten/sliding_windows.h"

/* Our kernels multiply by the padding and eager skips it, so eager is far cheaper where that is most of it.
 */
static void expect_modest_padding(bl_lowering *call, const bl_sliding *sliding, const bl_shape *image) {
    enum { ALWAYS_MODEST = 64, MAX_IMAGES = 2 };
    for (int axis = 0; axis < sliding->rank; axis++) {
        int64_t padding = sliding->window.padding[axis];
        bool skips =
            sliding->window.strides[axis] > sliding->kernel[axis] || sliding->window.dilations[axis] > 1;
        const bl_size *size = image->sizes[image->rank - sliding->rank + axis];
        if (skips && padding > ALWAYS_MODEST &&
            size_less(call, size, constant_size(call, padding / MAX_IMAGES)))
            bl_decline(call, "its padding is far larger than the image");
    }
}

static bool read_sliding(bl_lowering *call, const bl_shape *image, const bl_shape *filters,
                         bl_sliding *sliding) {
    int rank = filters->rank - 2;
    if (!expect(call, rank >= 1 && rank <= BL_MAX_SPATIAL_RANK && image->rank == filters->rank &&
                          !is_empty(call, image) && !is_empty(call, filters)))
        return false;
    *sliding = (bl_sliding){.rank = rank, .window.groups = integer_at(call, "groups")};
    bl_integers_at(call, "stride", rank, sliding->window.strides);
    bl_integers_at(call, "padding", rank, sliding->window.padding);
    bl_integers_at(call, "dilation", rank, sliding->window.dilations);
    for (int axis = 0; axis < rank; axis++)
        sliding->kernel[axis] = specialize(call, filters->sizes[axis + 2]);
    expect_modest_padding(call, sliding, image);
    int64_t count = specialize(call, filters->sizes[0]);
    int64_t depth = specialize(call, filters->sizes[1]);
    return expect(call, size_is(call, image->sizes[1],
                                flag_at(call, "transposed") ? count : depth * sliding->window.groups)) &&
           !bl_has_failed(call);
}

/* Splits an axis into [groups, group_size]. */
static bl_node *split_groups(bl_lowering *call, bl_node *x, int axis, int64_t groups) {
    bl_shape shape = shape_of(x);
    shape.sizes[axis] = floor_quotient(call, shape.sizes[axis], constant_size(call, groups));
    bl_insert_axis(call, &shape, NULL, axis, constant_size(call, groups), NULL);
    return x != NULL ? reshape(call, x, &shape) : NULL;
}

/* A transposed convolution as a plain one, over the image with stride - 1 zeros between its elements. */
static bl_node *convolve_zero_inserted(bl_lowering *call, const bl_sliding *sliding, bl_node *image,
                                       bl_node *filters, const bl_size *const *sizes) {
    bl_window window = sliding->window;
    bl_shape spaced = image->shape;
    const bl_size *before[BL_MAX_RANK] = {0};
    const bl_size *after[BL_MAX_RANK] = {0};
    bool has_gaps = false;
    for (int axis = 0; axis < sliding->rank; axis++) {
        int64_t reach = bl_sliding_reach(sliding, axis);
        int64_t margin = reach - window.padding[axis];
        const bl_size *last = minus(call, spaced.sizes[axis + 2], constant_size(call, 1));
        spaced.sizes[axis + 2] =
            plus(call, times(call, last, constant_size(call, window.strides[axis])), constant_size(call, 1));
        has_gaps = has_gaps || window.strides[axis] > 1;
        window.strides[axis] = 1;
        window.padding[axis] = margin > 0 ? margin : 0;
        before[axis + 2] = constant_size(call, margin - window.padding[axis]);
        after[axis + 2] =
            minus(call, plus(call, sizes[axis], constant_size(call, reach - margin - window.padding[axis])),
                  spaced.sizes[axis + 2]);
    }
    if (has_gaps) {
        bl_access access = bl_access_dense(call->shapes, &spaced);
        for (int axis = 0; axis < sliding->rank; axis++)
            access.strides[axis + 2] =
                times(call, access.strides[axis + 2], constant_size(call, sliding->window.strides[axis]));
        image = bl_graph_update(call->graph, filled(call, image->dtype, &spaced, 0), image, &access);
    }
    image = bl_pad(call, image, before, after, constant(call, image, 0));
    return bl_graph_convolution(call->graph, image, bl_flip(call, filters, ~3U), &window);
}

/* The number of sub-convolutions in a polyphase decomposition, or zero if that would not pay. Each must pad
 * the image by a fixed amount. */
static int64_t count_phases(bl_lowering *call, const bl_sliding *sliding, const bl_shape *image,
                            const bl_size *const *sizes) {
    enum { MAX_PHASES = 256 };
    int64_t count = 1;
    for (int axis = 0; axis < sliding->rank; axis++) {
        const bl_size *spread =
            times(call, image->sizes[axis + 2], constant_size(call, sliding->window.strides[axis]));
        if (sliding->window.dilations[axis] != 1 || sliding->window.strides[axis] > MAX_PHASES / count ||
            !bl_size_is_constant(minus(call, sizes[axis], spread)))
            return 0;
        count *= sliding->window.strides[axis];
    }
    return count > 1 ? count : 0;
}

/* One phase: the outputs that are a stride apart use the same filter taps, also a stride apart, and so form a
 * plain convolution. */
static bl_node *convolve_phase(bl_lowering *call, const bl_sliding *sliding, int64_t phase, bl_node *image,
                               bl_node *filters, bl_node *result) {
    bl_shape shape = shape_of(result);
    bl_access places = bl_access_dense(call->shapes, &shape);
    bl_window window = {.groups = sliding->window.groups};
    const bl_size *before[BL_MAX_RANK] = {0}, *after[BL_MAX_RANK] = {0};
    for (int axis = 0; result != NULL && axis < sliding->rank; phase /= sliding->window.strides[axis++]) {
        int64_t stride = sliding->window.strides[axis], first = phase % stride;
        int64_t reached = first + sliding->window.padding[axis];
        int64_t taps = (sliding->kernel[axis] - reached % stride + stride - 1) / stride;
        int64_t start = reached / stride - (taps - 1);
        const bl_size *rest = minus(call, shape.sizes[axis + 2], constant_size(call, first));
        if (taps == 0 || !size_less(call, constant_size(call, 0), rest))
            return result;
        filters = bl_graph_slice(call->graph, filters, axis + 2, constant_size(call, reached % stride),
                                 constant_size(call, taps), stride);
        before[axis + 2] = constant_size(call, -start);
        after[axis + 2] = minus(call,
                                plus(call, ceiling_quotient(call, rest, constant_size(call, stride)),
                                     constant_size(call, start + taps - 1)),
                                image->shape.sizes[axis + 2]);
        places.offset =
            plus(call, places.offset, times(call, places.strides[axis + 2], constant_size(call, first)));
        places.strides[axis + 2] = times(call, places.strides[axis + 2], constant_size(call, stride));
        window.strides[axis] = window.dilations[axis] = 1;
    }
    image = bl_pad(call, image, before, after, constant(call, image, 0));
    bl_node *part = bl_graph_convolution(call->graph, image, bl_flip(call, filters, ~3U), &window);
    return part != NULL ? bl_graph_update(call->graph, result, part, &places) : NULL;
}

/* Whether a convolution of the spaced and padded image would spend much of its time on zeros. Either
 * way is right, so it adds no guard. */
static bool is_mostly_zeros(const bl_sliding *sliding, const bl_shape *image, const bl_size *const *sizes) {
    /* Summing the windows costs about as much as this many channels would. */
    enum { MAX_WASTE = 8, FOLDING_CHANNELS = 128 };
    double waste = 1;
    for (int axis = 0; axis < sliding->rank; axis++) {
        double growth = (double)sizes[axis]->hint / (double)image->sizes[axis + 2]->hint;
        waste *= fmax(growth, (double)sliding->window.strides[axis]);
    }
    double channels = (double)image->sizes[1]->hint / (double)sliding->window.groups;
    return waste > fmin(MAX_WASTE, 1.25 + FOLDING_CHANNELS / channels);
}

/* Whether the windows of all pixels take much less memory than the filters, as deep in a network. It is then
 * quicker to copy those than to reorder the filters. Either way is right, so this adds no guard. */
static bool has_few_pixels(bl_lowering *call, const bl_sliding *sliding, const bl_node *image) {
    enum { CHANNELS_PER_PIXEL = 4, MOST_TAPS = 27 };
    int64_t taps = 1;
    for (int axis = 0; axis < sliding->rank; axis++)
        taps *= sliding->kernel[axis];
    bl_shape shape = shape_of(image);
    const bl_size *pixels = bl_count_over(call, &shape, axes_below(shape.rank) & ~2U);
    return !bl_has_failed(call) && sliding->window.groups == 1 && taps <= MOST_TAPS &&
           2 + 2 * sliding->rank <= BL_MAX_RANK &&
           pixels->hint <= shape.sizes[1]->hint / CHANNELS_PER_PIXEL &&
           bl_is_contiguous(call, tensor_at(call, "weight"));
}

/* Windows that do not overlap need no sums, and their one product beats the phases if those would have few
 * filters for their lanes, or would each turn all of many filters. */
static bool suits_one_product(bl_lowering *call, const bl_sliding *sliding, const bl_node *filters) {
    enum { FEWEST_FILTERS = 16, MANY_CHANNELS = 256 };
    for (int axis = 0; axis < sliding->rank; axis++)
        if (bl_sliding_reach(sliding, axis) + 1 != sliding->window.strides[axis])
            return false;
    int64_t channels = filters->shape.sizes[0]->hint / sliding->window.groups;
    return channels > 1 && (filters->shape.sizes[1]->hint < FEWEST_FILTERS ||
                            (channels >= MANY_CHANNELS && bl_is_contiguous(call, tensor_at(call, "weight"))));
}

/* With one group, the pixels of all images are the rows of one product, which reads the filters as they lie.
 */
static bl_node *windows_by_pixel(bl_lowering *call, bl_node *image, bl_node *filters) {
    int rank = image->shape.rank, channels_last[BL_MAX_RANK] = {0};
    for (int axis = 1; axis < rank; axis++)
        channels_last[axis] = axis + 1 < rank ? axis + 1 : 1;
    bl_shape left = {2, {bl_count_over(call, &image->shape, ~2U), image->shape.sizes[1]}};
    bl_shape right = {2, {filters->shape.sizes[0], bl_count_over(call, &filters->shape, ~1U)}};
    bl_node *rows = reshape(call, bl_graph_permute(call->graph, image, channels_last), &left);
    return bl_batched_matmul(call, rows, reshape(call, filters, &right));
}

/* A matmul gives the window that each pixel contributes, and col2im sums the windows. */
static bl_node *convolve_by_folding(bl_lowering *call, bl_sliding sliding, bl_node *image, bl_node *filters,
                                    const bl_size *const *sizes) {
    const bl_size *batch = image->shape.sizes[0], *groups = constant_size(call, sliding.window.groups);
    const bl_size *group_size = floor_quotient(call, filters->shape.sizes[0], groups);
    bl_shape result = {image->shape.rank, {batch, times(call, groups, filters->shape.sizes[1])}};
    bl_shape windows = {image->shape.rank + sliding.rank, {batch, result.sizes[1]}};
    for (int axis = 0; axis < sliding.rank; axis++) {
        sliding.counts[axis] = image->shape.sizes[axis + 2];
        result.sizes[axis + 2] = sizes[axis];
        windows.sizes[axis + 2] = filters->shape.sizes[axis + 2];
        windows.sizes[axis + 2 + sliding.rank] = sliding.counts[axis];
    }
    if (has_few_pixels(call, &sliding, image))
        return bl_fold_by_taps(call, &sliding, windows_by_pixel(call, image, filters), &result);
    bl_shape taps = {4,
                     {constant_size(call, 1), groups, group_size, bl_count_over(call, &filters->shape, ~1U)}};
    bl_shape places = {4, {batch, groups, group_size, bl_count_over(call, &image->shape, ~3U)}};
    bl_node *shares = bl_batched_matmul(call, bl_transpose_matrices(call, reshape(call, filters, &taps)),
                                        reshape(call, image, &places));
    return bl_fold_windows(call, &sliding, reshape(call, shares, &windows), &result);
}

/* Uses plain convolutions where that is efficient, with the filters flipped and their channel axes swapped.
 * `sizes` are the result's spatial sizes. */
static bl_node *convolve_transposed(bl_lowering *call, const bl_sliding *sliding, bl_node *image,
                                    bl_node *filters, const bl_size *const *sizes) {
    if (image == NULL || filters == NULL || bl_has_failed(call))
        return NULL;
    int64_t phases = count_phases(call, sliding, &image->shape, sizes);
    if ((phases == 0 ? is_mostly_zeros(sliding, &image->shape, sizes)
                     : suits_one_product(call, sliding, filters)) ||
        (call->trace->is_backward && has_few_pixels(call, sliding, image)))
        return convolve_by_folding(call, *sliding, image, filters, sizes);
    int64_t groups = sliding->window.groups;
    bl_shape exchanged = filters->shape;
    exchanged.sizes[0] = times(call, filters->shape.sizes[1], constant_size(call, groups));
    exchanged.sizes[1] = floor_quotient(call, filters->shape.sizes[0], constant_size(call, groups));
    filters = reshape(call, bl_swap_axes(call, split_groups(call, filters, 0, groups), 1, 2), &exchanged);
    if (phases == 0)
        return convolve_zero_inserted(call, sliding, image, filters, sizes);

    bl_shape shape = {image->shape.rank, {image->shape.sizes[0], exchanged.sizes[0]}};
    bool has_gaps = false; /* Some phase has no taps. */
    for (int axis = 0; axis < sliding->rank; axis++) {
        has_gaps |= sliding->kernel[axis] < sliding->window.strides[axis];
        shape.sizes[axis + 2] = sizes[axis];
    }
    bl_node *result = has_gaps ? filled(call, image->dtype, &shape, 0)
                               : bl_graph_undefined(call->graph, image->dtype, &shape);
    for (int64_t phase = 0; phase < phases; phase++)
        result = convolve_phase(call, sliding, phase, image, filters, result);
    return result;
}

/* For a small 3-D input eager uses its native kernel, whose results are always contiguous. */
static bool has_channels_last_volume_kernel(bl_lowering *call, const bl_traced_tensor *image,
                                            const bl_traced_tensor *filters) {
    enum { SMALL_KERNEL = 3, SMALL_IMAGE = 20480 };
    const bl_size *const *kernel = filters->shape.sizes;
    const bl_size *small = constant_size(call, SMALL_KERNEL);
    return image->dtype != BL_FLOAT64 &&
           (!same_size(call, image->shape.sizes[1], kernel[1]) || !size_is(call, image->shape.sizes[0], 1) ||
            (size_less(call, small, kernel[3]) && size_less(call, small, kernel[4])) ||
            size_less(call, constant_size(call, SMALL_IMAGE),
                      bl_count_over(call, &image->shape, axes_below(4))));
}

static bl_access image_layout(bl_lowering *call, const bl_shape *shape, const bl_traced_tensor *image,
                              const bl_traced_tensor *filters) {
    if (shape->rank == 5 && !has_channels_last_volume_kernel(call, image, filters))
        return bl_layout_contiguous(call, shape);
    if (shape->rank != 3)
        return bl_layout_image(
            call, shape, bl_suggests_channels_last(call, image) || bl_suggests_channels_last(call, filters));
    /* Eager makes a signal contiguous, and convolves it as an image of one row. */
    bl_traced_tensor row = *filters;
    bl_insert_axis(call, &row.shape, &row.layout, 2, constant_size(call, 1),
                   times(call, row.shape.sizes[2], row.layout.strides[2]));
    return bl_layout_ordered(call, shape,
                             bl_suggests_channels_last(call, &row) ? (int[]){0, 2, 1} : (int[]){0, 1, 2});
}

static bl_node *transposed_convolution(bl_lowering *call, const bl_sliding *sliding) {
    int64_t extra[BL_MAX_SPATIAL_RANK];
    bl_integers_at(call, "output_padding", sliding->rank, extra);
    const bl_size *sizes[BL_MAX_SPATIAL_RANK];
    for (int axis = 0; axis < sliding->rank; axis++) {
        int64_t stride = sliding->window.strides[axis];
        int64_t rest =
            bl_sliding_reach(sliding, axis) + 1 + extra[axis] - 2 * sliding->window.padding[axis] - stride;
        sizes[axis] = plus(
            call, times(call, tensor_at(call, "input")->shape.sizes[axis + 2], constant_size(call, stride)),
            constant_size(call, rest));
        if (!expect(call, size_less(call, constant_size(call, 0), sizes[axis])))
            return NULL;
    }
    return convolve_transposed(call, sliding, widened_at(call, "input"), widened_at(call, "weight"), sizes);
}

static void convolution(bl_lowering *call) {
    const bl_traced_tensor *image = tensor_at(call, "input");
    const bl_traced_tensor *filters = tensor_at(call, "weight");
    bl_sliding sliding;
    if (!is_float(image->dtype))
        bl_decline(call, "it convolves integers");
    if (!read_sliding(call, &image->shape, &filters->shape, &sliding))
        return;
    bl_node *result = NULL;
    if (flag_at(call, "transposed"))
        result = transposed_convolution(call, &sliding);
    else if (bl_count_windows(call, &sliding, &image->shape, false))
        result = bl_graph_convolution(call->graph, widened_at(call, "input"), widened_at(call, "weight"),
                                      &sliding.window);
    bl_shape shape = shape_of(result);
    if (is_given(call, "bias") &&
        expect(call, same_size(call, element_count(call, &tensor_at(call, "bias")->shape), shape.sizes[1])))
        result = add(call, result, bl_along_axis(call, widened_at(call, "bias"), 1, shape.rank));
    bl_access layout = image_layout(call, &shape, image, filters);
    bl_output(call, result, image->dtype, &layout);
}

/* From [batch, groups * group_size, ...] to [group_size, groups * batch, ...]. */
static bl_node *exchange_within_groups(bl_lowering *call, bl_node *x, int64_t groups) {
    if (groups == 1)
        return bl_swap_axes(call, x, 0, 1);
    bl_shape shape = shape_of(x), exchanged = shape;
    exchanged.sizes[0] = floor_quotient(call, shape.sizes[1], constant_size(call, groups));
    exchanged.sizes[1] = times(call, shape.sizes[0], constant_size(call, groups));
    return reshape(call, bl_swap_axes(call, split_groups(call, x, 1, groups), 0, 2), &exchanged);
}

/* The filter gradient as a convolution: swap the batch and channel axes, and use the output gradient as the
 * filter. That needs no im2col copy. */
static bl_node *correlate_in_place(bl_lowering *call, const bl_sliding *sliding, bl_node *image,
                                   bl_node *gradient) {
    bl_window window = {.groups = sliding->window.groups};
    const bl_size *before[BL_MAX_RANK] = {0}, *after[BL_MAX_RANK] = {0};
    for (int axis = 0; axis < sliding->rank; axis++) {
        int64_t stride = sliding->window.strides[axis], padding = sliding->window.padding[axis];
        const bl_size *steps = times(call, sliding->counts[axis], constant_size(call, stride));
        const bl_size *end =
            plus(call, steps, constant_size(call, bl_sliding_reach(sliding, axis) + 1 - stride - padding));
        before[axis + 2] = constant_size(call, padding);
        after[axis + 2] = minus(call, end, shape_of(image).sizes[axis + 2]);
        window.strides[axis] = sliding->window.dilations[axis];
        window.dilations[axis] = stride;
    }
    image = bl_pad(call, image, before, after, constant(call, image, 0));
    image = exchange_within_groups(call, image, window.groups);
    return bl_swap_axes(
        call, bl_graph_convolution(call->graph, image, bl_swap_axes(call, gradient, 0, 1), &window), 0, 1);
}

/* With one channel of the image in each group, a tap's gradient is a plain sum over a view. */
static bl_node *correlate_depthwise(bl_lowering *call, const bl_sliding *sliding, bl_node *image,
                                    bl_node *gradient) {
    bl_node *windows = bl_unfold_windows(call, sliding, image, constant(call, image, 0));
    gradient = split_groups(call, gradient, 1, sliding->window.groups);
    for (int axis = 0; axis < sliding->rank; axis++)
        gradient = bl_unsqueeze(call, gradient, 3);
    unsigned places = axes_below(sliding->rank) << (3 + sliding->rank);
    return sum(call, multiply(call, bl_unsqueeze(call, windows, 2), gradient), places | 1U);
}

/* The filter gradient as a product with the image's windows, which are copied (im2col). It comes out in the
 * filters' own order, where `correlate_in_place` gives it transposed. */
static bl_node *correlate_windows(bl_lowering *call, const bl_sliding *sliding, bl_node *image,
                                  bl_node *gradient) {
    int rank = sliding->rank, order[BL_MAX_RANK] = {0};
    for (int axis = 0; axis < rank; axis++) {
        order[1 + axis] = 2 + rank + axis;
        order[2 + rank + axis] = 2 + axis;
    }
    order[1 + rank] = 1;
    bl_node *windows = bl_unfold_windows(call, sliding, image, constant(call, image, 0));
    bl_shape unfolded = shape_of(windows), results = shape_of(gradient);
    const bl_size *pixels = bl_count_over(call, &results, axes_below(results.rank) & ~2U);
    bl_shape left = {2, {results.sizes[1], pixels}};
    bl_shape right = {2, {pixels, bl_count_over(call, &unfolded, axes_below(rank + 1) << 1)}};
    return bl_batched_matmul(call, reshape(call, bl_swap_axes(call, gradient, 0, 1), &left),
                             reshape(call, bl_graph_permute(call->graph, windows, order), &right));
}

/* The gradient of the filters, from the convolution's input and the gradient of its output. */
static bl_node *correlate(bl_lowering *call, bl_sliding *sliding, bl_node *image, bl_node *gradient) {
    for (int axis = 0; axis < sliding->rank; axis++)
        sliding->counts[axis] = shape_of(gradient).sizes[axis + 2];
    int64_t groups = sliding->window.groups;
    if (groups > 1 && size_is(call, shape_of(image).sizes[1], groups))
        return correlate_depthwise(call, sliding, image, gradient);
    return has_few_pixels(call, sliding, gradient) ? correlate_windows(call, sliding, image, gradient)
                                                   : correlate_in_place(call, sliding, image, gradient);
}

static void convolution_backward(bl_lowering *call) {
    const bl_traced_tensor *image = tensor_at(call, "input");
    const bl_traced_tensor *filters = tensor_at(call, "weight");
    bl_sliding sliding;
    if (!read_sliding(call, &image->shape, &filters->shape, &sliding))
        return;
    bl_node *gradient = widened_at(call, "grad_output");
    bl_node *of_image;
    bl_node *of_filters;
    if (flag_at(call, "transposed")) {
        of_image = bl_graph_convolution(call->graph, gradient, widened_at(call, "weight"), &sliding.window);
        for (int axis = 2; axis < image->shape.rank; axis++)
            of_image = narrow(call, of_image, axis, constant_size(call, 0), image->shape.sizes[axis]);
        of_filters = correlate(call, &sliding, gradient, widened_at(call, "input"));
    } else {
        of_image =
            convolve_transposed(call, &sliding, gradient, widened_at(call, "weight"), image->shape.sizes + 2);
        of_filters = correlate(call, &sliding, widened_at(call, "input"), gradient);
    }
    bl_access layout = image_layout(call, &image->shape, image, filters);
    bl_output_if_requested(call, of_image, image->dtype, &layout);
    layout = image_layout(call, &filters->shape, image, filters);
    bl_output_if_requested(call, reshape(call, of_filters, &filters->shape), image->dtype, &layout);
    bl_output_if_requested(
        call, bl_along_axis(call, sum(call, gradient, axes_below(image->shape.rank) & ~2U), 0, 1),
        image->dtype, NULL);
}

/* Reads the window of im2col or col2im, and returns the shape of the columns. */
static bl_shape read_patches(bl_lowering *call, const bl_shape *image, bl_sliding *sliding) {
    *sliding = (bl_sliding){.rank = 2};
    bl_integers_at(call, "kernel_size", 2, sliding->kernel);
    bl_integers_at(call, "dilation", 2, sliding->window.dilations);
    bl_integers_at(call, "padding", 2, sliding->window.padding);
    bl_integers_at(call, "stride", 2, sliding->window.strides);
    bl_shape columns = *image;
    if (!expect(call, image->rank >= 3 && !size_is(call, image->sizes[image->rank - 3], 0)) ||
        !bl_count_windows(call, sliding, image, false))
        return columns;
    expect_modest_padding(call, sliding, image);
    columns.rank--;
    columns.sizes[columns.rank - 2] = times(call, columns.sizes[columns.rank - 2],
                                            constant_size(call, sliding->kernel[0] * sliding->kernel[1]));
    columns.sizes[columns.rank - 1] = times(call, sliding->counts[0], sliding->counts[1]);
    return columns;
}

static void image_to_columns(bl_lowering *call) {
    bl_sliding sliding;
    bl_shape columns = read_patches(call, &tensor_at(call, "self")->shape, &sliding);
    if (bl_has_failed(call))
        return;
    bl_node *image = value_at(call, "self");
    bl_node *windows = bl_unfold_windows(call, &sliding, image, constant(call, image, 0));
    bl_output(call, reshape(call, windows, &columns), tensor_at(call, "self")->dtype, NULL);
}

static void columns_to_image(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, "self");
    int64_t kernel[2];
    bl_integers_at(call, "kernel_size", 2, kernel);
    bl_shape sizes = bl_shape_at(call, "output_size");
    int channels = self->shape.rank - 2;
    if (!expect(call, sizes.rank == 2 && channels >= 0 && channels <= 1 && is_float(self->dtype)))
        return;
    bl_shape image = self->shape;
    image.sizes[channels] =
        floor_quotient(call, image.sizes[channels], constant_size(call, kernel[0] * kernel[1]));
    image.sizes[channels + 1] = sizes.sizes[0];
    image.sizes[image.rank++] = sizes.sizes[1];
    bl_sliding sliding;
    bl_shape columns = read_patches(call, &image, &sliding);
    if (bl_has_failed(call) || !expect(call, bl_same_shape(call, &columns, &self->shape)))
        return;
    bl_shape windows = image;
    windows.rank += 2;
    for (int axis = 0; axis < 2; axis++) {
        windows.sizes[channels + 1 + axis] = constant_size(call, kernel[axis]);
        windows.sizes[channels + 3 + axis] = sliding.counts[axis];
    }
    bl_output(call,
              bl_fold_windows(call, &sliding, reshape(call, widened_at(call, "self"), &windows), &image),
              self->dtype, NULL);
}

const bl_aten_rule bl_convolution_rules[] = {
    BL_RULE("convolution",
            "Tensor input, Tensor weight, Tensor? bias, int[] stride, int[] padding, int[] dilation, "
            "bool transposed, int[] output_padding, int groups",
            convolution),
    BL_RULE("convolution_backward",
            "Tensor grad_output, Tensor input, Tensor weight, int[]? bias_sizes, int[] stride, "
            "int[] padding, int[] dilation, bool transposed, int[] output_padding, int groups, "
            "bool[] output_mask",
            convolution_backward),
    BL_RULE("im2col", "Tensor self, int[] kernel_size, int[] dilation, int[] padding, int[] stride",
            image_to_columns),
    BL_RULE("col2im",
            "Tensor self, int[] output_size, int[] kernel_size, int[] dilation, int[] padding, int[] stride",
            columns_to_image),
    {0},
};
