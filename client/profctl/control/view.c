#include "client/profctl/control/view.h"

#include "client/profctl/cli/messages.h"
#include "client/profctl/control/daemon_copy.h"
#include "common/clock.h"
#include "schema/session/session_file.h"

void view_close(struct view *view)
{
    session_close(&view->session);
    merge_free(view->merge);
    if (view->private_copy)
        fclose(view->private_copy);
    daemon_link_close(&view->link);
    buffer_free(&view->path);
    buffer_free(&view->named);
    hash_map_free(&view->processes);
}

int view_check(struct view *view)
{
    return say_outcome(session_check(&view->session, &unsaid));
}

/* A private copy has always stopped, whatever its source does. */
bool view_is_live(const struct view *view)
{
    const struct session_summary *summary = &view->session.summary;
    return view->private_copy ? strcmp(summary->name, SESSION_RECENT) == 0
                              : !session_is_stopped(summary);
}

/* ---- Opening ---- */

/* The daemon cuts the window out. Steps are looked up again here, where a doubt can be explained.
 */
static int open_private_copy(struct view *view, const char *name, struct selection_request *part)
{
    struct window *window = &part->window;
    if (view->wants_a_moment && !window->is_given && strcmp(name, SESSION_RECENT) == 0)
        window->from = (struct typed_time){TIME_BEFORE_END, MILLISECOND};
    buffer_append_string(&view->path, name);
    if (daemon_copy_fetch(&view->link, name, window,
                          view->needs.is_for_stacks ? &part->filter : NULL,
                          &view->private_copy) != 0)
        return EXIT_FAILURE;
    window->from = (struct typed_time){TIME_AFTER_START, 0};
    window->to = (struct typed_time){TIME_BEFORE_END, 0};
    window->has_middle = false;
    session_open_descriptor(&view->session, fileno(view->private_copy), buffer_string(&view->path));
    return 0;
}

static int open_file(struct view *view, const char *wanted)
{
    if (catalog_find_file(&view->link, wanted, &view->path) != 0)
        return EXIT_FAILURE;
    struct session *session = &view->session;
    bool is_open = session_open_file(session, buffer_string(&view->path));
    if (!is_open || session->is_plain_export || session_is_stopped(&session->summary))
        return 0;
    lease_take_for_reading(&session->reader.lease, session->path);
    if (view->skips_flush)
        reader_summarise(&session->reader, &session->summary);
    else
        catalog_bring_up_to_date(&view->link, session->path, NULL, &session->reader,
                                 &session->summary);
    return 0;
}

static void say_damage(const struct member *member, const char *reason)
{
    say("skipping what cannot be read of %s: %s", member->path, reason);
}

static bool flush_member(void *context, const char *path, const char *label, struct reader *reader,
                         struct session_summary *summary)
{
    struct view *view = context;
    say_notices(&unsaid);
    return catalog_bring_up_to_date(&view->link, path, label, reader, summary);
}

static int open_merged(struct view *view, const struct selection_request *part)
{
    const struct arguments *arguments = view->arguments;
    size_t offset_count = arguments->values[OPTION_OFFSET].count;
    AUTO_FREE struct clock_offset *offsets = calloc(offset_count + 1, sizeof *offsets);
    int status = offsets ? clock_offsets_parse(arguments, offsets) : SAY_FAILURE("out of memory");
    if (status != 0)
        return status;
    struct merge_request request = {
        .wanted = part,
        .needs = view->needs,
        .aligns_clocks = option_value(arguments, OPTION_ALIGN),
        .offsets = offsets,
        .offset_count = offset_count,
        .on_damage = option_value(arguments, OPTION_SKIP_UNREADABLE) ? say_damage : NULL,
        .flush = flush_member,
        .context = view};
    int result = merge_open(view->merge, &request, &view->session);
    if (result == -EBADMSG)
        NOTICE_MORE(&unsaid, "--skip-unreadable goes on without it");
    return say_outcome(result);
}

