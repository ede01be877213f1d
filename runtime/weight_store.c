#include "runtime/weight_store.h"

#include <pthread.h>

#include "runtime/steps.h"
#include "support/map.h"
#include "support/os/float_mode.h"
#include "support/os/pages.h"

enum { LEAST_PAGED_BYTES = 64 << 10, LEAST_TRIMMING_BYTES = 32 << 20 };

struct bl_derivation {
    uint64_t hash;
    size_t references, result_bytes, description_bytes;
    bl_weight_packer packer;
    _Atomic(bl_plan *) plan;
    max_align_t description[];
};

/* A frozen input, or another stored weight. */
typedef struct operand {
    bl_weight_source source;
    const void *address;
    const bl_stored_weight *derived;
} operand;

/* While a weight is listed, so are its operands, and they come before it. One that is not listed lives only
 * as long as some run holds it. */
struct bl_stored_weight {
    uint64_t hash;
    const bl_derivation *derivation;
    void *allocation, *data; /* NULL until it is computed. */
    size_t allocated_bytes, run_count;
    bool is_listed, is_kept;
    size_t last_use; /* During compute_missing: one more than the last row that needs it, or zero. */
    BL_ARRAY(const bl_weight_table *) tables; /* Those that have used it. */
    int32_t operand_count;
    operand operands[];
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static bl_map derivations, weights; /* By hash. An item whose hash is taken is just not shared. */
static BL_ARRAY(bl_stored_weight *) listed;
static size_t stored_bytes;

static void take_mutex(void) {
    pthread_mutex_lock(&mutex);
}

static void unlock(void) {
    pthread_mutex_unlock(&mutex);
}

static void hold_mutex_across_forks(void) {
    pthread_atfork(take_mutex, unlock, unlock);
}

static void lock(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, hold_mutex_across_forks);
    take_mutex();
}

static void remove_if_mapped(bl_map *map, uint64_t hash, const void *item) {
    if (bl_map_get(map, hash) == item)
        bl_map_remove(map, hash);
    if (map->count == 0)
        bl_map_free(map);
}

bl_derivation *bl_derivation_intern(bl_weight_packer packer, const void *description,
                                    size_t description_bytes, size_t result_bytes) {
    uint64_t hash = bl_hash_combine(bl_hash_bytes(description, description_bytes), (uintptr_t)packer);
    hash = bl_hash_combine(hash, result_bytes);
    lock();
    bl_derivation *found = bl_map_get(&derivations, hash), *result = found;
    if (found != NULL && found->packer == packer && found->result_bytes == result_bytes &&
        found->description_bytes == description_bytes &&
        memcmp(found->description, description, description_bytes) == 0) {
        found->references++;
    } else if ((result = bl_allocate(sizeof *result + description_bytes)) != NULL) {
        *result = (bl_derivation){hash, 1, result_bytes, description_bytes, packer, NULL};
        memcpy(result->description, description, description_bytes);
        if (found == NULL && !bl_map_set(&derivations, hash, result)) {
            bl_free(result);
            result = NULL;
        }
    }
    unlock();
    return result;
}

size_t bl_derivation_result_bytes(const bl_derivation *derivation) {
    return derivation->result_bytes;
}

bool bl_derivation_has_plan(const bl_derivation *derivation) {
    return derivation->plan != NULL;
}

void bl_derivation_set_plan(bl_derivation *derivation, bl_plan *plan) {
    lock();
    bool is_first = derivation->plan == NULL;
    if (is_first)
        derivation->plan = plan;
    unlock();
    if (!is_first)
        bl_plan_destroy(plan);
}

static void release_derivation(bl_derivation *derivation) {
    if (derivation == NULL)
        return;
    lock();
    bool is_last = --derivation->references == 0;
    if (is_last)
        remove_if_mapped(&derivations, derivation->hash, derivation);
    unlock();
    if (is_last) {
        bl_plan_destroy(derivation->plan);
        bl_free(derivation);
    }
}

