/* Handles: the tensors and numbers of the public interface. */
#ifndef BL_FRONTEND_C_HANDLE_H
#define BL_FRONTEND_C_HANDLE_H

#include <stdatomic.h>

#include "frontend/aten/lowering.h"
#include "frontend/c/thread.h"

typedef enum bl_handle_kind {
    BL_HANDLE_MEMORY,
    BL_HANDLE_INTEGER,
    BL_HANDLE_REAL,
    BL_HANDLE_TRACED, /* A value of the recording under way, with no data. */
} bl_handle_kind;

/* One word, so that one guard covers it. */
typedef union bl_handle_form {
    struct {
        uint8_t kind, dtype, rank;
        bool is_row_major;
    };
    uint32_t word;
} bl_handle_form;

struct bl_handle {
    bl_handle_form form;
    atomic_int is_released; /* Its owner has let go, though views or segments may keep it. */
    char *begin, *end;      /* The bytes that it spans. */
    bl_scalar number;
    int64_t sizes[BL_MAX_RANK], strides[BL_MAX_RANK];
    bl_aten_value traced;
    const struct bl_c_recording *recording; /* That `traced` belongs to. */

    atomic_int references;
    atomic_uint dynamic_axes;
    bl_handle *base; /* What keeps a view's memory alive. */
    void *allocation;
    int scope; /* The depth of the scope that owns it, or 0. */
    bl_handle *next_temporary;
};

/* A handle of the innermost scope. NULL, with the scope failed, if there is none or memory ran out. */
bl_handle *bl_handle_temporary(bl_handle_kind kind);
/* Given the dtype, rank, sizes and strides, works out the rest. */
bl_status bl_handle_place(bl_handle *handle, char *first, bl_error *error);
bl_handle *bl_handle_retain(bl_handle *handle);
void bl_handle_drop(bl_handle *handle);

/* Whether a scope has not failed and the handle can be used in it. If not, the scope fails. */
bool bl_handle_is_usable(const bl_handle *handle, const char *function);

#endif
