/* The dispatch mode of a replay: it lowers each aten operator that it is shown, and answers with proxies. */
#ifndef BL_FRONTEND_PYTHON_TORCH_RECORD_DISPATCH_H
#define BL_FRONTEND_PYTHON_TORCH_RECORD_DISPATCH_H

#include "frontend/aten/lowering.h"
#include "frontend/python/torch/record/autograd.h"

typedef struct bl_replay_state {
    bl_recorded_call *call;
    bl_tensor_trace *trace;
    bl_arena arena;
    bl_map traced;    /* By the address of a proxy. */
    bl_map stand_ins; /* By the address of a real argument. */
    bl_map proxies;   /* By the address of a traced tensor. */
    PyObject *alive;  /* A list of all the objects in those maps. */
    bl_tape_writer tape;
    size_t output_count, wrapper_count;
    bool may_specialize; /* Where torch's C++ asks for constant sizes, as many batching rules do. */
    bool has_met_wrapper, has_failed;
} bl_replay_state;

int bl_dispatch_initialize(void);
/* A tensor with this one's dtype, sizes and strides, and no data. */
PyObject *bl_proxy_create(bl_shapes *shapes, const bl_traced_tensor *traced, bool requires_grad);
/* Takes the reference to the proxy, which may be NULL, and returns it. */
PyObject *bl_dispatch_add_proxy(bl_replay_state *state, bl_traced_tensor *traced, PyObject *proxy);
/* False if the object has no native form. */
bool bl_dispatch_convert(bl_replay_state *state, PyObject *object, bl_aten_value *value);
/* Pushes the mode on torch's stack. NULL with an exception. */
PyObject *bl_dispatch_push(bl_replay_state *state);
/* Takes what bl_dispatch_push gave, and keeps any pending exception. */
void bl_dispatch_pop(PyObject *pushed);

#endif
