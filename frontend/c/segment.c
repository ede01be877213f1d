#include "frontend/c/segment.h"

#include "codegen/pipeline/compile.h"
#include "frontend/c/modes.h"

/* Negative if the first handle begins before the second ends. */
static bl_register distance_to_end(bl_check *check, const bl_c_input *first, const bl_c_input *second) {
    bl_register begin = bl_check_load(check, first->place, offsetof(bl_handle, begin), sizeof(char *));
    bl_register end = bl_check_load(check, second->place, offsetof(bl_handle, end), sizeof(char *));
    return bl_check_compute(check, BL_WORD_SUBTRACT, begin, end);
}

static bl_status guard_apart(bl_c_recording *recording, const bl_c_input *first, const bl_c_input *second,
                             bl_error *error) {
    bl_check *check = recording->check;
    const bl_handle *one = first->handle;
    const bl_handle *other = second->handle;
    if (one->begin == one->end || other->begin == other->end)
        return BL_OK;
    if ((uintptr_t)one->begin < (uintptr_t)other->end && (uintptr_t)other->begin < (uintptr_t)one->end) {
        bl_c_recording_blame(recording, BL_REASON_OVERLAPPING_INPUTS, "the destination of bl_assign");
        return bl_fail(error, BL_UNSUPPORTED, "the function writes memory that two of its handles share");
    }
    if (first->parameter == BL_CAPTURED && second->parameter == BL_CAPTURED)
        return BL_OK;
    bl_register both = bl_check_compute(check, BL_WORD_AND, distance_to_end(check, first, second),
                                        distance_to_end(check, second, first));
    bl_check_guard(check, bl_check_constant(check, 0), BL_LESS_EQUAL, both,
                   bl_check_label(check, "a tensor that is written overlaps another"));
    recording->guard_count++;
    return BL_OK;
}

/* Gives up if the recording wrote memory that two of its inputs share. Otherwise it guards against that. */
static bl_status guard_overlaps(bl_c_recording *recording, bl_error *error) {
    const bl_c_input *inputs = recording->inputs.items;
    for (size_t first = 0; first < recording->inputs.count; first++)
        for (size_t second = 0; second < first; second++)
            if (inputs[first].tensor->storage->write_count > 0 ||
                inputs[second].tensor->storage->write_count > 0)
                BL_TRY(guard_apart(recording, &inputs[first], &inputs[second], error));
    return BL_OK;
}

static void destroy(bl_segment *base) {
    bl_c_segment *segment = (bl_c_segment *)base;
    bl_plan_destroy(segment->plan);
    bl_foreign_free(&segment->foreign);
    for (size_t index = 0; index < segment->captured.count; index++)
        bl_handle_drop(segment->captured.items[index]);
    bl_free((void *)segment->captured.items);
    bl_free((void *)segment->pushed_modes.items);
    bl_free(segment);
}

static bl_status fill(bl_c_segment *segment, bl_c_recording *recording, bl_error *error) {
    for (size_t index = 0; index < recording->inputs.count; index++) {
        const bl_c_input *input = &recording->inputs.items[index];
        if (input->parameter != BL_CAPTURED)
            continue;
        if (!BL_APPEND(segment->captured, input->handle))
            return bl_fail(error, BL_OUT_OF_MEMORY, "no memory for a segment");
        bl_handle_retain(input->handle);
    }
    segment->foreign = recording->foreign;
    recording->foreign = (bl_foreign_calls){0};
    segment->popped_mode_count = recording->popped_mode_count;
    for (size_t index = 0; index < recording->pushed_modes.count; index++)
        if (!BL_APPEND(segment->pushed_modes, recording->pushed_modes.items[index]))
            return bl_fail(error, BL_OUT_OF_MEMORY, "no memory for a segment");

    BL_TRY(guard_overlaps(recording, error));
    BL_TRY(bl_compile_graph(recording->trace.graph, &(bl_compile_options){0}, &segment->plan, error));
    BL_TRY(bl_shapes_verify(recording->shapes, error));
    bl_check *check = recording->check;
    recording->check = NULL;
    BL_TRY(bl_segment_adopt_check(&segment->base, check, recording->shapes, error));
    return bl_segment_compile_check(&segment->base, error);
}

bl_status bl_c_segment_compile(bl_c_recording *recording, bl_c_segment **segment, bl_error *error) {
    bl_c_segment *made = bl_allocate(sizeof *made);
    if (made == NULL)
        return bl_fail(error, BL_OUT_OF_MEMORY, "no memory for a segment");
    made->base = (bl_segment){.destroy = destroy, .references = 1};
    bl_status status = fill(made, recording, error);
    if (status == BL_OK)
        *segment = made;
    else
        bl_segment_release(&made->base);
    return status;
}

bool bl_c_segment_is_stale(const bl_c_segment *segment) {
    for (size_t index = 0; index < segment->captured.count; index++)
        if (segment->captured.items[index]->is_released)
            return true;
    return false;
}

int32_t bl_c_segment_check(const bl_c_segment *segment, bl_c_frame *frame) {
    int64_t symbols[segment->base.symbol_count + 1];
    intptr_t kept[segment->base.kept_count + 1];
    return bl_segment_check(&segment->base, frame, symbols, kept);
}

static bl_status run_plan(const void *plan, const bl_run *run, bl_error *error) {
    return bl_plan_run(plan, run, error);
}

int32_t bl_c_segment_try(const bl_c_segment *segment, bl_c_frame *frame, const bl_host *host,
                         bl_error *error) {
    int64_t symbols[segment->base.symbol_count + 1];
    /* The check keeps the address of each input, in order. */
    void *inputs[segment->base.kept_count + 1];
    int32_t label = bl_segment_check(&segment->base, frame, symbols, (intptr_t *)inputs);
    if (label != 0)
        return label;
    bl_run run = {.symbols = symbols, .inputs = inputs, .host = host};
    error->status = segment->foreign.calls.count == 0
                        ? bl_plan_run(segment->plan, &run, error)
                        : bl_foreign_run(&segment->foreign, run_plan, segment->plan, run, error);
    if (error->status != BL_OK)
        return 0;
    for (size_t index = 0; index < segment->popped_mode_count; index++)
        bl_c_real_modes.pop();
    for (size_t index = 0; index < segment->pushed_modes.count; index++)
        bl_c_real_modes.push(segment->pushed_modes.items[index]);
    return 0;
}
