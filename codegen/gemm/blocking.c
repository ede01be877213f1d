/* GEMM blocking, after Goto and van de Geijn, "Anatomy of High-Performance Matrix Multiplication" (2008), and
 * in the terms of BLIS. C is M by N, and the sums run along K.
 *
 *     for each block of MC rows and NC columns       its part of C stays in the scratch, for the epilogue
 *         for each KC steps along K                  MC by KC of A stays in L2
 *             for each panel of NR columns           KC by NR of B is packed, and stays in L1
 *                 for each MR rows                   MR by NR of C stays in registers
 *
 * Unlike theirs, A is never packed: the microkernel broadcasts it from where it lies. Only KC and the tile
 * decide the order of a sum, so a result has the same bits however the rows and columns are shared out. */
#include "codegen/gemm/blocking.h"

#include <stdlib.h>

#include "codegen/gemm/dequantize.h"

enum {
    KC_STEP = 32, /* KC is a multiple of this: whole vectors and whole lines. */
    LEAST_KC = 128,
    MOST_KC = 384,
    USUAL_KC = 256,
    MOST_MC = 512,
    STREAMED_KC = 768,
    STREAMED_MC = 24,
    MOST_STREAMING_ROWS = 128,
    MOST_PREFETCH_OFFSETS = 4096,
    WIDEST_TURNED_STRIDE = 2, /* With wider gaps, single elements are quicker to pack. */
    GEMV_NR = 16,
    DOT_NC = 1024,
    FEWEST_AXPY_COLUMNS = 256,
    MOST_DOT_STEPS = 4,
    AXPY_NC = 4096,
    FEW_ROWS = 64,
    FEW_ROWS_NC = 64,
    MANY_ROWS_NC = 128,
    FEW_SYMBOLIC_ROWS = 16, /* Prefetching is paced for these, when the rows may be any number. */
    SUMS_IN_FLIGHT = 8,     /* The latency of a multiply-add, times the units that do them. */
};

static int lane_bytes(const bl_gemm_problem *problem) {
    return bl_dtype_table[problem->format->accumulator].bytes;
}

static int step_bytes(const bl_gemm_problem *problem) {
    return bl_dtype_table[bl_step_dtype(problem->format)].bytes;
}

static int lanes_of(const bl_planner *planner, const bl_gemm_problem *problem) {
    return planner->schedule->target->vector_bytes / lane_bytes(problem);
}

static const bl_size *k_stride_of(const bl_gemm_problem *problem) {
    return problem->b.access.strides[problem->batch->rank];
}

static const bl_size *n_stride_of(const bl_gemm_problem *problem) {
    return problem->b.access.strides[problem->batch->rank + 1];
}

static bool is_b_transposed(const bl_gemm_problem *problem) {
    return bl_size_is(k_stride_of(problem), 1) && !bl_size_is(n_stride_of(problem), 1);
}

/* Whether B is likely to come from beyond L2. */
static bool is_beyond_l2(const bl_planner *planner, const bl_gemm_problem *problem) {
    return 4 * (double)problem->k->hint * (double)problem->n->hint * step_bytes(problem) >
           (double)planner->schedule->caches.level2_bytes;
}

static bool divides(bl_planner *planner, int64_t divisor, const bl_size *size) {
    return bl_exact_quotient(planner->algebra, size, bl_number(planner->algebra, divisor)) != NULL;
}

static bool is_tiny(const bl_gemm_problem *problem) {
    return (double)problem->m->hint * (double)problem->n->hint * (double)problem->k->hint <
           BL_WORK_PER_THREAD;
}

bl_kernel_word bl_plan_gemm_size(bl_planner *planner, const bl_gemm_problem *problem, const bl_size *size) {
    return is_tiny(problem) ? bl_plan_size(planner, size) : bl_plan_argument(planner, size);
}

