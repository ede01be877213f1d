/* The three functions that an object exports. They vet the caller's tensors, and pick a trace. */
#include <string.h>

#include "codegen/llvm/sizes.h"
#include "codegen/export/exporter.h"

enum { NAME_BYTES = 320 };

typedef struct entries {
    bl_exporter *exporter;
    bl_module *module;
    size_t output_size_count;
    LLVMValueRef test_cpu, vet, vet_data, overlaps, prepare;
} entries;

/* Counts down from count - 1 to 0. */
typedef struct loop {
    LLVMValueRef index;
    LLVMBasicBlockRef head, after;
} loop;

static loop begin_loop(const bl_module *module, LLVMValueRef count) {
    LLVMBasicBlockRef before = LLVMGetInsertBlock(module->builder);
    loop result = {.head = bl_export_block(module)};
    LLVMBuildBr(module->builder, result.head);
    LLVMPositionBuilderAtEnd(module->builder, result.head);
    LLVMValueRef remaining = LLVMBuildPhi(module->builder, module->int64, "");
    LLVMAddIncoming(remaining, &count, &before, 1);
    result.after = bl_export_if(module, LLVMBuildIsNotNull(module->builder, remaining, ""));
    result.index = LLVMBuildSub(module->builder, remaining, bl_export_word(module, 1), "");
    return result;
}

static void end_loop(const bl_module *module, loop ending) {
    LLVMBasicBlockRef last = LLVMGetInsertBlock(module->builder);
    LLVMAddIncoming(LLVMGetFirstInstruction(ending.head), &ending.index, &last, 1);
    LLVMBuildBr(module->builder, ending.head);
    LLVMPositionBuilderAtEnd(module->builder, ending.after);
}

static LLVMValueRef word_at(const bl_module *module, LLVMValueRef words, LLVMValueRef index) {
    return LLVMBuildLoad2(module->builder, module->int64,
                          LLVMBuildGEP2(module->builder, module->int64, words, &index, 1, ""), "");
}

static void refuse_if(const bl_module *module, LLVMValueRef condition, bl_status status) {
    bl_export_return_if(module, condition, bl_export_status(module, status));
}

static void refuse_null(const bl_module *module, LLVMValueRef pointer) {
    refuse_if(module, LLVMBuildIsNull(module->builder, pointer, ""), BL_INVALID_ARGUMENT);
}

static void succeed(const bl_module *module) {
    LLVMBuildRet(module->builder, bl_export_status(module, BL_OK));
}

static LLVMValueRef narrow_field(const bl_module *module, LLVMValueRef tensor, size_t offset) {
    LLVMValueRef field = bl_export_load(module, module->int32, tensor, offset);
    LLVMSetAlignment(field, 1);
    return LLVMBuildZExt(module->builder, field, module->int64, "");
}

static int64_t dtype_word(bl_dtype dtype) {
    bl_data_type type = bl_dtype_to_public(dtype);
    uint32_t word;
    memcpy(&word, &type, sizeof word);
    return word;
}

