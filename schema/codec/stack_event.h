/*
 * Stack samples and dumps as stored events.
 *
 * An event of samples is a run: a thread's equal samples in slots that follow each other. In the
 * outline it may be a summary instead: those equal samples of a minute that were in short runs.
 *
 * A stack is the event's first argument. Its text has "NAME_ID:LINE " for each frame, outermost
 * first, so a chunk holds each stack once and a session each function once. The name has the
 * function and the file. A generator's frame has "*" for the colon, as one name may be both a
 * generator's and a plain function's. A dump's second argument is what unwinding its C stack needs.
 */
#pragma once

#include "common/clock.h"
#include "schema/codec/event.h"

#define FRAME_CATEGORY "profd.frame" /* its names are "FUNCTION\nFILE" */
#define SYSTEM_CALL_CATEGORY "profd.syscall"

/* Reading a stack takes longer than this, so finer times would be noise. */
#define SAMPLE_TIME_UNIT (8 * MICROSECOND)

/* The numbers of ThreadState in profd.proto. */
enum sample_state {
    STATE_ON_CPU = 1,
    STATE_WAITING_FOR_CPU,
    STATE_BLOCKED,
    STATE_WAITING_FOR_GIL,
    STATE_UNKNOWN,
    STATE_END,
};

/* An event's flags, beside EVENT_OPEN. */
enum {
    SAMPLE_STATE_SHIFT = 1,
    SAMPLE_STATE_MASK = 7,
    SAMPLE_HOLDS_GIL = 16,
    SAMPLE_IS_SUMMARY = 32,
    DUMP_IS_LASTING = 64, /* the outline keeps it */
    SAMPLE_GROWS_MEMORY = 128,
    SAMPLE_WAITS_FOR_STORAGE = 256,
};

/* Stands for innermost frames that too few of a summary's samples had, or whose names found no
 * room. It has no name. */
enum {
    FRAMES_LEFT_OUT = 0
};

static inline enum sample_state sample_state_of(const struct event *event)
{
    int64_t state = event->flags >> SAMPLE_STATE_SHIFT & SAMPLE_STATE_MASK;
    return state >= STATE_ON_CPU && state < STATE_END ? (enum sample_state)state : STATE_UNKNOWN;
}

/* As SQL and the exports spell it. */
const char *sample_state_name(enum sample_state state);

/* The time that its samples stand for. */
static inline int64_t sample_weight(const struct event *event)
{
    return event->flags & SAMPLE_IS_SUMMARY
               ? MIN(event->sample.weight, event->dur / SAMPLE_TIME_UNIT) * SAMPLE_TIME_UNIT
               : event->dur;
}

struct stored_frame {
    int64_t name_id;
    int64_t line;
    bool is_generator;
};

/* These two give an empty text for an event that lacks the argument. */
struct text event_stack(const struct event_list *list, const struct event *event);
struct text event_native_stack(const struct event_list *list, const struct event *event);

/* The number of a native stack's line that starts with `word`, such as NATIVE_WAITED;
 * -1 if there is none. */
int64_t native_text_duration(struct text text, const char *word);

/* Give the list's last event its stack, and then any other. False if memory ran out. */
bool event_list_set_stack(struct event_list *list, struct text stack);
bool event_list_set_native_stack(struct event_list *list, struct text native);

void stack_append_frame(struct buffer *stack, struct stored_frame frame);

/* Takes the outermost frame off the text. False at its end. */
bool stack_take_frame(struct text *stack, struct stored_frame *frame);

/* Calls `visit` for each frame of each distinct stack in the list. False if memory ran out. */
bool event_list_visit_frames(const struct event_list *list,
                             void (*visit)(void *context, int64_t name_id), void *context);

/* Changes the names of all frames. False if memory ran out. */
bool event_list_rename_frames(struct event_list *list,
                              int64_t (*rename)(const void *context, int64_t name_id),
                              const void *context);

/* Splits a frame's name. */
struct text frame_function(struct text name);
struct text frame_file(struct text name);

/* Whether it is the user's own code: not Python's, an installed package's or generated. */
bool file_is_users(struct text file);
