/* Storing and sharing nodes, and the builders of leaves, effects and results. */
#include "ir/graph/graph.h"

#include <stdarg.h>
#include <string.h>

#include "ir/graph/builder.h"
#include "ir/graph/scalar.h"
#include "support/os/float_mode.h"

bl_graph *bl_graph_create(bl_shapes *shapes) {
    bl_graph *graph = shapes != NULL ? bl_allocate(sizeof *graph) : NULL;
    if (graph != NULL)
        graph->shapes = bl_shapes_retain(shapes);
    return graph;
}

bl_graph *bl_graph_create_body(bl_graph *owner) {
    bl_graph *body = bl_graph_create(owner->shapes);
    if (body != NULL && BL_APPEND(owner->bodies, body))
        return body;
    bl_graph_destroy(body);
    return NULL;
}

void bl_graph_destroy(bl_graph *graph) {
    if (graph == NULL)
        return;
    for (size_t index = 0; index < graph->bodies.count; index++)
        bl_graph_destroy(graph->bodies.items[index]);
    bl_free((void *)graph->bodies.items);
    bl_shapes_release(graph->shapes);
    bl_arena_free(&graph->arena);
    bl_free((void *)graph->nodes.items);
    bl_free((void *)graph->outputs.items);
    bl_free(graph->write_backs.items);
    bl_map_free(&graph->shared);
    bl_free(graph);
}

static bool contains(const bl_graph *graph, const bl_node *node) {
    return (size_t)node->id < graph->nodes.count && graph->nodes.items[node->id] == node;
}

void bl_graph_truncate(bl_graph *graph, size_t node_count) {
    if (node_count < graph->nodes.count)
        graph->nodes.count = node_count;
    while (graph->outputs.count > 0 && !contains(graph, graph->outputs.items[graph->outputs.count - 1]))
        graph->outputs.count--;
    while (graph->write_backs.count > 0 &&
           !contains(graph, graph->write_backs.items[graph->write_backs.count - 1].value))
        graph->write_backs.count--;
    graph->error = (bl_error){0};
    /* After a lack of memory, an older node may rest on a guard that was lost. */
    if (bl_shapes_error(graph->shapes)->status != BL_OUT_OF_MEMORY)
        bl_shapes_clear_error(graph->shapes);
}

bl_node *bl_graph_fail(bl_graph *graph, bl_status status, const char *format, ...) {
    if (graph->error.status != BL_OK)
        return NULL;
    if (bl_shapes_error(graph->shapes)->status == BL_OUT_OF_MEMORY) {
        graph->error = *bl_shapes_error(graph->shapes);
        return NULL;
    }
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(graph->error.message, sizeof graph->error.message, format, arguments);
    va_end(arguments);
    graph->error.status = status;
    return NULL;
}

bl_node *bl_graph_fail_on_size(bl_graph *graph) {
    const bl_error *error = bl_shapes_error(graph->shapes);
    if (error->status == BL_OK)
        return bl_graph_fail(graph, BL_INVALID_GRAPH, "a size is missing");
    return bl_graph_fail(graph, error->status, "%s", error->message);
}

static bl_node *no_memory(bl_graph *graph) {
    return bl_graph_fail(graph, BL_OUT_OF_MEMORY, "no memory for the graph");
}

bool bl_graph_take_shape(bl_graph *graph, const bl_shape *shape, bl_shape *result) {
    if (shape->rank < 0 || shape->rank > BL_MAX_RANK) {
        bl_graph_fail(graph, BL_UNSUPPORTED, "rank %d is not between 0 and %d", shape->rank, BL_MAX_RANK);
        return false;
    }
    bl_shape simplified = {.rank = shape->rank};
    int64_t count = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        const bl_size *size = bl_size_simplify(graph->shapes, shape->sizes[axis]);
        if (size == NULL)
            bl_graph_fail_on_size(graph);
        else if (size->hint < 0)
            bl_graph_fail(graph, BL_INVALID_GRAPH, "axis %d has the negative size %lld", axis,
                          (long long)size->hint);
        else if (__builtin_mul_overflow(count, size->hint, &count))
            bl_graph_fail(graph, BL_OVERFLOW, "the number of elements overflows 64 bits");
        else
            simplified.sizes[axis] = size;
        if (simplified.sizes[axis] == NULL)
            return false;
    }
    *result = simplified;
    return true;
}

