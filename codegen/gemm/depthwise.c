/* Depthwise convolution, over an image whose channels lie last. It is cut into tasks as a GEMM is: pixels are
 * rows, filters are columns, and the taps are K. But each column of B meets only its own column of A.
 *
 * Small groups work the same way, with several in a vector. With 2 channels and 2 filters in each, the
 * columns 0 1 2 3 meet first the channels 0 0 2 2 of a pixel, and then 1 1 3 3. */
#include "codegen/gemm/emit.h"

/* The first channel of this column's group. */
static LLVMValueRef channel_of(const bl_emitter *emitter, const bl_microkernel *microkernel,
                               LLVMValueRef column) {
    return bl_int_multiply(emitter,
                           bl_int_divide(emitter, column, bl_int(emitter, microkernel->group_filters)),
                           bl_int(emitter, microkernel->group_channels));
}

/* For each column of this vector of a panel, its group's channel number `channel`. `pixel` is at the panel's
 * first group, and has `remaining` channels from there on, or enough if that is NULL. */
static LLVMValueRef load_channels(bl_emitter *emitter, const bl_kernel *kernel, LLVMValueRef pixel,
                                  int vector, int channel, LLVMValueRef remaining) {
    const bl_microkernel *microkernel = &kernel->microkernel;
    int lanes = bl_whole_vector(emitter, kernel->dtype).count, picks[BL_MOST_LANES];
    int groups = lanes / microkernel->group_filters;
    LLVMValueRef first = channel_of(emitter, microkernel, bl_int(emitter, (int64_t)vector * lanes));
    if (groups <= 1) {
        LLVMValueRef index = bl_int_add(emitter, first, bl_int(emitter, channel));
        if (remaining != NULL)
            index = bl_int_minimum(emitter, index, bl_int_subtract(emitter, remaining, bl_int(emitter, 1)));
        return bl_splat(emitter,
                        bl_load(emitter, kernel->dtype, bl_element(emitter, kernel->dtype, pixel, index),
                                (bl_lanes){1, NULL}),
                        lanes);
    }
    bl_lanes span = {groups * microkernel->group_channels, NULL};
    if (remaining != NULL)
        span = bl_first_lanes(emitter, span.count, bl_int_subtract(emitter, remaining, first));
    for (int lane = 0; lane < lanes; lane++)
        picks[lane] = lane / microkernel->group_filters * microkernel->group_channels + channel;
    return bl_shuffle(emitter,
                      bl_load(emitter, kernel->dtype, bl_element(emitter, kernel->dtype, pixel, first), span),
                      NULL, picks, lanes);
}

typedef struct tile_sums {
    bl_emitter *emitter;
    const bl_kernel *kernel;
    LLVMValueRef *arguments;
    bl_register_tile *tile;
    LLVMValueRef image, table; /* At the tile's first channel, and at its first row. */
    LLVMValueRef remaining;    /* The channels that are there, or NULL if all the panel's are. */
} tile_sums;

static LLVMValueRef table_row(const tile_sums *state, LLVMValueRef row) {
    return bl_step_by(state->emitter, state->table, row, state->arguments[BL_DEPTHWISE_TAP_STRIDE]);
}

static LLVMValueRef pixel_at(const tile_sums *state, LLVMValueRef tap, int row) {
    bl_emitter *emitter = state->emitter;
    return bl_advance(emitter, state->image, bl_load_nth_word(emitter, table_row(state, tap), row));
}

static LLVMValueRef panel_row(const tile_sums *state, LLVMValueRef panel, LLVMValueRef row) {
    bl_emitter *emitter = state->emitter;
    int64_t row_bytes = (int64_t)state->kernel->microkernel.vectors * emitter->module->target->vector_bytes;
    return bl_step_by(emitter, panel, row, bl_int(emitter, row_bytes));
}

static LLVMValueRef load_weights(const tile_sums *state, LLVMValueRef row, int vector) {
    bl_emitter *emitter = state->emitter;
    return bl_load(emitter, state->kernel->dtype, bl_vector_at(emitter, row, vector),
                   bl_whole_vector(emitter, state->kernel->dtype));
}

