#include "frontend/trace/journal.h"

#include <string.h>

enum { MAX_ENTRIES = 1024 };

static const char *copy_text(bl_journal *journal, const char *text) {
    return bl_arena_copy(&journal->text, text, strlen(text) + 1);
}

bool bl_journal_note(bl_journal *journal, const bl_cause *cause, const char *file, int line) {
    for (size_t index = 0; index < journal->entries.count; index++) {
        bl_journal_entry *entry = &journal->entries.items[index];
        if (entry->reason == cause->reason && entry->line == line && strcmp(entry->file, file) == 0 &&
            strcmp(entry->detail, cause->detail) == 0) {
            entry->count++;
            return false;
        }
    }
    journal->counters.graph_breaks += bl_reason_table[cause->reason].consequence == BL_GRAPH_BREAK;
    if (journal->entries.count == MAX_ENTRIES)
        return false;
    bl_journal_entry entry = {cause->reason, copy_text(journal, cause->detail), copy_text(journal, file),
                              line, 1};
    return entry.detail != NULL && entry.file != NULL && BL_APPEND(journal->entries, entry);
}

void bl_journal_free(bl_journal *journal) {
    bl_free(journal->entries.items);
    bl_arena_free(&journal->text);
    *journal = (bl_journal){0};
}
