/* Every way to compute a matmul, a convolution or attention, on every row of the microkernel tables. */
#include <stdatomic.h>

#include <math.h>

#include "codegen/target/targets.h"
#include "ir/graph/scalar.h"
#include "ir/graph/views.h"
#include "tests/c/helpers/main.h"
#include "tests/c/helpers/tables.h"

/* Small whole numbers, whose sums are exact in any order. */
static bl_node *operand(bl_graph *graph, bl_dtype dtype, bl_shape shape, bool is_known) {
    if (!is_known)
        return input_of(graph, dtype, shape);
    int64_t count = bl_shape_element_count(graph->shapes, &shape)->value;
    void *data = bl_arena_allocate(&graph->arena, count * bl_dtype_table[dtype].bytes);
    dice source = {count};
    for (int64_t index = 0; index < count; index++)
        bl_scalar_store(dtype, data, index,
                        bl_scalar_cast((bl_scalar){.integer = roll(&source, -2, 2)}, BL_INT64, dtype));
    return bl_graph_data(graph, dtype, &shape, data);
}

/* A tensor of this shape whose second axis lies last. */
static bl_node *channels_last(bl_graph *graph, bl_dtype dtype, bl_shape shape, bool is_known) {
    bl_shape stored = shape;
    int order[BL_MAX_RANK] = {0, shape.rank - 1};
    stored.sizes[shape.rank - 1] = shape.sizes[1];
    for (int axis = 2; axis < shape.rank; axis++) {
        stored.sizes[axis - 1] = shape.sizes[axis];
        order[axis] = axis - 1;
    }
    return bl_graph_permute(graph, operand(graph, dtype, stored, is_known), order);
}

START_TEST(matmuls_of_every_format) {
    dice source = {_i};
    trial test = {.graph = new_graph(), .custom_target = target_numbered(_i % TARGET_COUNT), .seed = _i};
    bl_graph *graph = test.graph;
    int row_count = 1;
    while (test.custom_target->formats[row_count].scale_group == 0)
        row_count++;
    const bl_gemm_format *format = &test.custom_target->formats[_i / TARGET_COUNT % row_count];
    int m = PICK(&source, 1, 2, 3, 5, 9, 64, 290), k = PICK(&source, 2, 30, 64, 130, 400);
    int n = m > 64 ? PICK(&source, 2, 24, 50) : PICK(&source, 1, 3, 7, 24, 130, 300);
    bl_shape a = SHAPE(graph, m, k), b = SHAPE(graph, k, n);
    if (roll(&source, 0, 2) == 0)
        a.sizes[0] = symbol(&test, m, 1);
    bool is_known = roll(&source, 0, 2) == 0;
    bl_node *left =
        roll(&source, 0, 3) == 0
            ? bl_graph_permute(graph, input_of(graph, format->a, (bl_shape){2, {a.sizes[1], a.sizes[0]}}),
                               (int[]){1, 0})
            : input_of(graph, format->a, a);
    bl_node *right =
        format->kr > 1 || roll(&source, 0, 1) == 0
            ? bl_graph_permute(graph, operand(graph, format->b, SHAPE(graph, n, k), is_known), (int[]){1, 0})
            : operand(graph, format->b, b, is_known);
    check(&test, bl_graph_matmul(graph, bl_graph_cast(graph, left, format->accumulator),
                                 bl_graph_cast(graph, right, format->accumulator)));
}
END_TEST

static bl_gemm_format matrix_rows[MOST_FORMATS];
static LLVMValueRef (*multiply_matrices)(const bl_emitter *, LLVMValueRef, LLVMValueRef, LLVMValueRef);
static atomic_bool has_multiplied_matrices;

static LLVMValueRef emit_watched_matrices(const bl_emitter *emitter, LLVMValueRef a, LLVMValueRef b,
                                          LLVMValueRef sum) {
    has_multiplied_matrices = true;
    return multiply_matrices(emitter, a, b, sum);
}

/* Odd and symbolic rows, narrow and partial panels, a short K that finishes in registers, and several blocks.
 */
START_TEST(rows_that_multiply_matrices) {
    static const int sizes[][3] = {{5, 16, 46}, {23, 64, 50}, {70, 816, 16}, {7, 48, 7}};
    bl_dtype dtype = _i % 2 == 0 ? BL_BFLOAT16 : BL_INT8;
    bl_target target = *target_numbered(TARGET_COUNT - 1);
    const bl_gemm_format *used = NULL;
    for (int row = 0; target.formats[row].microkernels != NULL; row++) {
        bl_gemm_format *format = &matrix_rows[row];
        *format = target.formats[row];
        if (format->multiply_matrices == NULL || format->b != dtype)
            continue;
        if (format->runs_here != NULL && !format->runs_here())
            write_in_plain_ir(format);
        multiply_matrices = format->multiply_matrices;
        format->multiply_matrices = emit_watched_matrices;
        used = format;
    }
    ck_assert(used != NULL);
    target.formats = matrix_rows;
    trial test = {.graph = new_graph(), .custom_target = &target, .seed = _i};
    bl_graph *graph = test.graph;
    const int *size = sizes[_i / 2];
    bl_shape a = SHAPE(graph, size[0], size[1]);
    if (_i / 2 == 3)
        a.sizes[0] = symbol(&test, size[0], 1);
    bl_node *right =
        bl_graph_permute(graph, input_of(graph, dtype, SHAPE(graph, size[2], size[1])), (int[]){1, 0});
    check(&test, bl_graph_matmul(graph, bl_graph_cast(graph, input_of(graph, dtype, a), used->accumulator),
                                 bl_graph_cast(graph, right, used->accumulator)));
    ck_assert(has_multiplied_matrices);
}
END_TEST

