#include "client/profctl/view.h"

#include "client/profctl/messages.h"
#include "client/profctl/nameless_database.h"
#include "client/profctl/private_copy.h"
#include "client/profctl/window.h"
#include "common/clock.h"
#include "schema/session_file.h"

#include <inttypes.h>

enum {
    PROCESSES_TO_LIST = 12
};

void view_close(struct view *view)
{
    if (view->is_open)
        catalog_close(&view->reader);
    if (view->private_copy)
        fclose(view->private_copy);
    daemon_link_close(&view->link);
    buffer_free(&view->path);
    hash_map_free(&view->processes);
}

int view_check(struct view *view)
{
    if (!view->reader.sql.error)
        return 0;
    return SAY_FAILURE("cannot read %s: %s", buffer_string(&view->path),
                       view->reader.sql.failure.message);
}

/* ---- Choosing processes ---- */

/* Appends the option's numbers as a JSON array, or nothing if it is not given. */
static int append_numbers(struct buffer *json, const struct arguments *arguments,
                          enum option option)
{
    const struct words *values = &arguments->values[option];
    for (size_t index = 0; index < values->count; index++) {
        AUTO_FREE char *copy = strdup(values->items[index]);
        for (char *rest = copy, *word = NULL; (word = strsep(&rest, ","));) {
            int64_t number = 0;
            if (parse_integer(word, &number) < 0)
                return SAY_USAGE("--%s '%s' is not a number, nor a list such as 0,3",
                                 option_name(option), values->items[index]);
            buffer_printf(json, "%c%" PRId64, json->size ? ',' : '[', number);
        }
    }
    buffer_append_string(json, json->size ? "]" : "");
    return 0;
}

static int report_no_process(struct view *view)
{
    say("no process in session %s matches; it has:", view->session.name);
    struct sql *sql = &view->reader.sql;
    SQL_ROWS rows =
        SQL_QUERY(sql, "SELECT name || ': --pid ' || pid || coalesce(' --job ' || job, '')"
                       " || coalesce(' --rank ' || rank, '') FROM main.processes");
    size_t count = 0;
    while (count++ < PROCESSES_TO_LIST && sql_next(sql, rows))
        say_more("%s", sql_column_text(rows, 0).data);
    if (count > PROCESSES_TO_LIST || count == 1)
        say_more("%s", count == 1 ? "no processes" : "and perhaps more: see the `processes` table");
    return EXIT_FAILURE;
}

static int select_processes(struct view *view, const char *job, struct text ranks, struct text pids)
{
    if (!job && ranks.size == 0 && pids.size == 0)
        return 0;
    struct sql *sql = &view->reader.sql;
    SQL_ROWS rows = SQL_QUERY(sql,
                              "SELECT process_id FROM main.processes WHERE (?1 IS NULL OR job = ?1)"
                              " AND (?2 = '' OR rank IN (SELECT value FROM json_each(?2)))"
                              " AND (?3 = '' OR pid IN (SELECT value FROM json_each(?3)))",
                              sql_string(job), sql_text(ranks), sql_text(pids));
    while (sql_next(sql, rows))
        sql_check_memory(sql,
                         hash_map_put(&view->processes, MAP_KEY(sqlite3_column_int64(rows, 0), 0)));
    view->reader.selection.processes = &view->processes;
    view->is_narrowed = true;
    return view->processes.count > 0 || sql->error ? 0 : report_no_process(view);
}

static void check_categories(struct view *view)
{
    const struct selection *selection = &view->reader.selection;
    struct sql *sql = &view->reader.sql;
    for (size_t index = 0; index < selection->category_count; index++) {
        if (starts_with(selection->categories[index], "profd.") ||
            SQL_INT(sql, 0, "SELECT 1 FROM main.names WHERE category = ?",
                    sql_string(selection->categories[index])))
            continue;
        SQL_ROWS row =
            SQL_QUERY(sql, "SELECT group_concat(category, ', ') FROM"
                           " (SELECT DISTINCT category FROM main.names ORDER BY 1 LIMIT 30)");
        if (sql_next(sql, row))
            say("no event has the category '%s'; there are: %s", selection->categories[index],
                sql_column_text(row, 0).data);
    }
}

/* ---- Opening ---- */

