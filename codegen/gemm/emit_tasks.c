/* From a kernel's range of tasks to blocks of its matrices, and the tables through which A is read. */
#include "codegen/gemm/emit.h"

static void emit_even_offsets(bl_emitter *emitter, LLVMValueRef origin, LLVMValueRef stride,
                              LLVMValueRef count, LLVMValueRef table) {
    LLVMValueRef steps = bl_int_multiply(emitter, bl_lane_numbers(emitter->module->int64, BL_TABLE_LANES),
                                         bl_splat(emitter, stride, BL_TABLE_LANES));
    bl_loop loop = bl_loop_begin(emitter, bl_int(emitter, 0), count);
    LLVMValueRef start = bl_int_add(emitter, origin, bl_int_multiply(emitter, loop.index, stride));
    bl_store_word(emitter, table, loop.index,
                  bl_int_add(emitter, bl_splat(emitter, start, BL_TABLE_LANES), steps));
    bl_loop_end(emitter, &loop, bl_int(emitter, BL_TABLE_LANES));
}

void bl_emit_offsets(bl_emitter *emitter, const bl_walk *walk, LLVMValueRef first, LLVMValueRef count,
                     LLVMValueRef table) {
    if (walk->rank <= 1) {
        LLVMValueRef stride = bl_kernel_integer(emitter, walk->strides[0]);
        emit_even_offsets(emitter, bl_int_multiply(emitter, first, stride), stride, count, table);
        return;
    }
    LLVMValueRef zero = bl_int(emitter, 0), one = bl_int(emitter, 1);
    LLVMValueRef digits[BL_MAX_SPATIAL_RANK + 1], indices[BL_MAX_SPATIAL_RANK + 1];
    LLVMBasicBlockRef pending = bl_if(emitter, bl_int_less(emitter, zero, count));
    bl_split_index(emitter, first, walk->extents, walk->rank, indices);
    for (int loop = 0; loop < walk->rank; loop++)
        digits[loop] = bl_variable(emitter, indices[loop]);
    bl_loop steps = bl_loop_enter(emitter, zero, count);
    LLVMValueRef carry = one;
    for (int loop = walk->rank - 1; loop >= 0; loop--) {
        indices[loop] = bl_get(emitter, digits[loop]);
        LLVMValueRef next = bl_int_add(emitter, indices[loop], carry);
        LLVMValueRef stays = bl_int_less(emitter, next, bl_kernel_integer(emitter, walk->extents[loop]));
        bl_set(emitter, digits[loop], bl_select(emitter, stays, next, zero));
        carry = bl_select(emitter, stays, zero, one);
    }
    bl_store_word(emitter, table, steps.index, bl_distance(emitter, indices, walk->strides, walk->rank));
    bl_loop_end(emitter, &steps, one);
    bl_end_if(emitter, pending);
}

static LLVMValueRef matrix_at(bl_emitter *emitter, const bl_contraction *contraction, const bl_stream *stream,
                              const bl_row_block *rows) {
    return bl_advance(emitter, bl_kernel_address(emitter, stream->base),
                      bl_distance(emitter, rows->batch, stream->strides, contraction->batch_rank));
}

LLVMValueRef bl_emit_b_matrix(bl_emitter *emitter, const bl_contraction *contraction, const bl_gemm *gemm,
                              const bl_row_block *rows) {
    return matrix_at(emitter, contraction, &gemm->b, rows);
}

static LLVMValueRef divide_up(bl_emitter *emitter, LLVMValueRef value, LLVMValueRef step) {
    return bl_int_divide(
        emitter, bl_int_subtract(emitter, bl_int_add(emitter, value, step), bl_int(emitter, 1)), step);
}

/* The blocks share out the register tiles of `m` rows evenly. */
static LLVMValueRef first_row_of(bl_emitter *emitter, const bl_contraction *contraction, LLVMValueRef m,
                                 LLVMValueRef blocks, LLVMValueRef block) {
    LLVMValueRef mr = bl_int(emitter, contraction->mr);
    LLVMValueRef passed =
        bl_int_divide(emitter, bl_int_multiply(emitter, block, divide_up(emitter, m, mr)), blocks);
    return bl_int_minimum(emitter, bl_int_multiply(emitter, passed, mr), m);
}

