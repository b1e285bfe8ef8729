#include "client/profctl/control/view.h"

#include "client/analysis/tables/plain_views.h"
#include "client/analysis/tables/tables.h"
#include "client/profctl/cli/messages.h"
#include "client/profctl/control/private_copy.h"
#include "common/clock.h"
#include "schema/rows/redacted_rows.h"
#include "schema/session/session_file.h"
#include "schema/sqlite/nameless_database.h"

void view_close(struct view *view)
{
    if (view->is_open)
        catalog_close(&view->session.reader);
    gathering_free(&view->gathering);
    if (view->private_copy)
        fclose(view->private_copy);
    daemon_link_close(&view->link);
    buffer_free(&view->path);
    buffer_free(&view->named);
    hash_map_free(&view->processes);
}

int view_check(struct view *view)
{
    if (!view->session.reader.sql.error)
        return 0;
    return SAY_FAILURE("cannot read %s: %s",
                       view->session.reader.members ? "the sessions" : buffer_string(&view->path),
                       view->session.reader.sql.failure.message);
}

void view_enable_sql(struct view *view)
{
    analysis_views_create(&view->session.reader.sql, false);
    if (view->is_plain_export)
        return;
    if (tables_register(&view->session.reader, view_selection(view), NULL) != SQLITE_OK)
        sql_note_error(&view->session.reader.sql);
    plain_views_create(&view->session.reader, view_selection(view), view->is_narrowed);
    redacted_rows_cover_tables(&view->session.reader.sql);
}

/* ---- Narrowing ---- */

static int select_processes(struct view *view, const struct process_filter *filter)
{
    if (!process_filter_is_given(filter))
        return 0;
    process_filter_select(filter, &view->session.reader, &view->processes);
    view->session.reader.selection.processes = &view->processes;
    view->is_narrowed = true;
    if (view->processes.count > 0 || view->session.reader.sql.error)
        return 0;
    return process_filter_report_no_match(&view->session.reader, view->session.summary.name);
}

static void check_categories(struct view *view)
{
    const struct selection *selection = &view->session.reader.selection;
    struct sql *sql = &view->session.reader.sql;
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
    reader_init(&view->session.reader, NULL);
    nameless_database_connect(&view->session.reader.sql, fileno(view->private_copy));
    reader_summarise(&view->session.reader, &view->session.summary);
    return view_check(view);
}

static int open_file(struct view *view, const struct arguments *arguments)
{
    view->is_open = true;
    if (!catalog_open(&view->session.reader, buffer_string(&view->path), &view->session.summary))
        return view_check(view);
    view->is_plain_export =
        SQL_INT(&view->session.reader.sql, 0, "SELECT application_id FROM pragma_application_id") ==
        PLAIN_EXPORT_APPLICATION_ID;
    if (!view->is_plain_export && strcmp(view->session.summary.state, "stopped") != 0) {
        lease_take_for_reading(&view->session.reader.lease, buffer_string(&view->path));
        if (view->skips_flush)
            reader_summarise(&view->session.reader, &view->session.summary);
        else
            catalog_bring_up_to_date(&view->link, arguments, buffer_string(&view->path), NULL,
                                     &view->session.reader, &view->session.summary);
    }
    return view_check(view);
}

int view_require_session(struct view *view)
{
    if (!view->is_plain_export)
        return 0;
    return SAY_FAILURE("%s is a plain export, which only `query` and `shell` read, and without a "
                       "window or filters; use the session %s itself",
                       buffer_string(&view->path), view->session.summary.name);
}

/* What the command line asks of the sessions. */
struct narrowing {
    struct window_options window;
    struct process_filter filter;
    int64_t least_dur;
};

static void narrowing_free(struct narrowing *narrowing)
{
    process_filter_free(&narrowing->filter);
}

