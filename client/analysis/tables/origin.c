#include "client/analysis/tables/origin.h"

#include "schema/session/members.h"

/* There is room for the text already, so none that was copied before moves. */
static struct sql_value copy_value(struct buffer *texts, sqlite3_stmt *row, int column)
{
    if (sqlite3_column_type(row, column) == SQLITE_NULL)
        return sql_null();
    if (!texts)
        return sql_int(sqlite3_column_int64(row, column));
    struct text text = sql_column_text(row, column);
    buffer_append(texts, text.data, text.size);
    return sql_text((struct text){texts->data + texts->size - text.size, text.size});
}

static NOINLINE void look_up(struct origin *origin, struct reader *reader, int64_t process_id)
{
    struct sql *sql = &reader->sql;
    SQL_ROWS row =
        reader->members
            ? SQL_QUERY(sql,
                        "SELECT host, session, pid, rank FROM main.processes WHERE process_id = ?",
                        sql_int(process_id))
            : SQL_QUERY(sql,
                        "SELECT coalesce(host, (SELECT value FROM main.meta WHERE key = 'host')),"
                        " value, pid, rank FROM main.meta LEFT JOIN main.processes"
                        " ON process_id = ? WHERE key = 'name'",
                        sql_int(process_id));
    origin->process_id = process_id;
    origin->id = process_is_host(process_id) ? sql_null() : sql_int(process_id);
    origin->host = origin->session = origin->pid = origin->rank = sql_null();
    buffer_clear(&origin->texts);
    origin->is_known =
        sql_next(sql, row) &&
        sql_check_memory(sql, buffer_reserve(&origin->texts, sql_column_text(row, 0).size +
                                                                 sql_column_text(row, 1).size));
    if (!origin->is_known)
        return;
    origin->host = copy_value(&origin->texts, row, 0);
    origin->session = copy_value(&origin->texts, row, 1);
    origin->pid = copy_value(NULL, row, 2);
    origin->rank = copy_value(NULL, row, 3);
}

const struct origin *origin_of(struct origin *origin, struct reader *reader, int64_t process_id)
{
    if (!origin->is_known || origin->process_id != process_id)
        look_up(origin, reader, process_id);
    return origin;
}
