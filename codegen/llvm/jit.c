#include "codegen/llvm/jit.h"

#include <llvm-c/LLJIT.h>
#include <stdio.h>
#include <string.h>

#include "codegen/llvm/locks.h"
#include "support/memory.h"
#include "support/os/perf_map.h"
#include "support/os/process.h"

enum { COPIES_OF_OBJECT = 8 }; /* A bound on the linker's memory. */

/* Each object has a library to itself. ORC's C interface cannot delete one, so emptied ones are reused. */
struct bl_code {
    bl_code *next;
    LLVMOrcJITDylibRef library;
};

static struct {
    LLVMOrcLLJITRef jit;
    bl_code *idle_code;
    bl_code *released_code; /* Even freeing allocates, so it waits here while memory is short. */
    unsigned library_count;
    bool has_escaped; /* Loaded code still runs, but the session cannot be used. */
    bl_error link_error;
} shared;

/* The session reports the cause of a failed link here, and only its consequence to the lookup. */
static void record_link_error(void *error, LLVMErrorRef failure) {
    bl_llvm_take_error(failure, "link", error);
}

/* LLVM's own generator sees only the global scope, which may lack libm. */
static LLVMErrorRef define_symbols(LLVMOrcDefinitionGeneratorRef generator, void *context,
                                   LLVMOrcLookupStateRef *state, LLVMOrcLookupKind kind,
                                   LLVMOrcJITDylibRef library, LLVMOrcJITDylibLookupFlags flags,
                                   LLVMOrcCLookupSet names, size_t count) {
    (void)generator, (void)context, (void)state, (void)kind, (void)flags;
    for (size_t index = 0; index < count; index++) {
        void *address = bl_find_symbol(LLVMOrcSymbolStringPoolEntryStr(names[index].Name));
        if (address == NULL)
            continue;
        LLVMOrcRetainSymbolStringPoolEntry(names[index].Name);
        LLVMOrcCSymbolMapPair symbol = {names[index].Name,
                                        {(uintptr_t)address, {LLVMJITSymbolGenericFlagsExported, 0}}};
        LLVMOrcMaterializationUnitRef definition = LLVMOrcAbsoluteSymbols(&symbol, 1);
        LLVMErrorRef failure = LLVMOrcJITDylibDefine(library, definition);
        if (failure != NULL) {
            LLVMOrcDisposeMaterializationUnit(definition);
            return failure;
        }
    }
    return NULL;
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
    *code = bl_allocate(sizeof **code);
    if (*code == NULL)
        return bl_fail(error, BL_OUT_OF_MEMORY, "no memory to load code");
    char name[32];
    (void)snprintf(name, sizeof name, "code%u", shared.library_count++);
    (*code)->library =
        LLVMOrcExecutionSessionCreateBareJITDylib(LLVMOrcLLJITGetExecutionSession(shared.jit), name);
    LLVMOrcJITDylibAddGenerator((*code)->library,
                                LLVMOrcCreateCustomCAPIDefinitionGenerator(define_symbols, NULL, NULL));
    return BL_OK;
}

static void return_library(bl_code *code) {
    bl_llvm_take_error(LLVMOrcJITDylibClear(code->library), "free code", NULL);
    code->next = shared.idle_code;
    shared.idle_code = code;
}

static bl_status free_released_code(void *context, bl_error *error) {
    (void)context, (void)error;
    while (shared.released_code != NULL) {
        bl_code *code = shared.released_code;
        shared.released_code = code->next;
        return_library(code);
    }
    return BL_OK;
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
    if (buffer == NULL)
        return bl_fail(error, BL_OUT_OF_MEMORY, "no memory to load code");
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

/* Under BL_LOCK_JIT. */
static bl_status use_session(bl_llvm_task task, void *context, bl_error *error) {
    if (shared.has_escaped)
        return bl_fail(error, BL_OUT_OF_MEMORY, "LLVM has failed to load code, and cannot do so again");
    return bl_run_llvm_task(task, context, &shared.has_escaped, error);
}

typedef struct loading {
    const bl_object *object;
    const char *name;
    bl_code *code;
    bl_function *function;
} loading;

static bl_status load(void *context, bl_error *error) {
    loading *job = context;
    if (!bl_llvm_initialize())
        return bl_fail(error, BL_INTERNAL_ERROR, "LLVM could not be initialized");
    (void)free_released_code(NULL, NULL);
    BL_TRY(take_library(&job->code, error));
    bl_status status = link_object(job->code, job->object, job->name, job->function, error);
    if (status != BL_OK)
        return_library(job->code);
    return status;
}

bl_status bl_code_load(const bl_object *object, const char *name, bl_code **code, bl_function *function,
                       bl_error *error) {
    *code = NULL;
    bl_headroom headroom = {0};
    BL_TRY(bl_headroom_claim(&headroom, object->size * COPIES_OF_OBJECT, error));
    loading job = {object, name, NULL, function};
    bl_lock(BL_LOCK_JIT);
    bl_status status = use_session(load, &job, error);
    bl_unlock(BL_LOCK_JIT);
    bl_headroom_release(&headroom);
    if (status == BL_OK)
        *code = job.code;
    return status;
}

void bl_code_release(bl_code *code) {
    if (code == NULL)
        return;
    bl_headroom headroom = {0};
    bool has_room = bl_headroom_claim(&headroom, 0, NULL) == BL_OK;
    bl_lock(BL_LOCK_JIT);
    code->next = shared.released_code;
    shared.released_code = code;
    if (has_room)
        (void)use_session(free_released_code, NULL, NULL);
    bl_unlock(BL_LOCK_JIT);
    bl_headroom_release(&headroom);
}

bl_status bl_module_load(bl_module *module, bl_effort effort, bool verify, const char *name, bl_code **code,
                         bl_function *function, bl_error *error) {
    bl_object object;
    BL_TRY(bl_module_compile(module, effort, verify, &object, error));
    bl_headroom_release(&module->headroom);
    bl_status status = bl_code_load(&object, name, code, function, error);
    if (status == BL_OK)
        bl_perf_map_add(object.bytes, (uintptr_t)*function, name);
    bl_free(object.bytes);
    return status;
}
