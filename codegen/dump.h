/* Stage dumps. BRUSHLESS_DUMP lists the stages to print on standard error, such as "graph,schedule". */
#ifndef BL_CODEGEN_DUMP_H
#define BL_CODEGEN_DUMP_H

#include <stdbool.h>

/* The stages are graph, schedule, llvm, assembly and time. "all" asks for every one. */
bool bl_dump_requested(const char *stage);

#endif
