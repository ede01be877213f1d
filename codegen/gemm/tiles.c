/* The GEMM microkernel. A register tile is MR rows of A times one panel of B, summed as outer products. */
#include "codegen/gemm/matrix_steps.h"
#include "codegen/gemm/microkernels.h"

enum { MOST_CHAINS = 4, MOST_SHORT_ROWS = 4, MOST_RARE_ROWS = 2 };

typedef struct tile {
    bl_emitter *emitter;
    const bl_kernel *kernel;
    const LLVMValueRef *arguments; /* By BL_TILES_PARAMETERS. */
    int rows;
    LLVMValueRef first_row;
    LLVMValueRef starts[BL_MOST_MR];
    LLVMValueRef panel_stride;
    /* Variables. */
    LLVMValueRef sums[MOST_CHAINS][BL_MOST_MR][BL_MOST_NR_VECTORS];
    LLVMValueRef panel, prefetch_offsets;
    LLVMValueRef unpacked; /* NULL unless the tile packs. */
} tile;

static void add_to(const bl_emitter *emitter, LLVMValueRef sum, LLVMValueRef term) {
    bl_set(emitter, sum, bl_add_sums(emitter, bl_get(emitter, sum), term));
}

/* Each block of K is summed from zero and then added, which keeps long sums exact. */
static void store_tile(const tile *state) {
    bl_emitter *emitter = state->emitter;
    const bl_microkernel *microkernel = &state->kernel->microkernel;
    bl_dtype dtype = state->kernel->dtype;
    bl_lanes lanes = bl_whole_vector(emitter, dtype);
    LLVMValueRef stride = state->arguments[BL_TILES_C_STRIDE];
    LLVMValueRef starts[BL_MOST_MR] = {
        bl_step_by(emitter, state->arguments[BL_TILES_C], state->first_row, stride)};
    for (int row = 1; row < state->rows; row++)
        starts[row] = bl_advance(emitter, starts[row - 1], stride);
    for (int chain = 1; chain < microkernel->chains; chain++)
        for (int row = 0; row < state->rows; row++)
            for (int vector = 0; vector < microkernel->vectors; vector++)
                add_to(emitter, state->sums[0][row][vector],
                       bl_get(emitter, state->sums[chain][row][vector]));
    LLVMBasicBlockRef pending =
        bl_if(emitter, LLVMBuildIsNotNull(emitter->builder, state->arguments[BL_TILES_ACCUMULATES], ""));
    for (int row = 0; row < state->rows; row++)
        for (int vector = 0; vector < microkernel->vectors; vector++)
            add_to(emitter, state->sums[0][row][vector],
                   bl_load(emitter, dtype, bl_vector_at(emitter, starts[row], vector), lanes));
    bl_end_if(emitter, pending);
    for (int row = 0; row < state->rows; row++)
        for (int vector = 0; vector < microkernel->vectors; vector++)
            bl_store(emitter, dtype, bl_vector_at(emitter, starts[row], vector),
                     bl_get(emitter, state->sums[0][row][vector]), lanes);
}

/* Takes the `count` steps along K from `first` on. */
static void take_steps(const tile *state, LLVMValueRef first, int count) {
    bl_emitter *emitter = state->emitter;
    const bl_microkernel *microkernel = &state->kernel->microkernel;
    const bl_gemm_format *format = bl_format_of(emitter, state->kernel);
    bl_dtype dtype = state->kernel->dtype;
    bl_lanes lanes = bl_whole_vector(emitter, dtype);
    LLVMValueRef panel = bl_get(emitter, state->panel), b[BL_MOST_NR_VECTORS];
    for (int step = 0; step < count; step++) {
        LLVMValueRef source = state->unpacked != NULL ? bl_get(emitter, state->unpacked) : panel;
        for (int vector = 0; vector < microkernel->vectors; vector++)
            b[vector] = bl_load(emitter, dtype, bl_vector_at(emitter, source, vector), lanes);
        if (state->unpacked != NULL) {
            for (int vector = 0; vector < microkernel->vectors; vector++)
                bl_store(emitter, dtype, bl_vector_at(emitter, panel, vector), b[vector], lanes);
            bl_set(emitter, state->unpacked,
                   bl_advance(emitter, source, state->arguments[BL_TILES_PANEL_STRIDE]));
        }
        panel = bl_advance(emitter, panel, state->panel_stride);
        LLVMValueRef index = bl_int_add(emitter, first, bl_int(emitter, step));
        LLVMValueRef offset =
            microkernel->has_k_offsets
                ? bl_load_word(emitter, state->arguments[BL_TILES_K_OFFSETS], index)
                : bl_int_multiply(emitter, index, bl_int(emitter, bl_dtype_table[dtype].bytes));
        for (int row = 0; row < state->rows; row++) {
            LLVMValueRef address = bl_advance(emitter, state->starts[row], offset);
            LLVMValueRef a =
                bl_splat(emitter, bl_load(emitter, dtype, address, (bl_lanes){1, NULL}), lanes.count);
            for (int vector = 0; vector < microkernel->vectors; vector++) {
                LLVMValueRef sum = state->sums[step % microkernel->chains][row][vector];
                bl_set(emitter, sum, format->multiply_add(emitter, a, b[vector], bl_get(emitter, sum)));
            }
        }
    }
    bl_set(emitter, state->panel, panel);
}

