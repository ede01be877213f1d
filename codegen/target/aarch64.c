/* AArch64, which under Linux always has NEON. */
#include "codegen/gemm/format.h"
#include "codegen/llvm/instruction_set.h"
#include "codegen/loops/operations.h"
#include "codegen/target/targets.h"
#include "support/os/arm_features.h"

/* sdot, both of whose operands are signed. Weights of 4 bits are the same either way. */
static LLVMValueRef emit_signed_dot(const bl_emitter *emitter, LLVMValueRef a, LLVMValueRef b,
                                    LLVMValueRef sum) {
    LLVMTypeRef types[] = {LLVMTypeOf(sum), bl_type(emitter, BL_INT8, 4 * bl_lane_count(sum))};
    LLVMValueRef arguments[] = {sum, LLVMBuildBitCast(emitter->builder, b, types[1], ""),
                                LLVMBuildBitCast(emitter->builder, a, types[1], "")};
    return bl_call_intrinsic(emitter, "llvm.aarch64.neon.sdot", types, BL_COUNT_OF(types), arguments,
                             BL_COUNT_OF(arguments));
}

#define WITH_DOT_PRODUCT .features = "+neon,+dotprod", .runs_here = bl_arm_supports_dot_product

static const bl_gemm_format formats[] = {
    BL_FMA_FORMATS(6, 64),
    BL_INTEGER_FORMAT(BL_INT8, 4, 6, 16, emit_signed_dot, WITH_DOT_PRODUCT),
    BL_QUANTIZED_FORMAT(8, 4, 16, .multiply_add = emit_signed_dot, .centers_weights = true, WITH_DOT_PRODUCT),
    BL_QUANTIZED_FORMAT(4, 4, 16, .multiply_add = emit_signed_dot, WITH_DOT_PRODUCT),
    BL_QUANTIZED_FORMATS(2, 8, .multiply_add = bl_emit_plain_byte_dot),
    {0},
};

static const bl_target targets[] = {
    {.name = "aarch64",
     .alias = "neon",
     .triple = "aarch64-unknown-linux-gnu",
     .cpu = "generic",
     .features = "+neon",
     .instructions = &bl_aarch64,
     .vector_bytes = 16,
     .vector_registers = 32,
     .formats = formats,
     .extension = bl_arm_supports_dot_product,
     .extended_name = "aarch64+dotprod",
     .caches = {32 << 10, 512 << 10},
     .has_fma = true,
     .has_float16_conversions = true},
    {0},
};

static bool runs_here(const bl_target *target) {
    (void)target;
#if defined(__aarch64__)
    return true;
#else
    return false;
#endif
}

/* Every Mac has the dot product. Linux tells through getauxval. */
static void emit_cpu_test(bl_emitter *emitter, const bl_target *target, bool with_extension) {
    enum { HARDWARE_CAPABILITIES = 16, DOT_PRODUCT = 1 << 20 };
    if (!with_extension || strstr(target->triple, "linux") == NULL)
        return;
    LLVMValueRef key = bl_int(emitter, HARDWARE_CAPABILITIES);
    LLVMValueRef bits = bl_call_function(
        emitter, bl_library_function(emitter, "getauxval", emitter->module->int64, &key, 1), &key);
    LLVMValueRef present = LLVMBuildAnd(emitter->builder, bits, bl_int(emitter, DOT_PRODUCT), "");
    bl_return_if(emitter, LLVMBuildIsNull(emitter->builder, present, ""), bl_int32(emitter, BL_UNSUPPORTED));
}

const bl_instruction_set bl_aarch64 = {
    .targets = targets, .runs_here = runs_here, .emit_cpu_test = emit_cpu_test};
