/* Types, constants, shuffles, loads and stores. */
#include "codegen/llvm/emitter.h"
#include "ir/graph/scalar.h"

enum { MOST_LANES = 128 };

static LLVMTypeRef widen(LLVMTypeRef element, int lanes) {
    return lanes == 1 ? element : LLVMVectorType(element, lanes);
}

LLVMTypeRef bl_type(const bl_emitter *emitter, bl_dtype dtype, int lanes) {
    LLVMContextRef context = emitter->module->context;
    if (dtype == BL_FLOAT32 || dtype == BL_FLOAT64)
        return widen(dtype == BL_FLOAT32 ? LLVMFloatTypeInContext(context) : LLVMDoubleTypeInContext(context),
                     lanes);
    return widen(LLVMIntTypeInContext(context, dtype == BL_BOOL ? 1 : 8 * bl_dtype_table[dtype].bytes),
                 lanes);
}

int bl_lane_count(LLVMValueRef value) {
    LLVMTypeRef type = LLVMTypeOf(value);
    return LLVMGetTypeKind(type) == LLVMVectorTypeKind ? (int)LLVMGetVectorSize(type) : 1;
}

static LLVMTypeRef element_type(LLVMValueRef value) {
    return bl_lane_count(value) > 1 ? LLVMGetElementType(LLVMTypeOf(value)) : LLVMTypeOf(value);
}

static LLVMValueRef repeat(LLVMValueRef constant, int lanes) {
    LLVMValueRef elements[MOST_LANES];
    for (int lane = 0; lane < lanes; lane++)
        elements[lane] = constant;
    return lanes == 1 ? constant : LLVMConstVector(elements, lanes);
}

LLVMValueRef bl_constant_of(const bl_emitter *emitter, bl_dtype dtype, bl_scalar value, int lanes) {
    LLVMTypeRef type = bl_type(emitter, dtype, 1);
    if (dtype == BL_FLOAT32 || dtype == BL_FLOAT64)
        return repeat(LLVMConstReal(type, value.real), lanes);
    if (bl_dtype_is_float(dtype)) {
        uint16_t bits;
        bl_scalar_store(dtype, &bits, 0, value);
        value.integer = bits;
    }
    return repeat(LLVMConstInt(type, (unsigned long long)value.integer, true), lanes);
}

LLVMValueRef bl_real_like(LLVMValueRef model, double value) {
    return repeat(LLVMConstReal(element_type(model), value), bl_lane_count(model));
}

LLVMValueRef bl_integer_like(LLVMValueRef model, int64_t value) {
    return repeat(LLVMConstInt(element_type(model), (unsigned long long)value, true), bl_lane_count(model));
}

LLVMValueRef bl_lane_numbers(LLVMTypeRef element, int lanes) {
    LLVMValueRef elements[MOST_LANES] = {NULL};
    for (int lane = 0; lane < lanes; lane++)
        elements[lane] = LLVMConstInt(element, lane, false);
    return lanes == 1 ? elements[0] : LLVMConstVector(elements, lanes);
}

LLVMValueRef bl_splat(const bl_emitter *emitter, LLVMValueRef value, int lanes) {
    if (lanes == bl_lane_count(value))
        return value;
    if (LLVMIsConstant(value))
        return repeat(value, lanes);
    LLVMValueRef poison = LLVMGetPoison(LLVMVectorType(LLVMTypeOf(value), lanes));
    LLVMValueRef first = LLVMBuildInsertElement(emitter->builder, poison, value, bl_int(emitter, 0), "");
    return LLVMBuildShuffleVector(emitter->builder, first, poison,
                                  LLVMConstNull(LLVMVectorType(emitter->module->int32, lanes)), "");
}

