#include "frontend/c/modes.h"

#include "frontend/c/recording.h"

static size_t count_modes(void) {
    const bl_thread *thread = bl_this_thread();
    return (size_t)(thread->mode_count - thread->mode_floor);
}

static void *pop_mode(void) {
    bl_thread *thread = bl_this_thread();
    return (void *)thread->modes[--thread->mode_count];
}

static void push_mode(void *mode) {
    bl_thread *thread = bl_this_thread();
    if (thread->mode_count < BL_MAX_MODES)
        thread->modes[thread->mode_count++] = mode;
}

const bl_real_modes bl_c_real_modes = {count_modes, pop_mode, push_mode};

const bl_mode *bl_take_mode(void) {
    bl_c_recording *recording = bl_this_thread()->recording;
    if (recording != NULL)
        return bl_mode_stack_pop(&recording->modes);
    return count_modes() > 0 ? pop_mode() : NULL;
}

/* Pushes and pops work in a failed scope too, so that the program's pairs of them stay balanced. */
bl_status bl_push_mode(const bl_mode *mode) {
    const bl_thread *thread = bl_this_thread();
    bl_c_recording *recording = thread->recording;
    if (mode == NULL || mode->intercept == NULL)
        return bl_fail_scope_new(BL_INVALID_ARGUMENT,
                                 "bl_push_mode is given no mode, or one with no function");
    if ((size_t)thread->mode_count + (recording != NULL ? recording->modes.modes.count : 0) >= BL_MAX_MODES)
        return bl_fail_scope_new(BL_OVERFLOW, "the stack already holds %d modes", BL_MAX_MODES);
    if (recording == NULL)
        push_mode((void *)mode);
    else if (!bl_mode_stack_push(&recording->modes, (void *)mode))
        return bl_fail_scope_new(BL_OUT_OF_MEMORY, "no memory to push a mode");
    return BL_OK;
}

bl_status bl_pop_mode(void) {
    return bl_take_mode() != NULL ? BL_OK : bl_fail_scope_new(BL_INVALID_ARGUMENT, "there is no mode to pop");
}
