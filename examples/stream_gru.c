/* Filters float32 samples from standard input to standard output with the object that export_gru.py writes.
 * After `set_up` it allocates nothing and takes no lock, as an audio callback must not. */
#include <stdlib.h>
#include <unistd.h>

#include "gru.h"
#include "require.h"

enum { BLOCK = 64 };
enum { SAMPLES, HIDDEN };

static float block[BLOCK], filtered[BLOCK];
static int64_t length;
static bl_context context;
static bl_tensor inputs[gru_INPUT_COUNT] = {
    [SAMPLES] = {.data = block, .ndim = 1, .dtype = {BL_TYPE_FLOAT, 32, 1}, .shape = &length}};
static bl_tensor output = {.data = filtered, .ndim = 1, .dtype = {BL_TYPE_FLOAT, 32, 1}, .shape = &length};

static void set_up(void) {
    bl_interface model;
    gru_describe(&model);
    const bl_port *state = &model.inputs[HIDDEN];
    inputs[HIDDEN] = (bl_tensor){.data = malloc(state->bytes),
                                 .ndim = state->ndim,
                                 .dtype = state->dtype,
                                 .shape = (int64_t *)state->shape};
    require(gru_reset(inputs, &context) == BL_OK, context.message);
    for (length = 1; length <= BLOCK; length++) {
        size_t bytes;
        require(gru_measure(inputs, NULL, &bytes, &context) == BL_OK, context.message);
        if (bytes > context.workspace_bytes)
            context.workspace_bytes = bytes;
    }
    require((context.workspace = malloc(context.workspace_bytes)) != NULL, "no memory");
}

/* Fills the block, or a part of it at the end of the input. */
static size_t read_block(void) {
    size_t bytes = 0;
    for (ssize_t more; bytes < sizeof block &&
                       (more = read(STDIN_FILENO, (char *)block + bytes, sizeof block - bytes)) > 0;)
        bytes += (size_t)more;
    return bytes / sizeof *block;
}

int main(void) {
    set_up();
    while ((length = (int64_t)read_block()) > 0) {
        require(gru_call(inputs, &output, &context) == BL_OK, context.message);
        size_t bytes = (size_t)length * sizeof *filtered;
        require(write(STDOUT_FILENO, filtered, bytes) == (ssize_t)bytes, "cannot write");
    }
    return EXIT_SUCCESS;
}