LLVMValueRef bl_shuffle(const bl_emitter *emitter, LLVMValueRef left, LLVMValueRef right, const int *picks,
                        int count) {
    if (count == 1 && picks[0] < bl_lane_count(left))
        return LLVMBuildExtractElement(emitter->builder, left, bl_int(emitter, picks[0]), "");
    LLVMValueRef elements[MOST_LANES];
    for (int lane = 0; lane < count; lane++)
        elements[lane] = bl_int32(emitter, picks[lane]);
    return LLVMBuildShuffleVector(emitter->builder, left,
                                  right != NULL ? right : LLVMGetPoison(LLVMTypeOf(left)),
                                  LLVMConstVector(elements, count), "");
}

LLVMValueRef bl_extract_lanes(const bl_emitter *emitter, LLVMValueRef left, LLVMValueRef right, int first,
                              int step, int count) {
    int picks[MOST_LANES] = {0};
    for (int lane = 0; lane < count; lane++)
        picks[lane] = first + lane * step;
    return bl_shuffle(emitter, left, right, picks, count);
}

LLVMValueRef bl_intrinsic(const bl_emitter *emitter, const char *name, LLVMValueRef *arguments, int count) {
    LLVMTypeRef type = LLVMTypeOf(arguments[0]);
    return bl_call_intrinsic(emitter, name, &type, 1, arguments, count);
}

static LLVMTypeRef memory_type(const bl_emitter *emitter, bl_dtype dtype, int lanes) {
    return bl_type(emitter, dtype == BL_BOOL ? BL_UINT8 : dtype, lanes);
}

static LLVMValueRef from_memory(const bl_emitter *emitter, bl_dtype dtype, LLVMValueRef value) {
    return dtype == BL_BOOL ? LLVMBuildIsNotNull(emitter->builder, value, "") : value;
}

static LLVMValueRef to_memory(const bl_emitter *emitter, bl_dtype dtype, LLVMValueRef value, int lanes) {
    if (dtype == BL_BOOL)
        value = LLVMBuildZExt(emitter->builder, value, memory_type(emitter, dtype, bl_lane_count(value)), "");
    return bl_splat(emitter, value, lanes);
}

LLVMValueRef bl_load_masked(const bl_emitter *emitter, bl_dtype dtype, LLVMValueRef address,
                            LLVMValueRef mask) {
    LLVMTypeRef types[] = {memory_type(emitter, dtype, bl_lane_count(mask)), LLVMTypeOf(address)};
    LLVMValueRef arguments[] = {address, bl_int32(emitter, 1), mask, LLVMConstNull(types[0])};
    const char *name = bl_lane_count(address) > 1 ? "llvm.masked.gather" : "llvm.masked.load";
    return from_memory(emitter, dtype, bl_call_intrinsic(emitter, name, types, 2, arguments, 4));
}

static void masked_store(const bl_emitter *emitter, bl_dtype dtype, LLVMValueRef address, LLVMValueRef value,
                         LLVMValueRef mask) {
    value = to_memory(emitter, dtype, value, bl_lane_count(mask));
    LLVMTypeRef types[] = {LLVMTypeOf(value), LLVMTypeOf(address)};
    LLVMValueRef arguments[] = {value, address, bl_int32(emitter, 1), mask};
    const char *name = bl_lane_count(address) > 1 ? "llvm.masked.scatter" : "llvm.masked.store";
    bl_call_intrinsic(emitter, name, types, 2, arguments, 4);
}

LLVMValueRef bl_load(bl_emitter *emitter, bl_dtype dtype, LLVMValueRef address, bl_lanes lanes) {
    if (lanes.active != NULL)
        return bl_load_masked(emitter, dtype, address, bl_lane_mask(emitter, lanes));
    LLVMValueRef load =
        LLVMBuildLoad2(emitter->builder, memory_type(emitter, dtype, lanes.count), address, "");
    LLVMSetAlignment(load, 1);
    return from_memory(emitter, dtype, load);
}

