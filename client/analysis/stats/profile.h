/* A window's stack samples, summed by thread, stack and state. */
#pragma once

#include "schema/session/samples.h"

struct profile_entry {
    int64_t process_id;
    int64_t thread_id;
    int64_t stack; /* for profile_stack; they count up from 0 */
    int64_t system_call_id;
    enum sample_state state;
    bool keeps_gil; /* it holds the GIL though it is not known to run, so the others cannot */
    int64_t time;
    double samples; /* a sample at the edge of the window counts in part */
};

/* Zeroed memory is empty. Entries are in order of first use. */
struct profile {
    struct profile_entry *entries;
    size_t count;
    size_t capacity;
    int64_t period;   /* the longest; 0 if there are no samples */
    bool has_summary; /* some are from the outline */
    struct string_table stacks;
    struct hash_map places;
    struct frame_table frames;
};

/* Adds those of the selection's window and processes. Failures are left in the reader. */
void profile_add(struct profile *profile, struct reader *reader, const struct selection *selection);

void profile_add_run(struct profile *profile, struct reader *reader, const struct sample_run *run);

/* Good until the next call. */
struct stack profile_stack(struct profile *profile, struct reader *reader, int64_t stack);

void profile_free(struct profile *profile);
