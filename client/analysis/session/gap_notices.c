#include "client/analysis/session/gap_notices.h"

enum {
    MOST_COLLECTOR_GAPS = 8
};

struct gap_sums gaps_sum(const struct gap *gaps, size_t count, const char *reason)
{
    struct gap_sums sums = {loss_reason_named(reason)};
    int64_t reached = INT64_MIN;
    for (const struct gap *gap = gaps; gap < gaps + count; gap++) {
        if (strcmp(gap->reason, reason) != 0)
            continue;
        sums.events = saturating_add(sums.events, MAX(gap->events, 0));
        sums.has_unknown |= gap->events < 0;
        sums.is_uncounted |= gap->is_cut && (loss_reason_named(reason)->traits & LOSS_EXPIRY);
        sums.duration += MAX(gap->to - MAX(gap->from, reached), 0);
        reached = MAX(reached, gap->to);
    }
    return sums;
}

void gap_sums_append(struct buffer *text, const struct gap_sums *sums)
{
    /* An import counts the slices that were drawn from samples. */
    bool are_samples = (sums->reason->traits & LOSS_OF_SAMPLES) &&
                       sums->reason != &loss_reasons[LOSS_IMPORT_STACKS];
    const char *things = are_samples ? "stack samples" : "events";
    if (sums->is_uncounted && !sums->has_unknown && sums->reason == &loss_reasons[LOSS_THINNED])
        buffer_printf(text, "up to %s %s", format_count(sums->events).text,
                      plural(sums->events, "event", things));
    else if (sums->is_uncounted)
        buffer_append_string(text, things);
    else if (sums->has_unknown)
        buffer_printf(text, "an unknown number of %s", things);
    else
        buffer_printf(text, "%s %s", format_count(sums->events).text,
                      plural(sums->events, are_samples ? "stack sample" : "event", things));
    if (are_samples && sums->duration == 0)
        return;
    if (sums->duration == 1)
        buffer_append_string(text, " at that moment");
    else
        buffer_printf(text, " %s %s", sums->reason->traits & LOSS_NO_HOLE ? "within" : "over",
                      format_duration(sums->duration).text);
}

static void describe_reason(struct buffer *line, const struct gap *gaps, size_t count,
                            const char *reason)
{
    struct gap_sums sums = gaps_sum(gaps, count, reason);
    AUTO_BUFFER amount = {0};
    gap_sums_append(&amount, &sums);
    if (loss_reason_named(reason) == &loss_reasons[LOSS_EXPIRED] && sums.duration == 0)
        buffer_printf(
            line, "(expired): all before this window, which starts with what the session keeps");
    else
        buffer_printf(line, "(%s): %s: %s", reason, buffer_string(&amount),
                      loss_reason_named(reason)->explanation);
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

void gaps_report(const struct gap *gaps, size_t count, struct notices *notices)
{
    CLEANUP(string_table_free) struct string_table sentences = {0};
    gaps_describe(gaps, count, &sentences);
    for (uint32_t index = 0; index < sentences.count; index++) {
        struct text sentence = string_table_get(&sentences, index);
        NOTICE(notices, "missing %.*s", (int)sentence.size, sentence.data);
    }
}

void gaps_report_harmless(struct reader *reader, const struct selection *selection,
                          struct notices *notices)
{
    size_t count = 0;
    size_t kept = 0;
    AUTO_FREE struct gap *gaps = gaps_find(reader, selection, &count);
    for (size_t index = 0; index < count; index++) {
        if ((loss_reason_named(gaps[index].reason)->traits & LOSS_OF_SAMPLES) ||
            gap_is_thinned(&gaps[index]))
            gaps[kept++] = gaps[index];
    }
    gaps_report(gaps, kept, notices);
}

void gaps_find_in_collectors(struct reader *reader, const struct selection *selection,
                             struct string_table *sentences)
{
    SQL_ROWS rows = SQL_QUERY(
        &reader->sql, "SELECT process_id, value FROM main.processes, json_each(iif("
                      "json_valid(properties), properties, '{}')) WHERE key GLOB 'missing_*'"
                      " AND value <> ''");
    while (sentences->count < MOST_COLLECTOR_GAPS && sql_next(&reader->sql, rows)) {
        if (selection_has_process(selection, sqlite3_column_int64(rows, 0)))
            string_table_intern(sentences, sql_column_text(rows, 1));
    }
}

void gaps_report_collectors(struct reader *reader, const struct selection *selection,
                            struct notices *notices)
{
    CLEANUP(string_table_free) struct string_table sentences = {0};
    gaps_find_in_collectors(reader, selection, &sentences);
    for (uint32_t index = 0; index < sentences.count; index++) {
        struct text sentence = string_table_get(&sentences, index);
        NOTICE(notices, "missing (collector): %.*s", (int)sentence.size, sentence.data);
    }
}

static int compare_starts(const void *a, const void *b)
{
    const struct gap *one = a;
    const struct gap *other = b;
    return COMPARE(one->from, other->from);
}

/* Their counts are of their whole times, of which a single moment says nothing. */
static void widen_to_whole(struct gap *gaps, size_t count)
{
    for (struct gap *gap = gaps; gap < gaps + count; gap++) {
        gap->from = gap->is_cut ? gap->whole.from : gap->from;
        gap->to = gap->is_cut ? gap->whole.to : gap->to;
    }
    ARRAY_SORT(gaps, count, compare_starts);
}

void gaps_report_for(struct reader *reader, const struct selection *selection,
                     struct notices *notices)
{
    size_t count = 0;
    AUTO_FREE struct gap *gaps = gaps_find(reader, selection, &count);
    if (gaps && selection->from < selection->to && selection->from + 1 == selection->to)
        widen_to_whole(gaps, count);
    gaps_report(gaps, count, notices);
    gaps_report_collectors(reader, selection, notices);
}

void gaps_report_unread(struct reader *reader, const struct selection *selection,
                        struct notices *notices)
{
    AUTO_FREE struct gap *gaps = NULL;
    size_t count = 0;
    gaps_add_unread(reader, selection, &gaps, &count);
    gaps_report(gaps, count, notices);
}
