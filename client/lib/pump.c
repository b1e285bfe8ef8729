#include "client/lib/pump.h"

#include "client/lib/births.h"
#include "client/lib/gpu.h"
#include "client/lib/identity.h"
#include "client/lib/modules.h"
#include "client/lib/shared_memory.h"
#include "client/lib/slots.h"
#include "proto/wire/batch_pack.h"

#include <sys/random.h>
#include <sys/resource.h>
#include <unistd.h>

#define RECONNECT_PERIOD SECOND
#define RESTART_TIME (10 * SECOND)
#define RESTART_RECONNECT_PERIOD (20 * MILLISECOND)
#define RECORDING_RECONNECT_PERIOD (100 * MILLISECOND)
#define REFUSED_PERIOD (10 * SECOND)
#define HEARTBEAT_PERIOD SECOND
#define REFRESH_PERIOD (2 * SECOND)

/* More than the frame's header, the use of the disk and the tag of a report take. */
#define FIELDS_OF_THE_PUMP KIB

/* Keeps the modules in a batch within the room that a frame has beyond a batch's events. */
enum {
    MODULES_PER_BATCH = 128
};

bool pump_is_recording(const struct pump *pump)
{
    return pump->reader.header->epoch != 0;
}

bool pump_expects_daemon(const struct pump *pump)
{
    return pump_is_recording(pump) && !link_is_open(&pump->link) &&
           pump->next_connect != INT64_MAX && monotonic_now() - pump->last_served < RESTART_TIME;
}

/* Until it has connected, a process that ends takes its last events with it. */
static int64_t reconnect_period(const struct pump *pump)
{
    if (pump_expects_daemon(pump))
        return RESTART_RECONNECT_PERIOD;
    return pump_is_recording(pump) ? RECORDING_RECONNECT_PERIOD : RECONNECT_PERIOD;
}

static struct anchor now_on_both_clocks(struct pump *pump)
{
    struct anchor now = ticks_anchor(pump->reader.header->use_tsc);
    /* Counted afterwards, so that no thread with an event before `now` is missed. */
    pump->reader.slot_count = slots_count();
    return now;
}

static void set_recording(struct pump *pump, bool should_record)
{
    if (should_record == pump_is_recording(pump))
        return;
    if (should_record)
        ring_reader_restart(&pump->reader, now_on_both_clocks(pump));
    uint32_t epoch = should_record ? ++pump->last_epoch : 0;
    STORE_RELEASE(pump->reader.header->epoch, epoch);
    slots_set_epoch(epoch);
    /* A thread may have taken a new slot since the restart, and gone idle in a span. */
    pump->reader.slot_count = slots_count();
    ring_reader_describe_all(&pump->reader);
    guest_debug(should_record ? "recording" : "not recording");
}

static void say_hello(struct pump *pump)
{
    Profd__Stream stream = PROFD__STREAM__INIT;
    stream.id = (ProtobufCBinaryData){sizeof pump->stream_id, pump->stream_id};
    stream.start = (uint64_t)pump->start;
    stream.time_namespace_offset = pump->time_namespace_offset;
    stream.is_recording = pump_is_recording(pump);
    stream.region_version = REGION_VERSION;
    stream.is_forked = pump->is_forked;
    stream.is_mute = pump_is_mute(pump);
    description_add_to_process(pump->process);
    stream.process = pump->process;
    stream.modules = modules_list(&stream.n_modules);
    pump->reported_modules = stream.n_modules;

    Profd__Hello hello = PROFD__HELLO__INIT;
    hello.oldest_version = PROTOCOL_OLDEST_VERSION;
    hello.newest_version = PROTOCOL_NEWEST_VERSION;
    hello.release = PROFD_RELEASE;
    hello.library_path = (char *)modules_own_path();
    hello.stream = &stream;

    Profd__ToDaemon message = PROFD__TO_DAEMON__INIT;
    message.message_case = PROFD__TO_DAEMON__MESSAGE_HELLO;
    message.hello = &hello;
    link_post(&pump->link, &message);
    pump->seen_token = 0;
    pump->seen_join_token = 0;
    pump->owes_flushed = false;
    pump->reported_name[0] = '\0';
    pump->reported_description = 0;
    ring_reader_describe_all(&pump->reader);
    gpu_request_report();
}

static void choose_stream_id(struct pump *pump)
{
    if (getrandom(pump->stream_id, sizeof pump->stream_id, GRND_NONBLOCK) == STREAM_ID_SIZE)
        return;
    uint64_t unique[2] = {(uint64_t)clock_read(CLOCK_REALTIME),
                          (uint64_t)getpid() << 40 ^ (uintptr_t)pump};
    memcpy(pump->stream_id, unique, sizeof unique);
}

