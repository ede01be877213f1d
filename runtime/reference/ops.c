#include "runtime/reference/ops.h"

#include <math.h>
#include <string.h>

#include "ir/graph/builder.h"
#include "ir/graph/scalar.h"
#include "runtime/reference/quantized.h"
#include "runtime/sorting.h"

static bl_scalar load(const bl_dense *value, int64_t position) {
    return bl_scalar_load(value->dtype, value->elements, position);
}

static void store(const bl_dense *value, int64_t position, bl_scalar element) {
    bl_scalar_store(value->dtype, value->elements, position, element);
}

/* Moves bytes, so that a NaN keeps its bits. */
static void move(const bl_dense *to, int64_t to_position, const bl_dense *from, int64_t from_position) {
    int bytes = bl_dtype_table[to->dtype].bytes;
    memcpy((char *)to->elements + to_position * bytes, (const char *)from->elements + from_position * bytes,
           (size_t)bytes);
}

static bl_scalar combine(bl_op combiner, bl_dtype dtype, bl_scalar left, bl_scalar right) {
    return bl_scalar_apply(combiner, dtype, (bl_scalar[3]){left, right});
}

static bl_status no_memory(bl_error *error) {
    return bl_fail(error, BL_OUT_OF_MEMORY, "no memory to evaluate a node");
}

bl_status bl_reference_size(const bl_size *size, const int64_t *symbols, int64_t *value, bl_error *error) {
    char text[BL_SHAPE_TEXT_BYTES];
    if (bl_size_evaluate(size, symbols, value))
        return BL_OK;
    return bl_fail(error, BL_OVERFLOW, "the size %s overflows", bl_size_format(size, text, sizeof text));
}

/* Visits indices in row-major order, and keeps an affine function of them. */
typedef struct cursor {
    int64_t index[BL_MAX_RANK], strides[BL_MAX_RANK];
    int64_t position;
} cursor;

static int64_t add_wrapping(int64_t left, int64_t right, int64_t times) {
    return (int64_t)((uint64_t)left + (uint64_t)right * (uint64_t)times);
}

static void advance(cursor *at, int rank, const int64_t *sizes) {
    for (int axis = rank - 1; axis >= 0; axis--) {
        at->position = add_wrapping(at->position, at->strides[axis], 1);
        if (++at->index[axis] < sizes[axis])
            return;
        at->position = add_wrapping(at->position, at->strides[axis], -sizes[axis]);
        at->index[axis] = 0;
    }
}

static void compute_elementwise(const bl_node *node, const bl_dense *const *operands,
                                const bl_dense *result) {
    for (int64_t position = 0; position < result->count; position++) {
        bl_scalar values[3] = {{0}};
        for (int index = 0; index < node->operand_count; index++)
            values[index] = load(operands[index], position);
        if (node->op == BL_OP_BITCAST)
            move(result, position, operands[0], position);
        else if (node->op == BL_OP_SELECT)
            move(result, position, operands[values[0].integer ? 1 : 2], position);
        else if (node->op == BL_OP_CAST)
            store(result, position, bl_scalar_cast(values[0], operands[0]->dtype, node->dtype));
        else
            store(result, position, bl_scalar_apply(node->op, operands[0]->dtype, values));
    }
}

