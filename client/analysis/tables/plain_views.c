#include "client/analysis/tables/plain_views.h"

#include "schema/session/gaps.h"
#include "schema/session/members.h"

#include <inttypes.h>

#define FOREVER "9223372036854775807"
#define META_HOST "(SELECT value FROM main.meta WHERE key = 'host')"
#define META_NAME "(SELECT value FROM main.meta WHERE key = 'name')"
#define OF_PROCESS " FROM main.processes WHERE process_id = own.process_id)"
#define SUM_OF_TOTAL SQL_EXACT_SUM("total")
#define SUM_OF_SELF SQL_EXACT_SUM("self")

enum {
    WITH_HOST = 1,
    WITH_RANK = 2,
    WITH_SESSION = 4,
    WITH_ALL = WITH_HOST | WITH_RANK | WITH_SESSION,
};

static const struct plain_view {
    const char *name;
    unsigned additions;
    const char *start;
    const char *end;
} views[] = {
    {"steps", WITH_HOST | WITH_SESSION, "ts", "ts + dur"},
    {"errors", WITH_ALL, "ts", "ts"},
    {"losses", WITH_ALL, "ts", LOSS_END},
    {"processes", WITH_SESSION, "start_ts", "coalesce(end_ts + 1, " FOREVER ")"},
    {"threads", WITH_ALL, "0", FOREVER},
    {"name_stats", 0, "0", FOREVER},
    {"gpu_status", WITH_ALL, "0", FOREVER},
    {"modules", WITH_ALL, "ts", FOREVER},
};

struct narrowing {
    struct reader *reader;
    const struct selection *selection;
};

static void is_selected(sqlite3_context *context, int count, sqlite3_value **values)
{
    (void)count;
    const struct narrowing *to = sqlite3_user_data(context);
    sqlite3_result_int(context, selection_concerns(to->selection, sqlite3_value_int64(values[0])));
}

static void is_name_selected(sqlite3_context *context, int count, sqlite3_value **values)
{
    (void)count;
    const struct narrowing *to = sqlite3_user_data(context);
    sqlite3_result_int(
        context, reader_selects_name(to->reader, to->selection, sqlite3_value_int64(values[0])));
}

static void is_outline(sqlite3_context *context, int count, sqlite3_value **values)
{
    (void)count;
    const struct narrowing *to = sqlite3_user_data(context);
    struct minutes minutes =
        reader_outline_minutes(to->reader, to->selection, sqlite3_value_int64(values[0]));
    sqlite3_result_int(context, minutes_hold(minutes, sqlite3_value_int64(values[1])));
}

static void judge_time(sqlite3_context *context, sqlite3_value **values,
                       bool (*judge)(struct reader *, int64_t, int64_t, int64_t))
{
    const struct narrowing *to = sqlite3_user_data(context);
    sqlite3_result_int(context,
                       judge(to->reader, sqlite3_value_int64(values[0]),
                             sqlite3_value_int64(values[1]), sqlite3_value_int64(values[2])));
}

static void is_whole(sqlite3_context *context, int count, sqlite3_value **values)
{
    (void)count;
    judge_time(context, values, reader_is_whole);
}

static void is_typical(sqlite3_context *context, int count, sqlite3_value **values)
{
    (void)count;
    judge_time(context, values, reader_is_typical);
}

static void create_function(struct narrowing narrowing, const char *name, int argument_count,
                            void (*call)(sqlite3_context *, int, sqlite3_value **))
{
    struct narrowing *kept = malloc(sizeof *kept);
    sql_check_memory(&narrowing.reader->sql, kept);
    if (!kept)
        return;
    *kept = narrowing;
    sqlite3_create_function_v2(narrowing.reader->sql.db, name, argument_count,
                               SQLITE_UTF8 | SQLITE_INNOCUOUS, kept, call, NULL, NULL, free);
}

/* Where only the outline is left, the sums come from the statistics, by whole minutes. */
static void append_op_stats(struct buffer *script, struct reader *reader,
                            const struct selection *selection)
{
    struct minutes minutes = reader_outline_minutes(reader, selection, 0);
    buffer_append_string(script,
                         "CREATE TEMP VIEW op_stats AS SELECT name, category, sum(count) AS count,"
                         " " SUM_OF_TOTAL " AS total, " SUM_OF_SELF " AS self, min(min) AS min,"
                         " max(max) AS max FROM (SELECT name, category, 1 AS count, dur AS total,"
                         " self_dur AS self, dur AS min, dur AS max FROM spans");
    if (minutes.from < minutes.to)
        buffer_printf(
            script,
            " WHERE NOT profd_is_outline(process_id, ts) UNION ALL SELECT name, category,"
            " count, total, self, min, max FROM name_stats JOIN main.names USING (name_id)"
            " WHERE bucket_ts >= %" PRId64 " AND bucket_ts < %" PRId64
            " AND profd_is_outline(process_id, bucket_ts)"
            " AND profd_is_name_selected(name_id)",
            minutes.from, minutes.to);
    buffer_append_string(script, ") GROUP BY 1, 2;");
}

static void append_origins(struct buffer *script, unsigned additions, const struct reader *reader)
{
    if (additions & WITH_HOST)
        buffer_append_string(script,
                             ", coalesce((SELECT host" OF_PROCESS ", " META_HOST ") AS host");
    if (additions & WITH_RANK)
        buffer_append_string(script, ", (SELECT rank" OF_PROCESS " AS rank");
    if (!reader->members && (additions & WITH_SESSION))
        buffer_append_string(script, ", " META_NAME " AS session");
    else if (additions & WITH_HOST)
        buffer_append_string(script, ", (SELECT session" OF_PROCESS " AS session");
}

