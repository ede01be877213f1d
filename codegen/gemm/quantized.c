/* The stage of a quantized GEMM, and its blocking. */
#include "codegen/gemm/quantized.h"

#include "codegen/gemm/blocking.h"
#include "codegen/loops/fuse.h"

enum { GEMV_WORK = 6 }; /* Of reading a weight from memory, in multiply-adds. */
/* Of a block of C. The cost of packing is spread along the longer. */
enum { SHORT_SIDE = 128, LONG_SIDE = 256 };

void bl_place_quantized_operands(bl_schedule *schedule, bl_stage *stage, bl_node *node) {
    stage->kind = BL_STAGE_QUANTIZED;
    stage->operands[BL_LEFT] = bl_place_densely(schedule, node->operands[0]);
    stage->operands[BL_RIGHT] = bl_place_densely(schedule, node->operands[1]);
    stage->rows.loops = (bl_shape){1, {node->shape.sizes[0]}};
    stage->depth.loops = (bl_shape){1, {node->operands[0]->shape.sizes[1]}};
    stage->format = schedule->target->formats;
    while (stage->format->weight_bits != node->quantized.bits || !bl_may_use_format(schedule, stage->format))
        stage->format++;
}

/* The microkernels read whole groups of whole panels. Past K that gives the next panel's bytes, which meet
 * zeros of the input. Returns the rows of weights whose panels can be read so without leaving the buffer. */
static int64_t count_rows_read_in_place(int bits, int64_t k, int64_t n) {
    int64_t row_words = bl_row_words(bits, k);
    int64_t excess = bl_row_words(bits, bl_round_up(k, BL_GROUP_SIZE)) - row_words;
    int64_t rows = n - bl_divide_up(BL_PANEL_ROWS * excess, row_words);
    return rows > 0 ? rows / BL_PANEL_ROWS * BL_PANEL_ROWS : 0;
}

static void plan_weights(bl_planner *planner, const bl_stage *stage, bl_contraction *contraction) {
    bl_quantized_weights *weights = &contraction->quantized;
    int bits = stage->node->quantized.bits;
    int64_t k = stage->node->quantized.k, n = stage->columns->value;
    int64_t in_place = count_rows_read_in_place(bits, k, n);
    contraction->gemm.nr = BL_QUANTIZED_NR;
    contraction->gemm.b.base = bl_plan_address(planner, &stage->operands[BL_RIGHT]);
    contraction->gemm.panel_stride =
        bl_plan_number(planner, BL_QUANTIZED_NR * bl_row_words(bits, k) * (int64_t)sizeof(int32_t));
    weights->format = (int32_t)(stage->format - planner->schedule->target->formats);
    weights->row_words = bl_plan_number(planner, bl_row_words(bits, k));
    weights->header_words = bl_plan_number(planner, bl_header_words(bits, k));
    if (in_place == n)
        return;
    int64_t padded_words = BL_PANEL_ROWS * bl_row_words(bits, bl_round_up(k, BL_GROUP_SIZE));
    weights->rows_in_place = bl_plan_number(planner, in_place);
    weights->padded =
        bl_plan_scratch(planner, bl_number(planner->algebra, padded_words * (int64_t)sizeof(int32_t)));
}

void bl_plan_quantized_gemm(bl_planner *planner, const bl_stage *stage, bl_kernel *kernel) {
    bl_algebra *algebra = planner->algebra;
    bl_contraction *contraction = &kernel->contraction;
    bl_gemm *gemm = &contraction->gemm;
    const bl_gemm_format *format = stage->format;
    const bl_caches *caches = &planner->schedule->caches;
    bl_gemm_problem problem = {.format = format,
                               .batch = &stage->batch,
                               .m = stage->rows.loops.sizes[0],
                               .n = stage->columns,
                               .k = stage->depth.loops.sizes[0],
                               .mr = format->mr,
                               .nr = BL_QUANTIZED_NR,
                               .ragged = bl_node_run_ends(stage->node) != NULL ? stage : NULL,
                               .is_prepacked = true};
    /* What one tile reads of the packed operand takes up to half of L1, and MC by KC of A up to a third of
     * L2. */
    bool is_swapped = bl_has_swapped_tiles(format);
    int64_t group_bytes = is_swapped ? bl_turned_group_bytes(format) : bl_unpacked_group_bytes(format);
    int64_t groups = problem.k->value / BL_GROUP_SIZE;
    int64_t kc =
        caches->level1_bytes / 2 / (is_swapped ? group_bytes : group_bytes * format->nr / BL_QUANTIZED_NR);
    kc = bl_divide_up(groups, bl_divide_up(groups, kc));
    int64_t mc = caches->level2_bytes / 3 / (kc * (int64_t)sizeof(bl_rounded_group));

    kernel->kind = BL_KERNEL_QUANTIZED;
    kernel->dtype = BL_FLOAT32;
    contraction->a.base = bl_plan_address(planner, &stage->operands[BL_LEFT]);
    contraction->m.count = bl_plan_argument(planner, problem.m);
    contraction->k.count = bl_plan_number(planner, groups);
    contraction->n = bl_plan_argument(planner, problem.n);
    plan_weights(planner, stage, contraction);
    if (problem.ragged != NULL) {
        contraction->batch_rank = 1;
        gemm->b.strides[0] = bl_plan_argument(
            planner, bl_scaled(algebra, stage->operands[BL_RIGHT].access.strides[0], sizeof(int32_t)));
    }
    bl_plan_panel_tasks(planner, &problem, bl_clamp(mc, format->mr, is_swapped ? SHORT_SIDE : LONG_SIDE),
                        is_swapped ? LONG_SIDE : SHORT_SIDE, contraction);

    bl_microkernel shape = {.format = contraction->quantized.format};
    bl_range rows = bl_block_row_range(planner, &problem);
    if (rows.low <= BL_GEMV_ROWS)
        gemm->gemv = bl_plan_microkernel(planner, BL_MICROKERNEL_QUANTIZED_GEMV, BL_FLOAT32, shape);
    if (rows.high > BL_GEMV_ROWS) {
        gemm->kc = bl_plan_number(planner, kc);
        gemm->panels = bl_plan_scratch(planner, bl_number(algebra, kc * group_bytes));
        gemm->pack = bl_plan_microkernel(planner, is_swapped ? BL_MICROKERNEL_TURN : BL_MICROKERNEL_UNPACK,
                                         BL_FLOAT32, shape);
        gemm->tiles = bl_plan_microkernel(planner, BL_MICROKERNEL_QUANTIZED_TILES, BL_FLOAT32, shape);
    }
    int element_work = bl_plan_epilogue(planner, stage->body, BL_FLOAT32, BL_QUANTIZED_NR, &kernel->nest);
    const bl_size *column_work = bl_scaled(algebra, problem.m, problem.k->value / 2 + element_work);
    const bl_size *reading_work =
        bl_scaled(algebra, bl_matrices_read(planner, &problem), problem.k->value * GEMV_WORK);
    planner->work = bl_times(algebra, problem.n, bl_plus(algebra, column_work, reading_work));
}
