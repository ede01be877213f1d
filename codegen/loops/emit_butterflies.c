/* One pass of an FFT. codegen/loops/fourier.h has the formula. */
#include <math.h>

#include "codegen/loops/fourier.h"
#include "codegen/loops/operations.h"
#include "codegen/loops/transpose.h"

enum { OUTPUTS_AT_ONCE = 4 }; /* Pairs of them, for any odd radix. */

typedef struct pass {
    bl_emitter *emitter;
    bl_dtype dtype;
    bl_lanes whole;
    /* Of the butterfly at hand. Strides count bytes. */
    LLVMValueRef source, source_stride, target, target_stride, twiddle_stride;
} pass;

static bl_complex_vector sum(const pass *state, bl_complex_vector left, bl_complex_vector right) {
    LLVMBuilderRef builder = state->emitter->builder;
    return (bl_complex_vector){LLVMBuildFAdd(builder, left.real, right.real, ""),
                               LLVMBuildFAdd(builder, left.imaginary, right.imaginary, "")};
}

static bl_complex_vector difference(const pass *state, bl_complex_vector left, bl_complex_vector right) {
    LLVMBuilderRef builder = state->emitter->builder;
    return (bl_complex_vector){LLVMBuildFSub(builder, left.real, right.real, ""),
                               LLVMBuildFSub(builder, left.imaginary, right.imaginary, "")};
}

static bl_complex_vector times_minus_i(const pass *state, bl_complex_vector z) {
    return (bl_complex_vector){z.imaginary, LLVMBuildFNeg(state->emitter->builder, z.real, "")};
}

/* z * factor + addend, for a real factor. An addend with no value is left out. */
static bl_complex_vector scale_and_add(const bl_emitter *emitter, bl_complex_vector z, LLVMValueRef factor,
                                       bl_complex_vector addend) {
    if (addend.real == NULL)
        return (bl_complex_vector){LLVMBuildFMul(emitter->builder, z.real, factor, ""),
                                   LLVMBuildFMul(emitter->builder, z.imaginary, factor, "")};
    return (bl_complex_vector){bl_emit_multiply_add(emitter, z.real, factor, addend.real),
                               bl_emit_multiply_add(emitter, z.imaginary, factor, addend.imaginary)};
}

bl_complex_vector bl_complex_product(const bl_emitter *emitter, bl_complex_vector z, bl_complex_vector w) {
    bl_complex_vector turned = {LLVMBuildFNeg(emitter->builder, z.imaginary, ""), z.real};
    return scale_and_add(emitter, turned, w.imaginary,
                         scale_and_add(emitter, z, w.real, (bl_complex_vector){0}));
}

/* e^(-2 pi i numerator / denominator) */
static bl_complex_vector root_of_unity(LLVMValueRef model, int numerator, int denominator) {
    long double angle = -2 * acosl(-1) * numerator / denominator;
    return (bl_complex_vector){bl_real_like(model, (double)cosl(angle)),
                               bl_real_like(model, (double)sinl(angle))};
}

bl_complex_vector bl_load_twiddle(bl_emitter *emitter, bl_dtype dtype, LLVMValueRef address) {
    int lanes = bl_whole_vector(emitter, dtype).count;
    LLVMValueRef next = bl_element(emitter, dtype, address, bl_int(emitter, 1));
    return (bl_complex_vector){
        bl_splat(emitter, bl_load(emitter, dtype, address, (bl_lanes){1, NULL}), lanes),
        bl_splat(emitter, bl_load(emitter, dtype, next, (bl_lanes){1, NULL}), lanes)};
}

static bl_complex_vector twiddle_at(const pass *state, LLVMValueRef bytes) {
    bl_emitter *emitter = state->emitter;
    return bl_load_twiddle(emitter, state->dtype,
                           bl_advance(emitter, bl_parameter(emitter, BL_BUTTERFLIES_TWIDDLES), bytes));
}

