/* The three functions that an object exports. They validate the caller's tensors, and pick a trace. */
#include <string.h>

#include "codegen/export/exporter.h"
#include "codegen/llvm/instruction_set.h"
#include "codegen/llvm/sizes.h"

enum { NAME_BYTES = 320 };

typedef struct entries {
    bl_exporter *exporter;
    bl_emitter *emitter;
    size_t output_size_count;
    LLVMValueRef test_cpu, validate, validate_data, overlaps, prepare;
} entries;

static void refuse_if(bl_emitter *emitter, LLVMValueRef condition, bl_status status) {
    bl_return_if(emitter, condition, bl_int32(emitter, status));
}

static void refuse_null(bl_emitter *emitter, LLVMValueRef pointer) {
    refuse_if(emitter, LLVMBuildIsNull(emitter->builder, pointer, ""), BL_INVALID_ARGUMENT);
}

static void return_failure(bl_emitter *emitter, LLVMValueRef status) {
    bl_return_if(emitter, LLVMBuildIsNotNull(emitter->builder, status, ""), status);
}

static void succeed(bl_emitter *emitter) {
    LLVMBuildRet(emitter->builder, bl_int32(emitter, BL_OK));
}

static LLVMValueRef narrow_field(bl_emitter *emitter, LLVMValueRef tensor, size_t offset) {
    LLVMValueRef field = bl_load_field(emitter, emitter->module->int32, tensor, offset);
    LLVMSetAlignment(field, 1);
    return LLVMBuildZExt(emitter->builder, field, emitter->module->int64, "");
}

static LLVMValueRef emit_cpu_test(bl_emitter *emitter) {
    LLVMValueRef function = bl_export_begin_function(emitter, "test_cpu", &(bl_prototype){{BL_NO_PARAMETER}});
    if (emitter->module->target->instructions->emit_cpu_test != NULL)
        emitter->module->target->instructions->emit_cpu_test(emitter);
    succeed(emitter);
    return function;
}

static int64_t dtype_word(bl_dtype dtype) {
    bl_data_type type = bl_dtype_to_public(dtype);
    uint32_t word;
    memcpy(&word, &type, sizeof word);
    return word;
}

/* Tests for a row-major CPU tensor, and stores its number of elements. */
#define VALIDATE_PARAMETERS(X)                                                                               \
    X(VALIDATE_TENSOR, POINTER)                                                                              \
    X(VALIDATE_RANK, INTEGER)                                                                                \
    X(VALIDATE_DTYPE, INTEGER)                                                                               \
    X(VALIDATE_COUNT, POINTER)
BL_DECLARE_PROTOTYPE(validate_prototype, VALIDATE_PARAMETERS);

