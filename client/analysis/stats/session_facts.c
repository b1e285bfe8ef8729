#include "client/analysis/stats/session_facts.h"

#include "client/analysis/session/gap_notices.h"
#include "client/profctl/cli/gap_report.h"
#include "client/profctl/cli/messages.h"
#include "client/profctl/control/catalog.h"
#include "common/units.h"
#include "schema/rows/loss_reasons.h"
#include "schema/session/session_file.h"

struct session_facts session_facts_of(struct reader *reader, bool is_whole)
{
    struct sql *sql = &reader->sql;
    return (struct session_facts){
        SQL_INT(sql, 0, "SELECT count(*) FROM processes"),
        SQL_INT(sql, 0,
                "SELECT total(count) FROM (SELECT process_id, count FROM name_stats"
                " UNION ALL SELECT process_id, count FROM main.waiting_name_stats)"
                " WHERE process_id IN (SELECT process_id FROM processes)"),
        SQL_INT(sql, 0, SELECT_LOST_EVENTS, sql_int(is_whole)),
    };
}

void session_facts_update(struct session_facts *facts, struct daemon_link *link,
                          const struct arguments *arguments, const char *path)
{
    const Profd__SessionStatus *recording = catalog_recording_of(link, arguments, path);
    if (recording)
        facts->lost = MAX(facts->lost, (int64_t)recording->lost);
}

void session_describe_gpu(struct reader *reader, struct buffer *text)
{
    SQL_ROWS rows = SQL_QUERY(
        &reader->sql,
        "SELECT count(*), iif(state IN ('collecting', 'finished') OR detail IS NULL,"
        " 'collected' || coalesce(', but ' || detail, ''), 'not collected: ' || detail) FROM"
        " (SELECT state, CASE WHEN state IS NULL THEN 'CUDA was loaded, but the collector was not; "
        "launch"
        " with `profctl run` or `profctl env`' WHEN state = 'off' THEN 'PROFD_GPU is off'"
        " WHEN state = 'idle' AND NOT EXISTS (SELECT 1 FROM main.chunks WHERE kind = ?)"
        " THEN 'no session asked for it' ELSE detail END AS detail"
        " FROM processes LEFT JOIN main.gpu_status USING (process_id) WHERE state IS NOT NULL"
        " OR EXISTS (SELECT 1 FROM main.modules WHERE modules.process_id = processes.process_id"
        " AND path LIKE '%/libcuda.so%')) GROUP BY 2 ORDER BY 2 LIMIT 8",
        sql_int(EVENT_GPU_WORK));
    while (sql_next(&reader->sql, rows)) {
        int64_t count = sqlite3_column_int64(rows, 0);
        buffer_printf(text, "%s%s %s %s", text->size ? "; " : "", format_count(count).text,
                      plural(count, "process", "processes"), sql_column_text(rows, 1).data);
    }
    char driver[512];
    sql_meta_text(&reader->sql, "gpu_driver", driver, sizeof driver);
    if (text->size == 0)
        buffer_append_string(text, driver);
}

void session_report_stopped(const char *folder, const char *name, struct session_facts *facts)
{
    AUTO_BUFFER path = {0};
    session_path(&path, folder, name);
    CLEANUP(catalog_close) struct reader reader;
    struct session_summary summary;
    if (!catalog_open(&reader, buffer_string(&path), &summary)) {
        say("stopped session %s, but cannot read it: %s", name, reader.sql.failure.message);
        return;
    }
    *facts = session_facts_of(&reader, true);
    say("stopped session %s: %s %s from %s %s in %s", name, format_count(facts->spans).text,
        plural(facts->spans, "span", "spans"), format_count(facts->processes).text,
        plural(facts->processes, "process", "processes"),
        format_duration(summary.last_ts - summary.start_ts).text);
    if (SQL_INT(&reader.sql, 0, "SELECT journal_mode = 'wal' FROM pragma_journal_mode"))
        say("another program has the file open; until it closes it, a copy would lose events");
    say_gaps(&reader, &reader.selection, gaps_report_for);
}
