/* Asynchronous work fails far from where the failure shows. This follows flows back to it. */
#include "client/analysis/doctor/rule.h"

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

static struct place place_of(struct sql *sql, int64_t span_id)
{
    ROWS(
        row, sql,
        "SELECT parent_id, process_id, thread_id, ts, dur, name FROM doctor_all_spans WHERE id = ?",
        sql_int(span_id));
    if (!rows_next(row))
        return (struct place){0};
    int64_t ts = row_int(row, "ts");
    return (struct place){span_id,
                          row_int(row, "parent_id"),
                          row_int(row, "process_id"),
                          row_int(row, "thread_id"),
                          {ts, ts + row_int(row, "dur") + 1},
                          names_a_wait(row_text(row, "name"))};
}

static void append_ids(struct buffer *ids, struct rows *rows, const char *column)
{
    while (rows_next(rows))
        buffer_printf(ids, "%s%s", ids->size > 0 ? "," : "", row_text(rows, column));
}

/* Appends the ids of the spans whose flows end in this one. True if any began only meanwhile, so
 * that it was waited for. */
static bool find_sources(struct sql *sql, const struct place *span, struct buffer *ids)
{
    ROWS(flows, sql,
         "SELECT from_span_id, ts FROM flows(?2, ?3) WHERE to_span_id = ?1"
         " AND from_span_id <> ?1 ORDER BY ts DESC LIMIT 1000",
         sql_int(span->id), sql_int(span->time.from - 1), sql_int(span->time.to));
    bool was_awaited = rows_peek(flows) && row_int(flows, "ts") > span->time.from;
    append_ids(ids, flows, "from_span_id");
    return was_awaited;
}

/* Work that fails may never send its flow back. So this appends the spans to which the waiting
 * thread had handed work, if they failed or were still running. */
static void find_handed_over(struct sql *sql, const struct place *wait, struct buffer *ids)
{
    ROWS(spans, sql,
         "SELECT id FROM (SELECT to_span_id FROM flows(?4, ?5) WHERE process_id = ?1"
         " AND from_thread_id = ?2 AND to_thread_id <> ?2 ORDER BY ts DESC LIMIT 1000)"
         " CROSS JOIN spans(?4, ?5) ON id = to_span_id WHERE error OR ts + dur >= ?3",
         sql_int(wait->process_id), sql_int(wait->thread_id), sql_int(wait->time.from),
         sql_int(wait->time.from - LONGEST_QUEUE), sql_int(wait->time.to));
    append_ids(ids, spans, "id");
}

/* Failed ones first, and then the latest. Returns the first one's id. */
static int64_t add_spans(struct finding *finding, struct sql *sql, struct buffer *ids,
                         const char *key, const char *lead_in)
{
    ROWS(rows, sql,
         "SELECT name, id AS span_id, tid, ts, dur, substr(profd_redact(message, ?2), 1, 200) AS "
         "error,"
         " nullif(substr(args, 1, 200), '{}') AS args FROM doctor_span_errors AS span"
         " WHERE id IN (SELECT value FROM json_each('[' || ?1 || ']'))"
         " ORDER BY span.error DESC, ts + dur DESC LIMIT 5",
         sql_text(buffer_text(ids)), sql_int(FORM_TEXT));
    if (!rows_peek(rows))
        return 0;
    int64_t first = row_int(rows, "span_id");
    append_quoted(&finding->summary, lead_in, row_text(rows, "name"));
    finding->window.from = MIN(finding->window.from, row_int(rows, "ts"));
    finding_add_list(finding, key, rows);
    return first;
}

static bool add_gpu_work(struct finding *finding, struct sql *sql, const struct place *wait)
{
    ROWS(rows, sql,
         "SELECT name, span_name AS launched_in, device, stream, ts, dur"
         " FROM kernels(?, ?) WHERE process_id = ? ORDER BY ts + dur DESC LIMIT 5",
         sql_int(wait->time.from), sql_int(wait->time.to), sql_int(wait->process_id));
    if (!rows_peek(rows))
        return false;
    append_quoted(&finding->summary, ", while the GPU ran ", row_text(rows, "name"));
    finding_add_list(finding, "gpu_work", rows);
    return true;
}

static bool add_for_span(struct finding *finding, struct sql *sql, const struct place *span,
                         bool *is_wait)
{
    AUTO_BUFFER ids = {0};
    *is_wait = find_sources(sql, span, &ids) || span->is_named_wait;
    if (!*is_wait)
        return add_spans(finding, sql, &ids, "started_by", ", in work started by ") != 0;
    if (ids.size == 0)
        find_handed_over(sql, span, &ids);
    struct place work =
        place_of(sql, add_spans(finding, sql, &ids, "waited_for", ", while it waited for "));
    if (work.id == 0)
        return add_gpu_work(finding, sql, span);
    buffer_clear(&ids);
    find_sources(sql, &work, &ids);
    add_spans(finding, sql, &ids, "started_by", ", which was started by ");
    return true;
}

bool finding_add_awaited_work(struct finding *finding, struct sql *sql, int64_t span_id, int64_t ts)
{
    for (int level = 0; level < MOST_LEVELS && span_id != 0; level++) {
        struct place span = place_of(sql, span_id);
        span.time.to = MIN(span.time.to, ts + 1);
        /* A span around the whole run has flows of its own that are beside the point. */
        if (span.id == 0 || (level > 0 && !span.is_named_wait && ts - span.time.from > SECOND))
            return false;
        bool is_wait = false;
        if (add_for_span(finding, sql, &span, &is_wait))
            return is_wait;
        span_id = span.parent_id;
    }
    return false;
}
