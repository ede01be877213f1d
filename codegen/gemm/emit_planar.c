/* The kernel and the register tiles of codegen/gemm/planar.h. */
#include "codegen/gemm/emit.h"

typedef LLVMValueRef tile_sums[BL_MOST_MR][BL_MOST_PIXEL_VECTORS];

static void take_tap(bl_emitter *emitter, const bl_kernel *kernel, LLVMValueRef pixels,
                     const LLVMValueRef *filters, LLVMValueRef weight_offset, tile_sums sums) {
    const bl_microkernel *shape = &kernel->microkernel;
    bl_lanes whole = bl_whole_vector(emitter, kernel->dtype);
    LLVMValueRef values[BL_MOST_PIXEL_VECTORS];
    for (int vector = 0; vector < shape->vectors; vector++)
        values[vector] = bl_load(emitter, kernel->dtype, bl_vector_at(emitter, pixels, vector), whole);
    for (int row = 0; row < shape->mr; row++) {
        LLVMValueRef weight =
            bl_splat(emitter,
                     bl_load(emitter, kernel->dtype, bl_advance(emitter, filters[row], weight_offset),
                             (bl_lanes){1, NULL}),
                     whole.count);
        for (int vector = 0; vector < shape->vectors; vector++)
            bl_set(emitter, sums[row][vector],
                   bl_format_of(emitter, kernel)
                       ->multiply_add(emitter, weight, values[vector], bl_get(emitter, sums[row][vector])));
    }
}

static void store_sums(bl_emitter *emitter, const bl_kernel *kernel, LLVMValueRef target, tile_sums sums,
                       bool accumulates) {
    bl_lanes whole = bl_whole_vector(emitter, kernel->dtype);
    for (int row = 0; row < kernel->microkernel.mr; row++) {
        for (int vector = 0; vector < kernel->microkernel.vectors; vector++) {
            LLVMValueRef address = bl_vector_at(emitter, target, vector),
                         sum = bl_get(emitter, sums[row][vector]);
            if (accumulates)
                sum = bl_add_sums(emitter, sum, bl_load(emitter, kernel->dtype, address, whole));
            bl_store(emitter, kernel->dtype, address, sum, whole);
        }
        target = bl_advance(emitter, target, bl_parameter(emitter, BL_PLANAR_SUMS_STRIDE));
    }
}

static void emit_tile(bl_emitter *emitter, const bl_kernel *kernel, const LLVMValueRef *filters,
                      LLVMValueRef pixels, LLVMValueRef target) {
    LLVMValueRef zero = bl_int(emitter, 0), one = bl_int(emitter, 1);
    LLVMTypeRef type = bl_type(emitter, kernel->dtype, bl_whole_vector(emitter, kernel->dtype).count);
    tile_sums sums = {{NULL}};
    for (int row = 0; row < kernel->microkernel.mr; row++)
        for (int vector = 0; vector < kernel->microkernel.vectors; vector++)
            sums[row][vector] = bl_variable(emitter, LLVMConstNull(type));
    bl_loop channels = bl_loop_enter(emitter, zero, bl_parameter(emitter, BL_PLANAR_CHANNELS));
    pixels = bl_step_by(emitter, pixels, channels.index, bl_parameter(emitter, BL_PLANAR_BAND_STRIDE));
    LLVMValueRef channel =
        bl_int_multiply(emitter, channels.index, bl_parameter(emitter, BL_PLANAR_CHANNEL_STRIDE));
    bl_loop taps = bl_loop_enter(emitter, zero, bl_parameter(emitter, BL_PLANAR_TAPS));
    LLVMValueRef offsets = bl_step_by(emitter, bl_parameter(emitter, BL_PLANAR_TAP_OFFSETS), taps.index,
                                      bl_int(emitter, 2 * sizeof(int64_t)));
    take_tap(emitter, kernel, bl_advance(emitter, pixels, bl_load_nth_word(emitter, offsets, 0)), filters,
             bl_int_add(emitter, channel, bl_load_nth_word(emitter, offsets, 1)), sums);
    bl_loop_end(emitter, &taps, one);
    bl_loop_end(emitter, &channels, one);
    LLVMBasicBlockRef pending = bl_if(
        emitter, LLVMBuildIsNotNull(emitter->builder, bl_parameter(emitter, BL_PLANAR_ACCUMULATES), ""));
    store_sums(emitter, kernel, target, sums, true);
    pending = bl_else(emitter, pending);
    store_sums(emitter, kernel, target, sums, false);
    bl_end_if(emitter, pending);
}

