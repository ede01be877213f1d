/* An object asks the CPU itself for its features, since libc has no portable way to. */
#include <string.h>

#include "codegen/export/exporter.h"

enum { EAX, EBX, ECX, EDX };

/* What each x86-64 level adds, as bits of cpuid's answers, in an order in which it is safe to ask. */
static const struct {
    bl_vector_unit unit;
    uint32_t leaf, result, bits;
} features[] = {
    {BL_UNIT_SSE4, 1, ECX, 0x00982201},          /* SSE3, SSSE3, CX16, SSE4.1, SSE4.2, POPCNT */
    {BL_UNIT_SSE4, 0x80000001, ECX, 0x00000001}, /* LAHF */
    {BL_UNIT_AVX2, 1, ECX, 0x38401000},          /* FMA, MOVBE, OSXSAVE, AVX, F16C */
    {BL_UNIT_AVX2, 0x80000001, ECX, 0x00000020}, /* LZCNT */
    {BL_UNIT_AVX2, 7, EBX, 0x00000128},          /* BMI1, AVX2, BMI2 */
    {BL_UNIT_AVX512, 7, EBX, 0xd0030000},        /* F, DQ, CD, BW, VL */
};

/* The registers that the operating system must save. */
enum { AVX2_STATE = 0x06, AVX512_STATE = 0xe6 };

static LLVMValueRef run_instruction(const bl_module *module, const char *instruction, uint32_t eax,
                                    unsigned result) {
    static const char constraints[] = "={ax},={bx},={cx},={dx},{ax},{cx}";
    LLVMTypeRef words[] = {module->int32, module->int32, module->int32, module->int32};
    LLVMTypeRef type =
        LLVMFunctionType(LLVMStructTypeInContext(module->context, words, 4, false), words, 2, false);
    LLVMValueRef code = LLVMGetInlineAsm(type, instruction, strlen(instruction), constraints,
                                         strlen(constraints), true, false, LLVMInlineAsmDialectATT, false);
    LLVMValueRef arguments[] = {LLVMConstInt(module->int32, eax, false), LLVMConstNull(module->int32)};
    return LLVMBuildExtractValue(module->builder,
                                 LLVMBuildCall2(module->builder, type, code, arguments, 2, ""), result, "");
}

static void require_bits(const bl_module *module, LLVMValueRef word, uint32_t bits) {
    LLVMValueRef mask = LLVMConstInt(module->int32, bits, false);
    LLVMValueRef lacks =
        bl_export_compare(module, LLVMBuildAnd(module->builder, word, mask, ""), LLVMIntNE, mask);
    bl_export_return_if(module, lacks, bl_export_status(module, BL_UNSUPPORTED));
}

/* In a virtual machine cpuid takes microseconds, so a yes is remembered. */
static void emit_x86_test(const bl_module *module) {
    bl_vector_unit unit = module->target->unit;
    LLVMValueRef has_passed = LLVMAddGlobal(module->module, module->int8, "has_features");
    LLVMSetLinkage(has_passed, LLVMInternalLinkage);
    LLVMSetInitializer(has_passed, LLVMConstNull(module->int8));
    LLVMValueRef remembered = LLVMBuildLoad2(module->builder, module->int8, has_passed, "");
    LLVMSetOrdering(remembered, LLVMAtomicOrderingMonotonic);
    bl_export_return_if(module, LLVMBuildIsNotNull(module->builder, remembered, ""),
                        bl_export_status(module, BL_OK));
    for (size_t index = 0; index < BL_COUNT_OF(features); index++)
        if (features[index].unit <= unit)
            require_bits(module,
                         run_instruction(module, "cpuid", features[index].leaf, features[index].result),
                         features[index].bits);
    if (unit != BL_UNIT_SSE4)
        require_bits(module, run_instruction(module, "xgetbv", 0, EAX),
                     unit == BL_UNIT_AVX2 ? AVX2_STATE : AVX512_STATE);
    LLVMSetOrdering(LLVMBuildStore(module->builder, LLVMConstInt(module->int8, 1, false), has_passed),
                    LLVMAtomicOrderingMonotonic);
}

LLVMValueRef bl_export_emit_cpu_test(bl_module *module) {
    LLVMValueRef function = bl_export_begin_function(module, "test_cpu", "");
    /* Linux on AArch64 always has NEON. */
    if (module->target->unit != BL_UNIT_NEON)
        emit_x86_test(module);
    LLVMBuildRet(module->builder, bl_export_status(module, BL_OK));
    return function;
}
