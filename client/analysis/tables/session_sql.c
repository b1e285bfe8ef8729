#include "client/analysis/tables/session_sql.h"

#include "client/analysis/tables/plain_views.h"
#include "client/analysis/tables/tables.h"
#include "schema/rows/redacted_rows.h"

void session_enable_sql(struct session *session, const struct selection *selection,
                        bool is_narrowed)
{
    struct reader *reader = &session->reader;
    analysis_views_create(&reader->sql, false);
    if (session->is_plain_export)
        return;
    if (tables_register(reader, selection, NULL) != SQLITE_OK)
        sql_note_error(&reader->sql);
    plain_views_create(reader, selection, is_narrowed);
    redacted_rows_cover_tables(&reader->sql);
}
