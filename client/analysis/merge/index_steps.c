/* Which of a member's steps the index holds. */
#include "client/analysis/merge/member_copy.h"

#define INSERT_STEPS "INSERT OR IGNORE INTO steps VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
#define SELECT_STEPS                                                                               \
    "SELECT step.job, step.rank, step.pid, step, ts + " SHIFT ", dur, open, args,"                 \
    " process_id + " PROCESS " FROM main.processes AS process"                                     \
    " CROSS JOIN main.steps AS step USING (process_id)"

void index_add_steps(struct member_copy *copy, int64_t from, int64_t to)
{
    struct member_copy narrowed = *copy;
    narrowed.from = from;
    narrowed.to = to;
    member_copy_rows(&narrowed, INSERT_STEPS,
                     SELECT_STEPS " WHERE ts <= " TO
                                  " AND ts >= coalesce((SELECT max(ts) FROM " OWN_STEPS
                                  " AND ts <= " FROM "), " FROM ")");
}

void index_add_first_and_last_steps(struct member_copy *copy)
{
    member_copy_rows(copy, INSERT_STEPS,
                     SELECT_STEPS " WHERE " IS_IN_WINDOW " AND ts <= (SELECT max(ts) FROM"
                                  " (SELECT ts FROM " OWN_STEPS " ORDER BY ts LIMIT " FIRST_STEPS
                                  "))");
    member_copy_rows(copy, INSERT_STEPS,
                     SELECT_STEPS " WHERE " IS_IN_WINDOW " AND ts = (SELECT max(ts) FROM " OWN_STEPS
                                  ")");
}

void index_add_early_steps(struct member_copy *copy, const struct plan *plan, int64_t before)
{
    for (size_t index = 0; index < plan->count; index++) {
        if (plan->chunks[index].first_ts >= before)
            continue;
        CLEANUP(loaded_chunk_release)
        struct loaded_chunk *chunk = plan_load(copy->reader, plan, index, false);
        for (size_t at = 0; chunk && at < chunk->list.count; at++) {
            const struct event *event = &chunk->list.events[at];
            if (event->ts < before && event->ts + event->dur >= before)
                index_add_steps(copy, event->ts, event->ts);
        }
    }
}
