#include "client/analysis/session/gap_notices.h"
#include "client/profctl/cli/gap_report.h"
#include "client/profctl/cli/sql_table.h"
#include "client/profctl/commands/commands.h"
#include "client/profctl/control/view.h"
#include "common/clock.h"
#include "common/redact.h"
#include "schema/session/scan.h"
#include "schema/session/session_file.h"

/* A process that is not frozen reports at least this often. */
#define USUAL_SILENCE (2 * SECOND)

struct stacks {
    struct reader *reader;
    struct table table;
    int64_t moment;
    bool shows_endings; /* what a process that had ended by then was in when it did */
    bool is_indented;
};

enum process_column {
    PROCESS_ID,
    PROCESS_PID,
    PROCESS_RANK,
    PROCESS_NAME,
    PROCESS_LAST_TS,
    PROCESS_HOST,
};

static struct cell redacted_cell(struct buffer *storage, sqlite3_stmt *row, int column)
{
    return redact(storage, sql_column_text(row, column), FORM_TEXT)
               ? cell_text(buffer_text(storage))
               : sql_table_cell(row, column);
}

static void add_row(struct stacks *stacks, sqlite3_stmt *process, const struct loaded_chunk *chunk,
                    const struct event *span, int64_t ts)
{
    struct reader *reader = stacks->reader;
    SQL_ROWS thread =
        SQL_QUERY(&reader->sql, "SELECT tid, name FROM main.threads WHERE thread_id = ?",
                  sql_int(chunk->ref.thread_id));
    bool has_thread = sql_next(&reader->sql, thread);
    struct step_finder step = {0};
    bool is_in_step = reader_find_step(reader, &step, chunk->ref.process_id, ts);
    const struct name *name = reader_name(reader, span->name_id);
    AUTO_BUFFER shown = {0};
    buffer_printf(&shown, "%*s", stacks->is_indented ? 2 * (int)CLAMP(span->depth, 0, 20) : 0, "");
    buffer_append(&shown, name->text.data, name->text.size);
    AUTO_BUFFER args = {0};
    if (span->arg_count > 0 || !stacks->is_indented)
        event_append_args_object(&args, &chunk->list, span);
    AUTO_BUFFER process_name = {0};
    AUTO_BUFFER thread_name = {0};
    struct cell cells[] = {
        sql_table_cell(process, PROCESS_PID),
        sql_table_cell(process, PROCESS_RANK),
        redacted_cell(&process_name, process, PROCESS_NAME),
        has_thread ? sql_table_cell(thread, 0) : (struct cell){0},
        has_thread ? redacted_cell(&thread_name, thread, 1) : (struct cell){0},
        cell_number(is_in_step ? CELL_INTEGER : CELL_NULL, step.number),
        cell_number(CELL_INTEGER, span->depth),
        cell_text(buffer_text(&shown)),
        cell_text(name->category),
        cell_number(CELL_DURATION, ts - span->ts),
        cell_number(CELL_BOOLEAN, (span->flags & EVENT_START_UNKNOWN) != 0),
        cell_string(buffer_string(&args)),
        sql_table_cell(process, PROCESS_HOST),
    };
    table_add_row(&stacks->table, cells);
}

static void add_process(struct stacks *stacks, sqlite3_stmt *process)
{
    struct reader *reader = stacks->reader;
    int64_t last_ts = sqlite3_column_int64(process, PROCESS_LAST_TS);
    int64_t ts = MIN(stacks->moment, last_ts);
    size_t rows_before = stacks->table.row_count;
    CLEANUP(plan_free) struct plan plan = {0};
    plan_make(reader, &reader->selection, EVENT_SPAN,
              &(struct plan_filter){ts, ts, sqlite3_column_int64(process, PROCESS_ID)}, &plan);
    CLEANUP(span_walk_end) struct span_walk walk = {.reader = reader, .plan = &plan};
    for (const struct event *span; (span = span_walk_next(&walk));) {
        if (span_is_running_at(span, ts))
            add_row(stacks, process, walk.chunk, span, ts);
    }
    if (stacks->table.row_count > rows_before && stacks->moment - last_ts > USUAL_SILENCE)
        say("pid %lld is shown as it was %s earlier, when it was last heard from",
            sqlite3_column_int64(process, PROCESS_PID),
            format_duration(stacks->moment - last_ts).text);
}

