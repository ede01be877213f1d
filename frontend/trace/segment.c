#include "frontend/trace/segment.h"

bl_status bl_segment_adopt_check(bl_segment *segment, bl_check *check, const bl_shapes *shapes,
                                 bl_error *error) {
    segment->check = check;
    BL_TRY(bl_check_finish(check, error));
    segment->symbol_count = bl_shapes_symbol_count(shapes);
    segment->kept_count = bl_check_kept_count(check);
    return BL_OK;
}

bl_status bl_segment_compile_check(bl_segment *segment, bl_error *error) {
    return bl_compile_check(segment->check, &segment->code, &segment->function, error);
}

void bl_segment_release(bl_segment *segment) {
    if (--segment->references > 0)
        return;
    if (segment->code != NULL)
        bl_code_release(segment->code);
    if (segment->check != NULL)
        bl_check_destroy(segment->check);
    segment->destroy(segment);
}