/* (tensor, rank, dtype, count): tests for a row-major CPU tensor, and stores its number of elements. */
static LLVMValueRef emit_vet(bl_module *module) {
    LLVMBuilderRef builder = module->builder;
    LLVMValueRef function = bl_export_begin_function(module, "vet", "piip");
    LLVMValueRef tensor = bl_export_parameter(module, 0);
    LLVMValueRef count = bl_export_parameter(module, 3);
    LLVMValueRef one = bl_export_word(module, 1);
    LLVMValueRef is_scattered = bl_export_stack_words(module, 1);
    refuse_if(module,
              bl_export_compare(module, narrow_field(module, tensor, offsetof(bl_tensor, device)), LLVMIntUGT,
                                bl_export_word(module, BL_CPU)),
              BL_GUARD_FAILED);
    refuse_if(module,
              bl_export_compare(module, narrow_field(module, tensor, offsetof(bl_tensor, ndim)), LLVMIntNE,
                                bl_export_parameter(module, 1)),
              BL_GUARD_FAILED);
    refuse_if(module,
              bl_export_compare(module, narrow_field(module, tensor, offsetof(bl_tensor, dtype)), LLVMIntNE,
                                bl_export_parameter(module, 2)),
              BL_GUARD_FAILED);
    LLVMValueRef shape = bl_export_load(module, module->pointer, tensor, offsetof(bl_tensor, shape));
    LLVMValueRef strides = bl_export_load(module, module->pointer, tensor, offsetof(bl_tensor, strides));
    bl_export_store_word(module, count, 0, one);
    bl_export_store_word(module, is_scattered, 0, bl_export_word(module, 0));

    loop axes = begin_loop(module, bl_export_parameter(module, 1));
    refuse_null(module, shape);
    LLVMValueRef size = word_at(module, shape, axes.index);
    LLVMValueRef inner = bl_export_load_word(module, count, 0);
    refuse_if(module, bl_export_compare(module, size, LLVMIntSLT, bl_export_word(module, 0)),
              BL_INVALID_ARGUMENT);
    LLVMValueRef has_stride = LLVMBuildAnd(builder, LLVMBuildIsNotNull(builder, strides, ""),
                                           bl_export_compare(module, size, LLVMIntSGT, one), "");
    LLVMBasicBlockRef after = bl_export_if(module, has_stride);
    LLVMValueRef difference = LLVMBuildXor(builder, word_at(module, strides, axes.index), inner, "");
    bl_export_store_word(module, is_scattered, 0,
                         LLVMBuildOr(builder, bl_export_load_word(module, is_scattered, 0), difference, ""));
    bl_export_end_if(module, after);
    LLVMValueRef overflows = LLVMConstNull(module->int1);
    bl_export_store_word(module, count, 0, bl_emit_checked(module, LLVMMul, inner, size, &overflows));
    refuse_if(module, overflows, BL_OVERFLOW);
    end_loop(module, axes);

    refuse_if(module,
              LLVMBuildAnd(builder,
                           LLVMBuildIsNotNull(builder, bl_export_load_word(module, is_scattered, 0), ""),
                           LLVMBuildIsNotNull(builder, bl_export_load_word(module, count, 0), ""), ""),
              BL_GUARD_FAILED);
    succeed(module);
    return function;
}

/* (tensor, element bytes, span): turns the number of elements in the span into two addresses. */
static LLVMValueRef emit_vet_data(bl_module *module) {
    LLVMBuilderRef builder = module->builder;
    LLVMValueRef function = bl_export_begin_function(module, "vet_data", "pip");
    LLVMValueRef tensor = bl_export_parameter(module, 0);
    LLVMValueRef element_bytes = bl_export_parameter(module, 1);
    LLVMValueRef span = bl_export_parameter(module, 2);
    LLVMValueRef overflows = LLVMConstNull(module->int1);
    LLVMValueRef bytes =
        bl_emit_checked(module, LLVMMul, bl_export_load_word(module, span, 0), element_bytes, &overflows);
    refuse_if(module, overflows, BL_OVERFLOW);
    LLVMValueRef data = bl_export_load(module, module->int64, tensor, offsetof(bl_tensor, data));
    LLVMValueRef begin = LLVMBuildAdd(
        builder, data, bl_export_load(module, module->int64, tensor, offsetof(bl_tensor, byte_offset)), "");
    refuse_if(
        module,
        LLVMBuildAnd(builder, LLVMBuildIsNull(builder, data, ""), LLVMBuildIsNotNull(builder, bytes, ""), ""),
        BL_INVALID_ARGUMENT);
    refuse_if(module, LLVMBuildIsNotNull(builder, LLVMBuildURem(builder, begin, element_bytes, ""), ""),
              BL_INVALID_ARGUMENT);
    bl_export_store_word(module, span, 0, begin);
    bl_export_store_word(module, span, 1, LLVMBuildAdd(builder, begin, bytes, ""));
    succeed(module);
    return function;
}

/* (spans, port): refuses if another port shares memory with this one. */
static LLVMValueRef emit_overlaps(bl_module *module, size_t port_count) {
    LLVMBuilderRef builder = module->builder;
    LLVMValueRef function = bl_export_begin_function(module, "refuse_overlap", "pi");
    loop others = begin_loop(module, bl_export_word(module, (int64_t)port_count));
    LLVMValueRef ports[] = {bl_export_parameter(module, 1), others.index};
    LLVMValueRef ends[2][2];
    for (int side = 0; side < 2; side++)
        for (int end = 0; end < 2; end++)
            ends[side][end] = word_at(
                module,
                bl_export_field(module, bl_export_parameter(module, 0), (size_t)end * sizeof(int64_t)),
                LLVMBuildAdd(builder, ports[side], ports[side], ""));
    /* Each begins before each ends, its own end included, since an empty span overlaps nothing. */
    LLVMValueRef overlap = bl_export_compare(module, ports[0], LLVMIntNE, ports[1]);
    for (int pair = 0; pair < 4; pair++)
        overlap =
            LLVMBuildAnd(builder, overlap,
                         bl_export_compare(module, ends[pair / 2][0], LLVMIntULT, ends[pair % 2][1]), "");
    refuse_if(module, overlap, BL_INVALID_ARGUMENT);
    end_loop(module, others);
    succeed(module);
    return function;
}

