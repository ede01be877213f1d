/* Gives an object the executor of runtime/, from the IR that scripts/generate_executor makes of it. */
#include <llvm-c/IRReader.h>
#include <llvm-c/Linker.h>

#include "codegen/export/exporter.h"

#define ARCHITECTURES(X) X(x86_64) X(aarch64)

#define EMBED(name)                                                                                          \
    __asm__(".pushsection .rodata\n"                                                                         \
            "executor_" #name ": .incbin \"" BL_EXECUTOR_FOLDER "/executor_" #name ".ll\"\n"                 \
            ".byte 0\n.popsection");                                                                         \
    __attribute__((visibility("hidden"))) extern const char executor_##name[];
ARCHITECTURES(EMBED)

#define ROW(name) {#name "-", executor_##name},
static const struct {
    const char *triple_prefix, *text;
} executors[] = {ARCHITECTURES(ROW)};

/* Without a handler LLVM exits on an error. Both calls below also return their failure. */
static void ignore_diagnostic(LLVMDiagnosticInfoRef diagnostic, void *context) {
    (void)diagnostic, (void)context;
}

static bool link_text(const bl_module *module, const char *text) {
    LLVMContextSetDiagnosticHandler(module->context, ignore_diagnostic, NULL);
    LLVMMemoryBufferRef buffer = LLVMCreateMemoryBufferWithMemoryRange(text, strlen(text), "executor", true);
    LLVMModuleRef executor;
    return !LLVMParseIRInContext(module->context, buffer, &executor, NULL) &&
           !LLVMLinkModules2(module->module, executor);
}

bl_status bl_export_link_executor(bl_exporter *exporter, bl_error *error) {
    const bl_module *module = &exporter->module;
    const char *triple = module->target->triple;
    bool is_linked = false;
    for (size_t row = 0; row < BL_COUNT_OF(executors); row++)
        if (strncmp(triple, executors[row].triple_prefix, strlen(executors[row].triple_prefix)) == 0)
            is_linked = link_text(module, executors[row].text);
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
