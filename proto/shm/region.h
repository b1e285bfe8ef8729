/*
 * The memory that an instrumented process shares with the daemon: one sparse memfd.
 *
 *   0                     struct region_header
 *   REGION_NAMES_OFFSET   struct name_entry, end to end, never changed once written
 *   REGION_QUEUE_OFFSET   frames of unacknowledged batches, in a circle of `queue_size` bytes
 *   after the queue       struct slot, one every `slot_size` bytes, each ending in its ring
 *
 * Invariants, which hold wherever the process dies:
 *
 * - A ring has one writer, the slot's thread, and one reader. A record never wraps: RECORD_WRAP
 *   sends the reader back to the start. Head equal to tail means empty.
 * - A ring keeps RING_RESERVE words free for ends, so a span whose begin is there can always end.
 * - The reader's state exists twice, in the header and in each slot. It changes the spare copies,
 *   queues the batch, and then stores `published`, which makes all three current at once. So each
 *   event is in a ring or in the queue, never in both or neither.
 * - A slot outlives its thread. The next thread carries on in the same ring.
 *
 * A daemon reads the regions of libraries older than itself, so this layout is part of the
 * protocol: change it only with a new REGION_VERSION. The header may grow at its end, where an
 * older library leaves zeros.
 */
#pragma once

#include "proto/shm/ticks.h"
#include "proto/wire/wire_limits.h"

#include <stdalign.h>

#define REGION_MAGIC 0x6e69677264666f72U
#define REGION_VERSION 1
#define REGION_NAMES_OFFSET (64 * KIB)
#define REGION_NAMES_SIZE (32 * MIB)
#define REGION_QUEUE_OFFSET (REGION_NAMES_OFFSET + REGION_NAMES_SIZE)
#define REGION_ALIGNMENT (64 * KIB) /* the largest page size in common use */
#define REGION_MIN_QUEUE_SIZE (8 * MIB)
#define REGION_MAX_QUEUE_SIZE (1024 * MIB)
#define REGION_MIN_SLOT_SIZE (512 * KIB)
#define REGION_MAX_SLOT_SIZE (256 * MIB)

enum {
    REGION_MAX_SLOTS = 4096,
    RING_RESERVE = MAX_SPAN_DEPTH + 64,
    COUNTED_LOSS_REASONS = 16, /* indexed by LossReason, with room for more */
};

/* ---- Names ---- */

/* A handle is its entry's offset in units of NAME_ALIGNMENT. These two have no entry. */
enum {
    NAME_UNNAMED = 0,
    NAME_OVERFLOW = 1,
    NAME_ALIGNMENT = 8,
    NAME_SIZE_MASK = (1 << 20) - 1,
    NAME_HANDLE_MASK = (1 << 22) - 1,
};

/* On a stack, this bit makes the rest an offset into the text beside that stack. */
#define NAME_IS_TEXT 0x80000000U

struct name_entry {
    uint64_t size : 20;
    uint64_t category : 22; /* the handle of the category's own entry; 0 in that entry */
    uint64_t next : 22;     /* the process's hash chain */
    char text[];
};

/* Keeps the one-off names of open spans, which no ring holds for long. */
enum {
    STACK_TEXT_WORDS = 4096,
    STACK_TEXT_MAX_SIZE = 1024,
};

/* Each entry is a word with two 32-bit sizes, then the category and the name. */
struct stack_text {
    uint64_t words[STACK_TEXT_WORDS];
};

/* ---- Records ---- */

/* The first so many kinds of point have record numbers of their own. */
#define NUMBERED_POINTS 12

/* A record starts with a stamp: the low bits of the tick count, above the kind. Released programs
 * and libraries write these numbers, so a new one goes last. */
enum record_kind {
    /* The stamp alone. */
    RECORD_WRAP = 1,
    RECORD_END,
    RECORD_CANCEL_ARGS, /* the event that the arguments before it waited for was dropped */
    /* The stamp and a name. */
    RECORD_BEGIN,
    /* A struct record: `first`, `second` and, in quotes, the texts. */
    RECORD_THREAD_END, /* given name, -, "name" */
    RECORD_BEGIN_TEXT, /* NAME_IS_TEXT, -, "category", "name" */
    RECORD_LATE_BEGIN, /* name, -; with NAME_IS_TEXT, "category", "name" */
    /* The stamps of these four hold no ticks. */
    RECORD_EARLY_BEGIN, /* like RECORD_LATE_BEGIN, for a span from before the epoch */
    RECORD_THREAD,      /* epoch, -, "struct thread_identity" */
    RECORD_ARG,         /* ArgType, value, "key", "string" */
    RECORD_NEXT_ARG,    /* the same, for the next event */
    /* Plus a PointKind below NUMBERED_POINTS: id, value, "text". point_kinds.h says what they hold.
     */
    RECORD_POINT,
    /* Of a thread without a ring, in the slot that those share: epoch, the name of its creator's
     * stack if it has just started or else one of the two below, "struct thread_identity" */
    RECORD_TRACKED_THREAD = RECORD_POINT + NUMBERED_POINTS,
    /* An argument with a short key: number_stamp, the value's bits, and the key, padded with zeros.
     */
    RECORD_NUMBER,
    /* Like RECORD_POINT, for a point of any kind, which is in `point_kind`. */
    RECORD_ANY_POINT,
    RECORD_KIND_END,
};

enum {
    NUMBER_KEY_WORDS = 3,
    NUMBER_KEY_SHIFT = 8,
};

#define TRACKED_LIVES ((uint64_t)1 << 32)
#define TRACKED_ENDS ((uint64_t)2 << 32)

