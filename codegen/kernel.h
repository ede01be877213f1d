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
 *   UPDATE with an operand 1  also stores that, in the next element
 *   INPUT with a constant     one of two that load the two elements of pairs. The constant is one more than
 * the index of the first SCORES    operand 0 takes the place of the product MASKED_UPDATE  a store of operand
 * 0 in the lanes where operand 1 holds ROUND_GROUPS   of operand 0, and rotated if the constant is 1. The
 * vector is one group, along which its access is dense */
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
    return bl_value_is_store(value) || value->op == BL_OP_REQUIRE || value->op == BL_OP_SCORES;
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

enum { BL_MOST_NEST_LANES = 32 };

/* Loops [0, outer_rank) are shared out as tasks. The rest run once for each pass. */
typedef struct bl_nest {
    int32_t rank, outer_rank;
    int32_t vector_loop, lanes; /* The last outer loop or the last inner one. With one lane, all is scalar. */
    int32_t has_tail;           /* Whether the lanes might not divide the vector loop. */
    int32_t has_long_sums;      /* Whether sums need a second level to stay exact. */
    int32_t unrolled_count;     /* Of the last loops. Their extents are constants. */
    int32_t pass_count, record_bytes;
    int32_t value_count;
    int32_t prefetches_rows; /* Of an epilogue, whose loads are too short for the processor to see coming. */
    /* A microkernel, if some streams are dense along the loop before the vector loop. Those go through square
     * tiles, and a task is then a whole row. */
    bl_kernel_word transpose;
    uint8_t is_transposed[BL_MAX_ACCESSES];
    bl_kernel_word extents[BL_MAX_RANK];
    bl_stream streams[BL_MAX_ACCESSES];
    bl_value values[BL_MAX_VALUES];
} bl_nest;

/* Where the register tiles of a GEMM find B: in panels of NR columns. */
typedef enum bl_panel_source {
    BL_PANELS_NONE,     /* There are no tiles. It is always a GEMV. */
    BL_PANELS_PACKED,   /* KC rows of one panel are packed just before they are used. */
    BL_PANELS_KEPT,     /* The same, but all of B stays in the scratch for later blocks of rows. */
    BL_PANELS_IN_PLACE, /* B is read where it lies. Only a partial last panel is packed, if there is a `pack`.
                         */
} bl_panel_source;

/* C = A B, for one block of the rows of A. codegen/gemm/blocking.c has the terms. Strides count bytes. */
typedef struct bl_gemm {
    int32_t panel_source, nr;
    int32_t is_b_transposed; /* B is dense along K. */
    int32_t tiles_pack;      /* The tiles can pack a whole panel as they go. */
    int32_t prefetches_a;    /* Rather than B. The panels share out the lines of MC by KC of it. */
    int32_t has_k_offsets;   /* A needs a table of them, unless it is dense along K. */
    int32_t gathers;         /* B is packed through tables of offsets too. */
    bl_stream b;             /* Its strides are those of the batch. */
    bl_kernel_word k_stride, n_stride, panel_stride, kept_stride;
    bl_kernel_word kc;
    bl_kernel_word tiles, pack, gemv; /* Microkernels. */
    bl_kernel_word is_gemv;           /* Nonzero in a run with so few rows. */
    /* An indirect convolution has row offsets for each tap. Its K is made of segments, in each of which the
     * channels have `taps` taps each. */
    bl_kernel_word segment, taps, tap_stride;
    /* The offsets of the cache lines of KC rows of a panel, if they are prefetched. The last is repeated for
     * as long as a tile can read on. */
    bl_kernel_word prefetch_offsets, prefetch_lines;
    bl_kernel_word row_offsets, k_offsets, panels, c; /* Offsets in the scratch. */
    bl_kernel_word kept_marks; /* Another: for each panel, one more than the matrix of which it is kept. */
    bl_kernel_word c_stride;
    /* If it gathers, these are in the scratch: the offset of each of B's rows, and of each column. */
    bl_kernel_word b_k_offsets, b_n_offsets;
    bl_kernel_word run;            /* The rows of such a B that are evenly spaced, one run after another. */
    bl_kernel_word element_stride; /* Within a step of filters, whose channels may lie apart. */
    bl_kernel_word groups; /* The first of the arguments that tell where B's scales and zero points lie. */
} bl_gemm;

/* Some loops, flattened into one index. */
typedef struct bl_walk {
    int32_t rank;
    bl_kernel_word count, extents[BL_MAX_SPATIAL_RANK + 1], strides[BL_MAX_SPATIAL_RANK + 1];
} bl_walk;

