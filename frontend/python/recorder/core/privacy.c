#include "frontend/python/recorder/core/privacy.h"

#include "frontend/python/recorder/cached/private_objects.h"

void bl_find_private_objects(bl_recorder *recorder) {
    bool was_collecting = PyGC_Disable();
    bl_list_private_objects(recorder->interpreter, &recorder->private_objects);
    if (was_collecting)
        (void)PyGC_Enable();
}

static bool is_held_by_parent(const bl_source *source) {
    return source->fetch == BL_FETCH_FIELD || source->fetch == BL_FETCH_LIST_ITEM ||
           source->fetch == BL_FETCH_INSTANCE_DICT || source->fetch == BL_FETCH_ENTRY;
}

bool bl_assume_private(const bl_recorder *recorder, bl_source *source) {
    if (bl_map_get(&recorder->private_objects, (uintptr_t)source->object) == NULL ||
        !(source->fetch == BL_FETCH_SLOT ||
          (is_held_by_parent(source) && bl_assume_private(recorder, source->parent))))
        return false;
    return source->guards.is_assumed_private = true;
}
