/* One trace's symbols: their values, their guards, and the sizes that they give the outputs. */
#include "codegen/export/exporter.h"
#include "codegen/llvm/sizes.h"

typedef struct source {
    int input, axis; /* -1 if no size is this symbol. */
} source;

static source source_of(const bl_export_trace *trace, const bl_size *symbol) {
    for (int input = 0; input < trace->input_count; input++) {
        const bl_shape *shape = &trace->inputs[input].shape;
        for (int axis = 0; axis < shape->rank; axis++)
            if (shape->sizes[axis] == symbol ||
                bl_size_simplify(trace->graph->shapes, shape->sizes[axis]) == symbol)
                return (source){input, axis};
    }
    return (source){-1, -1};
}

void bl_export_fix_loose_symbols(const bl_export_trace *trace) {
    bl_shapes *shapes = trace->graph->shapes;
    for (int number = 0; number < bl_shapes_symbol_count(shapes); number++) {
        const bl_size *symbol = bl_shapes_symbol(shapes, number);
        if (bl_size_simplify(shapes, symbol) == symbol && source_of(trace, symbol).input < 0)
            bl_shapes_specialize(shapes, symbol);
    }
}

static LLVMValueRef load_size(bl_emitter *emitter, source from) {
    size_t offset = (size_t)from.input * sizeof(bl_tensor) + offsetof(bl_tensor, shape);
    LLVMValueRef shape =
        bl_load_field(emitter, emitter->module->pointer, bl_parameter(emitter, BL_BIND_INPUTS), offset);
    return bl_load_nth_word(emitter, shape, (size_t)from.axis);
}

/* Those that are sizes come first, since the others are expressions in them. */
static void bind_symbols(bl_emitter *emitter, const bl_export_trace *trace, LLVMValueRef *failed) {
    bl_shapes *shapes = trace->graph->shapes;
    LLVMValueRef symbols = bl_parameter(emitter, BL_BIND_SYMBOLS);
    for (int is_derived = 0; is_derived <= 1; is_derived++) {
        for (int number = 0; number < bl_shapes_symbol_count(shapes); number++) {
            const bl_size *symbol = bl_shapes_symbol(shapes, number);
            source from = source_of(trace, symbol);
            if ((from.input < 0) != is_derived)
                continue;
            LLVMValueRef value =
                is_derived ? bl_emit_size(emitter, bl_size_simplify(shapes, symbol), symbols, failed)
                           : load_size(emitter, from);
            bl_store_nth_word(emitter, symbols, (size_t)number, value);
        }
    }
}

bl_status bl_export_emit_bind(bl_exporter *exporter, const bl_export_trace *trace, LLVMValueRef *function,
                              bl_error *error) {
    static const LLVMIntPredicate violations[] = {[BL_EQUAL] = LLVMIntNE,
                                                  [BL_NOT_EQUAL] = LLVMIntEQ,
                                                  [BL_LESS] = LLVMIntSGE,
                                                  [BL_LESS_EQUAL] = LLVMIntSGT};
    bl_emitter *emitter = &exporter->emitter;
    const bl_shape_guard *guards;
    size_t guard_count;
    BL_TRY(bl_shapes_guards(trace->graph->shapes, &guards, &guard_count, error));
    *function = bl_export_begin_function(emitter, "bind", &bl_bind_prototype);
    LLVMValueRef symbols = bl_parameter(emitter, BL_BIND_SYMBOLS);
    LLVMValueRef failed = LLVMConstNull(emitter->module->int1);
    bind_symbols(emitter, trace, &failed);
    for (int input = 0; input < trace->input_count; input++) {
        const bl_shape *shape = &trace->inputs[input].shape;
        for (int axis = 0; axis < shape->rank; axis++) {
            LLVMValueRef expected = bl_emit_size(emitter, shape->sizes[axis], symbols, &failed);
            LLVMValueRef differs =
                bl_compare(emitter, load_size(emitter, (source){input, axis}), LLVMIntNE, expected);
            failed = LLVMBuildOr(emitter->builder, differs, failed, "");
        }
    }
    for (size_t index = 0; index < guard_count; index++) {
        LLVMValueRef left = bl_emit_size(emitter, guards[index].left, symbols, &failed);
        LLVMValueRef right = bl_emit_size(emitter, guards[index].right, symbols, &failed);
        LLVMValueRef is_violated = bl_compare(emitter, left, violations[guards[index].relation], right);
        failed = LLVMBuildOr(emitter->builder, is_violated, failed, "");
    }
    bl_return_if(emitter, failed, bl_int32(emitter, BL_GUARD_FAILED));
    LLVMBuildRet(emitter->builder, bl_int32(emitter, BL_OK));
    return BL_OK;
}

LLVMValueRef bl_export_emit_measure(bl_exporter *exporter, const bl_graph *graph) {
    bl_emitter *emitter = &exporter->emitter;
    LLVMValueRef function = bl_export_begin_function(emitter, "measure", &bl_measure_prototype);
    LLVMValueRef failed = LLVMConstNull(emitter->module->int1);
    size_t count = 0;
    for (size_t index = 0; index < graph->outputs.count; index++) {
        const bl_shape *shape = &graph->outputs.items[index]->shape;
        for (int axis = 0; axis < shape->rank; axis++) {
            LLVMValueRef size =
                bl_emit_size(emitter, shape->sizes[axis], bl_parameter(emitter, BL_MEASURE_SYMBOLS), &failed);
            bl_store_nth_word(emitter, bl_parameter(emitter, BL_MEASURE_SIZES), count++, size);
        }
    }
    bl_return_if(emitter, failed, bl_int32(emitter, BL_OVERFLOW));
    LLVMBuildRet(emitter->builder, bl_int32(emitter, BL_OK));
    return function;
}
