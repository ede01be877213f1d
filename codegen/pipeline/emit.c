#include "codegen/pipeline/emit.h"

#include "codegen/gemm/emit.h"
#include "codegen/gemm/microkernels.h"
#include "codegen/gemm/quantized.h"
#include "codegen/loops/fourier.h"
#include "codegen/loops/sort.h"
#include "support/os/float_mode.h"

LLVMValueRef bl_emit_kernel(bl_module *module, const bl_kernel *kernel, const char *name) {
    BL_USE_IEEE_FLOAT_MODE();
    static const struct {
        const bl_prototype *prototype;
        void (*emit)(bl_emitter *emitter, const bl_kernel *kernel);
    } kinds[] = {
        [BL_KERNEL_LOOPS] = {&bl_kernel_prototype, NULL},
        [BL_KERNEL_GEMM] = {&bl_kernel_prototype, bl_emit_gemm_kernel},
        [BL_KERNEL_ATTENTION] = {&bl_kernel_prototype, bl_emit_attention_kernel},
        [BL_KERNEL_DECODING] = {&bl_kernel_prototype, bl_emit_decoding_kernel},
        [BL_KERNEL_MERGING] = {&bl_kernel_prototype, bl_emit_merging_kernel},
        [BL_KERNEL_WINOGRAD] = {&bl_kernel_prototype, bl_emit_winograd_kernel},
        [BL_KERNEL_DEPTHWISE] = {&bl_kernel_prototype, bl_emit_depthwise_kernel},
        [BL_KERNEL_PLANAR] = {&bl_kernel_prototype, bl_emit_planar_kernel},
        [BL_KERNEL_QUANTIZED] = {&bl_kernel_prototype, bl_emit_quantized_kernel},
        [BL_KERNEL_SORT] = {&bl_kernel_prototype, bl_emit_sort_kernel},
        [BL_KERNEL_FOURIER] = {&bl_kernel_prototype, bl_emit_fourier_kernel},
        [BL_MICROKERNEL_BUTTERFLIES] = {&bl_butterflies_prototype, bl_emit_butterflies},
        [BL_MICROKERNEL_QUANTIZED_TILES] = {&bl_quantized_prototype, bl_emit_format_microkernel},
        [BL_MICROKERNEL_QUANTIZED_GEMV] = {&bl_quantized_gemv_prototype, bl_emit_format_microkernel},
        [BL_MICROKERNEL_TURN] = {&bl_turn_prototype, bl_emit_format_microkernel},
        [BL_MICROKERNEL_UNPACK] = {&bl_unpack_prototype, bl_emit_format_microkernel},
        [BL_MICROKERNEL_TILES] = {&bl_tiles_prototype, bl_emit_format_microkernel},
        [BL_MICROKERNEL_PACK] = {&bl_pack_prototype, bl_emit_format_microkernel},
        [BL_MICROKERNEL_DOT] = {&bl_gemv_prototype, bl_emit_format_microkernel},
        [BL_MICROKERNEL_AXPY] = {&bl_gemv_prototype, bl_emit_format_microkernel},
        [BL_MICROKERNEL_TRANSPOSE] = {&bl_transpose_prototype, bl_emit_transpose},
        [BL_MICROKERNEL_INDIRECTION] = {&bl_indirection_prototype, bl_emit_indirection},
        [BL_MICROKERNEL_DEPTHWISE] = {&bl_depthwise_prototype, bl_emit_depthwise},
        [BL_MICROKERNEL_BAND] = {&bl_band_prototype, bl_emit_band},
        [BL_MICROKERNEL_PLANAR] = {&bl_planar_prototype, bl_emit_planar_tiles},
        [BL_MICROKERNEL_WINOGRAD_IMAGE] = {&bl_winograd_image_prototype, bl_emit_winograd_image},
        [BL_MICROKERNEL_WINOGRAD_FILTERS] = {&bl_winograd_filters_prototype, bl_emit_winograd_filters},
        [BL_MICROKERNEL_WINOGRAD_RESULT] = {&bl_winograd_result_prototype, bl_emit_winograd_result},
    };
    bl_emitter emitter;
    bl_emitter_start(&emitter, module, name, kinds[kernel->kind].prototype);
    LLVMValueRef has_failed = NULL;
    if (kernel->kind == BL_KERNEL_LOOPS)
        has_failed = bl_emit_loops(&emitter, &kernel->nest);
    else
        kinds[kernel->kind].emit(&emitter, kernel);
    bl_emitter_finish(&emitter, has_failed);
    return emitter.function;
}
