#include "client/profctl/commands/commands.h"
#include "client/profctl/daemon_link.h"
#include "client/profctl/table.h"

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

/* A process without a job is a row of its own. Returns how many the row took. */
static size_t add_job(struct table *table, Profd__ProcessStatus *const *processes, size_t most)
{
    const Profd__ProcessStatus *first = processes[0];
    AUTO_BUFFER ranks = {0};
    AUTO_BUFFER pids = {0};
    bool is_recording = false;
    size_t count = 0;
    do {
        const Profd__ProcessStatus *process = processes[count];
        if (process->rank && (count == 0 || rank_of(process) != rank_of(processes[count - 1])))
            buffer_printf(&ranks, "%s%" PRId64, ranks.size ? "," : "", rank_of(process));
        buffer_printf(&pids, "%s%u", pids.size ? "," : "", process->pid);
        is_recording |= process->is_recording;
    } while (++count < most && first->job[0] && strcmp(first->job, processes[count]->job) == 0 &&
             first->uid == processes[count]->uid);

    const struct passwd *user = getpwuid(first->uid);
    char uid[16];
    snprintf(uid, sizeof uid, "%u", first->uid);
    struct cell cells[] = {
        cell_string(first->job),
        optional_number(first->attempt),
        cell_string(user ? user->pw_name : uid),
        cell_string(first->name),
        cell_number(CELL_COUNT, (int64_t)count),
        cell_string(buffer_string(&ranks)),
        optional_number(first->world_size),
        cell_number(CELL_BOOLEAN, is_recording),
        cell_string(buffer_string(&pids)),
    };
    table_add_row(table, cells);
    return count;
}

static int list_jobs(const struct arguments *arguments)
{
    static const char *const columns[] = {"job",   "attempt",    "user",      "name", "processes",
                                          "ranks", "world_size", "recording", "pids"};
    enum table_format format = TABLE_ALIGNED;
    AUTO_DAEMON_LINK link = {0};
    CLEANUP(table_free) struct table table = {0};
    int status = table_format_of(arguments, &format);
    if (status == 0)
        status = daemon_link_require(&link, arguments);
    if (status == 0)
        status = table_begin(&table, format, columns, COUNT_OF(columns));
    if (status != 0)
        return status;
    Profd__ProcessStatus **processes = link.status->processes;
    size_t count = link.status->n_processes;
    if (count > 0)
        qsort(processes, count, sizeof(Profd__ProcessStatus *), compare_processes);
    for (size_t index = 0; index < count;)
        index += add_job(&table, processes + index, count - index);
    return table_end(&table);
}

const struct command command_jobs = {
    .name = "jobs",
    .operands = "",
    .summary = "list the connected processes, by job",
    .description =
        "Lists the processes that are connected to the daemon now, one row for each job.\n"
        "A job's id comes from PROFD_JOB, or from Slurm, torchrun or MPI.\n",
    .examples = "  profctl jobs\n"
                "  profctl jobs --format json\n",
    .options = TAKES(TABLE_FORMAT),
    .run = list_jobs,
};
