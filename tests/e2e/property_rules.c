#include "tests/e2e/property_rules.h"

#include <math.h>

struct expecting {
    const struct model *model;
    struct window window;
    struct expectation *result;
    const char *process_labels[MOST_THREADS];
    const char *thread_labels[MOST_THREADS];
    size_t span_counts[MOST_THREADS];
};

static size_t index_of(const struct expecting *expecting, const struct model_thread *thread)
{
    return thread - expecting->model->threads;
}

static struct line line_for(const struct expecting *expecting, const char *phase,
                            const struct model_event *event)
{
    size_t thread = index_of(expecting, event->thread);
    int64_t ts = MAX(event->ts, expecting->window.from);
    return (struct line){.phase = phase,
                         .process = expecting->process_labels[thread],
                         .thread = expecting->thread_labels[thread],
                         .category = event->category,
                         .name = event->name,
                         .ts = ts,
                         .dur = MAX(MIN(event->end, expecting->window.to) - ts, 0),
                         .args = event->args};
}

static void expect_line(struct expecting *expecting, const struct model_event *event,
                        struct line line)
{
    if (event->kind == MODEL_ASYNC || event->kind == MODEL_FLOW)
        line.end_thread = expecting->thread_labels[index_of(expecting, event->end_thread)];
    lines_add(&expecting->result->lines, line);
    expecting->result->counts[event->kind]++;
}

/* ---- Spans, steps and async spans ---- */

static json_t *args_with_markers(const struct model_event *event, struct window window)
{
    json_t *args = json_copy(event->args);
    if (event->is_open)
        json_object_set_new(args, "open", json_true());
    if (event->ts >= window.from && event->end <= window.to)
        return args;
    json_object_set_new(args, "clipped", json_true());
    json_object_set_new(args, "true_ts", json_integer(event->ts));
    json_object_set_new(args, "true_dur",
                        event->end == STILL_RUNNING ? json_string("growing")
                                                    : json_integer(event->end - event->ts));
    return args;
}

static void expect_interval(struct expecting *expecting, const struct model_event *event)
{
    if (length_within(expecting->window, event->ts, event->end) < 0)
        return;
    struct line line = line_for(expecting, event->kind == MODEL_ASYNC ? "b" : "X", event);
    line.args = args_with_markers(event, expecting->window);
    if (event->kind == MODEL_SPAN)
        line.position = expecting->span_counts[index_of(expecting, event->thread)]++;
    else if (event->kind == MODEL_STEP)
        line.thread = "steps";
    else
        line.id = event->id;
    expect_line(expecting, event, line);
    json_decref(line.args);
}

/* ---- Counters ---- */

static bool opens_its_counter(const struct expecting *expecting, const struct model_event *sample)
{
    const struct model *model = expecting->model;
    struct window window = expecting->window;
    if (sample->ts >= window.from || sample->thread->process_end <= window.from)
        return false;
    for (const struct model_event *next = sample + 1; next < model->end; next++) {
        if (!next->is_hidden && is_same_counter(next, sample))
            return next->ts > window.from || (next->ts == window.from && window.from == window.to);
    }
    return true;
}

static void expect_sample(struct expecting *expecting, const struct model_event *sample)
{
    if (!window_holds(expecting->window, sample->ts) && !opens_its_counter(expecting, sample))
        return;
    if (isnan(sample->value)) {
        expecting->result->samples_left_out++;
        return;
    }
    struct line line = line_for(expecting, "C", sample);
    line.thread = NULL;
    line.args = json_pack("{s:f}", "value", sample->value);
    expect_line(expecting, sample, line);
    json_decref(line.args);
}

/* ---- Flows ---- */

static void expect_flow(struct expecting *expecting, const struct model_event *flow)
{
    int ends =
        window_holds(expecting->window, flow->ts) + window_holds(expecting->window, flow->end);
    if (ends < 2 || !flow->is_drawable) {
        expecting->result->least_flows_left_out += ends > 0;
        expecting->result->most_flows_left_out += ends > 0;
        return;
    }
    struct line line = line_for(expecting, "s", flow);
    line.category = "flow";
    line.name = "flow";
    expect_line(expecting, flow, line);
}

