/* The steps that lie wholly in the window: their times over the run and by rank, and the parts of
 * which they are made. A part is the outermost spans of one name, on one thread of each process.
 * Those between two steps count for the later one. */
#pragma once

#include "client/web/report/parts.h"

enum {
    MOST_COLUMNS = 400,
    MOST_RANKS = 1024,
    MOST_PARTS = 1024, /* part 0 takes what finds no room */
};

struct step {
    int64_t ts;
    int64_t dur;
    int64_t number;
    int64_t process_id;
    bool is_warmup;
    bool has_detail; /* its spans have not expired */
};

struct step_sums {
    int64_t count;
    int64_t total;
    int64_t min;
    struct step slowest;
    int64_t detailed_count; /* these three are of the steps whose spans have not expired */
    int64_t detailed_total; /* with the parts that lie between steps */
    int64_t parts[MOST_PARTS];
};

/* Steps that began one after another, on any rank. */
struct step_column {
    int64_t ts;
    int64_t end;
    int64_t first_number;
    int64_t last_number;
    int64_t warmup_count;
    int64_t steady_max;
    struct step_sums sums;
};

/* It leaves warm-up out. */
struct rank_steps {
    int64_t process_id;
    struct percentiles durations;
    struct step_sums sums;
};

struct steps {
    struct report *report;
    struct launches launches;
    struct selection selection; /* the report's, kept to the first of those */
    struct hash_map processes;
    struct step_column *columns;
    size_t column_count;
    struct rank_steps all;
    struct percentiles gaps; /* from the end of a step to the next, after warm-up */
    struct rank_steps *ranks;
    size_t rank_count;
    int64_t steady_processes;
    struct hash_map by_process;
    struct string_table part_names;
};

/* What `steps_read` notes of each process. */
struct stepping_process {
    struct rank_steps *rank; /* NULL if it found no room */
    int64_t steady_ts;       /* 0 if it has only warm-up */
    int64_t last_ts;
    int64_t last_end;
};

/* Start it with the first member. Failures are left in the reader. */
void steps_read(struct steps *steps);

void steps_write(struct steps *steps);
void steps_write_waits(const struct steps *steps, int64_t span_count);
void steps_free(struct steps *steps);
