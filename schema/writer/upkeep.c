/* Choosing the next step of upkeep, and running it. */
#include "schema/writer/upkeep.h"

#include "schema/session/lease.h"

#define MERGE_PERIOD (10 * SECOND)
#define RETRY_PERIOD SECOND
#define MOST_UNUSED_BYTES ((int64_t)(16 * MIB))

/* Neither is worth holding up a batch or a `stop` for longer. */
#define ROOM_PATIENCE SECOND
#define FINISHING_PATIENCE (500 * MILLISECOND)

void upkeep_load_reach(struct writer *writer)
{
    struct stretches *reach = &writer->reach;
    reach->whole_detail_ts = SQL_META(&writer->sql, "detail_ts", writer->start_ts);
    reach->whole_outline_ts = SQL_META(&writer->sql, "outline_ts", writer->start_ts);
    reach->detail_ts = SQL_META(&writer->sql, "first_detail_ts", reach->whole_detail_ts);
    reach->outline_ts = SQL_META(&writer->sql, "first_outline_ts", reach->whole_outline_ts);
    reach->has_dropped_rows = reach->outline_ts > writer->start_ts;
}

void upkeep_store_reach(struct writer *writer, int64_t detail_ts, int64_t outline_ts)
{
    struct sql *sql = &writer->sql;
    struct stretches *reach = &writer->reach;
    reach->whole_detail_ts = MAX(reach->whole_detail_ts, detail_ts);
    reach->whole_outline_ts = MAX(reach->whole_outline_ts, outline_ts);
    SQL_SET_META(sql, "detail_ts", sql_int(reach->whole_detail_ts));
    SQL_SET_META(sql, "outline_ts", sql_int(reach->whole_outline_ts));
    SQL_SET_META(sql, "first_detail_ts", sql_int(reach->detail_ts));
    SQL_SET_META(sql, "first_outline_ts", sql_int(reach->outline_ts));
    SQL_SET_META(sql, "expiries", sql_int(SQL_META(sql, "expiries", 0) + 1));
}

static bool expire_by_size(struct writer *writer, int64_t used)
{
    for (struct consumer *payer;
         !writer->sql.error && (payer = shares_choose_payer(writer, used));) {
        if (share_pay(writer, payer->id))
            return true;
        payer->amount = 0;
    }
    if (expiry_outline_bytes(writer) > writer->space.outline_share)
        return expiry_drop_outline_part(writer, INT64_MAX);
    /* Steps and errors can fill a file that has hardly any chunks, so time moves on gradually. */
    int64_t from = writer->reach.detail_ts;
    int64_t to = MIN(from + MAX((writer->last_ts - from) / 32, MILLISECOND), writer->last_ts + 1);
    return expiry_thin_detail(writer, to) || expiry_drop_outline_part(writer, INT64_MAX);
}

static bool is_being_read(const struct writer *writer)
{
    CLEANUP(lease_release) struct lease lease = {0};
    return lease_try_for_merging(&lease, writer->path) < 0;
}

/* A reader of the whole session would otherwise always lose its start. */
static bool expire_by_time(struct writer *writer)
{
    const struct retention *retention = &writer->retention;
    int64_t oldest_detail = writer->last_ts - retention->keep;
    int64_t oldest_outline = writer->last_ts - retention->outline;
    writer->reach.is_catching_up |=
        oldest_detail - writer->reach.detail_ts >= MIN(retention->keep / 16, 10 * SECOND) ||
        writer->is_stopping;
    writer->reach.is_catching_up &= retention->keep > 0;
    if (!writer->reach.is_catching_up && expiry_first_part_end(writer) > oldest_outline)
        return false;
    int64_t grace = retention->keep > 0 ? MIN(retention->keep, MINUTE) : MINUTE;
    grace = is_being_read(writer) ? grace : 0;
    if (expiry_drop_outline_part(writer, oldest_outline - grace))
        return true;
    writer->reach.is_catching_up =
        writer->reach.is_catching_up && expiry_thin_detail(writer, oldest_detail - grace);
    return writer->reach.is_catching_up;
}

static bool relieve_crowding(struct writer *writer, int64_t used)
{
    struct stretches *reach = &writer->reach;
    if (reach->is_crowded) {
        const struct consumer *payer = shares_choose_payer(writer, used);
        reach->crowded_share = payer ? payer->id : HOST_SHARE;
        int64_t from = share_read(writer, reach->crowded_share).detail_ts;
        reach->crowded_until = from + (writer->last_ts - from) / 8;
        reach->is_crowded = false;
    }
    bool has_thinned =
        reach->crowded_until != 0 &&
        (reach->crowded_share == HOST_SHARE
             ? expiry_thin_detail(writer, reach->crowded_until)
             : share_thin_detail(writer, reach->crowded_share, reach->crowded_until));
    if (!has_thinned)
        reach->crowded_until = 0;
    return has_thinned;
}

