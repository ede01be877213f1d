#include "frontend/trace/reasons.h"

#define REASON_INFO(name, consequence, text, advice) {#name, consequence, text, advice},
const bl_reason_info bl_reason_table[BL_REASON_COUNT] = {BL_REASONS(REASON_INFO)};