void bl_emit_planar_tiles(bl_emitter *emitter, const bl_kernel *kernel) {
    const bl_microkernel *shape = &kernel->microkernel;
    LLVMValueRef zero = bl_int(emitter, 0), filters[BL_MOST_MR] = {NULL};
    bl_loop rows = bl_loop_enter(emitter, zero, bl_parameter(emitter, BL_PLANAR_FILTER_COUNT));
    for (int row = 0; row < shape->mr; row++)
        filters[row] = bl_step_by_clamped(emitter, bl_parameter(emitter, BL_PLANAR_FILTERS),
                                          bl_int_add(emitter, rows.index, bl_int(emitter, row)), rows.end,
                                          bl_parameter(emitter, BL_PLANAR_FILTER_STRIDE));
    LLVMValueRef sums = bl_step_by(emitter, bl_parameter(emitter, BL_PLANAR_SUMS), rows.index,
                                   bl_parameter(emitter, BL_PLANAR_SUMS_STRIDE));
    bl_loop pixels = bl_loop_enter(emitter, zero, bl_parameter(emitter, BL_PLANAR_PIXELS));
    emit_tile(emitter, kernel, filters,
              bl_element(emitter, kernel->dtype, bl_parameter(emitter, BL_PLANAR_BAND), pixels.index),
              bl_element(emitter, kernel->dtype, sums, pixels.index));
    bl_loop_end(emitter, &pixels,
                bl_int(emitter, (int64_t)shape->vectors * bl_whole_vector(emitter, kernel->dtype).count));
    bl_loop_end(emitter, &rows, bl_int(emitter, shape->mr));
}

static void fill_tap_offsets(bl_emitter *emitter, const bl_planar *planar) {
    int rank = planar->band.rank - 1;
    LLVMValueRef indices[BL_MAX_SPATIAL_RANK], phases[BL_MAX_SPATIAL_RANK], periods[BL_MAX_SPATIAL_RANK];
    bl_loop taps = bl_loop_enter(emitter, bl_int(emitter, 0), bl_kernel_integer(emitter, planar->taps));
    bl_split_index(emitter, taps.index, planar->tap_counts, rank, indices);
    for (int axis = 0; axis < rank; axis++) {
        LLVMValueRef period = bl_kernel_integer(emitter, planar->periods[axis]);
        periods[axis] = bl_int_divide(emitter, indices[axis], period);
        phases[axis] =
            bl_int_subtract(emitter, indices[axis], bl_int_multiply(emitter, periods[axis], period));
    }
    LLVMValueRef pair = bl_step_by(emitter, bl_scratch_at(emitter, planar->tap_offsets), taps.index,
                                   bl_int(emitter, 2 * sizeof(int64_t)));
    bl_store_nth_word(emitter, pair, 0,
                      bl_int_add(emitter, bl_distance(emitter, phases, planar->plane_strides, rank),
                                 bl_distance(emitter, periods, planar->shift_strides, rank)));
    bl_store_nth_word(emitter, pair, 1, bl_distance(emitter, indices, planar->tap_strides, rank));
    bl_loop_end(emitter, &taps, bl_int(emitter, 1));
}

