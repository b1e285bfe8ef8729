#include "client/analysis/doctor/host/cpu_rivals.h"

#include "common/redact.h"
#include "common/utf8.h"
#include "schema/rows/usage_counters.h"

enum {
    MOST_NEIGHBOURS = 64
};

#define BUSY_THREADS 0.1
#define LEAST_USE 0.01

struct neighbours {
    struct neighbour items[MOST_NEIGHBOURS];
    size_t count;
};

/* ---- Those that are recorded ---- */

static void add_recorded(struct neighbours *known, struct doctor *doctor,
                         const struct cpu_loss *loss, const struct cpu_user *other, double use)
{
    ROWS(row, doctor->sql,
         "SELECT profd_redact(name, ?) AS name, pid FROM main.processes WHERE process_id = ?",
         sql_int(FORM_TEXT), sql_int(other->process_id));
    if (!rows_next(row))
        return;
    struct neighbour added = {.is_recorded = true};
    utf8_copy_repaired(added.name, sizeof added.name, text_of(row_text(row, "name")));
    size_t place = 0;
    while (place < known->count && strcmp(known->items[place].name, added.name) != 0)
        place++;
    if (place == MOST_NEIGHBOURS)
        return;
    if (place == known->count)
        known->items[known->count++] = added;
    struct neighbour *neighbour = &known->items[place];
    neighbour->processes++;
    neighbour->use += use;
    if (use <= neighbour->most_use)
        return;
    neighbour->most_use = use;
    neighbour->pid = row_int(row, "pid");
    neighbour->has_steps = other->has_steps || other->feeds;
    neighbour->is_loops_child = other->parent_id == loss->loop->process_id;
}

static void weigh_recorded(struct cpu_rivals *rivals, const struct cpu_loss *loss,
                           const struct cpu_users *users)
{
    struct neighbours known = {0};
    FOR_EACH_ON_HOST_OF(other, users, loss->loop)
    {
        double overlap = cpu_loss_overlap(loss, users, other);
        if (overlap == 0)
            continue;
        int64_t id = other->process_id;
        double running = overlap * cpu_loss_mean(loss, curves_get(&users->curves, id, CURVE_CPU));
        if (!cpu_loss_is_own(loss, other)) {
            if (running >= LEAST_USE)
                add_recorded(&known, users->doctor, loss, other, running);
            continue;
        }
        double waiting =
            overlap * cpu_loss_mean(loss, curves_get(&users->curves, id, CURVE_CPU_WAIT));
        rivals->running += running;
        rivals->waiting += waiting;
        rivals->team = MAX(rivals->team, running + waiting);
        rivals->busy_processes += running + waiting >= BUSY_THREADS;
        rivals->busy_workers += running + waiting >= BUSY_THREADS && other->feeds;
    }
    for (size_t index = 0; index < known.count; index++) {
        if (known.items[index].use > rivals->neighbour.use)
            rivals->neighbour = known.items[index];
    }
}

/* ---- Those that the daemon named ---- */

/* A program's name may itself hold those words. */
static const char *last_occurrence(const char *text, const char *words)
{
    const char *last = NULL;
    for (const char *found = text; (found = strstr(found, words)); found++)
        last = found;
    return last;
}

static const struct curve *companion_of(struct reader *reader, const struct curves *curves,
                                        int64_t host_id, struct text label, const char *ending)
{
    int64_t name_id =
        SQL_INT(&reader->sql, 0,
                "SELECT name_id FROM main.names WHERE category = 'profd.host' AND name = ? || ?",
                sql_text(label), sql_string(ending));
    return curves_get(curves, host_id, CURVE_NEIGHBOURS + name_id);
}

static void weigh_named(struct neighbour *busiest, const struct cpu_loss *loss,
                        struct reader *reader, const struct curves *curves, int64_t kind)
{
    int64_t host_id = loss->loop->host_id;
    AUTO_BUFFER copy = {0};
    struct text stored = reader_name(reader, kind - CURVE_NEIGHBOURS)->text;
    buffer_append(&copy, stored.data, stored.size);
    const char *counter = buffer_string(&copy);
    const char *cpus = last_occurrence(counter, NEIGHBOUR_CPUS);
    if (!cpus || cpus < counter + strlen(NEIGHBOUR_PREFIX) ||
        !ends_with(counter, NEIGHBOUR_SHARE) ||
        strtoll(cpus + strlen(NEIGHBOUR_CPUS), NULL, 10) != loss->cpus.first)
        return;
    double use = cpu_loss_mean(loss, curves_get(curves, host_id, kind)) / 100;
    if (use <= busiest->use)
        return;
    struct text label = {counter, strlen(counter) - strlen(NEIGHBOUR_SHARE)};
    const struct curve *pid = companion_of(reader, curves, host_id, label, NEIGHBOUR_PID);
    const struct curve *count = companion_of(reader, curves, host_id, label, NEIGHBOUR_PROCESSES);
    *busiest =
        (struct neighbour){.pid = pid ? (int64_t)pid->last : 0,
                           .processes = (int64_t)MAX(curve_greatest(count, loss->extent) + 0.5, 1),
                           .use = use};
    const char *name = counter + strlen(NEIGHBOUR_PREFIX);
    utf8_copy_repaired(busiest->name, sizeof busiest->name,
                       (struct text){name, (size_t)(cpus - name)});
}

struct cpu_rivals cpu_rivals_find(const struct cpu_loss *loss, const struct cpu_users *users)
{
    struct reader *reader = users->doctor->reader;
    struct cpu_rivals rivals = {0};
    weigh_recorded(&rivals, loss, users);
    CLEANUP(curves_free) struct curves named = {0};
    curves_read_one(&named, reader, loss->loop->host_id, loss->extent, CURVES_OF(CURVE_NEIGHBOURS));
    MAP_FOR_EACH (const struct curve, curve, &named.by_key)
        weigh_named(&rivals.neighbour, loss, reader, &named, (int64_t)curve.key.second);
    return rivals;
}
