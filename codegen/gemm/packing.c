/* Packing: copying B into panels. */
#include <limits.h>
#include <stdlib.h>

#include "codegen/gemm/matrix_steps.h"
#include "codegen/gemm/microkernels.h"
#include "codegen/loops/operations.h"

static LLVMValueRef panel_row(const bl_emitter *emitter, const bl_kernel *kernel, LLVMValueRef row) {
    int64_t bytes = (int64_t)kernel->microkernel.vectors * emitter->module->target->vector_bytes;
    return bl_step_by(emitter, bl_parameter(emitter, BL_PACK_PANEL), row, bl_int(emitter, bytes));
}

/* Columns past the last repeat it. */
static LLVMValueRef source_column(bl_emitter *emitter, const bl_kernel *kernel, LLVMValueRef column) {
    LLVMValueRef b = bl_parameter(emitter, BL_PACK_B), count = bl_parameter(emitter, BL_PACK_N);
    if (!kernel->microkernel.has_k_offsets)
        return bl_step_by_clamped(emitter, b, column, count, bl_parameter(emitter, BL_PACK_N_STRIDE));
    column = bl_int_minimum(emitter, column, bl_int_subtract(emitter, count, bl_int(emitter, 1)));
    return bl_advance(emitter, b, bl_load_word(emitter, bl_parameter(emitter, BL_PACK_N_OFFSETS), column));
}

static LLVMValueRef row_offset(bl_emitter *emitter, const bl_kernel *kernel, LLVMValueRef row) {
    return kernel->microkernel.has_k_offsets
               ? bl_load_word(emitter, bl_parameter(emitter, BL_PACK_K_OFFSETS), row)
               : bl_int_multiply(emitter, row, bl_parameter(emitter, BL_PACK_K_STRIDE));
}

/* Tiles prefetch only a B that is evenly spaced. */
static void prefetch_gathered_row(bl_emitter *emitter, const bl_kernel *kernel, LLVMValueRef first,
                                  LLVMValueRef row) {
    const bl_microkernel *microkernel = &kernel->microkernel;
    int bytes = microkernel->vectors * bl_whole_vector(emitter, kernel->dtype).count *
                bl_dtype_table[bl_format_of(emitter, kernel)->b].bytes;
    first = bl_advance(
        emitter, first,
        row_offset(emitter, kernel, bl_int_add(emitter, row, bl_int(emitter, BL_GATHERED_ROWS_AHEAD))));
    for (int passed = 0; passed < bytes; passed += BL_LINE_BYTES)
        bl_prefetch_for(emitter, bl_advance(emitter, first, bl_int(emitter, passed)), BL_READ_NEXT);
}

static void copy_rows(bl_emitter *emitter, const bl_kernel *kernel, bool is_partial) {
    bl_lanes whole = bl_whole_vector(emitter, kernel->dtype);
    bool is_gathered = kernel->microkernel.has_k_offsets;
    LLVMValueRef first =
        is_gathered ? source_column(emitter, kernel, bl_int(emitter, 0)) : bl_parameter(emitter, BL_PACK_B);
    bl_loop depth = bl_loop_begin(emitter, bl_int(emitter, 0), bl_parameter(emitter, BL_PACK_K));
    LLVMValueRef source = bl_advance(emitter, first, row_offset(emitter, kernel, depth.index));
    if (is_gathered)
        prefetch_gathered_row(emitter, kernel, first, depth.index);
    for (int vector = 0; vector < kernel->microkernel.vectors; vector++) {
        LLVMValueRef column = bl_int(emitter, (int64_t)vector * whole.count);
        bl_lanes lanes =
            is_partial ? bl_first_lanes(emitter, whole.count,
                                        bl_int_subtract(emitter, bl_parameter(emitter, BL_PACK_N), column))
                       : whole;
        LLVMValueRef loaded = bl_load_b(emitter, kernel, bl_b_step(emitter, kernel, source, column), lanes);
        bl_store(emitter, kernel->dtype,
                 bl_vector_at(emitter, panel_row(emitter, kernel, depth.index), vector), loaded, whole);
    }
    bl_loop_end(emitter, &depth, bl_int(emitter, 1));
}