static bool expire(struct writer *writer, int64_t used, int64_t wanted_room)
{
    bool has_expired = writer->reach.detail_ts > writer->start_ts;
    return expiry_clear_dropped(writer) || (has_expired && uses_sweep(writer, NULL)) ||
           share_tidy(writer) || relieve_crowding(writer, used) ||
           (used > writer->space.file_limit - wanted_room && expire_by_size(writer, used)) ||
           expire_by_time(writer);
}

/* A file that is still being written keeps some unused pages, as it is about to need them. */
static int64_t bytes_to_give_back(const struct writer *writer, struct file_use use)
{
    const struct space *space = &writer->space;
    int64_t unused = use.size - use.used;
    if (writer->is_stopping)
        return unused;
    if (use.size > space->file_limit)
        return MIN(use.size - space->file_limit, unused - space->reserve / 2);
    return unused - MAX(use.size / 4, MOST_UNUSED_BYTES);
}

static bool merge(struct writer *writer, struct lease *lease)
{
    if (monotonic_now() >= writer->merging.next_start) {
        writer->merging.next_start = monotonic_now() + MERGE_PERIOD;
        writer->merging.is_under_way = true;
    }
    if (!writer->merging.is_under_way || lease_try_for_merging(lease, writer->path) < 0)
        return false;
    return merge_next_tracks(writer);
}

static bool do_next(struct writer *writer, int64_t wanted_room, struct lease *lease)
{
    struct file_use use = space_measure(writer);
    int64_t surplus = bytes_to_give_back(writer, use);
    /* When the budget has shrunk, the disk wants its room back as soon as there is any. */
    bool is_urgent = use.size > writer->space.file_limit && surplus > 0;
    if (!is_urgent && ((writer->retention.is_rolling && expire(writer, use.used, wanted_room)) ||
                       merge(writer, lease)))
        return true;
    if (surplus > 0)
        space_shrink(writer, surplus);
    return surplus > 0;
}

/* A step that is too large for the log is tried again at half the size. */
static bool recover(struct writer *writer, struct stretches before)
{
    bool may_retry = writer->sql.error == -EDQUOT && writer->space.step_bytes >= 32 * KIB;
    writer->space.step_bytes /= may_retry ? 2 : 1;
    writer_undo(writer);
    uses_forget(writer);
    names_forget(writer);
    writer->payers.listed_ts = 0;
    writer->reach = before;
    LIST_FOR_EACH (struct process_state, process, &writer->processes)
        memory_doubt_checkpoint(&process->memory);
    writer->sql.error = 0;
    space_empty_log(writer);
    writer->upkeep_resumes = may_retry ? 0 : monotonic_now() + RETRY_PERIOD;
    return may_retry;
}

static bool run_step(struct writer *writer, int64_t wanted_room)
{
    CLEANUP(lease_release) struct lease lease = {0};
    struct stretches before = writer->reach;
    space_begin(writer);
    bool has_worked = do_next(writer, wanted_room, &lease);
    space_commit(writer, TRANSACTION_USUAL);
    if (writer->sql.error)
        return recover(writer, before);
    lease_release(&lease);
    space_tend_log(writer);
    if (writer->space.is_log_held)
        rewrite_if_needed(writer, 0);
    return has_worked;
}

static bool run_steps(struct writer *writer, int64_t wanted_room, int64_t patience)
{
    if (writer->is_in_transaction || writer->sql.error)
        return false;
    if (writer->space.is_log_held)
        space_empty_log(writer);
    if (monotonic_now() < writer->upkeep_resumes && writer->space.is_log_held)
        return false;
    int64_t deadline = monotonic_now() + patience;
    while (run_step(writer, wanted_room)) {
        if (monotonic_now() >= deadline)
            return true;
    }
    return false;
}

bool writer_upkeep(struct writer *writer, int64_t patience)
{
    if (writer->rewrite.status.cause == REWRITE_LOG_HELD && !writer->is_in_transaction)
        space_empty_log(writer);
    bool is_rewriting = rewrite_if_needed(writer, patience);
    bool is_due = writer->retention.is_rolling || writer->merging.is_under_way ||
                  monotonic_now() >= writer->merging.next_start;
    if (writer->is_finished || !is_due || monotonic_now() < writer->upkeep_resumes)
        return is_rewriting;
    return run_steps(writer, writer->space.reserve, patience) || is_rewriting;
}

void writer_make_room(struct writer *writer, const Profd__Batch *batch)
{
    const struct space *space = &writer->space;
    int64_t wanted = MIN(space_expected_for(batch), space->log_limit) + space->reserve / 2;
    if (wanted > space->room)
        run_steps(writer, wanted, ROOM_PATIENCE);
    if (!writer->is_in_transaction && !writer_has_room(writer, batch))
        space_empty_log(writer);
    if (space->is_log_held)
        rewrite_if_needed(writer, 0);
}

void upkeep_finish(struct writer *writer)
{
    writer->is_stopping = true;
    writer->merging.next_start = 0;
    writer->merging.next_track = (struct chunk_track){0};
    run_steps(writer, 0, FINISHING_PATIENCE);
}
