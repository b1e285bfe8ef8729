/* A selection's stack samples, summed by the user's function. Every time is an estimate. */
#pragma once

#include "client/analysis/stats/idle_threads.h"
#include "client/analysis/stats/profile.h"
#include "client/analysis/stats/statistics.h"
#include "client/analysis/stats/time_tree.h"

/* Its texts last until the functions are freed. */
struct function_row {
    struct stack_frame frame;    /* with the line that has most of its self time */
    int64_t self;                /* with it as the owner, so in the libraries that it called too */
    int64_t total;               /* with it anywhere on the stack */
    int64_t idle;                /* as its owner on an idle thread; in no other figure */
    int64_t by_state[STATE_END]; /* the parts of `self` */
    double samples;              /* behind `self` */
    int64_t line_time;
    struct stack_frame call; /* what that line was most in; zeroed if that is no library */
    int64_t call_time;
    struct short_text system_call; /* likewise, of that call; it may be empty */
    size_t last_entry;
};

struct functions_request {
    enum figure sort;     /* by self, if only spans have that figure */
    bool is_by_innermost; /* a library's functions are owners too */
    bool wants_paths;
};

/* Zeroed memory is empty. */
struct functions {
    struct function_row *rows;
    size_t count;
    size_t capacity;
    int64_t time; /* the sum of `self`, of which a share is taken */
    int64_t idle;
    double samples;
    /* Of the samples that are not idle, from caller to callee. Each label is a key of `frames`. */
    struct time_tree paths;
    struct hash_map frames;
    struct profile profile;
};

/* It keeps to the selection's window and processes. Failures are left in the reader. */
void functions_find(struct reader *reader, const struct selection *selection,
                    struct functions_request request, struct functions *functions);

/* Sums the same samples in another way. */
void functions_sum_again(struct reader *reader, const struct selection *selection,
                         struct functions_request request, struct functions *functions);

static inline const struct stack_frame *functions_frame(const struct functions *functions,
                                                        int64_t function_id)
{
    return hash_map_get(&functions->frames, MAP_KEY(function_id, 0));
}

static inline double functions_share(const struct functions *functions, int64_t time)
{
    return (double)time / (double)MAX(functions->time, 1);
}

/* Such as "Queue.get (queue), futex". Nothing if it was in neither. */
void function_describe_call(struct buffer *text, const struct function_row *row);

/* "folder/file.py:31", short enough for a table. */
void function_describe_place(struct buffer *text, const struct stack_frame *frame);

void functions_free(struct functions *functions);
