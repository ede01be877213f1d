/* Gives an object the executor of runtime/, from the bitcode that cmake/executor.cmake makes of it. */
#include <llvm-c/BitReader.h>
#include <llvm-c/Linker.h>

#include "codegen/export/exporter.h"

#define ARCHITECTURES(X) X(x86_64) X(aarch64)

#define EMBED(name)                                                                                          \
    __asm__(".pushsection .rodata\n.balign 8\n"                                                              \
            "executor_" #name ": .incbin \"" BL_GENERATED "/executor_" #name ".bc\"\n"                       \
            "executor_" #name "_end:\n.popsection");                                                         \
    __attribute__((visibility("hidden"))) extern const char executor_##name[], executor_##name##_end[];
ARCHITECTURES(EMBED)

#define ROW(name) {#name "-", executor_##name, executor_##name##_end},
static const struct {
    const char *triple_prefix, *begin, *end;
} bitcode[] = {ARCHITECTURES(ROW)};

/* Without a handler LLVM exits on an error. Both calls below also return their failure. */
static void ignore_diagnostic(LLVMDiagnosticInfoRef diagnostic, void *context) {
    (void)diagnostic, (void)context;
}

static bool link_bitcode(const bl_module *module, const char *begin, const char *end) {
    LLVMContextSetDiagnosticHandler(module->context, ignore_diagnostic, NULL);
    LLVMMemoryBufferRef buffer =
        LLVMCreateMemoryBufferWithMemoryRange(begin, (size_t)(end - begin), "executor", false);
    LLVMModuleRef executor;
    bool is_read = !LLVMParseBitcodeInContext2(module->context, buffer, &executor);
    LLVMDisposeMemoryBuffer(buffer);
    return is_read && !LLVMLinkModules2(module->module, executor);
}

bl_status bl_export_link_executor(bl_exporter *exporter, bl_error *error) {
    const bl_module *module = &exporter->module;
    const char *triple = module->target->triple;
    bool is_linked = false;
    for (size_t row = 0; row < BL_COUNT_OF(bitcode); row++)
        if (strncmp(triple, bitcode[row].triple_prefix, strlen(bitcode[row].triple_prefix)) == 0)
            is_linked = link_bitcode(module, bitcode[row].begin, bitcode[row].end);
    if (!is_linked)
        return bl_fail(error, BL_INTERNAL_ERROR, "LLVM failed to link the executor for %s", triple);
    /* Each object has a copy of its own. */
    for (LLVMValueRef function = LLVMGetFirstFunction(module->module); function != NULL;
         function = LLVMGetNextFunction(function))
        if (!LLVMIsDeclaration(function))
            LLVMSetLinkage(function, LLVMInternalLinkage);
    exporter->executor = LLVMGetNamedFunction(module->module, "bl_run_standalone");
    return BL_OK;
}
