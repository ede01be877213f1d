/* What the process as a whole provides: its environment, its symbols and a clock. */
#ifndef BL_SUPPORT_OS_PROCESS_H
#define BL_SUPPORT_OS_PROCESS_H

/* NULL if the variable is unset, or if the process has privileges that whoever set it may lack. */
const char *bl_trusted_variable(const char *name);
/* Looks a function up as this library's own calls would, so libm is found even from a plug-in whose host does
 * not use it. NULL if there is none. */
void *bl_find_symbol(const char *name);
/* From an arbitrary start. It never goes back. */
double bl_milliseconds(void);

#endif
