/* The processes and threads of a Chrome trace. Each is named when it is first used, and keeps its
 * real id unless that is taken or out of range. */
#pragma once

#include "client/profctl/export/chrome_sharing.h"
#include "client/profctl/export/output.h"
#include "schema/reader/reader.h"

struct tracks {
    struct reader *reader;
    struct buffer *json;
    bool has_events;
    struct hash_map pid_of_process;
    struct hash_map tid_of_thread;
    struct hash_map taken;
    int64_t spare_id;
    struct sharing sharing;
    int64_t labelled_thread_id;
    struct buffer label; /* that thread's tid and name, as arguments */
};

void tracks_init(struct tracks *tracks, struct reader *reader, struct buffer *json);
void tracks_free(struct tracks *tracks);

/* Starts the next element of `traceEvents`. */
static inline void tracks_separate(struct tracks *tracks)
{
    buffer_append(tracks->json, &",\n"[!tracks->has_events], 1 + (size_t)tracks->has_events);
    tracks->has_events = true;
}

/* Process 0 is for what concerns the whole session, and a negative one is the GPU of that id. */
int64_t tracks_pid(struct tracks *tracks, int64_t process_id);
int64_t tracks_tid(struct tracks *tracks, int64_t process_id, int64_t thread_id);

/* Names a track of profd's own, the `number`th of its kind, and returns its tid. */
int64_t tracks_add(struct tracks *tracks, int64_t process_id, const char *kind, size_t number);

/* Once a thread has a track: whether others are on it too. If so, the second appends the arguments
 * that tell which thread an event is of. */
bool tracks_is_shared(const struct tracks *tracks, int64_t thread_id);
void tracks_append_true_thread(struct tracks *tracks, int64_t thread_id);

/* Viewers need the slices of a thread to nest, so one that overlaps goes to a lane beside it. */
struct lane {
    char prefix[64]; /* {"ph":"X","pid":…,"tid":…, */
    size_t prefix_size;
    int64_t pid;
    int64_t tid;
    int64_t *ends;
    size_t depth;
    size_t capacity;
};

/* Either a real thread's, or with a `name` a track of profd's own, whose `thread_id` is the tid
 * that it would like, or 0. */
struct lanes {
    int64_t process_id;
    int64_t thread_id;
    const char *name;
    struct lane *items;
    size_t count;
    size_t capacity;
};

void lanes_reset(struct lanes *lanes, int64_t process_id, int64_t thread_id, const char *name);
void lanes_free(struct lanes *lanes);

/* Slices must come in order of their start. NULL if memory ran out. */
const struct lane *lanes_place(struct lanes *lanes, struct tracks *tracks, int64_t start,
                               int64_t end);