bl_range bl_block_row_range(const bl_planner *planner, const bl_gemm_problem *problem) {
    bl_range rows = bl_size_range(planner->algebra->shapes, problem->m);
    return problem->ragged != NULL ? (bl_range){1, rows.high} : rows;
}

static bool is_one_tile(const bl_gemm_problem *problem) {
    return !problem->has_any_rows && bl_size_is_constant(problem->m) && problem->m->value <= problem->mr;
}

/* A narrow tile loads more for each multiply-add, but may waste fewer columns. So may one that is a vector
 * wider and has fewer rows. */
static int choose_vectors(const bl_size *n, int lanes, int usual) {
    static const double slowness[BL_MOST_NR_VECTORS + 1] = {0, 1.8, 1.2, 1.05, 1, 0.97, 0.95};
    enum { MOST_WIDENED = 4 };
    int64_t needed = bl_divide_up(n->hint, lanes);
    if (!bl_size_is_constant(n))
        return needed <= 2 ? 2 : usual;
    int best = usual;
    for (int vectors = usual - 1; vectors > 0; vectors--)
        if ((double)bl_round_up(needed, vectors) * slowness[vectors] <
            (double)bl_round_up(needed, best) * slowness[best])
            best = vectors;
    return needed == usual + 1 && usual < MOST_WIDENED ? usual + 1 : best;
}

int bl_choose_nr(const bl_target *target, const bl_gemm_format *format, const bl_size *n) {
    int lanes = target->vector_bytes / bl_dtype_table[format->accumulator].bytes;
    return choose_vectors(n, lanes, format->nr / lanes) * lanes;
}

void bl_choose_tile(const bl_planner *planner, bl_gemm_problem *problem) {
    const bl_gemm_format *format = problem->format;
    problem->nr =
        problem->needs_full_nr ? format->nr : bl_choose_nr(planner->schedule->target, format, problem->n);
    problem->vectors = problem->nr / lanes_of(planner, problem);
    problem->mr = problem->nr > format->nr ? format->mr * format->nr / problem->nr : format->mr;
}

/* Whether the weights of a linear layer come straight from memory to the tiles, which use them only briefly.
 */
static bool streams_weights(const bl_planner *planner, const bl_gemm_problem *problem) {
    return problem->streamed_a_stride != NULL ||
           (problem->is_prepacked && problem->segment == 0 && problem->m->hint <= MOST_STREAMING_ROWS &&
            is_beyond_l2(planner, problem));
}

/* A panel takes up to three quarters of L1, unless memory is the limit: that serves long runs best. The
 * blocks are about equal, so that the last is not a sliver. */
static int64_t choose_kc(const bl_planner *planner, const bl_gemm_problem *problem) {
    int64_t most = planner->schedule->caches.level1_bytes * 3 / 4 / bl_panel_row_bytes(problem);
    most = problem->fused_tile != NULL         ? MOST_KC
           : streams_weights(planner, problem) ? STREAMED_KC
                                               : bl_clamp(most, LEAST_KC, MOST_KC);
    int64_t taps = problem->tap_places != NULL ? problem->tap_places->count : problem->taps;
    int64_t step = taps > 1 ? BL_MOST_LANES * taps : KC_STEP;
    most = most > step ? most / step * step : step;
    int64_t k = problem->segment > 0              ? problem->segment
                : bl_size_is_constant(problem->k) ? problem->k->value
                                                  : 0;
    return k > 0 ? bl_round_up(bl_divide_up(k, bl_divide_up(k, most)), step) : most;
}

int64_t bl_most_block_rows(const bl_planner *planner, const bl_gemm_problem *problem) {
    int64_t rows = planner->schedule->caches.level2_bytes / 2 / (USUAL_KC * (int64_t)lane_bytes(problem));
    rows = bl_clamp(rows, FEW_ROWS, MOST_MC);
    if (problem->streamed_a_stride != NULL)
        return STREAMED_MC;
    /* With no packing to spread over the rows, it is better to leave most of L2 to B and C. */
    return problem->is_prepacked && problem->m->hint > rows ? rows * 3 / 8 : rows;
}

