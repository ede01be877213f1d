/* A segment's check can call Python on a size. An exported object has only its shape guards. */
#ifndef BL_FRONTEND_PYTHON_EXPORT_GUARDS_H
#define BL_FRONTEND_PYTHON_EXPORT_GUARDS_H

#include "frontend/python/recorder/core/recorder.h"

/* Restates as shape guards what Python has derived from dynamic sizes. A value that has no such form would be
 * wrong for other sizes, and is BL_UNSUPPORTED. */
bl_status bl_export_guard_derived_values(bl_recorder *recorder, bl_error *error);
/* BL_UNSUPPORTED if the trace depends on a value that another run would not have, such as an address. */
bl_status bl_export_refuse_volatile_values(bl_recorder *recorder, bl_error *error);

#endif
