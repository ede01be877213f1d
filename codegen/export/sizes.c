/* A trace's symbols, which an object takes from the sizes of its inputs. */
#include "codegen/llvm/sizes.h"

#include "codegen/export/image.h"

enum { NAME_BYTES = 128 };

typedef struct source {
    int place; /* Among the sizes of all the inputs. -1 if no size is this symbol. */
    int port, axis;
} source;

static source source_of(const bl_exporter *exporter, const bl_kept_trace *trace, const bl_size *symbol) {
    int place = 0;
    for (size_t port = 0; port < exporter->input_count; port++) {
        const bl_shape *shape = &trace->inputs[port].shape;
        for (int axis = 0; axis < shape->rank; axis++, place++)
            if (shape->sizes[axis] == symbol ||
                bl_size_simplify(trace->graph->shapes, shape->sizes[axis]) == symbol)
                return (source){place, (int)port, axis};
    }
    return (source){-1, -1, -1};
}

void bl_export_fix_loose_symbols(const bl_exporter *exporter, const bl_kept_trace *trace) {
    bl_shapes *shapes = trace->graph->shapes;
    for (int number = 0; number < bl_shapes_symbol_count(shapes); number++) {
        const bl_size *symbol = bl_shapes_symbol(shapes, number);
        if (bl_size_simplify(shapes, symbol) == symbol && source_of(exporter, trace, symbol).place < 0)
            bl_shapes_specialize(shapes, symbol);
    }
}

const char **bl_export_name_symbols(bl_exporter *exporter, const bl_kept_trace *trace) {
    bl_shapes *shapes = trace->graph->shapes;
    const char **names =
        (const char **)bl_export_allocate(exporter, (size_t)bl_shapes_symbol_count(shapes) * sizeof *names);
    for (int number = 0; names != NULL && number < bl_shapes_symbol_count(shapes); number++) {
        source from = source_of(exporter, trace, bl_shapes_symbol(shapes, number));
        char *name = from.place >= 0 ? bl_export_allocate(exporter, NAME_BYTES) : NULL;
        if (name != NULL)
            (void)snprintf(name, NAME_BYTES, "%s.shape[%d]", exporter->ports.items[from.port].name,
                           from.axis);
        names[number] = name;
    }
    return names;
}

/* That of bl_size_function. */
#define SIZE_PARAMETERS(X)                                                                                   \
    X(INPUT_SIZES, POINTER)                                                                                  \
    X(VALUES, POINTER)
BL_DECLARE_PROTOTYPE(size_prototype, SIZE_PARAMETERS);

/* Those that are sizes come first, since the others are expressions in them. */
static LLVMValueRef bind_symbols(bl_exporter *exporter, const bl_kept_trace *trace, LLVMValueRef *failed) {
    bl_emitter *emitter = &exporter->emitter;
    bl_shapes *shapes = trace->graph->shapes;
    LLVMValueRef symbols = bl_stack_words(emitter, (size_t)bl_shapes_symbol_count(shapes));
    for (int is_derived = 0; is_derived <= 1; is_derived++) {
        for (int number = 0; number < bl_shapes_symbol_count(shapes); number++) {
            const bl_size *symbol = bl_shapes_symbol(shapes, number);
            int place = source_of(exporter, trace, symbol).place;
            if ((place < 0) != is_derived)
                continue;
            LLVMValueRef value =
                is_derived ? bl_emit_size(emitter, bl_size_simplify(shapes, symbol), symbols, failed)
                           : bl_load_nth_word(emitter, bl_parameter(emitter, INPUT_SIZES), (size_t)place);
            bl_store_nth_word(emitter, symbols, (size_t)number, value);
        }
    }
    return symbols;
}

LLVMValueRef bl_export_emit_sizes(bl_exporter *exporter, const bl_kept_trace *trace,
                                  const bl_size *const *sizes, size_t count) {
    bl_emitter *emitter = &exporter->emitter;
    LLVMValueRef function = bl_export_begin_function(emitter, "sizes", &size_prototype);
    LLVMValueRef values = bl_parameter(emitter, VALUES), failed = LLVMConstNull(emitter->module->int1);
    size_t bytes = count * sizeof(int64_t);
    int64_t *constants = bl_export_allocate(exporter, bytes);
    for (size_t index = 0; constants != NULL && index < count; index++)
        constants[index] = sizes[index]->value;
    LLVMBuildMemCpy(emitter->builder, values, sizeof(int64_t), bl_copy_bytes(exporter, constants, bytes),
                    sizeof(int64_t), bl_int(emitter, (int64_t)bytes));
    LLVMValueRef symbols = bind_symbols(exporter, trace, &failed);
    for (size_t index = 0; index < count; index++)
        if (!bl_size_is_constant(sizes[index]))
            bl_store_nth_word(emitter, values, index, bl_emit_size(emitter, sizes[index], symbols, &failed));
    bl_emitter_finish(emitter, failed);
    return function;
}

static bool evaluate_symbols(const bl_exporter *exporter, const bl_kept_trace *trace, const int64_t *sizes) {
    bl_shapes *shapes = trace->graph->shapes;
    for (int is_derived = 0; is_derived <= 1; is_derived++) {
        for (int number = 0; number < bl_shapes_symbol_count(shapes); number++) {
            const bl_size *symbol = bl_shapes_symbol(shapes, number);
            int place = source_of(exporter, trace, symbol).place;
            if (!is_derived && place >= 0)
                trace->symbols[number] = sizes[place];
            else if (is_derived && place < 0 &&
                     !bl_size_evaluate(bl_size_simplify(shapes, symbol), trace->symbols,
                                       &trace->symbols[number]))
                return false;
        }
    }
    return true;
}

static bool trace_takes(const bl_exporter *exporter, const bl_kept_trace *trace, const int64_t *sizes) {
    bool takes = evaluate_symbols(exporter, trace, sizes);
    int64_t left, right;
    for (size_t port = 0; takes && port < exporter->input_count; port++) {
        const bl_shape *shape = &trace->inputs[port].shape;
        for (int axis = 0; takes && axis < shape->rank; axis++)
            takes = bl_size_evaluate(shape->sizes[axis], trace->symbols, &left) && left == *sizes++;
    }
    for (size_t index = 0; takes && index < trace->guard_count; index++) {
        const bl_shape_guard *guard = &trace->guards[index];
        takes = bl_size_evaluate(guard->left, trace->symbols, &left) &&
                bl_size_evaluate(guard->right, trace->symbols, &right) &&
                bl_relation_holds(left, guard->relation, right);
    }
    return takes;
}

bool bl_exporter_takes(const bl_exporter *exporter, const int64_t *sizes, size_t count) {
    for (size_t port = 0; port < exporter->input_count; port++)
        count -= (size_t)exporter->ports.items[port].rank;
    for (size_t index = 0; count == 0 && index < exporter->traces.count; index++)
        if (trace_takes(exporter, exporter->traces.items[index], sizes))
            return true;
    return false;
}
