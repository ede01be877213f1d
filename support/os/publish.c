/* Writes NAME.o and NAME.h. Wherever the process dies, each is whole, and a header is its object's. */
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "codegen/export/exporter.h"

enum { MOST_DRAFTS = 1000 };

typedef struct file {
    const char *suffix, *bytes;
    size_t size;
    char path[PATH_MAX], draft[PATH_MAX];
} file;

static bl_status io_error(const file *output, bl_error *error) {
    char text[sizeof error->message];
    return bl_fail(error, BL_IO_ERROR, "%s: cannot write %s", strerror_r(errno, text, sizeof text),
                   output->path);
}

/* A name can be taken by another writer, or by the draft of one that was killed. */
static FILE *create_draft(file *output) {
    for (int number = 0; number < MOST_DRAFTS; number++) {
        if (snprintf(output->draft, sizeof output->draft, "%s.draft%d", output->path, number) >= PATH_MAX) {
            errno = ENAMETOOLONG;
            break;
        }
        FILE *stream = fopen(output->draft, "wbxe");
        if (stream != NULL)
            return stream;
        if (errno != EEXIST)
            break;
    }
    output->draft[0] = '\0';
    return NULL;
}

static bl_status write_draft(const char *stem, file *output, bl_error *error) {
    (void)snprintf(output->path, sizeof output->path, "%s%s", stem, output->suffix);
    FILE *stream = create_draft(output);
    if (stream == NULL)
        return io_error(output, error);
    bool is_written = fwrite(output->bytes, 1, output->size, stream) == output->size;
    return fclose(stream) == 0 && is_written ? BL_OK : io_error(output, error);
}

static bl_status publish(file *output, bl_error *error) {
    if (rename(output->draft, output->path) != 0)
        return io_error(output, error);
    output->draft[0] = '\0';
    return BL_OK;
}

static bl_status replace_both(const char *stem, file *object, file *header, bl_error *error) {
    BL_TRY(write_draft(stem, object, error));
    BL_TRY(write_draft(stem, header, error));
    /* An older header would describe the new object wrongly. */
    if (unlink(header->path) != 0 && errno != ENOENT)
        return io_error(header, error);
    BL_TRY(publish(object, error));
    bl_status status = publish(header, error);
    if (status != BL_OK)
        unlink(object->path);
    return status;
}

bl_status bl_export_write_files(const char *stem, const bl_object *code, const bl_export_text *text,
                                bl_error *error) {
    file object = {.suffix = ".o", .bytes = code->bytes, .size = code->size};
    file header = {.suffix = ".h", .bytes = text->items, .size = text->count};
    bl_status status = replace_both(stem, &object, &header, error);
    if (status != BL_OK) {
        unlink(object.draft);
        unlink(header.draft);
    }
    return status;
}
