/* Copies of our structures in an object.
 *
 * Every target is little-endian with 64-bit pointers, as the host is. So a structure is copied as words, and
 * each pointer among them is replaced by the address of a copy of what it points to. */
#ifndef BL_CODEGEN_EXPORT_IMAGE_H
#define BL_CODEGEN_EXPORT_IMAGE_H

#include "codegen/export/exporter.h"

/* The copy of an array of structures, while it is made. `words` is NULL if memory ran out. */
typedef struct bl_image {
    bl_exporter *exporter;
    const char *source;
    LLVMValueRef *words;
    size_t word_count;
} bl_image;

bl_image bl_image_begin(bl_exporter *exporter, const void *source, size_t bytes);
/* `field` is the address of a pointer in the source. */
void bl_image_relocate(const bl_image *image, const void *field, LLVMValueRef target);
LLVMValueRef bl_image_finish(const bl_image *image);

/* Equal bytes are held once. NULL data gives a null pointer. */
LLVMValueRef bl_copy_bytes(bl_exporter *exporter, const void *data, size_t bytes);
LLVMValueRef bl_copy_text(bl_exporter *exporter, const char *text);
/* The same, aligned for kernels. */
bl_status bl_copy_constant(bl_exporter *exporter, const bl_constant *constant, LLVMValueRef *global,
                           bl_error *error);

#endif
