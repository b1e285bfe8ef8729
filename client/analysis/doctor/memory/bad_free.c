/* Double and unknown frees. */
#include "client/analysis/doctor/rule.h"

#define ADVICE_FOR_DOUBLE                                                                          \
    "find which of the two frees does not own the block; a build with -fsanitize=address gives "   \
    "both stacks"
#define ADVICE_FOR_UNKNOWN                                                                         \
    "check that the block came from this pool, that the address is its start, and that its "       \
    "allocation is reported too"

static struct finding *begin_finding(struct doctor *doctor, const struct rows *row)
{
    struct finding *finding = findings_add(doctor->findings, "bad_free");
    bool is_double = strcmp(row_text(row, "kind"), "double_free") == 0;
    int64_t count = row_int(row, "count");
    finding->window = window_leading_to(row_int(row, "first_ts"));
    finding_name_process(finding, doctor, row_int(row, "process_id"), row_int(row, "processes"));
    buffer_printf(&finding->summary, " made %s%s %s free%s",
                  row_int(row, "is_partial") ? "at least " : "", format_count(count).text,
                  is_double ? "double" : "unknown", count > 1 ? "s" : "");
    buffer_append_string(&finding->advice, is_double ? ADVICE_FOR_DOUBLE : ADVICE_FOR_UNKNOWN);
    finding_add_columns(finding, row, "kind");
    return finding;
}

static size_t add_causes(struct doctor *doctor)
{
    ROWS(rows, doctor->sql, "SELECT * FROM doctor_bad_frees LIMIT " MOST_FINDINGS);
    size_t count = 0;
    for (; rows_next(rows); count++) {
        struct buffer *summary = &begin_finding(doctor, rows)->summary;
        append_quoted(summary, " in the pool ", row_text(rows, "pool"));
        buffer_printf(summary, ", %s %s",
                      row_int(rows, "count") > 1 ? "first the block" : "the block",
                      row_text(rows, "address"));
        append_quoted(summary, ", allocated in ", row_text(rows, "allocated_in"));
        append_quoted(summary, ", freed in ", row_text(rows, "first_freed_in"));
        append_quoted(summary, ", wrongly freed in ", row_text(rows, "freed_in"));
    }
    return count;
}

void check_bad_free(struct doctor *doctor)
{
    if (add_causes(doctor) > 0)
        return;
    ROWS(rows, doctor->sql, "SELECT * FROM doctor_bad_free_errors");
    while (rows_next(rows))
        append_quoted(&begin_finding(doctor, rows)->summary, ", first a ",
                      row_text(rows, "message"));
}
