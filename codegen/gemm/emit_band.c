/* Finding a block of a convolution's results, and packing its band. */
#include "codegen/gemm/emit.h"
#include "codegen/loops/operations.h"

bl_box bl_emit_box(bl_emitter *emitter, const bl_band *band, LLVMValueRef number) {
    bl_box box = {.first = bl_int(emitter, 0), .count = bl_int(emitter, 1)};
    bl_split_index(emitter, number, band->block_counts, band->rank, box.corner);
    for (int axis = 0; axis < band->rank; axis++) {
        LLVMValueRef results = bl_kernel_integer(emitter, band->results[axis]),
                     block = bl_kernel_integer(emitter, band->blocks[axis]);
        box.corner[axis] = bl_int_multiply(emitter, box.corner[axis], block);
        box.extents[axis] =
            bl_int_minimum(emitter, block, bl_int_subtract(emitter, results, box.corner[axis]));
        box.first = bl_int_add(emitter, bl_int_multiply(emitter, box.first, results), box.corner[axis]);
        box.count = bl_int_multiply(emitter, box.count, box.extents[axis]);
    }
    return box;
}

void bl_emit_band_packing(bl_emitter *emitter, const bl_band *band, const bl_box *box, LLVMValueRef image,
                          LLVMValueRef first_channel, LLVMValueRef channels) {
    LLVMValueRef corner = bl_stack_words(emitter, BL_BAND_AXES);
    for (int axis = 0; axis < band->rank; axis++)
        bl_store_nth_word(emitter, corner, axis, box->corner[axis]);
    LLVMValueRef arguments[BL_MOST_PARAMETERS] = {
        [BL_BAND_IMAGE] =
            bl_step_by(emitter, image, first_channel, bl_kernel_integer(emitter, band->geometry)),
        [BL_BAND_GEOMETRY] = bl_element(emitter, BL_INT64, bl_parameter(emitter, BL_PARAMETER_WORDS),
                                        bl_int(emitter, band->geometry.value)),
        [BL_BAND_CORNER] = corner,
        [BL_BAND_CHANNELS] = channels,
        [BL_BAND_ZEROS] = band->zeros.is_argument ? bl_kernel_address(emitter, band->zeros) : image,
        [BL_BAND_TARGET] = bl_scratch_at(emitter, band->place),
        [BL_BAND_CHANNEL_STRIDE] = bl_kernel_integer(emitter, band->channel_stride),
    };
    bl_call_microkernel(emitter, band->pack, &bl_band_prototype, arguments);
}

/* One line of a band. */
typedef struct line {
    bl_emitter *emitter;
    const bl_kernel *kernel;
    const LLVMValueRef *words; /* Of the last axis. */
    LLVMValueRef source, target;
    LLVMValueRef first, width; /* Its first pixel, and the pixels that exist: none if it is all padding. */
    bl_lanes channels;
} line;

static LLVMValueRef widen(const line *state, LLVMValueRef pixels) {
    return bl_emit_cast(state->emitter, pixels, state->kernel->microkernel.source_dtype,
                        state->kernel->dtype);
}

/* In lanes of 32 bits, of which a comparison takes fewest instructions. */
static LLVMValueRef lanes_before(const bl_emitter *emitter, LLVMValueRef limit, int count) {
    limit =
        bl_int_minimum(emitter, bl_int_maximum(emitter, limit, bl_int(emitter, 0)), bl_int(emitter, count));
    limit = LLVMBuildTrunc(emitter->builder, limit, emitter->module->int32, "");
    return bl_int_less(emitter, bl_lane_numbers(emitter->module->int32, count),
                       bl_splat(emitter, limit, count));
}