static void choose_rows(bl_emitter *emitter, const bl_contraction *contraction, LLVMValueRef m,
                        LLVMValueRef blocks, LLVMValueRef block, bl_row_block *rows) {
    LLVMValueRef next = bl_int_add(emitter, block, bl_int(emitter, 1));
    rows->first = first_row_of(emitter, contraction, m, blocks, block);
    rows->count = bl_int_subtract(emitter, first_row_of(emitter, contraction, m, blocks, next), rows->first);
}

/* Walks the runs, and counts off their blocks. A number beyond the last block gives no rows. */
static bl_row_block find_block_in_runs(bl_emitter *emitter, const bl_contraction *contraction,
                                       LLVMValueRef number) {
    const bl_runs *runs = &contraction->runs;
    LLVMValueRef zero = bl_int(emitter, 0), one = bl_int(emitter, 1);
    LLVMValueRef m = bl_kernel_integer(emitter, contraction->m.count),
                 count = bl_kernel_integer(emitter, runs->count);
    LLVMValueRef mc = bl_int_multiply(emitter, bl_kernel_integer(emitter, runs->block_tiles),
                                      bl_int(emitter, contraction->mr));
    LLVMValueRef passed_rows = bl_variable(emitter, zero), blocks_left = bl_variable(emitter, number);
    LLVMValueRef matrix = bl_variable(emitter, zero), first = bl_variable(emitter, zero),
                 length = bl_variable(emitter, zero);

    bl_loop walk = bl_loop_begin(emitter, zero, count);
    LLVMValueRef start = bl_get(emitter, passed_rows), block = bl_get(emitter, blocks_left);
    LLVMValueRef end = bl_load(
        emitter, BL_INT32, bl_element(emitter, BL_INT32, bl_kernel_address(emitter, runs->ends), walk.index),
        (bl_lanes){1, NULL});
    end = bl_int_minimum(emitter, LLVMBuildSExt(emitter->builder, end, emitter->module->int64, ""), m);
    end = bl_select(emitter, bl_int_less(emitter, bl_int_add(emitter, walk.index, one), count), end, m);
    LLVMValueRef step = bl_variable(emitter, one);
    LLVMBasicBlockRef has_rows = bl_if(emitter, bl_int_less(emitter, start, end));
    LLVMValueRef run_rows = bl_int_subtract(emitter, end, start), blocks = divide_up(emitter, run_rows, mc);
    LLVMBasicBlockRef is_found = bl_if(emitter, bl_int_less(emitter, block, blocks));
    bl_row_block found;
    choose_rows(emitter, contraction, run_rows, blocks, block, &found);
    bl_set(emitter, matrix, walk.index);
    bl_set(emitter, first, bl_int_add(emitter, start, found.first));
    bl_set(emitter, length, found.count);
    bl_set(emitter, step, count);
    bl_end_if(emitter, is_found);
    bl_set(emitter, passed_rows, end);
    bl_set(emitter, blocks_left, bl_int_subtract(emitter, block, blocks));
    bl_end_if(emitter, has_rows);
    bl_loop_end(emitter, &walk, bl_get(emitter, step));

    bl_row_block rows = {.matrix = bl_get(emitter, matrix),
                         .first = bl_get(emitter, first),
                         .count = bl_get(emitter, length),
                         .a = bl_kernel_address(emitter, contraction->a.base)};
    rows.batch[0] = rows.matrix;
    rows.flat_first = rows.first;
    return rows;
}

bl_row_block bl_emit_row_block(bl_emitter *emitter, const bl_contraction *contraction, LLVMValueRef number) {
    if (contraction->runs.ends.is_argument)
        return find_block_in_runs(emitter, contraction, number);
    LLVMValueRef blocks = bl_kernel_integer(emitter, contraction->row_blocks);
    bl_row_block rows = {.matrix = bl_int_divide(emitter, number, blocks)};
    LLVMValueRef block = bl_int_subtract(emitter, number, bl_int_multiply(emitter, rows.matrix, blocks));
    bl_split_index(emitter, rows.matrix, contraction->batch_extents, contraction->batch_rank, rows.batch);
    if (contraction->band.pack.is_argument) {
        rows.box = bl_emit_box(emitter, &contraction->band, block);
        rows.first = rows.box.first;
        rows.count = rows.box.count;
    } else {
        choose_rows(emitter, contraction, bl_kernel_integer(emitter, contraction->m.count), blocks, block,
                    &rows);
    }
    rows.flat_first = bl_int_add(
        emitter, bl_int_multiply(emitter, rows.matrix, bl_kernel_integer(emitter, contraction->m.count)),
        rows.first);
    rows.a = matrix_at(emitter, contraction, &contraction->a, &rows);
    return rows;
}

