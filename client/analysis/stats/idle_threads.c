#include "client/analysis/stats/idle_threads.h"

enum {
    /* A thread that has this many times the main thread's spans does the training. */
    SPANS_TO_LEAD = 10
};

struct process_role {
    bool has_steps;
    bool is_foremost; /* in its job, where steps come before a rank, and a rank before neither */
    int64_t main_spans;
};

struct thread_role {
    int64_t process_id;
    int64_t spans;
    bool is_main;
    bool is_known;
};

static struct thread_role *role_of_thread(struct idle_threads *idle, int64_t thread_id)
{
    struct sql *sql = &idle->reader->sql;
    idle->threads.value_size = sizeof(struct thread_role);
    struct thread_role *role = hash_map_put(&idle->threads, MAP_KEY(thread_id, 0));
    if (!sql_check_memory(sql, role) || role->is_known)
        return role;
    role->is_known = true;
    SQL_ROWS row = SQL_QUERY(sql,
                             "SELECT process_id, tid IN (processes.pid, own_pid) FROM main.threads"
                             " JOIN main.processes USING (process_id) WHERE thread_id = ?",
                             sql_int(thread_id));
    if (sql_next(sql, row)) {
        role->process_id = sqlite3_column_int64(row, 0);
        role->is_main = sqlite3_column_int(row, 1);
    }
    return role;
}

static void find_processes(struct idle_threads *idle)
{
    struct sql *sql = &idle->reader->sql;
    idle->has_processes = true;
    idle->processes = HASH_MAP_OF(struct process_role);
    SQL_FOR_EACH (
        rows, sql,
        "SELECT process_id, standing = 2, standing = max(standing) OVER (PARTITION BY job)"
        " FROM (SELECT process_id, job, iif(EXISTS (SELECT 1 FROM main.steps"
        " WHERE process_id = own.process_id), 2, rank IS NOT NULL) AS standing"
        " FROM main.processes AS own"
        " WHERE start_ts <= ? AND (end_ts IS NULL OR end_ts >= ?))",
        sql_int(idle->selection->to), sql_int(idle->selection->from)) {
        struct process_role *role =
            hash_map_put(&idle->processes, MAP_KEY(sqlite3_column_int64(rows, 0), 0));
        if (sql_check_memory(sql, role))
            *role = (struct process_role){sqlite3_column_int(rows, 1), sqlite3_column_int(rows, 2)};
    }
}

/* NULL if it is not known. */
static struct process_role *role_of_process(struct idle_threads *idle, int64_t process_id)
{
    if (!idle->has_processes)
        find_processes(idle);
    return hash_map_get(&idle->processes, MAP_KEY(process_id, 0));
}

static void count_spans(struct idle_threads *idle)
{
    idle->has_spans = true;
    CLEANUP(plan_free) struct plan plan = {0};
    plan_make(idle->reader, idle->selection, EVENT_SPAN, &PLAN_EVERYTHING, &plan);
    for (const struct chunk_ref *chunk = plan.chunks; chunk && chunk < plan.chunks + plan.count;
         chunk++) {
        struct process_role *process = role_of_process(idle, chunk->process_id);
        struct thread_role *thread = role_of_thread(idle, chunk->thread_id);
        if (!thread || !process)
            continue;
        thread->spans += chunk->events;
        process->main_spans += thread->is_main ? chunk->events : 0;
    }
}

/* Whether the job waits when this thread does. */
static bool leads(struct idle_threads *idle, int64_t thread_id, const struct stack_owner *owner)
{
    if (!idle->has_spans && owner->kind == CODE_OF_USER && !thread_is_main(idle, thread_id))
        count_spans(idle);
    const struct thread_role *thread = role_of_thread(idle, thread_id);
    const struct process_role *process = thread ? role_of_process(idle, thread->process_id) : NULL;
    if (!process || !(process->has_steps || (process->is_foremost && !owner->is_in_worker)))
        return false;
    return thread->is_main ||
           (owner->kind == CODE_OF_USER && thread->spans > SPANS_TO_LEAD * process->main_spans);
}

bool thread_is_idle(struct idle_threads *idle, int64_t thread_id, enum sample_state state,
                    bool holds_gil, const struct stack_owner *owner)
{
    /* One that blocks with the GIL stops all the others. */
    if (holds_gil || (state != STATE_BLOCKED && state != STATE_UNKNOWN))
        return false;
    if (leads(idle, thread_id, owner))
        return owner->waits_for_others && owner->kind == CODE_OF_PYTHON;
    bool is_programs =
        owner->kind == CODE_OF_USER || (owner->kind == CODE_OF_PACKAGE && owner->is_in_worker);
    return owner->waits_for_others || !is_programs ||
           (state == STATE_BLOCKED && !thread_is_main(idle, thread_id));
}

bool thread_is_main(struct idle_threads *idle, int64_t thread_id)
{
    const struct thread_role *role = role_of_thread(idle, thread_id);
    return role && role->is_main;
}

void idle_threads_free(struct idle_threads *idle)
{
    hash_map_free(&idle->processes);
    hash_map_free(&idle->threads);
}
