#include "client/analysis/session/process_filter.h"

#include "client/profctl/cli/messages.h"
#include "common/job_id.h"
#include "common/json.h"
#include "common/utf8.h"
#include "schema/session/members.h"

enum {
    PROCESSES_TO_LIST = 12
};

static int append_list(struct buffer *json, const struct arguments *arguments, enum option option)
{
    const struct words *values = &arguments->values[option];
    for (size_t index = 0; index < values->count; index++) {
        AUTO_FREE char *copy = strdup(values->items[index]);
        for (char *rest = copy, *word = NULL; (word = strsep(&rest, ","));) {
            int64_t number = 0;
            if (option != OPTION_HOST && parse_integer(word, &number) < 0)
                return SAY_USAGE("--%s '%s' is not a number, nor a list such as 0,3",
                                 option_name(option), values->items[index]);
            buffer_append_byte(json, json->size ? ',' : '[');
            if (option == OPTION_HOST)
                json_append_string(json, text_of(word));
            else
                json_append_integer(json, number);
        }
    }
    buffer_append_string(json, json->size ? "]" : "");
    return 0;
}

int process_filter_parse(const struct arguments *arguments, struct process_filter *filter)
{
    filter->job = option_value(arguments, OPTION_JOB);
    if (append_list(&filter->ranks, arguments, OPTION_RANK) ||
        append_list(&filter->pids, arguments, OPTION_PID) ||
        append_list(&filter->hosts, arguments, OPTION_HOST))
        return EXIT_USAGE;
    return 0;
}

bool process_filter_is_given(const struct process_filter *filter)
{
    return filter->job || filter->ranks.size + filter->pids.size + filter->hosts.size > 0;
}

void process_filter_free(struct process_filter *filter)
{
    buffer_free(&filter->ranks);
    buffer_free(&filter->pids);
    buffer_free(&filter->hosts);
}

void process_filter_select(const struct process_filter *filter, struct reader *reader,
                           struct hash_map *processes)
{
    AUTO_BUFFER job = {0}; /* as it is stored */
    utf8_append_repaired(&job, text_of(filter->job ? filter->job : ""));
    sql_check_memory(&reader->sql, !job.failed);
    /* The host's own counters are those of process 0. */
    SQL_ROWS rows = SQL_QUERY(
        &reader->sql,
        "SELECT process_id, job FROM (SELECT process_id, job, rank, pid, host FROM main.processes"
        " UNION ALL SELECT 0, NULL, NULL, NULL, value FROM main.meta WHERE key = 'host')"
        " WHERE (NOT ?1 OR job NOT NULL) AND (?2 = '' OR rank IN (SELECT value FROM json_each(?2)))"
        " AND (?3 = '' OR pid IN (SELECT value FROM json_each(?3)))"
        " AND (?4 = '' OR host IN (SELECT value FROM json_each(?4)))",
        sql_int(filter->job != NULL), sql_text(buffer_text(&filter->ranks)),
        sql_text(buffer_text(&filter->pids)), sql_text(buffer_text(&filter->hosts)));
    while (sql_next(&reader->sql, rows)) {
        if (!filter->job || job_ids_match(buffer_string(&job), sql_column_text(rows, 1).data))
            selection_add_process(reader, processes, sqlite3_column_int64(rows, 0));
    }
}

int process_filter_report_no_match(struct reader *reader, const char *session)
{
    say(reader->members ? "no process in the %s matches; they have:"
                        : "no process in session %s matches; it has:",
        session);
    struct sql *sql = &reader->sql;
    SQL_ROWS rows = SQL_QUERY(
        sql,
        "SELECT name || ':' || coalesce(' --pid ' || pid, '') || coalesce(' --job ' || job, '')"
        " || coalesce(' --rank ' || rank, '') || coalesce(' --host ' || host, '')"
        " FROM main.processes WHERE process_id < ?",
        sql_int(FIRST_HOST_ID));
    size_t count = 0;
    while (count++ < PROCESSES_TO_LIST && sql_next(sql, rows))
        say_more("%s", sql_column_text(rows, 0).data);
    if (count > PROCESSES_TO_LIST || count == 1)
        say_more("%s", count == 1 ? "no processes" : "and perhaps more: see the `processes` table");
    return EXIT_FAILURE;
}
