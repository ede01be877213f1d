/* One direction of one layer of nn.RNN, nn.GRU or nn.LSTM, as a loop, and its derivative as another.
 * brushless/_torch/recurrent.py defines the two operators. The gates lie in torch's order.
 *
 * An RNN or a GRU may be in half precision. A step then rounds where eager's does, and its derivative only
 * what it hands on. Under autocast, a GRU's state is float32 while all else is not. */
#include "frontend/aten/builders.h"
#include "ir/graph/control.h"

enum { MOST_VALUES = 10, MOST_GATES = 4 };

/* A loop over time, while its body is built. A state or a sequence that a layer lacks is NULL. */
typedef struct time_loop {
    bl_lowering *call;
    bl_loop_parts parts;
    bl_node *parameters[MOST_VALUES], *operands[MOST_VALUES], *outputs[MOST_VALUES];
} time_loop;

static void begin_loop(time_loop *loop, bl_lowering *call, const bl_size *length, bool is_reversed) {
    *loop = (time_loop){.call = call,
                        .parts = {.first_node = call->graph->nodes.count,
                                  .trip_count = length,
                                  .is_reversed = is_reversed,
                                  .parameters = loop->parameters,
                                  .operands = loop->operands,
                                  .outputs = loop->outputs}};
}

/* One step needs no loop. */
static bool is_single(const time_loop *loop) {
    return bl_size_is(bl_size_simplify(loop->call->shapes, loop->parts.trip_count), 1);
}

static bl_node *add_parameter(time_loop *loop, bl_node *operand, const bl_shape *shape) {
    int index = loop->parts.carried_count + loop->parts.sliced_count;
    loop->operands[index] = operand;
    return loop->parameters[index] = is_single(loop)
                                         ? reshape(loop->call, operand, shape)
                                         : bl_graph_parameter(loop->call->graph, operand->dtype, shape);
}

/* All states come before any sequence. */
static bl_node *carry(time_loop *loop, const char *name) {
    bl_node *first = value_at(loop->call, name);
    bl_node *state = first != NULL ? add_parameter(loop, first, &first->shape) : NULL;
    loop->parts.carried_count += first != NULL;
    return widen(loop->call, state);
}

static bl_node *slice(time_loop *loop, const char *name) {
    bl_node *sequence = value_at(loop->call, name);
    if (sequence == NULL)
        return NULL;
    bl_shape shape = bl_without_axes(&sequence->shape, 1);
    bl_node *item = add_parameter(loop, sequence, &shape);
    loop->parts.sliced_count++;
    return widen(loop->call, item);
}

/* The values are the next states, and then what is stacked. Each is a result of the operator. */
static void end_loop(time_loop *loop, bl_node *const *values, int count) {
    bl_lowering *call = loop->call;
    if (bl_has_failed(call))
        return;
    int kept = 0;
    for (int index = 0; index < count; index++)
        if (values[index] != NULL)
            loop->outputs[kept++] = values[index];
    loop->parts.stacked_count = kept - loop->parts.carried_count;
    bl_node *node = is_single(loop) ? NULL : bl_graph_loop(call->graph, &loop->parts);
    for (int index = 0, number = 0; index < count; index++) {
        bl_node *result = values[index];
        if (result == NULL) {
            bl_output_value(call, tensor_value(NULL));
            continue;
        }
        if (!is_single(loop))
            result = bl_graph_result(call->graph, node, number);
        else if (number >= loop->parts.carried_count)
            result = bl_unsqueeze(call, result, 0);
        bl_output(call, result, values[index]->dtype, NULL);
        number++;
    }
}

/* One step of a layer. */
typedef struct cell {
    bl_dtype dtype, state_dtype; /* Of eager's gates, and of its `hidden`. The nodes here are widened. */
    bl_node *hidden, *memory;    /* Before the step. Only an LSTM has the second. */
    bl_node *projected, *sums;   /* The products of the input and of `hidden`, each with its bias. */
    bl_node *is_active;          /* With packed sequences: which rows have this step. */
    bl_node *gates[MOST_GATES];
    bl_node *next_hidden, *next_memory; /* The first is before an LSTM's projection. */
} cell;

