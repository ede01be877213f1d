/* Finds a rule, runs it, and derives its in-place and `out=` forms. */
#include "frontend/aten/complex.h"
#include "frontend/aten/layout.h"
#include "support/os/float_mode.h"

#define BL_LIST_RULES(topic) bl_##topic##_rules,
static const bl_aten_rule *const topics[] = {BL_RULE_TOPICS(BL_LIST_RULES)};

static const bl_aten_rule *next_named(const bl_aten_rule *rule, const char *name) {
    for (; rule->name != NULL; rule++)
        if (rule->name[0] == name[0] && strcmp(rule->name, name) == 0)
            return rule;
    return NULL;
}

const bl_aten_rule *bl_aten_find_rule(const char *name) {
    const bl_aten_rule *rule = NULL;
    for (size_t topic = 0; topic < BL_COUNT_OF(topics) && rule == NULL; topic++)
        rule = next_named(topics[topic], name);
    return rule;
}

static void *refuse(bl_lowering *call, bl_status status, const char *reason) {
    if (!bl_has_failed(call))
        bl_fail(&call->refusal, status, "%s", reason);
    return NULL;
}

void *bl_decline(bl_lowering *call, const char *reason) {
    return refuse(call, BL_UNSUPPORTED, reason);
}

void bl_leave_to_eager_above(bl_lowering *call, const bl_size *work, const bl_size *limit) {
    if (!call->trace->is_exported && size_less(call, limit, work))
        bl_decline(call, "eager is quicker at this size");
}

static const bl_error *first_failure(const bl_lowering *call) {
    if (call->refusal.status != BL_OK)
        return &call->refusal;
    return call->graph->error.status != BL_OK ? &call->graph->error : bl_shapes_error(call->shapes);
}

bool bl_has_failed(const bl_lowering *call) {
    return first_failure(call)->status != BL_OK;
}

void *bl_scratch(bl_lowering *call, size_t count, size_t item_bytes) {
    void *memory = bl_arena_allocate(&call->graph->arena, (count + 1) * item_bytes);
    return memory != NULL ? memory : refuse(call, BL_OUT_OF_MEMORY, "no memory to lower an operator");
}

void bl_output_value(bl_lowering *call, bl_aten_value value) {
    if (!BL_APPEND(call->results, value))
        refuse(call, BL_OUT_OF_MEMORY, "no memory for an operator's results");
}

void bl_output_tensor(bl_lowering *call, bl_traced_tensor *tensor) {
    if (tensor == NULL)
        bl_decline(call, "a result could not be built");
    else
        bl_output_value(call, tensor_value(tensor));
}

void bl_output(bl_lowering *call, bl_node *value, bl_dtype dtype, const bl_access *layout) {
    const bl_size *const *strides = layout != NULL ? layout->strides : NULL;
    bl_output_tensor(call, bl_traced_new(call->trace, cast(call, value, dtype), strides));
}

void bl_output_if_requested(bl_lowering *call, bl_node *value, bl_dtype dtype, const bl_access *layout) {
    if (item_at(call, "output_mask", (int)call->results.count)->boolean)
        bl_output(call, value, dtype, layout);
    else
        bl_output_value(call, tensor_value(NULL));
}

bl_traced_tensor *bl_destination(bl_lowering *call, const bl_access *layout) {
    if (call->rule->in_place)
        return tensor_at(call, "self");
    bl_traced_tensor *copy =
        bl_traced_new(call->trace, value_at(call, "self"), layout != NULL ? layout->strides : NULL);
    if (copy != NULL)
        copy->storage->write_count = -1; /* The rule's one write must leave the version at zero. */
    return copy;
}

static bool is_elementwise(const bl_aten_rule *rule) {
    return rule->lower == bl_lower_pointwise || (rule->flags & BL_RULE_ELEMENTWISE);
}

