/* The processes and threads of a trace. Each is named when it is first used, and keeps its
 * real id unless that is taken or out of range. */
#pragma once

#include "client/formats/export/timeline/short_threads.h"

/* A tid of 0 stands for the process itself. */
struct track {
    int32_t pid;
    int32_t tid;
};

typedef void track_namer(void *context, struct track track, struct text name);

struct tracks {
    struct reader *reader;
    track_namer *name_track;
    void *context;
    struct hash_map pid_of_process;
    struct hash_map tid_of_thread;
    struct hash_map taken;
    int64_t spare_id;
    struct short_threads short_threads;
    int64_t labelled_thread_id;
    struct thread_label {
        int64_t tid;
        struct buffer name;
    } label;
};

void tracks_init(struct tracks *tracks, struct reader *reader, track_namer *name_track,
                 void *context);
void tracks_free(struct tracks *tracks);

/* Process 0 is for what concerns the whole session, and a negative one is the GPU of that id. */
int32_t tracks_pid(struct tracks *tracks, int64_t process_id);

/* A `thread_id` of 0 gives the process's own. */
struct track tracks_find(struct tracks *tracks, int64_t process_id, int64_t thread_id);

/* Names a track of profd's own, the `number`th of its kind, and returns its tid. */
int32_t tracks_add(struct tracks *tracks, int64_t process_id, const char *kind, size_t number);

/* Once a thread has a track: a tid for its flame chart, which the caller is to give that name. */
int32_t tracks_add_chart(struct tracks *tracks, int64_t thread_id, struct buffer *name);

/* Once a thread has a track: its real tid and name if others are on it too, and else NULL. */
const struct thread_label *tracks_true_thread(struct tracks *tracks, int64_t thread_id);

static inline bool tracks_may_be_shared(const struct tracks *tracks)
{
    return tracks->short_threads.pools.count > 0;
}

enum {
    ENDS_AT_ONCE = 4
};

/* Viewers need the slices of a thread to nest, so one that overlaps goes to a track beside it. */
struct slice_track {
    struct track track;
    int64_t *ends; /* of the slices that are open, on top of ENDS_AT_ONCE that never end */
    size_t depth;
    size_t capacity;
};

/* A track and those beside it: either a real thread's, or with a `name` a track of profd's own,
 * whose `thread_id` is the tid that it would like, or 0. */
struct track_group {
    int64_t process_id;
    int64_t thread_id;
    const char *name;
    struct slice_track *items;
    size_t count;
    size_t capacity;
};

void track_group_reset(struct track_group *group, int64_t process_id, int64_t thread_id,
                       const char *name);
void track_group_free(struct track_group *group);

const struct slice_track *track_group_search(struct track_group *group, struct tracks *tracks,
                                             int64_t start, int64_t end);

/* Forgets the slices that are over by `start`, and tells whether this one nests in the rest. How
 * many are over is hard to predict, so they are counted several at once, without a branch. */
static inline bool slice_track_admits(struct slice_track *slices, int64_t start, int64_t end)
{
    size_t over = 0;
    do {
        const int64_t *top = slices->ends + slices->depth - ENDS_AT_ONCE;
        over =
            (size_t)(top[0] <= start) + (top[1] <= start) + (top[2] <= start) + (top[3] <= start);
        slices->depth -= over;
    } while (UNLIKELY(over == ENDS_AT_ONCE));
    return end <= slices->ends[slices->depth - 1];
}

/* False if the slice does not nest, or needs more memory. */
static inline bool slice_track_take(struct slice_track *slices, int64_t start, int64_t end)
{
    if (UNLIKELY(!slice_track_admits(slices, start, end) || slices->depth == slices->capacity))
        return false;
    slices->ends[slices->depth++] = end;
    return true;
}

/* Slices must come in order of their start. NULL if memory ran out. */
static inline const struct slice_track *
track_group_place(struct track_group *group, struct tracks *tracks, int64_t start, int64_t end)
{
    if (LIKELY(group->count > 0 && slice_track_take(group->items, start, end)))
        return group->items;
    return track_group_search(group, tracks, start, end);
}
