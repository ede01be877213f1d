/* From aten operators to the graph. No Python is involved, so every frontend can share it.
 *
 * A rule gives eager's values, dtypes, sizes, strides and aliasing, or declines. Eager has already accepted
 * the call with the recorded sizes. A rule adds the shape guards under which eager would accept other sizes,
 * and a REQUIRE node wherever eager can fail on data. */
#ifndef BL_FRONTEND_ATEN_LOWERING_H
#define BL_FRONTEND_ATEN_LOWERING_H

#include "frontend/trace/tensor.h"

typedef enum bl_aten_kind {
    BL_ATEN_NONE,
    BL_ATEN_TENSOR,
    BL_ATEN_BOOL,
    BL_ATEN_INTEGER,
    BL_ATEN_REAL,
    BL_ATEN_COMPLEX,
    BL_ATEN_DTYPE,
    BL_ATEN_TEXT, /* Also a device ("cpu"), a layout ("strided") or a memory format ("channels_last"). */
    BL_ATEN_LIST,
} bl_aten_kind;

/* Where the schema says Tensor, a Python number still arrives as a number. */
typedef struct bl_aten_value {
    bl_aten_kind kind;
    union {
        bl_traced_tensor *tensor;
        bool boolean;
        const bl_size *integer;
        struct {
            double hint;
            bl_node *node; /* float64 of rank 0: a CONSTANT, unless the number changes between calls. */
            bool *pinned;  /* NULL for a constant. Set by a rule that specializes on the hint. */
        } real;
        double parts[2]; /* Of a complex number. */
        bl_dtype dtype;
        const char *text;
        struct {
            struct bl_aten_value *items;
            int count;
        } list;
    };
} bl_aten_value;

typedef struct bl_aten_call {
    bl_tensor_trace *trace;
    bl_dtype default_dtype;
    bool is_differentiated;         /* The results may be passed to eager's backward operator. */
    const bl_aten_value *arguments; /* All of the schema's, in its order, with defaults filled in. */
    int argument_count;
    int out_count; /* How many of the last arguments are `out=` tensors. */
    /* Several results are a list. An in-place operator returns the very tensor that it was given. */
    bl_aten_value result;
} bl_aten_call;

typedef struct bl_aten_rule bl_aten_rule;

/* Takes a name such as "add_". The arguments tell overloads apart. NULL if there is no rule. */
const bl_aten_rule *bl_aten_find_rule(const char *name);
/* BL_UNSUPPORTED when the rule declines. After any failure, the caller rewinds the trace. */
bl_status bl_aten_lower(const bl_aten_rule *rule, bl_aten_call *call, bl_error *error);

#endif
