/* Runs the object that export_minilm.py writes. It reads the batch size, the length, the tokens and the mask
 * as text, and prints one embedding to a line. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "minilm.h"
#include "require.h"

enum { MOST_BATCH = 64, MOST_LENGTH = 512, WIDTH = 384 };

static int64_t numbers[2 * MOST_BATCH * MOST_LENGTH];
static float embeddings[MOST_BATCH * WIDTH];

int main(void) {
    int64_t shape[2];
    require(scanf("%" SCNd64 " %" SCNd64, &shape[0], &shape[1]) == 2 && shape[0] >= 1 &&
                shape[0] <= MOST_BATCH && shape[1] >= 1 && shape[1] <= MOST_LENGTH,
            "expected a batch size up to 64 and a length up to 512");
    int64_t count = shape[0] * shape[1];
    for (int64_t index = 0; index < 2 * count; index++)
        require(scanf("%" SCNd64, &numbers[index]) == 1, "expected the tokens and then the mask");

    bl_tensor inputs[minilm_INPUT_COUNT] = {
        {.data = numbers, .ndim = 2, .dtype = {BL_TYPE_INT, 64, 1}, .shape = shape},
        {.data = numbers + count, .ndim = 2, .dtype = {BL_TYPE_INT, 64, 1}, .shape = shape},
    };
    int64_t output_shape[2];
    bl_tensor output = {.data = embeddings, .shape = output_shape};
    bl_context context = {0};
    require(minilm_measure(inputs, &output, NULL, &context) == BL_OK, context.message);
    require(minilm_call(inputs, &output, &context) == BL_OK, context.message);
    for (int64_t index = 0; index < output_shape[0] * WIDTH; index++)
        printf("%.9g%c", embeddings[index], index % WIDTH == WIDTH - 1 ? '\n' : ' ');
    return EXIT_SUCCESS;
}
