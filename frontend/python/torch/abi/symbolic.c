#include "frontend/python/torch/abi/symbolic.h"

#include "frontend/python/cpython/signals.h"

typedef enum symbol_kind { INTEGER, REAL, COMPARISON, ALL_OF, ANY_OF } symbol_kind;

/* What torch calls a SymNode. A truth value stays undecided until torch asks for it. */
typedef struct symbol {
    PyObject base;
    bl_shapes *shapes;
    symbol_kind kind;
    const bl_size *size, *other; /* An INTEGER, or the sides of a COMPARISON. */
    bl_relation relation;
    struct symbol *first, *second; /* ALL_OF and ANY_OF */
    bl_node *node;                 /* A REAL that changes between calls. */
    double real;
    bool is_specialized;
} symbol;

static PyTypeObject symbol_type;

static PyObject *create(bl_shapes *shapes, symbol fields) {
    if ((fields.kind == INTEGER || fields.kind == COMPARISON) &&
        (fields.size == NULL || (fields.kind == COMPARISON && fields.other == NULL)))
        return PyErr_Format(PyExc_OverflowError, "%s", bl_shapes_error(shapes)->message);
    symbol *result = PyObject_New(symbol, &symbol_type);
    if (result == NULL)
        return NULL;
    fields.base = result->base;
    fields.shapes = bl_shapes_retain(shapes);
    *result = fields;
    Py_XINCREF(result->first);
    Py_XINCREF(result->second);
    return (PyObject *)result;
}

static void destroy(PyObject *object) {
    symbol *self = (symbol *)object;
    Py_XDECREF(self->first);
    Py_XDECREF(self->second);
    bl_shapes_release(self->shapes);
    PyObject_Free(self);
}

static PyObject *integer(bl_shapes *shapes, const bl_size *size) {
    return create(shapes, (symbol){.kind = INTEGER, .size = size});
}

static PyObject *real(bl_shapes *shapes, double value) {
    return create(shapes, (symbol){.kind = REAL, .real = value});
}

static PyObject *comparison(bl_shapes *shapes, const bl_size *left, bl_relation relation,
                            const bl_size *right) {
    return create(shapes, (symbol){.kind = COMPARISON, .size = left, .relation = relation, .other = right});
}

static PyObject *truth(bl_shapes *shapes, bool value) {
    const bl_size *zero = bl_size_constant(shapes, 0);
    return comparison(shapes, zero, value ? BL_EQUAL : BL_NOT_EQUAL, zero);
}

static bool reals_relate(double left, bl_relation relation, double right) {
    return relation == BL_EQUAL       ? left == right
           : relation == BL_NOT_EQUAL ? left != right
           : relation == BL_LESS      ? left < right
                                      : left <= right;
}

static bool hint_of(const symbol *self) {
    if (self->kind == COMPARISON)
        return bl_relation_holds(self->size->hint, self->relation, self->other->hint);
    return self->kind == ALL_OF ? hint_of(self->first) && hint_of(self->second)
                                : hint_of(self->first) || hint_of(self->second);
}

static bool is_proved(const symbol *self) {
    if (self->kind == COMPARISON)
        return bl_shapes_prove(self->shapes, self->size, self->relation, self->other);
    return self->kind == ALL_OF ? is_proved(self->first) && is_proved(self->second)
                                : is_proved(self->first) || is_proved(self->second);
}

/* Where one side settles the answer, only that side is guarded. */
static bool decide(const symbol *self) {
    if (self->kind == COMPARISON)
        return bl_shapes_decide(self->shapes, self->size, self->relation, self->other);
    bool settling = self->kind == ANY_OF;
    if (settling && is_proved(self))
        return true;
    if (hint_of(self->first) == settling)
        return decide(self->first);
    if (hint_of(self->second) != settling)
        decide(self->first);
    return decide(self->second);
}

static bool is_truth(const symbol *self) {
    return self->kind != INTEGER && self->kind != REAL;
}

/* Arithmetic on floats is rare above the aten level, so it works on guarded values. */
static double specialize(symbol *self) {
    if (is_truth(self))
        return decide(self);
    self->is_specialized = true;
    return self->kind == REAL ? self->real : (double)bl_shapes_specialize(self->shapes, self->size);
}

static symbol *peer(const symbol *self, PyObject *other) {
    if (Py_IS_TYPE(other, &symbol_type) && ((symbol *)other)->shapes == self->shapes)
        return (symbol *)other;
    PyErr_SetString(PyExc_TypeError, "these symbolic numbers belong to different recordings");
    return NULL;
}