static void append_columns(struct buffer *script, const struct plain_view *view,
                           const struct reader *reader)
{
    if (reader->members && strcmp(view->name, "losses") == 0)
        buffer_printf(script,
                      "ts, dur, pid, events, reason, (SELECT process_id FROM main.processes WHERE"
                      " process_id = own.process_id AND process_id < %" PRId64 ") AS process_id",
                      FIRST_HOST_ID);
    else
        buffer_append_byte(script, '*');
    if (!reader->omits_origins || strcmp(view->name, "processes") == 0)
        append_origins(script, view->additions, reader);
}

/* Ends a view's conditions. */
static void append_window(struct buffer *script, const struct selection *window, const char *start,
                          const char *end)
{
    if (window->is_narrowed)
        buffer_printf(script,
                      " AND profd_is_selected(own.process_id) AND %s < %" PRId64
                      " AND (%s >= %" PRId64 " OR %s > %" PRId64 ")",
                      start, window->to, start, window->from, end, window->from);
    buffer_append_byte(script, ';');
}

static void append_view(struct buffer *script, const struct plain_view *view,
                        const struct reader *reader, const struct selection *window)
{
    buffer_printf(script, "DROP VIEW IF EXISTS temp.%s; CREATE TEMP VIEW %s AS SELECT ", view->name,
                  view->name);
    append_columns(script, view, reader);
    if (strcmp(view->name, "steps") == 0)
        buffer_append_string(script, ", profd_is_whole(own.process_id, ts, ts + dur) AS whole");
    buffer_printf(script, " FROM main.%s AS own WHERE 1", view->name);
    if (reader->members && strcmp(view->name, "processes") == 0)
        buffer_printf(script, " AND process_id < %" PRId64, FIRST_HOST_ID);
    append_window(script, window, view->start, view->end);
}

#define OF_OWN_STEPS                                                                               \
    " FROM main.steps WHERE process_id = own.process_id AND ts >= own.ts AND ts < own.ts + "       \
    "own.dur"

/* A stretch that has lost nothing yet, and was not chosen, is still detail. */
static void append_history(struct buffer *script, struct reader *reader,
                           const struct selection *window)
{
    buffer_append_string(
        script, "DROP VIEW IF EXISTS temp.history; CREATE TEMP VIEW history AS SELECT ts, dur,"
                " (SELECT step" OF_OWN_STEPS " ORDER BY ts) AS first_step,"
                " (SELECT step" OF_OWN_STEPS " ORDER BY ts DESC) AS last_step,"
                " events = 0 AS whole, kept_for, events AS thinned,"
                " (SELECT pid" OF_PROCESS " AS pid, process_id");
    append_origins(script, WITH_ALL, reader);
    buffer_printf(script, " FROM %s AS own WHERE (events OR kept_for NOTNULL)",
                  reader_has_stretches(reader)
                      ? "main.stretches"
                      : "(SELECT ts, dur, process_id, reason AS kept_for, events FROM main.losses"
                        " WHERE 0)");
    append_window(script, window, "ts", "ts + dur");
}

/* The index of many sessions has these as tables. */
static const char views_of_one_session[] =
    "CREATE TEMP VIEW IF NOT EXISTS gpus AS SELECT *, " META_HOST " AS host,"
    " " META_NAME " AS session FROM main.gpus;"
    "CREATE TEMP VIEW IF NOT EXISTS sessions AS SELECT " META_NAME " AS session,"
    " (SELECT nullif(file, '') FROM pragma_database_list WHERE name = 'main') AS path,"
    " coalesce(" META_HOST ", (SELECT min(host) FROM main.processes)) AS host,"
    " (SELECT value FROM main.meta WHERE key = 'start_ts') AS start_ts,"
    " (SELECT value FROM main.meta WHERE key = 'last_ts') AS last_ts, 0 AS offset,"
    " 0 AS correction, NULL AS uncertainty, NULL AS aligned_by, 0 AS skipped;";

void plain_views_create(struct reader *reader, const struct selection *selection)
{
    AUTO_BUFFER script = {0};
    buffer_printf(&script,
                  "DROP VIEW IF EXISTS temp.op_stats; DROP VIEW IF EXISTS temp.time_window;"
                  "CREATE TEMP VIEW time_window AS SELECT %" PRId64 " AS window_start, %" PRId64
                  " AS window_end;",
                  selection->from, selection->to);
    for (size_t index = 0; index < COUNT_OF(views); index++)
        append_view(&script, &views[index], reader, selection);
    append_history(&script, reader, selection);
    if (!reader->members)
        buffer_append_string(&script, views_of_one_session);
    struct narrowing narrowing = {reader, selection};
    create_function(narrowing, "profd_is_whole", 3, is_whole);
    create_function(narrowing, "profd_is_typical", 3, is_typical);
    if (selection->is_narrowed) {
        create_function(narrowing, "profd_is_selected", 1, is_selected);
        create_function(narrowing, "profd_is_name_selected", 1, is_name_selected);
        create_function(narrowing, "profd_is_outline", 2, is_outline);
        append_op_stats(&script, reader, selection);
    }
    sql_check_memory(&reader->sql, !script.failed);
    sql_script(&reader->sql, buffer_string(&script));
}
