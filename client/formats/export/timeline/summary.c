/* What a trace says about itself, which is JSON in every encoding. */
#include "client/formats/export/timeline/timeline.h"

#include "common/json.h"
#include "schema/rows/loss_reasons.h"

#include <inttypes.h>

void append_microseconds(struct buffer *json, const char *before, int64_t nanoseconds)
{
    lldiv_t parts = lldiv(nanoseconds, 1000);
    buffer_printf(json, "%s%s%lld.%03lld", before, nanoseconds < 0 ? "-" : "", llabs(parts.quot),
                  llabs(parts.rem));
}

static void append_host(struct timeline *timeline, struct buffer *json, int64_t process_id)
{
    struct sql *sql = &timeline->reader->sql;
    SQL_ROWS row =
        SQL_QUERY(sql, "SELECT coalesce(host, session) FROM main.processes WHERE process_id = ?",
                  sql_int(process_id));
    buffer_append_string(json, ",\"host\":");
    if (sql_next(sql, row))
        json_append_string(json, sql_column_text(row, 0));
    else
        buffer_append_string(json, "null");
}

static void append_sessions(struct timeline *timeline, struct buffer *json)
{
    struct sql *sql = &timeline->reader->sql;
    SQL_ROWS rows = SQL_QUERY(sql, "SELECT session, host, offset, correction, uncertainty,"
                                   " aligned_by FROM main.sessions ORDER BY rowid");
    buffer_append_string(json, ",\"sessions\":[");
    size_t count = 0;
    for (int64_t host_id = FIRST_HOST_ID; sql_next(sql, rows); host_id++) {
        if (!selection_concerns(timeline->selection, host_id))
            continue;
        buffer_append_string(json, count++ > 0 ? ",\n" : "\n");
        for (int column = 0; column < sqlite3_column_count(rows); column++) {
            int type = sqlite3_column_type(rows, column);
            buffer_printf(json, "%c\"%s\":", column > 0 ? ',' : '{',
                          sqlite3_column_name(rows, column));
            if (type == SQLITE_NULL)
                buffer_append_string(json, "null");
            else if (type == SQLITE_INTEGER)
                append_microseconds(json, "", sqlite3_column_int64(rows, column));
            else
                json_append_string(json, sql_column_text(rows, column));
        }
        buffer_append_byte(json, '}');
    }
    buffer_append_byte(json, ']');
}

static void append_missing(struct timeline *timeline, struct buffer *json)
{
    buffer_append_string(json, ",\"missing\":[");
    for (size_t index = 0; index < timeline->result->gap_count; index++) {
        const struct gap *gap = &timeline->result->gaps[index];
        buffer_append_string(json, index > 0 ? ",\n{\"reason\":" : "\n{\"reason\":");
        json_append_string(json, text_of(gap->reason));
        append_microseconds(json, ",\"ts\":", gap->from - timeline->encoder->base);
        append_microseconds(json, ",\"dur\":", gap->to - gap->from);
        if (timeline->reader->members)
            append_host(timeline, json, gap->process_id);
        if (!process_is_host(gap->process_id))
            buffer_printf(json, ",\"pid\":%" PRId64, reader_pid(timeline->reader, gap->process_id));
        else
            buffer_append_string(json, ",\"pid\":null");
        if (gap->events >= 0)
            buffer_printf(json, ",\"events\":%" PRId64 "}", gap->events);
        else
            buffer_append_string(json, ",\"events\":null}");
    }
    buffer_append_byte(json, ']');
}

static void append_not_collected(struct timeline *timeline, struct buffer *json)
{
    CLEANUP(string_table_free) struct string_table sentences = {0};
    gaps_find_in_collectors(timeline->reader, timeline->selection, &sentences);
    for (uint32_t index = 0; index < sentences.count; index++) {
        buffer_append_string(json, index > 0 ? "," : ",\"not_collected\":[");
        json_append_string(json, string_table_get(&sentences, index));
    }
    buffer_append_string(json, sentences.count > 0 ? "]" : "");
}

static void append_filters(struct timeline *timeline, struct buffer *json)
{
    const struct selection *selection = timeline->selection;
    buffer_printf(json, ",\"filters\":{\"all_processes\":%s,\"categories\":[",
                  selection->processes ? "false" : "true");
    for (size_t index = 0; index < selection->category_count; index++) {
        buffer_append_string(json, index > 0 ? "," : "");
        json_append_string(json, text_of(selection->categories[index]));
    }
    append_microseconds(json, "],\"min_dur\":", selection->least_dur);
    buffer_append_byte(json, '}');
}

