#include "codegen/export/export.h"

#include <string.h>

#include "codegen/export/exporter.h"
#include "codegen/llvm/object.h"

enum { LONGEST_NAME = 200 };

static bool is_identifier(const char *name) {
    static const char allowed[] = "0123456789_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    size_t length = strlen(name);
    return length > 0 && strspn(name, allowed) == length && (name[0] < '0' || name[0] > '9');
}

bl_status bl_exporter_create(const bl_export_settings *settings, bl_exporter **exporter, bl_error *error) {
    const char *path = settings->path, *slash = strrchr(path, '/');
    const char *name = slash != NULL ? slash + 1 : path;
    if (strlen(name) > LONGEST_NAME)
        return bl_fail(error, BL_INVALID_ARGUMENT, "the name is longer than %d bytes", LONGEST_NAME);
    if (!is_identifier(name))
        return bl_fail(error, BL_INVALID_ARGUMENT, "the name '%s' is not a C identifier", name);
    bl_exporter *made = bl_allocate(sizeof *made);
    if (made == NULL)
        return bl_export_no_memory(error);
    made->path = bl_arena_copy(&made->arena, path, strlen(path) + 1);
    bl_status status =
        made->path != NULL ? bl_export_choose_platform(made, settings, error) : bl_export_no_memory(error);
    if (status != BL_OK) {
        bl_exporter_destroy(made);
        return status;
    }
    made->name = made->path + (name - path);
    made->has_weight_file = settings->has_weight_file;
    made->emitter.module = &made->module;
    *exporter = made;
    return BL_OK;
}

void bl_exporter_destroy(bl_exporter *exporter) {
    if (exporter == NULL)
        return;
    bl_module_destroy(&exporter->module);
    bl_export_free_weights(exporter);
    for (size_t index = 0; index < exporter->traces.count; index++)
        bl_kept_trace_free(exporter->traces.items[index]);
    for (size_t index = 0; index < exporter->plans.count; index++)
        bl_plan_destroy(exporter->plans.items[index]);
    for (size_t index = 0; index < exporter->graphs.count; index++)
        bl_graph_destroy(exporter->graphs.items[index]);
    bl_arena_free(&exporter->arena);
    bl_free(exporter->ports.items);
    bl_free((void *)exporter->traces.items);
    bl_free((void *)exporter->plans.items);
    bl_free((void *)exporter->graphs.items);
    bl_free(exporter->kernels.items);
    bl_map_free(&exporter->constants);
    bl_free(exporter);
}

typedef struct files {
    bl_exporter *exporter;
    uintptr_t *offsets;
    bl_file_pieces weights;
    bl_object code;
    bl_export_text header;
} files;

static bl_status emit_object(void *context, bl_error *error) {
    const files *made = context;
    return bl_export_emit_object(made->exporter, made->offsets, error);
}

static bl_status make_files(files *made, bl_error *error) {
    bl_exporter *exporter = made->exporter;
    BL_TRY(bl_export_settle_weights(exporter, error));
    if (exporter->has_weight_file) {
        made->offsets = bl_export_allocate(exporter, exporter->stored.count * sizeof *made->offsets);
        if (made->offsets == NULL || !bl_export_lay_out_file(exporter, made->offsets, &made->weights))
            return bl_export_no_memory(error);
    }
    /* Each function names its own CPU. What LLVM adds must suit the least. */
    BL_TRY(bl_module_create(&exporter->module, &exporter->cpus[exporter->cpu_count - 1].target, error));
    BL_TRY(bl_module_work(&exporter->module, emit_object, made, error));
    bl_export_write_header(exporter, &made->header);
    return exporter->is_out_of_memory
               ? bl_export_no_memory(error)
               : bl_module_compile(&exporter->module, BL_EFFORT_FULL, true, &made->code, error);
}

bl_status bl_exporter_write(bl_exporter *exporter, bl_error *error) {
    if (exporter->traces.count == 0)
        return bl_fail(error, BL_INVALID_ARGUMENT, "there is no trace to export");
    files made = {.exporter = exporter};
    bl_status status = make_files(&made, error);
    bl_file_contents contents[] = {{".weights", made.weights.items, made.weights.count},
                                   {".o", &(bl_file_piece){made.code.bytes, made.code.size}, 1},
                                   {".h", &(bl_file_piece){made.header.items, made.header.count}, 1}};
    size_t first = exporter->has_weight_file ? 0 : 1;
    if (status == BL_OK)
        status = bl_publish_files(exporter->path, contents + first, BL_COUNT_OF(contents) - first, error);
    bl_free(made.weights.items);
    bl_free(made.code.bytes);
    bl_free(made.header.items);
    return status;
}
