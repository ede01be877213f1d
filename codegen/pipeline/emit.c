#include "codegen/pipeline/emit.h"

#include "codegen/gemm/emit.h"
#include "codegen/gemm/microkernels.h"
#include "support/os/float_mode.h"

LLVMValueRef bl_emit_kernel(bl_module *module, const bl_kernel *kernel, const char *name) {
    BL_USE_IEEE_FLOAT_MODE();
    static const struct {
        const char *signature;
        void (*emit)(bl_emitter *emitter, const bl_kernel *kernel);
    } kinds[] = {
        [BL_KERNEL_LOOPS] = {BL_KERNEL_SIGNATURE, NULL},
        [BL_KERNEL_PRODUCT] = {BL_KERNEL_SIGNATURE, bl_emit_product_kernel},
        [BL_KERNEL_ATTENTION] = {BL_KERNEL_SIGNATURE, bl_emit_attention_kernel},
        [BL_KERNEL_WINOGRAD] = {BL_KERNEL_SIGNATURE, bl_emit_winograd_kernel},
        [BL_ROUTINE_TILES] = {BL_TILES_SIGNATURE, bl_emit_tiles},
        [BL_ROUTINE_PACK] = {BL_PACK_SIGNATURE, bl_emit_pack},
        [BL_ROUTINE_STREAM] = {BL_DOT_SIGNATURE, bl_emit_stream},
        [BL_ROUTINE_TRANSPOSE] = {BL_TRANSPOSE_SIGNATURE, bl_emit_transpose},
        [BL_ROUTINE_DOT] = {BL_DOT_SIGNATURE, bl_emit_dot},
    };
    bl_emitter emitter;
    bl_emitter_start(&emitter, module, name, kinds[kernel->kind].signature);
    LLVMValueRef has_failed = NULL;
    if (kernel->kind == BL_KERNEL_LOOPS)
        has_failed = bl_emit_loops(&emitter, &kernel->nest);
    else
        kinds[kernel->kind].emit(&emitter, kernel);
    bl_emitter_finish(&emitter, has_failed);
    return emitter.function;
}
