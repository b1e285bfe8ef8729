/* A sample of the collectives or steps that one session saw. Every session draws the same ones. */
#pragma once

#include "schema/session/reader.h"

struct sync_point {
    uint64_t key; /* of a group and a sequence number, or of a step's number */
    uint64_t job; /* and attempt */
    int64_t rank; /* of the first process that saw it, or NO_LABEL */
    int64_t start;
    int64_t end;
};

/* Zeroed memory is empty. */
struct sync_points {
    struct sync_point *items;
    size_t count;
};

/* Each replaces them with those of the selection, about `most` for each group at the most. */
void sync_points_of_collectives(struct sync_points *points, struct reader *reader,
                                const struct selection *selection, size_t most);
void sync_points_of_steps(struct sync_points *points, struct reader *reader,
                          const struct selection *selection, size_t most);
