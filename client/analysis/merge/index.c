#include "client/analysis/merge/index.h"

#include "client/analysis/merge/index_addition.h"
#include "common/clock.h"
#include "schema/rows/histogram.h"
#include "schema/session/counter_openings.h"
#include "schema/session/session_file.h"

/* GPU work in the window may have been launched in a span, and a step, from this long before. */
#define LAUNCH_MARGIN MINUTE

/* An event may refer to a later span than any that its session holds. */
#define SPAN_ID_SLACK ((int64_t)1 << 32)

void gather_begin(struct gather *gather)
{
    session_file_fill(gather->out);
    sql_script(gather->out,
               "PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF; PRAGMA cache_size = -65536;"
               "BEGIN; DROP INDEX chunks_by_end; DROP INDEX threads_by_use;"
               "DROP INDEX threads_by_tid; DROP INDEX processes_by_use;"
               "DROP INDEX steps_by_number; DROP INDEX steps_by_time;"
               "ALTER TABLE processes ADD session TEXT; ALTER TABLE gpus ADD host TEXT;"
               "ALTER TABLE gpus ADD session TEXT;"
               "CREATE TABLE sessions (session TEXT, path TEXT, host TEXT, start_ts INTEGER,"
               " last_ts INTEGER, offset INTEGER, correction INTEGER, uncertainty INTEGER,"
               " aligned_by TEXT, skipped INTEGER)");
}

static bool has_whole_session(const struct addition *addition)
{
    return addition->from <= addition->request->session->first_ts &&
           addition->to >= addition->request->session->last_ts;
}

/* ---- Plain rows ---- */

static void add_processes(struct addition *addition)
{
    const struct gather_request *request = addition->request;
    addition_copy_rows(
        addition,
        "INSERT INTO processes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?,"
        " ?, ?, ?, ?, ?, ?, ?)",
        "SELECT process_id + " PROCESS ", pid, ppid, own_pid, uid, user, name, executable,"
        " command, argv, coalesce(host, " HOST "), job, rank, local_rank, world_size,"
        " attempt, environment, start_ts + " SHIFT ", last_ts + " SHIFT ", end_ts + " SHIFT
        ", end_reason, NULL, NULL, properties, " LABEL " FROM main.processes",
        false);
    int64_t last_ts = request->session->last_ts + addition->member->shift;
    SQL_RUN(addition->out,
            "INSERT INTO processes (process_id, name, host, start_ts, last_ts, end_ts, session)"
            " VALUES (?, 'host', ?, ?, ?4, ?4, ?)",
            sql_int(request->host_id), sql_string(request->host),
            sql_int(request->session->start_ts + addition->member->shift), sql_int(last_ts),
            sql_string(request->label));
}

static void add_small_tables(struct addition *addition)
{
    addition_copy_rows(
        addition,
        "INSERT INTO threads (thread_id, process_id, pid, tid, name, start_ts, end_ts)"
        " VALUES (?, ?, ?, ?, ?, ?, ?)",
        "SELECT thread_id + " THREAD ", process_id + " PROCESS ", pid, tid, name,"
        " start_ts + " SHIFT ", end_ts + " SHIFT " FROM main.threads",
        false);
    addition_copy_rows(addition, "INSERT INTO errors VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                       "SELECT ts + " SHIFT ", kind, message, pid, tid, span_id + " SPAN ", args,"
                       " process_id + " PROCESS ", thread_id + " THREAD
                       " FROM main.errors WHERE ts BETWEEN " FROM " AND " TO,
                       false);
    addition_copy_rows(addition, "INSERT INTO losses VALUES (?, ?, ?, ?, ?, ?)",
                       "SELECT ts + " SHIFT ", dur, pid, events, reason, " PROCESS_OR_HOST
                       " FROM main.losses WHERE ts <= " TO " AND ts + dur >= " FROM,
                       false);
    addition_copy_rows(addition, "INSERT INTO gpu_status VALUES (?, ?, ?, ?, ?, ?)",
                       "SELECT process_id + " PROCESS ", pid, state, detail, until_ts + " SHIFT
                       ", gap FROM main.gpu_status",
                       false);
    if (strcmp(addition->request->session->state, "stopped") != 0)
        addition_copy_rows(
            addition,
            "INSERT INTO sources (stream_id, process_id, last_sequence, until_ts, ended)"
            " VALUES (?1, ?1, 0, 0, 0)",
            "SELECT DISTINCT process_id + " PROCESS " FROM main.sources WHERE NOT ended", false);
}

#define INSERT_SUMS                                                                                \
    "INSERT INTO name_stats (name_id, bucket_ts, process_id, count, total, self, min, max,"        \
    " histogram) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
