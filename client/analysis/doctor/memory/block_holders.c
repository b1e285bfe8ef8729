#include "client/analysis/doctor/memory/block_holders.h"

#include "schema/session/scan.h"

enum {
    MOST_SPANS = 20000
};

struct held {
    int64_t blocks;
    int64_t bytes;
};

/* A free names the span that allocated, so no table of blocks is needed. */
static void take_allocation(struct holders *holders, struct sql *sql, const struct event *event)
{
    bool is_alloc = event->flags == ALLOCATION_ALLOC;
    struct map_key key = MAP_KEY(is_alloc ? event->span_id : event->other_span_id, 0);
    holders->untracked_frees += event->flags == ALLOCATION_UNTRACKED_FREE;
    if (!is_alloc && event->flags != ALLOCATION_FREE)
        return;
    holders->net_blocks += is_alloc ? 1 : -1;
    struct held *held = hash_map_get(&holders->spans, key);
    if (!held && is_alloc && holders->spans.count < MOST_SPANS) {
        held = hash_map_put(&holders->spans, key);
        sql_check_memory(sql, held);
    }
    holders->is_partial |= is_alloc && !held;
    if (!held)
        return;
    held->blocks += is_alloc ? 1 : -1;
    held->bytes = saturating_add(held->bytes, is_alloc ? event->value : -event->value);
    if (held->blocks == 0)
        hash_map_remove(&holders->spans, key);
}

void holders_find(struct holders *holders, struct doctor *doctor, int64_t process_id,
                  const char *pool, struct time_range range)
{
    struct reader *reader = doctor->reader;
    *holders = (struct holders){HASH_MAP_OF(struct held)};
    /* The free of a block from a whole step may have been thinned. */
    range.from = MAX(range.from, reader_spans_from(reader, doctor->selection, process_id));
    CLEANUP(plan_free) struct plan plan = {0};
    plan_make(reader, doctor->selection, EVENT_ALLOCATION,
              &(struct plan_filter){range.from, range.to, process_id}, &plan);
    CLEANUP(scan_end) struct scan scan = {reader, &plan};
    for (const struct event *event; (event = scan_next(&scan));) {
        if (event->ts >= range.from && event->ts < range.to &&
            text_equal(reader_name(reader, event->name_id)->text, text_of(pool)))
            take_allocation(holders, &reader->sql, event);
    }
}

void finding_add_holders(struct finding *finding, struct doctor *doctor,
                         const struct holders *holders)
{
    struct sql *sql = doctor->sql;
    SQL_RUN(sql, "DELETE FROM doctor_held_blocks");
    MAP_FOR_EACH (const struct held, held, &holders->spans)
        SQL_RUN(sql, "INSERT INTO doctor_held_blocks VALUES (?, ?, ?)",
                sql_int((int64_t)held.key.first), sql_int(held.value->blocks),
                sql_int(held.value->bytes));
    ROWS(rows, sql, "SELECT * FROM doctor_block_holders");
    if (rows_peek(rows))
        append_quoted(&finding->summary, "; most of what stays was allocated in ",
                      row_text(rows, "span"));
    finding_add_list(finding, holders->is_partial ? "first_staying" : "staying", rows);
}
