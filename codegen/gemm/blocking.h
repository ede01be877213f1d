/* Planning one product: how a block of rows is multiplied by a right operand. */
#ifndef BL_CODEGEN_GEMM_BLOCKING_H
#define BL_CODEGEN_GEMM_BLOCKING_H

#include "codegen/loops/planner.h"

typedef struct bl_gemm_problem {
    bl_dtype dtype;
    bl_buffer_view right;
    const bl_shape *batch;
    bool is_paired;
    const bl_size *all_rows, *depth, *columns;
    int64_t rows; /* Of a block, at most. */
    bool has_fixed_rows, has_dense_rows, may_use_dot;
    bool may_stop_early; /* Anywhere in the depth. */
    bool cycles_batch;   /* Each block of rows meets every matrix of the batch. */
} bl_gemm_problem;

static inline int64_t bl_round_up(int64_t value, int64_t step) {
    return (value + step - 1) / step * step;
}

/* Plans all but the result. Returns the most panels that a block should have. */
int64_t bl_plan_gemm(bl_planner *planner, bl_gemm_problem *task, bl_gemm *product);
/* Sets aside the result of a block with these columns. */
void bl_plan_result(bl_planner *planner, const bl_gemm_problem *task, bl_gemm *product,
                    const bl_size *columns);
/* If the right operand is known, replaces it with a copy in panels of `width` columns. */
bool bl_pack_known_weights(bl_planner *planner, bl_gemm_problem *task, int64_t width);

#endif
