/* Generates text with the object that export_smollm.py writes, and prints each token's id and logit as it
 * comes.
 *
 *     run_smollm WEIGHTS MOST_TOKENS END_TOKEN PROMPT_TOKEN... */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>

#include "require.h"
#include "smollm.h"

enum { WEIGHTS = 1, MOST_TOKENS, END_TOKEN, PROMPT };

static double milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static int64_t read_number(const char *text) {
    char *end;
    int64_t number = strtoll(text, &end, 10);
    require(end != text && *end == '\0', "expected whole numbers after the weight file");
    return number;
}

static void map_weights(const char *path, bl_context *context) {
    struct stat file;
    int descriptor = open(path, O_RDONLY);
    require(descriptor >= 0 && fstat(descriptor, &file) == 0, "cannot open the weight file");
    context->weight_bytes = (size_t)file.st_size;
    context->weights = mmap(NULL, context->weight_bytes, PROT_READ, MAP_SHARED, descriptor, 0);
    require(context->weights != MAP_FAILED, "cannot map the weight file");
}

/* After the tokens come the cache's tensors. They start as zeros, so calloc saves a call of smollm_reset, and
 * only the part that is used takes memory. */
static void allocate_cache(bl_tensor *inputs) {
    bl_interface model;
    smollm_describe(&model);
    for (int index = 1; index < model.input_count; index++) {
        const bl_port *port = &model.inputs[index];
        inputs[index] = (bl_tensor){.data = calloc(1, port->bytes),
                                    .ndim = port->ndim,
                                    .dtype = port->dtype,
                                    .shape = (int64_t *)port->shape};
        require(inputs[index].data != NULL, "no memory for the cache");
    }
}

int main(int count, char **words) {
    double start = milliseconds(), first = start;
    require(count > PROMPT, "usage: run_smollm WEIGHTS MOST_TOKENS END_TOKEN PROMPT_TOKEN...");
    int64_t most = read_number(words[MOST_TOKENS]), end = read_number(words[END_TOKEN]);
    int64_t shape[] = {1, count - PROMPT}, *tokens = malloc((size_t)shape[1] * sizeof *tokens), next = -1,
            made = 0;
    require(tokens != NULL, "no memory for the prompt");
    for (int index = PROMPT; index < count; index++)
        tokens[index - PROMPT] = read_number(words[index]);

    bl_context context = {.host = bl_default_host()};
    bl_tensor inputs[smollm_INPUT_COUNT] = {
        {.data = tokens, .ndim = 2, .dtype = {BL_TYPE_INT, 64, 1}, .shape = shape}};
    float logit;
    bl_tensor outputs[smollm_OUTPUT_COUNT] = {{.data = &next, .dtype = {BL_TYPE_INT, 64, 1}},
                                              {.data = &logit, .dtype = {BL_TYPE_FLOAT, 32, 1}}};
    map_weights(words[WEIGHTS], &context);
    allocate_cache(inputs);
    while (made < most) {
        require(smollm_call(inputs, outputs, &context) == BL_OK, context.message);
        printf("%" PRId64 " %.17g\n", next, logit);
        fflush(stdout);
        if (made++ == 0)
            first = milliseconds();
        if (next == end)
            break;
        tokens[0] = next;
        shape[1] = 1;
    }
    if (made > 1)
        fprintf(stderr, "The first token took %.1f ms, and each later one %.3f ms.\n", first - start,
                (milliseconds() - first) / (double)(made - 1));
    free(tokens);
    return EXIT_SUCCESS;
}