/* An indirection table: for each tap of a window and each row, the offset of a pixel or else of zeros. */
typedef struct bl_indirection {
    bl_kernel_word fill;              /* A microkernel. */
    bl_kernel_word geometry;          /* The first of the arguments that it reads. */
    bl_kernel_word zeros;             /* A pixel of them. */
    bl_kernel_word table, tap_stride; /* In the scratch. */
} bl_indirection;

enum { BL_BAND_AXES = 1 + BL_MAX_SPATIAL_RANK };

/* See codegen/gemm/band.h. */
typedef struct bl_band {
    int32_t rank;
    bl_kernel_word pack;     /* A microkernel. */
    bl_kernel_word geometry; /* The first of the arguments that it reads. */
    bl_kernel_word zeros;    /* A vector of them, if it turns the image. */
    bl_kernel_word results[BL_BAND_AXES], blocks[BL_BAND_AXES], block_counts[BL_BAND_AXES];
    bl_kernel_word place, channel_stride; /* In the scratch. */
} bl_band;

/* See codegen/gemm/planar.h. The nest is its epilogue. Strides count bytes. */
typedef struct bl_planar {
    bl_band band;
    bl_kernel_word tiles; /* A microkernel. */
    bl_kernel_word image, filters, group_stride, filter_stride, channel_stride;
    bl_kernel_word groups, filter_count, channels; /* The last two are those of a group. */
    bl_kernel_word run_groups, run_channels;       /* That the band holds. */
    bl_kernel_word block_tasks;                    /* The runs of groups. */
    bl_kernel_word pitch;                          /* The elements in one of its lines. */
    bl_kernel_word taps, tap_counts[BL_MAX_SPATIAL_RANK], periods[BL_MAX_SPATIAL_RANK];
    bl_kernel_word plane_strides[BL_MAX_SPATIAL_RANK], shift_strides[BL_MAX_SPATIAL_RANK]; /* In the band. */
    bl_kernel_word tap_strides[BL_MAX_SPATIAL_RANK];                                       /* In a filter. */
    bl_kernel_word tap_offsets, sums, sums_stride; /* In the scratch. */
} bl_planar;

/* Winograd's convolution. Its rows are tiles of pixels, and it makes a product for each point of a tile. */
typedef struct bl_winograd {
    int32_t result_side;
    bl_indirection indirection;
    bl_kernel_word transform_image, transform_filters, transform_result, tiles; /* Microkernels. */
    bl_kernel_word tile_counts[3], result_extents[2]; /* Along the batch, the height and the width. */
    bl_kernel_word channels, channel_block;
    /* Filters that were transformed ahead, if so: each point's B, one after another as they are used. */
    bl_kernel_word transformed, transformed_panel_stride;
    bl_kernel_word packed, packed_channels;    /* In the scratch: a part of a panel of filters. */
    bl_kernel_word channel_stride, tap_stride; /* Within such a panel. */
    bl_kernel_word prefetch_offsets, prefetch_lines;
    /* In the scratch: each point's A, B and C with the stride from point to point, and the offsets of A's
     * rows. */
    bl_kernel_word a, a_stride, b, b_stride, c, c_stride, row_offsets, row_stride;
    bl_kernel_word pixels; /* The block's results. */
} bl_winograd;

/* The weights of a quantized GEMM, which ir/graph/quantized.h lays out. */
typedef struct bl_quantized_weights {
    int32_t format; /* A row of the target's table. */
    bl_kernel_word row_words, header_words;
    /* If a panel cannot be read where it lies: the rows before the first such, and room in the scratch. */
    bl_kernel_word rows_in_place, padded;
} bl_quantized_weights;

/* In a ragged product each matrix of B takes its own run of the rows, which is cut into blocks. */
typedef struct bl_runs {
    bl_kernel_word ends, count;
    bl_kernel_word block_tiles; /* The most that a block has, of MR rows each. */
} bl_runs;

/* The keys or the values of decoding. Strides count bytes. */
typedef struct bl_cache_stream {
    int32_t dtype, width;
    bl_stream matrices;
    bl_kernel_word row_stride;
    /* If it is an argument: dense matrices, a pitch apart, which the kernel copies to the first rows of
     * these. */
    bl_kernel_word past, past_count, past_pitch;
} bl_cache_stream;