bool bl_shape_same(bl_shapes *shapes, const bl_shape *left, const bl_shape *right) {
    bool same = left->rank == right->rank;
    for (int axis = 0; same && axis < left->rank; axis++)
        same = left->sizes[axis] == right->sizes[axis] ||
               bl_size_simplify(shapes, left->sizes[axis]) == bl_size_simplify(shapes, right->sizes[axis]);
    return same;
}

bool bl_shape_is_empty(const bl_shape *shape) {
    for (int axis = 0; axis < shape->rank; axis++)
        if (bl_size_is(shape->sizes[axis], 0))
            return true;
    return false;
}

double bl_shape_hinted_count(const bl_shape *shape) {
    double count = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        count *= (double)shape->sizes[axis]->hint;
    return count;
}

double bl_node_hinted_bytes(const bl_node *node) {
    return bl_shape_hinted_count(&node->shape) * bl_dtype_table[node->dtype].bytes;
}

bool bl_op_has_access(bl_op op) {
    return op == BL_OP_VIEW || op == BL_OP_GATHER || bl_op_writes(op);
}

bool bl_op_accepts(bl_op op, bl_dtype dtype) {
    if ((unsigned)op >= BL_OP_COUNT || (unsigned)dtype >= BL_DTYPE_COUNT)
        return false;
    unsigned needed = dtype == BL_BOOL ? BL_ON_BOOLS : BL_ON_INTEGERS;
    if (bl_dtype_is_float(dtype))
        needed = bl_dtype_table[dtype].bytes == 2 ? BL_ON_HALVES : BL_ON_FLOATS;
    return (bl_op_table[op].flags & needed) != 0;
}

bool bl_op_combines(bl_op op, bl_dtype dtype) {
    return bl_op_accepts(op, dtype) && (bl_op_table[op].flags & BL_COMBINER);
}

const bl_shape *bl_node_access_shape(const bl_node *node) {
    return node->op == BL_OP_VIEW ? &node->shape : &node->operands[1]->shape;
}

const bl_node *bl_node_chain_root(const bl_node *node) {
    while (bl_op_writes(node->op))
        node = node->operands[0];
    return node;
}

/* Everything that tells two nodes apart, as words. */
typedef struct signature {
    size_t count;
    uint64_t words[2 * BL_MAX_RANK + 16];
} signature;

static void put(signature *result, uint64_t word) {
    result->words[result->count++] = word;
}

static void put_attributes(signature *result, const bl_node *node, bl_node *const *operands) {
    if (bl_op_has_access(node->op)) {
        put(result, (uintptr_t)node->access.offset);
        int rank = node->op == BL_OP_VIEW ? node->shape.rank : operands[1]->shape.rank;
        for (int axis = 0; axis < rank; axis++)
            put(result, (uintptr_t)node->access.strides[axis]);
    } else if (node->op == BL_OP_CONVOLUTION) {
        memcpy(&result->words[result->count], &node->window, sizeof node->window);
        result->count += sizeof node->window / sizeof(uint64_t);
    } else if (node->op == BL_OP_CONSTANT) {
        put(result, (uint64_t)node->constant.integer);
    } else if (node->op == BL_OP_DATA) {
        put(result, (uintptr_t)node->data);
    } else if (node->op == BL_OP_SIZE) {
        put(result, (uintptr_t)node->size);
    } else if (node->op == BL_OP_REDUCE || node->op == BL_OP_SCAN) {
        put(result, node->axes);
    } else if (node->op == BL_OP_SORT) {
        put(result, node->sort_method);
    } else if (node->op == BL_OP_FOURIER) {
        put(result, node->is_inverse);
    } else if (node->op == BL_OP_ATTENTION) {
        put(result, node->attention_flags);
    } else if (node->op == BL_OP_DEQUANTIZING_MATMUL) {
        put(result, node->rounding);
    } else if (node->op == BL_OP_ROUND_GROUPS) {
        put(result, node->is_rotated);
    } else if (node->op == BL_OP_QUANTIZED_MATMUL) {
        put(result, (uint64_t)node->quantized.k);
        put(result, (uint64_t)node->quantized.bits);
    } else if (node->op == BL_OP_RESULT) {
        put(result, (uint64_t)node->index);
    }
}

static void sign(signature *result, const bl_node *node, bl_node *const *operands) {
    result->count = 0;
    put(result, (uint64_t)node->op | (uint64_t)node->dtype << 16 | (uint64_t)node->combiner << 32 |
                    (uint64_t)node->shape.rank << 48);
    bool is_swapped = (bl_op_table[node->op].flags & BL_COMMUTATIVE) && operands[0]->id > operands[1]->id;
    for (int index = 0; index < node->operand_count; index++)
        put(result, (uintptr_t)operands[is_swapped ? 1 - index : index]);
    for (int axis = 0; axis < node->shape.rank; axis++)
        put(result, (uintptr_t)node->shape.sizes[axis]);
    put_attributes(result, node, operands);
}

