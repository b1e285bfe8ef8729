/* What passes between the loop and the store thread, and the thread's own work. */
#pragma once

#include "daemon/store.h"
#include "schema/writer/ends.h"

#define COMMIT_PERIOD (250 * MILLISECOND)

struct batch_job {
    struct job job;
    struct stream *stream;
    const char *broken_rule;
    bool is_pressing; /* someone is waiting for it, or for the room that it takes */
    size_t size;
    char *body;
};

struct join_job {
    struct job job;
    struct stream *stream;
    struct session *session;
};

struct acknowledge_job {
    struct job job;
    struct stream *stream;
    uint64_t sequence;
    bool write_failed;
};

struct trigger_job {
    struct job job;
    struct trigger trigger;
};

#define STREAM_OF_END_JOB(pointer)                                                                 \
    ((struct stream *)(void *)((char *)(pointer)-offsetof(struct stream, end.job)))

struct job_queue {
    struct job *first;
    struct job **last_link;
};

/* It outlives its session while the file cannot be finished. */
struct open_session {
    struct open_session *next;
    struct session *session; /* NULL once the loop has been told that it stopped */
    struct writer *writer;
    struct hash_map streams; /* by address */
    char name[SESSION_NAME_MAX_SIZE + 1];
    int64_t size; /* -1 if its file is gone */
    int error;    /* of the last commit */
    struct failure failure;
    struct session_settings settings; /* as they were at first */
    bool must_start_afresh;
    uint64_t rewrites; /* that the log has told of */
};

struct store {
    struct daemon *daemon;
    uv_thread_t thread;
    uv_async_t wake_loop;
    struct job quit;
    size_t queued_bytes; /* these two are the loop's */
    size_t next_throttle;

    uv_mutex_t lock;
    uv_cond_t has_jobs;
    struct job_queue to_do;
    struct job_queue done;
    bool is_wanted;        /* for more than batches that can wait */
    bool is_commit_coming; /* so the thread will soon wake by itself */
    bool wants_refresh;
    struct config wanted_config;

    /* The thread changes these under the lock, and reads them without. */
    struct disk_report disk;
    struct triggered_session *triggered; /* oldest first */
    size_t triggered_count;
    size_t triggered_capacity;
    uint64_t triggers_held_back;
    uint64_t triggers_lost;

    /* The thread's own. Deadlines are on the monotonic clock. */
    struct config config;
    struct job_queue taken;
    struct open_session *sessions;
    struct hash_map streams; /* by address, those that a session has followed */
    struct stream *unacknowledged;
    size_t uncommitted_bytes;
    int64_t commit_deadline; /* 0 for none */
    int64_t last_tick;
    int64_t next_sample;
    int64_t next_scan;
    int64_t closed_bytes; /* of the folder's files that are not open sessions */
    struct reading host_reading;
    struct trigger_books triggers;
    struct end_books ends;
    struct absent_books absent;
    bool is_urgent;
    bool is_short_of_space;
    bool write_failed;
};

static inline bool store_follows(const struct open_session *open, const struct stream *stream)
{
    return hash_map_get(&open->streams, MAP_KEY((uintptr_t)stream, 0)) != NULL;
}

/* Walks a map of streams. Start `position` at 0. */
static inline struct stream *store_next_stream(const struct hash_map *streams, size_t *position)
{
    struct stream *const *stream = hash_map_next(streams, position, NULL);
    return stream ? *stream : NULL;
}

/* store.c, for the thread. */
void store_return(struct store *store, struct job *job);

/* After a batch of that size, or of 0 if it is not known. */
void store_note_cost(struct stream *stream, size_t size);

/* Does the waiting batches of streams that are not slow, and a commit if one is due. */
void store_let_others_pass(struct store *store);

/* store_sessions.c */
struct open_session *store_find(const struct store *store, const struct session *session);

/* NULL unless it is recording. */
struct open_session *store_find_recent(const struct store *store);

/* If its file was emptied or, for `recent`, found damaged. */

