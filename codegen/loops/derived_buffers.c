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
