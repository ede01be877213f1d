/* Runs two exported objects, `first` and `second`, from several threads at once.
 *
 * Standard input holds each object's inputs, and standard output gets its outputs. A tensor there is its
 * rank, its bl_data_type, its sizes and its elements. The exit status is the objects', or DRIVER_FAILED. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "first.h"
#include "second.h"

enum { THREADS = 3, MOST_TENSORS = 8, MOST_RANK = 12, DRIVER_FAILED = 99 };

typedef struct job {
    int input_count, output_count;
    int (*shapes)(const bl_tensor *, bl_tensor *);
    int (*run)(const bl_tensor *, bl_tensor *, const bl_host *);
    const bl_host *host;
    bl_tensor inputs[MOST_TENSORS], outputs[MOST_TENSORS];
} job;

static void require(int status) {
    if (status != 0)
        exit(status);
}

static size_t bytes_of(const bl_tensor *tensor) {
    size_t bytes = tensor->dtype.bits / 8;
    for (int axis = 0; axis < tensor->ndim; axis++)
        bytes *= (size_t)tensor->shape[axis];
    return bytes;
}

static void *read_bytes(void *memory, size_t count) {
    require(fread(memory, 1, count, stdin) == count ? 0 : DRIVER_FAILED);
    return memory;
}

static void run_backwards(void *context, int64_t count, bl_task task, void *argument) {
    (void)context;
    while (count-- > 0)
        task(count, count + 1, argument);
}

static void *perform(void *argument) {
    job *work = argument;
    for (int index = 0; index < work->output_count; index++)
        work->outputs[index].shape = malloc(MOST_RANK * sizeof(int64_t));
    require(work->shapes(work->inputs, work->outputs));
    for (int index = 0; index < work->output_count; index++)
        work->outputs[index].data = malloc(bytes_of(&work->outputs[index]));
    require(work->run(work->inputs, work->outputs, work->host));
    return NULL;
}

int main(void) {
    static const bl_host host = {.parallel_for = run_backwards, .thread_count = 3};
    static job jobs[2 * THREADS] = {
        {.input_count = first_INPUT_COUNT, first_OUTPUT_COUNT, first_shapes, first_run, NULL},
        {.input_count = second_INPUT_COUNT, second_OUTPUT_COUNT, second_shapes, second_run, NULL},
    };
    for (int model = 0; model < 2; model++) {
        for (int index = 0; index < jobs[model].input_count; index++) {
            bl_tensor *tensor = &jobs[model].inputs[index];
            read_bytes(&tensor->ndim, sizeof tensor->ndim);
            read_bytes(&tensor->dtype, sizeof tensor->dtype);
            tensor->shape =
                read_bytes(malloc(MOST_RANK * sizeof(int64_t)), (size_t)tensor->ndim * sizeof(int64_t));
            tensor->data = read_bytes(malloc(bytes_of(tensor)), bytes_of(tensor));
        }
    }
    for (int index = 2; index < 2 * THREADS; index++) {
        jobs[index] = jobs[index % 2];
        jobs[index].host = &host;
    }
    pthread_t threads[2 * THREADS];
    for (int index = 0; index < 2 * THREADS; index++)
        require(pthread_create(&threads[index], NULL, perform, &jobs[index]) == 0 ? 0 : DRIVER_FAILED);
    for (int index = 0; index < 2 * THREADS; index++)
        pthread_join(threads[index], NULL);
    for (int index = 0; index < 2 * THREADS; index++) {
        for (int output = 0; output < jobs[index].output_count; output++) {
            const bl_tensor *tensor = &jobs[index].outputs[output];
            require(memcmp(tensor->data, jobs[index % 2].outputs[output].data, bytes_of(tensor)) == 0
                        ? 0
                        : DRIVER_FAILED);
            if (index >= 2)
                continue;
            fwrite(&tensor->ndim, sizeof tensor->ndim, 1, stdout);
            fwrite(&tensor->dtype, sizeof tensor->dtype, 1, stdout);
            fwrite(tensor->shape, sizeof(int64_t), (size_t)tensor->ndim, stdout);
            fwrite(tensor->data, 1, bytes_of(tensor), stdout);
        }
    }
    return 0;
}
