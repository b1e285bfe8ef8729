#include "schema/session/gaps.h"

#include "schema/rows/row_conditions.h"
#include "schema/session/members.h"

#include <stdio.h>

struct gap_list {
    struct gap *items;
    size_t count;
    size_t capacity;
};

/* Its loss covers all of a process's history, and its stretches say what of that is missing. */
static void add_thinned(struct reader *reader, struct gap_list *gaps, struct gap all)
{
    SQL_FOR_EACH (
        rows, &reader->sql,
        "SELECT max(ts, ?5), min(ts + dur, ?4), events FROM main.stretches WHERE " STRETCH_OVERLAPS(
            "?1", "?2", "?3") " AND events",
        sql_int(all.process_id), sql_int(all.from), sql_int(all.to), sql_int(all.whole.to),
        sql_int(all.whole.from)) {
        struct gap gap = all;
        gap.whole =
            (struct time_range){sqlite3_column_int64(rows, 0), sqlite3_column_int64(rows, 1)};
        gap.from = MAX(gap.whole.from, all.from);
        gap.to = MIN(gap.whole.to, all.to);
        gap.events = sqlite3_column_int64(rows, 2);
        gap.is_cut = gap.from > gap.whole.from || gap.to < gap.whole.to;
        sql_check_memory(&reader->sql, ARRAY_PUSH(gaps->items, gaps->capacity, gaps->count, gap));
    }
}

static int compare_gaps(const void *first, const void *second)
{
    const struct gap *a = first;
    const struct gap *b = second;
    if (a->from != b->from)
        return COMPARE(a->from, b->from);
    return a->to != b->to ? COMPARE(b->to, a->to) : COMPARE(a->process_id, b->process_id);
}

struct gap *gaps_find(struct reader *reader, const struct selection *selection, size_t *count)
{
    SQL_ROWS rows = SQL_QUERY(
        &reader->sql,
        "SELECT max(ts, ?1), min(ts + dur, ?2), process_id, coalesce(events, -1), reason,"
        " ts < ?1 OR ts + dur > ?2, 0, ts, ts + dur FROM main.losses WHERE ts < ?2 AND (ts >= ?1 "
        "OR " LOSS_END
        " > ?1) UNION ALL SELECT max(last_ts, ?1), ?2, process_id, -1, 'not_delivered', 0, 1, 0, 0"
        " FROM main.processes WHERE last_ts < ?2 AND process_id IN"
        " (SELECT process_id FROM main.sources WHERE NOT ended)"
        " UNION ALL SELECT max(until_ts, ?1), ?2, process_id, -1, gap, 0, 1, 0, 0 FROM "
        "main.gpu_status"
        " WHERE gap IS NOT NULL AND until_ts < ?2 ORDER BY 1, 2 DESC",
        sql_int(selection->from), sql_int(selection->to));
    struct gap_list gaps = {0};
    bool has_thinned = false;
    while (selection->from < selection->to && sql_next(&reader->sql, rows)) {
        struct gap gap = {sqlite3_column_int64(rows, 0),
                          sqlite3_column_int64(rows, 1),
                          sqlite3_column_int64(rows, 2),
                          sqlite3_column_int64(rows, 3),
                          "",
                          sqlite3_column_int(rows, 6),
                          sqlite3_column_int(rows, 5),
                          {sqlite3_column_int64(rows, 7), sqlite3_column_int64(rows, 8)}};
        if (!selection_concerns(selection, gap.process_id))
            continue;
        gap.to = MAX(gap.to, gap.from);
        snprintf(gap.reason, sizeof gap.reason, "%s", sql_column_text(rows, 4).data);
        bool is_thinned =
            gap_is_thinned(&gap) && gap.process_id != 0 && reader_has_stretches(reader);
        has_thinned |= is_thinned;
        if (is_thinned)
            add_thinned(reader, &gaps, gap);
        else
            sql_check_memory(&reader->sql, ARRAY_PUSH(gaps.items, gaps.capacity, gaps.count, gap));
    }
    if (has_thinned)
        ARRAY_SORT(gaps.items, gaps.count, compare_gaps);
    *count = gaps.count;
    return gaps.items;
}

static void put_in_front(struct reader *reader, const struct selection *selection,
                         struct gap **gaps, size_t *count, struct gap gap)
{
    struct gap *more = realloc(*gaps, (*count + 1) * sizeof **gaps);
    if (!sql_check_memory(&reader->sql, more))
        return;
    memmove(more + 1, more, (*count)++ * sizeof *more);
    gap.from = CLAMP(gap.from, selection->from, selection->to);
    gap.to = CLAMP(gap.to, gap.from, selection->to);
    gap.is_pending = true;
    *more = gap;
    *gaps = more;
}

void gaps_add_unread(struct reader *reader, const struct selection *selection, struct gap **gaps,
                     size_t *count)
{
    const struct members *members = reader->members;
    if (members && members->skipped.events > 0)
        put_in_front(reader, selection, gaps, count,
                     (struct gap){members->skipped.from, members->skipped.to, 0,
                                  members->skipped.events, "unreadable"});
    struct retained now = reader_retained_now(reader);
    /* Steps and errors are read as they are needed, and go with the outline. */
    bool has_lost_rows = reader_has_lost_rows(reader, selection);
    if (reader->expired_while_read != 0 || has_lost_rows)
        put_in_front(
            reader, selection, gaps, count,
            (struct gap){selection->from, members ? members->expired_until : now.whole_detail_ts, 0,
                         has_lost_rows ? -1 : reader->expired_while_read, "expired_while_read"});
}