static int add_to_merge(struct view *view, const char *wanted)
{
    AUTO_BUFFER path = {0};
    if (catalog_is_path(wanted))
        buffer_append_string(&path, wanted);
    else if (catalog_find_file(&view->link, wanted, &path) != 0)
        return EXIT_FAILURE;
    return say_outcome(merge_add(view->merge, buffer_string(&path), wanted));
}

static int open_listed(struct view *view, const struct words *wanted,
                       const struct selection_request *part)
{
    view->merge = merge_new(&unsaid);
    if (!view->merge)
        return SAY_FAILURE("out of memory");
    for (size_t index = 0; index < wanted->count; index++) {
        if (add_to_merge(view, wanted->items[index]) != 0)
            return EXIT_FAILURE;
    }
    const char *only = merge_end_list(view->merge);
    say_notices(&unsaid);
    if (!only || arguments_have_any(view->arguments, TAKES(OFFSET) | TAKES(SKIP_UNREADABLE)))
        return open_merged(view, part);
    if (option_value(view->arguments, OPTION_ALIGN))
        say("there is nothing to align, as there is one session");
    return open_file(view, only);
}

static int open_wanted(struct view *view, const struct words *wanted,
                       struct selection_request *part)
{
    const struct arguments *arguments = view->arguments;
    const char *only = wanted->count == 1 ? wanted->items[0] : NULL;
    if (wanted->count <= 1 && catalog_needs_private_copy(&view->link, &only))
        return open_private_copy(view, only, part);
    if (wanted->count > 0 && (arguments->command->options & TAKES(SESSIONS)))
        return open_listed(view, wanted, part);
    if (option_value(arguments, OPTION_OFFSET) || option_value(arguments, OPTION_ALIGN))
        return SAY_USAGE(
            "--align and --offset are for several sessions; name them, or their folder");
    return open_file(view, only);
}

/* One that was chosen is named outright, as another may be chosen next time. */
static void note_names(struct view *view, const struct words *wanted)
{
    for (size_t index = 0; index < wanted->count; index++)
        buffer_append(&view->named, wanted->items[index], strlen(wanted->items[index]) + 1);
    if (wanted->count > 0)
        return;
    const char *name = basename(buffer_string(&view->path));
    buffer_append(&view->named, name,
                  strlen(name) - (ends_with(name, SESSION_SUFFIX) ? strlen(SESSION_SUFFIX) : 0));
    buffer_append_byte(&view->named, '\0');
}

static int open_many(struct view *view, const struct arguments *arguments,
                     const struct words *wanted)
{
    view->arguments = view->link.arguments = arguments;
    view->processes = HASH_MAP_OF(bool);
    CLEANUP(selection_request_free) struct selection_request part = {0};
    if (selection_request_parse(arguments, &part) != 0)
        return EXIT_USAGE;
    if (view->wants_a_moment)
        part.window.width = 1;
    int status = open_wanted(view, wanted, &part);
    if (status == 0)
        status = view_check(view);
    if (status != 0)
        return status;

    note_names(view, wanted);
    view->session.reader.known_until = view->session.summary.last_ts;
    if (part.window.has_steps && !view->session.is_plain_export)
        views_create(&view->session.reader.sql, NULL);
    int result = session_select(&view->session, &part, &view->selection, &view->processes, &unsaid);
    if (result == 0 && !view->takes_plain_export)
        result = session_refuse_plain_export(&view->session, &unsaid);
    return say_outcome(result);
}

int view_open(struct view *view, const struct arguments *arguments, const char *wanted)
{
    return open_many(view, arguments, &(struct words){(char **)&wanted, wanted != NULL});
}

int view_open_operands(struct view *view, const struct arguments *arguments, size_t first,
                       size_t count)
{
    struct words wanted = {0};
    int status = arguments_sessions(arguments, first, count, &wanted);
    if (status == 0)
        status = open_many(view, arguments, &wanted);
    free(wanted.items);
    return status;
}

int view_open_named(struct view *view, const struct arguments *arguments)
{
    if (command_takes(arguments->command, OPTION_SESSIONS))
        return view_open_operands(view, arguments, 0, arguments->operands.count);
    const char *only = NULL;
    return arguments_session(arguments, &only) ? EXIT_USAGE : view_open(view, arguments, only);
}
