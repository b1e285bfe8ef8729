/* What a process has done so far, by which its end or its silence is judged. */
#pragma once

#include "common/list.h"
#include "proto/wire/frame.h"

struct stored_stream;

/* Times are the host's, and 0 for never. */
struct process_history {
    int64_t last_span_end;
    int64_t last_progress; /* that, or when it connected */
    int64_t last_error;    /* since its latest step began */
    int64_t rank;          /* -1 for none */
    int64_t world_size;
    int64_t first_rank; /* which a worker inherits */
    bool has_made_span;
    bool has_made_step;
    bool came_as_worker;
};

/* `streams` are all of the store's. */
void history_begin(const struct list *streams, struct stored_stream *stream);
void history_see_batch(struct stored_stream *stream, const Profd__Batch *batch);
bool history_is_meant_to_step(const struct list *streams, const struct stored_stream *stream);
bool history_is_worker(const struct list *streams, const struct stored_stream *stream);