static int count_gates(const bl_lowering *call) {
    return text_is(call, "kind", "lstm") ? 4 : text_is(call, "kind", "gru") ? 3 : 1;
}

static bl_node *part_of(bl_lowering *call, bl_node *all, int gate) {
    const bl_size *width =
        floor_quotient(call, shape_of(all).sizes[1], constant_size(call, count_gates(call)));
    return narrow(call, all, 1, times(call, width, constant_size(call, gate)), width);
}

static bl_node *gate_input(bl_lowering *call, const cell *step, int gate) {
    bl_node *total = add(call, part_of(call, step->projected, gate), part_of(call, step->sums, gate));
    return round_to(call, total, step->dtype);
}

static bl_node *hyperbolic_tangent(bl_lowering *call, bl_node *x) {
    return unary(call, BL_OP_TANH, x);
}

/* `x * y + z`. In half precision, eager's rounding of the product shows. */
static bl_node *product_plus(bl_lowering *call, bl_node *x, bl_node *y, bl_node *z, bl_dtype dtype) {
    if (widened(dtype) == dtype)
        return multiply_add(call, x, y, z);
    return round_to(call, add(call, round_to(call, multiply(call, x, y), dtype), z), dtype);
}

static void activate(bl_lowering *call, cell *step) {
    bl_node **gates = step->gates;
    if (text_is(call, "kind", "lstm")) {
        for (int gate = 0; gate < 4; gate++)
            gates[gate] = (gate == 2 ? hyperbolic_tangent : sigmoid)(call, gate_input(call, step, gate));
        step->next_memory = multiply_add(call, gates[1], step->memory, multiply(call, gates[0], gates[2]));
        step->next_hidden = multiply(call, gates[3], hyperbolic_tangent(call, step->next_memory));
    } else if (text_is(call, "kind", "gru")) {
        for (int gate = 0; gate < 2; gate++)
            gates[gate] = round_to(call, sigmoid(call, gate_input(call, step, gate)), step->dtype);
        bl_node *total = product_plus(call, gates[0], part_of(call, step->sums, 2),
                                      part_of(call, step->projected, 2), step->dtype);
        gates[2] = round_to(call, hyperbolic_tangent(call, total), step->dtype);
        bl_node *change = round_to(call, subtract(call, step->hidden, gates[2]), step->state_dtype);
        step->next_hidden = product_plus(call, change, gates[1], gates[2], step->state_dtype);
    } else {
        bl_node *total = gate_input(call, step, 0);
        step->next_hidden = text_is(call, "kind", "rnn_tanh")
                                ? round_to(call, hyperbolic_tangent(call, total), step->dtype)
                                : fill_where(call, less_than(call, total, 0), 0, total);
    }
}

/* `other` is for the rows whose sequences lack this step, and NULL stands for zeros. */
static bl_node *where_active(bl_lowering *call, const cell *step, bl_node *value, bl_node *other) {
    if (step->is_active == NULL || value == NULL)
        return value;
    return where(call, step->is_active, value, other != NULL ? other : constant(call, value, 0));
}

static bl_node *times_transposed(bl_lowering *call, bl_node *rows, const char *weight) {
    return bl_batched_matmul(call, rows, bl_transpose_matrices(call, widened_at(call, weight)));
}

static void expect_shape(bl_lowering *call, const char *name, bl_shape shape) {
    expect(call, !is_given(call, name) || bl_same_shape(call, &tensor_at(call, name)->shape, &shape));
}

