#include "daemon/saves.h"

#include "common/redact.h"
#include "common/utf8.h"
#include "daemon/connection.h"
#include "daemon/log.h"
#include "daemon/operation.h"
#include "daemon/replies.h"
#include "daemon/save_turns.h"
#include "daemon/save_work.h"
#include "daemon/sessions.h"
#include "daemon/signals.h"
#include "daemon/store.h"

#include <dirent.h>
#include <unistd.h>

/* A guest who fetches more slowly than this would keep others waiting. */
#define FETCH_PATIENCE MINUTE
#define PATIENCE_FOR_A_PIECE SECOND

/* Until the store has measured the folder without a copy that was removed. */
#define MEASURING_TIME (200 * MILLISECOND)

#define STOPPING "the daemon is stopping; try again once it is back"

enum {
    MAX_TRIGGERED_SAVES_OF_A_USER = 256, /* a request has a connection, and those are limited */
    GUESTS_PART_OF_FOLDER = 8,
};

struct save {
    struct turn turn; /* first, as the daemon's list is of these */
    struct daemon *daemon;
    struct connection *requester;
    uv_work_t request;
    bool is_busy; /* then `work` is the worker's, or will be */
    int64_t fetch_deadline;
    int64_t fetch_start;
    int64_t alone_since;
    struct save_work work;
};

static void start_due(struct daemon *daemon);

static struct save *save_of(struct turn *turn)
{
    return (struct save *)turn;
}

bool save_is_busy(const struct save *save)
{
    return save && save->is_busy;
}

/* libuv starts its workers at the first call, with the caller's signal mask. One that took signals
 * would let a second SIGTERM end the daemon before its last commit. */
static void give_to_worker(struct save *save, uv_work_cb work, uv_after_work_cb then)
{
    CLEANUP(signals_restore) sigset_t before = signals_block();
    uv_queue_work(&save->daemon->loop, &save->request, work, then);
}

/* ---- Ending ---- */

static void clean_up(uv_work_t *request)
{
    save_work_clean_up(&((struct save *)request->data)->work);
}

static void note_room_freed(struct daemon *daemon)
{
    store_refresh(daemon->store);
    LIST_FOR_EACH (struct turn, turn, &daemon->saves)
        save_of(turn)->alone_since = daemon_now(daemon);
    start_due(daemon);
}

static void on_cleaned_up(uv_work_t *request, int status)
{
    (void)status;
    struct save *save = request->data;
    struct daemon *daemon = save->daemon;
    bool had_room = save->turn.state == TURN_HELD;
    list_remove(&save->turn.link);
    free(save);
    if (had_room)
        note_room_freed(daemon);
    else
        start_due(daemon);
    daemon_check_shutdown(daemon);
}

static void end(struct save *save)
{
    if (save->requester)
        save->requester->save = NULL;
    save->requester = NULL;
    save->is_busy = true;
    if (save->turn.state == TURN_AWAITED)
        save->turn.state = TURN_NOT_WANTED;
    give_to_worker(save, clean_up, on_cleaned_up);
}

void save_lose_requester(struct save *save)
{
    save->requester->save = NULL;
    save->requester = NULL;
    if (save->is_busy && save->turn.state != TURN_AWAITED)
        STORE_RELAXED(save->work.is_called_off, true);
    else
        end(save);
}

/* The reply may close the connection, which is why the save is busy until after it. */
static void answer(struct save *save, Profd__Reply *reply, bool has_more)
{
    const struct save_work *work = &save->work;
    if (save->requester && work->result < 0)
        reply_failure(save->requester, PROFD__OUTCOME__FAILED, "cannot save from %s: %s",
                      work->source, work->failure.message);
    else if (save->requester)
        reply_send(save->requester, reply);
    save->is_busy = false;
    if (!has_more || work->result < 0 || !save->requester || save->daemon->is_shutting_down)
        end(save);
}

static void turn_away(struct save *save)
{
    save->turn.state = TURN_NOT_WANTED;
    save->work.result = FAIL(&save->work.failure, -ECANCELED, STOPPING);
    answer(save, NULL, false);
}

/* ---- Copying ---- */

static void copy(uv_work_t *request)
{
    save_work_copy(&((struct save *)request->data)->work);
}

