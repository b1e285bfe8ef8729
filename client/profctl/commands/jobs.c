#include "client/profctl/cli/table.h"
#include "client/profctl/commands/commands.h"
#include "client/profctl/control/daemon_link.h"

#include <inttypes.h>
#include <pwd.h>

static int64_t rank_of(const Profd__ProcessStatus *process)
{
    return process->rank ? process->rank->value : INT64_MAX;
}

static int compare_processes(const void *first, const void *second)
{
    const Profd__ProcessStatus *a = *(const Profd__ProcessStatus *const *)first;
    const Profd__ProcessStatus *b = *(const Profd__ProcessStatus *const *)second;
    if (strcmp(a->job, b->job) != 0)
        return strcmp(a->job, b->job);
    if (a->uid != b->uid)
        return COMPARE(a->uid, b->uid);
    return rank_of(a) != rank_of(b) ? COMPARE(rank_of(a), rank_of(b)) : COMPARE(a->pid, b->pid);
}

static struct cell optional_number(const Profd__Number *number)
{
    return number ? cell_number(CELL_INTEGER, number->value) : (struct cell){0};
}

static bool is_about(const Profd__TriggeredSession *session, const Profd__ProcessStatus *process)
{
    return session->uid == process->uid && strcmp(session->job, process->job) == 0 &&
           (process->job[0] || session->pid == process->pid);
}

/* Takes them off the list, so that what is left belongs to jobs that have ended. */
static void take_triggered(Profd__Status *status, const Profd__ProcessStatus *process,
                           struct buffer *names)
{
    size_t kept = 0;
    for (size_t index = 0; index < status->n_triggered; index++) {
        if (is_about(status->triggered[index], process))
            buffer_printf(names, "%s%s", names->size ? "," : "", status->triggered[index]->name);
        else
            status->triggered[kept++] = status->triggered[index];
    }
    status->n_triggered = kept;
}

struct job {
    const Profd__ProcessStatus *first;
    size_t process_count;
    struct buffer ranks;
    struct buffer pids;
    bool is_recording;
    uint64_t rate;
    uint64_t lost;
    uint64_t lag;
    const char *gpu; /* a failure, if any of its processes has one */
};

static void add_row(struct table *table, Profd__Status *status, struct job *job)
{
    const Profd__ProcessStatus *first = job->first;
    AUTO_BUFFER triggered = {0};
    take_triggered(status, first, &triggered);
    const struct passwd *user = getpwuid(first->uid);
    char uid[16];
    snprintf(uid, sizeof uid, "%u", first->uid);
    struct cell cells[] = {
        cell_string(first->job),
        optional_number(first->attempt),
        cell_string(user ? user->pw_name : uid),
        cell_string(first->name),
        cell_number(CELL_COUNT, (int64_t)job->process_count),
        cell_string(buffer_string(&job->ranks)),
        optional_number(first->world_size),
        cell_number(CELL_BOOLEAN, job->is_recording),
        cell_string(buffer_string(&job->pids)),
        cell_number(job->is_recording ? CELL_COUNT : CELL_NULL, (int64_t)job->rate),
        cell_number(job->process_count ? CELL_COUNT : CELL_NULL, (int64_t)job->lost),
        cell_number(job->is_recording ? CELL_DURATION : CELL_NULL, (int64_t)job->lag),
        cell_string(job->gpu),
        cell_string(buffer_string(&triggered)),
    };
    table_add_row(table, cells);
    buffer_free(&job->ranks);
    buffer_free(&job->pids);
}

/* A process without a job is a row of its own. Returns how many the row took. */
static size_t add_job(struct table *table, Profd__Status *status, size_t start)
{
    Profd__ProcessStatus *const *processes = status->processes + start;
    const Profd__ProcessStatus *first = processes[0];
    struct job job = {.first = first};
    size_t count = 0;
    do {
        const Profd__ProcessStatus *process = processes[count];
        if (process->rank && (count == 0 || rank_of(process) != rank_of(processes[count - 1])))
            buffer_printf(&job.ranks, "%s%" PRId64, job.ranks.size ? "," : "", rank_of(process));
        buffer_printf(&job.pids, "%s%u", job.pids.size ? "," : "", process->pid);
        job.is_recording |= process->is_recording;
        if (process->gpu[0] && (!job.gpu || process->gpu_detail[0]))
            job.gpu = process->gpu;
        job.rate += process->rate;
        job.lost += process->lost;
        job.lag = MAX(job.lag, process->lag);
    } while (++count < status->n_processes - start && first->job[0] &&
             strcmp(first->job, processes[count]->job) == 0 && first->uid == processes[count]->uid);
    job.process_count = count;
    add_row(table, status, &job);
    return count;
}

static void add_ended_job(struct table *table, Profd__Status *status)
{
    const Profd__TriggeredSession *session = status->triggered[0];
    Profd__ProcessStatus process = PROFD__PROCESS_STATUS__INIT;
    process.pid = session->pid;
    process.uid = session->uid;
    process.name = session->process_name;
    process.job = session->job;
    struct job job = {.first = &process};
    buffer_printf(&job.pids, "%u", session->pid);
    add_row(table, status, &job);
}

static int list_jobs(const struct arguments *arguments)
{
    static const char *const columns[] = {
        "job",       "attempt", "user", "name", "processes", "ranks", "world_size",
        "recording", "pids",    "rate", "lost", "lag",       "gpu",   "triggered"};
    AUTO_DAEMON_LINK link = {arguments, UNPRIVILEGED_LAST};
    if (daemon_link_require(&link) != 0)
        return EXIT_FAILURE;
    AUTO_TABLE table = table_new(arguments->format, columns, COUNT_OF(columns));
    Profd__Status daemon = *link.status;
    ARRAY_SORT(daemon.processes, daemon.n_processes, compare_processes);
    for (size_t index = 0; index < daemon.n_processes;)
        index += add_job(&table, &daemon, index);
    while (daemon.n_triggered > 0)
        add_ended_job(&table, &daemon);
    return table_end(&table);
}

const struct command command_jobs = {
    .name = "jobs",
    .operands = "",
    .summary = "list the jobs, and what their triggers have saved",
    .description =
        "Lists the processes that are connected to the daemon now, one row for each job, with\n"
        "its events a second, its losses and its lag. `triggered` has the sessions that were\n"
        "saved for a death, an error, a slow step or a stall, newest first; a job that has ended\n"
        "stays for as long as it has one. A job's id comes from PROFD_JOB, or from Slurm,\n"
        "torchrun or MPI.\n",
    .examples = "  profctl jobs\n"
                "  profctl jobs --format json\n",
    .options = TAKES(TABLE_FORMAT),
    .run = list_jobs,
};
