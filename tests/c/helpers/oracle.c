#include "tests/c/helpers/oracle.h"

#include <check.h>
#include <math.h>
#include <sys/mman.h>
#include <unistd.h>

#include "codegen/target/targets.h"
#include "ir/graph/builder.h"
#include "ir/graph/scalar.h"
#include "ir/graph/views.h"
#include "ir/passes/passes.h"
#include "runtime/reference/reference.h"
#include "runtime/steps.h"
#include "support/hash.h"
#include "tests/c/helpers/guards.h"

typedef struct buffer {
    bl_dtype dtype;
    const bl_size *count;
    double tolerance;
} buffer;

typedef struct mapping {
    char *pages;
    size_t bytes;
} mapping;

/* Inputs, then outputs. */
typedef struct side {
    void *data[2 * ORACLE_MOST_BUFFERS];
    mapping mappings[2 * ORACLE_MOST_BUFFERS];
} side;

bool can_run(const char *target) {
    const bl_target *found;
    return bl_target_find(target, &found, NULL) == BL_OK && bl_target_runs_here(found);
}

bl_graph *new_graph(void) {
    bl_shapes *shapes = bl_shapes_create(false);
    bl_graph *graph = bl_graph_create(shapes);
    bl_shapes_release(shapes);
    return graph;
}

bl_shape shape_of(bl_graph *graph, const int64_t *sizes) {
    bl_shape shape = {0};
    for (; sizes[shape.rank] >= 0; shape.rank++)
        shape.sizes[shape.rank] = bl_size_constant(graph->shapes, sizes[shape.rank]);
    return shape;
}

bl_node *input_of(bl_graph *graph, bl_dtype dtype, bl_shape shape) {
    return bl_graph_input(graph, dtype, &shape);
}

static void *map_guarded(size_t bytes, bool guards_end, mapping *result) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t usable = (bytes + page - 1) / page * page;
    result->bytes = usable + 2 * page;
    result->pages = mmap(NULL, result->bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ck_assert(result->pages != MAP_FAILED &&
              mprotect(result->pages + page, usable, PROT_READ | PROT_WRITE) == 0);
    return result->pages + page + (guards_end ? usable - bytes : 0);
}

/* The arena is guarded too, and starts as NaNs. */
static void *allocate_arena(void *context, size_t bytes) {
    bytes = (bytes + 63) / 64 * 64;
    return memset(map_guarded(bytes, true, context), 0xff, bytes);
}

static void release_arena(void *context, void *memory) {
    (void)memory;
    munmap(((mapping *)context)->pages, ((mapping *)context)->bytes);
}

static void run_backwards(void *context, int64_t count, bl_task task, void *argument) {
    (void)context;
    while (count-- > 0)
        task(count, count + 1, argument);
}

static bl_scalar small_element(dice *source, bl_dtype dtype) {
    int least = bl_dtype_table[dtype].kind <= BL_KIND_UNSIGNED ? 0 : -3;
    return bl_scalar_cast((bl_scalar){.integer = roll(source, least, dtype == BL_BOOL ? 1 : 3)}, BL_INT64,
                          dtype);
}

static int64_t count_of(const buffer *described, const int64_t *symbols) {
    int64_t count = 0;
    ck_assert(described->count == NULL || bl_size_evaluate(described->count, symbols, &count));
    return count;
}

static void compare(const trial *test, int index, const buffer *described, int64_t count, const void *actual,
                    const void *expected) {
    for (int64_t position = 0; position < count; position++) {
        bl_scalar got = bl_scalar_load(described->dtype, actual, position);
        bl_scalar wanted = bl_scalar_load(described->dtype, expected, position);
        if (got.integer == wanted.integer)
            continue;
        bool is_float = bl_dtype_is_float(described->dtype);
        double allowed = described->tolerance + (is_float ? test->relative_tolerance * fabs(wanted.real) : 0);
        if (is_float && ((isnan(got.real) && isnan(wanted.real)) ||
                         (isfinite(wanted.real) && fabs(got.real - wanted.real) <= allowed)))
            continue;
        bl_graph_print(test->graph, stderr);
        ck_abort_msg("seed %llu on %s: buffer %d has %.17g at %lld, not %.17g",
                     (unsigned long long)test->seed, test->target != NULL ? test->target : "the host", index,
                     is_float ? got.real : (double)got.integer, (long long)position,
                     is_float ? wanted.real : (double)wanted.integer);
    }
}

