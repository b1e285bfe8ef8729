#include "daemon/loop/saves.h"

#include "common/redact.h"
#include "common/utf8.h"
#include "daemon/base/log.h"
#include "daemon/base/threads.h"
#include "daemon/host/host_clock.h"
#include "daemon/loop/operation.h"
#include "daemon/loop/replies.h"
#include "daemon/save/save_queue.h"
#include "daemon/save/save_work.h"

#include <dirent.h>
#include <unistd.h>

/* A user who fetches more slowly than this would keep others waiting. */
#define FETCH_TIMEOUT MINUTE
#define TIME_FOR_A_PIECE SECOND

/* Until the store has measured the folder without a copy that was removed. */
#define MEASURING_TIME (200 * MILLISECOND)

#define STOPPING "the daemon is stopping; try again once it is back"

enum {
    MAX_TRIGGERED_SAVES_OF_A_USER = 256, /* a request has a connection, and those are limited */
    UNPRIVILEGED_PART_OF_FOLDER = 8,
};

struct save {
    struct save_entry entry; /* first, as the daemon's list is of these */
    struct daemon *daemon;
    struct connection *requester;
    uv_work_t request;
    void (*on_worker)(struct save_work *work);
    void (*then)(struct save *save);
    bool is_busy; /* then `work` is the worker's, or will be */
    bool wants_dumps;
    uid_t dumped_user;
    int64_t begin_time;
    int64_t fetch_deadline;
    int64_t fetch_start;
    int64_t alone_since;
    struct save_work work;
};

static void start_due(struct daemon *daemon);

static struct save *save_of(struct save_entry *entry)
{
    return (struct save *)entry;
}

bool save_is_busy(const struct save *save)
{
    return save && save->is_busy;
}

static void run_on_worker(uv_work_t *request)
{
    struct save *save = request->data;
    save->on_worker(&save->work);
}

static void on_worker_done(uv_work_t *request, int status)
{
    (void)status;
    struct save *save = request->data;
    save->then(save);
}

/* libuv starts its workers at the first call, with the caller's signal mask. One that took signals
 * would let a second SIGTERM end the daemon before its last commit. */
static void give_to_worker(struct save *save, void (*work)(struct save_work *),
                           void (*then)(struct save *))
{
    save->is_busy = true;
    save->on_worker = work;
    save->then = then;
    CLEANUP(signals_restore) sigset_t before = signals_block();
    uv_queue_work(&save->daemon->loop, &save->request, run_on_worker, on_worker_done);
}

/* ---- Ending ---- */

static void note_room_freed(struct daemon *daemon)
{
    store_refresh(daemon->store_link.store, &daemon->service.config);
    LIST_FOR_EACH (struct save_entry, entry, &daemon->saves)
        save_of(entry)->alone_since = host_now();
}

static void on_cleaned_up(struct save *save)
{
    struct daemon *daemon = save->daemon;
    bool had_room = save->entry.state == SAVE_RUNNING;
    list_remove(&save->entry.link);
    free(save);
    if (had_room)
        note_room_freed(daemon);
    start_due(daemon);
    daemon_check_shutdown(daemon);
}

static void end(struct save *save)
{
    if (save->requester)
        save->requester->save = NULL;
    save->requester = NULL;
    if (save->entry.state == SAVE_WAITING)
        save->entry.state = SAVE_NOT_READY;
    give_to_worker(save, save_work_clean_up, on_cleaned_up);
}

void save_lose_requester(struct save *save)
{
    save->requester->save = NULL;
    save->requester = NULL;
    if (save->is_busy && save->entry.state != SAVE_WAITING)
        STORE_RELAXED(save->work.is_cancelled, true);
    else
        end(save);
}

/* The reply may close the connection, which is why the save is busy until after it. */
static void answer(struct save *save, Profd__Reply *reply, bool has_more)
{
    const struct save_work *work = &save->work;
    if (work->result < 0)
        reply_failure(save->requester, PROFD__OUTCOME__FAILED, "cannot save from %s: %s",
                      work->source, work->failure.message);
    else
        CONNECTION_SEND(save->requester, REPLY, .reply = reply);
    save->is_busy = false;
    if (!has_more || work->result < 0 || !save->requester || save->daemon->is_shutting_down)
        end(save);
}

