/* The weights of an object, each stored once.
 *
 * Plans read a weight as it lies, or in a form that they derive, such as the panels of a GEMM. Equal
 * derivations of equal weights are one weight, whichever trace or CPU asks. Where plans want several forms of
 * one weight, as an AVX2 and an AVX-512 kernel do, or an embedding and the output layer that is tied to it,
 * that weight is thawed and the traces are planned again. Kernels then pack it as they go. */
#include "codegen/export/exporter.h"

/* What further forms may add to a weight: its parts are padded to whole panels. */
enum { TOLERATED_BYTES = 1024, TOLERATED_FRACTION = 4 };

static int32_t find_weight(const bl_exporter *exporter, uint64_t key) {
    return (int32_t)(intptr_t)bl_map_get(&exporter->weight_numbers, key) - 1;
}

static int32_t add_weight(bl_exporter *exporter, uint64_t key, bl_export_weight weight) {
    bool is_added = BL_APPEND(exporter->weights, weight) &&
                    bl_map_set(&exporter->weight_numbers, key, (void *)exporter->weights.count);
    return is_added ? (int32_t)exporter->weights.count - 1 : BL_NO_WEIGHT;
}

int32_t bl_export_add_tensor(bl_exporter *exporter, const bl_export_tensor *tensor, bl_dtype dtype,
                             size_t bytes) {
    const void *data = tensor->data;
    uint64_t key = bl_hash_combine((uintptr_t)data, bytes);
    /* Between two traces, the address may have come to hold something else. */
    for (int32_t found; (found = find_weight(exporter, key)) != BL_NO_WEIGHT; key = bl_hash_combine(key, 0)) {
        const bl_export_weight *known = &exporter->weights.items[found];
        if (known->data != NULL && known->bytes == bytes && memcmp(known->data, data, bytes) == 0)
            return found;
    }
    bl_export_weight weight = {.bytes = bytes, .form = bl_hash_tensor_form(tensor, dtype)};
    weight.data = bytes > 0 ? bl_arena_copy(&exporter->arena, data, bytes) : "";
    return weight.data != NULL ? add_weight(exporter, key, weight) : BL_NO_WEIGHT;
}

static bool is_derived_so(const bl_derived_weight *known, const bl_derived_weight *row,
                          const int32_t *weights) {
    bool is_same = known->derivation == row->derivation;
    for (int32_t index = 0; is_same && index < row->operand_count; index++)
        is_same = known->operands[index] == weights[row->operands[index]];
    return is_same;
}

int32_t bl_export_add_derived(bl_exporter *exporter, const bl_derived_weight *row, const int32_t *weights) {
    uint64_t key = (uintptr_t)row->derivation;
    for (int32_t index = 0; index < row->operand_count; index++)
        key = bl_hash_combine(key, (uint64_t)weights[row->operands[index]]);
    for (int32_t found; (found = find_weight(exporter, key)) != BL_NO_WEIGHT; key = bl_hash_combine(key, 0))
        if (is_derived_so(&exporter->weights.items[found].row, row, weights))
            return found;
    int32_t *operands = bl_export_allocate(exporter, (size_t)row->operand_count * sizeof *operands);
    if (operands == NULL)
        return BL_NO_WEIGHT;
    for (int32_t index = 0; index < row->operand_count; index++)
        operands[index] = weights[row->operands[index]];
    return add_weight(exporter, key,
                      (bl_export_weight){.bytes = bl_derivation_result_bytes(row->derivation),
                                         .row = {row->derivation, operands, row->operand_count, false}});
}

/* The stored forms of a weight that a graph reads, itself included. */
typedef struct forms {
    size_t count, bytes;
} forms;

/* False when memory ran out. */
static bool store(bl_exporter *exporter, int32_t weight) {
    if (weight == BL_NO_WEIGHT || exporter->weights.items[weight].place != BL_NO_WEIGHT)
        return true;
    exporter->weights.items[weight].place = (int32_t)exporter->stored.count;
    return BL_APPEND(exporter->stored, weight);
}

/* The graph's input of which this input of the plan is a form. */
static int32_t source_of(const bl_exporter *exporter, const bl_kept_trace *trace,
                         const bl_export_plan *planned, int32_t input) {
    const bl_weight_table *table = &planned->plan->weights;
    while (input >= table->first_input && input >= trace->graph->input_count) {
        const bl_derived_weight *row = &table->rows.items[input - table->first_input];
        input = row->operands[0];
        for (int32_t index = 1; index < row->operand_count; index++)
            if (exporter->weights.items[planned->weights[row->operands[index]]].bytes >
                exporter->weights.items[planned->weights[input]].bytes)
                input = row->operands[index];
    }
    return input;
}

