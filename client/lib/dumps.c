#include "client/lib/dumps.h"

#include "client/lib/queue.h"
#include "client/lib/sampler.h"
#include "client/lib/settings.h"
#include "client/lib/shared_memory.h"
#include "client/lib/waits.h"
#include "proto/wire/native_text.h"

#include <inttypes.h>
#include <unistd.h>

/* For the dumps that nobody asked for, before compression. The second half of what has been saved
 * up is for the main thread alone, so that pools of helpers cannot use it up. */
#define BYTES_A_DAY ((int64_t)(4 * MIB))
#define MOST_SAVED_BYTES ((int64_t)MIB)

enum {
    PARCEL_CAPACITY = 16
};

static struct {
    struct waits waits;
    int64_t next_look;
    int64_t paid_until; /* the time at which the allowance is whole again */
    uint64_t join_token;
    bool has_sent; /* into the queue, from which only the next round takes it */

    uint64_t request_token;
    struct tid_list requested; /* those that are still to be dumped */
    size_t group_size;
} dumps;

static bool has_room(void)
{
    return queue_free_size() >= MAX_FRAME_SIZE;
}

static void count_loss(Profd__LossReason reason, size_t count)
{
    struct region_header *header = shared_memory.header;
    if (count > 0)
        shared_memory_count_loss(&header->losses[reason], count, ticks_read(header->use_tsc));
}

/* ---- One message ---- */

struct parcel {
    dumps_sender *send;
    struct stacks_message message;
    size_t count;
    struct buffer natives[PARCEL_CAPACITY];
    struct wait *waits[PARCEL_CAPACITY]; /* NULL for a dump that tells of none */
    size_t earlier_bytes;                /* of those that it has sent */
};

static void parcel_free(struct parcel *parcel)
{
    stacks_message_free(&parcel->message);
    for (size_t index = 0; index < COUNT_OF(parcel->natives); index++)
        buffer_free(&parcel->natives[index]);
}

/* Of all that has been put in it. */
static size_t parcel_bytes(const struct parcel *parcel)
{
    size_t bytes = parcel->count > 0 ? stacks_message_size(&parcel->message) : 0;
    for (size_t index = 0; index < parcel->count; index++)
        bytes += parcel->natives[index].size;
    return parcel->earlier_bytes + bytes;
}

static void attach_native(struct parcel *parcel, Profd__ThreadStack *stack, struct text text)
{
    struct buffer *native = &parcel->natives[parcel->count++];
    buffer_clear(native);
    buffer_append(native, text.data, text.size);
    stack->native = bytes_of_text(buffer_text(native));
}

static bool send_parcel(struct parcel *parcel)
{
    Profd__Stacks stacks = *stacks_message_finish(&parcel->message);
    stacks.time = stacks.start = (uint64_t)monotonic_now();
    stacks.period = (uint64_t)settings.sample_period;
    stacks.dumps = stacks.samples;
    stacks.n_dumps = stacks.n_samples;
    stacks.n_samples = 0;
    bool is_sent = parcel->send(&stacks);
    dumps.has_sent |= is_sent;
    return is_sent;
}

static void send_dumps(struct parcel *parcel)
{
    size_t bytes = parcel_bytes(parcel);
    if (parcel->count > 0 && send_parcel(parcel)) {
        parcel->earlier_bytes = bytes;
        for (size_t index = 0; index < parcel->count; index++) {
            if (parcel->waits[index])
                parcel->waits[index]->is_dumped = parcel->waits[index]->owes_ending = true;
        }
    } else {
        count_loss(PROFD__LOSS_REASON__MISSED_SAMPLE, parcel->count);
    }
    parcel->count = 0;
}

static Profd__ThreadStack *add_stack(struct parcel *parcel, const struct thread_dump *dump)
{
    if (parcel->count == 0 && !stacks_message_begin(&parcel->message, PARCEL_CAPACITY))
        return NULL;
    struct python_thread thread = {
        .tid = dump->tid, .frames = dump->frames, .frame_count = dump->frame_count};
    return stacks_message_add_stack(&parcel->message, sampler_lend_reader(), &thread, dump->name,
                                    dump->state.system_call);
}

static void add_dump(struct parcel *parcel, const struct thread_dump *dump)
{
    if (starts_with(dump->name, HELPER_THREAD_PREFIX))
        return;
    Profd__ThreadStack *stack = dump->is_torn ? NULL : add_stack(parcel, dump);
    if (!stack) {
        count_loss(
            dump->is_torn ? PROFD__LOSS_REASON__TORN_SAMPLE : PROFD__LOSS_REASON__MISSED_SAMPLE, 1);
        return;
    }
    stack->state = dump->state.state;
    stack->holds_gil = dump->holds_gil;
    stack->gil_holder = (uint32_t)dump->gil_holder;
    struct wait *wait =
        dump->native->size > 0 ? waits_find_unbroken(&dumps.waits, dump->tid) : NULL;
    if (wait)
        buffer_printf(dump->native, NATIVE_WAITED "%" PRIx64 "\n", monotonic_now() - wait->since);
    parcel->waits[parcel->count] = wait;
    attach_native(parcel, stack, buffer_text(dump->native));
    if (parcel->count == PARCEL_CAPACITY)
        send_dumps(parcel);
}

/* The visitor's context is a parcel. Gives the bytes that were sent. */
static size_t dump_threads(const pid_t *tids, size_t count, dump_visitor *visit, dumps_sender *send)
{
    if (count == 0)
        return 0;
    CLEANUP(parcel_free) struct parcel parcel = {send};
    CLEANUP(dumper_close) struct dumper dumper = {.python = sampler_lend_reader()};
    dumper_open(&dumper);
    if (!dumper_take(&dumper, tids, count, visit, &parcel))
        count_loss(PROFD__LOSS_REASON__MISSED_SAMPLE, count);
    send_dumps(&parcel);
    return parcel.earlier_bytes;
}

