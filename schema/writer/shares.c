#include "schema/writer/state.h"

/* What an empty session takes, roughly. */
#define FIXED_BYTES ((int64_t)(256 * KIB))

/* The list of consumers is read again after this long for each of them, which bounds its cost. */
#define LIST_LIFE_PER_SHARE (200 * MICROSECOND)

/* When no sample has had to make room for so long, all are tried again. */
#define WORTH_LIFE HOUR

/* ---- Shares ---- */

struct share share_read(struct writer *writer, int64_t id)
{
    const struct expiry *expiry = &writer->expiry;
    struct share share = {.id = id,
                          .first_ts = writer->time.start_ts,
                          .detail_ts = expiry->detail_ts,
                          .history_ts = expiry->history_ts,
                          .outline_ts = expiry->outline_ts,
                          .cleared_ts = expiry->outline_ts};
    SQL_ROWS row = SQL_QUERY(&writer->sql,
                             "SELECT uid, first_ts, detail_ts, outline_ts, cleared_ts,"
                             " detail_bytes, lasting_bytes, history_ts, sampled_bytes,"
                             " unusual_bytes, most_detail_bytes, least_worth * (worth_ts > ?)"
                             " FROM shares WHERE share_id = ?",
                             sql_int(writer->time.last_ts - WORTH_LIFE), sql_int(id));
    if (!sql_next(&writer->sql, row))
        return share;
    share.uid = sqlite3_column_int64(row, 0);
    share.first_ts = sqlite3_column_int64(row, 1);
    share.detail_ts = MAX(sqlite3_column_int64(row, 2), expiry->detail_ts);
    share.outline_ts = MAX(sqlite3_column_int64(row, 3), expiry->outline_ts);
    share.cleared_ts = sqlite3_column_int64(row, 4);
    share.detail_bytes = sqlite3_column_int64(row, 5);
    share.lasting_bytes = sqlite3_column_int64(row, 6);
    share.history_ts = MAX(sqlite3_column_int64(row, 7), expiry->history_ts);
    share.sampled_bytes = sqlite3_column_int64(row, 8);
    share.unusual_bytes = sqlite3_column_int64(row, 9);
    share.most_detail_bytes = sqlite3_column_int64(row, 10);
    share.least_worth = sqlite3_column_int64(row, 11);
    return share;
}

struct share share_of_process(struct writer *writer, int64_t process_id)
{
    return share_read(writer, SQL_INT(&writer->sql, HOST_SHARE,
                                      "SELECT share_id FROM share_processes WHERE process_id = ?",
                                      sql_int(process_id)));
}

int64_t share_detail_extent(const struct writer *writer, const struct share *share)
{
    return MAX(writer->time.last_ts - MAX(share->detail_ts, writer->expiry.detail_ts), 0);
}

/* A job's processes are a team. Without a job's id, one is of the team of its parent, or of the
 * other ranks that its user is running. */
static int64_t find_team(struct writer *writer, int64_t process_id, int64_t share_id)
{
    struct sql *sql = &writer->sql;
    int64_t team_id = SQL_INT(sql, 0, "SELECT team_id FROM share_processes WHERE share_id = ?",
                              sql_int(share_id));
    if (team_id != 0 || !writer->retention.is_rolling)
        return team_id;
    return SQL_INT(sql, process_id,
                   "SELECT team_id FROM processes AS own CROSS JOIN processes AS other"
                   " CROSS JOIN share_processes ON share_processes.process_id = other.process_id"
                   " WHERE own.process_id = ? AND other.used_ts ISNULL AND other.uid IS own.uid"
                   " AND ifnull(own.job, '') = '' AND ifnull(other.job, '') = '' AND"
                   " (other.pid = own.ppid AND own.ppid > 0 OR other.rank <> own.rank"
                   " AND other.world_size IS own.world_size) ORDER BY other.pid IS NOT own.ppid",
                   sql_int(process_id));
}

/* A process that was taken for ended may be back. */
static void judge_again(struct writer *writer, int64_t process_id)
{
    SQL_RUN(
        &writer->sql,
        "UPDATE share_processes SET judged_ts = ifnull((SELECT ts + dur FROM stretches WHERE"
        " process_id = ?1 ORDER BY ts DESC), settled_ts) WHERE process_id = ?1 AND judged_ts = ?2",
        sql_int(process_id), sql_int(INT64_MAX));
}

