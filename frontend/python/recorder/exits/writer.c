#include "frontend/python/recorder/exits/writer.h"

#include "frontend/python/recorder/cached/builders.h"
#include "frontend/python/recorder/core/values.h"

enum { MAX_NESTING = 200 };

static int32_t append(bl_exit_writer *writer, bl_exit_value value) {
    writer->has_failed |= !BL_APPEND(writer->exit->values, value);
    return (int32_t)writer->exit->values.count - 1;
}

PyObject *bl_writer_keep(bl_exit_writer *writer, PyObject *object) {
    bool is_kept = object != NULL && PyList_Append(writer->temporaries, object) == 0;
    Py_XDECREF(object);
    bl_clear_own_error();
    writer->has_failed |= !is_kept;
    return is_kept ? object : NULL;
}

/* -1 if it has not been written. */
static int32_t index_of(const bl_exit_writer *writer, PyObject *object) {
    return (int32_t)(intptr_t)bl_map_get(&writer->written, (uintptr_t)object) - 1;
}

int32_t bl_write_name(bl_exit_writer *writer, PyObject *object, int32_t value) {
    if (index_of(writer, object) >= 0)
        return index_of(writer, object);
    writer->has_failed |= !bl_map_set(&writer->written, (uintptr_t)object, (void *)((intptr_t)value + 1));
    return value;
}

int32_t bl_write_constant(bl_exit_writer *writer, PyObject *constant) {
    writer->has_failed |= constant != NULL && PyList_Append(writer->exit->constants, constant) < 0;
    return append(writer, (bl_exit_value){.kind = BL_VALUE_CONSTANT, .constant = constant});
}

int32_t bl_write_tensor(bl_exit_writer *writer, PyObject *tensor) {
    writer->has_failed |= !BL_APPEND(writer->tensors, tensor);
    return append(writer,
                  (bl_exit_value){.kind = BL_VALUE_TENSOR, .detail = (intptr_t)writer->tensors.count - 1});
}

/* Appends a step whose operands have been written. */
static int32_t append_step(bl_exit_writer *writer, bl_builder build, intptr_t detail, const int32_t *operands,
                           Py_ssize_t count) {
    bl_exit *exit = writer->exit;
    bl_exit_value step = {.kind = BL_VALUE_BUILT,
                          .detail = detail,
                          .build = build,
                          .first_operand = (int32_t)exit->operands.count,
                          .operand_count = (int32_t)count};
    for (Py_ssize_t index = 0; index < count; index++)
        writer->has_failed |= !BL_APPEND(exit->operands, operands[index]);
    exit->widest_operands = Py_MAX(exit->widest_operands, (size_t)count);
    return append(writer, step);
}

static int32_t write_step(bl_exit_writer *writer, bl_builder build, intptr_t detail, PyObject *const *first,
                          Py_ssize_t first_count, PyObject *const *rest, Py_ssize_t rest_count) {
    Py_ssize_t count = first_count + rest_count;
    int32_t *operands = bl_allocate((size_t)count * sizeof *operands);
    writer->has_failed |= operands == NULL;
    if (operands == NULL)
        return 0;
    for (Py_ssize_t index = 0; index < count; index++)
        operands[index] =
            bl_write_value(writer, index < first_count ? first[index] : rest[index - first_count]);
    int32_t value = append_step(writer, build, detail, operands, count);
    bl_free(operands);
    return value;
}

int32_t bl_write_step(bl_exit_writer *writer, bl_builder build, intptr_t detail, PyObject *const *operands,
                      Py_ssize_t count) {
    return write_step(writer, build, detail, operands, count, NULL, 0);
}

int32_t bl_write_step_on(bl_exit_writer *writer, bl_builder build, intptr_t detail, PyObject *const *first,
                         Py_ssize_t first_count, PyObject *rest) {
    writer->has_failed |= rest == NULL;
    if (rest == NULL)
        return 0;
    return write_step(writer, build, detail, first, first_count, PySequence_Fast_ITEMS(rest),
                      PySequence_Fast_GET_SIZE(rest));
}