int pump_open(struct pump *pump, bool is_forked)
{
    struct region_header *header = shared_memory.header;
    *pump = (struct pump){
        .link = {.socket = NO_DESCRIPTOR},
        .reader = {.header = header, .slots = slots, .names = (char *)header + REGION_NAMES_OFFSET},
        .process = identity_collect(),
        .is_forked = is_forked,
        .start = monotonic_now(),
        .time_namespace_offset = procfs_monotonic_offset(),
    };
    choose_stream_id(pump);
    pump->last_served = INT64_MIN / 2;
    return pump->process ? 0 : -ENOMEM;
}

bool pump_take_memory(struct pump *pump)
{
    pump->reader.builder = batch_builder_new();
    return pump->reader.builder &&
           buffer_reserve(&pump->frame, MAX_FRAME_SIZE + BATCH_PACK_SLACK) &&
           shared_memory_map_queue();
}

void pump_drop_memory(struct pump *pump)
{
    batch_builder_free(pump->reader.builder);
    pump->reader.builder = NULL;
    buffer_free(&pump->frame);
    shared_memory_drop_queue();
}

void pump_connect(struct pump *pump)
{
    bool is_connected = link_connect(&pump->link);
    /* The region may have taken the last descriptor. */
    if (!is_connected && errno == EMFILE && pump_is_mute(pump)) {
        descriptor_close(&shared_memory.memfd);
        is_connected = link_connect(&pump->link);
    }
    /* Under `profctl run` a session wants it, and the daemon is only being restarted. */
    if (!is_connected && pump->process->n_run_tokens == 0) {
        guest_debug("no daemon; trying again every second");
        pump->next_connect = pump->start + RECONNECT_PERIOD;
        return;
    }
    /* The program may be over before the daemon says whether anyone is interested. */
    set_recording(pump, true);
    /* However long connecting took, the first event waited for it, so there is no gap to report. */
    pump->start = region_current_state(pump->reader.header)->origin.time;
    if (is_connected) {
        say_hello(pump);
        link_send(&pump->link);
    }
}

void pump_close(struct pump *pump)
{
    if (pump->reader.header)
        link_close(&pump->link);
    pump_drop_memory(pump);
    identity_free(pump->process);
    *pump = (struct pump){0};
}

void pump_request_flush(struct pump *pump)
{
    pump->flush_time = monotonic_now();
    pump->next_refresh = 0;
    pump->reader.slot_count = slots_count();
    ring_reader_describe_all(&pump->reader);
}

static void obey_daemon(struct pump *pump)
{
    struct link *link = &pump->link;
    int64_t now = monotonic_now();
    if (link_is_open(link) && link->has_control)
        pump->last_served = now;
    link_receive(link);
    if (link->was_refused) {
        link->was_refused = false;
        link_close(link);
        set_recording(pump, false);
        gpu_obey(false, false);
        pump->next_connect = now + REFUSED_PERIOD;
    }
    if (!link_is_open(link) && now >= pump->next_connect) {
        bool is_connected = link_connect(link);
        pump->next_connect = now + reconnect_period(pump);
        if (is_connected)
            say_hello(pump);
    }
    if (!link_is_open(link) || !link->has_control)
        return;
    set_recording(pump, link->should_record);
    gpu_obey(link->should_record, link->wants_gpu);
    if (link->join_token != pump->seen_join_token) {
        pump->seen_join_token = link->join_token;
        pump->reported_modules = 0;
        pump->reported_name[0] = '\0';
        pump->reported_description = 0;
        gpu_request_report();
    }
    if (link->flush_token != pump->seen_token) {
        pump->seen_token = link->flush_token;
        pump->owes_flushed = true;
        pump_request_flush(pump);
        gpu_request_flush();
    }
}

static bool add_process_news(struct pump *pump, Profd__Batch *batch, const char *name)
{
    size_t count = 0;
    batch->modules = modules_list(&count) + pump->reported_modules;
    batch->n_modules = MIN(count - pump->reported_modules, MODULES_PER_BATCH);
    pump->reported_modules += batch->n_modules;
    if (pump->reported_description != description_version())
        description_add_to_batch(batch);
    pump->reported_description = description_version();
    name = description_name() ? description_name() : name;
    if (name[0] && strcmp(name, pump->reported_name) != 0) {
        memcpy(pump->reported_name, name, strlen(name) + 1);
        batch->process_name = pump->reported_name;
    }
    return pump->reported_modules == count;
}

static bool read_disk_use(Profd__Disk *disk)
{
    const uint64_t block_size = 512;
    struct rusage usage;
    if (getrusage(RUSAGE_SELF, &usage) < 0)
        return false;
    disk->read = (uint64_t)usage.ru_inblock * block_size;
    disk->written = (uint64_t)usage.ru_oublock * block_size;
    return true;
}

