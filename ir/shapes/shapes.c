#include "ir/shapes/shapes.h"

#include <stdio.h>
#include <string.h>

#include "ir/shapes/environment.h"

/* Restating one fact can enable another. Stopping early only leaves some less simple than they could be. */
enum { MAX_SETTLING_ROUNDS = 16 };

bool bl_relation_holds(int64_t left, bl_relation relation, int64_t right) {
    switch (relation) {
    case BL_EQUAL:
        return left == right;
    case BL_NOT_EQUAL:
        return left != right;
    case BL_LESS:
        return left < right;
    default:
        return left <= right;
    }
}

const char *bl_shape_guard_format(const bl_shape_guard *guard, char *buffer, size_t capacity) {
    static const char *const signs[] = {
        [BL_EQUAL] = "==", [BL_NOT_EQUAL] = "!=", [BL_LESS] = "<", [BL_LESS_EQUAL] = "<="};
    char left[128], right[128];
    (void)snprintf(buffer, capacity, "%s %s %s", bl_size_format(guard->left, left, sizeof left),
                   signs[guard->relation], bl_size_format(guard->right, right, sizeof right));
    return buffer;
}

bl_shapes *bl_shapes_create(bool should_record_events) {
    bl_shapes *shapes = bl_allocate(sizeof *shapes);
    if (shapes == NULL)
        return NULL;
    atomic_init(&shapes->references, 1);
    shapes->version = 1;
    shapes->should_record_events = should_record_events;
    return shapes;
}

bl_shapes *bl_shapes_retain(bl_shapes *shapes) {
    if (shapes != NULL)
        atomic_fetch_add(&shapes->references, 1);
    return shapes;
}

void bl_shapes_release(bl_shapes *shapes) {
    if (shapes == NULL || atomic_fetch_sub(&shapes->references, 1) > 1)
        return;
    bl_arena_free(&shapes->arena);
    bl_map_free(&shapes->interned);
    bl_free(shapes->memos.items);
    bl_free(shapes->symbols.items);
    bl_free(shapes->facts.items);
    bl_free(shapes->verbatim.items);
    bl_free(shapes->emitted.items);
    bl_free(shapes->events.items);
    bl_free(shapes);
}

const bl_error *bl_shapes_error(const bl_shapes *shapes) {
    return &shapes->error;
}

void bl_shapes_clear_error(bl_shapes *shapes) {
    shapes->error.status = BL_OK;
    shapes->error.message[0] = '\0';
}

const bl_size *bl_shapes_fail(bl_shapes *shapes, bl_status status, const char *message) {
    /* A lack of memory may have lost a guard, so nothing hides it. */
    if (status == BL_OUT_OF_MEMORY || (shapes->error.status == BL_OK && shapes->attempts == 0))
        bl_fail(&shapes->error, status, "%s", message);
    return NULL;
}

void bl_shapes_set_location(bl_shapes *shapes, const char *file, int line) {
    shapes->file = file;
    shapes->line = line;
}

int bl_shapes_symbol_count(const bl_shapes *shapes) {
    return (int)shapes->symbols.count;
}

const bl_size *bl_shapes_symbol(const bl_shapes *shapes, int number) {
    return shapes->symbols.items[number].size;
}

bool bl_shapes_prove(bl_shapes *shapes, const bl_size *left, bl_relation relation, const bl_size *right) {
    if (left == NULL || right == NULL || !bl_relation_holds(left->hint, relation, right->hint))
        return false;
    return left == right ||
           bl_bounds_prove(shapes, bl_size_simplify(shapes, left), relation, bl_size_simplify(shapes, right));
}

static void no_memory(bl_shapes *shapes) {
    bl_shapes_fail(shapes, BL_OUT_OF_MEMORY, "no memory for a shape guard");
}

static bl_shape_guard guard_of(bl_shapes *shapes, const bl_fact *fact) {
    const bl_size *value = bl_size_constant(shapes, fact->value);
    if (fact->kind == BL_AT_LEAST)
        return (bl_shape_guard){BL_LESS_EQUAL, value, fact->size};
    return (bl_shape_guard){fact->kind == BL_AT_MOST ? BL_LESS_EQUAL : BL_NOT_EQUAL, fact->size, value};
}

