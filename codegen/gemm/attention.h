/* What is particular to attention among the contractions.
 *
 * In *decoding*, a few queries meet a long cache of keys and values, so the time is that of reading the
 * cache. A kernel of its own streams it once for all the queries. So that few matrices can keep many threads
 * busy, the keys are cut into *parts*, whose sums are merged in order, as in Dao et al., "Flash-Decoding"
 * (2023).
 *
 * The cuts decide the rounding, so they depend on sizes alone. The threads only decide who merges. If the
 * batch divides well among them, a task does so for its matrix. Otherwise the parts are *shared*: a matrix is
 * several tasks, and a second stage merges. */
#ifndef BL_CODEGEN_GEMM_ATTENTION_H
#define BL_CODEGEN_GEMM_ATTENTION_H

#include "codegen/gemm/emit.h"
#include "codegen/loops/planner.h"

enum { BL_KEY_BLOCK = 256 }; /* The keys that a block of queries meets at a time. */
/* Of a row's softmax so far: its greatest score, and its sum of weights. */
enum { BL_PEAK, BL_TOTAL, BL_STATISTIC_COUNT };
/* A shared part's row of sums is followed by a trailer: its statistics, and the number of its matrix's parts.
 */
enum { BL_PART_COUNT = BL_STATISTIC_COUNT, BL_PART_TRAILER = BL_MOST_LANES };
/* Shorter parts stream worse, so only the fewest parts may be shorter. */
enum { BL_FEWEST_PART_KEYS = 512 };

/* codegen/gemm/attention.c */

/* With the node's score function, if it has one. NULL after a failure. */
bl_stage *bl_new_attention_stage(bl_schedule *schedule, bl_node *node);
/* For a stage whose operands are placed. Makes it one of decoding, if that suits it. */
void bl_choose_decoding(const bl_schedule *schedule, bl_stage *stage, const bl_node *node);
/* The scale, the mask, and statistics for blocks of up to `rows`. */
void bl_plan_softmax(bl_planner *planner, const bl_stage *stage, int64_t rows, bl_contraction *contraction);
/* Once the kernel's GEMMs are planned. */
void bl_plan_score_function(bl_planner *planner, const bl_stage *stage, bl_kernel *kernel);
void bl_plan_decoding(bl_planner *planner, const bl_stage *stage, bl_kernel *kernel);
void bl_plan_merging(bl_planner *planner, const bl_stage *stage, bl_kernel *kernel);

/* codegen/gemm/emit_softmax.c. The scores are the C of the contraction's `gemm`, and the sums that of its
 * `values`. */

typedef struct bl_softmax {
    bl_emitter *emitter;
    const bl_contraction *contraction;
    bl_dtype dtype;
    int lanes; /* The rows of scores are padded to these. */
    bl_row_block rows;
    LLVMValueRef first_key, key_count;
    LLVMValueRef gap; /* The keys that a block skips after its first `lanes`, or NULL. */
} bl_softmax;

/* From a key's place in the block to that among all. */
LLVMValueRef bl_key_position(const bl_softmax *softmax, LLVMValueRef key);
LLVMValueRef bl_c_row(bl_emitter *emitter, const bl_gemm *gemm, LLVMValueRef row);
LLVMValueRef bl_statistic_address(const bl_softmax *softmax, LLVMValueRef row, int statistic);
/* It may drop a NaN, which reaches the sum all the same. */
LLVMValueRef bl_greater_score(const bl_softmax *softmax, LLVMValueRef left, LLVMValueRef right);
/* exp(score - peak). A row that has seen only -infinity gets weights of zero. */
LLVMValueRef bl_weight_of_score(const bl_softmax *softmax, LLVMValueRef score, LLVMValueRef peak);
/* How many keys the rows must read: all, but for the end of a cache that the mask hides. */
LLVMValueRef bl_emit_needed_keys(const bl_softmax *softmax);
/* Turns a block of scores into weights. If the i1 `has_sums` holds, it rescales those of earlier blocks. */
void bl_emit_softmax_block(const bl_softmax *softmax, LLVMValueRef has_sums);
/* Divides the sums by the totals, and hands them to the epilogue. */
void bl_emit_attention_results(const bl_softmax *softmax, const bl_kernel *kernel);

#endif
