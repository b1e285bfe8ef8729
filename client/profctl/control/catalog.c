#include "client/profctl/control/catalog.h"

#include "client/profctl/cli/messages.h"
#include "client/profctl/control/default_session.h"
#include "common/locations.h"
#include "schema/session/session_file.h"

#include <sys/stat.h>
#include <unistd.h>

enum {
    NAMES_TO_SUGGEST = 12
};

int catalog_folder(struct daemon_link *link, struct buffer *folder)
{
    const char *chosen = option_value(link->arguments, OPTION_DIR);
    if (chosen && access(chosen, R_OK) < 0)
        return SAY_FAILURE("cannot read the folder %s: %m", chosen);
    if (chosen) {
        buffer_append_string(folder, chosen);
    } else if (daemon_link_try(link)) {
        buffer_append_string(folder, link->status->folder);
    } else if (link->is_named && !environment_value("PROFD_DIR")) {
        say("%s", buffer_string(&link->problem));
        say_more("without it, name a session's file, or its folder with --dir");
        return EXIT_FAILURE;
    } else {
        location_user_folder(folder);
    }
    return 0;
}

static bool is_same_file(const char *first, const char *second)
{
    struct stat a;
    struct stat b;
    return stat(first, &a) == 0 && stat(second, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

const Profd__SessionStatus *catalog_recording_of(struct daemon_link *link, const char *path)
{
    daemon_link_try(link);
    for (size_t index = 0; link->status && index < link->status->n_sessions; index++) {
        AUTO_BUFFER own = {0};
        session_path(&own, link->status->folder, link->status->sessions[index]->name);
        if (is_same_file(path, buffer_string(&own)))
            return link->status->sessions[index];
    }
    return NULL;
}

const char *catalog_state(struct daemon_link *link, const char *path,
                          const struct session_summary *summary)
{
    if (session_is_stopped(summary) || catalog_recording_of(link, path))
        return summary->state;
    return "interrupted";
}

int64_t catalog_lost(struct daemon_link *link, const struct session *session, int64_t stored)
{
    const Profd__SessionStatus *recording =
        session_is_stopped(&session->summary) ? NULL : catalog_recording_of(link, session->path);
    return recording ? MAX(stored, (int64_t)recording->lost) : stored;
}

bool catalog_bring_up_to_date(struct daemon_link *link, const char *path, const char *label,
                              struct reader *reader, struct session_summary *session)
{
    const Profd__SessionStatus *recording = catalog_recording_of(link, path);
    Profd__Request request =
        daemon_request(PROFD__COMMAND__FLUSH, recording ? recording->name : "");
    request.wants_dumps = link->wants_dumps;
    const Profd__Reply *reply = recording ? daemon_link_exchange(link, &request) : NULL;
    /* What the flush has stored is then in the new file alone. */
    if (recording && session_file_has_moved(&reader->sql)) {
        sql_close(&reader->sql);
        session_file_open(&reader->sql, path, false);
        lease_release(&reader->lease);
        lease_take_for_reading(&reader->lease, path);
    }
    reader_summarise(reader, session);
    label = label ? label : session->name;
    bool has_stopped = session_is_stopped(session);
    if (recording && (!has_stopped || (reply && reply->n_silent > 0)))
        daemon_link_report(link, reply);
    if (has_stopped)
        return false;
    bool is_done = reply && reply->outcome == PROFD__OUTCOME__DONE;
    if (is_done)
        session->last_ts = MAX(reply->complete_until, session->first_ts);
    else if (recording)
        say("reading what is stored of session %s", label);
    else
        say("session %s was not stopped, and no daemon can bring it up to date; reading what is "
            "stored",
            label);
    return is_done;
}

int64_t catalog_report_stopped(const char *folder, const char *name)
{
    AUTO_BUFFER path = {0};
    session_path(&path, folder, name);
    AUTO_SESSION session = {0};
    struct sql *sql = &session.reader.sql;
    if (!session_open_file(&session, buffer_string(&path))) {
        say("stopped session %s, but cannot read it: %s", name, sql->failure.message);
        return -1;
    }
    struct session_facts facts = session_facts_of(&session, &SELECT_ALL);
    say("stopped session %s: %s %s from %s %s in %s", name, format_count(facts.spans).text,
        plural(facts.spans, "span", "spans"), format_count(facts.processes).text,
        plural(facts.processes, "process", "processes"),
        format_duration(session.summary.last_ts - session.summary.start_ts).text);
    if (SQL_INT(sql, 0, "SELECT journal_mode = 'wal' FROM pragma_journal_mode"))
        say("another program has the file open; until it closes it, a copy would lose events");
    gaps_report_for(&session.reader, &SELECT_ALL, &unsaid);
    say_notices(&unsaid);
    return facts.processes;
}

int catalog_report_unknown(const char *folder, const char *name)
{
    AUTO_BUFFER names = {0};
    session_list(folder, &names);
    AUTO_BUFFER suggestions = {0};
    size_t count = 0;
    FOR_EACH_STRING (other, &names) {
        if (count++ < NAMES_TO_SUGGEST)
            buffer_printf(&suggestions, "%s%s", count > 1 ? ", " : "", other);
    }
    say("there is no session '%s' in %s", name, folder);
    if (count == 0)
        say_more("it has none; `profctl run -- COMMAND` or `profctl start` records one");
    else
        say_more("it has %s%s", buffer_string(&suggestions),
                 count > NAMES_TO_SUGGEST ? " and more: see `profctl list`" : "");
    return EXIT_FAILURE;
}

static int choose_default(struct daemon_link *link, const char *folder, struct buffer *name)
{
    daemon_link_try(link);
    bool is_served = link->status && is_same_file(folder, link->status->folder);
    default_session_in(folder, is_served ? link : NULL, link->arguments->command, name);
    if (name->size == 0)
        return SAY_FAILURE("there are no sessions in %s; `profctl run -- COMMAND` or `profctl "
                           "start` records one",
                           folder);
    say("using session %s", buffer_string(name));
    return 0;
}

bool catalog_is_path(const char *wanted)
{
    return strchr(wanted, '/') || ends_with(wanted, SESSION_SUFFIX);
}

bool catalog_needs_private_copy(struct daemon_link *link, const char **wanted)
{
    if (link->was_tried || option_value(link->arguments, OPTION_DIR) ||
        (*wanted && (session_is_users(*wanted) || catalog_is_path(*wanted))))
        return false;
    link->unprivileged_use = UNPRIVILEGED_FIRST;
    if (!daemon_link_try(link) || !link->status->is_guest)
        return false;
    bool may_mean_own = !option_value(link->arguments, OPTION_SOCKET) &&
                        strcmp(buffer_string(&link->path), SERVICE_SOCKET) == 0;
    if (!*wanted && may_mean_own && !default_session_is_services_recent(link)) {
        daemon_link_close(link);
        return false;
    }
    if (!*wanted)
        say("using session " SESSION_RECENT);
    *wanted = *wanted ? *wanted : SESSION_RECENT;
    return true;
}

int catalog_find_file(struct daemon_link *link, const char *wanted, struct buffer *path)
{
    struct failure failure;
    bool is_file = wanted && access(wanted, F_OK) == 0;
    if (wanted &&
        (catalog_is_path(wanted) || (is_file && session_name_check(wanted, &failure) < 0))) {
        buffer_append_string(path, wanted);
        return is_file
                   ? 0
                   : SAY_FAILURE("cannot read %s: %m; `profctl list` shows the sessions", wanted);
    }
    AUTO_BUFFER folder = {0};
    AUTO_BUFFER name = {0};
    if (catalog_folder(link, &folder) != 0 ||
        (!wanted && choose_default(link, buffer_string(&folder), &name) != 0))
        return EXIT_FAILURE;
    wanted = wanted ? wanted : buffer_string(&name);
    session_path(path, buffer_string(&folder), wanted);
    if (access(buffer_string(path), F_OK) == 0)
        return 0;
    buffer_clear(path);
    buffer_append_string(path, wanted);
    return is_file ? 0 : catalog_report_unknown(buffer_string(&folder), wanted);
}

/* A session whose daemon was killed can only be stopped by a new one, which first resumes it. */
static int connect_for_control(struct daemon_link *link)
{
    if (daemon_link_try(link) || link->is_named)
        return daemon_link_require(link);
    AUTO_BUFFER folder = {0};
    location_user_folder(&folder);
    if (link->is_absent && !default_session_any_unfinished(buffer_string(&folder)))
        return SAY_FAILURE("no daemon is running, so no session is recording; `profctl start` "
                           "starts one");
    return daemon_link_bring_up(link);
}

static int report_not_recording(struct daemon_link *link, const char *wanted)
{
    AUTO_BUFFER path = {0};
    session_path(&path, link->status->folder, wanted);
    if (!catalog_is_path(wanted) && access(buffer_string(&path), F_OK) < 0)
        return catalog_report_unknown(link->status->folder, wanted);
    return SAY_FAILURE("session %s is not recording; `profctl status` shows those that are",
                       wanted);
}

int catalog_find_recording(struct daemon_link *link, struct buffer *name)
{
    const char *wanted = NULL;
    int status = arguments_session(link->arguments, &wanted);
    if (status == 0)
        status = connect_for_control(link);
    if (status != 0)
        return status;
    if (wanted) {
        const Profd__SessionStatus *session = catalog_is_path(wanted)
                                                  ? catalog_recording_of(link, wanted)
                                                  : daemon_link_find_session(link, wanted);
        if (!session)
            return report_not_recording(link, wanted);
        buffer_append_string(name, session->name);
        return 0;
    }
    size_t count = 0;
    const char *newest = default_session_recording(link->status, &count);
    if (!newest && daemon_link_find_session(link, SESSION_RECENT))
        return SAY_FAILURE("no session is recording but the service's, which must be named; "
                           "`profctl start` starts one");
    if (!newest)
        return SAY_FAILURE("no session is recording; `profctl start` starts one");
    if (count > 1)
        say("using session %s, the newest of the %zu that are recording", newest, count);
    buffer_append_string(name, newest);
    return 0;
}