static bl_status compute_movement(const bl_node *node, const bl_dense *const *operands,
                                  const int64_t *symbols, const bl_dense *result, bl_error *error) {
    bool writes = bl_op_writes(node->op);
    bool is_displaced = node->op == BL_OP_GATHER || node->op == BL_OP_SCATTER;
    const bl_dense *visited = writes ? operands[1] : result;
    cursor at = {.position = 0};
    BL_TRY(bl_reference_size(node->access.offset, symbols, &at.position, error));
    for (int axis = 0; axis < visited->rank; axis++)
        BL_TRY(bl_reference_size(node->access.strides[axis], symbols, &at.strides[axis], error));
    for (int64_t index = 0; index < visited->count; index++, advance(&at, visited->rank, visited->sizes)) {
        int64_t position = at.position;
        if (is_displaced)
            position = add_wrapping(position, load(operands[node->operand_count - 1], index).integer, 1);
        if (position < 0 || position >= operands[0]->count)
            return bl_fail(error, BL_INVALID_GRAPH, "node %d (%s) reaches position %lld of %lld", node->id,
                           bl_op_table[node->op].text, (long long)position, (long long)operands[0]->count);
        if (node->op == BL_OP_MASKED_UPDATE && !load(operands[2], index).integer)
            continue;
        if (result->is_written != NULL)
            result->is_written[position] = true;
        if (!writes)
            move(result, index, operands[0], position);
        else if (node->op != BL_OP_SCATTER || node->combiner == BL_OVERWRITE)
            move(result, position, visited, index);
        else
            store(result, position,
                  combine(node->combiner, node->dtype, load(result, position), load(visited, index)));
    }
    return BL_OK;
}

/* A scan is a reduction that stores each running total. */
static bl_status compute_reduction(const bl_node *node, const bl_dense *operand, const bl_dense *result,
                                   bl_error *error) {
    bl_dtype wide = bl_dtype_is_float(node->dtype) ? BL_FLOAT64 : node->dtype;
    cursor at = {.position = 0};
    int64_t total_count = 1;
    for (int axis = operand->rank - 1; axis >= 0; axis--) {
        if (!(node->axes >> axis & 1)) {
            at.strides[axis] = total_count;
            total_count *= operand->sizes[axis];
        }
    }
    bl_scalar *totals = bl_allocate((size_t)total_count * sizeof *totals);
    if (totals == NULL)
        return no_memory(error);
    for (int64_t index = 0; index < total_count; index++)
        totals[index] = bl_scalar_identity(node->combiner, wide);
    for (int64_t index = 0; index < operand->count; index++, advance(&at, operand->rank, operand->sizes)) {
        totals[at.position] = combine(node->combiner, wide, totals[at.position], load(operand, index));
        if (node->op == BL_OP_SCAN)
            store(result, index, totals[at.position]);
    }
    for (int64_t index = 0; node->op == BL_OP_REDUCE && index < total_count; index++)
        store(result, index, totals[index]);
    bl_free(totals);
    return BL_OK;
}

static double real_at(const bl_dense *value, int64_t position) {
    return value->dtype == BL_FLOAT32 ? ((const float *)value->elements)[position]
                                      : ((const double *)value->elements)[position];
}

static int64_t rows_of(const bl_dense *value) {
    return value->sizes[value->rank - 2];
}

static int64_t columns_of(const bl_dense *value) {
    return value->sizes[value->rank - 1];
}

/* Stores, as one row of the result, the rows of one matrix of `matrices` summed with these weights. */
static void store_weighted_rows(const bl_dense *result, int64_t row, const double *weights,
                                int64_t weight_count, const bl_dense *matrices, double *sums) {
    int64_t columns = columns_of(result);
    int64_t first = row / rows_of(result) * rows_of(matrices) * columns;
    memset(sums, 0, (size_t)columns * sizeof *sums);
    for (int64_t index = 0; index < weight_count; index++)
        for (int64_t column = 0; column < columns; column++)
            sums[column] += weights[index] * real_at(matrices, first + index * columns + column);
    for (int64_t column = 0; column < columns; column++)
        store(result, row * columns + column, (bl_scalar){.real = sums[column]});
}

