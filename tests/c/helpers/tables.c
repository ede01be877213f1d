#include "tests/c/helpers/tables.h"

#include <check.h>

#include "codegen/llvm/object.h"
#include "codegen/loops/operations.h"
#include "codegen/pipeline/emit.h"
#include "codegen/target/targets.h"

/* What vdpbf16ps computes, in plain IR. */
static LLVMValueRef emit_pair_products(const bl_emitter *emitter, LLVMValueRef a, LLVMValueRef b,
                                       LLVMValueRef sum) {
    LLVMTypeRef integers = bl_type(emitter, BL_INT32, bl_lane_count(sum));
    for (int half = 0; half < 2; half++) {
        LLVMValueRef factors[] = {a, b};
        for (int index = 0; index < 2; index++) {
            LLVMValueRef bits = LLVMBuildBitCast(emitter->builder, factors[index], integers, "");
            bits = half == 0 ? LLVMBuildShl(emitter->builder, bits, bl_integer_like(bits, 16), "")
                             : LLVMBuildAnd(emitter->builder, bits, bl_integer_like(bits, -0x10000), "");
            factors[index] = LLVMBuildBitCast(emitter->builder, bits, LLVMTypeOf(sum), "");
        }
        sum = bl_emit_multiply_add(emitter, factors[0], factors[1], sum);
    }
    return sum;
}

/* Sums the products of the elements in each lane, as pmaddwd and the dot product instructions do. */
static LLVMValueRef emit_lane_products(const bl_emitter *emitter, LLVMValueRef a, LLVMValueRef b,
                                       LLVMValueRef sum, bl_dtype a_dtype) {
    LLVMBuilderRef builder = emitter->builder;
    int bits = 8 * bl_dtype_table[a_dtype].bytes;
    for (int shift = 0; shift < 32; shift += bits) {
        LLVMValueRef up = bl_integer_like(sum, shift), down = bl_integer_like(sum, 32 - bits);
        LLVMValueRef left = LLVMBuildBinOp(builder, a_dtype == BL_UINT8 ? LLVMLShr : LLVMAShr,
                                           LLVMBuildShl(builder, a, up, ""), down, "");
        LLVMValueRef right = LLVMBuildAShr(builder, LLVMBuildShl(builder, b, up, ""), down, "");
        sum = bl_emit_integer_multiply_add(emitter, left, right, sum);
    }
    return sum;
}

static LLVMValueRef emit_int16_products(const bl_emitter *emitter, LLVMValueRef a, LLVMValueRef b,
                                        LLVMValueRef sum) {
    return emit_lane_products(emitter, a, b, sum, BL_INT16);
}

static LLVMValueRef emit_int8_products(const bl_emitter *emitter, LLVMValueRef a, LLVMValueRef b,
                                       LLVMValueRef sum) {
    return emit_lane_products(emitter, a, b, sum, BL_INT8);
}

static LLVMValueRef emit_uint8_products(const bl_emitter *emitter, LLVMValueRef a, LLVMValueRef b,
                                        LLVMValueRef sum) {
    return emit_lane_products(emitter, a, b, sum, BL_UINT8);
}

/* pmaddubsw. */
static LLVMValueRef emit_saturated_pairs(const bl_emitter *emitter, LLVMValueRef a, LLVMValueRef b) {
    LLVMBuilderRef builder = emitter->builder;
    LLVMTypeRef pairs = bl_type(emitter, BL_INT16, 2 * bl_lane_count(a));
    a = LLVMBuildBitCast(builder, a, pairs, "");
    b = LLVMBuildBitCast(builder, b, pairs, "");
    LLVMValueRef products[2], down = bl_integer_like(a, 8);
    for (int half = 0; half < 2; half++) {
        LLVMValueRef up = bl_integer_like(a, 8L * half);
        products[half] =
            bl_int_multiply(emitter, LLVMBuildAShr(builder, LLVMBuildShl(builder, a, up, ""), down, ""),
                            LLVMBuildLShr(builder, LLVMBuildShl(builder, b, up, ""), down, ""));
    }
    return bl_intrinsic(emitter, "llvm.sadd.sat", products, 2);
}

static LLVMValueRef emit_sums_of_pairs(const bl_emitter *emitter, LLVMValueRef pairs) {
    LLVMTypeRef type = bl_type(emitter, BL_INT32, bl_lane_count(pairs) / 2);
    return emit_int16_products(emitter, LLVMBuildBitCast(emitter->builder, pairs, type, ""),
                               LLVMConstBitCast(bl_integer_like(pairs, 1), type), LLVMConstNull(type));
}