int32_t bl_weight_table_add(bl_weight_table *table, bl_derivation *derivation, const int32_t *operands,
                            int32_t operand_count) {
    bl_derived_weight row = {derivation, bl_allocate((size_t)operand_count * sizeof *operands), operand_count,
                             false};
    if (derivation == NULL || row.operands == NULL || !BL_APPEND(table->rows, row)) {
        release_derivation(derivation);
        bl_free(row.operands);
        return -1;
    }
    memcpy(row.operands, operands, (size_t)operand_count * sizeof *operands);
    return table->first_input + (int32_t)table->rows.count - 1;
}

const bl_weight_table *bl_plan_weights(const bl_plan *plan) {
    return &plan->weights;
}

/* Kernels may load a whole vector that starts at the last element, so there is room for that. */
static bool allocate_data(bl_stored_weight *weight) {
    size_t bytes = weight->derivation->result_bytes + (size_t)2 * BL_BUFFER_ALIGNMENT;
    char *memory = bytes >= LEAST_PAGED_BYTES ? bl_pages_allocate(bytes) : bl_allocate(bytes);
    if (memory == NULL)
        return false;
    weight->allocation = memory;
    weight->allocated_bytes = bytes;
    weight->data = memory + -(uintptr_t)memory % BL_BUFFER_ALIGNMENT;
    stored_bytes += bytes;
    return true;
}

static void free_data(bl_stored_weight *weight) {
    if (weight->allocated_bytes >= LEAST_PAGED_BYTES)
        bl_pages_free(weight->allocation, weight->allocated_bytes);
    else
        bl_free(weight->allocation);
    stored_bytes -= weight->allocated_bytes;
    weight->allocation = weight->data = NULL;
    weight->allocated_bytes = 0;
}

static void free_if_unused(bl_stored_weight *weight) {
    if (weight->is_listed || weight->run_count > 0)
        return;
    free_data(weight);
    bl_free((void *)weight->tables.items);
    bl_free(weight);
}

/* Takes out of the list the weights whose `is_listed` has been cleared. */
static void sweep(void) {
    size_t kept = 0;
    for (size_t index = 0; index < listed.count; index++) {
        bl_stored_weight *weight = listed.items[index];
        if (weight->is_listed) {
            listed.items[kept++] = weight;
            continue;
        }
        remove_if_mapped(&weights, weight->hash, weight);
        free_if_unused(weight);
    }
    listed.count = kept;
    if (kept == 0) {
        bl_free((void *)listed.items);
        memset(&listed, 0, sizeof listed);
    }
}

/* Whether no operand is temporary, or lies in the memory with this name. */
static bool can_outlive(const bl_stored_weight *weight, uint64_t memory) {
    for (int32_t index = 0; index < weight->operand_count; index++) {
        const operand *each = &weight->operands[index];
        if (each->derived != NULL ? !each->derived->is_listed : each->source.memory == memory)
            return false;
    }
    return true;
}

static void forget(uint64_t memory) {
    for (size_t index = 0; index < listed.count; index++)
        listed.items[index]->is_listed = can_outlive(listed.items[index], memory);
    sweep();
}

void bl_weights_forget(uint64_t memory) {
    lock();
    forget(memory);
    unlock();
}

static size_t find_table(const bl_stored_weight *weight, const bl_weight_table *table) {
    size_t index = 0;
    while (index < weight->tables.count && weight->tables.items[index] != table)
        index++;
    return index;
}

void bl_weight_table_free(bl_weight_table *table) {
    if (table->rows.count == 0)
        return;
    lock();
    for (size_t index = 0; index < listed.count; index++) {
        bl_stored_weight *weight = listed.items[index];
        size_t place = find_table(weight, table);
        if (place < weight->tables.count)
            weight->tables.items[place] = weight->tables.items[--weight->tables.count];
        weight->is_listed = weight->tables.count > 0;
    }
    sweep();
    unlock();
    for (size_t index = 0; index < table->rows.count; index++) {
        release_derivation(table->rows.items[index].derivation);
        bl_free(table->rows.items[index].operands);
    }
    bl_free(table->rows.items);
}

/* The arguments of one bl_weights_acquire. */
typedef struct request {
    const bl_weight_table *table;
    const bl_weight_source *sources;
    void **inputs;
    bl_stored_weight **held;
} request;

