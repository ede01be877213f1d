/* A tensor's sizes, strides and offset as a compiled program keeps them, to work out on each call. */
#ifndef BL_FRONTEND_PYTHON_TORCH_ABI_LAYOUT_H
#define BL_FRONTEND_PYTHON_TORCH_ABI_LAYOUT_H

#include "frontend/python/torch/abi/api.h"
#include "frontend/trace/tensor.h"

typedef struct bl_extents {
    int64_t sizes[BL_MAX_RANK], strides[BL_MAX_RANK], offset;
} bl_extents;

typedef struct bl_tensor_layout {
    bl_dtype dtype;
    bool is_constant;
    bl_shape shape;
    bl_access access;
    bl_extents recorded;
} bl_tensor_layout;

bl_tensor_layout bl_layout_of(const bl_traced_tensor *tensor);
/* Returns the recorded extents or `scratch`. NULL on overflow. */
const bl_extents *bl_layout_evaluate(const bl_tensor_layout *layout, const int64_t *symbols,
                                     bl_extents *scratch);
/* Whether a real tensor has these sizes, and the strides of the axes that have more than one element. */
bool bl_extents_describe(const bl_extents *extents, int rank, const bl_tensor_impl *impl);
/* The same for a plain tensor of the layout's dtype, under these symbols. */
bool bl_layout_describes(const bl_tensor_layout *layout, const int64_t *symbols, const bl_tensor_impl *impl);
/* One axis over all of a node's elements. False when memory ran out. */
bool bl_layout_flat(bl_shapes *shapes, const bl_node *node, bl_tensor_layout *layout);
/* From torch's allocator, with no need of the GIL. NULL when memory ran out. */
bl_tensor_handle bl_allocate_tensor(bl_dtype dtype, int rank, const bl_extents *extents);
bl_tensor_handle bl_allocate_bytes(int64_t count);
/* Gives `impl` the storage, offset and strides of a tensor of the same sizes and dtype, which gets its
 * storage. */
void bl_impl_exchange_memory(bl_tensor_impl *impl, bl_tensor_impl *other);
/* For a tensor that is not empty, and whose strides leave room along the axis. */
void bl_impl_lengthen(bl_tensor_impl *impl, int axis, int64_t length);

PyObject *bl_strided_view(PyObject *base, int rank, const int64_t *sizes, const int64_t *strides,
                          int64_t offset);
/* The same where either tensor may be complex. The offset counts from `origin`, unless that is NULL. */
PyObject *bl_view_with_dtype(PyObject *base, const bl_tensor_layout *layout, const bl_extents *extents,
                             const bl_tensor_impl *origin);
/* A tuple of ints. */
PyObject *bl_extents_tuple(const int64_t *values, int count);
/* States a real stride in terms of other axes: as that of `shape` and `strides` which is next in a dense
 * tensor. Entries of `strides` may be NULL. NULL if none fits. */
const bl_size *bl_dense_stride(bl_shapes *shapes, const bl_shape *shape, const bl_size *const *strides,
                               int64_t stride);
/* Writes the axes from the smallest stride to the largest. */
void bl_order_axes(const bl_tensor_impl *impl, int *order);

/* A new tensor asks one of the thread's autograd flags whether it is an inference tensor. Returns the flags
 * to put back. */
static inline uint8_t bl_make_inference_tensors(uint8_t *flags, bool are_inference) {
    uint8_t before = *flags;
    *flags = are_inference ? before | BL_INFERENCE_MODE : before & ~BL_INFERENCE_MODE;
    return before;
}

#endif
