#include "daemon/save/save_work.h"

#include "schema/rows/row_conditions.h"
#include "schema/session/copy.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#define PIECE_SIZE MIB

enum {
    NICENESS = 10,
    MAX_NAME_ATTEMPTS = 1000,
    MAX_HALVINGS = 12,
    LATEST_FAILURES = 3,
};

struct source {
    struct reader reader;
    struct session_summary summary;
    int64_t stored_until; /* its last time, if it is behind */
    struct hash_map ended_ones;
    struct time_range later_dumps;
};

static void close_source(struct source *source)
{
    sql_close(&source->reader.sql);
    reader_release(&source->reader);
    hash_map_free(&source->ended_ones);
}

static void open_source(const struct save_work *work, struct source *source)
{
    *source = (struct source){.ended_ones = HASH_MAP_OF(bool)};
    struct reader *reader = &source->reader;
    AUTO_BUFFER storage = {0};
    const char *path = session_path(&storage, work->folder, work->source);
    reader_init(reader, NULL);
    lease_take_for_reading(&reader->lease, path);
    if (session_file_size(path) < 0)
        sql_fail(&reader->sql, -ENOENT, "there is no such session");
    else
        session_file_open_own(&reader->sql, path);
    reader_summarise(reader, &source->summary);
    source->stored_until = work->window.is_source_behind ? source->summary.last_ts : 0;
    if (work->window.complete_until != 0)
        source->summary.last_ts = MAX(work->window.complete_until, source->summary.first_ts);
    reader->known_until = source->summary.last_ts;
}

/* ---- Choosing what to copy ---- */

static void select_users_processes(struct save_window *wanted, struct reader *reader)
{
    hash_map_free(&wanted->processes);
    SQL_FOR_EACH (rows, &reader->sql, "SELECT process_id FROM processes WHERE uid = ?",
                  sql_int(wanted->user))
        selection_add_process(reader, &wanted->processes, sqlite3_column_int64(rows, 0));
}

static int64_t resolve(struct source *source, const struct save_time *time, int64_t otherwise)
{
    if (!time->is_given)
        return otherwise;
    int64_t ts = reader_resolve_time(&source->reader, &source->summary, time->time);
    return CLAMP(saturating_add(ts, time->shift), source->summary.start_ts,
                 source->summary.last_ts);
}

/* The reader of the copy tells the candidates apart, if the steps are ambiguous. */
static void narrow_to_steps(const struct save_window *wanted, struct sql *sql,
                            struct selection *window)
{
    int64_t from = INT64_MAX;
    int64_t to = INT64_MIN;
    SQL_FOR_EACH (rows, sql,
                  "SELECT process_id, min(ts), max(ts + max(dur, 1)) FROM steps"
                  " WHERE step BETWEEN ? AND ? AND ts < ? AND ts + dur >= ? GROUP BY 1",
                  sql_int(wanted->first_step), sql_int(wanted->last_step), sql_int(window->to),
                  sql_int(window->from)) {
        if (!selection_has_process(window, sqlite3_column_int64(rows, 0)))
            continue;
        from = MIN(from, sqlite3_column_int64(rows, 1));
        to = MAX(to, sqlite3_column_int64(rows, 2));
    }
    window->from = CLAMP(from, window->from, window->to);
    window->to = CLAMP(to, window->from, window->to);
}

static void choose_ended_ones(const struct process_filter *filter, struct source *source,
                              const struct selection *window)
{
    struct reader *reader = &source->reader;
    CLEANUP(hash_map_free) struct hash_map matching = HASH_MAP_OF(bool);
    process_filter_select(filter, reader, &matching);
    bool wants_all = process_filter_is_given(filter);
    /* Those that run come first. */
    SQL_FOR_EACH (row, &reader->sql,
                  "SELECT process_id, end_ts IS NULL, pid NOTNULL AND " HAS_FAILED
                  " FROM processes ORDER BY end_ts DESC NULLS FIRST") {
        int64_t id = sqlite3_column_int64(row, 0);
        if (!selection_has_process(window, id) || !hash_map_get(&matching, MAP_KEY(id, 0)))
            continue;
        if (sqlite3_column_int(row, 1))
            wants_all = false;
        else if (wants_all ||
                 (sqlite3_column_int(row, 2) && source->ended_ones.count < LATEST_FAILURES))
            selection_add_process(reader, &source->ended_ones, id);
    }
}

