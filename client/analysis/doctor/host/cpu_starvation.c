/* Loops that wait for a CPU, and why: a quota, other programs, or the job's own threads. Each cause
 * is one finding, for the loop that lost most to it. */
#include "client/analysis/doctor/host/oversubscription.h"

#include <inttypes.h>
#include <math.h>

enum {
    MOST_EXAMINED = 16 /* jobs; the worst stand for the rest */
};

struct losses {
    struct cpu_loss *items; /* the greatest first */
    size_t count;
    size_t capacity;
};

/* One job's trouble, as its worst loop shows it. */
struct starvation {
    const struct cpu_loss *loss;
    struct cpu_rivals rivals;
    double quota; /* in CPUs; 0 if none is known */
    int64_t loops;
    int64_t core_sets;
};

/* ---- The cause ---- */

static bool has_neighbour(const struct starvation *starvation)
{
    return starvation->rivals.neighbour.use >= 0.1;
}

static bool is_throttled(const struct starvation *starvation)
{
    return starvation->loss->throttled >= starvation->loss->waiting / 2;
}

static enum cause cause_of(const struct starvation *starvation)
{
    const struct cpu_rivals *rivals = &starvation->rivals;
    /* A quota that the job is far from using up goes to others in its container. */
    if (is_throttled(starvation))
        return has_neighbour(starvation) && rivals->running < 0.4 * starvation->quota
                   ? CAUSE_NOISY_NEIGHBOUR
                   : CAUSE_CPU_THROTTLING;
    if (is_oversubscribed(starvation->loss, rivals))
        return CAUSE_TOO_FEW_CPUS;
    /* Threads that take turns on one core while another idles wait for half of the time. */
    double waiting = starvation->loss->waiting;
    return rivals->neighbour.use >= waiting / 2 || waiting >= 0.6 ? CAUSE_NOISY_NEIGHBOUR
                                                                  : CAUSE_UNKNOWN;
}

/* ---- Words ---- */

static void describe_wait(struct finding *finding, struct doctor *doctor,
                          const struct starvation *starvation)
{
    const struct cpu_loss *loss = starvation->loss;
    bool is_of_workers = loss->victim != loss->loop;
    finding_name_process(finding, doctor, loss->loop->process_id, starvation->loops);
    buffer_printf(&finding->summary, " %s for a CPU for %.0f%% of %s",
                  is_of_workers ? "lacked input because the workers waited" : "waited",
                  100 * loss->waiting, format_duration(loss->dur).text);
    int64_t step = SQL_INT(doctor->sql, NO_LABEL,
                           "SELECT step FROM main.steps WHERE process_id = ? AND ts <= ?"
                           " ORDER BY ts DESC",
                           sql_int(loss->loop->process_id), sql_int(loss->extent.from));
    if (loss->extent.from > loss->judged.from && step != NO_LABEL)
        buffer_printf(&finding->summary, ", from about step %" PRId64, step);
    finding_add_text(finding, "starved", is_of_workers ? "workers" : "loop");
    finding_add_number(finding, "waiting_percent", AS_INTEGER, llround(100 * loss->waiting));
    finding_add_number(finding, "ts", AS_TIME, loss->extent.from);
    finding_add_number(finding, "dur", AS_DURATION, loss->dur);
    finding_add_number(finding, "cores", AS_COUNT, loss->cpus.count);
    finding_add_number(finding, "quota_percent", starvation->quota > 0 ? AS_INTEGER : AS_NULL,
                       llround(100 * starvation->quota));
}

static void describe_throttling(struct finding *finding, const struct starvation *starvation)
{
    buffer_append_string(&finding->summary, ": its cgroup was throttled by a CPU quota");
    if (starvation->quota > 0)
        buffer_printf(&finding->summary, " of %.3g CPU%s", starvation->quota,
                      starvation->quota > 1.005 ? "s" : "");
    buffer_append_string(&finding->advice,
                         "raise the quota (cpu.max or cpu.cfs_quota_us; docker's --cpus, "
                         "limits.cpu in Kubernetes, or systemd's CPUQuota)");
    AUTO_BUFFER fewer = {0};
    if (starvation->quota >= 1)
        advise_fewer_threads(&fewer, starvation->loss, &starvation->rivals);
    if (fewer.size > 0)
        buffer_printf(&finding->advice, "; or %s", buffer_string(&fewer));
    finding_add_number(finding, "throttled_percent", AS_INTEGER,
                       llround(100 * starvation->loss->throttled));
}

static void describe_unknown_neighbour(struct finding *finding)
{
    buffer_append_string(&finding->summary,
                         ": other processes had its CPUs, and the session does not name them");
    buffer_append_string(&finding->advice,
                         "look for them with `top` on that host, or give the job CPUs of its own");
    finding_add_text(finding, "neighbour", NULL);
}

