#include "daemon/store/neighbour_samples.h"

#include "common/utf8.h"
#include "daemon/host/host_clock.h"
#include "daemon/store/state.h"
#include "schema/rows/usage_counters.h"

#include <math.h>
#include <stdio.h>

enum {
    MOST_CPU_SETS = 16,
    MOST_NAMED = 3, /* for each set of CPUs */
    MOST_NAMES_A_DAY = 256,
    LEAST_PERCENT = 5,
    LONGEST_CPU_LIST = 32,
};

/* All that have one name, as a build or a pool of workers has. */
struct program {
    char name[TASK_NAME_SIZE];
    pid_t busiest;
    int processes;
    double percent;
};

/* What one session gets at one time. */
struct naming {
    struct open_session *open;
    const struct cpu_census *census;
    int64_t time;
    struct hash_map recorded; /* pids, which have counters of their own */
    struct string_table named;
};

/* ---- Names ---- */

/* Such as "0-3,8". */
static void append_cpus(struct buffer *text, const cpu_set_t *cpus)
{
    size_t start = text->size;
    for (size_t cpu = 0; cpu < CPU_SETSIZE && text->size - start < LONGEST_CPU_LIST; cpu++) {
        if (!CPU_ISSET(cpu, cpus))
            continue;
        buffer_printf(text, "%s%zu", text->size > start ? "," : "", cpu);
        size_t first = cpu;
        while (CPU_ISSET(cpu + 1, cpus))
            cpu++;
        if (cpu > first)
            buffer_printf(text, "-%zu", cpu);
    }
}

static void append_label(struct buffer *label, const char *name, const cpu_set_t *cpus)
{
    buffer_append_string(label, NEIGHBOUR_PREFIX);
    utf8_append_repaired(label, text_of(name));
    buffer_append_string(label, NEIGHBOUR_CPUS);
    append_cpus(label, cpus);
}

/* A host whose programs have ever new names must not fill the session with them. */
static bool may_name(struct named_neighbours *neighbours, struct text label, int64_t time)
{
    if (time - neighbours->known_since > DAY) {
        string_table_clear(&neighbours->known);
        neighbours->known_since = time;
    }
    return neighbours->known.count < MOST_NAMES_A_DAY
               ? string_table_intern(&neighbours->known, label) >= 0
               : string_table_find(&neighbours->known, label) >= 0;
}

static void store_value(const struct naming *naming, struct text label, const char *ending,
                        double value)
{
    char name[256];
    snprintf(name, sizeof name, "%.*s%s", (int)label.size, label.data, ending);
    writer_add_samples(naming->open->writer, NULL, naming->time, &(struct sample){name, value}, 1);
}

static void store_program(struct naming *naming, const struct program *program,
                          const cpu_set_t *cpus)
{
    AUTO_BUFFER text = {0};
    append_label(&text, program->name, cpus);
    struct text label = buffer_text(&text);
    if (text.failed || !may_name(&naming->open->neighbours, label, naming->time) ||
        string_table_intern(&naming->named, label) < 0)
        return;
    store_value(naming, label, NEIGHBOUR_PID, program->busiest);
    store_value(naming, label, NEIGHBOUR_PROCESSES, program->processes);
    store_value(naming, label, NEIGHBOUR_SHARE, round(program->percent));
}

/* ---- Adding up ---- */

static int compare_programs(const void *first, const void *second)
{
    const struct program *a = first;
    const struct program *b = second;
    return COMPARE(b->percent, a->percent);
}

/* The kernel's threads have a number after a slash, as in "kworker/3:1". */
static void add_process(struct program *programs, size_t *count, const struct busy_process *process,
                        double percent)
{
    struct program own = {.busiest = process->pid};
    memcpy(own.name, process->name, 1 + strcspn(process->name + 1, "/"));
    struct program *program = programs;
    while (program < programs + *count && strcmp(program->name, own.name) != 0)
        program++;
    if (program == programs + *count)
        programs[(*count)++] = own;
    program->processes++;
    program->percent += percent;
}

static void name_users_of(struct naming *naming, const cpu_set_t *cpus)
{
    struct program programs[MOST_BUSY_PROCESSES];
    size_t count = 0;
    for (size_t index = 0; index < naming->census->count; index++) {
        const struct busy_process *process = &naming->census->busiest[index];
        double percent = busy_process_percent_on(process, cpus);
        if (percent > 0 && !hash_map_get(&naming->recorded, MAP_KEY(process->pid, 0)))
            add_process(programs, &count, process, percent);
    }
    ARRAY_SORT(programs, count, compare_programs);
    for (size_t index = 0; index < MIN(count, MOST_NAMED); index++) {
        if (programs[index].percent >= LEAST_PERCENT)
            store_program(naming, &programs[index], cpus);
    }
}

static void name_for_waiting(struct naming *naming, struct store *store)
{
    const cpu_set_t *sets[MOST_CPU_SETS];
    size_t count = 0;
    LIST_FOR_EACH (struct stored_stream, stream, &store->streams) {
        if (!store_follows(naming->open, stream))
            continue;
        if (!hash_map_put(&naming->recorded, MAP_KEY(stream->source.pid, 0)))
            return;
        const cpu_set_t *cpus = &stream->samples.last_brisk.allowed_cpus;
        size_t place = 0;
        while (place < count && !CPU_EQUAL(sets[place], cpus))
            place++;
        if (stream->samples.waits_for_cpu && place == count && count < MOST_CPU_SETS)
            sets[count++] = cpus;
    }
    for (size_t index = 0; index < count; index++)
        name_users_of(naming, sets[index]);
}

static void sample_for(struct store *store, struct open_session *open)
{
    struct naming naming = {open, &store->sampler.census, host_now(), HASH_MAP_OF(bool)};
    if (naming.census->count > 0)
        name_for_waiting(&naming, store);
    struct string_table *before = &open->neighbours.current;
    for (size_t index = 0; index < before->count; index++) {
        if (string_table_find(&naming.named, string_table_get(before, index)) < 0)
            store_value(&naming, string_table_get(before, index), NEIGHBOUR_SHARE, 0);
    }
    string_table_free(before);
    *before = naming.named;
    hash_map_free(&naming.recorded);
}

void sample_neighbours(struct store *store)
{
    bool does_any_wait = false;
    LIST_FOR_EACH (struct stored_stream, stream, &store->streams)
        does_any_wait |= stream->samples.waits_for_cpu;
    if (!does_any_wait)
        cpu_census_free(&store->sampler.census);
    else if (!cpu_census_take(&store->sampler.census))
        return;
    RECORDING_FOR_EACH (open, store, NULL) {
        if (!writer_status(open->writer).is_paused)
            sample_for(store, open);
    }
}

void named_neighbours_free(struct named_neighbours *neighbours)
{
    string_table_free(&neighbours->current);
    string_table_free(&neighbours->known);
}
