/* x86-64, at the levels that its ABI defines. */
#include <llvm-c/Target.h>
#include <pthread.h>
#include <string.h>

#include "codegen/gemm/format.h"
#include "codegen/llvm/instruction_set.h"
#include "codegen/loops/operations.h"
#include "codegen/target/targets.h"
#include "codegen/target/x86_64_cpuid.h"

#define TRIPLE "x86_64-unknown-linux-gnu"

/* vdpbf16ps, which treats subnormals as zero. */
static LLVMValueRef emit_bfloat16_dot(const bl_emitter *emitter, LLVMValueRef a, LLVMValueRef b,
                                      LLVMValueRef sum) {
    LLVMTypeRef pairs =
        LLVMVectorType(LLVMBFloatTypeInContext(emitter->module->context), 2 * bl_lane_count(sum));
    LLVMValueRef arguments[] = {sum, LLVMBuildBitCast(emitter->builder, a, pairs, ""),
                                LLVMBuildBitCast(emitter->builder, b, pairs, "")};
    return bl_call_intrinsic(emitter, "llvm.x86.avx512bf16.dpbf16ps.512", NULL, 0, arguments,
                             BL_COUNT_OF(arguments));
}

/* Calls one of an instruction's intrinsics, for 128, 256 and 512 bits, on vectors that it takes as `dtype`.
 */
static LLVMValueRef call_by_width(const bl_emitter *emitter, const char *const names[3], bl_dtype dtype,
                                  LLVMValueRef *arguments, int count) {
    LLVMTypeRef element = LLVMGetElementType(LLVMTypeOf(arguments[0]));
    int bytes = bl_lane_count(arguments[0]) * (int)LLVMGetIntTypeWidth(element) / 8;
    for (int index = 0; index < count; index++)
        arguments[index] = LLVMBuildBitCast(emitter->builder, arguments[index],
                                            bl_type(emitter, dtype, bytes / bl_dtype_table[dtype].bytes), "");
    return bl_call_intrinsic(emitter, names[bytes / 32], NULL, 0, arguments, count);
}

/* pmaddubsw saturates, but not on rounded groups. */
static LLVMValueRef emit_byte_pairs(const bl_emitter *emitter, LLVMValueRef a, LLVMValueRef b) {
    static const char *const names[] = {"llvm.x86.ssse3.pmadd.ub.sw.128", "llvm.x86.avx2.pmadd.ub.sw",
                                        "llvm.x86.avx512.pmaddubs.w.512"};
    return call_by_width(emitter, names, BL_INT8, (LLVMValueRef[]){b, a}, 2);
}

/* pmaddwd. */
static LLVMValueRef emit_int16_pairs(const bl_emitter *emitter, LLVMValueRef a, LLVMValueRef b) {
    static const char *const names[] = {"llvm.x86.sse2.pmadd.wd", "llvm.x86.avx2.pmadd.wd",
                                        "llvm.x86.avx512.pmaddw.d.512"};
    return call_by_width(emitter, names, BL_INT16, (LLVMValueRef[]){a, b}, 2);
}

/* An empty instruction pins the sum. LLVM would otherwise regroup a tile's additions, and run out of
 * registers. */
static LLVMValueRef emit_ordered_add(const bl_emitter *emitter, LLVMValueRef sum, LLVMValueRef term) {
    static const char constraints[] = "=v,0";
    LLVMTypeRef type = LLVMTypeOf(sum);
    LLVMValueRef pin = LLVMGetInlineAsm(LLVMFunctionType(type, &type, 1, false), "", 0, constraints,
                                        strlen(constraints), true, false, LLVMInlineAsmDialectATT, false);
    return BL_CALL_ADDRESS(emitter, type, pin, bl_int_add(emitter, sum, term));
}

static LLVMValueRef emit_sums_of_pairs(const bl_emitter *emitter, LLVMValueRef pairs) {
    return emit_int16_pairs(emitter, pairs, bl_integer_like(pairs, 1));
}

/* Only -32768 times itself could overflow it, and these are widened bytes. */
static LLVMValueRef emit_int16_dot(const bl_emitter *emitter, LLVMValueRef a, LLVMValueRef b,
                                   LLVMValueRef sum) {
    return LLVMBuildAdd(emitter->builder, sum, emit_int16_pairs(emitter, a, b), "");
}

