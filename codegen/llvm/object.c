#include "codegen/llvm/object.h"

#include <llvm-c/Analysis.h>
#include <llvm-c/BitWriter.h>
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <stdio.h>
#include <string.h>

#include "codegen/dump.h"
#include "codegen/llvm/disk_cache.h"
#include "codegen/llvm/locks.h"
#include "support/memory.h"

/* The emitters keep loop state in stack slots and repeat address arithmetic. These passes undo just that. */
static const char FULL_PASSES[] = "function(mem2reg,early-cse,loop-mssa(licm),simplifycfg)";

/* Generous bounds on LLVM's memory. Data passes through several buffers, which grow by doubling. */
enum { COMPILED_INSTRUCTION_BYTES = 8 << 10, COPIES_OF_DATA = 6 };

/* A target machine serves one thread at a time and takes a millisecond to make, so idle ones are kept. */
typedef struct machine {
    struct machine *next;
    const char *triple, *cpu; /* They decide the features too. */
    bl_effort effort;
    LLVMTargetMachineRef llvm;
} machine;

static machine *idle_machines;

static bl_status take_message(char *message, const char *doing, bl_error *error) {
    bl_fail(error, BL_INTERNAL_ERROR, "LLVM failed to %s: %s", doing, message);
    LLVMDisposeMessage(message);
    return BL_INTERNAL_ERROR;
}

static bl_status make_room_to_compile(bl_module *module, bl_error *error) {
    size_t count = 0;
    for (LLVMValueRef function = LLVMGetFirstFunction(module->module); function != NULL;
         function = LLVMGetNextFunction(function))
        for (LLVMBasicBlockRef block = LLVMGetFirstBasicBlock(function); block != NULL;
             block = LLVMGetNextBasicBlock(block))
            for (LLVMValueRef instruction = LLVMGetFirstInstruction(block); instruction != NULL;
                 instruction = LLVMGetNextInstruction(instruction))
                count++;
    return bl_headroom_claim(&module->headroom,
                             count * COMPILED_INSTRUCTION_BYTES + module->data_bytes * COPIES_OF_DATA, error);
}

static bl_status take_machine(const bl_target *target, bl_effort effort, machine **result, bl_error *error) {
    bl_lock(BL_LOCK_MACHINES);
    machine **link = &idle_machines;
    while (*link != NULL &&
           ((*link)->triple != target->triple || (*link)->cpu != target->cpu || (*link)->effort != effort))
        link = &(*link)->next;
    *result = *link;
    if (*link != NULL)
        *link = (*link)->next;
    bl_unlock(BL_LOCK_MACHINES);
    if (*result != NULL)
        return BL_OK;

    LLVMTargetRef backend;
    char *message;
    if (LLVMGetTargetFromTriple(target->triple, &backend, &message))
        return take_message(message, "find the target", error);
    *result = bl_allocate(sizeof **result);
    if (*result == NULL)
        return bl_fail(error, BL_OUT_OF_MEMORY, "no memory for a target machine");
    LLVMCodeGenOptLevel level = effort == BL_EFFORT_QUICK ? LLVMCodeGenLevelNone : LLVMCodeGenLevelLess;
    **result =
        (machine){.triple = target->triple,
                  .cpu = target->cpu,
                  .effort = effort,
                  .llvm = LLVMCreateTargetMachine(backend, target->triple, target->cpu, target->features,
                                                  level, LLVMRelocPIC, LLVMCodeModelSmall)};
    return BL_OK;
}

static void return_machine(machine *idle) {
    bl_lock(BL_LOCK_MACHINES);
    idle->next = idle_machines;
    idle_machines = idle;
    bl_unlock(BL_LOCK_MACHINES);
}

/* Without a handler LLVM exits on an error. */
static void record_diagnostic(LLVMDiagnosticInfoRef diagnostic, void *error) {
    if (LLVMGetDiagInfoSeverity(diagnostic) == LLVMDSError)
        take_message(LLVMGetDiagInfoDescription(diagnostic), "compile", error);
}

static bl_status emit_file(LLVMModuleRef module, LLVMTargetMachineRef llvm, LLVMCodeGenFileType type,
                           LLVMMemoryBufferRef *buffer, bl_error *error) {
    char *message;
    if (LLVMTargetMachineEmitToMemoryBuffer(llvm, module, type, &message, buffer))
        return take_message(message, "emit code", error);
    return *buffer != NULL ? BL_OK : bl_fail(error, BL_OUT_OF_MEMORY, "no memory for object code");
}

