#include "codegen/llvm/emitter.h"

#include <string.h>

static LLVMTypeRef function_type(const bl_module *module, const bl_prototype *prototype) {
    LLVMTypeRef types[BL_MOST_PARAMETERS];
    unsigned count = 0;
    for (; count < BL_MOST_PARAMETERS && prototype->parameters[count] != BL_NO_PARAMETER; count++)
        types[count] = prototype->parameters[count] == BL_POINTER_PARAMETER ? module->pointer : module->int64;
    return LLVMFunctionType(module->int32, types, count, false);
}

LLVMBasicBlockRef bl_new_block(const bl_emitter *emitter) {
    return LLVMAppendBasicBlockInContext(emitter->module->context, emitter->function, "");
}

static void continue_in(const bl_emitter *emitter, LLVMBasicBlockRef block) {
    LLVMMoveBasicBlockAfter(block, LLVMGetInsertBlock(emitter->builder));
    LLVMPositionBuilderAtEnd(emitter->builder, block);
}

void bl_add_attribute(const bl_emitter *emitter, LLVMValueRef function, const char *name) {
    unsigned kind = LLVMGetEnumAttributeKindForName(name, strlen(name));
    LLVMAddAttributeAtIndex(function, LLVMAttributeFunctionIndex,
                            LLVMCreateEnumAttribute(emitter->module->context, kind, 0));
}

void bl_emitter_start(bl_emitter *emitter, bl_module *module, const char *name,
                      const bl_prototype *prototype) {
    *emitter = (bl_emitter){.module = module, .builder = module->builder};
    emitter->function = LLVMAddFunction(module->module, name, function_type(module, prototype));
    bl_add_attribute(emitter, emitter->function, "nounwind");
    emitter->entry = bl_new_block(emitter);
    LLVMPositionBuilderAtEnd(emitter->builder, emitter->entry);
    LLVMBasicBlockRef body = bl_new_block(emitter);
    LLVMBuildBr(module->builder, body);
    continue_in(emitter, body);
}

void bl_emitter_finish(bl_emitter *emitter, LLVMValueRef result) {
    LLVMTypeRef type = emitter->module->int32;
    LLVMBuildRet(emitter->builder,
                 result != NULL ? LLVMBuildZExt(emitter->builder, result, type, "") : LLVMConstNull(type));
}

LLVMValueRef bl_parameter(const bl_emitter *emitter, int index) {
    return LLVMGetParam(emitter->function, index);
}

LLVMValueRef bl_call_function(const bl_emitter *emitter, LLVMValueRef function, LLVMValueRef *arguments) {
    return LLVMBuildCall2(emitter->builder, LLVMGlobalGetValueType(function), function, arguments,
                          LLVMCountParams(function), "");
}

static LLVMTypeRef type_of_call(LLVMTypeRef result, const LLVMValueRef *arguments, int count) {
    LLVMTypeRef types[BL_MOST_PARAMETERS];
    for (int index = 0; index < count; index++)
        types[index] = LLVMTypeOf(arguments[index]);
    return LLVMFunctionType(result, types, count, false);
}

LLVMValueRef bl_call_address(const bl_emitter *emitter, LLVMTypeRef result, LLVMValueRef address,
                             LLVMValueRef *arguments, int count) {
    return LLVMBuildCall2(emitter->builder, type_of_call(result, arguments, count), address, arguments, count,
                          "");
}

LLVMValueRef bl_library_function(const bl_emitter *emitter, const char *name, LLVMTypeRef result,
                                 const LLVMValueRef *arguments, int count) {
    LLVMValueRef function = LLVMGetNamedFunction(emitter->module->module, name);
    return function != NULL
               ? function
               : LLVMAddFunction(emitter->module->module, name, type_of_call(result, arguments, count));
}

LLVMValueRef bl_call_intrinsic(const bl_emitter *emitter, const char *name, LLVMTypeRef *overloads,
                               int overload_count, LLVMValueRef *arguments, int argument_count) {
    unsigned id = LLVMLookupIntrinsicID(name, strlen(name));
    LLVMValueRef function =
        LLVMGetIntrinsicDeclaration(emitter->module->module, id, overloads, overload_count);
    return LLVMBuildCall2(emitter->builder, LLVMGlobalGetValueType(function), function, arguments,
                          argument_count, "");
}

