/* The ends of processes that the daemon learns of late, or did not see. Times are the host's. */
#pragma once

#include "proto/wire/wire_limits.h"
#include "schema/rows/process_end.h"
#include "schema/writer/writer.h"

/* How long a process that cannot be looked for has to come back to a new daemon. */
#define UNSEEN_PATIENCE MINUTE

enum {
    RECALLED_STEPS = 33
};

struct recalled_step {
    int64_t number;
    int64_t start;
    int64_t duration;
    bool is_open;
};

/* What the file knows of a process that was connected when its last daemon ended. */
struct recalled_process {
    uint8_t stream_id[STREAM_ID_SIZE];
    int64_t pid;
    int64_t parent_pid;
    int64_t uid;
    const char *name;
    const char *job;
    int64_t rank; /* -1 for none */
    int64_t last_time;
    struct process_end end;                     /* if it has ended */
    struct recalled_step steps[RECALLED_STEPS]; /* its latest, oldest first */
    size_t step_count;
};

void writer_visit_missing(struct writer *writer,
                          void (*visit)(void *context, const struct recalled_process *process),
                          void *context);

/* For the process that last had the pid, unless the manner of its end is on record. */
void writer_note_late_end(struct writer *writer, int64_t pid, int wait_status);

/* Of the command of `profctl run`, which may be a script that was not recorded itself. */
void writer_note_command_end(struct writer *writer, int wait_status);

/* No process could connect between these times, so any may have come and gone unseen. */
void writer_note_unreachable(struct writer *writer, int64_t from, int64_t to);
