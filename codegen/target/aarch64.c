/* AArch64, which under Linux always has NEON. */
#include "codegen/gemm/format.h"
#include "codegen/llvm/instruction_set.h"
#include "codegen/loops/operations.h"
#include "codegen/target/targets.h"
#include "support/os/arm_features.h"

static LLVMValueRef multiply_bytes(const bl_emitter *emitter, const char *intrinsic, LLVMValueRef left,
                                   LLVMValueRef right, LLVMValueRef sum) {
    LLVMTypeRef types[] = {LLVMTypeOf(sum), bl_type(emitter, BL_INT8, 4 * bl_lane_count(sum))};
    LLVMValueRef arguments[] = {sum, LLVMBuildBitCast(emitter->builder, left, types[1], ""),
                                LLVMBuildBitCast(emitter->builder, right, types[1], "")};
    return bl_call_intrinsic(emitter, intrinsic, types, BL_COUNT_OF(types), arguments,
                             BL_COUNT_OF(arguments));
}

/* sdot, both of whose operands are signed. Weights of 4 bits are the same either way. Only its last operand
 * can be a lane. */
static LLVMValueRef emit_signed_dot(const bl_emitter *emitter, LLVMValueRef a, LLVMValueRef b,
                                    LLVMValueRef sum) {
    return multiply_bytes(emitter, "llvm.aarch64.neon.sdot", b, a, sum);
}

static LLVMValueRef emit_byte_matrices(const bl_emitter *emitter, LLVMValueRef a, LLVMValueRef b,
                                       LLVMValueRef sum) {
    return multiply_bytes(emitter, "llvm.aarch64.neon.smmla", a, b, sum);
}

/* bfmmla treats subnormals as zero, and rounds its float32 sums to odd. Both are far below bfloat16's
 * rounding. */
static LLVMValueRef emit_bfloat16_matrices(const bl_emitter *emitter, LLVMValueRef a, LLVMValueRef b,
                                           LLVMValueRef sum) {
    LLVMTypeRef type = LLVMVectorType(LLVMBFloatTypeInContext(emitter->module->context), 8);
    LLVMValueRef arguments[] = {sum, LLVMBuildBitCast(emitter->builder, a, type, ""),
                                LLVMBuildBitCast(emitter->builder, b, type, "")};
    return bl_call_intrinsic(emitter, "llvm.aarch64.neon.bfmmla", NULL, 0, arguments, BL_COUNT_OF(arguments));
}

#define WITH_DOT_PRODUCT .features = "+neon,+dotprod", .runs_here = bl_arm_supports_dot_product
#define WITH_BYTE_MATRICES                                                                                   \
    .multiply_matrices = emit_byte_matrices, .features = "+neon,+dotprod,+i8mm",                             \
    .runs_here = bl_arm_supports_byte_matrices
#define SIGNED_FORMATS(...)                                                                                  \
    BL_QUANTIZED_FORMAT(8, __VA_ARGS__, .multiply_add = emit_signed_dot, .takes_lanes = true,                \
                        .centers_weights = true),                                                            \
        BL_QUANTIZED_FORMAT(4, __VA_ARGS__, .multiply_add = emit_signed_dot, .takes_lanes = true)

static const bl_gemm_format formats[] = {
    /* To interleave the rows of A takes the same units as a multiplication, so tiles of matrices are wide. */
    BL_BFLOAT16_FORMAT(4, 24, .multiply_matrices = emit_bfloat16_matrices, .features = "+neon,+bf16",
                       .runs_here = bl_arm_supports_bfloat16),
    BL_FMA_FORMATS(6, 64),
    BL_INTEGER_FORMAT(BL_INT8, 4, 4, 24, emit_signed_dot, WITH_BYTE_MATRICES),
    BL_INTEGER_FORMAT(BL_INT8, 4, 6, 16, emit_signed_dot, WITH_DOT_PRODUCT),
    SIGNED_FORMATS(4, 16, WITH_BYTE_MATRICES),
    SIGNED_FORMATS(3, 16, WITH_DOT_PRODUCT),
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
     .multiplies_by_lane = true,
     .has_float16_conversions = true},
    {0},
};

static LLVMValueRef emit_finished(const bl_emitter *emitter, LLVMValueRef vector) {
    static const char constraints[] = "=w,0,~{memory}";
    LLVMTypeRef type = LLVMTypeOf(vector);
    LLVMValueRef nothing =
        LLVMGetInlineAsm(LLVMFunctionType(type, &type, 1, false), "", 0, constraints, sizeof constraints - 1,
                         true, false, LLVMInlineAsmDialectATT, false);
    return BL_CALL_ADDRESS(emitter, type, nothing, vector);
}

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

const bl_instruction_set bl_aarch64 = {.targets = targets,
                                       .runs_here = runs_here,
                                       .emit_cpu_test = emit_cpu_test,
                                       .emit_finished = emit_finished};
