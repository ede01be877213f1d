/* Memory that goes back to the system as soon as it is freed, which malloc does not promise. */
#ifndef BL_SUPPORT_OS_PAGES_H
#define BL_SUPPORT_OS_PAGES_H

#include <stddef.h>

/* Zeroed and page-aligned, or NULL. */
void *bl_pages_allocate(size_t bytes);
void bl_pages_free(void *pages, size_t bytes);
/* Lowers the resident set by what malloc keeps of freed memory, where the C library can, and by this
 * library's code. Most of that is LLVM's, which runs only while compiling. */
void bl_pages_trim(void);

#endif