void bl_store(bl_emitter *emitter, bl_dtype dtype, LLVMValueRef address, LLVMValueRef value, bl_lanes lanes) {
    if (lanes.active != NULL)
        masked_store(emitter, dtype, address, value, bl_lane_mask(emitter, lanes));
    else
        LLVMSetAlignment(
            LLVMBuildStore(emitter->builder, to_memory(emitter, dtype, value, lanes.count), address), 1);
}

static LLVMValueRef lane_addresses(bl_emitter *emitter, bl_dtype dtype, LLVMValueRef address,
                                   bl_kernel_word stride, LLVMValueRef displacement, int lanes) {
    LLVMValueRef steps = bl_splat(emitter, bl_kernel_integer(emitter, stride), lanes);
    LLVMValueRef offsets = bl_int_multiply(emitter, bl_lane_numbers(emitter->module->int64, lanes), steps);
    return bl_element(emitter, dtype, address,
                      displacement != NULL ? bl_int_add(emitter, displacement, offsets) : offsets);
}

static LLVMValueRef reverse(const bl_emitter *emitter, LLVMValueRef value) {
    return bl_extract_lanes(emitter, value, NULL, bl_lane_count(value) - 1, -1, bl_lane_count(value));
}

/* A short stride is better taken by a masked move of all the lanes that it spans, and a shuffle. */
static bool is_shuffled(const bl_emitter *emitter, bl_dtype dtype, int step) {
    return step > 1 && step <= BL_WIDEST_SHUFFLED_STRIDE &&
           bl_target_has_masked_moves(emitter->module->target, bl_dtype_table[dtype].bytes);
}

/* From the first element to the last. */
static bl_lanes span_of(bl_emitter *emitter, bl_lanes lanes, int step) {
    LLVMValueRef active = lanes.active != NULL ? lanes.active : bl_int(emitter, lanes.count);
    return (bl_lanes){lanes.count * (step == 2 ? 2 : 4),
                      bl_int_add(emitter, bl_int_multiply(emitter, active, bl_int(emitter, step)),
                                 bl_int(emitter, 1 - step))};
}

LLVMValueRef bl_load_strided(bl_emitter *emitter, bl_dtype dtype, LLVMValueRef address, bl_kernel_word stride,
                             LLVMValueRef displacement, bl_lanes lanes) {
    int step = stride.is_argument || displacement != NULL ? INT16_MAX : stride.value;
    if (lanes.count == 1 || step == 0)
        return bl_splat(emitter, bl_load(emitter, dtype, address, (bl_lanes){1, NULL}), lanes.count);
    if (step == 1)
        return bl_load(emitter, dtype, address, lanes);
    if (step == -1) {
        address = bl_element(emitter, dtype, address, bl_int(emitter, 1 - lanes.count));
        return reverse(
            emitter, bl_load_masked(emitter, dtype, address, reverse(emitter, bl_lane_mask(emitter, lanes))));
    }
    if (is_shuffled(emitter, dtype, step))
        return bl_extract_lanes(emitter, bl_load(emitter, dtype, address, span_of(emitter, lanes, step)),
                                NULL, 0, step, lanes.count);
    return bl_load_masked(emitter, dtype,
                          lane_addresses(emitter, dtype, address, stride, displacement, lanes.count),
                          bl_lane_mask(emitter, lanes));
}

static void store_spread(bl_emitter *emitter, bl_dtype dtype, LLVMValueRef address, int step,
                         LLVMValueRef value, bl_lanes lanes) {
    bl_lanes span = span_of(emitter, lanes, step);
    int picks[MOST_LANES] = {0};
    LLVMValueRef is_stored[MOST_LANES];
    for (int lane = 0; lane < span.count; lane++) {
        picks[lane] = lane / step % lanes.count;
        is_stored[lane] = LLVMConstInt(emitter->module->int1, lane % step == 0, false);
    }
    LLVMValueRef mask = LLVMBuildAnd(emitter->builder, bl_lane_mask(emitter, span),
                                     LLVMConstVector(is_stored, span.count), "");
    masked_store(emitter, dtype, address,
                 bl_shuffle(emitter, bl_splat(emitter, value, lanes.count), NULL, picks, span.count), mask);
}