#define SELECT_OUTLINE_SUMS(histogram)                                                             \
    "SELECT name_id, bucket_ts + " SHIFT ", process_id + " PROCESS ", count, total, self, min,"    \
    " max, " histogram " FROM main.name_stats JOIN main.names USING (name_id)"                     \
    " WHERE bucket_ts >= " FROM " AND bucket_ts < " TO
#define EXACT_SUMS SQL_EXACT_SUM("total") ", " SQL_EXACT_SUM("self")
#define SELECT_OTHER_SUMS(histogram)                                                               \
    "SELECT name_id, 9223372036854775807, process_id + " PROCESS ", sum(count), " EXACT_SUMS       \
    ", min(min), max(max), profd_sum_histograms(histogram) FROM (SELECT bucket_ts, name_id,"       \
    " process_id, count, total, self, min, max, " histogram " AS histogram FROM main.name_stats"   \
    " WHERE bucket_ts < " FROM " OR bucket_ts >= " TO                                              \
    " UNION ALL SELECT *, NULL FROM main.waiting_name_stats)"                                      \
    " JOIN main.names USING (name_id) GROUP BY name_id, process_id"

/* Only the outline is read by the minute, so the rest of each name's sums go into one row. */
static void add_statistics(struct addition *addition)
{
    struct addition narrowed = *addition;
    struct minutes outline =
        reader_outline_minutes(addition->source, &addition->source->selection, 0);
    bool has_histograms = histograms_are_stored(addition->in);
    narrowed.from = outline.from;
    narrowed.to = outline.to;
    addition_copy_rows(
        &narrowed, INSERT_SUMS,
        has_histograms ? SELECT_OUTLINE_SUMS("histogram") : SELECT_OUTLINE_SUMS("NULL"), true);
    if (has_whole_session(addition))
        addition_copy_rows(
            &narrowed, INSERT_SUMS,
            has_histograms ? SELECT_OTHER_SUMS("histogram") : SELECT_OTHER_SUMS("NULL"), true);
}

/* ---- Names and GPUs, which members share ---- */

/* The key is the category's size, the category and the name. */
static void add_names(struct addition *addition)
{
    AUTO_BUFFER key = {0};
    SQL_ROWS rows =
        SQL_QUERY(addition->in, "SELECT name_id, category, name FROM main.names ORDER BY 1");
    while (!addition->out->error && sql_next(addition->in, rows)) {
        struct text category = sql_column_text(rows, 1);
        struct text name = sql_column_text(rows, 2);
        buffer_clear(&key);
        buffer_append(&key, &category.size, sizeof category.size);
        buffer_append(&key, category.data, category.size);
        buffer_append(&key, name.data, name.size);
        int index = string_table_intern(&addition->gather->names, buffer_text(&key));
        sql_check_memory(addition->out,
                         index >= 0 && !key.failed &&
                             renumbering_add(&addition->member->names,
                                             sqlite3_column_int64(rows, 0), index + 1));
    }
}

static void store_names(struct gather *gather)
{
    for (size_t index = 0; index < gather->names.count; index++) {
        struct text key = string_table_get(&gather->names, index);
        struct text category = {key.data + sizeof category.size};
        memcpy(&category.size, key.data, sizeof category.size);
        struct text name = {category.data + category.size,
                            key.size - sizeof category.size - category.size};
        SQL_RUN(gather->out, "INSERT INTO names (name_id, category, name) VALUES (?, ?, ?)",
                sql_int((int64_t)index + 1), sql_text(category), sql_text(name));
    }
}

static void add_gpus(struct addition *addition)
{
    struct member *member = addition->member;
    SQL_ROWS rows =
        addition_read_rows(addition, "SELECT uuid, name, number, memory, multiprocessors,"
                                     " capability, is_sampled, " HOST ", " LABEL
                                     ", gpu_id FROM main.gpus ORDER BY gpu_id");
    while (sql_next(addition->in, rows)) {
        sqlite3_stmt *insert = SQL_QUERY(
            addition->out, "INSERT INTO gpus SELECT NULL, ?, ?, ?, ?, ?, ?, ?, ?, ? WHERE ?"
                           " ON CONFLICT DO UPDATE SET uuid = uuid RETURNING gpu_id");
        sql_bind_row(addition->out, insert, rows);
        int64_t id = sql_first_int(addition->out, insert, 0);
        sql_check_memory(
            addition->out,
            renumbering_add(&member->gpus, sqlite3_column_int64(rows, 9), id) &&
                (!sqlite3_column_int(rows, 6) ||
                 renumbering_add(&member->sampled_gpus, sqlite3_column_int64(rows, 2), id)));
    }
    if (member->sampled_gpus.count > 1)
        qsort(member->sampled_gpus.pairs, member->sampled_gpus.count, sizeof(struct id_pair),
              compare_int64);
}

