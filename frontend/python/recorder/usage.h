/* C functions that are described by how they use each argument. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_USAGE_H
#define BL_FRONTEND_PYTHON_RECORDER_USAGE_H

#include "frontend/python/recorder/calls.h"

/* `detail` has a letter for each positional argument, and the last one repeats. Keywords are values.
 *   p  passed on or stored, and never looked at
 *   t  only its type is looked at
 *   v  plain data, whose value matters
 *   a  part of a type annotation, which becomes a constant
 *   k  a key: hashed and compared
 *   c  a builtin container whose elements are moved, but not looked at
 *   w  the same, and it is changed
 *   i  any iterable, read to its end first. Its items are moved.
 *   h  the same, and its items are keys
 *   I, H  as i and h, for a function that may not read to the end first. It runs for real on an iterator.
 *   e  as i, and its items are values
 *   l  a builtin iterable that is kept, and read lazily
 *   n  an object that was made in this segment */
BL_HANDLER(usage);
BL_HANDLER(made_only); /* The same, for a receiver that was made in the segment. */
BL_HANDLER(checked);   /* The intrinsic `checked(usage, function, *arguments)`. */
BL_HANDLER(allows);    /* The intrinsic `allows(letter, argument)`, which declares the use if it can. */

#endif
