#include "client/analysis/doctor/memory/growth_source.h"

#include "client/analysis/doctor/site_words.h"
#include "client/analysis/stats/stack_owner.h"

enum {
    LEAST_SAMPLES = 2
};

/* A leak that lasts shows in its end as well, and all of a long run would be slow to read. */
#define LONGEST_RANGE HOUR

static bool is_importing(struct stack stack)
{
    static const char importer[] = "<frozen importlib";
    for (size_t index = stack.depth; index-- > 0 && !stack.frames[index].is_users;) {
        struct text file = stack.frames[index].file;
        if (memmem(file.data, file.size, importer, strlen(importer)))
            return true;
    }
    return false;
}

static void count_samples(struct doctor *doctor, int64_t process_id, struct time_range range)
{
    SQL_RUN(doctor->sql, "DELETE FROM doctor_growing_lines");
    if (range.from >= range.to)
        return;
    struct selection window =
        selection_at(doctor->selection, MAX(range.from, range.to - LONGEST_RANGE), range.to);
    CLEANUP(frame_table_free) struct frame_table frames = {0};
    CLEANUP(sample_walk_end) struct sample_walk walk;
    sample_walk_start(&walk, doctor->reader, &window, EVENT_SAMPLES, process_id);
    for (struct sample_run run; sample_walk_next(&walk, &run);) {
        if (!run.grows_memory || run.weight == 0)
            continue;
        struct stack stack = frame_table_read(&frames, doctor->reader, run.stack);
        struct stack_owner owner = stack_owner_of(stack);
        if (is_importing(stack) || owner.frame.function_id == 0)
            continue;
        SQL_RUN(doctor->sql,
                "INSERT INTO doctor_growing_lines VALUES (?, ?, ?, ?, ?)"
                " ON CONFLICT DO UPDATE SET samples = samples + excluded.samples",
                sql_text(owner.frame.function), sql_text(owner.frame.file),
                sql_int(owner.frame.line), sql_int((run.weight + run.period - 1) / run.period),
                sql_int(owner.kind >= CODE_OF_PACKAGE));
    }
}

static bool is_convincing(struct rows *source)
{
    return rows_next(source) && row_int(source, "samples") >= LEAST_SAMPLES;
}

bool growth_has_source(struct doctor *doctor, int64_t process_id, struct time_range range)
{
    count_samples(doctor, process_id, range);
    ROWS(source, doctor->sql, "SELECT * FROM doctor_growth_source");
    return is_convincing(source);
}

bool finding_name_growth_source(struct finding *finding, struct doctor *doctor, int64_t process_id,
                                struct time_range range)
{
    count_samples(doctor, process_id, range);
    ROWS(lines, doctor->sql,
         "SELECT function, file, line, samples FROM doctor_growing_lines"
         " ORDER BY samples DESC LIMIT 3");
    finding_add_list(finding, "growing_lines", lines);
    ROWS(source, doctor->sql, "SELECT * FROM doctor_growth_source");
    if (!is_convincing(source))
        return false;
    struct stack_frame frame = {.function = text_of(row_text(source, "function")),
                                .file = text_of(row_text(source, "file")),
                                .line = row_int(source, "line")};
    finding_set_frame(finding, &frame);
    finding->where.process_id = process_id;
    buffer_append_string(&finding->summary, "; the likely source is ");
    frame_describe_briefly(&finding->summary, &frame);
    return true;
}
