#include "ir/passes/grow_in_place.h"

#include "ir/graph/builder.h"
#include "ir/graph/views.h"
#include "ir/passes/passes.h"
#include "ir/passes/rewrite.h"

/* Whether the update fills its base from `start` on along the axis, and wholly along the others. */
static bool writes_slice(bl_shapes *shapes, const bl_node *update, int axis, const bl_size *start) {
    const bl_shape *part = &update->operands[1]->shape;
    bl_access dense = bl_access_dense(shapes, &update->shape);
    bool is_slice = bl_shapes_prove(shapes, update->access.offset, BL_EQUAL,
                                    bl_size_multiply(shapes, start, dense.strides[axis]));
    for (int other = 0; is_slice && other < part->rank; other++)
        is_slice = (other == axis ||
                    bl_shapes_prove(shapes, part->sizes[other], BL_EQUAL, update->shape.sizes[other])) &&
                   (bl_size_is(part->sizes[other], 1) ||
                    bl_shapes_prove(shapes, update->access.strides[other], BL_EQUAL, dense.strides[other]));
    return is_slice;
}

const bl_node *bl_find_growing_input(bl_shapes *shapes, const bl_node *node, bl_graph_growth *growth) {
    const bl_node *first = node->op == BL_OP_UPDATE ? node->operands[0] : node;
    if (first->op != BL_OP_UPDATE || first->operands[0]->op != BL_OP_UNDEFINED)
        return NULL;
    const bl_node *past = first->operands[1], *added = node->operands[1];
    const bl_node *input = past->op == BL_OP_VIEW ? past->operands[0] : past;
    if (input->op != BL_OP_INPUT || past->shape.rank != node->shape.rank ||
        added->shape.rank != node->shape.rank ||
        (input != past && !bl_reads_densely(shapes, past, &past->shape)) ||
        !bl_shapes_prove(shapes, bl_shape_element_count(shapes, &past->shape), BL_EQUAL,
                         bl_shape_element_count(shapes, &input->shape)))
        return NULL;
    for (int axis = 0; axis < node->shape.rank; axis++) {
        const bl_size *length = bl_size_simplify(shapes, past->shape.sizes[axis]);
        const bl_size *count = bl_size_simplify(shapes, added->shape.sizes[axis]);
        if (!bl_size_is_constant(length) && bl_size_is_constant(count) &&
            bl_shapes_prove(shapes, bl_size_add(shapes, length, count), BL_EQUAL, node->shape.sizes[axis]) &&
            writes_slice(shapes, first, axis, bl_size_constant(shapes, 0)) &&
            writes_slice(shapes, node, axis, length)) {
            growth->axis = axis;
            growth->past_shape = past->shape;
            return input;
        }
    }
    return NULL;
}

typedef struct pass {
    const bl_graph_growth *growths;
    int count;
    bl_write_back *writes; /* For each. */
} pass;

static const bl_graph_growth *growth_of(const bl_rewriter *rewriter, const bl_node *node) {
    const pass *state = rewriter->context;
    for (int index = 0; (node->op == BL_OP_INPUT || node->op == BL_OP_UPDATE) && index < state->count;
         index++) {
        const bl_graph_growth *growth = &state->growths[index];
        if (node->op == BL_OP_INPUT ? node->index == growth->past_input
                                    : node == rewriter->graph->outputs.items[growth->output])
            return growth;
    }
    return NULL;
}

static bool matches(const bl_rewriter *rewriter, const bl_node *node) {
    return growth_of(rewriter, node) != NULL;
}

static bl_node *build(const bl_rewriter *rewriter, const bl_node *node) {
    bl_graph *graph = rewriter->graph;
    const pass *state = rewriter->context;
    const bl_graph_growth *growth = growth_of(rewriter, node);
    bool is_past = node->op == BL_OP_INPUT;
    bl_shape roomy = growth->past_shape;
    roomy.sizes[growth->axis] = growth->capacity;
    bl_access access = bl_access_dense(graph->shapes, &roomy);
    bl_node header = {.op = BL_OP_INPUT,
                      .dtype = node->dtype,
                      .shape = {1, {bl_shape_element_count(graph->shapes, &roomy)}},
                      .index = is_past ? growth->past_input : growth->room_input,
                      .is_extended = !is_past};
    bl_node *input = bl_graph_emit(graph, &header, NULL);
    if (is_past)
        return bl_graph_reshape(graph, bl_graph_view(graph, input, &growth->past_shape, &access),
                                &node->shape);
    bl_access end = access;
    end.offset =
        bl_size_multiply(graph->shapes, growth->past_shape.sizes[growth->axis], access.strides[growth->axis]);
    bl_node *grown = bl_graph_update(graph, input, bl_rebuilt(rewriter, node->operands[1]), &end);
    state->writes[growth - state->growths] = (bl_write_back){input, grown};
    return bl_graph_view(graph, grown, &node->shape, &access);
}

static bl_status replace_outputs(bl_graph *graph, const pass *state, bl_error *error) {
    size_t kept = 0;
    int next = 0;
    for (size_t index = 0; index < graph->outputs.count; index++) {
        if (next == state->count || (size_t)state->growths[next].output != index)
            graph->outputs.items[kept++] = graph->outputs.items[index];
        else if (!BL_APPEND(graph->write_backs, state->writes[next++]))
            return bl_fail(error, BL_OUT_OF_MEMORY, "no memory to optimize the graph");
    }
    graph->outputs.count = kept;
    return BL_OK;
}

bl_status bl_grow_in_place(bl_graph *graph, const bl_graph_growth *growths, int count, bl_error *error) {
    if (count == 0)
        return BL_OK;
    BL_TRY(bl_remove_dead_nodes(graph, error));
    pass state = {growths, count, bl_allocate((size_t)count * sizeof *state.writes)};
    if (state.writes == NULL)
        return bl_fail(error, BL_OUT_OF_MEMORY, "no memory to optimize the graph");
    bl_status status = bl_rewrite_graph(graph, &(bl_rewrite){matches, build, &state}, error);
    if (status == BL_OK)
        status = replace_outputs(graph, &state, error);
    bl_free(state.writes);
    return status;
}