void bl_emit_window_offsets(bl_emitter *emitter, const bl_indirection *indirection,
                            const bl_row_block *rows) {
    LLVMValueRef arguments[BL_MOST_PARAMETERS] = {
        [BL_INDIRECTION_GEOMETRY] = bl_element(emitter, BL_INT64, bl_parameter(emitter, BL_PARAMETER_WORDS),
                                               bl_int(emitter, indirection->geometry.value)),
        [BL_INDIRECTION_FIRST] = rows->first,
        [BL_INDIRECTION_COUNT] = rows->count,
        [BL_INDIRECTION_ZEROS] =
            LLVMBuildPtrDiff2(emitter->builder, emitter->module->int8,
                              bl_kernel_address(emitter, indirection->zeros), rows->a, ""),
        [BL_INDIRECTION_TABLE] = bl_scratch_at(emitter, indirection->table),
        [BL_INDIRECTION_TAP_STRIDE] = bl_kernel_integer(emitter, indirection->tap_stride),
    };
    bl_call_microkernel(emitter, indirection->fill, &bl_indirection_prototype, arguments);
}

void bl_emit_row_offsets(bl_emitter *emitter, const bl_contraction *contraction, const bl_row_block *rows) {
    if (contraction->indirection.fill.is_argument)
        bl_emit_window_offsets(emitter, &contraction->indirection, rows);
    else if (contraction->band.pack.is_argument)
        bl_emit_band_packing(emitter, &contraction->band, &rows->box, rows->a, bl_int(emitter, 0),
                             bl_kernel_integer(emitter, contraction->band_channels));
    else
        bl_emit_offsets(emitter, &contraction->m, rows->first, rows->count,
                        bl_scratch_at(emitter, contraction->gemm.row_offsets));
}

static void emit_all_offsets(bl_emitter *emitter, const bl_walk *walk, bl_kernel_word table) {
    bl_emit_offsets(emitter, walk, bl_int(emitter, 0), bl_kernel_integer(emitter, walk->count),
                    bl_scratch_at(emitter, table));
}

void bl_emit_k_offsets(bl_emitter *emitter, const bl_contraction *contraction) {
    if (contraction->gemm.has_k_offsets)
        emit_all_offsets(emitter, &contraction->k, contraction->gemm.k_offsets);
}

/* What a thread's first call does to its scratch. */
static void start_afresh(bl_emitter *emitter, const bl_contraction *contraction) {
    LLVMValueRef zero = bl_int(emitter, 0);
    LLVMBasicBlockRef pending =
        bl_if(emitter, LLVMBuildIsNull(emitter->builder, bl_parameter(emitter, BL_PARAMETER_RESUMES), ""));
    bl_emit_k_offsets(emitter, contraction);
    if (contraction->band.pack.is_argument)
        emit_all_offsets(emitter, &contraction->band_rows, contraction->gemm.row_offsets);
    if (contraction->gemm.gathers) {
        emit_all_offsets(emitter, &contraction->b_k, contraction->gemm.b_k_offsets);
        emit_all_offsets(emitter, &contraction->b_n, contraction->gemm.b_n_offsets);
    }
    bl_store_nth_word(emitter, bl_scratch_at(emitter, contraction->last_block), 0, bl_int(emitter, -1));
    if (contraction->gemm.panel_source == BL_PANELS_KEPT) {
        bl_loop panels = bl_loop_enter(emitter, zero, bl_kernel_integer(emitter, contraction->panel_count));
        bl_store_word(emitter, bl_scratch_at(emitter, contraction->gemm.kept_marks), panels.index, zero);
        bl_loop_end(emitter, &panels, bl_int(emitter, 1));
    }
    bl_end_if(emitter, pending);
}

