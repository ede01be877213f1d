/* Constant folding of whole tensor expressions. It is not in the list of passes.c, since it needs a compiler
 * to evaluate what it cuts out. */
#ifndef BL_IR_PASSES_FOLD_CONSTANTS_H
#define BL_IR_PASSES_FOLD_CONSTANTS_H

#include "ir/graph/graph.h"

/* A part of a graph that depends on nothing but literals and frozen inputs. */
typedef struct bl_constant_expression {
    bl_graph *graph;       /* It has one output, or none if it is a check. */
    const int32_t *inputs; /* For each input of that graph, its number in the original. */
    size_t result_bytes;
    /* Expressions with equal fingerprints compute the same function of their inputs. */
    const void *fingerprint;
    size_t fingerprint_bytes;
} bl_constant_expression;

/* What replaces an expression: its elements, or with no `data` a new frozen input. */
typedef struct bl_folded_value {
    const void *data;
    int32_t input;
} bl_folded_value;

/* BL_BAD_DATA, for a check that has failed, ends folding and leaves the failure to the run. */
typedef bl_status (*bl_constant_evaluator)(void *context, const bl_constant_expression *expression,
                                           bl_folded_value *value, bl_error *error);

bl_status bl_fold_constants(bl_graph *graph, bl_constant_evaluator evaluate, void *context, bl_error *error);

#endif
