#include "tests/e2e/property_model.h"

/* ---- Threads ---- */

static int64_t end_in(const char *table, const char *column, int number)
{
    return query_int(format("SELECT coalesce(end_ts, %" PRId64 ") FROM %s WHERE %s = %d",
                            STILL_RUNNING, table, column, number));
}

static void add_thread(struct model *model, const struct call *call)
{
    assert_property(model->thread_count < COUNT_OF(model->threads), "too many threads");
    int64_t process_end = end_in("processes", "pid", call->pid);
    int64_t end = end_in("threads", "tid", call->tid);
    model->threads[model->thread_count++] =
        (struct model_thread){call->pid, call->tid, call->name, MIN(end, process_end), process_end};
}

static struct model_thread *thread_of(struct model *model, const struct call *call)
{
    struct model_thread *thread = model->threads;
    while (thread->tid != call->tid)
        thread++;
    assert_property(call->ts <= thread->end, "thread %d ended before its last call", call->tid);
    return thread;
}

/* ---- Arguments ---- */

static const char *key_in_trace(const char *key)
{
    static const char *const markers[] = {"clipped", "true_ts", "true_dur",      "open",
                                          "outside", "error",   "start_unknown", "user.open"};
    for (size_t index = 0; index < COUNT_OF(markers); index++) {
        if (strcmp(key, markers[index]) == 0)
            return format("user.%s", key);
    }
    return key;
}

static json_t *value_in_trace(const struct call *call)
{
    const int64_t exact_in_a_double = (int64_t)1 << 53;
    if (call->kind == CALL_ARG_DOUBLE)
        return json_real(strtod(call->value, NULL));
    int64_t number = strtoll(call->value, NULL, 10);
    if (call->kind == CALL_ARG_INT && -exact_in_a_double <= number && number <= exact_in_a_double)
        return json_integer(number);
    return json_string(call->value);
}

static void add_argument(struct model_thread *thread, const struct call *call)
{
    REQUIRE(thread->next_args || thread->innermost);
    json_t *args = thread->next_args ? thread->next_args : thread->innermost->args;
    json_object_set_new(args, key_in_trace(call->name), value_in_trace(call));
}

static void take_next_args(struct model_thread *thread, struct model_event *event)
{
    if (thread->next_args)
        json_object_update_new(event->args, thread->next_args);
    thread->next_args = NULL;
}

/* ---- Events ---- */

static bool is_paused_at(const struct model *model, int64_t ts)
{
    return window_holds(model->pause, ts);
}

static struct model_event *add_event(struct model *model, enum model_kind kind,
                                     const struct call *call)
{
    struct model_thread *thread = thread_of(model, call);
    struct model_event *event = model->end++;
    *event = (struct model_event){.kind = kind,
                                  .thread = thread,
                                  .end_thread = thread,
                                  .category = call->category,
                                  .name = call->name,
                                  .id = call->id,
                                  .ts = call->ts,
                                  .end = call->ts,
                                  .args = json_object(),
                                  .parent = thread->innermost};
    take_next_args(thread, event);
    return event;
}

static struct model_event *add_point(struct model *model, enum model_kind kind,
                                     const struct call *call)
{
    struct model_event *event = add_event(model, kind, call);
    event->is_hidden = is_paused_at(model, event->ts);
    return event;
}

static struct model_event *begin_interval(struct model *model, enum model_kind kind,
                                          const struct call *call)
{
    struct model_event *event = add_event(model, kind, call);
    event->is_open = true;
    event->end = kind == MODEL_SPAN ? event->thread->end : event->thread->process_end;
    return event;
}

static void end_interval(struct model *model, struct model_event *event, const struct call *call)
{
    struct model_thread *thread = thread_of(model, call);
    REQUIRE(event);
    event->is_open = false;
    event->end = call->ts;
    event->end_thread = thread;
    take_next_args(thread, event);
}

static bool is_of_process(const struct model_event *event, enum model_kind kind, int pid)
{
    return event->kind == kind && event->thread->pid == pid;
}

static void end_async_span(struct model *model, const struct call *call)
{
    struct model_event *span = model->end - 1;
    while (!is_of_process(span, MODEL_ASYNC, call->pid) || !span->is_open || span->id != call->id ||
           strcmp(span->name, call->name) != 0)
        span--;
    end_interval(model, span, call);
}

static void end_step(struct model *model, const struct call *call)
{
    for (struct model_event *step = model->events; step < model->end; step++) {
        if (is_of_process(step, MODEL_STEP, call->pid) && step->is_open)
            end_interval(model, step, call);
    }
}

static void begin_step(struct model *model, const struct call *call)
{
    end_step(model, call);
    struct model_event *step = begin_interval(model, MODEL_STEP, call);
    step->category = "profd.step";
    step->name = format("step %" PRIu64, call->id);
    json_object_set_new(step->args, "step", json_integer((json_int_t)call->id));
}

/* An out is a lone one until a recorded in answers it. */
static void add_flow_out(struct model *model, const struct call *call)
{
    add_point(model, MODEL_LONE_OUT, call)->end = call->is_answered ? call->ts : call->latest;
}

