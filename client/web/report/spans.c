/* The one pass over the spans, which fills the call tree and the parts of the steps. */
#include "client/web/report/call_tree.h"
#include "client/web/report/steps.h"

struct pass {
    struct report *report;
    struct plan plan;
    struct call_tree *tree;
    struct steps *steps;
    int64_t usual_dur;   /* of a step */
    size_t next_process; /* in the plan */
    /* The rest is of the thread that is being read. */
    int64_t process_id;
    int64_t thread_id;
    int64_t stepping_thread;
    int64_t from; /* before it the process is thinned or has only an outline, which would distort
                     the sums */
    const struct stepping_process *process; /* NULL if the thread has no parts of steps */
    struct step_list list;
    int64_t busy_until; /* the end of the last span that was a part */
    size_t column;
};

static void list_steps(struct pass *pass)
{
    struct sql *sql = &pass->report->reader->sql;
    struct step_list *list = &pass->list;
    list->count = 0;
    SQL_FOR_EACH (rows, sql,
                  "SELECT ts, ts + dur FROM main.steps WHERE process_id = ?"
                  " AND ts BETWEEN ? AND ? AND NOT open ORDER BY ts",
                  sql_int(pass->process_id), sql_int(pass->from), sql_int(pass->process->last_ts))
        sql_check_memory(
            sql, step_list_add(list, sqlite3_column_int64(rows, 0), sqlite3_column_int64(rows, 1)));
}

/* Names of the form "family: member", such as autograd's, make one part. */
static uint32_t part_of(struct steps *steps, int64_t name_id)
{
    struct text name = reader_name(steps->report->reader, name_id)->text;
    const char *colon = memmem(name.data, name.size, ": ", 2);
    name.size =
        MIN(colon && colon > name.data ? (size_t)(colon - name.data) : name.size, MOST_NAME_SIZE);
    int64_t index = steps->part_names.count < MOST_PARTS - 1
                        ? string_table_intern(&steps->part_names, name)
                        : string_table_find(&steps->part_names, name);
    return index < 0 ? 0 : (uint32_t)index + 1;
}

/* Whether the span is around the step or many, so that its children are the parts. What it
 * leaves of the step is set against a usual one, or a part that stalls would pass for a frame. */
static bool is_frame(const struct event *span, int64_t inside, int64_t step_dur, int64_t usual_dur)
{
    return inside < span->dur / 2 || inside == step_dur ||
           (step_dur - inside < MIN(step_dur, usual_dur) / 50 && span->child_dur > span->dur / 2);
}

static void add_part(struct step_sums *sums, uint32_t part, int64_t dur, bool is_between)
{
    sums->detailed_total = saturating_add(sums->detailed_total, is_between ? dur : 0);
    sums->parts[part] = saturating_add(sums->parts[part], dur);
}

static void add_to_step(struct pass *pass, const struct event *span, struct call_node *node)
{
    struct steps *steps = pass->steps;
    size_t place = step_list_find(&pass->list, span->ts);
    if (place == pass->list.count)
        return;
    const struct time_range *step = &pass->list.steps[place];
    bool is_between = span->ts < step->from;
    if (is_between && (place == 0 || span->dur > step->from - span->ts))
        return;
    int64_t inside = MIN(span->dur, step->to - span->ts);
    if (!is_between && is_frame(span, inside, step->to - step->from, pass->usual_dur))
        return;
    pass->busy_until = span->ts + inside;
    if (node->part == 0)
        node->part = part_of(steps, span->name_id) + 1;
    while (pass->column + 1 < steps->column_count &&
           steps->columns[pass->column + 1].ts <= step->from)
        pass->column++;
    add_part(&steps->columns[pass->column].sums, node->part - 1, inside, is_between);
    const struct stepping_process *process = pass->process;
    if (!process->steady_ts || step->from < process->steady_ts)
        return;
    add_part(&steps->all.sums, node->part - 1, inside, is_between);
    if (process->rank)
        add_part(&process->rank->sums, node->part - 1, inside, is_between);
}

