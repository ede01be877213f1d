#include "ir/dtype.h"

#define DTYPE_INFO(name, text, kind, bytes) {text, kind, bytes},
const bl_dtype_info bl_dtype_table[BL_DTYPE_COUNT] = {BL_DTYPES(DTYPE_INFO)};