static int64_t kept_panel_bytes(const bl_gemm_problem *problem) {
    return (problem->k->value + BL_MOST_LANES) * bl_panel_row_bytes(problem);
}

bool bl_panels_fit_l2(const bl_planner *planner, const bl_gemm_problem *problem) {
    return bl_size_is_constant(problem->k) && bl_size_is_constant(problem->n) &&
           (double)problem->k->value * (double)bl_round_up(problem->n->value, problem->nr) *
                   lane_bytes(problem) <=
               (double)planner->schedule->caches.level2_bytes / 2;
}

static const bl_size *group_size_of(bl_planner *planner, const bl_gemm_problem *problem) {
    const bl_size *groups = problem->dequantizing->node->operands[BL_FIRST_GROUP_TABLE]->shape.sizes[0];
    const bl_size *size = bl_exact_quotient(planner->algebra, problem->k, groups);
    if (size == NULL)
        size = bl_size_floor_divide(planner->algebra->shapes, problem->k, groups);
    return bl_algebra_expect(planner->algebra, size != NULL) ? size : planner->algebra->one;
}

static void plan_groups(bl_planner *planner, const bl_gemm_problem *problem, bl_gemm *gemm) {
    const bl_stage *stage = problem->dequantizing;
    gemm->groups = bl_plan_argument(planner, group_size_of(planner, problem));
    for (int index = BL_FIRST_GROUP_TABLE; index < stage->operand_count; index++) {
        const bl_buffer_view *table = &stage->operands[index];
        int bytes = bl_dtype_table[table->buffer->dtype].bytes;
        bl_plan_address(planner, table);
        for (int axis = 0; axis < 2; axis++)
            bl_plan_argument(planner, bl_scaled(planner->algebra, table->access.strides[axis], bytes));
    }
}

static bl_dequantization dequantization_of(const bl_stage *stage) {
    bl_dequantization result = {.table_count = stage->operand_count - BL_FIRST_GROUP_TABLE,
                                .rounding = stage->node->rounding};
    for (int index = 0; index < result.table_count; index++)
        result.dtypes[index] = stage->operands[BL_FIRST_GROUP_TABLE + index].buffer->dtype;
    return result;
}

bl_kernel_word bl_plan_format_microkernel(bl_planner *planner, const bl_gemm_problem *problem,
                                          bl_kernel_kind kind, bl_microkernel microkernel) {
    microkernel.format = (int32_t)(problem->format - planner->schedule->target->formats);
    if (kind != BL_MICROKERNEL_DOT && kind != BL_MICROKERNEL_AXPY) {
        microkernel.mr = problem->mr;
        microkernel.vectors = problem->vectors;
    }
    if (problem->dequantizing != NULL && kind != BL_MICROKERNEL_TILES)
        microkernel.dequantization = dequantization_of(problem->dequantizing);
    if (problem->fused_tile != NULL && kind != BL_MICROKERNEL_PACK) {
        *problem->fused_tile = microkernel;
        problem->fused_tile->prefetches = 0;
    }
    return bl_plan_microkernel(planner, kind, problem->format->accumulator, microkernel);
}

static void plan_b(bl_planner *planner, const bl_gemm_problem *problem, bl_gemm *gemm, int nr) {
    bl_algebra *algebra = planner->algebra;
    int bytes = step_bytes(problem);
    gemm->nr = nr;
    if (problem->dequantizing != NULL)
        plan_groups(planner, problem, gemm);
    gemm->b.base = bl_plan_address(planner, &problem->b);
    for (int axis = 0; axis < problem->batch->rank; axis++)
        gemm->b.strides[axis] =
            bl_plan_size(planner, bl_scaled(algebra, problem->b.access.strides[axis], bytes));
    gemm->k_stride = bl_plan_size(planner, bl_scaled(algebra, k_stride_of(problem), bytes));
    gemm->n_stride = bl_plan_size(planner, bl_scaled(algebra, n_stride_of(problem), bytes));
    const bl_size *step = problem->is_prepacked ? problem->k : n_stride_of(problem);
    gemm->panel_stride = bl_plan_size(planner, bl_scaled(algebra, step, (int64_t)nr * bytes));
}

