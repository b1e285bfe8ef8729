#include "client/profctl/control/session_facts.h"

#include "client/profctl/cli/gap_report.h"
#include "client/profctl/control/catalog.h"
#include "schema/session/session_file.h"

/* A private copy has always stopped, whatever its source does. */
bool view_is_live(const struct view *view)
{
    const struct session_summary *summary = &view->session.summary;
    return view->private_copy ? strcmp(summary->name, SESSION_RECENT) == 0
                              : !session_is_stopped(summary);
}

int64_t lost_with_unwritten(int64_t lost, struct daemon_link *link,
                            const struct arguments *arguments, const struct session *session)
{
    const Profd__SessionStatus *recording =
        session_is_stopped(&session->summary)
            ? NULL
            : catalog_recording_of(link, arguments, session->path);
    return recording ? MAX(lost, (int64_t)recording->lost) : lost;
}

void session_report_stopped(const char *folder, const char *name, struct session_facts *facts)
{
    AUTO_BUFFER path = {0};
    session_path(&path, folder, name);
    AUTO_SESSION session = {0};
    struct sql *sql = &session.reader.sql;
    if (!session_open_file(&session, buffer_string(&path))) {
        say("stopped session %s, but cannot read it: %s", name, sql->failure.message);
        return;
    }
    *facts = session_facts_of(&session, &SELECT_ALL);
    say("stopped session %s: %s %s from %s %s in %s", name, format_count(facts->spans).text,
        plural(facts->spans, "span", "spans"), format_count(facts->processes).text,
        plural(facts->processes, "process", "processes"),
        format_duration(session.summary.last_ts - session.summary.start_ts).text);
    if (SQL_INT(sql, 0, "SELECT journal_mode = 'wal' FROM pragma_journal_mode"))
        say("another program has the file open; until it closes it, a copy would lose events");
    say_gaps(&session.reader, &SELECT_ALL, gaps_report_for);
}
