/* Scores that are any elementwise function of q @ k, such as `where(seen, cap * tanh(q @ k / cap) + bias,
 * -inf)`. */
#ifndef BL_IR_PASSES_SCORE_FUNCTION_H
#define BL_IR_PASSES_SCORE_FUNCTION_H

#include "ir/passes/rewrite.h"

enum { BL_MOST_SCORE_NODES = 32 };

/* The nodes that depend on the product, in order. The first is the MATMUL, and the last the scores. */
typedef struct bl_score_function {
    const bl_node *nodes[BL_MOST_SCORE_NODES];
    int count;
} bl_score_function;

/* False unless the scores are all that uses those nodes, and have `use_count` uses themselves. */
bool bl_match_score_function(const bl_rewriter *rewriter, const bl_node *scores, int use_count,
                             bl_score_function *found);
/* The scores again, from a SCORES in place of the MATMUL. */
bl_node *bl_build_score_function(const bl_rewriter *rewriter, const bl_score_function *function);

#endif
