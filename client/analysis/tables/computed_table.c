#include "client/analysis/tables/computed_table.h"

#include "client/analysis/tables/module.h"
#include "client/analysis/tables/table_filter.h"

const struct computed_table *const computed_tables[] = {
    &collectives_table,   &gpu_gaps_table,
    &gpu_steps_table,     &gpu_time_table,
    &step_ops_table,      &stack_dumps_table,
    &stack_samples_table, &process_accounts_table,
    &step_phases_table,   NULL};

#define ORIGIN_COLUMNS "pid INTEGER, process_id INTEGER, host TEXT, rank INTEGER, session TEXT"

enum {
    ORIGIN_PROCESS_ID = 1,
    ORIGIN_COLUMN_COUNT = 5,
};

struct cursor {
    sqlite3_vtab_cursor base;
    struct computed_filter filter;
    void *state;
    bool has_row;
    struct computed_row row;
    struct origin origin;
};

static void count_columns(struct table *table)
{
    for (const char *at = table->computed->columns; at; at = strchr(at + 1, ',')) {
        if (starts_with(at + strspn(at, ", "), "step "))
            table->step_column = table->column_count;
        if (starts_with(at + strspn(at, ", "), "ts "))
            table->ts_column = table->column_count;
        table->column_count++;
    }
}

static int connect_table(sqlite3 *db, void *registration, int argument_count,
                         const char *const *arguments, sqlite3_vtab **result, char **message)
{
    (void)db;
    (void)argument_count;
    const struct computed_table *const *definition = computed_tables;
    while (sqlite3_stricmp((*definition)->name, arguments[0]) != 0)
        definition++;
    AUTO_BUFFER columns = {0};
    buffer_printf(&columns, "(%s, " ORIGIN_COLUMNS, (*definition)->columns);
    struct table model = {.computed = *definition,
                          .cursor_size = sizeof(struct cursor),
                          .step_column = -1,
                          .ts_column = -1};
    count_columns(&model);
    return tables_connect(registration, model, &columns, result, message);
}

/* `p` for the process, `s` for the step and `t` for the time; 0 for any other. */
static char letter_for(const struct table *table, int column)
{
    if (column < 0)
        return 0;
    if (column == table->column_count + ORIGIN_PROCESS_ID)
        return 'p';
    if (column == table->step_column)
        return 's';
    return column == table->ts_column ? 't' : 0;
}

/* The choice has two letters for each value, what it bounds and how, and then the columns in use.
 */
static int choose_index(sqlite3_vtab *base, sqlite3_index_info *index)
{
    char choice[17] = "";
    size_t count = 0;
    index->estimatedCost = 1e9;
    for (int at = 0; at < index->nConstraint && 2 * count + 1 < sizeof choice; at++) {
        const struct sqlite3_index_constraint *condition = &index->aConstraint[at];
        char what = letter_for((struct table *)base, condition->iColumn);
        char how = table_filter_letter(condition->op);
        if (!condition->usable || !what || !how || (what == 'p' && how != '='))
            continue;
        choice[2 * count] = what;
        choice[2 * count + 1] = how;
        index->estimatedCost /= how == '=' && what != 'p' ? 1e4 : 10;
        index->aConstraintUsage[at].argvIndex = (int)++count;
    }
    index->estimatedRows = (sqlite3_int64)(index->estimatedCost / 1000) + 1;
    index->idxStr = sqlite3_mprintf("%s %llu", choice, index->colUsed);
    index->needToFreeIdxStr = 1;
    if (!index->idxStr)
        return SQLITE_NOMEM;
    return window_arguments_choose(index,
                                   ((struct table *)base)->column_count + ORIGIN_COLUMN_COUNT);
}

static void end_scan(struct cursor *cursor)
{
    if (cursor->state)
        TABLE_OF(cursor)->computed->end(cursor->state);
    free(cursor->state);
    cursor->state = NULL;
}

