#include "client/profctl/control/top_watch.h"

#include "client/profctl/cli/messages.h"
#include "client/profctl/control/catalog.h"
#include "client/profctl/control/view.h"

#define CHECK_PERIOD (2 * SECOND)

static void ask_daemon(struct watch *watch, struct view *view)
{
    if (view->private_copy || !view_is_live(view))
        return;
    const Profd__SessionStatus *recording = catalog_recording_of(&view->link, view->session.path);
    watch->is_interrupted = !recording;
    if (recording && !view->selection.processes)
        watch->daemon_lost = (int64_t)recording->lost;
}

static int take_snapshot(struct view *view, int64_t losses_from, struct snapshot *snapshot)
{
    return say_outcome(
        snapshot_take(&view->session, &view->selection, losses_from, snapshot, &unsaid));
}

/* A private copy has only the window, in which a slow process may not have ended a step. */
static void keep_step_times(struct snapshot *snapshot, const struct snapshot *earlier)
{
    for (size_t index = 0; index < snapshot->process_count; index++) {
        struct top_process *process = &snapshot->processes[index];
        for (size_t at = 0; process->step_time == 0 && at < earlier->process_count; at++) {
            if (earlier->processes[at].id == process->id)
                process->step_time = earlier->processes[at].step_time;
        }
    }
}

/* The daemon is asked only while the session does not grow. */
static void check_daemon(struct watch *watch, struct view *view)
{
    bool has_grown = watch->snapshot.ts != 0 && view->session.summary.last_ts > watch->snapshot.ts;
    if (!has_grown && monotonic_now() < watch->next_check)
        return;
    watch->is_interrupted = false;
    if (!has_grown)
        ask_daemon(watch, view);
    watch->next_check = monotonic_now() + CHECK_PERIOD;
}

static int look_at_end(struct watch *watch)
{
    struct short_text last;
    snprintf(last.text, sizeof last.text, "%llds", (long long)(TOP_WINDOW / SECOND));
    struct arguments arguments = *watch->arguments;
    arguments.values[OPTION_LAST] = (struct words){(char *[]){last.text, NULL}, 1};
    AUTO_VIEW view = {.skips_flush = true};
    int status = view_open(&view, &arguments, buffer_string(&watch->session));
    if (status != 0)
        return status;
    struct snapshot snapshot;
    status = take_snapshot(&view, INT64_MIN, &snapshot);
    if (status != 0) {
        snapshot_free(&snapshot);
        return status;
    }
    check_daemon(watch, &view);
    watch->is_live = view_is_live(&view);
    /* A daemon that cannot write the session knows of losses that the file does not have yet. */
    snapshot.lost.events = MAX(snapshot.lost.events, watch->daemon_lost);
    keep_step_times(&snapshot, &watch->snapshot);
    snapshot_free(&watch->snapshot);
    watch->snapshot = snapshot;
    return 0;
}

void watch_look_again(struct watch *watch)
{
    messages_divert(&watch->problem);
    if (look_at_end(watch) == 0)
        buffer_clear(&watch->problem);
    messages_divert(NULL);
}

static int choose_session(struct watch *watch)
{
    bool is_fixed = arguments_have_any(watch->arguments, TAKES_WINDOW);
    AUTO_VIEW view = {.wants_a_moment = !is_fixed};
    int status = view_open_named(&view, watch->arguments);
    if (status != 0)
        return status;
    buffer_append_string(&watch->session, view.session.path);
    watch->is_live = view_is_live(&view) && !is_fixed;
    ask_daemon(watch, &view);
    int64_t losses_from = is_fixed ? view.selection.from : INT64_MIN;
    return watch->is_live ? 0 : take_snapshot(&view, losses_from, &watch->snapshot);
}

int watch_begin(struct watch *watch, const struct arguments *arguments)
{
    watch->arguments = arguments;
    int status = choose_session(watch);
    if (status != 0 || !watch->is_live)
        return status;
    watch_look_again(watch);
    return watch->problem.size == 0 ? 0 : SAY_FAILURE("%s", buffer_string(&watch->problem));
}

const char *watch_state(const struct watch *watch)
{
    const char *stored = watch->snapshot.session.state;
    if (watch->is_interrupted)
        return "interrupted";
    return watch->is_live && strcmp(stored, "stopped") == 0 ? "recording" : stored;
}

void watch_free(struct watch *watch)
{
    buffer_free(&watch->session);
    buffer_free(&watch->problem);
    snapshot_free(&watch->snapshot);
}
