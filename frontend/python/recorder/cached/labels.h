/* The text that tells a user which guard failed. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_CACHED_LABELS_H
#define BL_FRONTEND_PYTHON_RECORDER_CACHED_LABELS_H

#include "frontend/python/recorder/cached/segment.h"

/* What has changed, when the segment's check gives this label. */
void bl_describe_miss(const bl_python_segment *segment, int32_t label, char *buffer, size_t capacity);

#endif
