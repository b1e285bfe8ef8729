/*
 * The window reader, which feeds every export format, the SQL tables and the statistics.
 *
 * Failures stick in `reader->sql`. After one, lookups give placeholders and scans end early, so
 * check `reader->sql.error` before trusting a result.
 */
#pragma once

#include "common/units.h"
#include "schema/codec/args_json.h"
#include "schema/codec/chunk_codec.h"
#include "schema/session/lease.h"
#include "schema/session/selection.h"
#include "schema/session/steps.h"
#include "schema/session/symbols.h"
#include "schema/sqlite/sql.h"

/* A rolling session has nothing before `outline_ts`, only an outline before `history_ts`, and is
 * thinned before `detail_ts`. A job that had to make room has later times of its own. All are 0 if
 * nothing has expired. */
struct retained {
    int64_t outline_ts;
    int64_t detail_ts;
    int64_t whole_detail_ts; /* from here on, no job's detail has expired */
    int64_t expiries;        /* it changes whenever anything does */
    int64_t history_ts;
    int64_t whole_history_ts;
    int64_t coarse_ts; /* see COARSE_STATS_BUCKET */
};

enum keeping {
    KEPT_WHOLE,
    KEPT_THINNED,
    KEPT_AS_OUTLINE,
};

struct kept_time {
    struct time_range range;
    enum keeping how;
};

struct reader {
    struct sql sql;
    struct members *members; /* NULL unless the file is an index of many sessions */
    struct lease lease;
    struct retained retained;            /* as of the last reader_pin */
    struct hash_map retained_by_process; /* likewise, by process; 0 has what was evicted */
    int64_t expired_while_read;          /* events that were planned and then gone; -1 if unknown */
    bool omits_origins; /* from its SQL tables: host, rank and session, where they are not stored */
    int64_t known_until; /* spans that are still open reach no further */
    struct chunk_codec codec;
    struct loaded_chunk **loaded;
    size_t loaded_count;
    size_t loaded_capacity;
    uint64_t use_count;
    uint64_t decode_count;
    struct hash_map names;
    struct recent_name {
        int64_t id;
        const struct name *name;
    } recent_names[512];
    size_t name_bytes;
    int64_t next_name_id; /* the one after the last that was loaded */
    struct hash_map labels;
    struct hash_map stacks;
    size_t stack_bytes;
    struct symbols symbols;
    bool has_stretches;
    struct {
        int64_t process_id;
        unsigned version; /* of the file */
        struct kept_time time;
    } last_kept;
    struct {
        struct time_range range;
        const struct hash_map *processes;
        size_t process_count;
        bool is_known; /* since the last reader_pin */
        bool is_whole;
    } last_window;
};

/* Reads through `db`, which may be NULL if the caller goes on to open `reader->sql` itself. */
void reader_init(struct reader *reader, sqlite3 *db);

/* Empties the caches. No chunk may be in use. */
void reader_shed_memory(struct reader *reader);

/* Leaves the connection open. */
void reader_release(struct reader *reader);

/* Until it is reset, all reads see the file as it is now. Keep it short: the WAL cannot shrink. */
sqlite3_stmt *reader_pin(struct reader *reader);

struct retained reader_retained_now(struct reader *reader);
void reader_note_retained(struct reader *reader);

/* Whether steps or errors of the selection may have expired since the last reader_pin. */
bool reader_has_lost_rows(struct reader *reader, const struct selection *selection);

struct session_summary {
    char name[128];
    char state[16];
    int64_t start_ts;
    int64_t first_ts; /* later than the start, once a rolling session has dropped its oldest part */
    int64_t last_ts;
};

void reader_summarise(struct reader *reader, struct session_summary *summary);

/* Between the wall clock and `ts`, which differ only if the wall clock was set. */
int64_t reader_ts_at_wall_time(struct reader *reader, int64_t wall_time);
int64_t reader_wall_time_at(struct reader *reader, int64_t ts);

int64_t reader_resolve_time(struct reader *reader, const struct session_summary *session,
                            struct typed_time time);

/* The minutes of the window whose spans are known only from `name_stats`. Empty if there are none,
 * or if the selection has a least duration. */
struct minutes {
    int64_t from;
    int64_t to;
};

/* Each process has its own; process 0 gives bounds for them all. */
struct minutes reader_outline_minutes(struct reader *reader, const struct selection *selection,
                                      int64_t process_id);