/* NULL if the input is the caller's. */
static bl_stored_weight *held_for(const request *asked, int32_t input) {
    return input >= asked->table->first_input ? asked->held[input - asked->table->first_input] : NULL;
}

static operand operand_for(const request *asked, int32_t input) {
    const bl_stored_weight *derived = held_for(asked, input);
    return derived != NULL ? (operand){.derived = derived}
                           : (operand){.source = asked->sources[input], .address = asked->inputs[input]};
}

static uint64_t hash_row(const request *asked, const bl_derived_weight *row) {
    uint64_t hash = row->derivation->hash;
    for (int32_t index = 0; index < row->operand_count; index++) {
        operand each = operand_for(asked, row->operands[index]);
        hash = bl_hash_combine(hash + each.source.memory, (uintptr_t)each.address + (uintptr_t)each.derived);
    }
    return hash;
}

/* A match that was made from an older version of its source is dropped. */
static bl_stored_weight *find_weight(const request *asked, const bl_derived_weight *row, uint64_t hash) {
    bl_stored_weight *found = bl_map_get(&weights, hash);
    if (found == NULL || found->derivation != row->derivation)
        return NULL;
    for (int32_t index = 0; index < row->operand_count; index++) {
        operand stored = found->operands[index], wanted = operand_for(asked, row->operands[index]);
        if (stored.derived != wanted.derived || stored.address != wanted.address ||
            stored.source.memory != wanted.source.memory)
            return NULL;
        if (stored.source.version != wanted.source.version) {
            forget(stored.source.memory);
            return NULL;
        }
    }
    return found;
}

static bl_stored_weight *create_weight(const request *asked, const bl_derived_weight *row, uint64_t hash) {
    bl_stored_weight *weight = bl_allocate(sizeof *weight + (size_t)row->operand_count * sizeof(operand));
    if (weight == NULL)
        return NULL;
    *weight =
        (bl_stored_weight){.hash = hash, .derivation = row->derivation, .operand_count = row->operand_count};
    for (int32_t index = 0; index < row->operand_count; index++)
        weight->operands[index] = operand_for(asked, row->operands[index]);
    /* If there is no memory to list it, it serves this run alone. */
    if (can_outlive(weight, 0) && bl_map_get(&weights, hash) == NULL &&
        BL_APPEND(weight->tables, asked->table) && bl_map_set(&weights, hash, weight)) {
        weight->is_listed = BL_APPEND(listed, weight);
        if (!weight->is_listed)
            remove_if_mapped(&weights, hash, weight);
    }
    return weight;
}

static bl_stored_weight *hold_weight(const request *asked, const bl_derived_weight *row) {
    uint64_t hash = hash_row(asked, row);
    bl_stored_weight *weight = find_weight(asked, row, hash);
    if (weight == NULL)
        weight = create_weight(asked, row, hash);
    else if (find_table(weight, asked->table) == weight->tables.count &&
             !BL_APPEND(weight->tables, asked->table))
        return NULL;
    if (weight != NULL) {
        weight->run_count++;
        weight->is_kept |= row->is_kept;
    }
    return weight;
}

static bl_status compute(const request *asked, const bl_derived_weight *row, bl_stored_weight *weight,
                         bl_error *error) {
    BL_USE_IEEE_FLOAT_MODE();
    void **operands = (void **)bl_allocate((size_t)row->operand_count * sizeof *operands);
    if (operands == NULL || !allocate_data(weight)) {
        bl_free((void *)operands);
        return bl_fail(error, BL_OUT_OF_MEMORY, "no memory for a frozen weight");
    }
    for (int32_t index = 0; index < row->operand_count; index++) {
        const bl_stored_weight *derived = held_for(asked, row->operands[index]);
        operands[index] = derived != NULL ? derived->data : asked->inputs[row->operands[index]];
    }
    const bl_derivation *derivation = row->derivation;
    bl_status status = BL_OK;
    if (derivation->packer != NULL)
        derivation->packer(derivation->description, operands[0], weight->data);
    else
        status =
            bl_plan_run(derivation->plan, &(bl_run){.inputs = operands, .outputs = &weight->data}, error);
    if (status != BL_OK)
        free_data(weight);
    bl_free((void *)operands);
    return status;
}

