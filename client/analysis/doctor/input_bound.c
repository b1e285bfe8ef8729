/* Steps that wait for their input. A loop may fetch it between steps, so each counts up to the
 * next.
 */
#include "client/analysis/doctor/rule.h"
#include "schema/session/scan.h"

struct thread_time {
    int64_t thread_id;
    int64_t in_spans;
    int64_t in_input;
    int64_t spans_until;
    int64_t input_until;
    int64_t longest;
    int64_t name_id; /* of the longest */
};

static void find_input_names(struct sql *sql, struct hash_map *names)
{
    ROWS(rows, sql, "SELECT name_id, name, category FROM main.names");
    while (rows_next(rows)) {
        if (part_of_span(text_of(row_text(rows, "name")), text_of(row_text(rows, "category"))) ==
            PART_INPUT)
            sql_check_memory(sql, hash_map_put(names, MAP_KEY(row_int(rows, "name_id"), 0)));
    }
}

static void add_span(struct thread_time *time, const struct event *span, int64_t period_end,
                     const struct hash_map *names)
{
    int64_t end = MIN(span->ts + span->dur, period_end);
    time->in_spans += MAX(end - MAX(span->ts, time->spans_until), 0);
    time->spans_until = MAX(time->spans_until, end);
    if (span->ts < time->input_until || !hash_map_get(names, MAP_KEY(span->name_id, 0)))
        return;
    time->in_input += end - span->ts;
    time->input_until = end;
    if (end - span->ts >= time->longest) {
        time->longest = end - span->ts;
        time->name_id = span->name_id;
    }
}

static void store(struct sql *sql, struct rows *step, const struct thread_time *time)
{
    if (time->thread_id != 0)
        SQL_RUN(sql, "INSERT INTO doctor_input_times VALUES (?, ?, ?, ?, ?, ?, ?)",
                sql_int(row_int(step, "process_id")), sql_int(row_int(step, "ts")),
                sql_int(row_int(step, "period")), sql_int(time->thread_id), sql_int(time->in_spans),
                sql_int(time->in_input), sql_int(time->name_id));
}

/* One plan serves all steps, as making it costs as much for one process as for a thousand. */
struct chunk_choice {
    struct plan all;
    size_t first_of_process;
    struct chunk_ref *chosen;
};

/* The result borrows its memory. Processes must come in rising order. */
static struct plan choose_chunks(struct chunk_choice *choice, int64_t process_id, int64_t from,
                                 int64_t to)
{
    const struct plan *all = &choice->all;
    while (choice->first_of_process < all->count &&
           all->chunks[choice->first_of_process].process_id < process_id)
        choice->first_of_process++;
    struct plan plan = {EVENT_SPAN, {from, to}, choice->chosen, .open_data = all->open_data};
    for (size_t at = choice->first_of_process;
         at < all->count && all->chunks[at].process_id == process_id; at++) {
        if (all->chunks[at].first_ts <= to && all->chunks[at].last_ts >= from)
            plan.chunks[plan.count++] = all->chunks[at];
    }
    return plan;
}

static void measure_step(struct reader *reader, struct chunk_choice *choice, struct rows *step,
                         const struct hash_map *names)
{
    int64_t from = row_int(step, "ts");
    int64_t to = from + row_int(step, "period");
    struct plan plan = choose_chunks(choice, row_int(step, "process_id"), from, to);
    struct span_walk walk = {reader, &plan, .keeps_chunks = true};
    struct thread_time time = {0};
    for (const struct event *span; (span = span_walk_next(&walk));) {
        if (span->ts < from)
            continue;
        if (walk.chunk->ref.thread_id != time.thread_id) {
            store(&reader->sql, step, &time);
            time = (struct thread_time){walk.chunk->ref.thread_id};
        }
        add_span(&time, span, to, names);
    }
    store(&reader->sql, step, &time);
    span_walk_end(&walk);
}

static void measure_sample(struct doctor *doctor, const struct hash_map *names)
{
    struct sql *sql = doctor->sql;
    ROWS(steps, sql,
         "SELECT process_id, ts, period FROM doctor_input_steps"
         " WHERE lot < max(least_share, min(?, most_share)) ORDER BY 1, 2",
         sql_real(affordable_share(doctor)));
    struct chunk_choice choice = {0};
    plan_make(doctor->reader, doctor->selection, EVENT_SPAN, &PLAN_EVERYTHING, &choice.all);
    choice.chosen = calloc(choice.all.count + 1, sizeof *choice.chosen);
    sql_check_memory(sql, choice.chosen);
    while (choice.chosen && rows_next(steps))
        measure_step(doctor->reader, &choice, steps, names);
    free(choice.chosen);
    plan_free(&choice.all);
}

static void report(struct doctor *doctor)
{
    struct sql *sql = doctor->sql;
    ROWS(row, sql, "SELECT * FROM doctor_input_waits ORDER BY cost DESC");
    if (!rows_next(row))
        return;
    struct finding *finding = findings_add(doctor->findings, "input_bound");
    int64_t wait = row_int(row, "wait_dur");
    int64_t step = row_int(row, "step_dur");
    int64_t ts = row_int(row, "ts");
    finding->cost = row_int(row, "cost");
    finding->window = (struct time_range){ts - step, ts + row_int(row, "period") + step};
    buffer_printf(&finding->summary, "%s waits for input in '%s' for %s of each %s step (%.0f%%)",
                  who_is(row).text, row_text(row, "span"), format_duration(wait).text,
                  format_duration(step).text, percent(wait, step));
    if (row_int(row, "waiting_processes") > 1)
        buffer_printf(&finding->summary, ", and %lld processes wait in all",
                      (long long)row_int(row, "waiting_processes"));
    buffer_append_string(&finding->advice,
                         strstr(row_text(row, "span"), "_SingleProcess")
                             ? "the DataLoader has no workers, so give it num_workers, with "
                               "persistent_workers=True"
                             : "load ahead of the step with more workers (in PyTorch, num_workers "
                               "and prefetch_factor), decode and transform the data once "
                               "beforehand, or keep it on a local disk");
    finding_add_columns(finding, row, "span");
    ROWS(others, sql, "SELECT rank, pid, wait_dur FROM doctor_input_waits ORDER BY 3 DESC LIMIT 8");
    if (row_int(row, "waiting_processes") > 1)
        finding_add_list(finding, "processes", others);
}

void check_input_bound(struct doctor *doctor)
{
    struct sql *sql = doctor->sql;
    CLEANUP(hash_map_free) struct hash_map names = HASH_MAP_OF(bool);
    find_input_names(sql, &names);
    if (names.count == 0)
        return;
    measure_sample(doctor, &names);
    report(doctor);
}
