/* For the sake of VNNI, whose left operand is unsigned, programs multiply signed bytes as
 *
 *     uint8(a + 128) @ b - 128 * b.sum(0)
 *
 * That is exactly a @ b. With few rows the sum takes as long as the product, so the plain form is better. */
#include "ir/graph/views.h"
#include "ir/passes/passes.h"
#include "ir/passes/rewrite.h"

enum { OFFSET = 128, MOST_ROWS = 16 };

/* Each of these returns the first operand of a node that fits. Otherwise, and given NULL, it returns NULL. */

static const bl_node *under_cast(const bl_node *node, bl_dtype from) {
    return node != NULL && node->op == BL_OP_CAST && node->operands[0]->dtype == from ? node->operands[0]
                                                                                      : NULL;
}

static const bl_node *under_offset(const bl_node *node, bl_op op) {
    bool fits = node != NULL && node->op == op && node->operands[1]->op == BL_OP_CONSTANT &&
                node->operands[1]->constant.integer == OFFSET;
    return fits ? node->operands[0] : NULL;
}

static const bl_node *signed_rows_of(const bl_node *product) {
    const bl_node *rows =
        under_offset(under_cast(under_cast(product->operands[0], BL_UINT8), BL_INT32), BL_OP_ADD);
    return under_cast(rows, BL_INT8) != NULL ? rows : NULL;
}

static bool matches(const bl_rewriter *rewriter, const bl_node *node) {
    if (node->op != BL_OP_SUBTRACT || node->dtype != BL_INT32 || node->shape.rank != 2 ||
        node->shape.sizes[0]->hint > MOST_ROWS)
        return false;
    const bl_node *product = node->operands[0], *correction = node->operands[1];
    if (product->op != BL_OP_MATMUL || rewriter->uses[product->id] > 1 || signed_rows_of(product) == NULL)
        return false;
    bl_shapes *shapes = rewriter->graph->shapes;
    if (correction->op == BL_OP_VIEW &&
        bl_reads_densely(shapes, correction,
                         &(bl_shape){2, {bl_size_constant(shapes, 1), node->shape.sizes[1]}}))
        correction = correction->operands[0];
    const bl_node *sums = under_offset(correction, BL_OP_MULTIPLY);
    return sums != NULL && sums->op == BL_OP_REDUCE && sums->combiner == BL_OP_ADD && sums->axes == 1 &&
           sums->operands[0] == product->operands[1];
}

static bl_node *build(const bl_rewriter *rewriter, const bl_node *node) {
    const bl_node *product = node->operands[0];
    return bl_graph_matmul(rewriter->graph, bl_rebuilt(rewriter, signed_rows_of(product)),
                           bl_rebuilt(rewriter, product->operands[1]));
}

bl_status bl_cancel_unsigned_offset(bl_graph *graph, bl_error *error) {
    return bl_rewrite_graph(graph, &(bl_rewrite){.matches = matches, .build = build}, error);
}
