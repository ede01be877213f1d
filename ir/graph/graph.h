/* The graph: pure values in static single assignment, in program order.
 *
 * A value has a dtype and a shape, and no strides. Its elements are numbered in row-major order, and that
 * number is an element's *position*. Every kind of view and of write is one affine map onto positions.
 *
 * Builders fold and share as they emit, so the node returned may be an older one, of another op. A builder
 * that fails stores the error in the graph and returns NULL. Given NULL, it returns NULL. */
#ifndef BL_IR_GRAPH_GRAPH_H
#define BL_IR_GRAPH_GRAPH_H

#include <stdio.h>

#include "ir/graph/dtype.h"
#include "ir/graph/ops.h"
#include "ir/graph/sort_method.h"
#include "ir/shapes/shapes.h"
#include "support/map.h"
#include "support/memory.h"

enum { BL_MAX_RANK = 12, BL_MAX_SPATIAL_RANK = 3 };

typedef struct bl_shape {
    int rank;
    const bl_size *sizes[BL_MAX_RANK];
} bl_shape;

/* Maps index (i, j, ...) to the position offset + i * strides[0] + j * strides[1] + ...
 * A stride may be zero or negative. In a node, the stride of an axis of size 1 is zero. */
typedef struct bl_access {
    const bl_size *offset;
    const bl_size *strides[BL_MAX_RANK];
} bl_access;

/* `real` for the float dtypes, already rounded to the dtype; `integer` for the others. */
typedef union bl_scalar {
    int64_t integer;
    double real;
} bl_scalar;

typedef struct bl_window {
    int64_t strides[BL_MAX_SPATIAL_RANK], dilations[BL_MAX_SPATIAL_RANK];
    int64_t padding[BL_MAX_SPATIAL_RANK]; /* Zeros on both sides. */
    int64_t groups;
} bl_window;

typedef struct bl_quantization {
    int64_t k; /* Before it is filled to whole groups. */
    int bits;
} bl_quantization;

/* The flags of an attention. */
enum {
    BL_ATTENTION_CAUSAL = 1 << 0, /* Row i sees keys 0 to i. */
    /* A row whose scores are all -infinity gives NaN, as a softmax does. Otherwise it gives zeros. */
    BL_ATTENTION_MASKED_ROWS_ARE_NAN = 1 << 1,
    /* The mask is not added. It takes the place of the score, except where it is NaN. */
    BL_ATTENTION_MASK_REPLACES = 1 << 2,
    /* The mask is all the scores, and the scale is one. A SCORES that it is computed from must be this
       attention's own query keyT. That is then never stored: the kernel computes the mask from each block of
       it. */
    BL_ATTENTION_MASK_IS_SCORES = 1 << 3,
};

/* In place of a combiner: a scatter overwrites. */
#define BL_OVERWRITE BL_OP_UPDATE

/* Where a node came from, for people: a call and its line, or with no file the name of an input. */
typedef struct bl_origin {
    const char *name, *file;
    int line;
} bl_origin;

/* When the program built a node, and built it again only to share it. Times count the nodes that it had
 * built. */
typedef struct bl_node_history {
    int64_t first_built, last_built, repeat_count;
} bl_node_history;

typedef struct bl_node {
    bl_op op;
    bl_dtype dtype;
    int32_t id; /* Its index in graph->nodes. */
    bl_shape shape;
    bool is_allocated; /* The program gives it memory, so a run fails if it could not have that much. */
    bool is_frozen;    /* INPUT: it seldom changes, so what is computed from it alone is kept between runs. */
    bool is_extended;  /* INPUT: it is written only past what anyone has seen, so no write needs undoing. */
    bl_node_history history;
    const bl_origin *origin; /* May be NULL. */
    bl_op combiner;          /* REDUCE, SCAN, SCATTER */
    union {
        int index;                  /* INPUT, RESULT: which one. HOST: the host's own number for the call. */
        bl_scalar constant;         /* CONSTANT */
        const void *data;           /* DATA */
        const bl_size *size;        /* SIZE */
        bl_access access;           /* VIEW, GATHER and the writes */
        unsigned axes;              /* REDUCE, SCAN: one bit for each axis. */
        bl_window window;           /* CONVOLUTION */
        unsigned attention_flags;   /* ATTENTION */
        bl_dtype rounding;          /* DEQUANTIZING_MATMUL */
        bool is_rotated;            /* ROUND_GROUPS */
        bool is_inverse;            /* FOURIER */
        bl_quantization quantized;  /* QUANTIZED_MATMUL */
        bl_sort_method sort_method; /* SORT */
        const char *message;        /* REQUIRE */
        struct bl_control *control; /* LOOP, BRANCH */
    };
    int operand_count;
    struct bl_node *operands[];
} bl_node;

