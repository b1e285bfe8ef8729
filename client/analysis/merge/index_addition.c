#include "client/analysis/merge/index_addition.h"

/* So many give a process the longest warm-up of `step_times`, even if one of them is open. */
#define STEPS_THAT_SETTLE_WARM_UP 201

struct addition addition_of(const struct gather_request *request)
{
    return (struct addition){.request = request,
                             .member = request->member,
                             .source = request->source,
                             .in = &request->source->sql,
                             .from = saturating_add(request->from, -request->member->shift),
                             .to = saturating_add(request->to, -request->member->shift)};
}

sqlite3_stmt *addition_read_rows(struct addition *addition, const char *statement)
{
    const struct gather_request *request = addition->request;
    const struct id_offsets *offsets = &addition->member->offsets;
    struct sql_value values[] = {
        sql_int(addition->member->shift),
        sql_int(offsets->process),
        sql_int(offsets->thread),
        sql_int(offsets->span),
        sql_int(addition->from),
        sql_int(addition->to),
        sql_int(request->host_id),
        sql_string(request->label),
        sql_string(request->host),
        sql_int(MAX(request->margins.first_steps, STEPS_THAT_SETTLE_WARM_UP)),
        sql_int(request->margins.steps_around),
        {0},
    };
    sqlite3_stmt *unbound = sql_bind(addition->in, statement, &values[COUNT_OF(values) - 1]);
    values[sqlite3_bind_parameter_count(unbound)] = (struct sql_value){0};
    return sql_bind(addition->in, statement, values);
}

void addition_copy_rows(struct addition *addition, const char *insert, const char *select,
                        bool has_name)
{
    SQL_ROWS rows = addition_read_rows(addition, select);
    sqlite3_stmt *statement = sql_bind(addition->out, insert, &(struct sql_value){0});
    while (statement && sql_next(addition->in, rows)) {
        sql_bind_row(addition->out, statement, rows);
        if (has_name)
            sqlite3_bind_int64(
                statement, 1,
                renumbering_get(&addition->member->names, sqlite3_column_int64(rows, 0)));
        sql_first_int(addition->out, statement, 0);
    }
}