static void publish(struct pump *pump, Profd__Batch *batch)
{
    /* Waiting for the daemon's usual commit would let the queue fill. */
    batch->commit_now |= queue_free_size() < BATCH_MAX_PACKED_SIZE + MAX_FRAME_SIZE;
    Profd__Disk disk = PROFD__DISK__INIT;
    batch->disk = read_disk_use(&disk) ? &disk : NULL;
    buffer_clear(&pump->frame);
    batch_pack(&pump->frame, batch);
    batch->disk = NULL;
    ring_reader_publish(&pump->reader, queue_write(buffer_text(&pump->frame)));
    pump->next_heartbeat = monotonic_now() + HEARTBEAT_PERIOD;
}

static void note_flushed(struct pump *pump)
{
    pump->flushed_time = pump->flush_time;
    pump->flushed_sequence = pump->reader.header->published;
    pump->flushed_position = queue_head();
}

/* True if the rings still hold events from before the call. */
static bool drain(struct pump *pump)
{
    char name[TASK_NAME_SIZE] = "";
    if (monotonic_now() >= pump->next_refresh) {
        pump->next_refresh = monotonic_now() + REFRESH_PERIOD;
        slots_refresh();
        births_refresh(pump->flush_time > pump->flushed_time);
        procfs_thread_name(getpid(), name);
    }
    struct anchor now = now_on_both_clocks(pump);
    struct drained drained = ring_reader_drain(&pump->reader, now);
    Profd__Batch *batch = drained.batch;
    bool has_all_modules =
        queue_free_size() >= MAX_FRAME_SIZE && add_process_news(pump, batch, name);
    bool ends_flush = pump->flush_time > pump->flushed_time && has_all_modules &&
                      (int64_t)batch->until >= pump->flush_time;
    bool is_due = link_is_open(&pump->link) && now.time >= pump->next_heartbeat;
    batch->commit_now = ends_flush && !pump->is_exiting;
    /* A frame has room beyond a batch's events for these or for a report, and not for both. */
    bool describes_process = batch->n_modules > 0 || batch->n_properties > 0 || batch->rank;
    batch->gpu = describes_process ? NULL : pump->gpu;
    if (drained.has_news || ends_flush || is_due || describes_process || batch->process_name[0] ||
        batch->gpu)
        publish(pump, batch);
    if (batch->gpu) {
        pump->gpu = batch->gpu = NULL;
        pump->flushed_position = queue_head();
    }
    if (ends_flush)
        note_flushed(pump);
    return !drained.reaches_now || pump->flush_time > pump->flushed_time || pump->gpu;
}

static void answer_flush(struct pump *pump)
{
    if (!pump->owes_flushed || pump->flushed_time < pump->flush_time || !gpu_has_flushed() ||
        !link_is_open(&pump->link) || pump->link.queue.sent < pump->flushed_position)
        return;
    pump->owes_flushed = false;
    Profd__Flushed flushed = PROFD__FLUSHED__INIT;
    flushed.token = pump->seen_token;
    Profd__ToDaemon message = PROFD__TO_DAEMON__INIT;
    message.message_case = PROFD__TO_DAEMON__MESSAGE_FLUSHED;
    message.flushed = &flushed;
    link_post(&pump->link, &message);
    link_send(&pump->link);
}

/* A GPU collector's last report has the count of what found no room, and no later one could carry
 * that. It is small, and goes without the process's news, so it needs less than a frame. */
static size_t room_needed(const struct pump *pump)
{
    if (!pump->gpu || pump->gpu->kind.len > 0 || !gpu_is_ending())
        return MAX_FRAME_SIZE;
    return BATCH_MAX_PACKED_SIZE + profd__gpu__get_packed_size(pump->gpu) + FIELDS_OF_THE_PUMP;
}

bool pump_run(struct pump *pump)
{
    if (pump_is_mute(pump))
        return false;
    obey_daemon(pump);
    STORE_RELAXED(pump->reader.header->alive_time, monotonic_now());
    bool has_more = false;
    if (!pump_is_recording(pump))
        note_flushed(pump);
    else if (queue_free_size() >= room_needed(pump))
        has_more = drain(pump);
    link_send(&pump->link);
    answer_flush(pump);
    return has_more;
}

void pump_say_goodbye(struct pump *pump)
{
    Profd__Goodbye goodbye = PROFD__GOODBYE__INIT;
    goodbye.time = (uint64_t)monotonic_now();
    uint64_t note = LOAD_RELAXED(pump->reader.header->exit_note);
    Profd__Number status = PROFD__NUMBER__INIT;
    status.value = (int64_t)(note & EXIT_STATUS_MASK);
    goodbye.exit_status = note & EXIT_NOTED ? &status : NULL;
    Profd__ToDaemon message = PROFD__TO_DAEMON__INIT;
    message.message_case = PROFD__TO_DAEMON__MESSAGE_GOODBYE;
    message.goodbye = &goodbye;
    link_post(&pump->link, &message);
    link_send(&pump->link);
    link_close(&pump->link);
    pump->next_connect = INT64_MAX;
}
