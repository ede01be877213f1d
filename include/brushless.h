/* brushless: a tensor JIT for C programs.
 *
 * Write an ordinary function over the operators below. Called plainly, it runs them one at a time. Given to
 * bl_jit_create, it is traced on the first call, and from then on runs as native kernels behind a guard.
 *
 *     static bl_status layer(bl_handle *out, bl_handle *x, bl_handle *weights) {
 *         bl_begin();
 *         bl_assign(out, bl_relu(bl_matmul(x, weights)));
 *         return bl_end();
 *     }
 *
 * Failure. A function fails with a status other than BL_OK, or with NULL, and bl_last_error names the cause.
 * A call that fails writes nothing. A traced function, a mode, a host call or an effect may also leave by a
 * C++ exception, longjmp or the end of its thread. The functions of a bl_host must return.
 *
 * Threads. Scopes, modes and the last error belong to the thread. Any number of threads may use one handle or
 * call one JIT at once, as long as no memory is written while another thread uses it. */

/* The header of each exported object repeats the next two sections, so all can be included together. */
#ifndef BL_COMMON_TYPES
#define BL_COMMON_TYPES

#include <stddef.h>
#include <stdint.h>

/* It would change if these types, or the functions of an exported object, did. */
#define BL_ABI_VERSION 1

typedef enum bl_status {
    BL_OK = 0,
    BL_OUT_OF_MEMORY = 1,
    BL_INVALID_ARGUMENT = 2,
    BL_INVALID_GRAPH = 3,
    BL_UNSUPPORTED = 4,
    BL_OVERFLOW = 5,
    BL_GUARD_FAILED = 6,
    BL_BAD_DATA = 7, /* A step failed on the values it was given, such as an index out of range. */
    BL_HOST_CALL_FAILED = 8,
    BL_IO_ERROR = 9,
    BL_INTERNAL_ERROR = 10
} bl_status;

enum { BL_CPU = 1 };
enum { BL_TYPE_INT = 0, BL_TYPE_UINT = 1, BL_TYPE_FLOAT = 2, BL_TYPE_BFLOAT = 4, BL_TYPE_BOOL = 6 };

/* float32 is {BL_TYPE_FLOAT, 32, 1}. A bool is one byte, 0 or 1. */
typedef struct bl_data_type {
    uint8_t code, bits;
    uint16_t lanes;
} bl_data_type;

/* The layout of DLPack's DLTensor. The first element, at data + byte_offset, is aligned to its size. */
typedef struct bl_tensor {
    void *data;
    struct {
        int32_t device_type, device_id; /* BL_CPU and 0. A device_type of 0 also means the CPU. */
    } device;
    int32_t ndim;
    bl_data_type dtype;
    int64_t *shape;
    int64_t *strides; /* In elements. NULL means row-major. */
    uint64_t byte_offset;
} bl_tensor;

typedef void (*bl_task)(int64_t begin, int64_t end, void *argument);

/* What the embedding program lends. A NULL function means malloc, or one thread. */
typedef struct bl_host {
    void *context;
    /* Working memory for one call, aligned to 64 bytes. */
    void *(*allocate)(void *context, size_t bytes);
    void (*release)(void *context, void *memory);
    /* Covers [0, count) with calls of `task`, and returns when all have. They may run one after another. */
    void (*parallel_for)(void *context, int64_t count, bl_task task, void *argument);
    int thread_count;
} bl_host;

#endif /* BL_COMMON_TYPES */

#ifndef BL_OBJECT_TYPES
#define BL_OBJECT_TYPES

/* What one call of an exported object is lent, and what it says of a failure. Zero what is not used. */
typedef struct bl_context {
    const bl_host *host;
    const void *weights; /* All of NAME.weights, if the object has such a file. */
    size_t weight_bytes;
    void *workspace; /* Working memory, of any alignment. With it, the call allocates nothing. */
    size_t workspace_bytes;
    char message[256]; /* The cause of the failure, or empty after a success. */
} bl_context;

enum { BL_VARYING_SIZE = -1 };
enum {
    BL_PORT_IS_WRITTEN = 1, /* A call writes to it, as to every output. */
    BL_PORT_IS_STATE = 2,   /* An input that the model keeps between calls. NAME_reset gives it its start. */
    BL_PORT_STARTS_AT_ZERO = 4 /* That start is all zero bytes. */
};

/* An input or an output of an exported object. */
typedef struct bl_port {
    const char *name;
    bl_data_type dtype;
    int32_t ndim;
    const int64_t *shape; /* BL_VARYING_SIZE where calls may differ. */
    size_t bytes;         /* Zero if a size varies. */
    uint64_t flags;
} bl_port;