static bl_complex_vector load_input(const pass *state, LLVMValueRef index) {
    bl_emitter *emitter = state->emitter;
    LLVMValueRef real = bl_step_by(emitter, state->source, index, state->source_stride);
    LLVMValueRef imaginary = bl_advance(emitter, real, bl_parameter(emitter, BL_BUTTERFLIES_PLANE));
    return (bl_complex_vector){bl_load(emitter, state->dtype, real, state->whole),
                               bl_load(emitter, state->dtype, imaginary, state->whole)};
}

static void store_output(const pass *state, LLVMValueRef index, bl_complex_vector z, bl_lanes lanes) {
    bl_emitter *emitter = state->emitter;
    if (!LLVMIsNull(index))
        z = bl_complex_product(state->emitter, z,
                               twiddle_at(state, bl_int_multiply(emitter, index, state->twiddle_stride)));
    LLVMValueRef real = bl_step_by(emitter, state->target, index, state->target_stride);
    bl_store(emitter, state->dtype, real, z.real, lanes);
    bl_store(emitter, state->dtype, bl_advance(emitter, real, bl_parameter(emitter, BL_BUTTERFLIES_PLANE)),
             z.imaginary, lanes);
}

/* By decimation in time, of the inputs that are `step` apart. */
static void transform_power_of_two(const pass *state, const bl_complex_vector *inputs, ptrdiff_t step,
                                   int count, bl_complex_vector *outputs) {
    if (count == 1) {
        *outputs = *inputs;
        return;
    }
    int half = count / 2;
    transform_power_of_two(state, inputs, 2 * step, half, outputs);
    transform_power_of_two(state, inputs + step, 2 * step, half, outputs + half);
    for (int k = 0; k < half; k++) {
        bl_complex_vector even = outputs[k], odd = outputs[half + k];
        if (4 * k == count)
            odd = times_minus_i(state, odd);
        else if (k > 0)
            odd = bl_complex_product(state->emitter, odd, root_of_unity(odd.real, k, count));
        outputs[k] = sum(state, even, odd);
        outputs[half + k] = difference(state, even, odd);
    }
}

/* With an odd radix r, outputs k and r - k are made of the same two sums over the inputs j and r - j. */
typedef struct mirrored_sums {
    bl_complex_vector by_cosines, by_sines;
} mirrored_sums;

static mirrored_sums add_mirrored(const pass *state, mirrored_sums sums, bl_complex_vector low,
                                  bl_complex_vector high, bl_complex_vector root) {
    return (mirrored_sums){
        scale_and_add(state->emitter, sum(state, low, high), root.real, sums.by_cosines),
        scale_and_add(state->emitter, difference(state, low, high), root.imaginary, sums.by_sines)};
}

static bl_complex_vector mirrored_output(const pass *state, mirrored_sums sums, bool is_high) {
    return (is_high ? sum : difference)(state, sums.by_cosines, times_minus_i(state, sums.by_sines));
}

static void transform_odd(const pass *state, const bl_complex_vector *inputs, int radix,
                          bl_complex_vector *outputs) {
    outputs[0] = inputs[0];
    for (int k = 1; 2 * k < radix; k++) {
        outputs[0] = sum(state, outputs[0], sum(state, inputs[k], inputs[radix - k]));
        mirrored_sums sums = {.by_cosines = inputs[0]};
        for (int j = 1; 2 * j < radix; j++)
            sums = add_mirrored(state, sums, inputs[j], inputs[radix - j],
                                root_of_unity(inputs[0].real, j * k % radix, radix));
        outputs[k] = mirrored_output(state, sums, false);
        outputs[radix - k] = mirrored_output(state, sums, true);
    }
}

static void transform_inputs(const pass *state, int radix, bl_complex_vector *outputs) {
    bl_complex_vector inputs[BL_GREATEST_RADIX] = {{0}};
    for (int j = 0; j < radix; j++)
        inputs[j] = load_input(state, bl_int(state->emitter, j));
    if (bl_is_even_radix(radix))
        transform_power_of_two(state, inputs, 1, radix, outputs);
    else
        transform_odd(state, inputs, radix, outputs);
}

