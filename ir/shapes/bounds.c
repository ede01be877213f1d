/* What the guards so far say about a size: its range, and proofs of relations. */
#include "ir/shapes/environment.h"

/* A proof that runs out of steps only costs a guard that was not needed. */
enum { PROOF_STEPS = 96, PROOF_DEPTH = 8 };

static const bl_range unbounded = {INT64_MIN, INT64_MAX};

static int64_t smaller(int64_t left, int64_t right) {
    return left < right ? left : right;
}

static int64_t larger(int64_t left, int64_t right) {
    return left > right ? left : right;
}

static bool is_infinite(int64_t bound) {
    return bound == INT64_MIN || bound == INT64_MAX;
}

static int64_t add_bounds(int64_t left, int64_t right, int64_t infinity) {
    int64_t sum;
    return is_infinite(left) || is_infinite(right) || __builtin_add_overflow(left, right, &sum) ? infinity
                                                                                                : sum;
}

static int64_t multiply_bounds(int64_t left, int64_t right) {
    int64_t product;
    if (left == 0 || right == 0)
        return 0;
    if (is_infinite(left) || is_infinite(right) || __builtin_mul_overflow(left, right, &product))
        return (left < 0) != (right < 0) ? INT64_MIN : INT64_MAX;
    return product;
}

static bl_range add_ranges(bl_range left, bl_range right) {
    return (bl_range){add_bounds(left.low, right.low, INT64_MIN),
                      add_bounds(left.high, right.high, INT64_MAX)};
}

static bl_range hull(const int64_t corners[4]) {
    bl_range range = {corners[0], corners[0]};
    for (int index = 1; index < 4; index++)
        range = (bl_range){smaller(range.low, corners[index]), larger(range.high, corners[index])};
    /* A range that lies wholly beyond 64 bits must not look like a single value. */
    return range.low == range.high && is_infinite(range.low) ? unbounded : range;
}

static bl_range multiply_ranges(bl_range left, bl_range right) {
    return hull((int64_t[]){multiply_bounds(left.low, right.low), multiply_bounds(left.low, right.high),
                            multiply_bounds(left.high, right.low), multiply_bounds(left.high, right.high)});
}

static int64_t divide_bounds(int64_t left, int64_t positive) {
    return is_infinite(left) ? left : bl_floor_divide(left, positive);
}

static bl_range divide_ranges(bl_range left, bl_range right) {
    if (right.low < 0 || right.high < 1)
        return unbounded;
    /* A divisor of zero fails the check. */
    right.low = larger(right.low, 1);
    return hull((int64_t[]){divide_bounds(left.low, right.low), divide_bounds(left.low, right.high),
                            divide_bounds(left.high, right.low), divide_bounds(left.high, right.high)});
}

static bl_range modulo_ranges(bl_range left, bl_range right) {
    bl_range range = {right.low < 0 ? add_bounds(right.low, 1, INT64_MIN) : 0,
                      right.high > 0 ? add_bounds(right.high, -1, INT64_MAX) : 0};
    if (left.low >= 0 && right.low >= 0)
        range.high = smaller(range.high, left.high);
    return range;
}

static bl_range exactly(int64_t value) {
    return (bl_range){value, value};
}

static bl_range narrow(bl_range range, const bl_fact *fact) {
    if (fact->kind == BL_AT_LEAST)
        range.low = larger(range.low, fact->value);
    if (fact->kind == BL_AT_MOST)
        range.high = smaller(range.high, fact->value);
    return range;
}