static void refuse(struct save *save)
{
    save->entry.state = SAVE_NOT_READY;
    save->work.result = FAIL(&save->work.failure, -ECANCELED, STOPPING);
    answer(save, NULL, false);
}

/* ---- Copying ---- */

static void on_copied(struct save *save)
{
    struct save_work *work = &save->work;
    if (work->result == -ENOSPC && !work->is_triggered && !save->entry.must_be_alone &&
        !LOAD_RELAXED(work->is_cancelled)) {
        save->entry.must_be_alone = true;
        save->entry.state = SAVE_WAITING;
        note_room_freed(save->daemon);
        start_due(save->daemon);
        return;
    }
    if (work->is_triggered && work->result < 0) {
        log_message("cannot save session %s: %s", work->name, work->failure.message);
        store_count_lost_trigger(save->daemon->store_link.store);
    } else if (work->is_triggered) {
        log_message("saved session %s, for pid %d (%s): %s", work->name, work->trigger.pid,
                    work->trigger.process_name, work->trigger.detail);
    }
    Profd__Reply reply = PROFD__REPLY__INIT;
    reply.session = work->name;
    reply.size = (uint64_t)MAX(work->size, 0);
    save->fetch_deadline = host_now() + FETCH_TIMEOUT;
    answer(save, &reply, work->file >= 0);
}

/* Those that run together divide the room. One that finds its part too small tries again alone. */
static int64_t room_for(const struct save *save)
{
    struct disk_report disk = store_report(save->daemon->store_link.store).disk;
    int64_t trigger_budget = save->daemon->service.config.triggers.max_size;
    if (save->entry.kind == SAVE_FOR_TRIGGER)
        return trigger_budget > 0 ? MIN(disk.spare, trigger_budget / 2) : disk.spare;
    int64_t room =
        save->entry.must_be_alone ? disk.spare : disk.spare / (2 * RUNNING_SAVES_OF_A_KIND);
    if (save->entry.kind == SAVE_FOR_PRIVILEGED)
        return room;
    /* Anyone else's may push out only a little of the history that everyone shares. */
    int64_t unused = disk_room(&disk);
    int64_t part =
        MAX(MAX(disk.spare, disk.used) / UNPRIVILEGED_PART_OF_FOLDER, MIN_SESSION_BUDGET);
    return MIN(room, MAX(unused, part));
}

static void start_due(struct daemon *daemon)
{
    for (struct save_entry *entry; (entry = save_queue_next(&daemon->saves));) {
        struct save *save = save_of(entry);
        if (entry->must_be_alone && host_now() - save->alone_since < MEASURING_TIME)
            return;
        entry->state = SAVE_RUNNING;
        int64_t room = room_for(save);
        save->work.max_size = MAX(room, 1);
        give_to_worker(save, save_work_copy, on_copied);
    }
}

/* They were taken after the trigger fired, or the request came, and before the flush. */
static void widen_to_dumps(struct save *save, int64_t flushed_ts)
{
    struct save_window *window = &save->work.window;
    if (save->work.is_triggered)
        window->to.time.nanoseconds = MAX(save->work.trigger.to, flushed_ts);
    else if (window->from.time.base == TIME_BEFORE_END)
        window->from.shift = saturating_add(window->from.shift, save->begin_time - host_now());
}

static void on_flushed(void *context, int64_t ts, bool is_stored)
{
    struct save *save = context;
    save->work.window.is_source_behind = ts != 0 && !is_stored;
    save->work.window.complete_until = ts;
    if (save->wants_dumps)
        widen_to_dumps(save, ts);
    if (LOAD_RELAXED(save->work.is_cancelled)) {
        refuse(save);
        return;
    }
    save->entry.state = SAVE_WAITING;
    start_due(save->daemon);
}

static struct save *save_new(struct daemon *daemon, const char *source, enum save_kind kind,
                             uid_t user)
{
    struct save *save = calloc(1, sizeof *save);
    if (!save)
        return NULL;
    save->daemon = daemon;
    save->request.data = save;
    save->is_busy = true;
    save->work.folder = daemon->paths.folder;
    save->work.file = -1;
    save->work.window.processes = HASH_MAP_OF(bool);
    snprintf(save->work.source, sizeof save->work.source, "%s", source);
    save_queue_add(&daemon->saves, &save->entry, kind, user);
    return save;
}

