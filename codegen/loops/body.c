#include "codegen/loops/body.h"

#include <stdlib.h>
#include <string.h>

#include "ir/graph/quantized.h"

bl_value bl_value_make(bl_op op, bl_dtype dtype, int first, int second, int third) {
    return (bl_value){.op = (uint8_t)op,
                      .dtype = (uint8_t)dtype,
                      .operands = {(int16_t)first, (int16_t)second, (int16_t)third},
                      .access = BL_NO_VALUE};
}

bool bl_loop_body_same_access(const bl_loop_body *body, const bl_access *left, const bl_access *right) {
    return left->offset == right->offset && memcmp((const void *)left->strides, (const void *)right->strides,
                                                   body->loops.rank * sizeof(const bl_size *)) == 0;
}

static int add_access(bl_loop_body *body, const bl_buffer_view *layout) {
    for (int index = 0; index < body->access_count; index++) {
        const bl_buffer_view *other = &body->accesses[index];
        if (other->buffer == layout->buffer &&
            bl_loop_body_same_access(body, &other->access, &layout->access))
            return index;
    }
    if (body->access_count == BL_MAX_ACCESSES)
        return BL_NO_VALUE;
    body->accesses[body->access_count] = *layout;
    return body->access_count++;
}

static bool same_value(const bl_value *left, const bl_value *right) {
    return left->op == right->op && left->dtype == right->dtype && left->combiner == right->combiner &&
           left->access == right->access && left->constant.integer == right->constant.integer &&
           memcmp(left->operands, right->operands, sizeof left->operands) == 0;
}

int bl_loop_body_add(bl_loop_body *body, bl_value value, const bl_buffer_view *layout) {
    if (layout != NULL) {
        value.access = (int16_t)add_access(body, layout);
        if (value.access == BL_NO_VALUE)
            return BL_NO_VALUE;
    }
    for (int index = body->value_count - 1; index >= 0; index--)
        if (same_value(&body->values[index], &value))
            return index;
    if (body->value_count == BL_MAX_VALUES)
        return BL_NO_VALUE;
    body->values[body->value_count] = value;
    return body->value_count++;
}

const bl_value *bl_loop_body_store_to(const bl_loop_body *body, const bl_buffer *buffer) {
    for (int index = 0; index < body->value_count; index++) {
        const bl_value *value = &body->values[index];
        if (bl_value_is_store(value) && body->accesses[value->access].buffer == buffer)
            return value;
    }
    return NULL;
}

bool bl_loop_body_has(const bl_loop_body *body, bl_op op) {
    for (int index = 0; index < body->value_count; index++)
        if (body->values[index].op == op)
            return true;
    return false;
}

const bl_buffer_view *bl_loop_body_main_load(const bl_loop_body *body) {
    const bl_buffer_view *best = NULL;
    double most = 0;
    for (int index = 0; index < body->value_count; index++) {
        if (body->values[index].op != BL_OP_INPUT)
            continue;
        const bl_buffer_view *load = &body->accesses[body->values[index].access];
        double count = 1;
        for (int loop = 0; loop < body->loops.rank; loop++)
            if (!bl_size_is(load->access.strides[loop], 0))
                count *= (double)body->loops.sizes[loop]->hint + 1;
        if (count > most) {
            most = count;
            best = load;
        }
    }
    return best;
}

/* BL_NO_VALUE unless the value moves along every loop, and densely along a long one. */
static int find_dense_loop(const bl_loop_body *body, const bl_value *value) {
    enum { SHORTEST_RUN = 8 };
    if ((value->op != BL_OP_INPUT && value->op != BL_OP_UPDATE) || bl_dtype_table[value->dtype].bytes < 4)
        return BL_NO_VALUE;
    const bl_size *const *strides = body->accesses[value->access].access.strides;
    int dense_loop = BL_NO_VALUE;
    for (int loop = 0; loop < body->loops.rank; loop++) {
        int64_t extent = body->loops.sizes[loop]->hint;
        if (extent > 1 && strides[loop]->hint == 0)
            return BL_NO_VALUE;
        if (extent >= SHORTEST_RUN && bl_size_is(strides[loop], 1))
            dense_loop = loop;
    }
    return dense_loop;
}

