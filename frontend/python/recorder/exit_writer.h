/* Writes an exit from the live state of a recording. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_EXIT_WRITER_H
#define BL_FRONTEND_PYTHON_RECORDER_EXIT_WRITER_H

#include "frontend/python/recorder/recorder.h"

/* The exit for the state before the current instruction. NULL if something in use cannot be rebuilt. */
bl_exit *bl_write_exit(bl_recorder *recorder, bl_sequel sequel);
/* False for the kinds of object that no exit can rebuild. */
bool bl_can_rebuild(PyObject *object);

/* For rebuild.c, which knows the kinds of object. Each function returns a value's index. After a failure the
 * indices mean nothing. */
typedef struct bl_exit_writer {
    bl_recorder *recorder;
    bl_exit *exit;
    bl_map written; /* Indices plus one, by object. */
    BL_ARRAY(PyObject *) tensors;
    PyObject *temporaries;  /* A list, since an address in `written` must not be reused. */
    bl_map unfilled;        /* The containers whose contents are being written. */
    size_t written_effects; /* What is written now is built before the others have happened. */
    int depth;
    bool has_failed;
} bl_exit_writer;

int32_t bl_write_value(bl_exit_writer *writer, PyObject *object);
int32_t bl_write_constant(bl_exit_writer *writer, PyObject *constant);
int32_t bl_write_step(bl_exit_writer *writer, bl_builder build, intptr_t detail, PyObject *const *operands,
                      Py_ssize_t count);
/* A step on `first`, then the items of a tuple or a list. */
int32_t bl_write_step_on(bl_exit_writer *writer, bl_builder build, intptr_t detail, PyObject *const *first,
                         Py_ssize_t first_count, PyObject *rest);
int32_t bl_write_tensor(bl_exit_writer *writer, PyObject *tensor);
void bl_write_slots(bl_exit_writer *writer, PyObject *owner);
/* From now on the object is this value, so its own contents may refer to it. One that lies on a cycle may
 * have been written on the way round. It then keeps that value, which is returned. */
int32_t bl_write_name(bl_exit_writer *writer, PyObject *object, int32_t value);
/* Takes a new reference or NULL over, and keeps it for as long as the writer. NULL fails the writer. */
PyObject *bl_writer_keep(bl_exit_writer *writer, PyObject *object);
/* Defined in rebuild.c, for an object made in the segment. */
int32_t bl_write_made(bl_exit_writer *writer, PyObject *object);

/* The effects so far, and the state of each made object that they or `root` lead to. NULL if an exit could
 * not rebuild that. */
typedef struct bl_world bl_world;
bl_world *bl_describe_world(bl_recorder *recorder, PyObject *root);
bool bl_worlds_agree(const bl_world *left, const bl_world *right);
void bl_world_free(bl_world *world);

#endif
