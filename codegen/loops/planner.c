#include "codegen/loops/planner.h"

#include <string.h>

#include "support/hash.h"
#include "support/os/address_space.h"

/* -1 if absent. */
static int32_t find_number(const bl_map *map, uint64_t key) {
    return (int32_t)(intptr_t)bl_map_get(map, key) - 1;
}

static int32_t keep_number(bl_planner *planner, bl_map *map, uint64_t key, size_t count) {
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    bl_algebra_expect(planner->algebra, bl_map_set(map, key, (void *)count));
    return (int32_t)count - 1;
}

bl_amount bl_plan_amount(bl_planner *planner, const bl_size *size) {
    bl_amount amount = find_number(&planner->amounts, (uintptr_t)size);
    if (amount >= 0 || !bl_algebra_expect(planner->algebra, BL_APPEND(planner->plan->sizes, size)))
        return amount;
    return keep_number(planner, &planner->amounts, (uintptr_t)size, planner->plan->sizes.count);
}

/* Equal words are not shared, or a chance equality would make two kernels differ. */
static bl_kernel_word add_argument(bl_planner *planner, bl_argument argument) {
    if (planner->argument_count < BL_MAX_KERNEL_ARGUMENTS)
        planner->arguments[planner->argument_count++] = argument;
    else
        bl_fail(&planner->algebra->error, BL_UNSUPPORTED, "a kernel has too many arguments");
    return (bl_kernel_word){.is_argument = true, .value = (int16_t)(planner->argument_count - 1)};
}

bl_kernel_word bl_plan_argument(bl_planner *planner, const bl_size *size) {
    return add_argument(planner, (bl_argument){.amount = bl_plan_amount(planner, size)});
}

bl_kernel_word bl_plan_size(bl_planner *planner, const bl_size *size) {
    if (bl_size_is_constant(size) && size->value >= -1 && size->value <= BL_WIDEST_SHUFFLED_STRIDE)
        return (bl_kernel_word){.value = (int16_t)size->value};
    return bl_plan_argument(planner, size);
}

bl_kernel_word bl_plan_number(bl_planner *planner, int64_t number) {
    return bl_plan_argument(planner, bl_number(planner->algebra, number));
}

static void *add_constant(bl_planner *planner, size_t bytes) {
    char *memory = bl_arena_allocate(&planner->plan->arena, bytes + BL_BUFFER_ALIGNMENT);
    if (!bl_algebra_expect(planner->algebra, memory != NULL))
        return NULL;
    memory += -(uintptr_t)memory % BL_BUFFER_ALIGNMENT;
    bl_prefer_large_pages(memory, bytes);
    return bl_algebra_expect(planner->algebra,
                             BL_APPEND(planner->plan->constants, (bl_constant){memory, bytes}))
               ? memory
               : NULL;
}

/* Aligned memory that lives as long as the plan, and is described by the buffer from then on. */
static void *plan_constant(bl_planner *planner, bl_buffer *buffer, size_t bytes) {
    buffer->place = BL_PLACE_CONSTANT;
    buffer->index = (int32_t)planner->plan->constants.count;
    buffer->is_in_plan = true;
    return add_constant(planner, bytes);
}

bl_argument bl_plan_beyond(bl_planner *planner, bl_argument place, const bl_size *bytes) {
    if (!bl_algebra_has_failed(planner->algebra))
        place.amount = bl_plan_amount(
            planner, bl_plus(planner->algebra, planner->plan->sizes.items[place.amount], bytes));
    return place;
}