static void add_product(const tile_sums *state, int row, int vector, LLVMValueRef values,
                        LLVMValueRef weights) {
    bl_emitter *emitter = state->emitter;
    LLVMValueRef sum = state->tile->sums[row][vector];
    bl_set(
        emitter, sum,
        bl_format_of(emitter, state->kernel)->multiply_add(emitter, values, weights, bl_get(emitter, sum)));
}

static void sum_tap_by_tap(const tile_sums *state) {
    bl_emitter *emitter = state->emitter;
    const bl_microkernel *microkernel = &state->kernel->microkernel;
    LLVMValueRef weights[BL_MOST_NR_VECTORS], pixels[BL_MOST_MR];
    bl_loop taps = bl_loop_enter(emitter, bl_int(emitter, 0), state->arguments[BL_DEPTHWISE_TAPS]);
    for (int row = 0; row < microkernel->mr; row++)
        pixels[row] = pixel_at(state, taps.index, row);
    bool has_taps_first = microkernel->has_taps_first;
    LLVMValueRef step = bl_int_multiply(emitter, taps.index,
                                        bl_int(emitter, has_taps_first ? microkernel->group_channels : 1));
    for (int channel = 0; channel < microkernel->group_channels; channel++) {
        /* To load a pixel again costs less than to spill it. */
        if (channel > 0)
            LLVMBuildFence(emitter->builder, LLVMAtomicOrderingAcquireRelease, true, "");
        for (int vector = 0; vector < microkernel->vectors; vector++)
            weights[vector] = load_weights(state, panel_row(state, state->tile->panel, step), vector);
        for (int row = 0; row < microkernel->mr; row++)
            for (int vector = 0; vector < microkernel->vectors; vector++)
                add_product(
                    state, row, vector,
                    load_channels(emitter, state->kernel, pixels[row], vector, channel, state->remaining),
                    weights[vector]);
        step = bl_int_add(emitter, step, has_taps_first ? bl_int(emitter, 1) : taps.end);
    }
    bl_loop_end(emitter, &taps, bl_int(emitter, 1));
}

/* The same sums in the same order, for one vector of results that lie side by side. From one tap to the next,
 * each takes its neighbour's pixel, so only the last loads one. */
static void sum_by_sliding(tile_sums state, int vector) {
    bl_emitter *emitter = state.emitter;
    const bl_microkernel *microkernel = &state.kernel->microkernel;
    int mr = microkernel->mr, width = microkernel->window_width;
    /* The next panel's channels lie in too many places for the machine to foresee. */
    bool ends_line = (vector + 1) * emitter->module->target->vector_bytes % BL_LINE_BYTES == 0;
    LLVMValueRef next_table = bl_variable(emitter, state.table),
                 next_panel = bl_variable(emitter, state.tile->panel);
    bl_loop lines = bl_loop_enter(emitter, bl_int(emitter, 0), state.arguments[BL_DEPTHWISE_TAPS]);
    LLVMValueRef panel = bl_get(emitter, next_panel), pixels[BL_MOST_MR] = {NULL};
    state.table = bl_get(emitter, next_table);
    for (int tap = 0; tap < width; tap++) {
        LLVMValueRef weights = load_weights(&state, panel, vector);
        for (int row = 0; row < mr; row++) {
            if (tap > 0 && row < mr - 1) {
                pixels[row] = pixels[row + 1];
            } else {
                LLVMValueRef pixel = pixel_at(&state, bl_int(emitter, 0), row);
                pixels[row] = load_channels(emitter, state.kernel, pixel, vector, 0, NULL);
                if (ends_line)
                    bl_prefetch_for(emitter, bl_vector_at(emitter, pixel, vector + microkernel->vectors),
                                    BL_READ_NEXT);
            }
            add_product(&state, row, vector, pixels[row], weights);
        }
        state.table = table_row(&state, bl_int(emitter, 1));
        panel = panel_row(&state, panel, bl_int(emitter, 1));
    }
    bl_set(emitter, next_table, state.table);
    bl_set(emitter, next_panel, panel);
    bl_loop_end(emitter, &lines, bl_int(emitter, width));
}