static bl_fact *find_fact(bl_shapes *shapes, const bl_size *size, bl_fact_kind kind, const int64_t *value) {
    for (size_t index = 0; index < shapes->facts.count; index++) {
        bl_fact *fact = &shapes->facts.items[index];
        if (fact->size == size && fact->kind == kind && !fact->is_hidden &&
            (value == NULL || fact->value == *value))
            return fact;
    }
    return NULL;
}

static void add_fact(bl_shapes *shapes, const bl_size *size, bl_fact_kind kind, int64_t value) {
    /* To exclude an end of the range is to move that end. */
    bl_range range = bl_bounds_of(shapes, size);
    if (kind == BL_OTHER_THAN && range.low < range.high && (value == range.low || value == range.high)) {
        kind = value == range.low ? BL_AT_LEAST : BL_AT_MOST;
        value += kind == BL_AT_LEAST ? 1 : -1;
    }
    while (kind != BL_OTHER_THAN && value != INT64_MIN && value != INT64_MAX &&
           find_fact(shapes, size, BL_OTHER_THAN, &value) != NULL)
        value += kind == BL_AT_LEAST ? 1 : -1;
    bl_fact *known = find_fact(shapes, size, kind, kind == BL_OTHER_THAN ? &value : NULL);
    if (known == NULL && !BL_APPEND(shapes->facts, (bl_fact){size, kind, value, false}))
        no_memory(shapes);
    if (known != NULL && (kind == BL_AT_LEAST ? value > known->value : value < known->value))
        known->value = value;
    shapes->version++;
}

static bool mentions(const bl_shapes *shapes, const bl_size *size, const bl_size *symbol) {
    if (size->kind == BL_SIZE_SYMBOL) {
        const bl_size *replacement = shapes->symbols.items[size->value].replacement;
        return size == symbol || (replacement != NULL && mentions(shapes, replacement, symbol));
    }
    for (int index = 0; index < size->operand_count; index++)
        if (mentions(shapes, size->operands[index], symbol))
            return true;
    return false;
}

/* Solves size == value for a symbol. It prefers a solution with no subtraction, whose range is easier to
 * see, and then the newest symbol. */
static bool solve(bl_shapes *shapes, const bl_size *size, int64_t value) {
    bl_polynomial terms;
    bl_polynomial_expand(&terms, size);
    bl_symbol best = {0};
    int best_subtractions = BL_MAX_TERMS + 1;
    for (int index = 0; index < terms.count; index++) {
        const bl_size *symbol = terms.terms[index].atoms[0];
        int64_t sign = terms.terms[index].coefficient;
        if (terms.terms[index].degree != 1 || symbol->kind != BL_SIZE_SYMBOL || (sign != 1 && sign != -1) ||
            shapes->symbols.items[symbol->value].replacement != NULL)
            continue;
        const bl_size *excess = bl_size_subtract(shapes, size, bl_size_constant(shapes, value));
        const bl_size *solution = bl_size_subtract(
            shapes, symbol, bl_size_multiply(shapes, bl_size_constant(shapes, sign), excess));
        int subtractions = 0;
        for (int other = 0; other < terms.count; other++)
            subtractions += other != index && (terms.terms[other].coefficient > 0) == (sign > 0);
        if (solution != NULL && !mentions(shapes, solution, symbol) && subtractions <= best_subtractions) {
            best = (bl_symbol){symbol, solution};
            best_subtractions = subtractions;
        }
    }
    if (best.size == NULL)
        return false;
    shapes->symbols.items[best.size->value] = best;
    shapes->version++;
    return true;
}

static void add_equality(bl_shapes *shapes, const bl_size *size, int64_t value) {
    if (solve(shapes, size, value))
        return;
    add_fact(shapes, size, BL_AT_LEAST, value);
    add_fact(shapes, size, BL_AT_MOST, value);
}