/* vpdpbusd, whose B is unsigned. */
static LLVMValueRef emit_byte_dot(const bl_emitter *emitter, LLVMValueRef a, LLVMValueRef b,
                                  LLVMValueRef sum) {
    static const char *const names[] = {"llvm.x86.avx512.vpdpbusd.128", "llvm.x86.avx512.vpdpbusd.256",
                                        "llvm.x86.avx512.vpdpbusd.512"};
    return call_by_width(emitter, names, BL_INT32, (LLVMValueRef[]){sum, b, a}, 3);
}

/* The same, with A unsigned. */
static LLVMValueRef emit_unsigned_a_dot(const bl_emitter *emitter, LLVMValueRef a, LLVMValueRef b,
                                        LLVMValueRef sum) {
    return emit_byte_dot(emitter, b, a, sum);
}

/* vpdpwssd. */
static LLVMValueRef emit_fused_int16_dot(const bl_emitter *emitter, LLVMValueRef a, LLVMValueRef b,
                                         LLVMValueRef sum) {
    static const char *const names[] = {"llvm.x86.avx512.vpdpwssd.128", "llvm.x86.avx512.vpdpwssd.256",
                                        "llvm.x86.avx512.vpdpwssd.512"};
    return call_by_width(emitter, names, BL_INT32, (LLVMValueRef[]){sum, a, b}, 3);
}

#define WITH_PAIRS                                                                                           \
    .multiply_pairs = emit_byte_pairs, .add_pairs = emit_sums_of_pairs, .accumulate = emit_ordered_add
#define WITH_AVX_VNNI .features = "+avxvnni", .runs_here = bl_x86_supports_avx_vnni
#define WITH_AVX512_VNNI                                                                                     \
    .features = "+avx512vnni,+evex512,-prefer-256-bit", .runs_here = bl_x86_supports_avx512_vnni

static const bl_gemm_format avx512_formats[] = {
    BL_BFLOAT16_FORMAT(6, 64, .multiply_add = emit_bfloat16_dot,
                       .features = "+avx512bf16,+evex512,-prefer-256-bit",
                       .runs_here = bl_x86_supports_bfloat16),
    BL_FMA_FORMATS(6, 256),
    BL_INTEGER_FORMAT(BL_UINT8, 4, 6, 64, emit_unsigned_a_dot, WITH_AVX512_VNNI),
    BL_INTEGER_FORMAT(BL_INT16, 2, 6, 64, emit_fused_int16_dot, WITH_AVX512_VNNI),
    BL_INTEGER_FORMAT(BL_INT16, 2, 6, 64, emit_int16_dot),
    BL_QUANTIZED_FORMATS(6, 32, .multiply_add = emit_byte_dot, WITH_AVX512_VNNI),
    BL_QUANTIZED_FORMATS(6, 32, WITH_PAIRS),
    {0},
};
static const bl_gemm_format avx2_formats[] = {
    BL_FMA_FORMATS(6, 64),
    BL_INTEGER_FORMAT(BL_UINT8, 4, 6, 16, emit_unsigned_a_dot, WITH_AVX_VNNI),
    BL_INTEGER_FORMAT(BL_INT16, 2, 6, 16, emit_fused_int16_dot, WITH_AVX_VNNI),
    BL_INTEGER_FORMAT(BL_INT16, 2, 6, 16, emit_int16_dot),
    BL_QUANTIZED_FORMATS(5, 16, .multiply_add = emit_byte_dot, WITH_AVX_VNNI),
    BL_QUANTIZED_FORMAT_OF(bl_swapped_quantized_microkernels, 8, 32, 1, WITH_PAIRS),
    BL_QUANTIZED_FORMAT(4, 4, 16, WITH_PAIRS),
    {0},
};
static const bl_gemm_format sse4_formats[] = {
    BL_FMA_FORMATS(6, 32),
    BL_INTEGER_FORMAT(BL_INT16, 2, 6, 8, emit_int16_dot),
    BL_QUANTIZED_FORMATS(3, 8, WITH_PAIRS),
    {0},
};

