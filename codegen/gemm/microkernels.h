/* The inner loops of every contraction. They take all sizes as parameters, so a process compiles few of them.
 * Strides and offsets count bytes. */
#ifndef BL_CODEGEN_GEMM_MICROKERNELS_H
#define BL_CODEGEN_GEMM_MICROKERNELS_H

#include "codegen/gemm/format.h"
#include "codegen/loops/transpose.h"

enum {
    BL_GEMV_ROWS = 4,          /* At most. */
    BL_AXPY_STEPS = 4,         /* The rows of B that are added at once. */
    BL_MOST_PIXEL_VECTORS = 8, /* In a tile of codegen/gemm/planar.h. */
    BL_TABLE_LANES = 8,        /* Tables of offsets are written a cache line at a time. */
};

/* Multiplies M rows by one panel. Element (m, k) of A is at a + row_offsets[m] + k_offsets[k], and rows that
 * are dense need no k_offsets. With taps, that is done for each tap: it has row offsets of its own, and the
 * panel has its rows in the order [k][tap]. Meanwhile the tiles prefetch the next panel, each its share.
 *
 * Tiles that pack may be given rows of B that are `unpacked`, a panel stride apart. The first tile then reads
 * those, and fills the panel for the rest, which hides the time that a copy would take. It needs at least MR
 * rows.
 *
 * Each tile prefetches its part of `results` for writing: C, or where the epilogue will put it. */
#define BL_TILES_PARAMETERS(X)                                                                               \
    X(BL_TILES_A, POINTER)                                                                                   \
    X(BL_TILES_ROW_OFFSETS, POINTER)                                                                         \
    X(BL_TILES_M, INTEGER)                                                                                   \
    X(BL_TILES_K_OFFSETS, POINTER)                                                                           \
    X(BL_TILES_K, INTEGER)                                                                                   \
    X(BL_TILES_PANEL, POINTER)                                                                               \
    X(BL_TILES_PANEL_STRIDE, INTEGER)                                                                        \
    X(BL_TILES_C, POINTER)                                                                                   \
    X(BL_TILES_C_STRIDE, INTEGER)                                                                            \
    X(BL_TILES_ACCUMULATES, INTEGER)                                                                         \
    X(BL_TILES_NEXT_PANEL, POINTER) /* What the prefetch offsets are relative to. */                         \
    X(BL_TILES_PREFETCH_OFFSETS, POINTER)                                                                    \
    X(BL_TILES_PREFETCH_LINES, INTEGER)                                                                      \
    X(BL_TILES_TAPS, INTEGER)                                                                                \
    X(BL_TILES_TAP_STRIDE, INTEGER)                                                                          \
    X(BL_TILES_UNPACKED, POINTER)                                                                            \
    X(BL_TILES_RESULTS, POINTER)                                                                             \
    X(BL_TILES_RESULT_STRIDE, INTEGER)
BL_DECLARE_PROTOTYPE(bl_tiles_prototype, BL_TILES_PARAMETERS);

/* Copies up to NR columns of B. The rest of the panel gets finite or repeated values, and so may the rows
 * after it, up to a vector of them. */
#define BL_PACK_PARAMETERS(X)                                                                                \
    X(BL_PACK_B, POINTER)                                                                                    \
    X(BL_PACK_K_STRIDE, INTEGER)                                                                             \
    X(BL_PACK_N_STRIDE, INTEGER)                                                                             \
    X(BL_PACK_K, INTEGER)                                                                                    \
    X(BL_PACK_N, INTEGER)                                                                                    \
    X(BL_PACK_PANEL, POINTER)                                                                                \
    X(BL_PACK_GROUPS, POINTER) /* These are for dequantizing, which needs the block's place in all of B. */  \
    X(BL_PACK_FIRST_K, INTEGER)                                                                              \
    X(BL_PACK_FIRST_COLUMN, INTEGER)                                                                         \
    X(BL_PACK_K_OFFSETS, POINTER) /* With `has_k_offsets`, these take the place of the strides. */           \
    X(BL_PACK_N_OFFSETS, POINTER)                                                                            \
    X(BL_PACK_RUN, INTEGER)                                                                                  \
    X(BL_PACK_ELEMENT_STRIDE, INTEGER)
