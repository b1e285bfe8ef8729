/* Puts a trace's events in order of time, in bounded memory: what does not fit waits in a file. */
#pragma once

#include "common/buffer.h"

/* At one time, kinds come in this order, but begins and ends stay in the order of the file. */
enum record_kind {
    RECORD_OF_BEGIN,
    RECORD_OF_END,
    RECORD_OF_SPAN,
    RECORD_OF_CALL,
    RECORD_OF_WORK,
    RECORD_OF_ASYNC_BEGIN,
    RECORD_OF_ASYNC_END,
    RECORD_OF_ASYNC_SPAN,
    RECORD_OF_INSTANT,
    RECORD_OF_COUNTER,
    RECORD_OF_FLOW_START,
    RECORD_OF_FLOW_STEP,
    RECORD_OF_FLOW_END,
};

/* Its arguments follow it. */
struct import_record {
    int64_t ts;
    int64_t dur;
    uint64_t key; /* what pairs it with others; GPU work's device and stream */
    int64_t id;   /* an async span's; a correlation; a step's number; a counter's bits */
    uint32_t name_id;
    uint32_t thread;
    uint32_t size; /* with the arguments; a multiple of 8 */
    uint8_t kind;
    uint8_t role;
    uint8_t flags; /* the event's own */
    uint8_t arg_count;
};

/* Zeroed memory is empty, once `folder` is set. */
struct sorter {
    const char *folder;
    int error;
    uint64_t count;
    uint64_t bytes;

    struct buffer records;
    struct sort_entry *entries;
    size_t entry_count;
    size_t entry_capacity;
    size_t next_entry;

    int file;
    uint64_t file_size;
    struct run *runs;
    size_t run_count;
    size_t run_capacity;
    struct sort_entry *heap;
    size_t heap_count;
    bool has_given;
};

/* Room for a record of at most this size, to fill in and then add. NULL on failure. */
struct import_record *sorter_reserve(struct sorter *sorter, size_t size);
void sorter_add(struct sorter *sorter, const struct import_record *record);

/* The one that was added last, if it is still in memory. Its time must not be changed. */
struct import_record *sorter_last(struct sorter *sorter);

/* Call the first after the last add. A record lasts until the next; NULL at the end or on failure.
 */
void sorter_sort(struct sorter *sorter);
const struct import_record *sorter_next(struct sorter *sorter);

void sorter_free(struct sorter *sorter);