/* Columns: torch's name, the builder for ints, the expression for floats. */
#define ARITHMETIC(X)                                                                                        \
    X(add, bl_size_add, left + right)                                                                        \
    X(sub, bl_size_subtract, left - right)                                                                   \
    X(mul, bl_size_multiply, (left) * (right))                                                               \
    X(floordiv, bl_size_floor_divide, floor(left / right))                                                   \
    X(int_floordiv, bl_size_floor_divide, floor(left / right))                                               \
    X(mod, bl_size_modulo, left - right * floor(left / right))                                               \
    X(sym_min, bl_size_minimum, fmin(left, right))                                                           \
    X(sym_max, bl_size_maximum, fmax(left, right))

#define DEFINE_ARITHMETIC(name, builder, expression)                                                         \
    static PyObject *method_##name(symbol *self, PyObject *argument) {                                       \
        symbol *other = peer(self, argument);                                                                \
        if (other == NULL)                                                                                   \
            return NULL;                                                                                     \
        if (self->kind == INTEGER && other->kind == INTEGER)                                                 \
            return integer(self->shapes, builder(self->shapes, self->size, other->size));                    \
        double left = specialize(self), right = specialize(other);                                           \
        return real(self->shapes, expression);                                                               \
    }
ARITHMETIC(DEFINE_ARITHMETIC)

static PyObject *compare(symbol *self, PyObject *argument, bl_relation relation, bool is_swapped) {
    symbol *other = peer(self, argument);
    if (other == NULL)
        return NULL;
    symbol *left = is_swapped ? other : self, *right = is_swapped ? self : other;
    if (left->kind == INTEGER && right->kind == INTEGER)
        return comparison(self->shapes, left->size, relation, right->size);
    return truth(self->shapes, reals_relate(specialize(left), relation, specialize(right)));
}

/* Columns: torch's name, the relation, whether the sides swap. */
#define COMPARISONS(X)                                                                                       \
    X(eq, BL_EQUAL, false)                                                                                   \
    X(ne, BL_NOT_EQUAL, false)                                                                               \
    X(lt, BL_LESS, false)                                                                                    \
    X(le, BL_LESS_EQUAL, false)                                                                              \
    X(gt, BL_LESS, true)                                                                                     \
    X(ge, BL_LESS_EQUAL, true)

#define DEFINE_COMPARISON(name, relation, is_swapped)                                                        \
    static PyObject *method_##name(symbol *self, PyObject *argument) {                                       \
        return compare(self, argument, relation, is_swapped);                                                \
    }
COMPARISONS(DEFINE_COMPARISON)

static PyObject *combine(symbol *self, PyObject *argument, symbol_kind kind) {
    symbol *other = peer(self, argument);
    if (other == NULL)
        return NULL;
    if (!is_truth(self) || !is_truth(other))
        return PyErr_Format(PyExc_TypeError, "expected two truth values");
    return create(self->shapes, (symbol){.kind = kind, .first = self, .second = other});
}

static PyObject *negation(symbol *self) {
    if (!is_truth(self))
        return PyErr_Format(PyExc_TypeError, "expected a truth value");
    if (self->kind == COMPARISON) {
        static const bl_relation opposites[] = {[BL_EQUAL] = BL_NOT_EQUAL,
                                                [BL_NOT_EQUAL] = BL_EQUAL,
                                                [BL_LESS] = BL_LESS_EQUAL,
                                                [BL_LESS_EQUAL] = BL_LESS};
        return comparison(self->shapes, self->other, opposites[self->relation], self->size);
    }
    PyObject *first = negation(self->first), *second = first != NULL ? negation(self->second) : NULL;
    PyObject *result =
        second != NULL ? combine((symbol *)first, second, self->kind == ALL_OF ? ANY_OF : ALL_OF) : NULL;
    Py_XDECREF(first);
    Py_XDECREF(second);
    return result;
}

static PyObject *guard_integer(symbol *self) {
    if (self->kind == INTEGER)
        return PyLong_FromLongLong(bl_shapes_specialize(self->shapes, self->size));
    return PyLong_FromDouble(specialize(self));
}

static PyObject *known_integer(symbol *self) {
    const bl_size *size = self->kind == INTEGER ? bl_size_simplify(self->shapes, self->size) : NULL;
    return size != NULL && bl_size_is_constant(size) ? PyLong_FromLongLong(size->value) : Py_NewRef(Py_None);
}

static PyObject *text_of(const symbol *self) {
    char text[128];
    return PyUnicode_FromString(self->kind == INTEGER ? bl_size_format(self->size, text, sizeof text)
                                                      : "symbol");
}