/* With a tail along K, and a cast that is out of range, which each kind of machine answers in its own way. */
START_TEST(lanes_of_a_serve_four_steps) {
    trial test = {.graph = new_graph(), .custom_target = target_numbered(TARGET_COUNT - 1)};
    bl_graph *graph = test.graph;
    bl_node *product = bl_graph_matmul(graph, input_of(graph, BL_FLOAT32, SHAPE(graph, 6, 39)),
                                       input_of(graph, BL_FLOAT32, SHAPE(graph, 39, 16)));
    bl_node *huge = bl_graph_binary(graph, BL_OP_MULTIPLY, product, bl_graph_real(graph, BL_FLOAT32, 0x1p26));
    check(&test, bl_graph_cast(graph, huge, BL_INT32));
}
END_TEST

START_TEST(ragged_matmuls_on_every_table) {
    dice source = {_i};
    trial test = {.graph = new_graph(), .custom_target = target_numbered(_i % TARGET_COUNT), .seed = _i};
    bl_graph *graph = test.graph;
    int m = PICK(&source, 1, 3, 9, 40, 600), k = PICK(&source, 1, 30, m < 600 ? 400 : 8);
    int n = PICK(&source, 1, 7, 24, m < 600 ? 300 : 17), count = PICK(&source, 1, 3, 5);
    bl_dtype dtype = PICK(&source, BL_FLOAT32, BL_FLOAT32, BL_BFLOAT16);
    bl_shape a = SHAPE(graph, m, k);
    if (roll(&source, 0, 2) == 0)
        a.sizes[0] = symbol(&test, m, 1);
    bool is_known = roll(&source, 0, 2) == 0;
    bl_node *right = roll(&source, 0, 1) == 0
                         ? bl_graph_permute(graph, operand(graph, dtype, SHAPE(graph, count, n, k), is_known),
                                            (int[]){0, 2, 1})
                         : operand(graph, dtype, SHAPE(graph, count, k, n), is_known);
    check(&test, bl_graph_ragged_matmul(graph, input_of(graph, BL_FLOAT32, a),
                                        bl_graph_cast(graph, right, BL_FLOAT32),
                                        ends_of_runs(graph, &source, count, m)));
}
END_TEST

START_TEST(symbolic_rows_choose_between_gemv_and_tiles) {
    for (int rows = 1; rows <= 6; rows++) {
        trial test = {.graph = new_graph(), .seed = rows};
        bl_graph *graph = test.graph;
        bl_node *a = input_of(graph, BL_FLOAT32,
                              (bl_shape){2, {symbol(&test, rows, 1), bl_size_constant(graph->shapes, 260)}});
        bl_node *b = _i == 0 ? input_of(graph, BL_FLOAT32, SHAPE(graph, 260, 531))
                             : bl_graph_permute(graph, input_of(graph, BL_FLOAT32, SHAPE(graph, 531, 260)),
                                                (int[]){1, 0});
        check(&test, bl_graph_matmul(graph, a, b));
        ck_assert_int_eq(test.summary.kernel_count, 1);
    }
}
END_TEST

/* A K at which this many columns of float32 take over half of L2. */
static int64_t large_k(int64_t columns) {
    int64_t bytes = bl_machine_caches(target_numbered(0)->caches).level2_bytes;
    return bytes / 2 / (int64_t)sizeof(float) / columns + 259;
}

static bl_node *weights_of(bl_graph *graph, int64_t k, int64_t n, bool is_transposed) {
    if (!is_transposed)
        return input_of(graph, BL_FLOAT32, SHAPE(graph, k, n));
    return bl_graph_permute(graph, input_of(graph, BL_FLOAT32, SHAPE(graph, n, k)), (int[]){1, 0});
}

START_TEST(many_rows_share_packed_panels) {
    trial test = {.graph = new_graph()};
    bl_graph *graph = test.graph;
    int64_t k = large_k(256);
    /* The plan is for many rows, and the runs have few. */
    bl_node *a =
        input_of(graph, BL_FLOAT32,
                 (bl_shape){2, {symbol(&test, _i == 1 ? 600 : 2100, 1), bl_size_constant(graph->shapes, k)}});
    test.hints[0] = 12;
    check(&test, bl_graph_matmul(graph, a, weights_of(graph, k, 256, _i == 1)));
    ck_assert_int_eq(test.summary.kernel_count, 2);
}
END_TEST