/* The flush comes before the wait, so that a window ends when it was asked for. */
static void begin(struct save *save)
{
    struct session *recording = sessions_find(&save->daemon->sessions, save->work.source);
    save->begin_time = host_now();
    if (!recording || save->daemon->store_link.is_stopping)
        on_flushed(save, 0, false);
    else if (save->wants_dumps)
        operation_dump_and_flush(recording, NULL, save->dumped_user, on_flushed, save);
    else
        operation_flush(recording, NULL, on_flushed, save);
}

/* ---- For a trigger ---- */

void saves_start_triggered(struct daemon *daemon, const struct trigger *trigger)
{
    bool has_room = save_queue_count(&daemon->saves, SAVE_FOR_TRIGGER, trigger->uid) <
                    MAX_TRIGGERED_SAVES_OF_A_USER;
    struct save *save =
        has_room ? save_new(daemon, SESSION_RECENT, SAVE_FOR_TRIGGER, trigger->uid) : NULL;
    if (!save) {
        log_limited("cannot save the %s of pid %d now; it is still in " SESSION_RECENT,
                    trigger->kind, trigger->pid);
        store_count_lost_trigger(daemon->store_link.store);
        return;
    }
    struct save_work *work = &save->work;
    work->is_triggered = true;
    work->trigger = *trigger;
    AUTO_BUFFER detail = {0};
    redact(&detail, text_of(trigger->detail), FORM_TEXT);
    utf8_copy_repaired(work->trigger.detail, sizeof trigger->detail - sizeof TRIGGER_SHORTENED,
                       buffer_text(&detail));
    work->window.from = (struct save_time){true, {TIME_STORED, trigger->from}, 0};
    work->window.to = (struct save_time){true, {TIME_STORED, trigger->to}, 0};
    snprintf(work->name, sizeof work->name, SESSION_TRIGGER_PREFIX "%s-%s",
             session_name_stamp().text, trigger->kind);
    save->wants_dumps = strcmp(trigger->kind, "stall") == 0;
    save->dumped_user = trigger->uid;
    begin(save);
}

/* ---- For a user ---- */

_Static_assert((int)TIME_AFTER_START == PROFD__TIME_BASE__AFTER_START &&
                   (int)TIME_BEFORE_END == PROFD__TIME_BASE__BEFORE_END &&
                   (int)TIME_WALL_CLOCK == PROFD__TIME_BASE__WALL_CLOCK &&
                   (int)TIME_STORED == PROFD__TIME_BASE__STORED,
               "a time's base passes from the wire unchanged");

static struct save_time time_of(const Profd__Time *time)
{
    if (!time)
        return (struct save_time){0};
    return (struct save_time){true, {(enum time_base)time->origin, time->nanoseconds}, time->shift};
}

static bool has_known_origin(const Profd__Time *time)
{
    return !time || (unsigned)time->origin <= PROFD__TIME_BASE__STORED;
}

static int check_request(const struct connection *connection, const Profd__Request *request,
                         struct failure *failure)
{
    if (!request->save)
        return FAIL(failure, -EINVAL, "the request does not say what to save");
    if (!has_known_origin(request->save->from) || !has_known_origin(request->save->to))
        return FAIL(failure, -EINVAL,
                    "profd " PROFD_RELEASE " does not know that time's origin; upgrade the daemon");
    if (connection->is_unprivileged &&
        (session_is_users(request->session) || request->save->name[0]))
        return FAIL(failure, -EACCES,
                    "outside the group %s, you may save only from " SESSION_RECENT " and triggered "
                    "sessions, and only to a file of your own with -o FILE",
                    connection->daemon->service.config.group);
    int result = session_name_check(request->session, failure);
    if (result == 0 && request->save->name[0])
        result = session_name_check_new(request->save->name, failure);
    if (result == 0 && connection->daemon->is_shutting_down)
        return FAIL(failure, -ECANCELED, STOPPING);
    return result;
}