/* Each row's next vector of steps. An odd row is there twice. */
static void load_steps_of_a(const tile *state, LLVMValueRef first, LLVMValueRef *a) {
    bl_emitter *emitter = state->emitter;
    bl_dtype dtype = state->kernel->dtype;
    for (int row = 0; row < state->rows; row++)
        a[row] = bl_load(emitter, dtype, bl_element(emitter, dtype, state->starts[row], first),
                         bl_whole_vector(emitter, dtype));
    if (state->rows % 2 == 1)
        a[state->rows] = a[state->rows - 1];
}

/* One load of A serves as many steps as it has lanes. Each vector of B is used up before the next is loaded,
 * which leaves registers for those of A. */
static void take_vector_of_steps(const tile *state, LLVMValueRef first) {
    bl_emitter *emitter = state->emitter;
    const bl_microkernel *microkernel = &state->kernel->microkernel;
    const bl_gemm_format *format = bl_format_of(emitter, state->kernel);
    bl_lanes lanes = bl_whole_vector(emitter, state->kernel->dtype);
    int height = format->multiply_matrices != NULL ? 2 : 1;
    LLVMValueRef panel = bl_get(emitter, state->panel), a[BL_MOST_MR + 1];
    load_steps_of_a(state, first, a);
    for (int row = 0; height == 2 && row < state->rows; row += 2)
        bl_exchange_halves(emitter, a + row);
    for (int step = 0; step < lanes.count; step++, panel = bl_advance(emitter, panel, state->panel_stride)) {
        for (int vector = 0; vector < microkernel->vectors; vector++) {
            LLVMValueRef b =
                bl_load(emitter, state->kernel->dtype, bl_vector_at(emitter, panel, vector), lanes);
            for (int row = 0; row < state->rows; row += height) {
                LLVMValueRef sum =
                    state->sums[step / height % microkernel->chains][row + step % height][vector];
                LLVMValueRef old = bl_get(emitter, sum);
                bl_set(emitter, sum,
                       height == 2
                           ? format->multiply_matrices(emitter, a[row + step / 2], b, old)
                           : format->multiply_add(
                                 emitter, bl_extract_lanes(emitter, a[row], NULL, step, 0, lanes.count), b,
                                 old));
            }
        }
    }
    bl_set(emitter, state->panel, panel);
}

static void take_trip(const tile *state, LLVMValueRef first) {
    bl_emitter *emitter = state->emitter;
    const bl_microkernel *microkernel = &state->kernel->microkernel;
    if (!emitter->module->target->multiplies_by_lane || microkernel->has_k_offsets ||
        state->unpacked != NULL) {
        take_steps(state, first, microkernel->steps);
        return;
    }
    int lanes = bl_whole_vector(emitter, state->kernel->dtype).count;
    for (int step = 0; step < microkernel->steps; step += lanes)
        take_vector_of_steps(state, bl_int_add(emitter, first, bl_int(emitter, step)));
}

static void turn_blocks_into_rows(const tile *state) {
    const bl_microkernel *microkernel = &state->kernel->microkernel;
    for (int chain = 0; chain < microkernel->chains; chain++)
        for (int row = 0; row < state->rows; row += 2)
            for (int vector = 0; vector < microkernel->vectors; vector++)
                bl_exchange_halves_of(state->emitter, state->sums[chain][row][vector],
                                      state->sums[chain][row + 1][vector]);
}

static void prefetch_lines(const tile *state) {
    bl_emitter *emitter = state->emitter;
    int count = state->kernel->microkernel.prefetches;
    if (count == 0)
        return;
    LLVMValueRef offsets = bl_get(emitter, state->prefetch_offsets);
    for (int line = 0; line < count; line++)
        bl_prefetch(emitter, bl_advance(emitter, state->arguments[BL_TILES_NEXT_PANEL],
                                        bl_load_word(emitter, offsets, bl_int(emitter, line))));
    bl_set(emitter, state->prefetch_offsets, bl_element(emitter, BL_INT64, offsets, bl_int(emitter, count)));
}

