/* The helpers with which all LLVM IR is built: functions, control flow, integers, loads and stores.
 *
 * A value with one lane is a scalar. Bools are i1 in registers, and halves are their 16 bits. */
#ifndef BL_CODEGEN_LLVM_EMITTER_H
#define BL_CODEGEN_LLVM_EMITTER_H

#include "codegen/kernel.h"
#include "codegen/llvm/module.h"
#include "runtime/steps.h"

typedef struct bl_emitter {
    bl_module *module;
    LLVMBuilderRef builder;
    LLVMValueRef function;
    LLVMBasicBlockRef entry;
    LLVMValueRef arguments[BL_MAX_KERNEL_ARGUMENTS]; /* Those that have been loaded. */
} bl_emitter;

enum { BL_MOST_PARAMETERS = 18 };

typedef enum bl_parameter_type {
    BL_NO_PARAMETER,
    BL_POINTER_PARAMETER,
    BL_INTEGER_PARAMETER
} bl_parameter_type;

/* Of a function that takes pointers and i64s, and returns an i32. */
typedef struct bl_prototype {
    bl_parameter_type parameters[BL_MOST_PARAMETERS];
} bl_prototype;

/* `list` has a row X(NAME, POINTER) or X(NAME, INTEGER) for each parameter. This declares the prototype, and
 * each NAME as its parameter's index. */
#define BL_DECLARE_PROTOTYPE(prototype, list)                                                                \
    enum { list(BL_PARAMETER_NAME) };                                                                        \
    static const bl_prototype prototype = {{list(BL_PARAMETER_TYPE)}}
#define BL_PARAMETER_NAME(name, type) name,
#define BL_PARAMETER_TYPE(name, type) BL_##type##_PARAMETER,

/* That of bl_kernel_function. */
#define BL_KERNEL_PARAMETERS(X)                                                                              \
    X(BL_PARAMETER_WORDS, POINTER)                                                                           \
    X(BL_PARAMETER_BEGIN, INTEGER)                                                                           \
    X(BL_PARAMETER_END, INTEGER)                                                                             \
    X(BL_PARAMETER_SCRATCH, POINTER)                                                                         \
    X(BL_PARAMETER_RESUMES, INTEGER)
BL_DECLARE_PROTOTYPE(bl_kernel_prototype, BL_KERNEL_PARAMETERS);

/* Adds an external function, and goes on in its body. */
void bl_emitter_start(bl_emitter *emitter, bl_module *module, const char *name,
                      const bl_prototype *prototype);
/* Returns `result`, widened, or zero if it is NULL. */
void bl_emitter_finish(bl_emitter *emitter, LLVMValueRef result);
LLVMValueRef bl_parameter(const bl_emitter *emitter, int index);
/* Gives a function an attribute such as "nobuiltin". */
void bl_add_attribute(const bl_emitter *emitter, LLVMValueRef function, const char *name);

/* Calls a function of this module. */
LLVMValueRef bl_call_function(const bl_emitter *emitter, LLVMValueRef function, LLVMValueRef *arguments);
/* Calls whatever is at an address. The arguments give its type. */
LLVMValueRef bl_call_address(const bl_emitter *emitter, LLVMTypeRef result, LLVMValueRef address,
                             LLVMValueRef *arguments, int count);
#define BL_CALL_ADDRESS(emitter, result, address, ...)                                                       \
    bl_call_address(emitter, result, address, (LLVMValueRef[]){__VA_ARGS__},                                 \
                    BL_COUNT_OF(((LLVMValueRef[]){__VA_ARGS__})))
/* The C library's function of this name, declared if need be for these arguments. */
LLVMValueRef bl_library_function(const bl_emitter *emitter, const char *name, LLVMTypeRef result,
                                 const LLVMValueRef *arguments, int count);
/* Calls an intrinsic such as "llvm.smax". `overloads` are the types that complete its name. */
LLVMValueRef bl_call_intrinsic(const bl_emitter *emitter, const char *name, LLVMTypeRef *overloads,
                               int overload_count, LLVMValueRef *arguments, int argument_count);

/* For kernels, whose first parameter holds their arguments. */
LLVMValueRef bl_kernel_integer(bl_emitter *emitter, bl_kernel_word term);
LLVMValueRef bl_kernel_address(bl_emitter *emitter, bl_kernel_word term);
LLVMValueRef bl_scratch_at(bl_emitter *emitter, bl_kernel_word offset);
LLVMValueRef bl_call_microkernel(bl_emitter *emitter, bl_kernel_word microkernel,
                                 const bl_prototype *prototype, LLVMValueRef *arguments);

LLVMValueRef bl_int32(const bl_emitter *emitter, uint32_t value);
LLVMValueRef bl_compare(const bl_emitter *emitter, LLVMValueRef left, LLVMIntPredicate predicate,
                        LLVMValueRef right);