bool bl_loop_body_reduces_across_layouts(const bl_loop_body *body) {
    int first = BL_NO_VALUE;
    for (int index = 0; body->inner != 0 && index < body->value_count; index++) {
        int loop = find_dense_loop(body, &body->values[index]);
        if (first == BL_NO_VALUE)
            first = loop;
        else if (loop != BL_NO_VALUE && loop != first)
            return true;
    }
    return false;
}

int bl_loop_body_group_loop(bl_algebra *algebra, const bl_loop_body *body) {
    unsigned suited = 0;
    for (int loop = 0; loop < body->loops.rank; loop++) {
        const bl_size *extent = body->loops.sizes[loop];
        suited |= (unsigned)(bl_exact_quotient(algebra, extent, bl_number(algebra, BL_GROUP_SIZE)) != NULL)
                  << loop;
    }
    for (int index = 0; index < body->value_count; index++) {
        const bl_value *value = &body->values[index];
        for (int loop = 0; value->op == BL_OP_ROUND_GROUPS && loop < body->loops.rank; loop++)
            if (!bl_size_is(body->accesses[value->access].access.strides[loop], 1))
                suited &= ~(1U << loop);
    }
    return suited != 0 && bl_loop_body_has(body, BL_OP_ROUND_GROUPS) ? __builtin_ctz(suited) : BL_NO_VALUE;
}

bool bl_loop_body_may_overwrite(const bl_loop_body *body, const bl_value *store, const bl_buffer *buffer) {
    const bl_access *written = &body->accesses[store->access].access;
    for (int index = 0; index < body->value_count; index++) {
        const bl_value *value = &body->values[index];
        if (!bl_value_is_load(value) || body->accesses[value->access].buffer != buffer)
            continue;
        if (value->op == BL_OP_GATHER || store->op == BL_OP_SCATTER ||
            !bl_loop_body_same_access(body, &body->accesses[value->access].access, written))
            return false;
    }
    return true;
}

static void permute_sizes(const bl_size **sizes, const int *order, int rank, const bl_size *absent) {
    const bl_size *old[BL_MAX_RANK];
    memcpy((void *)old, (const void *)sizes, sizeof old);
    for (int loop = 0; loop < rank; loop++)
        sizes[loop] = order[loop] == BL_NO_VALUE ? absent : old[order[loop]];
}

void bl_loop_body_permute(bl_algebra *algebra, bl_loop_body *body, const int *order, int rank) {
    unsigned inner = 0;
    for (int loop = 0; loop < rank; loop++)
        if (order[loop] != BL_NO_VALUE)
            inner |= (body->inner >> order[loop] & 1) << loop;
    body->inner = inner;
    body->loops.rank = rank;
    permute_sizes(body->loops.sizes, order, rank, algebra->one);
    for (int index = 0; index < body->access_count; index++)
        permute_sizes(body->accesses[index].access.strides, order, rank, algebra->zero);
}

bool bl_loop_body_split(bl_algebra *algebra, bl_loop_body *body, int loop, const bl_size *extent) {
    int rank = body->loops.rank;
    const bl_size *quotient = bl_exact_quotient(algebra, body->loops.sizes[loop], extent);
    if (quotient == NULL || rank == BL_MAX_RANK || (body->is_epilogue && loop == rank - 1))
        return false;
    int order[BL_MAX_RANK];
    for (int index = 0; index <= rank; index++)
        order[index] = index <= loop ? index : index - 1;
    bl_loop_body_permute(algebra, body, order, rank + 1);
    body->loops.sizes[loop] = quotient;
    body->loops.sizes[loop + 1] = extent;
    for (int index = 0; index < body->access_count; index++) {
        const bl_size **stride = &body->accesses[index].access.strides[loop];
        *stride = bl_times(algebra, *stride, extent);
    }
    return true;
}

static bool can_join(bl_algebra *algebra, const bl_loop_body *body, int outer, int inner) {
    bool keeps_order = body->is_ordered || body->is_epilogue;
    if (outer == inner || (keeps_order && inner != outer + 1) ||
        (body->is_epilogue && inner == body->loops.rank - 1) ||
        (body->inner >> outer & 1) != (body->inner >> inner & 1))
        return false;
    const bl_size *extent = body->loops.sizes[inner];
    for (int index = 0; index < body->access_count; index++) {
        const bl_size *const *strides = body->accesses[index].access.strides;
        int64_t hint;
        if (__builtin_mul_overflow(strides[inner]->hint, extent->hint, &hint) ||
            hint != strides[outer]->hint || strides[outer] != bl_times(algebra, strides[inner], extent))
            return false;
    }
    return true;
}

