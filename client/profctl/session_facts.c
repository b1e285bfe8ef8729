#include "client/profctl/session_facts.h"

#include "client/profctl/catalog.h"
#include "client/profctl/gap_report.h"
#include "client/profctl/messages.h"
#include "common/units.h"
#include "schema/session_file.h"

struct session_facts session_facts_of(struct reader *reader)
{
    struct sql *sql = &reader->sql;
    return (struct session_facts){
        SQL_INT(sql, 0, "SELECT count(*) FROM processes"),
        SQL_INT(sql, 0,
                "SELECT total(count) FROM (SELECT process_id, count FROM name_stats"
                " UNION ALL SELECT process_id, count FROM main.waiting_name_stats)"
                " WHERE process_id IN (SELECT process_id FROM processes)"),
        SQL_INT(sql, 0,
                "SELECT total(events) FROM losses"
                " WHERE reason NOT IN ('paused', 'expired', 'outline_only')"),
    };
}

int session_stop_and_report(struct daemon_link *link, const char *name, struct session_facts *facts)
{
    if (!daemon_link_ask(link, PROFD__COMMAND__STOP, name))
        return EXIT_FAILURE;
    AUTO_BUFFER path = {0};
    session_path(&path, link->status->folder, name);
    CLEANUP(catalog_close) struct reader reader;
    struct session_summary summary;
    if (!catalog_open(&reader, buffer_string(&path), &summary)) {
        say("stopped session %s, but cannot read it: %s", name, reader.sql.failure.message);
        return 0;
    }
    *facts = session_facts_of(&reader);
    say("stopped session %s: %s %s from %s %s in %s", name, format_count(facts->spans).text,
        plural(facts->spans, "span", "spans"), format_count(facts->processes).text,
        plural(facts->processes, "process", "processes"),
        format_duration(summary.last_ts - summary.start_ts).text);
    if (SQL_INT(&reader.sql, 0, "SELECT journal_mode = 'wal' FROM pragma_journal_mode"))
        say("another program has the file open; until it closes it, a copy would lose events");
    gaps_report_for(&reader);
    return 0;
}
