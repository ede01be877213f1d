/* Stage dumps. BRUSHLESS_DUMP lists the stages to print on standard error, such as "graph,schedule". */
#ifndef BL_CODEGEN_DUMP_H
#define BL_CODEGEN_DUMP_H

#include <stdbool.h>
#include <stdio.h>

/* The stages are graph, schedule, llvm, assembly and time. "all" asks for every one. */
bool bl_dump_requested(const char *stage);
/* While this holds, kernels are compiled afresh and on the calling thread. */
bool bl_dump_wants_code(void);
FILE *bl_dump_stream(void);
/* Overrides the setting and the stream on this thread, until it is called with NULL. Both are borrowed. */
void bl_dump_redirect(const char *stages, FILE *stream);

#endif
