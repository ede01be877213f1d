/* Memory for arenas. Blocks are kept between runs and shared by all plans, so their pages stay mapped. */
#ifndef BL_RUNTIME_WORKSPACE_H
#define BL_RUNTIME_WORKSPACE_H

#include <stddef.h>

/* Aligned to 64 bytes, or NULL. Any thread may call these. */
void *bl_workspace_take(size_t bytes);
void bl_workspace_return(void *memory);
/* The size of the blocks that no run is using. */
size_t bl_workspace_bytes(void);
/* Frees the blocks that no run is using. Returns the sum of the most that was asked of each. */
size_t bl_workspace_trim(void);

#endif
