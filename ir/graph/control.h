/* Loops and branches. Each is one node, whose *bodies* are graphs of their own: input i of a body is operand
 * i of the node. RESULT nodes read what it gives.
 *
 * A body is first built in the enclosing graph, and then cut out of it. For the running sums of `xs * w`:
 *
 *     first = graph->nodes.count
 *     total = parameter [n]                              the loop's operands: zeros, xs, w * 2
 *     x = parameter [n]
 *     next = total + x * (w * 2)                         its body: #0 + #1 * #2
 *     loop {first, carries total from zeros to next, slices x from xs, stacks next}
 *
 * So a body can read any earlier node, and what is the same on every trip, as w * 2 is, stays outside. */
#ifndef BL_IR_GRAPH_CONTROL_H
#define BL_IR_GRAPH_CONTROL_H

#include "ir/graph/graph.h"

/*            operands                                     outputs of a body, and results
 *   LOOP     carried..., sliced..., invariant...          carried..., stacked...
 *   BRANCH   predicate, invariant...                      any
 *
 * A carried value is first the operand, then what the last trip gave, and in the end the result. Trip t reads
 * element t along the first axis of each sliced operand, and gives that of each stacked result. */
typedef struct bl_control {
    bl_graph *bodies[2];       /* A loop has one. A branch has that for true, and then that for false. */
    const bl_size *trip_count; /* With none, a loop runs while its first carried value, one bool, is true. */
    int carried_count, sliced_count;
    bool is_reversed; /* t counts down. */
} bl_control;

static inline bool bl_op_is_control(bl_op op) {
    return op == BL_OP_LOOP || op == BL_OP_BRANCH;
}

static inline int bl_body_count(const bl_node *node) {
    return node->op == BL_OP_BRANCH ? 2 : node->op == BL_OP_LOOP;
}

static inline int bl_result_count(const bl_node *node) {
    return (int)node->control->bodies[0]->outputs.count;
}

/* Stands for a carried value or a slice. Nothing that depends on it may be used once the loop is built. */
bl_node *bl_graph_parameter(bl_graph *graph, bl_dtype dtype, const bl_shape *shape);

typedef struct bl_loop_parts {
    size_t first_node; /* The body is the nodes from this one on. Its effects are the loop's from now on. */
    const bl_size *trip_count;
    bool is_reversed;
    int carried_count, sliced_count, stacked_count;
    bl_node *const *parameters, *const *operands; /* The carried, then the sliced. */
    bl_node *const *outputs;                      /* The carried, then the stacked. */
} bl_loop_parts;

/* A body cannot call the host. These fail as the builders of graph.h do. */
bl_node *bl_graph_loop(bl_graph *graph, const bl_loop_parts *parts);

/* One way of a branch. It lives in the graph's arena. */
typedef struct bl_arm bl_arm;
/* Cuts out the nodes from `first_node` on. Do so before the other arm is built. */
bl_arm *bl_graph_arm(bl_graph *graph, size_t first_node, bl_node *const *outputs, int output_count);
/* The predicate is one bool. The arms' outputs agree in dtype and shape. */
bl_node *bl_graph_branch(bl_graph *graph, bl_node *predicate, const bl_arm *if_true, const bl_arm *if_false);

bl_node *bl_graph_result(bl_graph *graph, bl_node *control, int index);

/* What is wrong with how the node's operands meet its bodies, or NULL. */
const char *bl_check_control(bl_shapes *shapes, const bl_node *node);

#endif
