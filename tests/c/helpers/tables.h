/* What the tests of the microkernel tables share. */
#ifndef BL_TESTS_TABLES_H
#define BL_TESTS_TABLES_H

#include "codegen/gemm/format.h"
#include "tests/c/helpers/oracle.h"

enum { TARGET_COUNT = 4, MOST_FORMATS = 32 };

/* A target that this machine lacks lends its vectors and its table to the host's instructions. */
const bl_target *target_numbered(int number);
void write_in_plain_ir(bl_gemm_format *format);
/* Fails the test unless LLVM makes machine code of the kernel. */
void expect_to_compile(const bl_target *target, const bl_kernel *kernel);
const bl_size *symbol(trial *test, int64_t hint, int64_t least);
/* For a ragged product of about `m` rows. Some go back, and some pass the last row. */
bl_node *ends_of_runs(bl_graph *graph, dice *source, int count, int m);
/* Compares the graph that has this one output. */
void check(trial *test, bl_node *output);

#define PICK(source, ...)                                                                                    \
    ((const int[]){__VA_ARGS__})[roll(source, 0, BL_COUNT_OF(((const int[]){__VA_ARGS__})) - 1)]

#endif
