/* An object asks the CPU itself for its features, since libc has no portable way to. */
#include <string.h>

#include "codegen/export/exporter.h"
#include "codegen/target/x86_64_cpuid.h"

static LLVMValueRef ask(const bl_module *module, const bl_x86_requirement *row) {
    const char *instruction = row->query == BL_X86_CPUID ? "cpuid" : "xgetbv";
    static const char constraints[] = "={ax},={bx},={cx},={dx},{ax},{cx}";
    LLVMTypeRef words[] = {module->int32, module->int32, module->int32, module->int32};
    LLVMTypeRef type =
        LLVMFunctionType(LLVMStructTypeInContext(module->context, words, 4, false), words, 2, false);
    LLVMValueRef code = LLVMGetInlineAsm(type, instruction, strlen(instruction), constraints,
                                         strlen(constraints), true, false, LLVMInlineAsmDialectATT, false);
    LLVMValueRef arguments[] = {LLVMConstInt(module->int32, row->leaf, false),
                                LLVMConstInt(module->int32, row->subleaf, false)};
    return LLVMBuildExtractValue(
        module->builder, LLVMBuildCall2(module->builder, type, code, arguments, 2, ""), row->answer, "");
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
    for (const bl_x86_requirement *row = bl_x86_requirements; row->bits != 0 && row->unit <= unit; row++)
        require_bits(module, ask(module, row), row->bits);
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
