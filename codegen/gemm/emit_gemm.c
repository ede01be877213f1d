/* Matmul and convolution. A task is one panel of columns for one block of rows. */
#include "codegen/gemm/emit.h"
#include "codegen/gemm/microkernels.h"

enum { TABLE_LANES = 8 }; /* Tables are padded to a cache line. */

LLVMValueRef bl_scratch_at(bl_emitter *emitter, bl_kernel_word offset) {
    return bl_advance(emitter, bl_parameter(emitter, BL_PARAMETER_SCRATCH),
                      bl_kernel_integer(emitter, offset));
}

static void emit_even_offsets(bl_emitter *emitter, LLVMValueRef origin, LLVMValueRef stride,
                              LLVMValueRef count, LLVMValueRef table) {
    LLVMValueRef steps = bl_int_multiply(emitter, bl_lane_numbers(emitter->module->int64, TABLE_LANES),
                                         bl_splat(emitter, stride, TABLE_LANES));
    bl_loop loop = bl_loop_begin(emitter, bl_int(emitter, 0), count);
    LLVMValueRef start = bl_int_add(emitter, origin, bl_int_multiply(emitter, loop.index, stride));
    bl_store_word(emitter, table, loop.index,
                  bl_int_add(emitter, bl_splat(emitter, start, TABLE_LANES), steps));
    bl_loop_end(emitter, &loop, bl_int(emitter, TABLE_LANES));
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

LLVMValueRef bl_emit_right_matrix(bl_emitter *emitter, const bl_contraction *contraction,
                                  const bl_gemm *product, const bl_row_block *rows) {
    return matrix_at(emitter, contraction, &product->right, rows);
}

bl_row_block bl_emit_row_block(bl_emitter *emitter, const bl_contraction *contraction, LLVMValueRef number) {
    bl_row_block rows;
    LLVMValueRef total = bl_kernel_integer(emitter, contraction->rows.count);
    LLVMValueRef blocks = bl_kernel_integer(emitter, contraction->row_blocks);
    LLVMValueRef matrix = bl_int_divide(emitter, number, blocks);
    LLVMValueRef passed = bl_int_multiply(
        emitter, bl_int_subtract(emitter, number, bl_int_multiply(emitter, matrix, blocks)), total);
    bl_split_index(emitter, matrix, contraction->batch_extents, contraction->batch_rank, rows.batch);
    rows.first = bl_int_divide(emitter, passed, blocks);
    rows.count = bl_int_subtract(emitter, bl_int_divide(emitter, bl_int_add(emitter, passed, total), blocks),
                                 rows.first);
    rows.flat_first = bl_int_add(emitter, bl_int_multiply(emitter, matrix, total), rows.first);
    rows.left = matrix_at(emitter, contraction, &contraction->left, &rows);
    bl_emit_offsets(emitter, &contraction->rows, rows.first, rows.count,
                    bl_scratch_at(emitter, contraction->product.row_offsets));
    return rows;
}

/* Points the tiles at `source`, or at a packed copy of it. */
static void choose_panel(bl_emitter *emitter, const bl_gemm *product, int64_t row_bytes, LLVMValueRef source,
                         LLVMValueRef columns, LLVMValueRef *tiles) {
    tiles[BL_TILES_PANEL] = source;
    tiles[BL_TILES_PANEL_STRIDE] = bl_kernel_integer(emitter, product->depth_stride);
    if (!product->pack.is_argument)
        return;
    LLVMValueRef width = bl_int(emitter, product->panel_columns);
    LLVMValueRef packs = product->method == BL_METHOD_PACKED ? LLVMConstAllOnes(emitter->module->int1)
                                                             : bl_int_less(emitter, columns, width);
    LLVMValueRef arguments[BL_MOST_PARAMETERS] = {
        [BL_PACK_SOURCE] = source,
        [BL_PACK_DEPTH_STRIDE] = tiles[BL_TILES_PANEL_STRIDE],
        [BL_PACK_COLUMN_STRIDE] = bl_kernel_integer(emitter, product->column_stride),
        [BL_PACK_DEPTH] = tiles[BL_TILES_DEPTH],
        [BL_PACK_COLUMNS] = bl_int_minimum(emitter, columns, width),
        [BL_PACK_PANEL] = bl_scratch_at(emitter, product->panel),
    };
    LLVMBasicBlockRef pending = bl_if(emitter, packs);
    bl_call_microkernel(emitter, product->pack, &bl_pack_prototype, arguments);
    bl_end_if(emitter, pending);
    tiles[BL_TILES_PANEL] = bl_select(emitter, packs, arguments[BL_PACK_PANEL], source);
    tiles[BL_TILES_PANEL_STRIDE] =
        bl_select(emitter, packs, bl_int(emitter, row_bytes), tiles[BL_TILES_PANEL_STRIDE]);
}

static void multiply_few_rows(bl_emitter *emitter, const bl_gemm *product, const bl_factors *factors) {
    LLVMValueRef arguments[BL_MOST_PARAMETERS] = {
        [BL_DOT_LEFT] = factors->left,
        [BL_DOT_ROW_OFFSETS] = bl_scratch_at(emitter, product->row_offsets),
        [BL_DOT_RIGHT] = factors->right,
        [BL_DOT_STRIDE] = bl_kernel_integer(emitter, product->runs_along_depth ? product->column_stride
                                                                               : product->depth_stride),
        [BL_DOT_DEPTH] = factors->depth,
        [BL_DOT_COLUMNS] = factors->columns,
        [BL_DOT_RESULT] = factors->result,
        [BL_DOT_RESULT_STRIDE] = bl_kernel_integer(emitter, product->result_stride),
    };
    bl_call_microkernel(emitter, product->dot, &bl_dot_prototype, arguments);
}

static void multiply_by_tiles(bl_emitter *emitter, const bl_kernel *kernel, const bl_gemm *product,
                              const bl_factors *factors) {
    LLVMValueRef zero = bl_int(emitter, 0);
    LLVMValueRef width = bl_int(emitter, product->panel_columns);
    LLVMValueRef depth_block = bl_kernel_integer(emitter, product->depth_block);
    LLVMValueRef depth_stride = bl_kernel_integer(emitter, product->depth_stride);

    /* With no depth at all, one round still writes the zeros. */
    bl_loop depth = bl_loop_enter(emitter, zero, factors->depth);
    LLVMValueRef first =
        bl_advance(emitter, factors->right, bl_int_multiply(emitter, depth.index, depth_stride));
    LLVMValueRef remaining = bl_int_subtract(emitter, depth.end, depth.index);
    LLVMValueRef below = bl_select(
        emitter, bl_int_less(emitter, depth_block, remaining),
        bl_advance(emitter, first, bl_int_multiply(emitter, depth_block, depth_stride)), factors->upcoming);
    LLVMValueRef accumulates =
        LLVMBuildOr(emitter->builder, bl_int_less(emitter, zero, depth.index), factors->accumulates, "");
    LLVMValueRef cursor = bl_variable(emitter, first);

    bl_loop columns = bl_loop_begin(emitter, zero, factors->columns);
    LLVMValueRef source = bl_get(emitter, cursor);
    LLVMValueRef beside = bl_advance(emitter, source, bl_kernel_integer(emitter, product->panel_stride));
    LLVMValueRef columns_left = bl_int_subtract(emitter, columns.end, columns.index);
    bl_set(emitter, cursor, beside);
    LLVMValueRef tiles[BL_MOST_PARAMETERS] = {
        [BL_TILES_LEFT] = product->has_depth_offsets
                              ? factors->left
                              : bl_element(emitter, kernel->dtype, factors->left, depth.index),
        [BL_TILES_ROW_OFFSETS] = bl_scratch_at(emitter, product->row_offsets),
        [BL_TILES_ROWS] = factors->rows,
        [BL_TILES_DEPTH_OFFSETS] =
            bl_element(emitter, BL_INT64, bl_scratch_at(emitter, product->depth_offsets), depth.index),
        [BL_TILES_DEPTH] = bl_int_minimum(emitter, remaining, depth_block),
        [BL_TILES_RESULT] = bl_element(emitter, kernel->dtype, factors->result, columns.index),
        [BL_TILES_RESULT_STRIDE] = bl_kernel_integer(emitter, product->result_stride),
        [BL_TILES_ACCUMULATES] = LLVMBuildZExt(emitter->builder, accumulates, emitter->module->int64, ""),
        [BL_TILES_UPCOMING] = bl_select(emitter, bl_int_less(emitter, width, columns_left), beside, below),
        [BL_TILES_PREFETCH_OFFSETS] = bl_kernel_address(emitter, product->prefetch_offsets),
        [BL_TILES_PREFETCH_LINES] = bl_kernel_integer(emitter, product->prefetch_lines),
    };
    choose_panel(emitter, product, (int64_t)product->panel_columns * bl_dtype_table[kernel->dtype].bytes,
                 source, columns_left, tiles);
    bl_call_microkernel(emitter, product->tiles, &bl_tiles_prototype, tiles);
    bl_loop_end(emitter, &columns, width);
    bl_loop_end(emitter, &depth, depth_block);
}

void bl_emit_block_product(bl_emitter *emitter, const bl_kernel *kernel, const bl_gemm *product,
                           const bl_factors *factors) {
    if (product->method == BL_METHOD_FEW_ROWS)
        multiply_few_rows(emitter, product, factors);
    else
        multiply_by_tiles(emitter, kernel, product, factors);
}

bl_product_trip bl_begin_product_trips(bl_emitter *emitter, const bl_contraction *contraction) {
    const bl_gemm *product = &contraction->product;
    LLVMValueRef depth = bl_kernel_integer(emitter, contraction->depth.count);
    LLVMValueRef panels = bl_kernel_integer(emitter, contraction->panels);
    LLVMValueRef width = bl_int(emitter, product->panel_columns);
    LLVMValueRef panel_stride = bl_kernel_integer(emitter, product->panel_stride);
    if (product->has_depth_offsets)
        bl_emit_offsets(emitter, &contraction->depth, bl_int(emitter, 0), depth,
                        bl_scratch_at(emitter, product->depth_offsets));

    bl_loop tasks = bl_loop_enter(emitter, bl_parameter(emitter, BL_PARAMETER_BEGIN),
                                  bl_parameter(emitter, BL_PARAMETER_END));
    LLVMValueRef number = bl_int_divide(emitter, tasks.index, panels);
    LLVMValueRef panel = bl_int_subtract(emitter, tasks.index, bl_int_multiply(emitter, number, panels));
    LLVMValueRef panels_left = bl_int_subtract(emitter, panels, panel);
    LLVMValueRef taken = bl_int_minimum(
        emitter, bl_int_minimum(emitter, panels_left, bl_int_subtract(emitter, tasks.end, tasks.index)),
        bl_kernel_integer(emitter, contraction->block_panels));
    bl_row_block rows = bl_emit_row_block(emitter, contraction, number);
    bl_block block = {.first_row = rows.flat_first,
                      .row_count = rows.count,
                      .first_column = bl_int_multiply(emitter, panel, width),
                      .elements = bl_scratch_at(emitter, product->result),
                      .row_bytes = bl_kernel_integer(emitter, product->result_stride)};
    block.column_count = bl_int_minimum(
        emitter, bl_int_multiply(emitter, taken, width),
        bl_int_subtract(emitter, bl_kernel_integer(emitter, contraction->columns), block.first_column));
    LLVMValueRef matrix = bl_emit_right_matrix(emitter, contraction, product, &rows);
    bl_factors factors = {.left = rows.left,
                          .right = bl_advance(emitter, matrix, bl_int_multiply(emitter, panel, panel_stride)),
                          .result = block.elements,
                          .rows = rows.count,
                          .depth = depth,
                          .columns = block.column_count,
                          .accumulates = LLVMConstNull(emitter->module->int1)};
    factors.upcoming =
        bl_select(emitter, bl_int_less(emitter, taken, panels_left),
                  bl_advance(emitter, factors.right, bl_int_multiply(emitter, taken, panel_stride)), matrix);
    return (bl_product_trip){tasks, taken, rows, factors, block};
}

void bl_end_product_trips(bl_emitter *emitter, const bl_product_trip *trip) {
    bl_loop_end(emitter, &trip->loop, trip->panel_count);
}

void bl_emit_gemm_kernel(bl_emitter *emitter, const bl_kernel *kernel) {
    bl_product_trip trip = bl_begin_product_trips(emitter, &kernel->contraction);
    bl_emit_block_product(emitter, kernel, &kernel->contraction.product, &trip.factors);
    bl_emit_epilogue(emitter, &kernel->nest, &trip.block);
    bl_end_product_trips(emitter, &trip);
}
