/* A run of spans that need nothing but a name and their own arguments: they are in the window, nest
 * on one track, and have no markers. Nearly all of most traces are, so an encoding may write them
 * in a loop of its own. */
#pragma once

#include "client/formats/export/timeline/tracks.h"

struct plain_spans {
    struct reader *reader;
    const struct event_list *list;
    const struct event *next;
    const struct event *end; /* the run may stop sooner */
    struct time_range window;
    struct slice_track slices;
};

/* Puts the next span on the track, and the caller must then write it. NULL if it is not plain. */
static inline const struct event *plain_spans_take(struct plain_spans *run)
{
    const struct event *span = run->next;
    if (span >= run->end || span->flags != 0 || span->ts < run->window.from ||
        span->ts + span->dur >= run->window.to ||
        !slice_track_take(&run->slices, span->ts, span->ts + span->dur))
        return NULL;
    return run->next++;
}