/* On i64. Division is for values that are not negative. */
LLVMValueRef bl_int(const bl_emitter *emitter, int64_t value);
LLVMValueRef bl_int_add(const bl_emitter *emitter, LLVMValueRef left, LLVMValueRef right);
LLVMValueRef bl_int_subtract(const bl_emitter *emitter, LLVMValueRef left, LLVMValueRef right);
LLVMValueRef bl_int_multiply(const bl_emitter *emitter, LLVMValueRef left, LLVMValueRef right);
LLVMValueRef bl_int_divide(const bl_emitter *emitter, LLVMValueRef left, LLVMValueRef right);
LLVMValueRef bl_int_less(const bl_emitter *emitter, LLVMValueRef left, LLVMValueRef right);
LLVMValueRef bl_int_is_multiple(const bl_emitter *emitter, LLVMValueRef value, LLVMValueRef factor);
LLVMValueRef bl_int_minimum(const bl_emitter *emitter, LLVMValueRef left, LLVMValueRef right);
LLVMValueRef bl_int_maximum(const bl_emitter *emitter, LLVMValueRef left, LLVMValueRef right);
LLVMValueRef bl_select(const bl_emitter *emitter, LLVMValueRef condition, LLVMValueRef yes, LLVMValueRef no);
/* The digits of `flat` in the mixed radix of the extents. The first is unbounded. */
void bl_split_index(bl_emitter *emitter, LLVMValueRef flat, const bl_kernel_word *extents, int rank,
                    LLVMValueRef *indices);
/* The sum of the indices times the strides. */
LLVMValueRef bl_distance(bl_emitter *emitter, const LLVMValueRef *indices, const bl_kernel_word *strides,
                         int rank);
LLVMValueRef bl_advance(const bl_emitter *emitter, LLVMValueRef address, LLVMValueRef bytes);
LLVMValueRef bl_element(const bl_emitter *emitter, bl_dtype dtype, LLVMValueRef address, LLVMValueRef index);
/* address + count * stride, in bytes. */
LLVMValueRef bl_step_by(const bl_emitter *emitter, LLVMValueRef address, LLVMValueRef count,
                        LLVMValueRef stride);
/* The same for an index below `count`. Any other gives the last. */
LLVMValueRef bl_step_by_clamped(const bl_emitter *emitter, LLVMValueRef address, LLVMValueRef index,
                                LLVMValueRef count, LLVMValueRef stride);

/* The fields of a C struct, by their offsets in bytes. */
LLVMValueRef bl_field_address(const bl_emitter *emitter, LLVMValueRef base, size_t offset);
LLVMValueRef bl_load_field(const bl_emitter *emitter, LLVMTypeRef type, LLVMValueRef base, size_t offset);
void bl_store_field(const bl_emitter *emitter, LLVMValueRef base, size_t offset, LLVMValueRef value);
/* Arrays of 64-bit words, at a constant index. A pointer may be stored as a word. */
LLVMValueRef bl_load_nth_word(const bl_emitter *emitter, LLVMValueRef words, size_t index);
void bl_store_nth_word(const bl_emitter *emitter, LLVMValueRef words, size_t index, LLVMValueRef value);
LLVMValueRef bl_stack_words(bl_emitter *emitter, size_t count);

/* A variable lives on the stack until LLVM promotes it. */
LLVMValueRef bl_stack_slot(bl_emitter *emitter, LLVMTypeRef type);
LLVMValueRef bl_variable(bl_emitter *emitter, LLVMValueRef initial);
LLVMValueRef bl_get(const bl_emitter *emitter, LLVMValueRef variable);
void bl_set(const bl_emitter *emitter, LLVMValueRef variable, LLVMValueRef value);

/* for (index = begin; index < end; index += step), with the step given at the end. */
typedef struct bl_loop {
    LLVMValueRef index, end;
    LLVMBasicBlockRef body, exit;
} bl_loop;
bl_loop bl_loop_begin(bl_emitter *emitter, LLVMValueRef begin, LLVMValueRef end);
/* For a loop that runs at least once. */
bl_loop bl_loop_enter(bl_emitter *emitter, LLVMValueRef begin, LLVMValueRef end);
void bl_loop_end(bl_emitter *emitter, const bl_loop *loop, LLVMValueRef step);

LLVMBasicBlockRef bl_new_block(const bl_emitter *emitter);
/* Each returns the block to hand to the next. bl_else is optional. */
LLVMBasicBlockRef bl_if(bl_emitter *emitter, LLVMValueRef condition);
LLVMBasicBlockRef bl_else(bl_emitter *emitter, LLVMBasicBlockRef pending);
void bl_end_if(bl_emitter *emitter, LLVMBasicBlockRef pending);
/* Goes on in a block at the function's end, which runs unless the condition holds and which the caller must
 * terminate. Returns the block for the likely case. */
LLVMBasicBlockRef bl_branch_unless(const bl_emitter *emitter, LLVMValueRef condition);
void bl_return_if(bl_emitter *emitter, LLVMValueRef condition, LLVMValueRef result);

