#include "frontend/python/torch/abi/layout.h"

#include "ir/graph/views.h"
#include "support/os/address_space.h"

bl_tensor_layout bl_layout_of(const bl_traced_tensor *tensor) {
    bl_tensor_layout layout = {.dtype = tensor->dtype, .shape = tensor->shape, .access = tensor->layout};
    layout.is_constant = bl_size_is_constant(layout.access.offset);
    layout.recorded.offset = layout.access.offset->hint;
    for (int axis = 0; axis < layout.shape.rank; axis++) {
        const bl_size *size = layout.shape.sizes[axis], *stride = layout.access.strides[axis];
        layout.is_constant = layout.is_constant && bl_size_is_constant(size) && bl_size_is_constant(stride);
        layout.recorded.sizes[axis] = size->hint;
        layout.recorded.strides[axis] = stride->hint;
    }
    return layout;
}

const bl_extents *bl_layout_evaluate(const bl_tensor_layout *layout, const int64_t *symbols,
                                     bl_extents *scratch) {
    if (layout->is_constant)
        return &layout->recorded;
    bool fits = bl_size_evaluate(layout->access.offset, symbols, &scratch->offset);
    for (int axis = 0; fits && axis < layout->shape.rank; axis++) {
        fits = bl_size_evaluate(layout->shape.sizes[axis], symbols, &scratch->sizes[axis]) &&
               bl_size_evaluate(layout->access.strides[axis], symbols, &scratch->strides[axis]);
    }
    return fits ? scratch : NULL;
}

bool bl_extents_describe(const bl_extents *extents, int rank, const bl_tensor_impl *impl) {
    if (bl_body(impl)->rank != rank)
        return false;
    const int64_t *sizes = bl_impl_sizes(impl), *strides = bl_impl_strides(impl);
    for (int axis = 0; axis < rank; axis++) {
        bool stride_matters = sizes[axis] > 1 && bl_body(impl)->element_count > 0;
        if (sizes[axis] != extents->sizes[axis] ||
            (stride_matters && strides[axis] != extents->strides[axis]))
            return false;
    }
    return true;
}

bool bl_layout_describes(const bl_tensor_layout *layout, const int64_t *symbols, const bl_tensor_impl *impl) {
    bl_extents scratch;
    const bl_extents *extents = bl_layout_evaluate(layout, symbols, &scratch);
    bl_dtype dtype;
    return extents != NULL && bl_impl_is_plain(impl, &dtype) && dtype == layout->dtype &&
           bl_extents_describe(extents, layout->shape.rank, impl);
}

bool bl_layout_flat(bl_shapes *shapes, const bl_node *node, bl_tensor_layout *layout) {
    bl_traced_tensor flat = {.dtype = node->dtype,
                             .shape = {1, {bl_shape_element_count(shapes, &node->shape)}},
                             .layout = {bl_size_constant(shapes, 0), {bl_size_constant(shapes, 1)}}};
    if (flat.shape.sizes[0] == NULL || flat.layout.offset == NULL || flat.layout.strides[0] == NULL)
        return false;
    *layout = bl_layout_of(&flat);
    return true;
}

bl_tensor_handle bl_allocate_tensor(bl_dtype dtype, int rank, const bl_extents *extents) {
    bl_tensor_handle handle;
    if (bl_torch.empty_strided(rank, extents->sizes, extents->strides, bl_torch.dtype_codes[dtype],
                               BL_DEVICE_CPU, 0, &handle) != 0)
        return NULL;
    const bl_storage_impl *storage = (*handle)->storage;
    /* A large tensor is often fresh memory, whose small pages would each fault. */
    bl_prefer_large_pages(storage->data, (size_t)storage->bytes);
    return handle;
}

bl_tensor_handle bl_allocate_bytes(int64_t count) {
    return count >= 0 ? bl_allocate_tensor(BL_UINT8, 1, &(bl_extents){.sizes = {count}, .strides = {1}})
                      : NULL;
}

void bl_impl_exchange_memory(bl_tensor_impl *impl, bl_tensor_impl *other) {
    bl_tensor_body *body = (bl_tensor_body *)bl_body(impl);
    bl_storage_impl *storage = impl->storage;
    impl->storage = other->storage;
    other->storage = storage;
    memcpy((int64_t *)bl_impl_strides(impl), bl_impl_strides(other), (size_t)body->rank * sizeof(int64_t));
    body->offset = bl_body(other)->offset;
    /* These say in which ways it is contiguous. */
    body->traits = bl_body(other)->traits;
}

