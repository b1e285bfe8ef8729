#include "tests/fuzz/sample_batch.h"

#include "proto/shm/batch_builder.h"
#include "proto/wire/batch_check.h"
#include "proto/wire/gpu_details.h"
#include "proto/wire/point_kinds.h"
#include "tests/fuzz/fuzz.h"

static void add_points(struct batch_builder *builder, int64_t time, uint32_t name)
{
    for (Profd__PointKind kind = 0; kind < POINT_KIND_COUNT; kind++) {
        struct batch_point point = {.kind = kind,
                                    .time = time + kind,
                                    .span_plus_one = 1,
                                    .name = name,
                                    .id = 7,
                                    .value = 1};
        uint32_t owner = batch_builder_add_point(builder, &point);
        if (kind % 2 == 0)
            batch_builder_add_arg(builder, owner, 0, kind % (PROFD__ARG_TYPE__STRING + 1), 1);
    }
}

static void add_thread(struct batch_builder *builder, int64_t start)
{
    uint32_t outer = batch_builder_name(builder, text_of("train"), text_of("epoch"));
    uint32_t inner = batch_builder_name(builder, text_of("train"), text_of("\xc2\xb5-batch"));
    batch_builder_open_thread(builder);
    batch_builder_add_span(builder, SAMPLE_BATCH_PERIOD, outer, 0, 0);
    batch_builder_add_child_time(builder, start - SAMPLE_BATCH_PERIOD);
    batch_builder_end_span(builder, batch_builder_add_span(builder, start + 10, inner, 1, 0), 50);
    batch_builder_end_span(builder, batch_builder_add_span(builder, start + 20, outer, 2, 0), 10);
    batch_builder_add_span(builder, start + 90, inner, 1, PROFD__SPAN_FLAG__PROVISIONAL);
    batch_builder_add_arg(builder, 0, 1, PROFD__ARG_TYPE__INT, start);
    batch_builder_add_arg(builder, 2, 1, PROFD__ARG_TYPE__STRING, 2);
    add_points(builder, start + 100, inner);
    batch_builder_close_thread(builder, &(struct thread_identity){.serial = 1, .tid = 100}, 0);
}

static void add_packed_thread(struct batch_builder *builder, int64_t start)
{
    builder->packs_spans = true;
    batch_builder_open_thread(builder);
    batch_builder_add_span(builder, SAMPLE_BATCH_PERIOD, 0, 0, 0);
    for (uint32_t index = 0; index < PACKED_LEAST_SPANS; index++) {
        uint32_t depth = 1 + index % 2;
        uint32_t span = batch_builder_add_span(
            builder, start + index / 2 * 25LL + (index > 9 ? 150 : 0) + depth, index % 2, depth, 0);
        batch_builder_end_span(builder, span, 20 / depth);
        if (index % 16 < 3)
            batch_builder_add_arg(builder, 2 * span, 1, (Profd__ArgType)(index % 16), 2);
    }
    batch_builder_add_point(builder, &(struct batch_point){.time = start + 5, .span_plus_one = 2});
    const Profd__Thread *thread = builder->thread;
    batch_builder_close_thread(builder, &(struct thread_identity){.serial = 2, .tid = 101}, 0);
    REQUIRE(thread->packed);
}

