#include "frontend/python/recorder/core/arithmetic.h"
#include "frontend/python/recorder/core/keys.h"

#include "frontend/python/recorder/core/containers.h"
#include "frontend/python/recorder/core/names.h"
#include "frontend/python/recorder/core/sources.h"
#include "frontend/python/recorder/core/stops.h"
#include "frontend/python/recorder/core/values.h"

/* Only ints below this become symbols, so that a product of two fits in 64 bits. */
static const int64_t symbol_limit = INT64_C(1) << 31;
/* A longer chain of arithmetic is specialized, which bounds the recursion over it. A loop ends its segment
 * at half this length.
 */
enum { MAX_CHAIN = 200, MAX_OPERANDS = 64 };

typedef const bl_size *(*size_builder)(bl_shapes *shapes, const bl_size *left, const bl_size *right);

static size_builder size_builder_of(PyObject *function) {
    static const struct {
        const char *path, *in_place_path;
        size_builder build;
    } builders[] = {
        {"operator:add", "operator:iadd", bl_size_add},
        {"operator:sub", "operator:isub", bl_size_subtract},
        {"operator:mul", "operator:imul", bl_size_multiply},
        {"operator:floordiv", "operator:ifloordiv", bl_size_floor_divide},
        {"operator:mod", "operator:imod", bl_size_modulo},
        {"builtins:min", "builtins:min", bl_size_minimum},
        {"builtins:max", "builtins:max", bl_size_maximum},
    };
    for (size_t index = 0; index < BL_COUNT_OF(builders); index++)
        if (function == bl_object_at(builders[index].path) ||
            function == bl_object_at(builders[index].in_place_path))
            return builders[index].build;
    return NULL;
}

static const bl_size *size_of_source(bl_recorder *recorder, bl_source *source);

static bool fits_symbol(PyObject *integer) {
    int overflow;
    int64_t value = PyLong_AsLongLongAndOverflow(integer, &overflow);
    return overflow == 0 && value > -symbol_limit && value < symbol_limit;
}

static bool are_sizes(bl_source *const *operands, int count) {
    for (int index = 0; index < count; index++)
        if (!PyLong_CheckExact(operands[index]->object) ||
            (!operands[index]->is_specialized && operands[index]->size == NULL &&
             !fits_symbol(operands[index]->object)))
            return false;
    return true;
}

/* `math.ceil(a / b)` and the like, which a double gets exactly right while `a` is below 2**53. */
static const bl_size *round_quotient(bl_recorder *recorder, PyObject *function, const bl_source *quotient) {
    bool is_ceiling = function == bl_object_at("math:ceil");
    if ((!is_ceiling && function != bl_object_at("math:floor") && function != (PyObject *)&PyLong_Type) ||
        !quotient->derived.is_arithmetic || quotient->key != bl_object_at("operator:truediv") ||
        !are_sizes(quotient->operands, 2))
        return NULL;
    bl_shapes *shapes = recorder->shapes;
    const bl_size *dividend = size_of_source(recorder, quotient->operands[0]);
    const bl_size *divisor = size_of_source(recorder, quotient->operands[1]);
    const bl_size *one = bl_size_constant(shapes, 1), *limit = bl_size_constant(shapes, INT64_C(1) << 53);
    if (dividend == NULL || divisor == NULL || one == NULL || limit == NULL ||
        !bl_shapes_decide(shapes, one, BL_LESS_EQUAL, divisor) ||
        !bl_shapes_decide(shapes, bl_size_constant(shapes, 0), BL_LESS_EQUAL, dividend) ||
        !bl_shapes_decide(shapes, dividend, BL_LESS, limit))
        return NULL;
    if (is_ceiling)
        dividend = bl_size_add(shapes, dividend, bl_size_subtract(shapes, divisor, one));
    return bl_size_floor_divide(shapes, dividend, divisor);
}

/* NULL if the call has no form as a size. */
static const bl_size *compose(bl_recorder *recorder, PyObject *function, bl_source *const *operands,
                              int count) {
    bl_shapes *shapes = recorder->shapes;
    bool takes_float = count == 1 && PyFloat_CheckExact(operands[0]->object);
    if (!takes_float && !are_sizes(operands, count))
        return NULL;
    const bl_size *zero = bl_size_constant(shapes, 0), *result = NULL;
    size_builder build = count == 2 ? size_builder_of(function) : NULL;
    if (takes_float) {
        result = round_quotient(recorder, function, operands[0]);
    } else if (count == 1 && function == bl_object_at("operator:neg")) {
        result = bl_size_subtract(shapes, zero, size_of_source(recorder, operands[0]));
    } else if (build != NULL) {
        const bl_size *left = size_of_source(recorder, operands[0]),
                      *right = size_of_source(recorder, operands[1]);
        if (right != NULL && zero != NULL && (build == bl_size_floor_divide || build == bl_size_modulo))
            (void)bl_shapes_decide(shapes, right, BL_NOT_EQUAL, zero);
        result = build(shapes, left, right);
    }
    if (result == NULL && bl_shapes_error(shapes)->status == BL_OVERFLOW)
        bl_shapes_clear_error(shapes);
    return result;
}

