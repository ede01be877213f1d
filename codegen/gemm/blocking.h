/* Planning one GEMM, C = A B, for blocks of the rows of A. */
#ifndef BL_CODEGEN_GEMM_BLOCKING_H
#define BL_CODEGEN_GEMM_BLOCKING_H

#include "codegen/gemm/format.h"
#include "codegen/loops/planner.h"

typedef struct bl_gemm_problem {
    const bl_gemm_format *format;
    bl_buffer_view b;
    const bl_stage *dequantizing; /* The stage, if B has scales. */
    const bl_stage *ragged;       /* The stage, if each matrix of the batch has its own run of the rows. */
    const bl_shape *batch;
    const bl_size *m, *n, *k;
    bool is_a_dense;                  /* Along K. */
    bool may_use_gemv;                /* Where M is small enough. */
    bool rereads_b;                   /* On each trip of a loop around the kernel. */
    bool has_any_rows;                /* A block may have fewer than M, however small that is. */
    const bl_size *streamed_a_stride; /* If A is the weights, which are then prefetched: between its rows. */
    bool needs_full_nr;               /* The format's, which is a power of two. */
    bool is_rare;                     /* It is not worth tiles of its own that prefetch. */
    bool may_stop_early;              /* Anywhere along K. */
    bool skips_padding;               /* A tile leaves out a tap that meets nothing else. */
    int64_t segment, taps;            /* Of an indirect convolution, as in bl_gemm. Otherwise zeros. */
    const bl_tap_places *tap_places;
    const bl_gathering *gathering;

    /* From bl_choose_tile. */
    int mr, nr, vectors;
    bool is_prepacked; /* B lies as [panel][K][NR]. It may be so from the start. */
    /* From whoever cuts the rows into blocks. */
    int64_t mc;
    bool keeps_panels;
    bl_microkernel *fused_tile; /* If the kernel is to have tiles of its own, their description goes here. */
} bl_gemm_problem;

static inline bool bl_may_use_format(const bl_schedule *schedule, const bl_gemm_format *format) {
    return format->runs_here == NULL || (schedule->stays_here && format->runs_here());
}

static inline int64_t bl_divide_up(int64_t value, int64_t step) {
    return (value + step - 1) / step;
}

static inline int64_t bl_round_up(int64_t value, int64_t step) {
    return bl_divide_up(value, step) * step;
}

static inline int64_t bl_clamp(int64_t value, int64_t least, int64_t most) {
    return value < least ? least : value > most ? most : value;
}

/* Of one row of a panel. */
static inline int64_t bl_panel_row_bytes(const bl_gemm_problem *problem) {
    return (int64_t)problem->nr * bl_dtype_table[problem->format->accumulator].bytes;
}

/* Small constants save a tiny GEMM some divisions. For any other they would only keep layers from sharing a
 * kernel. */
bl_kernel_word bl_plan_gemm_size(bl_planner *planner, const bl_gemm_problem *problem, const bl_size *size);
/* The rows that can decide between a GEMV and tiles. */
bl_range bl_block_row_range(const bl_planner *planner, const bl_gemm_problem *problem);
int bl_choose_nr(const bl_target *target, const bl_gemm_format *format, const bl_size *n);
/* Whether dense rows of B, this many elements apart, serve as well as panels. */
bool bl_are_compact_rows(const bl_size *stride, int nr);
/* Whether M is always so small that a GEMV does the work. */
bool bl_has_gemv_rows(const bl_size *m);
/* Chooses MR and NR. */
void bl_choose_tile(const bl_planner *planner, bl_gemm_problem *problem);
/* MC, as far as the caches decide it. */
int64_t bl_most_block_rows(const bl_planner *planner, const bl_gemm_problem *problem);
/* Whether all the panels of one matrix can stay in L2 beside A and C. */
bool bl_panels_fit_l2(const bl_planner *planner, const bl_gemm_problem *problem);
/* The packer that suits how B lies. */
bl_microkernel bl_choose_packer(const bl_gemm_problem *problem);
/* Plans where B lies and how it gets into panels of `kc` rows. */
void bl_plan_panels(bl_planner *planner, const bl_gemm_problem *problem, bl_gemm *gemm, int64_t kc);
/* Plans those, and the microkernels. Returns NC, the most columns that a block should have. */
const bl_size *bl_plan_gemm(bl_planner *planner, const bl_gemm_problem *problem, bl_gemm *gemm);
/* Sets aside C for a block of this size. */
void bl_plan_c(bl_planner *planner, const bl_gemm_problem *problem, bl_gemm *gemm, const bl_size *rows,
               const bl_size *columns);
/* The microkernel, in the problem's format and for its tile. */
bl_kernel_word bl_plan_format_microkernel(bl_planner *planner, const bl_gemm_problem *problem,
                                          bl_kernel_kind kind, bl_microkernel microkernel);
/* Register tiles for any number of dense rows, over a packed panel. */
bl_microkernel bl_plain_tiles(const bl_target *target, const bl_gemm_problem *problem);

/* codegen/gemm/tasks.c: cuts the rows into blocks, sets the tasks, and sets aside C for whole tiles. */
void bl_plan_panel_tasks(bl_planner *planner, bl_gemm_problem *problem, int64_t most_rows, int64_t nc,
                         bl_contraction *contraction);
/* The most matrices of B that a run reads. */
const bl_size *bl_matrices_read(bl_planner *planner, const bl_gemm_problem *problem);

/* What tiles prefetch: `segments` times `rows` rows of a panel, a segment of the problem apart. */
typedef struct bl_prefetch_plan {
    int64_t rows, segments;
    int64_t calls, trips; /* The calls of the microkernel that share it, and the trips of a tile in each. */
} bl_prefetch_plan;
/* Returns the lines for each trip, or 0 if B needs no prefetching. `lines` is one call's share. */
int bl_plan_prefetch(bl_planner *planner, const bl_gemm_problem *problem, bl_prefetch_plan wanted,
                     bl_kernel_word *offsets, bl_kernel_word *lines);

/* Whether B is float32 that can be read ahead of any run. */
bool bl_has_known_filters(const bl_gemm_problem *problem);
/* Winograd's transform of those, as [panel][block of KC channels][point][KC][NR]. NULL when memory ran out.
 */
bl_buffer *bl_transform_known_filters(bl_planner *planner, const bl_gemm_problem *problem, int64_t channels,
                                      int64_t kc, int result_side);
/* If B is known, replaces it with a copy in panels, and makes it prepacked. */
void bl_pack_known_weights(bl_planner *planner, bl_gemm_problem *problem);

#endif
