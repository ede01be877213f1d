#include "frontend/python/torch/record/debug.h"

#include "frontend/python/torch/record/warnings.h"
#include "frontend/python/torch/run/frozen_weights.h"
#include "frontend/python/torch/run/plan_run.h"
#include "ir/graph/views.h"

typedef struct compared_buffer {
    bl_dtype dtype;
    int64_t count;
    void *actual;
    const void *expected; /* May be NULL. */
} compared_buffer;

struct bl_comparison {
    compared_buffer *buffers; /* The outputs, then the written inputs. */
    int buffer_count, input_count;
    void **inputs, **outputs;
    double tolerance; /* As a share of the buffer's largest magnitude. */
    bool has_floats;
};

static compared_buffer describe(bl_shapes *shapes, const bl_final_contents *final, void *actual) {
    const bl_size *count = bl_shape_element_count(shapes, &final->node->shape);
    return (compared_buffer){final->node->dtype, count != NULL ? count->hint : 0, actual, final->expected};
}

bl_comparison *bl_comparison_prepare(bl_tensor_recording *recording, const bl_tensor_exit *exit) {
    bl_arena *arena = &recording->arena;
    const bl_graph *graph = recording->trace.graph;
    bl_comparison *comparison = bl_arena_allocate(arena, sizeof *comparison);
    if (comparison == NULL)
        return NULL;
    comparison->buffers = bl_arena_allocate(arena, (size_t)(exit->output_count + exit->binding_count + 1) *
                                                       sizeof(compared_buffer));
    comparison->inputs = (void **)bl_arena_allocate(arena, (size_t)(graph->input_count + 1) * sizeof(void *));
    comparison->outputs =
        (void **)bl_arena_allocate(arena, (size_t)(exit->output_count + 1) * sizeof(void *));
    if (comparison->buffers == NULL || comparison->inputs == NULL || comparison->outputs == NULL)
        return NULL;
    for (int index = 0; index < exit->output_count; index++) {
        compared_buffer buffer = describe(recording->shapes, &exit->outputs[index], NULL);
        buffer.actual =
            bl_arena_allocate(arena, (size_t)(buffer.count + 1) * bl_dtype_table[buffer.dtype].bytes);
        if (buffer.actual == NULL)
            return NULL;
        comparison->outputs[index] = buffer.actual;
        comparison->buffers[comparison->buffer_count++] = buffer;
    }
    for (int index = 0; index < exit->binding_count; index++) {
        void *saved = recording->inputs.items[index]->saved_bytes;
        if (exit->bindings[index].is_used)
            comparison->inputs[exit->bindings[index].slot] = saved;
        if (exit->bindings[index].is_written)
            comparison->buffers[comparison->buffer_count++] =
                describe(recording->shapes, &exit->inputs[index], saved);
    }
    for (size_t index = 0; index < recording->reals.count; index++)
        comparison->inputs[recording->reals.items[index].slot] = &recording->reals.items[index].value;
    comparison->input_count = graph->input_count;
    comparison->tolerance = 1e-3;
    for (size_t index = 0; index < graph->nodes.count; index++) {
        bl_dtype dtype = graph->nodes.items[index]->dtype;
        if (dtype == BL_FLOAT16 || dtype == BL_BFLOAT16 ||
            graph->nodes.items[index]->op == BL_OP_ROUND_GROUPS)
            comparison->tolerance = 5e-2;
        comparison->has_floats |= bl_dtype_table[dtype].kind == BL_KIND_FLOAT;
    }
    return comparison;
}

