#include "client/analysis/stats/thread_stacks.h"

#include "client/analysis/stats/sightings.h"
#include "client/analysis/stats/stack_owner.h"
#include "common/procfs.h"
#include "common/redact.h"
#include "schema/native/stack_merger.h"
#include "schema/rows/row_conditions.h"

#define EXCEPTIONS_PER_PROCESS "3"
#define PROPERTY(name) "iif(json_valid(properties), json_extract(properties, '$." name "'), NULL)"

struct some_processes {
    int64_t count;
    int64_t pid; /* of the first */
};

struct search {
    struct reader *reader;
    const struct stacks_request *request;
    struct thread_stacks *stacks;
    struct frame_table frames;
    struct stack_merger merger;
    struct hash_map processes; /* of struct process */
    struct hash_map places;    /* in `stacks`, by thread */
    const struct process *process;
    bool has_last_sample; /* of that process */
    bool has_absence[ABSENCE_EXPIRED + 1];
    struct some_processes shown_earlier[ABSENCE_EXPIRED + 1];
    int64_t unsampled_pid; /* of one whose sample rate is 0 */
};

struct process {
    struct thread_stack facts; /* that its threads share */
    int64_t main_tid;
    int64_t ts;
    int64_t silence;
};

/* ---- The list ---- */

void thread_stacks_add(struct thread_stacks *stacks, struct thread_stack thread)
{
    stacks->failed |= thread.frames.failed;
    if (ARRAY_PUSH(stacks->threads, stacks->capacity, stacks->count, thread))
        return;
    stacks->failed = true;
    merged_stack_free(&thread.frames);
}

bool thread_stack_has(const struct thread_stack *thread, enum frame_kind kind)
{
    for (size_t index = 0; index < thread->frames.count; index++) {
        if (thread->frames.items[index].kind == kind)
            return true;
    }
    return false;
}

void thread_stack_drop_inherited(struct thread_stack *thread, const struct string_table *texts)
{
    struct merged_stack *frames = &thread->frames;
    for (size_t index = frames->count; index-- > 0;) {
        const struct merged_frame *frame = &frames->items[index];
        if (frame->kind == FRAME_PYTHON && frame_starts_worker(frame_text(texts, frame->function),
                                                               frame_text(texts, frame->file))) {
            frames->count -= index;
            memmove(frames->items, frame, frames->count * sizeof *frame);
            return;
        }
    }
}

void thread_stacks_free(struct thread_stacks *stacks)
{
    for (size_t index = 0; index < stacks->count; index++)
        merged_stack_free(&stacks->threads[index].frames);
    free(stacks->threads);
    free(stacks->groups);
    string_table_free(&stacks->texts);
    *stacks = (struct thread_stacks){0};
}

/* ---- Threads ---- */

static uint32_t redacted_text(struct search *search, struct text text)
{
    AUTO_BUFFER redacted = {0};
    redact(&redacted, text, FORM_TEXT);
    search->stacks->failed |= redacted.failed;
    return thread_stacks_text(search->stacks, buffer_text(&redacted));
}

/* NULL if memory ran out. */
static struct thread_stack *thread_of(struct search *search, const struct process *process,
                                      int64_t thread_id)
{
    struct thread_stacks *stacks = search->stacks;
    struct map_key key = MAP_KEY(process->facts.process_id, thread_id);
    size_t *place = hash_map_get(&search->places, key);
    if (place)
        return &stacks->threads[*place];
    struct thread_stack thread = process->facts;
    thread.thread_id = thread_id;
    struct sql *sql = &search->reader->sql;
    SQL_ROWS row = SQL_QUERY(sql, "SELECT tid, name FROM main.threads WHERE thread_id = ?",
                             sql_int(thread_id));
    if (sql_next(sql, row)) {
        thread.tid = label_in_column(row, 0);
        thread.thread = redacted_text(search, sql_column_text(row, 1));
        thread.is_main = thread.tid == process->main_tid;
    }
    thread_stacks_add(stacks, thread);
    place = stacks->failed ? NULL : hash_map_put(&search->places, key);
    stacks->failed |= !place;
    return place ? &stacks->threads[*place = stacks->count - 1] : NULL;
}

static void take_sighting(void *context, const struct sighting *sighting)
{
    struct search *search = context;
    struct reader *reader = search->reader;
    const struct process *process = search->process;
    const struct sample_run *run = &sighting->run;
    struct thread_stack *thread = thread_of(search, process, run->thread_id);
    if (!thread)
        return;
    int64_t seen_ts = MIN(sighting->until, process->ts);
    thread->is_seen = true;
    thread->is_old |= sighting->is_last;
    search->has_last_sample |= sighting->is_last;
    thread->state = run->state;
    thread->system_call =
        thread_stacks_text(search->stacks, system_call_name(reader, run->system_call_id));
    thread->holds_gil = run->holds_gil;
    thread->gil_holder = run->gil_holder;
    thread->dur = MAX(seen_ts - sighting->since, 0);
    thread->age = process->ts - seen_ts + process->silence;
    stack_merger_start(&search->merger,
                       frame_table_read(&search->frames, reader, buffer_text(&sighting->stack)),
                       &thread->frames);
    if (sighting->native.size > 0)
        stack_merge(&search->merger, buffer_text(&sighting->native),
                    thread->pid == NO_LABEL ? 0 : (pid_t)thread->pid, &thread->frames);
    thread_stack_drop_inherited(thread, &search->stacks->texts);
    search->stacks->failed |= thread->frames.failed;
}

