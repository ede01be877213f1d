/* A kernel, as the scheduler describes it and the emitters read it.
 *
 * It holds no pointers, and few sizes: most are arguments. Kernels with equal bytes are compiled once, so the
 * layers of a model share them, and symbolic sizes cost what constant ones do. Always start from zeros. */
#ifndef BL_CODEGEN_KERNEL_H
#define BL_CODEGEN_KERNEL_H

#include <string.h>

#include "ir/graph/graph.h"

enum {
    BL_MAX_VALUES = 256,
    BL_MAX_ACCESSES = 48,
    BL_NO_VALUE = -1,
    BL_TILE_ROWS = 6,     /* Of a register tile, at most. */
    BL_DOT_ROWS = 4,      /* Of a tile of dot products, at most. */
    BL_STREAMED_ROWS = 4, /* Of the right operand, at a time. */
    BL_WINOGRAD_SIDE = 4, /* Of a tile of pixels. */
    BL_WINOGRAD_POINTS = BL_WINOGRAD_SIDE * BL_WINOGRAD_SIDE,
    BL_WIDEST_SHUFFLED_STRIDE = 4, /* A wider one takes a gather or a scatter. */
    BL_LINE_BYTES = 64,
    BL_CONFLICTING_BYTES = 1024, /* Lines a multiple of this apart compete for the first cache. */
};

/* One instruction of a loop body. Besides the elementwise ops and CONSTANT, these have a meaning here:
 *
 *   IOTA      the position that its access gives          MATMUL   the product, in an epilogue
 *   INPUT     a load through its access                   GATHER   a load displaced by operand 0
 *   UPDATE    a store of operand 0                        SCATTER  a store displaced by operand 1
 *   REDUCE    operand 0, combined over the inner loops    SCAN     the same, so far
 *   REQUIRE   fails the kernel unless operand 0 holds
 *   MASKED_UPDATE  a store of operand 0 in the lanes where operand 1 holds */
typedef struct bl_value {
    bl_scalar constant;
    int16_t operands[3];
    int16_t access;
    uint8_t op, combiner, dtype;
    uint8_t pass;    /* The first run of the inner loops that can compute it. */
    uint16_t varies; /* One bit for each loop that it depends on. */
    uint16_t kept;   /* If nonzero, one more than its offset in the record that passes hand on, in lanes. */
} bl_value;

static inline bool bl_value_is_load(const bl_value *value) {
    return value->op == BL_OP_INPUT || value->op == BL_OP_GATHER;
}

static inline bool bl_value_is_store(const bl_value *value) {
    return bl_op_writes(value->op);
}

static inline bool bl_value_has_effect(const bl_value *value) {
    return bl_value_is_store(value) || value->op == BL_OP_REQUIRE;
}

/* An integer or an address: an immediate, or the index of one of the words that the kernel is given. */
typedef struct bl_kernel_word {
    int16_t is_argument, value;
} bl_kernel_word;

static inline bool bl_kernel_word_is(bl_kernel_word term, int value) {
    return !term.is_argument && term.value == value;
}

/* Strides count elements. For IOTA the base is an integer. */
typedef struct bl_stream {
    bl_kernel_word base, strides[BL_MAX_RANK];
} bl_stream;

/* Loops [0, outer_rank) are shared out as tasks. The rest run once for each pass. */
typedef struct bl_nest {
    int32_t rank, outer_rank;
    int32_t vector_loop, lanes; /* The last outer loop or the last inner one. With one lane, all is scalar. */
    int32_t has_tail;           /* Whether the lanes might not divide the vector loop. */
    int32_t has_long_sums;      /* Whether sums need a second level to stay exact. */
    int32_t unrolled_count;     /* Of the last loops. Their extents are constants. */
    int32_t pass_count, record_bytes;
    int32_t value_count;
    /* A microkernel, if some streams are dense along the loop before the vector loop. Those go through square
     * tiles, and a task is then a whole row. */
    bl_kernel_word transpose;
    uint8_t is_transposed[BL_MAX_ACCESSES];
    bl_kernel_word extents[BL_MAX_RANK];
    bl_stream streams[BL_MAX_ACCESSES];
    bl_value values[BL_MAX_VALUES];
} bl_nest;

typedef enum bl_method {
    BL_METHOD_PACKED,   /* Copies a panel of the right operand, then runs register tiles over it. */
    BL_METHOD_DIRECT,   /* The same, but reads whole panels where they lie. */
    BL_METHOD_FEW_ROWS, /* One call of a microkernel that reads the right operand in the order that it lies.
                         */
} bl_method;

/* A GEMM: how one block of rows is multiplied by a right operand. Its strides count bytes. */
typedef struct bl_gemm {
    int32_t method, panel_columns, runs_along_depth;
    int32_t has_depth_offsets; /* Dense rows need none. */
    bl_stream right;           /* Its strides are those of the batch. */
    bl_kernel_word depth_stride, column_stride, panel_stride;
    bl_kernel_word depth_block;
    bl_kernel_word tiles, pack,
        dot; /* Microkernels. With no partial panel, a direct product has no `pack`. */
    /* The offsets of the cache lines of one block of a panel, if they are prefetched. The last is repeated
     * for as long as a tile can read on. */
    bl_kernel_word prefetch_offsets, prefetch_lines;
    /* Offsets in the scratch. The result has rows of `result_stride` bytes. */
    bl_kernel_word row_offsets, depth_offsets, panel, result, result_stride;
} bl_gemm;