static LLVMValueRef emit_validate(bl_emitter *emitter) {
    LLVMBuilderRef builder = emitter->builder;
    LLVMValueRef function = bl_export_begin_function(emitter, "validate", &validate_prototype);
    LLVMValueRef tensor = bl_parameter(emitter, VALIDATE_TENSOR);
    LLVMValueRef count = bl_parameter(emitter, VALIDATE_COUNT);
    LLVMValueRef one = bl_int(emitter, 1);
    LLVMValueRef is_scattered = bl_stack_words(emitter, 1);
    refuse_if(emitter,
              bl_compare(emitter, narrow_field(emitter, tensor, offsetof(bl_tensor, device)), LLVMIntUGT,
                         bl_int(emitter, BL_CPU)),
              BL_GUARD_FAILED);
    refuse_if(emitter,
              bl_compare(emitter, narrow_field(emitter, tensor, offsetof(bl_tensor, ndim)), LLVMIntNE,
                         bl_parameter(emitter, VALIDATE_RANK)),
              BL_GUARD_FAILED);
    refuse_if(emitter,
              bl_compare(emitter, narrow_field(emitter, tensor, offsetof(bl_tensor, dtype)), LLVMIntNE,
                         bl_parameter(emitter, VALIDATE_DTYPE)),
              BL_GUARD_FAILED);
    LLVMValueRef shape = bl_load_field(emitter, emitter->module->pointer, tensor, offsetof(bl_tensor, shape));
    LLVMValueRef strides =
        bl_load_field(emitter, emitter->module->pointer, tensor, offsetof(bl_tensor, strides));
    bl_store_nth_word(emitter, count, 0, one);
    bl_store_nth_word(emitter, is_scattered, 0, bl_int(emitter, 0));

    bl_loop axes = bl_loop_begin(emitter, bl_int(emitter, 0), bl_parameter(emitter, VALIDATE_RANK));
    /* From the innermost out. */
    LLVMValueRef axis = bl_int_subtract(emitter, bl_int_subtract(emitter, axes.end, one), axes.index);
    refuse_null(emitter, shape);
    LLVMValueRef size = bl_load_word(emitter, shape, axis);
    LLVMValueRef inner = bl_load_nth_word(emitter, count, 0);
    refuse_if(emitter, bl_compare(emitter, size, LLVMIntSLT, bl_int(emitter, 0)), BL_INVALID_ARGUMENT);
    LLVMValueRef has_stride = LLVMBuildAnd(builder, LLVMBuildIsNotNull(builder, strides, ""),
                                           bl_compare(emitter, size, LLVMIntSGT, one), "");
    LLVMBasicBlockRef after = bl_if(emitter, has_stride);
    LLVMValueRef difference = LLVMBuildXor(builder, bl_load_word(emitter, strides, axis), inner, "");
    bl_store_nth_word(emitter, is_scattered, 0,
                      LLVMBuildOr(builder, bl_load_nth_word(emitter, is_scattered, 0), difference, ""));
    bl_end_if(emitter, after);
    LLVMValueRef overflows = LLVMConstNull(emitter->module->int1);
    bl_store_nth_word(emitter, count, 0, bl_emit_checked(emitter, LLVMMul, inner, size, &overflows));
    refuse_if(emitter, overflows, BL_OVERFLOW);
    bl_loop_end(emitter, &axes, one);

    refuse_if(emitter,
              LLVMBuildAnd(builder,
                           LLVMBuildIsNotNull(builder, bl_load_nth_word(emitter, is_scattered, 0), ""),
                           LLVMBuildIsNotNull(builder, bl_load_nth_word(emitter, count, 0), ""), ""),
              BL_GUARD_FAILED);
    succeed(emitter);
    return function;
}

/* Tests the data pointer, and replaces the number of elements in the span by two addresses. */
#define DATA_PARAMETERS(X)                                                                                   \
    X(DATA_TENSOR, POINTER)                                                                                  \
    X(DATA_ELEMENT_BYTES, INTEGER)                                                                           \
    X(DATA_SPAN, POINTER)
BL_DECLARE_PROTOTYPE(validate_data_prototype, DATA_PARAMETERS);

static LLVMValueRef emit_validate_data(bl_emitter *emitter) {
    LLVMBuilderRef builder = emitter->builder;
    LLVMValueRef function = bl_export_begin_function(emitter, "validate_data", &validate_data_prototype);
    LLVMValueRef tensor = bl_parameter(emitter, DATA_TENSOR);
    LLVMValueRef element_bytes = bl_parameter(emitter, DATA_ELEMENT_BYTES);
    LLVMValueRef span = bl_parameter(emitter, DATA_SPAN);
    LLVMValueRef overflows = LLVMConstNull(emitter->module->int1);
    LLVMValueRef bytes =
        bl_emit_checked(emitter, LLVMMul, bl_load_nth_word(emitter, span, 0), element_bytes, &overflows);
    refuse_if(emitter, overflows, BL_OVERFLOW);
    LLVMValueRef data = bl_load_field(emitter, emitter->module->int64, tensor, offsetof(bl_tensor, data));
    LLVMValueRef begin = LLVMBuildAdd(
        builder, data,
        bl_load_field(emitter, emitter->module->int64, tensor, offsetof(bl_tensor, byte_offset)), "");
    refuse_if(
        emitter,
        LLVMBuildAnd(builder, LLVMBuildIsNull(builder, data, ""), LLVMBuildIsNotNull(builder, bytes, ""), ""),
        BL_INVALID_ARGUMENT);
    refuse_if(emitter, LLVMBuildIsNotNull(builder, LLVMBuildURem(builder, begin, element_bytes, ""), ""),
              BL_INVALID_ARGUMENT);
    bl_store_nth_word(emitter, span, 0, begin);
    bl_store_nth_word(emitter, span, 1, LLVMBuildAdd(builder, begin, bytes, ""));
    succeed(emitter);
    return function;
}

