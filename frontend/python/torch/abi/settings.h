/* torch's global and thread-local settings, and what a cached call does about each. */
#ifndef BL_FRONTEND_PYTHON_TORCH_ABI_SETTINGS_H
#define BL_FRONTEND_PYTHON_TORCH_ABI_SETTINGS_H

#include "frontend/python/torch/abi/api.h"

/* The settings that every segment compares, and that none ever sets. */
typedef struct bl_settings {
    uint32_t overridden_kernels; /* See overrides.h. */
    uint16_t flags;
    int8_t default_dtype;
    uint8_t denormal_modes;
} bl_settings;

/* Also tells bl_torch_classify about the setters. */
int bl_settings_initialize(void);
/* These run no Python, so a check may call them. */
bl_settings bl_settings_read(void);
/* False if no traced tensor has that dtype. */
bool bl_default_dtype(bl_dtype *dtype);
/* Whether nothing watches autograd's nodes, so that it may be shown others than eager's. */
bool bl_can_compile_gradients(void);
/* For a message, when that is false. */
const char *bl_why_gradients_are_eager(void);

static inline bool bl_settings_equal(bl_settings left, bl_settings right) {
    return memcmp(&left, &right, sizeof left) == 0;
}

bool bl_settings_are_deterministic(bl_settings settings);
/* Calls the function with this thread's node creation hooks off. */
PyObject *bl_call_without_node_hooks(PyObject *function);

#endif