/* Whether the node's elements are there before a run starts, so that they can be packed ahead of it. */
static inline bool bl_node_is_known(const bl_node *node) {
    return node->op == BL_OP_DATA || node->is_frozen;
}

/* Whether it casts a half to float32 or int8 to int32, which kernels do as they load. */
static inline bool bl_node_is_widening(const bl_node *node) {
    if (node->op != BL_OP_CAST)
        return false;
    bl_dtype from = node->operands[0]->dtype;
    return node->dtype == BL_INT32 ? from == BL_INT8
                                   : node->dtype == BL_FLOAT32 && (from == BL_FLOAT16 || from == BL_BFLOAT16);
}

/* The `ends` of a product whose runs of rows each have a matrix of their own. Otherwise NULL. */
static inline bl_node *bl_node_run_ends(const bl_node *node) {
    bool may_be_ragged = node->op == BL_OP_RAGGED_MATMUL || node->op == BL_OP_QUANTIZED_MATMUL;
    return may_be_ragged && node->operand_count == 3 ? node->operands[2] : NULL;
}

/* After a run, the memory of `input` holds `value`. */
typedef struct bl_write_back {
    bl_node *input, *value;
} bl_write_back;

typedef struct bl_graph {
    bl_shapes *shapes;
    bl_arena arena;
    BL_ARRAY(bl_node *) nodes;
    BL_ARRAY(bl_node *) outputs;
    BL_ARRAY(bl_write_back) write_backs;
    BL_ARRAY(struct bl_graph *) bodies; /* Those that it owns. */
    int input_count;                    /* Dead inputs keep their numbers. */
    bl_map shared;                      /* Nodes by the hash of their contents. */
    const bl_origin *origin; /* Of the nodes that are built next. Borrowed until compilation ends. */
    const bl_node *copied;   /* While a graph is copied: the nodes that are built next take its history. */
    bl_error error;          /* The first failure of a builder. */
} bl_graph;

/* Retains `shapes`. NULL when memory ran out. */
bl_graph *bl_graph_create(bl_shapes *shapes);
/* A graph that is destroyed with `owner`. NULL when memory ran out. */
bl_graph *bl_graph_create_body(bl_graph *owner);
void bl_graph_destroy(bl_graph *graph);
/* Forgets the nodes after the first `node_count`, and any error. Inputs keep their numbers. */
void bl_graph_truncate(bl_graph *graph, size_t node_count);

/* Leaves. An input is a dense buffer, numbered in order of creation: a strided tensor is a view of a flat
 * input. A written input overlaps no other. */
bl_node *bl_graph_input(bl_graph *graph, bl_dtype dtype, const bl_shape *shape);
/* Constants of rank 0, converted to `dtype` as by CAST. A view of one is a constant of that shape. */
bl_node *bl_graph_real(bl_graph *graph, bl_dtype dtype, double value);
bl_node *bl_graph_integer(bl_graph *graph, bl_dtype dtype, int64_t value);
/* Elements known at compile time, of a constant shape. They are borrowed until compilation ends, unless the
 * caller copies them to graph->arena. */
bl_node *bl_graph_data(bl_graph *graph, bl_dtype dtype, const bl_shape *shape, const void *data);
/* Any values at all: the base for updates that cover it. */
bl_node *bl_graph_undefined(bl_graph *graph, bl_dtype dtype, const bl_shape *shape);
/* The value of a symbolic integer: int64, rank 0. */
bl_node *bl_graph_size(bl_graph *graph, const bl_size *size);
/* 0, 1, ..., count - 1: int64, rank 1. */
bl_node *bl_graph_iota(bl_graph *graph, const bl_size *count);

/* Elementwise. Operands share a dtype, apart from SELECT's condition. Shapes broadcast as in NumPy, through
 * views that the builder adds; it decides through the shape environment which sizes are 1 or equal. */
bl_node *bl_graph_unary(bl_graph *graph, bl_op op, bl_node *operand);
bl_node *bl_graph_binary(bl_graph *graph, bl_op op, bl_node *left, bl_node *right);
bl_node *bl_graph_ternary(bl_graph *graph, bl_op op, bl_node *first, bl_node *second, bl_node *third);
bl_node *bl_graph_cast(bl_graph *graph, bl_node *operand, bl_dtype dtype);
bl_node *bl_graph_bitcast(bl_graph *graph, bl_node *operand, bl_dtype dtype);

/* The caller keeps every position below within the source or the base. */

/* result[i] = source at access(i) */
bl_node *bl_graph_view(bl_graph *graph, bl_node *source, const bl_shape *shape, const bl_access *access);
/* result[i] = source at access(i) + displacement[i]. The displacement is int64, and gives the shape. */
bl_node *bl_graph_gather(bl_graph *graph, bl_node *source, bl_node *displacement, const bl_access *access);
/* `base`, with value[i] at access(i). No two indices map to one position. */
bl_node *bl_graph_update(bl_graph *graph, bl_node *base, bl_node *value, const bl_access *access);
/* The same, but only where mask[i] is true. The mask has the value's shape. */
bl_node *bl_graph_masked_update(bl_graph *graph, bl_node *base, bl_node *value, bl_node *mask,
                                const bl_access *access);
