#include "frontend/python/recorder/cached/labels.h"

void bl_describe_miss(const bl_python_segment *segment, int32_t label, char *buffer, size_t capacity) {
    const char *text = bl_check_label_text(segment->base.check, label);
    if (label <= segment->last_own_label) {
        (void)snprintf(buffer, capacity, "%s", text);
        return;
    }
    char relation[sizeof(bl_cause)];
    bl_spell_symbols(text, segment->symbol_names, segment->symbol_name_count, relation, sizeof relation);
    (void)snprintf(buffer, capacity, "%s no longer holds", relation);
}