static PyObject *on_reals(symbol *self, PyObject *argument, bool is_power) {
    symbol *other = peer(self, argument);
    if (other == NULL)
        return NULL;
    return real(self->shapes,
                is_power ? pow(specialize(self), specialize(other)) : specialize(self) / specialize(other));
}

static PyObject *rounded(symbol *self, double (*round_with)(double)) {
    if (self->kind == INTEGER)
        return Py_NewRef(self);
    return integer(self->shapes, bl_size_constant(self->shapes, (int64_t)round_with(specialize(self))));
}

static PyObject *negative(symbol *self) {
    if (self->kind != INTEGER)
        return real(self->shapes, -specialize(self));
    return integer(self->shapes,
                   bl_size_subtract(self->shapes, bl_size_constant(self->shapes, 0), self->size));
}

/* The value in a later call, whose symbols are given as bytes. */
static PyObject *evaluate(const symbol *self, PyObject *symbols) {
    int64_t value;
    if (self->kind == REAL && self->node == NULL)
        return PyFloat_FromDouble(self->real);
    if (self->kind != INTEGER || !PyBytes_Check(symbols) ||
        (size_t)PyBytes_GET_SIZE(symbols) != bl_shapes_symbol_count(self->shapes) * sizeof value ||
        !bl_size_evaluate(self->size, (const int64_t *)PyBytes_AS_STRING(symbols), &value))
        return PyErr_Format(PyExc_ValueError, "these symbols give the number no value");
    return PyLong_FromLongLong(value);
}

/* Columns: torch's name, the calling convention, the result. Guards are given a file and a line, unused. */
#define OTHER_METHODS(X)                                                                                     \
    X(is_int, METH_NOARGS, PyBool_FromLong(self->kind == INTEGER))                                           \
    X(is_float, METH_NOARGS, PyBool_FromLong(self->kind == REAL))                                            \
    X(is_bool, METH_NOARGS, PyBool_FromLong(is_truth(self)))                                                 \
    X(is_nested_int, METH_NOARGS, Py_NewRef(Py_False))                                                       \
    X(is_constant, METH_NOARGS, Py_NewRef(Py_False))                                                         \
    X(is_symbolic, METH_NOARGS, Py_NewRef(Py_True))                                                          \
    X(has_hint, METH_NOARGS, Py_NewRef(Py_True))                                                             \
    X(clone, METH_NOARGS, Py_NewRef(self))                                                                   \
    X(str, METH_NOARGS, text_of(self))                                                                       \
    X(_graph_repr, METH_NOARGS, text_of(self))                                                               \
    X(wrap_int, METH_O, integer(self->shapes, bl_size_constant(self->shapes, PyLong_AsLongLong(argument))))  \
    X(wrap_float, METH_O, real(self->shapes, PyFloat_AsDouble(argument)))                                    \
    X(wrap_bool, METH_O, truth(self->shapes, argument == Py_True))                                           \
    X(hint, METH_NOARGS, self->kind == INTEGER ? PyLong_FromLongLong(self->size->hint) : Py_NewRef(Py_None)) \
    X(maybe_as_int, METH_NOARGS, known_integer(self))                                                        \
    X(int_, METH_NOARGS, guard_integer(self))                                                                \
    X(guard_int, METH_VARARGS, guard_integer(self))                                                          \
    X(guard_float, METH_VARARGS, PyFloat_FromDouble(specialize(self)))                                       \
    X(bool_, METH_NOARGS, PyBool_FromLong(specialize(self) != 0))                                            \
    X(guard_bool, METH_VARARGS, PyBool_FromLong(specialize(self) != 0))                                      \
    X(expect_true, METH_VARARGS, PyBool_FromLong(specialize(self) != 0))                                     \
    X(guard_size_oblivious, METH_VARARGS, PyBool_FromLong(specialize(self) != 0))                            \
    X(guard_or_false, METH_VARARGS, PyBool_FromLong(specialize(self) != 0))                                  \
    X(guard_or_true, METH_VARARGS, PyBool_FromLong(specialize(self) != 0))                                   \
    X(statically_known_true, METH_VARARGS, PyBool_FromLong(is_truth(self) && is_proved(self)))               \
    X(sym_and, METH_O, combine(self, argument, ALL_OF))                                                      \
    X(sym_or, METH_O, combine(self, argument, ANY_OF))                                                       \
    X(sym_not, METH_NOARGS, negation(self))                                                                  \
    X(sym_float, METH_NOARGS, real(self->shapes, specialize(self)))                                          \
    X(truediv, METH_O, on_reals(self, argument, false))                                                      \
    X(float_truediv, METH_O, on_reals(self, argument, false))                                                \
    X(int_truediv, METH_O, on_reals(self, argument, false))                                                  \
    X(pow, METH_O, on_reals(self, argument, true))                                                           \
    X(float_pow, METH_O, on_reals(self, argument, true))                                                     \
    X(ceil, METH_NOARGS, rounded(self, ceil))                                                                \
    X(floor, METH_NOARGS, rounded(self, floor))                                                              \
    X(evaluate, METH_O, evaluate(self, argument))                                                            \
    X(neg, METH_NOARGS, negative(self))