static void expect_lone_out(struct expecting *expecting, const struct model_event *out)
{
    struct window window = expecting->window;
    expecting->result->least_flows_left_out +=
        window_holds(window, out->ts) && window_holds(window, out->end);
    expecting->result->most_flows_left_out += length_within(window, out->ts, out->end + 1) >= 0;
}

/* ---- The whole ---- */

static void expect_event(struct expecting *expecting, const struct model_event *event)
{
    if (event->kind == MODEL_SAMPLE)
        expect_sample(expecting, event);
    else if (event->kind == MODEL_FLOW)
        expect_flow(expecting, event);
    else if (event->kind == MODEL_LONE_OUT)
        expect_lone_out(expecting, event);
    else if (event->kind != MODEL_INSTANT)
        expect_interval(expecting, event);
    else if (window_holds(expecting->window, event->ts))
        expect_line(expecting, event, line_for(expecting, "i", event));
}

static void expect_gap(struct expecting *expecting)
{
    const struct model *model = expecting->model;
    struct window gap = {MAX(model->pause.from, expecting->window.from),
                         MIN(model->pause.to, expecting->window.to)};
    if (gap.from >= gap.to)
        return;
    struct line line = {.phase = "X",
                        .process = "host",
                        .thread = "missing",
                        .category = "profd.missing",
                        .name = "missing: paused",
                        .ts = gap.from,
                        .dur = gap.to - gap.from,
                        .args = json_pack("{s:I}", "events", (json_int_t)model->paused_events)};
    lines_add(&expecting->result->lines, line);
    json_decref(line.args);
    expecting->result->gap = gap;
}

struct expectation expect_trace(const struct model *model, struct window window)
{
    struct expectation result = {0};
    struct expecting expecting = {model, window, &result};
    for (size_t index = 0; index < model->thread_count; index++) {
        const struct model_thread *thread = &model->threads[index];
        expecting.process_labels[index] = format("random_program %d", thread->pid);
        expecting.thread_labels[index] = format("%s %d", thread->name, thread->tid);
    }
    for (struct model_event *event = model->events; event < model->end; event++) {
        if (!event->is_hidden)
            expect_event(&expecting, event);
    }
    expect_gap(&expecting);
    return result;
}

/* ---- Statistics ---- */

static json_t *row_for(json_t *rows, const struct model_event *span)
{
    char key[128];
    snprintf(key, sizeof key, "%s/%s", span->category, span->name);
    if (!json_object_get(rows, key))
        json_object_set_new(rows, key,
                            json_pack("{s:i, s:i, s:i, s:I, s:i}", "count", 0, "total", 0, "self",
                                      0, "min", (json_int_t)INT64_MAX, "max", 0));
    return json_object_get(rows, key);
}

static void add_to(json_t *figure, int64_t amount)
{
    json_integer_set(figure, json_integer_value(figure) + amount);
}

static void add_to_row(json_t *row, int64_t length)
{
    json_t *least = json_at(row, "min");
    json_t *most = json_at(row, "max");
    add_to(json_at(row, "count"), 1);
    add_to(json_at(row, "total"), length);
    add_to(json_at(row, "self"), length);
    json_integer_set(least, MIN(json_integer_value(least), length));
    json_integer_set(most, MAX(json_integer_value(most), length));
}

json_t *expect_statistics(const struct model *model, struct window window)
{
    json_t *rows = json_object();
    for (struct model_event *span = model->events; span < model->end; span++) {
        int64_t length = length_within(window, span->ts, span->end);
        if (span->kind != MODEL_SPAN || span->is_hidden || length < 0)
            continue;
        add_to_row(row_for(rows, span), length);
        if (span->parent)
            add_to(json_at(row_for(rows, span->parent), "self"), -length);
    }
    return rows;
}
