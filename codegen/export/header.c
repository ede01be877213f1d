/* NAME.h, which stands alone. */
#include <stdarg.h>
#include <string.h>

#include "codegen/export/exporter.h"

enum { TEXT_BYTES = 256 };

/* The section of include/brushless.h of that name, which the build turns into a string. */
static const char common_types[] =
#include "common_types.inc"
    ;

__attribute__((format(printf, 3, 4))) static void append(bl_exporter *exporter, bl_export_text *text,
                                                         const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t length = (size_t)vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    if (!bl_array_reserve((void *)&text->items, &text->capacity, text->count + length + 1, 1)) {
        exporter->is_out_of_memory = true;
        return;
    }
    va_start(arguments, format);
    text->count += (size_t)vsnprintf(text->items + text->count, length + 1, format, arguments);
    va_end(arguments);
}

#define DESCRIBE(exporter, ...) append(exporter, &(exporter)->description, __VA_ARGS__)

static void describe_tensor(bl_exporter *exporter, bl_shapes *shapes, const char *array, size_t index,
                            const char *name, bl_dtype dtype, const bl_shape *shape) {
    DESCRIBE(exporter, " *     %s[%zu]  %s[", array, index, bl_dtype_table[dtype].text);
    for (int axis = 0; axis < shape->rank; axis++) {
        char text[TEXT_BYTES];
        DESCRIBE(exporter, "%s%s", axis > 0 ? ", " : "",
                 bl_size_format(bl_size_simplify(shapes, shape->sizes[axis]), text, sizeof text));
    }
    DESCRIBE(exporter, "]%s", name != NULL ? "  " : "");
    /* A name must not end the comment that it is in. */
    for (; name != NULL && *name != '\0'; name++)
        DESCRIBE(exporter, "%c", (unsigned char)*name >= ' ' && strchr("*?\\", *name) == NULL ? *name : '_');
}

static bool is_written(const bl_export_trace *trace, const bl_export_input *input) {
    for (size_t index = 0; index < trace->graph->write_backs.count; index++)
        if (trace->graph->write_backs.items[index].input->index == input->index)
            return true;
    return false;
}

bl_status bl_export_describe(bl_exporter *exporter, const bl_export_trace *trace, bl_error *error) {
    const bl_graph *graph = trace->graph;
    const bl_shape_guard *guards;
    size_t guard_count;
    BL_TRY(bl_shapes_guards(graph->shapes, &guards, &guard_count, error));
    DESCRIBE(exporter, " * %s\n", exporter->description.count == 0 ? "It takes:" : "Or:");
    for (size_t index = 0; index < (size_t)trace->input_count; index++) {
        const bl_export_input *input = &trace->inputs[index];
        describe_tensor(exporter, graph->shapes, "inputs", index, input->name, input->dtype, &input->shape);
        DESCRIBE(exporter, "%s\n", is_written(trace, input) ? ", which is written in place" : "");
        exporter->ports.items[index].is_written |= is_written(trace, input);
    }
    for (size_t index = 0; index < graph->outputs.count; index++) {
        const bl_node *output = graph->outputs.items[index];
        describe_tensor(exporter, graph->shapes, "outputs", index,
                        trace->output_names != NULL ? trace->output_names[index] : NULL, output->dtype,
                        &output->shape);
        DESCRIBE(exporter, "\n");
    }
    for (size_t index = 0; index < guard_count; index++) {
        const bl_shape_guard *guard = &guards[index];
        char text[TEXT_BYTES];
        /* The sizes above already show what an equality has replaced. */
        if (guard->left->kind != BL_SIZE_SYMBOL ||
            bl_size_simplify(graph->shapes, guard->left) == guard->left)
            DESCRIBE(exporter, " *     where %s\n", bl_shape_guard_format(guard, text, sizeof text));
    }
    return BL_OK;
}

void bl_export_write_header(bl_exporter *exporter, bl_export_text *header) {
    const char *name = exporter->name;
    append(
        exporter, header,
        "/* %s, compiled by brushless for %s. Link %s.o with libc and libm.\n"
        " *\n"
        "%s"
        " *\n"
        " * Every tensor is row-major, and none that is written overlaps another. Any number of threads may\n"
        " * call these functions at once. Each returns 0, or else writes nothing and returns:\n"
        " *     BL_GUARD_FAILED      for inputs other than those above\n"
        " *     BL_INVALID_ARGUMENT  for a null or misaligned pointer, an overlap, or a wrong output\n"
        " *     BL_UNSUPPORTED       on a CPU that lacks the instructions\n"
        " *     BL_OVERFLOW, BL_OUT_OF_MEMORY\n"
        " * After BL_BAD_DATA, such as an index out of range, the inputs are unchanged and the outputs are "
        "not\n"
        " * to be used. */\n"
        "#ifndef BL_EXPORTED_%s_H\n#define BL_EXPORTED_%s_H\n\n%s\n\n",
        name, exporter->module.target->name, name, exporter->description.items, name, name, common_types);
    append(exporter, header,
           "#if BL_ABI_VERSION != %d\n#error \"%s.o is of another ABI version: export it again\"\n#endif\n\n"
           "#ifdef __cplusplus\nextern \"C\" {\n#endif\n\n"
           "enum { %s_INPUT_COUNT = %d, %s_OUTPUT_COUNT = %d };\n\n"
           "/* Tests the CPU and the inputs. It reads no data. */\n"
           "int %s_check(const bl_tensor *inputs);\n"
           "/* Fills in all of each output but its data. Its `shape` must point to room for its rank. */\n"
           "int %s_shapes(const bl_tensor *inputs, bl_tensor *outputs);\n"
           "/* Checks, and then fills the outputs' data. A null host means malloc and one thread. */\n"
           "int %s_run(const bl_tensor *inputs, bl_tensor *outputs, const bl_host *host);\n\n"
           "#ifdef __cplusplus\n}\n#endif\n\n#endif\n",
           BL_ABI_VERSION, name, name, exporter->input_count, name,
           (int)exporter->ports.count - exporter->input_count, name, name, name);
}
