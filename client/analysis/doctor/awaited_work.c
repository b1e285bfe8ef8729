#include "client/analysis/doctor/awaited_work.h"

#include "common/redact.h"

/* How long before a wait its work may have been handed over. */
#define LONGEST_QUEUE (10 * SECOND)

enum {
    MOST_LEVELS = 3
};

struct place {
    int64_t id;
    int64_t parent_id;
    int64_t process_id;
    int64_t thread_id;
    struct time_range time;
    bool is_named_wait;
};

static bool names_a_wait(const char *name)
{
    static const char *const words[] = {"wait",    "sync",   "join",   "result", "barrier",
                                        "asnumpy", "::item", "future", "scalar"};
    for (size_t index = 0; index < COUNT_OF(words); index++) {
        const char *found = strcasestr(name, words[index]);
        if (found && !(found > name && strncasecmp(found - 1, "async", 5) == 0))
            return true;
    }
    return false;
}

static struct place place_of(struct view *view, int64_t span_id)
{
    struct sql *sql = &view->session.reader.sql;
    LOOK_AT(view, ALL_TIME);
    SQL_ROWS row = SQL_QUERY(
        sql,
        "SELECT parent_id, process_id, thread_id, ts, ts + dur + 1, name FROM spans WHERE id = ?",
        sql_int(span_id));
    if (!sql_next(sql, row))
        return (struct place){0};
    return (struct place){span_id,
                          integer_at(row, 0),
                          integer_at(row, 1),
                          integer_at(row, 2),
                          {integer_at(row, 3), integer_at(row, 4)},
                          names_a_wait(string_at(row, 5))};
}

/* Appends the ids of the spans whose flows end in this one. True if any began only meanwhile, so
 * that it was waited for. */
static bool find_sources(struct view *view, const struct place *span, struct buffer *ids)
{
    struct sql *sql = &view->session.reader.sql;
    LOOK_AT(view, ((struct time_range){span->time.from - 1, span->time.to}));
    SQL_ROWS row = SQL_QUERY(sql,
                             "SELECT group_concat(from_span_id), max(ts) FROM (SELECT from_span_id,"
                             " ts FROM flows WHERE to_span_id = ?1 AND from_span_id <> ?1"
                             " ORDER BY ts DESC LIMIT 1000)",
                             sql_int(span->id));
    if (!sql_next(sql, row))
        return false;
    buffer_append_string(ids, string_at(row, 0));
    return integer_at(row, 1) > span->time.from;
}

/* Work that fails may never send its flow back. So this appends the spans to which the waiting
 * thread had handed work, if they failed or were still running. */
static void find_handed_over(struct view *view, const struct place *wait, struct buffer *ids)
{
    struct sql *sql = &view->session.reader.sql;
    LOOK_AT(view, ((struct time_range){wait->time.from - LONGEST_QUEUE, wait->time.to}));
    SQL_ROWS row = SQL_QUERY(
        sql,
        "SELECT group_concat(id) FROM (SELECT to_span_id FROM flows WHERE process_id = ?1 AND"
        " from_thread_id = ?2 AND to_thread_id <> ?2 ORDER BY ts DESC LIMIT 1000) CROSS JOIN spans"
        " ON id = to_span_id WHERE error OR ts + dur >= ?3",
        sql_int(wait->process_id), sql_int(wait->thread_id), sql_int(wait->time.from));
    if (sql_next(sql, row))
        buffer_append_string(ids, string_at(row, 0));
}

/* Failed ones first, and then the latest. Returns the first one's id. */
static int64_t add_spans(struct finding *finding, struct view *view, struct buffer *ids,
                         const char *key, const char *lead_in)
{
    struct sql *sql = &view->session.reader.sql;
    LOOK_AT(view, ALL_TIME);
    SQL_ROWS rows = SQL_QUERY(
        sql,
        "SELECT name, id AS span_id, tid, ts, dur, (SELECT substr(profd_redact(message, ?2), 1, "
        "200)"
        " FROM main.errors"
        " WHERE errors.ts BETWEEN span.ts AND span.ts + span.dur AND span_id = span.id) AS error,"
        " nullif(substr(args, 1, 200), '{}') AS args FROM (SELECT DISTINCT value FROM"
        " json_each('[' || ?1 || ']')) CROSS JOIN spans AS span ON id = value"
        " ORDER BY span.error DESC, ts + dur DESC LIMIT 5",
        sql_text(buffer_text(ids)), sql_int(FORM_TEXT));
    if (!sql_next(sql, rows))
        return 0;
    int64_t first = integer_at(rows, 1);
    append_quoted(&finding->summary, lead_in, string_at(rows, 0));
    finding->window.from = MIN(finding->window.from, integer_at(rows, 3));
    sqlite3_reset(rows);
    finding_add_rows(finding, key, sql, rows);
    return first;
}

static bool add_gpu_work(struct finding *finding, struct view *view, const struct place *wait)
{
    struct sql *sql = &view->session.reader.sql;
    LOOK_AT(view, wait->time);
    SQL_ROWS rows = SQL_QUERY(sql,
                              "SELECT name, span_name AS launched_in, device, stream, ts, dur FROM"
                              " kernels WHERE process_id = ? ORDER BY ts + dur DESC LIMIT 5",
                              sql_int(wait->process_id));
    if (!sql_next(sql, rows))
        return false;
    append_quoted(&finding->summary, ", while the GPU ran ", string_at(rows, 0));
    sqlite3_reset(rows);
    finding_add_rows(finding, "gpu_work", sql, rows);
    return true;
}

static bool add_for_span(struct finding *finding, struct view *view, const struct place *span,
                         bool *is_wait)
{
    AUTO_BUFFER ids = {0};
    *is_wait = find_sources(view, span, &ids) || span->is_named_wait;
    if (!*is_wait)
        return add_spans(finding, view, &ids, "started_by", ", in work started by ") != 0;
    if (ids.size == 0)
        find_handed_over(view, span, &ids);
    struct place work =
        place_of(view, add_spans(finding, view, &ids, "waited_for", ", while it waited for "));
    if (work.id == 0)
        return add_gpu_work(finding, view, span);
    buffer_clear(&ids);
    find_sources(view, &work, &ids);
    add_spans(finding, view, &ids, "started_by", ", which was started by ");
    return true;
}

bool finding_add_awaited_work(struct finding *finding, struct view *view, int64_t span_id,
                              int64_t ts)
{
    for (int level = 0; level < MOST_LEVELS && span_id != 0; level++) {
        struct place span = place_of(view, span_id);
        span.time.to = MIN(span.time.to, ts + 1);
        /* A span around the whole run has flows of its own that are beside the point. */
        if (span.id == 0 || (level > 0 && !span.is_named_wait && ts - span.time.from > SECOND))
            return false;
        bool is_wait = false;
        if (add_for_span(finding, view, &span, &is_wait))
            return is_wait;
        span_id = span.parent_id;
    }
    return false;
}
