#include "frontend/python/torch/run/pytree.h"

enum { MAX_DEPTH = 32 };

static bool is_sequence(PyObject *tree) {
    return PyTuple_Check(tree) || PyList_CheckExact(tree);
}

static bool visit(PyObject *tree, bl_leaf_visitor visitor, void *context, int depth) {
    if (depth > MAX_DEPTH)
        return false;
    if (is_sequence(tree)) {
        for (Py_ssize_t index = 0; index < PySequence_Fast_GET_SIZE(tree); index++) {
            if (!visit(PySequence_Fast_GET_ITEM(tree, index), visitor, context, depth + 1))
                return false;
        }
        return true;
    }
    if (PySlice_Check(tree)) {
        const PySliceObject *slice = (PySliceObject *)tree;
        return visit(slice->start, visitor, context, depth + 1) &&
               visit(slice->stop, visitor, context, depth + 1) &&
               visit(slice->step, visitor, context, depth + 1);
    }
    if (PyDict_CheckExact(tree)) {
        PyObject *value;
        for (Py_ssize_t position = 0; PyDict_Next(tree, &position, NULL, &value);) {
            if (!visit(value, visitor, context, depth + 1))
                return false;
        }
        return true;
    }
    return visitor(context, tree);
}

bool bl_visit_leaves(PyObject *tree, bl_leaf_visitor visitor, void *context) {
    return tree == NULL || visit(tree, visitor, context, 0);
}

static bool is_other_than(void *wanted, PyObject *leaf) {
    return leaf != wanted;
}

bool bl_tree_holds(PyObject *tree, PyObject *leaf) {
    return !bl_visit_leaves(tree, is_other_than, leaf);
}

static PyObject *map_sequence(PyObject *tree, bl_leaf_mapper mapper, void *context) {
    Py_ssize_t count = PySequence_Fast_GET_SIZE(tree);
    PyObject *copy = PyTuple_Check(tree) ? PyTuple_New(count) : PyList_New(count);
    for (Py_ssize_t index = 0; copy != NULL && index < count; index++) {
        PyObject *item = bl_map_leaves(PySequence_Fast_GET_ITEM(tree, index), mapper, context);
        if (item == NULL)
            Py_CLEAR(copy);
        else
            PySequence_Fast_ITEMS(copy)[index] = item;
    }
    return copy;
}

static PyObject *map_slice(const PySliceObject *slice, bl_leaf_mapper mapper, void *context) {
    PyObject *start = bl_map_leaves(slice->start, mapper, context);
    PyObject *stop = start != NULL ? bl_map_leaves(slice->stop, mapper, context) : NULL;
    PyObject *step = stop != NULL ? bl_map_leaves(slice->step, mapper, context) : NULL;
    PyObject *copy = step != NULL ? PySlice_New(start, stop, step) : NULL;
    Py_XDECREF(start);
    Py_XDECREF(stop);
    Py_XDECREF(step);
    return copy;
}

static PyObject *map_dict(PyObject *tree, bl_leaf_mapper mapper, void *context) {
    PyObject *copy = PyDict_New(), *key, *value;
    for (Py_ssize_t position = 0; copy != NULL && PyDict_Next(tree, &position, &key, &value);) {
        PyObject *item = bl_map_leaves(value, mapper, context);
        if (item == NULL || PyDict_SetItem(copy, key, item) < 0)
            Py_CLEAR(copy);
        Py_XDECREF(item);
    }
    return copy;
}

PyObject *bl_map_leaves(PyObject *tree, bl_leaf_mapper mapper, void *context) {
    if (is_sequence(tree))
        return map_sequence(tree, mapper, context);
    if (PySlice_Check(tree))
        return map_slice((PySliceObject *)tree, mapper, context);
    if (PyDict_CheckExact(tree))
        return map_dict(tree, mapper, context);
    return mapper(context, tree);
}

PyObject *bl_call_mapped(PyObject *callable, PyObject *arguments, PyObject *keywords, bl_leaf_mapper mapper,
                         void *context) {
    PyObject *positional = bl_map_leaves(arguments, mapper, context);
    PyObject *named =
        positional != NULL && keywords != NULL ? bl_map_leaves(keywords, mapper, context) : NULL;
    bool is_complete = positional != NULL && (keywords == NULL || named != NULL);
    PyObject *result = is_complete ? PyObject_Call(callable, positional, named) : NULL;
    Py_XDECREF(positional);
    Py_XDECREF(named);
    return result;
}
