#include "codegen/export/exporter.h"

enum { MAX_PARAMETERS = 8 };

LLVMTypeRef bl_export_type(const bl_module *module, LLVMTypeRef result, const char *parameters) {
    LLVMTypeRef types[MAX_PARAMETERS];
    unsigned count = 0;
    for (; parameters[count] != '\0'; count++)
        types[count] = parameters[count] == 'p' ? module->pointer : module->int64;
    return LLVMFunctionType(result, types, count, false);
}

LLVMValueRef bl_export_begin_function(bl_module *module, const char *name, const char *parameters) {
    LLVMValueRef function =
        bl_module_add_function(module, name, bl_export_type(module, module->int32, parameters));
    LLVMSetLinkage(function, LLVMInternalLinkage);
    if (module->target->unit != BL_UNIT_NEON) {
        LLVMAddTargetDependentFunctionAttr(function, "target-cpu", "x86-64");
        LLVMAddTargetDependentFunctionAttr(function, "target-features", "+sse2");
    }
    return function;
}

static LLVMValueRef current_function(const bl_module *module) {
    return LLVMGetBasicBlockParent(LLVMGetInsertBlock(module->builder));
}

LLVMValueRef bl_export_parameter(const bl_module *module, unsigned index) {
    return LLVMGetParam(current_function(module), index);
}

LLVMValueRef bl_export_call(const bl_module *module, LLVMValueRef function, LLVMValueRef *arguments) {
    return LLVMBuildCall2(module->builder, LLVMGlobalGetValueType(function), function, arguments,
                          LLVMCountParams(function), "");
}

LLVMValueRef bl_export_word(const bl_module *module, int64_t value) {
    return LLVMConstInt(module->int64, (unsigned long long)value, true);
}

LLVMValueRef bl_export_status(const bl_module *module, bl_status status) {
    return LLVMConstInt(module->int32, status, false);
}

LLVMValueRef bl_export_compare(const bl_module *module, LLVMValueRef left, LLVMIntPredicate predicate,
                               LLVMValueRef right) {
    return LLVMBuildICmp(module->builder, predicate, left, right, "");
}

/* It must be called in the function's first block. */
LLVMValueRef bl_export_stack_words(const bl_module *module, size_t count) {
    return LLVMBuildAlloca(module->builder, LLVMArrayType2(module->int64, count + 1), "");
}

LLVMValueRef bl_export_field(const bl_module *module, LLVMValueRef base, size_t offset) {
    LLVMValueRef distance = bl_export_word(module, (int64_t)offset);
    return LLVMBuildGEP2(module->builder, module->int8, base, &distance, 1, "");
}

LLVMValueRef bl_export_load(const bl_module *module, LLVMTypeRef type, LLVMValueRef base, size_t offset) {
    return LLVMBuildLoad2(module->builder, type, bl_export_field(module, base, offset), "");
}

LLVMValueRef bl_export_load_word(const bl_module *module, LLVMValueRef words, size_t index) {
    return bl_export_load(module, module->int64, words, index * sizeof(int64_t));
}

void bl_export_store(const bl_module *module, LLVMValueRef base, size_t offset, LLVMValueRef value) {
    LLVMBuildStore(module->builder, value, bl_export_field(module, base, offset));
}

void bl_export_store_word(const bl_module *module, LLVMValueRef words, size_t index, LLVMValueRef value) {
    bl_export_store(module, words, index * sizeof(int64_t), value);
}

LLVMBasicBlockRef bl_export_block(const bl_module *module) {
    return LLVMAppendBasicBlockInContext(module->context, current_function(module), "");
}

LLVMBasicBlockRef bl_export_if(const bl_module *module, LLVMValueRef condition) {
    LLVMBasicBlockRef body = bl_export_block(module);
    LLVMBasicBlockRef after = bl_export_block(module);
    LLVMBuildCondBr(module->builder, condition, body, after);
    LLVMPositionBuilderAtEnd(module->builder, body);
    return after;
}

void bl_export_end_if(const bl_module *module, LLVMBasicBlockRef after) {
    if (LLVMGetBasicBlockTerminator(LLVMGetInsertBlock(module->builder)) == NULL)
        LLVMBuildBr(module->builder, after);
    LLVMPositionBuilderAtEnd(module->builder, after);
}

void bl_export_return_if(const bl_module *module, LLVMValueRef condition, LLVMValueRef status) {
    LLVMBasicBlockRef after = bl_export_if(module, condition);
    LLVMBuildRet(module->builder, status);
    bl_export_end_if(module, after);
}

void bl_export_try(const bl_module *module, LLVMValueRef status) {
    bl_export_return_if(module, LLVMBuildIsNotNull(module->builder, status, ""), status);
}
