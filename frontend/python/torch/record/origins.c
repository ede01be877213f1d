/* Labels graph nodes with the user's line, for explain() and the profiler. */
#include "frontend/python/torch/record/call.h"

/* With no memory left, a step only goes without a name. */
static const bl_origin *new_origin(bl_tensor_recording *recording, const char *name, const char *file,
                                   int line) {
    bl_origin origin = {bl_arena_copy(&recording->arena, name, strlen(name) + 1), file, line};
    return origin.name != NULL ? bl_arena_copy(&recording->arena, &origin, sizeof origin) : NULL;
}

void bl_note_origin(const bl_recorded_call *call) {
    bl_tensor_recording *recording = call->recording;
    const bl_recorder_hooks *hooks = &recording->hooks;
    if (hooks->locate == NULL || !bl_recording_prepare(recording))
        return;
    for (size_t index = 0; index < call->operands.count; index++) {
        const bl_input *input = call->operands.items[index].record->memory;
        bl_node *node = input != NULL && input->storage != NULL ? input->storage->input : NULL;
        if (node != NULL && (node->origin == NULL || node->origin->file != NULL))
            node->origin = new_origin(recording, hooks->source_name(hooks->context, input->source), NULL, 0);
    }
    const char *file;
    int line;
    hooks->locate(hooks->context, &file, &line);
    const bl_origin **origin = &recording->trace.graph->origin;
    bool is_same_file = *origin != NULL && strcmp((*origin)->file, file) == 0;
    file = is_same_file ? (*origin)->file : bl_arena_copy(&recording->arena, file, strlen(file) + 1);
    *origin = file != NULL ? new_origin(recording, call->name, file, line) : NULL;
}
