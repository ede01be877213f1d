/* Handlers for the lengths, membership and subscripts of the builtin containers. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_BUILTINS_SUBSCRIPTS_H
#define BL_FRONTEND_PYTHON_RECORDER_BUILTINS_SUBSCRIPTS_H

#include "frontend/python/recorder/builtins/calls.h"

/* The functions of `operator` that only look up the rule's `special_method`. */
BL_HANDLER(subscript);
BL_HANDLER(length);
BL_HANDLER(length_slot);
BL_HANDLER(contains); /* Reads `negates`. */
BL_HANDLER(sequence_item);
BL_HANDLER(concatenate);
BL_HANDLER(sequence_write);
BL_HANDLER(append);
BL_HANDLER(set_contains);
BL_HANDLER(dict_item);
BL_HANDLER(dict_get);
BL_HANDLER(dict_contains);
BL_HANDLER(dict_write); /* Reads `deletes`. */
BL_HANDLER(mapping_of);

#endif
