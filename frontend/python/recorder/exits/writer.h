/* Writes an exit from the live state of a recording.
 *
 * Nothing is recorded while the program builds a local object. When the segment ends, the writer walks all
 * that is still reachable, and emits the steps that would build it as it is now. Temporaries thus cost a
 * cached call nothing. For `log.append(n); return {"y": x + 1}` the values are, in order:
 *
 *     0  kept      log                 loaded by the check
 *     1  kept      n
 *     2  built     append(0, 1)        effects come first, in the program's order
 *     3  constant  dict
 *     4  built     instance(3, 3)      empty at first, so that its contents may refer to it
 *     5  constant  "y"
 *     6  tensor    0                   computed by the kernels
 *     7  built     entry(4, 5, 6)
 *
 * and the result is value 4. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_EXITS_WRITER_H
#define BL_FRONTEND_PYTHON_RECORDER_EXITS_WRITER_H

#include "frontend/python/recorder/core/recorder.h"

/* The exit for the state before the current instruction. NULL if something in use cannot be rebuilt. */
bl_exit *bl_write_exit(bl_recorder *recorder, bl_continuation continuation);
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
    size_t written_effects; /* A value written now is built before the later effects. */
    int depth;
    bool is_for_comparison; /* Then a source is written alike before and after its value is specialized. */
    bool has_failed;
} bl_exit_writer;

bl_exit_writer bl_begin_writing(bl_recorder *recorder);
/* Frees all but the exit. */
void bl_end_writing(bl_exit_writer *writer);
void bl_write_effects(bl_exit_writer *writer);
/* A frame that is older than the segment is updated in place, unless it is a function's and has returned.
 * With `only_values`, this writes what the slots hold, but not the step that stores it. */
void bl_write_outside_frames(bl_exit_writer *writer, bool only_values);

int32_t bl_write_value(bl_exit_writer *writer, PyObject *object);
int32_t bl_write_constant(bl_exit_writer *writer, PyObject *constant);
int32_t bl_write_step(bl_exit_writer *writer, bl_builder build, intptr_t detail, PyObject *const *operands,
                      Py_ssize_t count);
/* A step on `first`, then the items of a tuple or a list. */
int32_t bl_write_step_on(bl_exit_writer *writer, bl_builder build, intptr_t detail, PyObject *const *first,
                         Py_ssize_t first_count, PyObject *rest);
int32_t bl_write_tensor(bl_exit_writer *writer, PyObject *tensor);
void bl_write_slots(bl_exit_writer *writer, PyObject *owner);
/* Binds the object to this value, so that its own contents may refer to it. An object on a cycle may have
 * been bound already, while its operands were written. The first binding holds, and is returned. */
int32_t bl_write_name(bl_exit_writer *writer, PyObject *object, int32_t value);
/* Takes a new reference or NULL over, and keeps it for as long as the writer. NULL fails the writer. */
PyObject *bl_writer_keep(bl_exit_writer *writer, PyObject *object);
/* Defined in rebuild.c, for a local object. */
int32_t bl_materialize(bl_exit_writer *writer, PyObject *object);

#endif
