/* Pytrees: the arguments and results of torch calls, as leaves nested in tuples, lists, slices and dicts. */
#ifndef BL_FRONTEND_PYTHON_TORCH_RUN_PYTREE_H
#define BL_FRONTEND_PYTHON_TORCH_RUN_PYTREE_H

#include <Python.h>
#include <stdbool.h>

/* Returns false to stop. */
typedef bool (*bl_leaf_visitor)(void *context, PyObject *leaf);
/* Returns a new reference, or NULL with an exception. */
typedef PyObject *(*bl_leaf_mapper)(void *context, PyObject *leaf);

/* `tree` may be NULL. False if the visitor stopped, or the nesting is too deep, as it is in a cycle. */
bool bl_visit_leaves(PyObject *tree, bl_leaf_visitor visitor, void *context);
bool bl_tree_holds(PyObject *tree, PyObject *leaf);
/* A copy with other leaves, in which every kind of tuple is a plain one. The tree has passed a visit. */
PyObject *bl_map_leaves(PyObject *tree, bl_leaf_mapper mapper, void *context);
/* Calls with mapped arguments. `keywords` may be NULL. */
PyObject *bl_call_mapped(PyObject *callable, PyObject *arguments, PyObject *keywords, bl_leaf_mapper mapper,
                         void *context);

#endif