static struct selection choose_window(struct save_window *wanted, struct source *source)
{
    struct selection window = SELECT_ALL;
    if (wanted->is_for_one_user)
        select_users_processes(wanted, &source->reader);
    if (wanted->is_for_one_user || wanted->processes.count > 0)
        window.processes = &wanted->processes;
    window.from = resolve(source, &wanted->from, source->summary.first_ts);
    int64_t to = resolve(source, &wanted->to, source->summary.last_ts);
    window.to = MAX(to, window.from);
    if (wanted->has_steps)
        narrow_to_steps(wanted, &source->reader.sql, &window);
    if (wanted->is_for_stacks)
        choose_ended_ones(&wanted->filter, source, &window);
    return window;
}

/* ---- Copying ---- */

static bool should_go_on(void *context, size_t done, size_t total)
{
    (void)done;
    (void)total;
    return !LOAD_RELAXED(((struct save_work *)context)->is_cancelled);
}

static void remove_temporary(struct save_work *work)
{
    if (work->temporary.size > 0)
        unlink(buffer_string(&work->temporary));
    buffer_free(&work->temporary);
}

static int copy_window(struct save_work *work, struct source *source,
                       const struct selection *window)
{
    const struct trigger *trigger = &work->trigger;
    const struct copy_fact facts[] = {
        {"trigger", sql_string(trigger->kind)},
        {"trigger_detail", sql_string(trigger->detail)},
        {"trigger_process", sql_string(trigger->process_name)},
        {"trigger_job", sql_string(trigger->job[0] ? trigger->job : NULL)},
        {"trigger_uid", sql_int(trigger->uid)},
        {"trigger_pid", sql_int(trigger->pid)},
        {"trigger_ts", sql_int(trigger->ts)},
    };
    if (truncate(buffer_string(&work->temporary), 0) < 0)
        return FAIL(&work->failure, -errno, "%m");
    CLEANUP(sql_close) struct sql out;
    sql_init(&out, NULL);
    session_file_connect(&out, buffer_string(&work->temporary), SQLITE_OPEN_READWRITE);
    struct copy_request request = {.out = &out,
                                   .name = work->name[0] ? work->name : work->source,
                                   .max_size = work->max_size,
                                   .stored_until = source->stored_until,
                                   .has_earlier_exceptions = work->window.is_for_stacks,
                                   .ended_ones = &source->ended_ones,
                                   .later_dumps = source->later_dumps,
                                   .facts = facts,
                                   .fact_count = work->is_triggered ? COUNT_OF(facts) : 0,
                                   .should_go_on = should_go_on,
                                   .context = work};
    return session_copy(&source->reader, window, &source->summary, &request, &work->failure);
}

static void note_shortening(struct trigger *trigger)
{
    size_t size = strlen(trigger->detail);
    snprintf(trigger->detail + size, sizeof trigger->detail - size, TRIGGER_SHORTENED);
}

static int copy_around_focus(struct save_work *work, struct source *source, struct selection window)
{
    int64_t middle = CLAMP(work->trigger.focus, window.from, window.to);
    int result = -ENOSPC;
    for (int halvings = 0; result == -ENOSPC && halvings < MAX_HALVINGS; halvings++) {
        window.from += (middle - window.from) / 2;
        window.to -= (window.to - middle) / 2;
        result = copy_window(work, source, &window);
    }
    return result;
}

/* A trigger whose window is too large keeps the part around its focus, and says so. It also keeps
 * the dumps since it fired, unless nothing fits beside them. */
