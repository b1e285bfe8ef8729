#include "client/profctl/control/default_session.h"

#include "client/profctl/cli/messages.h"
#include "client/profctl/control/daemon_copy.h"
#include "common/clock.h"
#include "common/locations.h"
#include "schema/session/session_file.h"

#include <unistd.h>

/* For so long after a session has stopped, a command is taken to be about it. */
#define FRESH_TIME MINUTE

/* A job's helpers may outlive it by this much. */
#define WINDING_UP (2 * SECOND)

/* Under `profctl env` it is recorded like any program that makes a thread, but it is no job. */
#define OWN_NAME "profctl"

/* ---- What is recording ---- */

const char *default_session_recording(const Profd__Status *status, size_t *count)
{
    const Profd__SessionStatus *newest = NULL;
    *count = 0;
    for (size_t index = 0; status && index < status->n_sessions; index++) {
        const Profd__SessionStatus *session = status->sessions[index];
        if (strcmp(session->name, SESSION_RECENT) == 0)
            continue;
        ++*count;
        if (!newest || session->age < newest->age)
            newest = session;
    }
    return newest ? newest->name : NULL;
}

static bool recent_has_live_job(const struct daemon_link *link)
{
    const Profd__Status *status = link->status;
    const Profd__SessionStatus *recent = daemon_link_find_session(link, SESSION_RECENT);
    for (size_t index = 0; recent && !recent->is_paused && index < status->n_processes; index++) {
        if (strcmp(status->processes[index]->name, OWN_NAME) != 0)
            return true;
    }
    return false;
}

/* ---- What is stored ---- */

/* Times are the wall clock's, as two daemons may have made the sessions. */
struct stored {
    char name[sizeof(struct session_summary){0}.name];
    int64_t start;
    int64_t end;
    bool is_fresh;
    bool is_fresh_run;
    bool is_unfinished;
};

static bool is_own_run(struct sql *sql)
{
    return SQL_INT(sql, 0,
                   "SELECT 1 FROM main.meta, main.processes WHERE key = 'filter_run'"
                   " AND value NOTNULL AND uid = ?",
                   sql_int(geteuid()));
}

static bool describe(const char *folder, const char *name, bool must_be_own_run,
                     struct stored *stored)
{
    AUTO_BUFFER path = {0};
    session_path(&path, folder, name);
    AUTO_SESSION session = {0};
    if (!session_open_file(&session, buffer_string(&path))) {
        say("passing over %s: %s", buffer_string(&path), session.reader.sql.failure.message);
        return false;
    }
    snprintf(stored->name, sizeof stored->name, "%s", name);
    stored->start = session.summary.start_ts;
    stored->end = reader_wall_time_at(&session.reader, session.summary.last_ts);
    bool has_just_ended = clock_read(CLOCK_REALTIME) - stored->end < FRESH_TIME;
    stored->is_fresh_run = has_just_ended && is_own_run(&session.reader.sql);
    stored->is_fresh = must_be_own_run ? stored->is_fresh_run : has_just_ended;
    stored->is_unfinished = !session_is_stopped(&session.summary);
    return true;
}

/* A long run has just ended, though others were made while it ran. */
static bool is_newer(const struct stored *a, const struct stored *b)
{
    return a->is_fresh_run && a->start < b->start   ? a->end > b->end
           : b->is_fresh_run && b->start < a->start ? a->end >= b->end
                                                    : a->start > b->start;
}

/* Of those that users made. Its name is empty if there is none. */
static struct stored newest_stored(const char *folder, const struct command *command)
{
    AUTO_BUFFER names = {0};
    session_list(folder, &names);
    struct stored newest = {0};
    FOR_EACH_STRING (name, &names) {
        struct stored stored;
        if (session_is_users(name) && describe(folder, name, command->prefers_live, &stored) &&
            (!newest.name[0] || is_newer(&stored, &newest)))
            newest = stored;
    }
    return newest;
}