/* An i1: whether each row's offset is that of the zeros, with which a tap's offsets end. */
static LLVMValueRef reads_only_padding(const tile *state, LLVMValueRef row_offsets) {
    bl_emitter *emitter = state->emitter;
    LLVMValueRef zeros = bl_load_word(emitter, row_offsets, state->arguments[BL_TILES_M]);
    LLVMValueRef differences = bl_int(emitter, 0);
    row_offsets = bl_element(emitter, BL_INT64, row_offsets, state->first_row);
    for (int row = 0; row < state->rows; row++)
        differences =
            LLVMBuildOr(emitter->builder, differences,
                        bl_int_subtract(emitter, bl_load_nth_word(emitter, row_offsets, row), zeros), "");
    return LLVMBuildIsNull(emitter->builder, differences, "");
}

static void sum_along_k(tile *state, LLVMValueRef row_offsets, LLVMValueRef panel) {
    bl_emitter *emitter = state->emitter;
    const bl_microkernel *microkernel = &state->kernel->microkernel;
    state->panel = bl_variable(emitter, panel);
    LLVMValueRef k = state->arguments[BL_TILES_K];
    if (microkernel->skips_padding && state->unpacked == NULL)
        k = bl_select(emitter, reads_only_padding(state, row_offsets), bl_int(emitter, 0), k);
    row_offsets = bl_element(emitter, BL_INT64, row_offsets, state->first_row);
    for (int row = 0; row < state->rows; row++)
        state->starts[row] = bl_advance(emitter, state->arguments[BL_TILES_A],
                                        bl_load_word(emitter, row_offsets, bl_int(emitter, row)));
    bool takes_matrices = bl_format_of(emitter, state->kernel)->multiply_matrices != NULL;
    /* Calls with so few rows are too rare to repay the time that compiling a longer loop takes. */
    bool is_rare = state->rows <= MOST_RARE_ROWS && microkernel->most_rows == 0 &&
                   microkernel->prefetches == 0 && !takes_matrices;
    LLVMValueRef unrolled = bl_int(emitter, 0);
    if (!is_rare) {
        unrolled = LLVMBuildAnd(emitter->builder, k, bl_int(emitter, -microkernel->steps), "");
        bl_loop trips = bl_loop_begin(emitter, bl_int(emitter, 0), unrolled);
        prefetch_lines(state);
        take_trip(state, trips.index);
        bl_loop_end(emitter, &trips, bl_int(emitter, microkernel->steps));
    }
    if (is_rare || (microkernel->has_tail && !takes_matrices)) {
        bl_loop rest = bl_loop_begin(emitter, unrolled, k);
        take_steps(state, rest.index, 1);
        bl_loop_end(emitter, &rest, bl_int(emitter, 1));
    }
}

static void sum_tile(tile *state, LLVMValueRef panel) {
    bl_emitter *emitter = state->emitter;
    const bl_microkernel *microkernel = &state->kernel->microkernel;
    bl_dtype dtype = state->kernel->dtype;
    bool takes_matrices = bl_format_of(emitter, state->kernel)->multiply_matrices != NULL;
    LLVMValueRef zero = LLVMConstNull(bl_type(emitter, dtype, bl_whole_vector(emitter, dtype).count));
    for (int chain = 0; chain < microkernel->chains; chain++)
        for (int row = 0; row < state->rows + (takes_matrices && state->rows % 2 == 1); row++)
            for (int vector = 0; vector < microkernel->vectors; vector++)
                state->sums[chain][row][vector] = bl_variable(emitter, zero);
    LLVMValueRef row_offsets = state->arguments[BL_TILES_ROW_OFFSETS];
    LLVMValueRef stride =
        microkernel->has_dense_panel
            ? bl_int(emitter, (int64_t)microkernel->vectors * emitter->module->target->vector_bytes)
            : state->arguments[BL_TILES_PANEL_STRIDE];
    state->panel_stride = stride;
    if (!microkernel->has_taps) {
        sum_along_k(state, row_offsets, panel);
        if (takes_matrices)
            turn_blocks_into_rows(state);
        return;
    }
    bl_loop taps = bl_loop_enter(emitter, bl_int(emitter, 0), state->arguments[BL_TILES_TAPS]);
    state->panel_stride = bl_int_multiply(emitter, stride, taps.end);
    sum_along_k(state, bl_step_by(emitter, row_offsets, taps.index, state->arguments[BL_TILES_TAP_STRIDE]),
                bl_step_by(emitter, panel, taps.index, stride));
    bl_loop_end(emitter, &taps, bl_int(emitter, 1));
}