/* ---- Chunks ---- */

static int64_t lane_in_index(const struct member *member, const struct chunk_ref *ref)
{
    int64_t lane = ref->thread_id;
    if (ref->kind != EVENT_GPU_WORK)
        return lane != 0 ? lane + member->offsets.thread : 0;
    return GPU_LANE(renumbering_get(&member->gpus, GPU_LANE_GPU(lane)), GPU_LANE_IS_SYNC(lane),
                    (uint32_t)lane);
}

static int64_t process_in_index(const struct addition *addition, int64_t process_id)
{
    return process_id != 0 ? process_id + addition->member->offsets.process
                           : addition->request->host_id;
}

static void translate_names(const struct member *member, struct text own, struct buffer *name_ids)
{
    AUTO_FREE uint64_t *ids = malloc((own.size + 1) * sizeof *ids);
    size_t count = 0;
    struct chunk_names names = chunk_names_of(own);
    for (int64_t id; ids && (id = chunk_names_next(&names)) != 0;)
        ids[count++] = (uint64_t)renumbering_get(&member->names, id);
    if (ids)
        chunk_encode_name_ids(ids, count, name_ids);
    name_ids->failed |= !ids;
}

static void add_chunk(struct addition *addition, const struct chunk_ref *ref,
                      struct buffer *name_ids)
{
    const struct member *member = addition->member;
    SQL_ROWS row = SQL_QUERY(addition->in,
                             "SELECT reach, iif(last_id > 0, first_id + ?2, 0), iif(last_id > 0,"
                             " last_id + ?2, 0), name_ids FROM main.chunks"
                             " WHERE chunk_id = ?1",
                             sql_int(ref->id), sql_int(member->offsets.span));
    if (!sql_next(addition->in, row))
        return;
    translate_names(member, sql_column_blob(row, 3), name_ids);
    sql_check_memory(addition->out, !name_ids->failed);
    SQL_RUN(addition->out,
            "INSERT INTO chunks VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0, 0, 0, ?, x'')",
            sql_int(ref->id + member->offsets.chunk), sql_int(ref->kind),
            sql_int(process_in_index(addition, ref->process_id)),
            sql_int(lane_in_index(member, ref)), sql_int(ref->first_ts + member->shift),
            sql_int(ref->last_ts + member->shift), sql_int(sqlite3_column_int64(row, 0)),
            sql_int(sqlite3_column_int64(row, 1)), sql_int(sqlite3_column_int64(row, 2)),
            sql_int(ref->events), sql_blob(buffer_text(name_ids)));
}

static void add_chunks(struct addition *addition)
{
    AUTO_BUFFER name_ids = {0};
    for (struct plan *plan = addition->plans; plan < addition->plans + EVENT_KIND_END; plan++) {
        for (size_t index = 0; index < plan->count; index++) {
            if (plan->chunks[index].id > 0)
                add_chunk(addition, &plan->chunks[index], &name_ids);
        }
    }
    addition_copy_rows(addition, "INSERT INTO open_chunks VALUES (?, ?, ?, ?, ?)",
                       "SELECT process_id + " PROCESS ", iif(thread_id, thread_id + " THREAD
                       ", 0), kind,"
                       " first_ts + " SHIFT ", data FROM main.open_chunks",
                       false);
}

static void add_counter_values(struct addition *addition)
{
    const struct plan *plan = &addition->plans[EVENT_COUNTER];
    CLEANUP(hash_map_free) struct hash_map openings = HASH_MAP_OF(struct counter_opening);
    if (addition->from > addition->request->session->start_ts ||
        SQL_INT(addition->in, 0, "SELECT 1 FROM main.counter_openings"))
        counters_find_openings(addition->source, &addition->source->selection, plan, &openings);
    size_t position = 0;
    struct map_key key;
    for (const struct counter_opening *opening;
         (opening = hash_map_next(&openings, &position, &key));)
        SQL_RUN(addition->out, "INSERT INTO counter_openings VALUES (?, ?, ?, ?)",
                sql_int(renumbering_get(&addition->member->names, (int64_t)key.second)),
                sql_int(process_in_index(addition, (int64_t)key.first)),
                sql_int(opening->ts + addition->member->shift), sql_real(opening->value));
    struct addition widened = *addition;
    for (size_t index = 0; index < plan->count; index++)
        widened.to = MAX(widened.to, plan->chunks[index].last_ts);
    if (plan->count > 0)
        addition_copy_rows(
            &widened,
            "INSERT INTO counter_marks (name_id, process_id, ts, value) VALUES (?, ?, ?, ?)",
            "SELECT name_id, " PROCESS_OR_HOST ", ts + " SHIFT
            ", value FROM main.counter_marks WHERE ts BETWEEN " FROM " AND " TO,
            true);
}