static bool store_arguments(bl_exporter *exporter, const bl_kept_trace *trace, const bl_export_plan *planned,
                            const bl_plan_step *steps, size_t count, forms *tally) {
    for (size_t index = 0; index < count; index++) {
        for (int position = 0; position < steps[index].argument_count; position++) {
            const bl_argument *argument = &steps[index].arguments[position];
            int32_t weight =
                argument->place == BL_PLACE_INPUT ? planned->weights[argument->index] : BL_NO_WEIGHT;
            if (weight == BL_NO_WEIGHT || exporter->weights.items[weight].place != BL_NO_WEIGHT)
                continue;
            forms *own = &tally[planned->weights[source_of(exporter, trace, planned, argument->index)]];
            *own = (forms){own->count + 1, own->bytes + exporter->weights.items[weight].bytes};
            if (!store(exporter, weight))
                return false;
        }
    }
    return true;
}

/* A file has its weights in the order in which the program first touches them, which no plan affects. */
static bool store_trace(bl_exporter *exporter, const bl_kept_trace *trace, forms *tally) {
    bool has_memory = true;
    for (size_t input = 0; exporter->has_weight_file && input < trace->weights.count; input++)
        has_memory = has_memory && store(exporter, trace->weights.items[input]);
    for (size_t cpu = 0; has_memory && cpu < exporter->cpu_count; cpu++) {
        const bl_export_plan *planned = &trace->plans[cpu];
        const bl_plan *plan = planned->plan;
        has_memory =
            plan == NULL ||
            (store_arguments(exporter, trace, planned, plan->steps.items, plan->steps.count, tally) &&
             store_arguments(exporter, trace, planned, plan->undo.items, plan->undo.count, tally));
    }
    return has_memory;
}

/* Lists the weights that the plans read, and thaws those that this would store more than once. */
static bl_status choose_stored(bl_exporter *exporter, bool *has_thawed, bl_error *error) {
    forms *tally = bl_allocate((exporter->weights.count + 1) * sizeof *tally);
    bool has_memory = tally != NULL;
    exporter->stored.count = 0;
    for (size_t index = 0; index < exporter->weights.count; index++)
        exporter->weights.items[index].place = BL_NO_WEIGHT;
    for (size_t index = 0; has_memory && index < exporter->traces.count; index++)
        has_memory = store_trace(exporter, exporter->traces.items[index], tally);
    for (size_t port = 0; has_memory && port < exporter->input_count; port++)
        has_memory = store(exporter, exporter->ports.items[port].start);
    for (size_t index = 0; has_memory && index < exporter->weights.count; index++) {
        bl_export_weight *weight = &exporter->weights.items[index];
        if (!weight->stays_plain && tally[index].count > 1 &&
            tally[index].bytes > weight->bytes + weight->bytes / TOLERATED_FRACTION + TOLERATED_BYTES)
            *has_thawed = weight->stays_plain = true;
    }
    bl_free(tally);
    return has_memory ? BL_OK : bl_export_no_memory(error);
}

/* One table of the weight store has all the derived weights. Its first inputs are the model's tensors. */
static bl_status compute_derived(bl_exporter *exporter, bl_error *error) {
    size_t count = exporter->weights.count;
    bl_weight_table *table = &exporter->derived;
    int32_t *numbers = bl_export_allocate(exporter, count * sizeof *numbers);
    void **inputs = (void **)bl_export_allocate(exporter, count * sizeof *inputs);
    const bl_weight_source *sources = bl_export_allocate(exporter, count * sizeof *sources);
    bl_stored_weight **held = (bl_stored_weight **)bl_export_allocate(exporter, count * sizeof *held);
    if (exporter->is_out_of_memory)
        return bl_export_no_memory(error);
    for (size_t index = 0; index < count; index++) {
        const bl_export_weight *weight = &exporter->weights.items[index];
        if (weight->row.derivation == NULL)
            inputs[numbers[index] = table->first_input++] = (void *)weight->data;
    }
    for (size_t index = 0; index < count; index++) {
        bl_derived_weight row = exporter->weights.items[index].row;
        if (row.derivation == NULL)
            continue;
        for (int32_t operand = 0; operand < row.operand_count; operand++)
            row.operands[operand] = numbers[row.operands[operand]];
        row.is_kept = exporter->weights.items[index].place != BL_NO_WEIGHT;
        numbers[index] = table->first_input + (int32_t)table->rows.count;
        if (!BL_APPEND(table->rows, row))
            return bl_export_no_memory(error);
    }
    exporter->held = held;
    BL_TRY(bl_weights_acquire(table, sources, inputs, held, error));
    for (size_t index = 0; index < count; index++)
        exporter->weights.items[index].data = inputs[numbers[index]];
    return BL_OK;
}

bl_status bl_export_settle_weights(bl_exporter *exporter, bl_error *error) {
    while (true) {
        bool has_thawed = false;
        BL_TRY(choose_stored(exporter, &has_thawed, error));
        if (!has_thawed)
            return compute_derived(exporter, error);
        for (size_t index = 0; index < exporter->traces.count; index++)
            BL_TRY(bl_export_plan_trace(exporter, exporter->traces.items[index], error));
    }
}

void bl_export_free_weights(bl_exporter *exporter) {
    if (exporter->held != NULL)
        bl_weights_release(&exporter->derived, exporter->held);
    bl_free(exporter->derived.rows.items);
    bl_free(exporter->weights.items);
    bl_free(exporter->stored.items);
    bl_map_free(&exporter->weight_numbers);
}
