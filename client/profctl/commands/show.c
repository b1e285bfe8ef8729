#include "client/profctl/cli/sql_table.h"
#include "client/profctl/commands/commands.h"
#include "client/profctl/control/catalog.h"
#include "client/profctl/control/view.h"
#include "schema/session/session_file.h"

enum {
    LABEL_WIDTH = 13
};

static void print_facts(const char *const *names, const struct cell *cells, size_t count)
{
    for (size_t index = 0; index < count; index++) {
        AUTO_BUFFER value = {0};
        cell_append_shown(&value, &cells[index]);
        if (value.size > 0)
            printf("%s:%*s%s\n", names[index], LABEL_WIDTH - (int)strlen(names[index]), "",
                   buffer_string(&value));
    }
}

static int print_processes(struct sql *sql)
{
    SQL_ROWS rows = SQL_QUERY(sql, "SELECT pid, ppid, name, job, rank, ended, command"
                                   " FROM process_endings ORDER BY start_ts LIMIT 50");
    putchar('\n');
    return rows ? sql_table_print(rows, TABLE_ALIGNED) : 0;
}

static int print_summary(struct view *view, enum table_format format)
{
    static const char *const names[] = {
        "name",        "state",   "path",  "size",       "host",        "start",  "dur",
        "processes",   "threads", "spans", "first_step", "last_step",   "errors", "lost",
        "detail_from", "trigger", "gpu",   "versions",   "history_from"};
    struct session *session = &view->session;
    struct sql *sql = &session->reader.sql;
    const char *path = session->path;
    session_enable_sql(session, &view->selection);
    struct session_facts facts = session_facts_of(session, &view->selection);
    if (!view->selection.is_narrowed)
        facts.lost = catalog_lost(&view->link, session, facts.lost);
    SQL_ROWS row =
        SQL_QUERY(sql, "SELECT host, threads, first_step, last_step, errors, \"trigger\","
                       " gpu, versions FROM session_overview");
    if (!sql_next(sql, row))
        return 0;
    int64_t detail_ts = session->reader.retained.whole_detail_ts;
    int64_t history_ts = MAX(session->reader.retained.whole_history_ts, session->summary.first_ts);
    struct cell cells[] = {
        cell_string(session->summary.name),
        cell_string(catalog_state(&view->link, path, &session->summary)),
        cell_string(view->private_copy ? NULL : path),
        cell_number(view->private_copy ? CELL_NULL : CELL_SIZE, session_file_size(path)),
        sql_table_cell(row, 0),
        cell_number(CELL_TIME, session->summary.first_ts),
        cell_number(CELL_DURATION, session->summary.last_ts - session->summary.first_ts),
        cell_number(CELL_COUNT, facts.processes),
        cell_number(CELL_COUNT, sqlite3_column_int64(row, 1)),
        cell_number(CELL_COUNT, facts.spans),
        sql_table_cell(row, 2),
        sql_table_cell(row, 3),
        cell_number(CELL_COUNT, sqlite3_column_int64(row, 4)),
        cell_number(CELL_COUNT, facts.lost),
        cell_number(detail_ts ? CELL_TIME : CELL_NULL, detail_ts),
        sql_table_cell(row, 5),
        sql_table_cell(row, 6),
        sql_table_cell(row, 7),
        cell_number(history_ts < detail_ts ? CELL_TIME : CELL_NULL, history_ts),
    };
    if (format == TABLE_ALIGNED) {
        print_facts(names, cells, COUNT_OF(cells));
        return facts.processes > 0 ? print_processes(sql) : 0;
    }
    AUTO_TABLE table = table_new(format, names, COUNT_OF(names));
    table_add_row(&table, cells);
    return table_end(&table);
}

static int show(const struct arguments *arguments)
{
    AUTO_VIEW view = {0};
    int status = view_open_named(&view, arguments);
    if (status == 0)
        status = print_summary(&view, arguments->format);
    if (status != 0)
        return status;
    launches_report_mixture(&view.session.reader, "the steps and counts are", &unsaid);
    gaps_report_for(&view.session.reader, &view.selection, &unsaid);
    return view_check(&view);
}

const struct command command_show = {
    .name = "show",
    .operands = "[SESSION]",
    .summary = "describe one session",
    .description = "Describes a session: when it ran, what it holds and misses, and its first 50\n"
                   "processes.\n",
    .examples = "  profctl show baseline\n"
                "  profctl show ./copied.db --format json\n",
    .options = TAKES(SESSION) | TAKES(TABLE_FORMAT) | TAKES_PROCESSES | TAKES(DIR),
    .most_operands = 1,
    .run = show,
};