static void add_exceptions(struct search *search)
{
    SQL_FOR_EACH (row, &search->reader->sql,
                  "SELECT process_id, thread_id, ts, message, json_extract(args, '$.traceback')"
                  " FROM (SELECT *, row_number() OVER (PARTITION BY process_id ORDER BY ts DESC)"
                  "  AS place FROM main.errors WHERE ts <= ? AND " IS_UNCAUGHT
                  "  AND json_valid(args))"
                  " WHERE place <= " EXCEPTIONS_PER_PROCESS " ORDER BY ts",
                  sql_int(search->request->moment)) {
        const struct process *process =
            hash_map_get(&search->processes, MAP_KEY(sqlite3_column_int64(row, 0), 0));
        struct thread_stack *thread =
            process ? thread_of(search, process, sqlite3_column_int64(row, 1)) : NULL;
        if (!thread)
            continue;
        thread->exception = redacted_text(search, sql_column_text(row, 3));
        thread->traceback = redacted_text(search, sql_column_text(row, 4));
        thread->exception_age = MAX(process->ts - sqlite3_column_int64(row, 2), 0);
    }
}

/* ---- Processes ---- */

enum column {
    PROCESS_ID,
    PID,
    PARENT_PID,
    MAIN_TID,
    RANK,
    HOST,
    JOB,
    NAME,
    LAST_TS,
    HAS_ENDED,
    END_REASON,
    EXIT_SIGNAL,
    EXIT_STATUS,
    IS_UNSAMPLED,
};

#define PROCESS_COLUMNS                                                                            \
    "process_id, pid, ppid, ifnull(own_pid, pid), rank, host, job, name, last_ts, end_ts <= ?1,"   \
    " end_reason, " PROPERTY("exit_signal") ", " PROPERTY("exit_status") ", " HAS_SAMPLE_RATE_0

static void describe_ending(struct search *search, sqlite3_stmt *row, struct thread_stack *facts)
{
    int number = sqlite3_column_int(row, EXIT_SIGNAL);
    int status = sqlite3_column_int(row, EXIT_STATUS);
    bool is_abrupt = text_equal(sql_column_text(row, END_REASON), text_of("abrupt"));
    AUTO_BUFFER text = {0};
    if (number != 0)
        buffer_printf(&text, "was killed by signal %d (%s)", number, strsignal(number));
    else if (sqlite3_column_type(row, EXIT_STATUS) != SQLITE_NULL)
        buffer_printf(&text, "exited with status %d", status);
    else
        buffer_append_string(&text, is_abrupt ? "ended abruptly" : "ended");
    facts->ending = thread_stacks_text(search->stacks, buffer_text(&text));
    facts->has_failed = number != 0 || status != 0 || is_abrupt;
}

static bool is_stopped_now(int64_t pid)
{
    struct process_status status;
    return pid > 0 && pid <= INT32_MAX && procfs_process_status((pid_t)pid, &status) == 0 &&
           means_stopped(status.state);
}

static void describe_silence(const struct search *search, struct process *process)
{
    const struct stacks_request *request = search->request;
    bool has_not_answered = request->asked_ts != 0 && process->ts < request->asked_ts;
    int64_t silence =
        (has_not_answered ? MAX(request->moment, request->asked_ts) : request->moment) -
        process->ts;
    /* The pids of several sessions may be those of other hosts. */
    process->facts.is_stopped =
        has_not_answered && !search->reader->members && is_stopped_now(process->facts.pid);
    process->facts.is_old = process->facts.is_stopped || silence > USUAL_SILENCE;
    process->silence = has_not_answered || process->facts.is_old ? silence : 0;
}

