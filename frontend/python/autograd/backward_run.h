/* Runs a backward pass as eager does: each buffer is allocated just before its first use, and each saved
 * tensor and temporary is freed straight after its last. */
#ifndef BL_FRONTEND_PYTHON_AUTOGRAD_BACKWARD_RUN_H
#define BL_FRONTEND_PYTHON_AUTOGRAD_BACKWARD_RUN_H

#include "frontend/python/torch/run/program.h"

typedef struct bl_lifetimes bl_lifetimes;

/* When each buffer is first and last used, by step. The plan must have outside slots, and every spec of the
 * program must be a result. The program owns it. NULL when memory ran out. */
const bl_lifetimes *bl_lifetimes_create(bl_tensor_program *program);
bool bl_lifetimes_reads(const bl_lifetimes *lifetimes, int input);

/* `inputs` is a private list of tensors with the program's layouts, with None allowed for one that is never
 * read. Entries may be cleared, to free them early. Returns a tuple of the results, or NULL with an
 * exception. */
PyObject *bl_run_backward(const bl_lifetimes *lifetimes, const int64_t *symbols, PyObject *inputs);

#endif