/* Steps belong to no thread. Take the process's first, unless another has ten times its spans. */
static int64_t stepping_thread(struct reader *reader, const struct plan *plan, size_t *at,
                               int64_t process_id)
{
    while (*at < plan->count && plan->chunks[*at].process_id != process_id)
        ++*at;
    int64_t main_thread =
        SQL_INT(&reader->sql, 0,
                "SELECT thread_id FROM main.threads JOIN main.processes USING (process_id)"
                " WHERE process_id = ? AND tid IN (processes.pid, own_pid)",
                sql_int(process_id));
    int64_t best = 0;
    int64_t best_weight = -1;
    int64_t weight = 0;
    for (int64_t last = 0; *at < plan->count && plan->chunks[*at].process_id == process_id; ++*at) {
        const struct chunk_ref *chunk = &plan->chunks[*at];
        weight = chunk->thread_id == last ? weight : 0;
        last = chunk->thread_id;
        weight += (int64_t)chunk->events * (last == main_thread ? 10 : 1);
        if (weight > best_weight) {
            best = last;
            best_weight = weight;
        }
    }
    return best;
}

static void begin_thread(struct pass *pass, const struct chunk_ref *chunk)
{
    struct reader *reader = pass->report->reader;
    const struct stepping_process *process =
        hash_map_get(&pass->steps->by_process, MAP_KEY(chunk->process_id, 0));
    if (process && chunk->process_id != pass->process_id)
        pass->stepping_thread =
            stepping_thread(reader, &pass->plan, &pass->next_process, chunk->process_id);
    pass->thread_id = chunk->thread_id;
    pass->from = MAX(pass->report->from,
                     reader_spans_from(reader, pass->report->selection, chunk->process_id));
    call_tree_begin_thread(pass->tree, chunk->thread_id);
    pass->process = chunk->thread_id == pass->stepping_thread ? process : NULL;
    pass->process_id = chunk->process_id;
    pass->busy_until = pass->from;
    pass->column = 0;
    if (pass->process)
        list_steps(pass);
}

static void walk_spans(struct pass *pass)
{
    struct report *report = pass->report;
    CLEANUP(span_walk_end) struct span_walk walk = {.reader = report->reader, .plan = &pass->plan};
    size_t count = 0;
    for (const struct event *span; (span = span_walk_next(&walk));) {
        if (UNLIKELY(walk.chunk->ref.thread_id != pass->thread_id))
            begin_thread(pass, &walk.chunk->ref);
        if (!overlaps_window(span->ts, span->dur, pass->from, report->to))
            continue;
        int64_t dur = MIN(span->ts + span->dur, report->to) - MAX(span->ts, pass->from);
        struct call_node *node = call_tree_add(pass->tree, span, dur);
        if (span->ts >= pass->busy_until && pass->process)
            add_to_step(pass, span, node);
        if (++count % 65536 == 0)
            notices_progress(report->notices, "summing", walk.next_chunk, pass->plan.count);
    }
}

void report_add_spans(struct report *report)
{
    CLEANUP(steps_free) struct steps steps = {.report = report};
    CLEANUP(call_tree_free) struct call_tree tree = {0};
    call_tree_init(&tree, report);
    steps_read(&steps);
    if (report->reader->sql.error)
        return;
    struct pass pass = {.report = report, .tree = &tree, .steps = &steps};
    pass.usual_dur =
        steps.all.sums.count > 0 ? percentiles_get(&steps.all.durations, 50) : INT64_MAX;
    report_plan(report, EVENT_SPAN, &pass.plan);
    walk_spans(&pass);
    plan_free(&pass.plan);
    free(pass.list.steps);
    if (report->reader->sql.error)
        return;
    call_tree_write(&tree);
    steps_write(&steps);
    steps_write_waits(&steps, tree.operations.all.count);
}