static bool expect_fitting_sizes(bl_lowering *call) {
    const bl_shape *projected = &tensor_at(call, "projected")->shape,
                   *weight = &tensor_at(call, "weight")->shape;
    if (!expect(call, projected->rank == 3 && weight->rank == 2 && !is_empty(call, projected)))
        return false;
    const bl_size *batch = projected->sizes[1], *gate_count = constant_size(call, count_gates(call));
    const bl_size *width = floor_quotient(call, weight->sizes[0], gate_count);
    expect(call, same_size(call, times(call, width, gate_count), projected->sizes[2]) &&
                     same_size(call, weight->sizes[0], projected->sizes[2]) &&
                     (is_given(call, "projection") || same_size(call, width, weight->sizes[1])));
    expect_shape(call, "hidden", (bl_shape){2, {batch, weight->sizes[1]}});
    expect_shape(call, "memory", (bl_shape){2, {batch, width}});
    expect_shape(call, "bias", (bl_shape){1, {weight->sizes[0]}});
    expect_shape(call, "projection", (bl_shape){2, {weight->sizes[1], width}});
    return !bl_has_failed(call);
}

static void recurrence(bl_lowering *call) {
    if (!expect_fitting_sizes(call))
        return;
    time_loop loop;
    begin_loop(&loop, call, tensor_at(call, "projected")->shape.sizes[0], flag_at(call, "reverse"));
    cell step = {.dtype = tensor_at(call, "weight")->dtype, .state_dtype = tensor_at(call, "hidden")->dtype};
    step.hidden = carry(&loop, "hidden");
    step.memory = carry(&loop, "memory");
    step.projected = slice(&loop, "projected");
    step.is_active = slice(&loop, "is_active");
    step.sums = times_transposed(call, round_to(call, step.hidden, step.dtype), "weight");
    if (is_given(call, "bias"))
        step.sums = add(call, step.sums, widened_at(call, "bias"));
    step.sums = round_to(call, step.sums, step.dtype);
    activate(call, &step);
    bl_node *hidden = is_given(call, "projection") ? times_transposed(call, step.next_hidden, "projection")
                                                   : step.next_hidden;
    hidden = cast(call, where_active(call, &step, hidden, step.hidden), step.state_dtype);
    bl_node *memory = where_active(call, &step, step.next_memory, step.memory);
    bl_node *values[] = {hidden,
                         memory,
                         hidden,
                         cast(call, step.sums, step.dtype),
                         cast(call, step.hidden, step.state_dtype),
                         step.memory};
    end_loop(&loop, values, BL_COUNT_OF(values));
}

/* The gradients of one step. */
typedef struct cell_gradients {
    bl_node *projected[MOST_GATES], *sums[MOST_GATES];
    bl_node *hidden; /* What does not pass through the weight, or NULL. */
    bl_node *memory;
} cell_gradients;

static bl_node *through_sigmoid(bl_lowering *call, bl_node *gradient, bl_node *result) {
    return multiply(call, multiply(call, gradient, one_minus(call, result)), result);
}

static bl_node *through_tangent(bl_lowering *call, bl_node *gradient, bl_node *result) {
    return multiply(call, gradient, one_minus(call, square(call, result)));
}

