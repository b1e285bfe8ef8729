#include "client/analysis/tables/tables.h"

#include "client/analysis/tables/computed_table.h"
#include "client/analysis/tables/module.h"
#include "client/analysis/tables/table_filter.h"
#include "schema/session/scan.h"
#include "schema/session/session_file.h"

#include <errno.h>

struct cursor {
    sqlite3_vtab_cursor base;
    struct selection selection;
    struct table_filter filter;
    struct plan plan;
    size_t next_chunk;
    struct loaded_chunk *chunk;
    const struct event *event;
    const struct event *end;
    bool takes_whole_chunk; /* from `event` to `end` */
    struct row_context row;
};

int tables_report_error(struct table *table)
{
    sqlite3_free(table->base.zErrMsg);
    table->base.zErrMsg = sqlite3_mprintf("%s", table->reader->sql.failure.message);
    table->reader->sql.error = 0;
    return SQLITE_ERROR;
}

static void check_format(struct sql *sql)
{
    int64_t version = SQL_INT(sql, 0, "SELECT user_version FROM pragma_user_version");
    if (SQL_INT(sql, 0, "SELECT application_id FROM pragma_application_id") !=
        SESSION_APPLICATION_ID)
        sql_fail(sql, -EINVAL, "the main database is not a profd session; open one first");
    else if (version > SESSION_FORMAT_VERSION)
        sql_fail(sql, -ENOTSUP,
                 "the session has format version %d, and profd " PROFD_RELEASE
                 " reads up to version %d; use a newer profd",
                 (int)version, SESSION_FORMAT_VERSION);
}

int tables_connect(const struct registration *registration, struct table model,
                   struct buffer *columns, sqlite3_vtab **result, char **message)
{
    sqlite3 *db = registration->reader->sql.db;
    CLEANUP(sql_forget_statements) struct sql check;
    sql_init(&check, db);
    check_format(&check);
    if (check.error) {
        *message = sqlite3_mprintf("%s", check.failure.message);
        return SQLITE_ERROR;
    }
    AUTO_BUFFER declaration = {0};
    buffer_printf(&declaration, "CREATE TABLE x%s, " WINDOW_COLUMNS ")", buffer_string(columns));
    int code = sqlite3_declare_vtab(db, buffer_string(&declaration));
    code = code == SQLITE_OK ? sqlite3_vtab_config(db, SQLITE_VTAB_INNOCUOUS) : code;
    struct table *table = code == SQLITE_OK ? malloc(sizeof *table) : NULL;
    if (!table)
        return code == SQLITE_OK ? SQLITE_NOMEM : code;
    *table = model;
    table->reader = registration->reader;
    table->selection = registration->selection;
    *result = &table->base;
    return SQLITE_OK;
}

static int connect_table(sqlite3 *db, void *context, int argument_count,
                         const char *const *arguments, sqlite3_vtab **result, char **message)
{
    (void)db;
    (void)argument_count;
    const struct event_table *definition = event_tables;
    while (sqlite3_stricmp(definition->name, arguments[0]) != 0)
        definition++;
    struct reader *reader = ((struct registration *)context)->reader;
    AUTO_BUFFER columns = {0};
    int count = event_table_append_columns(&columns, definition, reader->omits_origins);
    struct table model = {
        .events = definition, .cursor_size = sizeof(struct cursor), .column_count = count};
    return tables_connect(context, model, &columns, result, message);
}

/* sqlite3_close refuses to close while a statement exists, but disconnects tables first. */
int tables_disconnect(sqlite3_vtab *base)
{
    sql_forget_statements(&((struct table *)base)->reader->sql);
    free(base);
    return SQLITE_OK;
}

int tables_open(sqlite3_vtab *base, sqlite3_vtab_cursor **result)
{
    *result = calloc(1, ((struct table *)base)->cursor_size);
    return *result ? SQLITE_OK : SQLITE_NOMEM;
}

static int choose_index(sqlite3_vtab *base, sqlite3_index_info *index)
{
    const struct table *table = (struct table *)base;
    int code = table_filter_choose(table->events, table->column_count, index);
    return code == SQLITE_OK ? window_arguments_choose(index, table->column_count) : code;
}