/* Tiles read past the band's last element. What other kernels left there could be subnormal, and so slow. */
static void clear_band(bl_emitter *emitter, const bl_kernel *kernel) {
    const bl_planar *planar = &kernel->planar;
    bl_lanes whole = bl_whole_vector(emitter, kernel->dtype);
    bl_loop bytes =
        bl_loop_enter(emitter, bl_int(emitter, 0),
                      bl_int_multiply(emitter,
                                      bl_int_multiply(emitter, bl_kernel_integer(emitter, planar->run_groups),
                                                      bl_kernel_integer(emitter, planar->run_channels)),
                                      bl_kernel_integer(emitter, planar->band.channel_stride)));
    bl_store(emitter, kernel->dtype,
             bl_advance(emitter, bl_scratch_at(emitter, planar->band.place), bytes.index),
             LLVMConstNull(bl_type(emitter, kernel->dtype, whole.count)), whole);
    bl_loop_end(emitter, &bytes, bl_int(emitter, emitter->module->target->vector_bytes));
}

/* Adds the products of these channels of a group, which lie in the band from `band` on. */
static void sum_run(bl_emitter *emitter, const bl_planar *planar, const bl_box *box, LLVMValueRef group,
                    LLVMValueRef first_channel, LLVMValueRef channels, LLVMValueRef band) {
    int last = planar->band.rank - 1;
    LLVMValueRef count = bl_kernel_integer(emitter, planar->filter_count);
    LLVMValueRef filter_stride = bl_kernel_integer(emitter, planar->filter_stride),
                 channel_stride = bl_kernel_integer(emitter, planar->channel_stride);
    LLVMValueRef filters = bl_step_by(emitter, bl_kernel_address(emitter, planar->filters), group,
                                      bl_kernel_integer(emitter, planar->group_stride));
    LLVMValueRef lines_before = bl_int_subtract(emitter, box->extents[last - 1], bl_int(emitter, 1));
    LLVMValueRef arguments[BL_MOST_PARAMETERS] = {
        [BL_PLANAR_BAND] = band,
        [BL_PLANAR_BAND_STRIDE] = bl_kernel_integer(emitter, planar->band.channel_stride),
        [BL_PLANAR_PIXELS] = bl_int_add(
            emitter, bl_int_multiply(emitter, lines_before, bl_kernel_integer(emitter, planar->pitch)),
            box->extents[last]),
        [BL_PLANAR_FILTERS] = bl_step_by(emitter, filters, first_channel, channel_stride),
        [BL_PLANAR_FILTER_STRIDE] = filter_stride,
        [BL_PLANAR_CHANNEL_STRIDE] = channel_stride,
        [BL_PLANAR_FILTER_COUNT] = count,
        [BL_PLANAR_CHANNELS] = channels,
        [BL_PLANAR_TAP_OFFSETS] = bl_scratch_at(emitter, planar->tap_offsets),
        [BL_PLANAR_TAPS] = bl_kernel_integer(emitter, planar->taps),
        [BL_PLANAR_SUMS] = bl_scratch_at(emitter, planar->sums),
        [BL_PLANAR_SUMS_STRIDE] = bl_kernel_integer(emitter, planar->sums_stride),
        [BL_PLANAR_ACCUMULATES] = first_channel,
    };
    bl_call_microkernel(emitter, planar->tiles, &bl_planar_prototype, arguments);
}

