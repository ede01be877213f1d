/* torch's SymInt, SymFloat and SymBool, over our own sizes. A question about one adds a shape guard. */
#ifndef BL_FRONTEND_PYTHON_TORCH_ABI_SYMBOLIC_H
#define BL_FRONTEND_PYTHON_TORCH_ABI_SYMBOLIC_H

#include "frontend/aten/lowering.h"
#include "frontend/python/torch/abi/api.h"

int bl_symbolic_initialize(void);
/* An int for a constant, and otherwise a SymInt. */
PyObject *bl_symbolic_integer(bl_shapes *shapes, const bl_size *size);
PyObject *bl_symbolic_tuple(bl_shapes *shapes, const bl_size *const *sizes, int count);
/* A SymFloat for a float64 node. */
PyObject *bl_symbolic_real(bl_shapes *shapes, bl_node *node, double hint);
/* Whether anything has relied on that SymFloat's present value. */
bool bl_symbolic_real_is_specialized(PyObject *real);
/* False if the object is not one of the three, or belongs to another graph. */
bool bl_symbolic_unwrap(bl_graph *graph, PyObject *object, bl_aten_value *value);

#endif
