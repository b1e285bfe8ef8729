/* Events of no length, and the files that handle those which answer each other. */
#pragma once

#include "proto/wire/point_kinds.h"
#include "schema/writer/batch.h"

struct point {
    int64_t ts;
    size_t order;
    int64_t thread_id;
    int64_t tid;
    int64_t span_id;
    uint64_t id;
    int64_t value;
    uint32_t name; /* the batch's */
    uint8_t kind;
    bool is_kept;      /* false in a pause or before the start */
    bool is_unordered; /* it may have overtaken what it answers */
    struct arg_chain args;
};

struct point_state {
    struct event_list events[EVENT_KIND_END];
    struct hash_map held_counters;
    struct hash_map sampled; /* the daemon's counters, and the bits of their values */
    struct recent_map flow_outs;
    struct recent_map creations; /* of threads that have not started yet */
};

void points_init(struct point_state *points);
void points_free(struct point_state *points);
size_t points_expected_bytes(unsigned kind);
void points_add_all(struct writer *writer);
void points_add_counter(struct writer *writer, const struct point *point, int64_t name_id,
                        double value);
void points_add_error(struct writer *writer, const struct point *point, const char *kind,
                      struct text message);

/* Appends to one of the process's lists; NULL if memory ran out. */
struct event *points_append(struct writer *writer, enum event_kind kind, const struct point *point);

/* ---- flows.c and births.c ---- */

void flows_init(struct point_state *points);
void flows_out(struct writer *writer, const struct point *point);
void flows_in(struct writer *writer, const struct point *point);
void births_init(struct point_state *points);
void births_note_creation(struct writer *writer, const struct point *point);
void births_add(struct writer *writer, const struct point *start);

/* ---- async.c ---- */

struct async_state {
    struct event_list open; /* an ended one stays for a while, without EVENT_OPEN */
    struct hash_map latest; /* (name, id) to the index of its latest open span */
    size_t open_count;
    bool has_changed;
};

void async_begin(struct writer *writer, const struct point *point);
void async_end(struct writer *writer, const struct point *point);
void async_reindex(struct writer *writer, struct async_state *async);
void async_store(struct writer *writer, struct process_state *process);
void async_close_all(struct writer *writer, struct process_state *process, int64_t ts);

/* ---- steps.c ---- */

struct step_progress {
    bool is_open;
    enum step_source source;
    int64_t number;
    int64_t ts; /* of the step, or of the gap after it */
};

void steps_take_begin(struct writer *writer, const struct point *point);
void steps_take_end(struct writer *writer, const struct point *point);
void steps_begin(struct writer *writer, struct process_state *process, int64_t number, int64_t ts,
                 struct text args);
void steps_end(struct writer *writer, struct process_state *process, int64_t ts, bool is_seen);
void steps_store(struct writer *writer, const struct process_state *process);
void steps_reload(struct writer *writer, struct process_state *process);