/* Each undefined value has one user, which can then fill it in place. */
static bool is_shareable(bl_op op) {
    return op != BL_OP_INPUT && op != BL_OP_PARAMETER && op != BL_OP_UNDEFINED &&
           !(bl_op_table[op].flags & BL_HAS_EFFECT);
}

static bl_node *find_equal(const bl_graph *graph, const bl_node *header, bl_node *const *operands,
                           uint64_t *key) {
    signature wanted, found;
    sign(&wanted, header, operands);
    for (size_t index = 0; index < wanted.count; index++)
        *key = bl_hash_combine(*key, wanted.words[index]);
    bl_node *node = bl_map_get(&graph->shared, *key);
    if (node == NULL || !contains(graph, node))
        return NULL;
    sign(&found, node, node->operands);
    bool is_equal =
        found.count == wanted.count && memcmp(found.words, wanted.words, found.count * sizeof(uint64_t)) == 0;
    return is_equal ? node : NULL;
}

bl_node *bl_graph_emit(bl_graph *graph, const bl_node *header, bl_node *const *operands) {
    for (int index = 0; index < header->operand_count; index++)
        if (operands[index] == NULL)
            return NULL;
    if ((unsigned)header->dtype >= BL_DTYPE_COUNT)
        return bl_graph_fail(graph, BL_INVALID_GRAPH, "%d is no dtype", (int)header->dtype);
    bl_node fields = *header;
    if (!bl_graph_take_shape(graph, &header->shape, &fields.shape))
        return NULL;
    uint64_t key = 0;
    bl_node *node = is_shareable(fields.op) ? find_equal(graph, &fields, operands, &key) : NULL;
    int64_t now = (int64_t)graph->nodes.count;
    fields.history = graph->copied != NULL ? graph->copied->history : (bl_node_history){now, now, 0};
    if (node != NULL) {
        node->history.repeat_count += 1 + fields.history.repeat_count;
        if (node->history.last_built < fields.history.last_built)
            node->history.last_built = fields.history.last_built;
        return node;
    }
    node = bl_arena_allocate(&graph->arena, sizeof *node + (size_t)fields.operand_count * sizeof(bl_node *));
    if (node == NULL)
        return no_memory(graph);
    *node = fields;
    node->id = (int32_t)graph->nodes.count;
    node->origin = graph->origin;
    for (int index = 0; index < fields.operand_count; index++)
        node->operands[index] = operands[index];
    if ((key != 0 && !bl_map_set(&graph->shared, key, node)) || !BL_APPEND(graph->nodes, node))
        return no_memory(graph);
    return node;
}

bl_node *bl_graph_input(bl_graph *graph, bl_dtype dtype, const bl_shape *shape) {
    bl_node header = {.op = BL_OP_INPUT, .dtype = dtype, .shape = *shape, .index = graph->input_count};
    bl_node *node = bl_graph_emit(graph, &header, NULL);
    graph->input_count += node != NULL;
    return node;
}

bl_node *bl_graph_constant(bl_graph *graph, bl_dtype dtype, const bl_shape *shape, bl_scalar value) {
    bl_node header = {.op = BL_OP_CONSTANT, .dtype = dtype, .shape = *shape, .constant = value};
    return bl_graph_emit(graph, &header, NULL);
}

bl_node *bl_graph_real(bl_graph *graph, bl_dtype dtype, double value) {
    BL_USE_IEEE_FLOAT_MODE();
    bl_scalar converted = bl_scalar_cast((bl_scalar){.real = value}, BL_FLOAT64, dtype);
    return bl_graph_constant(graph, dtype, &(bl_shape){0}, converted);
}

bl_node *bl_graph_integer(bl_graph *graph, bl_dtype dtype, int64_t value) {
    BL_USE_IEEE_FLOAT_MODE();
    bl_scalar converted = bl_scalar_cast((bl_scalar){.integer = value}, BL_INT64, dtype);
    return bl_graph_constant(graph, dtype, &(bl_shape){0}, converted);
}

