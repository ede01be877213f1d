/* The parts of brushless that can be turned off, for a torch that is not as they expect. Their work then runs
 * in torch. Nothing is turned on again, and nothing is turned off once calls have begun. */
#ifndef BL_FRONTEND_PYTHON_TORCH_ABI_PARTS_H
#define BL_FRONTEND_PYTHON_TORCH_ABI_PARTS_H

#include <Python.h>

#include <stdbool.h>

/* Columns: the part, and its name for users and for brushless/_self_test. */
#define BL_TORCH_PARTS(X)                                                                                    \
    X(CALLS, "compiled calls")                                                                               \
    X(SYMBOLS, "symbolic sizes")                                                                             \
    X(GRADIENTS, "gradients")                                                                                \
    X(CUSTOM_FUNCTIONS, "autograd.Function")                                                                 \
    X(CHECKPOINT, "checkpointing")                                                                           \
    X(OPTIMIZERS, "optimizers")                                                                              \
    X(MODES, "torch function modes")                                                                         \
    X(WRAPPERS, "pure wrappers")                                                                             \
    X(DTENSOR, "DTensor")                                                                                    \
    X(TRANSFORMS, "torch.func")                                                                              \
    X(CONTROL_FLOW, "cond and loops")                                                                        \
    X(FLEX_ATTENTION, "flex_attention")                                                                      \
    X(ENCODER, "TransformerEncoder")                                                                         \
    X(FREEZE, "frozen weights")                                                                              \
    X(GROWTH, "growing tensors")

#define BL_PART_ENUM(name, text) BL_PART_##name,
typedef enum bl_torch_part {
    BL_TORCH_PARTS(BL_PART_ENUM) BL_PART_ANY_RELEASE, /* No part, and never off. */
} bl_torch_part;

extern const char *const bl_part_names[BL_PART_ANY_RELEASE + 1];
extern uint32_t bl_parts_off;

static inline bool bl_part_is_on(bl_torch_part part) {
    return (bl_parts_off >> part & 1) == 0;
}

/* Borrowed: a dict from the name of each part or operator that is off to the reason. NULL with an exception.
 */
PyObject *bl_torch_faults(void);
/* Takes the name of an aten operator, or of one of torch's C functions. */
bool bl_operator_is_off(const char *name);
/* The first reason is kept. Returns -1 with an exception. */
int bl_turn_off(bl_torch_part part, PyObject *reason);
/* Turns off what the self-test has failed, which it may have to run first. Returns -1 with an exception. */
int bl_parts_initialize(void);

#endif
