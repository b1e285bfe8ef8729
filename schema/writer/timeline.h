/* Which times a session records: from its start to its stop, less its pauses. */
#pragma once

#include "common/procfs.h"
#include "schema/session/selection.h"
#include "schema/writer/writer.h"

/* A process hears of a new session, and starts to collect, within this. `start` waits for that. */
#define USUAL_START_DELAY (250 * MILLISECOND)

struct session_time {
    char boot_id[BOOT_ID_SIZE];
    int64_t clock_offset;
    int64_t start_ts;
    int64_t stop_ts;
    int64_t last_ts;
    int64_t plain_from;   /* no event from here on is before the start or in a pause */
    int64_t resumed_ts;   /* when it last started over from the file */
    int64_t follows_from; /* processes that join have nothing to tell of earlier times */
    int64_t wall_drift;
    struct pause {
        int64_t start;
        int64_t end;
        int64_t events;
        bool has_changed;
    } * pauses;
    size_t pause_count;
    size_t pause_capacity;
    bool is_finished;
};

void timeline_load(struct writer *writer, bool is_paused);
void timeline_store(struct writer *writer);
bool timeline_is_paused(const struct session_time *time);
int64_t timeline_next_recorded(const struct session_time *time, int64_t ts);

/* The first stretch of [from, to) that is recorded; it is empty if there is none. */
struct time_range timeline_recorded_part(const struct session_time *time, int64_t from, int64_t to);

bool timeline_keeps_slowly(struct session_time *time, int64_t ts, int64_t dur);

/* Whether any of the event is in the session and outside its pauses. If it is in a pause, the
 * pause counts it. */
static inline bool timeline_keeps(struct session_time *time, int64_t ts, int64_t dur)
{
    return LIKELY(ts >= time->plain_from && ts < time->stop_ts) ||
           timeline_keeps_slowly(time, ts, dur);
}