bl_node *bl_graph_data(bl_graph *graph, bl_dtype dtype, const bl_shape *shape, const void *data) {
    bl_node header = {.op = BL_OP_DATA, .dtype = dtype, .data = data};
    if (!bl_graph_take_shape(graph, shape, &header.shape))
        return NULL;
    for (int axis = 0; axis < shape->rank; axis++)
        if (!bl_size_is_constant(header.shape.sizes[axis]))
            return bl_graph_fail(graph, BL_INVALID_GRAPH, "data has a symbolic size on axis %d", axis);
    if (bl_shape_is_empty(&header.shape))
        return bl_graph_undefined(graph, dtype, shape);
    return bl_graph_emit(graph, &header, NULL);
}

bl_node *bl_graph_undefined(bl_graph *graph, bl_dtype dtype, const bl_shape *shape) {
    return bl_graph_emit(graph, &(bl_node){.op = BL_OP_UNDEFINED, .dtype = dtype, .shape = *shape}, NULL);
}

bl_node *bl_graph_size(bl_graph *graph, const bl_size *size) {
    size = bl_size_simplify(graph->shapes, size);
    if (size == NULL)
        return bl_graph_fail_on_size(graph);
    if (bl_size_is_constant(size))
        return bl_graph_integer(graph, BL_INT64, size->value);
    return bl_graph_emit(graph, &(bl_node){.op = BL_OP_SIZE, .dtype = BL_INT64, .size = size}, NULL);
}

bl_node *bl_graph_iota(bl_graph *graph, const bl_size *count) {
    bl_shape shape = {1, {bl_size_simplify(graph->shapes, count)}};
    if (bl_size_is(shape.sizes[0], 1))
        return bl_graph_constant(graph, BL_INT64, &shape, (bl_scalar){0});
    return bl_graph_emit(graph, &(bl_node){.op = BL_OP_IOTA, .dtype = BL_INT64, .shape = shape}, NULL);
}

bl_node *bl_graph_require(bl_graph *graph, bl_node *condition, const char *message) {
    if (condition == NULL)
        return NULL;
    if (condition->dtype != BL_BOOL)
        return bl_graph_fail(graph, BL_INVALID_GRAPH, "require takes bool, not %s",
                             bl_dtype_table[condition->dtype].text);
    if (bl_shape_is_empty(&condition->shape) ||
        (condition->op == BL_OP_CONSTANT && condition->constant.integer))
        return bl_graph_integer(graph, BL_BOOL, 1);
    bl_node header = {.op = BL_OP_REQUIRE, .dtype = BL_BOOL, .operand_count = 1};
    header.message = bl_arena_copy(&graph->arena, message, strlen(message) + 1);
    return header.message != NULL ? bl_graph_emit(graph, &header, &condition) : no_memory(graph);
}

bl_node *bl_graph_host(bl_graph *graph, int call, bl_node *const *operands, int operand_count) {
    bl_node header = {.op = BL_OP_HOST, .dtype = BL_BOOL, .index = call, .operand_count = operand_count};
    return bl_graph_emit(graph, &header, operands);
}

bl_node *bl_graph_host_result(bl_graph *graph, bl_node *host, int index, bl_dtype dtype,
                              const bl_shape *shape) {
    if (host != NULL && (host->op != BL_OP_HOST || index < 0))
        return bl_graph_fail(graph, BL_INVALID_GRAPH, "%s has no result %d", bl_op_table[host->op].text,
                             index);
    bl_node header = {
        .op = BL_OP_RESULT, .dtype = dtype, .shape = *shape, .index = index, .operand_count = 1};
    return bl_graph_emit(graph, &header, &host);
}

static bl_status status_of_missing_node(bl_graph *graph) {
    bl_graph_fail_on_size(graph);
    return graph->error.status;
}

bl_status bl_graph_add_output(bl_graph *graph, bl_node *value) {
    if (value != NULL && !BL_APPEND(graph->outputs, value))
        value = no_memory(graph);
    return value != NULL ? BL_OK : status_of_missing_node(graph);
}

bl_status bl_graph_add_write_back(bl_graph *graph, bl_node *input, bl_node *value) {
    if (input == NULL || value == NULL)
        return status_of_missing_node(graph);
    if (input->op != BL_OP_INPUT || bl_node_chain_root(value) != input)
        value = bl_graph_fail(graph, BL_INVALID_GRAPH, "a write-back is no chain of updates of its input");
    else if (value != input && !BL_APPEND(graph->write_backs, (bl_write_back){input, value}))
        value = no_memory(graph);
    return value != NULL ? BL_OK : graph->error.status;
}
