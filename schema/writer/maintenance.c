/* Choosing the next step of maintenance, and running it. */
#include "schema/writer/state.h"

#include "schema/session/lease.h"

#define COMPACTION_PERIOD (10 * SECOND)
#define RETRY_PERIOD SECOND
#define MOST_UNUSED_BYTES ((int64_t)(16 * MIB))

/* Neither is worth holding up a batch or a `stop` for longer. */
#define ROOM_PATIENCE SECOND
#define FINISHING_PATIENCE (500 * MILLISECOND)

static bool shorten_history(struct writer *writer)
{
    int64_t from = writer->expiry.history_ts;
    int64_t length = writer->expiry.detail_ts - from;
    return length > 0 &&
           expiry_drop_history(writer, from + MIN(MAX(length / 128, MILLISECOND), length));
}

static bool expire_by_size(struct writer *writer, int64_t used)
{
    for (struct consumer *payer;
         !writer->sql.error && (payer = shares_choose_payer(writer, used));) {
        if (share_pay(writer, payer->id))
            return true;
        payer->amount = 0;
    }
    if (expiry_outline_bytes(writer) > expiry_outline_part(writer, writer->space.outline_share))
        return expiry_drop_outline_part(writer, INT64_MAX);
    if (history_thin_further(writer, NULL, used) ||
        (history_crowds_detail(writer, NULL, used) && shorten_history(writer)))
        return true;
    /* Steps and errors can fill a file that has hardly any chunks, so time moves on gradually. */
    int64_t from = writer->expiry.detail_ts;
    int64_t to =
        MIN(from + MAX((writer->time.last_ts - from) / 32, MILLISECOND), writer->time.last_ts + 1);
    return expiry_drop_detail(writer, to) || history_thin_latest(writer, NULL) ||
           shorten_history(writer) || expiry_drop_history(writer, to) ||
           expiry_drop_outline_part(writer, INT64_MAX);
}

/* For how long expiry by time is put off. */
static int64_t grace_for_readers(const struct writer *writer)
{
    CLEANUP(lease_release) struct lease lease = {0};
    if (lease_try_for_compaction(&lease, writer->path) >= 0)
        return 0;
    return writer->retention.keep > 0 ? MIN(writer->retention.keep, MINUTE) : MINUTE;
}

static bool expire_history_by_time(struct writer *writer)
{
    const struct expiry *expiry = &writer->expiry;
    int64_t length = history_length(writer);
    int64_t oldest = length > 0 ? writer->time.last_ts - length : expiry->detail_ts;
    if (expiry->history_ts == expiry->detail_ts ||
        oldest - expiry->history_ts < MIN(length / 64, MINUTE))
        return false;
    oldest -= grace_for_readers(writer);
    return expiry_drop_history(writer, MIN(oldest, expiry->detail_ts));
}

/* A reader of the whole session would otherwise always lose its start. */
static bool expire_by_time(struct writer *writer)
{
    const struct retention *retention = &writer->retention;
    int64_t oldest_detail = writer->time.last_ts - retention->keep;
    int64_t oldest_outline = writer->time.last_ts - retention->outline;
    writer->expiry.is_catching_up |=
        oldest_detail - writer->expiry.detail_ts >= MIN(retention->keep / 16, 10 * SECOND) ||
        writer->maintenance.is_stopping;
    writer->expiry.is_catching_up &= retention->keep > 0;
    if (!writer->expiry.is_catching_up && expiry_first_part_end(writer) > oldest_outline)
        return false;
    int64_t grace = grace_for_readers(writer);
    if (expiry_drop_outline_part(writer, oldest_outline - grace))
        return true;
    writer->expiry.is_catching_up =
        writer->expiry.is_catching_up && expiry_drop_detail(writer, oldest_detail - grace);
    return writer->expiry.is_catching_up;
}

static bool relieve_crowding(struct writer *writer, int64_t used)
{
    struct expiry *expiry = &writer->expiry;
    if (expiry->is_crowded) {
        const struct consumer *payer = shares_choose_payer(writer, used);
        expiry->crowded_share = payer ? payer->id : HOST_SHARE;
        int64_t from = share_read(writer, expiry->crowded_share).detail_ts;
        expiry->crowded_until = from + (writer->time.last_ts - from) / 8;
        expiry->is_crowded = false;
    }
    bool has_dropped =
        expiry->crowded_until != 0 &&
        (expiry->crowded_share == HOST_SHARE
             ? expiry_drop_detail(writer, expiry->crowded_until)
             : share_drop_detail(writer, expiry->crowded_share, expiry->crowded_until));
    if (!has_dropped)
        expiry->crowded_until = 0;
    return has_dropped;
}

static bool expire(struct writer *writer, int64_t used, int64_t wanted_room)
{
    bool has_expired = writer->expiry.detail_ts > writer->time.start_ts;
    return expiry_delete_rows(writer) || (has_expired && garbage_collect(writer, NULL)) ||
           share_clean_up(writer) || relieve_crowding(writer, used) ||
           (used > writer->space.file_limit - wanted_room && expire_by_size(writer, used)) ||
           expire_by_time(writer) || expire_history_by_time(writer);
}

