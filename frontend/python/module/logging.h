/* Findings, as the `brushless` logger shows them. */
#ifndef BL_FRONTEND_PYTHON_MODULE_LOGGING_H
#define BL_FRONTEND_PYTHON_MODULE_LOGGING_H

#include "frontend/python/module/compiled.h"

/* Call it after the call, when no recording is under way that a log handler could disturb. */
void bl_log_findings(bl_compiled *compiled);

#endif
