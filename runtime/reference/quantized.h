/* The ops of ir/graph/quantized.h, one element at a time. */
#ifndef BL_RUNTIME_REFERENCE_QUANTIZED_H
#define BL_RUNTIME_REFERENCE_QUANTIZED_H

#include "runtime/reference/ops.h"

void bl_reference_round_groups(const bl_node *node, const bl_dense *input, const bl_dense *result);
void bl_reference_quantized_matmul(const bl_node *node, const bl_dense *input, const bl_dense *weights,
                                   const bl_dense *result);

#endif