void bl_impl_lengthen(bl_tensor_impl *impl, int axis, int64_t length) {
    bl_tensor_body *body = (bl_tensor_body *)bl_body(impl);
    int64_t *size = (int64_t *)&bl_impl_sizes(impl)[axis];
    body->element_count = body->element_count / *size * length;
    *size = length;
}

PyObject *bl_extents_tuple(const int64_t *values, int count) {
    PyObject *tuple = PyTuple_New(count);
    for (int index = 0; tuple != NULL && index < count; index++) {
        PyObject *item = PyLong_FromLongLong(values[index]);
        if (item == NULL)
            Py_CLEAR(tuple);
        else
            PyTuple_SET_ITEM(tuple, index, item);
    }
    return tuple;
}

PyObject *bl_strided_view(PyObject *base, int rank, const int64_t *sizes, const int64_t *strides,
                          int64_t offset) {
    PyObject *arguments[] = {base, bl_extents_tuple(sizes, rank), bl_extents_tuple(strides, rank),
                             PyLong_FromLongLong(offset)};
    bool is_complete = arguments[1] != NULL && arguments[2] != NULL && arguments[3] != NULL;
    PyObject *view = is_complete
                         ? PyObject_Vectorcall(bl_torch.as_strided, arguments, BL_COUNT_OF(arguments), NULL)
                         : NULL;
    for (size_t index = 1; index < BL_COUNT_OF(arguments); index++)
        Py_XDECREF(arguments[index]);
    return view;
}

/* Takes the reference to `tensor`, which may be NULL. */
static PyObject *apply_if(bool condition, PyObject *function, PyObject *tensor) {
    if (condition && tensor != NULL)
        Py_SETREF(tensor, PyObject_CallOneArg(function, tensor));
    return tensor;
}

PyObject *bl_view_with_dtype(PyObject *base, const bl_tensor_layout *layout, const bl_extents *extents,
                             const bl_tensor_impl *origin) {
    bl_dtype base_dtype, origin_dtype;
    if (!bl_torch_is_tensor(base) || !bl_impl_is_plain(bl_impl(base), &base_dtype) ||
        (origin != NULL && !bl_impl_is_plain(origin, &origin_dtype)))
        return PyErr_Format(PyExc_TypeError, "the base of a complex view is no plain tensor");
    int rank = layout->shape.rank, parts = bl_dtype_part_count(layout->dtype);
    int64_t sizes[BL_MAX_RANK + 1], strides[BL_MAX_RANK + 1], offset = parts * extents->offset;
    for (int axis = 0; axis < rank; axis++) {
        sizes[axis] = extents->sizes[axis];
        strides[axis] = parts * extents->strides[axis];
    }
    sizes[rank] = parts;
    strides[rank] = 1;
    if (origin != NULL)
        offset += bl_dtype_part_count(origin_dtype) * bl_body(origin)->offset;
    PyObject *view = apply_if(bl_dtype_is_conjugate(base_dtype), bl_torch.conjugate, Py_NewRef(base));
    view = apply_if(bl_dtype_is_complex(base_dtype), bl_torch.view_as_real, view);
    if (view != NULL)
        Py_SETREF(view, bl_strided_view(view, rank + parts - 1, sizes, strides, offset));
    view = apply_if(bl_dtype_is_complex(layout->dtype), bl_torch.view_as_complex, view);
    return apply_if(bl_dtype_is_conjugate(layout->dtype), bl_torch.conjugate, view);
}

const bl_size *bl_dense_stride(bl_shapes *shapes, const bl_shape *shape, const bl_size *const *strides,
                               int64_t stride) {
    if (stride <= 1)
        return bl_size_constant(shapes, stride);
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t next;
        if (strides[axis] != NULL && shape->sizes[axis]->hint > 1 &&
            !__builtin_mul_overflow(strides[axis]->hint, shape->sizes[axis]->hint, &next) && next == stride)
            return bl_size_multiply(shapes, strides[axis], shape->sizes[axis]);
    }
    return NULL;
}

void bl_order_axes(const bl_tensor_impl *impl, int *order) {
    const int64_t *strides = bl_impl_strides(impl);
    for (int axis = 0; axis < bl_body(impl)->rank; axis++) {
        int place = axis;
        for (; place > 0 && strides[order[place - 1]] >= strides[axis]; place--)
            order[place] = order[place - 1];
        order[place] = axis;
    }
}
