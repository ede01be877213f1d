#include "codegen/export/image.h"

static LLVMValueRef add_global(const bl_module *module, LLVMValueRef contents) {
    LLVMValueRef global = LLVMAddGlobal(module->module, LLVMTypeOf(contents), "data");
    LLVMSetInitializer(global, contents);
    LLVMSetGlobalConstant(global, true);
    LLVMSetLinkage(global, LLVMPrivateLinkage);
    LLVMSetAlignment(global, sizeof(int64_t));
    return global;
}

LLVMValueRef bl_copy_bytes(bl_exporter *exporter, const void *data, size_t bytes) {
    const bl_module *module = &exporter->module;
    if (data == NULL)
        return LLVMConstNull(module->pointer);
    LLVMValueRef contents = LLVMConstStringInContext2(module->context, data, bytes, true);
    LLVMValueRef global = bl_map_get(&exporter->constants, (uintptr_t)contents);
    if (global == NULL) {
        global = add_global(module, contents);
        exporter->is_out_of_memory |= !bl_map_set(&exporter->constants, (uintptr_t)contents, global);
    }
    return global;
}

LLVMValueRef bl_copy_text(bl_exporter *exporter, const char *text) {
    return bl_copy_bytes(exporter, text, text != NULL ? strlen(text) + 1 : 0);
}

bl_status bl_copy_constant(bl_exporter *exporter, const bl_constant *constant, LLVMValueRef *global,
                           bl_error *error) {
    BL_TRY(bl_module_make_room(&exporter->module, 0, constant->bytes, error));
    *global = bl_copy_bytes(exporter, constant->data, constant->bytes);
    LLVMSetAlignment(*global, BL_BUFFER_ALIGNMENT);
    return BL_OK;
}

bl_image bl_image_begin(bl_exporter *exporter, const void *source, size_t bytes) {
    size_t count = bytes / sizeof(uint64_t);
    bl_image image = {exporter, source,
                      (LLVMValueRef *)bl_export_allocate(exporter, count * sizeof(LLVMValueRef)), count};
    for (size_t index = 0; image.words != NULL && index < count; index++) {
        uint64_t word;
        memcpy(&word, image.source + index * sizeof word, sizeof word);
        image.words[index] = LLVMConstInt(exporter->module.int64, word, false);
    }
    return image;
}

void bl_image_relocate(const bl_image *image, const void *field, LLVMValueRef target) {
    if (image->words != NULL)
        image->words[(size_t)((const char *)field - image->source) / sizeof(uint64_t)] =
            LLVMConstPtrToInt(target, image->exporter->module.int64);
}

LLVMValueRef bl_image_finish(const bl_image *image) {
    const bl_module *module = &image->exporter->module;
    return add_global(
        module, LLVMConstArray2(module->int64, image->words, image->words != NULL ? image->word_count : 0));
}
