/* ROUND_GROUPS, on a vector that is one group. ir/graph/quantized.h says what it computes. It must give the
 * reference evaluator's very bits, and eager's: a last bit can decide which way a value rounds. */
#include <math.h>
#include <stddef.h>

#include "codegen/loops/operations.h"
#include "ir/graph/quantized.h"

/* Lane i takes lane i ^ span. */
static LLVMValueRef partners(const bl_emitter *emitter, LLVMValueRef values, int span) {
    int picks[BL_GROUP_SIZE], lanes = bl_lane_count(values);
    for (int lane = 0; lane < lanes; lane++)
        picks[lane] = lane ^ span;
    return bl_shuffle(emitter, values, NULL, picks, lanes);
}

/* The fast Walsh-Hadamard transform. To multiply by a sign is exact, so it does not matter whether it fuses.
 */
static LLVMValueRef rotate(const bl_emitter *emitter, LLVMValueRef values) {
    values = LLVMBuildFMul(emitter->builder, values, bl_real_like(values, 1.0 / BL_GROUP_SIZE), "");
    for (int span = BL_GROUP_SIZE / 2; span > 0; span /= 2) {
        LLVMValueRef signs[BL_GROUP_SIZE];
        for (int lane = 0; lane < BL_GROUP_SIZE; lane++)
            signs[lane] = LLVMConstReal(bl_type(emitter, BL_FLOAT32, 1), lane & span ? -1 : 1);
        values = bl_emit_multiply_add(emitter, values, LLVMConstVector(signs, BL_GROUP_SIZE),
                                      partners(emitter, values, span));
    }
    return values;
}

/* Of lanes k, k + 1, k + 16 and k + 17, each sum twice. */
static LLVMValueRef sum_quads(const bl_emitter *emitter, LLVMValueRef values) {
    enum { HALF = BL_GROUP_SIZE / 2 };
    LLVMValueRef pairs = LLVMBuildFAdd(emitter->builder, bl_extract_lanes(emitter, values, NULL, 0, 1, HALF),
                                       bl_extract_lanes(emitter, values, NULL, HALF, 1, HALF), "");
    return LLVMBuildFAdd(emitter->builder, pairs, partners(emitter, pairs, 1), "");
}

static LLVMValueRef magnitudes(const bl_emitter *emitter, LLVMValueRef values) {
    return bl_intrinsic(emitter, "llvm.fabs", &values, 1);
}

static LLVMValueRef bits_of(const bl_emitter *emitter, LLVMValueRef values) {
    return LLVMBuildBitCast(emitter->builder, values, bl_type(emitter, BL_INT32, bl_lane_count(values)), "");
}

/* The greatest sum of a quad's values of one sign. As unsigned bits, a NaN is greater than any number. */
static LLVMValueRef find_bound(const bl_emitter *emitter, LLVMValueRef values) {
    LLVMValueRef doubled =
        bits_of(emitter, LLVMBuildFAdd(emitter->builder, sum_quads(emitter, magnitudes(emitter, values)),
                                       magnitudes(emitter, sum_quads(emitter, values)), ""));
    doubled =
        LLVMBuildBitCast(emitter->builder, bl_intrinsic(emitter, "llvm.vector.reduce.umax", &doubled, 1),
                         bl_type(emitter, BL_FLOAT32, 1), "");
    return LLVMBuildFMul(emitter->builder, doubled, bl_real_like(doubled, 0.5), "");
}

static LLVMValueRef put_field(const bl_emitter *emitter, LLVMValueRef words, size_t offset,
                              LLVMValueRef value) {
    return LLVMBuildInsertElement(emitter->builder, words, bits_of(emitter, value),
                                  bl_int(emitter, (int64_t)(offset / sizeof(int32_t))), "");
}

LLVMValueRef bl_emit_round_groups(bl_emitter *emitter, LLVMValueRef values, bool is_rotated) {
    enum { VALUE_WORDS = BL_GROUP_SIZE / sizeof(int32_t) };
    LLVMBuilderRef builder = emitter->builder;
    if (is_rotated)
        values = rotate(emitter, values);
    LLVMValueRef bound = find_bound(emitter, values), limit = bl_real_like(bound, BL_QUAD_LIMIT);
    LLVMValueRef least = bl_real_like(bound, BL_LEAST_ROUNDED_BOUND);
    LLVMValueRef factor = LLVMBuildFDiv(
        builder, limit,
        bl_select(emitter, LLVMBuildFCmp(builder, LLVMRealOGT, bound, least, ""), bound, least), "");
    values = LLVMBuildFMul(builder, values, bl_splat(emitter, factor, BL_GROUP_SIZE), "");
    values = bl_emit_operation(emitter, BL_OP_ROUND, BL_FLOAT32, &values);
    LLVMValueRef integers = LLVMBuildFreeze(
        builder, LLVMBuildFPToSI(builder, values, bl_type(emitter, BL_INT32, BL_GROUP_SIZE), ""), "");
    LLVMValueRef sum = bl_intrinsic(emitter, "llvm.vector.reduce.add", &integers, 1);

    LLVMValueRef words = LLVMBuildBitCast(
        builder, LLVMBuildTrunc(builder, integers, bl_type(emitter, BL_INT8, BL_GROUP_SIZE), ""),
        bl_type(emitter, BL_INT32, VALUE_WORDS), "");
    words = bl_extract_lanes(emitter, words, LLVMConstNull(LLVMTypeOf(words)), 0, 1, 2 * VALUE_WORDS);
    words = put_field(emitter, words, offsetof(bl_rounded_group, scale),
                      LLVMBuildFDiv(builder, bound, limit, ""));
    words = put_field(emitter, words, offsetof(bl_rounded_group, offset),
                      bl_int_multiply(emitter, sum, bl_integer_like(sum, -BL_MIDDLE_WEIGHT)));
    words = put_field(emitter, words, offsetof(bl_rounded_group, sum),
                      bl_emit_cast(emitter, sum, BL_INT32, BL_FLOAT32));
    LLVMValueRef undefined = put_field(emitter, LLVMConstNull(LLVMTypeOf(words)),
                                       offsetof(bl_rounded_group, scale), bl_real_like(bound, NAN));
    LLVMValueRef is_finite = LLVMBuildFCmp(builder, LLVMRealOLT, bound, bl_real_like(bound, INFINITY), "");
    return LLVMBuildBitCast(builder, bl_select(emitter, is_finite, words, undefined),
                            bl_type(emitter, BL_INT16, BL_GROUP_SIZE), "");
}
