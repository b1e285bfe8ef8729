/* Triggers: their rate limits, and their way from firing to being saved. */
#pragma once

#include "daemon/store/exits.h"

/* One that has fired within the rate limits' memory. Its time is the host's. */
struct firing {
    struct trigger trigger;
    int64_t time;
    int64_t due;  /* when it is to be saved, on the monotonic clock; 0 once it has been */
    pid_t parent; /* these three are of the process that a death names */
    int64_t death_time;
    int64_t last_error;
    bool is_pending; /* its session has not been seen yet */
};

struct triggers {
    struct firing *firings; /* oldest first */
    size_t count;
    size_t capacity;
    int64_t next_due;   /* INT64_MAX for never */
    bool has_changed;   /* in what is pending */
    uint64_t held_back; /* this and the next are relaxed atomics */
    uint64_t lost;
};

struct trigger trigger_subject(int64_t uid, int64_t pid, const char *name, const char *job);
struct trigger trigger_subject_of(const struct stream_source *source);

/* `recent`, if it follows the stream and is not paused. */
struct open_session *triggers_watching(const struct store *store,
                                       const struct stored_stream *stream);

/* The trouble began at `since`, and showed itself at `time`. NULL if it is held back. */
struct firing *triggers_fire(struct store *store, struct trigger subject, const char *kind,
                             struct text detail, int64_t since, int64_t time);

/* One that the last daemon had not saved. */
void triggers_take_over(struct store *store, const struct trigger *trigger);
void triggers_see_death(struct store *store, const struct process_exit *death);
void triggers_tick(struct store *store, bool is_on_time);
void triggers_hand_over_all(struct store *store);

void pending_triggers_write(const struct triggers *triggers, const char *folder);
void pending_triggers_read(struct store *store);
