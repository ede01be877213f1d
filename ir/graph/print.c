/* The graph as text, one node to a line. */
#include <inttypes.h>

#include "ir/graph/builder.h"
#include "ir/graph/control.h"

enum { SIZE_TEXT_BYTES = 256 };

const char *bl_shape_format(const bl_shape *shape, char buffer[BL_SHAPE_TEXT_BYTES]) {
    size_t length = (size_t)snprintf(buffer, BL_SHAPE_TEXT_BYTES, "[");
    for (int axis = 0; axis < shape->rank && length < BL_SHAPE_TEXT_BYTES; axis++) {
        char text[SIZE_TEXT_BYTES];
        length +=
            (size_t)snprintf(buffer + length, BL_SHAPE_TEXT_BYTES - length, "%s%s", axis > 0 ? ", " : "",
                             bl_size_format(shape->sizes[axis], text, sizeof text));
    }
    if (length < BL_SHAPE_TEXT_BYTES)
        (void)snprintf(buffer + length, BL_SHAPE_TEXT_BYTES - length, "]");
    return buffer;
}

static void print_sizes(const char *prefix, const bl_size *const *sizes, int count, FILE *stream) {
    char text[SIZE_TEXT_BYTES];
    (void)fprintf(stream, "%s[", prefix);
    for (int index = 0; index < count; index++)
        (void)fprintf(stream, "%s%s", index > 0 ? ", " : "", bl_size_format(sizes[index], text, sizeof text));
    (void)fputc(']', stream);
}

static void print_integers(const char *prefix, const int64_t *values, int count, FILE *stream) {
    (void)fprintf(stream, "%s[", prefix);
    for (int index = 0; index < count; index++)
        (void)fprintf(stream, "%s%" PRId64, index > 0 ? ", " : "", values[index]);
    (void)fputc(']', stream);
}

static void print_attributes(const bl_node *node, FILE *stream) {
    char text[SIZE_TEXT_BYTES];
    int64_t axes[BL_MAX_RANK];
    int axis_count = 0;
    if (bl_op_has_access(node->op)) {
        (void)fprintf(stream, " offset=%s", bl_size_format(node->access.offset, text, sizeof text));
        print_sizes(" strides=", node->access.strides, bl_node_access_shape(node)->rank, stream);
    }
    switch (node->op) {
    case BL_OP_INPUT:
    case BL_OP_HOST:
    case BL_OP_RESULT:
        (void)fprintf(stream, " #%d", node->index);
        break;
    case BL_OP_CONSTANT:
        if (bl_dtype_is_float(node->dtype))
            (void)fprintf(stream, " %.*g", node->dtype == BL_FLOAT64 ? 17 : 9, node->constant.real);
        else
            (void)fprintf(stream, " %" PRId64, node->constant.integer);
        break;
    case BL_OP_SIZE:
        (void)fprintf(stream, " %s", bl_size_format(node->size, text, sizeof text));
        break;
    case BL_OP_SCATTER:
        (void)fprintf(stream, " by=%s", bl_op_table[node->combiner].text);
        break;
    case BL_OP_REDUCE:
    case BL_OP_SCAN:
        for (int axis = 0; axis < node->shape.rank; axis++)
            if (node->axes >> axis & 1)
                axes[axis_count++] = axis;
        (void)fprintf(stream, " by=%s", bl_op_table[node->combiner].text);
        print_integers(" axes=", axes, axis_count, stream);
        break;
    case BL_OP_SORT:
        (void)fprintf(stream, " method=%d", node->sort_method);
        break;
    case BL_OP_FOURIER:
        (void)fputs(node->is_inverse ? " inverse" : "", stream);
        break;
    case BL_OP_CONVOLUTION:
        print_integers(" strides=", node->window.strides, node->shape.rank - 2, stream);
        print_integers(" dilations=", node->window.dilations, node->shape.rank - 2, stream);
        print_integers(" padding=", node->window.padding, node->shape.rank - 2, stream);
        (void)fprintf(stream, " groups=%" PRId64, node->window.groups);
        break;
    case BL_OP_ATTENTION:
        (void)fputs(node->attention_flags & BL_ATTENTION_CAUSAL ? " causal" : "", stream);
        (void)fputs(node->attention_flags & BL_ATTENTION_MASKED_ROWS_ARE_NAN ? " masked_rows_are_nan" : "",
                    stream);
        (void)fputs(node->attention_flags & BL_ATTENTION_MASK_REPLACES ? " mask_replaces" : "", stream);
        (void)fputs(node->attention_flags & BL_ATTENTION_MASK_IS_SCORES ? " mask_is_scores" : "", stream);
        break;
    case BL_OP_DEQUANTIZING_MATMUL:
        (void)fprintf(stream, " rounding=%s", bl_dtype_table[node->rounding].text);
        break;
    case BL_OP_ROUND_GROUPS:
        (void)fputs(node->is_rotated ? " rotated" : "", stream);
        break;
    case BL_OP_QUANTIZED_MATMUL:
        (void)fprintf(stream, " k=%" PRId64 " bits=%d", node->quantized.k, node->quantized.bits);
        break;
    case BL_OP_LOOP:
        (void)fprintf(stream, " trips=%s carried=%d sliced=%d%s",
                      node->control->trip_count != NULL
                          ? bl_size_format(node->control->trip_count, text, sizeof text)
                          : "any",
                      node->control->carried_count, node->control->sliced_count,
                      node->control->is_reversed ? " reversed" : "");
        break;
    case BL_OP_REQUIRE:
        (void)fprintf(stream, " \"%s\"", node->message);
        break;
    default:
        break;
    }
}

void bl_graph_print(const bl_graph *graph, FILE *stream) {
    for (size_t index = 0; index < graph->nodes.count; index++) {
        const bl_node *node = graph->nodes.items[index];
        if (bl_op_table[node->op].flags & BL_HAS_EFFECT) {
            (void)fprintf(stream, "%%%d", node->id);
        } else {
            (void)fprintf(stream, "%%%d: ", node->id);
            print_sizes(bl_dtype_table[node->dtype].text, node->shape.sizes, node->shape.rank, stream);
        }
        (void)fprintf(stream, " = %s", bl_op_table[node->op].text);
        for (int operand = 0; operand < node->operand_count; operand++)
            (void)fprintf(stream, " %%%d", node->operands[operand]->id);
        print_attributes(node, stream);
        for (int way = 0; way < bl_body_count(node); way++) {
            (void)fputs(" {\n", stream);
            bl_graph_print(node->control->bodies[way], stream);
            (void)fputc('}', stream);
        }
        (void)fputc('\n', stream);
    }
    for (size_t index = 0; index < graph->outputs.count; index++)
        (void)fprintf(stream, "output %%%d\n", graph->outputs.items[index]->id);
    for (size_t index = 0; index < graph->write_backs.count; index++)
        (void)fprintf(stream, "write %%%d to %%%d\n", graph->write_backs.items[index].value->id,
                      graph->write_backs.items[index].input->id);
}