/* What it points to lasts as long as the object. */
typedef struct bl_interface {
    int32_t input_count, output_count;
    const bl_port *inputs, *outputs;
    size_t weight_bytes; /* The size of NAME.weights. Zero if the object holds its weights. */
    const char *target;  /* The code that runs on this CPU. NULL if none can. */
} bl_interface;

#endif /* BL_OBJECT_TYPES */

#if !defined(BRUSHLESS_H) && !defined(BL_COMMON_TYPES_ONLY)
#define BRUSHLESS_H

#include <stdbool.h>
#include <stdio.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* The message of this thread's latest failure. It is valid until the next. */
const char *bl_last_error(void);

/* Handles */

/* A tensor or a number. */
typedef struct bl_handle bl_handle;

/* A handle to the caller's memory, which is not copied and must outlive it. The sizes and strides are copied.
 * It takes bool, uint8, int8 to int64, float16 to float64 and bfloat16, up to rank 12, and no negative
 * stride. */
bl_status bl_wrap(const bl_tensor *tensor, bl_handle **handle);
/* Only for a handle from bl_wrap. NULL is allowed. */
void bl_release(bl_handle *handle);
/* Describes a tensor's memory. The description and the memory are valid as long as the handle. */
bl_status bl_unwrap(bl_handle *handle, bl_tensor *tensor);
/* Asks a trace to treat this size of a wrapped tensor as a variable at once. Otherwise a JIT does so when it
 * has seen the size change, and an export never does. */
bl_status bl_mark_dynamic(bl_handle *handle, int axis);

/* Scopes
 *
 * Every other handle belongs to the thread's innermost scope, and dies when that ends. After a failure in a
 * scope, its operators do nothing and return NULL, so a chain of them needs no tests. Scopes nest. */

void bl_begin(void);
/* Returns the scope's first failure. */
bl_status bl_end(void);

/* Operators
 *
 * They follow PyTorch in broadcasting, type promotion and rounding. A negative axis counts from the end. */

/* Numbers promote as Python's do: a float32 tensor times a real is float32. */
bl_handle *bl_real(double value);
bl_handle *bl_integer(int64_t value);
/* The size of an axis as an integer number. Unlike bl_length, it lets a trace serve other sizes. */
bl_handle *bl_extent(bl_handle *x, int axis);

bl_handle *bl_full(bl_handle *number, bl_data_type dtype, int rank, const int64_t *shape);
/* 0, 1, ..., count - 1, as int64. The count is an integer number. */
bl_handle *bl_arange(bl_handle *count);
bl_handle *bl_cast(bl_handle *x, bl_data_type dtype);

bl_handle *bl_negate(bl_handle *x);
bl_handle *bl_abs(bl_handle *x);
bl_handle *bl_sqrt(bl_handle *x);
bl_handle *bl_exp(bl_handle *x);
bl_handle *bl_log(bl_handle *x);
bl_handle *bl_sin(bl_handle *x);
bl_handle *bl_cos(bl_handle *x);
bl_handle *bl_tanh(bl_handle *x);
bl_handle *bl_sigmoid(bl_handle *x);
bl_handle *bl_relu(bl_handle *x);
bl_handle *bl_gelu(bl_handle *x);

bl_handle *bl_add(bl_handle *left, bl_handle *right);
bl_handle *bl_subtract(bl_handle *left, bl_handle *right);
bl_handle *bl_multiply(bl_handle *left, bl_handle *right);
bl_handle *bl_divide(bl_handle *left, bl_handle *right); /* Integers give float32. */
bl_handle *bl_power(bl_handle *left, bl_handle *right);
bl_handle *bl_minimum(bl_handle *left, bl_handle *right);
bl_handle *bl_maximum(bl_handle *left, bl_handle *right);
bl_handle *bl_equal(bl_handle *left, bl_handle *right);
bl_handle *bl_less(bl_handle *left, bl_handle *right);
bl_handle *bl_where(bl_handle *condition, bl_handle *if_true, bl_handle *if_false);

/* The reduced axis stays, with size 1. */
bl_handle *bl_sum(bl_handle *x, int axis);
bl_handle *bl_mean(bl_handle *x, int axis);
bl_handle *bl_max(bl_handle *x, int axis);
bl_handle *bl_argmax(bl_handle *x, int axis);
bl_handle *bl_softmax(bl_handle *x, int axis);
/* The `count` greatest along the axis, greatest first, and their int64 positions. */
bl_handle *bl_top_k(bl_handle *x, int axis, int64_t count);
bl_handle *bl_top_k_indices(bl_handle *x, int axis, int64_t count);
/* Gives the last axis mean 0 and variance 1. `epsilon` is a number that is added to the variance. */
bl_handle *bl_layer_norm(bl_handle *x, bl_handle *epsilon);