/* As in a weight's gradient. The producer of A turns it, into rows that have a spare line. */
START_TEST(a_is_turned_into_spaced_rows) {
    trial test = {.graph = new_graph()};
    bl_graph *graph = test.graph;
    bl_shape steps = {2,
                      {_i == 1 ? symbol(&test, 256, 1) : bl_size_constant(graph->shapes, 256),
                       bl_size_constant(graph->shapes, 64)}};
    test.hints[0] = 70;
    bl_node *a = bl_graph_permute(
        graph, bl_graph_unary(graph, BL_OP_NEGATE, input_of(graph, BL_FLOAT32, steps)), (int[]){1, 0});
    steps.sizes[1] = bl_size_constant(graph->shapes, 128);
    bl_node *product = bl_graph_matmul(graph, a, input_of(graph, BL_FLOAT32, steps));
    ck_assert_int_eq(bl_graph_add_output(graph, bl_graph_unary(graph, BL_OP_ABS, a)), BL_OK);
    check(&test, product);
}
END_TEST

/* Transposed weights become the A of a swapped product, and two of those pack the rows once. Other weights
 * are packed by the first tile. */
START_TEST(few_rows_meet_large_weights) {
    trial test = {.graph = new_graph(), .custom_target = target_numbered(_i / 2)};
    bl_graph *graph = test.graph;
    bool is_transposed = _i % 2 == 1;
    int64_t m = is_transposed ? test.custom_target->formats[0].nr : 7 + _i, n = 261, k = large_k(n);
    bl_node *a = input_of(graph, BL_FLOAT32, SHAPE(graph, m, k)),
            *result = input_of(graph, BL_FLOAT32, SHAPE(graph, n));
    for (int layer = 0; layer < 2; layer++)
        result = bl_graph_binary(graph, BL_OP_ADD, result,
                                 bl_graph_matmul(graph, a, weights_of(graph, k, n, is_transposed)));
    check(&test, result);
    ck_assert_int_eq(test.summary.kernel_count, 2 + is_transposed);
}
END_TEST

/* The first layer's result stays transposed. The second reads up to two panels of it in place, and packs
 * more. */
START_TEST(swapped_products_follow_one_another) {
    trial test = {.graph = new_graph(), .custom_target = target_numbered(1 + _i / 3)};
    bl_graph *graph = test.graph;
    int panels = 1 + _i % 3;
    int64_t m = (int64_t)panels * test.custom_target->formats[0].nr, n = 261, k = large_k(n);
    bl_node *hidden = bl_graph_matmul(graph, input_of(graph, BL_FLOAT32, SHAPE(graph, m, n)),
                                      weights_of(graph, n, k, true));
    hidden = bl_graph_binary(graph, BL_OP_MINIMUM, hidden, input_of(graph, BL_FLOAT32, SHAPE(graph, k)));
    check(&test, bl_graph_matmul(graph, hidden, weights_of(graph, k, n, true)));
    ck_assert_int_eq(test.summary.kernel_count, 3 + (panels > 2));
}
END_TEST

START_TEST(narrow_results_of_wide_matrices_take_a_gemv) {
    trial test = {.graph = new_graph()};
    bl_graph *graph = test.graph;
    bl_window window = {{1, 1}, {1, 1}, {0, 0}, 1};
    bl_node *wide =
        input_of(graph, BL_FLOAT32, _i == 0 ? SHAPE(graph, 2, 132, 17, 19) : SHAPE(graph, 2, 132, 323));
    bl_node *narrow =
        input_of(graph, BL_FLOAT32, _i == 0 ? SHAPE(graph, 3, 132, 1, 1) : SHAPE(graph, 2, 132, 3));
    check(&test, _i == 0 ? bl_graph_convolution(graph, wide, narrow, &window)
                         : bl_graph_matmul(graph, bl_graph_permute(graph, wide, (int[]){0, 2, 1}), narrow));
    ck_assert_int_eq(test.summary.kernel_count, 1);
}
END_TEST

/* Whole numbers, with one in some thousands an infinity or a NaN. */
static bl_scalar rarely_finite(dice *source, bl_dtype dtype) {
    static const double oddities[] = {INFINITY, -INFINITY, NAN};
    int odd = roll(source, 0, 6000);
    (void)dtype;
    return (bl_scalar){.real = odd < 3 ? oddities[odd] : roll(source, -3, 3)};
}

enum { INDIRECT, DEPTHWISE, SMALL_GROUPS, WINOGRAD, NARROW, BANDS, METHOD_COUNT };