/* Returns how many keys the row sees, which is none if it is to give zeros. */
static int64_t attention_weights(const bl_node *node, const bl_dense *const *operands, int64_t row,
                                 double *weights) {
    const bl_dense *query = operands[0];
    const bl_dense *key = operands[1];
    int64_t depth = columns_of(query);
    int64_t seen = rows_of(key);
    if ((node->attention_flags & BL_ATTENTION_CAUSAL) && row % rows_of(query) < seen)
        seen = row % rows_of(query) + 1;
    double greatest = -INFINITY;
    for (int64_t index = 0; index < seen; index++) {
        int64_t key_row = row / rows_of(query) * rows_of(key) + index;
        double score = 0;
        for (int64_t column = 0; column < depth; column++)
            score += real_at(query, row * depth + column) * real_at(key, key_row * depth + column);
        score *= real_at(operands[3], 0);
        if (node->operand_count > 4) {
            double mask = real_at(operands[4], row * rows_of(key) + index);
            if (!(node->attention_flags & (BL_ATTENTION_MASK_REPLACES | BL_ATTENTION_MASK_IS_SCORES)))
                score += mask;
            else if (!isnan(mask) || (node->attention_flags & BL_ATTENTION_MASK_IS_SCORES))
                score = mask;
        }
        weights[index] = score;
        greatest = isnan(score) || score > greatest ? score : greatest;
    }
    if (greatest == -INFINITY && !(node->attention_flags & BL_ATTENTION_MASKED_ROWS_ARE_NAN))
        return 0;
    double total = 0;
    for (int64_t index = 0; index < seen; index++) {
        weights[index] = exp(weights[index] - greatest);
        total += weights[index];
    }
    for (int64_t index = 0; index < seen; index++)
        weights[index] /= total;
    return seen;
}

static bl_status compute_product(const bl_node *node, const bl_dense *const *operands, const bl_dense *result,
                                 bl_error *error) {
    const bl_dense *matrices = operands[node->op == BL_OP_ATTENTION ? 2 : 1];
    int64_t depth = rows_of(matrices);
    double *weights = bl_allocate((size_t)(depth + columns_of(result)) * sizeof *weights);
    if (weights == NULL)
        return no_memory(error);
    for (int64_t row = 0; row < result->count / columns_of(result); row++) {
        int64_t count = node->op == BL_OP_ATTENTION ? attention_weights(node, operands, row, weights) : depth;
        for (int64_t index = 0; node->op != BL_OP_ATTENTION && index < depth; index++)
            weights[index] = real_at(operands[0], row * depth + index);
        store_weighted_rows(result, row, weights, count, matrices, weights + depth);
    }
    bl_free(weights);
    return BL_OK;
}

static void compute_integer_product(const bl_dense *left, const bl_dense *right, const bl_dense *result) {
    int64_t depth = rows_of(right), columns = columns_of(result);
    const uint32_t *factors = left->elements, *weights = right->elements;
    for (int64_t index = 0; index < result->count; index++) {
        int64_t row = index / columns, first = row / rows_of(result) * depth * columns + index % columns;
        uint32_t sum = 0;
        for (int64_t step = 0; step < depth; step++)
            sum += factors[row * depth + step] * weights[first + step * columns];
        ((uint32_t *)result->elements)[index] = sum;
    }
}

static bl_scalar float_at(const bl_dense *value, int64_t position) {
    return bl_scalar_cast(load(value, position), value->dtype, BL_FLOAT32);
}

static bl_status compute_dequantizing_product(const bl_node *node, const bl_dense *const *operands,
                                              const bl_dense *result, bl_error *error) {
    bl_dense weights = *operands[1];
    weights.dtype = BL_FLOAT32;
    weights.elements = bl_allocate((size_t)weights.count * sizeof(float) + 1);
    if (weights.elements == NULL)
        return no_memory(error);
    int64_t columns = columns_of(result);
    for (int64_t index = 0; index < weights.count; index++) {
        bl_scalar weight = float_at(operands[1], index);
        for (int operand = node->operand_count - 1; operand >= 2; operand--) {
            int64_t group = index / columns / (rows_of(&weights) / rows_of(operands[operand]));
            weight = combine(operand == 3 ? BL_OP_SUBTRACT : BL_OP_MULTIPLY, BL_FLOAT32, weight,
                             float_at(operands[operand], group * columns + index % columns));
        }
        store(&weights, index, bl_scalar_cast(weight, BL_FLOAT32, node->rounding));
    }
    bl_status status = compute_product(&(bl_node){.op = BL_OP_MATMUL},
                                       (const bl_dense *[]){operands[0], &weights}, result, error);
    bl_free(weights.elements);
    return status;
}

