#include "client/formats/export/export.h"
#include "client/profctl/commands/commands.h"
#include "client/profctl/control/daemon_copy.h"
#include "client/profctl/control/view.h"
#include "schema/session/copy.h"
#include "schema/session/nameless_database.h"
#include "schema/session/session_file.h"

#include <unistd.h>

#define ENDS_IN_THE_PAST (TAKES(TO) | TAKES(AROUND) | TAKES(STEPS))

static void report(struct view *view, const char *destination, int64_t size, const char *path)
{
    const struct selection *window = &view->selection;
    say("saved %s of session %s as %s: %s", format_duration(window->to - window->from).text,
        view->session.summary.name, destination, format_size(size).text);
    AUTO_SESSION copy = {0};
    if (session_open_file(&copy, path))
        gaps_report_for(&copy.reader, &SELECT_ALL, &unsaid);
    say_notices(&unsaid);
}

/* ---- By this program ---- */

static bool show_progress(void *unused, size_t done, size_t total)
{
    (void)unused;
    progress_show("saving", done, total);
    return true;
}

static int copy_to(struct view *view, struct output *output, const char *name)
{
    CLEANUP(sql_close) struct sql out;
    sql_init(&out, NULL);
    nameless_database_connect(&out, output->file);
    struct copy_request request = {.out = &out, .name = name, .should_go_on = show_progress};
    struct failure failure;
    int result = session_copy(&view->session.reader, &view->selection, &view->session.summary,
                              &request, &failure);
    if (view_check(view) != 0)
        return EXIT_FAILURE;
    /* The source may be about to expire, or to be removed on the strength of this copy. */
    if (result == 0 && fsync(output->file) < 0)
        result = FAIL(&failure, -errno, "%m");
    if (result < 0)
        return SAY_FAILURE("cannot write %s: %s; it is as it was", output->shown_path,
                           failure.message);
    if (say_outcome(output_publish(output, &unsaid)) != 0)
        return EXIT_FAILURE;
    report(view, output->shown_path, output->file_size, output->target);
    return 0;
}

static int save_in_folder(struct view *view, const char *folder, const char *name)
{
    AUTO_BUFFER path = {0};
    session_path(&path, folder, name);
    struct failure failure;
    if (access(buffer_string(&path), F_OK) == 0 && session_name_fail_taken(name, &failure) < 0)
        return SAY_FAILURE("%s", failure.message);
    if (access(folder, W_OK) < 0)
        return SAY_FAILURE("cannot write in %s: %m; save to a file of your own with -o FILE",
                           folder);
    AUTO_OUTPUT output = {0};
    int status = say_outcome(output_create(&output, buffer_string(&path), true, &unsaid));
    return status != 0 ? status : copy_to(view, &output, name);
}

/* ---- By the daemon, which owns its folder ---- */

static int save_through_daemon(struct view *view, const char *name)
{
    uint64_t size = 0;
    if (daemon_copy_save(&view->link, view->session.summary.name, &view->selection, name, &size) !=
        0)
        return EXIT_FAILURE;
    AUTO_BUFFER path = {0};
    session_path(&path, view->link.status->folder, name);
    report(view, name, (int64_t)size, buffer_string(&path));
    return 0;
}

static int save_as(struct view *view, const struct arguments *arguments, const char *name)
{
    if (view->private_copy)
        return SAY_FAILURE("outside the group %s, you may save only to a file of your own; use "
                           "-o FILE",
                           view->link.status->group);
    AUTO_BUFFER folder = {0};
    if (catalog_folder(&view->link, &folder) != 0)
        return EXIT_FAILURE;
    AUTO_BUFFER same = {0};
    const Profd__Status *daemon = view->link.is_connected ? view->link.status : NULL;
    if (daemon && !option_value(arguments, OPTION_DIR))
        session_path(&same, daemon->folder, view->session.summary.name);
    int status = strcmp(buffer_string(&same), buffer_string(&view->path)) == 0
                     ? save_through_daemon(view, name)
                     : save_in_folder(view, buffer_string(&folder), name);
    if (status == 0)
        puts(name);
    return status;
}

static int save(const struct arguments *arguments)
{
    const char *name = option_value(arguments, OPTION_AS);
    const char *path = option_value(arguments, OPTION_SESSION_OUTPUT);
    struct failure failure;
    if (!name == !path)
        return SAY_USAGE("say where to save: either --as NAME for a session, or -o FILE");
    if (name && session_name_check_new(name, &failure) < 0)
        return SAY_USAGE("%s", failure.message);
    if (path && say_outcome(file_name_check(path, &sqlite_format.file, false, &unsaid)))
        return EXIT_USAGE;
    AUTO_OUTPUT output = {0};
    AUTO_VIEW view = {.link.wants_dumps = !arguments_have_any(arguments, ENDS_IN_THE_PAST)};
    int status = path ? say_outcome(output_create(&output, path, true, &unsaid)) : 0;
    if (status == 0)
        status = view_open_named(&view, arguments);
    if (status != 0)
        return status;
    if (name)
        return save_as(&view, arguments, name);
    AUTO_BUFFER own_name = {0};
    return copy_to(&view, &output,
                   session_name_of_file(&own_name, output.target, view.session.summary.name));
}

const struct command command_save = {
    .name = "save",
    .operands = "[SESSION] --as NAME | -o FILE",
    .summary = "copy a window into a session of its own",
    .description =
        "Copies a window of a live or stopped session into a stopped one, which never expires.\n"
        "This is the way to keep part of a rolling session, and to copy a live one. Outside the\n"
        "service's group, -o FILE saves your own processes from `recent` or a triggered session.\n",
    .examples = "  profctl save recent --last 10m --as stall\n"
                "  profctl save recent --around 03:12:40 --width 2m --job 881234 -o stall.db\n",
    .options = TAKES(AS) | TAKES(SESSION_OUTPUT) | TAKES(SESSION) | TAKES(DIR) | TAKES_WINDOW |
               TAKES_PROCESSES,
    .most_operands = 1,
    .run = save,
};