/* Fails if another tensor shares memory with this one. */
#define OVERLAP_PARAMETERS(X)                                                                                \
    X(OVERLAP_SPANS, POINTER)                                                                                \
    X(OVERLAP_PORT, INTEGER)
BL_DECLARE_PROTOTYPE(overlap_prototype, OVERLAP_PARAMETERS);

static LLVMValueRef emit_overlaps(bl_emitter *emitter, size_t port_count) {
    LLVMBuilderRef builder = emitter->builder;
    LLVMValueRef function = bl_export_begin_function(emitter, "refuse_overlap", &overlap_prototype);
    bl_loop others = bl_loop_begin(emitter, bl_int(emitter, 0), bl_int(emitter, (int64_t)port_count));
    LLVMValueRef ports[] = {bl_parameter(emitter, OVERLAP_PORT), others.index};
    LLVMValueRef ends[2][2];
    for (int side = 0; side < 2; side++)
        for (int end = 0; end < 2; end++)
            ends[side][end] = bl_load_word(emitter,
                                           bl_field_address(emitter, bl_parameter(emitter, OVERLAP_SPANS),
                                                            (size_t)end * sizeof(int64_t)),
                                           LLVMBuildAdd(builder, ports[side], ports[side], ""));
    /* Each begins before each ends, its own end included, since an empty span overlaps nothing. */
    LLVMValueRef overlap = bl_compare(emitter, ports[0], LLVMIntNE, ports[1]);
    for (int pair = 0; pair < 4; pair++)
        overlap = LLVMBuildAnd(builder, overlap,
                               bl_compare(emitter, ends[pair / 2][0], LLVMIntULT, ends[pair % 2][1]), "");
    refuse_if(emitter, overlap, BL_INVALID_ARGUMENT);
    bl_loop_end(emitter, &others, bl_int(emitter, 1));
    succeed(emitter);
    return function;
}

/* Of NAME_run. NAME_shapes has the first two, and NAME_check the first. */
#define ENTRY_PARAMETERS(X)                                                                                  \
    X(ENTRY_INPUTS, POINTER)                                                                                 \
    X(ENTRY_OUTPUTS, POINTER)                                                                                \
    X(ENTRY_HOST, POINTER)
BL_DECLARE_PROTOTYPE(run_prototype, ENTRY_PARAMETERS);
static const bl_prototype shapes_prototype = {
    {[ENTRY_INPUTS] = BL_POINTER_PARAMETER, [ENTRY_OUTPUTS] = BL_POINTER_PARAMETER}};
static const bl_prototype check_prototype = {{[ENTRY_INPUTS] = BL_POINTER_PARAMETER}};

/* For the entries, and for `prepare`, which has the inputs in the same place. */
static LLVMValueRef tensor_of(const entries *state, size_t port) {
    size_t input_count = (size_t)state->exporter->input_count;
    bool is_output = port >= input_count;
    return bl_field_address(state->emitter,
                            bl_parameter(state->emitter, is_output ? ENTRY_OUTPUTS : ENTRY_INPUTS),
                            (is_output ? port - input_count : port) * sizeof(bl_tensor));
}

static LLVMValueRef span_of(bl_emitter *emitter, LLVMValueRef spans, size_t port) {
    return bl_field_address(emitter, spans, 2 * port * sizeof(int64_t));
}

static LLVMValueRef call_validate(const entries *state, size_t port, LLVMValueRef spans) {
    bl_emitter *emitter = state->emitter;
    const bl_export_port *expected = &state->exporter->ports.items[port];
    LLVMValueRef arguments[] = {tensor_of(state, port), bl_int(emitter, expected->rank),
                                bl_int(emitter, dtype_word(expected->dtype)), span_of(emitter, spans, port)};
    return bl_call_function(emitter, state->validate, arguments);
}