/* Some loops, flattened into one index. */
typedef struct bl_walk {
    int32_t rank;
    bl_kernel_word count, extents[BL_MAX_SPATIAL_RANK + 1], strides[BL_MAX_SPATIAL_RANK + 1];
} bl_walk;

/* The rows of a Winograd convolution are tiles, and it makes a product for each point of a tile. */
typedef struct bl_winograd {
    int32_t has_tail;                          /* Whether the lanes might not divide the channels. */
    bl_kernel_word tiles[3], image_strides[3]; /* Along the batch, the height and the width. */
    bl_kernel_word image_extents[2], result_extents[2], padding[2];
    bl_kernel_word zeros; /* A pixel of them. */
    /* In the scratch: each point's left operand, and two rows of finished pixels. */
    bl_kernel_word points, pixels;
    bl_kernel_word left_bytes, result_bytes; /* From one point to the next. */
} bl_winograd;

/* A matmul, a convolution or attention. The nest is its epilogue, whose last loop is over the columns. */
typedef struct bl_contraction {
    int32_t batch_rank;
    bl_kernel_word batch_extents[BL_MAX_RANK];
    bl_stream left;
    bl_walk rows, depth; /* Of the left operand. Here too strides count bytes. */
    bl_kernel_word columns, row_blocks, panels;
    bl_kernel_word block_panels; /* The most that are multiplied before the epilogue runs. */
    bl_gemm product;

    /* Attention: `product` gives the scores, in blocks of `key_block` keys. */
    int32_t is_causal, has_mask;
    bl_kernel_word keys, key_block, scale;
    bl_kernel_word statistics; /* In the scratch: each row's greatest score and its sum of weights. */
    bl_stream mask;            /* Its strides are those of the batch, the rows and the keys. */
    bl_gemm values;

    bl_winograd winograd;
} bl_contraction;

typedef enum bl_packing { BL_PACK_ROWS, BL_PACK_TRANSPOSED, BL_PACK_STRIDED } bl_packing;

/* codegen/gemm/microkernels.h has their signatures. */
typedef struct bl_microkernel {
    int32_t vectors;    /* Across a panel. */
    int32_t rows;       /* For tiles, zero means any number. */
    int32_t steps;      /* Of the depth, in one trip of a tile's loop. A power of two. */
    int32_t has_tail;   /* Whether the lanes, or the steps, might not divide the loop that they run along. */
    int32_t prefetches; /* For tiles, the lines in one trip. */
    int32_t has_dense_rows, has_dense_panel;
    int32_t is_paired; /* Each element of both operands is two bfloat16, next in the depth. */
    int32_t packing, source_dtype;
} bl_microkernel;

/* Columns: name, text, and roughly how long it takes to compile, in values of a loop body. */
#define BL_KERNEL_KINDS(X)                                                                                   \
    X(KERNEL_LOOPS, "loops", 0)                                                                              \
    X(KERNEL_GEMM, "product", 20)                                                                            \
    X(KERNEL_ATTENTION, "attention", 100)                                                                    \
    X(KERNEL_WINOGRAD, "winograd", 100)                                                                      \
    X(MICROKERNEL_TILES, "tiles", 80)                                                                        \
    X(MICROKERNEL_PACK, "pack", 30)                                                                          \
    X(MICROKERNEL_TRANSPOSE, "transpose", 30)                                                                \
    X(MICROKERNEL_DOT, "dot", 30)                                                                            \
    X(MICROKERNEL_STREAM, "stream", 20)

#define BL_KERNEL_KIND_ENUM(name, text, effort) BL_##name,
typedef enum bl_kernel_kind { BL_KERNEL_KINDS(BL_KERNEL_KIND_ENUM) } bl_kernel_kind;

typedef struct bl_kernel {
    int32_t kind, dtype;
    int32_t is_tiny; /* It runs too briefly to be worth optimizing. */
    bl_microkernel microkernel;
    bl_contraction contraction;
    bl_nest nest;
} bl_kernel;

typedef BL_ARRAY(bl_kernel *) bl_kernel_list;

static inline bool bl_kernel_equal(const bl_kernel *left, const bl_kernel *right) {
    return memcmp((const char *)left, (const char *)right, sizeof *left) == 0;
}

enum { BL_KERNEL_NAME_BYTES = 96 };

/* An identifier made of the kernel's kind and its arithmetic, such as "product_add_erf". */
const char *bl_kernel_name(const bl_kernel *kernel, char name[BL_KERNEL_NAME_BYTES]);
/* Ranks kernels by how long they take to compile. */
int bl_kernel_effort(const bl_kernel *kernel);

#endif
