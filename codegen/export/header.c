/* NAME.h, which stands alone. */
#include <stdarg.h>
#include <string.h>

#include "codegen/export/exporter.h"

enum { TEXT_BYTES = 256 };

/* The first two sections of include/brushless.h, which the build turns into a string. */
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

static void describe_port(bl_exporter *exporter, bl_export_text *text, const bl_kept_trace *trace,
                          size_t index) {
    const bl_export_port *port = &exporter->ports.items[index];
    bool is_input = index < exporter->input_count;
    append(exporter, text, " *     %s[%zu]  %s[", is_input ? "inputs" : "outputs",
           is_input ? index : index - exporter->input_count, bl_dtype_table[port->dtype].text);
    for (int axis = 0; axis < port->rank; axis++) {
        char buffer[TEXT_BYTES];
        const bl_size *size =
            bl_size_simplify(trace->graph->shapes, bl_port_shape(exporter, trace, index)->sizes[axis]);
        append(exporter, text, "%s%s", axis > 0 ? ", " : "", bl_size_format(size, buffer, sizeof buffer));
    }
    append(exporter, text, "]  ");
    /* A name must not end the comment that it is in. */
    for (const char *name = port->name; *name != '\0'; name++)
        append(exporter, text, "%c",
               (unsigned char)*name >= ' ' && strchr("*?\\", *name) == NULL ? *name : '_');
    append(exporter, text, "%s\n",
           port->flags & BL_PORT_IS_STATE                   ? ", which is state"
           : is_input && (port->flags & BL_PORT_IS_WRITTEN) ? ", which is written in place"
                                                            : "");
}

static void describe_trace(bl_exporter *exporter, bl_export_text *text, const bl_kept_trace *trace) {
    for (size_t port = 0; port < exporter->ports.count; port++)
        describe_port(exporter, text, trace, port);
    for (size_t index = 0; index < trace->guard_count; index++) {
        const bl_shape_guard *guard = &trace->guards[index];
        char buffer[TEXT_BYTES];
        /* The sizes above already show what an equality has replaced. */
        if (guard->left->kind != BL_SIZE_SYMBOL ||
            bl_size_simplify(trace->graph->shapes, guard->left) == guard->left)
            append(exporter, text, " *     where %s\n", bl_shape_guard_format(guard, buffer, sizeof buffer));
    }
}

static void write_comment(bl_exporter *exporter, bl_export_text *text) {
    const char *name = exporter->name;
    append(exporter, text, "/* %s, compiled by brushless for %s on", name, exporter->system->name);
    for (size_t cpu = 0; cpu < exporter->cpu_count; cpu++)
        if (exporter->cpus[cpu].is_used)
            append(exporter, text, " %s%s", exporter->cpus[cpu].target.name,
                   cpu + 1 < exporter->cpu_count ? "," : ".");
    append(exporter, text, "\n * Link %s.o with libc and libm.", name);
    if (exporter->has_weight_file)
        append(exporter, text, " Give each call all of %s.weights.", name);
    append(exporter, text, "\n *\n");
    for (size_t index = 0; index < exporter->traces.count; index++) {
        append(exporter, text, " * %s\n", index == 0 ? "It takes:" : "Or:");
        describe_trace(exporter, text, exporter->traces.items[index]);
    }
    append(
        exporter, text,
        " *\n"
        " * Every tensor is row-major, and none that is written overlaps another. Any number of threads may\n"
        " * call these functions at once, each with a context of its own. Each returns 0, or else writes\n"
        " * nothing but a message, and returns:\n"
        " *     BL_GUARD_FAILED      for inputs other than those above\n"
        " *     BL_INVALID_ARGUMENT  for a null or misaligned pointer, an overlap, a wrong output or weight "
        "file\n"
        " *     BL_UNSUPPORTED       on a CPU that lacks the instructions, or for a newer format of weights\n"
        " *     BL_OVERFLOW, BL_OUT_OF_MEMORY\n"
        " * After BL_BAD_DATA, such as an index out of range, the inputs are unchanged and the outputs are "
        "not\n"
        " * to be used. */\n");
}

void bl_export_write_header(bl_exporter *exporter, bl_export_text *header) {
    const char *name = exporter->name;
    write_comment(exporter, header);
    append(exporter, header,
           "#ifndef BL_EXPORTED_%s_H\n#define BL_EXPORTED_%s_H\n\n%s\n\n"
           "#if BL_ABI_VERSION != %d\n#error \"%s.o is of another ABI version: export it again\"\n#endif\n\n"
           "#ifdef __cplusplus\nextern \"C\" {\n#endif\n\n"
           "enum { %s_INPUT_COUNT = %zu, %s_OUTPUT_COUNT = %zu };\n",
           name, name, common_types, BL_ABI_VERSION, name, name, exporter->input_count, name,
           exporter->ports.count - exporter->input_count);
    for (const bl_export_entry *entry = bl_export_entries; entry->name != NULL; entry++)
        append(exporter, header, "\n/* %s */\nint %s_%s(%s);\n", entry->comment, name, entry->name,
               entry->parameters);
    append(exporter, header,
           "\n/* A pool of threads. It is not in the object, but in brushless_threads.c. */\n"
           "const bl_host *bl_default_host(void);\n");
    append(exporter, header, "\n#ifdef __cplusplus\n}\n#endif\n\n#endif\n");
}
