/* Python objects that C code names by path, such as "operator:add" or "builtins:list.append". */
#ifndef BL_FRONTEND_PYTHON_CPYTHON_NAMED_OBJECTS_H
#define BL_FRONTEND_PYTHON_CPYTHON_NAMED_OBJECTS_H

#include <Python.h>

#include <stdbool.h>

/* Borrowed, and alive for good. NULL with an exception if it does not exist. A path that starts with a dot
 * is in the package of polyfills. `path` must be static, since it is remembered by address. */
PyObject *bl_object_at(const char *path);

/* The same for any text, as a new reference. */
PyObject *bl_find_object(const char *path);

/* The interned str for static text. Borrowed, and alive for good. NULL with an exception. */
PyObject *bl_name(const char *text);

/* The text of a str for a message. Never fails, and leaves a pending exception alone. */
const char *bl_text_of(PyObject *string);

/* The result that stands for the end of an iterator, or for something that is absent. */
extern PyTypeObject bl_missing_type;
#define BL_MISSING ((PyObject *)&bl_missing_type)

#endif
