#include "client/profctl/cli/gap_report.h"

#include "client/formats/import/tally.h"
#include "client/profctl/cli/messages.h"
#include "common/units.h"

enum {
    MOST_COLLECTOR_GAPS = 8
};

const char *gap_explain(const char *reason)
{
    static const char *const explanations[][2] = {
        {"ring_full", "they came faster than they could be sent; PROFD_BLOCK=1 waits instead, and "
                      "PROFD_RING_SIZE=16M absorbs longer bursts"},
        {"too_deep", "spans were nested over 1,024 deep; look for a begin without an end"},
        {"unmatched_end", "an end had no begin"},
        {"arguments", "arguments had no span, no room, or were over 64 to an event"},
        {"bad_value", "a counter, a step, an id or an address was not a number"},
        {"name_overflow", "the table of names was full; use profd_begin_text for one-off names"},
        {"no_ring", "a thread could not get a ring: over 4,096 threads, or no memory"},
        {"too_many_open", "too many blocks, async spans or threads were live at once"},
        {"damaged", "the program overwrote its own ring"},
        {"unordered",
         "a process ended with over 32 MiB, or about 1,300 threads' events, unsent; its last "
         "flows, async spans and frees may not pair up"},
        {"paused", "the session was paused"},
        {"not_connected", "a process had not found the daemon yet"},
        {"threads", "starts, ends or creating stacks of threads found no room"},
        {"not_delivered", "a process has not sent its latest events"},
        {"unresponsive", "a process did not answer when the session stopped"},
        {"not_salvaged", "a process ended and its last events could not be recovered"},
        {"daemon_down", "the daemon was not running; processes that lived on have caught up"},
        {"write_failed", "the daemon could not write the file; check its disk"},
        {"no_space", "the folder was at its budget, or the disk at its floor of free space"},
        {"reader_blocking", "a reader held a transaction, and the disk had no room for a new file"},
        {"file_damaged",
         "the session's file was emptied or damaged, and it began again in a new one"},
        {"replaced", "the session went on in a new file; open it again by its name"},
        {"not_stored", "the session that this was saved from could not be written at that time"},
        {"over_budget", "a burst was too large for the session's budget; raise --max-size"},
        {"gpu_not_delivered", "GPU data reaches no further; CUPTI holds records back while any "
                              "work beside them is unfinished, and they die with their process"},
        {"gpu_late", "GPU collection had not begun yet"},
        {"gpu_dropped", "CUPTI had no room for them"},
        {"gpu_untimed", "CUPTI gave them no time, or an impossible one"},
        {"gpu_overflow",
         "GPU records came faster than they could be sent; PROFD_GPU=device makes fewer"},
        {"gpu_unreadable", "the rest of one of CUPTI's buffers could not be read"},
        {"gpu_partial", "CUPTI refused some kinds of record; `profctl show` says which"},
        {"gpu_held", "no GPU data, as another tool holds CUPTI, such as torch.profiler or Nsight"},
        {"gpu_taken", "no GPU data, as another tool took CUPTI over, such as torch.profiler"},
        {"gpu_no_cupti", "no GPU data, as libcupti was not found; PROFD_CUPTI names its path"},
        {"gpu_failed", "no GPU data, as CUPTI failed; `profctl show` says how"},
        {"stopped", "the session was stopped, and later started again"},
        {"expired", "they are older than what the session keeps"},
        {"evicted",
         "processes that had ended made room, whole; those that are here lack nothing by it"},
        {"outline_only", "the detail has expired, and only an outline is left: steps, errors, "
                         "statistics, coarse counters and spans over 100 ms"},
        {"not_recorded", "a host's session began later or stopped sooner than others; `profctl "
                         "start --at TIME --for DURATION` gives all the same stretch"},
        {"unreadable", "a session, or part of one, could not be read and was skipped"},
        {"expired_while_read", "they expired while they were being read; start the window later"},
    };
    for (size_t index = 0; index < COUNT_OF(explanations); index++) {
        if (strcmp(explanations[index][0], reason) == 0)
            return explanations[index][1];
    }
    return skip_explain(reason) ? skip_explain(reason) : "see the `losses` table";
}