static void emit_butterfly(const pass *state, int radix) {
    bl_complex_vector outputs[BL_GREATEST_RADIX] = {{0}};
    transform_inputs(state, radix, outputs);
    for (int k = 0; k < radix; k++)
        store_output(state, bl_int(state->emitter, k), outputs[k], state->whole);
}

/* w^(k lane) */
static bl_complex_vector load_lane_twiddles(const pass *state, int k) {
    bl_emitter *emitter = state->emitter;
    int lanes = state->whole.count;
    LLVMValueRef step = bl_int_divide(
        emitter,
        bl_int_multiply(emitter, bl_parameter(emitter, BL_BUTTERFLIES_TWIDDLE_STRIDE), bl_int(emitter, k)),
        bl_int(emitter, bl_dtype_table[state->dtype].bytes));
    LLVMValueRef places = bl_int_multiply(emitter, bl_lane_numbers(emitter->module->int64, lanes),
                                          bl_splat(emitter, step, lanes));
    LLVMValueRef real = bl_parameter(emitter, BL_BUTTERFLIES_TWIDDLES);
    LLVMValueRef imaginary = bl_element(emitter, state->dtype, real, bl_int(emitter, 1));
    return (bl_complex_vector){
        bl_load_strided(emitter, state->dtype, real, (bl_kernel_word){0}, places, state->whole),
        bl_load_strided(emitter, state->dtype, imaginary, (bl_kernel_word){0}, places, state->whole)};
}

/* Lane p of output k goes to element p * radix + k. */
static void store_turned(const pass *state, const bl_complex_vector *outputs, int radix, bool is_imaginary) {
    bl_emitter *emitter = state->emitter;
    int lanes = state->whole.count;
    LLVMValueRef squares[BL_MOST_LANES], plane = state->target;
    if (is_imaginary)
        plane = bl_advance(emitter, plane, bl_parameter(emitter, BL_BUTTERFLIES_PLANE));
    for (int k = 0; k < BL_MOST_LANES; k++)
        squares[k] = k >= radix     ? LLVMGetUndef(bl_type(emitter, state->dtype, lanes))
                     : is_imaginary ? outputs[k].imaginary
                                    : outputs[k].real;
    for (int k = 0; k < radix; k += lanes)
        bl_transpose_vectors(emitter, state->dtype, squares + k, lanes);
    for (int p = 0; p < lanes; p++)
        for (int k = 0; k < radix; k += lanes)
            bl_store(emitter, state->dtype,
                     bl_element(emitter, state->dtype, plane, bl_int(emitter, p * radix + k)), squares[k + p],
                     state->whole);
}

/* A run of one element would fill one lane, so the lanes take neighbouring p instead, of which there must be
 * enough. Their twiddle factors lie far apart, and are made as w^(k first) w^(k lane). */
static void emit_pass_across_runs(pass state, int radix) {
    bl_emitter *emitter = state.emitter;
    LLVMValueRef count = bl_parameter(emitter, BL_BUTTERFLIES_COUNT),
                 lanes = bl_int(emitter, state.whole.count);
    bl_complex_vector by_lane[BL_GREATEST_RADIX] = {{0}}, outputs[BL_GREATEST_RADIX] = {{0}};
    for (int k = 1; k < radix; k++)
        by_lane[k] = load_lane_twiddles(&state, k);
    bl_loop vectors = bl_loop_enter(emitter, bl_int(emitter, 0), count);
    LLVMValueRef first = bl_int_minimum(emitter, vectors.index, bl_int_subtract(emitter, count, lanes));
    state.source = bl_element(emitter, state.dtype, bl_parameter(emitter, BL_BUTTERFLIES_SOURCE), first);
    state.target = bl_element(emitter, state.dtype, bl_parameter(emitter, BL_BUTTERFLIES_TARGET),
                              bl_int_multiply(emitter, first, bl_int(emitter, radix)));
    LLVMValueRef stride =
        bl_int_multiply(emitter, first, bl_parameter(emitter, BL_BUTTERFLIES_TWIDDLE_STRIDE));
    transform_inputs(&state, radix, outputs);
    for (int k = 1; k < radix; k++)
        outputs[k] =
            bl_complex_product(emitter, bl_complex_product(emitter, outputs[k], by_lane[k]),
                               twiddle_at(&state, bl_int_multiply(emitter, stride, bl_int(emitter, k))));
    store_turned(&state, outputs, radix, false);
    store_turned(&state, outputs, radix, true);
    bl_loop_end(emitter, &vectors, lanes);
}

