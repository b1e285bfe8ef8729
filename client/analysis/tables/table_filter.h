/* Pushing a query's conditions down to the chunk index. SQLite still checks every row, so a
 * filter may let through too much, but never too little. */
#pragma once

#include "client/analysis/tables/table_columns.h"

struct table_filter {
    struct plan_filter plan; /* its `from` and `to` bound `ts`, and include their ends */
    int64_t span_id;
    int64_t parent_id;
    bool is_empty;
};

/* For xBestIndex. */
int table_filter_choose(const struct event_table *table, int column_count,
                        sqlite3_index_info *index);

/* For xFilter, with what xBestIndex chose. */
struct table_filter table_filter_make(struct reader *reader, const char *choice, int value_count,
                                      sqlite3_value **values);

/* '=', '>' or '<' for an operator that bounds a column, with or without its end; else 0. */
char table_filter_letter(unsigned char operator);
