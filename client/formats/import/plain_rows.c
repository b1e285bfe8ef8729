/* Steps, and the gaps and errors of profd's own traces. */
#include "client/formats/import/state.h"

#include "common/redact.h"

static bool find_arg(const struct import_record *record, const char *key, struct trace_arg *arg)
{
    struct record_args args = record_args_of(record);
    while (record_args_next(&args, arg)) {
        if (text_equal(arg->key, text_of(key)))
            return true;
    }
    return false;
}

static struct sql_value text_arg(const struct import_record *record, const char *key,
                                 enum text_form form, struct buffer *storage)
{
    struct trace_arg arg;
    if (!find_arg(record, key, &arg) || arg.type != ARG_STRING)
        return sql_null();
    redact(storage, arg.text, form);
    return sql_text(buffer_text(storage));
}

#define ARGS_OR_NONE(parameter)                                                                    \
    "iif(json_valid(" parameter ") AND " parameter " LIKE '{%', " parameter ", '{}')"
#define ERROR_ARGS ARGS_OR_NONE("?4")

bool plain_rows_add(struct import *import, struct imported_thread *thread,
                    const struct import_record *record)
{
    int64_t ts = record->ts + import->trace.shift;
    struct sql_value process = sql_int(thread->process->id);
    struct trace_arg arg;
    AUTO_BUFFER message = {0};
    AUTO_BUFFER args = {0};
    bool is_own = record->role != ROLE_STEP;
    if (record->role == ROLE_OWN_GAP && record->kind == RECORD_OF_SPAN) {
        SQL_RUN(
            import->sql,
            "INSERT INTO losses SELECT ?, ?, NULL, nullif(?, -1), replace(name, 'missing: ', ''),"
            " NULL FROM names WHERE name_id = ?",
            sql_int(ts), sql_int(record->dur), sql_int(record->id), sql_int(record->name_id));
        return true;
    }
    if (record->role == ROLE_OWN_ERROR && record->kind == RECORD_OF_INSTANT) {
        SQL_RUN(import->sql,
                "INSERT INTO errors SELECT ?1, name, coalesce(?2, ''), NULL, NULL, ?3, " ERROR_ARGS
                ", ?5, ?6 FROM names WHERE name_id = ?7",
                sql_int(ts), text_arg(record, "message", FORM_TEXT, &message),
                sql_int_or_null(spans_innermost_id(thread, ts)),
                text_arg(record, "args", FORM_JSON, &args), process, sql_int(thread->id),
                sql_int(record->name_id));
        mark_thread_used(thread, ts, ts);
        return true;
    }
    if (record->role > ROLE_OWN_STEP || record->kind != RECORD_OF_SPAN)
        return false;
    SQL_RUN(import->sql,
            "INSERT OR IGNORE INTO steps (step, ts, dur, open, args, process_id)"
            " VALUES (?1, ?2, ?3, ?4, " ARGS_OR_NONE("?5") ", ?6)",
            sql_int(record->id), sql_int(ts), sql_int(record->dur),
            sql_int(is_own && find_arg(record, "open", &arg)),
            is_own ? text_arg(record, "args", FORM_JSON, &args) : sql_null(), process);
    mark_process_used(thread->process, ts, ts + record->dur);
    return is_own;
}
