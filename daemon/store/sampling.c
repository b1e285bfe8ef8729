#include "daemon/store/sampling.h"

#include "daemon/host/host_clock.h"
#include "daemon/host/nvml.h"
#include "daemon/store/state.h"

#include <math.h>

static const struct {
    const char *name;
    double per_nanosecond; /* the factor for a rate; 0 for a level */
} counters[USAGE_COUNT] = {
    [USAGE_CPU] = {"cpu %", 100},
    [USAGE_MEMORY] = {"memory bytes", 0},
    [USAGE_THREADS] = {"threads", 0},
    [USAGE_DISK_READ] = {"disk read bytes/s", 1e9},
    [USAGE_DISK_WRITTEN] = {"disk written bytes/s", 1e9},
    [USAGE_NETWORK_RECEIVED] = {"network received bytes/s", 1e9},
    [USAGE_NETWORK_SENT] = {"network sent bytes/s", 1e9},
    [USAGE_CPU_STALL] = {"cpu pressure %", 100},
    [USAGE_MEMORY_STALL] = {"memory pressure %", 100},
    [USAGE_IO_STALL] = {"io pressure %", 100},
    [USAGE_CPU_WAIT] = {"cpu wait %", 100},
    [USAGE_CPUS] = {"cpus allowed", 0},
    [USAGE_FIRST_CPU] = {"first cpu allowed", 0},
};

/* Whole numbers take a fraction of the room. A total that fell has lost a device, and says nothing.
 */
static size_t compare(const struct usage *before, const struct usage *now,
                      struct sample samples[USAGE_COUNT])
{
    size_t count = 0;
    for (size_t index = 0; index < USAGE_COUNT; index++) {
        double factor = counters[index].per_nanosecond;
        uint64_t value = now->values[index];
        if (!now->is_known[index])
            continue;
        /* Threads that end take their waits with them, and the last rate must not live on. */
        if (index == USAGE_CPU_WAIT)
            value = MAX(value, before->values[index]);
        if (factor == 0)
            samples[count++] = (struct sample){counters[index].name, (double)value};
        else if (before->is_known[index] && value >= before->values[index] &&
                 now->time > before->time)
            samples[count++] = (struct sample){counters[index].name,
                                               round((double)(value - before->values[index]) *
                                                     factor / (double)(now->time - before->time))};
    }
    return count;
}

static struct usage read_process(const struct stored_stream *stream)
{
    struct usage usage = stream->samples.disk;
    usage_of_process(&usage, (pid_t)stream->source.pid, stream->ancestry.items[0].start_tick);
    usage_add_scheduling(&usage, &stream->samples.last, (pid_t)stream->source.pid);
    return usage;
}

void sampling_begin(struct store *store, struct stored_stream *stream)
{
    if (store->config.sampling_period == 0)
        return;
    if (stream) {
        stream->samples.last = read_process(stream);
        return;
    }
    store->sampler.host = usage_of_host();
    nvml_request(store->config.sampling_period);
    store->sampler.next_due = monotonic_now() + store->config.sampling_period;
}

static void sample(struct store *store, struct stored_stream *stream, struct usage *last)
{
    /* The clock that CPU times come from ticks too seldom for a rate over a moment. */
    if (!store_next_recording(store->sessions, stream) ||
        monotonic_now() - last->time < store->config.sampling_period / 4)
        return;
    int64_t time = host_now();
    struct usage now = stream ? read_process(stream) : usage_of_host();
    struct sample samples[USAGE_COUNT];
    size_t count = compare(last, &now, samples);
    *last = now;
    RECORDING_FOR_EACH (open, store, stream)
        writer_add_samples(open->writer, stream ? &stream->source : NULL, time, samples, count);
}

static bool is_any_recording(const struct store *store)
{
    RECORDING_FOR_EACH (open, store, NULL) {
        if (!writer_status(open->writer).is_paused)
            return true;
    }
    return false;
}

static void describe_gpus(struct store *store)
{
    struct nvml_device devices[MAX_GPUS];
    size_t count = nvml_devices(devices, COUNT_OF(devices));
    struct failure problem;
    nvml_problem(&problem);
    RECORDING_FOR_EACH (open, store, NULL) {
        writer_note_gpu_driver(open->writer, problem.message);
        if (count > 0 && devices[0].driver[0])
            writer_note_gpu_driver_version(open->writer, devices[0].driver);
        for (const struct nvml_device *gpu = devices; gpu < devices + count; gpu++)
            writer_add_gpu(open->writer,
                           &(struct host_gpu){gpu->index, gpu->uuid, gpu->name, gpu->memory});
    }
}

/* One from before the host's last sample would be out of order, or left from an earlier session. */
void sampling_collect_gpus(struct store *store)
{
    bool has_taken = false;
    for (struct nvml_sample taken; nvml_take(&taken);) {
        if (!store->sessions || store->config.sampling_period == 0 ||
            taken.time < store->sampler.host.time)
            continue;
        int64_t time = host_time_of(taken.time);
        struct sample gpu = {taken.name, taken.value, "profd.gpu"};
        RECORDING_FOR_EACH (open, store, NULL)
            writer_add_samples(open->writer, NULL, time, &gpu, 1);
        commit_schedule(&store->commit, COMMIT_PERIOD);
        has_taken = true;
    }
    if (has_taken)
        describe_gpus(store);
}

void sampling_take(struct store *store)
{
    sample(store, NULL, &store->sampler.host);
    if (is_any_recording(store)) {
        describe_gpus(store);
        nvml_request(store->config.sampling_period);
    }
    LIST_FOR_EACH (struct stored_stream, stream, &store->streams)
        sample(store, stream, &stream->samples.last);
    limit_samples_take(store);
    store->sampler.next_due = monotonic_now() + store->config.sampling_period;
    commit_schedule(&store->commit, COMMIT_PERIOD);
}
