#include "codegen/loops/fourier_planes.h"

void bl_planes_start(bl_planes *planes, LLVMValueRef rows) {
    bl_emitter *emitter = planes->emitter;
    LLVMValueRef first = bl_scratch_at(emitter, planes->fourier->planes);
    LLVMValueRef plane_bytes = bl_kernel_integer(emitter, planes->fourier->plane_bytes);
    planes->rows = rows;
    planes->row_bytes = bl_planes_bytes(planes, rows);
    planes->current = bl_variable(emitter, first);
    planes->spare = bl_variable(emitter, bl_step_by(emitter, first, bl_int(emitter, 2), plane_bytes));
}

LLVMValueRef bl_planes_bytes(const bl_planes *planes, LLVMValueRef numbers) {
    return bl_int_multiply(planes->emitter, numbers,
                           bl_int(planes->emitter, bl_dtype_table[planes->dtype].bytes));
}

LLVMValueRef bl_planes_address(const bl_planes *planes, LLVMValueRef pair, int plane, LLVMValueRef element) {
    bl_emitter *emitter = planes->emitter;
    LLVMValueRef start = bl_get(emitter, pair);
    if ((plane == BL_IMAGINARY_PLANE) != planes->are_exchanged)
        start = bl_advance(emitter, start, bl_kernel_integer(emitter, planes->fourier->plane_bytes));
    return bl_step_by(emitter, start, element, planes->row_bytes);
}

bl_complex_vector bl_planes_load(const bl_planes *planes, LLVMValueRef element) {
    LLVMValueRef real = bl_planes_address(planes, planes->current, BL_REAL_PLANE, element);
    LLVMValueRef imaginary = bl_planes_address(planes, planes->current, BL_IMAGINARY_PLANE, element);
    return (bl_complex_vector){bl_load(planes->emitter, planes->dtype, real, planes->whole),
                               bl_load(planes->emitter, planes->dtype, imaginary, planes->whole)};
}

void bl_planes_store(const bl_planes *planes, LLVMValueRef pair, LLVMValueRef element, bl_complex_vector z) {
    bl_store(planes->emitter, planes->dtype, bl_planes_address(planes, pair, BL_REAL_PLANE, element), z.real,
             planes->whole);
    bl_store(planes->emitter, planes->dtype, bl_planes_address(planes, pair, BL_IMAGINARY_PLANE, element),
             z.imaginary, planes->whole);
}

void bl_planes_clear(const bl_planes *planes, int plane, LLVMValueRef first, LLVMValueRef count) {
    bl_emitter *emitter = planes->emitter;
    LLVMValueRef start = bl_planes_address(planes, planes->current, plane, first);
    LLVMValueRef zeros = LLVMConstNull(bl_type(emitter, planes->dtype, planes->whole.count));
    for (bl_vector_loop vectors = bl_vector_loop_over(
             bl_int(emitter, 0), bl_int_multiply(emitter, count, planes->rows), planes->whole.count, true);
         bl_vector_loop_next(emitter, &vectors);)
        bl_store(emitter, planes->dtype, bl_element(emitter, planes->dtype, start, vectors.index), zeros,
                 vectors.lanes);
}

void bl_planes_advance(const bl_planes *planes) {
    LLVMValueRef current = bl_get(planes->emitter, planes->current);
    bl_set(planes->emitter, planes->current, bl_get(planes->emitter, planes->spare));
    bl_set(planes->emitter, planes->spare, current);
}

void bl_planes_store_pairs(const bl_planes *planes, LLVMValueRef array, LLVMValueRef first,
                           bl_complex_vector z) {
    bl_store_pairs(planes->emitter, planes->dtype,
                   bl_pair_address(planes->emitter, planes->dtype, array, first), z.real, z.imaginary, NULL,
                   planes->whole);
}

bl_complex_vector bl_planes_load_pairs(const bl_planes *planes, LLVMValueRef address, bl_lanes lanes) {
    bl_emitter *emitter = planes->emitter;
    LLVMValueRef both = bl_load_pairs(emitter, planes->dtype, address, lanes);
    return (bl_complex_vector){bl_extract_lanes(emitter, both, NULL, 0, 2, lanes.count),
                               bl_extract_lanes(emitter, both, NULL, 1, 2, lanes.count)};
}

LLVMValueRef bl_planes_have_one_row(const bl_planes *planes) {
    return bl_int_less(planes->emitter, planes->rows, bl_int(planes->emitter, 2));
}