static void pack_rows(bl_emitter *emitter, const bl_kernel *kernel) {
    int64_t width = (int64_t)kernel->microkernel.vectors * bl_whole_vector(emitter, kernel->dtype).count;
    LLVMBasicBlockRef pending =
        bl_if(emitter, bl_int_less(emitter, bl_parameter(emitter, BL_PACK_N), bl_int(emitter, width)));
    copy_rows(emitter, kernel, true);
    pending = bl_else(emitter, pending);
    copy_rows(emitter, kernel, false);
    bl_end_if(emitter, pending);
}

/* One step. A gathered pair of elements need not be neighbours. */
static LLVMValueRef load_step(bl_emitter *emitter, const bl_kernel *kernel, LLVMValueRef address) {
    const bl_gemm_format *format = bl_format_of(emitter, kernel);
    bl_lanes one = {1, NULL};
    if (format->kr == 1 || !kernel->microkernel.has_k_offsets)
        return bl_load_b(emitter, kernel, address, one);
    LLVMValueRef pair = bl_splat(emitter, bl_load(emitter, format->b, address, one), 2);
    address = bl_advance(emitter, address, bl_parameter(emitter, BL_PACK_ELEMENT_STRIDE));
    pair = LLVMBuildInsertElement(emitter->builder, pair, bl_load(emitter, format->b, address, one),
                                  bl_int(emitter, 1), "");
    return LLVMBuildBitCast(emitter->builder, pair, bl_type(emitter, kernel->dtype, 1), "");
}

/* A few columns at a time, since the lines of many could all fall in one set of the cache. */
static void pack_strided(bl_emitter *emitter, const bl_kernel *kernel) {
    enum { MOST_COLUMNS = 8 };
    int lanes = bl_whole_vector(emitter, kernel->dtype).count,
        count = lanes < MOST_COLUMNS ? lanes : MOST_COLUMNS;
    bl_loop columns = bl_loop_enter(emitter, bl_int(emitter, 0),
                                    bl_int(emitter, (int64_t)kernel->microkernel.vectors * lanes));
    LLVMValueRef sources[MOST_COLUMNS];
    for (int column = 0; column < count; column++)
        sources[column] =
            source_column(emitter, kernel, bl_int_add(emitter, columns.index, bl_int(emitter, column)));
    bl_loop depth = bl_loop_begin(emitter, bl_int(emitter, 0), bl_parameter(emitter, BL_PACK_K));
    LLVMValueRef offset = row_offset(emitter, kernel, depth.index);
    LLVMValueRef target =
        bl_element(emitter, kernel->dtype, panel_row(emitter, kernel, depth.index), columns.index);
    for (int column = 0; column < count; column++)
        bl_store(emitter, kernel->dtype, bl_element(emitter, kernel->dtype, target, bl_int(emitter, column)),
                 load_step(emitter, kernel, bl_advance(emitter, sources[column], offset)),
                 (bl_lanes){1, NULL});
    bl_loop_end(emitter, &depth, bl_int(emitter, 1));
    bl_loop_end(emitter, &columns, bl_int(emitter, count));
}

static void pack_transposed(bl_emitter *emitter, const bl_kernel *kernel) {
    bl_lanes whole = bl_whole_vector(emitter, kernel->dtype);
    bl_loop columns = bl_loop_enter(emitter, bl_int(emitter, 0),
                                    bl_int(emitter, (int64_t)kernel->microkernel.vectors * whole.count));
    LLVMValueRef sources[BL_MOST_LANES], vectors[BL_MOST_LANES];
    for (int lane = 0; lane < whole.count; lane++)
        sources[lane] =
            source_column(emitter, kernel, bl_int_add(emitter, columns.index, bl_int(emitter, lane)));
    for (bl_vector_loop sweep = bl_vector_loop_over(bl_int(emitter, 0), bl_parameter(emitter, BL_PACK_K),
                                                    whole.count, kernel->microkernel.has_tail);
         bl_vector_loop_next(emitter, &sweep);) {
        for (int lane = 0; lane < whole.count; lane++)
            vectors[lane] = bl_load_b(emitter, kernel, bl_b_step(emitter, kernel, sources[lane], sweep.index),
                                      sweep.lanes);
        bl_transpose_vectors(emitter, kernel->dtype, vectors, whole.count);
        for (int step = 0; bl_format_of(emitter, kernel)->multiply_matrices != NULL && step < whole.count;
             step += 2)
            bl_interleave_steps(emitter, vectors + step);
        LLVMValueRef target =
            bl_element(emitter, kernel->dtype, panel_row(emitter, kernel, sweep.index), columns.index);
        for (int lane = 0; lane < whole.count; lane++)
            bl_store(emitter, kernel->dtype,
                     bl_vector_at(emitter, target, lane * kernel->microkernel.vectors), vectors[lane], whole);
    }
    bl_loop_end(emitter, &columns, bl_int(emitter, whole.count));
}