/* Whether writing to `target` could change elements of the argument that eager has yet to read. */
static bool clobbers(bl_lowering *call, const bl_traced_tensor *target, const bl_aten_value *argument) {
    if (argument->kind == BL_ATEN_LIST) {
        for (int index = 0; index < argument->list.count; index++)
            if (clobbers(call, target, &argument->list.items[index]))
                return true;
        return false;
    }
    if (argument->kind != BL_ATEN_TENSOR)
        return false;
    if (is_elementwise(call->rule) && bl_traced_coincide(call->shapes, target, argument->tensor))
        return false;
    return bl_traced_overlap(call->shapes, target, argument->tensor);
}

static void check_writable(bl_lowering *call, const bl_aten_value *target) {
    if (target->kind != BL_ATEN_TENSOR) {
        bl_decline(call, "its destination is not one tensor");
        return;
    }
    if (bl_traced_overlaps_itself(call->shapes, target->tensor))
        bl_decline(call, "it writes to a tensor whose elements share memory");
    if ((call->rule->flags & BL_RULE_DENSE_OUT) && !bl_is_contiguous(call, target->tensor))
        bl_decline(call, "eager may ignore the strides of its destination");
    for (int index = call->rule->in_place ? 1 : 0; index < call->argument_count; index++)
        if (clobbers(call, target->tensor, &call->arguments[index]))
            bl_decline(call, "it writes to memory that an operand shares");
}

/* Eager's arithmetic stores every element. Its masked and indexed operators leave the others alone. */
static bl_status write_result(bl_lowering *call, bl_traced_tensor *target, bl_node *value) {
    bool is_arithmetic = is_elementwise(call->rule) && !(call->rule->flags & BL_RULE_NO_ARITHMETIC);
    return is_arithmetic ? bl_traced_write(call->trace, target, value)
                         : bl_traced_write_selected(call->trace, target, value);
}

static void store(bl_lowering *call, bl_traced_tensor *target, bl_traced_tensor *result) {
    if (result == target)
        return;
    const bl_size *const *strides = is_elementwise(call->rule) ? result->layout.strides : NULL;
    if (!bl_same_shape(call, &target->shape, &result->shape) &&
        (call->rule->in_place || bl_traced_grow(call->trace, target, &result->shape, strides) != BL_OK))
        bl_decline(call, "it resizes its destination");
    else if (target->dtype != result->dtype && !is_elementwise(call->rule))
        bl_decline(call, "its destination has another dtype");
    else if (bl_dtype_is_complex(target->dtype))
        bl_write_complex(call, target, result);
    else if (write_result(call, target, cast(call, read_tensor(call, result), target->dtype)) != BL_OK)
        bl_decline(call, "its write could not be built");
}

static void run_rule(bl_lowering *call) {
    bool is_complex = false;
    for (int index = 0; index < call->argument_count; index++)
        is_complex |= bl_is_complex_value(&call->arguments[index]);
    if (is_complex && !(call->rule->flags & (BL_RULE_VIEW | BL_RULE_COMPLEX)))
        bl_lower_complex(call);
    else
        call->rule->lower(call);
}

static void lower_into(bl_lowering *call, const bl_aten_value *targets, int count) {
    for (int index = 0; index < count; index++) {
        check_writable(call, &targets[index]);
        for (int other = 0; other < index && !bl_has_failed(call); other++)
            if (bl_traced_overlap(call->shapes, targets[index].tensor, targets[other].tensor))
                bl_decline(call, "its destinations share memory");
    }
    if (!bl_has_failed(call))
        run_rule(call);
    if (call->results.count != (size_t)count)
        bl_decline(call, "its results do not match its destinations");
    for (int index = 0; index < count && !bl_has_failed(call); index++) {
        if (call->results.items[index].kind != BL_ATEN_TENSOR)
            bl_decline(call, "a destination has no result");
        else
            store(call, targets[index].tensor, call->results.items[index].tensor);
        call->results.items[index] = targets[index];
    }
}

static void lower_view_in_place(bl_lowering *call) {
    bl_traced_tensor *self = tensor_at(call, "self");
    if (self->storage->input != NULL && self->storage->origin == self)
        bl_decline(call, "it changes the sizes of a tensor from outside");
    call->rule->lower(call);
    if (bl_has_failed(call))
        return;
    const bl_traced_tensor *view = call->results.items[0].tensor;
    bl_traced_restride(call->trace, self, &view->shape, &view->layout);
    call->results.items[0] = tensor_value(self);
}