/* False if the guard has no normal form: it overflows, or can never hold. */
static bool add_normal_form(bl_shapes *shapes, bl_shape_guard guard) {
    /* The guard is `scale * size` in relation to `bound`. */
    bl_polynomial terms;
    bl_polynomial_expand(&terms, guard.left);
    if (!bl_polynomial_add_size(&terms, guard.right, -1) ||
        !bl_polynomial_add_constant(&terms, guard.relation == BL_LESS))
        return false;
    int64_t constant = bl_polynomial_take_constant(&terms);
    if (terms.count == 0 || constant == INT64_MIN)
        return false;
    int64_t bound = -constant;
    int64_t scale = bl_polynomial_take_content(&terms);
    const bl_size *size = bl_size_from_polynomial(shapes, &terms);
    if (size == NULL)
        return false;
    if (guard.relation == BL_EQUAL || guard.relation == BL_NOT_EQUAL) {
        if (bound % scale != 0)
            return false;
        if (guard.relation == BL_EQUAL) {
            add_equality(shapes, size, bound / scale);
            return true;
        }
        add_fact(shapes, size, BL_OTHER_THAN, bound / scale);
    } else if (scale > 0) {
        add_fact(shapes, size, BL_AT_MOST, bl_floor_divide(bound, scale));
    } else {
        add_fact(shapes, size, BL_AT_LEAST, -bl_floor_divide(bound, -scale));
    }
    bl_range range = bl_bounds_of(shapes, size);
    if (range.low == range.high)
        solve(shapes, size, range.low);
    return true;
}

static void add_guard(bl_shapes *shapes, bl_shape_guard guard) {
    guard.left = bl_size_simplify(shapes, guard.left);
    guard.right = bl_size_simplify(shapes, guard.right);
    if (guard.left == NULL || guard.right == NULL ||
        bl_bounds_prove(shapes, guard.left, guard.relation, guard.right))
        return;
    shapes->attempts++;
    bool is_added = add_normal_form(shapes, guard);
    shapes->attempts--;
    if (!is_added && !BL_APPEND(shapes->verbatim, guard))
        no_memory(shapes);
}

static void set_hidden(bl_shapes *shapes, size_t index, bool is_hidden) {
    shapes->facts.items[index].is_hidden = is_hidden;
    shapes->version++;
}

/* Restates each fact that the others simplify. The fact itself is hidden meanwhile, or it could prove itself
 * away. So each step keeps the conjunction of all guards as it was. */
static bool restate_facts(bl_shapes *shapes) {
    bool changed = false;
    size_t index = 0;
    for (size_t remaining = shapes->facts.count; remaining > 0; remaining--) {
        bl_fact fact = shapes->facts.items[index];
        if (fact.size->kind == BL_SIZE_SYMBOL &&
            shapes->symbols.items[fact.size->value].replacement == NULL) {
            index++;
            continue;
        }
        set_hidden(shapes, index, true);
        bl_shape_guard guard = guard_of(shapes, &fact);
        if (bl_size_simplify(shapes, fact.size) == fact.size || guard.left == NULL || guard.right == NULL) {
            set_hidden(shapes, index++, false);
            continue;
        }
        shapes->facts.count--;
        memmove(&shapes->facts.items[index], &shapes->facts.items[index + 1],
                (shapes->facts.count - index) * sizeof fact);
        add_guard(shapes, guard);
        changed = true;
    }
    return changed;
}

void bl_shapes_apply(bl_shapes *shapes, const bl_shape_event *event) {
    switch (event->kind) {
    case BL_EVENT_NEW_SYMBOL: {
        if (event->hint < event->range.low || event->hint > event->range.high) {
            bl_shapes_fail(shapes, BL_INVALID_ARGUMENT, "a symbol's value is outside its range");
            return;
        }
        const bl_size *symbol = bl_size_new_symbol(shapes, event->hint);
        if (event->range.low != INT64_MIN)
            bl_shapes_assume(shapes, bl_size_constant(shapes, event->range.low), BL_LESS_EQUAL, symbol);
        if (event->range.high != INT64_MAX)
            bl_shapes_assume(shapes, symbol, BL_LESS_EQUAL, bl_size_constant(shapes, event->range.high));
        return;
    }
    case BL_EVENT_SPECIALIZE:
        bl_shapes_assume(shapes, event->guard.left, BL_EQUAL, event->guard.right);
        return;
    case BL_EVENT_GUARD:
        add_guard(shapes, event->guard);
        for (int round = 0; round < MAX_SETTLING_ROUNDS; round++)
            if (!restate_facts(shapes))
                break;
        return;
    }
}

const bl_size *bl_shapes_new_symbol(bl_shapes *shapes, int64_t hint, bl_range range) {
    size_t index = shapes->symbols.count;
    bl_shapes_perform(shapes, &(bl_shape_event){.kind = BL_EVENT_NEW_SYMBOL, .hint = hint, .range = range});
    bool is_made = shapes->symbols.count > index && shapes->error.status != BL_OUT_OF_MEMORY;
    return is_made ? shapes->symbols.items[index].size : NULL;
}

