/* A traced function behind a libffi closure.
 *
 * A call first tries the segment that was last hit, with no lock. So a segment that the cache evicts is freed
 * only at a moment when no other call is under way. */
#include <pthread.h>
#include <string.h>

#include "codegen/dump.h"
#include "frontend/c/segment.h"
#include "frontend/trace/cache.h"
#include "frontend/trace/journal.h"
#include "ir/shapes/events.h"
#include "support/os/unwind.h"

enum { DUMP_TEXT_BYTES = 64 };

struct bl_jit {
    _Atomic(bl_c_segment *) recent;
    atomic_int calls_under_way;
    atomic_int recent_hits; /* Not yet told to the position. Threads may lose each other's counts. */
    bl_host host;
    bl_c_function function;
    bl_signature signature;
    ffi_closure *closure;
    char dump_stages[DUMP_TEXT_BYTES];
    FILE *dump_stream;

    pthread_mutex_t lock; /* For the rest. It is never held while the program's code runs. */
    bl_cache cache;
    bl_position *position;
    bl_c_segment *segments; /* Each has one reference from this list, and one while it is in the cache. */
    bl_journal journal;
};

static void read_arguments(const bl_jit *jit, void *const *addresses, bl_c_argument *arguments) {
    for (int index = 0; index < jit->signature.count; index++)
        memcpy(&arguments[index], addresses[index], jit->signature.types[index]->size);
}

static bl_status call_plainly(const bl_jit *jit, void *const *addresses) {
    bl_c_argument arguments[BL_MAX_PARAMETERS];
    read_arguments(jit, addresses, arguments);
    int depth = bl_this_thread()->scope_depth;
    bl_begin();
    BL_FINALLY(bl_return_to_scope, &depth);
    bl_status status = (bl_status)bl_signature_call(&jit->signature, jit->function, arguments);
    return status != BL_OK ? status : bl_this_thread()->scope_status;
}

static void note(bl_jit *jit, bl_reason reason, const char *detail) {
    bl_cause cause = {.reason = reason};
    (void)snprintf(cause.detail, sizeof cause.detail, "%s", detail);
    bl_journal_note(&jit->journal, &cause, "", 0);
}

static bl_status call_uncompiled(bl_jit *jit, void *const *addresses) {
    pthread_mutex_lock(&jit->lock);
    jit->journal.counters.uncompiled_calls++;
    pthread_mutex_unlock(&jit->lock);
    return call_plainly(jit, addresses);
}

/* After a failure on data, a plain call makes the writes and effects that come before it. */
static bl_status finish_run(bl_jit *jit, void *const *addresses, const bl_error *error) {
    if (error->status == BL_BAD_DATA || error->status == BL_HOST_CALL_FAILED)
        return call_uncompiled(jit, addresses);
    return error->status == BL_OK ? BL_OK : bl_report(error);
}

static void free_evicted_segments(bl_jit *jit) {
    bl_c_segment *recent = jit->recent;
    if (recent != NULL && recent->base.references == 1)
        jit->recent = NULL;
    if (jit->calls_under_way > 1)
        return;
    for (bl_c_segment **link = &jit->segments; *link != NULL;) {
        bl_c_segment *segment = *link;
        if (segment->base.references > 1) {
            link = &segment->next;
            continue;
        }
        *link = segment->next;
        bl_segment_release(&segment->base);
    }
}

/* A segment whose check passes, or else NULL and whether to trace. */
static bl_c_segment *look_up(bl_jit *jit, bl_c_frame *frame, bool *should_trace) {
    bl_position *position = jit->position;
    for (int hits = atomic_exchange(&jit->recent_hits, 0); hits > 0 && position->segment_count > 0; hits--)
        bl_position_note_hit(position, position->segments[0]);
    const char *failed_guard = NULL;
    for (int index = 0; index < position->segment_count; index++) {
        bl_c_segment *segment = (bl_c_segment *)position->segments[index];
        int32_t label = bl_c_segment_check(segment, frame);
        if (label == 0) {
            bl_position_note_hit(position, &segment->base);
            jit->recent = segment;
            return segment;
        }
        segment->base.is_stale = bl_c_segment_is_stale(segment);
        if (failed_guard == NULL)
            failed_guard = bl_check_label_text(segment->base.check, label);
    }
    *should_trace = bl_position_begin_trace(position);
    if (!*should_trace)
        note(jit, BL_REASON_KEEPS_MISSING, failed_guard != NULL ? failed_guard : "no trace has finished");
    else if (failed_guard != NULL)
        note(jit, BL_REASON_GUARD_FAILED, failed_guard);
    return NULL;
}

