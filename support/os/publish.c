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
    bool is_published;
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

static bool write_piece(FILE *stream, const bl_file_piece *piece) {
    if (piece->bytes != NULL)
        return fwrite(piece->bytes, 1, piece->size, stream) == piece->size;
    size_t written = 0;
    while (written < piece->size && fputc(0, stream) == 0)
        written++;
    return written == piece->size;
}

static bl_status write_draft(const char *stem, file *output, bl_error *error) {
    (void)snprintf(output->path, sizeof output->path, "%s%s", stem, output->contents.suffix);
    FILE *stream = create_draft(output);
    if (stream == NULL)
        return io_error(output, error);
    bool is_written = true;
    for (size_t index = 0; is_written && index < output->contents.piece_count; index++)
        is_written = write_piece(stream, &output->contents.pieces[index]);
    return fclose(stream) == 0 && is_written ? BL_OK : io_error(output, error);
}

static bl_status publish(file *output, bl_error *error) {
    if (rename(output->draft, output->path) != 0)
        return io_error(output, error);
    output->is_published = true;
    return BL_OK;
}

static bl_status replace_all(const char *stem, file *files, size_t count, bl_error *error) {
    for (size_t index = 0; index < count; index++)
        BL_TRY(write_draft(stem, &files[index], error));
    if (unlink(files[count - 1].path) != 0 && errno != ENOENT)
        return io_error(&files[count - 1], error);
    for (size_t index = 0; index < count; index++)
        BL_TRY(publish(&files[index], error));
    return BL_OK;
}

bl_status bl_publish_files(const char *stem, const bl_file_contents *contents, size_t count,
                           bl_error *error) {
    file files[BL_MOST_PUBLISHED_FILES] = {0};
    for (size_t index = 0; index < count; index++)
        files[index].contents = contents[index];
    bl_status status = replace_all(stem, files, count, error);
    for (size_t index = 0; status != BL_OK && index < count; index++)
        unlink(files[index].is_published ? files[index].path : files[index].draft);
    return status;
}
