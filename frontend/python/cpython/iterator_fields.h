/* The state of itertools' iterators, read and written in place. From 3.12 on their __reduce__ and
 * __setstate__ warn, and 3.14 has neither. */
#ifndef BL_FRONTEND_PYTHON_CPYTHON_ITERATOR_FIELDS_H
#define BL_FRONTEND_PYTHON_CPYTHON_ITERATOR_FIELDS_H

#include <Python.h>

#include <stdbool.h>

/* False for other objects, and for an iterator that keeps part of its state elsewhere. */
bool bl_has_fields(const PyTypeObject *type);
/* For such a type: whether the field is an object, and not a number. */
bool bl_field_holds_object(const PyTypeObject *type, Py_ssize_t index);
/* A new tuple, in the order of the table. A field is an object, BL_MISSING if it is empty, or an int. */
PyObject *bl_read_fields(PyObject *iterator);
/* Returns -1 with an exception. */
int bl_write_iterator_field(PyObject *iterator, Py_ssize_t index, PyObject *value);
/* An iterator with these fields, which must be all that bl_read_fields gave. */
PyObject *bl_iterator_from_fields(PyTypeObject *type, PyObject *const *fields, Py_ssize_t count);

#endif