static bool has_varied(void *context, int parameter, int key, int64_t value) {
    bl_jit *jit = context;
    uint64_t path = bl_hash_combine((uint64_t)parameter, (uint64_t)key);
    pthread_mutex_lock(&jit->lock);
    bool varies = bl_history_varies(&jit->position->history, path, (uint64_t)value);
    pthread_mutex_unlock(&jit->lock);
    return varies;
}

static bl_status trace(bl_jit *jit, bl_c_recording *recording, void *const *addresses, bl_c_segment **segment,
                       bl_error *error) {
    bl_c_argument arguments[BL_MAX_PARAMETERS];
    read_arguments(jit, addresses, arguments);
    bool dumps_events = strstr(jit->dump_stages, "events") != NULL;
    BL_TRY(bl_c_recording_begin(recording, dumps_events, error));
    BL_TRY(bl_c_trace(recording, jit->function, &jit->signature, arguments, NULL, error));
    BL_DEFER_CANCELLATION();
    if (jit->dump_stream != NULL)
        bl_dump_redirect(jit->dump_stages, jit->dump_stream);
    bl_status status = bl_c_segment_compile(recording, segment, error);
    bl_dump_redirect(NULL, NULL);
    if (status != BL_OK)
        bl_c_recording_blame(recording, BL_REASON_COMPILER_FAILURE, error->message);
    if (dumps_events)
        bl_shapes_print_events(recording->shapes, jit->dump_stream);
    if (status == BL_OK && strstr(jit->dump_stages, "guards") != NULL)
        bl_check_print((*segment)->base.check, jit->dump_stream);
    return status;
}

static void add_segment(bl_jit *jit, const bl_c_recording *recording, bl_c_segment *segment) {
    bl_counters *counters = &jit->journal.counters;
    bl_plan_summary summary = bl_plan_summarize(segment->plan);
    counters->traces++;
    counters->guards += recording->guard_count + bl_check_shape_guard_count(segment->base.check);
    counters->kernels += summary.kernel_count;
    counters->host_ops += summary.host_call_count;
    counters->native_ops += recording->operation_count - (int64_t)segment->foreign.calls.count;
    segment->base.references++;
    segment->next = jit->segments;
    jit->segments = segment;
    bl_position_add(jit->position, &segment->base);
    jit->recent = segment;
    free_evicted_segments(jit);
}

typedef struct attempt {
    bl_jit *jit;
    bl_c_recording recording;
    bl_c_segment *segment; /* NULL unless it has succeeded. */
    bl_status status;
} attempt;

static void end_attempt(void *argument) {
    attempt *ended = argument;
    bl_jit *jit = ended->jit;
    bl_c_recording *recording = &ended->recording;
    BL_DEFER_CANCELLATION();
    pthread_mutex_lock(&jit->lock);
    if (ended->segment != NULL)
        add_segment(jit, recording, ended->segment);
    else if (recording->has_given_up)
        note(jit, recording->cause.reason, recording->cause.detail);
    /* Bad calls, and a lack of memory that may pass, must not use up the traces that good calls will need. */
    if (ended->segment == NULL && (!recording->has_given_up || ended->status == BL_OUT_OF_MEMORY))
        jit->position->traces_left++;
    pthread_mutex_unlock(&jit->lock);
    bl_c_recording_end(recording);
}

/* NULL if the call must run plainly. */
static const bl_c_segment *try_to_trace(bl_jit *jit, const bl_c_frame *frame) {
    attempt made = {.jit = jit, .recording = {.varies = has_varied, .history = jit}};
    BL_FINALLY(end_attempt, &made);
    bl_error error;
    made.status = trace(jit, &made.recording, frame->arguments, &made.segment, &error);
    return made.segment;
}

