/* The tensors' part of a segment's check: plain loads from torch's own structures. */
#include "frontend/python/torch/abi/settings.h"
#include "frontend/python/torch/record/recording.h"
#include "frontend/python/torch/run/growth.h"
#include "frontend/python/torch/run/roomy_tensors.h"

typedef struct emitter {
    bl_tensor_recording *recording;
    bl_tensor_program *program;
    bl_check *check;
} emitter;

#define LOAD_FIELD(check, base, type, field)                                                                 \
    bl_check_load(check, base, offsetof(type, field), sizeof(((type *)NULL)->field))
#define BODY_OFFSET(field) ((int64_t)(bl_torch.body_offset + offsetof(bl_tensor_body, field)))
#define LOAD_BODY(check, impl, field) bl_check_load(check, impl, BODY_OFFSET(field), sizeof(int64_t))

static bl_register load_pointer(bl_check *check, bl_register base, int64_t offset) {
    return bl_check_load(check, base, offset, sizeof(void *));
}

static void guard_word(const emitter *out, bl_register word, int64_t expected, int32_t label) {
    bl_check_guard(out->check, word, BL_EQUAL, bl_check_constant(out->check, expected), label);
}

static void guard_bits(const emitter *out, bl_register word, uint64_t expected, uint64_t mask,
                       int32_t label) {
    bl_register bits =
        bl_check_compute(out->check, BL_WORD_AND, word, bl_check_constant(out->check, (int64_t)mask));
    guard_word(out, bits, (int64_t)(expected & mask), label);
}

static int32_t label_extents(const emitter *out, const char *name, const char *what,
                             const bl_size *const *extents, int rank) {
    char text[160] = "";
    size_t length = 0;
    for (int axis = 0; axis < rank && length < sizeof text; axis++) {
        char item[48];
        length += (size_t)snprintf(text + length, sizeof text - length, "%s%s", axis > 0 ? ", " : "",
                                   bl_size_format(extents[axis], item, sizeof item));
    }
    out->program->summary.guards++;
    return bl_check_label(out->check, "%s changed %s from (%s)", name, what, text);
}

static int32_t label_change(const emitter *out, const char *name, const char *change, const char *detail) {
    out->program->summary.guards++;
    return bl_check_label(out->check, "%s %s%s", name, change, detail);
}

/* A symbol is bound where it first appears, which is before any stride that is made from it. */
static void emit_extent(const emitter *out, bl_register value, const bl_size *size, bool is_first,
                        int32_t label) {
    if (bl_size_is_constant(size))
        guard_word(out, value, size->value, label);
    else if (is_first)
        bl_check_bind(out->check, size, value);
    else
        bl_check_guard(out->check, value, BL_EQUAL, bl_check_size(out->check, size), label);
}

bool bl_has_own_stride_symbol(const bl_input *input, int axis) {
    bool is_own = input->strides[axis]->kind == BL_SIZE_SYMBOL;
    for (int other = 0; is_own && other < input->shape.rank; other++)
        is_own = input->shape.sizes[other] != input->strides[axis] &&
                 (other >= axis || input->strides[other] != input->strides[axis]);
    return is_own;
}

static void emit_capacity(const emitter *out, const bl_growth *growth, bl_register object, int32_t label) {
    bl_check *check = out->check;
    bl_register arguments[] = {object, bl_check_address(check, growth)};
    bl_register capacity =
        bl_check_call(check, (bl_check_helper)bl_choose_capacity, arguments, BL_COUNT_OF(arguments));
    bl_check_guard(check, capacity, BL_NOT_EQUAL, bl_check_constant(check, 0), label);
    bl_check_bind(check, growth->capacity, capacity);
}

static void emit_extents(const emitter *out, const bl_input *input, const bl_growth *growth, const char *name,
                         bl_register object, bl_register impl) {
    bl_check *check = out->check;
    int rank = input->shape.rank;
    int32_t shape_label = label_extents(out, name, "shape", input->shape.sizes, rank);
    int32_t stride_label = label_extents(out, name, "strides", input->strides, rank);
    guard_word(out, LOAD_BODY(check, impl, rank), rank, shape_label);
    bool is_inline = rank <= BL_INLINE_RANK;
    bl_register base = is_inline ? impl : load_pointer(check, impl, BODY_OFFSET(extents));
    int64_t word = sizeof(int64_t), sizes = is_inline ? BODY_OFFSET(extents) : 0;
    int64_t strides = sizes + word * (is_inline ? BL_INLINE_RANK : rank);
    for (int axis = 0; axis < rank; axis++)
        emit_extent(out, bl_check_load(check, base, sizes + word * axis, (int)word), input->shape.sizes[axis],
                    true, shape_label);
    if (growth != NULL) {
        emit_capacity(out, growth, object, stride_label);
        return;
    }
    for (int binds = 1; binds >= 0; binds--) {
        for (int axis = 0; axis < rank; axis++) {
            if (bl_has_own_stride_symbol(input, axis) == binds)
                emit_extent(out, bl_check_load(check, base, strides + word * axis, (int)word),
                            input->strides[axis], binds, stride_label);
        }
    }
}

