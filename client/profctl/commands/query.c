#include "client/profctl/commands/commands.h"
#include "client/profctl/gap_report.h"
#include "client/profctl/sql_table.h"
#include "client/profctl/view.h"

#define TABLE_NAMES                                                                                \
    "spans, instants, counters, async_spans, flows, allocations, op_stats, steps, processes, "     \
    "threads, modules, errors, losses, meta, kernels, gpu_work, gpu_calls, gpus, gpu_status"

enum {
    STEPS_BETWEEN_PROGRESS = 100000
};

static int show_progress(void *unused)
{
    (void)unused;
    progress_show("querying", 0, 0);
    return 0;
}

static int report_bad_sql(sqlite3 *db)
{
    const char *message = sqlite3_errmsg(db);
    say("the query is not valid: %s", message);
    if (starts_with(message, "no such table"))
        say_more("the tables are " TABLE_NAMES);
    else if (starts_with(message, "no such column"))
        say_more("to see a table's columns: profctl query \"PRAGMA table_info(spans)\"");
    return EXIT_FAILURE;
}

static void finalize(sqlite3_stmt **statement)
{
    sqlite3_finalize(*statement);
}

static int run_query(sqlite3 *db, const char *text, enum table_format format)
{
    CLEANUP(finalize) sqlite3_stmt *rows = NULL;
    CLEANUP(finalize) sqlite3_stmt *second = NULL;
    const char *rest = NULL;
    /* This also rules out VACUUM INTO, which would write a file of its own. */
    sqlite3_limit(db, SQLITE_LIMIT_ATTACHED, 0);
    if (sqlite3_prepare_v2(db, text, -1, &rows, &rest) != SQLITE_OK)
        return report_bad_sql(db);
    if (!rows)
        return SAY_USAGE("the query is empty; try \"SELECT * FROM op_stats\"");
    if (sqlite3_prepare_v2(db, rest, -1, &second, NULL) != SQLITE_OK || second)
        return SAY_USAGE("query takes one statement; `profctl shell` runs scripts");
    if (!sqlite3_stmt_readonly(rows))
        return SAY_FAILURE(
            "query is read-only; `profctl export -o copy.db` makes a copy to change");
    sqlite3_progress_handler(db, STEPS_BETWEEN_PROGRESS, show_progress, NULL);
    return sql_table_print(rows, format);
}

static int query(const struct arguments *arguments)
{
    enum table_format format = TABLE_ALIGNED;
    if (table_format_of(arguments, &format) != 0)
        return EXIT_USAGE;
    AUTO_BUFFER text = {0};
    char block[4096];
    if (strcmp(arguments->operands.items[0], "-") != 0)
        buffer_append_string(&text, arguments->operands.items[0]);
    else
        for (size_t size; (size = fread(block, 1, sizeof block, stdin)) > 0;)
            buffer_append(&text, block, size);
    if (strlen(buffer_string(&text)) != text.size)
        return SAY_USAGE("the query holds NUL bytes; save it as UTF-8");

    AUTO_VIEW view = {0};
    int status = view_open(&view, arguments, option_value(arguments, OPTION_SESSION));
    if (status != 0)
        return status;
    /* Without a window the tables hold every row, as they do in any other SQLite. */
    if (!view.is_narrowed) {
        view.reader.known_until = INT64_MAX;
        view.reader.selection.from = INT64_MIN;
    }
    if (!view.is_plain_export)
        gaps_report_for(&view.reader);
    if (!view.is_narrowed)
        view.reader.selection.to = INT64_MAX;
    view_enable_sql(&view);
    status = view_check(&view);
    return status != 0 ? status : run_query(view.reader.sql.db, buffer_string(&text), format);
}

const struct command command_query = {
    .name = "query",
    .operands = "SQL",
    .summary = "run a read-only SQL query",
    .description =
        "Runs one read-only SQL statement; - reads it from standard input. Times and durations\n"
        "are nanoseconds. With a window or filters, the tables hold only the rows that overlap.\n"
        "\n"
        "Tables: spans, instants, counters, async_spans, flows, allocations, op_stats, steps,\n"
        "processes, threads, modules, errors, losses, meta, kernels, gpu_work, gpu_calls, gpus "
        "and\n"
        "gpu_status.\n",
    .examples =
        "  profctl query \"SELECT * FROM op_stats ORDER BY total DESC LIMIT 10\"\n"
        "  profctl query -s baseline --format csv \"SELECT step, dur FROM steps\"\n"
        "  profctl query --steps 7 \"SELECT name, dur FROM spans ORDER BY dur DESC LIMIT 5\"\n",
    .options = TAKES(TABLE_FORMAT) | TAKES_READING,
    .least_operands = 1,
    .most_operands = 1,
    .run = query,
};
