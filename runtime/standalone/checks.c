#include "runtime/standalone/checks.h"

#include <stdbool.h>

enum { MOST_DIGITS = 20, DTYPE_TEXT_BYTES = 48 };

typedef struct text {
    char *next, *last;
} text;

static void put(text *out, char letter) {
    if (out->next < out->last)
        *out->next++ = letter;
}

static void put_number(text *out, int64_t number) {
    char digits[MOST_DIGITS];
    int count = 0;
    if (number < 0)
        put(out, '-');
    uint64_t rest = number < 0 ? -(uint64_t)number : (uint64_t)number;
    do {
        digits[count++] = (char)('0' + rest % 10);
    } while ((rest /= 10) > 0);
    while (count > 0)
        put(out, digits[--count]);
}

__attribute__((cold, noinline)) static const char *format_text(char *buffer, size_t capacity,
                                                               const char *format, const char *const *texts,
                                                               const int64_t *numbers) {
    text out = {buffer, buffer + capacity - 1};
    for (; *format != '\0'; format++) {
        if (*format == '#' && numbers != NULL)
            put_number(&out, *numbers++);
        else if (*format == '$' && texts != NULL)
            for (const char *letter = *texts++; *letter != '\0'; letter++)
                put(&out, *letter);
        else
            put(&out, *format);
    }
    *out.next = '\0';
    return buffer;
}

bl_status bl_refuse(bl_context *context, bl_status status, const char *format, const char *const *texts,
                    const int64_t *numbers) {
    format_text(context->message, sizeof context->message, format, texts, numbers);
    return status;
}

static const char *name_dtype(bl_data_type dtype, char buffer[DTYPE_TEXT_BYTES]) {
    static const char *const formats[] = {[BL_TYPE_INT] = "int#",
                                          [BL_TYPE_UINT] = "uint#",
                                          [BL_TYPE_FLOAT] = "float#",
                                          [BL_TYPE_BFLOAT] = "bfloat#",
                                          [BL_TYPE_BOOL] = "bool#"};
    const char *format = dtype.lanes == 1 && dtype.code < BL_COUNT_OF(formats) ? formats[dtype.code] : NULL;
    return format_text(buffer, DTYPE_TEXT_BYTES, format != NULL ? format : "# bits of code # in # lanes",
                       NULL, BL_NUMBERS(dtype.bits, dtype.code, dtype.lanes));
}

static bl_status check_layout(const bl_port *port, const bl_tensor *tensor, bl_status mismatch,
                              bl_context *context) {
    int64_t count = 1;
    bool is_scattered = false;
    for (int axis = port->ndim - 1; axis >= 0; axis--) {
        int64_t size = tensor->shape[axis];
        if (size < 0)
            return bl_refuse(context, BL_INVALID_ARGUMENT, "$.shape[#] is negative", &port->name,
                             BL_NUMBERS(axis));
        is_scattered |= tensor->strides != NULL && size > 1 && tensor->strides[axis] != count;
        if (__builtin_mul_overflow(count, size, &count))
            return bl_refuse(context, BL_OVERFLOW, "$ has too many elements", &port->name, NULL);
    }
    return is_scattered && count > 0 ? bl_refuse(context, mismatch, "$ is not row-major", &port->name, NULL)
                                     : BL_OK;
}

bl_status bl_check_form(const bl_port *port, const bl_tensor *tensor, bl_status mismatch,
                        bl_context *context) {
    if ((uint32_t)tensor->device.device_type > BL_CPU)
        return bl_refuse(context, mismatch, "$ is not on the CPU", &port->name, NULL);
    if (tensor->ndim != port->ndim)
        return bl_refuse(context, mismatch, "$ has rank #, and must have rank #", &port->name,
                         BL_NUMBERS(tensor->ndim, port->ndim));
    if (tensor->dtype.code != port->dtype.code || tensor->dtype.bits != port->dtype.bits ||
        tensor->dtype.lanes != port->dtype.lanes) {
        char given[DTYPE_TEXT_BYTES], wanted[DTYPE_TEXT_BYTES];
        return bl_refuse(
            context, mismatch, "$ is $, and must be $",
            BL_TEXTS(port->name, name_dtype(tensor->dtype, given), name_dtype(port->dtype, wanted)), NULL);
    }
    if (tensor->ndim > 0 && tensor->shape == NULL)
        return bl_refuse(context, BL_INVALID_ARGUMENT, "the shape of $ is null", &port->name, NULL);
    return check_layout(port, tensor, mismatch, context);
}