/* What `prepare` works out. */
typedef struct frame {
    LLVMValueRef symbols, spans, sizes, run;
} frame;

/* Tests the CPU and the inputs, chooses a trace, and fills a frame. */
#define PREPARE_PARAMETERS(X)                                                                                \
    X(PREPARE_INPUTS, POINTER)                                                                               \
    X(PREPARE_SYMBOLS, POINTER)                                                                              \
    X(PREPARE_SPANS, POINTER)                                                                                \
    X(PREPARE_SIZES, POINTER)                                                                                \
    X(PREPARE_RUN, POINTER)
BL_DECLARE_PROTOTYPE(prepare_prototype, PREPARE_PARAMETERS);

static LLVMValueRef emit_prepare(const entries *state) {
    bl_emitter *emitter = state->emitter;
    const bl_exporter *exporter = state->exporter;
    LLVMValueRef function = bl_export_begin_function(emitter, "prepare", &prepare_prototype);
    LLVMValueRef inputs = bl_parameter(emitter, PREPARE_INPUTS);
    LLVMValueRef symbols = bl_parameter(emitter, PREPARE_SYMBOLS);
    return_failure(emitter, bl_call_function(emitter, state->test_cpu, NULL));
    if (exporter->input_count > 0)
        refuse_null(emitter, inputs);
    for (size_t port = 0; port < (size_t)exporter->input_count; port++)
        return_failure(emitter, call_validate(state, port, bl_parameter(emitter, PREPARE_SPANS)));
    for (size_t index = 0; index < exporter->variants.count; index++) {
        const bl_export_variant *variant = &exporter->variants.items[index];
        LLVMValueRef status = bl_call_function(emitter, variant->bind, (LLVMValueRef[]){inputs, symbols});
        LLVMBasicBlockRef after = bl_if(emitter, LLVMBuildIsNull(emitter->builder, status, ""));
        bl_store_nth_word(emitter, bl_parameter(emitter, PREPARE_RUN), 0, variant->run);
        LLVMBuildRet(emitter->builder,
                     bl_call_function(emitter, variant->measure,
                                      (LLVMValueRef[]){symbols, bl_parameter(emitter, PREPARE_SIZES)}));
        bl_end_if(emitter, after);
    }
    LLVMBuildRet(emitter->builder, bl_int32(emitter, BL_GUARD_FAILED));
    return function;
}

static frame begin_entry(const entries *state, const char *suffix, const bl_prototype *prototype) {
    bl_emitter *emitter = state->emitter;
    const bl_exporter *exporter = state->exporter;
    char name[NAME_BYTES];
    (void)snprintf(name, sizeof name, "%s_%s", exporter->name, suffix);
    LLVMSetLinkage(bl_export_begin_function(emitter, name, prototype), LLVMExternalLinkage);
    frame made;
    made.symbols = bl_stack_words(emitter, (size_t)exporter->most_symbols);
    made.spans = bl_stack_words(emitter, 2 * exporter->ports.count);
    made.sizes = bl_stack_words(emitter, state->output_size_count);
    made.run = bl_stack_words(emitter, 1);
    LLVMValueRef arguments[] = {bl_parameter(emitter, ENTRY_INPUTS), made.symbols, made.spans, made.sizes,
                                made.run};
    return_failure(emitter, bl_call_function(emitter, state->prepare, arguments));
    if (prototype != &check_prototype && exporter->ports.count > (size_t)exporter->input_count)
        refuse_null(emitter, bl_parameter(emitter, ENTRY_OUTPUTS));
    return made;
}

static LLVMValueRef shape_of(const entries *state, size_t port) {
    return bl_load_field(state->emitter, state->emitter->module->pointer, tensor_of(state, port),
                         offsetof(bl_tensor, shape));
}

