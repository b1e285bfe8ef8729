/* Comparing two recordings. Each side is summed up rank by rank, the ranks are paired, and what
 * differs becomes rows. Running out of memory sticks in `has_failed`. */
#pragma once

#include "client/profctl/cli/table.h"
#include "client/profctl/control/view.h"
#include "common/string_table.h"

#define NO_RANK INT64_MAX

enum {
    /* Neighbouring steps are alike, so noise is judged between this many runs of them. */
    MOST_BLOCKS = 16,
    LEAST_BLOCKS = 4,
};

/* In the order in which they are shown. */
enum section {
    SECTION_STEP,
    SECTION_RANK,
    SECTION_LIBRARY,
    SECTION_VERSION,
    SECTION_DRIVER,
    SECTION_GPU,
    SECTION_THREADS,
    SECTION_ENVIRONMENT,
    SECTION_COMMAND,
    SECTION_OPERATION,
    SECTION_GPU_WORK,
    SECTION_MOVED_LIBRARY,
    SECTION_COUNT,
};

/* A mean for each step, or else a total. */
struct timing {
    double time;
    double count;
    float variance; /* of that mean */
    int key;
    float fastest; /* these three are means of blocks */
    float upper_quartile;
    float slowest;
};

/* How many blocks are no slower than the upper quartile. */
static inline int blocks_to_upper_quartile(int blocks)
{
    return blocks - blocks / 4;
}

/* Something that is true of a rank, which may have several values for one key. */
struct fact {
    int key;
    int value;
};

struct step {
    int64_t from;
    int64_t to;
    int64_t number;
    int64_t gap;    /* since its process's step before ended; `from` comes to include it */
    int64_t stride; /* from that step's number */
    int block;
    bool is_warmup;
};

/* The processes that share a rank, or that have none. */
struct rank {
    int64_t number;
    struct time_range extent; /* of its steps, or else of its processes in the window */
    int64_t *processes;
    size_t process_count;
    size_t process_capacity;
    struct step *steps; /* in order of time, and never overlapping */
    size_t step_count;
    size_t step_capacity;
    struct timing whole;    /* the step, or else the extent */
    struct timing *timings; /* in order of key */
    size_t timing_count;
    int blocks;         /* those behind `timings`; 0 if only an outline is left */
    struct fact *facts; /* in order of key and value */
    size_t fact_count;
    size_t fact_capacity;
    unsigned recorded; /* a bit for each section of which anything is known */
};

struct side {
    char letter;
    struct arguments arguments; /* borrowed, with its own steps as --steps */
    struct window_options window;
    struct view view;
    struct rank *ranks; /* in order of number */
    size_t rank_count;
    size_t rank_capacity;
    struct hash_map rank_of_process;
    size_t step_count; /* these are over all ranks */
    double step_time;
    double gap_time; /* a part of that */
    size_t warmup_count;
    size_t sampled_count;
};

struct pair {
    const struct rank *a;
    const struct rank *b;
};

struct row {
    enum section section;
    int key;
    const char *verdict;
    bool is_difference;
    double weight; /* the heaviest of a section come first */
    struct buffer ranks;
    size_t rank_count;
    bool is_of_all_ranks;
    /* Of a timing. */
    struct timing timings[2];
    double error; /* negative if it is unknown */
    /* Of a fact. */
    struct buffer values[2];
    struct buffer build_ids[2];
    struct buffer versions[2];
};

struct diff {
    struct side sides[2];
    int64_t warmup; /* negative for the default */
    bool is_by_step;
    struct string_table keys;
    struct string_table values;
    struct pair *pairs;
    size_t pair_count;
    struct row *rows;
    size_t row_count;
    size_t row_capacity;
    struct buffer notes; /* each followed by a NUL */
    bool has_failed;
};

/* What a timing or a fact is of. Its texts are good until the next key is made. */
struct key {
    enum section section;
    struct text category;
    struct text name;
};

static inline bool diff_check_memory(struct diff *diff, bool is_ok)
{
    diff->has_failed |= !is_ok;
    return is_ok;
}

/* ---- rows.c ---- */

/* Negative if memory ran out. */
int diff_key(struct diff *diff, struct key key);

/* Negative if it has not been made. */
int diff_find_key(const struct diff *diff, struct key key);

struct key diff_key_parts(const struct diff *diff, int key);

/* `ranks` are their numbers, which get sorted. The row is good until the next; NULL on failure. */
struct row *diff_add_row(struct diff *diff, int key, int64_t *ranks, size_t count);

/* Something that the reader should know of how the comparison was made. */
void diff_note(struct diff *diff, const char *format, ...) PRINTF_LIKE(2);

void diff_sort_rows(struct diff *diff);
void diff_free_rows(struct diff *diff);

/* ---- side.c; each int is an exit status ---- */

/* `wanted` is a name, a path, a folder or NULL. */
int side_open(struct diff *diff, struct side *side, const char *wanted);

/* NULL if the process is not in the window, or is filtered out. */
struct rank *side_rank_of(const struct side *side, int64_t process_id);

void side_free(struct side *side);

/* ---- The stages, in their order ---- */

int side_choose_steps(struct diff *diff, struct side *side);
void side_measure(struct diff *diff, struct side *side);
void side_find_facts(struct diff *diff, struct side *side);
void diff_pair_ranks(struct diff *diff);
void diff_compare_timings(struct diff *diff);
void diff_compare_facts(struct diff *diff);

/* `limit` is for each section. These give an exit status. */
int diff_print_for_reading(struct diff *diff, size_t limit);
int diff_print_as_data(struct diff *diff, enum table_format format, size_t limit);
