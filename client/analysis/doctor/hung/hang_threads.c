#include "client/analysis/doctor/hung/hang_threads.h"

#include "client/analysis/doctor/rows.h"

void survey_free(struct survey *survey)
{
    for (size_t index = 0; index < survey->block_count; index++)
        free(survey->blocks[index]);
    free(survey->blocks);
    frame_table_free(&survey->frames);
}

void *survey_allocate(struct survey *survey, size_t count, size_t size)
{
    void *block = ARRAY_RESERVE(survey->blocks, survey->block_capacity, survey->block_count + 1)
                      ? calloc(count + 1, size)
                      : NULL;
    if (sql_check_memory(&survey->reader->sql, block))
        survey->blocks[survey->block_count++] = block;
    return block;
}

static bool is_same_line(const struct stack_frame *a, const struct stack_frame *b)
{
    return a->function_id == b->function_id && a->line == b->line;
}

size_t stacks_common_depth(struct stack a, struct stack b)
{
    size_t depth = 0;
    while (depth < MIN(a.depth, b.depth) && is_same_line(&a.frames[depth], &b.frames[depth]))
        depth++;
    return depth;
}

/* ---- Counting samples ---- */

/* A thread's equal samples. */
struct sum {
    struct sample_run run; /* the longest, without its texts */
    size_t stack;          /* in `stacks` */
    struct stack_frame place;
    int64_t time;
};

struct tally {
    struct survey *survey;
    struct string_table stacks;
    struct hash_map numbers; /* of sums, from 1 */
    struct sum *sums;
    size_t count;
    size_t capacity;
};

static void tally_free(struct tally *tally)
{
    string_table_free(&tally->stacks);
    hash_map_free(&tally->numbers);
    free(tally->sums);
}

static bool is_running(const struct sample_run *run)
{
    return run->state == STATE_ON_CPU || run->state == STATE_WAITING_FOR_CPU;
}

/* Without the frames that a forked worker has from its parent. */
static struct stack stack_of(struct tally *tally, const struct sum *sum)
{
    struct stack stack = frame_table_read(&tally->survey->frames, tally->survey->reader,
                                          string_table_get(&tally->stacks, sum->stack));
    size_t first = stack_owner_of(stack).first;
    return first > 0 ? (struct stack){stack.frames + first, stack.depth - first} : stack;
}

static bool add_run(struct tally *tally, const struct sample_run *run)
{
    int stack = string_table_intern(&tally->stacks, run->stack);
    uint64_t state = is_running(run) ? STATE_ON_CPU : run->state;
    size_t *number =
        stack >= 0 && ARRAY_RESERVE(tally->sums, tally->capacity, tally->count + 1)
            ? hash_map_put(&tally->numbers,
                           MAP_KEY(run->thread_id, (uint64_t)stack * STATE_END + state))
            : NULL;
    if (!number)
        return false;
    if (*number == 0) {
        struct sum *added = &tally->sums[tally->count];
        *added = (struct sum){*run, (size_t)stack};
        added->place = stack_owner_of(stack_of(tally, added)).frame;
        *number = ++tally->count;
    }
    struct sum *sum = &tally->sums[*number - 1];
    sum->time = saturating_add(sum->time, run->weight);
    if (run->weight >= sum->run.weight)
        sum->run = *run;
    return true;
}

static void count_samples(struct tally *tally, int64_t process_id, struct time_range range)
{
    struct reader *reader = tally->survey->reader;
    struct selection window = selection_at(&SELECT_ALL, range.from, range.to);
    CLEANUP(sample_walk_end) struct sample_walk walk;
    sample_walk_start(&walk, reader, &window, EVENT_SAMPLES, process_id);
    for (struct sample_run run; sample_walk_next(&walk, &run);) {
        if (run.weight > 0 && run.stack.size > 0)
            sql_check_memory(&reader->sql, add_run(tally, &run));
    }
}

/* ---- Threads ---- */

static int compare_sums(const void *first, const void *second)
{
    const struct sum *a = first;
    const struct sum *b = second;
    if (a->run.thread_id != b->run.thread_id)
        return COMPARE(a->run.thread_id, b->run.thread_id);
    if (a->place.function_id != b->place.function_id)
        return COMPARE(a->place.function_id, b->place.function_id);
    return a->place.line != b->place.line ? COMPARE(a->place.line, b->place.line)
                                          : COMPARE(b->time, a->time);
}