static int32_t write_source(bl_exit_writer *writer, const bl_source *source) {
    if (source->fetch == BL_FETCH_DEFERRED)
        return bl_write_step_on(writer, bl_build_call, 0, (PyObject *[]){source->key, Py_None}, 2,
                                source->deferred);
    if ((source->derived.is_folded && !writer->is_for_comparison) || source->fetch == BL_FETCH_CONSTANT)
        return bl_write_constant(writer, source->object);
    return append(writer, (bl_exit_value){.kind = BL_VALUE_KEPT, .detail = source->id});
}

/* A constant of the code keeps its identity. A tuple that holds a stand-in is made anew. */
static bool is_literal(const bl_recorder *recorder, PyObject *object) {
    if (bl_source_of(recorder, object) != NULL || !bl_is_constant(recorder, object))
        return false;
    for (Py_ssize_t index = 0; PyTuple_CheckExact(object) && index < PyTuple_GET_SIZE(object); index++) {
        PyObject *item = PyTuple_GET_ITEM(object, index);
        if (PyType_Check(item) || !is_literal(recorder, item))
            return false;
    }
    return true;
}

int32_t bl_write_value(bl_exit_writer *writer, PyObject *object) {
    if (writer->has_failed)
        return 0;
    if (object == NULL)
        return bl_write_constant(writer, NULL);
    int32_t value = index_of(writer, object);
    if (value >= 0)
        return value;
    const bl_source *source = bl_source_of(writer->recorder, object);
    writer->has_failed |= ++writer->depth > MAX_NESTING;
    if (source != NULL)
        value = write_source(writer, source);
    else if (object == BL_UNCHANGED || is_literal(writer->recorder, object))
        value = bl_write_constant(writer, object);
    else
        value = bl_materialize(writer, object);
    writer->depth--;
    return bl_write_name(writer, object, value);
}

static bl_generator_state state_to_restore(const bl_exit_writer *writer, PyObject *owner) {
    if (!bl_is_generator(owner))
        return BL_GENERATOR_SUSPENDED;
    const bl_interpreter *interpreter = writer->recorder->interpreter;
    size_t surviving_depth = writer->recorder->surviving_depth;
    bool survives = surviving_depth > 0 && interpreter->stack.items[surviving_depth - 1].owner == owner;
    bl_generator_state state = bl_generator_state_of(owner);
    return state == BL_GENERATOR_RUNNING && !survives ? BL_GENERATOR_SUSPENDED : state;
}

/* With `only_values`, writes what the slots hold but not the step that stores it. */
static void write_slots(bl_exit_writer *writer, PyObject *owner, bool only_values) {
    const bl_source *source = bl_source_of(writer->recorder, owner);
    bl_generator_state state = state_to_restore(writer, owner);
    bl_frame *frame = bl_frame_of(owner);
    int count = state == BL_GENERATOR_FINISHED ? 0 : bl_frame_height(frame);
    PyObject **operands = (PyObject **)bl_allocate((size_t)(count + 1) * sizeof(PyObject *));
    writer->has_failed |= operands == NULL;
    if (operands == NULL)
        return;
    operands[0] = owner;
    for (int slot = 0; slot < count; slot++)
        operands[slot + 1] =
            source == NULL || source->frame.touched_slots[slot] ? bl_frame_get(frame, slot) : BL_UNCHANGED;
    for (int index = 0; only_values && index <= count; index++)
        if (operands[index] != NULL)
            (void)bl_write_value(writer, operands[index]);
    int unit = state != BL_GENERATOR_FINISHED ? bl_frame_unit(frame) : 0;
    if (!only_values)
        (void)bl_write_step(writer, bl_build_slots, bl_frame_state(unit, state), operands, count + 1);
    bl_free((void *)operands);
}

void bl_write_slots(bl_exit_writer *writer, PyObject *owner) {
    write_slots(writer, owner, false);
}

