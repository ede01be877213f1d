/* What earlier traces saw, so that a size or a number that changes becomes a symbol. */
#ifndef BL_FRONTEND_TRACE_HISTORY_H
#define BL_FRONTEND_TRACE_HISTORY_H

#include "support/map.h"

/* A zeroed struct is empty. It holds hashes alone, since a collision only costs a trace or a symbol. */
typedef struct bl_history {
    bl_map seen;
} bl_history;

/* Notes a value under the nonzero hash of the path that led to it. True once that path has had two. */
bool bl_history_varies(bl_history *history, uint64_t path, uint64_t value);
/* For a value that is known to change, such as one that comes from tensor data. */
void bl_history_expect_change(bl_history *history, uint64_t path);
void bl_history_free(bl_history *history);

#endif
