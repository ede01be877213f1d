/* The kernel of a FOURIER: into the planes, through the passes, and out to the epilogue.
 *
 * The passes only go forwards. An inverse transform is the same with the two planes exchanged. A real signal
 * of even length is taken for a complex one of half that length, and a further pass untangles its spectrum.
 */
#include "codegen/loops/emit_nest.h"
#include "codegen/loops/fourier_planes.h"
#include "codegen/loops/operations.h"
#include "codegen/loops/transpose.h"

/* Where the numbers of a row are in the current planes, which they take in turns unless they stay real. */
typedef struct numbers {
    LLVMValueRef even, odd, pair_bytes;
} numbers;

static numbers find_numbers(const bl_planes *planes, int parts) {
    bl_emitter *emitter = planes->emitter;
    numbers found = {bl_planes_address(planes, planes->current, BL_REAL_PLANE, bl_int(emitter, 0)),
                     bl_planes_address(planes, planes->current, BL_IMAGINARY_PLANE, bl_int(emitter, 0)),
                     planes->row_bytes};
    if (parts == 1) {
        found.odd = bl_select(emitter, planes->is_halved, found.odd,
                              bl_advance(emitter, found.even, planes->row_bytes));
        found.pair_bytes = bl_select(emitter, planes->is_halved, planes->row_bytes,
                                     bl_int_add(emitter, planes->row_bytes, planes->row_bytes));
    }
    return found;
}

static LLVMValueRef halve(const bl_emitter *emitter, LLVMValueRef value) {
    return bl_int_divide(emitter, value, bl_int(emitter, 2));
}

/* Of the number `even_first + offset`. */
static LLVMValueRef number_address(const bl_planes *planes, const numbers *row, LLVMValueRef even_first,
                                   int offset) {
    bl_emitter *emitter = planes->emitter;
    return bl_step_by(emitter, offset % 2 == 0 ? row->even : row->odd,
                      bl_int_add(emitter, halve(emitter, even_first), bl_int(emitter, offset / 2)),
                      row->pair_bytes);
}

static LLVMValueRef any_number_address(const bl_planes *planes, const numbers *row, LLVMValueRef number) {
    bl_emitter *emitter = planes->emitter;
    LLVMValueRef first =
        bl_select(emitter, bl_int_is_multiple(emitter, number, bl_int(emitter, 2)), row->even, row->odd);
    return bl_step_by(emitter, first, halve(emitter, number), row->pair_bytes);
}

static LLVMValueRef count_numbers(bl_emitter *emitter, bl_kernel_word count, int parts) {
    return bl_int_multiply(emitter, bl_kernel_integer(emitter, count), bl_int(emitter, parts));
}

/* Whether the block is one row of complex numbers, which needs no turning. */
static LLVMValueRef is_one_row_of_pairs(const bl_planes *planes, int parts) {
    bl_emitter *emitter = planes->emitter;
    LLVMValueRef is_one = bl_planes_have_one_row(planes);
    return parts == 2 ? is_one : LLVMBuildAnd(emitter->builder, is_one, planes->is_halved, "");
}

