#include "codegen/gemm/microkernels.h"

#include "codegen/loops/operations.h"

void bl_call_routine(bl_emitter *emitter, bl_term routine, const char *signature, LLVMValueRef *arguments) {
    LLVMTypeRef type = bl_function_type(emitter->module, signature);
    LLVMBuildCall2(emitter->builder, type, bl_term_address(emitter, routine), arguments,
                   LLVMCountParamTypes(type), "");
}

LLVMValueRef bl_parameter(const bl_emitter *emitter, int index) {
    return LLVMGetParam(emitter->function, index);
}

bl_lanes bl_whole_vector(const bl_emitter *emitter, bl_dtype dtype) {
    return (bl_lanes){emitter->module->target->vector_bytes / bl_dtype_table[dtype].bytes, NULL};
}

LLVMValueRef bl_step_by(const bl_emitter *emitter, LLVMValueRef address, LLVMValueRef count,
                        LLVMValueRef stride) {
    return bl_advance(emitter, address, bl_int_multiply(emitter, count, stride));
}

LLVMValueRef bl_vector_at(const bl_emitter *emitter, LLVMValueRef address, int vector) {
    return bl_advance(emitter, address,
                      bl_int(emitter, (int64_t)vector * emitter->module->target->vector_bytes));
}

LLVMValueRef bl_load_source(bl_emitter *emitter, const bl_kernel *kernel, LLVMValueRef address,
                            bl_lanes lanes) {
    bl_dtype source_dtype = kernel->routine.source_dtype;
    return bl_emit_cast(emitter, bl_load(emitter, source_dtype, address, lanes), source_dtype, kernel->dtype);
}

LLVMValueRef bl_column_at(const bl_emitter *emitter, LLVMValueRef first, LLVMValueRef column,
                          LLVMValueRef columns, LLVMValueRef stride) {
    return bl_step_by(emitter, first,
                      bl_least(emitter, column, bl_int_subtract(emitter, columns, bl_int(emitter, 1))),
                      stride);
}