static void on_copied(uv_work_t *request, int status)
{
    (void)status;
    struct save *save = request->data;
    struct save_work *work = &save->work;
    if (work->result == -ENOSPC && !work->is_triggered && !save->turn.must_be_alone &&
        !LOAD_RELAXED(work->is_called_off)) {
        save->turn.must_be_alone = true;
        save->turn.state = TURN_AWAITED;
        note_room_freed(save->daemon);
        return;
    }
    if (work->is_triggered && work->result < 0) {
        log_message("cannot save session %s: %s", work->name, work->failure.message);
        store_count_lost_trigger(save->daemon->store);
    } else if (work->is_triggered) {
        log_message("saved session %s, for pid %d (%s): %s", work->name, work->trigger.pid,
                    work->trigger.process_name, work->trigger.detail);
    }
    Profd__Reply reply = PROFD__REPLY__INIT;
    reply.session = work->name;
    reply.size = (uint64_t)MAX(work->size, 0);
    save->fetch_deadline = daemon_now(save->daemon) + FETCH_PATIENCE;
    answer(save, &reply, work->file >= 0);
}

/* Those that run together divide the room. One that finds its part too small tries again alone. */
static int64_t room_for(const struct save *save)
{
    struct disk_report disk = store_report(save->daemon->store).disk;
    int64_t trigger_budget = save->daemon->config.triggers.max_size;
    if (save->turn.kind == TURN_OF_TRIGGER)
        return trigger_budget > 0 ? MIN(disk.spare, trigger_budget / 2) : disk.spare;
    int64_t room = save->turn.must_be_alone ? disk.spare : disk.spare / (2 * TURNS_OF_A_KIND);
    if (save->turn.kind == TURN_OF_MEMBER)
        return room;
    /* A guest's copy may push out only a little of the history that everyone shares. */
    int64_t unused = disk.free - disk.min_free;
    if (disk.max_size > 0)
        unused = MIN(unused, disk.max_size - disk.used);
    int64_t part = MAX(MAX(disk.spare, disk.used) / GUESTS_PART_OF_FOLDER, MIN_SESSION_BUDGET);
    return MIN(room, MAX(unused, part));
}

static void start_due(struct daemon *daemon)
{
    for (struct turn *turn; (turn = turns_choose(&daemon->saves));) {
        struct save *save = save_of(turn);
        if (turn->must_be_alone && daemon_now(daemon) - save->alone_since < MEASURING_TIME)
            return;
        turn->state = TURN_HELD;
        int64_t room = room_for(save);
        save->work.max_size = MAX(room, 1);
        give_to_worker(save, copy, on_copied);
    }
}

static void on_flushed(void *context, int64_t ts, bool is_stored)
{
    struct save *save = context;
    save->work.is_source_behind = ts != 0 && !is_stored;
    save->work.complete_until = ts;
    if (LOAD_RELAXED(save->work.is_called_off)) {
        turn_away(save);
        return;
    }
    save->turn.state = TURN_AWAITED;
    start_due(save->daemon);
}

static struct save *save_new(struct daemon *daemon, const char *source, enum turn_kind kind,
                             uid_t user)
{
    struct save *save = calloc(1, sizeof *save);
    if (!save)
        return NULL;
    save->daemon = daemon;
    save->request.data = save;
    save->is_busy = true;
    save->work.folder = daemon->folder;
    save->work.file = -1;
    save->work.processes = HASH_MAP_OF(bool);
    snprintf(save->work.source, sizeof save->work.source, "%s", source);
    turns_add(&daemon->saves, &save->turn, kind, user);
    return save;
}

/* The flush comes before the wait, so that a window ends when it was asked for. */
static void begin(struct save *save)
{
    struct session *recording = sessions_find(save->daemon, save->work.source);
    if (recording && !save->daemon->is_store_stopping)
        operation_flush_then(recording, on_flushed, save);
    else
        on_flushed(save, 0, false);
}

/* ---- For a trigger ---- */

static void name_after_trigger(struct save_work *work)
{
    time_t now = time(NULL);
    struct tm fields;
    char stamp[32];
    strftime(stamp, sizeof stamp, "%Y%m%d-%H%M%S", localtime_r(&now, &fields));
    snprintf(work->name, sizeof work->name, SESSION_TRIGGER_PREFIX "%s-%s", stamp,
             work->trigger.kind);
}