/* Packs those of the trip's panels, from `first` on, that are not there yet. */
static void keep_panels(bl_emitter *emitter, const bl_gemm *gemm, LLVMValueRef first, bl_gemm_trip *trip) {
    bl_gemm_operands *operands = &trip->operands;
    LLVMValueRef one = bl_int(emitter, 1), mark = bl_int_add(emitter, trip->rows.matrix, one);
    LLVMValueRef kept_stride = bl_kernel_integer(emitter, gemm->kept_stride);
    LLVMValueRef marks = bl_element(emitter, BL_INT64, bl_scratch_at(emitter, gemm->kept_marks), first);
    operands->kept = bl_step_by(emitter, bl_scratch_at(emitter, gemm->panels), first, kept_stride);
    bl_loop panels = bl_loop_enter(emitter, bl_int(emitter, 0), trip->panel_count);
    LLVMBasicBlockRef pending =
        bl_if(emitter, bl_compare(emitter, bl_load_word(emitter, marks, panels.index), LLVMIntNE, mark));
    LLVMValueRef passed = bl_int_multiply(emitter, panels.index, bl_int(emitter, gemm->nr));
    bl_panel_block block = {
        .b = bl_step_by(emitter, operands->b, panels.index, bl_kernel_integer(emitter, gemm->panel_stride)),
        .first_k = bl_int(emitter, 0),
        .k = operands->k,
        .first_column = bl_int_add(emitter, operands->first_column, passed),
        .columns_left = bl_int_subtract(emitter, operands->n, passed)};
    bl_emit_packing(emitter, gemm, &block, bl_step_by(emitter, operands->kept, panels.index, kept_stride));
    bl_store_word(emitter, marks, panels.index, mark);
    bl_end_if(emitter, pending);
    bl_loop_end(emitter, &panels, one);
}

bl_gemm_trip bl_begin_gemm_trips(bl_emitter *emitter, const bl_contraction *contraction) {
    const bl_gemm *gemm = &contraction->gemm;
    LLVMValueRef panels = bl_kernel_integer(emitter, contraction->panel_count),
                 nr = bl_int(emitter, gemm->nr);
    LLVMValueRef panel_stride = bl_kernel_integer(emitter, gemm->panel_stride);
    LLVMValueRef begin = bl_parameter(emitter, BL_PARAMETER_BEGIN);
    start_afresh(emitter, contraction);

    bl_gemm_trip trip = {.loop = bl_loop_enter(emitter, begin, bl_parameter(emitter, BL_PARAMETER_END))};
    LLVMValueRef task = trip.loop.index, number = bl_int_divide(emitter, task, panels);
    LLVMValueRef panel = bl_int_subtract(emitter, task, bl_int_multiply(emitter, number, panels));
    LLVMValueRef panels_left = bl_int_subtract(emitter, panels, panel);
    trip.panel_count = bl_int_minimum(
        emitter, bl_int_minimum(emitter, panels_left, bl_int_subtract(emitter, trip.loop.end, task)),
        bl_kernel_integer(emitter, contraction->block_panels));
    LLVMValueRef last_block = bl_scratch_at(emitter, contraction->last_block);
    trip.has_new_rows = bl_compare(emitter, bl_load_nth_word(emitter, last_block, 0), LLVMIntNE, number);
    bl_store_nth_word(emitter, last_block, 0, number);
    trip.rows = bl_emit_row_block(emitter, contraction, number);
    trip.block = (bl_block){.first_row = trip.rows.flat_first,
                            .row_count = trip.rows.count,
                            .first_column = bl_int_multiply(emitter, panel, nr),
                            .elements = bl_scratch_at(emitter, gemm->c),
                            .row_bytes = bl_kernel_integer(emitter, gemm->c_stride)};
    trip.block.column_count = bl_int_minimum(
        emitter, bl_int_multiply(emitter, trip.panel_count, nr),
        bl_int_subtract(emitter, bl_kernel_integer(emitter, contraction->n), trip.block.first_column));
    LLVMValueRef matrix = bl_emit_b_matrix(emitter, contraction, gemm, &trip.rows);
    trip.operands = (bl_gemm_operands){.a = trip.rows.a,
                                       .b = bl_step_by(emitter, matrix, panel, panel_stride),
                                       .c = trip.block.elements,
                                       .m = trip.rows.count,
                                       .n = trip.block.column_count,
                                       .k = bl_kernel_integer(emitter, contraction->k.count),
                                       .first_column = trip.block.first_column,
                                       .accumulates = LLVMConstNull(emitter->module->int1)};
    if (contraction->band.pack.is_argument)
        trip.operands.a = bl_scratch_at(emitter, contraction->band.place);
    trip.operands.next_b =
        bl_select(emitter, bl_int_less(emitter, trip.panel_count, panels_left),
                  bl_step_by(emitter, trip.operands.b, trip.panel_count, panel_stride), matrix);
    if (gemm->panel_source == BL_PANELS_KEPT)
        keep_panels(emitter, gemm, panel, &trip);
    return trip;
}

void bl_end_gemm_trips(bl_emitter *emitter, const bl_gemm_trip *trip) {
    bl_loop_end(emitter, &trip->loop, trip->panel_count);
}
