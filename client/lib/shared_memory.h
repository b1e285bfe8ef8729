/* The process's own region: creating and mapping what proto/shm/region.h lays out. */
#pragma once

#include "client/lib/isolation.h"

struct shared_memory {
    struct region_header *header; /* NULL until the first event */
    struct descriptor memfd;      /* none if the region had to be private */
    char *queue;                  /* NULL in a process without a sender */
    size_t head_size;             /* of the header and the names, as they are mapped */
    size_t file_size;
    uint32_t ring_words;
};

extern struct shared_memory shared_memory;

int shared_memory_create(size_t names_capacity);
bool shared_memory_map_queue(void);
void shared_memory_drop_queue(void);

/* NULL if memory ran out. */
struct slot *shared_memory_map_slot(size_t index);

/* Lets go of the region without writing to it: in a forked child it is still the parent's. */
void shared_memory_drop(void);

/* Counts events as lost. Safe from any thread, on a slot's counters or the header's. */
void shared_memory_count_loss(struct loss_counter *counter, uint64_t events, uint64_t first_ticks);
