#include "frontend/python/cpython/bytecode/flow.h"

#include "frontend/python/cpython/named_objects.h"
#include "support/memory.h"

/* How many instructions a look ahead covers. */
enum { HORIZON = 24 };

static bool can_jump(const bl_instruction *instruction) {
    return instruction->delivery >= BL_JUMP;
}

static bool can_fall_through(const bl_bytecode *bytecode, const bl_instruction *instruction) {
    bool raises =
        instruction->operation == BL_DO_RERAISE ||
        (instruction->polyfill != NULL && strcmp(instruction->polyfill, ".statements:raise_exception") == 0);
    return instruction->delivery != BL_JUMP && instruction->operation != BL_DO_RETURN && !raises &&
           instruction->next < bytecode->unit_count;
}

static bl_place_kind kind_of_place(const bl_instruction *instruction, bl_instruction_kind on_global,
                                   bl_instruction_kind on_cell, PyObject *on_attribute, PyObject *on_item) {
    return instruction->operation == on_global     ? BL_GLOBAL
           : instruction->operation == on_cell     ? BL_CELL
           : instruction->function == on_attribute ? BL_ATTRIBUTE
           : instruction->function == on_item      ? BL_ITEM
                                                   : BL_NO_PLACE;
}

static bool stores_what_is_loaded(const bl_instruction *store, const bl_instruction *load) {
    return store->stored == load->loaded &&
           (load->loaded == BL_CELL ? store->argument == load->argument : store->object == load->object);
}

/* Looks ahead of a load for a store to the same name. CPython may switch threads in any call, so an exchange
 * holds no call. `self.calls += len(x)` counts all the same, since programmers take it for atomic. */
static bl_update_kind find_store(bl_bytecode *bytecode, const bl_instruction *load, int offset, int budget,
                                 bool has_branched) {
    for (bool has_computed = false; budget > 0; budget--) {
        bl_instruction *instruction = &bytecode->instructions[offset];
        if (stores_what_is_loaded(instruction, load)) {
            bool is_computed = has_computed && !has_branched;
            instruction->ends_update |= is_computed;
            return is_computed ? BL_COMPUTED_UPDATE : BL_EXCHANGE;
        }
        bool calls = instruction->operation == BL_DO_CALL || instruction->operation == BL_DO_CALL_UNPACKED;
        has_branched |= can_jump(instruction);
        has_computed |= calls || (instruction->operation == BL_DO_APPLY && instruction->delivery == BL_PUSH &&
                                  instruction->loaded == BL_NO_PLACE);
        if (calls && has_branched)
            break;
        if (can_jump(instruction) && instruction->target > offset &&
            find_store(bytecode, load, instruction->target, budget / 2, true) != BL_NO_UPDATE)
            return BL_EXCHANGE;
        if (!can_fall_through(bytecode, instruction))
            break;
        offset = instruction->next;
    }
    return BL_NO_UPDATE;
}

void bl_find_updates(bl_bytecode *bytecode) {
    PyObject *get_attribute = bl_object_at("builtins:getattr"), *get_item = bl_object_at("operator:getitem");
    PyObject *set_attribute = bl_object_at("builtins:setattr"), *set_item = bl_object_at("operator:setitem");
    bool is_store_ahead = false;
    for (int offset = bytecode->unit_count - 1; offset >= 0; offset--) {
        bl_instruction *instruction = &bytecode->instructions[offset];
        instruction->loaded =
            kind_of_place(instruction, BL_DO_LOAD_GLOBAL, BL_DO_LOAD_CELL, get_attribute, get_item);
        instruction->stored =
            kind_of_place(instruction, BL_DO_STORE_GLOBAL, BL_DO_STORE_CELL, set_attribute, set_item);
        is_store_ahead |= instruction->stored != BL_NO_PLACE;
        if (instruction->loaded != BL_NO_PLACE && is_store_ahead)
            instruction->update = find_store(bytecode, instruction, instruction->next, HORIZON, false);
    }
}

enum { TENSOR_WORK = -1 };

/* The goal is an offset, or any instruction that has had tensor work. */
static bool reaches(const bl_bytecode *bytecode, int start, int goal) {
    bool *is_seen = bl_allocate((size_t)bytecode->unit_count);
    BL_ARRAY(int) pending = {0};
    bool has_room = is_seen != NULL && BL_APPEND(pending, start), is_reached = false;
    while (has_room && pending.count > 0 && !is_reached) {
        int offset = pending.items[--pending.count];
        if (is_seen[offset])
            continue;
        is_seen[offset] = true;
        const bl_instruction *instruction = &bytecode->instructions[offset];
        is_reached = goal == TENSOR_WORK ? instruction->has_had_tensor_work : offset == goal;
        if (can_jump(instruction))
            has_room = BL_APPEND(pending, instruction->target);
        if (can_fall_through(bytecode, instruction))
            has_room &= BL_APPEND(pending, instruction->next);
    }
    bl_free(is_seen);
    bl_free(pending.items);
    return is_reached;
}

