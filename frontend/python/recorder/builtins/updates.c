#include "frontend/python/recorder/builtins/updates.h"

#include "frontend/python/recorder/core/names.h"
#include "frontend/python/recorder/core/sharing.h"
#include "frontend/python/recorder/core/stops.h"

BL_HANDLER(update) {
    return call->count > 0 && bl_update_needs_split(recorder, call->arguments[0])
               ? bl_stop_for_update(recorder, call->arguments[0])
               : bl_record_polyfill(recorder, call, rule->polyfill);
}

BL_HANDLER(begin_update) {
    return call->count > 0 && bl_must_split_before_update(recorder, call->arguments[0])
               ? bl_stop(recorder, BL_REASON_SHARED_STATE, "%s", recorder->updated_name)
               : bl_record_polyfill(recorder, call, rule->polyfill);
}

BL_HANDLER(synchronize) {
    return bl_tensors_operation_count(recorder->tensors) > 0
               ? bl_stop(recorder, BL_REASON_SHARED_STATE, "%s",
                         call->count > 0 ? bl_object_name(recorder, call->arguments[0]) : "")
               : bl_record_entry(recorder, call);
}

BL_HANDLER(beside_threads) {
    return bl_ask_for_other_threads(recorder) ? bl_record_polyfill(recorder, call, rule->polyfill)
                                              : bl_record_entry(recorder, call);
}
