#include "codegen/gemm/microkernels.h"

#include "codegen/loops/operations.h"

LLVMValueRef bl_vector_at(const bl_emitter *emitter, LLVMValueRef address, int vector) {
    return bl_advance(emitter, address,
                      bl_int(emitter, (int64_t)vector * emitter->module->target->vector_bytes));
}

LLVMValueRef bl_load_source(bl_emitter *emitter, const bl_kernel *kernel, LLVMValueRef address,
                            bl_lanes lanes) {
    bl_dtype source_dtype = kernel->microkernel.source_dtype;
    return bl_emit_cast(emitter, bl_load(emitter, source_dtype, address, lanes), source_dtype, kernel->dtype);
}