static int copy_what_fits(struct save_work *work, struct source *source, struct selection window)
{
    int result = copy_window(work, source, &window);
    if (result != -ENOSPC || !work->is_triggered)
        return result;
    note_shortening(&work->trigger);
    source->later_dumps = (struct time_range){work->trigger.ts, window.to};
    result = copy_around_focus(work, source, window);
    source->later_dumps = (struct time_range){0};
    return result == -ENOSPC ? copy_around_focus(work, source, window) : result;
}

/* The temporary file is named for the session, so no two copies can take the same name. */
static int reserve_name(struct save_work *work)
{
    static unsigned unnamed_count;
    AUTO_BUFFER storage = {0};
    const char *path = session_path(&storage, work->folder, work->name);
    if (work->name[0] && access(path, F_OK) == 0)
        return session_name_fail_taken(work->name, &work->failure);
    buffer_printf(&work->temporary, "%s/" SAVE_TEMPORARY_PREFIX "%s", work->folder, work->name);
    if (!work->name[0])
        buffer_printf(&work->temporary, ".%u",
                      __atomic_fetch_add(&unnamed_count, 1, __ATOMIC_RELAXED));
    int file = open(buffer_string(&work->temporary), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0640);
    if (file >= 0)
        return close(file);
    int result = errno == EEXIST ? session_name_fail_taken(work->name, &work->failure)
                                 : FAIL(&work->failure, -errno, "%m");
    buffer_free(&work->temporary);
    return result;
}

static int reserve_any_name(struct save_work *work)
{
    size_t stem_size = strlen(work->name);
    int result = reserve_name(work);
    for (int attempt = 2; result == -EEXIST && work->is_triggered && attempt <= MAX_NAME_ATTEMPTS;
         attempt++) {
        snprintf(work->name + stem_size, sizeof work->name - stem_size, "-%d", attempt);
        result = reserve_name(work);
    }
    return result;
}

static int give_name(struct save_work *work)
{
    AUTO_BUFFER storage = {0};
    const char *path = session_path(&storage, work->folder, work->name);
    if (link(buffer_string(&work->temporary), path) < 0)
        return errno == EEXIST ? session_name_fail_taken(work->name, &work->failure)
                               : FAIL(&work->failure, -errno, "%m");
    return 0;
}

static int copy_and_keep(struct save_work *work)
{
    int result = reserve_any_name(work);
    if (result < 0)
        return result;
    CLEANUP(close_source) struct source source;
    open_source(work, &source);
    struct selection window = choose_window(&work->window, &source);
    if (source.reader.sql.error)
        return FAIL(&work->failure, source.reader.sql.error, "%s",
                    source.reader.sql.failure.message);
    result = copy_what_fits(work, &source, window);
    if (result == -ENOSPC)
        return FAIL(&work->failure, result,
                    "it does not fit the daemon's disk or budget; choose a shorter window");
    if (result < 0)
        return result;
    work->size = session_file_size(buffer_string(&work->temporary));
    if (work->name[0])
        return give_name(work);
    work->file = open(buffer_string(&work->temporary), O_RDONLY | O_CLOEXEC);
    return work->file < 0 ? FAIL(&work->failure, -errno, "%m") : 0;
}

void save_work_copy(struct save_work *work)
{
    setpriority(PRIO_PROCESS, (id_t)gettid(), NICENESS);
    work->result = copy_and_keep(work);
    if (work->file < 0)
        remove_temporary(work);
}

void save_work_fetch(struct save_work *work)
{
    buffer_clear(&work->piece);
    ssize_t size = buffer_reserve(&work->piece, PIECE_SIZE)
                       ? read(work->file, work->piece.data, PIECE_SIZE)
                       : -1;
    work->piece.size = (size_t)MAX(size, 0);
    work->result = size < 0 ? FAIL(&work->failure, -errno, "%m") : 0;
}

void save_work_clean_up(struct save_work *work)
{
    if (work->file >= 0)
        close(work->file);
    remove_temporary(work);
    buffer_free(&work->piece);
    hash_map_free(&work->window.processes);
    process_filter_free(&work->window.filter);
    buffer_free(&work->window.job);
}