/* Returns the block to come back to. */
static LLVMBasicBlockRef go_to_entry(const bl_emitter *emitter) {
    LLVMBasicBlockRef current = LLVMGetInsertBlock(emitter->builder);
    LLVMPositionBuilderBefore(emitter->builder, LLVMGetBasicBlockTerminator(emitter->entry));
    return current;
}

static LLVMValueRef load_argument(bl_emitter *emitter, int index, LLVMTypeRef type) {
    if (emitter->arguments[index] == NULL) {
        LLVMBasicBlockRef current = go_to_entry(emitter);
        LLVMValueRef address =
            bl_element(emitter, BL_INT64, bl_parameter(emitter, BL_PARAMETER_WORDS), bl_int(emitter, index));
        emitter->arguments[index] = LLVMBuildLoad2(emitter->builder, type, address, "");
        LLVMPositionBuilderAtEnd(emitter->builder, current);
    }
    return emitter->arguments[index];
}

LLVMValueRef bl_kernel_integer(bl_emitter *emitter, bl_kernel_word term) {
    return term.is_argument ? load_argument(emitter, term.value, emitter->module->int64)
                            : bl_int(emitter, term.value);
}

LLVMValueRef bl_kernel_address(bl_emitter *emitter, bl_kernel_word term) {
    LLVMTypeRef pointer = emitter->module->pointer;
    return term.is_argument ? load_argument(emitter, term.value, pointer) : LLVMConstNull(pointer);
}

LLVMValueRef bl_scratch_at(bl_emitter *emitter, bl_kernel_word offset) {
    return bl_advance(emitter, bl_parameter(emitter, BL_PARAMETER_SCRATCH),
                      bl_kernel_integer(emitter, offset));
}

LLVMValueRef bl_call_microkernel(bl_emitter *emitter, bl_kernel_word microkernel,
                                 const bl_prototype *prototype, LLVMValueRef *arguments) {
    LLVMTypeRef type = function_type(emitter->module, prototype);
    return LLVMBuildCall2(emitter->builder, type, bl_kernel_address(emitter, microkernel), arguments,
                          LLVMCountParamTypes(type), "");
}

LLVMValueRef bl_int32(const bl_emitter *emitter, uint32_t value) {
    return LLVMConstInt(emitter->module->int32, value, false);
}

LLVMValueRef bl_compare(const bl_emitter *emitter, LLVMValueRef left, LLVMIntPredicate predicate,
                        LLVMValueRef right) {
    return LLVMBuildICmp(emitter->builder, predicate, left, right, "");
}

LLVMValueRef bl_int(const bl_emitter *emitter, int64_t value) {
    return LLVMConstInt(emitter->module->int64, (unsigned long long)value, true);
}

static bool is_constant(LLVMValueRef value, int64_t number) {
    return LLVMIsAConstantInt(value) != NULL && LLVMConstIntGetSExtValue(value) == number;
}

LLVMValueRef bl_int_add(const bl_emitter *emitter, LLVMValueRef left, LLVMValueRef right) {
    if (is_constant(left, 0) || is_constant(right, 0))
        return is_constant(left, 0) ? right : left;
    return LLVMBuildAdd(emitter->builder, left, right, "");
}

LLVMValueRef bl_int_subtract(const bl_emitter *emitter, LLVMValueRef left, LLVMValueRef right) {
    return is_constant(right, 0) ? left : LLVMBuildSub(emitter->builder, left, right, "");
}

LLVMValueRef bl_int_multiply(const bl_emitter *emitter, LLVMValueRef left, LLVMValueRef right) {
    if (is_constant(left, 0) || is_constant(right, 1))
        return left;
    if (is_constant(right, 0) || is_constant(left, 1))
        return right;
    return LLVMBuildMul(emitter->builder, left, right, "");
}

LLVMValueRef bl_int_divide(const bl_emitter *emitter, LLVMValueRef left, LLVMValueRef right) {
    return is_constant(right, 1) ? left : LLVMBuildUDiv(emitter->builder, left, right, "");
}

