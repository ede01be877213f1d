/* The text that tells a user which guard failed. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_CACHED_LABELS_H
#define BL_FRONTEND_PYTHON_RECORDER_CACHED_LABELS_H

#include "frontend/python/recorder/cached/segment.h"

/* Copies text such as "2*s0 <= 16", with the name of each symbol in its place: "2*x.size(0) <= 16". */
void bl_spell_symbols(const char *text, const char *const *names, size_t count, char *buffer,
                      size_t capacity);
/* What has changed, when the segment's check gives this label. */
void bl_describe_miss(const bl_python_segment *segment, int32_t label, char *buffer, size_t capacity);

#endif