static int close_cursor(sqlite3_vtab_cursor *base)
{
    struct cursor *cursor = (struct cursor *)base;
    end_scan(cursor);
    buffer_free(&cursor->origin.texts);
    free(cursor);
    return SQLITE_OK;
}

static int next_row(sqlite3_vtab_cursor *base)
{
    struct cursor *cursor = (struct cursor *)base;
    struct table *table = TABLE_OF(cursor);
    cursor->has_row = table->computed->next(cursor->state, &cursor->row);
    return tables_outcome(table);
}

static void narrow(int64_t *first, int64_t *last, char how, int64_t value)
{
    if (how != '<')
        *first = MAX(*first, value);
    if (how != '>')
        *last = MIN(*last, value);
}

static int start_scan(sqlite3_vtab_cursor *base, int number, const char *choice, int value_count,
                      sqlite3_value **values)
{
    struct cursor *cursor = (struct cursor *)base;
    struct table *table = TABLE_OF(cursor);
    struct computed_filter filter = {
        .selection = window_arguments_take(table->selection, number, &value_count, values),
        .first_step = INT64_MIN,
        .last_step = INT64_MAX,
        .first_ts = INT64_MIN,
        .last_ts = INT64_MAX,
        .used_columns = strtoull(strchr(choice, ' '), NULL, 10)};
    for (int index = 0; index < value_count; index++, choice += 2) {
        if (sqlite3_value_type(values[index]) != SQLITE_INTEGER)
            continue;
        int64_t value = sqlite3_value_int64(values[index]);
        if (choice[0] == 'p')
            filter.process_id = value;
        else if (choice[0] == 's')
            narrow(&filter.first_step, &filter.last_step, choice[1], value);
        else
            narrow(&filter.first_ts, &filter.last_ts, choice[1], value);
    }
    end_scan(cursor);
    cursor->filter = filter;
    cursor->state = calloc(1, table->computed->state_size);
    if (!cursor->state)
        return SQLITE_NOMEM;
    table->computed->start(cursor->state, table->reader, &cursor->filter);
    return next_row(base);
}

static int is_at_end(sqlite3_vtab_cursor *base)
{
    return !((struct cursor *)base)->has_row;
}

static int read_column(sqlite3_vtab_cursor *base, sqlite3_context *result, int column)
{
    struct cursor *cursor = (struct cursor *)base;
    struct table *table = TABLE_OF(cursor);
    if (column < table->column_count) {
        sql_result(result, cursor->row.values[column]);
        return SQLITE_OK;
    }
    const struct origin *origin = origin_of(&cursor->origin, table->reader, cursor->row.process_id);
    const struct sql_value values[] = {origin->pid,
                                       origin->id,
                                       origin->host,
                                       origin->rank,
                                       origin->session,
                                       sql_int(cursor->filter.selection.from),
                                       sql_int(cursor->filter.selection.to)};
    sql_result(result, values[column - table->column_count]);
    return tables_outcome(table);
}

/* SQLite tells rows apart by this when it runs the sides of an OR separately. */
static int read_rowid(sqlite3_vtab_cursor *base, sqlite3_int64 *rowid)
{
    const struct cursor *cursor = (struct cursor *)base;
    uint64_t hash = (uint64_t)cursor->row.process_id;
    for (int column = 0; column < TABLE_OF(cursor)->column_count; column++) {
        const struct sql_value *value = &cursor->row.values[column];
        hash = (hash ^ hash >> 29) * 0x9e3779b97f4a7c15 + (uint64_t)value->integer +
               (value->type == SQLITE_TEXT ? text_hash(value->text) : 0);
    }
    *rowid = (int64_t)hash;
    return SQLITE_OK;
}

const sqlite3_module computed_module = {
    .xConnect = connect_table,
    .xBestIndex = choose_index,
    .xDisconnect = tables_disconnect,
    .xOpen = tables_open,
    .xClose = close_cursor,
    .xFilter = start_scan,
    .xNext = next_row,
    .xEof = is_at_end,
    .xColumn = read_column,
    .xRowid = read_rowid,
};
