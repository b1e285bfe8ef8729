/* Moves a thread's ended spans from its message's usual columns into PackedSpans. */
#pragma once

#include "proto/wire/packed_spans.h"

enum {
    PACKER_BATCH_STRINGS = 1 << 16,
};

/* Scratch space. Zeroed memory is ready for use. */
struct span_packer {
    struct span_forms forms;
    size_t span_count;
    size_t entry_count; /* that stay in the usual columns, runs among them */
    size_t string_count;
    struct span_edges edges[PACKED_MOST_SPANS + 1];
    uint16_t places[PACKED_MOST_SPANS];
    struct packer_entry {
        uint16_t span; /* the first, for a run */
        uint16_t run_spans;
        uint32_t run_duration;
    } entries[PACKED_MOST_SPANS];
    uint32_t strings[PACKED_MOST_STRINGS];
    uint64_t last_integers[PACKED_MOST_STRINGS];
    uint16_t own_string_plus_one[PACKER_BATCH_STRINGS];
    uint32_t arg_order[PACKED_MOST_ARGS];
    uint32_t next_arg[PACKED_MOST_SPANS];
};

/* The most that packing takes. */
size_t span_packer_room_for(const Profd__Thread *thread);

/*
 * The thread's starts must still be absolute, and its names and strings below 65,536. Returns the
 * bytes that it has used of `room`, where `thread->packed` now is; or 0, with the thread unchanged,
 * if its spans are too few or too odd to pack.
 */
size_t span_packer_pack(struct span_packer *packer, Profd__Thread *thread, uint64_t *room);