struct share shares_join(struct writer *writer, int64_t process_id)
{
    struct sql *sql = &writer->sql;
    if (process_id == 0 || SQL_INT(sql, 0, "SELECT 1 FROM share_processes WHERE process_id = ?",
                                   sql_int(process_id))) {
        judge_again(writer, process_id);
        return share_of_process(writer, process_id);
    }
    int64_t id = SQL_INT(sql, 0,
                         "SELECT share_id FROM processes CROSS JOIN shares USING (job, uid)"
                         " WHERE process_id = ? AND shares.job IS NOT NULL",
                         sql_int(process_id));
    if (id == 0) {
        SQL_RUN(sql,
                "INSERT INTO shares (uid, job, first_ts, detail_ts, history_ts, outline_ts,"
                " cleared_ts) SELECT coalesce(uid, 0), nullif(job, ''), ts, ts, ts, ts, ts FROM"
                " (SELECT uid, job, max(start_ts, ?) AS ts FROM processes WHERE process_id = ?)",
                sql_int(writer->time.start_ts), sql_int(process_id));
        id = sqlite3_last_insert_rowid(sql->db);
    }
    SQL_RUN(sql,
            "INSERT INTO share_processes SELECT process_id, ?, ?, start_ts, start_ts"
            " FROM processes WHERE process_id = ?",
            sql_int(id), sql_int(find_team(writer, process_id, id)), sql_int(process_id));
    return share_read(writer, id);
}

void share_remove_if_unused(struct writer *writer, int64_t id)
{
    SQL_RUN(&writer->sql,
            "DELETE FROM shares WHERE share_id = ?1"
            " AND NOT EXISTS (SELECT 1 FROM share_processes WHERE share_id = ?1)"
            " AND NOT EXISTS (SELECT 1 FROM name_uses WHERE share_id = ?1)",
            sql_int(id));
}

/* ---- What each takes ---- */

#define SHARE_OF_ROW SHARE_OF("$")

/* In these expressions, $ stands for the row. */
static const struct charge {
    const char *table;
    const char *share;
    const char *is_lasting;
    const char *text_bytes;
    int row_bytes;
    bool may_become_lasting;
} charges[] = {
    {"chunks", SHARE_OF_ROW, "$.outline", "length($.data) + length($.name_ids)", CHUNK_ROW_BYTES},
    {"steps", SHARE_OF_ROW, "1", "length($.args) + coalesce(length($.job), 0)", STEP_ROW_BYTES},
    {"stretches", "$.share_id", "1", "0", STRETCH_ROW_BYTES},
    {"errors", SHARE_OF_ROW, "1", "length($.message) + length($.args)", SMALL_ROW_BYTES},
    {"losses", SHARE_OF_ROW, "1", "0", SMALL_ROW_BYTES},
    {"name_stats", SHARE_OF_ROW, "1", "0", SMALL_ROW_BYTES},
    {"counter_marks", SHARE_OF_ROW, "1", "0", SMALL_ROW_BYTES / 2},
    {"modules", SHARE_OF_ROW, "1", "length($.path) + length($.build_id)", SMALL_ROW_BYTES},
    {"threads", SHARE_OF_ROW, "$.outline", "0", 2 * SMALL_ROW_BYTES, true},
    {"name_uses", "$.share_id", "$.outline",
     "(SELECT 2 * total(length(name) + length(category)) FROM names WHERE name_id = $.name_id)",
     2 * SMALL_ROW_BYTES, true},
    {"share_processes", "$.share_id", "1",
     "(SELECT total(length(command) + length(argv) + length(environment)) FROM processes"
     " WHERE process_id = $.process_id)",
     PROCESS_ROW_BYTES},
};

static void append_for_row(struct buffer *script, const char *expression, const char *row)
{
    for (const char *at = expression; *at; at++) {
        if (*at == '$')
            buffer_append_string(script, row);
        else
            buffer_append_byte(script, *at);
    }
}

/* Selects a row's share, and its bytes of each kind. */
static void append_bytes(struct buffer *script, const struct charge *charge, const char *row)
{
    AUTO_BUFFER columns = {0};
    buffer_printf(&columns, "%s AS id, %s AS is_lasting, %d + %s AS bytes", charge->share,
                  charge->is_lasting, charge->row_bytes, charge->text_bytes);
    append_for_row(script, buffer_string(&columns), row);
    script->failed |= columns.failed;
}

