#include "codegen/llvm/embedded.h"

#include <llvm-c/IRReader.h>
#include <llvm-c/Linker.h>
#include <string.h>

#include "support/memory.h"

#define ARCHITECTURES(X) X(x86_64) X(aarch64)

#define EMBED_FILE(name)                                                                                     \
    __asm__(".pushsection .rodata\n" #name ": .incbin \"" BL_GENERATED_FOLDER "/" #name ".ll\"\n"            \
            ".byte 0\n.popsection");                                                                         \
    __attribute__((visibility("hidden"))) extern const char(name)[];
#define EMBED(name) EMBED_FILE(executor_##name) EMBED_FILE(sorting_##name)
ARCHITECTURES(EMBED)

#define ROW(name)                                                                                            \
    {#name "-", {[BL_EMBEDDED_EXECUTOR] = executor_##name, [BL_EMBEDDED_SORTING] = sorting_##name}},
static const struct {
    const char *triple_prefix, *texts[2];
} architectures[] = {ARCHITECTURES(ROW)};

/* Without a handler LLVM exits on an error. Both calls below also return their failure. */
static void ignore_diagnostic(LLVMDiagnosticInfoRef diagnostic, void *context) {
    (void)diagnostic, (void)context;
}

static bool link_text(const bl_module *module, const char *text) {
    LLVMContextSetDiagnosticHandler(module->context, ignore_diagnostic, NULL);
    LLVMMemoryBufferRef buffer = LLVMCreateMemoryBufferWithMemoryRange(text, strlen(text), "embedded", true);
    LLVMModuleRef part;
    return !LLVMParseIRInContext(module->context, buffer, &part, NULL) &&
           !LLVMLinkModules2(module->module, part);
}

bool bl_link_embedded(const bl_module *module, bl_embedded_part part) {
    for (size_t row = 0; row < BL_COUNT_OF(architectures); row++) {
        const char *prefix = architectures[row].triple_prefix;
        if (strncmp(module->target->triple, prefix, strlen(prefix)) == 0)
            return link_text(module, architectures[row].texts[part]);
    }
    return false;
}