/* [..., m, k] by [..., k, n], of one float dtype. The leading axes broadcast. */
bl_handle *bl_matmul(bl_handle *left, bl_handle *right);
/* [batch, channels, spatial...] with [filters, channels / groups, kernel...], on one to three axes. */
bl_handle *bl_convolve(bl_handle *image, bl_handle *filters, int64_t stride, int64_t padding, int64_t groups);
/* Square windows on the same kind of image. The padding is at most half a window, and a mean counts it. */
bl_handle *bl_max_pool(bl_handle *image, int64_t window, int64_t stride, int64_t padding);
bl_handle *bl_average_pool(bl_handle *image, int64_t window, int64_t stride, int64_t padding);
/* softmax(query keyT / sqrt(features)) value, on [batch, heads, length, features]. The keys and values have
 * one shape, and each of their heads may serve several of the query's. If causal, query i sees keys 0
 * to i. */
bl_handle *bl_attention(bl_handle *query, bl_handle *key, bl_handle *value, bool is_causal);
/* The mask broadcasts to [batch, heads, queries, keys]. It is true for what is seen, or is added to the
 * scores. */
bl_handle *bl_masked_attention(bl_handle *query, bl_handle *key, bl_handle *value, bl_handle *mask);
/* Floats [..., k] by the transpose of n rows of 4 or 8 bits, which gives [..., n]. `blocks` is the int32
 * matrix that brushless.quantize stores for a linear layer, in format 1 with a fold of 1. */
bl_handle *bl_quantized_matmul(bl_handle *x, bl_handle *blocks, int bits);

/* In a new shape: the one size that makes the count of elements agree, and the old size of the same axis. */
enum { BL_INFER_SIZE = -1, BL_KEEP_SIZE = -2 };
/* These three share the memory of `x`, except a reshape of a tensor that is not row-major. */
bl_handle *bl_reshape(bl_handle *x, int rank, const int64_t *shape);
bl_handle *bl_transpose(bl_handle *x, int first_axis, int second_axis);
/* Python's x[start:stop:step], with a positive step. */
bl_handle *bl_slice(bl_handle *x, int axis, int64_t start, int64_t stop, int64_t step);
bl_handle *bl_concatenate(bl_handle *first, bl_handle *second, int axis);
/* The slices that a vector of int32 or int64 indices names. An index out of range is BL_BAD_DATA. */
bl_handle *bl_take(bl_handle *x, int axis, bl_handle *indices);
/* `length` slices from `start` on, where the start may differ in each call. It is an integer number, and the
 * result then shares the memory of `x`. Or it is a tensor of one int32 or int64, which is an index as above.
 * The length is an integer number. */
bl_handle *bl_slice_at(bl_handle *x, int axis, bl_handle *start, bl_handle *length);
/* Adds so many slices that are full of the number. */
bl_handle *bl_pad_axis(bl_handle *x, int axis, int64_t before, int64_t after, bl_handle *number);
/* A copy of `x` in which, for axis 0, [indices[i][j]][j] is set to source[i][j], or has that added. All three
 * have one rank, and the indices are int64. */
bl_handle *bl_scatter(bl_handle *x, int axis, bl_handle *indices, bl_handle *source);
bl_handle *bl_scatter_add(bl_handle *x, int axis, bl_handle *indices, bl_handle *source);

/* Only these two write. The source has the destination's dtype, or is a number, and broadcasts to its
 * shape. It is read in full first, so the two may overlap. */
bl_status bl_assign(bl_handle *destination, bl_handle *source);
/* Writes the source's slices from `start` on, which is as for bl_slice_at. The other sizes are equal. */
bl_status bl_assign_at(bl_handle *destination, int axis, bl_handle *start, bl_handle *source);

/* Questions
 *
 * A trace guards each answer, and a call that would get another is traced again. On failure the first two
 * give -1, and the third false. */

int bl_rank(bl_handle *x);
int64_t bl_length(bl_handle *x, int axis);
/* Guards only the comparison, so one trace serves all the sizes on its side. */
bool bl_is_shorter(bl_handle *x, int axis, int64_t bound);
/* Guards these bytes of the program's own memory, as they are when the call starts. Watch a variable before
 * reading it. It must outlive the JIT. In a plain call this does nothing. */
bl_status bl_watch(const void *address, size_t bytes);

/* Modes
 *
 * The innermost mode on the thread's stack gets each operator in place of brushless, and runs with itself
 * popped. It is traced with the function, so a cached call does not run it. */

typedef struct bl_operation {
    const char *name; /* The operator's function without "bl_", such as "matmul". */
    int operand_count, attribute_count;
    bl_handle *const *operands;
    /* The other parameters, in order. A shape is its sizes, and a dtype is 256 * code + bits. */
    const int64_t *attributes;
} bl_operation;

/* The caller's own, which must not change or die while it is on a stack. For the two that write, the handle
 * to return is the destination. */