/* Loads all that the lanes span, and picks. */
static LLVMValueRef load_near_pixels(const line *state, LLVMValueRef first, int lanes) {
    bl_emitter *emitter = state->emitter;
    bl_dtype dtype = state->kernel->microkernel.source_dtype;
    int step = state->kernel->microkernel.steps, span = lanes * step;
    LLVMValueRef address = bl_element(emitter, dtype, state->source, first), zero = bl_int(emitter, 0);
    LLVMValueRef left = bl_int_subtract(emitter, state->width, first);
    LLVMValueRef pixels = bl_stack_slot(emitter, bl_type(emitter, dtype, span));
    LLVMBasicBlockRef pending =
        bl_if(emitter, bl_int_less(emitter,
                                   LLVMBuildOr(emitter->builder, first,
                                               bl_int_subtract(emitter, left, bl_int(emitter, span)), ""),
                                   zero));
    LLVMValueRef is_early = lanes_before(emitter, bl_int_subtract(emitter, zero, first), span);
    bl_set(emitter, pixels,
           bl_load_masked(emitter, dtype, address,
                          LLVMBuildAnd(emitter->builder, lanes_before(emitter, left, span),
                                       LLVMBuildNot(emitter->builder, is_early, ""), "")));
    pending = bl_else(emitter, pending);
    bl_set(emitter, pixels, bl_load(emitter, dtype, address, (bl_lanes){span, NULL}));
    bl_end_if(emitter, pending);
    return bl_extract_lanes(emitter, bl_get(emitter, pixels), NULL, 0, step, lanes);
}

static LLVMValueRef gather_pixels(const line *state, LLVMValueRef first, int lanes) {
    bl_emitter *emitter = state->emitter;
    bl_dtype dtype = state->kernel->microkernel.source_dtype;
    LLVMValueRef places = bl_int_add(emitter, bl_splat(emitter, first, lanes),
                                     bl_int_multiply(emitter, bl_lane_numbers(emitter->module->int64, lanes),
                                                     bl_splat(emitter, state->words[BL_BAND_STEP], lanes)));
    return bl_load_masked(emitter, dtype, bl_element(emitter, dtype, state->source, places),
                          bl_compare(emitter, places, LLVMIntULT, bl_splat(emitter, state->width, lanes)));
}

/* Gives a vector of pixels for each channel. */
static void turn_pixels(const line *state, LLVMValueRef place, int lanes, LLVMValueRef *vectors) {
    bl_emitter *emitter = state->emitter;
    for (int lane = 0; lane < lanes; lane++, place = bl_int_add(emitter, place, state->words[BL_BAND_STEP])) {
        LLVMValueRef address =
            bl_select(emitter, bl_compare(emitter, place, LLVMIntULT, state->width),
                      bl_step_by(emitter, state->source, place, state->words[BL_BAND_PIXEL_STRIDE]),
                      bl_parameter(emitter, BL_BAND_ZEROS));
        vectors[lane] =
            widen(state, bl_load(emitter, state->kernel->microkernel.source_dtype, address, state->channels));
    }
    bl_transpose_vectors(emitter, state->kernel->dtype, vectors, lanes);
}

/* It stores whole vectors. The next line overwrites what passes the end. */
static void pack_line(const line *state) {
    bl_emitter *emitter = state->emitter;
    const bl_microkernel *microkernel = &state->kernel->microkernel;
    bl_dtype dtype = state->kernel->dtype;
    bl_lanes whole = bl_whole_vector(emitter, dtype);
    bl_loop elements = bl_loop_enter(emitter, bl_int(emitter, 0), state->words[BL_BAND_LENGTH]);
    LLVMValueRef step = microkernel->packing == BL_PACK_ROWS ? bl_int(emitter, microkernel->steps)
                                                             : state->words[BL_BAND_STEP];
    LLVMValueRef first = bl_int_add(emitter, state->first, bl_int_multiply(emitter, elements.index, step));
    LLVMValueRef vectors[BL_MOST_LANES], target = bl_element(emitter, dtype, state->target, elements.index);
    int count = microkernel->packing == BL_PACK_TRANSPOSED ? microkernel->group_channels : 1;
    if (microkernel->packing == BL_PACK_TRANSPOSED)
        turn_pixels(state, first, whole.count, vectors);
    else
        vectors[0] = widen(state, (microkernel->packing == BL_PACK_ROWS ? load_near_pixels : gather_pixels)(
                                      state, first, whole.count));
    for (int channel = 0; channel < count; channel++) {
        bl_store(emitter, dtype, target, vectors[channel], whole);
        target = bl_advance(emitter, target, bl_parameter(emitter, BL_BAND_CHANNEL_STRIDE));
    }
    bl_loop_end(emitter, &elements, bl_int(emitter, whole.count));
}

