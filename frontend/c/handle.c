#include "frontend/c/handle.h"

#include "frontend/c/recording.h"

static bl_handle *create(bl_handle_kind kind) {
    bl_handle *handle = bl_allocate(sizeof *handle);
    if (handle != NULL) {
        handle->form.kind = (uint8_t)kind;
        atomic_init(&handle->references, 1);
    }
    return handle;
}

static const char no_scope[] = "bl_begin is missing: an operator is used outside bl_begin and bl_end";

bl_handle *bl_handle_temporary(bl_handle_kind kind) {
    bl_thread *thread = bl_this_thread();
    if (thread->scope_status != BL_OK)
        return NULL;
    if (thread->scope_depth == 0) {
        thread->has_lacked_scope = true;
        bl_fail_scope_new(BL_INVALID_ARGUMENT, "%s", no_scope);
        return NULL;
    }
    bl_handle *handle = create(kind);
    if (handle == NULL) {
        bl_fail_scope_new(BL_OUT_OF_MEMORY, "no memory for a handle");
        return NULL;
    }
    handle->scope = thread->scope_depth;
    handle->next_temporary = thread->temporaries;
    thread->temporaries = handle;
    return handle;
}

bl_handle *bl_handle_retain(bl_handle *handle) {
    handle->references++;
    return handle;
}

void bl_handle_drop(bl_handle *handle) {
    while (handle != NULL && --handle->references == 0) {
        bl_handle *base = handle->base;
        bl_free(handle->allocation);
        bl_free(handle);
        handle = base;
    }
}

bool bl_handle_is_usable(const bl_handle *handle, const char *function) {
    if (handle == NULL && bl_this_thread()->has_lacked_scope)
        bl_fail_scope_new(BL_INVALID_ARGUMENT, "%s", no_scope);
    else if (handle == NULL)
        bl_fail_scope_new(BL_INVALID_ARGUMENT, "bl_%s is given a null handle", function);
    else if (handle->form.kind == BL_HANDLE_TRACED && handle->recording != bl_this_thread()->recording)
        bl_fail_scope_new(BL_INVALID_ARGUMENT, "bl_%s is given a handle from another trace", function);
    else
        return bl_this_thread()->scope_status == BL_OK;
    return false;
}

bl_status bl_handle_place(bl_handle *handle, char *first, bl_error *error) {
    int64_t count = 1;
    int64_t span = 1;
    bool fits = true;
    handle->form.is_row_major = true;
    for (int axis = handle->form.rank - 1; axis >= 0; axis--) {
        int64_t reach;
        handle->form.is_row_major &= handle->sizes[axis] == 1 || handle->strides[axis] == count;
        fits = fits && !__builtin_mul_overflow(count, handle->sizes[axis], &count) &&
               !__builtin_mul_overflow(handle->sizes[axis] - 1, handle->strides[axis], &reach) &&
               !__builtin_add_overflow(span, reach, &span);
    }
    if (!fits || count > BL_LARGEST_EXTENT || span > BL_LARGEST_EXTENT)
        return bl_fail(error, BL_OVERFLOW, "a tensor has more elements than memory can hold");
    if (count > 0 && first == NULL)
        return bl_fail(error, BL_INVALID_ARGUMENT, "a tensor of %lld elements has no data", (long long)count);
    handle->form.is_row_major |= count == 0;
    handle->begin = first;
    handle->end = count > 0 ? first + span * bl_dtype_table[handle->form.dtype].bytes : first;
    return BL_OK;
}