/* The inputs are the function's first parameter, and the outputs its second. */
static LLVMValueRef tensor_of(const entries *state, size_t port) {
    size_t input_count = (size_t)state->exporter->input_count;
    bool is_output = port >= input_count;
    return bl_export_field(state->module, bl_export_parameter(state->module, is_output),
                           (is_output ? port - input_count : port) * sizeof(bl_tensor));
}

static LLVMValueRef span_of(const bl_module *module, LLVMValueRef spans, size_t port) {
    return bl_export_field(module, spans, 2 * port * sizeof(int64_t));
}

static LLVMValueRef call_vet(const entries *state, size_t port, LLVMValueRef spans) {
    const bl_module *module = state->module;
    const bl_export_port *expected = &state->exporter->ports.items[port];
    LLVMValueRef arguments[] = {tensor_of(state, port), bl_export_word(module, expected->rank),
                                bl_export_word(module, dtype_word(expected->dtype)),
                                span_of(module, spans, port)};
    return bl_export_call(module, state->vet, arguments);
}

/* What `prepare` works out. */
typedef struct frame {
    LLVMValueRef symbols, spans, sizes, run;
} frame;

/* (inputs, symbols, spans, sizes, run) */
static LLVMValueRef emit_prepare(const entries *state) {
    bl_module *module = state->module;
    const bl_exporter *exporter = state->exporter;
    LLVMValueRef function = bl_export_begin_function(module, "prepare", "ppppp");
    LLVMValueRef inputs = bl_export_parameter(module, 0);
    LLVMValueRef symbols = bl_export_parameter(module, 1);
    bl_export_try(module, bl_export_call(module, state->test_cpu, NULL));
    if (exporter->input_count > 0)
        refuse_null(module, inputs);
    for (size_t port = 0; port < (size_t)exporter->input_count; port++)
        bl_export_try(module, call_vet(state, port, bl_export_parameter(module, 2)));
    for (size_t index = 0; index < exporter->variants.count; index++) {
        const bl_export_variant *variant = &exporter->variants.items[index];
        LLVMValueRef status = bl_export_call(module, variant->bind, (LLVMValueRef[]){inputs, symbols});
        LLVMBasicBlockRef after = bl_export_if(module, LLVMBuildIsNull(module->builder, status, ""));
        bl_export_store_word(module, bl_export_parameter(module, 4), 0, variant->run);
        LLVMBuildRet(module->builder,
                     bl_export_call(module, variant->measure,
                                    (LLVMValueRef[]){symbols, bl_export_parameter(module, 3)}));
        bl_export_end_if(module, after);
    }
    LLVMBuildRet(module->builder, bl_export_status(module, BL_GUARD_FAILED));
    return function;
}

static frame begin_entry(const entries *state, const char *suffix, const char *parameters) {
    bl_module *module = state->module;
    const bl_exporter *exporter = state->exporter;
    char name[NAME_BYTES];
    (void)snprintf(name, sizeof name, "%s_%s", exporter->name, suffix);
    LLVMSetLinkage(bl_export_begin_function(module, name, parameters), LLVMExternalLinkage);
    frame made;
    made.symbols = bl_export_stack_words(module, (size_t)exporter->most_symbols);
    made.spans = bl_export_stack_words(module, 2 * exporter->ports.count);
    made.sizes = bl_export_stack_words(module, state->output_size_count);
    made.run = bl_export_stack_words(module, 1);
    LLVMValueRef arguments[] = {bl_export_parameter(module, 0), made.symbols, made.spans, made.sizes,
                                made.run};
    bl_export_try(module, bl_export_call(module, state->prepare, arguments));
    if (parameters[1] != '\0' && exporter->ports.count > (size_t)exporter->input_count)
        refuse_null(module, bl_export_parameter(module, 1));
    return made;
}

