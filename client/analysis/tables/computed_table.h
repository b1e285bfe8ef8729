/* A table whose rows an analysis makes as they are read, for what SQL cannot do or does too slowly.
 */
#pragma once

#include "client/analysis/tables/origin.h"

enum {
    COMPUTED_MOST_COLUMNS = 24
};

/* What a query asks for. It lasts as long as the scan. */
struct computed_filter {
    struct selection selection;

    /* SQLite still checks these conditions for each row, so an analysis may ignore them. */
    int64_t process_id; /* 0 for all */
    int64_t first_step;
    int64_t last_step;
    int64_t first_ts;
    int64_t last_ts;

    uint64_t used_columns; /* a bit for each; the others may be left NULL */
};

struct computed_row {
    int64_t process_id;
    struct sql_value values[COMPUTED_MOST_COLUMNS];
};

struct computed_table {
    const char *name;
    const char *columns; /* as in CREATE TABLE; pid, process_id, host, rank and session follow */
    size_t state_size;   /* it starts zeroed */

    /* They leave failures in the reader. A row's text must last
     * until the next call. */
    void (*start)(void *state, struct reader *reader, const struct computed_filter *filter);
    bool (*next)(void *state, struct computed_row *row);
    void (*end)(void *state);
};

/* Ended by NULL. */
extern const struct computed_table *const computed_tables[];

extern const struct computed_table collectives_table;
extern const struct computed_table gpu_gaps_table;
extern const struct computed_table gpu_steps_table;
extern const struct computed_table gpu_time_table;
extern const struct computed_table process_accounts_table;
extern const struct computed_table stack_dumps_table;
extern const struct computed_table stack_samples_table;
extern const struct computed_table step_ops_table;
extern const struct computed_table step_phases_table;

/* Serves them all. */
extern const sqlite3_module computed_module;
