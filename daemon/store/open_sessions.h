/* The sessions whose files the store has open: creating, changing and removing them. */
#pragma once

#include "daemon/store/neighbour_samples.h"
#include "daemon/store/tasks.h"

struct store;

/* It outlives the loop's session while the file cannot be finished. */
struct open_session {
    struct open_session *next;
    struct session_handle *session; /* NULL once the loop has been told that it stopped */
    struct writer *writer;
    struct hash_map streams; /* those that it follows, by address */
    char name[SESSION_NAME_MAX_SIZE + 1];
    int64_t size; /* -1 if its file is gone */
    int error;    /* of the last commit */
    struct failure failure;
    struct session_settings settings; /* as they were at first */
    bool must_start_afresh;
    uint64_t rewrites; /* that the log has told of */
    struct named_neighbours neighbours;
};

static inline bool store_follows(const struct open_session *open,
                                 const struct stored_stream *stream)
{
    return hash_map_get(&open->streams, MAP_KEY((uintptr_t)stream, 0)) != NULL;
}

/* The first from `open` on that is recording, and that follows the stream unless that is NULL. */
struct open_session *store_next_recording(struct open_session *open,
                                          const struct stored_stream *stream);

#define RECORDING_FOR_EACH(open, store, stream)                                                    \
    for (struct open_session * (open) = store_next_recording((store)->sessions, stream); open;     \
         (open) = store_next_recording((open)->next, stream))

struct open_session *store_find(const struct store *store, const struct session_handle *session);

/* NULL unless it is recording. */
struct open_session *store_find_recent(const struct store *store);

/* If its file was emptied or, for `recent`, found damaged. True if it is now in an empty file. */
bool store_start_afresh_if_needed(struct store *store, struct open_session *open);

void store_forget(struct store *store, struct open_session *open);
void store_do_request(struct store *store, struct store_request *request);