/* See codegen/gemm/attention.h. The number of parts is a multiple of the fewest. */
typedef struct bl_key_parts {
    int32_t fewest, most;
    int32_t tasks; /* Of one matrix. If there are several, its parts are shared. */
} bl_key_parts;

typedef struct bl_decoding {
    int32_t rows, run_keys;
    bl_key_parts parts;
    bl_kernel_word merged_sums, merged_statistics; /* In the scratch, if a task merges its parts. */
    bl_cache_stream keys, values;
} bl_decoding;

/* A matmul, a convolution or attention. The nest is its epilogue, whose last loop is over the columns. */
typedef struct bl_contraction {
    int32_t batch_rank, mr;
    int32_t prefetches_results; /* Fused tiles do, for the tiles below them. */
    bl_kernel_word batch_extents[BL_MAX_RANK];
    bl_stream a;
    bl_walk m, k;     /* Of A. Here too strides count bytes. */
    bl_walk b_k, b_n; /* Of a B that is gathered. */
    bl_kernel_word n, row_blocks, panel_count;
    bl_kernel_word last_block;   /* In the scratch: the number of the block of rows whose tables are there. */
    bl_kernel_word block_panels; /* The most that are multiplied before the epilogue runs. */
    bl_gemm gemm;
    bl_indirection indirection; /* If it has a `fill`, that table holds the GEMM's row offsets. */
    /* If it has a `pack`, A is read from there: through `k`, and through the rows of a whole block. */
    bl_band band;
    bl_walk band_rows;
    bl_kernel_word band_channels;

    /* Attention: `gemm` gives the scores, in blocks of `key_block` keys. */
    int32_t is_causal, has_mask, mask_replaces, masked_rows_are_nan, skips_hidden_end;
    /* If it is not 0, the value of the score function that selects -infinity by a mask, which is its operand
     * `hiding_operand`. Blocks of keys that the mask hides from all of a task's queries are then skipped. */
    int32_t masking_value, hiding_operand, value_dtype;
    bl_kernel_word keys, key_block, scale;
    bl_kernel_word statistics; /* In the scratch: each row's greatest score and its sum of weights. */
    bl_stream mask;            /* Its strides are those of the batch, the rows and the keys. */
    bl_gemm values;
    bl_decoding decoding;

    bl_kernel_word depthwise, taps; /* A microkernel, and the size of its window. */
    bl_winograd winograd;
    bl_quantized_weights quantized;
    bl_runs runs; /* If it has `ends`. */
} bl_contraction;

/* The arguments of bl_sort_row. The last two are in the scratch. The nest is its epilogue. */
typedef struct bl_sorting {
    bl_kernel_word keys, key_bytes, count, wanted, method, room, positions;
} bl_sorting;

enum { BL_RADIX_COUNT = 7 };

/* See codegen/loops/fourier.h. The nest is its epilogue. Strides count elements. */
typedef struct bl_fourier_transform {
    int32_t input_parts, output_parts, is_inverse;
    int32_t may_pad;                     /* For Bluestein's method. */
    int32_t reads_across, writes_across; /* Memory is dense from row to row, and not along each. */
    bl_kernel_word input, group_stride, row_stride, element_stride;
    bl_kernel_word group_rows, block_rows;
    bl_kernel_word twiddles, length, input_count, output_count;
    bl_kernel_word planes, plane_bytes, tables; /* In the scratch. */
    bl_kernel_word passes[BL_RADIX_COUNT];      /* Microkernels, for those of the radices that it may need. */
} bl_fourier_transform;

typedef enum bl_packing {
    BL_PACK_ROWS,
    BL_PACK_TRANSPOSED,
    BL_PACK_STRIDED,
    BL_PACK_WINDOWS,
    BL_PACK_RUNS
} bl_packing;

enum { BL_MOST_LISTED_TAPS = 52 };

/* Filters whose taps are not evenly spaced along K: where each lies from a channel's first, in elements. The
 * stride along K then only leads from one channel's first tap to the next's. */
typedef struct bl_tap_places {
    int32_t count;
    int16_t offsets[BL_MOST_LISTED_TAPS];
} bl_tap_places;

enum { BL_SCALE_TABLE, BL_ZERO_POINT_TABLE, BL_MOST_GROUP_TABLES };

/* How a packer or a GEMV makes weights of B's bytes. codegen/gemm/dequantize.h has the rest. */
typedef struct bl_dequantization {
    int32_t table_count, dtypes[BL_MOST_GROUP_TABLES];
    int32_t rounding;
} bl_dequantization;