/* `starts` has the first pixel of this plane along each axis. */
static void pack_plane(line state, int last, LLVMValueRef (*words)[BL_BAND_WORDS], const LLVMValueRef *starts,
                       LLVMValueRef cursor) {
    bl_emitter *emitter = state.emitter;
    LLVMValueRef zero = bl_int(emitter, 0);
    bl_loop loops[BL_BAND_AXES];
    state.width = words[last][BL_BAND_PIXELS];
    for (int axis = 0; axis < last; axis++) {
        loops[axis] = bl_loop_enter(emitter, zero, words[axis][BL_BAND_LENGTH]);
        LLVMValueRef place = bl_int_add(
            emitter, starts[axis], bl_int_multiply(emitter, loops[axis].index, words[axis][BL_BAND_STEP]));
        LLVMValueRef is_inside = bl_compare(emitter, place, LLVMIntULT, words[axis][BL_BAND_PIXELS]);
        state.width = bl_select(emitter, is_inside, state.width, zero);
        /* A masked load from an unmapped page is safe, but slow. */
        state.source = bl_step_by(emitter, state.source, bl_select(emitter, is_inside, place, zero),
                                  words[axis][BL_BAND_PIXEL_STRIDE]);
    }
    state.first = starts[last];
    state.target = bl_get(emitter, cursor);
    pack_line(&state);
    bl_set(emitter, cursor,
           bl_element(emitter, state.kernel->dtype, state.target, words[last][BL_BAND_LENGTH]));
    for (int axis = last - 1; axis >= 0; axis--)
        bl_loop_end(emitter, &loops[axis], bl_int(emitter, 1));
}

void bl_emit_band(bl_emitter *emitter, const bl_kernel *kernel) {
    const bl_microkernel *microkernel = &kernel->microkernel;
    int last = microkernel->spatial_rank, lanes = bl_whole_vector(emitter, kernel->dtype).count;
    LLVMValueRef geometry = bl_parameter(emitter, BL_BAND_GEOMETRY), zero = bl_int(emitter, 0);
    LLVMValueRef words[BL_BAND_AXES][BL_BAND_WORDS] = {{NULL}}, starts[BL_BAND_AXES] = {NULL};
    for (int axis = 0; axis <= last; axis++) {
        for (int word = 0; word < BL_BAND_WORDS; word++)
            words[axis][word] = bl_load_nth_word(emitter, geometry, 1 + axis * BL_BAND_WORDS + word);
        LLVMValueRef corner = bl_load_nth_word(emitter, bl_parameter(emitter, BL_BAND_CORNER), axis);
        starts[axis] = bl_int_subtract(emitter, bl_int_multiply(emitter, corner, words[axis][BL_BAND_STRIDE]),
                                       words[axis][BL_BAND_PADDING]);
    }
    bl_loop channels = bl_loop_enter(emitter, zero, bl_parameter(emitter, BL_BAND_CHANNELS));
    line state = {.emitter = emitter,
                  .kernel = kernel,
                  .words = words[last],
                  .source = bl_step_by(emitter, bl_parameter(emitter, BL_BAND_IMAGE), channels.index,
                                       bl_load_nth_word(emitter, geometry, 0)),
                  .channels = {lanes, NULL}};
    int at_once = microkernel->packing == BL_PACK_TRANSPOSED ? microkernel->group_channels : 1;
    if (microkernel->has_tail)
        state.channels =
            bl_first_lanes(emitter, lanes, bl_int_subtract(emitter, channels.end, channels.index));
    else if (at_once < lanes)
        state.channels.active = bl_int(emitter, at_once);
    LLVMValueRef cursor =
        bl_variable(emitter, bl_step_by(emitter, bl_parameter(emitter, BL_BAND_TARGET), channels.index,
                                        bl_parameter(emitter, BL_BAND_CHANNEL_STRIDE)));
    bl_loop planes[BL_BAND_AXES];
    for (int axis = 1; axis <= last; axis++) {
        planes[axis] = bl_loop_enter(emitter, zero, words[axis][BL_BAND_PLANES]);
        starts[axis] =
            bl_int_add(emitter, starts[axis],
                       bl_int_multiply(emitter, planes[axis].index, words[axis][BL_BAND_DILATION]));
    }
    pack_plane(state, last, words, starts, cursor);
    for (int axis = last; axis > 0; axis--)
        bl_loop_end(emitter, &planes[axis], bl_int(emitter, 1));
    bl_loop_end(emitter, &channels, bl_int(emitter, at_once));
}