bool bl_may_reach_tensor_work(const bl_bytecode *bytecode, int offset) {
    return reaches(bytecode, offset, TENSOR_WORK);
}

bool bl_can_leave_loop(const bl_bytecode *bytecode, int offset) {
    const bl_instruction *branch = &bytecode->instructions[offset];
    if (!can_jump(branch) || !can_fall_through(bytecode, branch))
        return false;
    return reaches(bytecode, branch->target, offset) != reaches(bytecode, branch->next, offset);
}

/* To delete a variable reads it, since that fails if it is unbound. */
static bool reads_slot(const bl_instruction *instruction, int slot) {
    switch (instruction->operation) {
    case BL_DO_LOAD_LOCAL:
    case BL_DO_TAKE_LOCAL:
    case BL_DO_MAKE_CELL:
    case BL_DO_LOAD_CELL:
    case BL_DO_STORE_CELL:
        return instruction->argument == slot;
    case BL_DO_STORE_LOCAL:
        return instruction->argument == slot && instruction->input_count == 0;
    case BL_DO_LOAD_TWO:
        return bl_first_slot(instruction) == slot || bl_second_slot(instruction) == slot;
    case BL_DO_STORE_AND_LOAD:
        return bl_first_slot(instruction) != slot && bl_second_slot(instruction) == slot;
    default:
        return false;
    }
}

static bool assigns_slot(const bl_instruction *instruction, int slot) {
    switch (instruction->operation) {
    case BL_DO_STORE_LOCAL:
        return instruction->argument == slot;
    case BL_DO_STORE_AND_LOAD:
        return bl_first_slot(instruction) == slot;
    case BL_DO_STORE_TWO:
        return bl_first_slot(instruction) == slot || bl_second_slot(instruction) == slot;
    default:
        return false;
    }
}

bool bl_is_live(const bl_bytecode *bytecode, int offset, int slot) {
    bool *is_seen = bl_allocate((size_t)bytecode->unit_count);
    BL_ARRAY(int) pending = {0};
    bool is_dead = is_seen != NULL && BL_APPEND(pending, offset);
    while (is_dead && pending.count > 0) {
        offset = pending.items[--pending.count];
        const bl_instruction *instruction = &bytecode->instructions[offset];
        if (is_seen[offset])
            continue;
        is_seen[offset] = true;
        is_dead = !reads_slot(instruction, slot);
        if (assigns_slot(instruction, slot))
            continue;
        if (instruction->handler != BL_NO_HANDLER)
            is_dead &= BL_APPEND(pending, instruction->handler);
        if (can_jump(instruction))
            is_dead &= BL_APPEND(pending, instruction->target);
        if (can_fall_through(bytecode, instruction))
            is_dead &= BL_APPEND(pending, instruction->next);
    }
    bl_free(is_seen);
    bl_free(pending.items);
    return !is_dead;
}

int bl_holder_of_next_store(const bl_bytecode *bytecode, const bl_instruction *load) {
    const bl_instruction *last = load, *store = &bytecode->instructions[load->next];
    for (; !stores_what_is_loaded(store, load); last = store, store = &bytecode->instructions[store->next])
        if (can_jump(store) || !can_fall_through(bytecode, store))
            return -1;
    int slot = last->operation == BL_DO_LOAD_LOCAL ? last->argument
               : last->operation == BL_DO_LOAD_TWO ? bl_second_slot(last)
                                                   : -1;
    for (last = load; last != store; last = &bytecode->instructions[last->next])
        if (assigns_slot(last, slot))
            return -1;
    return load->loaded == BL_ATTRIBUTE ? slot : -1;
}

static const bl_instruction *next_of(const bl_bytecode *bytecode, const bl_instruction *instruction) {
    return &bytecode->instructions[instruction->next];
}

static bool matches_exception(const bl_instruction *instruction) {
    return instruction->polyfill != NULL && strcmp(instruction->polyfill, ".statements:match_exception") == 0;
}

/* The handlers of `with` and `finally` raise again. That of an `except` drops the exception, or matches it
 * with the classes that it loads. */
static bool is_except_clause(const bl_bytecode *bytecode, int handler) {
    const bl_instruction *instruction = &bytecode->instructions[handler];
    if (instruction->operation != BL_DO_PUSH_HANDLED)
        return false;
    instruction = &bytecode->instructions[instruction->next];
    if (instruction->operation == BL_DO_NOTHING && instruction->input_count == 1)
        return true;
    while (instruction->loaded != BL_NO_PLACE || instruction->operation == BL_DO_LOAD_LOCAL ||
           instruction->operation == BL_DO_BUILD_TUPLE)
        instruction = &bytecode->instructions[instruction->next];
    return matches_exception(instruction);
}

