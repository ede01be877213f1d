/* Object files ahead of time: NAME.o, which needs only libc and libm, and NAME.h. */
#ifndef BL_CODEGEN_EXPORT_EXPORT_H
#define BL_CODEGEN_EXPORT_EXPORT_H

#include "ir/graph/graph.h"

/* One of the caller's tensors, which is row-major. */
typedef struct bl_export_input {
    const char *name;
    bl_dtype dtype;
    bl_shape shape;
    int index;             /* The graph's input that holds its elements, or -1 if none does. */
    unsigned dynamic_axes; /* One bit for each size that it would be an error to fix. */
} bl_export_input;

typedef struct bl_export_trace {
    bl_graph *graph; /* Its outputs are the object's. It makes no host call. */
    const bl_export_input *inputs;
    int input_count;
    /* For each of the graph's inputs: the elements to hold in the object, or NULL for one of `inputs`. */
    const void *const *weights;
    const char *const *output_names; /* May be NULL. */
} bl_export_trace;

typedef struct bl_exporter bl_exporter;

/* `path` is "directory/NAME". A NULL target is this CPU. */
bl_status bl_exporter_create(const char *path, const char *target, bl_exporter **exporter, bl_error *error);
void bl_exporter_destroy(bl_exporter *exporter);

/* Compiles a trace, which changes its graph, and keeps nothing that it points to. The object runs the first
 * trace whose guards hold. All have the first one's dtypes and ranks. A symbol that no input's size gives is
 * fixed at its hint. */
bl_status bl_exporter_add(bl_exporter *exporter, const bl_export_trace *trace, bl_error *error);
/* Writes both files, or neither. Afterwards the exporter can only be destroyed. */
bl_status bl_exporter_write(bl_exporter *exporter, bl_error *error);

#endif
