/* The first loss of a job that is NaN or infinite. */
#include "client/analysis/doctor/counter_scan.h"
#include "client/analysis/doctor/site_words.h"
#include "schema/session/steps.h"

#include <inttypes.h>
#include <math.h>

/* The counter of profd.torch that has the line of the backward pass, and the loss before. */
#define BACKWARD_LOSS_NAME "backward_loss"
#define BACKWARD_LOSS "'" BACKWARD_LOSS_NAME "'"

#define IS_BAD "(value ISNULL OR abs(value) > 1.7e308)"

/* Times are 0 until there is such a sample. */
struct course {
    int64_t first_bad;
    int64_t last_bad;
    int64_t last_good;
};

struct courses {
    struct sql *sql;
    struct hash_map by_counter;
};

static void take_sample(void *context, const struct counter_sample *sample)
{
    struct courses *courses = context;
    struct course *course =
        hash_map_put(&courses->by_counter, MAP_KEY(sample->process_id, sample->name_id));
    sql_check_memory(courses->sql, course);
    if (!course)
        return;
    if (isfinite(sample->value)) {
        course->last_good = MAX(course->last_good, sample->ts);
        return;
    }
    course->first_bad = course->first_bad ? MIN(course->first_bad, sample->ts) : sample->ts;
    course->last_bad = MAX(course->last_bad, sample->ts);
}

static bool find_bad_counters(struct doctor *doctor)
{
    struct courses courses = {doctor->sql, HASH_MAP_OF(struct course)};
    ROWS(names, doctor->sql, "SELECT name_id FROM doctor_loss_names");
    counters_visit_all(doctor, names, take_sample, &courses);
    if (courses.by_counter.count == 0)
        doctor->obstacle = "no loss was recorded";
    SQL_RUN(doctor->sql, "DELETE FROM doctor_bad_counters");
    bool has_found = false;
    MAP_FOR_EACH (const struct course, course, &courses.by_counter) {
        if (!course.value->first_bad)
            continue;
        has_found = true;
        SQL_RUN(doctor->sql, "INSERT INTO doctor_bad_counters VALUES (?, ?, ?, ?, nullif(?, 0))",
                sql_int((int64_t)course.key.first), sql_int((int64_t)course.key.second),
                sql_int(course.value->first_bad), sql_int(course.value->last_bad),
                sql_int(course.value->last_good));
    }
    hash_map_free(&courses.by_counter);
    return has_found;
}

/* ---- The finding ---- */

struct first_nan {
    struct sql *sql;
    int64_t process_id;
    int64_t ts;
    const char *name;
};

static bool is_infinite(const struct first_nan *first)
{
    return SQL_INT(
        first->sql, 0,
        "SELECT value NOTNULL FROM counters WHERE process_id = ? AND name = ? AND ts = ?",
        sql_int(first->process_id), sql_string(first->name), sql_int(first->ts));
}

static void add_step(struct finding *finding, const struct first_nan *first)
{
    struct stored_step step = step_latest(first->sql, first->process_id, first->ts);
    finding_add_number(finding, "step", step.is_found ? AS_INTEGER : AS_NULL, step.number);
    if (step.is_found)
        buffer_printf(&finding->summary, " %s step %" PRId64,
                      step_lasts_to(step, first->ts) ? "in" : "after", step.number);
}

static void add_backward_pass(struct finding *finding, const struct first_nan *first)
{
    ROWS(row, first->sql,
         "SELECT args ->> 'function' AS function, args ->> 'file' AS file, args ->> 'line' AS line"
         " FROM counters WHERE process_id = ? AND name = " BACKWARD_LOSS " AND ts >= ? AND " IS_BAD
         " ORDER BY ts",
         sql_int(first->process_id), sql_int(first->ts));
    if (!rows_next(row) || !row_has(row, "function"))
        return;
    struct stack_frame frame = {text_of(row_text(row, "function")), text_of(row_text(row, "file")),
                                row_int(row, "line")};
    finding_set_frame(finding, &frame);
    buffer_append_string(&finding->summary, ", in ");
    frame_describe_briefly(&finding->summary, &frame);
}

/* The latest first. The samples of the backward pass's loss are far apart, so they do not count. */
static void add_last_good_values(struct finding *finding, const struct first_nan *first)
{
    ROWS(rows, first->sql,
         "SELECT name AS counter, step, value FROM ("
         " SELECT ts, name, step, value FROM counters WHERE process_id = ?1 AND ts < ?2 AND"
         "  name IN (SELECT name FROM doctor_loss_names) AND name <> " BACKWARD_LOSS
         "  AND NOT " IS_BAD " UNION ALL"
         " SELECT ts, name, NULL, args ->> 'previous' FROM counters WHERE process_id = ?1 AND"
         "  ts = ?2 AND name = " BACKWARD_LOSS " AND args ->> 'previous' NOTNULL)"
         " ORDER BY name = ?3 DESC, ts DESC LIMIT 6",
         sql_int(first->process_id), sql_int(first->ts), sql_string(first->name));
    if (rows_peek(rows) && strcmp(row_text(rows, "counter"), first->name) == 0)
        buffer_printf(&finding->summary, "; its last good value was %.4g",
                      sqlite3_column_double(rows->statement, row_column(rows, "value")));
    finding_add_list(finding, "last_good", rows);
}

static void add_finding(struct doctor *doctor, const struct rows *row)
{
    struct first_nan first = {doctor->sql, row_int(row, "process_id"), row_int(row, "ts"),
                              row_text(row, "name")};
    struct finding *finding = findings_add(doctor->findings, "nan_loss");
    finding->cause = CAUSE_NAN_LOSS;
    finding->is_grave = true;
    finding->window = window_leading_to(first.ts);

    struct buffer *text = &finding->summary;
    const char *value = is_infinite(&first) ? "infinite" : "NaN";
    buffer_append_string(text, row_int(row, "is_norm") ? "the gradients' norm" : "the loss");
    if (strcmp(first.name, BACKWARD_LOSS_NAME) != 0)
        append_quoted(text, " ", first.name);
    buffer_append_string(text, " of ");
    finding_name_process(finding, doctor, first.process_id, 1);
    buffer_printf(text, " became %s", value);
    finding_add_text(finding, "counter", first.name);
    finding_add_text(finding, "value", value);
    finding_add_number(finding, "ts", AS_TIME, first.ts);
    finding_add_number(finding, "affected_processes", AS_COUNT, row_int(row, "processes"));
    add_step(finding, &first);
    add_backward_pass(finding, &first);
    add_last_good_values(finding, &first);

    bool has_recovered = row_int(row, "has_recovered");
    finding_add_number(finding, "recovered", AS_INTEGER, has_recovered);
    if (has_recovered)
        buffer_append_string(text, "; it was finite again later");
    buffer_append_string(
        &finding->advice,
        has_recovered ? "look at that batch for NaN inputs, or for labels that are all ignored"
                      : "go back to a checkpoint from before it; if the loss was rising, lower the "
                        "learning rate or clip the gradients, and else look at that batch with "
                        "torch.autograd.set_detect_anomaly(True)");
}

void check_nan_loss(struct doctor *doctor)
{
    if (!find_bad_counters(doctor))
        return;
    ROWS(rows, doctor->sql, "SELECT * FROM doctor_first_nans LIMIT " MOST_FINDINGS);
    while (rows_next(rows))
        add_finding(doctor, rows);
}
