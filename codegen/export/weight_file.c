/* Writing the file of runtime/standalone/weight_file.h. */
#include "codegen/export/exporter.h"
#include "ir/graph/control.h"
#include "version.h"

/* FNV-1a. It is part of the format, so it cannot be the hash of our tables, which may change. */
#define FIRST_HASH UINT64_C(0xcbf29ce484222325)

static uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t count) {
    for (size_t index = 0; index < count; index++)
        hash = (hash ^ ((const unsigned char *)bytes)[index]) * UINT64_C(0x100000001b3);
    return hash;
}

static uint64_t hash_text(uint64_t hash, const char *text) {
    return hash_bytes(hash, text, strlen(text) + 1);
}

uint64_t bl_hash_tensor_form(const bl_export_tensor *tensor, bl_dtype dtype) {
    bl_data_type type = bl_dtype_to_public(dtype);
    uint64_t hash = hash_bytes(FIRST_HASH, &type, sizeof type);
    int64_t count = 1;
    for (int axis = tensor->shape->rank - 1; axis >= 0; axis--) {
        int64_t size = tensor->shape->sizes[axis]->hint;
        int64_t pair[] = {size, tensor->strides != NULL && size > 1 ? tensor->strides[axis]->hint : count};
        hash = hash_bytes(hash, pair, sizeof pair);
        count *= size;
    }
    return hash;
}

/* It leaves out sizes, views and integers, so that objects for other shapes of the inputs agree. */
static uint64_t hash_graph(uint64_t hash, const bl_graph *graph) {
    for (size_t index = 0; index < graph->nodes.count; index++) {
        const bl_node *node = graph->nodes.items[index];
        for (int body = 0; body < bl_body_count(node); body++)
            hash = hash_graph(hash, node->control->bodies[body]);
        if (bl_op_is_control(node->op) || !bl_dtype_is_float(node->dtype) || bl_op_has_access(node->op))
            continue;
        hash = hash_text(hash, bl_op_table[node->op].text);
        if (node->op == BL_OP_CONSTANT)
            hash = hash_bytes(hash, &node->constant, sizeof node->constant);
        else if (node->op == BL_OP_DATA)
            hash = hash_bytes(hash, node->data, (size_t)bl_node_hinted_bytes(node));
        else if (node->op == BL_OP_CONVOLUTION)
            hash = hash_bytes(hash, &node->window, sizeof node->window);
        else if (node->op == BL_OP_ATTENTION)
            hash = hash_bytes(hash, &node->attention_flags, sizeof node->attention_flags);
        else if (node->op == BL_OP_REDUCE || node->op == BL_OP_SCAN)
            hash = hash_text(hash, bl_op_table[node->combiner].text);
    }
    return hash;
}

uint64_t bl_hash_arithmetic(const bl_graph *graph) {
    return hash_graph(FIRST_HASH, graph);
}

bool bl_export_lay_out_file(bl_exporter *exporter, uintptr_t *offsets, bl_file_pieces *pieces) {
    bl_weight_file_header *header = &exporter->file_header;
    *header = (bl_weight_file_header){.magic = BL_WEIGHT_FILE_MAGIC,
                                      .format = BL_WEIGHT_FILE_FORMAT,
                                      .bytes = sizeof *header,
                                      .layout = FIRST_HASH,
                                      .arithmetic = header->arithmetic,
                                      .release = hash_text(FIRST_HASH, BL_VERSION)};
    if (!BL_APPEND(*pieces, (bl_file_piece){header, sizeof *header}))
        return false;
    for (size_t place = 0; place < exporter->stored.count; place++) {
        const bl_export_weight *weight = &exporter->weights.items[exporter->stored.items[place]];
        size_t padding = -header->bytes % BL_WEIGHT_FILE_ALIGNMENT;
        if (!BL_APPEND(*pieces, (bl_file_piece){NULL, padding}) ||
            !BL_APPEND(*pieces, (bl_file_piece){weight->data, weight->bytes}))
            return false;
        offsets[place] = header->bytes + padding;
        header->bytes = offsets[place] + weight->bytes;
        header->layout = hash_bytes(header->layout, &weight->form, sizeof weight->form);
    }
    return true;
}
