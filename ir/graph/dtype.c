#include "ir/graph/dtype.h"

#define DTYPE_INFO(name, text, kind, bytes) {text, kind, bytes},
const bl_dtype_info bl_dtype_table[BL_TENSOR_DTYPE_COUNT] = {BL_DTYPES(DTYPE_INFO)
                                                                 BL_COMPLEX_DTYPES(DTYPE_INFO)};

bl_data_type bl_dtype_to_public(bl_dtype dtype) {
    static const uint8_t codes[] = {[BL_KIND_BOOL] = BL_TYPE_BOOL,
                                    [BL_KIND_UNSIGNED] = BL_TYPE_UINT,
                                    [BL_KIND_SIGNED] = BL_TYPE_INT,
                                    [BL_KIND_FLOAT] = BL_TYPE_FLOAT};
    uint8_t code = dtype == BL_BFLOAT16 ? BL_TYPE_BFLOAT : codes[bl_dtype_table[dtype].kind];
    return (bl_data_type){code, (uint8_t)(8 * bl_dtype_table[dtype].bytes), 1};
}

bool bl_dtype_from_public(bl_data_type type, bl_dtype *dtype) {
    for (*dtype = 0; *dtype < BL_DTYPE_COUNT; (*dtype)++) {
        bl_data_type known = bl_dtype_to_public(*dtype);
        if (known.code == type.code && known.bits == type.bits && known.lanes == type.lanes)
            return true;
    }
    return false;
}