static bl_status run_with_weights(const bl_plan *plan, bl_run run, bl_error *error) {
    const bl_weight_table *table = bl_plan_weights(plan);
    void *inputs[2 * ORACLE_MOST_BUFFERS];
    bl_stored_weight *held[ORACLE_MOST_BUFFERS];
    ck_assert_uint_le(table->rows.count, ORACLE_MOST_BUFFERS);
    memcpy((void *)inputs, (const void *)run.inputs, (size_t)table->first_input * sizeof *inputs);
    run.inputs = inputs;
    bl_status status =
        bl_weights_acquire(table, (bl_weight_source[ORACLE_MOST_BUFFERS]){{0}}, inputs, held, error);
    if (status == BL_OK)
        status = bl_plan_run(plan, &run, error);
    bl_weights_release(table, held);
    return status;
}

static bl_status run_both(trial *test, const bl_plan *plan, const buffer *buffers, int count,
                          const int64_t *symbols, dice *source) {
    side sides[2];
    bool guards_end = roll(source, 0, 3) > 0;
    int input_count = test->graph->input_count;
    for (int index = 0; index < count; index++) {
        int64_t elements = count_of(&buffers[index], symbols);
        size_t bytes = (size_t)elements * bl_dtype_table[buffers[index].dtype].bytes;
        for (int which = 0; which < 2; which++)
            sides[which].data[index] =
                memset(map_guarded(bytes, guards_end, &sides[which].mappings[index]), 0x55, bytes);
        for (int64_t position = 0; index < input_count && position < elements; position++)
            bl_scalar_store(
                buffers[index].dtype, sides[0].data[index], position,
                (test->element != NULL ? test->element : small_element)(source, buffers[index].dtype));
        memcpy(sides[1].data[index], sides[0].data[index], bytes);
    }
    mapping arena;
    bl_host host = {.context = &arena,
                    .allocate = allocate_arena,
                    .release = release_arena,
                    .parallel_for = run_backwards,
                    .thread_count = 3};
    bl_run run = {.symbols = symbols,
                  .inputs = sides[1].data,
                  .outputs = sides[1].data + input_count,
                  .host_call = test->host_call};
    bl_error error = {0};
    bl_status status = bl_reference_run(test->graph, &run, &error);
    ck_assert_msg(status != BL_INVALID_GRAPH, "seed %llu: %s", (unsigned long long)test->seed, error.message);
    run.inputs = sides[0].data;
    run.outputs = sides[0].data + input_count;
    run.host = roll(source, 0, 3) > 0 ? &host : NULL;
    ck_assert_int_eq(run_with_weights(plan, run, &error), status);
    for (int index = 0; index < count; index++) {
        if (status == BL_OK || index < input_count) {
            int64_t elements = count_of(&buffers[index], symbols);
            compare(test, index, &buffers[index], elements, sides[0].data[index], sides[1].data[index]);
            test->digest = bl_hash_combine(
                test->digest, bl_hash_bytes(sides[0].data[index],
                                            (size_t)elements * bl_dtype_table[buffers[index].dtype].bytes));
        }
        for (int which = 0; which < 2; which++)
            munmap(sides[which].mappings[index].pages, sides[which].mappings[index].bytes);
    }
    return status;
}

static int describe_buffers(const trial *test, buffer *buffers) {
    const bl_graph *graph = test->graph;
    ck_assert(graph->input_count <= ORACLE_MOST_BUFFERS && graph->outputs.count <= ORACLE_MOST_BUFFERS);
    for (size_t index = 0; index < graph->nodes.count; index++) {
        const bl_node *node = graph->nodes.items[index];
        if (node->op == BL_OP_INPUT)
            buffers[node->index] =
                (buffer){node->dtype, bl_shape_element_count(graph->shapes, &node->shape), 0};
    }
    for (size_t index = 0; index < graph->write_backs.count; index++)
        buffers[graph->write_backs.items[index].input->index].tolerance =
            test->tolerances[graph->outputs.count + index];
    int count = graph->input_count;
    for (size_t index = 0; index < graph->outputs.count; index++) {
        const bl_node *node = graph->outputs.items[index];
        buffers[count++] = (buffer){node->dtype, bl_shape_element_count(graph->shapes, &node->shape),
                                    test->tolerances[index]};
    }
    return count;
}

