/* The complex transform of a block: a pass for each factor of its length n.
 *
 * Where a factor is a large prime, Bluestein's method makes it a circular convolution instead, whose length
 * is a power of two. With the chirp c[j] = e^(-pi i j^2 / n):
 *
 *     y[k] = c[k] * the sum over j of x[j] c[j] conj(c[k - j])
 */
#include <math.h>

#include "codegen/loops/fourier_planes.h"
#include "codegen/loops/operations.h"

/* Bluestein's tables, of `padded_length` complex numbers each. */
enum { ROOTS, CHIRP, FILTER };

/* while (value % factor == 0), in which `value` is a variable. The loop's index is the quotient. */
static bl_loop begin_dividing(bl_emitter *emitter, LLVMValueRef value, LLVMValueRef factor) {
    bl_loop loop = {.body = bl_new_block(emitter), .exit = bl_new_block(emitter)};
    LLVMBasicBlockRef divides = bl_new_block(emitter);
    LLVMBuildBr(emitter->builder, loop.body);
    LLVMPositionBuilderAtEnd(emitter->builder, loop.body);
    LLVMBuildCondBr(emitter->builder, bl_int_is_multiple(emitter, bl_get(emitter, value), factor), divides,
                    loop.exit);
    LLVMPositionBuilderAtEnd(emitter->builder, divides);
    loop.index = bl_int_divide(emitter, bl_get(emitter, value), factor);
    bl_set(emitter, value, loop.index);
    return loop;
}

static void end_dividing(const bl_emitter *emitter, const bl_loop *loop) {
    LLVMBuildBr(emitter->builder, loop->body);
    LLVMPositionBuilderAtEnd(emitter->builder, loop->exit);
}

typedef struct progress {
    LLVMValueRef twiddles, twiddle_count;
    LLVMValueRef remaining, run; /* Variables: the product of the factors to come, and the next pass's run. */
} progress;

static void emit_passes_of(const bl_planes *planes, const progress *at, int radix_index, LLVMValueRef radix) {
    bl_emitter *emitter = planes->emitter;
    bl_loop passes = begin_dividing(emitter, at->remaining, radix);
    LLVMValueRef run = bl_get(emitter, at->run);
    LLVMValueRef step =
        bl_int_divide(emitter, at->twiddle_count, bl_int_multiply(emitter, passes.index, radix));
    LLVMValueRef arguments[] = {bl_get(emitter, planes->current),
                                bl_get(emitter, planes->spare),
                                bl_kernel_integer(emitter, planes->fourier->plane_bytes),
                                radix,
                                passes.index,
                                run,
                                at->twiddles,
                                bl_planes_bytes(planes, bl_int_add(emitter, step, step))};
    bl_call_microkernel(emitter, planes->fourier->passes[radix_index], &bl_butterflies_prototype, arguments);
    bl_planes_advance(planes);
    bl_set(emitter, at->run, bl_int_multiply(emitter, run, radix));
    end_dividing(emitter, &passes);
}

static void emit_factored(const bl_planes *planes, LLVMValueRef length, LLVMValueRef twiddles,
                          LLVMValueRef twiddle_count, bool is_power_of_two) {
    enum { FIRST_OTHER_PRIME = 11 };
    bl_emitter *emitter = planes->emitter;
    progress at = {twiddles, twiddle_count, bl_variable(emitter, length), bl_variable(emitter, planes->rows)};
    for (int index = 0; index < BL_RADIX_COUNT; index++) {
        int radix = bl_radices[index];
        if (!planes->fourier->passes[index].is_argument || (is_power_of_two && !bl_is_even_radix(radix)))
            continue;
        if (radix != BL_ANY_ODD_RADIX) {
            emit_passes_of(planes, &at, index, bl_int(emitter, radix));
            continue;
        }
        LLVMValueRef last =
            bl_int_minimum(emitter, bl_get(emitter, at.remaining), bl_int(emitter, BL_GREATEST_FACTOR));
        bl_loop divisors = bl_loop_begin(emitter, bl_int(emitter, FIRST_OTHER_PRIME),
                                         bl_int_add(emitter, last, bl_int(emitter, 1)));
        emit_passes_of(planes, &at, index, divisors.index);
        bl_loop_end(emitter, &divisors, bl_int(emitter, 2));
    }
}

