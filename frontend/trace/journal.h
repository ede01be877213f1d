/* What happened to one compiled function: its counters, and where and why it was not native code. */
#ifndef BL_FRONTEND_TRACE_JOURNAL_H
#define BL_FRONTEND_TRACE_JOURNAL_H

#include <stdint.h>

#include "frontend/trace/reasons.h"
#include "support/memory.h"

#define BL_COUNTERS(X)                                                                                       \
    X(traces)                                                                                                \
    X(graph_breaks)                                                                                          \
    X(guards)                                                                                                \
    X(kernels)                                                                                               \
    X(native_ops)                                                                                            \
    X(host_ops)                                                                                              \
    X(uncompiled_calls)

#define BL_COUNTER_FIELD(name) int64_t name;
typedef struct bl_counters {
    BL_COUNTERS(BL_COUNTER_FIELD)
} bl_counters;

typedef struct bl_journal_entry {
    bl_reason reason;
    const char *detail, *file;
    int line;
    int64_t count;
} bl_journal_entry;

/* A zeroed struct is empty. */
typedef struct bl_journal {
    bl_counters counters;
    BL_ARRAY(bl_journal_entry) entries;
    bl_arena text;
    /* One more than the index of the first entry that leaves code uncompiled for good, which deserves a
     * warning. */
    size_t first_fallback;
    bool has_warned;
    size_t logged_count; /* Of the entries. */
} bl_journal;

/* Copies the text. True if the entry is new; a repeat is only counted. A full journal drops new entries. */
bool bl_journal_note(bl_journal *journal, const bl_cause *cause, const char *file, int line);
void bl_journal_free(bl_journal *journal);

#endif
