/* Rewrites of a whole graph. Each keeps the values of its outputs and write-backs, and the order of its
 * effects. */
#ifndef BL_IR_PASSES_PASSES_H
#define BL_IR_PASSES_PASSES_H

#include "ir/graph/graph.h"

/* Runs the passes in order. Afterwards equal sizes are equal pointers, and pointers to nodes are invalid. */
bl_status bl_graph_optimize(bl_graph *graph, bl_error *error);

/* One file each. */
bl_status bl_remove_dead_nodes(bl_graph *graph, bl_error *error);
bl_status bl_refold(bl_graph *graph, bl_error *error);
bl_status bl_prune_bodies(bl_graph *graph, bl_error *error);
bl_status bl_drop_repeated_requirements(bl_graph *graph, bl_error *error);
bl_status bl_recognize_attention(bl_graph *graph, bl_error *error);
bl_status bl_group_query_heads(bl_graph *graph, bl_error *error);
bl_status bl_fuse_dequantization(bl_graph *graph, bl_error *error);
bl_status bl_gather_quantized_rows(bl_graph *graph, bl_error *error);
bl_status bl_cancel_unsigned_offset(bl_graph *graph, bl_error *error);

/* This one is not in the list. It comes just before scheduling, since any builder would share its copies
 * again. */
bl_status bl_limit_sharing(bl_graph *graph, bl_error *error);

#endif
