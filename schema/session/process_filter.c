#include "schema/session/process_filter.h"

#include "common/job_id.h"
#include "common/utf8.h"

bool process_filter_is_given(const struct process_filter *filter)
{
    return filter->job || filter->ranks.size + filter->pids.size + filter->hosts.size > 0;
}

void process_filter_select(const struct process_filter *filter, struct reader *reader,
                           struct hash_map *processes)
{
    AUTO_BUFFER job = {0}; /* as it is stored */
    utf8_append_repaired(&job, text_of(filter->job ? filter->job : ""));
    sql_check_memory(&reader->sql, !job.failed);
    /* The host's own counters are those of process 0. */
    SQL_FOR_EACH (
        rows, &reader->sql,
        "SELECT process_id, job FROM (SELECT process_id, job, rank, pid, host FROM main.processes"
        " UNION ALL SELECT 0, NULL, NULL, NULL, value FROM main.meta WHERE key = 'host')"
        " WHERE (NOT ?1 OR job NOT NULL) AND (?2 = '' OR rank IN (SELECT value FROM json_each(?2)))"
        " AND (?3 = '' OR pid IN (SELECT value FROM json_each(?3)))"
        " AND (?4 = '' OR host IN (SELECT value FROM json_each(?4)))",
        sql_int(filter->job != NULL), sql_text(buffer_text(&filter->ranks)),
        sql_text(buffer_text(&filter->pids)), sql_text(buffer_text(&filter->hosts))) {
        if (!filter->job || job_ids_match(buffer_string(&job), sql_column_text(rows, 1).data))
            selection_add_process(reader, processes, sqlite3_column_int64(rows, 0));
    }
}

void process_filter_free(struct process_filter *filter)
{
    buffer_free(&filter->ranks);
    buffer_free(&filter->pids);
    buffer_free(&filter->hosts);
}
