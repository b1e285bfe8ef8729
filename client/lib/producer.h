/* One round of the sender's work: connect, obey the daemon, drain the rings, send. It never
 * waits, and whichever thread holds the sender's lock may run it. */
#pragma once

#include "client/lib/description.h"
#include "client/lib/link.h"
#include "common/procfs.h"
#include "proto/shm/ring_reader.h"

struct producer {
    struct link link;
    struct ring_reader reader;
    struct buffer frame;
    Profd__Process *process;
    uint8_t stream_id[STREAM_ID_SIZE];
    bool is_forked;
    int64_t start;
    int64_t time_namespace_offset;
    uint32_t last_epoch;
    size_t reported_modules;
    char reported_name[MAX_GIVEN_NAME_SIZE + 1];
    uint64_t reported_description;
    int64_t last_served; /* by a daemon */
    int64_t next_connect;
    int64_t next_heartbeat;
    int64_t next_refresh;
    int64_t next_send;
    bool holds_events;    /* until then */
    uint64_t last_packed; /* the latest batch with packed spans */
    Profd__Gpu *gpu;      /* for the next batch that has room, after which it is NULL */

    /* Samples have a share of the queue, so that they cannot crowd events out. */
    size_t sample_bytes; /* queued after the batch below */
    uint64_t sample_mark;

    /* Someone wants everything before `flush_time` committed. */
    int64_t flush_time;
    int64_t flushed_time;
    uint64_t flushed_sequence;
    uint64_t flushed_position;
    uint64_t seen_token;
    uint64_t seen_join_token;
    bool owes_flushed;
    bool is_exiting; /* nobody waits for this flush */
};

int producer_open(struct producer *producer, bool is_forked);

/* What batches need. Without it the producer is mute: it says Hello and nothing more, and the
 * daemon reads the rings when the process ends. */
bool producer_take_memory(struct producer *producer);
void producer_drop_memory(struct producer *producer);

static inline bool producer_is_mute(const struct producer *producer)
{
    return !producer->reader.builder;
}

/* The first attempt, which comes before the first event so that even that is recorded. */
void producer_connect(struct producer *producer);

void producer_close(struct producer *producer);

/* True if there is more to do straight away. */
bool producer_run(struct producer *producer);

/* For the sender's thread: takes a sample if one is due, and queues it. */
void producer_sample(struct producer *producer);

/* No thread is left to take samples. */
void producer_end_samples(struct producer *producer);

/* Queues the message in a batch of its own. False if there is no room. */
bool producer_publish_stacks(struct producer *producer, Profd__Stacks *stacks);

/* Asks for a batch that reaches now and that the daemon commits at once. */
void producer_request_flush(struct producer *producer);

bool producer_is_recording(const struct producer *producer);

/* Its daemon went away a moment ago, and is probably being restarted. */
bool producer_expects_daemon(const struct producer *producer);

void producer_say_goodbye(struct producer *producer);
