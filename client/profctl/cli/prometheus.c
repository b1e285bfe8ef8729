#include "client/profctl/cli/prometheus.h"

#include "common/clock.h"
#include "common/text.h"

#include <stdio.h>

struct metric {
    const char *name; /* one that ends in _total is a counter */
    const char *help;
};

static void print_heading(const struct metric *metric)
{
    printf("# HELP profd_%s %s\n# TYPE profd_%s %s\n", metric->name, metric->help, metric->name,
           ends_with(metric->name, "_total") ? "counter" : "gauge");
}

/* A session's name has nothing that needs an escape. */
static void print_sample(const struct metric *metric, const char *session, uint64_t value)
{
    printf("profd_%s", metric->name);
    if (session)
        printf("{session=\"%s\"}", session);
    if (ends_with(metric->name, "_seconds"))
        printf(" %llu.%03llu\n", (unsigned long long)(value / SECOND),
               (unsigned long long)(value % SECOND / MILLISECOND));
    else
        printf(" %llu\n", (unsigned long long)value);
}

static void print_daemon(const Profd__Status *status)
{
    static const Profd__DiskStatus unknown = PROFD__DISK_STATUS__INIT;
    const Profd__DiskStatus *disk = status->disk ? status->disk : &unknown;
    const struct {
        struct metric metric;
        uint64_t value;
    } samples[] = {
        {{"uptime_seconds", "Time since the daemon started."}, status->uptime},
        {{"processes", "Processes that are connected."}, status->n_processes},
        {{"connections", "Open connections, profctl's too."}, status->connections},
        {{"refusals_total", "Clients that were refused."}, status->refusal_count},
        {{"queued_bytes", "Events that wait for the disk."}, status->queued_bytes},
        {{"folder_bytes", "What the sessions take."}, disk->used},
        {{"folder_max_bytes", "The folder's budget; 0 for none."}, disk->max_size},
        {{"disk_free_bytes", "Free space on the folder's disk."}, disk->free},
        {{"disk_min_free_bytes", "The floor of free space."}, disk->min_free},
        {{"triggered_sessions", "Sessions that triggers have saved."}, status->n_triggered},
        {{"triggers_held_back_total", "Triggers past their rate limits."},
         status->triggers_held_back},
        {{"triggers_lost_total", "Triggers not saved, or removed for lack of room."},
         status->triggers_lost},
        {{"config_refused", "1 if the last reload was refused."}, status->config_error[0] != '\0'},
        {{"recent_down", "1 if recent should be recording and is not."},
         status->recent_error[0] != '\0'},
    };
    for (size_t index = 0; index < COUNT_OF(samples); index++) {
        print_heading(&samples[index].metric);
        print_sample(&samples[index].metric, NULL, samples[index].value);
    }
}

static const struct metric session_metrics[] = {
    {"session_processes", "Processes that the session follows."},
    {"session_events_total", "Events stored since the daemon started."},
    {"session_lost_events_total", "Events lost since the session began."},
    {"session_events_per_second", "Events received in the last second."},
    {"session_lag_seconds", "How far the slowest process is behind."},
    {"session_bytes", "The file and its write-ahead log."},
    {"session_max_bytes", "The budget in force; 0 for none."},
    {"session_detail_seconds", "How far back the detail reaches."},
    {"session_history_seconds", "How far back the history reaches."},
    {"session_outline_seconds", "How far back the outline reaches."},
    {"session_paused", "1 if the session is paused."},
    {"session_failing", "1 if profctl status shows an error for it."},
};

static uint64_t value_of(const Profd__SessionStatus *session, size_t metric)
{
    const uint64_t values[] = {
        session->process_count,
        session->events,
        session->lost,
        session->rate,
        session->lag,
        session->size,
        session->retention ? session->retention->max_size : 0,
        session->detail_reach,
        session->history_reach,
        session->outline_reach,
        session->is_paused != 0,
        session->error[0] != '\0',
    };
    _Static_assert(COUNT_OF(values) == COUNT_OF(session_metrics), "each metric has a value");
    return values[metric];
}

int prometheus_print(const Profd__Status *status)
{
    print_daemon(status);
    for (size_t metric = 0; metric < COUNT_OF(session_metrics); metric++) {
        print_heading(&session_metrics[metric]);
        for (size_t index = 0; index < status->n_sessions; index++)
            print_sample(&session_metrics[metric], status->sessions[index]->name,
                         value_of(status->sessions[index], metric));
    }
    return 0;
}