/* True if the session is now in an empty file. */
bool store_start_afresh_if_needed(struct store *store, struct open_session *open);

void store_forget(struct store *store, struct open_session *open);
void store_do_request(struct store *store, struct store_request *request);

/* store_streams.c */
void store_do_batch(struct store *store, struct batch_job *job);
void store_do_join(struct store *store, const struct join_job *job);
void store_do_end_stream(struct store *store, struct stream *stream);
void store_close_absent(struct store *store, struct open_session *open);

/* store_commit.c */
void store_schedule_commit(struct store *store, int64_t delay);
void store_commit(struct store *store, struct open_session *open);
int store_try_to_finish(struct store *store, struct open_session *open, struct failure *failure);
void store_commit_all(struct store *store);
void store_publish(struct store *store, struct open_session *open);

/* The time of the next thing to do but a commit, and doing what is due of those. */
int64_t store_next_duty(const struct store *store);
void store_do_duties(struct store *store);

/* After a change to the configuration or the folder. */
void store_refresh_now(struct store *store);

void store_quit(struct store *store);

/* disk.c */
void disk_scan(struct store *store);
void disk_enforce(struct store *store);

/* sampling.c */
void sampling_begin(struct store *store, struct stream *stream);
void sampling_take(struct store *store);
void sampling_collect_gpus(struct store *store);

/* absentees.c */
void absentees_load(struct store *store, struct open_session *open);
void absentees_see_join(struct store *store, struct stream *stream);
void absentees_tick(struct store *store);
int64_t absentees_next_look(const struct store *store);
void absentees_free(struct absent_books *books);

/* conduct.c */
void conduct_begin(struct store *store, struct stream *stream);
void conduct_see_batch(struct stream *stream, const Profd__Batch *batch);
bool conduct_is_meant_to_step(const struct store *store, const struct stream *stream);
bool conduct_is_worker(const struct store *store, const struct stream *stream);

/* ends.c */
void ends_add(struct store *store, const struct death *death, int pidfd, int wait_status);
void ends_see_stream(struct store *store, const struct stream *stream,
                     const struct stream_end *end);
void ends_learn(struct store *store, pid_t pid, int wait_status);
void ends_tick(struct store *store);
int64_t ends_next_look(const struct store *store);
void ends_close_all(struct store *store);

/* pace.c */
void pace_recall(struct step_history *steps, const struct recalled_step *recalled, size_t count);

/* For when `recent` was stopped or paused. A stall then counts from that time. */
void pace_skip_to(struct step_history *steps, int64_t time);
void pace_see_batch(struct store *store, struct stream *stream, const Profd__Batch *batch);
void pace_check_stream(struct store *store, struct stream *stream, bool is_on_time);
void pace_check_absentee(struct store *store, struct absentee *absentee);

/* Trouble in a step may have begun anywhere in it. */
static inline int64_t start_of_work(const struct stream *stream, int64_t time)
{
    return stream->store.steps.is_open ? stream->store.steps.start : time;
}

/* pending_triggers.c */
void pending_triggers_write(struct store *store);
void pending_triggers_read(struct store *store);

/* triggers.c */
struct trigger trigger_subject(int64_t uid, int64_t pid, const char *name, const char *job);
struct trigger trigger_subject_of(const struct stream *stream);

/* `recent`, if it follows the stream and is not paused. */
struct open_session *triggers_watching(const struct store *store, const struct stream *stream);

/* The trouble began at `since`, and showed itself at `time`. NULL if it is held back. */
struct firing *triggers_fire(struct store *store, struct trigger subject, const char *kind,
                             struct text detail, int64_t since, int64_t time);

/* One that the last daemon had not saved. */
void triggers_take_over(struct store *store, const struct trigger *trigger);
void triggers_see_death(struct store *store, const struct death *death);
void triggers_tick(struct store *store, bool is_on_time);
void triggers_hand_over_all(struct store *store);
int64_t triggers_next_due(const struct store *store);
void triggers_free(struct trigger_books *books);