void bl_emit_one_tile(bl_emitter *emitter, const bl_kernel *kernel, LLVMValueRef *arguments,
                      bl_register_tile *result) {
    tile state = {.emitter = emitter,
                  .kernel = kernel,
                  .arguments = arguments,
                  .rows = kernel->microkernel.mr,
                  .first_row = result->first_row};
    sum_tile(&state, result->panel);
    memcpy((void *)result->sums, (void *)state.sums[0], sizeof result->sums);
}

static void emit_tile(bl_emitter *emitter, const bl_kernel *kernel, int rows, LLVMValueRef first_row,
                      LLVMValueRef first_line, bool packs) {
    LLVMValueRef arguments[BL_MOST_PARAMETERS];
    bl_take_parameters(emitter, arguments);
    tile state = {
        .emitter = emitter, .kernel = kernel, .arguments = arguments, .rows = rows, .first_row = first_row};
    state.prefetch_offsets =
        bl_variable(emitter, bl_element(emitter, BL_INT64, arguments[BL_TILES_PREFETCH_OFFSETS], first_line));
    if (packs)
        state.unpacked = bl_variable(emitter, arguments[BL_TILES_UNPACKED]);
    LLVMValueRef stride = arguments[BL_TILES_RESULT_STRIDE];
    if (kernel->microkernel.most_rows == 0)
        bl_prefetch_tile(emitter, kernel, bl_step_by(emitter, arguments[BL_TILES_RESULTS], first_row, stride),
                         stride, rows);
    sum_tile(&state, arguments[BL_TILES_PANEL]);
    store_tile(&state);
}

/* A tile of one or two rows has too few sums in flight, so the last two tiles share what remains. To spare
 * code, only a few heights below MR exist. */
static int choose_height(int remaining, int mr) {
    if (remaining == mr || remaining >= mr + 3)
        return mr;
    return remaining <= MOST_SHORT_ROWS ? remaining : (remaining + 1) / 2;
}

static void emit_any_rows(bl_emitter *emitter, const bl_kernel *kernel) {
    int mr = kernel->microkernel.mr;
    LLVMValueRef zero = bl_int(emitter, 0), height = bl_variable(emitter, zero);
    if (kernel->microkernel.packs) {
        LLVMBasicBlockRef pending = bl_if(
            emitter, LLVMBuildIsNotNull(emitter->builder, bl_parameter(emitter, BL_TILES_UNPACKED), ""));
        emit_tile(emitter, kernel, mr, zero, zero, true);
        bl_set(emitter, height, bl_int(emitter, mr));
        bl_end_if(emitter, pending);
    }
    bl_loop rows = bl_loop_begin(emitter, bl_get(emitter, height), bl_parameter(emitter, BL_TILES_M));
    /* Each tile starts at its share of the lines, so that memory is asked at an even pace. */
    LLVMValueRef first_line = bl_int_divide(
        emitter, bl_int_multiply(emitter, rows.index, bl_parameter(emitter, BL_TILES_PREFETCH_LINES)),
        rows.end);
    LLVMBasicBlockRef blocks[BL_MOST_MR + 1] = {NULL};
    blocks[mr] = bl_new_block(emitter);
    LLVMValueRef choice =
        LLVMBuildSwitch(emitter->builder, bl_int_subtract(emitter, rows.end, rows.index), blocks[mr], mr + 2);
    for (int remaining = 1; remaining <= mr + 2; remaining++) {
        LLVMBasicBlockRef *block = &blocks[choose_height(remaining, mr)];
        if (*block == NULL)
            *block = bl_new_block(emitter);
        LLVMAddCase(choice, bl_int(emitter, remaining), *block);
    }
    LLVMBasicBlockRef done = bl_new_block(emitter);
    for (int count = 1; count <= mr; count++) {
        if (blocks[count] == NULL)
            continue;
        LLVMPositionBuilderAtEnd(emitter->builder, blocks[count]);
        emit_tile(emitter, kernel, count, rows.index, first_line, false);
        bl_set(emitter, height, bl_int(emitter, count));
        LLVMBuildBr(emitter->builder, done);
    }
    LLVMPositionBuilderAtEnd(emitter->builder, done);
    bl_loop_end(emitter, &rows, bl_get(emitter, height));
}

void bl_emit_tiles(bl_emitter *emitter, const bl_kernel *kernel) {
    if (kernel->microkernel.most_rows == 0)
        emit_any_rows(emitter, kernel);
    else
        emit_tile(emitter, kernel, kernel->microkernel.most_rows, bl_int(emitter, 0), bl_int(emitter, 0),
                  false);
}
