#include "client/analysis/merge/member_copy.h"

/* So many give a process the longest warm-up of `step_times`, even if one of them is open. */
#define STEPS_THAT_SETTLE_WARM_UP 201

struct member_copy member_copy_of(struct merge *merge, size_t index, struct reader *reader)
{
    struct member *member = &merge->members.items[index];
    return (struct member_copy){.merge = merge,
                                .source = &merge->sources[index],
                                .member = member,
                                .host_id = members_host_of(&merge->members, member),
                                .reader = reader,
                                .in = &reader->sql,
                                .out = &merge->session->reader.sql,
                                .from = saturating_add(merge->index.range.from, -member->shift),
                                .to = saturating_add(merge->index.range.to, -member->shift)};
}

sqlite3_stmt *member_select(struct member_copy *copy, const char *statement)
{
    const struct margins *margins = &copy->merge->request->needs.margins;
    const struct id_offsets *offsets = &copy->member->offsets;
    struct sql_value values[] = {
        sql_int(copy->member->shift),
        sql_int(offsets->process),
        sql_int(offsets->thread),
        sql_int(offsets->span),
        sql_int(copy->from),
        sql_int(copy->to),
        sql_int(copy->host_id),
        sql_string(copy->source->label),
        sql_string(copy->source->host),
        sql_int(MAX(margins->first_steps, STEPS_THAT_SETTLE_WARM_UP)),
        sql_int(margins->steps_around),
        {0},
    };
    sqlite3_stmt *unbound = sql_bind(copy->in, statement, &values[COUNT_OF(values) - 1]);
    values[sqlite3_bind_parameter_count(unbound)] = (struct sql_value){0};
    return sql_bind(copy->in, statement, values);
}

void member_copy_rows(struct member_copy *copy, const char *insert, const char *select)
{
    SQL_ROWS rows = member_select(copy, select);
    sqlite3_stmt *statement = sql_bind(copy->out, insert, &(struct sql_value){0});
    bool has_name = starts_with(select, "SELECT name_id,");
    while (statement && sql_next(copy->in, rows)) {
        sql_bind_row(copy->out, statement, rows);
        if (has_name)
            sqlite3_bind_int64(
                statement, 1, renumbering_get(&copy->member->names, sqlite3_column_int64(rows, 0)));
        sql_first_int(copy->out, statement, 0);
    }
}