void bl_shapes_assume(bl_shapes *shapes, const bl_size *left, bl_relation relation, const bl_size *right) {
    if (left != NULL && right != NULL && !bl_shapes_prove(shapes, left, relation, right))
        bl_shapes_perform(shapes,
                          &(bl_shape_event){.kind = BL_EVENT_GUARD, .guard = {relation, left, right}});
}

bool bl_shapes_decide(bl_shapes *shapes, const bl_size *left, bl_relation relation, const bl_size *right) {
    static const bl_relation reversed_negation[] = {[BL_EQUAL] = BL_NOT_EQUAL,
                                                    [BL_NOT_EQUAL] = BL_EQUAL,
                                                    [BL_LESS] = BL_LESS_EQUAL,
                                                    [BL_LESS_EQUAL] = BL_LESS};
    if (left == NULL || right == NULL)
        return false;
    bool holds = bl_relation_holds(left->hint, relation, right->hint);
    if (left->kind == BL_SIZE_CONSTANT && right->kind == BL_SIZE_CONSTANT)
        return holds;
    if (holds)
        bl_shapes_assume(shapes, left, relation, right);
    else
        bl_shapes_assume(shapes, right, reversed_negation[relation], left);
    return holds;
}

int64_t bl_shapes_specialize(bl_shapes *shapes, const bl_size *size) {
    if (size == NULL)
        return 0;
    if (!bl_size_is_constant(bl_size_simplify(shapes, size))) {
        bl_shape_guard guard = {BL_EQUAL, size, bl_size_constant(shapes, size->hint)};
        if (guard.right != NULL)
            bl_shapes_perform(shapes, &(bl_shape_event){.kind = BL_EVENT_SPECIALIZE, .guard = guard});
    }
    return size->hint;
}

static void emit(bl_shapes *shapes, bl_shape_guard guard) {
    if (!BL_APPEND(shapes->emitted, guard))
        no_memory(shapes);
}

/* A fact that the others prove stays hidden, so that two facts are never dropped for each other. */
static void hide_implied_facts(bl_shapes *shapes) {
    for (size_t index = shapes->facts.count; index-- > 0;) {
        set_hidden(shapes, index, true);
        bl_shape_guard guard = guard_of(shapes, &shapes->facts.items[index]);
        if (!bl_shapes_prove(shapes, guard.left, guard.relation, guard.right))
            set_hidden(shapes, index, false);
    }
}

static void emit_fact(bl_shapes *shapes, const bl_fact *fact) {
    bl_shape_guard guard = guard_of(shapes, fact);
    if (fact->kind == BL_AT_LEAST && find_fact(shapes, fact->size, BL_AT_MOST, &fact->value) != NULL)
        return;
    if (fact->kind == BL_AT_MOST && bl_bounds_of(shapes, fact->size).low == fact->value)
        guard.relation = BL_EQUAL;
    emit(shapes, guard);
}

bl_status bl_shapes_guards(bl_shapes *shapes, const bl_shape_guard **guards, size_t *count, bl_error *error) {
    shapes->emitted.count = 0;
    for (size_t index = 0; index < shapes->symbols.count; index++) {
        bl_symbol symbol = shapes->symbols.items[index];
        if (symbol.replacement != NULL)
            emit(shapes, (bl_shape_guard){BL_EQUAL, symbol.size, symbol.replacement});
    }
    hide_implied_facts(shapes);
    for (size_t index = 0; index < shapes->facts.count; index++)
        if (!shapes->facts.items[index].is_hidden)
            emit_fact(shapes, &shapes->facts.items[index]);
    for (size_t index = 0; index < shapes->facts.count; index++)
        set_hidden(shapes, index, false);
    for (size_t index = 0; index < shapes->verbatim.count; index++)
        emit(shapes, shapes->verbatim.items[index]);
    if (shapes->error.status == BL_OUT_OF_MEMORY)
        return bl_fail(error, BL_OUT_OF_MEMORY, "%s", shapes->error.message);
    *guards = shapes->emitted.items;
    *count = shapes->emitted.count;
    return BL_OK;
}