enum {
    RECORD_KIND_BITS = 5,
    RECORD_KIND_MASK = (1 << RECORD_KIND_BITS) - 1,
    RECORD_WORDS = 4,
};

struct record {
    uint64_t stamp;
    uint64_t first;
    uint64_t second;
    uint32_t first_size;
    uint32_t second_size : 24;
    uint32_t point_kind : 8;
    char text[];
};

_Static_assert(RECORD_KIND_END <= RECORD_KIND_MASK + 1, "a stamp has room for the kind");

static inline unsigned record_kind_for_point(unsigned point_kind)
{
    return point_kind < NUMBERED_POINTS ? RECORD_POINT + point_kind : RECORD_ANY_POINT;
}

static inline uint64_t record_stamp(unsigned kind, uint64_t ticks)
{
    return ticks << RECORD_KIND_BITS | kind;
}

static inline uint32_t words_for(size_t bytes)
{
    return (uint32_t)((bytes + sizeof(uint64_t) - 1) / sizeof(uint64_t));
}

static inline uint64_t number_stamp(size_t key_size, bool is_double)
{
    return key_size << NUMBER_KEY_SHIFT | record_stamp(RECORD_NUMBER, is_double);
}

/* ---- Slots ---- */

struct loss_counter {
    uint64_t count;
    uint64_t reported; /* the reader's latest `count`, which tells the writer to renew `first` */
    uint64_t first_ticks;
    uint64_t last_ticks;
};

/* A `serial` of 0 marks a free slot. It is stored last and cleared first. */
struct thread_identity {
    uint64_t serial;
    int64_t start;
    uint64_t tid;
    uint64_t name[2];
    uint64_t given_name; /* a handle whose text replaces the kernel's name, or 0 */
};

/* The part of a slot that its thread works in. */
struct slot_writer {
    /* These five and `names` are struct profd_thread of profd.h. */
    uint32_t inline_limit;
    uint32_t depth;
    uint32_t head;
    uint32_t limit; /* below it, a begin or an end needs no other check */
    uint64_t *ring; /* where the process has it */
    uint32_t names[MAX_SPAN_DEPTH];

    uint32_t epoch;        /* set by the sender: counts the times that recording began; 0 if off */
    uint32_t synced_epoch; /* the epoch that the fields below belong to */
    uint32_t unannounced;  /* innermost open spans whose begins the ring does not have */
    uint32_t next_args;
    uint32_t lost_next_args;
    bool is_introduced;
    bool args_go_to_next;
    bool use_tsc;
    struct ranges *ranges; /* private to the process; NULL until the thread has one */
};

struct late_span {
    uint64_t ticks; /* 0 if it began before the epoch */
    uint64_t lost_args;
};

struct open_span {
    int64_t start;
    int64_t child_time;
    uint32_t name;
    uint32_t flags;
};

/* How far the reader is in one ring. */
struct slot_cursor {
    uint64_t sequence; /* of the batch whose publishing makes it current */
    uint32_t tail;
    uint32_t epoch; /* of the last RECORD_THREAD; records of another epoch are skipped */
    uint32_t depth;
    uint16_t showed_provisional;
    uint16_t is_live; /* `thread` was described and has not ended */
    int64_t last_time;
    struct thread_identity thread;
    uint64_t losses[COUNTED_LOSS_REASONS];
    struct open_span spans[MAX_SPAN_DEPTH];
};

struct slot {
    struct slot_writer writer;
    struct thread_identity identity;
    struct loss_counter losses[COUNTED_LOSS_REASONS];
    alignas(64) uint32_t tail; /* what the writer may overwrite ends here */
    uint32_t wants_describing;
    alignas(64) struct late_span late[MAX_SPAN_DEPTH];
    struct slot_cursor cursors[2];
    struct stack_text writer_text;
    struct stack_text reader_text;
    alignas(64) uint64_t ring[];
};

/* ---- Header ---- */

struct step_state {
    int64_t number;
    int64_t start; /* of the step, or of the gap after it */
    uint64_t is_open;
};

struct region_state {
    uint64_t queue_head;
    struct anchor origin; /* when the epoch began */
    struct anchor cut;    /* every event before it is in a published batch */
    struct step_state step;
    uint64_t losses[COUNTED_LOSS_REASONS];
};

struct region_header {
    uint64_t magic;
    uint32_t version;
    uint32_t use_tsc;
    uint64_t queue_size;
    uint64_t slot_size;
    uint32_t slot_count;
    uint32_t names_size;
    uint32_t epoch;
    uint32_t has_private_slots; /* some rings could not be put in the memfd */
    uint64_t published;         /* the last batch's sequence; its low bit picks from `states` */
    uint64_t queue_tail;        /* at or past the head, the queue is empty and starts here */
    int64_t alive_time;
    int64_t exit_time;
    struct region_state states[2];
    struct step_state latest_step; /* kept up to date even while nothing records */
    struct loss_counter losses[COUNTED_LOSS_REASONS];
    uint64_t exit_note; /* EXIT_NOTED and the status, once the process has said how it will end */
};

enum {
    EXIT_STATUS_MASK = 0xff,
    EXIT_NOTED = 0x100,
};

_Static_assert(sizeof(struct region_header) == 1008, "the layout is part of the protocol");
_Static_assert(sizeof(struct slot) == 136320, "the layout is part of the protocol");

static inline size_t region_slot_offset(const struct region_header *header, size_t index)
{
    return REGION_QUEUE_OFFSET + header->queue_size + index * header->slot_size;
}

static inline uint32_t region_ring_words(const struct region_header *header)
{
    return (uint32_t)((header->slot_size - sizeof(struct slot)) / sizeof(uint64_t));
}

static inline struct region_state *region_current_state(struct region_header *header)
{
    return &header->states[header->published & 1];
}