static const bl_size *size_of_source(bl_recorder *recorder, bl_source *source) {
    if (source->size != NULL && !source->is_specialized)
        return source->size;
    int overflow;
    int64_t value = PyLong_AsLongLongAndOverflow(source->object, &overflow);
    if (overflow == 0 && bl_varies(recorder, source)) {
        if (source->derived.is_arithmetic)
            source->size = compose(recorder, source->key, source->operands, source->operand_count);
        if (source->size == NULL && fits_symbol(source->object)) {
            bl_name_next_symbol(recorder, bl_source_name(recorder, source));
            source->size =
                bl_shapes_new_symbol(recorder->shapes, value, (bl_range){-symbol_limit, symbol_limit});
            source->derived.is_bound = source->size != NULL;
            recorder->integer_fact_count++;
        }
        if (source->size != NULL)
            return source->size;
    }
    bl_specialize_source(recorder, source);
    return overflow == 0 ? bl_size_constant(recorder->shapes, value) : NULL;
}

const bl_size *bl_size_of(bl_recorder *recorder, PyObject *integer) {
    bl_source *source = bl_source_of(recorder, integer);
    if (source != NULL)
        return size_of_source(recorder, source);
    int overflow;
    int64_t value = PyLong_AsLongLongAndOverflow(integer, &overflow);
    return overflow == 0 ? bl_size_constant(recorder->shapes, value) : NULL;
}

PyObject *bl_integer_of(bl_recorder *recorder, const bl_size *size) {
    PyObject *integer = PyLong_FromLongLong(size->hint);
    if (integer == NULL || bl_size_is_constant(size))
        return integer;
    uint64_t hash = bl_hash_combine(BL_FETCH_SIZE, (uintptr_t)size);
    bl_source *source = bl_map_get(&recorder->by_place, hash);
    if (source == NULL || source->fetch != BL_FETCH_SIZE || source->size != size) {
        source = bl_source_add(recorder, BL_FETCH_SIZE, NULL, 0, NULL);
        if (source == NULL)
            return integer;
        source->size = size;

        (void)bl_source_fetch(recorder, source, integer);
        (void)bl_map_set(&recorder->by_place, hash, source);
    }
    Py_SETREF(integer, Py_NewRef(source->traced));
    return integer;
}

/* True if the comparison is now guarded through the shape environment. */
static bool decide(bl_recorder *recorder, PyObject *function, bl_source *const *operands, int count) {
    static const struct {
        const char *path;
        bl_relation relation;
        bool is_swapped;
    } comparisons[] = {
        {"operator:eq", BL_EQUAL, false},      {"operator:ne", BL_EQUAL, false},
        {"operator:lt", BL_LESS, false},       {"operator:gt", BL_LESS, true},
        {"operator:le", BL_LESS_EQUAL, false}, {"operator:ge", BL_LESS_EQUAL, true},
        {"operator:truth", BL_EQUAL, false},
    };
    for (size_t index = 0; index < BL_COUNT_OF(comparisons); index++) {
        if (function != bl_object_at(comparisons[index].path) || count < 1 || !are_sizes(operands, count))
            continue;
        const bl_size *left = size_of_source(recorder, operands[0]);
        const bl_size *right =
            count > 1 ? size_of_source(recorder, operands[1]) : bl_size_constant(recorder->shapes, 0);
        if (left == NULL || right == NULL)
            return false;
        bool is_swapped = comparisons[index].is_swapped;
        (void)bl_shapes_decide(recorder->shapes, is_swapped ? right : left, comparisons[index].relation,
                               is_swapped ? left : right);
        return true;
    }
    return false;
}

static bl_source *add_arithmetic(bl_recorder *recorder, PyObject *function, bl_source *const *operands,
                                 int count, PyObject *result) {
    bl_source *source = bl_source_call(recorder, function, operands, count);
    if (source == NULL || source->is_fetched)
        return source;
    source->derived.is_arithmetic = true;
    for (int index = 0; index < count; index++)
        if (operands[index]->derived.is_arithmetic)
            source->word = Py_MAX(source->word, operands[index]->word + 1);
    (void)bl_source_fetch(recorder, source, result);
    recorder->has_long_chain |= source->word > MAX_CHAIN / 2 && bl_varies(recorder, source);
    /* An atom has no stand-in to keep it lazy. */
    if (source->is_specialized || source->word > MAX_CHAIN) {
        source->is_specialized = false;
        bl_specialize_source(recorder, source);
    }
    return source;
}