static void add_processes(struct stacks *stacks)
{
    struct reader *reader = stacks->reader;
    SQL_ROWS rows =
        SQL_QUERY(&reader->sql,
                  "SELECT process_id, pid, rank, name, last_ts, host FROM main.processes"
                  " WHERE start_ts <= ?1 AND (?2 OR end_ts IS NULL OR end_ts >= ?1)"
                  " ORDER BY job, rank, pid, process_id",
                  sql_int(stacks->moment), sql_int(stacks->shows_endings));
    while (sql_next(&reader->sql, rows)) {
        if (selection_has_process(&reader->selection, sqlite3_column_int64(rows, PROCESS_ID)))
            add_process(stacks, rows);
    }
}

/* A single time that was typed is the moment; of a whole window, its end is. */
static int64_t moment_of(const struct arguments *arguments, const struct selection *window)
{
    if (option_value(arguments, OPTION_AT) || option_value(arguments, OPTION_AROUND) ||
        (option_value(arguments, OPTION_FROM) && !option_value(arguments, OPTION_TO)))
        return window->from;
    if (option_value(arguments, OPTION_STEPS))
        return MAX(window->to - 1, window->from);
    return window->to;
}

static bool has_time(const struct arguments *arguments)
{
    return arguments_have_any(arguments, TAKES_WINDOW | TAKES(AT));
}

static int show_stacks(const struct arguments *arguments)
{
    static const char *const columns[] = {"pid",           "rank",  "process", "tid",      "thread",
                                          "step",          "depth", "name",    "category", "dur",
                                          "start_unknown", "args",  "host"};
    enum table_format format = TABLE_ALIGNED;
    AUTO_VIEW view = {.wants_a_moment = true};
    int status = table_format_of(arguments, &format);
    if (status == 0)
        status = view_open_named(&view, arguments);
    if (status != 0)
        return status;
    struct selection *window = &view.session.reader.selection;
    bool is_live = strcmp(view.session.summary.state, "stopped") != 0 ||
                   (view.private_copy && strcmp(view.session.summary.name, SESSION_RECENT) == 0);
    struct stacks stacks = {.reader = &view.session.reader,
                            .moment = moment_of(arguments, window),
                            .shows_endings = !is_live && !has_time(arguments),
                            .is_indented = format == TABLE_ALIGNED};
    if (stacks.shows_endings)
        say(view.session.reader.members
                ? "the %s have stopped; this is where each process was when it or its session ended"
                : "session %s has stopped; this is where each process was when it or the session "
                  "ended",
            view.session.summary.name);
    window->from = stacks.moment - !has_time(arguments);
    window->to = window->from + 1;
    say_gaps(&view.session.reader, &view.session.reader.selection, gaps_report_for);
    window->from = INT64_MIN;
    window->to = INT64_MAX;
    status = table_begin(&stacks.table, format, columns,
                         COUNT_OF(columns) - (stacks.is_indented && !view.session.reader.members));
    if (status == 0) {
        add_processes(&stacks);
        status = view_check(&view);
    }
    if (status == 0 && stacks.table.row_count == 0)
        say("no thread is inside a span");
    status = status != 0 ? status : table_end(&stacks.table);
    table_free(&stacks.table);
    return status;
}

const struct command command_stacks = {
    .name = "stacks",
    .operands = "[SESSION]...",
    .summary = "show what each thread is inside, and for how long",
    .description =
        "Shows the spans that each thread is inside, outermost first, with how long it has been\n"
        "in each. With --at or --around it shows that moment, and with another window its end.\n"
        "With `start_unknown`, a span began before the recording, and is older than it shows.\n",
    .examples = "  profctl stacks\n"
                "  profctl stacks recent --job 881234\n"
                "  profctl stacks recent --at 03:12:40 --format json\n",
    .options = TAKES(AT) | TAKES(TABLE_FORMAT) | TAKES_MANY | TAKES(DIR) |
               (TAKES_WINDOW & ~TAKES(WIDTH)) | TAKES_PROCESSES,
    .most_operands = SIZE_MAX,
    .prefers_live = true,
    .run = show_stacks,
};