bl_argument bl_plan_place(bl_planner *planner, const bl_buffer_view *layout) {
    bl_algebra *algebra = planner->algebra;
    if (layout->buffer == NULL)
        return (bl_argument){.amount = bl_plan_amount(planner, algebra->zero)};
    bl_buffer *owner = layout->buffer->owner;
    int bytes = bl_dtype_table[owner->dtype].bytes;
    if (owner->place == BL_PLACE_CONSTANT && !owner->is_in_plan) {
        void *copy = plan_constant(planner, owner, owner->count->hint * bytes);
        if (copy != NULL && owner->count->hint > 0)
            memcpy(copy, owner->data, owner->count->hint * bytes);
    }
    const bl_size *offset = bl_plus(algebra, bl_scaled(algebra, layout->access.offset, bytes),
                                    bl_number(algebra, owner->displacement));
    const bl_body_places *places = planner->places;
    if (places != NULL && !owner->is_known && owner->place != BL_PLACE_CONSTANT) {
        const bl_argument *list = owner->place == BL_PLACE_INPUT    ? places->inputs
                                  : owner->place == BL_PLACE_OUTPUT ? places->outputs
                                                                    : places->slots;
        return bl_plan_beyond(planner, list[owner->index], offset);
    }
    return (bl_argument){owner->place, owner->index, bl_plan_amount(planner, offset)};
}

bl_kernel_word bl_plan_address(bl_planner *planner, const bl_buffer_view *layout) {
    return add_argument(planner, bl_plan_place(planner, layout));
}

bl_kernel_word bl_plan_table(bl_planner *planner, const int64_t *words, size_t count) {
    size_t bytes = count * sizeof *words;
    uint64_t key = bl_hash_bytes(words, bytes);
    int32_t number = find_number(&planner->table_numbers, key);
    const bl_constant *found = number >= 0 ? &planner->plan->constants.items[number] : NULL;
    if (found == NULL || found->bytes != bytes || memcmp(found->data, words, bytes) != 0) {
        void *copy = add_constant(planner, bytes);
        if (copy != NULL)
            memcpy(copy, words, bytes);
        number = keep_number(planner, &planner->table_numbers, key, planner->plan->constants.count);
    }
    return add_argument(
        planner, (bl_argument){BL_PLACE_CONSTANT, number, bl_plan_amount(planner, planner->algebra->zero)});
}

bl_kernel_word bl_plan_zeros(bl_planner *planner, size_t bytes) {
    const int64_t *zeros = bl_schedule_allocate(planner->schedule, bytes);
    return zeros != NULL ? bl_plan_table(planner, zeros, bytes / sizeof *zeros) : (bl_kernel_word){0};
}

int32_t bl_plan_function(bl_planner *planner, const bl_kernel *kernel) {
    uint64_t key = bl_hash_bytes(kernel, sizeof *kernel);
    int32_t number = find_number(&planner->kernel_numbers, key);
    if (number >= 0 && bl_kernel_equal(planner->kernels->items[number], kernel))
        return number;
    bl_kernel *copy = bl_allocate(sizeof *copy);
    if (copy == NULL || !BL_APPEND(*planner->kernels, copy)) {
        bl_algebra_expect(planner->algebra, false);
        bl_free(copy);
        return 0;
    }
    memcpy(copy, kernel, sizeof *copy);
    return keep_number(planner, &planner->kernel_numbers, key, planner->kernels->count);
}

bl_kernel_word bl_plan_microkernel(bl_planner *planner, bl_kernel_kind kind, bl_dtype dtype,
                                   bl_microkernel microkernel) {
    bl_kernel kernel;
    memset(&kernel, 0, sizeof kernel);
    kernel.kind = kind;
    kernel.dtype = dtype;
    kernel.microkernel = microkernel;
    bl_amount zero = bl_plan_amount(planner, planner->algebra->zero);
    return add_argument(planner, (bl_argument){BL_PLACE_FUNCTION, bl_plan_function(planner, &kernel), zero});
}

bl_kernel_word bl_plan_scratch(bl_planner *planner, const bl_size *bytes) {
    bl_algebra *algebra = planner->algebra;
    bl_kernel_word offset = bl_plan_size(planner, planner->scratch_bytes);
    bytes = bl_scaled(algebra, bl_blocks_of(algebra, bytes, BL_BUFFER_ALIGNMENT), BL_BUFFER_ALIGNMENT);
    planner->scratch_bytes = bl_plus(algebra, planner->scratch_bytes, bytes);
    return offset;
}
