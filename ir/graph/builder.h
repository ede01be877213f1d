/* What the graph's builders share. */
#ifndef BL_IR_GRAPH_BUILDER_H
#define BL_IR_GRAPH_BUILDER_H

#include "ir/graph/graph.h"

enum { BL_SHAPE_TEXT_BYTES = 96 };

/* Keeps the first failure, and returns NULL. */
bl_node *bl_graph_fail(bl_graph *graph, bl_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* For a size that came out NULL: fails with the shape environment's error. */
bl_node *bl_graph_fail_on_size(bl_graph *graph);

/* Adds a node with the fields of `header`, or finds an equal one. It folds nothing. */
bl_node *bl_graph_emit(bl_graph *graph, const bl_node *header, bl_node *const *operands);
bl_node *bl_graph_constant(bl_graph *graph, bl_dtype dtype, const bl_shape *shape, bl_scalar value);
/* Guards that `node` has this shape, and returns it with these very sizes. `op` is for the message. */
bl_node *bl_graph_conform(bl_graph *graph, bl_op op, bl_node *node, const bl_shape *shape);

/* Copies a shape with its sizes simplified. On a bad one, it fails the graph and returns false. */
bool bl_graph_take_shape(bl_graph *graph, const bl_shape *shape, bl_shape *result);
bool bl_shape_same(bl_shapes *shapes, const bl_shape *left, const bl_shape *right);
/* Whether some size is the constant 0. */
bool bl_shape_is_empty(const bl_shape *shape);
/* In the recorded call. */
double bl_shape_hinted_count(const bl_shape *shape);
double bl_node_hinted_bytes(const bl_node *node);
const char *bl_shape_format(const bl_shape *shape, char buffer[BL_SHAPE_TEXT_BYTES]);

bool bl_op_has_access(bl_op op);
bool bl_op_accepts(bl_op op, bl_dtype dtype);
/* Whether a reduction, a scan or a scatter can combine elements of this dtype with the op. */
bool bl_op_combines(bl_op op, bl_dtype dtype);
/* The shape whose indices a node's access maps. */
const bl_shape *bl_node_access_shape(const bl_node *node);
/* Whether every position is within `source` in the recorded call. */
bool bl_access_fits(const bl_shape *shape, const bl_access *access, const bl_shape *source);
/* What is wrong with such a node on these operands, or NULL. */
const char *bl_check_dequantizing_matmul(bl_shapes *shapes, const bl_node *node, bl_node *const *operands);
const char *bl_check_fourier(bl_shapes *shapes, const bl_node *node, bl_node *const *operands);
const char *bl_check_ragged_matmul(bl_shapes *shapes, const bl_node *node, bl_node *const *operands);
/* The start of a chain of updates and scatters. */
const bl_node *bl_node_chain_root(const bl_node *node);

#endif