static bl_range atom_range(bl_shapes *shapes, const bl_size *size) {
    bl_range range = unbounded;
    if (size->kind != BL_SIZE_SYMBOL) {
        bl_range left = bl_bounds_of(shapes, size->operands[0]);
        bl_range right = bl_bounds_of(shapes, size->operands[1]);
        if (size->kind == BL_SIZE_FLOOR_DIVIDE)
            range = divide_ranges(left, right);
        else if (size->kind == BL_SIZE_MODULO)
            range = modulo_ranges(left, right);
        else if (size->kind == BL_SIZE_MINIMUM)
            range = (bl_range){smaller(left.low, right.low), smaller(left.high, right.high)};
        else
            range = (bl_range){larger(left.low, right.low), larger(left.high, right.high)};
    }
    for (size_t index = 0; index < shapes->facts.count; index++)
        if (shapes->facts.items[index].size == size && !shapes->facts.items[index].is_hidden)
            range = narrow(range, &shapes->facts.items[index]);
    return range;
}

/* whole = scale * core + constant, where the core is in the normal form of facts. */
typedef struct normal_form {
    bl_polynomial core;
    int64_t scale, constant, hint;
} normal_form;

static bool normalize(const bl_polynomial *whole, normal_form *form) {
    form->core.count = whole->count;
    for (int index = 0; index < whole->count; index++)
        form->core.terms[index] = whole->terms[index];
    form->constant = bl_polynomial_take_constant(&form->core);
    form->scale = bl_polynomial_take_content(&form->core);
    return bl_polynomial_hint(&form->core, &form->hint);
}

static bool is_about(const bl_fact *fact, const normal_form *form) {
    return !fact->is_hidden && fact->size->hint == form->hint && bl_polynomial_is(&form->core, fact->size);
}

static bl_range polynomial_range(bl_shapes *shapes, const bl_polynomial *polynomial) {
    normal_form form;
    bool has_hint = normalize(polynomial, &form);
    bl_range range = exactly(0);
    for (int index = 0; index < form.core.count; index++) {
        const bl_monomial *term = &form.core.terms[index];
        bl_range product = exactly(term->coefficient);
        for (int atom = 0; atom < term->degree; atom++)
            product = multiply_ranges(product, bl_bounds_of(shapes, term->atoms[atom]));
        range = add_ranges(range, product);
    }
    for (size_t index = 0; has_hint && index < shapes->facts.count; index++)
        if (is_about(&shapes->facts.items[index], &form))
            range = narrow(range, &shapes->facts.items[index]);
    return add_ranges(multiply_ranges(range, exactly(form.scale)), exactly(form.constant));
}

static bl_range compound_range(bl_shapes *shapes, const bl_size *size) {
    bl_polynomial polynomial;
    bl_polynomial_expand(&polynomial, size);
    return polynomial_range(shapes, &polynomial);
}

bl_range bl_bounds_of(bl_shapes *shapes, const bl_size *size) {
    if (size->kind == BL_SIZE_CONSTANT)
        return exactly(size->value);
    /* Nothing below interns a size, so the memo stays in place. */
    bl_size_memo *memo = &shapes->memos.items[size->id];
    if (memo->range_version != shapes->version) {
        bool is_compound = size->kind == BL_SIZE_SUM || size->kind == BL_SIZE_PRODUCT;
        memo->range = is_compound ? compound_range(shapes, size) : atom_range(shapes, size);
        memo->range_version = shapes->version;
    }
    return memo->range;
}

/* To prove that atom * with + without is not negative, where `with` has a known sign, it is enough to prove
 * it with the atom at its worst bound. */
typedef struct proof {
    bl_shapes *shapes;
    int steps_left, depth;
} proof;

typedef struct elimination {
    const bl_size *atom;
    bl_polynomial with, without;
    bool needs_lower_bound;
} elimination;

static bool is_nonnegative(proof *state, const bl_polynomial *polynomial);

/* Tries the bound (size + addend) / divisor. A NULL size is zero. */
static bool try_bound(proof *state, const elimination *step, const bl_size *size, int64_t addend,
                      int64_t divisor) {
    bl_polynomial bound, goal;
    bound.count = 0;
    goal.count = 0;
    if (size != NULL)
        bl_polynomial_expand(&bound, size);
    /* The goal is an integer, so it is enough that it exceeds -1. */
    return bl_polynomial_add_constant(&bound, addend) && bl_polynomial_add(&goal, &step->without, divisor) &&
           bl_polynomial_add_product(&goal, &bound, &step->with) &&
           bl_polynomial_add_constant(&goal, divisor - 1) && is_nonnegative(state, &goal);
}