BL_DECLARE_PROTOTYPE(bl_pack_prototype, BL_PACK_PARAMETERS);

/* A packer reads this many offsets past its last row, to prefetch by. They may be anything. */
enum { BL_GATHERED_ROWS_AHEAD = 16 };

/* Both multiply a few dense rows by any number of columns, which they may round up to whole vectors in C. B
 * is dense along K for `dot`, and along N for `axpy`. The stride is its other one. */
#define BL_GEMV_PARAMETERS(X)                                                                                \
    X(BL_GEMV_A, POINTER)                                                                                    \
    X(BL_GEMV_ROW_OFFSETS, POINTER)                                                                          \
    X(BL_GEMV_B, POINTER)                                                                                    \
    X(BL_GEMV_B_STRIDE, INTEGER)                                                                             \
    X(BL_GEMV_M, INTEGER)                                                                                    \
    X(BL_GEMV_K, INTEGER)                                                                                    \
    X(BL_GEMV_N, INTEGER)                                                                                    \
    X(BL_GEMV_C, POINTER)                                                                                    \
    X(BL_GEMV_C_STRIDE, INTEGER)                                                                             \
    X(BL_GEMV_GROUPS, POINTER)                                                                               \
    X(BL_GEMV_FIRST_COLUMN, INTEGER)
BL_DECLARE_PROTOTYPE(bl_gemv_prototype, BL_GEMV_PARAMETERS);

/* Fills an indirection table for some of a convolution's results, counted through the batch. Each tap's row
 * of the table ends with at least BL_MOST_MR offsets of zeros. It has 1 + rank more rows: the coordinates
 * of each window's corner along each axis, and its offset. */
#define BL_INDIRECTION_PARAMETERS(X)                                                                         \
    X(BL_INDIRECTION_GEOMETRY, POINTER)                                                                      \
    X(BL_INDIRECTION_FIRST, INTEGER)                                                                         \
    X(BL_INDIRECTION_COUNT, INTEGER)                                                                         \
    X(BL_INDIRECTION_ZEROS, INTEGER) /* Their offset from the image. */                                      \
    X(BL_INDIRECTION_TABLE, POINTER)                                                                         \
    X(BL_INDIRECTION_TAP_STRIDE, INTEGER)
BL_DECLARE_PROTOTYPE(bl_indirection_prototype, BL_INDIRECTION_PARAMETERS);

/* The geometry is the stride between images, and then these words for each spatial axis. */
enum {
    BL_AXIS_RESULTS,
    BL_AXIS_TAPS,
    BL_AXIS_STRIDE,
    BL_AXIS_DILATION,
    BL_AXIS_PADDING,
    BL_AXIS_PIXELS,
    BL_AXIS_PIXEL_STRIDE,
    BL_AXIS_WORDS
};

/* C[m][n] is the sum over the taps of A[table[tap][m]][n] * B[tap][n], for N columns from the first on. With
 * several channels or filters in a group, it is also a sum over the channels of column n's group. C has room
 * for whole tiles. */
#define BL_DEPTHWISE_PARAMETERS(X)                                                                           \
    X(BL_DEPTHWISE_A, POINTER)                                                                               \
    X(BL_DEPTHWISE_TABLE, POINTER)                                                                           \
    X(BL_DEPTHWISE_TAP_STRIDE, INTEGER)                                                                      \
    X(BL_DEPTHWISE_TAPS, INTEGER)                                                                            \
    X(BL_DEPTHWISE_M, INTEGER)                                                                               \
    X(BL_DEPTHWISE_FIRST_COLUMN, INTEGER)                                                                    \
    X(BL_DEPTHWISE_N, INTEGER)                                                                               \
    X(BL_DEPTHWISE_PANELS, POINTER)                                                                          \
    X(BL_DEPTHWISE_PANEL_STRIDE, INTEGER)                                                                    \
    X(BL_DEPTHWISE_C, POINTER)                                                                               \
    X(BL_DEPTHWISE_C_STRIDE, INTEGER)