/* K, or the part of it that no block crosses. */
static const bl_size *segment_of(bl_planner *planner, const bl_gemm_problem *problem) {
    return problem->segment > 0 ? bl_number(planner->algebra, problem->segment) : problem->k;
}

bool bl_are_compact_rows(const bl_size *stride, int nr) {
    return bl_size_is_constant(stride) && llabs(stride->value) <= 2L * nr;
}

bool bl_has_gemv_rows(const bl_size *m) {
    return bl_size_is_constant(m) && m->value <= BL_GEMV_ROWS;
}

static bool has_compact_rows(const bl_gemm_problem *problem) {
    return bl_are_compact_rows(k_stride_of(problem), problem->nr);
}

/* Packing pays only if it turns B, widens it, or gathers what several tiles will read. */
static bool reads_in_place(const bl_gemm_problem *problem) {
    return problem->is_prepacked || (!problem->keeps_panels && bl_size_is(n_stride_of(problem), 1) &&
                                     step_bytes(problem) == lane_bytes(problem) &&
                                     (is_one_tile(problem) || has_compact_rows(problem)));
}

static bl_microkernel choose_gathering_packer(const bl_gemm_problem *problem) {
    const bl_loop_group *depth = &problem->gathering->depth, *columns = &problem->gathering->columns;
    bl_microkernel packer = {.packing = BL_PACK_STRIDED, .has_k_offsets = true};
    int last = depth->loops.rank - 1;
    if (problem->format->kr == 1 && columns->loops.rank == 1 && bl_size_is(columns->strides[0], 1)) {
        packer.packing = BL_PACK_ROWS;
    } else if (last >= 0 && depth->loops.sizes[last]->hint >= BL_MOST_LANES &&
               bl_size_is_constant(depth->strides[last]) && depth->strides[last]->value != 0 &&
               llabs(depth->strides[last]->value) <= WIDEST_TURNED_STRIDE) {
        packer.packing = BL_PACK_RUNS;
        packer.steps = (int32_t)depth->strides[last]->value;
    }
    return packer;
}

bl_microkernel bl_choose_packer(const bl_gemm_problem *problem) {
    if (problem->tap_places != NULL)
        return (bl_microkernel){.packing = BL_PACK_WINDOWS, .tap_places = *problem->tap_places};
    if (problem->gathering != NULL)
        return choose_gathering_packer(problem);
    return (bl_microkernel){.packing = bl_size_is(n_stride_of(problem), 1) ? BL_PACK_ROWS
                                       : is_b_transposed(problem)          ? BL_PACK_TRANSPOSED
                                                                           : BL_PACK_STRIDED};
}

void bl_plan_panels(bl_planner *planner, const bl_gemm_problem *problem, bl_gemm *gemm, int64_t kc) {
    plan_b(planner, problem, gemm, problem->nr);
    gemm->panel_source = reads_in_place(problem) ? BL_PANELS_IN_PLACE
                         : problem->keeps_panels ? BL_PANELS_KEPT
                                                 : BL_PANELS_PACKED;
    if (reads_in_place(problem) && (problem->is_prepacked || divides(planner, problem->nr, problem->n)))
        return;
    bl_microkernel packer = bl_choose_packer(problem);
    packer.has_tail = packer.packing == BL_PACK_TRANSPOSED &&
                      !divides(planner, lanes_of(planner, problem), segment_of(planner, problem));
    gemm->pack = bl_plan_format_microkernel(planner, problem, BL_MICROKERNEL_PACK, packer);
    int64_t bytes = (kc + (packer.packing == BL_PACK_RUNS ? BL_MOST_LANES : 0)) * bl_panel_row_bytes(problem);
    if (gemm->panel_source == BL_PANELS_KEPT) {
        gemm->kept_stride = bl_plan_number(planner, kept_panel_bytes(problem));
        int64_t count = bl_divide_up(problem->n->value, problem->nr);
        gemm->kept_marks =
            bl_plan_scratch(planner, bl_number(planner->algebra, count * (int64_t)sizeof(int64_t)));
        bytes = count * kept_panel_bytes(problem);
    }
    gemm->panels = bl_plan_scratch(planner, bl_number(planner->algebra, bytes));
}

