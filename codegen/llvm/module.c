#include "codegen/llvm/module.h"

#include <llvm-c/Target.h>
#include <pthread.h>

/* A generous bound on what LLVM takes to hold one. */
enum { INSTRUCTION_BYTES = 512 };

static void initialize(void) {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64AsmPrinter();
}

bool bl_llvm_initialize(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    return pthread_once(&once, initialize) == 0;
}

bl_status bl_llvm_take_error(LLVMErrorRef failure, const char *doing, bl_error *error) {
    if (failure == NULL)
        return BL_OK;
    char *message = LLVMGetErrorMessage(failure);
    bl_fail(error, BL_INTERNAL_ERROR, "LLVM failed to %s: %s", doing, message);
    LLVMDisposeErrorMessage(message);
    return BL_INTERNAL_ERROR;
}

bl_status bl_module_work(bl_module *module, bl_llvm_task task, void *context, bl_error *error) {
    if (module->has_escaped)
        return bl_fail(error, BL_INTERNAL_ERROR, "LLVM has failed on this module");
    return bl_run_llvm_task(task, context, &module->has_escaped, error);
}

static bl_status create(void *context, bl_error *error) {
    bl_module *module = context;
    if (!bl_llvm_initialize())
        return bl_fail(error, BL_INTERNAL_ERROR, "LLVM could not be initialized");
    module->context = LLVMContextCreate();
    module->module = LLVMModuleCreateWithNameInContext("brushless", module->context);
    module->builder = LLVMCreateBuilderInContext(module->context);
    module->int1 = LLVMInt1TypeInContext(module->context);
    module->int8 = LLVMInt8TypeInContext(module->context);
    module->int32 = LLVMInt32TypeInContext(module->context);
    module->int64 = LLVMInt64TypeInContext(module->context);
    module->pointer = LLVMPointerTypeInContext(module->context, 0);
    LLVMSetTarget(module->module, module->target->triple);
    return BL_OK;
}

bl_status bl_module_create(bl_module *module, const bl_target *target, bl_error *error) {
    *module = (bl_module){.target = target};
    BL_TRY(bl_headroom_claim(&module->headroom, 0, error));
    return bl_module_work(module, create, module, error);
}

static bl_status dispose(void *context, bl_error *error) {
    (void)error;
    const bl_module *module = context;
    LLVMDisposeBuilder(module->builder);
    LLVMDisposeModule(module->module);
    LLVMContextDispose(module->context);
    return BL_OK;
}

void bl_module_destroy(bl_module *module) {
    if (module->context != NULL)
        (void)bl_module_work(module, dispose, module, NULL);
    bl_headroom_release(&module->headroom);
    *module = (bl_module){0};
}

bl_status bl_module_make_room(bl_module *module, size_t instruction_count, size_t data_bytes,
                              bl_error *error) {
    module->data_bytes += data_bytes;
    return bl_headroom_claim(&module->headroom, instruction_count * INSTRUCTION_BYTES + data_bytes, error);
}