LLVMValueRef bl_int_less(const bl_emitter *emitter, LLVMValueRef left, LLVMValueRef right) {
    return bl_compare(emitter, left, LLVMIntSLT, right);
}

LLVMValueRef bl_select(const bl_emitter *emitter, LLVMValueRef condition, LLVMValueRef yes, LLVMValueRef no) {
    return LLVMBuildSelect(emitter->builder, condition, yes, no, "");
}

LLVMValueRef bl_int_is_multiple(const bl_emitter *emitter, LLVMValueRef value, LLVMValueRef factor) {
    return LLVMBuildIsNull(emitter->builder, LLVMBuildURem(emitter->builder, value, factor, ""), "");
}

LLVMValueRef bl_int_minimum(const bl_emitter *emitter, LLVMValueRef left, LLVMValueRef right) {
    return bl_select(emitter, bl_int_less(emitter, left, right), left, right);
}

LLVMValueRef bl_int_maximum(const bl_emitter *emitter, LLVMValueRef left, LLVMValueRef right) {
    return bl_select(emitter, bl_int_less(emitter, left, right), right, left);
}

void bl_split_index(bl_emitter *emitter, LLVMValueRef flat, const bl_kernel_word *extents, int rank,
                    LLVMValueRef *indices) {
    for (int loop = rank - 1; loop > 0; loop--) {
        LLVMValueRef extent = bl_kernel_integer(emitter, extents[loop]);
        LLVMValueRef rest = bl_int_divide(emitter, flat, extent);
        indices[loop] = bl_int_subtract(emitter, flat, bl_int_multiply(emitter, rest, extent));
        flat = rest;
    }
    indices[0] = flat;
}

LLVMValueRef bl_distance(bl_emitter *emitter, const LLVMValueRef *indices, const bl_kernel_word *strides,
                         int rank) {
    LLVMValueRef sum = bl_int(emitter, 0);
    for (int loop = 0; loop < rank; loop++)
        if (!bl_kernel_word_is(strides[loop], 0))
            sum = bl_int_add(
                emitter, sum,
                bl_int_multiply(emitter, indices[loop], bl_kernel_integer(emitter, strides[loop])));
    return sum;
}

LLVMValueRef bl_advance(const bl_emitter *emitter, LLVMValueRef address, LLVMValueRef bytes) {
    return bl_element(emitter, BL_UINT8, address, bytes);
}

LLVMValueRef bl_element(const bl_emitter *emitter, bl_dtype dtype, LLVMValueRef address, LLVMValueRef index) {
    if (is_constant(index, 0))
        return address;
    LLVMTypeRef type = LLVMIntTypeInContext(emitter->module->context, 8 * bl_dtype_table[dtype].bytes);
    return LLVMBuildGEP2(emitter->builder, type, address, &index, 1, "");
}

LLVMValueRef bl_step_by(const bl_emitter *emitter, LLVMValueRef address, LLVMValueRef count,
                        LLVMValueRef stride) {
    return bl_advance(emitter, address, bl_int_multiply(emitter, count, stride));
}

LLVMValueRef bl_step_by_clamped(const bl_emitter *emitter, LLVMValueRef address, LLVMValueRef index,
                                LLVMValueRef count, LLVMValueRef stride) {
    return bl_step_by(emitter, address,
                      bl_int_minimum(emitter, index, bl_int_subtract(emitter, count, bl_int(emitter, 1))),
                      stride);
}

LLVMValueRef bl_field_address(const bl_emitter *emitter, LLVMValueRef base, size_t offset) {
    return bl_advance(emitter, base, bl_int(emitter, (int64_t)offset));
}

LLVMValueRef bl_load_field(const bl_emitter *emitter, LLVMTypeRef type, LLVMValueRef base, size_t offset) {
    return LLVMBuildLoad2(emitter->builder, type, bl_field_address(emitter, base, offset), "");
}

void bl_store_field(const bl_emitter *emitter, LLVMValueRef base, size_t offset, LLVMValueRef value) {
    LLVMBuildStore(emitter->builder, value, bl_field_address(emitter, base, offset));
}

