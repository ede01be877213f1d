/* Descriptions of a plan's steps: their names, their loops, and the user's lines that they come from. */
#include <stdatomic.h>
#include <stdlib.h>

#include "codegen/gemm/format.h"
#include "codegen/pipeline/passes.h"
#include "ir/graph/builder.h"

enum { MOST_ORIGINS = 64, MOST_SOURCES = 64 };

typedef struct node_links {
    const bl_node *next_stored; /* By the same step. */
    const bl_node *next_pending;
    size_t last_visit; /* One more than the index of a step. */
} node_links;

typedef struct note_writer {
    const bl_schedule *schedule;
    bl_plan *plan;
    double trip_count;            /* How often the schedule runs, or zero if that is not constant. */
    node_links *links;            /* By node. */
    const bl_node **first_stored; /* By step. */
    const char *last_file;
    bool has_failed;
} note_writer;

static void *keep(note_writer *writer, const void *source, size_t bytes) {
    void *copy = bl_arena_copy(&writer->plan->arena, source, bytes);
    writer->has_failed |= copy == NULL;
    return copy;
}

static const char *keep_text(note_writer *writer, const char *text) {
    return keep(writer, text, strlen(text) + 1);
}

/* -1 if no step writes the buffer. */
static int32_t step_that_writes(const bl_schedule *schedule, const bl_buffer *buffer) {
    const bl_stage *stage = buffer != NULL ? buffer->producer : NULL;
    bool is_listed = stage != NULL && (size_t)stage->order - 1 < schedule->stages.count &&
                     schedule->stages.items[stage->order - 1] == stage;
    return is_listed ? stage->order - 1 : -1;
}

/* -1 for a node that is computed in line, wherever it is used. */
static int32_t step_that_stores(const bl_schedule *schedule, const bl_node *node) {
    return node->op != BL_OP_VIEW ? step_that_writes(schedule, schedule->nodes[node->id].layout.buffer) : -1;
}

static void find_stored_nodes(note_writer *writer) {
    const bl_graph *graph = writer->schedule->graph;
    for (size_t index = 0; index < graph->nodes.count; index++) {
        const bl_node *node = graph->nodes.items[index];
        int32_t step = step_that_stores(writer->schedule, node);
        if (step >= 0) {
            writer->links[index].next_stored = writer->first_stored[step];
            writer->first_stored[step] = node;
        }
    }
}

static void visit(note_writer *writer, size_t step, const bl_node *node, const bl_node **pending) {
    node_links *links = &writer->links[node->id];
    if (links->last_visit == step + 1)
        return;
    links->last_visit = step + 1;
    links->next_pending = *pending;
    *pending = node;
}

/* Views and constants do no work, and a shared one may have been made by an unrelated line. */
static bool tells_origin(const bl_node *node) {
    bool is_input = node->op == BL_OP_INPUT || node->op == BL_OP_DATA;
    return node->origin != NULL && is_input == (node->origin->file == NULL) && node->op != BL_OP_VIEW &&
           node->op != BL_OP_CONSTANT && node->op != BL_OP_SIZE;
}

/* One node for each origin. It walks back from what the step stores, as far as what other steps stored. */
static int find_origins(note_writer *writer, size_t step, const bl_node *found[MOST_ORIGINS]) {
    const bl_node *pending = NULL, *own = writer->schedule->stages.items[step]->node;
    if (own != NULL)
        visit(writer, step, own, &pending);
    for (const bl_node *node = writer->first_stored[step]; node != NULL;
         node = writer->links[node->id].next_stored)
        visit(writer, step, node, &pending);
    int count = 0;
    while (pending != NULL && count < MOST_ORIGINS) {
        const bl_node *node = pending;
        pending = writer->links[node->id].next_pending;
        bool is_new = tells_origin(node);
        for (int index = 0; is_new && index < count; index++)
            is_new = found[index]->origin != node->origin;
        if (is_new)
            found[count++] = node;
        for (int index = 0; index < node->operand_count; index++)
            if (step_that_stores(writer->schedule, node->operands[index]) < 0)
                visit(writer, step, node->operands[index], &pending);
    }
    return count;
}

static int compare_nodes(const void *left, const void *right) {
    return (*(const bl_node *const *)left)->id - (*(const bl_node *const *)right)->id;
}

static void note_origins(note_writer *writer, size_t step, bl_step_note *note) {
    const bl_node *nodes[MOST_ORIGINS];
    bl_origin origins[MOST_ORIGINS];
    note->origin_count = find_origins(writer, step, nodes);
    qsort((void *)nodes, (size_t)note->origin_count, sizeof *nodes, compare_nodes);
    for (int index = 0; index < note->origin_count; index++) {
        const bl_origin *origin = nodes[index]->origin;
        if (origin->file != NULL &&
            (writer->last_file == NULL || strcmp(writer->last_file, origin->file) != 0))
            writer->last_file = keep_text(writer, origin->file);
        origins[index] = (bl_origin){keep_text(writer, origin->name),
                                     origin->file != NULL ? writer->last_file : NULL, origin->line};
    }
    note->origins = keep(writer, origins, (size_t)note->origin_count * sizeof *origins);
}

static void note_sources(note_writer *writer, size_t step, bl_step_note *note) {
    const bl_stage *stage = writer->schedule->stages.items[step];
    int32_t sources[MOST_SOURCES] = {0};
    for (int index = 0; index < bl_stage_buffer_count(stage) && note->source_count < MOST_SOURCES; index++) {
        const bl_buffer *buffer = bl_stage_buffer(stage, index);
        bool is_written_here = buffer != NULL && buffer->producer == stage;
        int32_t source = step_that_writes(writer->schedule, is_written_here ? buffer->base : buffer);
        bool is_new = source >= 0 && (size_t)source < step;
        if (is_new)
            source = (int32_t)writer->schedule->stages.items[source]->first_step;
        for (int other = 0; is_new && other < note->source_count; other++)
            is_new = sources[other] != source;
        if (is_new)
            sources[note->source_count++] = source;
    }
    note->sources = keep(writer, sources, (size_t)note->source_count * sizeof *sources);
}