static bool describe_stacks(struct save_window *window, const Profd__StacksWanted *wanted)
{
    struct process_filter *filter = &window->filter;
    window->is_for_stacks = true;
    buffer_append_string(&window->job, wanted->job);
    filter->job = window->job.size > 0 ? buffer_string(&window->job) : NULL;
    buffer_append_string(&filter->ranks, wanted->ranks);
    buffer_append_string(&filter->pids, wanted->pids);
    buffer_append_string(&filter->hosts, wanted->hosts);
    return !(window->job.failed || filter->ranks.failed || filter->pids.failed ||
             filter->hosts.failed);
}

static bool describe_window(struct save_window *window, const struct connection *requester,
                            const Profd__Save *wanted)
{
    window->is_for_one_user = requester->is_unprivileged;
    window->user = requester->peer.uid;
    window->from = time_of(wanted->from);
    window->to = time_of(wanted->to);
    window->has_steps = wanted->first_step && wanted->last_step;
    window->first_step = window->has_steps ? wanted->first_step->value : 0;
    window->last_step = window->has_steps ? wanted->last_step->value : 0;
    if (wanted->for_stacks && !describe_stacks(window, wanted->for_stacks))
        return false;
    for (size_t index = 0; index < wanted->n_process_ids && !window->is_for_one_user; index++) {
        if (!hash_map_put(&window->processes, MAP_KEY(wanted->process_ids[index], 0)))
            return false;
    }
    return true;
}

void saves_handle_request(struct connection *connection, const Profd__Request *request)
{
    struct daemon *daemon = connection->daemon;
    if (connection->save)
        end(connection->save);
    struct failure failure;
    int result = check_request(connection, request, &failure);
    if (result < 0) {
        reply_failure(connection,
                      result == -EACCES ? PROFD__OUTCOME__NOT_ALLOWED : PROFD__OUTCOME__FAILED,
                      "%s", failure.message);
        return;
    }
    struct save *save =
        save_new(daemon, request->session,
                 connection->is_unprivileged ? SAVE_FOR_UNPRIVILEGED : SAVE_FOR_PRIVILEGED,
                 connection->peer.uid);
    if (!save || !describe_window(&save->work.window, connection, request->save)) {
        if (save)
            end(save);
        reply_failure(connection, PROFD__OUTCOME__FAILED, "the daemon is out of memory");
        return;
    }
    snprintf(save->work.name, sizeof save->work.name, "%s", request->save->name);
    save->requester = connection;
    connection->save = save;
    save->wants_dumps = request->wants_dumps;
    save->dumped_user = connection->is_unprivileged ? connection->peer.uid : ANY_USER;
    begin(save);
}

static void on_fetched(struct save *save)
{
    Profd__Reply reply = PROFD__REPLY__INIT;
    reply.data = bytes_of_text(buffer_text(&save->work.piece));
    save->fetch_deadline += host_now() + TIME_FOR_A_PIECE - save->fetch_start;
    answer(save, &reply, reply.data.len > 0);
}

void saves_handle_fetch(struct connection *connection)
{
    struct save *save = connection->save;
    if (!save) {
        reply_failure(connection, PROFD__OUTCOME__FAILED,
                      "the daemon holds no copy for this connection any more; try again");
        return;
    }
    save->fetch_start = host_now();
    give_to_worker(save, save_work_fetch, on_fetched);
}

/* ---- Tidying ---- */

void saves_housekeeping(struct daemon *daemon)
{
    LIST_FOR_EACH (struct save_entry, entry, &daemon->saves) {
        struct save *save = save_of(entry);
        if (!save->is_busy && host_now() > save->fetch_deadline)
            end(save);
    }
    start_due(daemon);
}

void saves_cancel(struct daemon *daemon)
{
    LIST_FOR_EACH (struct save_entry, entry, &daemon->saves) {
        struct save *save = save_of(entry);
        if (save->work.is_triggered)
            continue;
        if (!save->is_busy)
            end(save);
        else if (entry->state == SAVE_WAITING)
            refuse(save);
        else
            STORE_RELAXED(save->work.is_cancelled, true);
    }
}

void saves_remove_leftovers(const char *path)
{
    DIR *folder = opendir(path);
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        if (starts_with(entry->d_name, SAVE_TEMPORARY_PREFIX))
            unlinkat(dirfd(folder), entry->d_name, 0);
    }
    if (folder)
        closedir(folder);
}