typedef struct operands {
    bl_source *sources[MAX_OPERANDS];
    int count;
    bool is_lazy, has_size;
} operands;

/* False if the values cannot all be operands of a source. */
static bool collect(bl_recorder *recorder, PyObject *const *values, Py_ssize_t count, operands *result,
                    bool is_nested) {
    *result = (operands){.count = (int)count};
    for (Py_ssize_t index = 0; index < count; index++) {
        PyObject *value = values[index];
        bl_source *source = bl_source_of(recorder, value);
        operands items;
        if (index == MAX_OPERANDS || bl_is_deferred(recorder, value))
            return false;
        if (bl_is_constant(recorder, value)) {
            if (!bl_specialize(recorder, value))
                return false;
            source = bl_source_constant(recorder, bl_original(recorder, value));
        } else if (PyTuple_CheckExact(value) && !is_nested && bl_track_elements(recorder, value) &&
                   collect(recorder, PySequence_Fast_ITEMS(value), PyTuple_GET_SIZE(value), &items, true)) {
            source = add_arithmetic(recorder, bl_object_at("brushless._native:pack"), items.sources,
                                    items.count, value);
        } else if (!bl_is_scalar(value)) {
            return false;
        }
        if (source == NULL)
            return false;
        result->sources[index] = source;
        result->is_lazy |= !source->is_specialized;
        result->has_size |= source->fetch == BL_FETCH_SIZE && !source->is_specialized;
    }
    return true;
}

static void specialize_operands(bl_recorder *recorder, const operands *inputs) {
    for (int index = 0; index < inputs->count; index++)
        bl_specialize_source(recorder, inputs->sources[index]);
}

static void note_decision(bl_recorder *recorder, PyObject *function, const operands *inputs, bool answer) {
    bl_decision decision = {bl_source_call(recorder, function, inputs->sources, inputs->count), answer};
    if (decision.source == NULL || !BL_APPEND(recorder->decisions, decision))
        bl_abandon(recorder);
}

/* Whether a large operand would make the call take long, or fill the memory. */
static bool can_explode(PyObject *function, PyObject *result) {
    static const char *const paths[] = {"operator:pow",    "operator:ipow",    "builtins:pow",
                                        "operator:lshift", "operator:ilshift", "math:factorial",
                                        "math:comb",       "math:perm"};
    if (PyUnicode_CheckExact(result))
        return size_builder_of(function) == bl_size_multiply;
    for (size_t index = 0; PyLong_CheckExact(result) && index < BL_COUNT_OF(paths); index++)
        if (function == bl_object_at(paths[index]))
            return true;
    return false;
}

/* A check tests its shape guards last. For `2**n if n < 9 else 0` it would thus compute the power before it
 * tests `n < 9`. So the comparisons so far become sources, which are tested in the program's order. */
static void guard_decisions_in_order(bl_recorder *recorder) {
    for (size_t index = 0; index < recorder->decisions.count; index++) {
        bl_decision decision = recorder->decisions.items[index];
        if (!decision.source->is_fetched)
            (void)bl_source_fetch(recorder, decision.source, decision.answer ? Py_True : Py_False);
    }
    recorder->decisions.count = 0;
}

static bool compares_ids(PyObject *function, const operands *inputs) {
    return inputs->count == 2 && bl_is_id(inputs->sources[0]) && bl_is_id(inputs->sources[1]) &&
           (function == bl_object_at("operator:eq") || function == bl_object_at("operator:ne") ||
            function == bl_object_at("builtins:int.__eq__") ||
            function == bl_object_at("builtins:int.__ne__") || function == bl_object_at("operator:is_"));
}

