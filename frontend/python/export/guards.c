#include "frontend/python/export/guards.h"

#include "frontend/python/recorder/core/names.h"

/* Its operands are marked already. */
static bool follows_dynamic_size(bl_shapes *shapes, const bl_source *source) {
    if (source->fetch == BL_FETCH_SIZE)
        return !bl_size_is_constant(bl_size_simplify(shapes, source->size));
    for (int index = 0; index < source->operand_count; index++)
        if (source->operands[index]->emitted.needs_symbols)
            return true;
    return false;
}

static bool calls_one_of(const bl_source *source, const char *const *paths, size_t count) {
    for (size_t index = 0; index < count; index++)
        if (source->key == bl_object_at(paths[index]))
            return true;
    return false;
}

static bool returns_its_operand(const bl_source *source) {
    static const char *const paths[] = {"builtins:int", "builtins:int.__index__", "builtins:int.__int__",
                                        "operator:index"};
    return source->operand_count == 1 && PyLong_CheckExact(source->operands[0]->object) &&
           calls_one_of(source, paths, BL_COUNT_OF(paths));
}

/* Whether it returns, and with one type, for every size. `1 << (n - 4)` and `max(n, 0.5)` do not. */
static bool is_total(const bl_source *source) {
    static const char *const paths[] = {
        "operator:add",           "operator:iadd",         "operator:sub",    "operator:isub",
        "operator:mul",           "operator:imul",         "operator:neg",    "builtins:abs",
        "builtins:str",           "builtins:repr",         "builtins:format", "builtins:str.format",
        "brushless._native:join", "brushless._native:pack"};
    static const char *const divisions[] = {"operator:floordiv", "operator:ifloordiv", "operator:mod",
                                            "operator:imod", "builtins:str.__mod__"};
    if (source->operand_count == 2 && calls_one_of(source, divisions, BL_COUNT_OF(divisions)))
        return PyUnicode_Check(source->object) || !source->operands[1]->emitted.needs_symbols;
    return returns_its_operand(source) || calls_one_of(source, paths, BL_COUNT_OF(paths));
}

/* Arithmetic is lazy, so an int or a str that decided nothing and reached no operator has no use. One that
 * was composed into a size has its guards among the shapes'. */
static bool matters(const bl_source *source) {
    if (!source->derived.is_arithmetic || source->is_specialized || source->derived.is_bound ||
        PyFloat_Check(source->object))
        return true;
    return source->size == NULL && !is_total(source);
}

/* NULL unless it is an int that has a form as a size. */
static const bl_size *as_size(bl_shapes *shapes, const bl_source *source) {
    if (!PyLong_CheckExact(source->object))
        return NULL;
    if (source->emitted.needs_symbols)
        return returns_its_operand(source) ? as_size(shapes, source->operands[0]) : source->size;
    int overflow;
    int64_t value = PyLong_AsLongLongAndOverflow(source->object, &overflow);
    return overflow == 0 ? bl_size_constant(shapes, value) : NULL;
}

/* Sequences compare their items with `is` first, so this is how `x.shape == y.shape` arrives. */
static bool guard_identity(bl_shapes *shapes, const bl_source *source) {
    const bl_size *left = as_size(shapes, source->operands[0]);
    const bl_size *right = as_size(shapes, source->operands[1]);
    (void)bl_shapes_decide(shapes, left, BL_EQUAL, right);
    return left != NULL && right != NULL;
}

static bool guard_conversion(bl_shapes *shapes, const bl_source *source) {
    const bl_size *size = as_size(shapes, source);
    if (source->derived.is_bound)
        (void)bl_shapes_decide(shapes, source->size, BL_EQUAL, size);
    if (source->is_specialized)
        (void)bl_shapes_specialize(shapes, size);
    return size != NULL;
}

/* False if no shape guard can stand for the source. */
static bool guard_source(bl_shapes *shapes, const bl_source *source) {
    if (source->fetch == BL_FETCH_SIZE || !matters(source))
        return true;
    if (source->key == bl_object_at("operator:is_") && source->operand_count == 2)
        return guard_identity(shapes, source);
    return returns_its_operand(source) && guard_conversion(shapes, source);
}

bl_status bl_export_guard_derived_values(bl_recorder *recorder, bl_error *error) {
    for (size_t index = 0; index < recorder->sources.count; index++) {
        bl_source *source = recorder->sources.items[index];
        source->emitted.needs_symbols = source->is_fetched && follows_dynamic_size(recorder->shapes, source);
        if (source->emitted.needs_symbols && !guard_source(recorder->shapes, source))
            return bl_fail(
                error, BL_UNSUPPORTED,
                "a dynamic size is given to Python's %s. An object has only integer +, -, *, //, %%, "
                "min, max and comparisons: for the rest, compute with torch.tensor(size)",
                bl_qualified_name(recorder, source->key));
    }
    return BL_OK;
}

/* The source that makes this one differ between runs, or NULL. `roots` has that of each earlier source. */
static bl_source *volatile_root(bl_source *source, bl_source *const *roots) {
    static const char *const paths[] = {"builtins:id", "_thread:get_ident"};
    if (source->fetch != BL_FETCH_CALL)
        return source->parent != NULL ? roots[source->parent->id] : NULL;
    if (calls_one_of(source, paths, BL_COUNT_OF(paths)) ||
        (source->key == bl_object_at("builtins:hash") && !source->derived.is_arithmetic))
        return source;
    for (int index = 0; index < source->operand_count; index++)
        if (roots[source->operands[index]->id] != NULL && source->derived.is_arithmetic)
            return roots[source->operands[index]->id];
    return NULL;
}

bl_status bl_export_refuse_volatile_values(bl_recorder *recorder, bl_error *error) {
    bl_source **roots =
        (bl_source **)bl_arena_allocate(&recorder->arena, recorder->sources.count * sizeof *roots);
    if (roots == NULL)
        return bl_fail(error, BL_OUT_OF_MEMORY, "no memory to export");
    for (size_t index = 0; index < recorder->sources.count; index++) {
        bl_source *source = recorder->sources.items[index];
        roots[index] = source->is_fetched ? volatile_root(source, roots) : NULL;
        if (roots[index] != NULL &&
            (source->is_specialized || source->size != NULL || PyFloat_Check(source->object)))
            return bl_fail(error, BL_UNSUPPORTED, "the result depends on %s, which differs between runs",
                           bl_source_name(recorder, roots[index]));
    }
    return BL_OK;
}