static int plan_prefetch(bl_planner *planner, const bl_gemm_problem *problem, bl_prefetch_plan wanted,
                         bl_kernel_word *offsets, bl_kernel_word *lines) {
    const bl_size *k_stride = k_stride_of(problem), *n_stride = n_stride_of(problem);
    bool is_transposed = is_b_transposed(problem);
    if (!is_beyond_l2(planner, problem) || !bl_size_is_constant(k_stride) || !bl_size_is_constant(n_stride) ||
        !(is_transposed || bl_size_is(n_stride, 1)))
        return 0;
    /* Each segment is some runs of lines. */
    int64_t bytes = step_bytes(problem), runs = is_transposed ? problem->nr : wanted.rows;
    int64_t run_bytes = (is_transposed ? wanted.rows : problem->nr) * bytes;
    int64_t run_stride = (is_transposed ? n_stride : k_stride)->value * bytes;
    if (run_stride == run_bytes) {
        run_bytes *= runs;
        runs = 1;
    }
    int64_t run_lines = bl_divide_up(run_bytes, BL_LINE_BYTES), total = wanted.segments * runs * run_lines;
    int64_t share = bl_divide_up(total, wanted.calls);
    int64_t rows =
        bl_size_is_constant(problem->m) && problem->ragged == NULL ? problem->mc : FEW_SYMBOLIC_ROWS;
    int per_trip = 1;
    while (per_trip * wanted.trips * (rows > problem->mr ? rows : problem->mr) < share * problem->mr)
        per_trip *= 2;
    int64_t table[MOST_PREFETCH_OFFSETS], count = share * wanted.calls + per_trip * wanted.trips;
    if (count > MOST_PREFETCH_OFFSETS)
        return 0;
    for (int64_t index = 0; index < count; index++) {
        int64_t line = index < total ? index : total - 1, run = line / run_lines;
        table[index] = run / runs * problem->segment * k_stride->value * bytes + run % runs * run_stride +
                       line % run_lines * BL_LINE_BYTES;
    }
    *offsets = bl_plan_table(planner, table, count);
    *lines = bl_plan_number(planner, share);
    return per_trip;
}

int bl_plan_prefetch(bl_planner *planner, const bl_gemm_problem *problem, bl_prefetch_plan wanted,
                     bl_kernel_word *offsets, bl_kernel_word *lines) {
    int per_trip = plan_prefetch(planner, problem, wanted, offsets, lines);
    if (per_trip == 0) {
        *offsets = bl_plan_gemm_size(planner, problem, planner->algebra->zero);
        *lines = bl_plan_gemm_size(planner, problem, planner->algebra->zero);
    }
    return per_trip;
}

bl_microkernel bl_plain_tiles(const bl_target *target, const bl_gemm_problem *problem) {
    const bl_gemm_format *format = problem->format;
    /* In a narrow tile, the loop's own instructions would hold up the few multiply-adds of a step. */
    bool is_narrow = problem->vectors <= 2 || problem->mr < format->mr;
    /* LLVM reorders a long chain of integer additions, and then runs out of registers. */
    bool adds_integers = !bl_dtype_is_float(format->accumulator) && format->kr <= 2;
    int steps = is_narrow && !adds_integers ? 4 : 2, lanes = target->vector_bytes / lane_bytes(problem);
    /* One vector of columns has too few sums in flight. A fused tile takes its results from the first chain
     * alone. */
    bool has_chains =
        problem->vectors == 1 && problem->fused_tile == NULL && format->kr == 1 && !adds_integers;
    return (bl_microkernel){.steps = target->multiplies_by_lane && lanes > steps ? lanes : steps,
                            .chains = has_chains ? 2 : 1,
                            .has_dense_panel = true};
}