typedef struct bl_lanes {
    int count;
    LLVMValueRef active; /* How many are, from 0 to count. NULL if all are. */
} bl_lanes;
/* The first `remaining`, which may be any number. */
bl_lanes bl_first_lanes(bl_emitter *emitter, int count, LLVMValueRef remaining);
bl_lanes bl_whole_vector(const bl_emitter *emitter, bl_dtype dtype);
LLVMValueRef bl_lane_mask(bl_emitter *emitter, bl_lanes lanes);

/* A vector loop: for (bl_vector_loop vectors = bl_vector_loop_over(...); bl_vector_loop_next(emitter,
 * &vectors);) emits its body once where masks are free, and otherwise a second time for the tail. */
typedef struct bl_vector_loop {
    LLVMValueRef index;
    bl_lanes lanes;
    LLVMValueRef begin, end, whole_end;
    bool has_tail;
    int phase;
    bl_loop loop;
    LLVMBasicBlockRef pending;
} bl_vector_loop;
bl_vector_loop bl_vector_loop_over(LLVMValueRef begin, LLVMValueRef end, int lanes, bool has_tail);
bool bl_vector_loop_next(bl_emitter *emitter, bl_vector_loop *vectors);

/* codegen/llvm/vectors.c */

LLVMTypeRef bl_type(const bl_emitter *emitter, bl_dtype dtype, int lanes);
int bl_lane_count(LLVMValueRef value);
LLVMValueRef bl_constant_of(const bl_emitter *emitter, bl_dtype dtype, bl_scalar value, int lanes);
/* Constants with the type of `model`. */
LLVMValueRef bl_real_like(LLVMValueRef model, double value);
LLVMValueRef bl_integer_like(LLVMValueRef model, int64_t value);
/* 0, 1, 2, ... */
LLVMValueRef bl_lane_numbers(LLVMTypeRef element, int lanes);
/* A vector is returned as it is. */
LLVMValueRef bl_splat(const bl_emitter *emitter, LLVMValueRef value, int lanes);
LLVMValueRef bl_shuffle(const bl_emitter *emitter, LLVMValueRef left, LLVMValueRef right, const int *picks,
                        int count);
/* Lanes first, first + step, ... of the two together. `right` may be NULL. */
LLVMValueRef bl_extract_lanes(const bl_emitter *emitter, LLVMValueRef left, LLVMValueRef right, int first,
                              int step, int count);
/* An intrinsic whose name is completed by the type of its first argument. */
LLVMValueRef bl_intrinsic(const bl_emitter *emitter, const char *name, LLVMValueRef *arguments, int count);

/* None touches the memory of an inactive lane, which loads as zero. */
LLVMValueRef bl_load(bl_emitter *emitter, bl_dtype dtype, LLVMValueRef address, bl_lanes lanes);
void bl_store(bl_emitter *emitter, bl_dtype dtype, LLVMValueRef address, LLVMValueRef value, bl_lanes lanes);
/* `address` is one pointer, or one for each lane. */
LLVMValueRef bl_load_masked(const bl_emitter *emitter, bl_dtype dtype, LLVMValueRef address,
                            LLVMValueRef mask);
/* `displacement` is NULL or a vector of i64. */
LLVMValueRef bl_load_strided(bl_emitter *emitter, bl_dtype dtype, LLVMValueRef address, bl_kernel_word stride,
                             LLVMValueRef displacement, bl_lanes lanes);
void bl_store_strided(bl_emitter *emitter, bl_dtype dtype, LLVMValueRef address, bl_kernel_word stride,
                      LLVMValueRef value, bl_lanes lanes);
/* Two elements for each lane, as they lie. */
LLVMValueRef bl_load_pairs(bl_emitter *emitter, bl_dtype dtype, LLVMValueRef address, bl_lanes lanes);
/* The reverse. Pair i is lane `order[i]` of both values, or lane i if that is NULL. */
void bl_store_pairs(bl_emitter *emitter, bl_dtype dtype, LLVMValueRef address, LLVMValueRef first,
                    LLVMValueRef second, const int *order, bl_lanes lanes);
/* Stores only the active lanes in which `mask` holds. */
void bl_store_masked(bl_emitter *emitter, bl_dtype dtype, LLVMValueRef address, bl_kernel_word stride,
                     LLVMValueRef value, LLVMValueRef mask, bl_lanes lanes);
LLVMValueRef bl_load_word(bl_emitter *emitter, LLVMValueRef table, LLVMValueRef index);
void bl_store_word(bl_emitter *emitter, LLVMValueRef table, LLVMValueRef index, LLVMValueRef word);
/* What is needed next goes into the first cache, and the rest into the second. Any address will do. */
typedef enum bl_access_ahead { BL_READ_LATER, BL_READ_NEXT, BL_WRITE_NEXT } bl_access_ahead;
void bl_prefetch_for(const bl_emitter *emitter, LLVMValueRef address, bl_access_ahead access);
static inline void bl_prefetch(const bl_emitter *emitter, LLVMValueRef address) {
    bl_prefetch_for(emitter, address, BL_READ_LATER);
}

#endif