static void note_use(bl_stored_weight *weight, size_t row) {
    if (weight != NULL && weight->last_use <= row)
        weight->last_use = row + 1;
}

/* The plan needs the weights that it keeps, and a missing one needs its operands. */
static void find_last_uses(const request *asked) {
    const bl_weight_table *table = asked->table;
    for (size_t index = 0; index < table->rows.count; index++)
        asked->held[index]->last_use = 0;
    for (size_t index = table->rows.count; index-- > 0;) {
        const bl_derived_weight *row = &table->rows.items[index];
        bl_stored_weight *weight = asked->held[index];
        if (row->is_kept)
            note_use(weight, index);
        for (int32_t place = 0; weight->last_use > 0 && weight->data == NULL && place < row->operand_count;
             place++)
            note_use(held_for(asked, row->operands[place]), index);
    }
}

/* Of those that outlive the run. */
static size_t count_missing_bytes(const request *asked) {
    size_t bytes = 0;
    for (size_t index = 0; index < asked->table->rows.count; index++) {
        const bl_stored_weight *weight = asked->held[index];
        bytes += weight->is_listed && weight->is_kept && weight->data == NULL
                     ? weight->derivation->result_bytes
                     : 0;
    }
    return bytes;
}

/* Goes in the table's order, so a folded bounds check comes before the gather that it protects. A weight that
 * is only an operand is freed after its last use, to keep the peak low. */
static bl_status compute_missing(const request *asked, bl_error *error) {
    const bl_weight_table *table = asked->table;
    find_last_uses(asked);
    /* New pages cannot reuse what the recording and LLVM are done with, so that would only add to the peak.
     */
    if (count_missing_bytes(asked) >= LEAST_TRIMMING_BYTES)
        bl_pages_trim();
    for (size_t index = 0; index < table->rows.count; index++) {
        const bl_derived_weight *row = &table->rows.items[index];
        if (asked->held[index]->last_use > index && asked->held[index]->data == NULL)
            BL_TRY(compute(asked, row, asked->held[index], error));
        for (int32_t place = 0; place < row->operand_count; place++) {
            bl_stored_weight *derived = held_for(asked, row->operands[place]);
            if (derived != NULL && !derived->is_kept && derived->last_use == index + 1)
                free_data(derived);
        }
    }
    return BL_OK;
}

static bl_status acquire(const request *asked, bl_error *error) {
    const bl_weight_table *table = asked->table;
    bool is_complete = true;
    for (size_t index = 0; index < table->rows.count; index++) {
        asked->held[index] = hold_weight(asked, &table->rows.items[index]);
        if (asked->held[index] == NULL)
            return bl_fail(error, BL_OUT_OF_MEMORY, "no memory for a frozen weight");
        is_complete &= asked->held[index]->data != NULL || !table->rows.items[index].is_kept;
    }
    if (!is_complete)
        BL_TRY(compute_missing(asked, error));
    for (size_t index = 0; index < table->rows.count; index++)
        asked->inputs[table->first_input + index] = asked->held[index]->data;
    return BL_OK;
}

bl_status bl_weights_acquire(const bl_weight_table *table, const bl_weight_source *sources, void **inputs,
                             bl_stored_weight **held, bl_error *error) {
    for (size_t index = 0; index < table->rows.count; index++)
        held[index] = NULL;
    lock();
    bl_status status = acquire(&(request){table, sources, inputs, held}, error);
    unlock();
    return status;
}

void bl_weights_release(const bl_weight_table *table, bl_stored_weight *const *held) {
    lock();
    for (size_t index = 0; index < table->rows.count && held[index] != NULL; index++) {
        held[index]->run_count--;
        free_if_unused(held[index]);
    }
    unlock();
}

size_t bl_weight_store_bytes(void) {
    lock();
    size_t bytes = stored_bytes;
    unlock();
    return bytes;
}