/* A block of A lies as a panel of a transposed B would, if that were MC wide. */
static int plan_prefetch_of_a(bl_planner *planner, const bl_gemm_problem *problem, bl_gemm *gemm, int64_t kc,
                              int64_t trips) {
    bl_gemm_problem turned = *problem;
    turned.b.access =
        (bl_access){planner->algebra->zero, {planner->algebra->one, problem->streamed_a_stride}};
    turned.n = problem->m;
    turned.nr = (int)problem->mc;
    int lines =
        bl_plan_prefetch(planner, &turned, (bl_prefetch_plan){kc, 1, problem->n->value / problem->nr, trips},
                         &gemm->prefetch_offsets, &gemm->prefetch_lines);
    gemm->prefetches_a = lines > 0;
    return lines;
}

static void plan_tiles(bl_planner *planner, const bl_gemm_problem *problem, bl_gemm *gemm) {
    bl_algebra *algebra = planner->algebra;
    int64_t kc = choose_kc(planner, problem);
    /* One tile reads each weight once, so it may as well read a few rows of them from end to end. */
    if (reads_in_place(problem) && !has_compact_rows(problem) && is_beyond_l2(planner, problem) &&
        problem->segment == 0)
        kc = KC_STEP;
    gemm->kc = bl_plan_number(planner, kc);
    bl_plan_panels(planner, problem, gemm, bl_round_up(kc, KC_STEP));
    gemm->has_k_offsets = !problem->is_a_dense;
    if (gemm->has_k_offsets)
        gemm->k_offsets = bl_plan_scratch(planner, bl_scaled(algebra, problem->k, sizeof(int64_t)));

    bl_microkernel tiles = bl_plain_tiles(planner->schedule->target, problem);
    if (is_one_tile(problem))
        tiles.fewest_rows = tiles.most_rows = (int32_t)problem->m->value;
    while (is_one_tile(problem) && tiles.chains < tiles.steps &&
           2 * tiles.chains * tiles.most_rows * problem->vectors <= SUMS_IN_FLIGHT)
        tiles.chains *= 2;
    int64_t taps = problem->taps > 0 ? problem->taps : 1;
    tiles.has_tail =
        problem->may_stop_early || !divides(planner, tiles.steps * taps, segment_of(planner, problem));
    tiles.has_k_offsets = gemm->has_k_offsets;
    tiles.has_taps = taps > 1;
    tiles.skips_padding = problem->skips_padding;
    tiles.has_dense_panel = !reads_in_place(problem) || bl_size_is(k_stride_of(problem), problem->nr);
    tiles.packs = gemm->tiles_pack = gemm->panel_source == BL_PANELS_PACKED &&
                                     bl_size_is(n_stride_of(problem), 1) &&
                                     step_bytes(problem) == lane_bytes(problem) && !tiles.has_taps &&
                                     !is_one_tile(problem) && is_beyond_l2(planner, problem);
    if (problem->streamed_a_stride != NULL)
        tiles.prefetches = plan_prefetch_of_a(planner, problem, gemm, kc, kc / tiles.steps);
    else if (gemm->panel_source != BL_PANELS_KEPT && !problem->is_rare)
        tiles.prefetches = bl_plan_prefetch(planner, problem, (bl_prefetch_plan){kc, 1, 1, kc / tiles.steps},
                                            &gemm->prefetch_offsets, &gemm->prefetch_lines);
    gemm->tiles = bl_plan_format_microkernel(planner, problem, BL_MICROKERNEL_TILES, tiles);
    if (problem->segment > 0) {
        gemm->segment = bl_plan_number(planner, problem->segment);
        gemm->taps = bl_plan_number(planner, taps);
    }
}