static void append_change(struct buffer *script, const struct charge *charge, const char *row,
                          char sign)
{
    AUTO_BUFFER change = {0};
    buffer_printf(&change,
                  "UPDATE shares SET detail_bytes = detail_bytes %c iif(%s, 0, %d + %s),"
                  " lasting_bytes = lasting_bytes %c iif(%s, %d + %s, 0) WHERE share_id = %s;",
                  sign, charge->is_lasting, charge->row_bytes, charge->text_bytes, sign,
                  charge->is_lasting, charge->row_bytes, charge->text_bytes, charge->share);
    append_for_row(script, buffer_string(&change), row);
    script->failed |= change.failed;
}

/* Triggers keep the sums, so that no way of adding or removing a row can miss them. */
static void begin_charging(struct sql *sql, const struct charge *charge)
{
    const char *table = charge->table;
    AUTO_BUFFER script = {0};
    buffer_append_string(&script,
                         "UPDATE shares SET detail_bytes = detail_bytes + detail,"
                         " lasting_bytes = lasting_bytes + lasting FROM (SELECT id, total(bytes *"
                         " (NOT is_lasting)) AS detail, total(bytes * is_lasting) AS lasting"
                         " FROM (SELECT ");
    append_bytes(&script, charge, "own");
    buffer_printf(&script, " FROM %s AS own) GROUP BY id) WHERE share_id = id;", table);
    buffer_printf(&script, "CREATE TRIGGER %s_added AFTER INSERT ON %s BEGIN ", table, table);
    append_change(&script, charge, "NEW", '+');
    buffer_printf(&script, " END; CREATE TRIGGER %s_removed AFTER DELETE ON %s BEGIN ", table,
                  table);
    append_change(&script, charge, "OLD", '-');
    if (charge->may_become_lasting) {
        buffer_printf(&script,
                      " END; CREATE TRIGGER %s_kept AFTER UPDATE OF outline ON %s"
                      " WHEN NEW.outline != OLD.outline BEGIN ",
                      table, table);
        append_change(&script, charge, "OLD", '-');
        append_change(&script, charge, "NEW", '+');
    }
    buffer_append_string(&script, " END");
    if (sql_check_memory(sql, !script.failed))
        sql_script(sql, buffer_string(&script));
}

#define CHANGE_WHOLE_BYTES(row, sign)                                                              \
    "UPDATE shares SET sampled_bytes = sampled_bytes " sign " " row ".bytes * (" row               \
    ".worth < %1$d), unusual_bytes = unusual_bytes " sign " " row ".bytes * (" row                 \
    ".worth >= %1$d) WHERE share_id = " row ".share_id;"
#define ADD_WHOLE_BYTES CHANGE_WHOLE_BYTES("NEW", "+")
#define REMOVE_WHOLE_BYTES CHANGE_WHOLE_BYTES("OLD", "-")

static void begin_charging_whole_stretches(struct sql *sql)
{
    AUTO_BUFFER script = {0};
    buffer_printf(&script,
                  "CREATE TRIGGER whole_added AFTER INSERT ON stretches WHEN NEW.bytes"
                  " BEGIN " ADD_WHOLE_BYTES " END;"
                  "CREATE TRIGGER whole_removed AFTER DELETE ON stretches WHEN OLD.bytes"
                  " BEGIN " REMOVE_WHOLE_BYTES " END;"
                  "CREATE TRIGGER whole_changed AFTER UPDATE OF bytes, worth ON stretches"
                  " WHEN OLD.bytes BEGIN " REMOVE_WHOLE_BYTES ADD_WHOLE_BYTES " END",
                  WORTH_OF_UNUSUAL);
    if (sql_check_memory(sql, !script.failed))
        sql_script(sql, buffer_string(&script));
}