static void remove_loop(bl_algebra *algebra, bl_loop_body *body, int loop) {
    int order[BL_MAX_RANK];
    for (int index = 0; index < body->loops.rank - 1; index++)
        order[index] = index < loop ? index : index + 1;
    bl_loop_body_permute(algebra, body, order, body->loops.rank - 1);
}

static bool join_one_pair(bl_algebra *algebra, bl_loop_body *body) {
    const bl_size **extents = body->loops.sizes;
    for (int outer = 0; outer < body->loops.rank; outer++) {
        for (int inner = 0; inner < body->loops.rank; inner++) {
            if (can_join(algebra, body, outer, inner)) {
                extents[inner] = bl_times(algebra, extents[inner], extents[outer]);
                remove_loop(algebra, body, outer);
                return true;
            }
        }
    }
    return false;
}

void bl_loop_body_join_loops(bl_algebra *algebra, bl_loop_body *body) {
    for (int loop = body->loops.rank - 1 - body->is_epilogue; loop >= 0; loop--)
        if (body->loops.sizes[loop] == algebra->one && body->inner != 1U << loop)
            remove_loop(algebra, body, loop);
    while (join_one_pair(algebra, body))
        continue;
}

void bl_loop_body_remove_dead_values(bl_loop_body *body) {
    bool is_live[BL_MAX_VALUES] = {false};
    bool is_used[BL_MAX_ACCESSES] = {false};
    for (int index = body->value_count - 1; index >= 0; index--) {
        const bl_value *value = &body->values[index];
        is_live[index] |= bl_value_has_effect(value);
        for (int operand = 0; is_live[index] && operand < 3; operand++)
            if (value->operands[operand] != BL_NO_VALUE)
                is_live[value->operands[operand]] = true;
        if (is_live[index] && value->access != BL_NO_VALUE)
            is_used[value->access] = true;
    }
    int16_t new_access[BL_MAX_ACCESSES], new_value[BL_MAX_VALUES];
    int kept = 0;
    for (int index = 0; index < body->access_count; index++) {
        new_access[index] = (int16_t)kept;
        if (is_used[index])
            body->accesses[kept++] = body->accesses[index];
    }
    body->access_count = kept;
    kept = 0;
    for (int index = 0; index < body->value_count; index++) {
        if (!is_live[index])
            continue;
        bl_value value = body->values[index];
        for (int operand = 0; operand < 3; operand++)
            if (value.operands[operand] != BL_NO_VALUE)
                value.operands[operand] = new_value[value.operands[operand]];
        if (value.access != BL_NO_VALUE)
            value.access = new_access[value.access];
        new_value[index] = (int16_t)kept;
        body->values[kept++] = value;
    }
    body->value_count = kept;
}

void bl_order_by_stride(const bl_size *const *strides, int rank, int *order) {
    for (int index = 0; index < rank; index++)
        order[index] = index;
    for (int first = 0; first < rank; first++) {
        for (int second = first + 1; strides[first]->hint != 0 && second < rank; second++) {
            if (llabs(strides[order[second]]->hint) > llabs(strides[order[first]]->hint)) {
                int swapped = order[first];
                order[first] = order[second];
                order[second] = swapped;
            }
        }
    }
}

int bl_op_cost(bl_op op, bl_dtype dtype) {
    switch (op) {
    case BL_OP_CONSTANT:
    case BL_OP_UNDEFINED:
    case BL_OP_SIZE:
    case BL_OP_VIEW:
    case BL_OP_BITCAST:
        return 0;
    case BL_OP_DIVIDE:
        return bl_dtype_is_float(dtype) ? 8 : 100;
    case BL_OP_SQRT:
    case BL_OP_GATHER:
        return 8;
    case BL_OP_REMAINDER:
        return 100;
    case BL_OP_ROUND_GROUPS:
    case BL_OP_EXP2:
    case BL_OP_EXP:
    case BL_OP_LOG:
    case BL_OP_TANH:
    case BL_OP_ERF:
    case BL_OP_SIN:
    case BL_OP_COS:
    case BL_OP_EXPM1:
    case BL_OP_LOG1P:
        return 20;
    default:
        return bl_op_table[op].flags & BL_FROM_LIBM ? 150 : 1;
    }
}