/* The sums are one thread's, in order. */
static const struct sum *commonest(const struct sum *sums, size_t count, int64_t *at_line)
{
    const struct sum *best = sums;
    for (size_t first = 0, end = 0; first < count; first = end) {
        int64_t time = 0;
        for (; end < count && is_same_line(&sums[end].place, &sums[first].place); end++)
            time = saturating_add(time, sums[end].time);
        if (time > *at_line) {
            *at_line = time;
            best = &sums[first];
        }
    }
    return best;
}

static struct stack keep_stack(struct survey *survey, struct stack stack)
{
    struct stack_frame *frames = survey_allocate(survey, stack.depth, sizeof *frames);
    if (!frames || stack.depth == 0)
        return (struct stack){0};
    memcpy(frames, stack.frames, stack.depth * sizeof *frames);
    return (struct stack){frames, stack.depth};
}

static void identify(struct sql *sql, struct sampled_thread *thread)
{
    ROWS(row, sql,
         "SELECT tid, tid IN (processes.pid, own_pid) AS is_main FROM main.threads"
         " JOIN main.processes USING (process_id) WHERE thread_id = ?",
         sql_int(thread->thread_id));
    if (!rows_next(row))
        return;
    thread->tid = row_int(row, "tid");
    thread->is_main = row_int(row, "is_main");
}

static struct sampled_thread sum_up(struct tally *tally, const struct sum *sums, size_t count)
{
    struct reader *reader = tally->survey->reader;
    struct sampled_thread thread = {sums->run.process_id, sums->run.thread_id,
                                    .stack_count = count};
    const struct sum *best = commonest(sums, count, &thread.at_line);
    thread.stack = keep_stack(tally->survey, stack_of(tally, best));
    thread.place = best->place;
    thread.ts = best->run.ts + best->run.dur / 2;
    thread.system_call_id = best->run.system_call_id;
    thread.gil_holder = best->run.gil_holder;
    thread.wait = wait_of_sample(reader, thread.stack, &best->run);
    thread.common_depth = thread.stack.depth;
    for (const struct sum *sum = sums; sum < sums + count; sum++) {
        thread.time = saturating_add(thread.time, sum->time);
        if (is_running(&sum->run))
            thread.running = saturating_add(thread.running, sum->time);
        if (sum->place.function_id == best->place.function_id)
            thread.in_function = saturating_add(thread.in_function, sum->time);
        size_t depth = stacks_common_depth(thread.stack, stack_of(tally, sum));
        thread.common_depth = MIN(thread.common_depth, depth);
    }
    if (thread.wait == WAIT_NATIVE_CODE && thread.at_line < thread.time / 10 * 9)
        thread.wait = WAIT_BUSY_LOOP;
    identify(&reader->sql, &thread);
    return thread;
}

struct sampled_threads survey_threads(struct survey *survey, int64_t process_id,
                                      struct time_range range)
{
    CLEANUP(tally_free) struct tally tally = {survey, .numbers = HASH_MAP_OF(size_t)};
    if (range.from < range.to)
        count_samples(&tally, process_id, range);
    ARRAY_SORT(tally.sums, tally.count, compare_sums);
    const struct sum *sums = tally.sums;
    size_t count = 0;
    for (size_t index = 0; index < tally.count; index++)
        count += index == 0 || sums[index].run.thread_id != sums[index - 1].run.thread_id;
    struct sampled_threads threads = {survey_allocate(survey, count, sizeof *threads.items)};
    for (size_t first = 0, end = 0; threads.items && first < tally.count; first = end) {
        while (end < tally.count && sums[end].run.thread_id == sums[first].run.thread_id)
            end++;
        threads.items[threads.count++] = sum_up(&tally, sums + first, end - first);
    }
    return threads;
}

const struct sampled_thread *survey_last_sighting(struct survey *survey, int64_t process_id,
                                                  int64_t thread_id, int64_t ts)
{
    const struct sampled_thread *thread = NULL;
    for (int64_t back = 100 * MILLISECOND; !thread && back < OLDEST_LAST_SAMPLE; back *= 2)
        thread = survey_thread(survey, process_id, thread_id, (struct time_range){ts - back, ts});
    return thread;
}

struct sampled_thread *threads_find(struct sampled_threads threads, int64_t thread_id)
{
    for (size_t index = 0; index < threads.count; index++) {
        struct sampled_thread *thread = &threads.items[index];
        if (thread_id == 0 ? thread->is_main : thread->thread_id == thread_id)
            return thread;
    }
    return NULL;
}