/* Of `count` rows from `first` on, along the first axis. */
static bl_dense rows_from(const bl_dense *value, int64_t first, int64_t count) {
    bl_dense rows = *value;
    int64_t row_count = value->count / value->sizes[0];
    rows.sizes[0] = count;
    rows.count = count * row_count;
    rows.elements = (char *)value->elements + first * row_count * bl_dtype_table[value->dtype].bytes;
    return rows;
}

static bl_status compute_ragged_product(const bl_node *node, const bl_dense *const *operands,
                                        const bl_dense *result, bl_error *error) {
    const bl_dense *matrices = operands[1], *ends = operands[2];
    int64_t first = 0, m = result->sizes[0];
    for (int64_t index = 0; index < ends->count; index++) {
        int64_t end = load(ends, index).integer;
        end = index == ends->count - 1 || end > m ? m : end;
        if (end <= first)
            continue;
        bl_dense rows = rows_from(operands[0], first, end - first),
                 part = rows_from(result, first, end - first);
        bl_dense matrix = rows_from(matrices, index, 1);
        matrix = (bl_dense){matrix.dtype,    2,   {matrix.sizes[1], matrix.sizes[2]}, matrix.count,
                            matrix.elements, NULL};
        if (node->op == BL_OP_QUANTIZED_MATMUL)
            bl_reference_quantized_matmul(node, &rows, &matrix, &part);
        else
            BL_TRY(compute_product(&(bl_node){.op = BL_OP_MATMUL}, (const bl_dense *[]){&rows, &matrix},
                                   &part, error));
        first = end;
    }
    return BL_OK;
}

static bl_status compute_sort(bl_sort_method method, const bl_dense *keys, const bl_dense *result,
                              bl_error *error) {
    int64_t count = columns_of(keys), wanted = columns_of(result), bytes = bl_dtype_table[keys->dtype].bytes;
    bl_sort_item *room = bl_allocate((size_t)count * bl_sort_items_needed(method) * sizeof *room);
    if (room == NULL)
        return no_memory(error);
    for (int64_t row = 0; row < result->count / wanted; row++)
        bl_sort_row((const char *)keys->elements + row * count * bytes, bytes, count, wanted, method, room,
                    (int64_t *)result->elements + row * wanted);
    bl_free(room);
    return BL_OK;
}

/* The plain sum. Where the result is real, a frequency stands for its mirror image too, unless it is its own.
 */
static void compute_fourier(bool is_inverse, const bl_dense *signal, const bl_dense *twiddles,
                            const bl_dense *result) {
    int axis = result->rank - 2;
    int64_t length = twiddles->sizes[0], inputs = signal->sizes[axis], outputs = result->sizes[axis];
    int64_t input_parts = signal->sizes[axis + 1], parts = result->sizes[axis + 1];
    for (int64_t element = 0; element < result->count / parts; element++) {
        double sums[2] = {0};
        for (int64_t index = 0; index < inputs; index++) {
            int64_t position = (element / outputs * inputs + index) * input_parts;
            int64_t angle = index * (element % outputs) % length;
            bool is_single = 2 * index % length == 0;
            double real = real_at(signal, position), weight = parts == 1 && !is_single ? 2 : 1;
            double imaginary =
                input_parts == 1 || (parts == 1 && is_single) ? 0 : real_at(signal, position + 1);
            double cosine = real_at(twiddles, 2 * angle);
            double sine = real_at(twiddles, 2 * angle + 1) * (is_inverse ? -1 : 1);
            sums[0] += weight * (real * cosine - imaginary * sine);
            sums[1] += real * sine + imaginary * cosine;
        }
        for (int part = 0; part < 2 && part < parts; part++)
            store(result, element * parts + part, (bl_scalar){.real = sums[part]});
    }
}

