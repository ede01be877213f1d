#include "codegen/kernel.h"

#include <stdio.h>

#define KIND_ROW(name, text, effort) {text, effort},
static const struct {
    const char *text;
    int effort;
} kinds[] = {BL_KERNEL_KINDS(KIND_ROW)};

const char *bl_kernel_name(const bl_kernel *kernel, char name[BL_KERNEL_NAME_BYTES]) {
    bool is_left_out[BL_OP_COUNT] = {
        [BL_OP_INPUT] = true, [BL_OP_CONSTANT] = true, [BL_OP_UPDATE] = true, [BL_OP_MATMUL] = true};
    size_t length = (size_t)snprintf(name, BL_KERNEL_NAME_BYTES, "%s", kinds[kernel->kind].text);
    for (int index = 0; index < kernel->nest.value_count; index++) {
        bl_op op = kernel->nest.values[index].op;
        if (!is_left_out[op] && length + 1 + strlen(bl_op_table[op].text) < BL_KERNEL_NAME_BYTES)
            length +=
                (size_t)snprintf(name + length, BL_KERNEL_NAME_BYTES - length, "_%s", bl_op_table[op].text);
        is_left_out[op] = true;
    }
    return name;
}

int bl_kernel_effort(const bl_kernel *kernel) {
    return kinds[kernel->kind].effort + kernel->nest.value_count;
}
