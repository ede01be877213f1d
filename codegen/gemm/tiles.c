/* The GEMM microkernel. A register tile is a few rows of the left operand, times one panel of the right. */
#include "codegen/gemm/microkernels.h"
#include "codegen/llvm/instruction_set.h"
#include "codegen/loops/operations.h"

enum { MOST_VECTORS = 4 };

/* Each block of the depth is summed from zero and then added, which keeps long sums exact. */
static void store_tile(bl_emitter *emitter, const bl_kernel *kernel, int rows, LLVMValueRef first_row,
                       LLVMValueRef sums[][MOST_VECTORS]) {
    bl_lanes lanes = bl_whole_vector(emitter, kernel->dtype);
    LLVMValueRef stride = bl_parameter(emitter, BL_TILES_RESULT_STRIDE);
    LLVMValueRef starts[BL_TILE_ROWS] = {
        bl_step_by(emitter, bl_parameter(emitter, BL_TILES_RESULT), first_row, stride)};
    for (int row = 1; row < rows; row++)
        starts[row] = bl_advance(emitter, starts[row - 1], stride);
    LLVMBasicBlockRef pending =
        bl_if(emitter, LLVMBuildIsNotNull(emitter->builder, bl_parameter(emitter, BL_TILES_ACCUMULATES), ""));
    for (int row = 0; row < rows; row++) {
        for (int vector = 0; vector < kernel->microkernel.vectors; vector++) {
            LLVMValueRef old =
                bl_load(emitter, kernel->dtype, bl_vector_at(emitter, starts[row], vector), lanes);
            bl_set(emitter, sums[row][vector],
                   LLVMBuildFAdd(emitter->builder, bl_get(emitter, sums[row][vector]), old, ""));
        }
    }
    bl_end_if(emitter, pending);
    for (int row = 0; row < rows; row++)
        for (int vector = 0; vector < kernel->microkernel.vectors; vector++)
            bl_store(emitter, kernel->dtype, bl_vector_at(emitter, starts[row], vector),
                     bl_get(emitter, sums[row][vector]), lanes);
}

static LLVMValueRef multiply_add(bl_emitter *emitter, const bl_kernel *kernel, LLVMValueRef left,
                                 LLVMValueRef right, LLVMValueRef sum) {
    if (!kernel->microkernel.is_paired)
        return bl_emit_multiply_add(emitter, left, right, sum);
    return emitter->module->target->instructions->emit_bfloat16_dot(emitter, left, right, sum);
}

typedef struct tile {
    int rows;
    LLVMValueRef starts[BL_TILE_ROWS];
    LLVMValueRef sums[BL_TILE_ROWS][MOST_VECTORS];
    LLVMValueRef panel; /* A variable. */
} tile;

/* Takes the `count` steps of the depth from `first` on. */
static void take_steps(bl_emitter *emitter, const bl_kernel *kernel, const tile *state, LLVMValueRef first,
                       int count) {
    const bl_microkernel *microkernel = &kernel->microkernel;
    bl_dtype dtype = kernel->dtype;
    bl_lanes lanes = bl_whole_vector(emitter, dtype);
    LLVMValueRef panel = bl_get(emitter, state->panel), right[MOST_VECTORS];
    for (int step = 0; step < count; step++) {
        for (int vector = 0; vector < microkernel->vectors; vector++)
            right[vector] = bl_load(emitter, dtype, bl_vector_at(emitter, panel, vector), lanes);
        panel = microkernel->has_dense_panel
                    ? bl_vector_at(emitter, panel, microkernel->vectors)
                    : bl_advance(emitter, panel, bl_parameter(emitter, BL_TILES_PANEL_STRIDE));
        LLVMValueRef index = bl_int_add(emitter, first, bl_int(emitter, step));
        LLVMValueRef offset =
            microkernel->has_dense_rows
                ? bl_int_multiply(emitter, index, bl_int(emitter, bl_dtype_table[dtype].bytes))
                : bl_load_word(emitter, bl_parameter(emitter, BL_TILES_DEPTH_OFFSETS), index);
        for (int row = 0; row < state->rows; row++) {
            LLVMValueRef address = bl_advance(emitter, state->starts[row], offset);
            LLVMValueRef left =
                bl_splat(emitter, bl_load(emitter, dtype, address, (bl_lanes){1, NULL}), lanes.count);
            for (int vector = 0; vector < microkernel->vectors; vector++) {
                LLVMValueRef sum = state->sums[row][vector];
                bl_set(emitter, sum,
                       multiply_add(emitter, kernel, left, right[vector], bl_get(emitter, sum)));
            }
        }
    }
    bl_set(emitter, state->panel, panel);
}

/* `lines` is a variable that points into the prefetch offsets. */
static void prefetch_lines(bl_emitter *emitter, LLVMValueRef lines, int count) {
    LLVMValueRef offsets = bl_get(emitter, lines);
    for (int line = 0; line < count; line++)
        bl_prefetch(emitter, bl_advance(emitter, bl_parameter(emitter, BL_TILES_UPCOMING),
                                        bl_load_word(emitter, offsets, bl_int(emitter, line))));
    bl_set(emitter, lines, bl_element(emitter, BL_INT64, offsets, bl_int(emitter, count)));
}