static void describe_neighbour(struct finding *finding, const struct starvation *starvation)
{
    const struct neighbour *neighbour = &starvation->rivals.neighbour;
    struct buffer *summary = &finding->summary;
    buffer_append_string(summary, ": a noisy neighbour,");
    append_quoted(summary, " ", neighbour->name);
    buffer_printf(summary, " (pid %" PRId64, neighbour->pid);
    if (neighbour->processes > 1)
        buffer_printf(summary, " and %" PRId64 " more", neighbour->processes - 1);
    buffer_append_string(summary, neighbour->is_loops_child ? ", which the job started),"
                                  : neighbour->has_steps    ? ", another training job),"
                                                            : "),");
    double room =
        is_throttled(starvation) ? starvation->quota : (double)starvation->loss->cpus.count;
    buffer_printf(summary, " took %.0f%% of its %s", 100 * MIN(neighbour->use / room, 1),
                  is_throttled(starvation) ? "cgroup's quota"
                  : room > 1               ? "CPUs"
                                           : "CPU");
    append_quoted(&finding->advice, "stop ", neighbour->name);
    buffer_append_string(&finding->advice,
                         is_throttled(starvation)
                             ? " or move it to another cgroup, or raise the CPU quota"
                             : ", lower its priority (renice), or give it and the job different "
                               "CPUs (taskset)");
    finding_add_text(finding, "neighbour", neighbour->name);
    finding_add_number(finding, "neighbour_pid", AS_INTEGER, neighbour->pid);
    finding_add_number(finding, "neighbour_processes", AS_COUNT, neighbour->processes);
    finding_add_number(finding, "neighbour_cpu_percent", AS_INTEGER, llround(100 * neighbour->use));
}

static void add_finding(struct doctor *doctor, const struct starvation *starvation,
                        enum cause cause)
{
    bool is_crowded = cause == CAUSE_TOO_FEW_CPUS;
    struct finding *finding =
        findings_add(doctor->findings, is_crowded ? "oversubscription" : "cpu_starvation");
    finding->cause = cause;
    finding->cost = starvation->loss->cost;
    finding->window = starvation->loss->extent;
    if (is_crowded) {
        describe_oversubscription(finding, doctor, starvation->loss, &starvation->rivals,
                                  starvation->core_sets);
        return;
    }
    describe_wait(finding, doctor, starvation);
    if (cause == CAUSE_CPU_THROTTLING)
        describe_throttling(finding, starvation);
    else if (has_neighbour(starvation))
        describe_neighbour(finding, starvation);
    else
        describe_unknown_neighbour(finding);
}

/* ---- Choosing ---- */

static int compare_losses(const void *first, const void *second)
{
    const struct cpu_loss *a = first;
    const struct cpu_loss *b = second;
    return a->cost != b->cost ? COMPARE(b->cost, a->cost)
                              : COMPARE(a->loop->process_id, b->loop->process_id);
}

/* Takes the losses of the worst loop's job out of the list, but for that one. */
static struct starvation take_job(struct losses *losses, size_t place,
                                  const struct cpu_users *users)
{
    const struct cpu_loss *worst = &losses->items[place];
    const struct curve *quota =
        curves_get(&users->curves, worst->victim->process_id, CURVE_CPU_QUOTA);
    struct starvation starvation = {worst, cpu_rivals_find(worst, users),
                                    curve_greatest(quota, worst->extent), .loops = 1};
    CLEANUP(hash_map_free) struct hash_map sets = HASH_MAP_OF(bool);
    size_t kept = place + 1;
    for (size_t index = place; index < losses->count; index++) {
        const struct cpu_loss *loss = &losses->items[index];
        if (!cpu_loss_is_own(worst, loss->loop)) {
            losses->items[kept++] = *loss;
            continue;
        }
        starvation.loops += index > place;
        sql_check_memory(users->doctor->sql,
                         hash_map_put(&sets, MAP_KEY(loss->loop->host_id, loss->cpus.first)));
    }
    losses->count = kept;
    starvation.core_sets = (int64_t)sets.count;
    return starvation;
}

static void report(struct doctor *doctor, const struct cpu_users *users, struct losses *losses)
{
    static const enum cause causes[] = {CAUSE_CPU_THROTTLING, CAUSE_NOISY_NEIGHBOUR,
                                        CAUSE_TOO_FEW_CPUS};
    struct starvation worst[COUNT_OF(causes)] = {0};
    for (size_t place = 0; place < MIN(losses->count, MOST_EXAMINED); place++) {
        struct starvation starvation = take_job(losses, place, users);
        for (size_t index = 0; index < COUNT_OF(causes); index++) {
            if (cause_of(&starvation) != causes[index])
                continue;
            worst[index].loops += starvation.loops;
            worst[index].core_sets += starvation.core_sets;
            worst[index] = worst[index].loss ? worst[index] : starvation;
        }
    }
    for (size_t index = 0; index < COUNT_OF(causes); index++) {
        if (worst[index].loss)
            add_finding(doctor, &worst[index], causes[index]);
    }
}

void check_cpu_starvation(struct doctor *doctor)
{
    CLEANUP(cpu_users_free) struct cpu_users users = {0};
    cpu_users_read(&users, doctor);
    struct losses losses = {0};
    bool sees_cgroups = false;
    bool has_judged = false;
    for (size_t index = 0; index < users.count; index++) {
        struct cpu_loss loss = {0};
        if (cpu_loss_measure(&loss, &users, &users.items[index]))
            sql_check_memory(doctor->sql,
                             ARRAY_PUSH(losses.items, losses.capacity, losses.count, loss));
        has_judged |= loss.slice > 0;
        sees_cgroups |=
            curves_get(&users.curves, users.items[index].process_id, CURVE_THROTTLED) != NULL;
    }
    ARRAY_SORT(losses.items, losses.count, compare_losses);
    report(doctor, &users, &losses);
    free(losses.items);
    if (users.count == 0)
        doctor->obstacle = NO_PROCESS_COUNTERS;
    else if (!has_judged)
        doctor->obstacle = "the steps are too few or too brief";
    doctor_note_check(doctor, "CPU throttling",
                      doctor->obstacle || sees_cgroups
                          ? doctor->obstacle
                          : "the daemon did not see the processes' cgroups");
}
