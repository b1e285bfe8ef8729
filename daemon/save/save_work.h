/* The part of a save that reads and writes files. It runs on one of libuv's workers. */
#pragma once

#include "common/units.h"
#include "daemon/store/trigger.h"
#include "schema/session/process_filter.h"

#define SAVE_TEMPORARY_PREFIX ".saving-"

struct save_time {
    bool is_given;
    struct typed_time time;
    int64_t shift;
};

/* What to copy. */
struct save_window {
    struct save_time from;
    struct save_time to;
    int64_t complete_until; /* 0 if the source was not flushed */
    bool is_source_behind;  /* that flush could not be written */
    bool has_steps;
    int64_t first_step;
    int64_t last_step;
    struct hash_map processes; /* empty for all */
    bool is_for_one_user;      /* who is unprivileged, and gets their own processes instead */
    uid_t user;
    bool is_for_stacks;           /* as StacksWanted says */
    struct process_filter filter; /* of that */
    struct buffer job;            /* of the filter */
};

struct save_work {
    const char *folder;
    char source[SESSION_NAME_MAX_SIZE + 1];
    char name[SESSION_NAME_MAX_SIZE + 1]; /* empty if it is to be fetched */
    struct save_window window;
    bool is_triggered;
    struct trigger trigger;
    int64_t max_size;
    bool is_cancelled; /* the loop may set it at any time */

    int result;
    struct failure failure;
    struct buffer temporary; /* its path, while that file exists */
    int file;                /* to fetch from */
    int64_t size;
    struct buffer piece;
};

void save_work_copy(struct save_work *work);

/* Reads the next piece. */
void save_work_fetch(struct save_work *work);

void save_work_clean_up(struct save_work *work);