static void emit_shapes(const entries *state) {
    bl_emitter *emitter = state->emitter;
    const bl_exporter *exporter = state->exporter;
    frame prepared = begin_entry(state, "shapes", &shapes_prototype);
    for (size_t port = (size_t)exporter->input_count; port < exporter->ports.count; port++)
        if (exporter->ports.items[port].rank > 0)
            refuse_null(emitter, shape_of(state, port));
    size_t next_size = 0;
    for (size_t port = (size_t)exporter->input_count; port < exporter->ports.count; port++) {
        const bl_export_port *output = &exporter->ports.items[port];
        LLVMValueRef tensor = tensor_of(state, port);
        for (size_t axis = 0; axis < (size_t)output->rank; axis++)
            bl_store_nth_word(emitter, shape_of(state, port), axis,
                              bl_load_nth_word(emitter, prepared.sizes, next_size++));
        bl_store_field(emitter, tensor, offsetof(bl_tensor, device), bl_int(emitter, BL_CPU));
        bl_store_field(emitter, tensor, offsetof(bl_tensor, ndim),
                       LLVMConstInt(emitter->module->int32, (uint64_t)output->rank, false));
        bl_store_field(emitter, tensor, offsetof(bl_tensor, dtype),
                       LLVMConstInt(emitter->module->int32, (uint64_t)dtype_word(output->dtype), false));
        bl_store_field(emitter, tensor, offsetof(bl_tensor, strides), bl_int(emitter, 0));
        bl_store_field(emitter, tensor, offsetof(bl_tensor, byte_offset), bl_int(emitter, 0));
    }
    succeed(emitter);
}

static void emit_run(const entries *state) {
    bl_emitter *emitter = state->emitter;
    const bl_exporter *exporter = state->exporter;
    frame prepared = begin_entry(state, "run", &run_prototype);
    size_t next_size = 0;
    for (size_t port = (size_t)exporter->input_count; port < exporter->ports.count; port++) {
        refuse_if(emitter,
                  LLVMBuildIsNotNull(emitter->builder, call_validate(state, port, prepared.spans), ""),
                  BL_INVALID_ARGUMENT);
        for (size_t axis = 0; axis < (size_t)exporter->ports.items[port].rank; axis++)
            refuse_if(emitter,
                      bl_compare(emitter, bl_load_nth_word(emitter, shape_of(state, port), axis), LLVMIntNE,
                                 bl_load_nth_word(emitter, prepared.sizes, next_size++)),
                      BL_INVALID_ARGUMENT);
    }
    for (size_t port = 0; port < exporter->ports.count; port++) {
        LLVMValueRef element_bytes = bl_int(emitter, bl_dtype_table[exporter->ports.items[port].dtype].bytes);
        LLVMValueRef arguments[] = {tensor_of(state, port), element_bytes,
                                    span_of(emitter, prepared.spans, port)};
        return_failure(emitter, bl_call_function(emitter, state->validate_data, arguments));
    }
    for (size_t port = 0; port < exporter->ports.count; port++)
        if (exporter->ports.items[port].is_written)
            return_failure(
                emitter, bl_call_function(emitter, state->overlaps,
                                          (LLVMValueRef[]){prepared.spans, bl_int(emitter, (int64_t)port)}));
    LLVMValueRef arguments[] = {prepared.symbols, prepared.spans, bl_parameter(emitter, ENTRY_HOST)};
    LLVMValueRef run = bl_load_field(emitter, emitter->module->pointer, prepared.run, 0);
    bl_emitter_finish(
        emitter, bl_call_address(emitter, emitter->module->int32, run, arguments, BL_COUNT_OF(arguments)));
}

void bl_export_emit_entries(bl_exporter *exporter) {
    bl_emitter *emitter = &exporter->emitter;
    entries state = {.exporter = exporter, .emitter = emitter};
    for (size_t port = (size_t)exporter->input_count; port < exporter->ports.count; port++)
        state.output_size_count += (size_t)exporter->ports.items[port].rank;
    state.test_cpu = emit_cpu_test(emitter);
    state.validate = emit_validate(emitter);
    state.validate_data = emit_validate_data(emitter);
    state.overlaps = emit_overlaps(emitter, exporter->ports.count);
    state.prepare = emit_prepare(&state);
    begin_entry(&state, "check", &check_prototype);
    succeed(emitter);
    emit_shapes(&state);
    emit_run(&state);
}
