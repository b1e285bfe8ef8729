/* One round of the sender's work: connect, obey the daemon, drain the rings, send. It never
 * waits, and whichever thread holds the sender's lock may run it. */
#pragma once

#include "client/lib/description.h"
#include "client/lib/link.h"
#include "common/procfs.h"
#include "proto/shm/ring_reader.h"

struct pump {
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
    Profd__Gpu *gpu; /* for the next batch that has room, after which it is NULL */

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

int pump_open(struct pump *pump, bool is_forked);

/* What batches need. Without it the pump is mute: it says Hello and nothing more, and the daemon
 * reads the rings when the process ends. */
bool pump_take_memory(struct pump *pump);
void pump_drop_memory(struct pump *pump);

static inline bool pump_is_mute(const struct pump *pump)
{
    return !pump->reader.builder;
}

/* The first attempt, which comes before the first event so that even that is recorded. */
void pump_connect(struct pump *pump);

void pump_close(struct pump *pump);

/* True if there is more to do straight away. */
bool pump_run(struct pump *pump);

/* Asks for a batch that reaches now and that the daemon commits at once. */
void pump_request_flush(struct pump *pump);

bool pump_is_recording(const struct pump *pump);

/* Its daemon went away a moment ago, and is probably being restarted. */
bool pump_expects_daemon(const struct pump *pump);

void pump_say_goodbye(struct pump *pump);
