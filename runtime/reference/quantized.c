#include "runtime/reference/quantized.h"

#include <math.h>
#include <string.h>

#include "ir/graph/quantized.h"
#include "ir/graph/scalar.h"

/* The order of the float operations here is part of the op: another could round a value the other way. */
static void rotate(float *values) {
    for (int index = 0; index < BL_GROUP_SIZE; index++)
        values[index] /= BL_GROUP_SIZE;
    for (int span = BL_GROUP_SIZE / 2; span > 0; span /= 2) {
        for (int index = 0; index < BL_GROUP_SIZE; index++) {
            if (index & span)
                continue;
            float low = values[index], high = values[index + span];
            values[index] = low + high;
            values[index + span] = low - high;
        }
    }
}

static bl_rounded_group round_group(const float *values) {
    enum { HALF = BL_GROUP_SIZE / 2 };
    float bound = 0;
    for (const float *pair = values; pair < values + HALF; pair += 2) {
        float sizes = (fabsf(pair[0]) + fabsf(pair[HALF])) + (fabsf(pair[1]) + fabsf(pair[HALF + 1]));
        float larger_side = (sizes + fabsf((pair[0] + pair[HALF]) + (pair[1] + pair[HALF + 1]))) / 2;
        if (!isfinite(larger_side))
            return (bl_rounded_group){.scale = NAN};
        bound = fmaxf(bound, larger_side);
    }
    bl_rounded_group group = {.scale = bound / BL_QUAD_LIMIT};
    float factor = BL_QUAD_LIMIT / fmaxf(bound, BL_LEAST_ROUNDED_BOUND);
    int sum = 0;
    for (int index = 0; index < BL_GROUP_SIZE; index++) {
        group.values[index] = (int8_t)nearbyintf(values[index] * factor);
        sum += group.values[index];
    }
    group.sum = (float)sum;
    group.offset = sum * -BL_MIDDLE_WEIGHT;
    return group;
}

void bl_reference_round_groups(const bl_node *node, const bl_dense *input, const bl_dense *result) {
    for (int64_t first = 0; first < input->count; first += BL_GROUP_SIZE) {
        float values[BL_GROUP_SIZE];
        memcpy(values, (const char *)input->elements + first * sizeof *values, sizeof values);
        if (node->is_rotated)
            rotate(values);
        bl_rounded_group group = round_group(values);
        memcpy((char *)result->elements + first * sizeof(int16_t), &group, sizeof group);
    }
}

/* Byte number `index` of a row. */
static int byte_of(const bl_dense *weights, int64_t row, int64_t index) {
    int64_t first = row - row % BL_PANEL_ROWS, rest = weights->sizes[0] - first;
    int64_t word =
        first * weights->sizes[1] + index / 4 * (rest < BL_PANEL_ROWS ? rest : BL_PANEL_ROWS) + row - first;
    return ((const uint8_t *)weights->elements)[4 * word + index % 4];
}

static double multiply_group(const bl_node *node, const bl_rounded_group *group, int64_t number,
                             const bl_dense *weights, int64_t row) {
    int bits = node->quantized.bits;
    int64_t k = node->quantized.k, header_bytes = 4 * bl_header_words(bits, k);
    double sum = 0, zero = BL_MIDDLE_WEIGHT;
    if (bits == 4)
        zero = (double)byte_of(weights, row, 2 * bl_group_count(k) + number) / BL_ZERO_STEPS;
    for (int64_t index = number * BL_GROUP_SIZE; index < (number + 1) * BL_GROUP_SIZE && index < k; index++) {
        int weight =
            bits == 8 ? byte_of(weights, row, header_bytes + index)
                      : byte_of(weights, row, header_bytes + index / 8 * 4 + index % 4) >> (index & 4) & 15;
        sum += group->values[index % BL_GROUP_SIZE] * (weight - zero);
    }
    uint16_t scale =
        (uint16_t)(byte_of(weights, row, 2 * number) | byte_of(weights, row, 2 * number + 1) << 8);
    return sum * group->scale * bl_scalar_load(BL_BFLOAT16, &scale, 0).real;
}

void bl_reference_quantized_matmul(const bl_node *node, const bl_dense *input, const bl_dense *weights,
                                   const bl_dense *result) {
    int64_t groups = bl_group_count(node->quantized.k), columns = result->sizes[1];
    for (int64_t position = 0; position < result->count; position++) {
        double total = 0;
        for (int64_t number = 0; number < groups; number++) {
            bl_rounded_group group;
            memcpy(&group,
                   (const char *)input->elements + (position / columns * groups + number) * sizeof group,
                   sizeof group);
            total += multiply_group(node, &group, number, weights, position % columns);
        }
        bl_scalar_store(BL_FLOAT32, result->elements, position, (bl_scalar){.real = total});
    }
}