/* ---- A member ---- */

static void make_plans(struct addition *addition, int64_t launches_from)
{
    struct selection *selection = &addition->source->selection;
    selection->to = addition->to;
    for (enum event_kind kind = EVENT_SPAN; kind < EVENT_KIND_END; kind++) {
        selection->from = kind == EVENT_SPAN ? launches_from : addition->from;
        plan_make(addition->source, &addition->source->selection, kind, &PLAN_EVERYTHING,
                  &addition->plans[kind]);
    }
    selection->from = addition->from;
}

static void add_window(struct addition *addition)
{
    enum gather_depth depth = addition->request->depth;
    int64_t from = addition->from;
    int64_t launches_from = depth == GATHER_ALL ? saturating_add(from, -LAUNCH_MARGIN) : from;
    add_processes(addition);
    if (depth != GATHER_FOR_TRACE || addition->request->wants_steps)
        addition_add_steps(addition, launches_from, addition->to);
    if (depth == GATHER_STEPS)
        return;
    add_names(addition);
    add_gpus(addition);
    add_small_tables(addition);
    make_plans(addition, launches_from);
    add_counter_values(addition);
    if (depth == GATHER_ALL) {
        for (enum event_kind kind = EVENT_SPAN; kind < EVENT_KIND_END; kind++)
            addition_add_early_steps(addition, &addition->plans[kind], launches_from);
        if (!has_whole_session(addition))
            addition_add_first_and_last_steps(addition);
        add_statistics(addition);
        addition_copy_rows(addition, "INSERT INTO modules VALUES (?, ?, ?, ?, ?, ?, ?)",
                           "SELECT process_id + " PROCESS
                           ", address, path, build_id, size, ts + " SHIFT ", pid FROM main.modules",
                           false);
    }
    add_chunks(addition);
}

static struct id_offsets offsets_after(struct addition *addition)
{
    struct id_offsets next = addition->member->offsets;
    SQL_ROWS row =
        SQL_QUERY(addition->in, "SELECT (SELECT max(process_id) FROM main.processes),"
                                " (SELECT max(thread_id) FROM main.threads),"
                                " (SELECT max(last_id) FROM main.chunks WHERE last_id > 0),"
                                " (SELECT max(chunk_id) FROM main.chunks)");
    int64_t *offsets[] = {&next.process, &next.thread, &next.span, &next.chunk};
    bool has_row = sql_next(addition->in, row);
    for (int column = 0; has_row && column < (int)COUNT_OF(offsets); column++) {
        int64_t highest = sqlite3_column_int64(row, column);
        int64_t most = offsets[column] == &next.span ? INT64_MAX / 4 : FIRST_HOST_ID - 1;
        if (highest < 0 || highest > most - *offsets[column])
            sql_fail(addition->in, -EBADMSG,
                     "the file is damaged (its ids are out of range); use another copy");
        else
            *offsets[column] += highest;
    }
    next.span += SPAN_ID_SLACK;
    return next;
}

void gather_add(struct gather *gather, const struct gather_request *request)
{
    struct member *member = request->member;
    struct reader *source = request->source;
    struct addition addition = addition_of(request);
    addition.gather = gather;
    addition.out = gather->out;
    member->offsets = gather->next;
    SQL_ROWS pin = reader_pin(source);
    member->retained = source->retained;
    SQL_RUN(gather->out, "SAVEPOINT member");
    struct id_offsets next = offsets_after(&addition);
    add_window(&addition);
    for (size_t kind = 0; kind < EVENT_KIND_END; kind++)
        plan_free(&addition.plans[kind]);
    if (source->sql.error)
        SQL_RUN(gather->out, "ROLLBACK TO member");
    else
        gather->next = next;
    SQL_RUN(gather->out, "RELEASE member");
}

void gather_finish(struct gather *gather, enum gather_depth depth)
{
    /* Far quicker now than row by row, and a trace can do without it. */
    if (depth == GATHER_ALL)
        sql_script(gather->out, "CREATE INDEX steps_by_number ON steps (step)");
    store_names(gather);
    sql_script(gather->out, "COMMIT");
}

void gather_free(struct gather *gather)
{
    string_table_free(&gather->names);
}