static void read_along(const bl_planes *planes, LLVMValueRef input) {
    bl_emitter *emitter = planes->emitter;
    const bl_fourier_transform *fourier = planes->fourier;
    int lanes = planes->whole.count;
    LLVMValueRef zero = bl_int(emitter, 0);
    LLVMValueRef count = count_numbers(emitter, fourier->input_count, fourier->input_parts);
    LLVMValueRef stride = bl_planes_bytes(planes, bl_kernel_integer(emitter, fourier->row_stride));
    numbers row = find_numbers(planes, fourier->input_parts);
    LLVMBasicBlockRef pending = bl_if(emitter, is_one_row_of_pairs(planes, fourier->input_parts));
    for (bl_vector_loop pairs = bl_vector_loop_over(zero, halve(emitter, count), lanes, true);
         bl_vector_loop_next(emitter, &pairs);) {
        LLVMValueRef address = bl_pair_address(emitter, planes->dtype, input, pairs.index);
        bl_planes_store(planes, planes->current, pairs.index,
                        bl_planes_load_pairs(planes, address, pairs.lanes));
    }
    pending = bl_else(emitter, pending);
    for (bl_vector_loop squares = bl_vector_loop_over(zero, count, lanes, true);
         bl_vector_loop_next(emitter, &squares);) {
        LLVMValueRef vectors[BL_MOST_LANES],
            corner = bl_element(emitter, planes->dtype, input, squares.index);
        for (int lane = 0; lane < lanes; lane++)
            vectors[lane] =
                bl_load(emitter, planes->dtype,
                        bl_step_by_clamped(emitter, corner, bl_int(emitter, lane), planes->rows, stride),
                        squares.lanes);
        bl_transpose_vectors(emitter, planes->dtype, vectors, lanes);
        for (int lane = 0; lane < lanes; lane++)
            bl_store(emitter, planes->dtype, number_address(planes, &row, squares.index, lane), vectors[lane],
                     planes->whole);
    }
    bl_end_if(emitter, pending);
}

static void read_across(const bl_planes *planes, LLVMValueRef input) {
    bl_emitter *emitter = planes->emitter;
    const bl_fourier_transform *fourier = planes->fourier;
    LLVMValueRef zero = bl_int(emitter, 0);
    LLVMValueRef stride = bl_planes_bytes(planes, bl_kernel_integer(emitter, fourier->element_stride));
    numbers row = find_numbers(planes, fourier->input_parts);
    /* It runs once, and is only there for the mask. */
    for (bl_vector_loop rows = bl_vector_loop_over(zero, planes->rows, planes->whole.count, true);
         bl_vector_loop_next(emitter, &rows);) {
        bl_loop elements = bl_loop_enter(emitter, zero, bl_kernel_integer(emitter, fourier->input_count));
        LLVMValueRef address = bl_step_by(emitter, input, elements.index, stride);
        if (fourier->input_parts == 2)
            bl_planes_store(planes, planes->current, elements.index,
                            bl_planes_load_pairs(planes, address, rows.lanes));
        else
            bl_store(emitter, planes->dtype, any_number_address(planes, &row, elements.index),
                     bl_load(emitter, planes->dtype, address, rows.lanes), planes->whole);
        bl_loop_end(emitter, &elements, bl_int(emitter, 1));
    }
}

/* These two fill the spare planes, and return the bytes from one row of the epilogue to the next. */
static LLVMValueRef write_along(const bl_planes *planes) {
    bl_emitter *emitter = planes->emitter;
    const bl_fourier_transform *fourier = planes->fourier;
    int lanes = planes->whole.count;
    LLVMValueRef zero = bl_int(emitter, 0), step = bl_int(emitter, lanes),
                 output = bl_get(emitter, planes->spare);
    LLVMValueRef count = count_numbers(emitter, fourier->output_count, fourier->output_parts);
    LLVMValueRef stride =
        bl_planes_bytes(planes, LLVMBuildAnd(emitter->builder, bl_int_add(emitter, count, step),
                                             bl_int(emitter, -lanes), ""));
    numbers row = find_numbers(planes, fourier->output_parts);
    LLVMBasicBlockRef pending = bl_if(emitter, is_one_row_of_pairs(planes, fourier->output_parts));
    bl_loop pairs = bl_loop_enter(emitter, zero, halve(emitter, count));
    bl_planes_store_pairs(planes, output, pairs.index, bl_planes_load(planes, pairs.index));
    bl_loop_end(emitter, &pairs, step);
    pending = bl_else(emitter, pending);
    bl_loop squares = bl_loop_enter(emitter, zero, count);
    LLVMValueRef vectors[BL_MOST_LANES], corner = bl_element(emitter, planes->dtype, output, squares.index);
    for (int lane = 0; lane < lanes; lane++)
        vectors[lane] =
            bl_load(emitter, planes->dtype, number_address(planes, &row, squares.index, lane), planes->whole);
    bl_transpose_vectors(emitter, planes->dtype, vectors, lanes);
    /* Backwards, so that the last row overwrites the lanes that were stored in its place. */
    for (int lane = lanes - 1; lane >= 0; lane--)
        bl_store(emitter, planes->dtype,
                 bl_step_by_clamped(emitter, corner, bl_int(emitter, lane), planes->rows, stride),
                 vectors[lane], planes->whole);
    bl_loop_end(emitter, &squares, step);
    bl_end_if(emitter, pending);
    return stride;
}

