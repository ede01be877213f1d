/* The schedule as text, for BRUSHLESS_DUMP=schedule. */
#include "codegen/loops/schedule.h"

static void print_sizes(const bl_size *const *sizes, int count, unsigned starred, FILE *stream) {
    char text[96];
    (void)fputc('[', stream);
    for (int index = 0; index < count; index++)
        (void)fprintf(stream, "%s%s%s", index > 0 ? ", " : "",
                      bl_size_format(sizes[index], text, sizeof text), starred >> index & 1 ? " inner" : "");
    (void)fputc(']', stream);
}

static void print_layout(const bl_buffer_view *layout, int rank, FILE *stream) {
    static const char *const places[] = {"nowhere", "input", "output", "slot", "constant"};
    char text[96];
    if (layout->buffer != NULL)
        (void)fprintf(stream, " b%d (%s %d)", layout->buffer->id, places[layout->buffer->owner->place],
                      layout->buffer->owner->index);
    if (layout->access.offset != NULL && !bl_size_is(layout->access.offset, 0))
        (void)fprintf(stream, " + %s", bl_size_format(layout->access.offset, text, sizeof text));
    if (rank > 0) {
        (void)fputc(' ', stream);
        print_sizes(layout->access.strides, rank, 0, stream);
    }
}

static void print_body(const bl_loop_body *body, FILE *stream) {
    for (int index = 0; index < body->value_count; index++) {
        const bl_value *value = &body->values[index];
        (void)fprintf(stream, "  v%d = %s %s", index, bl_dtype_table[value->dtype].text,
                      bl_op_table[value->op].text);
        if (value->op == BL_OP_REDUCE || value->op == BL_OP_SCAN || value->op == BL_OP_SCATTER)
            (void)fprintf(stream, " %s", bl_op_table[value->combiner].text);
        for (int operand = 0; operand < 3 && value->operands[operand] != BL_NO_VALUE; operand++)
            (void)fprintf(stream, " v%d", value->operands[operand]);
        if (value->op == BL_OP_CONSTANT && bl_dtype_table[value->dtype].kind == BL_KIND_FLOAT)
            (void)fprintf(stream, " %g", value->constant.real);
        else if (value->op == BL_OP_CONSTANT)
            (void)fprintf(stream, " %lld", (long long)value->constant.integer);
        if (value->access != BL_NO_VALUE)
            print_layout(&body->accesses[value->access], body->loops.rank, stream);
        (void)fputc('\n', stream);
    }
}

static void print_stage(const bl_stage *stage, const char *label, FILE *stream) {
    static const char *const kinds[] = {
        [BL_STAGE_LOOPS] = "loops",         [BL_STAGE_GEMM] = "product",
        [BL_STAGE_ATTENTION] = "attention", [BL_STAGE_DECODING] = "decoding",
        [BL_STAGE_MERGING] = "merging",     [BL_STAGE_WINOGRAD] = "winograd",
        [BL_STAGE_DEPTHWISE] = "depthwise", [BL_STAGE_QUANTIZED] = "quantized",
        [BL_STAGE_HOST] = "host",           [BL_STAGE_COPY] = "copy",
        [BL_STAGE_SORT] = "sort",           [BL_STAGE_FOURIER] = "fourier",
        [BL_STAGE_CONTROL] = "control",     [BL_STAGE_PLANAR] = "planar"};
    (void)fprintf(stream, "%s %d: %s ", label, stage->order, kinds[stage->kind]);
    const bl_loop_body *body = stage->body;
    if (body != NULL)
        print_sizes(body->loops.sizes, body->loops.rank, body->inner, stream);
    bool is_contraction = body != NULL && body->is_epilogue;
    if (is_contraction) {
        (void)fputs(" over ", stream);
        print_sizes(stage->depth.loops.sizes, stage->depth.loops.rank, 0, stream);
    }
    (void)fputc('\n', stream);
    for (int index = 0; index < stage->operand_count; index++) {
        if (is_contraction && stage->operands[index].buffer == NULL)
            continue;
        bool is_matrix = is_contraction && index != BL_SCALE && index != BL_LEFT && index < BL_PAST_KEYS &&
                         (index != BL_RUN_ENDS || bl_node_run_ends(stage->node) == NULL);
        (void)fprintf(stream, "  operand %d:", index);
        print_layout(&stage->operands[index], is_matrix ? stage->batch.rank + 2 : 0, stream);
        (void)fputc('\n', stream);
    }
    if (body != NULL)
        print_body(body, stream);
    for (int way = 0; way < 2 && stage->bodies[way] != NULL; way++) {
        (void)fputs("{\n", stream);
        bl_schedule_print(stage->bodies[way], stream);
        (void)fputs("}\n", stream);
    }
}

void bl_schedule_print(const bl_schedule *schedule, FILE *stream) {
    for (size_t index = 0; index < schedule->stages.count; index++)
        print_stage(schedule->stages.items[index], "stage", stream);
    for (size_t index = 0; index < schedule->undo.count; index++)
        print_stage(schedule->undo.items[index], "undo", stream);
}
