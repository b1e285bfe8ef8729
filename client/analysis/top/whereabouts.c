#include "client/analysis/top/whereabouts.h"

#include "common/utf8.h"

/* A sample that ended longer before a process's moment does not say where it is. */
#define FRESH_FOR SECOND

struct search {
    struct snapshot *snapshot;
    struct reader *reader;
    struct idle_threads idle;
    /* The best run so far, of one process. */
    struct top_process *process;
    struct sample_run run;
    struct buffer stack;
    bool is_on_main_thread;
};

static void search_free(struct search *search)
{
    idle_threads_free(&search->idle);
    buffer_free(&search->stack);
}

static void leave_process(struct search *search)
{
    struct top_process *process = search->process;
    if (process && search->stack.size > 0) {
        struct stack stack = frame_table_read(&search->snapshot->frames, search->reader,
                                              buffer_text(&search->stack));
        process->frame = stack_owner_of(stack).frame;
        process->thread_state = search->run.state;
        utf8_copy_repaired(process->system_call.text, sizeof process->system_call.text,
                           system_call_name(search->reader, search->run.system_call_id));
    }
    sql_check_memory(&search->reader->sql, !search->stack.failed);
    buffer_clear(&search->stack);
    search->is_on_main_thread = false;
    search->process = NULL;
}

static struct top_process *find_process(struct snapshot *snapshot, int64_t process_id)
{
    for (size_t index = 0; index < snapshot->process_count; index++) {
        if (snapshot->processes[index].id == process_id)
            return &snapshot->processes[index];
    }
    return NULL;
}

/* The main thread's latest run, or else any thread's. */
static void consider(struct search *search, const struct sample_run *run)
{
    const struct top_process *process = search->process;
    if (!process || process->state == PROCESS_ENDED || run->is_summary ||
        run->ts + run->dur < process->moment - FRESH_FOR)
        return;
    bool is_main = thread_is_main(&search->idle, run->thread_id);
    if (search->is_on_main_thread && !is_main)
        return;
    search->is_on_main_thread = is_main;
    search->run = *run;
    buffer_clear(&search->stack);
    buffer_append(&search->stack, run->stack.data, run->stack.size);
}

static void search_period(struct search *search, struct selection period, int64_t process_id)
{
    CLEANUP(sample_walk_end) struct sample_walk walk;
    sample_walk_start(&walk, search->reader, &period, EVENT_SAMPLES, process_id);
    int64_t last_id = 0;
    for (struct sample_run run; sample_walk_next(&walk, &run); last_id = run.process_id) {
        if (run.process_id != last_id) {
            leave_process(search);
            search->process = find_process(search->snapshot, run.process_id);
        }
        consider(search, &run);
    }
    leave_process(search);
}

void snapshot_add_whereabouts(struct snapshot *snapshot, struct reader *reader,
                              const struct selection *window)
{
    CLEANUP(search_free) struct search search = {snapshot, reader, {reader, window}};
    int64_t recent = window->to - TOP_WINDOW;
    search_period(&search, selection_at(window, recent, window->to), 0);
    for (size_t index = 0; index < snapshot->process_count; index++) {
        const struct top_process *process = &snapshot->processes[index];
        int64_t from = process->moment - FRESH_FOR;
        if (from < recent && process->state != PROCESS_ENDED)
            search_period(&search, selection_at(window, from, process->moment), process->id);
    }
}
