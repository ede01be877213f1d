#include "support/os/publish.h"

#include <errno.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { MOST_DRAFTS = 1000 };

typedef struct file {
    bl_file_contents contents;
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
    (void)snprintf(output->path, sizeof output->path, "%s%s", stem, output->contents.suffix);
    FILE *stream = create_draft(output);
    if (stream == NULL)
        return io_error(output, error);
    bool is_written =
        fwrite(output->contents.bytes, 1, output->contents.size, stream) == output->contents.size;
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

bl_status bl_publish_files(const char *stem, bl_file_contents object, bl_file_contents header,
                           bl_error *error) {
    file object_file = {.contents = object}, header_file = {.contents = header};
    bl_status status = replace_both(stem, &object_file, &header_file, error);
    if (status != BL_OK) {
        unlink(object_file.draft);
        unlink(header_file.draft);
    }
    return status;
}