void saves_start_triggered(struct daemon *daemon, const struct trigger *trigger)
{
    bool has_room =
        turns_count(&daemon->saves, TURN_OF_TRIGGER, trigger->uid) < MAX_TRIGGERED_SAVES_OF_A_USER;
    struct save *save =
        has_room ? save_new(daemon, SESSION_RECENT, TURN_OF_TRIGGER, trigger->uid) : NULL;
    if (!save) {
        log_limited("cannot save the %s of pid %d now; it is still in " SESSION_RECENT,
                    trigger->kind, trigger->pid);
        store_count_lost_trigger(daemon->store);
        return;
    }
    struct save_work *work = &save->work;
    work->is_triggered = true;
    work->trigger = *trigger;
    AUTO_BUFFER detail = {0};
    redact(&detail, text_of(trigger->detail), FORM_TEXT);
    utf8_copy_repaired(work->trigger.detail, sizeof trigger->detail - sizeof TRIGGER_SHORTENED,
                       buffer_text(&detail));
    work->from = (struct save_time){true, {TIME_STORED, trigger->from}, 0};
    work->to = (struct save_time){true, {TIME_STORED, trigger->to}, 0};
    name_after_trigger(work);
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
    if (connection->is_guest && (session_is_users(request->session) || request->save->name[0]))
        return FAIL(failure, -EACCES,
                    "outside the group %s, you may save only from " SESSION_RECENT " and triggered "
                    "sessions, and only to a file of your own with -o FILE",
                    connection->daemon->config.group);
    int result = session_name_check(request->session, failure);
    if (result == 0 && request->save->name[0])
        result = session_name_check_new(request->save->name, failure);
    if (result == 0 && connection->daemon->is_shutting_down)
        return FAIL(failure, -ECANCELED, STOPPING);
    return result;
}

static bool describe_work(struct save_work *work, const Profd__Save *wanted)
{
    snprintf(work->name, sizeof work->name, "%s", wanted->name);
    work->from = time_of(wanted->from);
    work->to = time_of(wanted->to);
    work->has_steps = wanted->first_step && wanted->last_step;
    work->first_step = work->has_steps ? wanted->first_step->value : 0;
    work->last_step = work->has_steps ? wanted->last_step->value : 0;
    for (size_t index = 0; index < wanted->n_process_ids && !work->is_for_guest; index++) {
        if (!hash_map_put(&work->processes, MAP_KEY(wanted->process_ids[index], 0)))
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
        save_new(daemon, request->session, connection->is_guest ? TURN_OF_GUEST : TURN_OF_MEMBER,
                 connection->peer.uid);
    if (save) {
        save->work.is_for_guest = connection->is_guest;
        save->work.guest = connection->peer.uid;
    }
    if (!save || !describe_work(&save->work, request->save)) {
        if (save)
            end(save);
        reply_failure(connection, PROFD__OUTCOME__FAILED, "the daemon is out of memory");
        return;
    }
    save->requester = connection;
    connection->save = save;
    begin(save);
}

static void fetch(uv_work_t *request)
{
    save_work_fetch(&((struct save *)request->data)->work);
}

static void on_fetched(uv_work_t *request, int status)
{
    (void)status;
    struct save *save = request->data;
    Profd__Reply reply = PROFD__REPLY__INIT;
    reply.data = bytes_of_text(buffer_text(&save->work.piece));
    save->fetch_deadline += daemon_now(save->daemon) + PATIENCE_FOR_A_PIECE - save->fetch_start;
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
    save->is_busy = true;
    save->fetch_start = daemon_now(save->daemon);
    give_to_worker(save, fetch, on_fetched);
}

/* ---- Tidying ---- */

void saves_keep_house(struct daemon *daemon)
{
    LIST_FOR_EACH (struct turn, turn, &daemon->saves) {
        struct save *save = save_of(turn);
        if (!save->is_busy && daemon_now(daemon) > save->fetch_deadline)
            end(save);
    }
    start_due(daemon);
}

void saves_call_off(struct daemon *daemon)
{
    LIST_FOR_EACH (struct turn, turn, &daemon->saves) {
        struct save *save = save_of(turn);
        if (save->work.is_triggered)
            continue;
        if (!save->is_busy)
            end(save);
        else if (turn->state == TURN_AWAITED)
            turn_away(save);
        else
            STORE_RELAXED(save->work.is_called_off, true);
    }
}

void saves_remove_leftovers(struct daemon *daemon)
{
    DIR *folder = opendir(daemon->folder);
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        if (starts_with(entry->d_name, SAVE_TEMPORARY_PREFIX))
            unlinkat(dirfd(folder), entry->d_name, 0);
    }
    if (folder)
        closedir(folder);
}
