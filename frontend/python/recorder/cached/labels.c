#include "frontend/python/recorder/cached/labels.h"

void bl_spell_symbols(const char *text, const char *const *names, size_t count, char *buffer,
                      size_t capacity) {
    size_t length = 0;
    buffer[0] = '\0';
    while (*text != '\0' && length < capacity) {
        char *end = NULL;
        size_t symbol = text[0] == 's' && Py_ISDIGIT(text[1]) ? strtoul(text + 1, &end, 10) : count;
        const char *name = symbol < count ? names[symbol] : NULL;
        length += (size_t)(name != NULL ? snprintf(buffer + length, capacity - length, "%s", name)
                                        : snprintf(buffer + length, capacity - length, "%c", *text));
        text = name != NULL ? end : text + 1;
    }
}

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