/* A file that is still being written keeps some unused pages, as it is about to need them. */
static int64_t bytes_to_give_back(const struct writer *writer, struct file_use use)
{
    const struct space *space = &writer->space;
    int64_t unused = use.size - use.used;
    if (writer->maintenance.is_stopping)
        return unused;
    if (use.size > space->file_limit)
        return MIN(use.size - space->file_limit, unused - space->reserve / 2);
    return unused - MAX(use.size / 4, MOST_UNUSED_BYTES);
}

static bool compact(struct writer *writer, struct lease *lease)
{
    if (monotonic_now() >= writer->maintenance.compaction.next_start) {
        writer->maintenance.compaction.next_start = monotonic_now() + COMPACTION_PERIOD;
        writer->maintenance.compaction.is_under_way = true;
    }
    if (!writer->maintenance.compaction.is_under_way ||
        lease_try_for_compaction(lease, writer->path) < 0)
        return false;
    return compact_next_tracks(writer);
}

static bool do_next(struct writer *writer, int64_t wanted_room, struct lease *lease)
{
    struct file_use use = space_measure(writer);
    int64_t surplus = bytes_to_give_back(writer, use);
    /* When the budget has shrunk, the disk wants its room back as soon as there is any. */
    bool is_urgent = use.size > writer->space.file_limit && surplus > 0;
    if (!is_urgent && ((writer->retention.is_rolling && expire(writer, use.used, wanted_room)) ||
                       compact(writer, lease)))
        return true;
    if (surplus > 0)
        space_shrink(writer, surplus);
    return surplus > 0;
}

/* A step that is too large for the log is tried again at half the size. */
static bool recover(struct writer *writer, struct expiry before)
{
    bool may_retry = writer->sql.error == -EDQUOT && writer->space.step_bytes >= 32 * KIB;
    bool is_out_of_room = writer->sql.error == -EDQUOT && history_length(writer) > 0 &&
                          writer->space.room < writer->space.reserve / 2;
    writer->space.step_bytes /= may_retry && !is_out_of_room ? 2 : 1;
    writer->maintenance.is_out_of_room |= is_out_of_room;
    may_retry |= is_out_of_room;
    writer_undo(writer);
    references_forget(writer);
    names_forget(writer);
    writer->maintenance.payers.listed_ts = 0;
    writer->expiry = before;
    LIST_FOR_EACH (struct process_state, process, &writer->live.processes)
        process->memory.checkpoint_ts = 0;
    writer->sql.error = 0;
    space_empty_log(writer);
    writer->maintenance.resumes = may_retry ? 0 : monotonic_now() + RETRY_PERIOD;
    return may_retry;
}

static bool run_step(struct writer *writer, int64_t wanted_room)
{
    CLEANUP(lease_release) struct lease lease = {0};
    struct expiry before = writer->expiry;
    space_begin(writer);
    bool has_worked = do_next(writer, wanted_room, &lease);
    space_commit(writer, COMMIT_USUAL);
    if (writer->sql.error)
        return recover(writer, before);
    writer->maintenance.is_out_of_room = false;
    lease_release(&lease);
    space_tend_log(writer);
    if (writer->space.is_log_held)
        rewrite_if_needed(writer, 0);
    return has_worked;
}

static bool run_steps(struct writer *writer, int64_t wanted_room, int64_t patience)
{
    if (writer->transaction.is_open || writer->sql.error)
        return false;
    if (writer->space.is_log_held)
        space_empty_log(writer);
    if (monotonic_now() < writer->maintenance.resumes && writer->space.is_log_held)
        return false;
    int64_t deadline = monotonic_now() + patience;
    while (run_step(writer, wanted_room)) {
        if (monotonic_now() >= deadline)
            return true;
    }
    return false;
}

bool writer_maintain(struct writer *writer, int64_t patience)
{
    if (writer->rewrite.status.cause == REWRITE_LOG_HELD && !writer->transaction.is_open)
        space_empty_log(writer);
    bool is_rewriting = rewrite_if_needed(writer, patience);
    bool is_due = writer->retention.is_rolling || writer->maintenance.compaction.is_under_way ||
                  monotonic_now() >= writer->maintenance.compaction.next_start;
    if (writer->time.is_finished || !is_due || monotonic_now() < writer->maintenance.resumes)
        return is_rewriting;
    return run_steps(writer, writer->space.reserve, patience) || is_rewriting;
}

void writer_make_room(struct writer *writer, const Profd__Batch *batch)
{
    const struct space *space = &writer->space;
    int64_t wanted = MIN(space_expected_for(batch), space->log_limit) + space->reserve / 2;
    if (wanted > space->room)
        run_steps(writer, wanted, ROOM_PATIENCE);
    if (!writer->transaction.is_open && !writer_has_room(writer, batch))
        space_empty_log(writer);
    if (space->is_log_held)
        rewrite_if_needed(writer, 0);
}

void maintenance_finish(struct writer *writer)
{
    writer->maintenance.is_stopping = true;
    writer->maintenance.compaction.next_start = 0;
    writer->maintenance.compaction.next_track = (struct chunk_track){0};
    run_steps(writer, 0, FINISHING_PATIENCE);
}