static struct process describe_process(struct search *search, sqlite3_stmt *row)
{
    int64_t moment = search->request->moment;
    struct process process = {
        .facts = {.process_id = sqlite3_column_int64(row, PROCESS_ID),
                  .pid = label_in_column(row, PID),
                  .parent_pid = label_in_column(row, PARENT_PID),
                  .rank = label_in_column(row, RANK),
                  .tid = NO_LABEL,
                  .host = thread_stacks_text(search->stacks, sql_column_text(row, HOST)),
                  .job = thread_stacks_text(search->stacks, sql_column_text(row, JOB)),
                  .process = redacted_text(search, sql_column_text(row, NAME))},
        .main_tid = label_in_column(row, MAIN_TID),
        .ts = MIN(moment, sqlite3_column_int64(row, LAST_TS))};
    struct step_finder step = {0};
    bool is_in_step = reader_find_step(search->reader, &step, process.facts.process_id, process.ts);
    process.facts.step = is_in_step ? step.number : NO_LABEL;
    if (sqlite3_column_int(row, HAS_ENDED))
        describe_ending(search, row, &process.facts);
    else
        describe_silence(search, &process);
    return process;
}

static void add_process(struct search *search, sqlite3_stmt *row)
{
    const struct stacks_request *request = search->request;
    struct process *process =
        hash_map_put(&search->processes, MAP_KEY(sqlite3_column_int64(row, PROCESS_ID), 0));
    search->stacks->failed |= !process;
    if (!process)
        return;
    *process = describe_process(search, row);
    search->process = process;
    bool is_latest =
        request->has_ended_ones || request->asked_ts != 0 || process->ts < request->moment;
    struct sightings_request wanted = {process->facts.process_id, process->main_tid, process->ts,
                                       is_latest,
                                       request->asked_ts ? request->asked_ts : INT64_MAX};
    size_t count = search->stacks->count;
    search->has_last_sample = false;
    enum absence absence = sightings_find(search->reader, &wanted, take_sighting, search);
    search->has_absence[absence] = true;
    if (search->has_last_sample && search->shown_earlier[absence].count++ == 0)
        search->shown_earlier[absence].pid = process->facts.pid;
    if (search->stacks->count == count && sqlite3_column_int(row, IS_UNSAMPLED))
        search->unsampled_pid = process->facts.pid;
}

static void explain_last_samples(struct some_processes some, const char *cause,
                                 struct notices *notices)
{
    if (some.count == 1)
        NOTICE(notices, "pid %lld is shown as it was last seen: %s", (long long)some.pid, cause);
    else if (some.count > 1)
        NOTICE(notices, "pid %lld and %lld more are shown as they were last seen: %s",
               (long long)some.pid, (long long)some.count - 1, cause);
}

static void explain_absence(const struct search *search, struct notices *notices)
{
    explain_last_samples(
        search->shown_earlier[ABSENCE_LOST],
        "that moment's samples are missing, as when a process is stopped or starved", notices);
    explain_last_samples(search->shown_earlier[ABSENCE_NO_PYTHON],
                         "there were no Python frames at that moment, as when the interpreter has "
                         "finished and the process is exiting",
                         notices);
    bool has_any = false;
    for (size_t index = 0; index < search->stacks->count; index++)
        has_any |= search->stacks->threads[index].is_seen;
    if (search->unsampled_pid > 0)
        NOTICE(notices,
               "pid %lld has no stack samples, as its sample rate is 0; run it without "
               "--sample-rate 0 and PROFD_SAMPLE_RATE=0",
               (long long)search->unsampled_pid);
    else if (has_any)
        return;
    else if (search->processes.count == 0)
        NOTICE(notices, "there are no stack samples, as no recorded process was running");
    else if (search->has_absence[ABSENCE_EXPIRED])
        NOTICE(notices, "the stack samples of that moment have expired; `profctl stats` has their "
                        "sums for its minute");
    else if (search->has_absence[ABSENCE_LOST])
        NOTICE(notices, "there are no stack samples of that moment, from which events are missing");
    else
        NOTICE(notices, "there are no stack samples of that moment: only Python is sampled, from "
                        "just after its interpreter starts until that finishes, and "
                        "other threads only once they have been blocked for a second");
}

int thread_stacks_find(struct session *session, const struct selection *selection,
                       const struct stacks_request *request, struct thread_stacks *stacks,
                       struct notices *notices)
{
    struct reader *reader = &session->reader;
    struct search search = {reader,
                            request,
                            stacks,
                            .merger = {&reader->symbols, &stacks->texts},
                            .processes = HASH_MAP_OF(struct process),
                            .places = HASH_MAP_OF(size_t)};
    SQL_FOR_EACH (row, &reader->sql, "SELECT " PROCESS_COLUMNS FROM_PROCESSES_OF_MOMENT,
                  sql_int(request->moment), sql_int(request->has_ended_ones)) {
        if (selection_has_process(selection, sqlite3_column_int64(row, PROCESS_ID)))
            add_process(&search, row);
    }
    add_exceptions(&search);
    thread_stacks_group(stacks);
    sql_check_memory(&reader->sql, !stacks->failed);
    if (!reader->sql.error)
        explain_absence(&search, notices);
    frame_table_free(&search.frames);
    stack_merger_free(&search.merger);
    hash_map_free(&search.processes);
    hash_map_free(&search.places);
    return session_check(session, notices);
}