/* A live session ends, for this view, at the moment up to which everything has been stored. */
static void bring_up_to_date(struct view *view, const struct arguments *arguments)
{
    const Profd__SessionStatus *recording =
        catalog_recording_of(&view->link, arguments, buffer_string(&view->path));
    Profd__Request request = PROFD__REQUEST__INIT;
    request.command = PROFD__COMMAND__FLUSH;
    request.session = recording ? recording->name : "";
    const Profd__Reply *reply = recording ? daemon_link_exchange(&view->link, &request) : NULL;
    reader_summarise(&view->reader, &view->session);
    bool has_stopped = strcmp(view->session.state, "stopped") == 0;
    if (recording && (!has_stopped || (reply && reply->n_silent > 0)))
        daemon_link_report(&view->link, reply);
    if (has_stopped)
        return;
    if (reply && reply->outcome == PROFD__OUTCOME__DONE)
        view->session.last_ts = MAX(reply->complete_until, view->session.first_ts);
    else if (recording)
        say("reading what is stored of session %s", view->session.name);
    else
        say("session %s was not stopped, and no daemon can bring it up to date; reading what is "
            "stored",
            view->session.name);
}

/* The daemon cuts the window out. Steps are looked up again here, where a doubt can be explained.
 */
static int open_private_copy(struct view *view, const char *name, struct window_options *window)
{
    if (view->wants_a_moment && !window->is_given && strcmp(name, SESSION_RECENT) == 0)
        window->from = (struct typed_time){TIME_BEFORE_END, MILLISECOND};
    buffer_append_string(&view->path, name);
    int status = private_copy_fetch(&view->link, name, window, &view->private_copy);
    if (status != 0)
        return status;
    window->from = (struct typed_time){TIME_AFTER_START, 0};
    window->to = (struct typed_time){TIME_BEFORE_END, 0};
    window->has_middle = false;
    view->is_open = true;
    reader_init(&view->reader, NULL);
    nameless_database_connect(&view->reader.sql, fileno(view->private_copy));
    reader_summarise(&view->reader, &view->session);
    return view_check(view);
}

static int open_file(struct view *view, const struct arguments *arguments, const char *wanted)
{
    int status = catalog_find_file(&view->link, arguments, wanted, &view->path);
    if (status != 0)
        return status;
    view->is_open = true;
    if (!catalog_open(&view->reader, buffer_string(&view->path), &view->session))
        return view_check(view);
    view->is_plain_export =
        SQL_INT(&view->reader.sql, 0, "SELECT application_id FROM pragma_application_id") ==
        PLAIN_EXPORT_APPLICATION_ID;
    if (!view->is_plain_export && strcmp(view->session.state, "stopped") != 0) {
        lease_take_for_reading(&view->reader.lease, buffer_string(&view->path));
        bring_up_to_date(view, arguments);
    }
    return view_check(view);
}

int view_require_session(struct view *view)
{
    if (!view->is_plain_export)
        return 0;
    return SAY_FAILURE("%s is a plain export, which only `query` and `shell` read, and without a "
                       "window or filters; use the session %s itself",
                       buffer_string(&view->path), view->session.name);
}

int view_open(struct view *view, const struct arguments *arguments, const char *wanted)
{
    view->processes = HASH_MAP_OF(bool);
    struct window_options window;
    int64_t least_dur = 0;
    AUTO_BUFFER ranks = {0};
    AUTO_BUFFER pids = {0};
    if (window_parse(arguments, &window) ||
        option_duration(arguments, OPTION_MIN_DUR, &least_dur) ||
        append_numbers(&ranks, arguments, OPTION_RANK) ||
        append_numbers(&pids, arguments, OPTION_PID))
        return EXIT_USAGE;
    if (view->wants_a_moment)
        window.width = 1;
    int status = catalog_is_for_guest(&view->link, arguments, &wanted)
                     ? open_private_copy(view, wanted, &window)
                     : open_file(view, arguments, wanted);
    if (status != 0)
        return status;

    struct selection *selection = &view->reader.selection;
    selection->least_dur = least_dur;
    selection->categories = arguments->values[OPTION_CATEGORY].items;
    selection->category_count = arguments->values[OPTION_CATEGORY].count;
    view->is_narrowed = window.is_given || least_dur > 0 || selection->category_count > 0;
    view->reader.known_until = view->session.last_ts;
    status = select_processes(view, option_value(arguments, OPTION_JOB), buffer_text(&ranks),
                              buffer_text(&pids));
    if (status == 0 && view->is_narrowed)
        status = view_require_session(view);
    if (status == 0)
        status = window_resolve(&window, &view->session, &view->reader);
    if (status == 0)
        check_categories(view);
    return status != 0 ? status : view_check(view);
}

int view_open_named(struct view *view, const struct arguments *arguments)
{
    const char *wanted = NULL;
    int status = arguments_session(arguments, &wanted);
    if (status == 0)
        status = view_open(view, arguments, wanted);
    return status != 0 ? status : view_require_session(view);
}
