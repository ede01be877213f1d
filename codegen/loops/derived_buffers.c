/* Packed copies of known buffers. Constant data is packed now, and a frozen input by the weight store. */
#include <string.h>

#include "codegen/loops/schedule.h"

typedef struct bl_derived_buffer {
    const bl_buffer *source;
    bl_buffer *result;
    bl_weight_packer packer;
    size_t parameter_bytes;
    char parameters[];
} bl_derived_buffer;

static bool place_result(bl_schedule *schedule, const bl_derived_buffer *request, const void *parameters) {
    bl_buffer *result = request->result;
    size_t bytes = (size_t)result->count->value * bl_dtype_table[result->dtype].bytes;
    result->is_known = true;
    result->place = request->source->place;
    if (result->place == BL_PLACE_INPUT) {
        bl_derivation *derivation =
            bl_derivation_intern(request->packer, parameters, request->parameter_bytes, bytes);
        result->index = bl_weight_table_add(schedule->weights, derivation, &request->source->index, 1);
        return result->index >= 0;
    }
    char *data = bl_schedule_allocate(schedule, bytes + BL_BUFFER_ALIGNMENT);
    if (data == NULL)
        return false;
    data += -(uintptr_t)data % BL_BUFFER_ALIGNMENT;
    request->packer(parameters, request->source->data, data);
    result->data = data;
    return true;
}

bl_buffer *bl_derive_buffer(bl_schedule *schedule, const bl_buffer *source, bl_dtype dtype, int64_t count,
                            bl_weight_packer packer, const void *parameters, size_t parameter_bytes) {
    for (size_t index = 0; index < schedule->derived_buffers.count; index++) {
        const bl_derived_buffer *earlier = schedule->derived_buffers.items[index];
        if (earlier->source == source && earlier->packer == packer &&
            earlier->parameter_bytes == parameter_bytes &&
            memcmp(earlier->parameters, parameters, parameter_bytes) == 0)
            return earlier->result;
    }
    bl_buffer *result = bl_schedule_new_buffer(schedule, dtype, bl_number(&schedule->algebra, count));
    bl_derived_buffer *request = bl_schedule_allocate(schedule, sizeof *request + parameter_bytes);
    if (result == NULL || request == NULL || bl_algebra_has_failed(&schedule->algebra))
        return NULL;
    *request = (bl_derived_buffer){source, result, packer, parameter_bytes};
    memcpy(request->parameters, parameters, parameter_bytes);
    bool is_made =
        place_result(schedule, request, parameters) && BL_APPEND(schedule->derived_buffers, request);
    return bl_algebra_expect(&schedule->algebra, is_made) ? result : NULL;
}

/* Axes go from the outermost in the copy to the innermost. Offsets and strides count the source's bytes. */
typedef struct strided_copy {
    int64_t element_bytes, count, offset, rank, sizes[BL_MAX_RANK], strides[BL_MAX_RANK];
} strided_copy;

static void copy_strided(const void *parameters, const void *source, void *target) {
    const strided_copy *copy = parameters;
    int64_t index[BL_MAX_RANK] = {0}, offset = copy->offset;
    for (int64_t element = 0; element < copy->count; element++) {
        memcpy((char *)target + element * copy->element_bytes, (const char *)source + offset,
               (size_t)copy->element_bytes);
        for (int64_t axis = copy->rank - 1; axis >= 0; axis--) {
            offset += copy->strides[axis];
            if (++index[axis] < copy->sizes[axis])
                break;
            offset -= copy->sizes[axis] * copy->strides[axis];
            index[axis] = 0;
        }
    }
}

bl_buffer_view bl_derive_in_order(bl_schedule *schedule, const bl_buffer_view *source, const bl_shape *shape,
                                  const int *order) {
    const bl_buffer *buffer = source->buffer;
    const bl_size *count = bl_count_of(&schedule->algebra, shape);
    int64_t bytes = bl_dtype_table[buffer->dtype].bytes;
    strided_copy copy = {bytes, count->hint, source->access.offset->hint * bytes, shape->rank, {0}, {0}};
    bool is_fixed = bl_size_is_constant(source->access.offset);
    for (int place = 0; place < shape->rank; place++) {
        int axis = order != NULL ? order[place] : place;
        is_fixed &=
            bl_size_is_constant(shape->sizes[axis]) && bl_size_is_constant(source->access.strides[axis]);
        copy.sizes[place] = shape->sizes[axis]->hint;
        copy.strides[place] = source->access.strides[axis]->hint * bytes;
    }
    if (!is_fixed || count->hint > buffer->count->hint)
        return (bl_buffer_view){0};
    return (bl_buffer_view){
        bl_derive_buffer(schedule, buffer, buffer->dtype, copy.count, copy_strided, &copy, sizeof copy),
        bl_access_in_order(&schedule->algebra, shape, order)};
}