static LLVMValueRef table_address(const bl_planes *planes, int table) {
    bl_emitter *emitter = planes->emitter;
    return bl_pair_address(emitter, planes->dtype, bl_scratch_at(emitter, planes->fourier->tables),
                           bl_int_multiply(emitter, planes->padded_length, bl_int(emitter, table)));
}

static void emit_padded(const bl_planes *planes) {
    emit_factored(planes, planes->padded_length, table_address(planes, ROOTS), planes->padded_length, true);
}

/* factor * value, from integers to float64. */
static LLVMValueRef scale_integers(bl_emitter *emitter, LLVMValueRef values, double factor) {
    LLVMValueRef reals = bl_emit_cast(emitter, values, BL_INT64, BL_FLOAT64);
    return LLVMBuildFMul(emitter->builder, reals, bl_real_like(reals, factor), "");
}

/* e^(-2 pi i steps / period) */
static bl_complex_vector roots_of_unity(const bl_planes *planes, LLVMValueRef steps, LLVMValueRef period) {
    bl_emitter *emitter = planes->emitter;
    LLVMValueRef angle =
        LLVMBuildFDiv(emitter->builder, scale_integers(emitter, steps, -2 * M_PI),
                      bl_splat(emitter, scale_integers(emitter, period, 1), planes->whole.count), "");
    return (bl_complex_vector){bl_emit_cast(emitter, bl_emit_math(emitter, BL_OP_COS, BL_FLOAT64, &angle),
                                            BL_FLOAT64, planes->dtype),
                               bl_emit_cast(emitter, bl_emit_math(emitter, BL_OP_SIN, BL_FLOAT64, &angle),
                                            BL_FLOAT64, planes->dtype)};
}

/* The chirp wraps around, so that it has negative indices too. The filter is its transform, with the scale
 * that the convolution needs. */
static void emit_tables(bl_planes *planes) {
    bl_emitter *emitter = planes->emitter;
    LLVMBuilderRef builder = emitter->builder;
    int lanes = planes->whole.count;
    LLVMValueRef zero = bl_int(emitter, 0), step = bl_int(emitter, lanes), count = planes->padded_length;
    LLVMValueRef period = bl_int_add(emitter, planes->length, planes->length);
    bl_planes_start(planes, bl_int(emitter, 1));
    bl_loop entries = bl_loop_enter(emitter, zero, count);
    LLVMValueRef numbers = bl_int_add(emitter, bl_splat(emitter, entries.index, lanes),
                                      bl_lane_numbers(emitter->module->int64, lanes));
    bl_planes_store_pairs(planes, table_address(planes, ROOTS), entries.index,
                          roots_of_unity(planes, numbers, count));
    numbers = bl_emit_binary(emitter, BL_OP_MINIMUM, BL_INT64, numbers,
                             bl_int_subtract(emitter, bl_splat(emitter, count, lanes), numbers));
    numbers = LLVMBuildURem(builder, bl_int_multiply(emitter, numbers, numbers),
                            bl_splat(emitter, period, lanes), "");
    bl_complex_vector chirp = roots_of_unity(planes, numbers, period);
    bl_planes_store_pairs(planes, table_address(planes, CHIRP), entries.index, chirp);
    LLVMValueRef divisor = bl_splat(emitter, bl_emit_cast(emitter, count, BL_INT64, planes->dtype), lanes);
    bl_planes_store(planes, planes->current, entries.index,
                    (bl_complex_vector){LLVMBuildFDiv(builder, chirp.real, divisor, ""),
                                        LLVMBuildFDiv(builder, chirp.imaginary, divisor, "")});
    bl_loop_end(emitter, &entries, step);
    emit_padded(planes);
    entries = bl_loop_enter(emitter, zero, count);
    bl_planes_store_pairs(planes, table_address(planes, FILTER), entries.index,
                          bl_planes_load(planes, entries.index));
    bl_loop_end(emitter, &entries, step);
}

static LLVMValueRef is_padded(const bl_planes *planes) {
    return LLVMBuildIsNotNull(planes->emitter->builder, planes->padded_length, "");
}

