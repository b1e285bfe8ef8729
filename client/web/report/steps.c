#include "client/web/report/steps.h"

enum {
    PARTS_SHOWN = 7,
    JOBS_SHOWN = 8,
};

static void add_step(struct step_sums *sums, const struct step *step)
{
    sums->min = sums->count == 0 ? step->dur : MIN(sums->min, step->dur);
    if (sums->count++ == 0 || step->dur > sums->slowest.dur)
        sums->slowest = *step;
    sums->total = saturating_add(sums->total, step->dur);
    sums->detailed_count += step->has_detail;
    sums->detailed_total = saturating_add(sums->detailed_total, step->has_detail ? step->dur : 0);
}

static void add_to_column(struct step_column *column, const struct step *step)
{
    if (column->sums.count == 0) {
        column->ts = step->ts;
        column->first_number = column->last_number = step->number;
    }
    column->end = MAX(column->end, step->ts + step->dur);
    column->first_number = MIN(column->first_number, step->number);
    column->last_number = MAX(column->last_number, step->number);
    column->warmup_count += step->is_warmup;
    column->steady_max = MAX(column->steady_max, step->is_warmup ? 0 : step->dur);
    add_step(&column->sums, step);
}

static bool add_to_rank(struct rank_steps *rank, const struct step *step)
{
    add_step(&rank->sums, step);
    return percentiles_add(&rank->durations, step->dur, 1);
}

static bool add_to_process(struct steps *steps, const struct step *step)
{
    struct stepping_process *process =
        hash_map_put(&steps->by_process, MAP_KEY(step->process_id, 0));
    if (!process)
        return false;
    int64_t last_end = process->last_end;
    process->last_ts = step->ts;
    process->last_end = step->ts + step->dur;
    if (step->is_warmup)
        return true;
    if (last_end != 0 && !percentiles_add(&steps->gaps, MAX(step->ts - last_end, 0), 1))
        return false;
    if (!process->steady_ts) {
        process->steady_ts = step->ts;
        steps->steady_processes++;
    }
    if (!process->rank && steps->rank_count < MOST_RANKS) {
        process->rank = &steps->ranks[steps->rank_count++];
        process->rank->process_id = step->process_id;
    }
    return add_to_rank(&steps->all, step) && (!process->rank || add_to_rank(process->rank, step));
}

/* Ranks that run one step together share a column. */
static bool may_part(const struct step *before, const struct step *step)
{
    return step->ts > before->ts &&
           (step->number != before->number || step->process_id == before->process_id);
}

static void read_rows(struct steps *steps)
{
    struct report *report = steps->report;
    struct sql *sql = &report->reader->sql;
    steps->by_process = HASH_MAP_OF(struct stepping_process);
    steps->columns = calloc(MOST_COLUMNS, sizeof *steps->columns);
    steps->ranks = calloc(MOST_RANKS, sizeof *steps->ranks);
    if (!sql_check_memory(sql, steps->columns && steps->ranks))
        return;
    SQL_ROWS pin = reader_pin(report->reader);
    int64_t count = SQL_INT(sql, 0, "SELECT count(*) FROM steps WHERE NOT open");
    int64_t each = (count + MOST_COLUMNS - 1) / MOST_COLUMNS;
    struct step before = {0};
    SQL_FOR_EACH (rows, sql,
                  "SELECT ts, dur, step, process_id, warmup FROM step_times"
                  " WHERE +ts >= ? AND ts + dur <= ? ORDER BY ts",
                  sql_int(report->from), sql_int(report->to)) {
        struct step step = {sqlite3_column_int64(rows, 0), sqlite3_column_int64(rows, 1),
                            sqlite3_column_int64(rows, 2), sqlite3_column_int64(rows, 3),
                            sqlite3_column_int(rows, 4)};
        step.has_detail =
            step.ts >= reader_spans_from(report->reader, report->selection, step.process_id);
        if (steps->column_count == 0 ||
            (steps->columns[steps->column_count - 1].sums.count >= each &&
             may_part(&before, &step) && steps->column_count < MOST_COLUMNS))
            steps->column_count++;
        add_to_column(&steps->columns[steps->column_count - 1], &step);
        sql_check_memory(sql, add_to_process(steps, &step));
        before = step;
    }
}

void steps_read(struct steps *steps)
{
    struct report *report = steps->report;
    steps->selection = *report->selection;
    launches_find(&steps->launches, report->reader);
    bool is_mixed = steps->launches.stepping_count > 1;
    if (is_mixed) {
        launch_narrow(steps->launches.items, report->reader, &steps->selection, &steps->processes);
        session_enable_sql(report->session, &steps->selection);
    }
    read_rows(steps);
    if (is_mixed)
        session_enable_sql(report->session, report->selection);
}

void steps_free(struct steps *steps)
{
    launches_free(&steps->launches);
    hash_map_free(&steps->processes);
    for (size_t index = 0; index < steps->rank_count; index++)
        percentiles_free(&steps->ranks[index].durations);
    percentiles_free(&steps->all.durations);
    percentiles_free(&steps->gaps);
    free(steps->columns);
    free(steps->ranks);
    hash_map_free(&steps->by_process);
    string_table_free(&steps->part_names);
}

/* ---- Writing ---- */

struct shown_parts {
    size_t items[PARTS_SHOWN];
    size_t count;
};