/* The vectors in a trip along K, which stays within a group. Zero if even one vector would span groups. */
static int choose_dot_steps(bl_planner *planner, const bl_gemm_problem *problem) {
    int64_t lanes = lanes_of(planner, problem);
    int steps = MOST_DOT_STEPS;
    const bl_size *group = problem->dequantizing != NULL ? group_size_of(planner, problem) : problem->k;
    while (steps > 0 && group != problem->k && !divides(planner, steps * lanes, group))
        steps /= 2;
    return steps;
}

static bool has_dense_zero_points(const bl_gemm_problem *problem) {
    enum { INDEX = BL_FIRST_GROUP_TABLE + BL_ZERO_POINT_TABLE };
    const bl_stage *stage = problem->dequantizing;
    if (stage == NULL || stage->operand_count <= INDEX)
        return false;
    const bl_size *groups = stage->node->operands[INDEX]->shape.sizes[0];
    const bl_buffer_view *table = &stage->operands[INDEX];
    return bl_dtype_is_byte(table->buffer->dtype) && table->access.strides[1] == groups &&
           (bl_size_is(groups, 1) || bl_size_is(table->access.strides[0], 1));
}

/* It loads scales and zero points as vectors, once for all the rows that it adds at a time. */
static bool axpy_can_dequantize(bl_planner *planner, const bl_gemm_problem *problem) {
    const bl_stage *stage = problem->dequantizing;
    bool can = divides(planner, BL_AXPY_STEPS, group_size_of(planner, problem));
    for (int index = BL_FIRST_GROUP_TABLE; index < stage->operand_count; index++)
        can &= bl_size_is(stage->operands[index].access.strides[1], 1);
    return can;
}

/* Whether each thread finds its share of B in L2, from the loop's last trip. Prefetching then only takes
 * load slots. */
static bool stays_in_l2(const bl_planner *planner, const bl_gemm_problem *problem) {
    const bl_schedule *schedule = planner->schedule;
    double bytes = (double)problem->k->hint * (double)problem->n->hint * step_bytes(problem);
    return problem->rereads_b &&
           4 * bytes <= 3 * (double)schedule->caches.level2_bytes * schedule->thread_count;
}

/* A few rows use each weight so little that all that matters is to read them in the order that they lie.
 * Panels that were packed ahead lie in the order of the tiles. */
static void plan_gemv(bl_planner *planner, const bl_gemm_problem *problem, bl_gemm *gemm, bl_range rows) {
    const bl_gemm_microkernels *available = problem->format->microkernels;
    if (!problem->may_use_gemv || problem->is_prepacked || problem->keeps_panels ||
        problem->tap_places != NULL || rows.low > BL_GEMV_ROWS)
        return;
    int lanes = lanes_of(planner, problem);
    bl_microkernel gemv = {.fewest_rows = (int32_t)bl_clamp(rows.low, 1, BL_GEMV_ROWS),
                           .most_rows = (int32_t)bl_clamp(rows.high, 1, BL_GEMV_ROWS),
                           .prefetches = is_beyond_l2(planner, problem)};
    if (is_b_transposed(problem) && available->dot != NULL) {
        gemv.steps = choose_dot_steps(planner, problem);
        if (gemv.steps == 0)
            return;
        gemv.prefetches &= !stays_in_l2(planner, problem);
        gemv.has_dense_zero_points = has_dense_zero_points(problem);
        gemv.has_one_trip_groups = problem->dequantizing != NULL &&
                                   bl_size_is(group_size_of(planner, problem), (int64_t)gemv.steps * lanes);
        gemv.has_tail = !divides(planner, (int64_t)gemv.steps * lanes, problem->k);
        gemm->is_b_transposed = true;
        gemm->gemv = bl_plan_format_microkernel(planner, problem, BL_MICROKERNEL_DOT, gemv);
    } else if (bl_size_is(n_stride_of(problem), 1) && available->axpy != NULL && gemv.prefetches &&
               problem->n->hint >= FEWEST_AXPY_COLUMNS && divides(planner, BL_AXPY_STEPS, problem->k) &&
               (problem->dequantizing == NULL || axpy_can_dequantize(planner, problem))) {
        gemv.has_tail = !divides(planner, lanes, problem->n);
        gemm->gemv = bl_plan_format_microkernel(planner, problem, BL_MICROKERNEL_AXPY, gemv);
    }
}

