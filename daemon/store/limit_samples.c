#include "daemon/store/limit_samples.h"

#include "common/utf8.h"
#include "daemon/host/host_clock.h"
#include "daemon/host/kept_files.h"
#include "daemon/store/state.h"
#include "schema/rows/limit_counters.h"

#include <math.h>

/* One sample of a process or, without a stream, of the host. */
struct look {
    struct store *store;
    struct stored_stream *stream;
    int64_t time;
};

static bool is_wanted(struct store *store, struct stored_stream *stream)
{
    return store->config.sampling_period != 0 && (!stream || stream->limits.has_begun) &&
           store_next_recording(store->sessions, stream);
}

static void add(const struct look *look, const char *name, double value)
{
    RECORDING_FOR_EACH (open, look->store, look->stream)
        writer_add_samples(open->writer, look->stream ? &look->stream->source : NULL, look->time,
                           &(struct sample){name, value}, 1);
}

/* Room changes all the time, and whole mebibytes do less often. */
static void add_room(const struct look *look, const char *name, uint64_t bytes)
{
    add(look, name, (double)(bytes < 16 * MIB ? bytes : bytes - bytes % MIB));
}

static void add_seconds(const struct look *look, const char *name, int64_t duration)
{
    add(look, name, ceil((double)duration / (double)SECOND) + 0.0);
}

/* What can be asked of a process that is gone. */
static void add_lasting(const struct look *look, const struct host_memory *host)
{
    struct limit_samples *limits = &look->stream->limits;
    limits->last_time = look->time;
    kill_watch_update(&limits->kill_watch, host);
    if (limits->kill_watch.is_known)
        add(look, COUNTER_OOM_KILLS, (double)limits->kill_watch.kills);
    if (limits->deadline.limit > 0) {
        add_seconds(look, COUNTER_TIME_LIMIT, limits->deadline.limit);
        add_seconds(look, COUNTER_TIME_LEFT, limits->deadline.end - clock_read(CLOCK_BOOTTIME));
    }
    struct free_space space;
    if (free_space_read(limits->mounts.shared_memory, &space)) {
        add(look, COUNTER_SHARED_MEMORY_LIMIT, (double)space.size);
        add_room(look, COUNTER_SHARED_MEMORY_LEFT, space.free);
    }
}

/* The pid may have passed to another process. */
static bool is_running(const struct stored_stream *stream)
{
    struct process_status status;
    return stream->source.pid > 0 && kept_process_status((pid_t)stream->source.pid, &status) == 0 &&
           !status.is_exiting && status.start_tick == stream->ancestry.items[0].start_tick;
}

static void add_current(const struct look *look, const struct host_memory *host)
{
    struct stored_stream *stream = look->stream;
    pid_t pid = (pid_t)stream->source.pid;
    struct memory_room room = memory_room_of(pid, host, &stream->limits.kill_watch);
    if (room.limit > 0) {
        add(look, COUNTER_MEMORY_LIMIT, (double)room.limit);
        add_room(look, COUNTER_MEMORY_LEFT, room.left);
    }
    add_room(look, COUNTER_MAPPED_FILES, mapped_files_of(pid));
    int64_t cpu_limit = cpu_time_limit_of(pid);
    if (cpu_limit > 0) {
        add_seconds(look, COUNTER_CPU_TIME_LIMIT, cpu_limit);
        add_seconds(look, COUNTER_CPU_TIME_LEFT,
                    cpu_limit - (int64_t)stream->samples.last.values[USAGE_CPU]);
    }
}

/* A host may have thousands of idle processes, which are spared most of the look. */
static void add_process(const struct look *look, const struct host_memory *host)
{
    struct limit_samples *limits = &look->stream->limits;
    uint64_t cpu_time = look->stream->samples.last.values[USAGE_CPU];
    if ((limits->last_time == 0 || cpu_time != limits->cpu_time) && is_running(look->stream))
        add_current(look, host);
    limits->cpu_time = cpu_time;
    add_lasting(look, host);
}

static void add_host(struct store *store, const struct host_memory *host)
{
    if (host->has_kills)
        add(&(struct look){store, NULL, host_now()}, COUNTER_OOM_KILLS, (double)host->kills);
}

void limit_samples_begin(struct stored_stream *stream)
{
    struct limit_samples *limits = &stream->limits;
    if (limits->has_begun || !is_running(stream))
        return;
    limits->has_begun = true;
    limits->deadline = deadline_of(&stream->ancestry);
    limits->mounts = mount_view_of((pid_t)stream->source.pid);
    struct host_memory host = host_memory_read();
    memory_room_of((pid_t)stream->source.pid, &host, &limits->kill_watch);
    kill_watch_update(&limits->kill_watch, &host);
}

void limit_samples_take(struct store *store)
{
    if (!is_wanted(store, NULL))
        return;
    struct host_memory host = host_memory_read();
    add_host(store, &host);
    LIST_FOR_EACH (struct stored_stream, stream, &store->streams) {
        if (is_wanted(store, stream))
            add_process(&(struct look){store, stream, host_now()}, &host);
    }
}

static void add_full_mount(void *context, const char *mount_point, uint64_t free)
{
    AUTO_BUFFER name = {0};
    buffer_append_string(&name, COUNTER_FREE_BYTES_IN);
    utf8_append_repaired(&name, text_of(mount_point));
    add_room(context, buffer_string(&name), free);
}

void limit_samples_see_batch(struct store *store, struct stored_stream *stream)
{
    struct limit_samples *limits = &stream->limits;
    int64_t error = stream->history.last_error;
    if (error <= limits->last_error || !is_wanted(store, stream))
        return;
    limits->last_error = error;
    if (host_now() - limits->last_look_at_disks < store->config.sampling_period)
        return;
    limits->last_look_at_disks = host_now();
    bool is_alive = is_running(stream);
    struct look look = {store, stream, is_alive ? host_now() : MAX(error, limits->last_time + 1)};
    struct host_memory host = host_memory_read();
    add_process(&look, &host);
    if (is_alive || limits->mounts.is_daemons)
        free_space_visit_full(is_alive ? (pid_t)stream->source.pid : 0, add_full_mount, &look);
}

void limit_samples_see_end(struct store *store, struct stored_stream *stream, int64_t time)
{
    if (!is_wanted(store, stream))
        return;
    struct host_memory host = host_memory_read();
    add_lasting(&(struct look){store, stream, MAX(time, stream->limits.last_time + 1)}, &host);
    add_host(store, &host);
}

void limit_samples_free(struct limit_samples *limits)
{
    buffer_free(&limits->kill_watch.folder);
}