/* From the gradients of the step's next_hidden and next_memory. */
static cell_gradients differentiate(bl_lowering *call, const cell *step, bl_node *hidden, bl_node *memory) {
    bl_node *const *gates = step->gates;
    cell_gradients of = {0};
    if (text_is(call, "kind", "lstm")) {
        bl_node *squashed = hyperbolic_tangent(call, step->next_memory);
        memory = add(call, memory, through_tangent(call, multiply(call, hidden, gates[3]), squashed));
        of.projected[0] = through_sigmoid(call, multiply(call, memory, gates[2]), gates[0]);
        of.projected[1] = through_sigmoid(call, multiply(call, memory, step->memory), gates[1]);
        of.projected[2] = through_tangent(call, multiply(call, memory, gates[0]), gates[2]);
        of.projected[3] = through_sigmoid(call, multiply(call, hidden, squashed), gates[3]);
        of.memory = multiply(call, memory, gates[1]);
    } else if (text_is(call, "kind", "gru")) {
        of.hidden = multiply(call, hidden, gates[1]);
        of.projected[2] = through_tangent(call, subtract(call, hidden, of.hidden), gates[2]);
        of.projected[1] =
            through_sigmoid(call, multiply(call, hidden, subtract(call, step->hidden, gates[2])), gates[1]);
        of.projected[0] =
            through_sigmoid(call, multiply(call, of.projected[2], part_of(call, step->sums, 2)), gates[0]);
        of.sums[2] = multiply(call, of.projected[2], gates[0]);
    } else if (text_is(call, "kind", "rnn_tanh")) {
        of.projected[0] = through_tangent(call, hidden, step->next_hidden);
    } else {
        of.projected[0] =
            fill_where(call, less_equal(call, step->next_hidden, constant(call, hidden, 0)), 0, hidden);
    }
    for (int gate = 0; gate < count_gates(call); gate++) {
        of.sums[gate] =
            where_active(call, step, of.sums[gate] != NULL ? of.sums[gate] : of.projected[gate], NULL);
        of.projected[gate] = where_active(call, step, of.projected[gate], NULL);
    }
    return of;
}

static bl_node *join_gates(bl_lowering *call, const cell *step, bl_node *const *gates) {
    return cast(call, bl_graph_concatenate(call->graph, gates, count_gates(call), 1), step->dtype);
}

static void recurrence_backward(bl_lowering *call) {
    time_loop loop;
    begin_loop(&loop, call, tensor_at(call, "projected")->shape.sizes[0], !flag_at(call, "reverse"));
    bl_node *of_hidden = carry(&loop, "of_hidden"), *of_memory = carry(&loop, "of_memory");
    of_hidden = add(call, of_hidden, slice(&loop, "of_outputs"));
    cell step = {.dtype = tensor_at(call, "weight")->dtype, .state_dtype = tensor_at(call, "hiddens")->dtype};
    step.hidden = slice(&loop, "hiddens");
    step.memory = slice(&loop, "memories");
    step.projected = slice(&loop, "projected");
    step.sums = slice(&loop, "sums");
    step.is_active = slice(&loop, "is_active");
    activate(call, &step);
    bool projects = is_given(call, "projection");
    cell_gradients of = differentiate(
        call, &step, projects ? bl_batched_matmul(call, of_hidden, value_at(call, "projection")) : of_hidden,
        of_memory);
    if (bl_has_failed(call))
        return;
    bl_node *of_sums = join_gates(call, &step, of.sums);
    bl_node *earlier = bl_batched_matmul(call, widen(call, of_sums), widened_at(call, "weight"));
    earlier = of.hidden != NULL ? add(call, earlier, of.hidden) : earlier;
    bl_node *values[] = {cast(call, where_active(call, &step, earlier, of_hidden), step.state_dtype),
                         where_active(call, &step, of.memory, of_memory),
                         of_sums,
                         text_is(call, "kind", "gru") ? join_gates(call, &step, of.projected) : NULL,
                         projects ? where_active(call, &step, of_hidden, NULL) : NULL,
                         projects ? where_active(call, &step, step.next_hidden, NULL) : NULL};
    end_loop(&loop, values, BL_COUNT_OF(values));
}

const bl_aten_rule bl_recurrent_rules[] = {
    {.name = "recurrence",
     .schema = "Tensor projected, Tensor hidden, Tensor? memory, Tensor weight, Tensor? bias, "
               "Tensor? projection, Tensor? is_active, str kind, bool reverse",
     .lower = recurrence},
    {.name = "recurrence_backward",
     .schema = "Tensor of_hidden, Tensor? of_memory, Tensor of_outputs, Tensor projected, Tensor sums, "
               "Tensor hiddens, Tensor? memories, Tensor weight, Tensor? projection, Tensor? is_active, "
               "str kind, bool reverse",
     .lower = recurrence_backward},
    {0},
};