static bool send_ending(void *send, pid_t tid, const struct wait *wait)
{
    CLEANUP(parcel_free) struct parcel parcel = {*(dumps_sender **)send};
    if (!stacks_message_begin(&parcel.message, 1))
        return false;
    Profd__ThreadStack *stack = stacks_message_add(&parcel.message, tid);
    if (thread_cpu_time(tid) >= 0)
        stack->state = PROFD__THREAD_STATE__STATE_UNKNOWN;
    AUTO_BUFFER text = {0};
    buffer_printf(&text, NATIVE_LEFT "%" PRIx64 "\n", monotonic_now() - wait->last_seen);
    attach_native(&parcel, stack, buffer_text(&text));
    return stack->native.len > 0 && send_parcel(&parcel);
}

/* ---- When the daemon asks ---- */

bool dumps_are_owed(const struct link *link)
{
    return dumps.requested.count > 0 ||
           (link->dump_token != 0 && link->dump_token != dumps.request_token);
}

/* Without room, the thread goes to the end of the line. */
static void add_requested(void *parcel, const struct thread_dump *dump)
{
    struct tid_list *line = &dumps.requested;
    if (has_room())
        add_dump(parcel, dump);
    else if (!ARRAY_PUSH(line->items, line->capacity, line->count, dump->tid))
        count_loss(PROFD__LOSS_REASON__MISSED_SAMPLE, 1);
}

static void take_request(dumps_sender *send)
{
    tid_list_read(&dumps.requested, 0);
    size_t count = MIN(dumps.requested.count, MAX_SAMPLED_THREADS);
    count_loss(PROFD__LOSS_REASON__MISSED_SAMPLE, dumps.requested.count - count);
    dumps.requested.count = count;
    dumps.group_size = dumper_group_size(count);
    waits_look(&dumps.waits, true, send_ending, &send);
}

static void answer_request(const struct link *link, dumps_sender *send)
{
    if (link->dump_token != dumps.request_token)
        take_request(send);
    size_t count = MIN(dumps.requested.count, dumps.group_size);
    if (count == 0 || !has_room())
        return;
    dump_threads(dumps.requested.items, count, add_requested, send);
    dumps.requested.count -= count;
    memmove(dumps.requested.items, dumps.requested.items + count,
            dumps.requested.count * sizeof(pid_t));
}

/* ---- By itself ---- */

static int64_t time_to_earn(int64_t bytes)
{
    return bytes * (DAY / BYTES_A_DAY);
}

/* `spent` are the bytes that `paid_until` does not have yet. */
static bool can_afford(pid_t tid, size_t spent)
{
    int64_t share = tid == getpid() ? MOST_SAVED_BYTES : MOST_SAVED_BYTES / 2;
    return MAX(dumps.paid_until - monotonic_now(), 0) < time_to_earn(share - (int64_t)spent);
}

static void add_if_affordable(void *parcel, const struct thread_dump *dump)
{
    if (can_afford(dump->tid, parcel_bytes(parcel)))
        add_dump(parcel, dump);
}

static void dump_long_waits(dumps_sender *send)
{
    int64_t now = monotonic_now();
    pid_t chosen[PARCEL_CAPACITY];
    size_t count = 0;
    struct python_snapshot python = {0};
    bool has_read = false;
    /* The list has the main thread first. */
    const struct tid_list *threads = &dumps.waits.threads;
    for (size_t index = 0; index < threads->count && count < COUNT_OF(chosen); index++) {
        pid_t tid = threads->items[index];
        struct wait *wait = hash_map_get(&dumps.waits.by_tid, MAP_KEY(tid, 0));
        if (!wait || !wait_is_long(wait) || !can_afford(tid, 0))
            continue;
        struct python_reader *reader = sampler_lend_reader();
        if (!has_read && (!reader || python_reader_read(reader, &python) < 0))
            python = (struct python_snapshot){0};
        has_read = true;
        if (waits_deserves_dump(&dumps.waits, tid, wait, &python))
            chosen[count++] = tid;
    }
    int64_t bytes = (int64_t)dump_threads(chosen, count, add_if_affordable, send);
    dumps.paid_until = MAX(dumps.paid_until, now) + time_to_earn(bytes);
}

bool dumps_run(const struct link *link, bool is_recording, dumps_sender *send)
{
    bool is_wanted =
        is_recording && settings.sample_period > 0 && link->version >= PROTOCOL_VERSION_WITH_STACKS;
    bool was_owed = dumps_are_owed(link);
    dumps.has_sent = false;
    if (is_wanted && was_owed)
        answer_request(link, send);
    dumps.request_token = link->dump_token;
    if (!is_wanted) {
        dumps.requested.count = 0;
        waits_free(&dumps.waits);
    }
    if (link->join_token != dumps.join_token)
        waits_start_over(&dumps.waits);
    dumps.join_token = link->join_token;
    if (is_wanted && monotonic_now() >= dumps.next_look) {
        dumps.next_look = monotonic_now() + LOOK_PERIOD;
        waits_look(&dumps.waits, false, send_ending, &send);
        if (has_room())
            dump_long_waits(send);
    }
    /* Room comes with an acknowledgement, which wakes the sender. */
    return (was_owed && has_room()) || dumps.has_sent;
}

void dumps_drop(void)
{
    waits_free(&dumps.waits);
    free(dumps.requested.items);
    memset(&dumps, 0, sizeof dumps);
}