void shares_begin(struct writer *writer)
{
    struct sql *sql = &writer->sql;
    if (SQL_INT(sql, 0, "SELECT 1 FROM shares WHERE share_id = ?", sql_int(HOST_SHARE)))
        return;
    SQL_RUN(sql,
            "INSERT INTO shares (share_id, uid, first_ts, detail_ts, history_ts, outline_ts,"
            " cleared_ts) VALUES (?1, -1, ?2, ?2, ?2, ?2, ?2)",
            sql_int(HOST_SHARE), sql_int(writer->time.start_ts));
    SQL_RUN(sql, "INSERT INTO share_processes (process_id, share_id) VALUES (0, ?)",
            sql_int(HOST_SHARE));
    SQL_FOR_EACH (rows, sql, "SELECT process_id FROM processes ORDER BY 1")
        shares_join(writer, sqlite3_column_int64(rows, 0));
    for (size_t index = 0; writer->retention.is_rolling && index < COUNT_OF(charges); index++)
        begin_charging(sql, &charges[index]);
    if (writer->retention.is_rolling)
        begin_charging_whole_stretches(sql);
}

int64_t share_fixed_bytes(struct writer *writer, const struct share *share, int64_t bytes)
{
    if (bytes > 32 * FIXED_BYTES)
        return 0;
    int64_t libraries = SQL_INT(&writer->sql, 0,
                                "SELECT total(?2 + length(path) + length(build_id)) FROM"
                                " share_processes CROSS JOIN modules USING (process_id)"
                                " WHERE ?1 ISNULL OR share_id = ?1",
                                share ? sql_int(share->id) : sql_null(), sql_int(SMALL_ROW_BYTES));
    /* A program's names take about as much as its libraries. */
    return MIN(2 * libraries + (share ? 0 : FIXED_BYTES), bytes / 3 * 2);
}

/* ---- Who pays ---- */

/*
 * A user's ended jobs are one consumer beside each running one, or the more of them there were, the
 * less room a running job would have. Among them, jobs of about the same size go together, so that
 * a stream of short ones pays as the one flood that it is, and with its oldest.
 */
static void list_consumers(struct writer *writer)
{
    CLEANUP(hash_map_free) struct hash_map running = HASH_MAP_OF(bool);
    LIST_FOR_EACH (struct process_state, process, &writer->live.processes)
        sql_check_memory(&writer->sql, hash_map_put(&running, MAP_KEY(process->share.id, 0)));
    struct payers *payers = &writer->maintenance.payers;
    payers->count = 0;
    payers->bytes = 0;
    payers->listed_ts = writer->time.last_ts;
    SQL_ROWS rows = SQL_QUERY(
        &writer->sql, "SELECT share_id, uid, detail_bytes + lasting_bytes, detail_ts FROM shares");
    while (sql_next(&writer->sql, rows) &&
           sql_check_memory(&writer->sql,
                            ARRAY_RESERVE(payers->all, payers->capacity, payers->count + 1))) {
        int64_t id = sqlite3_column_int64(rows, 0);
        int64_t bytes = MAX(sqlite3_column_int64(rows, 2), 1);
        payers->all[payers->count++] =
            (struct consumer){{(uint64_t)sqlite3_column_int64(rows, 1),
                               hash_map_get(&running, MAP_KEY(id, 0)) ? (uint64_t)id : 0,
                               (uint64_t)__builtin_clzll((uint64_t)bytes) / 2},
                              bytes,
                              sqlite3_column_int64(rows, 3),
                              id};
        payers->bytes += bytes;
    }
    consumers_sort(payers->all, payers->count);
}

struct consumer *shares_choose_payer(struct writer *writer, int64_t used)
{
    struct payers *payers = &writer->maintenance.payers;
    if (writer->time.last_ts - payers->listed_ts > (int64_t)payers->count * LIST_LIFE_PER_SHARE) {
        list_consumers(writer);
    } else if (payers->last_chosen < payers->count) {
        struct consumer *last = &payers->all[payers->last_chosen];
        struct share share = share_read(writer, last->id);
        last->amount = MIN(last->amount, share.detail_bytes + share.lasting_bytes);
    }
    bool has_one_job = payers->count <= 2;
    bool is_mostly_unowned = used - FIXED_BYTES > 4 * payers->bytes;
    struct consumer *payer = consumers_choose_payer(payers->all, payers->count);
    if (has_one_job || is_mostly_unowned || !payer || payer->id == HOST_SHARE)
        return NULL;
    payers->last_chosen = (size_t)(payer - payers->all);
    return payer;
}