bl_status bl_check_sizes(const bl_port *port, const bl_tensor *tensor, const int64_t *sizes,
                         bl_status mismatch, bl_context *context) {
    for (int axis = 0; axis < port->ndim; axis++)
        if (tensor->shape[axis] != sizes[axis] && sizes[axis] != BL_VARYING_SIZE)
            return bl_refuse(context, mismatch, "$.shape[#] is #, and must be #", &port->name,
                             BL_NUMBERS(axis, tensor->shape[axis], sizes[axis]));
    return BL_OK;
}

bl_status bl_check_data(const bl_port *port, const bl_tensor *tensor, bl_span *span, bl_context *context) {
    int64_t element_bytes = port->dtype.bits / 8, count = 1, bytes;
    for (int axis = port->ndim - 1; axis >= 0; axis--)
        count *= tensor->shape[axis];
    if (__builtin_mul_overflow(count, element_bytes, &bytes))
        return bl_refuse(context, BL_OVERFLOW, "$ has too many elements", &port->name, NULL);
    span->begin = (uintptr_t)tensor->data + tensor->byte_offset;
    span->end = span->begin + (uintptr_t)bytes;
    if (tensor->data == NULL && bytes > 0)
        return bl_refuse(context, BL_INVALID_ARGUMENT, "the data of $ is null", &port->name, NULL);
    if ((span->begin & (uintptr_t)(element_bytes - 1)) != 0)
        return bl_refuse(context, BL_INVALID_ARGUMENT, "the data of $ is not aligned to # bytes", &port->name,
                         &element_bytes);
    return BL_OK;
}

static const char *name_span(const bl_object_table *object, size_t index) {
    if (index < object->port_count)
        return object->ports[index].name;
    return index == object->port_count ? "the workspace" : "the weight file";
}

bl_status bl_check_overlaps(const bl_object_table *object, const bl_span *spans, bl_context *context) {
    for (size_t written = 0; written <= object->port_count; written++) {
        bl_span span = spans[written];
        if (span.begin == span.end ||
            (written < object->port_count && !(object->ports[written].flags & BL_PORT_IS_WRITTEN)))
            continue;
        for (size_t other = 0; other < object->port_count + 2; other++)
            if (span.begin < spans[other].end && spans[other].begin < span.end && other != written &&
                spans[other].begin < spans[other].end)
                return bl_refuse(context, BL_INVALID_ARGUMENT, "$ is written, and overlaps $",
                                 BL_TEXTS(name_span(object, written), name_span(object, other)), NULL);
    }
    return BL_OK;
}

bl_status bl_check_weights(const bl_object_table *object, bl_context *context) {
    const bl_weight_file_header *wanted = &object->file_header;
    bl_weight_file_header given = {0};
    if (wanted->bytes == 0)
        return context->weights == NULL
                   ? BL_OK
                   : bl_refuse(context, BL_INVALID_ARGUMENT,
                               "the object holds its weights, and takes no file", NULL, NULL);
    if (context->weights == NULL)
        return bl_refuse(context, BL_INVALID_ARGUMENT, "the object needs its weight file", NULL, NULL);
    if (context->weight_bytes >= sizeof given) {
        __builtin_memcpy(&given, context->weights, sizeof given);
        if (given.magic != wanted->magic)
            return bl_refuse(context, BL_INVALID_ARGUMENT, "the weights are no weight file of brushless",
                             NULL, NULL);
        if (given.format != wanted->format)
            return bl_refuse(context, BL_UNSUPPORTED,
                             "the weight file has format #, and the object reads format #", NULL,
                             BL_NUMBERS((int64_t)given.format, (int64_t)wanted->format));
        if (given.layout != wanted->layout || given.bytes != wanted->bytes ||
            (given.release == wanted->release && given.arithmetic != wanted->arithmetic))
            return bl_refuse(context, BL_INVALID_ARGUMENT, "the weight file belongs to another model", NULL,
                             NULL);
    }
    if (context->weight_bytes < wanted->bytes)
        return bl_refuse(context, BL_INVALID_ARGUMENT,
                         "the weight file is cut short: it has # of its # bytes", NULL,
                         BL_NUMBERS((int64_t)context->weight_bytes, (int64_t)wanted->bytes));
    return BL_OK;
}