static int open_listed(struct view *view, const struct arguments *arguments,
                       const struct words *wanted, const struct narrowing *narrowing)
{
    struct gathering *gathering = &view->gathering;
    int status = gathering_list(gathering, &view->link, arguments, wanted);
    if (status != 0)
        return status;
    if (gathering->members.count == 1 && !option_value(arguments, OPTION_OFFSET) &&
        !option_value(arguments, OPTION_SKIP_UNREADABLE)) {
        if (option_value(arguments, OPTION_ALIGN))
            say("there is nothing to align, as there is one session");
        AUTO_BUFFER path = {0};
        buffer_append_string(&path, gathering->members.items[0].path);
        gathering_free(gathering);
        status = catalog_find_file(&view->link, arguments, buffer_string(&path), &view->path);
        return status != 0 ? status : open_file(view, arguments);
    }
    view->is_open = true;
    reader_init(&view->session.reader, NULL);
    status = gathering_open(gathering, &view->link, arguments, &narrowing->window,
                            &narrowing->filter, view->needs, &view->session.reader);
    if (status == 0)
        reader_summarise(&view->session.reader, &view->session.summary);
    return status != 0 ? status : view_check(view);
}

static int open_wanted(struct view *view, const struct arguments *arguments,
                       const struct words *wanted, struct narrowing *narrowing)
{
    const char *only = wanted->count == 1 ? wanted->items[0] : NULL;
    if (wanted->count <= 1 && catalog_is_for_guest(&view->link, arguments, &only))
        return open_private_copy(view, only, &narrowing->window);
    if (wanted->count > 0 && (arguments->command->options & TAKES(SESSIONS)))
        return open_listed(view, arguments, wanted, narrowing);
    if (option_value(arguments, OPTION_OFFSET) || option_value(arguments, OPTION_ALIGN))
        return SAY_USAGE(
            "--align and --offset are for several sessions; name them, or their folder");
    int status = catalog_find_file(&view->link, arguments, only, &view->path);
    return status != 0 ? status : open_file(view, arguments);
}

/* One that was chosen is named outright, as another may be chosen next time. */
static void note_names(struct view *view, const struct arguments *arguments,
                       const struct words *wanted)
{
    view->arguments = arguments;
    for (size_t index = 0; index < wanted->count; index++)
        buffer_append(&view->named, wanted->items[index], strlen(wanted->items[index]) + 1);
    if (wanted->count > 0)
        return;
    const char *path = buffer_string(&view->path);
    const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    buffer_append(&view->named, name,
                  strlen(name) - (ends_with(name, SESSION_SUFFIX) ? strlen(SESSION_SUFFIX) : 0));
    buffer_append_byte(&view->named, '\0');
}

int view_open_many(struct view *view, const struct arguments *arguments, const struct words *wanted)
{
    view->processes = HASH_MAP_OF(bool);
    CLEANUP(narrowing_free) struct narrowing narrowing = {0};
    if (window_parse(arguments, &narrowing.window) ||
        option_duration(arguments, OPTION_MIN_DUR, &narrowing.least_dur) ||
        process_filter_parse(arguments, &narrowing.filter))
        return EXIT_USAGE;
    if (view->wants_a_moment)
        narrowing.window.width = 1;
    int status = open_wanted(view, arguments, wanted, &narrowing);
    if (status != 0)
        return status;

    note_names(view, arguments, wanted);
    struct selection *selection = &view->session.reader.selection;
    selection->least_dur = narrowing.least_dur;
    selection->categories = arguments->values[OPTION_CATEGORY].items;
    selection->category_count = arguments->values[OPTION_CATEGORY].count;
    view->is_narrowed =
        narrowing.window.is_given || selection->least_dur > 0 || selection->category_count > 0;
    view->session.reader.known_until = view->session.summary.last_ts;
    status = select_processes(view, &narrowing.filter);
    if (status == 0 && view->is_narrowed)
        status = view_require_session(view);
    if (status == 0)
        status = window_resolve(&narrowing.window, &view->session.summary, &view->session.reader);
    if (status == 0)
        check_categories(view);
    return status != 0 ? status : view_check(view);
}

int view_open(struct view *view, const struct arguments *arguments, const char *wanted)
{
    return view_open_many(view, arguments, &(struct words){(char **)&wanted, wanted != NULL});
}

int view_open_named(struct view *view, const struct arguments *arguments)
{
    struct words wanted = {0};
    const char *only = NULL;
    int status = 0;
    if (arguments->command->options & TAKES(SESSIONS)) {
        status = arguments_sessions(arguments, 0, arguments->operands.count, &wanted);
        status = status != 0 ? status : view_open_many(view, arguments, &wanted);
    } else {
        status = arguments_session(arguments, &only);
        status = status != 0 ? status : view_open(view, arguments, only);
    }
    free(wanted.items);
    return status != 0 ? status : view_require_session(view);
}
