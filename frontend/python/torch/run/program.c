#include "frontend/python/torch/run/program.h"

#include "runtime/workspace.h"

bl_tensor_summary bl_tensor_program_summarize(const bl_tensor_program *program) {
    return program->summary;
}

void bl_tensor_program_destroy(bl_tensor_program *program) {
    if (program == NULL)
        return;
    if (program->plan != NULL) {
        bl_plan_destroy(program->plan);
        /* The idle arenas may be as large as only this plan needed. */
        bl_workspace_trim();
    }
    for (int index = 0; index < program->spec_count; index++) {
        Py_DECREF(program->specs[index].type);
        Py_XDECREF(program->specs[index].wrapping);
    }
    for (int index = 0; index < program->test_count; index++)
        Py_DECREF(program->tests[index].function);
    Py_XDECREF(program->node_builder);
    for (int index = 0; index < program->host_step_count; index++)
        bl_host_step_destroy(program->host_steps[index]);
    bl_shapes_release(program->shapes);
    bl_arena_free(&program->arena);
    bl_free(program);
}