/* The epilogue's rows are the lines of the result: through the images, the filters and the other axes. */
static void finish_block(bl_emitter *emitter, const bl_kernel *kernel, const bl_box *box,
                         LLVMValueRef group) {
    const bl_planar *planar = &kernel->planar;
    int last = planar->band.rank - 1;
    bl_loop filters =
        bl_loop_enter(emitter, bl_int(emitter, 0), bl_kernel_integer(emitter, planar->filter_count));
    LLVMValueRef row = bl_int_add(
        emitter, bl_int_multiply(emitter, box->corner[0], bl_kernel_integer(emitter, planar->groups)), group);
    row = bl_int_add(emitter, bl_int_multiply(emitter, row, filters.end), filters.index);
    for (int axis = 1; axis < last; axis++)
        row = bl_int_add(
            emitter, bl_int_multiply(emitter, row, bl_kernel_integer(emitter, planar->band.results[axis])),
            box->corner[axis]);
    bl_block block = {.first_row = row,
                      .row_count = box->extents[last - 1],
                      .first_column = box->corner[last],
                      .column_count = box->extents[last],
                      .elements = bl_step_by(emitter, bl_scratch_at(emitter, planar->sums), filters.index,
                                             bl_kernel_integer(emitter, planar->sums_stride)),
                      .row_bytes = bl_int_multiply(emitter, bl_kernel_integer(emitter, planar->pitch),
                                                   bl_int(emitter, bl_dtype_table[kernel->dtype].bytes))};
    bl_emit_epilogue(emitter, kernel, &block);
    bl_loop_end(emitter, &filters, bl_int(emitter, 1));
}

/* A band holds either several whole groups, or a run of one group's channels. */
static void emit_task(bl_emitter *emitter, const bl_kernel *kernel, const bl_box *box,
                      LLVMValueRef first_group, LLVMValueRef group_count) {
    const bl_planar *planar = &kernel->planar;
    LLVMValueRef zero = bl_int(emitter, 0), run = bl_kernel_integer(emitter, planar->run_channels);
    bl_loop runs = bl_loop_enter(emitter, zero, bl_kernel_integer(emitter, planar->channels));
    LLVMValueRef left = bl_int_subtract(emitter, runs.end, runs.index),
                 channels = bl_int_minimum(emitter, run, left);
    bl_emit_band_packing(emitter, &planar->band, box, bl_kernel_address(emitter, planar->image),
                         bl_int_add(emitter, bl_int_multiply(emitter, first_group, runs.end), runs.index),
                         bl_int_multiply(emitter, group_count, channels));
    bl_loop groups = bl_loop_enter(emitter, zero, group_count);
    LLVMValueRef group = bl_int_add(emitter, first_group, groups.index);
    sum_run(emitter, planar, box, group, runs.index, channels,
            bl_step_by(emitter, bl_scratch_at(emitter, planar->band.place),
                       bl_int_multiply(emitter, groups.index, channels),
                       bl_kernel_integer(emitter, planar->band.channel_stride)));
    LLVMBasicBlockRef pending = bl_if(emitter, bl_compare(emitter, channels, LLVMIntEQ, left));
    finish_block(emitter, kernel, box, group);
    bl_end_if(emitter, pending);
    bl_loop_end(emitter, &groups, bl_int(emitter, 1));
    bl_loop_end(emitter, &runs, run);
}

void bl_emit_planar_kernel(bl_emitter *emitter, const bl_kernel *kernel) {
    const bl_planar *planar = &kernel->planar;
    LLVMBasicBlockRef pending =
        bl_if(emitter, LLVMBuildIsNull(emitter->builder, bl_parameter(emitter, BL_PARAMETER_RESUMES), ""));
    fill_tap_offsets(emitter, planar);
    clear_band(emitter, kernel);
    bl_end_if(emitter, pending);
    /* The groups take turns, since with channels last they share their cache lines. */
    bl_loop tasks = bl_loop_enter(emitter, bl_parameter(emitter, BL_PARAMETER_BEGIN),
                                  bl_parameter(emitter, BL_PARAMETER_END));
    LLVMValueRef indices[2], run = bl_kernel_integer(emitter, planar->run_groups);
    bl_split_index(emitter, tasks.index, (bl_kernel_word[]){{0}, planar->block_tasks}, 2, indices);
    bl_box box = bl_emit_box(emitter, &planar->band, indices[0]);
    LLVMValueRef group = bl_int_multiply(emitter, indices[1], run);
    emit_task(emitter, kernel, &box, group,
              bl_int_minimum(emitter, run,
                             bl_int_subtract(emitter, bl_kernel_integer(emitter, planar->groups), group)));
    bl_loop_end(emitter, &tasks, bl_int(emitter, 1));
}
