/* Comparing two recordings. Each side is summed up rank by rank, the ranks are paired, and what
 * differs becomes rows. docs/diff.md has the rules. */
#pragma once

#include "client/analysis/session/window.h"
#include "common/string_table.h"
#include "schema/rows/parts.h"

/* In the order in which they are shown. */
enum diff_section {
    SECTION_STEP,
    SECTION_PART,
    SECTION_RANK,
    SECTION_LIBRARY,
    SECTION_VERSION,
    SECTION_DRIVER,
    SECTION_GPU,
    SECTION_THREADS,
    SECTION_ENVIRONMENT,
    SECTION_COMMAND,
    SECTION_FUNCTION,
    SECTION_OPERATION,
    SECTION_GPU_WORK,
    SECTION_MOVED_LIBRARY,
    SECTION_COUNT,
};

/* Each pair is of A and B. */
struct diff_row {
    enum diff_section section;
    int key;              /* stands for the next two until the comparison is complete */
    struct text category; /* of a function, its file */
    struct text name;
    const char *verdict;
    bool is_difference;
    double weight; /* the heaviest of a section come first */
    struct buffer ranks;
    size_t rank_count;
    bool is_of_all_ranks;
    /* Of a timing: means for each step, or else totals. */
    double times[2];
    double counts[2];
    double error;   /* negative if it is unknown */
    int64_t line;   /* of a function; 0 if it is unknown */
    bool is_repeat; /* a part's row has said as much */
    /* Of a part of a step's change. Its `name` and `category` are a function's, or empty. */
    enum part part;  /* PART_END for all that has no row of its own */
    size_t step_row; /* which it explains, from 1. A step's row has its own number */
    bool has_foremost_rank;
    int64_t foremost_rank; /* which changed far more than the mean */
    /* Of a fact. */
    struct buffer values[2];
    struct buffer build_ids[2];
    struct buffer versions[2];
};

/* All must outlast the diff. */
struct diff_input {
    const char *name;
    struct session *session;
    const struct selection *selection;
    const struct window *window; /* that the selection was made from */
};

struct diff_side {
    char letter;
    struct diff_input input;
    struct selection of_launch; /* takes the place of the input's, where that has several */
    struct hash_map processes;
    size_t launch_count;
    struct buffer command; /* of the launch that is compared */
    struct rank *ranks;    /* in order of number, and last the processes without one */
    size_t rank_count;
    size_t rank_capacity;
    struct hash_map rank_of_process;
    size_t numbered_ranks;
    int64_t first_rank;
    size_t step_count; /* these are of the steps that count, over all ranks */
    int64_t first_step;
    int64_t last_step;
    double step_time;
    double gap_time;     /* a part of that */
    size_t warmup_count; /* left out */
};

/* Start it zeroed, but for the first two. */
struct diff {
    int64_t warmup;    /* how many first steps to leave out; negative for those of `step_times` */
    size_t most_parts; /* of a step's change, besides the rest */
    struct diff_side sides[2];
    size_t side_count;
    bool is_by_step;
    struct rank_pair *pairs;
    size_t pair_count;
    struct diff_row *rows;
    size_t row_count;
    size_t row_capacity;
    struct notices notes; /* what the reader should know of how the comparison was made */
    struct string_table keys;
    struct string_table values;
    bool lacks_memory;
};

/* Call these two for A, and then for B. The second leaves failures in the reader, and is false if
 * `warmup` leaves no step. */
int diff_add_side(struct diff *diff, struct diff_input input, struct notices *notices);
bool diff_choose_steps(struct diff *diff);

int diff_compare(struct diff *diff, struct notices *notices);

void diff_free(struct diff *diff);