/* Makes variables of the sums, or reads such variables. */
static mirrored_sums map_sums(const pass *state, mirrored_sums sums, bool makes_variables) {
    LLVMValueRef *parts[] = {&sums.by_cosines.real, &sums.by_cosines.imaginary, &sums.by_sines.real,
                             &sums.by_sines.imaginary};
    for (size_t index = 0; index < BL_COUNT_OF(parts); index++)
        *parts[index] = makes_variables ? bl_variable(state->emitter, *parts[index])
                                        : bl_get(state->emitter, *parts[index]);
    return sums;
}

static void set_complex(const pass *state, bl_complex_vector variables, bl_complex_vector z) {
    bl_set(state->emitter, variables.real, z.real);
    bl_set(state->emitter, variables.imaginary, z.imaginary);
}

/* Its stores do not go upwards, so they are masked. */
static void emit_any_odd_butterfly(const pass *state) {
    bl_emitter *emitter = state->emitter;
    LLVMValueRef zero = bl_int(emitter, 0), one = bl_int(emitter, 1);
    LLVMValueRef radix = bl_parameter(emitter, BL_BUTTERFLIES_RADIX);
    LLVMValueRef last = bl_int_divide(emitter, radix, bl_int(emitter, 2)),
                 end = bl_int_add(emitter, last, one);
    LLVMValueRef root_stride = bl_int_multiply(emitter, bl_parameter(emitter, BL_BUTTERFLIES_COUNT),
                                               bl_parameter(emitter, BL_BUTTERFLIES_TWIDDLE_STRIDE));
    LLVMValueRef period = bl_int_multiply(emitter, root_stride, radix);
    bl_lanes lanes = bl_first_lanes(emitter, state->whole.count, bl_parameter(emitter, BL_BUTTERFLIES_RUN));

    bl_loop outputs = bl_loop_enter(emitter, zero, end);
    bl_complex_vector first = load_input(state, zero);
    LLVMValueRef nothing = bl_real_like(first.real, 0), numbers[OUTPUTS_AT_ONCE], angles[OUTPUTS_AT_ONCE];
    mirrored_sums totals[OUTPUTS_AT_ONCE];
    for (int index = 0; index < OUTPUTS_AT_ONCE; index++) {
        numbers[index] =
            bl_int_minimum(emitter, bl_int_add(emitter, outputs.index, bl_int(emitter, index)), last);
        angles[index] = bl_variable(emitter, zero);
        totals[index] = map_sums(state, (mirrored_sums){first, {nothing, nothing}}, true);
    }
    bl_loop inputs = bl_loop_enter(emitter, one, end);
    bl_complex_vector low = load_input(state, inputs.index);
    bl_complex_vector high = load_input(state, bl_int_subtract(emitter, radix, inputs.index));
    for (int index = 0; index < OUTPUTS_AT_ONCE; index++) {
        LLVMValueRef angle = bl_int_add(emitter, bl_get(emitter, angles[index]),
                                        bl_int_multiply(emitter, numbers[index], root_stride));
        angle = bl_select(emitter, bl_int_less(emitter, angle, period), angle,
                          bl_int_subtract(emitter, angle, period));
        bl_set(emitter, angles[index], angle);
        mirrored_sums sums =
            add_mirrored(state, map_sums(state, totals[index], false), low, high, twiddle_at(state, angle));
        set_complex(state, totals[index].by_cosines, sums.by_cosines);
        set_complex(state, totals[index].by_sines, sums.by_sines);
    }
    bl_loop_end(emitter, &inputs, one);
    for (int index = 0; index < OUTPUTS_AT_ONCE; index++) {
        mirrored_sums sums = map_sums(state, totals[index], false);
        /* Output zero is its own mirror image. */
        LLVMValueRef mirror = bl_select(emitter, bl_int_less(emitter, zero, numbers[index]),
                                        bl_int_subtract(emitter, radix, numbers[index]), zero);
        store_output(state, mirror, mirrored_output(state, sums, true), lanes);
        store_output(state, numbers[index], mirrored_output(state, sums, false), lanes);
    }
    bl_loop_end(emitter, &outputs, bl_int(emitter, OUTPUTS_AT_ONCE));
}

