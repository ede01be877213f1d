#include "codegen/gemm/microkernels.h"

#include "codegen/loops/operations.h"

const bl_gemm_microkernels bl_fma_microkernels = {bl_emit_pack, bl_emit_tiles, bl_emit_dot, bl_emit_axpy};
const bl_gemm_microkernels bl_dequantizing_microkernels = {bl_emit_dequantizing_pack, bl_emit_tiles,
                                                           bl_emit_dot, bl_emit_axpy};
const bl_gemm_microkernels bl_integer_microkernels = {
    .pack = bl_emit_pack, .tiles = bl_emit_tiles, .dot = bl_emit_dot};
const bl_gemm_microkernels bl_dot_product_microkernels = {.pack = bl_emit_pack, .tiles = bl_emit_tiles};

void bl_emit_format_microkernel(bl_emitter *emitter, const bl_kernel *kernel) {
    const bl_gemm_format *format = bl_format_of(emitter, kernel);
    bl_microkernel_emitter *const emitters[] = {[BL_MICROKERNEL_PACK] = format->microkernels->pack,
                                                [BL_MICROKERNEL_TILES] = format->microkernels->tiles,
                                                [BL_MICROKERNEL_DOT] = format->microkernels->dot,
                                                [BL_MICROKERNEL_AXPY] = format->microkernels->axpy,
                                                [BL_MICROKERNEL_TURN] = format->microkernels->pack,
                                                [BL_MICROKERNEL_UNPACK] = format->microkernels->pack,
                                                [BL_MICROKERNEL_QUANTIZED_TILES] =
                                                    format->microkernels->tiles,
                                                [BL_MICROKERNEL_QUANTIZED_GEMV] = format->microkernels->dot};
    if (format->features != NULL)
        LLVMAddTargetDependentFunctionAttr(emitter->function, "target-features", format->features);
    emitters[kernel->kind](emitter, kernel);
}

void bl_take_parameters(const bl_emitter *emitter, LLVMValueRef *arguments) {
    LLVMGetParams(emitter->function, arguments);
}

LLVMValueRef bl_vector_at(const bl_emitter *emitter, LLVMValueRef address, int vector) {
    return bl_advance(emitter, address,
                      bl_int(emitter, (int64_t)vector * emitter->module->target->vector_bytes));
}

LLVMValueRef bl_b_step(const bl_emitter *emitter, const bl_kernel *kernel, LLVMValueRef address,
                       LLVMValueRef index) {
    return bl_element(emitter, bl_step_dtype(bl_format_of(emitter, kernel)), address, index);
}

LLVMValueRef bl_load_b(bl_emitter *emitter, const bl_kernel *kernel, LLVMValueRef address, bl_lanes lanes) {
    const bl_gemm_format *format = bl_format_of(emitter, kernel);
    bl_dtype stored = bl_step_dtype(format);
    LLVMValueRef steps = bl_load(emitter, stored, address, lanes);
    if (format->kr == 1 || stored == format->accumulator)
        return bl_emit_cast(emitter, steps, stored, kernel->dtype);
    LLVMValueRef elements =
        LLVMBuildBitCast(emitter->builder, steps, bl_type(emitter, format->b, lanes.count * format->kr), "");
    return LLVMBuildBitCast(emitter->builder, bl_emit_cast(emitter, elements, format->b, format->a),
                            bl_type(emitter, kernel->dtype, lanes.count), "");
}

LLVMValueRef bl_emit_integer_multiply_add(const bl_emitter *emitter, LLVMValueRef a, LLVMValueRef b,
                                          LLVMValueRef sum) {
    return LLVMBuildAdd(emitter->builder, LLVMBuildMul(emitter->builder, a, b, ""), sum, "");
}

LLVMValueRef bl_add_sums(const bl_emitter *emitter, LLVMValueRef left, LLVMValueRef right) {
    bool is_integer = LLVMGetTypeKind(LLVMGetElementType(LLVMTypeOf(left))) == LLVMIntegerTypeKind;
    return LLVMBuildBinOp(emitter->builder, is_integer ? LLVMAdd : LLVMFAdd, left, right, "");
}

void bl_prefetch_tile(const bl_emitter *emitter, const bl_kernel *kernel, LLVMValueRef first,
                      LLVMValueRef stride, int rows) {
    int bytes = kernel->microkernel.vectors * emitter->module->target->vector_bytes;
    for (int row = 0; row < rows; row++, first = bl_advance(emitter, first, stride))
        for (int byte = 0; byte < bytes; byte += BL_LINE_BYTES)
            bl_prefetch_for(emitter, bl_advance(emitter, first, bl_int(emitter, byte)), BL_WRITE_NEXT);
}