/* Zero if the value is within the bound. */
static double distance_from(bl_bound bound, int64_t value, int64_t limit) {
    if (value == limit)
        return bound == BL_OTHER_THAN || bound == BL_BELOW || bound == BL_ABOVE;
    if (value > limit)
        return bound == BL_OTHER_THAN || bound == BL_AT_LEAST || bound == BL_ABOVE
                   ? 0
                   : (double)((uint64_t)value - (uint64_t)limit);
    return bound == BL_OTHER_THAN || bound == BL_AT_MOST || bound == BL_BELOW
               ? 0
               : (double)((uint64_t)limit - (uint64_t)value);
}

static double distance_from_trace(const bl_object_table *object, const bl_object_trace *trace,
                                  const int64_t *input_sizes, const int64_t *values) {
    double distance = 0;
    size_t place = 0;
    for (size_t port = 0; port < object->input_count; port++)
        for (int axis = 0; axis < object->ports[port].ndim; axis++, place++)
            if (input_sizes[place] != values[place])
                distance += distance_from(BL_EXACTLY, input_sizes[place], values[place]);
    const int64_t *pair = values + object->size_count;
    for (size_t index = 0; index < trace->guard_count; index++, pair += 2)
        distance += distance_from((bl_bound)trace->guards[index].bound, pair[0], pair[1]);
    return distance;
}

static bl_status explain_miss(const bl_object_table *object, const bl_object_trace *trace,
                              const bl_tensor *inputs, const int64_t *values, bl_context *context) {
    static const char *const bounds[] = {
        [BL_EXACTLY] = "be",           [BL_OTHER_THAN] = "not be", [BL_AT_MOST] = "be at most",
        [BL_AT_LEAST] = "be at least", [BL_BELOW] = "be below",    [BL_ABOVE] = "be above"};
    const int64_t *pair = values + object->size_count;
    for (size_t index = 0; index < trace->guard_count; index++, pair += 2) {
        const bl_object_guard *guard = &trace->guards[index];
        if (distance_from((bl_bound)guard->bound, pair[0], pair[1]) > 0)
            return bl_refuse(context, BL_GUARD_FAILED, "$ is #, and must $ #",
                             BL_TEXTS(guard->subject, bounds[guard->bound]), pair);
    }
    for (size_t port = 0; port < object->input_count; values += object->ports[port++].ndim)
        BL_TRY(bl_check_sizes(&object->ports[port], &inputs[port], values, BL_GUARD_FAILED, context));
    return bl_refuse(context, BL_OVERFLOW, "a size does not fit in 64 bits", NULL, NULL);
}

bl_status bl_choose_trace(const bl_object_table *object, const bl_tensor *inputs, const int64_t *input_sizes,
                          int64_t *values, const bl_object_trace **trace, bl_context *context) {
    const bl_object_trace *nearest = object->traces;
    double least = 0;
    for (size_t index = 0; index < object->trace_count; index++) {
        *trace = &object->traces[index];
        bool fits = (*trace)->measure(input_sizes, values) == 0;
        double distance = distance_from_trace(object, *trace, input_sizes, values);
        if (fits && distance == 0)
            return BL_OK;
        if (index == 0 || distance < least) {
            least = distance;
            nearest = *trace;
        }
    }
    nearest->measure(input_sizes, values);
    return explain_miss(object, nearest, inputs, values, context);
}