bool default_session_any_unfinished(const char *folder)
{
    AUTO_BUFFER names = {0};
    session_list(folder, &names);
    FOR_EACH_STRING (name, &names) {
        struct stored stored;
        if (describe(folder, name, false, &stored) && stored.is_unfinished)
            return true;
    }
    return false;
}

/* ---- `recent` against that ---- */

/* A fresh session gives way only to a job that began after it, and not to an older job's new
 * worker. */
static bool has_later_job(struct reader *recent, const struct stored *stored)
{
    int64_t end = reader_ts_at_wall_time(recent, stored->end);
    return SQL_INT(&recent->sql, 0,
                   "SELECT 1 FROM main.processes WHERE name <> '" OWN_NAME "' AND (last_ts > ?2"
                   " OR start_ts > ?1 AND ifnull(ppid NOT IN (SELECT pid FROM main.processes"
                   "  WHERE start_ts <= ?1 AND ifnull(end_ts, ?1) >= ?1 AND pid NOTNULL), 1))",
                   sql_int(end), sql_int(stored->is_fresh ? INT64_MAX : end + WINDING_UP));
}

static bool prefers_recent(const char *folder, struct daemon_link *link,
                           const struct stored *stored)
{
    AUTO_BUFFER path = {0};
    session_path(&path, folder, SESSION_RECENT);
    if (access(buffer_string(&path), F_OK) < 0)
        return false;
    if (!stored->name[0] || (link && !stored->is_fresh && recent_has_live_job(link)))
        return true;
    /* A job that has only just connected is not in the file yet. */
    Profd__Request flush = daemon_request(PROFD__COMMAND__FLUSH, SESSION_RECENT);
    if (link)
        daemon_link_exchange(link, &flush);
    AUTO_SESSION recent = {0};
    return session_open_file(&recent, buffer_string(&path)) &&
           has_later_job(&recent.reader, stored);
}

void default_session_in(const char *folder, struct daemon_link *link, const struct command *command,
                        struct buffer *name)
{
    size_t count = 0;
    const char *recording = link ? default_session_recording(link->status, &count) : NULL;
    if (recording) {
        buffer_append_string(name, recording);
        return;
    }
    struct stored stored = newest_stored(folder, command);
    buffer_append_string(name,
                         prefers_recent(folder, link, &stored) ? SESSION_RECENT : stored.name);
}

/* ---- Unprivileged users ---- */

static bool own_daemon_is_recording(const struct arguments *arguments)
{
    AUTO_DAEMON_LINK own = {arguments};
    size_t count = 0;
    return daemon_link_try(&own) && default_session_recording(own.status, &count);
}

/* A copy fails for its size, which only a later job gives it. */
static bool copy_has_later_job(struct daemon_link *service, const struct stored *stored)
{
    struct window window = {.from = {TIME_WALL_CLOCK, stored->end}, .to = {TIME_BEFORE_END, 0}};
    FILE *file = NULL;
    AUTO_BUFFER ignored = {0};
    messages_divert(&ignored);
    bool has_job = daemon_copy_fetch(service, SESSION_RECENT, &window, NULL, &file) != 0;
    messages_divert(NULL);
    if (!has_job) {
        AUTO_SESSION copy = {0};
        session_open_descriptor(&copy, fileno(file), SESSION_RECENT);
        has_job = has_later_job(&copy.reader, stored);
    }
    if (file)
        fclose(file);
    return has_job;
}

bool default_session_is_services_recent(struct daemon_link *service)
{
    if (own_daemon_is_recording(service->arguments))
        return false;
    AUTO_BUFFER folder = {0};
    location_user_folder(&folder);
    struct stored stored = newest_stored(buffer_string(&folder), service->arguments->command);
    if (!stored.name[0] || (!stored.is_fresh && recent_has_live_job(service)))
        return true;
    return daemon_link_find_session(service, SESSION_RECENT) &&
           copy_has_later_job(service, &stored);
}