/* `output` indexes the result, and `tap` one filter. Padding is zero, which an infinite tap makes NaN. */
static double pixel_under(const bl_window *window, const bl_dense *image, int64_t first_channel,
                          const int64_t *output, const int64_t *tap) {
    int64_t position = output[0] * image->sizes[1] + first_channel + tap[0];
    for (int axis = 0; axis < image->rank - 2; axis++) {
        int64_t coordinate = output[axis + 2] * window->strides[axis] +
                             tap[axis + 1] * window->dilations[axis] - window->padding[axis];
        if (coordinate < 0 || coordinate >= image->sizes[axis + 2])
            return 0;
        position = position * image->sizes[axis + 2] + coordinate;
    }
    return real_at(image, position);
}

static void compute_convolution(const bl_window *window, const bl_dense *image, const bl_dense *filters,
                                const bl_dense *result) {
    int64_t tap_count = filters->count / filters->sizes[0];
    cursor output = {.position = 0};
    for (int64_t index = 0; index < result->count; index++, advance(&output, result->rank, result->sizes)) {
        int64_t filter = output.index[1];
        int64_t first_channel = filter / (filters->sizes[0] / window->groups) * filters->sizes[1];
        cursor tap = {.position = 0};
        double sum = 0;
        for (int64_t number = 0; number < tap_count;
             number++, advance(&tap, filters->rank - 1, filters->sizes + 1))
            sum += real_at(filters, filter * tap_count + number) *
                   pixel_under(window, image, first_channel, output.index, tap.index);
        store(result, index, (bl_scalar){.real = sum});
    }
}

static bl_status compute_leaf(const bl_node *node, const int64_t *symbols, const bl_dense *result,
                              bl_error *error) {
    bl_scalar value = node->op == BL_OP_CONSTANT ? node->constant : (bl_scalar){0};
    if (node->op == BL_OP_SIZE)
        BL_TRY(bl_reference_size(node->size, symbols, &value.integer, error));
    for (int64_t position = 0; position < result->count; position++)
        store(result, position, node->op == BL_OP_IOTA ? (bl_scalar){.integer = position} : value);
    return BL_OK;
}

bl_status bl_reference_compute(const bl_node *node, const bl_dense *const *operands, const int64_t *symbols,
                               const bl_dense *result, bl_error *error) {
    if (bl_op_has_access(node->op))
        return compute_movement(node, operands, symbols, result, error);
    if (result->count == 0)
        return BL_OK;
    if (bl_node_run_ends(node) != NULL)
        return compute_ragged_product(node, operands, result, error);
    switch (node->op) {
    case BL_OP_SORT:
        return compute_sort(node->sort_method, operands[0], result, error);
    case BL_OP_FOURIER:
        compute_fourier(node->is_inverse, operands[0], operands[1], result);
        return BL_OK;
    case BL_OP_REDUCE:
    case BL_OP_SCAN:
        return compute_reduction(node, operands[0], result, error);
    case BL_OP_MATMUL:
    case BL_OP_SCORES:
    case BL_OP_ATTENTION:
        if (bl_dtype_is_float(node->dtype))
            return compute_product(node, operands, result, error);
        compute_integer_product(operands[0], operands[1], result);
        return BL_OK;
    case BL_OP_DEQUANTIZING_MATMUL:
        return compute_dequantizing_product(node, operands, result, error);
    case BL_OP_CONVOLUTION:
        compute_convolution(&node->window, operands[0], operands[1], result);
        return BL_OK;
    case BL_OP_ROUND_GROUPS:
        bl_reference_round_groups(node, operands[0], result);
        return BL_OK;
    case BL_OP_QUANTIZED_MATMUL:
        bl_reference_quantized_matmul(node, operands[0], operands[1], result);
        return BL_OK;
    case BL_OP_REQUIRE:
        for (int64_t position = 0; position < operands[0]->count; position++)
            if (!load(operands[0], position).integer)
                return bl_fail(error, BL_BAD_DATA, "%s", node->message);
        return BL_OK;
    default:
        if (node->operand_count == 0)
            return compute_leaf(node, symbols, result, error);
        compute_elementwise(node, operands, result);
        return BL_OK;
    }
}
