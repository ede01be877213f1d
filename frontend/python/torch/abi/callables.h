/* What is known of torch's callables and of Tensor's attributes, by name. */
#ifndef BL_FRONTEND_PYTHON_TORCH_ABI_CALLABLES_H
#define BL_FRONTEND_PYTHON_TORCH_ABI_CALLABLES_H

#include "frontend/python/torch/abi/api.h"

typedef enum bl_treatment {
    BL_TREAT_REPLAY, /* Whatever has no row. */
    /* Queries. */
    BL_TREAT_GUARDED, /* The answer follows from what every tensor's guards fix. */
    BL_TREAT_SIZES,
    BL_TREAT_STRIDES,
    BL_TREAT_LENGTH,
    BL_TREAT_ELEMENT_COUNT,
    BL_TREAT_BYTE_COUNT,
    BL_TREAT_OFFSET,
    BL_TREAT_CONTIGUITY,
    BL_TREAT_REQUIRES_GRAD,
    BL_TREAT_HISTORY, /* Constant, for a tensor that requires no gradient. */
    /* Operators that a replay would not show as they are. */
    BL_TREAT_ALIAS,
    BL_TREAT_LITERAL,
    BL_TREAT_LEGACY, /* `Tensor()`, `FloatTensor()` or `x.new()`. Its arguments decide what it is. */
    BL_TREAT_LEGACY_EMPTY,
    BL_TREAT_MULTINOMIAL,
    BL_TREAT_ONE_HOT,
    BL_TREAT_QUANTILE,
    BL_TREAT_DROPOUT,
    BL_TREAT_SUBSCRIPT,
    BL_TREAT_PYTHON_KERNEL, /* An operator outside aten whose kernel is pure Python, and is replayed. */
    BL_TREAT_STRIDED,       /* Addresses the storage itself, so it cannot run on a copy. */
    BL_TREAT_CONSTRUCT,     /* The class of a pure wrapper, or a Python function that makes one. */
    BL_TREAT_STATISTICS,    /* Writes its fourth and fifth arguments, and moves no version counter. */
    BL_TREAT_JOIN,          /* Gives the results of a custom autograd.Function their history. */
    BL_TREAT_SET_REQUIRES_GRAD,
    BL_TREAT_MAKE_SIZE,
    BL_TREAT_SIZE_PRODUCT,
    /* Refused, except inside a transform of torch.func. */
    BL_TREAT_LEVEL, /* It enters or leaves one, or sets state that the transform puts back. */
    /* Refused. */
    BL_TREAT_BRANCH,
    BL_TREAT_NUMBER,
    BL_TREAT_ESCAPE,
    BL_TREAT_OPAQUE,
    BL_TREAT_IRREVERSIBLE,
} bl_treatment;

int bl_callables_initialize(void);
/* Gives bl_torch_classify its answer for the callable at this path from the torch module, if there is one. */
int bl_callables_add(const char *path, bl_torch_callable kind);
/* Copies the first of some names that are separated by spaces, and returns the rest. NULL at the end. */
const char *bl_next_name(const char *text, char *name, size_t capacity);
/* Takes what bl_torch_classify calls an operator, or the descriptor of an attribute. Writes its name. */
bl_treatment bl_callable_treatment(PyObject *callable, char *name, size_t capacity);
/* Whether it is aten's or our own, or one of the few others that are known to do nothing but compute. */
bool bl_is_known_operator(const char *space, const char *name);

#endif
