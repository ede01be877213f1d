/* Element types. */
#ifndef BL_IR_GRAPH_DTYPE_H
#define BL_IR_GRAPH_DTYPE_H

#include <stdbool.h>

#include "support/status.h"

/* In promotion order. */
typedef enum bl_dtype_kind {
    BL_KIND_BOOL,
    BL_KIND_UNSIGNED,
    BL_KIND_SIGNED,
    BL_KIND_FLOAT,
    BL_KIND_COMPLEX
} bl_dtype_kind;

/* Columns: name, text (torch's name for it), kind, bytes. A bool in memory is one byte, 0 or 1. */
#define BL_DTYPES(X)                                                                                         \
    X(BOOL, "bool", BL_KIND_BOOL, 1)                                                                         \
    X(UINT8, "uint8", BL_KIND_UNSIGNED, 1)                                                                   \
    X(INT8, "int8", BL_KIND_SIGNED, 1)                                                                       \
    X(INT16, "int16", BL_KIND_SIGNED, 2)                                                                     \
    X(INT32, "int32", BL_KIND_SIGNED, 4)                                                                     \
    X(INT64, "int64", BL_KIND_SIGNED, 8)                                                                     \
    X(FLOAT16, "float16", BL_KIND_FLOAT, 2)                                                                  \
    X(BFLOAT16, "bfloat16", BL_KIND_FLOAT, 2)                                                                \
    X(FLOAT32, "float32", BL_KIND_FLOAT, 4)                                                                  \
    X(FLOAT64, "float64", BL_KIND_FLOAT, 8)

/* A traced tensor can also have these, but no node: its storage holds pairs of reals. A conjugate is torch's
 * lazy view, whose memory has the opposite imaginary parts. */
#define BL_COMPLEX_DTYPES(X)                                                                                 \
    X(COMPLEX64, "complex64", BL_KIND_COMPLEX, 8)                                                            \
    X(COMPLEX128, "complex128", BL_KIND_COMPLEX, 16)                                                         \
    X(CONJUGATE64, "complex64", BL_KIND_COMPLEX, 8)                                                          \
    X(CONJUGATE128, "complex128", BL_KIND_COMPLEX, 16)

#define BL_DTYPE_ENUM(name, text, kind, bytes) BL_##name,
typedef enum bl_dtype {
    BL_DTYPES(BL_DTYPE_ENUM) BL_COMPLEX_DTYPES(BL_DTYPE_ENUM) BL_TENSOR_DTYPE_COUNT
} bl_dtype;
/* Of those that a node can have. */
#define BL_DTYPE_COUNT BL_COMPLEX64

typedef struct bl_dtype_info {
    const char *text;
    bl_dtype_kind kind;
    int bytes;
} bl_dtype_info;

extern const bl_dtype_info bl_dtype_table[BL_TENSOR_DTYPE_COUNT];

static inline bool bl_dtype_is_float(bl_dtype dtype) {
    return bl_dtype_table[dtype].kind == BL_KIND_FLOAT;
}

static inline bool bl_dtype_is_byte(bl_dtype dtype) {
    return dtype == BL_INT8 || dtype == BL_UINT8;
}

static inline bool bl_dtype_is_complex(bl_dtype dtype) {
    return dtype >= BL_COMPLEX64;
}

static inline bool bl_dtype_is_conjugate(bl_dtype dtype) {
    return dtype >= BL_CONJUGATE64;
}

/* How many elements of a storage one of a tensor takes. */
static inline int bl_dtype_part_count(bl_dtype dtype) {
    return bl_dtype_is_complex(dtype) ? 2 : 1;
}

/* A real dtype is its own. */
static inline bl_dtype bl_dtype_of_parts(bl_dtype dtype) {
    if (!bl_dtype_is_complex(dtype))
        return dtype;
    return dtype == BL_COMPLEX64 || dtype == BL_CONJUGATE64 ? BL_FLOAT32 : BL_FLOAT64;
}

/* For float32 and float64. */
static inline bl_dtype bl_dtype_with_parts(bl_dtype dtype) {
    return dtype == BL_FLOAT32 ? BL_COMPLEX64 : BL_COMPLEX128;
}

/* For a complex dtype. */
static inline bl_dtype bl_dtype_conjugated(bl_dtype dtype) {
    if (bl_dtype_is_conjugate(dtype))
        return bl_dtype_with_parts(bl_dtype_of_parts(dtype));
    return dtype == BL_COMPLEX64 ? BL_CONJUGATE64 : BL_CONJUGATE128;
}

/* To and from DLPack's description. False if it describes no dtype of ours. */
bl_data_type bl_dtype_to_public(bl_dtype dtype);
bool bl_dtype_from_public(bl_data_type type, bl_dtype *dtype);

#endif