/* An i1: whether the tile is whole, and does not pass the end of a row of the image. */
static LLVMValueRef lies_side_by_side(const tile_sums *state) {
    bl_emitter *emitter = state->emitter;
    const bl_microkernel *microkernel = &state->kernel->microkernel;
    int last = microkernel->mr - 1;
    LLVMValueRef corners = table_row(state, bl_int_add(emitter, state->arguments[BL_DEPTHWISE_TAPS],
                                                       bl_int(emitter, microkernel->spatial_rank - 1)));
    LLVMValueRef span = bl_int_subtract(emitter, bl_load_nth_word(emitter, corners, last),
                                        bl_load_nth_word(emitter, corners, 0));
    return LLVMBuildAnd(emitter->builder,
                        bl_int_less(emitter,
                                    bl_int_add(emitter, state->tile->first_row, bl_int(emitter, last)),
                                    state->arguments[BL_DEPTHWISE_M]),
                        bl_compare(emitter, span, LLVMIntEQ, bl_int(emitter, last)), "");
}

/* MR pixels by one panel, of whose channels `remaining` are there. NULL if all are. */
static void sum_tile(bl_emitter *emitter, const bl_kernel *kernel, LLVMValueRef *arguments,
                     bl_register_tile *tile, LLVMValueRef remaining) {
    const bl_microkernel *microkernel = &kernel->microkernel;
    LLVMTypeRef type = bl_type(emitter, kernel->dtype, bl_whole_vector(emitter, kernel->dtype).count);
    for (int row = 0; row < microkernel->mr; row++)
        for (int vector = 0; vector < microkernel->vectors; vector++)
            tile->sums[row][vector] = bl_variable(emitter, LLVMConstNull(type));
    LLVMValueRef column = bl_int_add(emitter, arguments[BL_DEPTHWISE_FIRST_COLUMN], tile->first_column);
    tile_sums state = {.emitter = emitter,
                       .kernel = kernel,
                       .arguments = arguments,
                       .tile = tile,
                       .image = bl_element(emitter, kernel->dtype, arguments[BL_DEPTHWISE_A],
                                           channel_of(emitter, microkernel, column)),
                       .table = bl_element(emitter, BL_INT64, arguments[BL_DEPTHWISE_TABLE], tile->first_row),
                       .remaining = remaining};
    if (microkernel->window_width == 0 || remaining != NULL) {
        sum_tap_by_tap(&state);
        return;
    }
    LLVMBasicBlockRef pending = bl_if(emitter, lies_side_by_side(&state));
    for (int vector = 0; vector < microkernel->vectors; vector++)
        sum_by_sliding(state, vector);
    pending = bl_else(emitter, pending);
    sum_tap_by_tap(&state);
    bl_end_if(emitter, pending);
}

static void sum_whole_tile(bl_emitter *emitter, const bl_kernel *kernel, LLVMValueRef *arguments,
                           bl_register_tile *tile) {
    sum_tile(emitter, kernel, arguments, tile, NULL);
}

static void emit_tile(bl_emitter *emitter, const bl_kernel *kernel, LLVMValueRef first_row,
                      LLVMValueRef first_column, LLVMValueRef panel, LLVMValueRef remaining) {
    LLVMValueRef arguments[BL_MOST_PARAMETERS];
    bl_take_parameters(emitter, arguments);
    bl_register_tile tile = {.first_row = first_row, .first_column = first_column, .panel = panel};
    sum_tile(emitter, kernel, arguments, &tile, remaining);
    LLVMValueRef stride = arguments[BL_DEPTHWISE_C_STRIDE];
    LLVMValueRef result =
        bl_step_by(emitter, bl_element(emitter, kernel->dtype, arguments[BL_DEPTHWISE_C], first_column),
                   first_row, stride);
    for (int row = 0; row < kernel->microkernel.mr; row++, result = bl_advance(emitter, result, stride))
        for (int vector = 0; vector < kernel->microkernel.vectors; vector++)
            bl_store(emitter, kernel->dtype, bl_vector_at(emitter, result, vector),
                     bl_get(emitter, tile.sums[row][vector]), bl_whole_vector(emitter, kernel->dtype));
}