static bl_status trace_and_run(bl_jit *jit, bl_c_frame *frame) {
    const bl_c_segment *segment = try_to_trace(jit, frame);
    bl_error error;
    /* A function that changes a variable that it watches can fail its own check. */
    if (segment == NULL || bl_c_segment_try(segment, frame, &jit->host, &error) != 0)
        return call_uncompiled(jit, frame->arguments);
    return finish_run(jit, frame->arguments, &error);
}

static bl_status call_slowly(bl_jit *jit, bl_c_frame *frame) {
    bool should_trace = false;
    pthread_mutex_lock(&jit->lock);
    const bl_c_segment *segment = look_up(jit, frame, &should_trace);
    pthread_mutex_unlock(&jit->lock);
    bl_error error;
    if (segment != NULL && bl_c_segment_try(segment, frame, &jit->host, &error) == 0)
        return finish_run(jit, frame->arguments, &error);
    return should_trace ? trace_and_run(jit, frame) : call_uncompiled(jit, frame->arguments);
}

static bool try_recent(bl_jit *jit, const bl_c_segment *recent, bl_c_frame *frame, bl_error *error) {
    if (recent == NULL || bl_c_segment_try(recent, frame, &jit->host, error) != 0)
        return false;
    int count = atomic_load_explicit(&jit->recent_hits, memory_order_relaxed);
    if (count < BL_HITS_FOR_ANOTHER_TRACE)
        atomic_store_explicit(&jit->recent_hits, count + 1, memory_order_relaxed);
    return true;
}

static void leave(void *jit) {
    ((bl_jit *)jit)->calls_under_way--;
}

static bl_status call(bl_jit *jit, bl_c_frame *frame) {
    jit->calls_under_way++;
    const bl_c_segment *recent = jit->recent;
    bl_error error;
    /* The commonest call runs none of the program's code, and so can do without the cost of a cleanup. */
    bool is_all_native = recent != NULL && recent->foreign.calls.count == 0;
    bool has_run = is_all_native && try_recent(jit, recent, frame, &error);
    if (has_run && error.status == BL_OK) {
        leave(jit);
        return BL_OK;
    }
    BL_FINALLY(leave, jit);
    if (!is_all_native)
        has_run = try_recent(jit, recent, frame, &error);
    return has_run ? finish_run(jit, frame->arguments, &error) : call_slowly(jit, frame);
}

static void enter(ffi_cif *interface, void *result, void **addresses, void *context) {
    (void)interface;
    bl_jit *jit = context;
    const bl_thread *thread = bl_this_thread();
    /* Inside a trace the function is inlined. Inside a failed scope its operators do nothing. */
    if (thread->recording != NULL || thread->scope_status != BL_OK) {
        *(ffi_sarg *)result = call_plainly(jit, addresses);
        return;
    }
    bl_c_frame frame = {addresses, thread->modes + thread->mode_floor,
                        thread->mode_count - thread->mode_floor};
    *(ffi_sarg *)result = call(jit, &frame);
}

static bl_status initialize(bl_jit *jit, const char *signature, bl_c_function *compiled, bl_error *error) {
    BL_TRY(bl_signature_parse(&jit->signature, signature, BL_TRACED_FUNCTION_LETTERS, &ffi_type_sint, error));
    void *code;
    jit->position = bl_cache_position(&jit->cache, &(uint64_t){0}, 1);
    jit->closure = ffi_closure_alloc(sizeof *jit->closure, &code);
    if (jit->position == NULL || jit->closure == NULL)
        return bl_fail(error, BL_OUT_OF_MEMORY, "no memory for a JIT");
    if (ffi_prep_closure_loc(jit->closure, &jit->signature.interface, enter, jit, code) != FFI_OK)
        return bl_fail(error, BL_INTERNAL_ERROR, "libffi cannot make a closure");
    memcpy((void *)compiled, (const void *)&code, sizeof code);
    return BL_OK;
}

bl_status bl_jit_create(bl_c_function function, const char *signature, bl_jit **jit,
                        bl_c_function *compiled) {
    if (function == NULL || jit == NULL || compiled == NULL)
        return bl_report_new(BL_INVALID_ARGUMENT, "bl_jit_create is given a null pointer");
    bl_jit *made = bl_allocate(sizeof *made);
    if (made == NULL)
        return bl_report_new(BL_OUT_OF_MEMORY, "no memory for a JIT");
    pthread_mutex_init(&made->lock, NULL);
    made->function = function;
    made->host = *bl_default_host();
    bl_error error;
    if (initialize(made, signature, compiled, &error) != BL_OK) {
        bl_jit_destroy(made);
        return bl_report(&error);
    }
    *jit = made;
    return BL_OK;
}