START_TEST(convolutions_by_every_method) {
    dice source = {_i};
    trial test = {.graph = new_graph(), .custom_target = target_numbered(_i % TARGET_COUNT), .seed = _i};
    bl_graph *graph = test.graph;
    test.thread_count = _i / TARGET_COUNT / METHOD_COUNT % 2 * 16;
    int method = _i / TARGET_COUNT % METHOD_COUNT, rank = method == WINOGRAD ? 2 : roll(&source, 1, 3);
    bl_dtype dtype = method != WINOGRAD && roll(&source, 0, 4) == 0 ? BL_FLOAT64 : BL_FLOAT32;
    int64_t channels = PICK(&source, 8, 19, 70), filters = PICK(&source, 5, 24, 37),
            groups = PICK(&source, 1, 1, 2);
    if (method == DEPTHWISE) {
        groups = PICK(&source, 8, 24, 35, 270);
        channels = filters = 1;
    } else if (method == SMALL_GROUPS) {
        groups = PICK(&source, 4, 5, 11);
        filters = groups > 8 ? PICK(&source, 1, 1, 2, 8) : PICK(&source, 2, 2, 4, 8, 32);
        channels = 1 << roll(&source, 0, filters == 1 ? 2 : 3);
    } else if (method == WINOGRAD) {
        channels = PICK(&source, 16, 33, 150);
        filters = channels > 100 ? 32 : channels > 16 ? PICK(&source, 40, 70) : 19;
        groups = channels > 16 ? 1 : 3;
    } else if (method == NARROW) {
        channels = PICK(&source, 1, 3, 12, 35);
        filters = PICK(&source, 1, 2, 3, 7);
    } else if (method == BANDS) {
        channels = PICK(&source, 1, 3, 7);
        filters = PICK(&source, 17, 32);
    }
    bool is_banded = method == NARROW || method == BANDS;
    bl_window window = {.groups = groups};
    bl_shape image = SHAPE(graph, roll(&source, 1, 2), channels * groups);
    bl_shape weights = SHAPE(graph, filters * groups, channels);
    const bl_size *before[BL_MAX_RANK], *after[BL_MAX_RANK];
    before[0] = before[1] = after[0] = after[1] = bl_size_constant(graph->shapes, 0);
    bool is_symbolic = roll(&source, 0, 3) == 0, pads_first = roll(&source, 0, 2) == 0;
    bool is_pointwise = method == NARROW && roll(&source, 0, 5) == 0;
    for (int axis = 0; axis < rank; axis++) {
        bool is_plain = method == WINOGRAD || is_pointwise;
        int taps = method == WINOGRAD ? 3
                   : is_pointwise     ? 1
                                      : roll(&source, axis == 0 ? 2 : 1, rank == 3 ? 3 : 5);
        window.strides[axis] = is_plain    ? 1
                               : is_banded ? PICK(&source, 1, 1, 2, 2, 3, 5)
                                           : roll(&source, 1, 2);
        window.dilations[axis] = is_plain ? 1 : is_banded ? PICK(&source, 1, 1, 2, 6) : roll(&source, 1, 2);
        window.padding[axis] = is_pointwise ? 0 : roll(&source, 0, 2);
        int64_t reach = (taps - 1) * window.dilations[axis] + 1;
        int64_t size = reach + (rank == 1   ? roll(&source, 0, 300)
                                : rank == 2 ? roll(&source, 7, 12)
                                            : roll(&source, 0, 3));
        if (is_banded && axis == rank - 1)
            size += channels > 3 ? 30 : PICK(&source, 0, 40, rank == 1 ? 3000 : 300);
        image.sizes[image.rank++] =
            is_symbolic ? symbol(&test, size, reach) : bl_size_constant(graph->shapes, size);
        weights.sizes[weights.rank++] = bl_size_constant(graph->shapes, taps);
        before[axis + 2] = bl_size_constant(graph->shapes, pads_first ? roll(&source, 0, 2) : 0);
        after[axis + 2] = bl_size_constant(graph->shapes, pads_first ? roll(&source, 0, 2) : 0);
    }
    bool is_last = roll(&source, 0, 2) > 0, is_known = roll(&source, 0, 2) == 0;
    bl_dtype stored = dtype == BL_FLOAT32 && roll(&source, 0, 3) == 0 ? BL_BFLOAT16 : dtype;
    bool is_all_stored = stored != dtype && !pads_first && roll(&source, 0, 1) == 0;
    bl_node *pixels =
        (is_last ? channels_last : operand)(graph, is_all_stored ? stored : dtype, image, false);
    pixels = bl_graph_cast(graph, pixels, dtype);
    if (pads_first)
        pixels = bl_graph_pad(graph, pixels, before, after, bl_graph_real(graph, dtype, 0));
    bl_node *taps = (roll(&source, 0, 2) == 0 ? channels_last : operand)(graph, stored, weights, is_known);
    bl_node *result = bl_graph_convolution(graph, pixels, bl_graph_cast(graph, taps, dtype), &window);
    /* Known filters stay finite, which they must where tiles may skip the padding. */
    bool may_skip = !is_known && method != WINOGRAD && channels >= 8;
    if (roll(&source, 0, 1) == 0 && !may_skip)
        test.element = rarely_finite;
    check(&test, bl_graph_binary(graph, BL_OP_ADD, result, input_of(graph, dtype, result->shape)));
    /* Many channels that lie first may be turned, and pixels in the lanes have their filters widened. */
    if (!is_pointwise && (is_last || (is_banded && channels < 8 && groups == 1)) && !is_symbolic &&
        !is_all_stored && (stored == dtype || (method != NARROW && method != SMALL_GROUPS)))
        ck_assert_int_eq(test.summary.kernel_count, 1);
}
END_TEST