static intptr_t test_requires_grad(const bl_tensor_impl *impl, intptr_t expected, intptr_t label) {
    return bl_torch.requires_grad(impl) == (expected != 0) ? 0 : label;
}

static void emit_requires_grad(const emitter *out, const bl_input *input, const char *name,
                               bl_register impl) {
    bl_check *check = out->check;
    int32_t label = label_change(
        out, name, input->requires_grad ? "no longer requires a gradient" : "now requires a gradient", "");
    bl_register arguments[] = {impl, bl_check_constant(check, input->requires_grad),
                               bl_check_constant(check, label)};
    /* A tensor with no autograd state requires none, and no state lies at address 1. */
    bl_check_recheck(check, load_pointer(check, impl, offsetof(bl_tensor_impl, autograd)), arguments[1],
                     (bl_check_helper)test_requires_grad, arguments, BL_COUNT_OF(arguments));
}

static void emit_input(const emitter *out, const bl_input *input, bl_binding *binding) {
    const bl_recorder_hooks *hooks = &out->recording->hooks;
    bl_check *check = out->check;
    bl_register object = hooks->source_register(hooks->context, input->source);
    const char *name = hooks->source_name(hooks->context, input->source);
    bl_register impl = load_pointer(check, object, offsetof(bl_tensor_object, impl));
    const bl_tensor_body *body = bl_body(bl_impl(input->object));
    bl_check_expect_read(check, bl_impl(input->object));
    bl_check_expect_read(check, body);
    bl_check_expect_read(check, &body->keys);
    /* For the run that follows. */
    if (binding != NULL)
        bl_check_expect_read(check, &bl_impl(input->object)->storage->data);
    bl_dtype dtype;
    bool is_known = bl_torch_dtype((int32_t)(input->traits & BL_TRAITS_DTYPE), &dtype);
    int32_t dtype_label =
        label_change(out, name, "has another dtype than ", is_known ? bl_dtype_table[dtype].text : "before");
    int32_t label = bl_check_label(check, "%s changed its device, its layout or its inference mode", name);
    bl_register traits = LOAD_BODY(check, impl, traits);
    guard_bits(out, traits, input->traits, BL_TRAITS_DTYPE, dtype_label);
    guard_bits(out, traits, input->traits, BL_TRAITS_DEVICE | BL_TRAITS_CUSTOM, label);
    guard_word(out, LOAD_BODY(check, impl, keys), (int64_t)input->keys, label);
    /* Detaching an inference tensor keeps its keys, and gives it a version counter that lets it be written.
     */
    if (input->keys != bl_torch.plain_keys)
        bl_check_guard(check, load_pointer(check, impl, offsetof(bl_tensor_impl, version)),
                       input->is_inference ? BL_EQUAL : BL_NOT_EQUAL, bl_check_constant(check, 0), label);
    emit_extents(out, input, binding != NULL ? binding->growth : NULL, name, object, impl);
    if (input->guards_requires_grad)
        emit_requires_grad(out, input, name, impl);
    if (input->guards_offset)
        guard_word(out, LOAD_BODY(check, impl, offset), input->offset,
                   label_change(out, name, "changed its storage offset", ""));
    else if (input->guards_even_offset)
        guard_word(
            out,
            bl_check_compute(check, BL_WORD_AND, LOAD_BODY(check, impl, offset), bl_check_constant(check, 1)),
            0, label_change(out, name, "has an odd storage offset", ""));
    if (binding != NULL)
        binding->kept = bl_check_keep(check, object);
}

bool bl_torch_is_plain_tensor(PyObject *object) {
    return (PyObject *)Py_TYPE(object) == bl_torch.tensor_class;
}

void bl_tensors_guard_class(const bl_tensor_recording *recording, const bl_tensor_program *program,
                            bl_source_id source, bl_check *check, bl_register object, int32_t label) {
    bool keeps_room = false;
    for (int index = 0; program != NULL && index < program->growth_count; index++)
        keeps_room |= recording->inputs.items[program->growths[index].binding]->source == source;
    bl_register arguments[] = {object, bl_check_constant(check, keeps_room), bl_check_constant(check, label)};
    bl_check_recheck(check, load_pointer(check, object, offsetof(PyObject, ob_type)),
                     bl_check_address(check, bl_torch.tensor_class), (bl_check_helper)bl_recheck_tensor_class,
                     arguments, BL_COUNT_OF(arguments));
}

