/* Gives an object the executor of runtime/. */
#include "codegen/export/exporter.h"
#include "codegen/llvm/embedded.h"

bl_status bl_export_link_executor(bl_exporter *exporter, bl_error *error) {
    const bl_module *module = &exporter->module;
    if (!bl_link_embedded(module, BL_EMBEDDED_EXECUTOR))
        return bl_fail(error, BL_INTERNAL_ERROR, "LLVM failed to link the executor for %s",
                       module->target->triple);
    /* Each object has a copy of its own. */
    for (LLVMValueRef function = LLVMGetFirstFunction(module->module); function != NULL;
         function = LLVMGetNextFunction(function))
        if (!LLVMIsDeclaration(function))
            LLVMSetLinkage(function, LLVMInternalLinkage);
    exporter->executor = LLVMGetNamedFunction(module->module, "bl_run_standalone");
    return BL_OK;
}
