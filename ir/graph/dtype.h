/* Element types. */
#ifndef BL_IR_GRAPH_DTYPE_H
#define BL_IR_GRAPH_DTYPE_H

#include <stdbool.h>

#include "support/status.h"

/* In promotion order. */
typedef enum bl_dtype_kind { BL_KIND_BOOL, BL_KIND_UNSIGNED, BL_KIND_SIGNED, BL_KIND_FLOAT } bl_dtype_kind;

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

#define BL_DTYPE_ENUM(name, text, kind, bytes) BL_##name,
typedef enum bl_dtype { BL_DTYPES(BL_DTYPE_ENUM) BL_DTYPE_COUNT } bl_dtype;

typedef struct bl_dtype_info {
    const char *text;
    bl_dtype_kind kind;
    int bytes;
} bl_dtype_info;

extern const bl_dtype_info bl_dtype_table[BL_DTYPE_COUNT];

static inline bool bl_dtype_is_float(bl_dtype dtype) {
    return bl_dtype_table[dtype].kind == BL_KIND_FLOAT;
}

static inline bool bl_dtype_is_byte(bl_dtype dtype) {
    return dtype == BL_INT8 || dtype == BL_UINT8;
}

/* To and from DLPack's description. False if it describes no dtype of ours. */
bl_data_type bl_dtype_to_public(bl_dtype dtype);
bool bl_dtype_from_public(bl_data_type type, bl_dtype *dtype);

#endif