void bl_write_outside_frames(bl_exit_writer *writer, bool only_values) {
    const bl_recorder *recorder = writer->recorder;
    for (size_t index = 0; index < recorder->sources.count; index++) {
        const bl_source *source = recorder->sources.items[index];
        if (source->frame.touched_slots != NULL &&
            (bl_is_generator(source->object) || source->frame.depth < recorder->surviving_depth))
            write_slots(writer, source->object, only_values);
    }
}

void bl_write_effects(bl_exit_writer *writer) {
    bl_recorder *recorder = writer->recorder;
    for (; writer->written_effects < recorder->effects.count; writer->written_effects++) {
        const bl_effect *effect = &recorder->effects.items[writer->written_effects];
        if (!effect->is_undone)
            (void)bl_write_step_on(writer, effect->build, effect->detail, NULL, 0, effect->operands);
    }
    bl_mode_effect modes = bl_mode_stack_effect(&recorder->modes);
    if (modes.pop_count + modes.push_count > 0)
        (void)bl_write_step(writer, bl_build_modes, (intptr_t)modes.pop_count,
                            (PyObject *const *)modes.pushed, (Py_ssize_t)modes.push_count);
    bl_thread_state_read(&writer->exit->thread_state);
    writer->exit->changes_thread_state =
        memcmp(&writer->exit->thread_state, &recorder->entry_thread_state, sizeof(bl_thread_state)) != 0;
}

static void write_frames(bl_exit_writer *writer) {
    const bl_interpreter *interpreter = writer->recorder->interpreter;
    bl_exit *exit = writer->exit;
    exit->surviving_depth = writer->recorder->surviving_depth;
    if (exit->surviving_depth > 0)
        exit->surviving_offset = interpreter->stack.items[exit->surviving_depth - 1].offset;
    for (size_t depth = exit->surviving_depth; depth < interpreter->stack.count; depth++) {
        const bl_activation *activation = &interpreter->stack.items[depth];
        bl_exit_frame frame = {bl_write_value(writer, activation->owner), activation->offset,
                               activation->ending};
        writer->has_failed |= !BL_APPEND(exit->frames, frame);
    }
    if (exit->continuation == BL_THEN_RETURN)
        exit->result = bl_write_value(writer, interpreter->result);
    bl_write_outside_frames(writer, true);
    exit->first_rewrite = exit->values.count;
    bl_write_outside_frames(writer, false);
}

bl_exit_writer bl_begin_writing(bl_recorder *recorder) {
    bl_exit_writer writer = {
        .recorder = recorder, .exit = bl_allocate(sizeof(bl_exit)), .temporaries = PyList_New(0)};
    if (writer.exit != NULL)
        writer.exit->constants = PyList_New(0);
    writer.has_failed = writer.exit == NULL || writer.exit->constants == NULL || writer.temporaries == NULL;
    return writer;
}

void bl_end_writing(bl_exit_writer *writer) {
    Py_XDECREF(writer->temporaries);
    bl_free((void *)writer->tensors.items);
    bl_map_free(&writer->written);
    bl_map_free(&writer->unfilled);
}

bl_exit *bl_write_exit(bl_recorder *recorder, bl_continuation continuation) {
    if (!bl_can_write_exit(recorder) || recorder->is_abandoned)
        return NULL;
    bl_exit_writer writer = bl_begin_writing(recorder);
    bl_exit *exit = writer.exit;
    if (!writer.has_failed) {
        exit->continuation = continuation;
        bl_write_effects(&writer);
        /* A generator that was dropped inside a try block is built only to be dropped again. */
        for (size_t index = 0; index < recorder->finalizables.count; index++)
            (void)bl_write_value(&writer, recorder->finalizables.items[index].object);
        write_frames(&writer);
    }
    if (!writer.has_failed) {
        exit->tensor_count = writer.tensors.count;
        exit->tensors = bl_tensors_mark_exit(recorder->tensors, writer.tensors.items, writer.tensors.count);
    }
    bl_clear_own_error();
    bl_end_writing(&writer);
    if (exit != NULL && exit->tensors != NULL)
        return exit;
    bl_exit_free(exit);
    return NULL;
}