/* smmla and bfmmla, as two steps. */
static LLVMValueRef emit_matrix_products(const bl_emitter *emitter, LLVMValueRef a, LLVMValueRef b,
                                         LLVMValueRef sum) {
    bool is_integer = LLVMGetTypeKind(LLVMGetElementType(LLVMTypeOf(sum))) == LLVMIntegerTypeKind;
    for (int step = 0; step < 2; step++)
        sum = (is_integer ? emit_int8_products : emit_pair_products)(
            emitter, bl_shuffle(emitter, a, NULL, (int[]){step, step, 2 + step, 2 + step}, 4),
            bl_shuffle(emitter, b, NULL, (int[]){step, 2 + step, step, 2 + step}, 4), sum);
    return sum;
}

void write_in_plain_ir(bl_gemm_format *format) {
    format->features = NULL;
    format->runs_here = NULL;
    format->multiply_matrices = format->multiply_matrices != NULL ? emit_matrix_products : NULL;
    if (format->scale_group != 0) {
        format->multiply_add = format->centers_weights ? emit_int8_products : bl_emit_plain_byte_dot;
        format->multiply_pairs = format->multiply_pairs != NULL ? emit_saturated_pairs : NULL;
        format->add_pairs = emit_sums_of_pairs;
        format->accumulate = bl_int_add;
    }
    if (format->kr == 1 || format->scale_group != 0)
        return;
    format->multiply_add = format->a == BL_BFLOAT16 ? emit_pair_products
                           : format->a == BL_INT16  ? emit_int16_products
                           : format->a == BL_INT8   ? emit_int8_products
                                                    : emit_uint8_products;
}

const bl_target *target_numbered(int number) {
    static const char *const names[TARGET_COUNT] = {"avx512", "avx2", "sse4", "neon"};
    static bl_target stand_ins[TARGET_COUNT];
    static bl_gemm_format formats[TARGET_COUNT][MOST_FORMATS];
    const bl_target *wanted, *host;
    ck_assert(bl_target_find(names[number], &wanted, NULL) == BL_OK && bl_target_host(&host, NULL) == BL_OK);
    if (bl_target_runs_here(wanted))
        return wanted;
    /* Vectors that are wider than its own would take LLVM minutes there. */
    if (host->instructions == &bl_aarch64)
        return host;
    stand_ins[number] = *host;
    stand_ins[number].vector_bytes = wanted->vector_bytes;
    stand_ins[number].vector_registers = wanted->vector_registers;
    stand_ins[number].has_mask_registers = wanted->has_mask_registers;
    stand_ins[number].multiplies_by_lane = wanted->multiplies_by_lane;
    stand_ins[number].formats = formats[number];
    for (int row = 0; wanted->formats[row].microkernels != NULL; row++) {
        ck_assert_int_lt(row + 1, MOST_FORMATS);
        formats[number][row] = wanted->formats[row];
        write_in_plain_ir(&formats[number][row]);
    }
    return &stand_ins[number];
}

void expect_to_compile(const bl_target *target, const bl_kernel *kernel) {
    bl_module module;
    bl_object object;
    bl_error error = {0};
    ck_assert_int_eq(bl_module_create(&module, target, NULL), BL_OK);
    bl_emit_kernel(&module, kernel, "microkernel");
    ck_assert_msg(bl_module_compile(&module, BL_EFFORT_FULL, true, &object, &error) == BL_OK, "%s",
                  error.message);
    bl_free(object.bytes);
    bl_module_destroy(&module);
}

const bl_size *symbol(trial *test, int64_t hint, int64_t least) {
    test->hints[bl_shapes_symbol_count(test->graph->shapes)] = hint;
    return bl_shapes_new_symbol(test->graph->shapes, hint, (bl_range){least, INT64_MAX});
}

void check(trial *test, bl_node *output) {
    bl_graph_add_output(test->graph, output);
    compare_with_reference(test);
}

bl_node *ends_of_runs(bl_graph *graph, dice *source, int count, int m) {
    int32_t *ends = bl_arena_allocate(&graph->arena, count * sizeof *ends), end = 0;
    for (int index = 0; index < count; index++)
        ends[index] = end += PICK(source, -2, 0, 1, 4, 5, m / 3, m);
    bl_shape shape = SHAPE(graph, count);
    return bl_graph_data(graph, BL_INT32, &shape, ends);
}
