#include "client/analysis/session/session.h"

#include "schema/session/nameless_database.h"
#include "schema/session/session_file.h"

static bool summarise(struct session *session, const char *path)
{
    struct sql *sql = &session->reader.sql;
    session->path = path;
    reader_summarise(&session->reader, &session->summary);
    session->is_plain_export =
        SQL_INT(sql, 0, "PRAGMA application_id") == PLAIN_EXPORT_APPLICATION_ID;
    return !sql->error;
}

bool session_open_file(struct session *session, const char *path)
{
    reader_init(&session->reader, NULL);
    session_file_open(&session->reader.sql, path, false);
    return summarise(session, path);
}

bool session_open_descriptor(struct session *session, int file, const char *name)
{
    reader_init(&session->reader, NULL);
    nameless_database_connect(&session->reader.sql, file);
    return summarise(session, name);
}

int session_check(const struct session *session, struct notices *notices)
{
    if (!session->reader.sql.error)
        return 0;
    return FAIL_WITH_NOTICE(notices, -EIO, "cannot read %s: %s",
                            session->path ? session->path : "the sessions",
                            session->reader.sql.failure.message);
}

int session_refuse_plain_export(const struct session *session, struct notices *notices)
{
    if (!session->is_plain_export)
        return 0;
    return FAIL_WITH_NOTICE(
        notices, -ENOTSUP,
        "%s is a plain export, which only `query` and `shell` read, and "
        "without a window or filters; name the sessions that it was exported from instead",
        session->path);
}