LLVMValueRef bl_load_nth_word(const bl_emitter *emitter, LLVMValueRef words, size_t index) {
    return bl_load_field(emitter, emitter->module->int64, words, index * sizeof(int64_t));
}

void bl_store_nth_word(const bl_emitter *emitter, LLVMValueRef words, size_t index, LLVMValueRef value) {
    bl_store_field(emitter, words, index * sizeof(int64_t), value);
}

LLVMValueRef bl_stack_words(bl_emitter *emitter, size_t count) {
    return bl_stack_slot(emitter, LLVMArrayType2(emitter->module->int64, count > 0 ? count : 1));
}

LLVMValueRef bl_stack_slot(bl_emitter *emitter, LLVMTypeRef type) {
    LLVMBasicBlockRef current = go_to_entry(emitter);
    LLVMValueRef slot = LLVMBuildAlloca(emitter->builder, type, "");
    LLVMPositionBuilderAtEnd(emitter->builder, current);
    return slot;
}

LLVMValueRef bl_variable(bl_emitter *emitter, LLVMValueRef initial) {
    LLVMValueRef variable = bl_stack_slot(emitter, LLVMTypeOf(initial));
    bl_set(emitter, variable, initial);
    return variable;
}

LLVMValueRef bl_get(const bl_emitter *emitter, LLVMValueRef variable) {
    return LLVMBuildLoad2(emitter->builder, LLVMGetAllocatedType(variable), variable, "");
}

void bl_set(const bl_emitter *emitter, LLVMValueRef variable, LLVMValueRef value) {
    LLVMBuildStore(emitter->builder, value, variable);
}

static bl_loop open_loop(bl_emitter *emitter, LLVMValueRef begin, LLVMValueRef end, bool may_be_empty) {
    bl_loop loop = {.end = end, .body = bl_new_block(emitter), .exit = bl_new_block(emitter)};
    LLVMBasicBlockRef before = LLVMGetInsertBlock(emitter->builder);
    if (may_be_empty)
        LLVMBuildCondBr(emitter->builder, bl_int_less(emitter, begin, end), loop.body, loop.exit);
    else
        LLVMBuildBr(emitter->builder, loop.body);
    continue_in(emitter, loop.body);
    loop.index = LLVMBuildPhi(emitter->builder, emitter->module->int64, "");
    LLVMAddIncoming(loop.index, &begin, &before, 1);
    return loop;
}

bl_loop bl_loop_begin(bl_emitter *emitter, LLVMValueRef begin, LLVMValueRef end) {
    return open_loop(emitter, begin, end, true);
}

bl_loop bl_loop_enter(bl_emitter *emitter, LLVMValueRef begin, LLVMValueRef end) {
    return open_loop(emitter, begin, end, false);
}

void bl_loop_end(bl_emitter *emitter, const bl_loop *loop, LLVMValueRef step) {
    LLVMValueRef next = LLVMBuildNSWAdd(emitter->builder, loop->index, step, "");
    LLVMBasicBlockRef last = LLVMGetInsertBlock(emitter->builder);
    LLVMAddIncoming(loop->index, &next, &last, 1);
    LLVMBuildCondBr(emitter->builder, bl_int_less(emitter, next, loop->end), loop->body, loop->exit);
    continue_in(emitter, loop->exit);
}

LLVMBasicBlockRef bl_if(bl_emitter *emitter, LLVMValueRef condition) {
    LLVMBasicBlockRef taken = bl_new_block(emitter);
    LLVMBasicBlockRef skipped = bl_new_block(emitter);
    LLVMBuildCondBr(emitter->builder, condition, taken, skipped);
    continue_in(emitter, taken);
    return skipped;
}

LLVMBasicBlockRef bl_else(bl_emitter *emitter, LLVMBasicBlockRef pending) {
    LLVMBasicBlockRef after = bl_new_block(emitter);
    LLVMBuildBr(emitter->builder, after);
    continue_in(emitter, pending);
    return after;
}

void bl_end_if(bl_emitter *emitter, LLVMBasicBlockRef pending) {
    if (LLVMGetBasicBlockTerminator(LLVMGetInsertBlock(emitter->builder)) == NULL)
        LLVMBuildBr(emitter->builder, pending);
    continue_in(emitter, pending);
}

