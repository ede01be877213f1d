#include "frontend/python/recorder/cached/segment.h"

#include "frontend/python/recorder/cached/constants.h"
#include "frontend/python/recorder/cached/guard_helpers.h"

enum { WORDS_ON_STACK = 512, EVALUATIONS_BEFORE_COMPILING = 100 };

static void destroy(bl_segment *base) {
    bl_python_segment *segment = (bl_python_segment *)base;
    if (segment->program != NULL)
        bl_tensor_program_destroy(segment->program);
    bl_exit_free(segment->exit);
    bl_check_memo_destroy(segment->memo);
    bl_free(segment->python_reads.items);
    bl_arena_free(&segment->arena);
    /* weakref.getweakrefs() can keep a callback alive for longer than the segment. */
    if (segment->on_death != NULL)
        (void)PyCapsule_SetContext(PyCFunction_GET_SELF(segment->on_death), NULL);
    Py_XDECREF(segment->held);
    Py_XDECREF(segment->on_death);
    bl_free(segment);
}

static PyObject *mark_stale(PyObject *capsule, PyObject *reference) {
    (void)reference;
    bl_segment *segment = PyCapsule_GetContext(capsule);
    if (segment != NULL)
        segment->is_stale = true;
    Py_RETURN_NONE;
}

bl_python_segment *bl_python_segment_create(void) {
    static PyMethodDef callback = {"mark_stale", mark_stale, METH_O, NULL};
    bl_python_segment *segment = bl_allocate(sizeof *segment);
    if (segment == NULL)
        return NULL;
    segment->base = (bl_segment){.destroy = destroy, .references = 1};
    PyObject *capsule = PyCapsule_New(segment, NULL, NULL);
    if (capsule != NULL && PyCapsule_SetContext(capsule, segment) == 0)
        segment->on_death = PyCFunction_New(&callback, capsule);
    Py_XDECREF(capsule);
    if (segment->on_death != NULL && (segment->held = PyDict_New()) != NULL)
        return segment;
    bl_clear_own_error();
    destroy(&segment->base);
    return NULL;
}

static bool is_held_weakly(PyObject *object) {
    if (PyType_Check(object))
        return PyType_HasFeature((PyTypeObject *)object, Py_TPFLAGS_HEAPTYPE);
    return PyType_SUPPORTS_WEAKREFS(Py_TYPE(object)) && !bl_is_atom(object) && !bl_torch_is_tensor(object);
}

bool bl_segment_hold(bl_python_segment *segment, PyObject *object) {
    PyObject *address = PyLong_FromVoidPtr(object), *reference = NULL;
    int is_held = address != NULL ? PyDict_Contains(segment->held, address) : -1;
    if (is_held == 0) {
        reference = is_held_weakly(object) ? PyWeakref_NewRef(object, segment->on_death) : Py_NewRef(object);
        is_held = reference != NULL && PyDict_SetItem(segment->held, address, reference) == 0;
    }
    Py_XDECREF(address);
    Py_XDECREF(reference);
    bl_clear_own_error();
    return is_held == 1;
}

static PyObject *make_python_read(const bl_python_read *read) {
    Py_INCREF(read->function);
    for (int index = 0; index < read->count; index++)
        Py_INCREF(read->operands[index]);
    PyObject *result = PyObject_Vectorcall(read->function, read->operands, (size_t)read->count, NULL);
    for (int index = 0; index < read->count; index++)
        Py_DECREF(read->operands[index]);
    Py_DECREF(read->function);
    if (result == NULL && bl_is_own_error())
        PyErr_Clear();
    return result;
}

/* False if the check must not run: something that the segment holds weakly has died, or a read was stopped
 * by an exception of the program's. */
static inline bool make_python_reads(const bl_python_segment *segment, PyObject **results) {
    bool can_go_on = true;
    for (size_t index = 0; index < segment->python_reads.count; index++) {
        results[index] = can_go_on ? make_python_read(&segment->python_reads.items[index]) : NULL;
        can_go_on = !segment->base.is_stale && !PyErr_Occurred();
    }
    return can_go_on;
}

static inline void release_owned(void *argument) {
    bl_roots *roots = argument;
    while (roots->owned_count > 0)
        Py_DECREF(roots->owned[--roots->owned_count]);
}

bl_status bl_python_segment_compile_check(bl_python_segment *segment, bl_error *error) {
    BL_TRY(bl_segment_compile_check(&segment->base, error));
    segment->memo = bl_check_memo_create(segment->base.check, segment->base.function, release_owned);
    return BL_OK;
}

/* A collection would run finalizers. No other thread can see that it was off. */
static inline int32_t check(const bl_python_segment *segment, bl_roots *roots, int64_t *symbols,
                            intptr_t *kept) {
    bool was_collecting = PyGC_Disable();
    int32_t label = segment->memo != NULL ? bl_check_memo_run(segment->memo, roots, symbols, kept)
                                          : bl_segment_check(&segment->base, roots, symbols, kept);
    if (was_collecting)
        (void)PyGC_Enable();
    return label;
}

typedef union word {
    int64_t symbol;
    intptr_t kept;
    PyObject *object;
} word;

/* A check's words are its symbols, what it keeps, the results of the Python reads, and what it owns. */
static size_t count_check_words(const bl_python_segment *segment) {
    return (size_t)segment->base.symbol_count + (size_t)segment->base.kept_count +
           segment->python_reads.count + segment->owned_count;
}