struct gap_sums gaps_sum(const struct gap *gaps, size_t count, const char *reason)
{
    struct gap_sums sums = {0};
    int64_t reached = INT64_MIN;
    for (const struct gap *gap = gaps; gap < gaps + count; gap++) {
        if (strcmp(gap->reason, reason) != 0)
            continue;
        sums.events = saturating_add(sums.events, MAX(gap->events, 0));
        sums.has_unknown |= gap->events < 0;
        /* These are counted as a whole, and so say nothing of a window within them. */
        sums.is_uncounted |=
            gap->is_cut && (strcmp(reason, "expired") == 0 || strcmp(reason, "outline_only") == 0 ||
                            strcmp(reason, "evicted") == 0);
        sums.duration += MAX(gap->to - MAX(gap->from, reached), 0);
        reached = MAX(reached, gap->to);
    }
    return sums;
}

void gap_sums_append(struct buffer *text, const struct gap_sums *sums)
{
    if (sums->is_uncounted)
        buffer_append_string(text, "events");
    else if (sums->has_unknown)
        buffer_append_string(text, "an unknown number of events");
    else
        buffer_printf(text, "%s %s", format_count(sums->events).text,
                      plural(sums->events, "event", "events"));
    buffer_printf(text, " over %s", format_duration(sums->duration).text);
}

static void describe_reason(struct buffer *line, const struct gap *gaps, size_t count,
                            const char *reason)
{
    struct gap_sums sums = gaps_sum(gaps, count, reason);
    AUTO_BUFFER amount = {0};
    gap_sums_append(&amount, &sums);
    if (strcmp(reason, "expired") == 0 && sums.duration == 0)
        buffer_printf(
            line, "(expired): all before this window, which starts with what the session keeps");
    else
        buffer_printf(line, "(%s): %s: %s", reason, buffer_string(&amount), gap_explain(reason));
}

void gaps_describe(const struct gap *gaps, size_t count, struct string_table *sentences)
{
    CLEANUP(string_table_free) struct string_table reported = {0};
    for (size_t index = 0; gaps && index < count; index++) {
        size_t known = reported.count;
        if ((size_t)string_table_intern(&reported, text_of(gaps[index].reason)) < known)
            continue;
        AUTO_BUFFER line = {0};
        describe_reason(&line, gaps, count, gaps[index].reason);
        string_table_intern(sentences, buffer_text(&line));
    }
}

void gaps_report(const struct gap *gaps, size_t count)
{
    CLEANUP(string_table_free) struct string_table sentences = {0};
    gaps_describe(gaps, count, &sentences);
    for (uint32_t index = 0; index < sentences.count; index++) {
        struct text sentence = string_table_get(&sentences, index);
        say("missing %.*s", (int)sentence.size, sentence.data);
    }
}

void gaps_find_in_collectors(struct reader *reader, struct string_table *sentences)
{
    SQL_ROWS rows = SQL_QUERY(
        &reader->sql, "SELECT process_id, value FROM main.processes, json_each(iif("
                      "json_valid(properties), properties, '{}')) WHERE key GLOB 'missing_*'"
                      " AND value <> ''");
    while (sentences->count < MOST_COLLECTOR_GAPS && sql_next(&reader->sql, rows)) {
        if (selection_has_process(&reader->selection, sqlite3_column_int64(rows, 0)))
            string_table_intern(sentences, sql_column_text(rows, 1));
    }
}

void gaps_report_collectors(struct reader *reader)
{
    CLEANUP(string_table_free) struct string_table sentences = {0};
    gaps_find_in_collectors(reader, &sentences);
    for (uint32_t index = 0; index < sentences.count; index++) {
        struct text sentence = string_table_get(&sentences, index);
        say("missing (collector): %.*s", (int)sentence.size, sentence.data);
    }
}

void gaps_report_for(struct reader *reader)
{
    size_t count = 0;
    AUTO_FREE struct gap *gaps = gaps_find(reader, &count);
    gaps_report(gaps, count);
    gaps_report_collectors(reader);
}

void gaps_report_unread(struct reader *reader)
{
    AUTO_FREE struct gap *gaps = NULL;
    size_t count = 0;
    gaps_add_unread(reader, &gaps, &count);
    gaps_report(gaps, count);
}