/* The heaviest after warm-up, unless there is nothing else. */
static struct shown_parts choose_parts(const struct steps *steps)
{
    int64_t weights[MOST_PARTS];
    memcpy(weights, steps->all.sums.parts, sizeof weights);
    for (size_t index = 0; steps->all.sums.count == 0 && index < steps->column_count; index++) {
        for (size_t part = 0; part < MOST_PARTS; part++)
            weights[part] = saturating_add(weights[part], steps->columns[index].sums.parts[part]);
    }
    struct shown_parts shown = {0};
    for (weights[0] = 0; shown.count < PARTS_SHOWN; shown.count++) {
        size_t heaviest = 0;
        for (size_t part = 1; part < MOST_PARTS; part++)
            heaviest = weights[part] > weights[heaviest] ? part : heaviest;
        if (heaviest == 0)
            break;
        shown.items[shown.count] = heaviest;
        weights[heaviest] = 0;
    }
    return shown;
}

/* For a mean step: the parts that are shown, the other spans, and the time in none. */
static void write_parts(struct buffer *data, const struct step_sums *sums,
                        const struct shown_parts *shown)
{
    if (sums->detailed_count == 0)
        return;
    int64_t in_spans = 0;
    for (size_t part = 0; part < MOST_PARTS; part++)
        in_spans = saturating_add(in_spans, sums->parts[part]);
    int64_t others = in_spans;
    data_open(data, "parts", '[');
    for (size_t index = 0; index < shown->count; index++) {
        data_integer(data, NULL, sums->parts[shown->items[index]] / sums->detailed_count);
        others -= sums->parts[shown->items[index]];
    }
    data_integer(data, NULL, others / sums->detailed_count);
    data_integer(data, NULL, MAX(sums->detailed_total - in_spans, 0) / sums->detailed_count);
    data_close(data, ']');
}

static void write_sums(struct report *report, const struct step_sums *sums,
                       const struct shown_parts *shown)
{
    struct buffer *data = &report->data;
    data_integer(data, "count", sums->count);
    data_integer(data, "mean", sums->total / MAX(sums->count, 1));
    data_integer(data, "min", sums->min);
    data_integer(data, "max", sums->slowest.dur);
    data_integer(data, "slowest", sums->slowest.number);
    write_parts(data, sums, shown);
}

static void write_column(struct report *report, const struct step_column *column,
                         const struct shown_parts *shown)
{
    struct buffer *data = &report->data;
    data_open(data, NULL, '{');
    data_integer(data, "from", column->ts - report->from);
    data_integer(data, "to", column->end - report->from);
    data_integer(data, "first", column->first_number);
    data_integer(data, "last", column->last_number);
    data_integer(data, "warmup", column->warmup_count);
    data_integer(data, "steadyMax", column->steady_max);
    report_add_process_label(report, "slowestOn", column->sums.slowest.process_id);
    write_sums(report, &column->sums, shown);
    data_close(data, '}');
}

static void write_figures(struct report *report, struct rank_steps *rank,
                          const struct shown_parts *shown)
{
    const struct step_sums *sums = &rank->sums;
    write_sums(report, sums, shown);
    if (sums->count == 0)
        return;
    int64_t median = percentiles_get(&rank->durations, 50);
    int64_t tail = percentiles_get(&rank->durations, 99);
    data_integer(&report->data, "median", CLAMP(median, sums->min, sums->slowest.dur));
    data_integer(&report->data, "p99", CLAMP(tail, sums->min, sums->slowest.dur));
}

static void write_rank(struct report *report, struct rank_steps *rank,
                       const struct shown_parts *shown)
{
    struct buffer *data = &report->data;
    struct sql *sql = &report->reader->sql;
    data_open(data, NULL, '{');
    data_integer(data, "process", rank->process_id);
    report_add_process_label(report, "label", rank->process_id);
    SQL_ROWS row = SQL_QUERY(sql, "SELECT host FROM main.processes WHERE process_id = ?",
                             sql_int(rank->process_id));
    if (sql_next(sql, row))
        data_text(data, "host", sql_column_text(row, 0), MOST_LABEL_SIZE);
    write_figures(report, rank, shown);
    data_close(data, '}');
}

void steps_write(struct steps *steps)
{
    struct report *report = steps->report;
    struct buffer *data = &report->data;
    struct shown_parts shown = choose_parts(steps);
    data_open(data, "steps", '{');
    write_figures(report, &steps->all, &shown);
    data_integer(data, "medianGap", percentiles_get(&steps->gaps, 50));
    data_integer(data, "rankCount", steps->steady_processes);
    data_integer(data, "jobCount", (int64_t)steps->launches.stepping_count);
    data_open(data, "jobs", '[');
    for (size_t index = 0; index < MIN(steps->launches.stepping_count, JOBS_SHOWN); index++)
        data_text(data, NULL, buffer_text(&steps->launches.items[index].description),
                  MOST_NAME_SIZE);
    data_close(data, ']');
    data_open(data, "partNames", '[');
    for (size_t index = 0; index < shown.count; index++)
        data_text(data, NULL,
                  string_table_get(&steps->part_names, (uint32_t)shown.items[index] - 1),
                  MOST_NAME_SIZE);
    data_close(data, ']');
    data_open(data, "columns", '[');
    for (size_t index = 0; index < steps->column_count; index++)
        write_column(report, &steps->columns[index], &shown);
    data_close(data, ']');
    data_open(data, "ranks", '[');
    for (size_t index = 0; index < steps->rank_count; index++)
        write_rank(report, &steps->ranks[index], &shown);
    data_close(data, ']');
    data_close(data, '}');
}
