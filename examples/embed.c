/* A two-layer network in C, traced under a mode, and checked against plain loops.
 *
 *     cc embed.c $(pkg-config --cflags --libs brushless) -o embed && ./embed
 */
#include <brushless.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_ROWS = 8, INPUTS = 16, HIDDEN = 32, OUTPUTS = 4 };

static float first[INPUTS][HIDDEN], second[HIDDEN][OUTPUTS];
static bl_handle *first_handle, *second_handle;
static double slope = 0.125;

static void count_rows(int64_t *total, const bl_tensor *tensor) {
    *total += tensor->shape[0];
}

static bl_status network(bl_handle *out, bl_handle *x, int64_t *rows_seen) {
    bl_begin();
    bl_handle *hidden = bl_relu(bl_matmul(x, first_handle));
    bl_call_effect((bl_c_function)count_rows, "pt", rows_seen, hidden);
    bl_assign(out, bl_matmul(hidden, second_handle));
    return bl_end();
}

/* A mode that makes every relu leaky. Watching the slope means that a new one is traced again. */
static bl_handle *leak(void *context, const bl_operation *operation) {
    if (strcmp(operation->name, "relu") != 0)
        return bl_apply(operation);
    const double *amount = context;
    bl_watch(amount, sizeof *amount);
    return bl_maximum(operation->operands[0], bl_multiply(operation->operands[0], bl_real(*amount)));
}

static void require(bl_status status) {
    if (status != BL_OK) {
        fprintf(stderr, "embed: %s\n", bl_last_error());
        exit(EXIT_FAILURE);
    }
}

static bl_handle *wrap_matrix(void *data, int64_t rows, int64_t columns) {
    bl_tensor tensor = {
        .data = data, .ndim = 2, .dtype = {BL_TYPE_FLOAT, 32, 1}, .shape = (int64_t[]){rows, columns}};
    bl_handle *handle = NULL;
    require(bl_wrap(&tensor, &handle));
    return handle;
}

static float sample(int seed) {
    return (float)(seed * 37 % 19 - 9) / 16;
}

static bool is_right(const float *x, const float *out) {
    for (int output = 0; output < OUTPUTS; output++) {
        double error = -out[output];
        for (int unit = 0; unit < HIDDEN; unit++) {
            double sum = 0;
            for (int input = 0; input < INPUTS; input++)
                sum += x[input] * first[input][unit];
            error += (sum > 0 ? sum : sum * slope) * second[unit][output];
        }
        if (!(error > -1e-4 && error < 1e-4))
            return false;
    }
    return true;
}

int main(void) {
    float x[MOST_ROWS][INPUTS], out[MOST_ROWS][OUTPUTS];
    for (int index = 0; index < INPUTS * HIDDEN; index++) {
        first[index / HIDDEN][index % HIDDEN] = sample(index);
        second[index / OUTPUTS % HIDDEN][index % OUTPUTS] = sample(index + 1);
        x[index / INPUTS % MOST_ROWS][index % INPUTS] = sample(index * index);
    }
    first_handle = wrap_matrix(first, INPUTS, HIDDEN);
    second_handle = wrap_matrix(second, HIDDEN, OUTPUTS);

    bl_jit *jit = NULL;
    bl_c_function compiled = NULL;
    require(bl_jit_create((bl_c_function)network, "otp", &jit, &compiled));
    bl_status (*fast_network)(bl_handle *, bl_handle *, int64_t *) =
        (bl_status(*)(bl_handle *, bl_handle *, int64_t *))compiled;

    const bl_mode leaky = {leak, &slope};
    require(bl_push_mode(&leaky));
    int64_t rows_seen = 0;
    bool are_right = true;
    for (int rows = 2; rows <= MOST_ROWS; rows++) {
        slope = rows < MOST_ROWS ? 0.125 : 0.5;
        bl_handle *x_handle = wrap_matrix(x, rows, INPUTS);
        bl_handle *out_handle = wrap_matrix(out, rows, OUTPUTS);
        require(fast_network(out_handle, x_handle, &rows_seen));
        for (int row = 0; row < rows; row++)
            are_right = are_right && is_right(x[row], out[row]);
        bl_release(out_handle);
        bl_release(x_handle);
    }
    require(bl_pop_mode());

    /* One trace for 2 rows, one for any number of them, and one for the new slope. */
    int64_t traces = 0;
    require(bl_jit_counter(jit, "traces", &traces));
    printf("%lld rows in %lld traces, and the results are %s\n", (long long)rows_seen, (long long)traces,
           are_right ? "right" : "wrong");
    require(bl_jit_explain(jit, stdout));
    bl_jit_destroy(jit);
    bl_release(first_handle);
    bl_release(second_handle);
    return are_right && rows_seen == 35 && traces == 3 ? EXIT_SUCCESS : EXIT_FAILURE;
}
