/* An exported object, as its own functions see it. NAME_call(...) is bl_object_call(&table, ...), and so on.
 *
 * The tables are plain data with no padding, which codegen/export/ copies into the object. This folder goes
 * there too, as runtime/executor.h describes. One IR serves every system, so nothing here is variadic. */
#ifndef BL_RUNTIME_STANDALONE_OBJECT_H
#define BL_RUNTIME_STANDALONE_OBJECT_H

#include <stdatomic.h>

#include "runtime/standalone/weight_file.h"
#include "runtime/step_table.h"
#include "support/status.h"

/* Given the sizes of all the inputs in a row, it stores its values. Nonzero if one overflows. */
typedef int32_t (*bl_size_function)(const int64_t *input_sizes, int64_t *values);

typedef enum bl_bound { BL_EXACTLY, BL_OTHER_THAN, BL_AT_MOST, BL_AT_LEAST, BL_BELOW, BL_ABOVE } bl_bound;

/* A shape guard. Its two values are the subject's and the limit. */
typedef struct bl_object_guard {
    const char *subject; /* Such as "tokens.shape[1]". */
    int64_t bound;
} bl_object_guard;

/* One trace, compiled for one kind of CPU. */
typedef struct bl_object_plan {
    bl_size_function lay_out;   /* Gives the values of the table's sizes. */
    const bl_step_table *table; /* Its inputs are the object's ports, and then its weights. */
} bl_object_plan;

typedef struct bl_object_trace {
    bl_size_function measure; /* Gives the sizes that all the ports must have, and then the guards' values. */
    const bl_object_guard *guards;
    size_t guard_count;
    const bl_object_plan *plans; /* One for each CPU. */
} bl_object_trace;

typedef struct bl_object_cpu {
    const char *name;
    int32_t (*test)(void); /* Zero if this is such a CPU. */
} bl_object_cpu;

typedef struct bl_object_table {
    const bl_port *ports; /* The inputs, then the outputs. */
    size_t input_count, port_count;
    size_t size_count, most_guards; /* Of all the ports, and of any trace. */
    const bl_object_trace *traces;
    size_t trace_count;
    const bl_object_cpu *cpus; /* The best first. */
    size_t cpu_count;
    /* One more than the index of this CPU, once that is known. In a virtual machine a test takes
     * microseconds. */
    _Atomic uint64_t *known_cpu;
    const uintptr_t *weights; /* Their addresses, or their offsets in the file. */
    size_t weight_count;
    const int64_t *starts;             /* For each input that is state and starts at no zeros: its weight. */
    bl_weight_file_header file_header; /* All zeros if there is no file. */
} bl_object_table;

/* The header of an object describes these. */
bl_status bl_object_check(const bl_object_table *object, const bl_tensor *inputs);
bl_status bl_object_shapes(const bl_object_table *object, const bl_tensor *inputs, bl_tensor *outputs);
bl_status bl_object_run(const bl_object_table *object, const bl_tensor *inputs, bl_tensor *outputs,
                        const bl_host *host);
bl_status bl_object_describe(const bl_object_table *object, bl_interface *description);
bl_status bl_object_measure(const bl_object_table *object, const bl_tensor *inputs, bl_tensor *outputs,
                            size_t *workspace_bytes, bl_context *context);
bl_status bl_object_reset(const bl_object_table *object, const bl_tensor *inputs, bl_context *context);
bl_status bl_object_call(const bl_object_table *object, const bl_tensor *inputs, bl_tensor *outputs,
                         bl_context *context);

#endif