/* Few rows stream the weights in the order that they lie. Many rows reuse A instead. */
static int64_t choose_nc(const bl_planner *planner, const bl_gemm_problem *problem) {
    int64_t nc = planner->schedule->caches.level2_bytes / 4 / (problem->mc * lane_bytes(problem));
    bool has_few_rows = problem->mc <= FEW_ROWS + problem->mr;
    int64_t most = has_few_rows ? FEW_ROWS_NC : MANY_ROWS_NC;
    /* Very few rows wait for memory, which serves long runs of B's rows best. */
    bool streams =
        is_b_transposed(problem) || (has_few_rows && (problem->is_prepacked || problem->mc > FEW_ROWS / 2));
    if (streams && !bl_panels_fit_l2(planner, problem) && nc > most)
        nc = most;
    return bl_clamp(nc / problem->nr, 1, AXPY_NC) * problem->nr;
}

const bl_size *bl_plan_gemm(bl_planner *planner, const bl_gemm_problem *problem, bl_gemm *gemm) {
    bl_algebra *algebra = planner->algebra;
    bl_range rows = bl_block_row_range(planner, problem);
    if (problem->segment == 0)
        gemm->row_offsets =
            bl_plan_scratch(planner, bl_number(algebra, problem->mc * (int64_t)sizeof(int64_t)));
    plan_gemv(planner, problem, gemm, rows);
    int64_t gemv_nc = gemm->is_b_transposed ? DOT_NC : AXPY_NC;
    if (gemm->gemv.is_argument && rows.high <= BL_GEMV_ROWS) {
        plan_b(planner, problem, gemm, GEMV_NR);
        return bl_number(algebra, gemv_nc);
    }
    plan_tiles(planner, problem, gemm);
    int64_t nc = choose_nc(planner, problem);
    if (!gemm->gemv.is_argument || problem->ragged != NULL)
        return bl_number(algebra, nc);
    /* One if M is small enough, and else zero. */
    const bl_size *spare =
        bl_plus(algebra, bl_scaled(algebra, bl_at_most(algebra, problem->m, BL_GEMV_ROWS + 1), -1),
                bl_number(algebra, BL_GEMV_ROWS + 1));
    const bl_size *is_gemv = bl_at_most(algebra, spare, 1);
    gemm->is_gemv = bl_plan_size(planner, is_gemv);
    return bl_plus(algebra, bl_number(algebra, nc),
                   bl_scaled(algebra, is_gemv, bl_round_up(gemv_nc, problem->nr) - nc));
}

void bl_plan_c(bl_planner *planner, const bl_gemm_problem *problem, bl_gemm *gemm, const bl_size *rows,
               const bl_size *columns) {
    bl_algebra *algebra = planner->algebra;
    const bl_size *stride =
        bl_scaled(algebra, bl_blocks_of(algebra, columns, gemm->nr), (int64_t)gemm->nr * lane_bytes(problem));
    /* Rows a power of two apart would all fall in the same few sets of the cache. */
    if (!bl_size_is_constant(stride) || stride->value % BL_CONFLICTING_BYTES == 0)
        stride = bl_plus(algebra, stride, bl_number(algebra, BL_LINE_BYTES));
    gemm->c_stride = bl_plan_size(planner, stride);
    gemm->c = bl_plan_scratch(planner, bl_times(algebra, stride, rows));
}