/* Takes `result` over, and returns its traced value. */
static PyObject *derive(bl_recorder *recorder, PyObject *function, const operands *inputs, PyObject *result) {
    /* An export refuses an address whose value matters. Whether two are equal is the same in every run. */
    if (recorder->options->export != NULL && compares_ids(function, inputs))
        return result;
    if (PyBool_Check(result)) {
        bool varies = false;
        for (int index = 0; index < inputs->count; index++)
            varies |= bl_varies(recorder, inputs->sources[index]);
        recorder->integer_fact_count += varies && !inputs->has_size;
        if (!varies) {
            specialize_operands(recorder, inputs);
            return result;
        }
        if (decide(recorder, function, inputs->sources, inputs->count)) {
            if (!inputs->has_size)
                note_decision(recorder, function, inputs, result == Py_True);
            return result;
        }
    } else if (!bl_is_scalar(result)) {
        specialize_operands(recorder, inputs);
        return result;
    }
    if (can_explode(function, result))
        guard_decisions_in_order(recorder);
    const bl_size *size =
        inputs->has_size ? compose(recorder, function, inputs->sources, inputs->count) : NULL;
    /* A call such as `str(text)` gives back the stand-in that it was given. */
    PyObject *original = bl_original(recorder, result);
    bl_source *source =
        size == NULL ? add_arithmetic(recorder, function, inputs->sources, inputs->count, original) : NULL;
    if (size != NULL)
        Py_SETREF(result, bl_integer_of(recorder, size));
    else if (source != NULL)
        Py_SETREF(result, Py_NewRef(source->traced));
    return result;
}

/* Text can be built from deferred text, as long as no data could make that fail. */
static bool builds_text(bl_recorder *recorder, const bl_call *call) {
    bool is_join = call->callable == bl_object_at("brushless._native:join");
    if (!is_join && call->callable != bl_object_at("operator:add") &&
        call->callable != bl_object_at("operator:iadd") && call->callable != bl_object_at("builtins:format"))
        return false;
    bool has_deferred = false;
    for (Py_ssize_t index = 0; index < call->count; index++) {
        if (!PyUnicode_CheckExact(call->arguments[index]))
            return false;
        has_deferred |= bl_is_deferred(recorder, call->arguments[index]);
    }
    return has_deferred && (call->callable != bl_object_at("builtins:format") ||
                            bl_specialize(recorder, call->arguments[call->count - 1]));
}

/* A warning is an effect, and newer versions have one for these. */
static bool may_warn(const bl_call *call) {
    if (BL_INVERTING_BOOL_WARNS && call->count == 1 && PyBool_Check(call->arguments[0]))
        return call->callable == bl_object_at("operator:invert") ||
               call->callable == bl_object_at("builtins:bool.__invert__");
    bool has_complex_part = false;
    for (Py_ssize_t index = 0; index < bl_call_total(call) && !bl_call_takes(call, 1, 1); index++)
        has_complex_part |= PyComplex_Check(call->arguments[index]);
    return BL_COMPLEX_PART_WARNS && has_complex_part && call->callable == (PyObject *)&PyComplex_Type;
}

bl_step bl_call_pure(bl_recorder *recorder, const bl_call *call) {
    if (may_warn(call))
        return bl_split_at_call(recorder, call);
    if (builds_text(recorder, call))
        return bl_defer(recorder, call->callable, call->arguments, call->count, bl_call_run(call));
    operands inputs;
    if (bl_call_keyword_count(call) > 0 || !collect(recorder, call->arguments, call->count, &inputs, false)) {
        for (Py_ssize_t index = 0; index < bl_call_total(call); index++) {
            PyObject *argument = call->arguments[index];
            if (bl_is_deferred(recorder, argument))
                return bl_stop(recorder, BL_REASON_DATA_DEPENDENT, "text made from a tensor is examined");
            if (!bl_specialize(recorder, argument))
                return bl_stop(recorder, BL_REASON_UNRECORDED, "%s is given a %s",
                               bl_qualified_name(recorder, call->callable), Py_TYPE(argument)->tp_name);
        }
        return bl_step_of(bl_call_run(call));
    }
    PyObject *result = bl_call_run(call);
    if (!inputs.is_lazy)
        return bl_step_of(result);
    if (result != NULL)
        return bl_step_of(derive(recorder, call->callable, &inputs, result));
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    specialize_operands(recorder, &inputs);
    PyErr_Restore(type, value, traceback);
    return bl_step_of(NULL);
}

bl_step bl_defer(bl_recorder *recorder, PyObject *function, PyObject *const *values, Py_ssize_t count,
                 PyObject *result) {
    if (result == NULL || !bl_is_scalar(result) || bl_is_atom(result)) {
        Py_XDECREF(result);
        bl_clear_own_error();
        return bl_stop(recorder, BL_REASON_DATA_DEPENDENT, "a tensor is formatted");
    }
    bl_source *source = bl_source_add(recorder, BL_FETCH_DEFERRED, NULL, 0, function);
    if (source != NULL && (source->deferred = bl_tuple_of(values, count)) == NULL)
        bl_abandon(recorder);
    bl_step step = bl_step_borrowing(bl_source_fetch(recorder, source, result));
    Py_DECREF(result);
    return step;
}
