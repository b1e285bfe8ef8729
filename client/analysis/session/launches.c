#include "client/analysis/session/launches.h"

#include "client/analysis/session/window.h"
#include "common/redact.h"

enum {
    LAUNCHES_TO_LIST = 8,
    MOST_PIDS = 16,
    MOST_COMMAND_CHARACTERS = 60, /* from its end, which has the script and its arguments */
};

enum column {
    COLUMN_ID,
    COLUMN_COMMAND,
    COLUMN_OWN_JOB,
    COLUMN_PIDS,
    COLUMN_RANKS,
    COLUMN_FIRST_STEP,
    COLUMN_LAST_STEP,
    COLUMN_FROM,
    COLUMN_TO,
    COLUMN_SHORT_COMMAND,
};

#define LAUNCHES                                                                                   \
    "SELECT launch, command, iif(namesakes = 1, job, NULL), iif(processes <= ?2, pids, NULL),"     \
    " ranks, first_step, last_step, from_ts, to_ts,"                                               \
    " iif(length(command) > ?3, '...' || substr(command, -?3), command)"                           \
    " FROM (SELECT *, count(*) OVER (PARTITION BY job) AS namesakes,"                              \
    " max(has_loops OR job NOTNULL) OVER () AS is_told_apart,"                                     \
    " (SELECT profd_redact(coalesce(nullif(command, ''), name, 'a process'), ?1)"                  \
    " FROM main.processes WHERE process_id = launch) AS command FROM launches)"                    \
    " WHERE is_told_apart ORDER BY stepping_dur DESC, has_loops DESC, to_ts - from_ts DESC, "      \
    "launch"

static void describe(struct buffer *text, sqlite3_stmt *row)
{
    buffer_append_string(text, sql_column_text(row, COLUMN_SHORT_COMMAND).data);
    if (sqlite3_column_int64(row, COLUMN_RANKS) > 1)
        buffer_printf(text, ", %lld ranks", sqlite3_column_int64(row, COLUMN_RANKS));
    if (sqlite3_column_type(row, COLUMN_FIRST_STEP) != SQLITE_NULL)
        buffer_printf(text, ", steps %lld..%lld", sqlite3_column_int64(row, COLUMN_FIRST_STEP),
                      sqlite3_column_int64(row, COLUMN_LAST_STEP));
    if (sql_column_text(row, COLUMN_OWN_JOB).size > 0)
        buffer_printf(text, " (--job %s)", sql_column_text(row, COLUMN_OWN_JOB).data);
    else if (sql_column_text(row, COLUMN_PIDS).size > 0)
        buffer_printf(text, " (--pid %s)", sql_column_text(row, COLUMN_PIDS).data);
    else
        buffer_printf(text, " (--from %s --to %s)",
                      format_ts(sqlite3_column_int64(row, COLUMN_FROM)).text,
                      format_ts(sqlite3_column_int64(row, COLUMN_TO)).text);
}

void launches_find(struct launches *launches, struct reader *reader)
{
    struct sql *sql = &reader->sql;
    SQL_FOR_EACH (row, sql, LAUNCHES, sql_int(FORM_TEXT), sql_int(MOST_PIDS),
                  sql_int(MOST_COMMAND_CHARACTERS)) {
        if (!sql_check_memory(
                sql, ARRAY_RESERVE(launches->items, launches->capacity, launches->count + 1)))
            return;
        struct launch *launch = &launches->items[launches->count++];
        *launch = (struct launch){sqlite3_column_int64(row, COLUMN_ID),
                                  sqlite3_column_type(row, COLUMN_FIRST_STEP) != SQLITE_NULL};
        launches->stepping_count += launch->has_steps;
        buffer_append_string(&launch->command, sql_column_text(row, COLUMN_COMMAND).data);
        describe(&launch->description, row);
        sql_check_memory(sql, !launch->command.failed && !launch->description.failed);
    }
}

void launches_free(struct launches *launches)
{
    for (size_t index = 0; index < launches->count; index++) {
        buffer_free(&launches->items[index].command);
        buffer_free(&launches->items[index].description);
    }
    free(launches->items);
    *launches = (struct launches){0};
}

void launch_narrow(const struct launch *launch, struct reader *reader, struct selection *selection,
                   struct hash_map *processes)
{
    *processes = HASH_MAP_OF(bool);
    SQL_FOR_EACH (row, &reader->sql,
                  "SELECT process_id FROM process_launches WHERE ifnull(launch = ?1,"
                  " job_key = (SELECT job_key FROM process_jobs WHERE process_id = ?1))",
                  sql_int(launch->id)) {
        if (selection_has_process(selection, sqlite3_column_int64(row, 0)))
            selection_add_process(reader, processes, sqlite3_column_int64(row, 0));
    }
    selection->processes = processes;
    selection->is_narrowed = true;
}

void launches_list(const struct launches *launches, size_t count, const struct launch *except,
                   struct notices *notices)
{
    size_t listed = 0;
    for (struct launch *launch = launches->items; launch < launches->items + count; launch++) {
        if (launch != except && listed++ < LAUNCHES_TO_LIST)
            NOTICE_MORE(notices, "%s", buffer_string(&launch->description));
    }
    if (listed > LAUNCHES_TO_LIST)
        NOTICE_MORE(notices, "and %zu more; the view `launches` has them all",
                    listed - LAUNCHES_TO_LIST);
}

void launches_report_mixture(struct reader *reader, const char *what, struct notices *notices)
{
    CLEANUP(launches_free) struct launches launches = {0};
    launches_find(&launches, reader);
    if (launches.stepping_count < 2)
        return;
    NOTICE(notices, "%s of %zu unrelated jobs together; the options in brackets choose one:", what,
           launches.stepping_count);
    launches_list(&launches, launches.stepping_count, NULL, notices);
}