/* The data is whole up to the first gap that leaves an unknown amount of it out. */
static void append_gpu_summary(struct timeline *timeline, struct buffer *json)
{
    const int64_t *written = timeline->written;
    int64_t until = timeline->to;
    for (size_t index = 0; index < timeline->result->gap_count; index++) {
        const struct gap *gap = &timeline->result->gaps[index];
        const struct loss_reason *reason = loss_reason_named(gap->reason);
        if ((reason->traits & LOSS_OF_GPU) && reason != &loss_reasons[LOSS_GPU_LATE] &&
            gap->events < 0)
            until = MIN(until, gap->from);
    }
    if (written[EVENT_GPU_WORK] + written[EVENT_GPU_CALL] == 0 && until == timeline->to)
        return;
    buffer_printf(json, ",\"gpu\":{\"work\":%" PRId64 ",\"calls\":%" PRId64,
                  written[EVENT_GPU_WORK], written[EVENT_GPU_CALL]);
    append_microseconds(json, ",\"until\":", until - timeline->encoder->base);
    buffer_append_byte(json, '}');
}

static void append_stacks_summary(struct timeline *timeline, struct buffer *json)
{
    int64_t slices = timeline->written[EVENT_SAMPLES];
    int64_t left_out = timeline->result->stack_samples_left_out;
    if (slices > 0 || left_out > 0)
        buffer_printf(json, ",\"stacks\":{\"slices\":%" PRId64 ",\"left_out\":%" PRId64 "}", slices,
                      left_out);
}

void timeline_summarise(struct timeline *timeline, struct buffer *json)
{
    const int64_t *written = timeline->written;
    buffer_append_string(json, "{\"release\":\"" PROFD_RELEASE "\",\"session\":");
    json_append_string(json, text_of(timeline->job->session->summary.name));
    buffer_printf(json, ",\"from\":\"%" PRId64 "\",\"to\":\"%" PRId64 "\"", timeline->from,
                  timeline->to);
    append_filters(timeline, json);
    buffer_printf(json,
                  ",\"counts\":{\"spans\":%" PRId64 ",\"instants\":%" PRId64
                  ",\"counter_samples\":%" PRId64 ",\"async_spans\":%" PRId64 ",\"flows\":%" PRId64
                  "},\"left_out\":{\"flows\":%" PRId64 ",\"counter_samples\":%" PRId64 "}",
                  written[EVENT_SPAN], written[EVENT_INSTANT], written[EVENT_COUNTER],
                  written[EVENT_ASYNC], written[EVENT_FLOW], timeline->result->flows_left_out,
                  timeline->result->samples_left_out);
    append_gpu_summary(timeline, json);
    append_stacks_summary(timeline, json);
    append_not_collected(timeline, json);
    if (timeline->reader->members)
        append_sessions(timeline, json);
    append_missing(timeline, json);
    buffer_append_byte(json, '}');
}

/* Its `rank` is negative unless all ranked processes in the window have the same. */
static struct rank_file find_only_rank(struct timeline *timeline)
{
    struct reader *reader = timeline->reader;
    struct rank_file only = {.rank = -1};
    SQL_FOR_EACH (rows, &reader->sql,
                  "SELECT process_id, rank, world_size FROM main.processes WHERE rank"
                  " >= 0 AND start_ts < ?2 AND (end_ts IS NULL OR end_ts >= ?1)",
                  sql_int(timeline->from), sql_int(timeline->to)) {
        if (!selection_has_process(timeline->selection, sqlite3_column_int64(rows, 0)))
            continue;
        if (only.rank >= 0 && only.rank != sqlite3_column_int64(rows, 1))
            return (struct rank_file){.rank = -1};
        only.rank = sqlite3_column_int64(rows, 1);
        only.world_size = MAX(only.world_size, sqlite3_column_int64(rows, 2));
    }
    return only;
}

/* HolisticTraceAnalysis finds a file's rank by a pattern that needs these spaces. */
void timeline_describe_rank(struct timeline *timeline, struct buffer *json)
{
    struct rank_file file =
        timeline->job->rank_file ? *timeline->job->rank_file : find_only_rank(timeline);
    if (file.rank < 0)
        return;
    buffer_printf(json, "{\"rank\": %" PRId64, file.rank);
    if (file.world_size > 0)
        buffer_printf(json, ", \"world_size\": %" PRId64, file.world_size);
    buffer_append_byte(json, '}');
}