/* Some neighbouring elements of one channel, or of the two that make a step. */
static LLVMValueRef load_window(bl_emitter *emitter, const bl_kernel *kernel, LLVMValueRef address,
                                LLVMValueRef mask) {
    const bl_gemm_format *format = bl_format_of(emitter, kernel);
    bl_lanes lanes = bl_whole_vector(emitter, kernel->dtype);
    LLVMValueRef first = bl_load_masked(emitter, format->b, address, mask);
    if (format->kr == 1)
        return bl_emit_cast(emitter, first, format->b, kernel->dtype);
    LLVMValueRef second =
        bl_load_masked(emitter, format->b,
                       bl_advance(emitter, address, bl_parameter(emitter, BL_PACK_ELEMENT_STRIDE)), mask);
    int picks[2 * BL_MOST_LANES] = {0};
    for (int lane = 0; lane < 2 * lanes.count; lane++)
        picks[lane] = lane / 2 + lane % 2 * lanes.count;
    return LLVMBuildBitCast(emitter->builder, bl_shuffle(emitter, first, second, picks, 2 * lanes.count),
                            bl_type(emitter, kernel->dtype, lanes.count), "");
}

/* The least offset of a tap from `from` on, or INT_MAX. */
static int next_tap_offset(const bl_tap_places *places, int from) {
    int least = INT_MAX;
    for (int tap = 0; tap < places->count; tap++)
        if (places->offsets[tap] >= from && places->offsets[tap] < least)
            least = places->offsets[tap];
    return least;
}

/* Turns the vector of elements from `first` on of each filter, and stores those that are taps. */
static void pack_taps(bl_emitter *emitter, const bl_kernel *kernel, const LLVMValueRef *sources, int first,
                      LLVMValueRef target) {
    const bl_tap_places *places = &kernel->microkernel.tap_places;
    bl_lanes whole = bl_whole_vector(emitter, kernel->dtype), lanes = whole;
    int count = whole.count;
    while (next_tap_offset(places, first + count - 1) == INT_MAX)
        lanes.active = bl_int(emitter, --count);
    LLVMValueRef vectors[BL_MOST_LANES];
    for (int lane = 0; lane < whole.count; lane++)
        vectors[lane] = load_window(
            emitter, kernel,
            bl_element(emitter, bl_format_of(emitter, kernel)->b, sources[lane], bl_int(emitter, first)),
            bl_lane_mask(emitter, lanes));
    bl_transpose_vectors(emitter, kernel->dtype, vectors, whole.count);
    for (int tap = 0; tap < places->count; tap++)
        if (places->offsets[tap] >= first && places->offsets[tap] < first + count)
            bl_store(emitter, kernel->dtype, bl_vector_at(emitter, target, tap * kernel->microkernel.vectors),
                     vectors[places->offsets[tap] - first], whole);
}

static void pack_windows(bl_emitter *emitter, const bl_kernel *kernel) {
    enum { CHANNELS_AHEAD = 2 };
    const bl_tap_places *places = &kernel->microkernel.tap_places;
    int lanes = bl_whole_vector(emitter, kernel->dtype).count;
    bl_loop depth = bl_loop_begin(emitter, bl_int(emitter, 0), bl_parameter(emitter, BL_PACK_K));
    bl_loop columns = bl_loop_enter(emitter, bl_int(emitter, 0),
                                    bl_int(emitter, (int64_t)kernel->microkernel.vectors * lanes));
    LLVMValueRef sources[BL_MOST_LANES];
    for (int lane = 0; lane < lanes; lane++)
        sources[lane] = bl_step_by(
            emitter,
            source_column(emitter, kernel, bl_int_add(emitter, columns.index, bl_int(emitter, lane))),
            depth.index, bl_parameter(emitter, BL_PACK_K_STRIDE));
    LLVMValueRef target =
        bl_element(emitter, kernel->dtype, panel_row(emitter, kernel, depth.index), columns.index);
    /* The channels may lie pages apart, where the machine does not prefetch. */
    LLVMValueRef ahead = bl_int_multiply(emitter, bl_parameter(emitter, BL_PACK_K_STRIDE),
                                         bl_int(emitter, (int64_t)CHANNELS_AHEAD * places->count));
    for (int lane = 0; lane < lanes; lane++)
        bl_prefetch_for(emitter, bl_advance(emitter, sources[lane], ahead), BL_READ_NEXT);
    for (int first = next_tap_offset(places, INT_MIN); first < INT_MAX;
         first = next_tap_offset(places, first + lanes))
        pack_taps(emitter, kernel, sources, first, target);
    bl_loop_end(emitter, &columns, bl_int(emitter, lanes));
    bl_loop_end(emitter, &depth, bl_int(emitter, places->count));
}