void bl_store_strided(bl_emitter *emitter, bl_dtype dtype, LLVMValueRef address, bl_kernel_word stride,
                      LLVMValueRef value, bl_lanes lanes) {
    if (lanes.count == 1 || bl_kernel_word_is(stride, 1))
        bl_store(emitter, dtype, address, value, lanes);
    else if (!stride.is_argument && is_shuffled(emitter, dtype, stride.value))
        store_spread(emitter, dtype, address, stride.value, value, lanes);
    else
        masked_store(emitter, dtype, lane_addresses(emitter, dtype, address, stride, NULL, lanes.count),
                     value, bl_lane_mask(emitter, lanes));
}

static bl_lanes doubled(const bl_emitter *emitter, bl_lanes lanes) {
    return (bl_lanes){2 * lanes.count,
                      lanes.active != NULL ? bl_int_add(emitter, lanes.active, lanes.active) : NULL};
}

LLVMValueRef bl_load_pairs(bl_emitter *emitter, bl_dtype dtype, LLVMValueRef address, bl_lanes lanes) {
    return bl_load(emitter, dtype, address, doubled(emitter, lanes));
}

void bl_store_pairs(bl_emitter *emitter, bl_dtype dtype, LLVMValueRef address, LLVMValueRef first,
                    LLVMValueRef second, const int *order, bl_lanes lanes) {
    bl_lanes both = doubled(emitter, lanes);
    int picks[MOST_LANES] = {0};
    for (int lane = 0; lane < both.count; lane++)
        picks[lane] = (order != NULL ? order[lane / 2] : lane / 2) + lane % 2 * lanes.count;
    bl_store(emitter, dtype, address,
             bl_shuffle(emitter, bl_splat(emitter, first, lanes.count),
                        bl_splat(emitter, second, lanes.count), picks, both.count),
             both);
}

void bl_store_masked(bl_emitter *emitter, bl_dtype dtype, LLVMValueRef address, bl_kernel_word stride,
                     LLVMValueRef value, LLVMValueRef mask, bl_lanes lanes) {
    if (lanes.count == 1) {
        LLVMBasicBlockRef after = bl_if(emitter, mask);
        bl_store(emitter, dtype, address, value, lanes);
        bl_end_if(emitter, after);
        return;
    }
    mask = LLVMBuildAnd(emitter->builder, bl_splat(emitter, mask, lanes.count), bl_lane_mask(emitter, lanes),
                        "");
    if (!bl_kernel_word_is(stride, 1))
        address = lane_addresses(emitter, dtype, address, stride, NULL, lanes.count);
    masked_store(emitter, dtype, address, value, mask);
}

LLVMValueRef bl_load_word(bl_emitter *emitter, LLVMValueRef table, LLVMValueRef index) {
    return bl_load(emitter, BL_INT64, bl_element(emitter, BL_INT64, table, index), (bl_lanes){1, NULL});
}

void bl_store_word(bl_emitter *emitter, LLVMValueRef table, LLVMValueRef index, LLVMValueRef word) {
    bl_store(emitter, BL_INT64, bl_element(emitter, BL_INT64, table, index), word,
             (bl_lanes){bl_lane_count(word), NULL});
}

void bl_prefetch_for(const bl_emitter *emitter, LLVMValueRef address, bl_access_ahead access) {
    enum { SECOND_CACHE = 2, FIRST_CACHE = 3, IS_DATA = 1 };
    LLVMValueRef arguments[] = {address, bl_int32(emitter, access == BL_WRITE_NEXT),
                                bl_int32(emitter, access == BL_READ_LATER ? SECOND_CACHE : FIRST_CACHE),
                                bl_int32(emitter, IS_DATA)};
    bl_intrinsic(emitter, "llvm.prefetch", arguments, 4);
}
