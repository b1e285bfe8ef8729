#include "client/profctl/control/view.h"

#include "client/profctl/cli/messages.h"
#include "client/profctl/control/private_copy.h"
#include "common/clock.h"
#include "schema/session/session_file.h"

void view_close(struct view *view)
{
    session_close(&view->session);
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
    AUTO_NOTICES(notices);
    return say_notices(&notices, session_check(&view->session, &notices));
}

void view_enable_sql(struct view *view)
{
    session_enable_sql(&view->session, view_selection(view), view->is_narrowed);
}

/* ---- Opening ---- */

/* The daemon cuts the window out. Steps are looked up again here, where a doubt can be explained.
 */
static int open_private_copy(struct view *view, const char *name, struct window *window)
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
    session_open_descriptor(&view->session, fileno(view->private_copy), buffer_string(&view->path));
    return view_check(view);
}

static int open_file(struct view *view, const struct arguments *arguments)
{
    if (!session_open_file(&view->session, buffer_string(&view->path)))
        return view_check(view);
    view->is_plain_export = view->session.is_plain_export;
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
    struct window window;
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

static int narrow(struct view *view, const struct narrowing *narrowing, struct notices *notices)
{
    struct session *session = &view->session;
    struct selection *selection = view_selection(view);
    const struct words *categories = &view->arguments->values[OPTION_CATEGORY];
    *selection = (struct selection){INT64_MIN,         INT64_MAX,         NULL,
                                    categories->items, categories->count, narrowing->least_dur};
    session->reader.known_until = session->summary.last_ts;
    int result = 0;
    if (process_filter_is_given(&narrowing->filter)) {
        selection->processes = &view->processes;
        result = process_filter_resolve(&narrowing->filter, session, &view->processes, notices);
    }
    view->is_narrowed = narrowing->window.is_given || selection->processes ||
                        selection->least_dur > 0 || selection->category_count > 0;
    if (result == 0 && view->is_narrowed && view_require_session(view) != 0)
        return -ENOTSUP;
    if (result == 0)
        result = window_resolve(&narrowing->window, session, selection, notices);
    if (result == 0)
        categories_check(session, selection, notices);
    return result;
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
    AUTO_NOTICES(notices);
    status = say_notices(&notices, narrow(view, &narrowing, &notices));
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