/* Another thread may be writing the elements that a chain of partial writes leaves out. */
static void expect_no_copy_over_partial_writes(const trial *test, const bl_plan *plan) {
    const bl_graph *graph = test->graph;
    for (size_t index = 0; index < graph->write_backs.count; index++) {
        bl_write_back write = graph->write_backs.items[index];
        const bl_size *count = bl_shape_element_count(graph->shapes, &write.input->shape);
        bool is_partial = true;
        for (const bl_node *link = write.value; link != write.input; link = link->operands[0])
            is_partial &=
                link->op != BL_OP_UPDATE ||
                bl_shape_element_count(graph->shapes, &link->operands[1]->shape)->hint < count->hint;
        for (const bl_plan_step *step = plan->steps.items;
             is_partial && step < plan->steps.items + plan->steps.count; step++)
            ck_assert_msg(step->kind != BL_PLAN_STEP_COPY || step->arguments[0].place != BL_PLACE_INPUT ||
                              step->arguments[0].index != write.input->index,
                          "seed %llu: input %d is overwritten whole", (unsigned long long)test->seed,
                          write.input->index);
    }
}

static void summarize(trial *test, const bl_plan *plan) {
    test->summary = bl_plan_summarize(plan);
    test->undo_count = (int)plan->undo.count;
    for (size_t index = 0; index < plan->steps.count; index++) {
        const bl_plan_step *step = &plan->steps.items[index];
        test->copy_count += step->kind == BL_PLAN_STEP_COPY;
        if (step->kind == BL_PLAN_STEP_KERNEL && step->function >= test->function_count)
            test->function_count = step->function + 1;
    }
}

/* Folding changes a graph, and the reference must run the original. */
static bl_graph *frozen_copy(const trial *test) {
    bl_graph *graph = test->graph, *copy = bl_graph_create(graph->shapes);
    ck_assert_int_eq(bl_graph_optimize(graph, NULL), BL_OK);
    uint64_t frozen = test->frozen_inputs;
    for (size_t index = 0; index < graph->write_backs.count; index++)
        frozen &= ~(UINT64_C(1) << graph->write_backs.items[index].input->index);
    bl_node **copies = (bl_node **)bl_allocate(graph->nodes.count * sizeof *copies);
    for (size_t index = 0; index < graph->nodes.count; index++) {
        const bl_node *node = graph->nodes.items[index];
        bl_node header = *node, *operands[ORACLE_MOST_BUFFERS];
        header.is_frozen = node->op == BL_OP_INPUT && (frozen >> node->index & 1);
        for (int operand = 0; operand < node->operand_count; operand++)
            operands[operand] = copies[node->operands[operand]->id];
        copies[index] = bl_graph_emit(copy, &header, operands);
    }
    copy->input_count = graph->input_count;
    for (size_t index = 0; index < graph->outputs.count; index++)
        bl_graph_add_output(copy, copies[graph->outputs.items[index]->id]);
    for (size_t index = 0; index < graph->write_backs.count; index++) {
        bl_write_back write = graph->write_backs.items[index];
        bl_graph_add_write_back(copy, copies[write.input->id], copies[write.value->id]);
    }
    bl_free((void *)copies);
    return copy;
}

void compare_with_reference(trial *test) {
    bl_graph *graph = test->graph;
    unsigned long long seed = test->seed;
    ck_assert_msg(graph->error.status == BL_OK, "seed %llu: %s", seed, graph->error.message);
    buffer buffers[2 * ORACLE_MOST_BUFFERS] = {{0}};
    int count = describe_buffers(test, buffers);
    bl_compile_options options = {
        .verify = true, .target = test->custom_target, .thread_count = test->thread_count};
    bl_error error = {0};
    bl_plan *plan;
    ck_assert(test->target == NULL || bl_target_find(test->target, &options.target, NULL) == BL_OK);
    options.folds_constants = test->frozen_inputs != 0;
    bl_graph *compiled = options.folds_constants ? frozen_copy(test) : graph;
    bl_status status = bl_compile_graph(compiled, &options, &plan, &error);
    if (compiled != graph)
        bl_graph_destroy(compiled);
    ck_assert_msg(status == BL_OK, "seed %llu: %s", seed, error.message);
    summarize(test, plan);
    test->derived_count = (int)bl_plan_weights(plan)->rows.count;
    expect_no_copy_over_partial_writes(test, plan);
    dice source = {test->seed};
    test->status = run_both(test, plan, buffers, count, test->hints, &source);
    int symbol_count = bl_shapes_symbol_count(graph->shapes);
    for (int attempt = 0, runs = 0; symbol_count > 0 && attempt < 12 && runs < 3; attempt++) {
        int64_t symbols[ORACLE_MOST_SYMBOLS];
        for (int index = 0; index < symbol_count; index++)
            symbols[index] =
                roll(&source, 0, 2) == 0 ? test->hints[index] : roll(&source, 0, 2 * (int)test->hints[index]);
        if (guards_hold(graph->shapes, symbols)) {
            run_both(test, plan, buffers, count, symbols, &source);
            runs++;
        }
    }
    bl_plan_destroy(plan);
    bl_graph_destroy(graph);
}
