/* The threads that run a plan inside a program that also has torch's. */
#ifndef BL_FRONTEND_PYTHON_TORCH_RUN_THREADS_H
#define BL_FRONTEND_PYTHON_TORCH_RUN_THREADS_H

#include "support/status.h"

/* Gives the host its parallel loop, and as many threads as torch's setting and the CPUs allow. */
void bl_lend_threads(bl_host *host);

#endif