/* `base`, with value[i] combined into access(i) + displacement[i], in row-major order of i. */
bl_node *bl_graph_scatter(bl_graph *graph, bl_node *base, bl_node *value, bl_node *displacement,
                          const bl_access *access, bl_op combiner);

/* Reduced axes stay, with size 1. An empty reduction gives the combiner's identity. */
bl_node *bl_graph_reduce(bl_graph *graph, bl_node *operand, bl_op combiner, unsigned axes);
/* Inclusive, and in order along the axis. */
bl_node *bl_graph_scan(bl_graph *graph, bl_node *operand, bl_op combiner, int axis);
/* The int64 positions of the `count` least keys along the last axis. The keys are int32 or int64, and the
 * caller keeps the count within them. */
bl_node *bl_graph_sort(bl_graph *graph, bl_node *keys, const bl_size *count, bl_sort_method method);
/* The discrete Fourier transform of each row of [rows..., elements, parts], not scaled. An element has two
 * parts, or one if it is real. `twiddles` is [n, 2], and holds e^(-2 pi i j / n). The result has `count`
 * elements of `parts` each. A real signal goes forwards, and gives n or n / 2 + 1 frequencies. The inverse to
 * one takes n / 2 + 1. All other counts are n. */
bl_node *bl_graph_fourier(bl_graph *graph, bl_node *signal, bl_node *twiddles, const bl_size *count,
                          int parts, bool is_inverse);

/* [batch..., m, k] by [batch..., k, n], with equal batch sizes. Of the integers it takes only int32. */
bl_node *bl_graph_matmul(bl_graph *graph, bl_node *left, bl_node *right);
/* [m, k] by [matrices, k, n], which gives [m, n]. Each matrix takes the next run of rows, up to its entry of
 * the int32 `ends`. A run never goes back or past m, and the last takes all that is left. */
bl_node *bl_graph_ragged_matmul(bl_graph *graph, bl_node *left, bl_node *right, bl_node *ends);
/* float32 [m, k] by the weights (integers - zero_points) * scales, which are computed in float32 and then
 * rounded to `rounding`. The integers are int8 or uint8, and [k, n]. The scales and zero points are
 * [groups, n], of any dtype, and each of their rows serves k / groups rows. The last one or two may be NULL.
 */
bl_node *bl_graph_dequantizing_matmul(bl_graph *graph, bl_node *left, bl_node *integers, bl_node *scales,
                                      bl_node *zero_points, bl_dtype rounding);
/* [batch, channels, spatial...] with [filters, channels / groups, kernel...]. As in eager, a weight that is
 * not finite may or may not make a NaN of the padding. */
bl_node *bl_graph_convolution(bl_graph *graph, bl_node *image, bl_node *filters, const bl_window *window);
/* The count of its windows along a spatial axis. */
const bl_size *bl_convolved_size(bl_shapes *shapes, const bl_size *size, const bl_size *kernel,
                                 const bl_window *window, int axis);
/* softmax(query keyT * scale + mask) value, on [batch..., l, d], [batch..., s, d] and [batch..., s, e].
 * The operands are in the order of the parameters. `scale` has rank 0. `mask` is NULL or [batch..., l, s]. */
bl_node *bl_graph_attention(bl_graph *graph, bl_node *query, bl_node *key, bl_node *value, bl_node *scale,
                            bl_node *mask, unsigned flags);

/* Fails the run with BL_BAD_DATA unless every element is true. `message` is copied. */
bl_node *bl_graph_require(bl_graph *graph, bl_node *condition, const char *message);
/* Calls the host with each operand as a dense buffer that it must not change. */
bl_node *bl_graph_host(bl_graph *graph, int call, bl_node *const *operands, int operand_count);
/* The host call's result number `index`, a dense buffer. */
bl_node *bl_graph_host_result(bl_graph *graph, bl_node *host, int index, bl_dtype dtype,
                              const bl_shape *shape);

/* A run writes each output densely into a buffer of its own. */
bl_status bl_graph_add_output(bl_graph *graph, bl_node *value);
/* `value` is `input` after a chain of updates and scatters. A run stores only the elements that those write,
 * since another thread may be writing the rest. */
bl_status bl_graph_add_write_back(bl_graph *graph, bl_node *input, bl_node *value);

/* `stage` names the pass that ran last, for the message. */
bl_status bl_graph_verify(const bl_graph *graph, const char *stage, bl_error *error);
void bl_graph_print(const bl_graph *graph, FILE *stream);

#endif
