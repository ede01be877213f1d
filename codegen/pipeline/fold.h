/* Gives the constant folding pass its evaluator, and tells the weight store what a plan reads. */
#ifndef BL_CODEGEN_PIPELINE_FOLD_H
#define BL_CODEGEN_PIPELINE_FOLD_H

#include "ir/graph/graph.h"
#include "runtime/weight_store.h"

/* An expression of frozen inputs becomes a row of the table. Any other is computed now, into the graph's
 * arena. Either way it is compiled for this machine, whatever the graph's own target. */
bl_status bl_fold_graph(bl_graph *graph, bl_weight_table *table, bool verify, bl_error *error);
/* Sets `is_kept` on the rows of the plan's table that its steps read. */
void bl_keep_read_weights(bl_plan *plan);

#endif
