/*
 * Which of a window's spans need not be read, because `name_stats` says the same of them.
 *
 * A process's sums for a minute will do if the window holds the whole of every span that started in
 * that minute, and the histograms have them all. The other minutes are read span by span, and so
 * are open spans and the children of a span that the window cuts. An index of many sessions has
 * only one row for all of a process's minutes, so they stand or fall together.
 */
#pragma once

#include "schema/rows/span_stats.h"
#include "schema/session/plan.h"

/* The minutes whose sums will do. Start it with the first two members, and it has none. */
struct stored_sums {
    struct reader *reader;
    const struct selection *selection;
    struct minutes range;
    bool is_one_row;
    struct hash_map exceptions; /* by process and minute */
};

enum sums_column {
    SUMS_BUCKET,
    SUMS_NAME_ID,
    SUMS_PROCESS_ID,
    SUMS_COUNT,
    SUMS_TOTAL,
    SUMS_SELF,
    SUMS_MIN,
    SUMS_MAX,
    SUMS_HISTOGRAM,
};

/* The settled and the waiting sums of the minutes from `from` to `to`, both included. */
sqlite3_stmt *stored_sums_between(struct reader *reader, int64_t from, int64_t to);

/* Whether the row's histogram has all of its spans. */
bool stored_sums_have_histogram(sqlite3_stmt *row);

/* Takes the chunks that need not be read out of the window's plan of spans, unless it is so small
 * that it may as well be read. Call it under the pin under which the plan was made. */
void stored_sums_choose(struct stored_sums *sums, struct plan *plan);

/* The rows of the minutes that it may cover. */
sqlite3_stmt *stored_sums_query(const struct stored_sums *sums);

bool stored_sums_cover(const struct stored_sums *sums, int64_t process_id, int64_t ts);
