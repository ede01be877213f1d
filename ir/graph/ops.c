#include "ir/graph/ops.h"

#define OP_INFO(name, text, operand_count, flags) {text, operand_count, flags},
const bl_op_info bl_op_table[BL_OP_COUNT] = {BL_OPS(OP_INFO)};