static bool try_definition(proof *state, const elimination *step) {
    if (step->atom->kind == BL_SIZE_SYMBOL)
        return false;
    const bl_size *left = step->atom->operands[0];
    const bl_size *right = step->atom->operands[1];
    bool lower = step->needs_lower_bound;
    switch (step->atom->kind) {
    case BL_SIZE_FLOOR_DIVIDE:
        if (bl_size_is_constant(right) && right->value > 0)
            return try_bound(state, step, left, lower ? 1 - right->value : 0, right->value);
        return !lower && bl_bounds_of(state->shapes, left).low >= 0 &&
               bl_bounds_of(state->shapes, right).low > 0 && try_bound(state, step, left, 0, 1);
    case BL_SIZE_MODULO:
        return !lower && bl_bounds_of(state->shapes, right).low > 0 &&
               (try_bound(state, step, right, -1, 1) ||
                (bl_bounds_of(state->shapes, left).low >= 0 && try_bound(state, step, left, 0, 1)));
    default:
        if (lower == (step->atom->kind == BL_SIZE_MAXIMUM))
            return try_bound(state, step, left, 0, 1) || try_bound(state, step, right, 0, 1);
        return try_bound(state, step, left, 0, 1) && try_bound(state, step, right, 0, 1);
    }
}

/* A fact such as `atom - x >= 2` bounds the atom by x + 2. */
static bool try_fact(proof *state, const elimination *step, const bl_fact *fact) {
    if (fact->is_hidden || fact->kind == BL_OTHER_THAN || fact->size->kind != BL_SIZE_SUM ||
        fact->value == INT64_MIN)
        return false;
    int64_t sign = 0;
    for (int index = 0; index < fact->size->operand_count; index++) {
        const bl_size *term = fact->size->operands[index];
        if (term == step->atom)
            sign = 1;
        else if (term->kind == BL_SIZE_PRODUCT && term->value == -1 && term->operand_count == 1 &&
                 term->operands[0] == step->atom)
            sign = -1;
    }
    if (sign == 0 || ((sign > 0) == (fact->kind == BL_AT_LEAST)) != step->needs_lower_bound)
        return false;
    bl_polynomial bound, goal;
    bl_polynomial_expand(&bound, step->atom);
    goal.count = 0;
    return bl_polynomial_add_size(&bound, fact->size, -sign) &&
           bl_polynomial_add_constant(&bound, sign * fact->value) &&
           bl_polynomial_add(&goal, &step->without, 1) &&
           bl_polynomial_add_product(&goal, &bound, &step->with) && is_nonnegative(state, &goal);
}

static bool eliminate(proof *state, const bl_polynomial *polynomial, const bl_size *atom) {
    elimination step;
    step.atom = atom;
    bl_polynomial_split(polynomial, atom, &step.with, &step.without);
    step.needs_lower_bound = is_nonnegative(state, &step.with);
    if (!step.needs_lower_bound &&
        !(bl_polynomial_scale(&step.with, -1) && is_nonnegative(state, &step.with) &&
          bl_polynomial_scale(&step.with, -1)))
        return false;
    if (try_definition(state, &step))
        return true;
    bl_range range = bl_bounds_of(state->shapes, atom);
    int64_t bound = step.needs_lower_bound ? range.low : range.high;
    if (!is_infinite(bound) && try_bound(state, &step, NULL, bound, 1))
        return true;
    for (size_t index = 0; index < state->shapes->facts.count; index++)
        if (try_fact(state, &step, &state->shapes->facts.items[index]))
            return true;
    return false;
}

