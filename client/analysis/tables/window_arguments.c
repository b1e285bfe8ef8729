#include "client/analysis/tables/module.h"

enum {
    HAS_FROM = 1,
    HAS_TO = 2,
};

int window_arguments_choose(sqlite3_index_info *index, int column_count)
{
    int value_count = 0;
    for (int at = 0; at < index->nConstraint; at++)
        value_count = MAX(value_count, index->aConstraintUsage[at].argvIndex);
    for (int edge = 0; edge < 2; edge++) {
        for (int at = 0; at < index->nConstraint && !(index->idxNum & 1 << edge); at++) {
            const struct sqlite3_index_constraint *condition = &index->aConstraint[at];
            if (condition->iColumn != column_count + edge ||
                condition->op != SQLITE_INDEX_CONSTRAINT_EQ)
                continue;
            /* This makes SQLite join the tables that the argument comes from first. */
            if (!condition->usable)
                return SQLITE_CONSTRAINT;
            index->aConstraintUsage[at].argvIndex = ++value_count;
            index->aConstraintUsage[at].omit = true;
            index->idxNum |= 1 << edge;
        }
    }
    return SQLITE_OK;
}

struct selection window_arguments_take(const struct selection *selection, int index_number,
                                       int *value_count, sqlite3_value **values)
{
    int64_t to =
        index_number & HAS_TO ? sqlite3_value_int64(values[--*value_count]) : selection->to;
    int64_t from =
        index_number & HAS_FROM ? sqlite3_value_int64(values[--*value_count]) : selection->from;
    return selection_at(selection, from, to);
}
