/* One failure takes a job down, and the errors, deaths and waits of its other processes only
 * follow. They become its evidence. */
#include "client/analysis/doctor/rule.h"
#include "client/analysis/doctor/site_words.h"

static bool is_of_failure(const struct finding *finding)
{
    return finding->fatal.process_id != 0 &&
           (strcmp(finding->kind, "error") == 0 || strcmp(finding->kind, "hang") == 0);
}

static void list_failures(struct doctor *doctor)
{
    for (size_t index = 0; index < doctor->findings->count; index++) {
        struct finding *finding = doctor->findings->items[index];
        if (is_of_failure(finding))
            SQL_RUN(doctor->sql,
                    "INSERT INTO doctor_failure_findings VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                    sql_int((int64_t)index), sql_string(finding->kind),
                    sql_int(finding->fatal.process_id), sql_int(finding->fatal.ts),
                    sql_int(finding->is_fatal), sql_int(!finding->fatal.is_effect),
                    sql_string(cause_name(finding->cause)),
                    sql_string(buffer_string(&finding->summary)));
    }
}

/* A worker that died in none of the user's code has only the line that waited for it. */
static void borrow_line(struct finding *root, const struct finding *follower)
{
    const struct where *where = &follower->where;
    if (root->where.function.size > 0 || where->function.size == 0)
        return;
    struct stack_frame frame = {buffer_text(&where->function), buffer_text(&where->file),
                                where->line};
    finding_set_frame(root, &frame);
    buffer_append_string(&root->summary, "; the loop missed it at ");
    frame_describe_briefly(&root->summary, &frame);
}

void check_aftermath(struct doctor *doctor)
{
    struct sql *sql = doctor->sql;
    struct finding **findings = doctor->findings->items;
    list_failures(doctor);
    if (!SQL_INT(sql, 0, "SELECT count(*) > 1 FROM doctor_failure_findings"))
        return;
    CACHE_VIEW(doctor, "doctor_followers");
    ROWS(followers, sql, "SELECT * FROM doctor_followers");
    while (rows_next(followers)) {
        struct finding *follower = findings[row_int(followers, "number")];
        follower->is_withdrawn = true;
        if (row_int(followers, "is_served_by_root"))
            borrow_line(findings[row_int(followers, "root")], follower);
    }
    ROWS(roots, sql, "SELECT DISTINCT root FROM doctor_followers");
    while (rows_next(roots)) {
        ROWS(list, sql,
             "SELECT kind, rank, pid, substr(summary, 1, 300) AS summary FROM doctor_all_followers"
             " WHERE root = ? ORDER BY ts LIMIT " MOST_FINDINGS,
             sql_int(row_int(roots, "root")));
        finding_add_list(findings[row_int(roots, "root")], "followers", list);
    }
}
