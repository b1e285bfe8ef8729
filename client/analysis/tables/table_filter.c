/* The choice is a string with two letters for each value: what it bounds, and how. */
#include "client/analysis/tables/table_filter.h"

#include "common/clock.h"

#include <strings.h>

enum {
    MAX_CONDITIONS = 16
};

struct range {
    int64_t low;
    int64_t high;
};

char table_filter_letter(unsigned char operator)
{
    switch (operator) {
    case SQLITE_INDEX_CONSTRAINT_EQ:
        return '=';
    case SQLITE_INDEX_CONSTRAINT_GT:
    case SQLITE_INDEX_CONSTRAINT_GE:
        return '>';
    case SQLITE_INDEX_CONSTRAINT_LT:
    case SQLITE_INDEX_CONSTRAINT_LE:
        return '<';
    default:
        return 0;
    }
}

/* About how much of the table the condition leaves; 0 if it cannot be used. */
static double share_left(const struct event_table *table, enum column_source source, char how)
{
    if (source == COLUMN_TS || source == COLUMN_STEP)
        return how == '=' ? 1e-3 : 0.03;
    if (source == COLUMN_LAUNCH_STEP)
        return how == '<' ? 0 : 0.5;
    if (how != '=')
        return 0;
    if (source == COLUMN_SPAN_OWN_ID)
        return 1e-7;
    if (source == COLUMN_PARENT_ID)
        return 1e-5;
    bool is_thread_of_chunk = source == COLUMN_THREAD_ID && kind_traits(table->kind)->is_by_thread;
    return source == COLUMN_NAME || source == COLUMN_PROCESS_ID || is_thread_of_chunk ? 0.3 : 0;
}

int table_filter_choose(const struct event_table *table, int column_count,
                        sqlite3_index_info *index)
{
    char choice[2 * MAX_CONDITIONS + 1] = "";
    size_t count = 0;
    double rows = 1e7;
    for (int at = 0; at < index->nConstraint && count < MAX_CONDITIONS; at++) {
        const struct sqlite3_index_constraint *condition = &index->aConstraint[at];
        char how = table_filter_letter(condition->op);
        if (!condition->usable || !how || condition->iColumn < 0 ||
            condition->iColumn >= column_count)
            continue;
        enum column_source source = table->columns[condition->iColumn].source;
        double share = share_left(table, source, how);
        if (share == 0 || strcasecmp(sqlite3_vtab_collation(index, at), "BINARY") != 0)
            continue;
        choice[2 * count] = (char)('a' + source);
        choice[2 * count + 1] = how;
        index->aConstraintUsage[at].argvIndex = (int)++count;
        rows *= share;
    }
    index->estimatedRows = (sqlite3_int64)rows + 1;
    index->estimatedCost = rows + 10;
    index->idxStr = sqlite3_mprintf("%s", choice);
    index->needToFreeIdxStr = 1;
    return index->idxStr ? SQLITE_OK : SQLITE_NOMEM;
}

/* The integers that the value could compare equal to. Text that is no number bounds nothing. */
static struct range range_of(sqlite3_value *value)
{
    if (sqlite3_value_type(value) == SQLITE_INTEGER)
        return (struct range){sqlite3_value_int64(value), sqlite3_value_int64(value)};
    if (sqlite3_value_type(value) == SQLITE_FLOAT)
        return (struct range){saturating_add(sqlite3_value_int64(value), -1),
                              saturating_add(sqlite3_value_int64(value), 1)};
    return (struct range){INT64_MIN, INT64_MAX};
}

static void narrow(struct range *range, char how, struct range bound)
{
    if (how != '<')
        range->low = MAX(range->low, bound.low);
    if (how != '>')
        range->high = MIN(range->high, bound.high);
}

static void narrow_to_id(struct table_filter *filter, int64_t *id, struct range bound)
{
    if (bound.low != bound.high)
        return;
    *id = bound.low;
    filter->is_empty |= bound.low <= 0;
}

static void narrow_to_name(struct reader *reader, struct table_filter *filter, sqlite3_value *value)
{
    if (sqlite3_value_type(value) != SQLITE_TEXT)
        return;
    const char *name = (const char *)sqlite3_value_text(value);
    SQL_ROWS rows = SQL_QUERY(&reader->sql, "SELECT name_id FROM main.names WHERE name = ?",
                              sql_text((struct text){name, (size_t)sqlite3_value_bytes(value)}));
    struct plan_filter *plan = &filter->plan;
    for (plan->name_count = 0; sql_next(&reader->sql, rows); plan->name_count++) {
        if (plan->name_count == COUNT_OF(plan->name_ids)) {
            plan->name_count = 0;
            return;
        }
        plan->name_ids[plan->name_count] = sqlite3_column_int64(rows, 0);
    }
    filter->is_empty |= plan->name_count == 0;
}

static void narrow_to_steps(struct reader *reader, struct table_filter *filter, struct range *times,
                            struct range steps)
{
    SQL_ROWS row = SQL_QUERY(
        &reader->sql, "SELECT min(ts), max(ts + dur) FROM main.steps WHERE step BETWEEN ? AND ?",
        sql_int(steps.low), sql_int(steps.high));
    if (sql_next(&reader->sql, row) && sqlite3_column_type(row, 0) != SQLITE_NULL)
        narrow(times, '=',
               (struct range){sqlite3_column_int64(row, 0), sqlite3_column_int64(row, 1)});
    else
        filter->is_empty = true;
}

/* Work runs any time after the step that launched it, and seems to run a little before at most. */
static void narrow_to_launches(struct reader *reader, struct range *times, int64_t least_step)
{
    int64_t first = SQL_INT(&reader->sql, INT64_MAX,
                            "SELECT min(ts) FROM main.steps WHERE step >= ?", sql_int(least_step));
    times->low = MAX(times->low, saturating_add(first, -SECOND));
}

struct table_filter table_filter_make(struct reader *reader, const char *choice, int value_count,
                                      sqlite3_value **values)
{
    struct table_filter filter = {0};
    struct range times = {INT64_MIN, INT64_MAX};
    struct range steps = times;
    for (size_t index = 0; index < (size_t)value_count; index++) {
        int source = choice[2 * index] - 'a';
        char how = choice[2 * index + 1];
        struct range bound = range_of(values[index]);
        filter.is_empty |= sqlite3_value_type(values[index]) == SQLITE_NULL;
        if (source == COLUMN_TS)
            narrow(&times, how, bound);
        else if (source == COLUMN_STEP)
            narrow(&steps, how, bound);
        else if (source == COLUMN_LAUNCH_STEP)
            narrow_to_launches(reader, &times, bound.low);
        else if (source == COLUMN_NAME)
            narrow_to_name(reader, &filter, values[index]);
        else if (source == COLUMN_SPAN_OWN_ID)
            narrow_to_id(&filter, &filter.span_id, bound);
        else if (source == COLUMN_PARENT_ID)
            narrow_to_id(&filter, &filter.parent_id, bound);
        else if (source == COLUMN_PROCESS_ID)
            narrow_to_id(&filter, &filter.plan.process_id, bound);
        else
            narrow_to_id(&filter, &filter.plan.thread_id, bound);
    }
    if (steps.low != INT64_MIN || steps.high != INT64_MAX)
        narrow_to_steps(reader, &filter, &times, steps);
    filter.plan.from = times.low;
    filter.plan.to = times.high;
    filter.is_empty |= times.low > times.high;
    return filter;
}
