/* Runs a graph as kernels and through the reference evaluator, and compares the two. */
#ifndef BL_TESTS_ORACLE_H
#define BL_TESTS_ORACLE_H

#include "codegen/pipeline/compile.h"
#include "tests/c/helpers/dice.h"

enum { ORACLE_MOST_BUFFERS = 64, ORACLE_MOST_SYMBOLS = 8 };

typedef struct trial {
    bl_graph *graph;
    const char *target;             /* NULL for the host's. */
    const bl_target *custom_target; /* In place of that. */
    int thread_count;               /* That tasks are cut for, or zero. */
    uint64_t seed;
    /* For each output and then each write-back: the absolute error allowed. */
    double tolerances[ORACLE_MOST_BUFFERS];
    double relative_tolerance;
    /* Makes an input's element. By default they are whole numbers from -3 to 3. */
    bl_scalar (*element)(dice *source, bl_dtype dtype);
    /* Of the symbols. Other values that the guards allow are tried too. */
    int64_t hints[ORACLE_MOST_SYMBOLS];
    bl_host_call host_call;
    uint64_t frozen_inputs; /* One bit each. Those that the graph writes are left out. */

    bl_status status; /* Of the run on the hints. */
    uint64_t digest;  /* Of the bits that all runs have left in the buffers. */
    bl_plan_summary summary;
    int copy_count, undo_count, function_count;
    int derived_count; /* Of the copies that are packed or folded from frozen inputs. */
} trial;

/* Whether this machine runs the target. */
bool can_run(const char *target);
/* Fails the test on any difference. Every buffer borders on a protected page. Destroys the graph. */
void compare_with_reference(trial *test);
/* An empty graph in an environment of its own. */
bl_graph *new_graph(void);
/* The sizes end at the first that is negative. */
bl_shape shape_of(bl_graph *graph, const int64_t *sizes);
#define SHAPE(graph, ...) shape_of(graph, (const int64_t[]){__VA_ARGS__, -1})
bl_node *input_of(bl_graph *graph, bl_dtype dtype, bl_shape shape);

#endif