static void emit_tile(bl_emitter *emitter, const bl_kernel *kernel, int rows, LLVMValueRef first_row,
                      LLVMValueRef first_line) {
    const bl_microkernel *microkernel = &kernel->microkernel;
    LLVMValueRef zero =
        LLVMConstNull(bl_type(emitter, kernel->dtype, bl_whole_vector(emitter, kernel->dtype).count));
    tile state = {.rows = rows, .panel = bl_variable(emitter, bl_parameter(emitter, BL_TILES_PANEL))};
    LLVMValueRef row_offsets =
        bl_element(emitter, BL_INT64, bl_parameter(emitter, BL_TILES_ROW_OFFSETS), first_row);
    for (int row = 0; row < rows; row++) {
        state.starts[row] = bl_advance(emitter, bl_parameter(emitter, BL_TILES_LEFT),
                                       bl_load_word(emitter, row_offsets, bl_int(emitter, row)));
        for (int vector = 0; vector < microkernel->vectors; vector++)
            state.sums[row][vector] = bl_variable(emitter, zero);
    }
    LLVMValueRef lines = bl_variable(
        emitter, bl_element(emitter, BL_INT64, bl_parameter(emitter, BL_TILES_PREFETCH_OFFSETS), first_line));
    LLVMValueRef depth = bl_parameter(emitter, BL_TILES_DEPTH);
    LLVMValueRef unrolled = LLVMBuildAnd(emitter->builder, depth, bl_int(emitter, -microkernel->steps), "");
    bl_loop trips = bl_loop_begin(emitter, bl_int(emitter, 0), unrolled);
    prefetch_lines(emitter, lines, microkernel->prefetches);
    take_steps(emitter, kernel, &state, trips.index, microkernel->steps);
    bl_loop_end(emitter, &trips, bl_int(emitter, microkernel->steps));
    if (microkernel->has_tail) {
        bl_loop rest = bl_loop_begin(emitter, unrolled, depth);
        take_steps(emitter, kernel, &state, rest.index, 1);
        bl_loop_end(emitter, &rest, bl_int(emitter, 1));
    }
    store_tile(emitter, kernel, rows, first_row, state.sums);
}

static void emit_any_rows(bl_emitter *emitter, const bl_kernel *kernel) {
    /* By the rows that remain. A tile of one or two leaves the machine idle, so few end that way. */
    static const int heights[] = {BL_TILE_ROWS, 1, 2, 3, 4, 3, BL_TILE_ROWS, 4, 4};
    LLVMValueRef height = bl_variable(emitter, bl_int(emitter, 0));
    bl_loop rows = bl_loop_begin(emitter, bl_int(emitter, 0), bl_parameter(emitter, BL_TILES_ROWS));
    /* Each tile starts at its share of the lines, so that memory is asked at an even pace. */
    LLVMValueRef first_line = bl_int_divide(
        emitter, bl_int_multiply(emitter, rows.index, bl_parameter(emitter, BL_TILES_PREFETCH_LINES)),
        rows.end);
    LLVMBasicBlockRef blocks[BL_TILE_ROWS + 1] = {NULL};
    for (size_t count = 0; count < BL_COUNT_OF(heights); count++)
        if (blocks[heights[count]] == NULL)
            blocks[heights[count]] = bl_new_block(emitter);
    LLVMValueRef choice = LLVMBuildSwitch(emitter->builder, bl_int_subtract(emitter, rows.end, rows.index),
                                          blocks[BL_TILE_ROWS], BL_COUNT_OF(heights));
    for (size_t count = 1; count < BL_COUNT_OF(heights); count++)
        LLVMAddCase(choice, bl_int(emitter, (int64_t)count), blocks[heights[count]]);
    LLVMBasicBlockRef done = bl_new_block(emitter);
    for (int count = 1; count <= BL_TILE_ROWS; count++) {
        if (blocks[count] == NULL)
            continue;
        LLVMPositionBuilderAtEnd(emitter->builder, blocks[count]);
        emit_tile(emitter, kernel, count, rows.index, first_line);
        bl_set(emitter, height, bl_int(emitter, count));
        LLVMBuildBr(emitter->builder, done);
    }
    LLVMPositionBuilderAtEnd(emitter->builder, done);
    bl_loop_end(emitter, &rows, bl_get(emitter, height));
}

void bl_emit_tiles(bl_emitter *emitter, const bl_kernel *kernel) {
    if (kernel->microkernel.is_paired)
        LLVMAddTargetDependentFunctionAttr(emitter->function, "target-features",
                                           emitter->module->target->instructions->bfloat16_dot_features);
    if (kernel->microkernel.rows == 0)
        emit_any_rows(emitter, kernel);
    else
        emit_tile(emitter, kernel, kernel->microkernel.rows, bl_int(emitter, 0), bl_int(emitter, 0));
}