static bool occurs_before(const bl_polynomial *polynomial, int term_index, int atom_index) {
    const bl_size *atom = polynomial->terms[term_index].atoms[atom_index];
    for (int index = 0; index <= term_index; index++) {
        int count = index == term_index ? atom_index : polynomial->terms[index].degree;
        for (int other = 0; other < count; other++)
            if (polynomial->terms[index].atoms[other] == atom)
                return true;
    }
    return false;
}

static bool is_nonnegative(proof *state, const bl_polynomial *polynomial) {
    /* What is false in the recorded call has no proof, which prunes most of the search. */
    int64_t hint;
    if (bl_polynomial_hint(polynomial, &hint) && hint < 0)
        return false;
    if (polynomial_range(state->shapes, polynomial).low >= 0)
        return true;
    if (state->depth == PROOF_DEPTH)
        return false;
    state->depth++;
    bool proven = false;
    for (int index = 0; index < polynomial->count && !proven; index++)
        for (int atom = 0; atom < polynomial->terms[index].degree && !proven; atom++)
            proven = !occurs_before(polynomial, index, atom) && state->steps_left-- > 0 &&
                     eliminate(state, polynomial, polynomial->terms[index].atoms[atom]);
    state->depth--;
    return proven;
}

/* Proves left + margin <= right. */
static bool prove_below(bl_shapes *shapes, const bl_size *left, int margin, const bl_size *right) {
    if (!bl_relation_holds(left->hint, margin > 0 ? BL_LESS : BL_LESS_EQUAL, right->hint))
        return false;
    if (bl_relation_holds(bl_bounds_of(shapes, left).high, margin > 0 ? BL_LESS : BL_LESS_EQUAL,
                          bl_bounds_of(shapes, right).low))
        return true;
    bl_polynomial difference;
    bl_polynomial_expand(&difference, right);
    return bl_polynomial_add_size(&difference, left, -1) &&
           bl_polynomial_add_constant(&difference, -margin) &&
           is_nonnegative(&(proof){shapes, PROOF_STEPS, 0}, &difference);
}

static bool prove_excluded(bl_shapes *shapes, const bl_size *left, const bl_size *right) {
    bl_polynomial difference;
    normal_form form;
    bl_polynomial_expand(&difference, left);
    if (!bl_polynomial_add_size(&difference, right, -1) || !normalize(&difference, &form) ||
        form.constant == INT64_MIN)
        return false;
    if (form.constant % form.scale != 0)
        return true;
    for (size_t index = 0; index < shapes->facts.count; index++) {
        const bl_fact *fact = &shapes->facts.items[index];
        if (fact->kind == BL_OTHER_THAN && fact->value == -form.constant / form.scale &&
            is_about(fact, &form))
            return true;
    }
    return false;
}

bool bl_bounds_prove(bl_shapes *shapes, const bl_size *left, bl_relation relation, const bl_size *right) {
    if (left == NULL || right == NULL || !bl_relation_holds(left->hint, relation, right->hint))
        return false;
    if (left == right || (bl_size_is_constant(left) && bl_size_is_constant(right)))
        return true;
    switch (relation) {
    case BL_EQUAL:
        return prove_below(shapes, left, 0, right) && prove_below(shapes, right, 0, left);
    case BL_NOT_EQUAL:
        return prove_below(shapes, left, 1, right) || prove_below(shapes, right, 1, left) ||
               prove_excluded(shapes, left, right);
    default:
        return prove_below(shapes, left, relation == BL_LESS, right);
    }
}

bl_range bl_size_range(bl_shapes *shapes, const bl_size *size) {
    if (size == NULL)
        return unbounded;
    size = bl_size_simplify(shapes, size);
    bl_range range = bl_bounds_of(shapes, size);
    /* Intervals miss that s0*s1 - s1 is not negative, and the sign is what callers most want. */
    for (int64_t low = 1; low >= 0 && low > range.low; low--)
        if (bl_bounds_prove(shapes, bl_size_constant(shapes, low), BL_LESS_EQUAL, size))
            range.low = low;
    return range;
}