/* A pointwise, a depthwise, a grouped and a three-channel layer, each added in place to an input. */
START_TEST(short_sums_finish_in_registers) {
    enum { FILTERS = 64 };
    static const int channels[] = {21, 1, 2, 3}, groups[] = {1, FILTERS, FILTERS / 2, 1};
    dice source = {_i};
    trial test = {.graph = new_graph(), .custom_target = target_numbered(_i % TARGET_COUNT), .seed = _i};
    bl_graph *graph = test.graph;
    test.thread_count = PICK(&source, 2, 16);
    int layer = _i / TARGET_COUNT % 4, side = layer == 0 ? 1 : 3;
    bl_window window = {{1, 1}, {1, 1}, {0, 0}, groups[layer]};
    bl_shape image = SHAPE(graph, 1, (int64_t)channels[layer] * groups[layer], 19, roll(&source, 19, 30));
    if (roll(&source, 0, 2) == 0)
        image.sizes[3] = symbol(&test, 21, 3);
    bl_node *filters =
        operand(graph, BL_FLOAT32, SHAPE(graph, FILTERS, channels[layer], side, side), roll(&source, 0, 1));
    bl_node *result =
        bl_graph_convolution(graph, channels_last(graph, BL_FLOAT32, image, false), filters, &window);
    result = bl_graph_permute(graph, result, (int[]){0, 2, 3, 1});
    result =
        bl_graph_binary(graph, BL_OP_MULTIPLY, result, input_of(graph, BL_FLOAT32, SHAPE(graph, FILTERS)));
    bl_node *total = input_of(graph, BL_FLOAT32, result->shape);
    bl_access all = bl_access_dense(graph->shapes, &total->shape);
    bl_graph_add_write_back(
        graph, total, bl_graph_update(graph, total, bl_graph_binary(graph, BL_OP_ADD, total, result), &all));
    compare_with_reference(&test);
    ck_assert_int_eq(test.summary.kernel_count, 1);
}
END_TEST

/* Known filters of many channels are packed tap by tap. */
START_TEST(known_filters_change_their_order) {
    trial test = {.graph = new_graph(), .custom_target = target_numbered(_i)};
    bl_graph *graph = test.graph;
    bl_window window = {{2, 1}, {1, 1}, {1, 1}, 1 + _i % 2};
    bl_node *image = channels_last(graph, BL_FLOAT32, SHAPE(graph, 1, 67 * window.groups, 7, 5), false);
    bl_node *filters = operand(graph, BL_FLOAT32, SHAPE(graph, 22, 67, 3, 2), true);
    check(&test, bl_graph_convolution(graph, image, filters, &window));
    ck_assert_int_eq(test.summary.kernel_count, 1);
}
END_TEST

/* Such a layer is short and large enough for tiles that finish in registers, but for its taps. */
START_TEST(few_known_taps_of_many_channels_are_all_summed) {
    trial test = {.graph = new_graph(), .seed = _i};
    bl_graph *graph = test.graph;
    bl_window window = {{1}, {1}, {1}, 1};
    bl_node *image = channels_last(graph, BL_FLOAT32, SHAPE(graph, 1, 64, 260), false);
    bl_node *filters = operand(graph, BL_FLOAT32, SHAPE(graph, 64, 64, 2 + _i), true);
    check(&test,
          bl_graph_permute(graph, bl_graph_convolution(graph, image, filters, &window), (int[]){0, 2, 1}));
}
END_TEST