static bl_status read_tensor(const bl_tensor *tensor, bl_handle *handle, bl_error *error) {
    bl_dtype dtype;
    if (tensor->device.device_type != BL_CPU && tensor->device.device_type != 0)
        return bl_fail(error, BL_UNSUPPORTED, "device type %d is not the CPU", tensor->device.device_type);
    if (!bl_dtype_from_public(tensor->dtype, &dtype))
        return bl_fail(error, BL_UNSUPPORTED, "there is no dtype of code %d, %d bits and %d lanes",
                       tensor->dtype.code, tensor->dtype.bits, tensor->dtype.lanes);
    if (tensor->ndim < 0 || tensor->ndim > BL_MAX_RANK)
        return bl_fail(error, BL_INVALID_ARGUMENT, "rank %d is not between 0 and %d", tensor->ndim,
                       BL_MAX_RANK);
    if (tensor->ndim > 0 && tensor->shape == NULL)
        return bl_fail(error, BL_INVALID_ARGUMENT, "a tensor of rank %d has no shape", tensor->ndim);
    handle->form.dtype = (uint8_t)dtype;
    handle->form.rank = (uint8_t)tensor->ndim;
    int64_t dense = 1;
    for (int axis = tensor->ndim - 1; axis >= 0; axis--) {
        handle->sizes[axis] = tensor->shape[axis];
        handle->strides[axis] = tensor->strides != NULL ? tensor->strides[axis] : dense;
        if (handle->sizes[axis] < 0 || handle->strides[axis] < 0)
            return bl_fail(error, BL_INVALID_ARGUMENT, "axis %d has size %lld and stride %lld", axis,
                           (long long)handle->sizes[axis], (long long)handle->strides[axis]);
        if (__builtin_mul_overflow(dense, handle->sizes[axis], &dense))
            dense = INT64_MAX;
    }
    char *first = tensor->data != NULL ? (char *)tensor->data + tensor->byte_offset : NULL;
    if ((uintptr_t)first % (uintptr_t)bl_dtype_table[dtype].bytes != 0)
        return bl_fail(error, BL_INVALID_ARGUMENT, "data at %p is not aligned for %s", (void *)first,
                       bl_dtype_table[dtype].text);
    return bl_handle_place(handle, first, error);
}

bl_status bl_wrap(const bl_tensor *tensor, bl_handle **handle) {
    if (tensor == NULL || handle == NULL)
        return bl_report_new(BL_INVALID_ARGUMENT, "bl_wrap is given a null pointer");
    /* The memory may be a local variable, which a cached call would not have. */
    if (bl_this_thread()->recording != NULL)
        return bl_c_recording_give_up(bl_this_thread()->recording, BL_REASON_UNKNOWN_CALL, "bl_wrap");
    bl_handle *wrapped = create(BL_HANDLE_MEMORY);
    if (wrapped == NULL)
        return bl_report_new(BL_OUT_OF_MEMORY, "no memory for a handle");
    bl_error error;
    if (read_tensor(tensor, wrapped, &error) != BL_OK) {
        bl_free(wrapped);
        return bl_report(&error);
    }
    *handle = wrapped;
    return BL_OK;
}

void bl_release(bl_handle *handle) {
    if (handle == NULL || handle->scope > 0)
        return;
    handle->is_released = true;
    bl_handle_drop(handle);
}

static bl_tensor describe(bl_handle *handle) {
    return (bl_tensor){.data = handle->begin,
                       .device = {BL_CPU, 0},
                       .ndim = handle->form.rank,
                       .dtype = bl_dtype_to_public(handle->form.dtype),
                       .shape = handle->sizes,
                       .strides = handle->strides};
}

bl_status bl_unwrap(bl_handle *handle, bl_tensor *tensor) {
    if (bl_this_thread()->scope_status != BL_OK)
        return bl_this_thread()->scope_status;
    if (handle == NULL || tensor == NULL)
        return bl_report_new(BL_INVALID_ARGUMENT, "bl_unwrap is given a null pointer");
    if (bl_this_thread()->recording != NULL)
        return bl_c_recording_give_up(bl_this_thread()->recording, BL_REASON_UNKNOWN_CALL, "bl_unwrap");
    if (handle->form.kind != BL_HANDLE_MEMORY)
        return bl_report_new(BL_INVALID_ARGUMENT, "bl_unwrap is given a number, which has no memory");
    *tensor = describe(handle);
    return BL_OK;
}

bl_status bl_mark_dynamic(bl_handle *handle, int axis) {
    if (handle == NULL)
        return bl_report_new(BL_INVALID_ARGUMENT, "bl_mark_dynamic is given a null handle");
    /* A proxy's sizes are settled already. */
    if (handle->form.kind == BL_HANDLE_TRACED)
        return BL_OK;
    int rank = handle->form.rank;
    if (axis < -rank || axis >= rank)
        return bl_report_new(BL_INVALID_ARGUMENT, "bl_mark_dynamic: rank %d has no axis %d", rank, axis);
    handle->dynamic_axes |= 1U << (axis < 0 ? axis + rank : axis);
    return BL_OK;
}
