/* Finds the results of a segment that can extend an input in place. */
#ifndef BL_FRONTEND_PYTHON_TORCH_RECORD_GROWTH_H
#define BL_FRONTEND_PYTHON_TORCH_RECORD_GROWTH_H

#include "frontend/python/torch/record/recording.h"
#include "ir/passes/grow_in_place.h"

/* Call it once the graph is closed. It changes the program's specs, and returns what the graph's compilation
 * must then be given: one for each of the program's growths. NULL when memory ran out. */
const bl_graph_growth *bl_plan_growths(bl_tensor_recording *recording, bl_tensor_program *program);

#endif
