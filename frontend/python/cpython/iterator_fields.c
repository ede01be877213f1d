#include "frontend/python/cpython/iterator_fields.h"

#include "frontend/python/interpreter/machine.h"
#include "support/status.h"

/* A letter for each word after the header: 'o' for an object, and 'n' for a number. Versions differ only in
 * how many words there are. Those past the letters are numbers, and letters past the words mean nothing. */
static const struct {
    const char *name, *letters;
} layouts[] = {
    {"itertools.accumulate", "oooo"}, /* total, source, function, initial */
    {"itertools.batched", "on"},      /* source, size */
    {"itertools.chain", "oo"},        /* source of iterables, current iterator */
    {"itertools.compress", "oo"},     /* data, selectors */
    {"itertools.count", "noo"},       /* small count, large count, step */
    {"itertools.cycle", "oon"},       /* source, saved items, index */
    {"itertools.dropwhile", "oon"},   /* function, source, whether it has failed */
    {"itertools.filterfalse", "oo"},  /* function, source */
    {"itertools.islice", "onnnn"},    /* source, next index, stop or -1, step, items taken */
    {"itertools.pairwise", "ooo"},    /* source, last item, reused pair */
    {"itertools.repeat", "on"},       /* item, count or -1 */
    {"itertools.starmap", "oo"},      /* function, source */
    {"itertools.takewhile", "oon"},   /* function, source, whether it has failed */
};

static const char *letters_of(const PyTypeObject *type) {
    for (size_t row = 0; (type->tp_flags & Py_TPFLAGS_IMMUTABLETYPE) && row < BL_COUNT_OF(layouts); row++)
        if (strcmp(type->tp_name, layouts[row].name) == 0)
            return layouts[row].letters;
    return NULL;
}

bool bl_has_fields(const PyTypeObject *type) {
    return letters_of(type) != NULL;
}

static Py_ssize_t field_count(const PyTypeObject *type) {
    return (type->tp_basicsize - (Py_ssize_t)sizeof(PyObject)) / (Py_ssize_t)sizeof(PyObject *);
}

static bool holds_object(const PyTypeObject *type, Py_ssize_t index) {
    const char *letters = letters_of(type);
    return index < (Py_ssize_t)strlen(letters) && letters[index] == 'o';
}

static PyObject *refuse(const PyTypeObject *type) {
    return PyErr_Format(PyExc_TypeError, "a %s has no such fields", type->tp_name);
}

PyObject *bl_read_fields(PyObject *iterator) {
    const PyTypeObject *type = Py_TYPE(iterator);
    PyObject *fields = bl_has_fields(type) ? PyTuple_New(field_count(type)) : refuse(type);
    for (Py_ssize_t index = 0; fields != NULL && index < field_count(type); index++) {
        PyObject *word = ((PyObject **)(iterator + 1))[index];
        PyObject *field = holds_object(type, index) ? Py_NewRef(word != NULL ? word : BL_MISSING)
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
    if (holds_object(type, index)) {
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