/* The weights of a tap that never meets the image are NaNs, so the results show that it was left out. */
START_TEST(taps_in_the_padding_are_skipped) {
    enum { CHANNELS = 70, FILTERS = 24, PIXELS = 40, TAPS = 3, WEIGHTS = FILTERS * CHANNELS * TAPS };
    static float image[CHANNELS * PIXELS], weights[WEIGHTS], results[FILTERS * PIXELS];
    for (int index = 0; index < WEIGHTS; index++)
        weights[index] = index % TAPS == 1 ? 1 : NAN;
    for (int index = 0; index < CHANNELS * PIXELS; index++)
        image[index] = 1;
    bl_graph *graph = new_graph();
    bl_window window = {{1}, {PIXELS}, {PIXELS}, 1};
    bl_node *pixels = input_of(graph, BL_FLOAT32, SHAPE(graph, 1, CHANNELS, PIXELS));
    bl_node *filters = input_of(graph, BL_FLOAT32, SHAPE(graph, FILTERS, CHANNELS, TAPS));
    bl_graph_add_output(graph, bl_graph_convolution(graph, pixels, filters, &window));
    bl_plan *plan;
    ck_assert_int_eq(bl_compile_graph(graph, NULL, &plan, NULL), BL_OK);
    bl_run run = {.inputs = (void *[]){image, weights}, .outputs = (void *[]){results}};
    ck_assert_int_eq(bl_plan_run(plan, &run, NULL), BL_OK);
    for (int index = 0; index < FILTERS * PIXELS; index++)
        ck_assert_float_eq(results[index], CHANNELS);
    bl_plan_destroy(plan);
    bl_graph_destroy(graph);
}
END_TEST

START_TEST(wide_dilations_on_every_table) {
    dice source = {_i};
    trial test = {.graph = new_graph(), .custom_target = target_numbered(_i % TARGET_COUNT), .seed = _i};
    bl_graph *graph = test.graph;
    int64_t rate = PICK(&source, 5, 9, 30), side = PICK(&source, 3, 3, 7),
            channels = side > 3 ? 9 : PICK(&source, 19, 70);
    bl_window window = {{1, roll(&source, 1, 2)}, {rate, rate}, {side / 2 * rate, side / 2 * rate}, 1};
    bl_shape image = SHAPE(graph, 1, channels, 7, 23);
    if (roll(&source, 0, 2) == 0)
        image.sizes[3] = symbol(&test, 23, 2);
    bl_node *pixels = channels_last(graph, BL_FLOAT32, image, false);
    bl_node *filters = (_i / TARGET_COUNT % 2 ? channels_last : operand)(
        graph, BL_FLOAT32, SHAPE(graph, 24, channels, side, side), roll(&source, 0, 2) == 0);
    check(&test, bl_graph_convolution(graph, pixels, filters, &window));
}
END_TEST

/* The size of a band is a product over all four axes. */
START_TEST(bands_of_symbolic_volumes) {
    trial test = {.graph = new_graph(), .seed = _i};
    bl_graph *graph = test.graph;
    bl_window window = {{2, 1, 3}, {1, 2, 1}, {1, 2, 1}, 1};
    bl_shape image = {5,
                      {symbol(&test, 2, 1), bl_size_constant(graph->shapes, 2), symbol(&test, 5, 3),
                       symbol(&test, 6, 3), symbol(&test, 70, 3)}};
    bl_node *filters = input_of(graph, BL_FLOAT32, SHAPE(graph, _i == 0 ? 2 : 20, 2, 3, 3, 3));
    check(&test, bl_graph_convolution(graph, input_of(graph, BL_FLOAT32, image), filters, &window));
    ck_assert_int_le(test.summary.kernel_count, 2);
}
END_TEST

/* As a transposed convolution has them: with two axes exchanged in each group, flipped, and every few taps.
 */
static bl_node *transposed_filters(bl_graph *graph, bl_node *stored, int64_t groups, int64_t step) {
    const bl_size *const *sizes = stored->shape.sizes;
    int64_t channels = sizes[0]->value / groups, count = sizes[1]->value, height = sizes[2]->value,
            width = sizes[3]->value;
    bl_shape split = SHAPE(graph, groups, channels, count, height, width);
    bl_node *filters =
        bl_graph_permute(graph, bl_graph_reshape(graph, stored, &split), (int[]){0, 2, 1, 3, 4});
    bl_shape shape =
        SHAPE(graph, groups * count, channels, (height + step - 1) / step, (width + step - 1) / step);
    const int64_t strides[] = {channels * height * width, height * width, -width * step, -step};
    bl_access access = {.offset = bl_size_constant(graph->shapes, height * width - 1)};
    for (int axis = 0; axis < 4; axis++)
        access.strides[axis] = bl_size_constant(graph->shapes, strides[axis]);
    return bl_graph_view(graph, filters, &shape, &access);
}

