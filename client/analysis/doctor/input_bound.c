/* Steps that wait for their input. A loop may fetch it between steps, so each counts up to the
 * next.
 */
#include "client/analysis/doctor/step_checks.h"
#include "schema/session/scan.h"

enum {
    LEAST_STEPS = 3,
    LEAST_SAMPLES = 8, /* of each process */
    MOST_SAMPLES = 1024,
    LEAST_PERCENT = 20,
    BUSY_GPU_PERCENT = 90,
};

#define LEAST_WAIT MILLISECOND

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
    SQL_ROWS rows = SQL_QUERY(sql, "SELECT name_id, name, category FROM main.names");
    while (sql_next(sql, rows)) {
        if (name_is_input(sql_column_text(rows, 1), sql_column_text(rows, 2)))
            sql_check_memory(sql, hash_map_put(names, MAP_KEY(sqlite3_column_int64(rows, 0), 0)));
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

static void store(struct sql *sql, sqlite3_stmt *step, const struct thread_time *time)
{
    if (time->thread_id != 0)
        SQL_RUN(sql, "INSERT INTO doctor_input VALUES (?, ?, ?, ?, ?, ?, ?)",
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

static void measure_step(struct reader *reader, struct chunk_choice *choice, sqlite3_stmt *step,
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

/* Workers deliver in turns, so the sample follows the golden ratio, which is in step with no
 * period. A host that waits while its GPU still has work loses nothing. */
static void measure_sample(struct view *view, const struct hash_map *names)
{
    struct sql *sql = &view->session.reader.sql;
    SQL_ROWS steps = SQL_QUERY(
        sql,
        "SELECT process_id, ts, period FROM doctor_steps JOIN doctor_paces USING (process_id)"
        " WHERE doctor_steps.rowid * 40503 % 65536 / 65536.0 <"
        "  max(?1 * 1.0 / count, min(?2, ?3 / (SELECT total(count) FROM doctor_paces)))"
        " AND process_id NOT IN (SELECT process_id FROM doctor_gpus WHERE 100.0 * busy >= ?4 * dur)"
        " ORDER BY 1, 2",
        sql_int(LEAST_SAMPLES), sql_real(steady_state_affordable_share(view)),
        sql_int(MOST_SAMPLES), sql_int(BUSY_GPU_PERCENT));
    struct chunk_choice choice = {0};
    plan_make(&view->session.reader, &view->session.reader.selection, EVENT_SPAN, &PLAN_EVERYTHING,
              &choice.all);
    choice.chosen = calloc(choice.all.count + 1, sizeof *choice.chosen);
    sql_check_memory(sql, choice.chosen);
    while (choice.chosen && sql_next(sql, steps))
        measure_step(&view->session.reader, &choice, steps, names);
    free(choice.chosen);
    plan_free(&choice.all);
}

/* Only the thread that leads the steps counts, and one that does nothing but load is a prefetcher.
 * The share must hold without the longest wait, which may be the start of an epoch. */
static void list_waiting_processes(struct sql *sql)
{
    SQL_RUN(
        sql,
        "CREATE TEMP TABLE doctor_waiting AS SELECT * FROM"
        " (SELECT *, row_number() OVER (PARTITION BY process_id"
        "   ORDER BY is_main DESC, in_spans - in_input DESC) AS place FROM"
        "  (SELECT sample.process_id, rank, processes.pid, " IS_MAIN_THREAD " AS is_main,"
        "   sum(in_spans) AS in_spans, sum(in_input) AS in_input, max(in_input) AS longest,"
        "   ts, period, name_id FROM doctor_input AS sample JOIN main.threads USING (thread_id)"
        "   JOIN main.processes ON processes.process_id = sample.process_id GROUP BY thread_id))"
        " JOIN (SELECT process_id, count(*) AS steps, sum(period) AS in_all FROM"
        "  (SELECT DISTINCT process_id, ts, period FROM doctor_input) GROUP BY 1) USING "
        "(process_id)"
        " WHERE place = 1 AND (is_main OR in_input < 0.95 * in_spans) AND steps >= ?1"
        " AND 100.0 * (in_input - longest) >= ?2 * (in_all - period)"
        " AND in_input - longest >= ?3 * (steps - 1)",
        sql_int(LEAST_STEPS), sql_int(LEAST_PERCENT), sql_int(LEAST_WAIT));
}

static void report(struct sql *sql, struct findings *findings)
{
    SQL_ROWS row = SQL_QUERY(
        sql,
        "SELECT " WHO " AS who, in_input / steps * count AS cost, ts, period,"
        " substr(name, 1, 120) AS span, rank, pid, in_input / steps AS wait_dur,"
        " in_all / steps AS step_dur, round(100.0 * in_input / in_all, 1) AS percent,"
        " steps AS examined_steps, count(*) OVER () AS waiting_processes FROM doctor_waiting"
        " JOIN main.names USING (name_id) JOIN doctor_paces USING (process_id) ORDER BY cost DESC");
    if (!sql_next(sql, row))
        return;
    struct finding *finding = findings_add(findings, "input_bound");
    int64_t wait = row_int(row, "wait_dur");
    int64_t step = row_int(row, "step_dur");
    int64_t ts = row_int(row, "ts");
    finding->cost = row_int(row, "cost");
    finding->window = (struct time_range){ts - step, ts + row_int(row, "period") + step};
    buffer_printf(&finding->summary, "%s waits for input in '%s' for %s of each %s step (%.0f%%)",
                  row_text(row, "who"), row_text(row, "span"), format_duration(wait).text,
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
    finding_add_row_from(finding, row, "span");
    SQL_ROWS others = SQL_QUERY(sql, "SELECT rank, pid, in_input / steps AS wait_dur"
                                     " FROM doctor_waiting ORDER BY 3 DESC LIMIT 8");
    if (row_int(row, "waiting_processes") > 1)
        finding_add_rows(finding, "processes", sql, others);
}

void check_input_bound(struct view *view, struct findings *findings)
{
    struct sql *sql = &view->session.reader.sql;
    CLEANUP(hash_map_free) struct hash_map names = HASH_MAP_OF(bool);
    find_input_names(sql, &names);
    if (names.count == 0)
        return;
    SQL_RUN(sql,
            "CREATE TEMP TABLE doctor_input (process_id INTEGER, ts, period, thread_id INTEGER,"
            " in_spans, in_input, name_id INTEGER)");
    measure_sample(view, &names);
    list_waiting_processes(sql);
    report(sql, findings);
    sql_script(sql, "DROP TABLE doctor_input; DROP TABLE doctor_waiting");
}