/* The few CPUs with AVX2 that do not list prefetchw take it for a no-op. */
static const bl_target targets[] = {
    {.name = "x86-64-v4",
     .alias = "avx512",
     .triple = TRIPLE,
     .cpu = "x86-64-v4",
     .features = "+prfchw,-prefer-256-bit",
     .instructions = &bl_x86_64,
     .level = BL_X86_V4,
     .vector_bytes = 64,
     .vector_registers = 32,
     .formats = avx512_formats,
     .extension = bl_x86_supports_avx512_vnni,
     .extended_name = "x86-64-v4+vnni",
     .caches = {32 << 10, 1 << 20},
     .deep_prefetch_bytes = 6 << 10,
     .least_masked_bytes = 1,
     .has_mask_registers = true,
     .has_fma = true,
     .has_float16_conversions = true,
     .scaled_lanes = 16},
    {.name = "x86-64-v3",
     .alias = "avx2",
     .triple = TRIPLE,
     .cpu = "x86-64-v3",
     .features = "+prfchw",
     .instructions = &bl_x86_64,
     .level = BL_X86_V3,
     .vector_bytes = 32,
     .vector_registers = 16,
     .formats = avx2_formats,
     .extension = bl_x86_supports_avx_vnni,
     .extended_name = "x86-64-v3+vnni",
     .caches = {32 << 10, 512 << 10},
     .least_masked_bytes = 4,
     .has_fma = true,
     .has_float16_conversions = true},
    {.name = "x86-64-v2",
     .alias = "sse4",
     .triple = TRIPLE,
     .cpu = "x86-64-v2",
     .features = "",
     .instructions = &bl_x86_64,
     .level = BL_X86_V2,
     .vector_bytes = 16,
     .vector_registers = 16,
     .formats = sse4_formats,
     .caches = {32 << 10, 256 << 10}},
    {0},
};

static bool runs_here(const bl_target *target) {
    return bl_x86_supports(target->level);
}

static LLVMValueRef emit_query(const bl_emitter *emitter, const bl_x86_requirement *row) {
    static const char constraints[] = "={ax},={bx},={cx},={dx},{ax},{cx}";
    const char *instruction = row->query == BL_X86_CPUID ? "cpuid" : "xgetbv";
    LLVMTypeRef word = emitter->module->int32, words[] = {word, word, word, word};
    LLVMTypeRef answers = LLVMStructTypeInContext(emitter->module->context, words, BL_COUNT_OF(words), false);
    LLVMValueRef arguments[] = {bl_int32(emitter, row->leaf), bl_int32(emitter, row->subleaf)};
    LLVMTypeRef type = LLVMFunctionType(answers, words, BL_COUNT_OF(arguments), false);
    LLVMValueRef code = LLVMGetInlineAsm(type, instruction, strlen(instruction), constraints,
                                         strlen(constraints), true, false, LLVMInlineAsmDialectATT, false);
    return LLVMBuildExtractValue(emitter->builder,
                                 BL_CALL_ADDRESS(emitter, answers, code, arguments[0], arguments[1]),
                                 row->answer, "");
}

static void initialize_assembler(void) {
    LLVMInitializeX86AsmParser();
}

static void emit_requirement(bl_emitter *emitter, const bl_x86_requirement *row) {
    LLVMValueRef wanted = bl_int32(emitter, row->bits);
    LLVMValueRef present = LLVMBuildAnd(emitter->builder, emit_query(emitter, row), wanted, "");
    bl_return_if(emitter, bl_compare(emitter, present, LLVMIntNE, wanted), bl_int32(emitter, BL_UNSUPPORTED));
}

/* libc has no portable way to ask. */
static void emit_cpu_test(bl_emitter *emitter, const bl_target *target, bool with_extension) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, initialize_assembler);
    for (const bl_x86_requirement *row = bl_x86_requirements;
         row->bits != 0 && (int)row->level <= target->level; row++)
        emit_requirement(emitter, row);
    if (with_extension)
        emit_requirement(emitter, bl_x86_vnni_requirement(target->level));
}

static LLVMValueRef emit_scale(const bl_emitter *emitter, LLVMValueRef value, LLVMValueRef exponent) {
    enum { CURRENT_ROUNDING = 4 };
    LLVMValueRef all_lanes = LLVMConstAllOnes(bl_type(emitter, BL_INT16, 1));
    LLVMValueRef arguments[] = {value, exponent, value, all_lanes, bl_int32(emitter, CURRENT_ROUNDING)};
    return bl_call_intrinsic(emitter, "llvm.x86.avx512.mask.scalef.ps.512", NULL, 0, arguments,
                             BL_COUNT_OF(arguments));
}

const bl_instruction_set bl_x86_64 = {
    .targets = targets,
    .runs_here = runs_here,
    .baseline_cpu = "x86-64",
    .baseline_features = "+sse2",
    .emit_cpu_test = emit_cpu_test,
    .emit_scale = emit_scale,
};