BL_DECLARE_PROTOTYPE(bl_depthwise_prototype, BL_DEPTHWISE_PARAMETERS);

/* Packs some channels of the band of codegen/gemm/band.h, for the block whose first result is at the corner.
 */
#define BL_BAND_PARAMETERS(X)                                                                                \
    X(BL_BAND_IMAGE, POINTER)                                                                                \
    X(BL_BAND_GEOMETRY, POINTER)                                                                             \
    X(BL_BAND_CORNER, POINTER)                                                                               \
    X(BL_BAND_CHANNELS, INTEGER)                                                                             \
    X(BL_BAND_ZEROS, POINTER)                                                                                \
    X(BL_BAND_TARGET, POINTER)                                                                               \
    X(BL_BAND_CHANNEL_STRIDE, INTEGER)
BL_DECLARE_PROTOTYPE(bl_band_prototype, BL_BAND_PARAMETERS);

/* The geometry is the stride between the image's channels, and then these words for each axis of the band. */
enum {
    BL_BAND_PIXELS,
    BL_BAND_PIXEL_STRIDE,
    BL_BAND_PADDING,
    BL_BAND_STRIDE,
    BL_BAND_DILATION,
    BL_BAND_PLANES,
    BL_BAND_STEP,
    BL_BAND_LENGTH,
    BL_BAND_WORDS
};

/* Sums over a band's channels and the taps, for each filter and each pixel. A tap has two offsets: in the
 * band, and in a filter. The sums have room for whole tiles. */
#define BL_PLANAR_PARAMETERS(X)                                                                              \
    X(BL_PLANAR_BAND, POINTER)                                                                               \
    X(BL_PLANAR_BAND_STRIDE, INTEGER)                                                                        \
    X(BL_PLANAR_PIXELS, INTEGER)                                                                             \
    X(BL_PLANAR_FILTERS, POINTER)                                                                            \
    X(BL_PLANAR_FILTER_STRIDE, INTEGER)                                                                      \
    X(BL_PLANAR_CHANNEL_STRIDE, INTEGER)                                                                     \
    X(BL_PLANAR_FILTER_COUNT, INTEGER)                                                                       \
    X(BL_PLANAR_CHANNELS, INTEGER)                                                                           \
    X(BL_PLANAR_TAP_OFFSETS, POINTER)                                                                        \
    X(BL_PLANAR_TAPS, INTEGER)                                                                               \
    X(BL_PLANAR_SUMS, POINTER)                                                                               \
    X(BL_PLANAR_SUMS_STRIDE, INTEGER)                                                                        \
    X(BL_PLANAR_ACCUMULATES, INTEGER)
BL_DECLARE_PROTOTYPE(bl_planar_prototype, BL_PLANAR_PARAMETERS);

/* Winograd's transforms. Each reads or writes one matrix for each point, a point stride apart. */

/* From the pixels of each tile to one row of each A. */
#define BL_WINOGRAD_IMAGE_PARAMETERS(X)                                                                      \
    X(BL_IMAGE_PIXELS, POINTER)                                                                              \
    X(BL_IMAGE_TABLE, POINTER)                                                                               \
    X(BL_IMAGE_TAP_STRIDE, INTEGER)                                                                          \
    X(BL_IMAGE_TILES, INTEGER)                                                                               \
    X(BL_IMAGE_CHANNELS, INTEGER)                                                                            \
    X(BL_IMAGE_A, POINTER)                                                                                   \
    X(BL_IMAGE_ROW_STRIDE, INTEGER)                                                                          \
    X(BL_IMAGE_POINT_STRIDE, INTEGER)