int bl_clause_of(const bl_bytecode *bytecode, int offset, bl_clause_kind kind) {
    int handler = bytecode->instructions[offset].handler;
    for (int depth = 0; depth < HORIZON && handler != BL_NO_HANDLER; depth++) {
        if (kind == BL_EXCEPT_CLAUSE ? is_except_clause(bytecode, handler)
                                     : bytecode->instructions[handler].operation == BL_DO_PUSH_HANDLED)
            return handler;
        handler = bytecode->instructions[handler].handler;
    }
    return BL_NO_HANDLER;
}

/* The instruction after a `try` statement's last clause, or NULL if a clause may match. */
static const bl_instruction *skip_clauses(const bl_bytecode *bytecode, const bl_instruction *instruction,
                                          bool (*misses)(void *context, PyObject *name), void *context) {
    for (int clause = 0; clause < HORIZON && instruction->operation == BL_DO_LOAD_GLOBAL; clause++) {
        for (; !matches_exception(instruction); instruction = next_of(bytecode, instruction))
            if (instruction->operation != BL_DO_BUILD_TUPLE &&
                (instruction->operation != BL_DO_LOAD_GLOBAL || !misses(context, instruction->object)))
                return NULL;
        const bl_instruction *jump = next_of(bytecode, instruction);
        if (jump->delivery != BL_JUMP_IF_FALSE)
            return NULL;
        instruction = &bytecode->instructions[jump->target];
    }
    return instruction;
}

bool bl_passes_all_handlers(const bl_bytecode *bytecode, int offset,
                            bool (*misses)(void *context, PyObject *name), void *context) {
    int handler = bytecode->instructions[offset].handler;
    for (int depth = 0; depth < HORIZON && handler != BL_NO_HANDLER; depth++) {
        const bl_instruction *instruction = &bytecode->instructions[handler];
        if (instruction->operation == BL_DO_PUSH_HANDLED)
            instruction = skip_clauses(bytecode, next_of(bytecode, instruction), misses, context);
        /* CPython's own handler around the clauses, which restores the exception that was being handled. */
        else if (instruction->operation == BL_DO_COPY &&
                 next_of(bytecode, instruction)->operation == BL_DO_POP_HANDLED)
            instruction = next_of(bytecode, next_of(bytecode, instruction));
        if (instruction == NULL || instruction->operation != BL_DO_RERAISE || instruction->input_count != 1)
            return false;
        handler = instruction->handler;
    }
    return handler == BL_NO_HANDLER;
}

/* Whether every way from here ends in a raise, with no loop. */
static bool only_raises(const bl_bytecode *bytecode, int start) {
    bool *is_reached = bl_allocate((size_t)bytecode->unit_count);
    bool raises = is_reached != NULL;
    for (int offset = start; raises && offset < bytecode->unit_count; offset++) {
        const bl_instruction *instruction = &bytecode->instructions[offset];
        if (offset != start && !is_reached[offset])
            continue;
        raises = instruction->operation != BL_DO_RETURN && instruction->operation != BL_DO_YIELD &&
                 (!can_jump(instruction) || instruction->target > offset);
        if (can_jump(instruction))
            is_reached[instruction->target] = true;
        if (can_fall_through(bytecode, instruction))
            is_reached[instruction->next] = true;
    }
    bl_free(is_reached);
    return raises;
}

bool bl_discards_result(const bl_bytecode *bytecode, int offset) {
    const bl_instruction *call = &bytecode->instructions[offset];
    if (call->operation != BL_DO_CALL)
        return false;
    const bl_instruction *next = next_of(bytecode, call);
    return next->operation == BL_DO_NOTHING && next->delivery == BL_DISCARD && next->input_count == 1;
}

bool bl_finds_raising_truth(const bl_bytecode *bytecode, int offset, bool *truth) {
    PyObject *same = bl_object_at("operator:truth"), *opposite = bl_object_at("operator:not_");
    const bl_instruction *branch = &bytecode->instructions[offset];
    bool is_negated = false;
    while (branch->delivery == BL_PUSH) {
        do
            branch = next_of(bytecode, branch);
        while (branch->operation == BL_DO_NOTHING && branch->delivery == BL_DISCARD &&
               branch->input_count == 0);
        if (branch->function != same && branch->function != opposite)
            return false;
        is_negated ^= branch->function == opposite;
    }
    if (branch->delivery != BL_JUMP_IF_TRUE && branch->delivery != BL_JUMP_IF_FALSE)
        return false;
    bool jump_raises = only_raises(bytecode, branch->target);
    *truth = (jump_raises == (branch->delivery == BL_JUMP_IF_TRUE)) != is_negated;
    return jump_raises != only_raises(bytecode, branch->next);
}