static LLVMValueRef shape_of(const entries *state, size_t port) {
    return bl_export_load(state->module, state->module->pointer, tensor_of(state, port),
                          offsetof(bl_tensor, shape));
}

static void emit_shapes(const entries *state) {
    const bl_module *module = state->module;
    const bl_exporter *exporter = state->exporter;
    frame prepared = begin_entry(state, "shapes", "pp");
    for (size_t port = (size_t)exporter->input_count; port < exporter->ports.count; port++)
        if (exporter->ports.items[port].rank > 0)
            refuse_null(module, shape_of(state, port));
    size_t next_size = 0;
    for (size_t port = (size_t)exporter->input_count; port < exporter->ports.count; port++) {
        const bl_export_port *output = &exporter->ports.items[port];
        LLVMValueRef tensor = tensor_of(state, port);
        for (size_t axis = 0; axis < (size_t)output->rank; axis++)
            bl_export_store_word(module, shape_of(state, port), axis,
                                 bl_export_load_word(module, prepared.sizes, next_size++));
        bl_export_store(module, tensor, offsetof(bl_tensor, device), bl_export_word(module, BL_CPU));
        bl_export_store(module, tensor, offsetof(bl_tensor, ndim),
                        LLVMConstInt(module->int32, (uint64_t)output->rank, false));
        bl_export_store(module, tensor, offsetof(bl_tensor, dtype),
                        LLVMConstInt(module->int32, (uint64_t)dtype_word(output->dtype), false));
        bl_export_store(module, tensor, offsetof(bl_tensor, strides), bl_export_word(module, 0));
        bl_export_store(module, tensor, offsetof(bl_tensor, byte_offset), bl_export_word(module, 0));
    }
    succeed(module);
}

static void emit_run(const entries *state) {
    const bl_module *module = state->module;
    const bl_exporter *exporter = state->exporter;
    frame prepared = begin_entry(state, "run", "ppp");
    size_t next_size = 0;
    for (size_t port = (size_t)exporter->input_count; port < exporter->ports.count; port++) {
        refuse_if(module, LLVMBuildIsNotNull(module->builder, call_vet(state, port, prepared.spans), ""),
                  BL_INVALID_ARGUMENT);
        for (size_t axis = 0; axis < (size_t)exporter->ports.items[port].rank; axis++)
            refuse_if(module,
                      bl_export_compare(module, bl_export_load_word(module, shape_of(state, port), axis),
                                        LLVMIntNE, bl_export_load_word(module, prepared.sizes, next_size++)),
                      BL_INVALID_ARGUMENT);
    }
    for (size_t port = 0; port < exporter->ports.count; port++) {
        LLVMValueRef element_bytes =
            bl_export_word(module, bl_dtype_table[exporter->ports.items[port].dtype].bytes);
        LLVMValueRef arguments[] = {tensor_of(state, port), element_bytes,
                                    span_of(module, prepared.spans, port)};
        bl_export_try(module, bl_export_call(module, state->vet_data, arguments));
    }
    for (size_t port = 0; port < exporter->ports.count; port++)
        if (exporter->ports.items[port].is_written)
            bl_export_try(module, bl_export_call(module, state->overlaps,
                                                 (LLVMValueRef[]){prepared.spans,
                                                                  bl_export_word(module, (int64_t)port)}));
    LLVMValueRef arguments[] = {prepared.symbols, prepared.spans, bl_export_parameter(module, 2)};
    LLVMValueRef run = bl_export_load(module, module->pointer, prepared.run, 0);
    LLVMBuildRet(
        module->builder,
        LLVMBuildCall2(module->builder, bl_export_type(module, module->int32, "ppp"), run, arguments, 3, ""));
}

void bl_export_emit_entries(bl_exporter *exporter) {
    bl_module *module = &exporter->module;
    entries state = {.exporter = exporter, .module = module};
    for (size_t port = (size_t)exporter->input_count; port < exporter->ports.count; port++)
        state.output_size_count += (size_t)exporter->ports.items[port].rank;
    state.test_cpu = bl_export_emit_cpu_test(module);
    state.vet = emit_vet(module);
    state.vet_data = emit_vet_data(module);
    state.overlaps = emit_overlaps(module, exporter->ports.count);
    state.prepare = emit_prepare(&state);
    begin_entry(&state, "check", "p");
    succeed(module);
    emit_shapes(&state);
    emit_run(&state);
}
