#include "frontend/trace/mode_stack.h"

static void clear(bl_mode_stack *stack) {
    bl_free((void *)stack->modes.items);
    bl_free((void *)stack->entry.items);
    *stack = (bl_mode_stack){0};
}

bool bl_mode_stack_capture(bl_mode_stack *stack, const bl_real_modes *real) {
    size_t count = real->count();
    if (!bl_array_reserve((void *)&stack->modes.items, &stack->modes.capacity, count, sizeof(void *)) ||
        !bl_array_reserve((void *)&stack->entry.items, &stack->entry.capacity, count, sizeof(void *))) {
        clear(stack);
        return false;
    }
    stack->modes.count = stack->entry.count = count;
    while (count-- > 0)
        stack->modes.items[count] = stack->entry.items[count] = real->pop();
    return true;
}

void bl_mode_stack_restore(bl_mode_stack *stack, const bl_real_modes *real) {
    for (size_t index = 0; index < stack->modes.count; index++)
        real->push(stack->modes.items[index]);
    clear(stack);
}

bool bl_mode_stack_push(bl_mode_stack *stack, void *mode) {
    return BL_APPEND(stack->modes, mode);
}

void *bl_mode_stack_pop(bl_mode_stack *stack) {
    return stack->modes.count > 0 ? stack->modes.items[--stack->modes.count] : NULL;
}

bl_mode_effect bl_mode_stack_effect(const bl_mode_stack *stack) {
    /* A handler runs with its mode popped and pushes it back, which leaves no effect. */
    size_t same = 0;
    while (same < stack->entry.count && same < stack->modes.count &&
           stack->entry.items[same] == stack->modes.items[same])
        same++;
    size_t push_count = stack->modes.count - same;
    return (bl_mode_effect){stack->entry.count - same, push_count,
                            push_count > 0 ? stack->modes.items + same : NULL};
}
