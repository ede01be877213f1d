/* Names for the user's eyes, in guards' labels and in findings. Each lives as long as the recording. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_CORE_NAMES_H
#define BL_FRONTEND_PYTHON_RECORDER_CORE_NAMES_H

#include "frontend/python/recorder/core/recorder.h"

/* As printf. A long text loses its start. */
const char *bl_format_name(bl_recorder *recorder, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* As the program would write it, where it could: "self.layers[0].weight". */
const char *bl_source_name(bl_recorder *recorder, bl_source *source);
/* The name of its source, or else its type's. */
const char *bl_object_name(bl_recorder *recorder, PyObject *object);
/* For a variable, or a value on the stack. */
const char *bl_slot_name(bl_recorder *recorder, const bl_frame *frame, int slot);
/* The repr of None, a bool, a number or a short str. Otherwise NULL. */
const char *bl_literal_text(bl_recorder *recorder, PyObject *value);
/* Call it before the shape environment may make a symbol. */
void bl_name_next_symbol(bl_recorder *recorder, const char *name);

/* The bare name, such as "append". */
const char *bl_callable_name(PyObject *callable);
/* With its class or module, such as "list.append". Our own helpers are named by what they stand for. */
const char *bl_qualified_name(bl_recorder *recorder, PyObject *callable);

/* The tensor recording names a method such as `__bool__` without its class. This adds the class. */
void bl_qualify_tensor_method(bl_cause *cause);

#endif