static void add_flow_in(struct model *model, const struct call *call)
{
    struct model_event *flow = add_point(model, MODEL_FLOW, call);
    if (flow->is_hidden || !call->out || is_paused_at(model, call->out->ts))
        return;
    struct model_event *out = flow;
    while (!is_of_process(out, MODEL_LONE_OUT, call->pid) || out->id != call->id)
        out--;
    out->is_hidden = true;
    flow->ts = out->ts;
    flow->thread = out->thread;
    flow->is_drawable = out->parent && flow->parent;
}

static int64_t change_in_live_bytes(const struct call *call)
{
    if (call->kind == CALL_ALLOC)
        return strtoll(call->value, NULL, 10);
    const struct call *allocation = call;
    while (allocation->kind != CALL_ALLOC || allocation->pid != call->pid ||
           allocation->id != call->id || strcmp(allocation->name, call->name) != 0)
        allocation--;
    return -strtoll(allocation->value, NULL, 10);
}

bool is_same_counter(const struct model_event *event, const struct model_event *sample)
{
    return is_of_process(event, MODEL_SAMPLE, sample->thread->pid) &&
           strcmp(event->name, sample->name) == 0;
}

static void add_pool_sample(struct model *model, const struct call *call)
{
    struct model_event *sample = add_point(model, MODEL_SAMPLE, call);
    sample->category = "memory";
    sample->name = format("%s live bytes", call->name);
    double before = 0;
    for (const struct model_event *earlier = model->events; earlier < sample; earlier++)
        before = is_same_counter(earlier, sample) ? earlier->value : before;
    sample->value = before + (double)change_in_live_bytes(call);
}

static void replay(struct model *model, const struct call *call)
{
    if (call->kind == CALL_THREAD)
        add_thread(model, call);
    struct model_thread *thread = thread_of(model, call);
    switch (call->kind) {
    case CALL_BEGIN:
        thread->innermost = begin_interval(model, MODEL_SPAN, call);
        break;
    case CALL_END:
        end_interval(model, thread->innermost, call);
        thread->innermost = thread->innermost->parent;
        break;
    case CALL_INSTANT:
        add_point(model, MODEL_INSTANT, call);
        break;
    case CALL_COUNTER:
        add_point(model, MODEL_SAMPLE, call)->value = strtod(call->value, NULL);
        break;
    case CALL_ASYNC_BEGIN:
        begin_interval(model, MODEL_ASYNC, call);
        break;
    case CALL_ASYNC_END:
        end_async_span(model, call);
        break;
    case CALL_FLOW_OUT:
        add_flow_out(model, call);
        break;
    case CALL_FLOW_IN:
        add_flow_in(model, call);
        break;
    case CALL_ALLOC:
    case CALL_FREE:
        add_pool_sample(model, call);
        break;
    case CALL_STEP:
        begin_step(model, call);
        break;
    case CALL_STEP_END:
        end_step(model, call);
        break;
    case CALL_ARG_NEXT:
        thread->next_args = json_object();
        break;
    case CALL_ARG_INT:
    case CALL_ARG_DOUBLE:
    case CALL_ARG_STRING:
        add_argument(thread, call);
        break;
    default:
        break;
    }
}

/* ---- The pause ---- */

static bool is_last_sample_in_pause(const struct model *model, const struct model_event *sample)
{
    for (struct model_event *later = model->events; later < model->end; later++) {
        if (later > sample && is_same_counter(later, sample) && is_paused_at(model, later->ts))
            return false;
    }
    return true;
}

/* It takes what lies wholly within it. A counter that it changed resumes with its latest value. */
static void apply_pause(struct model *model)
{
    for (struct model_event *event = model->events; event < model->end; event++) {
        if (!is_paused_at(model, event->ts) || event->end > model->pause.to)
            continue;
        model->paused_events++;
        event->is_hidden = true;
        if (event->kind == MODEL_SAMPLE && event->thread->process_end > model->pause.to &&
            is_last_sample_in_pause(model, event)) {
            event->ts = event->end = model->pause.to;
            event->is_hidden = false;
        }
    }
}

struct model *model_build(const struct call_log *log, struct window pause)
{
    struct model *model = calloc(1, sizeof *model);
    cr_assert(model);
    model->events = calloc(log->count, sizeof *model->events);
    cr_assert(model->events);
    model->end = model->events;
    model->pause = pause;
    model->clock_offset = query_int("SELECT value FROM meta WHERE key = 'clock_offset'");
    model->session.from = query_int("SELECT value FROM meta WHERE key = 'start_ts'");
    model->session.to =
        query_int(format("SELECT coalesce(max(value), %" PRId64 ") FROM meta WHERE key = 'stop_ts'",
                         monotonic_now() + model->clock_offset));
    for (size_t index = 0; index < log->count; index++)
        replay(model, &log->calls[index]);
    apply_pause(model);
    return model;
}

void model_free(struct model *model)
{
    for (struct model_event *event = model->events; event < model->end; event++)
        json_decref(event->args);
    free(model->events);
    free(model);
}
