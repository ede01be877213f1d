/* The stage and the kernels of a FOURIER: Stockham's autosort FFT, with mixed radices.
 *
 * A task is a block of up to one vector of rows. It copies them to the scratch, where the real and the
 * imaginary parts have a *plane* each, which lies as [element][row]. Each factor r of the length is then one
 * pass of butterflies, from one pair of planes into the other:
 *
 *     y[p][k][q] = w^(p k) * the sum over j of x[j][p][q] * e^(-2 pi i j k / r)
 *
 * Here w = e^(-2 pi i / (r m)), with m the count of p. The *run* over q is contiguous, and shares its twiddle
 * factors, so it is the vector loop. It starts as the rows, and grows by r with each pass. So the
 * greatest radices come first. A block of one row takes its first pass in vectors over p.
 *
 * Nothing in a plane is masked. A short run's vector spills over its end, and later stores mend that, since
 * they go upwards. The length is an argument, and the kernel finds its factors. */
#ifndef BL_CODEGEN_LOOPS_FOURIER_H
#define BL_CODEGEN_LOOPS_FOURIER_H

#include "codegen/llvm/emitter.h"
#include "codegen/loops/planner.h"

/* The radices that have butterflies of their own, in the order that they are taken. The last serves any odd
 * one, at a cost that grows with its square. */
enum { BL_ANY_ODD_RADIX = 0, BL_GREATEST_RADIX = 8 };
static const int bl_radices[BL_RADIX_COUNT] = {8, 7, 5, 4, 3, 2, BL_ANY_ODD_RADIX};

/* A length with a greater prime factor is padded, for Bluestein's method. Its three tables and its planes are
 * then up to four times as long. */
enum { BL_GREATEST_FACTOR = 128, BL_MOST_PADDING = 4, BL_PADDED_TABLES = 3 };

static inline bool bl_is_even_radix(int radix) {
    return radix != BL_ANY_ODD_RADIX && radix % 2 == 0;
}

void bl_schedule_fourier(bl_schedule *schedule, bl_node *node);
void bl_plan_fourier(bl_planner *planner, const bl_stage *stage, bl_kernel *kernel);
void bl_emit_fourier_kernel(bl_emitter *emitter, const bl_kernel *kernel);

/* One pass, whose radix is the microkernel's `mr`. With a `fewest_rows` of 1 it is quick on a run of one.
 * Each imaginary plane lies PLANE bytes after the real one, and w^i lies i times TWIDDLE_STRIDE bytes into
 * the twiddles. */
#define BL_BUTTERFLIES_PARAMETERS(X)                                                                         \
    X(BL_BUTTERFLIES_SOURCE, POINTER)                                                                        \
    X(BL_BUTTERFLIES_TARGET, POINTER)                                                                        \
    X(BL_BUTTERFLIES_PLANE, INTEGER)                                                                         \
    X(BL_BUTTERFLIES_RADIX, INTEGER)                                                                         \
    X(BL_BUTTERFLIES_COUNT, INTEGER)                                                                         \
    X(BL_BUTTERFLIES_RUN, INTEGER)                                                                           \
    X(BL_BUTTERFLIES_TWIDDLES, POINTER)                                                                      \
    X(BL_BUTTERFLIES_TWIDDLE_STRIDE, INTEGER)
BL_DECLARE_PROTOTYPE(bl_butterflies_prototype, BL_BUTTERFLIES_PARAMETERS);

void bl_emit_butterflies(bl_emitter *emitter, const bl_kernel *kernel);

/* Complex numbers in whole vectors. */
typedef struct bl_complex_vector {
    LLVMValueRef real, imaginary;
} bl_complex_vector;

bl_complex_vector bl_complex_product(const bl_emitter *emitter, bl_complex_vector z, bl_complex_vector w);

static inline LLVMValueRef bl_pair_address(const bl_emitter *emitter, bl_dtype dtype, LLVMValueRef array,
                                           LLVMValueRef index) {
    return bl_element(emitter, dtype, array, bl_int_add(emitter, index, index));
}

/* The complex number at this address, in every lane. */
bl_complex_vector bl_load_twiddle(bl_emitter *emitter, bl_dtype dtype, LLVMValueRef address);

#endif