static LLVMValueRef write_across(const bl_planes *planes) {
    bl_emitter *emitter = planes->emitter;
    const bl_fourier_transform *fourier = planes->fourier;
    LLVMValueRef stride =
        bl_planes_bytes(planes, bl_int(emitter, (int64_t)planes->whole.count * fourier->output_parts));
    numbers row = find_numbers(planes, fourier->output_parts);
    bl_loop elements =
        bl_loop_enter(emitter, bl_int(emitter, 0), bl_kernel_integer(emitter, fourier->output_count));
    LLVMValueRef address = bl_step_by(emitter, bl_get(emitter, planes->spare), elements.index, stride);
    if (fourier->output_parts == 2)
        bl_planes_store_pairs(planes, address, bl_int(emitter, 0), bl_planes_load(planes, elements.index));
    else
        bl_store(
            emitter, planes->dtype, address,
            bl_load(emitter, planes->dtype, any_number_address(planes, &row, elements.index), planes->whole),
            planes->whole);
    bl_loop_end(emitter, &elements, bl_int(emitter, 1));
    return stride;
}

/* From the spectrum z of a real signal's pairs to its own, or back. With a = z[k] and b = conj(z[length -
 * k]):
 *
 *     forwards    x[k] = ((a + b) - i w^k (a - b)) / 2          where z repeats after its length
 *     backwards   x[k] = (a + b) + i conj(w^k) (a - b)
 */
static void store_untangled(const bl_planes *planes, LLVMValueRef k, bl_complex_vector a, bl_complex_vector b,
                            bl_complex_vector w) {
    bl_emitter *emitter = planes->emitter;
    LLVMBuilderRef builder = emitter->builder;
    bool is_inverse = planes->fourier->is_inverse;
    LLVMValueRef cosine = is_inverse ? LLVMBuildFNeg(builder, w.real, "") : w.real;
    bl_complex_vector apart = {LLVMBuildFSub(builder, a.real, b.real, ""),
                               LLVMBuildFAdd(builder, a.imaginary, b.imaginary, "")};
    bl_complex_vector x = {LLVMBuildFAdd(builder, a.real, b.real, ""),
                           LLVMBuildFSub(builder, a.imaginary, b.imaginary, "")};
    x.real = bl_emit_multiply_add(emitter, w.imaginary, apart.real,
                                  bl_emit_multiply_add(emitter, cosine, apart.imaginary, x.real));
    x.imaginary = bl_emit_multiply_add(
        emitter, w.imaginary, apart.imaginary,
        bl_emit_multiply_add(emitter, LLVMBuildFNeg(builder, cosine, ""), apart.real, x.imaginary));
    if (!is_inverse)
        x = (bl_complex_vector){LLVMBuildFMul(builder, x.real, bl_real_like(x.real, 0.5), ""),
                                LLVMBuildFMul(builder, x.imaginary, bl_real_like(x.real, 0.5), "")};
    bl_planes_store(planes, planes->spare, k, x);
}

static bl_complex_vector reversed(const bl_planes *planes, bl_complex_vector z) {
    int lanes = planes->whole.count;
    return (bl_complex_vector){bl_extract_lanes(planes->emitter, z.real, NULL, lanes - 1, -1, lanes),
                               bl_extract_lanes(planes->emitter, z.imaginary, NULL, lanes - 1, -1, lanes)};
}

