/* Functions that torch.compile compiles again and again. Warm-up counts too, as a short job has
 * them all there. */
#include "client/analysis/doctor/rule.h"
#include "client/analysis/doctor/site_words.h"

static const struct change {
    const char *name;
    const char *cause;
    const char *advice;
} changes[] = {
    {"shape", "for each new shape of a tensor",
     "pass dynamic=True to torch.compile, mark the dimension with torch._dynamo.mark_dynamic, or "
     "pad the inputs to one size"},
    {"number", "for each new value of a Python number",
     "pass that number as a tensor, or keep it out of the compiled function"},
    {"length", "for each new length of a list or dictionary",
     "keep that container's length fixed, or keep it out of the compiled function"},
    {"object", "for each new function or object that it is given",
     "make the function or module and call torch.compile once, before the loop"},
    {"new_function", "as it is made anew or its compiled code is thrown away each time",
     "make the function or module and call torch.compile once, before the loop, and do not call "
     "torch.compiler.reset in it"},
    {"", "as a value that it depends on keeps changing",
     "keep that value fixed, or out of the compiled function; TORCH_LOGS=recompiles shows every "
     "guard that fails"},
};

static const struct change *change_named(const char *name)
{
    const struct change *change = changes;
    while (change->name[0] && strcmp(change->name, name) != 0)
        change++;
    return change;
}

/* A library's function is placed at the user's line that calls it. */
static void append_function(struct buffer *text, const struct rows *row,
                            const struct stack_frame *frame)
{
    const char *compiled = row_text(row, "compiled");
    if (strcmp(compiled, row_text(row, "function")) != 0) {
        append_quoted(text, "", compiled);
        buffer_append_string(text, " under ");
    }
    frame_describe_briefly(text, frame);
}

static void add_finding(struct doctor *doctor, const struct rows *row)
{
    struct finding *finding = findings_add(doctor->findings, "recompilation");
    const struct change *change = change_named(row_text(row, "change"));
    struct stack_frame frame = {text_of(row_text(row, "function")), text_of(row_text(row, "file")),
                                row_int(row, "line")};
    int64_t first_ts = row_int(row, "first_ts");
    int64_t count = row_int(row, "recompilations");
    finding->cause = CAUSE_RECOMPILATION;
    finding->cost = row_int(row, "cost");
    finding->window = (struct time_range){first_ts, saturating_add(first_ts, 10 * SECOND)};
    finding_set_frame(finding, &frame);

    struct buffer *text = &finding->summary;
    finding_name_process(finding, doctor, row_int(row, "process_id"), row_int(row, "processes"));
    buffer_printf(text, " spent %s, %.0f%% of the time, on recompilation: torch.compile compiled ",
                  format_duration(finding->cost).text,
                  MIN(percent(finding->cost, row_int(row, "life")), 100));
    append_function(text, row, &frame);
    buffer_printf(text, " %s more %s, %s", format_count(count).text, plural(count, "time", "times"),
                  change->cause);
    /* PyTorch follows a guard with comments. */
    AUTO_BUFFER guard = {0};
    const char *reason = row_text(row, "reason");
    const char *comment = strstr(reason, " # ");
    size_t size = comment ? (size_t)(comment - reason) : strlen(reason);
    buffer_append(&guard, reason, size - (size > 0 && reason[size - 1] == ' '));
    append_quoted(text, ", with the failed guard ", buffer_string(&guard));
    if (row_int(row, "hit_limit"))
        buffer_append_string(text,
                             ", until it hit the recompile limit and left new cases uncompiled");
    buffer_append_string(&finding->advice, change->advice);
    finding_add_columns(finding, row, "function");
}

void check_recompilation(struct doctor *doctor)
{
    if (!SQL_INT(doctor->sql, 0,
                 "SELECT 1 FROM main.names WHERE name = 'compilation' AND category = 'phase'"))
        return;
    ROWS(rows, doctor->sql, "SELECT * FROM doctor_recompiling_jobs LIMIT " MOST_FINDINGS);
    while (rows_next(rows))
        add_finding(doctor, rows);
}