static inline bool minutes_hold(struct minutes minutes, int64_t ts)
{
    return ts >= minutes.from && ts < minutes.to;
}

/* From when the process's detail is whole. */
int64_t reader_detail_ts(const struct reader *reader, int64_t process_id);

/* From when it has its stack samples and counters, and so more than an outline. */
int64_t reader_history_ts(const struct reader *reader, int64_t process_id);

/* ---- wholeness.c ---- */

/* A file of format 1 has no such table. */
bool reader_has_stretches(struct reader *reader);

/* How that moment is kept, and some of the time around it that is kept in the same way. */
struct kept_time reader_kept_at(struct reader *reader, int64_t process_id, int64_t ts);

/* It is whole if every event that began in that time is there. */
enum keeping reader_keeping_of(struct reader *reader, int64_t process_id, int64_t from, int64_t to);

static inline bool reader_is_whole(struct reader *reader, int64_t process_id, int64_t from,
                                   int64_t to)
{
    return reader_keeping_of(reader, process_id, from, to) == KEPT_WHOLE;
}

/* If that moment is whole only for being unusual, the end of its stretch; else `ts`. */
int64_t reader_end_of_unusual(struct reader *reader, int64_t process_id, int64_t ts);

/* Whether it is whole, and may stand for the thinned time around it. */
static inline bool reader_is_typical(struct reader *reader, int64_t process_id, int64_t from,
                                     int64_t to)
{
    return reader_is_whole(reader, process_id, from, to) &&
           reader_end_of_unusual(reader, process_id, from) == from;
}

/* Whether none of the selection's processes has lost any detail in its window by age or for room.
 */
bool reader_window_is_whole(struct reader *reader, const struct selection *selection);

/* From when all of the process's spans in the window are there. */
static inline int64_t reader_spans_from(struct reader *reader, const struct selection *selection,
                                        int64_t process_id)
{
    return reader_window_is_whole(reader, selection) ? reader_history_ts(reader, process_id)
                                                     : reader_detail_ts(reader, process_id);
}

/* ---- Names and labels ---- */

struct name {
    struct text category;
    struct text text;
    struct text json; /* "cat":…,"name":… */
    bool is_expired;  /* while it was read, so its category is not known */
};

const struct name *reader_find_name(struct reader *reader, int64_t name_id);

/* Good until the next call. */
static inline const struct name *reader_name(struct reader *reader, int64_t name_id)
{
    const struct recent_name *recent =
        &reader->recent_names[(uint64_t)name_id % COUNT_OF(reader->recent_names)];
    return LIKELY(recent->id == name_id && recent->name) ? recent->name
                                                         : reader_find_name(reader, name_id);
}

enum label_kind {
    LABEL_PID,
    LABEL_TID,
    LABEL_PROCESS, /* of a thread */
};

/* An imported pid or tid may be 0, or be text and so have no number. */
#define NO_LABEL INT64_MIN

int64_t reader_label(struct reader *reader, enum label_kind kind, int64_t id);

/* These give 0 for none. */
int64_t reader_pid(struct reader *reader, int64_t process_id);
int64_t reader_tid(struct reader *reader, int64_t thread_id);

/* 0 if the session does not have that process. */
int64_t reader_process_of_thread(struct reader *reader, int64_t thread_id);

/* Adds to a map of booleans, for a selection's `processes`. */
void selection_add_process(struct reader *reader, struct hash_map *processes, int64_t process_id);

/* Whether the name is of one of the selection's categories. */
bool reader_selects_name(struct reader *reader, const struct selection *selection, int64_t name_id);

/* Whether the event passes the selection's category and least duration. */
static inline bool reader_passes_filters(struct reader *reader, const struct selection *selection,
                                         enum event_kind kind, const struct event *event)
{
    if (event->dur < selection->least_dur && kind_traits(kind)->has_length)
        return false;
    return selection->category_count == 0 || kind_traits(kind)->is_nameless ||
           reader_selects_name(reader, selection, event->name_id);
}

static inline bool reader_selects(struct reader *reader, const struct selection *selection,
                                  enum event_kind kind, const struct event *event)
{
    return overlaps_window(event->ts, event->dur, selection->from, selection->to) &&
           reader_passes_filters(reader, selection, kind, event);
}
