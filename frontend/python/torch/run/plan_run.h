/* Runs a program's plan inside Python: its threads, the GIL, signal handlers and host calls. */
#ifndef BL_FRONTEND_PYTHON_TORCH_RUN_PLAN_RUN_H
#define BL_FRONTEND_PYTHON_TORCH_RUN_PLAN_RUN_H

#include "frontend/python/torch/run/program.h"
#include "frontend/python/torch/run/storage_holds.h"

/* Runs the plan on the run's symbols and buffers, with its host calls. A long run lets signal handlers run
 * between its steps, and fails with the exception of one that raises. No other failure sets an exception.
 * `holds` are taken before a handler runs, and may be NULL if the program takes no signals.
 * `policy` may be NULL.
 * `draws` gets the log of random.h. It may be NULL if no host call draws from the default generator. */
bl_status bl_program_run_plan(const bl_tensor_program *program, bl_run run, bool is_long,
                              bl_storage_holds *holds, bl_signal_policy *policy, PyObject **draws,
                              bl_error *error);

/* A call with symbolic sizes may be far larger than the recorded one. A large input shows it. */
static inline bool bl_input_makes_long(const bl_tensor_program *program, const bl_tensor_impl *input) {
    enum { LONG_ELEMENT_COUNT = 1 << 12 };
    return program->symbol_count > 0 && bl_body(input)->element_count >= LONG_ELEMENT_COUNT;
}

#endif