typedef struct bl_mode {
    bl_handle *(*intercept)(void *context, const bl_operation *operation);
    void *context;
} bl_mode;

/* The stack holds 64 modes. */
bl_status bl_push_mode(const bl_mode *mode);
bl_status bl_pop_mode(void);
/* Performs an operation under the modes now on the stack. */
bl_handle *bl_apply(const bl_operation *operation);

/* Signatures
 *
 * A signature has one letter for each parameter of a C function, and at most 32:
 *
 *     i  int      l  int64_t      f  float      d  double      p  any pointer
 *     t  a tensor: bl_handle * for a function that is traced, const bl_tensor * for one that is called
 *     o  the same, for a tensor that the function only writes
 *     s  a string, which is copied; only for a function that is called */

/* Cast any function to this type, and back. */
typedef void (*bl_c_function)(void);

/* Calling C from traced code
 *
 * The arguments follow the signature, with a handle for each t, and nothing for o. The function is given
 * row-major tensors that last until it returns, and must write to none but o. It sees no mode. */

/* Calls `void function(...)` on every call, for its effect. A cached call makes its effects in order, after
 * all of its tensor work, and each sees its tensors as they were at its place in the program. */
bl_status bl_call_effect(bl_c_function function, const char *signature, ...);
/* Calls `int function(...)` between kernels, to fill its one o, which has the dtype and shape of `like`. It
 * returns 0 for success. It should have no other effect: when a call fails, it may run twice. */
bl_handle *bl_call_host(bl_c_function function, bl_handle *like, const char *signature, ...);

/* The JIT
 *
 * A cached call does not run the C function. It does again what the trace saw: operators, calls through
 * bl_call_effect and bl_call_host, and pushes and pops of modes. It is guarded by the dtypes, sizes and
 * strides of the tensors, the values of the other arguments, the modes on the stack, each answer to a
 * question, and each watched variable. A wrapped handle that the function reaches by itself is read on every
 * call, until it is released. An integer number that is passed as a handle becomes a variable once it has
 * changed, as a size does.
 *
 * A trace cannot see anything else that C does. A variable that is read without bl_watch keeps the value that
 * it had, and that includes a variable that holds a handle, and whatever a p argument or a mode's context
 * points to. A printf or a store happens only when the function runs, which is while it is traced or run
 * plainly, and may be twice in one call.
 *
 * A call runs plainly if the function uses bl_wrap or bl_unwrap, if it writes memory that another of its
 * handles shares, or if guards keep failing. A call that fails on its data is undone, and run plainly up to
 * the failure. Each call is a scope of its own. */

typedef struct bl_jit bl_jit;

/* `function` returns bl_status. `*compiled` has the same type, and is valid until bl_jit_destroy. */
bl_status bl_jit_create(bl_c_function function, const char *signature, bl_jit **jit, bl_c_function *compiled);
/* No call may be under way. NULL is allowed. */
void bl_jit_destroy(bl_jit *jit);

/* A pool of pthreads, started on first use: one for each CPU that affinity and cgroup quotas allow. */
const bl_host *bl_default_host(void);
/* No call may be under way for these two. They copy what they are given, except the stream. */
bl_status bl_jit_set_host(bl_jit *jit, const bl_host *host);
/* Prints these stages of each later trace: any of "graph,schedule,llvm,assembly,guards,events". The last is
 * the shape environment's event log. NULL stages turn it off. */
bl_status bl_jit_set_dump(bl_jit *jit, const char *stages, FILE *stream);

/* The counters are traces, graph_breaks, guards, kernels, native_ops, host_ops and uncompiled_calls. */
bl_status bl_jit_counter(bl_jit *jit, const char *name, int64_t *value);
/* Prints why any call was traced again or run plainly. */
bl_status bl_jit_explain(bl_jit *jit, FILE *stream);

/* Ahead of time */

/* Traces one call, and writes NAME.o and NAME.h for the path "directory/NAME". The object needs only libc and
 * libm. The arguments follow the signature. Each t is an example of an input. Each o takes no argument: it is
 * an output, with the dtype and shape of what is first assigned to it. All else that the function reads is
 * fixed in the object. `target` is "x86-64-v2", "x86-64-v3", "x86-64-v4", "aarch64", several of
 * them with commas between, or NULL for this CPU. */
bl_status bl_export(bl_c_function function, const char *path, const char *target, const char *signature, ...);

/* Zeros give the defaults. */
typedef struct bl_export_options {
    const char *target;
    const char *system;   /* "linux", "windows" or "macos". */
    bool has_weight_file; /* The weights go into NAME.weights, which each call of the object is given. */
} bl_export_options;

bl_status bl_export_with(bl_c_function function, const char *path, const bl_export_options *options,
                         const char *signature, ...);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