void bl_jit_destroy(bl_jit *jit) {
    if (jit == NULL)
        return;
    BL_DEFER_CANCELLATION();
    bl_cache_free(&jit->cache);
    free_evicted_segments(jit);
    bl_journal_free(&jit->journal);
    if (jit->closure != NULL)
        ffi_closure_free(jit->closure);
    pthread_mutex_destroy(&jit->lock);
    bl_free(jit);
}

bl_status bl_jit_set_host(bl_jit *jit, const bl_host *host) {
    if (jit == NULL || host == NULL)
        return bl_report_new(BL_INVALID_ARGUMENT, "bl_jit_set_host is given a null pointer");
    jit->host = *host;
    return BL_OK;
}

bl_status bl_jit_set_dump(bl_jit *jit, const char *stages, FILE *stream) {
    static const char *const known[] = {"graph", "schedule", "llvm", "assembly", "guards", "events"};
    if (jit == NULL || (stages != NULL && stream == NULL))
        return bl_report_new(BL_INVALID_ARGUMENT, "bl_jit_set_dump is given a null pointer");
    char chosen[DUMP_TEXT_BYTES] = "";
    for (const char *next = stages; next != NULL && *next != '\0'; next += *next == ',') {
        size_t length = strcspn(next, ",");
        size_t index = 0;
        while (index < BL_COUNT_OF(known) &&
               (strlen(known[index]) != length || strncmp(known[index], next, length) != 0))
            index++;
        if (index == BL_COUNT_OF(known))
            return bl_report_new(BL_INVALID_ARGUMENT, "there is no stage \"%.*s\" to dump", (int)length,
                                 next);
        if (strstr(chosen, known[index]) == NULL)
            (void)snprintf(chosen + strlen(chosen), sizeof chosen - strlen(chosen), "%s,", known[index]);
        next += length;
    }
    memcpy(jit->dump_stages, chosen, sizeof chosen);
    jit->dump_stream = stages != NULL ? stream : NULL;
    return BL_OK;
}

bl_status bl_jit_counter(bl_jit *jit, const char *name, int64_t *value) {
    if (jit == NULL || name == NULL || value == NULL)
        return bl_report_new(BL_INVALID_ARGUMENT, "bl_jit_counter is given a null pointer");
#define COUNTER_ROW(counter) {#counter, &jit->journal.counters.counter},
    const struct {
        const char *name;
        const int64_t *value;
    } counters[] = {BL_COUNTERS(COUNTER_ROW)};
    for (size_t index = 0; index < BL_COUNT_OF(counters); index++) {
        if (strcmp(counters[index].name, name) != 0)
            continue;
        pthread_mutex_lock(&jit->lock);
        *value = *counters[index].value;
        pthread_mutex_unlock(&jit->lock);
        return BL_OK;
    }
    return bl_report_new(BL_INVALID_ARGUMENT, "there is no counter \"%s\"", name);
}

bl_status bl_jit_explain(bl_jit *jit, FILE *stream) {
    if (jit == NULL || stream == NULL)
        return bl_report_new(BL_INVALID_ARGUMENT, "bl_jit_explain is given a null pointer");
    BL_DEFER_CANCELLATION();
    pthread_mutex_lock(&jit->lock);
    for (size_t index = 0; index < jit->journal.entries.count; index++) {
        const bl_journal_entry *entry = &jit->journal.entries.items[index];
        const bl_reason_info *reason = &bl_reason_table[entry->reason];
        (void)fprintf(stream, "%lld x %s: %s: %s\n", (long long)entry->count,
                      reason->consequence == BL_RETRACE ? "traced again" : "run plainly", reason->text,
                      entry->detail);
    }
    pthread_mutex_unlock(&jit->lock);
    return ferror(stream) ? bl_report_new(BL_IO_ERROR, "the stream has an error") : BL_OK;
}