static double constant_or_zero(const bl_size *size) {
    return bl_size_is_constant(size) ? (double)size->value : 0;
}

static double element_count(const bl_shape *shape) {
    double count = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        count *= constant_or_zero(shape->sizes[axis]);
    return count;
}

static void note_loops(note_writer *writer, const bl_stage *stage, bl_step_note *note) {
    char outer[BL_SHAPE_TEXT_BYTES], inner[BL_SHAPE_TEXT_BYTES], text[3 * BL_SHAPE_TEXT_BYTES] = "";
    const bl_loop_body *body = stage->body;
    if (body != NULL) {
        bl_shape kept = {0}, reduced = body->is_epilogue ? stage->depth.loops : (bl_shape){0};
        for (int loop = 0; loop < body->loops.rank; loop++) {
            bl_shape *group = !body->is_epilogue && (body->inner >> loop & 1) ? &reduced : &kept;
            group->sizes[group->rank++] = body->loops.sizes[loop];
        }
        if (stage->keys != NULL)
            reduced = (bl_shape){1, {stage->keys}};
        (void)snprintf(text, sizeof text, "%s%s%s", bl_shape_format(&kept, outer),
                       reduced.rank > 0 ? " over " : "",
                       reduced.rank > 0 ? bl_shape_format(&reduced, inner) : "");
        if (stage->format != NULL)
            note->flops =
                writer->trip_count * 2 * stage->format->kr * element_count(&kept) * element_count(&reduced);
        /* The product with the values, and that for the scores. */
        if (stage->keys != NULL && note->flops > 0)
            note->flops = writer->trip_count * 2 * element_count(&stage->node->shape) *
                          element_count(&reduced) *
                          (1 + element_count(&stage->depth.loops) /
                                   constant_or_zero(stage->node->shape.sizes[stage->batch.rank + 1]));
    }
    note->loops = keep_text(writer, text);
}

static const char *name_of(note_writer *writer, const bl_kernel_list *kernels, const bl_plan_step *step) {
    char name[BL_KERNEL_NAME_BYTES];
    switch (step->kind) {
    case BL_PLAN_STEP_KERNEL:
        return keep_text(writer, bl_kernel_name(kernels->items[step->function], name));
    case BL_PLAN_STEP_HOST:
        return "host";
    case BL_PLAN_STEP_COPY:
        return "copy";
    default:
        return "jump";
    }
}

static bool write_notes(const bl_schedule *schedule, const bl_kernel_list *kernels, bl_plan *plan,
                        double trip_count, bl_step_note *notes);

/* The first step of a loop or a branch stands for the whole. */
static void note_control(note_writer *writer, const bl_kernel_list *kernels, const bl_stage *stage,
                         bl_step_note *notes) {
    const bl_node *node = stage->node;
    for (size_t index = stage->first_step + 1; index < stage->first_step + stage->step_count; index++)
        notes[index] =
            (bl_step_note){.name = name_of(writer, kernels, &writer->plan->steps.items[index]), .loops = ""};
    notes[stage->first_step].name = bl_op_table[node->op].text;
    for (int way = 0; way < bl_body_count(node); way++)
        writer->has_failed |=
            !write_notes(stage->bodies[way], kernels, writer->plan,
                         writer->trip_count * constant_or_zero(node->control->trip_count), notes);
}

static bool write_notes(const bl_schedule *schedule, const bl_kernel_list *kernels, bl_plan *plan,
                        double trip_count, bl_step_note *notes) {
    size_t count = schedule->stages.count;
    note_writer writer = {.schedule = schedule,
                          .plan = plan,
                          .trip_count = trip_count,
                          .links = bl_allocate(schedule->graph->nodes.count * sizeof *writer.links),
                          .first_stored = (const bl_node **)bl_allocate(count * sizeof *writer.first_stored)};
    writer.has_failed = writer.links == NULL || writer.first_stored == NULL;
    if (!writer.has_failed)
        find_stored_nodes(&writer);
    for (size_t index = 0; index < count && !writer.has_failed; index++) {
        const bl_stage *stage = schedule->stages.items[index];
        bl_step_note *note = &notes[stage->first_step];
        note->name = name_of(&writer, kernels, &plan->steps.items[stage->first_step]);
        note_loops(&writer, stage, note);
        note_origins(&writer, index, note);
        note_sources(&writer, index, note);
        if (stage->kind == BL_STAGE_CONTROL)
            note_control(&writer, kernels, stage, notes);
    }
    bl_free(writer.links);
    bl_free((void *)writer.first_stored);
    return !writer.has_failed;
}

bl_status bl_write_notes(const bl_schedule *schedule, const bl_kernel_list *kernels, bl_plan *plan,
                         bl_error *error) {
    static _Atomic uint64_t plan_count;
    bl_step_note *notes = bl_arena_allocate(&plan->arena, plan->steps.count * sizeof *notes);
    plan->notes = (bl_plan_notes){atomic_fetch_add(&plan_count, 1), plan->steps.count, notes};
    return notes != NULL && write_notes(schedule, kernels, plan, 1, notes)
               ? BL_OK
               : bl_fail(error, BL_OUT_OF_MEMORY, "no memory to describe a plan");
}