/* codegen/gemm/microkernels.h has their signatures. */
typedef struct bl_microkernel {
    int32_t format;                 /* A row of the target's table. */
    int32_t mr, vectors;            /* The tile. Its vectors make NR. */
    int32_t fewest_rows, most_rows; /* That a call may have. For tiles, zeros mean any number. */
    int32_t steps;                  /* Along K, in one trip of a tile's loop. A power of two. */
    int32_t chains;                 /* The sums among which a tile deals those steps. */
    int32_t has_tail;   /* Whether the lanes, or the steps, might not divide the loop that they run along. */
    int32_t prefetches; /* For tiles, the lines in one trip. */
    int32_t has_k_offsets, has_taps, has_dense_panel, packs, skips_padding;
    int32_t packing, spatial_rank;
    int32_t source_dtype; /* Of a band's image. */
    bl_tap_places tap_places;
    int32_t group_channels, group_filters, has_taps_first; /* Of a depthwise convolution. */
    int32_t window_width; /* Along its last axis, if that has a stride and a dilation of 1. */
    int32_t result_side;  /* Of Winograd's tiles. */
    bl_dequantization dequantization;
    /* For a GEMV: a group is one trip along K, and the zero points are bytes that lie as [N][groups]. */
    int32_t has_one_trip_groups, has_dense_zero_points;
} bl_microkernel;

/* Columns: name, text, and roughly how long it takes to compile, in values of a loop body. */
#define BL_KERNEL_KINDS(X)                                                                                   \
    X(KERNEL_LOOPS, "loops", 0)                                                                              \
    X(KERNEL_GEMM, "product", 20)                                                                            \
    X(KERNEL_ATTENTION, "attention", 100)                                                                    \
    X(KERNEL_DECODING, "attention_decoding", 100)                                                            \
    X(KERNEL_MERGING, "attention_merging", 30)                                                               \
    X(KERNEL_WINOGRAD, "winograd", 60)                                                                       \
    X(KERNEL_DEPTHWISE, "depthwise", 10)                                                                     \
    X(KERNEL_PLANAR, "planar", 20)                                                                           \
    X(KERNEL_QUANTIZED, "quantized", 30)                                                                     \
    X(KERNEL_SORT, "sort", 100)                                                                              \
    X(KERNEL_FOURIER, "fourier", 100)                                                                        \
    X(MICROKERNEL_BUTTERFLIES, "butterflies", 40)                                                            \
    X(MICROKERNEL_QUANTIZED_TILES, "quantized_tiles", 60)                                                    \
    X(MICROKERNEL_QUANTIZED_GEMV, "quantized_gemv", 30)                                                      \
    X(MICROKERNEL_TURN, "turn", 20)                                                                          \
    X(MICROKERNEL_UNPACK, "unpack", 20)                                                                      \
    X(MICROKERNEL_TILES, "tiles", 80)                                                                        \
    X(MICROKERNEL_PACK, "pack", 30)                                                                          \
    X(MICROKERNEL_TRANSPOSE, "transpose", 30)                                                                \
    X(MICROKERNEL_DOT, "dot", 30)                                                                            \
    X(MICROKERNEL_AXPY, "axpy", 20)                                                                          \
    X(MICROKERNEL_INDIRECTION, "indirection", 20)                                                            \
    X(MICROKERNEL_DEPTHWISE, "depthwise_tiles", 20)                                                          \
    X(MICROKERNEL_BAND, "band", 20)                                                                          \
    X(MICROKERNEL_PLANAR, "planar_tiles", 30)                                                                \
    X(MICROKERNEL_WINOGRAD_IMAGE, "winograd_image", 20)                                                      \
    X(MICROKERNEL_WINOGRAD_FILTERS, "winograd_filters", 10)                                                  \
    X(MICROKERNEL_WINOGRAD_RESULT, "winograd_result", 10)

#define BL_KERNEL_KIND_ENUM(name, text, effort) BL_##name,
typedef enum bl_kernel_kind { BL_KERNEL_KINDS(BL_KERNEL_KIND_ENUM) } bl_kernel_kind;

typedef struct bl_kernel {
    int32_t kind, dtype;
    int32_t is_tiny;            /* It runs too briefly to be worth optimizing. */
    bl_microkernel microkernel; /* For a contraction, its fused tiles if it has any. */
    bl_contraction contraction;
    bl_planar planar;
    bl_sorting sorting;
    bl_fourier_transform fourier;
    bl_nest nest;
    bl_nest score_function; /* Of attention, if it has values: an epilogue for each block of query keyT. */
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