void bl_emit_depthwise(bl_emitter *emitter, const bl_kernel *kernel) {
    LLVMValueRef zero = bl_int(emitter, 0);
    LLVMValueRef nr =
        bl_int(emitter, (int64_t)kernel->microkernel.vectors * bl_whole_vector(emitter, kernel->dtype).count);
    bl_loop rows = bl_loop_enter(emitter, zero, bl_parameter(emitter, BL_DEPTHWISE_M));
    LLVMValueRef cursor = bl_variable(emitter, bl_parameter(emitter, BL_DEPTHWISE_PANELS));
    bl_loop columns = bl_loop_enter(emitter, zero, bl_parameter(emitter, BL_DEPTHWISE_N));
    LLVMValueRef panel = bl_get(emitter, cursor);
    bl_set(emitter, cursor, bl_advance(emitter, panel, bl_parameter(emitter, BL_DEPTHWISE_PANEL_STRIDE)));
    LLVMBasicBlockRef pending = NULL;
    if (kernel->microkernel.has_tail) {
        LLVMValueRef remaining = bl_int_subtract(emitter, columns.end, columns.index);
        pending = bl_if(emitter, bl_int_less(emitter, remaining, nr));
        emit_tile(emitter, kernel, rows.index, columns.index, panel,
                  channel_of(emitter, &kernel->microkernel, remaining));
        pending = bl_else(emitter, pending);
    }
    emit_tile(emitter, kernel, rows.index, columns.index, panel, NULL);
    if (pending != NULL)
        bl_end_if(emitter, pending);
    bl_loop_end(emitter, &columns, nr);
    bl_loop_end(emitter, &rows, bl_int(emitter, kernel->microkernel.mr));
}

void bl_emit_depthwise_kernel(bl_emitter *emitter, const bl_kernel *kernel) {
    const bl_contraction *contraction = &kernel->contraction;
    const bl_gemm *gemm = &contraction->gemm;
    bl_gemm_trip trip = bl_begin_gemm_trips(emitter, contraction);
    LLVMBasicBlockRef pending = bl_if(emitter, trip.has_new_rows);
    bl_emit_row_offsets(emitter, contraction, &trip.rows);
    bl_end_if(emitter, pending);
    bool is_kept = gemm->panel_source == BL_PANELS_KEPT;

    LLVMValueRef panels = is_kept ? trip.operands.kept : trip.operands.b;
    LLVMValueRef arguments[BL_MOST_PARAMETERS] = {
        [BL_DEPTHWISE_A] = trip.operands.a,
        [BL_DEPTHWISE_TABLE] = bl_scratch_at(emitter, contraction->indirection.table),
        [BL_DEPTHWISE_TAP_STRIDE] = bl_kernel_integer(emitter, contraction->indirection.tap_stride),
        [BL_DEPTHWISE_TAPS] = bl_kernel_integer(emitter, contraction->taps),
        [BL_DEPTHWISE_M] = trip.operands.m,
        [BL_DEPTHWISE_FIRST_COLUMN] = trip.block.first_column,
        [BL_DEPTHWISE_N] = trip.operands.n,
        [BL_DEPTHWISE_PANELS] = panels,
        [BL_DEPTHWISE_PANEL_STRIDE] =
            bl_kernel_integer(emitter, is_kept ? gemm->kept_stride : gemm->panel_stride),
        [BL_DEPTHWISE_C] = trip.operands.c,
        [BL_DEPTHWISE_C_STRIDE] = trip.block.row_bytes,
    };
    if (bl_has_fused_tiles(kernel)) {
        trip.block.row_count =
            LLVMBuildURem(emitter->builder, trip.rows.count, bl_int(emitter, contraction->mr), "");
        bl_emit_fused_tiles(emitter, kernel, &trip, trip.block.row_count, sum_whole_tile, arguments);
        arguments[BL_DEPTHWISE_M] = trip.block.row_count;
    }
    pending = bl_if(emitter, LLVMBuildIsNotNull(emitter->builder, trip.block.row_count, ""));
    bl_call_microkernel(emitter, contraction->depthwise, &bl_depthwise_prototype, arguments);
    bl_emit_epilogue(emitter, kernel, &trip.block);
    bl_end_if(emitter, pending);
    bl_end_gemm_trips(emitter, &trip);
}
