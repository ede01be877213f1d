/* The tests of all that the caller of an object passes. Each failure has its message. */
#ifndef BL_RUNTIME_STANDALONE_CHECKS_H
#define BL_RUNTIME_STANDALONE_CHECKS_H

#include "runtime/standalone/object.h"

/* Writes the format to the context's message, with the next of `texts` for each $, and the next of `numbers`
 * for each #. Returns the status. */
bl_status bl_refuse(bl_context *context, bl_status status, const char *format, const char *const *texts,
                    const int64_t *numbers);
#define BL_TEXTS(...) ((const char *const[]){__VA_ARGS__})
#define BL_NUMBERS(...) ((const int64_t[]){__VA_ARGS__})

/* Memory that a call uses. */
typedef struct bl_span {
    uintptr_t begin, end;
} bl_span;

/* Tests all but the data and the values of the sizes. A tensor of another kind gives `mismatch`. */
bl_status bl_check_form(const bl_port *port, const bl_tensor *tensor, bl_status mismatch,
                        bl_context *context);
/* These two need the form to have passed. */
bl_status bl_check_sizes(const bl_port *port, const bl_tensor *tensor, const int64_t *sizes,
                         bl_status mismatch, bl_context *context);
bl_status bl_check_data(const bl_port *port, const bl_tensor *tensor, bl_span *span, bl_context *context);
/* The spans are those of the ports, of the workspace and of the weight file. */
bl_status bl_check_overlaps(const bl_object_table *object, const bl_span *spans, bl_context *context);
bl_status bl_check_weights(const bl_object_table *object, bl_context *context);

/* Finds the first trace that takes the inputs, and leaves its measure in `values`. If there is none, the
 * message is about the nearest. */
bl_status bl_choose_trace(const bl_object_table *object, const bl_tensor *inputs, const int64_t *input_sizes,
                          int64_t *values, const bl_object_trace **trace, bl_context *context);

#endif