#define DEFINE_OTHER(name, convention, result)                                                               \
    static PyObject *method_##name(symbol *self, PyObject *argument) {                                       \
        (void)self;                                                                                          \
        (void)argument;                                                                                      \
        return result;                                                                                       \
    }
OTHER_METHODS(DEFINE_OTHER)

#define BINARY_ROW(name, ...) {#name, (PyCFunction)method_##name, METH_O, NULL},
#define OTHER_ROW(name, convention, result) {#name, (PyCFunction)method_##name, convention, NULL},
static PyMethodDef symbol_methods[] = {ARITHMETIC(BINARY_ROW) COMPARISONS(BINARY_ROW)
                                           OTHER_METHODS(OTHER_ROW){0}};

static PyTypeObject symbol_type = {
    .ob_base = {.ob_base = {.ob_refcnt = 1}},
    .tp_name = "brushless.Symbol",
    .tp_basicsize = sizeof(symbol),
    .tp_dealloc = destroy,
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_methods = symbol_methods,
};

int bl_symbolic_initialize(void) {
    return PyType_Ready(&symbol_type);
}

/* Takes the reference to `node`. */
static PyObject *wrap(PyObject *wrapper_class, PyObject *node) {
    PyObject *wrapper = node != NULL ? PyObject_CallOneArg(wrapper_class, node) : NULL;
    Py_XDECREF(node);
    return wrapper;
}

PyObject *bl_symbolic_integer(bl_shapes *shapes, const bl_size *size) {
    size = bl_size_simplify(shapes, size);
    if (bl_size_is_constant(size))
        return PyLong_FromLongLong(size->value);
    return wrap(bl_torch.symbolic_int_class, integer(shapes, size));
}

PyObject *bl_symbolic_tuple(bl_shapes *shapes, const bl_size *const *sizes, int count) {
    PyObject *tuple = PyTuple_New(count);
    for (int index = 0; tuple != NULL && index < count; index++) {
        PyObject *item = bl_symbolic_integer(shapes, sizes[index]);
        if (item == NULL)
            Py_CLEAR(tuple);
        else
            PyTuple_SET_ITEM(tuple, index, item);
    }
    return tuple;
}

PyObject *bl_symbolic_real(bl_shapes *shapes, bl_node *node, double hint) {
    return wrap(bl_torch.symbolic_float_class,
                create(shapes, (symbol){.kind = REAL, .node = node, .real = hint}));
}

/* A reference that lives as long as the wrapper. */
static symbol *symbol_in(PyObject *wrapper) {
    PyObject *type = (PyObject *)Py_TYPE(wrapper);
    if (type != bl_torch.symbolic_int_class && type != bl_torch.symbolic_float_class &&
        type != bl_torch.symbolic_bool_class)
        return NULL;
    PyObject *node = PyObject_GetAttrString(wrapper, "node");
    if (node == NULL) {
        bl_clear_own_error();
        return NULL;
    }
    Py_DECREF(node);
    return Py_IS_TYPE(node, &symbol_type) ? (symbol *)node : NULL;
}

bool bl_symbolic_real_is_specialized(PyObject *wrapper) {
    const symbol *self = symbol_in(wrapper);
    return self == NULL || self->is_specialized;
}

bool bl_symbolic_unwrap(bl_graph *graph, PyObject *object, bl_aten_value *value) {
    symbol *self = symbol_in(object);
    if (self == NULL || self->shapes != graph->shapes)
        return false;
    if (self->kind == INTEGER)
        *value = (bl_aten_value){.kind = BL_ATEN_INTEGER, .integer = self->size};
    else if (is_truth(self))
        *value = (bl_aten_value){.kind = BL_ATEN_BOOL, .boolean = decide(self)};
    else if (self->node != NULL)
        *value =
            (bl_aten_value){.kind = BL_ATEN_REAL, .real = {self->real, self->node, &self->is_specialized}};
    else
        *value = (bl_aten_value){.kind = BL_ATEN_REAL,
                                 .real = {self->real, bl_graph_real(graph, BL_FLOAT64, self->real), NULL}};
    return value->kind != BL_ATEN_REAL || value->real.node != NULL;
}