START_TEST(live_filters_are_packed_from_where_they_lie) {
    static const struct {
        int groups, channels, count, height, width, step;
    } layers[] = {
        {1, 9, 36, 3, 3, 1},   {1, 50, 68, 3, 3, 1},  {1, 3, 20, 6, 6, 2}, {2, 50, 20, 4, 4, 2},
        {3, 9, 3, 3, 3, 1},    {19, 1, 1, 4, 4, 2},   {5, 4, 4, 3, 3, 1},  {2, 7, 20, 9, 7, 1},
        {1, 5, 21, 1, 131, 2}, {1, 3, 20, 1, 190, 3},
    };
    dice source = {_i};
    trial test = {.graph = new_graph(),
                  .custom_target = target_numbered(roll(&source, 0, TARGET_COUNT - 1)),
                  .seed = _i};
    bl_graph *graph = test.graph;
    size_t layer = _i / 2 % BL_COUNT_OF(layers);
    int64_t groups = layers[layer].groups, channels = groups * layers[layer].channels,
            width = layers[layer].width;
    bl_shape shape = SHAPE(graph, channels, layers[layer].count, layers[layer].height, width);
    bl_dtype stored =
        layer == 4 ? BL_FLOAT32 : PICK(&source, BL_FLOAT32, BL_FLOAT32, BL_BFLOAT16, BL_FLOAT64);
    bl_dtype dtype = stored == BL_FLOAT64 ? stored : BL_FLOAT32;
    bl_node *filters =
        bl_graph_cast(graph, (_i % 2 ? channels_last : operand)(graph, stored, shape, false), dtype);
    filters = transposed_filters(graph, filters, groups, layers[layer].step);
    bl_window window = {{1, 1}, {1, 1}, {roll(&source, 0, 1), width / 2}, groups};
    bl_node *image = channels_last(graph, dtype, SHAPE(graph, 1, channels, width < 10 ? 11 : 1, 8), false);
    bl_node *result = bl_graph_convolution(graph, image, filters, &window);
    check(&test, bl_graph_binary(graph, BL_OP_ADD, result, input_of(graph, dtype, result->shape)));
    ck_assert_int_eq(test.summary.kernel_count, 1);
}
END_TEST

START_TEST(no_window_is_too_long_to_pad_as_it_reads) {
    trial test = {.graph = new_graph()};
    bl_graph *graph = test.graph;
    bl_window window = {{1}, {1}, {2080}, 1};
    bl_node *result =
        bl_graph_convolution(graph, input_of(graph, BL_FLOAT32, SHAPE(graph, 1, 1, 80)),
                             input_of(graph, BL_FLOAT32, SHAPE(graph, _i == 0 ? 1 : 17, 1, 4200)), &window);
    check(&test, bl_graph_binary(graph, BL_OP_ADD, result, input_of(graph, BL_FLOAT32, result->shape)));
    ck_assert_int_eq(test.summary.kernel_count, 1);
}
END_TEST

/* On a machine with a row for pairs, two channels of a filter make a step, though they lie a window apart. */
START_TEST(halves_need_no_copy_of_the_filters) {
    trial test = {.graph = new_graph(), .seed = _i};
    bl_graph *graph = test.graph;
    const bl_target *host;
    ck_assert_int_eq(bl_target_host(&host, NULL), BL_OK);
    bool has_pairs = false;
    for (const bl_gemm_format *row = host->formats; row->microkernels != NULL; row++)
        has_pairs |= row->a == BL_BFLOAT16 && row->multiply_matrices == NULL && row->runs_here();
    bl_window window = {{2, 1}, {1, 1}, {_i < 2, _i < 2 ? 2 : 0}, 1};
    bl_node *image = channels_last(graph, BL_BFLOAT16, SHAPE(graph, 1, 38, _i < 2 ? 17 : 25, 11), false);
    bl_node *filters = input_of(graph, BL_BFLOAT16, SHAPE(graph, 21, 38, 3 + 4 * _i, 5));
    bl_node *result = bl_graph_convolution(graph, bl_graph_cast(graph, image, BL_FLOAT32),
                                           bl_graph_cast(graph, filters, BL_FLOAT32), &window);
    check(&test, bl_graph_permute(graph, result, (int[]){0, 2, 3, 1}));
    /* Another machine widens the image first. */
    ck_assert_int_le(test.summary.kernel_count, has_pairs ? 1 : 2);
}
END_TEST

START_TEST(attention_on_every_table) {
    dice source = {_i};
    trial test = {.graph = new_graph(),
                  .custom_target = target_numbered(_i % TARGET_COUNT),
                  .seed = _i,
                  .tolerances = {2e-5}};
    bl_graph *graph = test.graph;
    int queries = PICK(&source, 1, 3, 6, 50, 210), keys = PICK(&source, 7, 24, 100, 300),
        depth = PICK(&source, 8, 24, 33);
    bl_shape shape = SHAPE(graph, 2, queries, depth);
    if (roll(&source, 0, 2) == 0)
        shape.sizes[1] = symbol(&test, queries, 1);
    bl_node *query = input_of(graph, BL_FLOAT32, shape);
    bl_node *key = input_of(graph, BL_FLOAT32, SHAPE(graph, 2, keys, depth));
    bl_dtype stored = PICK(&source, BL_FLOAT32, BL_FLOAT16);
    bl_node *value = bl_graph_cast(
        graph, input_of(graph, stored, SHAPE(graph, 2, keys, PICK(&source, 5, 24, 64))), BL_FLOAT32);
    bl_node *mask = roll(&source, 0, 1) == 0 ? input_of(graph, BL_FLOAT32, SHAPE(graph, keys)) : NULL;
    bl_node *scale = bl_graph_real(graph, BL_FLOAT32, PICK(&source, 1, 1, -1) * 0.125);
    check(&test, bl_graph_attention(graph, query, key, value, scale, mask, roll(&source, 0, 2) == 0));
}
END_TEST