/* Lanes are rows. For a single row they are frequencies, as far as none of those wraps around. */
static void untangle(const bl_planes *planes, LLVMValueRef count) {
    bl_emitter *emitter = planes->emitter;
    LLVMValueRef zero = bl_int(emitter, 0), one = bl_int(emitter, 1),
                 lanes = bl_int(emitter, planes->whole.count);
    bl_loop elements = bl_loop_enter(emitter, zero, count);
    LLVMValueRef k = elements.index, mirror = bl_int_subtract(emitter, planes->length, k);
    LLVMValueRef twiddle =
        bl_pair_address(emitter, planes->dtype, bl_kernel_address(emitter, planes->fourier->twiddles), k);
    LLVMValueRef is_inside = LLVMBuildAnd(emitter->builder, bl_int_less(emitter, zero, k),
                                          bl_int_less(emitter, lanes, mirror), "");
    LLVMValueRef takes_many = LLVMBuildAnd(emitter->builder, is_one_row_of_pairs(planes, 2), is_inside, "");
    LLVMBasicBlockRef pending = bl_if(emitter, takes_many);
    LLVMValueRef lowest = bl_int_add(emitter, bl_int_subtract(emitter, mirror, lanes), one);
    store_untangled(planes, k, bl_planes_load(planes, k), reversed(planes, bl_planes_load(planes, lowest)),
                    bl_planes_load_pairs(planes, twiddle, planes->whole));
    pending = bl_else(emitter, pending);
    LLVMValueRef own = k;
    if (!planes->fourier->is_inverse) {
        own = bl_select(emitter, bl_int_less(emitter, zero, mirror), k,
                        bl_int_subtract(emitter, k, planes->length));
        mirror = bl_select(emitter, bl_int_less(emitter, zero, own),
                           bl_int_subtract(emitter, planes->length, own), zero);
    }
    store_untangled(planes, k, bl_planes_load(planes, own), bl_planes_load(planes, mirror),
                    bl_load_twiddle(emitter, planes->dtype, twiddle));
    bl_end_if(emitter, pending);
    bl_loop_end(emitter, &elements, bl_select(emitter, takes_many, lanes, one));
    bl_planes_advance(planes);
}

/* From half of a real signal's spectrum to what the passes take. The imaginary part of a frequency that is
 * its own mirror image is ignored. */
static void complete_spectrum(const bl_planes *planes) {
    bl_emitter *emitter = planes->emitter;
    LLVMValueRef one = bl_int(emitter, 1);
    bl_planes_clear(planes, BL_IMAGINARY_PLANE, bl_int(emitter, 0), one);
    LLVMBasicBlockRef pending = bl_if(emitter, planes->is_halved);
    bl_planes_clear(planes, BL_IMAGINARY_PLANE, planes->length, one);
    untangle(planes, planes->length);
    pending = bl_else(emitter, pending);
    bl_loop elements =
        bl_loop_begin(emitter, bl_kernel_integer(emitter, planes->fourier->input_count), planes->length);
    bl_complex_vector z = bl_planes_load(planes, bl_int_subtract(emitter, planes->length, elements.index));
    z.imaginary = LLVMBuildFNeg(emitter->builder, z.imaginary, "");
    bl_planes_store(planes, planes->current, elements.index, z);
    bl_loop_end(emitter, &elements, one);
    bl_end_if(emitter, pending);
}

