#include "frontend/python/torch/api.h"

int bl_torch_declare_pure(PyObject *wrapper_class) {
    return PySet_Add(bl_torch.pure_classes, wrapper_class);
}