static void dump(LLVMModuleRef module, LLVMTargetMachineRef llvm) {
    if (bl_dump_requested("llvm")) {
        char *text = LLVMPrintModuleToString(module);
        (void)fputs(text, bl_dump_stream());
        LLVMDisposeMessage(text);
    }
    if (bl_dump_requested("assembly")) {
        LLVMModuleRef copy = LLVMCloneModule(module);
        LLVMMemoryBufferRef text;
        if (emit_file(copy, llvm, LLVMAssemblyFile, &text, NULL) == BL_OK) {
            (void)fwrite(LLVMGetBufferStart(text), 1, LLVMGetBufferSize(text), bl_dump_stream());
            LLVMDisposeMemoryBuffer(text);
        }
        LLVMDisposeModule(copy);
    }
}

static bl_status generate(bl_module *module, const machine *generator, bl_object *object, bl_error *error) {
    LLVMTargetDataRef layout = LLVMCreateTargetDataLayout(generator->llvm);
    LLVMSetModuleDataLayout(module->module, layout);
    LLVMDisposeTargetData(layout);
    if (generator->effort == BL_EFFORT_FULL) {
        LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
        LLVMErrorRef failure = LLVMRunPasses(module->module, FULL_PASSES, generator->llvm, options);
        LLVMDisposePassBuilderOptions(options);
        BL_TRY(bl_llvm_take_error(failure, "optimize", error));
    }
    dump(module->module, generator->llvm);
    LLVMMemoryBufferRef buffer;
    BL_TRY(emit_file(module->module, generator->llvm, LLVMObjectFile, &buffer, error));
    object->size = LLVMGetBufferSize(buffer);
    object->bytes = bl_allocate(object->size);
    if (object->bytes != NULL)
        memcpy(object->bytes, LLVMGetBufferStart(buffer), object->size);
    LLVMDisposeMemoryBuffer(buffer);
    return object->bytes != NULL ? BL_OK : bl_fail(error, BL_OUT_OF_MEMORY, "no memory for object code");
}

typedef struct compilation {
    bl_module *module;
    bl_effort effort;
    bool verify;
    bl_object *object;
    machine *generator; /* While it is in use. */
} compilation;

static bl_status compile(void *context, bl_error *error) {
    compilation *job = context;
    bl_module *module = job->module;
    if (job->verify) {
        char *message = NULL;
        if (LLVMVerifyModule(module->module, LLVMReturnStatusAction, &message))
            return take_message(message, "verify a module", error);
        LLVMDisposeMessage(message);
    }
    BL_TRY(take_machine(module->target, job->effort, &job->generator, error));
    LLVMContextSetDiagnosticHandler(module->context, record_diagnostic, error);
    generate(module, job->generator, job->object, error);
    return_machine(job->generator);
    job->generator = NULL;
    return error->status;
}

bl_status bl_module_compile(bl_module *module, bl_effort effort, bool verify, bl_object *object,
                            bl_error *error) {
    *object = (bl_object){0};
    BL_TRY(make_room_to_compile(module, error));
    compilation job = {module, effort, verify, object, NULL};
    bl_error failure = {0};
    if (bl_module_work(module, compile, &job, &failure) == BL_OK)
        return BL_OK;
    bl_free(job.generator);
    bl_free(object->bytes);
    *object = (bl_object){0};
    return bl_fail(error, failure.status, "%s", failure.message);
}

/* The key is the bitcode, which names LLVM's version, and has the other settings as its source's name. */
bl_status bl_module_compile_cached(bl_module *module, bl_effort effort, bl_object *object, bl_error *error) {
    char settings[256];
    (void)snprintf(settings, sizeof settings, "%s %s %d %s", module->target->cpu, module->target->features,
                   (int)effort, FULL_PASSES);
    LLVMSetSourceFileName(module->module, settings, strlen(settings));
    LLVMMemoryBufferRef key = LLVMWriteBitcodeToMemoryBuffer(module->module);
    if (key == NULL)
        return bl_fail(error, BL_OUT_OF_MEMORY, "no memory for a kernel's key");
    bl_status status = BL_OK;
    object->bytes = bl_disk_cache_read(LLVMGetBufferStart(key), LLVMGetBufferSize(key), &object->size);
    if (object->bytes == NULL) {
        status = bl_module_compile(module, effort, false, object, error);
        if (status == BL_OK)
            bl_disk_cache_write(LLVMGetBufferStart(key), LLVMGetBufferSize(key), object->bytes, object->size);
    }
    LLVMDisposeMemoryBuffer(key);
    return status;
}
