#include "codegen/jit.h"

#include <llvm-c/LLJIT.h>
#include <stdio.h>
#include <string.h>

#include "codegen/locks.h"
#include "codegen/perf_map.h"
#include "ir/memory.h"

/* Each object has a library to itself. ORC's C interface cannot delete one, so emptied ones are reused. */
struct bl_code {
    bl_code *next;
    LLVMOrcJITDylibRef library;
};

static struct {
    LLVMOrcLLJITRef jit;
    bl_code *idle_code;
    unsigned library_count;
    bl_error link_error;
} shared;

/* The session reports the cause of a failed link here, and only its consequence to the lookup. */
static void record_link_error(void *error, LLVMErrorRef failure) {
    bl_llvm_take_error(failure, "link", error);
}

static bl_status take_library(bl_code **code, bl_error *error) {
    if (shared.jit == NULL) {
        BL_TRY(bl_llvm_take_error(LLVMOrcCreateLLJIT(&shared.jit, NULL), "start", error));
        LLVMOrcExecutionSessionSetErrorReporter(LLVMOrcLLJITGetExecutionSession(shared.jit),
                                                record_link_error, &shared.link_error);
    }
    if (shared.idle_code != NULL) {
        *code = shared.idle_code;
        shared.idle_code = (*code)->next;
        return BL_OK;
    }
    LLVMOrcDefinitionGeneratorRef process;
    BL_TRY(bl_llvm_take_error(LLVMOrcCreateDynamicLibrarySearchGeneratorForProcess(&process, 0, NULL, NULL),
                              "open the process", error));
    *code = bl_allocate(sizeof **code);
    if (*code == NULL) {
        LLVMOrcDisposeDefinitionGenerator(process);
        return bl_fail(error, BL_OUT_OF_MEMORY, "no memory to load code");
    }
    char name[32];
    (void)snprintf(name, sizeof name, "code%u", shared.library_count++);
    (*code)->library =
        LLVMOrcExecutionSessionCreateBareJITDylib(LLVMOrcLLJITGetExecutionSession(shared.jit), name);
    LLVMOrcJITDylibAddGenerator((*code)->library, process);
    return BL_OK;
}

static void return_library(bl_code *code) {
    bl_llvm_take_error(LLVMOrcJITDylibClear(code->library), "free code", NULL);
    code->next = shared.idle_code;
    shared.idle_code = code;
}

typedef struct lookup {
    LLVMErrorRef failure;
    LLVMOrcExecutorAddress address;
} lookup;

static void finish_lookup(LLVMErrorRef failure, LLVMOrcCSymbolMapPairs symbols, size_t count, void *context) {
    lookup *result = context;
    result->failure = failure;
    if (failure == NULL && count == 1)
        result->address = symbols[0].Sym.Address;
}

/* The session has no threads of its own, so the lookup has finished when it returns. */
static bl_status link_object(bl_code *code, const bl_object *object, const char *name, bl_function *function,
                             bl_error *error) {
    LLVMMemoryBufferRef buffer = LLVMCreateMemoryBufferWithMemoryRangeCopy(object->bytes, object->size, name);
    BL_TRY(bl_llvm_take_error(LLVMOrcLLJITAddObjectFile(shared.jit, code->library, buffer), "read an object",
                              error));
    LLVMOrcCJITDylibSearchOrderElement order = {code->library, LLVMOrcJITDylibLookupFlagsMatchAllSymbols};
    LLVMOrcCLookupSetElement symbol = {LLVMOrcLLJITMangleAndIntern(shared.jit, name),
                                       LLVMOrcSymbolLookupFlagsRequiredSymbol};
    lookup result = {0};
    shared.link_error.status = BL_OK;
    LLVMOrcExecutionSessionLookup(LLVMOrcLLJITGetExecutionSession(shared.jit), LLVMOrcLookupKindStatic,
                                  &order, 1, &symbol, 1, finish_lookup, &result);
    LLVMOrcReleaseSymbolStringPoolEntry(symbol.Name);
    bl_status status = bl_llvm_take_error(result.failure, "link", error);
    if (shared.link_error.status != BL_OK)
        return bl_fail(error, shared.link_error.status, "%s", shared.link_error.message);
    memcpy((void *)function, &result.address, sizeof *function);
    return status;
}

bl_status bl_code_load(const bl_object *object, const char *name, bl_code **code, bl_function *function,
                       bl_error *error) {
    *code = NULL;
    if (!bl_llvm_initialize())
        return bl_fail(error, BL_INTERNAL_ERROR, "LLVM could not be initialized");
    bl_lock(BL_LOCK_JIT);
    bl_status status = take_library(code, error);
    if (status == BL_OK)
        status = link_object(*code, object, name, function, error);
    if (status != BL_OK && *code != NULL) {
        return_library(*code);
        *code = NULL;
    }
    bl_unlock(BL_LOCK_JIT);
    return status;
}

void bl_code_release(bl_code *code) {
    if (code == NULL)
        return;
    bl_lock(BL_LOCK_JIT);
    return_library(code);
    bl_unlock(BL_LOCK_JIT);
}

bl_status bl_module_load(bl_module *module, bl_effort effort, bool verify, const char *name, bl_code **code,
                         bl_function *function, bl_error *error) {
    bl_object object;
    BL_TRY(bl_module_compile(module, effort, verify, &object, error));
    bl_status status = bl_code_load(&object, name, code, function, error);
    if (status == BL_OK)
        bl_perf_map_add(&object, *function, name);
    bl_free(object.bytes);
    return status;
}