static void transform_block(const bl_planes *planes) {
    bl_emitter *emitter = planes->emitter;
    const bl_fourier_transform *fourier = planes->fourier;
    if (fourier->output_parts == 1)
        complete_spectrum(planes);
    if (fourier->input_parts == 1) {
        LLVMBasicBlockRef pending = bl_if(emitter, LLVMBuildNot(emitter->builder, planes->is_halved, ""));
        bl_planes_clear(planes, BL_IMAGINARY_PLANE, bl_int(emitter, 0), planes->length);
        bl_end_if(emitter, pending);
    }
    bl_emit_fourier_passes(planes);
    if (fourier->input_parts == 1) {
        LLVMBasicBlockRef pending = bl_if(emitter, planes->is_halved);
        untangle(planes, bl_kernel_integer(emitter, fourier->output_count));
        pending = bl_else(emitter, pending);
        /* Bluestein's method leaves a rounding error here, which would show in the angle. */
        bl_planes_clear(planes, BL_IMAGINARY_PLANE, bl_int(emitter, 0), bl_int(emitter, 1));
        bl_end_if(emitter, pending);
    }
}

void bl_emit_fourier_kernel(bl_emitter *emitter, const bl_kernel *kernel) {
    const bl_fourier_transform *fourier = &kernel->fourier;
    bl_planes planes = {.emitter = emitter,
                        .fourier = fourier,
                        .dtype = kernel->dtype,
                        .whole = bl_whole_vector(emitter, kernel->dtype)};
    LLVMValueRef one = bl_int(emitter, 1), two = bl_int(emitter, 2);
    LLVMValueRef length = bl_kernel_integer(emitter, fourier->length);
    planes.is_halved = fourier->input_parts != fourier->output_parts
                           ? bl_int_is_multiple(emitter, length, two)
                           : LLVMConstNull(emitter->module->int1);
    planes.length = bl_select(emitter, planes.is_halved, halve(emitter, length), length);
    planes.are_exchanged = fourier->is_inverse;
    bl_emit_fourier_setup(&planes);
    LLVMValueRef group_rows = bl_kernel_integer(emitter, fourier->group_rows);
    LLVMValueRef block_rows = bl_kernel_integer(emitter, fourier->block_rows);
    LLVMValueRef group_blocks = bl_int_divide(
        emitter, bl_int_add(emitter, group_rows, bl_int_subtract(emitter, block_rows, one)), block_rows);

    bl_loop tasks = bl_loop_enter(emitter, bl_parameter(emitter, BL_PARAMETER_BEGIN),
                                  bl_parameter(emitter, BL_PARAMETER_END));
    LLVMValueRef group = bl_int_divide(emitter, tasks.index, group_blocks);
    LLVMValueRef first = bl_int_multiply(
        emitter, bl_int_subtract(emitter, tasks.index, bl_int_multiply(emitter, group, group_blocks)),
        block_rows);
    bl_planes_start(&planes,
                    bl_int_minimum(emitter, block_rows, bl_int_subtract(emitter, group_rows, first)));
    LLVMValueRef input =
        bl_element(emitter, kernel->dtype, bl_kernel_address(emitter, fourier->input),
                   bl_distance(emitter, (LLVMValueRef[]){group, first},
                               (bl_kernel_word[]){fourier->group_stride, fourier->row_stride}, 2));
    (fourier->reads_across ? read_across : read_along)(&planes, input);
    transform_block(&planes);

    LLVMValueRef count = bl_kernel_integer(emitter, fourier->output_count);
    LLVMValueRef parts = bl_int(emitter, fourier->output_parts);
    bl_block result = {.row_bytes = (fourier->writes_across ? write_across : write_along)(&planes)};
    result.elements = bl_get(emitter, planes.spare);
    if (fourier->writes_across) {
        result.first_row = bl_int_multiply(emitter, group, count);
        result.row_count = count;
        result.first_column = bl_int_multiply(emitter, first, parts);
        result.column_count = bl_int_multiply(emitter, planes.rows, parts);
    } else {
        result.first_row = bl_int_add(emitter, bl_int_multiply(emitter, group, group_rows), first);
        result.row_count = planes.rows;
        result.first_column = bl_int(emitter, 0);
        result.column_count = bl_int_multiply(emitter, count, parts);
    }
    bl_emit_epilogue(emitter, kernel, &result);
    bl_loop_end(emitter, &tasks, one);
}