typedef struct byte_range {
    uintptr_t begin, end;
    bool is_written;
} byte_range;

static int compare_ranges(const void *left, const void *right) {
    uintptr_t first = ((const byte_range *)left)->begin, second = ((const byte_range *)right)->begin;
    return (first > second) - (first < second);
}

static PyObject *kept_tensor(const bl_binding *binding, const intptr_t *kept) {
    return (PyObject *)kept[binding->kept];
}

static bool writes_overlap(const bl_tensor_program *program, const intptr_t *kept, byte_range *ranges) {
    size_t count = 0;
    for (const bl_binding *binding = program->bindings; binding < program->bindings + program->binding_count;
         binding++) {
        const bl_tensor_impl *impl = bl_impl(kept_tensor(binding, kept));
        if (!binding->is_used || bl_body(impl)->element_count == 0)
            continue;
        if (binding->is_written && bl_impl_may_overlap_itself(impl))
            return true;
        uintptr_t begin = (uintptr_t)bl_impl_data(impl, binding->element_bytes);
        ranges[count++] = (byte_range){
            begin, begin + (uintptr_t)(bl_impl_span(impl) * binding->element_bytes), binding->is_written};
    }
    qsort(ranges, count, sizeof *ranges, compare_ranges);
    uintptr_t end_of_any = 0, end_of_written = 0;
    for (size_t index = 0; index < count; index++) {
        if (ranges[index].begin < (ranges[index].is_written ? end_of_any : end_of_written))
            return true;
        end_of_any = Py_MAX(end_of_any, ranges[index].end);
        if (ranges[index].is_written)
            end_of_written = ranges[index].end;
    }
    return false;
}

/* Setting the data of one input must not change another that was recorded as a different object. */
static bool replacement_is_shared(const bl_tensor_program *program, const intptr_t *kept) {
    for (int index = 0; index < program->binding_count; index++) {
        for (int other = 0; program->bindings[index].replacement >= 0 && other < program->binding_count;
             other++) {
            if (other != index &&
                kept_tensor(&program->bindings[other], kept) == kept_tensor(&program->bindings[index], kept))
                return true;
        }
    }
    return false;
}

static intptr_t inputs_interfere(const bl_tensor_program *program, const intptr_t *kept) {
    byte_range local[64];
    size_t count = (size_t)program->binding_count;
    byte_range *ranges = count <= BL_COUNT_OF(local) ? local : bl_allocate(count * sizeof *ranges);
    bool interfere =
        ranges == NULL || writes_overlap(program, kept, ranges) || replacement_is_shared(program, kept);
    if (ranges != local)
        bl_free(ranges);
    return interfere;
}

/* The test needs Python, so the check only keeps the object for it. */
static void keep_tested_object(const emitter *out, const bl_object_guard *guard, bl_object_test *test) {
    const bl_recorder_hooks *hooks = &out->recording->hooks;
    test->kept = bl_check_keep(out->check, hooks->source_register(hooks->context, guard->source));
    test->label =
        label_change(out, hooks->source_name(hooks->context, guard->source), "changed its metadata", "");
}

static intptr_t can_compile_gradients(void) {
    return bl_can_compile_gradients();
}

void bl_tensors_emit_check(bl_tensor_recording *recording, bl_tensor_program *program, bl_check *check) {
    const emitter out = {recording, program, check};
    bool changes_inputs = false;
    for (size_t index = 0; index < recording->inputs.count; index++) {
        bl_binding *binding = index < (size_t)program->binding_count ? &program->bindings[index] : NULL;
        emit_input(&out, recording->inputs.items[index], binding);
        changes_inputs |= binding != NULL && (binding->is_written || binding->replacement >= 0);
    }
    for (size_t index = 0; index < recording->object_guards.count; index++)
        keep_tested_object(&out, &recording->object_guards.items[index], &program->tests[index]);
    if (recording->tape != NULL || recording->is_autograd_watched)
        guard_word(&out, bl_check_call(check, (bl_check_helper)can_compile_gradients, NULL, 0),
                   !recording->is_autograd_watched,
                   label_change(&out, "autograd",
                                "changed its saved-tensor hooks, node hooks or anomaly detection", ""));
    if (changes_inputs) {
        bl_register arguments[] = {bl_check_address(check, program), BL_CHECK_KEPT};
        guard_word(&out,
                   bl_check_call(check, (bl_check_helper)inputs_interfere, arguments, BL_COUNT_OF(arguments)),
                   0, label_change(&out, "a written tensor", "now shares memory with another", ""));
    }
    for (int index = 0; index < program->real_count; index++) {
        bl_register object =
            recording->hooks.source_register(recording->hooks.context, recording->reals.items[index].source);
        program->reals[index].kept = bl_check_keep(check, LOAD_FIELD(check, object, PyFloatObject, ob_fval));
    }
}