BL_DECLARE_PROTOTYPE(bl_winograd_image_prototype, BL_WINOGRAD_IMAGE_PARAMETERS);

/* From a panel of filters to a panel of each B. */
#define BL_WINOGRAD_FILTERS_PARAMETERS(X)                                                                    \
    X(BL_FILTERS_PANEL, POINTER)                                                                             \
    X(BL_FILTERS_CHANNEL_STRIDE, INTEGER)                                                                    \
    X(BL_FILTERS_TAP_STRIDE, INTEGER)                                                                        \
    X(BL_FILTERS_CHANNELS, INTEGER)                                                                          \
    X(BL_FILTERS_B, POINTER)                                                                                 \
    X(BL_FILTERS_POINT_STRIDE, INTEGER)
BL_DECLARE_PROTOTYPE(bl_winograd_filters_prototype, BL_WINOGRAD_FILTERS_PARAMETERS);

/* From a panel of each C to pixels: the top row of every tile, then the next row, and so on. Returns
 * nonzero if any of them is not finite. */
#define BL_WINOGRAD_RESULT_PARAMETERS(X)                                                                     \
    X(BL_RESULT_C, POINTER)                                                                                  \
    X(BL_RESULT_POINT_STRIDE, INTEGER)                                                                       \
    X(BL_RESULT_TILES, INTEGER)                                                                              \
    X(BL_RESULT_PIXELS, POINTER)                                                                             \
    X(BL_RESULT_PIXEL_STRIDE, INTEGER)
BL_DECLARE_PROTOTYPE(bl_winograd_result_prototype, BL_WINOGRAD_RESULT_PARAMETERS);

/* A packer, tiles or a GEMV, by the emitter that the kernel's format names. */
bl_microkernel_emitter bl_emit_format_microkernel;
bl_microkernel_emitter bl_emit_tiles, bl_emit_pack, bl_emit_dequantizing_pack, bl_emit_dot, bl_emit_axpy;
bl_microkernel_emitter bl_emit_indirection, bl_emit_depthwise, bl_emit_band, bl_emit_planar_tiles;
bl_microkernel_emitter bl_emit_winograd_image, bl_emit_winograd_filters, bl_emit_winograd_result;

/* MR by NR sums, for a kernel to finish by itself. */
typedef struct bl_register_tile {
    LLVMValueRef first_row, first_column, panel;
    LLVMValueRef sums[BL_MOST_MR][BL_MOST_NR_VECTORS]; /* Variables. */
} bl_register_tile;
/* Sets the sums of a whole tile. `arguments` are those that the microkernel would get. */
typedef void bl_tile_emitter(bl_emitter *emitter, const bl_kernel *kernel, LLVMValueRef *arguments,
                             bl_register_tile *tile);
bl_tile_emitter bl_emit_one_tile;

/* What they share. */

/* Claims the lines that a tile of `rows` rows will write. They may be in another core's cache, and stores
 * alone would wait for a few at a time. */
void bl_prefetch_tile(const bl_emitter *emitter, const bl_kernel *kernel, LLVMValueRef first,
                      LLVMValueRef stride, int rows);

/* Fills `arguments` with the parameters of the function that is being emitted. */
void bl_take_parameters(const bl_emitter *emitter, LLVMValueRef *arguments);
LLVMValueRef bl_vector_at(const bl_emitter *emitter, LLVMValueRef address, int vector);
/* B's step number `index` from `address`. */
LLVMValueRef bl_b_step(const bl_emitter *emitter, const bl_kernel *kernel, LLVMValueRef address,
                       LLVMValueRef index);
/* Adds vectors of accumulators. */
LLVMValueRef bl_add_sums(const bl_emitter *emitter, LLVMValueRef left, LLVMValueRef right);
/* Loads steps of B, and widens them to the kernel's dtype. */
LLVMValueRef bl_load_b(bl_emitter *emitter, const bl_kernel *kernel, LLVMValueRef address, bl_lanes lanes);

#endif
