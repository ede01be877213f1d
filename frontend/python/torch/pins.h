/* A plan holds the addresses of its inputs' memory. While other Python runs, in another thread or a signal
 * handler, `tensor.data = other` could free that memory. A pin is a second tensor that keeps it alive. */
#ifndef BL_FRONTEND_PYTHON_TORCH_PINS_H
#define BL_FRONTEND_PYTHON_TORCH_PINS_H

#include "frontend/python/torch/api.h"

typedef struct bl_pins {
    PyObject *const *inputs; /* Tensors, or None. */
    int count;
    bl_tensor_handle *handles; /* NULL until they are taken. */
} bl_pins;

/* Does nothing the second time. False if memory ran out. */
bool bl_pins_take(bl_pins *pins);
/* The same, if another thread could get the GIL. */
bool bl_pins_take_among_threads(bl_pins *pins);
void bl_pins_release(bl_pins *pins);

#endif
