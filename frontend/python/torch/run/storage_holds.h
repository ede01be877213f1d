/* A running plan has raw addresses of its inputs' memory. While other Python runs, in another thread or a
 * signal handler, `tensor.data = other` could free that memory. A *hold* is a second tensor on the same
 * storage, which keeps it alive. */
#ifndef BL_FRONTEND_PYTHON_TORCH_RUN_STORAGE_HOLDS_H
#define BL_FRONTEND_PYTHON_TORCH_RUN_STORAGE_HOLDS_H

#include "frontend/python/torch/abi/api.h"

typedef struct bl_storage_holds {
    PyObject *const *inputs; /* Tensors, or None. */
    int count;
    bl_tensor_handle *handles; /* NULL until they are taken. */
} bl_storage_holds;

/* Does nothing the second time. False if memory ran out. */
bool bl_storage_holds_take(bl_storage_holds *holds);
/* The same, if another thread could get the GIL. */
bool bl_storage_holds_take_among_threads(bl_storage_holds *holds);
void bl_storage_holds_release(bl_storage_holds *holds);

#endif
