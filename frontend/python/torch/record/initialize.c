#include "frontend/python/torch/abi/callables.h"
#include "frontend/python/torch/abi/overrides.h"
#include "frontend/python/torch/abi/probes.h"
#include "frontend/python/torch/abi/thread_state.h"
#include "frontend/python/torch/record/dispatch.h"

int bl_torch_initialize(void) {
    static bool is_ready;
    if (is_ready)
        return 0;
    if (bl_torch_probe() < 0 || bl_thread_state_initialize() < 0 || bl_settings_initialize() < 0 ||
        bl_callables_initialize() < 0 || bl_dispatch_initialize() < 0 || bl_overrides_initialize() < 0)
        return -1;
    is_ready = true;
    return 0;
}
