/* How much of its past a rolling session retains, for all and for each process. */
#include "schema/session/reader.h"

#include "schema/rows/loss_reasons.h"
#include "schema/rows/span_stats.h"
#include "schema/session/members.h"

struct retained reader_retained_now(struct reader *reader)
{
    struct sql *sql = &reader->sql;
    SQL_ROWS one_moment = SQL_QUERY(sql, "SELECT value FROM main.meta WHERE key = 'detail_ts'");
    int64_t whole_detail_ts = sql_next(sql, one_moment) ? sqlite3_column_int64(one_moment, 0) : 0;
    int64_t whole_outline_ts = SQL_META(sql, "outline_ts", 0);
    int64_t detail_ts = SQL_META(sql, "first_detail_ts", whole_detail_ts);
    return (struct retained){SQL_META(sql, "first_outline_ts", whole_outline_ts),
                             detail_ts,
                             whole_detail_ts,
                             SQL_META(sql, "expiries", whole_detail_ts),
                             SQL_META(sql, "first_history_ts", detail_ts),
                             SQL_META(sql, "history_ts", whole_detail_ts),
                             SQL_META(sql, "coarse_ts", 0)};
}

static void read_retained_by_process(struct reader *reader, struct hash_map *by_process)
{
    hash_map_free(by_process);
    *by_process = HASH_MAP_OF(struct retained);
    SQL_FOR_EACH (rows, &reader->sql,
                  "SELECT process_id, reason, ts + dur, events FROM"
                  " main.losses WHERE " LOSS_IS_EXPIRY
                  " AND (process_id IS NOT NULL OR reason = 'evicted')") {
        struct retained *own = hash_map_put(by_process, MAP_KEY(sqlite3_column_int64(rows, 0), 0));
        if (!sql_check_memory(&reader->sql, own))
            return;
        const struct loss_reason *reason = loss_reason_named(sql_column_text(rows, 1).data);
        int64_t *end = reason == &loss_reasons[LOSS_THINNED]        ? &own->detail_ts
                       : reason == &loss_reasons[LOSS_OUTLINE_ONLY] ? &own->history_ts
                                                                    : &own->outline_ts;
        *end = MAX(*end, sqlite3_column_int64(rows, 2));
        own->detail_ts = MAX(own->detail_ts, own->history_ts);
        own->expiries = saturating_add(own->expiries, sqlite3_column_int64(rows, 3));
    }
}

void reader_note_retained(struct reader *reader)
{
    reader->retained = reader_retained_now(reader);
    read_retained_by_process(reader, &reader->retained_by_process);
    reader->last_kept.version = 0;
    reader->last_window.is_known = false;
}

static struct retained retained_of(const struct reader *reader, int64_t process_id)
{
    const struct retained *own = hash_map_get(&reader->retained_by_process, MAP_KEY(process_id, 0));
    return own ? *own : (struct retained){0};
}

bool reader_has_lost_rows(struct reader *reader, const struct selection *selection)
{
    struct retained now = reader_retained_now(reader);
    if (now.outline_ts > MAX(reader->retained.outline_ts, selection->from))
        return true;
    if (now.expiries == reader->retained.expiries)
        return false;
    CLEANUP(hash_map_free) struct hash_map by_process = {0};
    read_retained_by_process(reader, &by_process);
    MAP_FOR_EACH (const struct retained, entry, &by_process) {
        const struct retained *own = entry.value;
        int64_t process_id = (int64_t)entry.key.first;
        struct retained before = retained_of(reader, process_id);
        bool has_moved =
            process_id ? own->outline_ts > before.outline_ts : own->expiries != before.expiries;
        if (has_moved && own->outline_ts > selection->from &&
            selection_concerns(selection, process_id))
            return true;
    }
    return false;
}

int64_t reader_detail_ts(const struct reader *reader, int64_t process_id)
{
    const struct member *member =
        reader->members ? members_find(reader->members, process_id) : NULL;
    int64_t shared = member && member->retained.detail_ts
                         ? member->retained.detail_ts + member->shift
                         : reader->retained.detail_ts;
    return MAX(shared, retained_of(reader, process_id).detail_ts);
}

int64_t reader_history_ts(const struct reader *reader, int64_t process_id)
{
    const struct member *member =
        reader->members ? members_find(reader->members, process_id) : NULL;
    int64_t shared = member && member->retained.history_ts
                         ? member->retained.history_ts + member->shift
                         : reader->retained.history_ts;
    return MAX(shared, retained_of(reader, process_id).history_ts);
}

/* `detail_ts` is on the session's own clock, which is `shift` behind the reader's. */
static struct minutes outline_minutes(const struct selection *selection, int64_t detail_ts,
                                      int64_t coarse_ts, int64_t shift)
{
    int64_t from = MAX(saturating_add(selection->from, -shift), 0);
    int64_t to = MIN(saturating_add(selection->to, -shift), detail_ts);
    if (from >= to || selection->least_dur > 0)
        return (struct minutes){0};
    int64_t first = from < coarse_ts ? COARSE_STATS_BUCKET : STATS_BUCKET;
    int64_t last = to <= coarse_ts ? COARSE_STATS_BUCKET : STATS_BUCKET;
    return (struct minutes){from - from % first + shift, to - 1 - (to - 1) % last + last + shift};
}

static struct minutes minutes_of(struct reader *reader, const struct selection *selection,
                                 struct retained retained, int64_t shift, int64_t process_id)
{
    /* Within a longer window, a coarse row could be taken for that of a minute. */
    bool is_fine = selection->from >= retained.coarse_ts + shift || retained.coarse_ts == 0 ||
                   selection->to <= saturating_add(selection->from, STATS_BUCKET - 1);
    if (is_fine && reader_window_is_whole(reader, selection))
        return (struct minutes){0};
    int64_t own = retained_of(reader, process_id).detail_ts;
    int64_t detail_ts = MAX(retained.detail_ts, own ? own - shift : 0);
    return outline_minutes(selection, process_id ? detail_ts : retained.whole_detail_ts,
                           retained.coarse_ts, shift);
}

struct minutes reader_outline_minutes(struct reader *reader, const struct selection *selection,
                                      int64_t process_id)
{
    const struct members *members = reader->members;
    if (!members)
        return minutes_of(reader, selection, reader->retained, 0, process_id);
    const struct member *member = process_id ? members_find(members, process_id) : members->items;
    const struct member *end = process_id ? member + 1 : member + members->count;
    struct minutes all = {0};
    for (; member < end; member++) {
        struct minutes own =
            minutes_of(reader, selection, member->retained, member->shift, process_id);
        if (own.from < own.to)
            all = all.from < all.to ? (struct minutes){MIN(all.from, own.from), MAX(all.to, own.to)}
                                    : own;
    }
    return all;
}
