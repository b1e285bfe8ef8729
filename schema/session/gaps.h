/* What a window misses. */
#pragma once

#include "schema/rows/loss_reasons.h"
#include "schema/session/reader.h"

/* A stretch of the window from which events are, or may be, missing. */
struct gap {
    int64_t from;
    int64_t to;
    int64_t process_id; /* 0 for all */
    int64_t events;     /* -1 if unknown */
    char reason[32];
    bool
        is_pending; /* it is not in `losses`, as it may yet be filled or is of this reading alone */
    bool is_cut;    /* by the window, so that not all of its events need be from there */
    struct time_range whole; /* of one that is cut */
};

static inline bool gap_is_thinned(const struct gap *gap)
{
    return strcmp(gap->reason, loss_reasons[LOSS_THINNED].name) == 0;
}

/* In order of time. Call it under the same pin as the plans are made. */
struct gap *gaps_find(struct reader *reader, const struct selection *selection, size_t *count);

/* Once all is read: puts gaps in front for what has expired since the pin, and for the damage
 * that was passed over. */
void gaps_add_unread(struct reader *reader, const struct selection *selection, struct gap **gaps,
                     size_t *count);