void bl_emit_fourier_setup(bl_planes *planes) {
    bl_emitter *emitter = planes->emitter;
    if (!planes->fourier->may_pad)
        return;
    LLVMValueRef limit = bl_int(emitter, BL_GREATEST_FACTOR), rest = bl_variable(emitter, planes->length);
    bl_loop divisors = bl_loop_enter(emitter, bl_int(emitter, 2), limit);
    bl_loop factors = begin_dividing(emitter, rest, divisors.index);
    end_dividing(emitter, &factors);
    LLVMValueRef is_large = bl_int_less(emitter, limit, bl_get(emitter, rest));
    bl_loop_end(emitter, &divisors, bl_select(emitter, is_large, bl_int(emitter, 1), limit));

    LLVMValueRef arguments[] = {planes->length, LLVMConstNull(emitter->module->int1)};
    LLVMValueRef bits =
        bl_int_subtract(emitter, bl_int(emitter, 64), bl_intrinsic(emitter, "llvm.ctlz", arguments, 2));
    planes->padded_length = bl_select(
        emitter, is_large, LLVMBuildShl(emitter->builder, bl_int(emitter, 2), bits, ""), bl_int(emitter, 0));
    LLVMValueRef is_first =
        LLVMBuildIsNull(emitter->builder, bl_parameter(emitter, BL_PARAMETER_RESUMES), "");
    LLVMBasicBlockRef pending =
        bl_if(emitter, LLVMBuildAnd(emitter->builder, is_first, is_padded(planes), ""));
    bl_planes single = *planes;
    single.are_exchanged = false;
    emit_tables(&single);
    bl_end_if(emitter, pending);
}

static void multiply_elements(const bl_planes *planes, int table, LLVMValueRef count, bool conjugates_first,
                              bool is_one_row) {
    bl_emitter *emitter = planes->emitter;
    bl_loop elements = bl_loop_enter(emitter, bl_int(emitter, 0), count);
    bl_complex_vector z = bl_planes_load(planes, elements.index);
    if (conjugates_first)
        z.imaginary = LLVMBuildFNeg(emitter->builder, z.imaginary, "");
    LLVMValueRef entry =
        bl_pair_address(emitter, planes->dtype, table_address(planes, table), elements.index);
    bl_complex_vector factor = is_one_row ? bl_planes_load_pairs(planes, entry, planes->whole)
                                          : bl_load_twiddle(emitter, planes->dtype, entry);
    bl_planes_store(planes, planes->spare, elements.index, bl_complex_product(emitter, z, factor));
    bl_loop_end(emitter, &elements, bl_int(emitter, is_one_row ? planes->whole.count : 1));
}

static void multiply_by_table(const bl_planes *planes, int table, LLVMValueRef count, bool conjugates_first) {
    LLVMBasicBlockRef pending = bl_if(planes->emitter, bl_planes_have_one_row(planes));
    multiply_elements(planes, table, count, conjugates_first, true);
    pending = bl_else(planes->emitter, pending);
    multiply_elements(planes, table, count, conjugates_first, false);
    bl_end_if(planes->emitter, pending);
    bl_planes_advance(planes);
}

/* A transform between two conjugations is the inverse one. */
static void emit_convolution(const bl_planes *planes) {
    LLVMValueRef padding = bl_int_subtract(planes->emitter, planes->padded_length, planes->length);
    multiply_by_table(planes, CHIRP, planes->length, false);
    bl_planes_clear(planes, BL_REAL_PLANE, planes->length, padding);
    bl_planes_clear(planes, BL_IMAGINARY_PLANE, planes->length, padding);
    emit_padded(planes);
    multiply_by_table(planes, FILTER, planes->padded_length, true);
    emit_padded(planes);
    multiply_by_table(planes, CHIRP, planes->length, true);
}

void bl_emit_fourier_passes(const bl_planes *planes) {
    bl_emitter *emitter = planes->emitter;
    const bl_fourier_transform *fourier = planes->fourier;
    LLVMBasicBlockRef pending = NULL;
    if (fourier->may_pad) {
        bl_planes plain = *planes;
        plain.are_exchanged = false;
        pending = bl_if(emitter, is_padded(planes));
        emit_convolution(&plain);
        pending = bl_else(emitter, pending);
    }
    emit_factored(planes, planes->length, bl_kernel_address(emitter, fourier->twiddles),
                  bl_kernel_integer(emitter, fourier->length), false);
    if (fourier->may_pad)
        bl_end_if(emitter, pending);
}