static double from_float16(uint16_t bits) {
    int exponent = (bits >> 10) & 0x1f, fraction = bits & 0x3ff;
    double magnitude = exponent == 0x1f ? (fraction != 0 ? NAN : INFINITY)
                       : exponent == 0  ? ldexp(fraction, -24)
                                        : ldexp(fraction + 0x400, exponent - 25);
    return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

static double element(const void *data, bl_dtype dtype, int64_t position) {
    switch (dtype) {
    case BL_FLOAT64:
        return ((const double *)data)[position];
    case BL_FLOAT32:
        return ((const float *)data)[position];
    case BL_FLOAT16:
        return from_float16(((const uint16_t *)data)[position]);
    case BL_BFLOAT16: {
        union {
            uint32_t bits;
            float value;
        } widened = {(uint32_t)((const uint16_t *)data)[position] << 16};
        return widened.value;
    }
    case BL_INT64:
        return (double)((const int64_t *)data)[position];
    case BL_INT32:
        return ((const int32_t *)data)[position];
    case BL_INT16:
        return ((const int16_t *)data)[position];
    case BL_INT8:
        return ((const int8_t *)data)[position];
    default:
        return ((const uint8_t *)data)[position];
    }
}

/* Rounding can tip a comparison or a floor, so with floats one element in a hundred may differ. */
static bl_status compare(const bl_comparison *comparison, const compared_buffer *buffer, bl_error *error) {
    double largest = 0.1;
    for (int64_t position = 0; position < buffer->count; position++) {
        double magnitude = fabs(element(buffer->expected, buffer->dtype, position));
        largest = isfinite(magnitude) ? fmax(largest, magnitude) : largest;
    }
    double allowed =
        bl_dtype_table[buffer->dtype].kind == BL_KIND_FLOAT ? largest * comparison->tolerance : 0;
    int64_t spare = comparison->has_floats ? buffer->count / 100 : 0;
    for (int64_t position = 0; position < buffer->count; position++) {
        double actual = element(buffer->actual, buffer->dtype, position);
        double expected = element(buffer->expected, buffer->dtype, position);
        bool agrees =
            actual == expected || (isnan(actual) && isnan(expected)) || fabs(actual - expected) <= allowed;
        if (!agrees && spare-- == 0)
            return bl_fail(error, BL_INTERNAL_ERROR,
                           "element %lld of a %s result is %.9g, where eager has %.9g", (long long)position,
                           bl_dtype_table[buffer->dtype].text, actual, expected);
    }
    return BL_OK;
}

/* A growing tensor at the recorded sizes. */
typedef struct growing_rows {
    int64_t count, bytes, length; /* It is `count` matrices, each of `length` rows of these bytes. */
} growing_rows;

static growing_rows rows_of(const bl_tensor_program *program, const bl_growth *growth) {
    const bl_extents *extents = &program->specs[growth->spec].layout.recorded;
    growing_rows rows = {1, extents->strides[growth->axis] * growth->element_bytes,
                         extents->sizes[growth->axis]};
    for (int axis = 0; axis < growth->axis; axis++)
        rows.count *= extents->sizes[axis];
    return rows;
}

static void copy_rows(growing_rows rows, char *target, int64_t target_length, const char *source,
                      int64_t source_length) {
    for (int64_t index = 0; index < rows.count; index++)
        memcpy(target + index * target_length * rows.bytes, source + index * source_length * rows.bytes,
               (size_t)(Py_MIN(target_length, source_length) * rows.bytes));
}

/* Gives each growing tensor room, and takes it out of the outputs. */
static bool make_room(bl_arena *arena, const bl_tensor_program *program, void **inputs, void **outputs) {
    for (int index = program->growth_count - 1; index >= 0; index--) {
        const bl_growth *growth = &program->growths[index];
        growing_rows rows = rows_of(program, growth);
        void **past = &inputs[program->bindings[growth->binding].slot];
        char *room = bl_arena_allocate(arena, (size_t)(rows.count * growth->capacity->hint * rows.bytes));
        if (room == NULL)
            return false;
        copy_rows(rows, room, growth->capacity->hint, *past, rows.length - growth->added);
        *past = inputs[growth->slot] = room;
        memmove((void *)&outputs[growth->output], (const void *)&outputs[growth->output + 1],
                (size_t)(program->output_count - growth->output - 1) * sizeof *outputs);
    }
    return true;
}

bl_status bl_comparison_run(const bl_comparison *comparison, bl_tensor_recording *recording,
                            const bl_tensor_program *program, bl_error *error) {
    const int64_t *symbols = bl_recorded_symbols(recording);
    void **inputs =
        (void **)bl_allocate_array(&recording->arena, NULL, (size_t)program->slot_count, sizeof *inputs);
    if (symbols == NULL || inputs == NULL)
        return bl_fail(error, BL_OUT_OF_MEMORY, "no memory to compare a segment with eager");
    memcpy((void *)inputs, (const void *)comparison->inputs,
           (size_t)comparison->input_count * sizeof *inputs);
    if (!make_room(&recording->arena, program, inputs, comparison->outputs))
        return bl_fail(error, BL_OUT_OF_MEMORY, "no memory to compare a segment with eager");
    bl_stored_weight **weights = NULL;
    if (program->has_frozen_weights && (weights = bl_frozen_weights_acquire(program, NULL, inputs)) == NULL)
        return bl_fail(error, BL_INTERNAL_ERROR, "the frozen weights could not be computed");
    /* A host call would issue its warning a second time. */
    bl_warning_watch watch;
    bl_warnings_watch(&watch, true);
    bl_error failure = {0};
    bl_status status = bl_program_run_plan(
        program, (bl_run){.symbols = symbols, .inputs = inputs, .outputs = comparison->outputs}, false, NULL,
        NULL, NULL, &failure);
    bl_warnings_unwatch(&watch);
    bl_frozen_weights_release(program, weights);
    if (status == BL_BAD_DATA && recording->trace.may_defer)
        return BL_OK;
    if (status != BL_OK)
        return bl_fail(error, BL_INTERNAL_ERROR, "the program failed where eager did not: %s",
                       failure.message);
    for (int index = 0; index < program->growth_count; index++) {
        const bl_growth *growth = &program->growths[index];
        growing_rows rows = rows_of(program, growth);
        copy_rows(rows, comparison->buffers[growth->output].actual, rows.length, inputs[growth->slot],
                  growth->capacity->hint);
    }
    for (int index = 0; index < comparison->buffer_count; index++) {
        if (comparison->buffers[index].expected != NULL)
            BL_TRY(compare(comparison, &comparison->buffers[index], error));
    }
    return BL_OK;
}