/* A record of each kind. The next call reuses its memory. */
static Profd__Gpu *gpu_report(int64_t start)
{
    enum {
        RECORDS = PROFD__GPU_KIND__GPU_FREE + 1
    };
    static uint8_t kinds[RECORDS];
    static int64_t starts[RECORDS];
    static uint64_t large[RECORDS * KERNEL_DETAILS];
    static int32_t correlations[RECORDS] = {1};
    static uint32_t ones[RECORDS];
    static uint32_t tids[RECORDS];
    static int64_t latencies[RECORDS] = {2};
    static ProtobufCBinaryData strings[2];
    static Profd__GpuDevice device = PROFD__GPU_DEVICE__INIT;
    static Profd__GpuDevice *devices[] = {&device};
    static Profd__GpuLoss loss = PROFD__GPU_LOSS__INIT;
    static Profd__GpuLoss *losses[] = {&loss};
    static Profd__Gpu gpu;
    profd__gpu__init(&gpu);
    for (unsigned kind = 0; kind < RECORDS; kind++) {
        kinds[kind] = (uint8_t)kind;
        starts[kind] = kind == 0 ? start + 12 : 4;
        ones[kind] = 1;
        tids[kind] = 100 + kind % 2;
        gpu.n_details += gpu_detail_count(kind);
        gpu.n_device += gpu_kind_is_work(kind);
    }
    for (size_t index = 0; index < COUNT_OF(large); index++)
        large[index] = 3;
    strings[0] = bytes_of_text(text_of("cudaLaunchKernel"));
    strings[1] = bytes_of_text(text_of("gemm"));
    device.number = 1;
    device.uuid = "GPU-1";
    loss.start = loss.end = (uint64_t)start;
    gpu.state = PROFD__GPU_STATE__GPU_COLLECTING;
    gpu.until = (uint64_t)start + 100;
    gpu.kind = (ProtobufCBinaryData){RECORDS, kinds};
    gpu.n_start = gpu.n_duration = gpu.n_name = gpu.n_correlation = gpu.n_tid = RECORDS;
    gpu.n_stream = gpu.n_launch_name = gpu.n_launch_latency = gpu.n_launch_duration = gpu.n_device;
    gpu.start = starts;
    gpu.duration = gpu.details = gpu.launch_duration = large;
    gpu.name = gpu.device = gpu.stream = gpu.launch_name = ones;
    gpu.correlation = correlations;
    gpu.tid = tids;
    gpu.launch_latency = latencies;
    gpu.strings = strings;
    gpu.n_strings = COUNT_OF(strings);
    gpu.devices = devices;
    gpu.losses = losses;
    gpu.n_devices = gpu.n_losses = 1;
    return &gpu;
}

/* A sample and a dump. Good until the next call. */
static Profd__Stacks *stacks_at(int64_t start)
{
    static uint32_t zeros[2];
    static uint32_t ones[] = {1, 1};
    static ProtobufCBinaryData strings[2];
    static Profd__ThreadStack thread = PROFD__THREAD_STACK__INIT;
    static Profd__ThreadStack *threads[] = {&thread};
    static Profd__Stacks stacks = PROFD__STACKS__INIT;
    strings[0] = bytes_of_text(text_of("read"));
    strings[1] = bytes_of_text(text_of("train.py"));
    thread.tid = 100;
    thread.state = PROFD__THREAD_STATE__BLOCKED;
    thread.system_call = 1;
    thread.function = zeros;
    thread.file = thread.line = ones;
    thread.n_function = thread.n_file = thread.n_line = COUNT_OF(ones);
    stacks.strings = strings;
    stacks.n_strings = COUNT_OF(strings);
    stacks.period = 50 * MILLISECOND;
    stacks.start = stacks.time = (uint64_t)start;
    stacks.is_whole = true;
    stacks.samples = stacks.dumps = threads;
    stacks.n_samples = stacks.n_dumps = 1;
    return &stacks;
}

void sample_batch_append(struct buffer *frames, uint64_t sequence)
{
    int64_t start = (int64_t)sequence * SAMPLE_BATCH_PERIOD;
    struct batch_builder *builder = batch_builder_new();
    REQUIRE(builder);
    batch_builder_reset(builder, "", &(uint32_t){0});
    add_thread(builder, start);
    add_packed_thread(builder, start);
    batch_builder_add_loss(builder, PROFD__LOSS_REASON__TOO_DEEP, start, start + 5, 3);
    Profd__ToDaemon message = TO_DAEMON(BATCH, .batch = batch_builder_finish(builder));
    message.batch->sequence = sequence;
    message.batch->until = (uint64_t)start + SAMPLE_BATCH_PERIOD;
    message.batch->gpu = sequence == 3 ? NULL : gpu_report(start);
    message.batch->stacks = stacks_at(start);
    message.batch->commit_now = sequence % 2 == 1;
    REQUIRE(!batch_check(message.batch, FUZZ_NOW));
    REQUIRE(frame_append(frames, &message.base) == 0);
    batch_builder_free(builder);
}
