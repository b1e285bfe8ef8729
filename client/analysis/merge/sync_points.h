/* A sample of the collectives or steps that one session saw. Every session draws the same ones. */
#pragma once

#include "schema/session/reader.h"

struct sighting {
    uint64_t key; /* of a group and a sequence number, or of a step's number */
    uint64_t job; /* and attempt */
    int64_t rank; /* of the first process that saw it, or NO_LABEL */
    int64_t start;
    int64_t end;
};

/* Zeroed memory is empty. */
struct sightings {
    struct sighting *items;
    size_t count;
};

/* Each replaces them with those of the reader's window, about `most` for each group at the most. */
void sightings_of_collectives(struct sightings *sightings, struct reader *reader, size_t most);
void sightings_of_steps(struct sightings *sightings, struct reader *reader, size_t most);