LLVMBasicBlockRef bl_branch_unless(const bl_emitter *emitter, LLVMValueRef condition) {
    LLVMBasicBlockRef likely = bl_new_block(emitter);
    LLVMMoveBasicBlockAfter(likely, LLVMGetInsertBlock(emitter->builder));
    LLVMBasicBlockRef unlikely = bl_new_block(emitter);
    LLVMBuildCondBr(emitter->builder, condition, likely, unlikely);
    LLVMPositionBuilderAtEnd(emitter->builder, unlikely);
    return likely;
}

void bl_return_if(bl_emitter *emitter, LLVMValueRef condition, LLVMValueRef result) {
    LLVMBasicBlockRef after = bl_if(emitter, condition);
    LLVMBuildRet(emitter->builder, result);
    bl_end_if(emitter, after);
}

bl_lanes bl_first_lanes(bl_emitter *emitter, int count, LLVMValueRef remaining) {
    return (bl_lanes){count,
                      bl_int_maximum(emitter, bl_int_minimum(emitter, remaining, bl_int(emitter, count)),
                                     bl_int(emitter, 0))};
}

bl_lanes bl_whole_vector(const bl_emitter *emitter, bl_dtype dtype) {
    return (bl_lanes){emitter->module->target->vector_bytes / bl_dtype_table[dtype].bytes, NULL};
}

LLVMValueRef bl_lane_mask(bl_emitter *emitter, bl_lanes lanes) {
    if (lanes.active == NULL)
        return bl_constant_of(emitter, BL_BOOL, (bl_scalar){.integer = 1}, lanes.count);
    LLVMTypeRef type = emitter->module->int32;
    LLVMValueRef active =
        bl_splat(emitter, LLVMBuildTrunc(emitter->builder, lanes.active, type, ""), lanes.count);
    return bl_int_less(emitter, bl_lane_numbers(type, lanes.count), active);
}

enum { BEFORE, IN_ONLY_LOOP, IN_WHOLE_VECTORS, IN_TAIL };

bl_vector_loop bl_vector_loop_over(LLVMValueRef begin, LLVMValueRef end, int lanes, bool has_tail) {
    return (bl_vector_loop){
        .lanes = {lanes, NULL}, .begin = begin, .end = end, .has_tail = has_tail && lanes > 1};
}

static void start_vector_loop(bl_emitter *emitter, bl_vector_loop *vectors) {
    int count = vectors->lanes.count;
    bool peels = vectors->has_tail && !emitter->module->target->has_mask_registers;
    vectors->whole_end = vectors->end;
    if (peels) {
        LLVMValueRef length = bl_int_maximum(emitter, bl_int_subtract(emitter, vectors->end, vectors->begin),
                                             bl_int(emitter, 0));
        vectors->whole_end = bl_int_add(emitter, vectors->begin,
                                        LLVMBuildAnd(emitter->builder, length, bl_int(emitter, -count), ""));
    }
    vectors->loop = bl_loop_begin(emitter, vectors->begin, vectors->whole_end);
    vectors->index = vectors->loop.index;
    vectors->phase = peels ? IN_WHOLE_VECTORS : IN_ONLY_LOOP;
    if (vectors->has_tail && !peels)
        vectors->lanes.active = bl_int_minimum(
            emitter, bl_int_subtract(emitter, vectors->end, vectors->index), bl_int(emitter, count));
}

bool bl_vector_loop_next(bl_emitter *emitter, bl_vector_loop *vectors) {
    if (vectors->phase == BEFORE) {
        start_vector_loop(emitter, vectors);
        return true;
    }
    if (vectors->phase == IN_TAIL) {
        bl_end_if(emitter, vectors->pending);
        return false;
    }
    bl_loop_end(emitter, &vectors->loop, bl_int(emitter, vectors->lanes.count));
    if (vectors->phase == IN_ONLY_LOOP)
        return false;
    vectors->pending = bl_if(emitter, bl_int_less(emitter, vectors->whole_end, vectors->end));
    vectors->index = vectors->whole_end;
    vectors->lanes.active = bl_int_subtract(emitter, vectors->end, vectors->whole_end);
    vectors->phase = IN_TAIL;
    return true;
}