static bl_aten_value collect_results(bl_lowering *call) {
    size_t count = call->results.count;
    if (count <= 1 && !call->returns_list)
        return count == 1 ? call->results.items[0] : (bl_aten_value){.kind = BL_ATEN_NONE};
    bl_aten_value *items = bl_scratch(call, count, sizeof *items);
    for (size_t index = 0; items != NULL && index < count; index++)
        items[index] = call->results.items[index];
    return (bl_aten_value){.kind = BL_ATEN_LIST, .list = {items, (int)count}};
}

static const bl_aten_rule *matching_rule(const bl_aten_rule *rule, bl_lowering *call) {
    while (rule != NULL &&
           !bl_schema_match(rule->schema, call->arguments, call->argument_count, call->parameters))
        rule = next_named(rule + 1, rule->name);
    return rule;
}

/* The `out=` form of a factory has no options, and takes its dtype from the destination. */
static const bl_aten_rule *matching_factory(const bl_aten_rule *rule, bl_lowering *call) {
    enum { OPTION_COUNT = 4 };
    int count = call->argument_count;
    const bl_aten_value *destination = &call->arguments[count];
    bl_aten_value *arguments = bl_scratch(call, (size_t)count + OPTION_COUNT, sizeof *arguments);
    if (arguments == NULL || destination->kind != BL_ATEN_TENSOR || rule == NULL ||
        next_named(bl_factory_rules, rule->name) != rule)
        return NULL;
    for (int index = 0; index < count + OPTION_COUNT; index++)
        arguments[index] = index < count ? call->arguments[index] : (bl_aten_value){.kind = BL_ATEN_NONE};
    arguments[count] = (bl_aten_value){.kind = BL_ATEN_DTYPE, .dtype = destination->tensor->dtype};
    call->arguments = arguments;
    call->argument_count += OPTION_COUNT;
    return matching_rule(rule, call);
}

bl_status bl_aten_lower(const bl_aten_rule *rule, bl_aten_call *call, bl_error *error) {
    BL_USE_IEEE_FLOAT_MODE();
    int count = call->argument_count - call->out_count;
    bl_lowering lowering = {.trace = call->trace,
                            .graph = call->trace->graph,
                            .shapes = call->trace->graph->shapes,
                            .default_dtype = call->default_dtype,
                            .is_differentiated = call->is_differentiated,
                            .arguments = call->arguments,
                            .argument_count = count};
    const bl_aten_rule *matched = matching_rule(rule, &lowering);
    rule = matched == NULL && call->out_count == 1 ? matching_factory(rule, &lowering) : matched;
    if (rule == NULL)
        return bl_fail(error, BL_UNSUPPORTED, "no rule takes arguments of these kinds");
    lowering.rule = rule;
    if (call->out_count > 0)
        lower_into(&lowering, call->arguments + count, call->out_count);
    else if (!rule->in_place || call->arguments[0].kind != BL_ATEN_TENSOR)
        run_rule(&lowering);
    else if (rule->flags & BL_RULE_VIEW)
        lower_view_in_place(&lowering);
    else
        lower_into(&lowering, call->arguments, 1);
    call->result = collect_results(&lowering);
    bl_free(lowering.results.items);
    const bl_error *failure = first_failure(&lowering);
    if (failure->status == BL_OK)
        return BL_OK;
    bl_status status = failure->status == BL_OUT_OF_MEMORY ? BL_OUT_OF_MEMORY : BL_UNSUPPORTED;
    return bl_fail(error, status, "%s", failure->message);
}

bl_aten_value bl_delegate(bl_lowering *call, const char *name, const bl_aten_value *arguments, int count) {
    bl_aten_call inner = {.trace = call->trace,
                          .default_dtype = call->default_dtype,
                          .arguments = arguments,
                          .argument_count = count};
    if (bl_has_failed(call) || bl_aten_lower(bl_aten_find_rule(name), &inner, &call->refusal) != BL_OK)
        return (bl_aten_value){.kind = BL_ATEN_NONE};
    return inner.result;
}