static void run_in_turn(void *context, int64_t count, bl_task task, void *argument) {
    (void)context;
    for (int64_t index = 0; index < count; index++)
        task(index, index + 1, argument);
}

/* Fractions, whose sums round differently in another order. One pixel is infinite. */
START_TEST(bits_do_not_depend_on_the_thread_count) {
    enum { CHANNELS = 48, SIDE = 30, PIXELS = CHANNELS * SIDE * SIDE, WEIGHTS = CHANNELS * CHANNELS * 9 };
    static float image[PIXELS], weights[WEIGHTS], results[2][PIXELS];
    dice source = {1};
    for (int index = 0; index < PIXELS + WEIGHTS; index++)
        *(index < PIXELS ? &image[index] : &weights[index - PIXELS]) = (float)roll(&source, -999, 999) / 777;
    image[PIXELS / 2] = INFINITY;
    bl_graph *graph = new_graph();
    bl_window window = {{1, 1}, {1 + (_i == 1), 1}, {1 + (_i == 1), 1}, _i == 2 ? CHANNELS : 1};
    bl_node *pixels = input_of(graph, BL_FLOAT32, SHAPE(graph, 1, CHANNELS, SIDE, SIDE));
    bl_node *filters = input_of(graph, BL_FLOAT32, SHAPE(graph, CHANNELS, CHANNELS / window.groups, 3, 3));
    bl_graph_add_output(graph, bl_graph_convolution(graph, pixels, filters, &window));
    bl_plan *plan;
    ck_assert_int_eq(bl_compile_graph(graph, NULL, &plan, NULL), BL_OK);
    static const int thread_counts[] = {1, 3, 7, 64};
    for (size_t index = 0; index < BL_COUNT_OF(thread_counts); index++) {
        bl_host host = {.parallel_for = run_in_turn, .thread_count = thread_counts[index]};
        bl_run run = {
            .inputs = (void *[]){image, weights}, .outputs = (void *[]){results[index > 0]}, .host = &host};
        ck_assert_int_eq(bl_plan_run(plan, &run, NULL), BL_OK);
        ck_assert(index == 0 || memcmp((char *)results[0], (char *)results[1], sizeof results[0]) == 0);
    }
    bl_plan_destroy(plan);
    bl_graph_destroy(graph);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("gemm");
    TCase *cases = tcase_create("gemm");
    tcase_add_loop_test(cases, matmuls_of_every_format, 0, scaled(48));
    tcase_add_loop_test(cases, rows_that_multiply_matrices, 2, 8);
    tcase_add_loop_test(cases, ragged_matmuls_on_every_table, 0, scaled(16));
    tcase_add_loop_test(cases, symbolic_rows_choose_between_gemv_and_tiles, 0, 2);
    tcase_add_loop_test(cases, many_rows_share_packed_panels, 0, 2);
    tcase_add_loop_test(cases, a_is_turned_into_spaced_rows, 0, 2);
    tcase_add_loop_test(cases, few_rows_meet_large_weights, 0, 2 * TARGET_COUNT);
    tcase_add_loop_test(cases, swapped_products_follow_one_another, 0, 6);
    tcase_add_loop_test(cases, narrow_results_of_wide_matrices_take_a_gemv, 0, 2);
    tcase_add_loop_test(cases, convolutions_by_every_method, 0, scaled(48));
    tcase_add_loop_test(cases, short_sums_finish_in_registers, 0, scaled(16));
    tcase_add_loop_test(cases, known_filters_change_their_order, 0, TARGET_COUNT);
    tcase_add_loop_test(cases, bands_of_symbolic_volumes, 0, 2);
    tcase_add_loop_test(cases, live_filters_are_packed_from_where_they_lie, 0, scaled(20));
    tcase_add_loop_test(cases, few_known_taps_of_many_channels_are_all_summed, 0, 2);
    tcase_add_test(cases, taps_in_the_padding_are_skipped);
    tcase_add_loop_test(cases, wide_dilations_on_every_table, 0, scaled(2 * TARGET_COUNT));
    tcase_add_loop_test(cases, no_window_is_too_long_to_pad_as_it_reads, 0, 2);
    tcase_add_loop_test(cases, halves_need_no_copy_of_the_filters, 0, 3);
    tcase_add_loop_test(cases, attention_on_every_table, 0, scaled(12));
    tcase_add_loop_test(cases, bits_do_not_depend_on_the_thread_count, 0, 3);
    suite_add_tcase(suite, cases);
    /* What scripts/test also runs under QEMU. */
    TCase *share = tcase_create("neon");
    tcase_add_loop_test(share, rows_that_multiply_matrices, 0, 2);
    tcase_add_test(share, lanes_of_a_serve_four_steps);
    suite_add_tcase(suite, share);
    return suite;
}
