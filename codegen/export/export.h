/* Object files ahead of time: NAME.o, which needs only libc and libm, NAME.h, and perhaps NAME.weights. */
#ifndef BL_CODEGEN_EXPORT_EXPORT_H
#define BL_CODEGEN_EXPORT_EXPORT_H

#include "ir/graph/graph.h"

/* One of the caller's tensors, which is row-major. */
typedef struct bl_export_input {
    const char *name;
    bl_dtype dtype;
    bl_shape shape;
    int index;             /* The graph's input that holds its elements, or -1 if none does. */
    unsigned dynamic_axes; /* One bit for each size that the first trace must not fix. */
    const void *start;     /* If it is the model's state: its elements before the first call. */
} bl_export_input;

/* A tensor of the model. */
typedef struct bl_export_tensor {
    const void *data;
    const bl_shape *shape;
    const bl_size *const *strides; /* NULL if it is row-major. */
} bl_export_tensor;

typedef struct bl_export_trace {
    bl_graph *graph; /* Its outputs are the object's. It makes no host call. */
    const bl_export_input *inputs;
    int input_count;
    const bl_export_tensor *weights; /* For each of the graph's inputs that is not one of `inputs`. */
    const char *const *output_names;
} bl_export_trace;

typedef struct bl_export_settings {
    const char *path; /* "directory/NAME" */
    const char
        *targets; /* With commas between. NULL is this CPU, or all that the system has if it lacks that. */
    const char *system; /* NULL is Linux. */
    bool has_weight_file;
} bl_export_settings;

typedef struct bl_exporter bl_exporter;

bl_status bl_exporter_create(const bl_export_settings *settings, bl_exporter **exporter, bl_error *error);
void bl_exporter_destroy(bl_exporter *exporter);

/* Plans a trace. It takes the nodes of the graph, even if it fails, and keeps nothing else that the trace
 * points to. The object runs the first trace whose guards hold. All have the first one's dtypes and ranks. A
 * symbol that no input's size gives is fixed at its hint. */
bl_status bl_exporter_add(bl_exporter *exporter, const bl_export_trace *trace, bl_error *error);
/* Whether a trace so far takes inputs of these sizes, which lie in a row. */
bool bl_exporter_takes(const bl_exporter *exporter, const int64_t *sizes, size_t count);
/* Writes all the files, or none. Afterwards the exporter can only be destroyed. */
bl_status bl_exporter_write(bl_exporter *exporter, bl_error *error);

#endif
