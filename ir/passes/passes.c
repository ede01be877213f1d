#include "ir/passes/passes.h"

static bl_status (*const passes[])(bl_graph *graph, bl_error *error) = {
    bl_remove_dead_nodes,          bl_prune_bodies,          bl_refold,
    bl_drop_repeated_requirements, bl_recognize_attention,   bl_group_query_heads,
    bl_fuse_dequantization,        bl_gather_quantized_rows, bl_cancel_unsigned_offset,
};

bl_status bl_graph_optimize(bl_graph *graph, bl_error *error) {
    if (graph->error.status != BL_OK)
        return bl_fail(error, graph->error.status, "%s", graph->error.message);
    for (size_t index = 0; index < BL_COUNT_OF(passes); index++)
        BL_TRY(passes[index](graph, error));
    return BL_OK;
}