/* One loop over both p and q. Were they two, the twiddle factors would be hoisted, and then spilled. */
void bl_emit_butterflies(bl_emitter *emitter, const bl_kernel *kernel) {
    pass state = {
        .emitter = emitter, .dtype = kernel->dtype, .whole = bl_whole_vector(emitter, kernel->dtype)};
    int radix = kernel->microkernel.mr;
    LLVMValueRef zero = bl_int(emitter, 0),
                 vector_bytes = bl_int(emitter, emitter->module->target->vector_bytes);
    LLVMValueRef count = bl_parameter(emitter, BL_BUTTERFLIES_COUNT);
    LLVMValueRef run_bytes = bl_int_multiply(emitter, bl_parameter(emitter, BL_BUTTERFLIES_RUN),
                                             bl_int(emitter, bl_dtype_table[kernel->dtype].bytes));
    /* The last vector of a run overlaps the one before it. */
    LLVMValueRef last = bl_int_maximum(emitter, bl_int_subtract(emitter, run_bytes, vector_bytes), zero);
    LLVMValueRef position = bl_variable(emitter, zero);
    state.source_stride = bl_int_multiply(emitter, count, run_bytes);
    state.target_stride = run_bytes;
    if (kernel->microkernel.fewest_rows == 1) {
        LLVMValueRef is_single =
            bl_int_less(emitter, bl_parameter(emitter, BL_BUTTERFLIES_RUN), bl_int(emitter, 2));
        LLVMValueRef has_enough = bl_int_less(emitter, bl_int(emitter, state.whole.count - 1), count);
        LLVMBasicBlockRef pending = bl_if(emitter, LLVMBuildAnd(emitter->builder, is_single, has_enough, ""));
        emit_pass_across_runs(state, radix);
        LLVMBuildRet(emitter->builder, bl_int32(emitter, 0));
        bl_end_if(emitter, pending);
    }

    bl_loop runs = bl_loop_enter(emitter, zero, count);
    LLVMValueRef within = bl_get(emitter, position), passed = bl_int_multiply(emitter, runs.index, run_bytes);
    state.source = bl_advance(emitter, bl_parameter(emitter, BL_BUTTERFLIES_SOURCE),
                              bl_int_add(emitter, passed, within));
    state.target =
        bl_step_by(emitter, bl_advance(emitter, bl_parameter(emitter, BL_BUTTERFLIES_TARGET), within), passed,
                   bl_parameter(emitter, BL_BUTTERFLIES_RADIX));
    state.twiddle_stride =
        bl_int_multiply(emitter, runs.index, bl_parameter(emitter, BL_BUTTERFLIES_TWIDDLE_STRIDE));
    if (radix == BL_ANY_ODD_RADIX)
        emit_any_odd_butterfly(&state);
    else
        emit_butterfly(&state, radix);
    LLVMValueRef goes_on = bl_int_less(emitter, within, last);
    LLVMValueRef next = bl_int_minimum(emitter, bl_int_add(emitter, within, vector_bytes), last);
    bl_set(emitter, position, bl_select(emitter, goes_on, next, zero));
    bl_loop_end(emitter, &runs, bl_select(emitter, goes_on, zero, bl_int(emitter, 1)));
}