/* A long window is runs of evenly spaced taps, upwards or downwards. A trip turns a vector that starts or
 * ends at a tap. Past the end of a run it stores rows that the next trip overwrites. */
static void pack_runs(bl_emitter *emitter, const bl_kernel *kernel) {
    bl_lanes whole = bl_whole_vector(emitter, kernel->dtype);
    int step = kernel->microkernel.steps, gap = abs(step), most = (whole.count - 1) / gap + 1;
    int start = step < 0 ? whole.count - 1 : 0;
    LLVMValueRef zero = bl_int(emitter, 0), run = bl_parameter(emitter, BL_PACK_RUN);
    LLVMValueRef sources[BL_MOST_LANES], vectors[BL_MOST_LANES];
    bl_loop columns =
        bl_loop_enter(emitter, zero, bl_int(emitter, (int64_t)kernel->microkernel.vectors * whole.count));
    for (int lane = 0; lane < whole.count; lane++)
        sources[lane] = bl_element(
            emitter, bl_format_of(emitter, kernel)->b,
            source_column(emitter, kernel, bl_int_add(emitter, columns.index, bl_int(emitter, lane))),
            bl_int(emitter, -start));
    bl_loop depth = bl_loop_enter(emitter, zero, bl_parameter(emitter, BL_PACK_K));
    LLVMValueRef passed = LLVMBuildURem(
        emitter->builder, bl_int_add(emitter, bl_parameter(emitter, BL_PACK_FIRST_K), depth.index), run, "");
    LLVMValueRef count =
        bl_int_minimum(emitter, bl_int_subtract(emitter, run, passed), bl_int(emitter, most));
    LLVMValueRef span =
        bl_int_add(emitter, bl_int_multiply(emitter, count, bl_int(emitter, gap)), bl_int(emitter, 1 - gap));
    LLVMValueRef mask = bl_lane_mask(emitter, (bl_lanes){whole.count, span});
    if (step < 0)
        mask = bl_extract_lanes(emitter, mask, NULL, start, -1, whole.count);
    LLVMValueRef offset = row_offset(emitter, kernel, depth.index);
    for (int lane = 0; lane < whole.count; lane++)
        vectors[lane] = load_window(emitter, kernel, bl_advance(emitter, sources[lane], offset), mask);
    bl_transpose_vectors(emitter, kernel->dtype, vectors, whole.count);
    LLVMValueRef target =
        bl_element(emitter, kernel->dtype, panel_row(emitter, kernel, depth.index), columns.index);
    for (int tap = 0; tap < most; tap++)
        bl_store(emitter, kernel->dtype, bl_vector_at(emitter, target, tap * kernel->microkernel.vectors),
                 vectors[start + tap * step], whole);
    bl_loop_end(emitter, &depth, count);
    bl_loop_end(emitter, &columns, bl_int(emitter, whole.count));
}

void bl_emit_pack(bl_emitter *emitter, const bl_kernel *kernel) {
    if (kernel->microkernel.packing == BL_PACK_ROWS)
        pack_rows(emitter, kernel);
    else if (kernel->microkernel.packing == BL_PACK_TRANSPOSED)
        pack_transposed(emitter, kernel);
    else if (kernel->microkernel.packing == BL_PACK_WINDOWS)
        pack_windows(emitter, kernel);
    else if (kernel->microkernel.packing == BL_PACK_RUNS)
        pack_runs(emitter, kernel);
    else
        pack_strided(emitter, kernel);
}