static inline bl_roots make_roots(const bl_python_segment *segment, const bl_call *entry,
                                  const bl_interpreter *interpreter, PyObject **results) {
    bl_roots roots = {.activations = interpreter->stack.items,
                      .activation_count = interpreter->stack.count,
                      .python_results = results,
                      .owned = results + segment->python_reads.count};
    if (entry != NULL) {
        roots.callable = entry->callable;
        roots.arguments = entry->arguments;
    }
    return roots;
}

static inline void release_roots(const bl_python_segment *segment, bl_roots *roots) {
    for (size_t index = 0; index < segment->python_reads.count; index++)
        Py_XDECREF(roots->python_results[index]);
    release_owned(roots);
}

/* A segment with effects, while its kernels run. */
typedef struct running_segment {
    bl_signal_policy policy;
    const bl_python_segment *segment;
    const bl_call *entry;
    const bl_interpreter *interpreter;
    const int64_t *symbols;
    const intptr_t *kept;
    PyObject **values; /* The exit's. */
} running_segment;

/* Whether the kernels are still those that the segment would run if it began now. If so, the exit gets what
 * it would then read. */
static bool check_again(const running_segment *running) {
    const bl_python_segment *segment = running->segment;
    word *words = bl_allocate((count_check_words(segment) + 1) * sizeof *words);
    if (words == NULL)
        return false;
    /* The check counts the references to what it takes for private. */
    for (size_t index = 0; index < segment->exit->values.count; index++)
        Py_CLEAR(running->values[index]);
    int64_t *symbols = &words->symbol;
    intptr_t *kept = &words[segment->base.symbol_count].kept;
    PyObject **results = &words[segment->base.symbol_count + segment->base.kept_count].object;
    bl_roots roots = make_roots(segment, running->entry, running->interpreter, results);
    bool holds =
        !segment->base.is_stale && make_python_reads(segment, results) &&
        check(segment, &roots, symbols, kept) == 0 &&
        memcmp(symbols, running->symbols, (size_t)segment->base.symbol_count * sizeof *symbols) == 0 &&
        bl_tensor_program_has_same_inputs(segment->program, kept, running->kept);
    if (holds)
        bl_exit_hold(segment->exit, kept, running->values);
    release_roots(segment, &roots);
    bl_free(words);
    return holds;
}

/* See core/interruption.h. */
static bool answer_signals(bl_signal_policy *policy, bool has_finished) {
    const running_segment *running = (running_segment *)policy;
    /* With no clause for their exceptions to reach, handlers lose nothing by waiting for the exit. */
    if (has_finished && running->segment->interrupt_point == 0)
        return true;
    return running->segment->signal_point == 0 && bl_signals_deliver() && check_again(running);
}

static bl_attempt run(const bl_python_segment *segment, const bl_call *entry, bl_interpreter *interpreter,
                      const int64_t *symbols, const intptr_t *kept, PyObject **tensors, int32_t *label) {
    const bl_exit *exit = segment->exit;
    PyObject **values = tensors + exit->tensor_count;
    bl_exit_hold(exit, kept, values);
    running_segment running;
    bl_signal_policy *policy = NULL;
    if (segment->has_effects) {
        running = (running_segment){{answer_signals}, segment, entry, interpreter, symbols, kept, values};
        policy = &running.policy;
    }
    bl_attempt attempt = BL_RAISED;
    if (segment->program != NULL &&
        !bl_tensor_program_run(segment->program, symbols, kept, policy, tensors, label))
        attempt = *label == BL_WRITES_REMAIN ? BL_RAISED
                  : PyErr_Occurred()         ? BL_INTERRUPTED
                  : *label != 0              ? BL_MISSED
                                             : BL_FAILED;
    else if (bl_exit_run(exit, values, tensors, interpreter) &&
             (!exit->changes_thread_state ||
              bl_thread_state_change(&segment->thread_state, &exit->thread_state) == 0))
        attempt = BL_RAN;
    bl_exit_drop(exit, values);
    return attempt;
}

bl_attempt bl_segment_attempt(bl_python_segment *segment, const bl_call *entry, bl_interpreter *interpreter,
                              int32_t *label) {
    const bl_exit *exit = segment->exit;
    size_t word_count = count_check_words(segment);
    if (exit != NULL)
        word_count += exit->tensor_count + exit->values.count + exit->widest_operands;
    word on_stack[WORDS_ON_STACK];
    word *words = word_count <= WORDS_ON_STACK ? on_stack : bl_reallocate(NULL, word_count * sizeof *words);
    *label = 0;
    if (words == NULL)
        return BL_MISSED;
    int64_t *symbols = &words->symbol;
    intptr_t *kept = &words[segment->base.symbol_count].kept;
    PyObject **results = &words[segment->base.symbol_count + segment->base.kept_count].object;
    bl_roots roots = make_roots(segment, entry, interpreter, results);
    bl_attempt attempt = BL_MISSED;
    if (!make_python_reads(segment, results))
        attempt = PyErr_Occurred() ? BL_RAISED : BL_MISSED;
    else if ((*label = check(segment, &roots, symbols, kept)) == 0)
        attempt = exit != NULL ? run(segment, entry, interpreter, symbols, kept,
                                     roots.owned + segment->owned_count, label)
                               : BL_RAN;
    release_roots(segment, &roots);
    if (words != on_stack)
        bl_free(words);
    if (segment->base.function == NULL && ++segment->evaluations == EVALUATIONS_BEFORE_COMPILING)
        (void)bl_python_segment_compile_check(segment, NULL);
    return attempt;
}
