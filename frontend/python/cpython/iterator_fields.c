#include "frontend/python/cpython/iterator_fields.h"

#include "frontend/python/cpython/named_objects.h"
#include "support/memory.h"
#include "support/status.h"

typedef enum field_kind { NUMBER, OBJECT } field_kind;
enum { MAX_FIELDS = 5 };

/* What each word after the header holds. A version may have fewer words than these, or more, which are then
 * numbers. */
static const struct {
    const char *name;
    field_kind kinds[MAX_FIELDS];
} layouts[] = {
    /* total, source, function, initial */
    {"itertools.accumulate", {OBJECT, OBJECT, OBJECT, OBJECT}},
    /* source, size */
    {"itertools.batched", {OBJECT, NUMBER}},
    /* source of iterables, current iterator */
    {"itertools.chain", {OBJECT, OBJECT}},
    /* data, selectors */
    {"itertools.compress", {OBJECT, OBJECT}},
    /* small count, large count, step */
    {"itertools.count", {NUMBER, OBJECT, OBJECT}},
    /* source, saved items, index */
    {"itertools.cycle", {OBJECT, OBJECT, NUMBER}},
    /* function, source, whether it has failed */
    {"itertools.dropwhile", {OBJECT, OBJECT, NUMBER}},
    /* function, source */
    {"itertools.filterfalse", {OBJECT, OBJECT}},
    /* source, next index, stop or -1, step, items taken */
    {"itertools.islice", {OBJECT, NUMBER, NUMBER, NUMBER, NUMBER}},
    /* source, last item, reused pair */
    {"itertools.pairwise", {OBJECT, OBJECT, OBJECT}},
    /* item, count or -1 */
    {"itertools.repeat", {OBJECT, NUMBER}},
    /* function, source */
    {"itertools.starmap", {OBJECT, OBJECT}},
    /* function, source, whether it has failed */
    {"itertools.takewhile", {OBJECT, OBJECT, NUMBER}},
};

static const field_kind *kinds_of(const PyTypeObject *type) {
    for (size_t row = 0; (type->tp_flags & Py_TPFLAGS_IMMUTABLETYPE) && row < BL_COUNT_OF(layouts); row++)
        if (strcmp(type->tp_name, layouts[row].name) == 0)
            return layouts[row].kinds;
    return NULL;
}

bool bl_has_fields(const PyTypeObject *type) {
    return kinds_of(type) != NULL;
}

static Py_ssize_t field_count(const PyTypeObject *type) {
    return (type->tp_basicsize - (Py_ssize_t)sizeof(PyObject)) / (Py_ssize_t)sizeof(PyObject *);
}

bool bl_field_holds_object(const PyTypeObject *type, Py_ssize_t index) {
    return index < MAX_FIELDS && kinds_of(type)[index] == OBJECT;
}

static PyObject *refuse(const PyTypeObject *type) {
    return PyErr_Format(PyExc_TypeError, "a %s has no such fields", type->tp_name);
}

PyObject *bl_read_fields(PyObject *iterator) {
    const PyTypeObject *type = Py_TYPE(iterator);
    PyObject *fields = bl_has_fields(type) ? PyTuple_New(field_count(type)) : refuse(type);
    for (Py_ssize_t index = 0; fields != NULL && index < field_count(type); index++) {
        PyObject *word = ((PyObject **)(iterator + 1))[index];
        PyObject *field = bl_field_holds_object(type, index) ? Py_NewRef(word != NULL ? word : BL_MISSING)
                                                             : PyLong_FromSsize_t((Py_ssize_t)word);
        if (field != NULL)
            PyTuple_SET_ITEM(fields, index, field);
        else
            Py_CLEAR(fields);
    }
    return fields;
}

int bl_write_iterator_field(PyObject *iterator, Py_ssize_t index, PyObject *value) {
    const PyTypeObject *type = Py_TYPE(iterator);
    if (!bl_has_fields(type) || index < 0 || index >= field_count(type)) {
        (void)refuse(type);
        return -1;
    }
    PyObject **word = (PyObject **)(iterator + 1) + index;
    if (bl_field_holds_object(type, index)) {
        Py_XSETREF(*word, value != BL_MISSING ? Py_NewRef(value) : NULL);
        return 0;
    }
    Py_ssize_t number = PyLong_AsSsize_t(value);
    if (number == -1 && PyErr_Occurred())
        return -1;
    *word = (PyObject *)number;
    return 0;
}

PyObject *bl_iterator_from_fields(PyTypeObject *type, PyObject *const *fields, Py_ssize_t count) {
    bool is_whole = bl_has_fields(type) && count == field_count(type);
    PyObject *iterator = is_whole ? type->tp_alloc(type, 0) : refuse(type);
    for (Py_ssize_t index = 0; iterator != NULL && index < count; index++)
        if (bl_write_iterator_field(iterator, index, fields[index]) < 0)
            Py_CLEAR(iterator);
    return iterator;
}
