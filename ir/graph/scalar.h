/* What each elementwise operator means, on one element. Folding and the reference evaluator share it. */
#ifndef BL_IR_GRAPH_SCALAR_H
#define BL_IR_GRAPH_SCALAR_H

#include "ir/graph/graph.h"

/* Eager casts a float to an integer by this machine's instruction. Out of range, and for NaN, x86's gives the
 * least integer. Arm's gives the nearest one, and zero. An exported object keeps the exporter's rule. */
#if defined(__aarch64__)
enum { BL_CASTS_SATURATE = true };
#else
enum { BL_CASTS_SATURATE = false };
#endif

bl_scalar bl_scalar_load(bl_dtype dtype, const void *elements, int64_t position);
void bl_scalar_store(bl_dtype dtype, void *elements, int64_t position, bl_scalar value);

bl_scalar bl_scalar_cast(bl_scalar value, bl_dtype from, bl_dtype to);
/* Any elementwise op but CAST, BITCAST and SELECT. `dtype` is that of the operands. */
bl_scalar bl_scalar_apply(bl_op op, bl_dtype dtype, const bl_scalar operands[3]);
/* The result of an empty reduction. */
bl_scalar bl_scalar_identity(bl_op combiner, bl_dtype dtype);
/* Whether a thread that flushes subnormals would take it for zero. No float16 is that small. */
bool bl_scalar_is_subnormal(bl_scalar value, bl_dtype dtype);

#endif
