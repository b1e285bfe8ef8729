/* How much time each loop lost because it, or the workers that feed it, had no CPU. */
#pragma once

#include "client/analysis/account/curves.h"
#include "client/analysis/doctor/loop_work.h"

enum {
    MOST_JUDGED_SLICES = 128
};

struct cpu_user {
    int64_t process_id;
    int64_t parent_id;
    int64_t host_id;
    struct time_range life;
    const struct ledger *ledger; /* NULL for a worker, a launcher or a helper */
    int64_t ranks_id;            /* the same for the ranks of a job, and else its own */
    bool has_steps;
    bool is_in_job_with_steps;
    bool is_launcher;             /* or anything else without a rank, in a job that has ranks */
    const struct cpu_user *feeds; /* a worker's loop; NULL for any other */
};

/* Zeroed memory is empty. */
struct cpu_users {
    struct doctor *doctor;
    struct curves curves;
    struct cpu_user *items; /* all of the window, selected or not, host by host */
    size_t count;
    size_t capacity;
};

void cpu_users_read(struct cpu_users *users, struct doctor *doctor);
void cpu_users_free(struct cpu_users *users);

const struct cpu_user *cpu_users_first_beside(const struct cpu_users *users,
                                              const struct cpu_user *user);

#define FOR_EACH_ON_HOST_OF(other, users, user)                                                    \
    for (const struct cpu_user *(other) = cpu_users_first_beside(users, user);                     \
         (other) < (users)->items + (users)->count && (other)->host_id == (user)->host_id;         \
         (other)++)

/* The counters give only the first and how many, so they are taken to follow each other. */
struct cpu_set {
    int64_t first;
    int64_t count;
};

static inline bool outnumber(double busy_threads, struct cpu_set cpus)
{
    return busy_threads >= MAX(1.5 * (double)cpus.count, (double)cpus.count + 0.9);
}

/* The judged range is cut into equal slices, and the loss is of those in which it was starved. */
struct cpu_loss {
    const struct cpu_user *loop;
    const struct cpu_user
        *victim;         /* the loop or, if they are worse off and hold it up, one of its workers */
    struct cpu_set cpus; /* the victim's */
    struct time_range judged;
    int64_t slice;
    bool is_starved[MOST_JUDGED_SLICES];
    struct time_range extent; /* from the first of those to the last */
    int64_t dur;              /* of them all */
    int64_t cost;
    double waiting;   /* the share of `dur` in which the victim did */
    double throttled; /* likewise, on each CPU of its cgroup */
};

/* False if it runs no loop, or lost too little to speak of. */
bool cpu_loss_measure(struct cpu_loss *loss, const struct cpu_users *users,
                      const struct cpu_user *loop);

/* Over the starved slices. */
double cpu_loss_mean(const struct cpu_loss *loss, const struct curve *curve);

/* How much of a process's use falls on the victim's CPUs, from 0 to 1. */
double cpu_loss_overlap(const struct cpu_loss *loss, const struct cpu_users *users,
                        const struct cpu_user *other);

/* The ranks of the loop's job and their workers; without steps, all that have none either. */
bool cpu_loss_is_own(const struct cpu_loss *loss, const struct cpu_user *other);
