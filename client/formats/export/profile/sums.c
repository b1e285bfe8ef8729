#include "client/formats/export/profile/sums.h"

#include "schema/session/gaps.h"

#include <math.h>

#define MOST_PART_BYTES (16 * MIB)

#define NONE_WERE_TAKEN                                                                            \
    "no stack samples were taken: only Python programs are sampled, and not with --sample-rate 0 " \
    "or PROFD_SAMPLE_RATE=0"

enum {
    ENTRY_BYTES = 128, /* with its place in the map */
    RUNS_BETWEEN_REPORTS = 65536,
};

struct totals {
    double samples;
    int64_t time_in_other_states;
    bool has_cut_summary;
};

static bool has_wanted_state(const struct export_job *job, const struct sample_run *run)
{
    return job->states == 0 || (job->states >> run->state & 1);
}

static bool is_full(const struct profile *part)
{
    return part->stacks.bytes.size + part->count * ENTRY_BYTES >= MOST_PART_BYTES;
}

static bool has_samples_elsewhere(struct sql *sql)
{
    return SQL_INT(sql, 0,
                   "SELECT 1 FROM main.chunks WHERE kind = ?1"
                   " UNION ALL SELECT 1 FROM main.open_chunks WHERE kind = ?1",
                   sql_int(EVENT_SAMPLES));
}

static bool has_sampler_failed(struct sql *sql, const struct selection *selection)
{
    SQL_FOR_EACH (rows, sql,
                  "SELECT process_id FROM main.processes WHERE iif(json_valid(properties),"
                  " json_extract(properties, '$.missing_stacks'), '') <> ''") {
        if (selection_has_process(selection, sqlite3_column_int64(rows, 0)))
            return true;
    }
    return false;
}

static const char *why_no_samples(const struct export_job *job, const struct totals *totals)
{
    struct reader *reader = &job->session->reader;
    if (totals->time_in_other_states > 0)
        return "no thread was in that state; choose another --state, or leave it out";
    if (has_sampler_failed(&reader->sql, job->selection))
        return "stack samples could not be taken, for the reason that follows";
    if (has_samples_elsewhere(&reader->sql))
        return "the stack samples are of another time or process; widen the window or the filters";
    if (SQL_META(&reader->sql, "imported", 0))
        return "an imported trace has no stack samples; export its spans with -o trace.json";
    /* Of many sessions, and in a user's own copy, the reader has nothing but the selection. */
    if (job->selection->is_narrowed)
        return "either the window or the filters leave the stack samples out, or " NONE_WERE_TAKEN;
    return NONE_WERE_TAKEN;
}

static void fill_in_result(const struct export_job *job, const struct totals *totals)
{
    struct reader *reader = &job->session->reader;
    struct export_result *result = job->result;
    gaps_add_unread(reader, job->selection, &result->gaps, &result->gap_count);
    result->events = totals->samples > 0 ? MAX(llround(totals->samples), 1) : 0;
    if (result->events == 0)
        NOTICE(&result->caveats, "it is empty, as %s", why_no_samples(job, totals));
    if (totals->has_cut_summary)
        NOTICE(&result->caveats,
               "the window cuts a minute whose stacks are left only as sums, so that minute's "
               "share is an estimate");
}

void profile_export_parts(const struct export_job *job, profile_writer *write_part, void *context)
{
    struct reader *reader = &job->session->reader;
    CLEANUP(sample_walk_end) struct sample_walk walk;
    {
        SQL_ROWS pin = reader_pin(reader);
        sample_walk_start(&walk, reader, job->selection, EVENT_SAMPLES, 0);
        job->result->gaps = gaps_find(reader, job->selection, &job->result->gap_count);
    }
    CLEANUP(profile_free) struct profile part = {0};
    struct totals totals = {0};
    size_t runs = 0;
    for (struct sample_run run; !job->output->error && sample_walk_next(&walk, &run);) {
        if (++runs % RUNS_BETWEEN_REPORTS == 0)
            notices_progress(job->notices, "exporting", walk.walk.next_chunk, walk.plan.count);
        if (run.weight <= 0 || !has_wanted_state(job, &run)) {
            totals.time_in_other_states = saturating_add(totals.time_in_other_states, run.weight);
            continue;
        }
        profile_add_run(&part, reader, &run);
        totals.samples += (double)run.weight / (double)run.period;
        totals.has_cut_summary |= run.is_summary && run.dur < run.event->dur;
        if (is_full(&part)) {
            write_part(context, &part);
            profile_free(&part);
        }
    }
    write_part(context, &part);
    fill_in_result(job, &totals);
}