static int close_cursor(sqlite3_vtab_cursor *base)
{
    struct cursor *cursor = (struct cursor *)base;
    loaded_chunk_release(&cursor->chunk);
    plan_free(&cursor->plan);
    row_context_free(&cursor->row);
    free(cursor);
    return SQLITE_OK;
}

static inline bool passes(const struct cursor *cursor, const struct event *event)
{
    const struct table_filter *filter = &cursor->filter;
    bool has_name = filter->plan.name_count == 0;
    for (size_t index = 0; index < filter->plan.name_count; index++)
        has_name |= event->name_id == filter->plan.name_ids[index];
    if (!has_name)
        return false;
    const struct table *table = TABLE_OF(cursor);
    return event->ts >= filter->plan.from && event->ts <= filter->plan.to &&
           (filter->parent_id == 0 || event->span_id == filter->parent_id) &&
           (!table->events->has_row || table->events->has_row(event)) &&
           reader_selects(table->reader, &cursor->selection, cursor->chunk->kind, event);
}

/* SQLite checks the query's own conditions again, so only those on a name are worth checking twice.
 */
static bool can_take_whole(const struct cursor *cursor, const struct chunk_ref *ref)
{
    const struct table *table = TABLE_OF(cursor);
    const struct selection *selection = &cursor->selection;
    return cursor->filter.plan.name_count == 0 && cursor->filter.parent_id == 0 &&
           !table->events->has_row && selection->category_count == 0 && selection->least_dur == 0 &&
           ref->first_ts >= selection->from && ref->last_ts < selection->to && ref->id > 0;
}

static void enter_next_chunk(struct cursor *cursor)
{
    const struct plan_filter *filter = &cursor->filter.plan;
    /* A narrow scan is likely to be the inner loop of a join. */
    bool is_narrow = cursor->plan.count <= 8;
    cursor->chunk =
        plan_load(TABLE_OF(cursor)->reader, &cursor->plan, cursor->next_chunk++, is_narrow);
    if (!cursor->chunk)
        return;
    cursor->takes_whole_chunk = can_take_whole(cursor, &cursor->chunk->ref);
    const struct event_list *list = &cursor->chunk->list;
    cursor->event = list->events;
    cursor->end = list->events + list->count;
    if (kind_traits(cursor->chunk->kind)->is_slice) {
        cursor->event += spans_first_from(list, filter->from);
        cursor->end = list->events + spans_first_from(list, saturating_add(filter->to, 1));
    }
}

/* Moves on to the first row that passes, from the current one. */
static int settle(struct cursor *cursor)
{
    struct table *table = TABLE_OF(cursor);
    while (!table->reader->sql.error) {
        while (cursor->chunk && cursor->event < cursor->end && !passes(cursor, cursor->event))
            cursor->event++;
        if (cursor->chunk && cursor->event < cursor->end)
            break;
        loaded_chunk_release(&cursor->chunk);
        if (cursor->next_chunk >= cursor->plan.count)
            break;
        enter_next_chunk(cursor);
    }
    return tables_outcome(table);
}

static void start_at_span(struct cursor *cursor, struct reader *reader)
{
    size_t index = 0;
    cursor->chunk = reader_load_span(reader, cursor->filter.span_id, &index);
    if (cursor->chunk && !selection_has_process(&cursor->selection, cursor->chunk->ref.process_id))
        loaded_chunk_release(&cursor->chunk);
    if (!cursor->chunk)
        return;
    cursor->event = &cursor->chunk->list.events[index];
    cursor->end = cursor->event + 1;
}

/* Children lie within their parent, on its thread. */
static bool narrow_to_parent(struct table_filter *filter, struct reader *reader)
{
    size_t index = 0;
    CLEANUP(loaded_chunk_release)
    struct loaded_chunk *chunk = reader_load_span(reader, filter->parent_id, &index);
    if (!chunk)
        return false;
    const struct event *parent = &chunk->list.events[index];
    filter->plan.from = MAX(filter->plan.from, parent->ts);
    if (!(parent->flags & EVENT_OPEN))
        filter->plan.to = MIN(filter->plan.to, parent->ts + parent->dur);
    filter->plan.thread_id = chunk->ref.thread_id;
    return true;
}

