/* From the tensor work of a whole call to one trace of an object file. */
#ifndef BL_FRONTEND_PYTHON_EXPORT_TENSORS_H
#define BL_FRONTEND_PYTHON_EXPORT_TENSORS_H

#include "codegen/export/export.h"
#include "frontend/python/torch/bridge.h"

/* Appends (name, tensor, its bytes before) for each tensor from outside that the recording has written. False
 * with an exception. */
bool bl_tensors_list_writes(bl_tensor_recording *recording, PyObject *writes);

/* The three tuples have (name, contiguous tensor, dynamic axes, whether it is state) for each input, (name,
 * tensor) for each output, and (name, input, the tensor that takes its place) for state that is replaced.
 * Every other tensor that the call read becomes a weight. `*size_ids` gets a list with a number for each size
 * of each input, the same for sizes that are equal. A failure may leave an exception. It ends the recording's
 * use. */
bl_status bl_tensors_export(bl_tensor_recording *recording, bl_exporter *exporter, PyObject *inputs,
                            PyObject *outputs, PyObject *replacements, PyObject **size_ids, bl_error *error);

#endif