static int start_scan(sqlite3_vtab_cursor *base, int number, const char *choice, int value_count,
                      sqlite3_value **values)
{
    struct cursor *cursor = (struct cursor *)base;
    struct table *table = TABLE_OF(cursor);
    struct reader *reader = table->reader;
    loaded_chunk_release(&cursor->chunk);
    cursor->plan.count = cursor->next_chunk = 0;
    cursor->selection = window_arguments_take(table->selection, number, &value_count, values);
    cursor->filter = table_filter_make(reader, choice, value_count, values);
    cursor->takes_whole_chunk = false;
    if (cursor->filter.is_empty)
        return tables_outcome(table);
    if (cursor->filter.span_id != 0)
        start_at_span(cursor, reader);
    else if (cursor->filter.parent_id == 0 || narrow_to_parent(&cursor->filter, reader))
        plan_make(reader, &cursor->selection, table->events->kind, &cursor->filter.plan,
                  &cursor->plan);
    return settle(cursor);
}

static int next_row(sqlite3_vtab_cursor *base)
{
    struct cursor *cursor = (struct cursor *)base;
    return ++cursor->event < cursor->end && cursor->takes_whole_chunk ? SQLITE_OK : settle(cursor);
}

static int is_at_end(sqlite3_vtab_cursor *base)
{
    return ((struct cursor *)base)->chunk == NULL;
}

static int read_column(sqlite3_vtab_cursor *base, sqlite3_context *result, int column)
{
    struct cursor *cursor = (struct cursor *)base;
    struct table *table = TABLE_OF(cursor);
    if (UNLIKELY(column >= table->column_count)) {
        const struct selection *window = &cursor->selection;
        sqlite3_result_int64(result, column == table->column_count ? window->from : window->to);
        return SQLITE_OK;
    }
    table_column_result(result, table->reader, &cursor->row, &table->events->columns[column],
                        cursor->chunk, cursor->event);
    return tables_outcome(table);
}

/* SQLite tells rows apart by this when it runs the sides of an OR separately. */
static int read_rowid(sqlite3_vtab_cursor *base, sqlite3_int64 *rowid)
{
    const struct cursor *cursor = (struct cursor *)base;
    const struct loaded_chunk *chunk = cursor->chunk;
    int64_t chunk_number = chunk->ref.id > 0 ? chunk->ref.id : -chunk->ref.process_id;
    *rowid = chunk->kind == EVENT_SPAN ? cursor->event->id
                                       : (int64_t)((uint64_t)chunk_number * CHUNK_MAX_EVENTS +
                                                   (uint64_t)(cursor->event - chunk->list.events));
    return SQLITE_OK;
}

static const sqlite3_module module = {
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

static void unregister(void *context)
{
    struct registration *registration = context;
    if (--registration->module_count > 0)
        return;
    if (registration->release)
        registration->release(registration->reader);
    free(registration);
}

static int add_module(struct registration *registration, const char *name,
                      const sqlite3_module *methods)
{
    registration->module_count++;
    return sqlite3_create_module_v2(registration->reader->sql.db, name, methods, registration,
                                    unregister);
}

int tables_register(struct reader *reader, const struct selection *selection,
                    void (*release)(struct reader *reader))
{
    struct registration *registration = malloc(sizeof *registration);
    if (!registration) {
        if (release)
            release(reader);
        return SQLITE_NOMEM;
    }
    *registration = (struct registration){reader, selection, release, 1};
    /* Replaced tables are disconnected later, which must not finalize a running statement. */
    sql_forget_statements(&reader->sql);
    int code = SQLITE_OK;
    for (const struct event_table *table = event_tables; table->name && code == SQLITE_OK; table++)
        code = add_module(registration, table->name, &module);
    for (size_t index = 0; computed_tables[index] && code == SQLITE_OK; index++)
        code = add_module(registration, computed_tables[index]->name, &computed_module);
    unregister(registration);
    return code;
}
