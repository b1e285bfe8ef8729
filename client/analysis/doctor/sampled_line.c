#include "client/analysis/doctor/sampled_line.h"

#include "client/analysis/stats/stack_owner.h"

enum {
    /* One sample may have fallen anywhere. */
    LEAST_SAMPLES = 2
};

struct line {
    struct stack_frame frame;
    bool waits_for_others;
    int64_t time;
    int64_t usual;
    int64_t longest; /* of its runs, in the middle of which is `ts` */
    int64_t ts;
};

struct lines {
    struct reader *reader;
    struct frame_table frames;
    struct hash_map place_of_line;
    struct line *items;
    size_t count;
    size_t capacity;
    int64_t period;
};

static void lines_free(struct lines *lines)
{
    frame_table_free(&lines->frames);
    hash_map_free(&lines->place_of_line);
    free(lines->items);
}

/* NULL if the run has no frames, or memory ran out. */
static struct line *line_of(struct lines *lines, const struct sample_run *run)
{
    struct stack_owner owner =
        stack_owner_of(frame_table_read(&lines->frames, lines->reader, run->stack));
    struct stack_frame frame = owner.frame;
    if (frame.function_id == 0)
        return NULL;
    size_t *place =
        ARRAY_RESERVE(lines->items, lines->capacity, lines->count + 1)
            ? hash_map_put(&lines->place_of_line, MAP_KEY(frame.function_id, frame.line))
            : NULL;
    if (!sql_check_memory(&lines->reader->sql, place))
        return NULL;
    if (*place == 0) {
        lines->items[lines->count] = (struct line){frame, owner.waits_for_others};
        *place = ++lines->count;
    }
    return &lines->items[*place - 1];
}

static void add_run(struct line *line, const struct sample_run *run)
{
    line->time = saturating_add(line->time, run->weight);
    int64_t length = run->is_summary ? 0 : run->dur;
    if (length < line->longest)
        return;
    line->longest = length;
    line->ts = run->ts + run->dur / 2;
}

static void add_samples(struct lines *lines, const struct selection *selection,
                        const struct sampled_time *time, bool is_usual)
{
    struct time_range range = is_usual ? time->usual : time->range;
    if (range.from >= range.to)
        return;
    struct selection window = selection_at(selection, range.from, range.to);
    CLEANUP(sample_walk_end) struct sample_walk walk;
    sample_walk_start(&walk, lines->reader, &window, EVENT_SAMPLES, time->process_id);
    for (struct sample_run run; sample_walk_next(&walk, &run);) {
        bool is_wanted = run.thread_id == time->thread_id && run.weight > 0;
        struct line *line = is_wanted ? line_of(lines, &run) : NULL;
        if (!line)
            continue;
        lines->period = MAX(lines->period, run.period);
        if (is_usual)
            line->usual = saturating_add(line->usual, run.weight);
        else
            add_run(line, &run);
    }
}

static int64_t excess_of(const struct line *line)
{
    return line->time - line->usual;
}

static const struct line *heaviest_line(const struct lines *lines)
{
    const struct line *heaviest = lines->items;
    for (size_t index = 1; index < lines->count; index++) {
        if (lines->items[index].time > 0 && excess_of(&lines->items[index]) > excess_of(heaviest))
            heaviest = &lines->items[index];
    }
    return heaviest;
}

static void describe(struct finding *finding, const struct line *line)
{
    buffer_append_string(&finding->advice, "look at ");
    stack_frame_describe(&finding->advice, &line->frame);
    buffer_printf(&finding->advice, ", which has %s of the samples",
                  format_duration(line->time).text);
    if (line->usual > 0)
        buffer_printf(&finding->advice, " against a typical %s", format_duration(line->usual).text);
    finding_set_frame(finding, &line->frame);
}

/* Going by the spans of the step before `ts`: the main one if it had any, or else the one with
 * most. */
static int64_t thread_of_steps(struct sql *sql, int64_t process_id, int64_t ts)
{
    int64_t from = SQL_INT(sql, ts,
                           "SELECT ts FROM main.steps WHERE process_id = ? AND ts < ?"
                           " ORDER BY ts DESC",
                           sql_int(process_id), sql_int(ts));
    return SQL_INT(sql, 0,
                   "SELECT thread_id FROM spans(?1, ?2) WHERE process_id = ?3 AND ts >= ?1"
                   " AND ts + dur <= ?2 GROUP BY 1 ORDER BY thread_id IN"
                   " (SELECT thread_id FROM main_threads) DESC, count(*) DESC",
                   sql_int(from), sql_int(ts), sql_int(process_id));
}

/* False if the thread has no samples. */
static bool read_thread(struct lines *lines, struct doctor *doctor, struct sampled_time time)
{
    lines_free(lines);
    *lines = (struct lines){doctor->reader, .place_of_line = HASH_MAP_OF(size_t)};
    if (time.thread_id != 0)
        add_samples(lines, doctor->selection, &time, false);
    if (lines->count > 0)
        add_samples(lines, doctor->selection, &time, true);
    return lines->count > 0;
}

/* The main thread runs the loop, unless it only waits for another that has the spans. */
static void read_loop(struct lines *lines, struct doctor *doctor, struct sampled_time time)
{
    int64_t main_id =
        SQL_INT(doctor->sql, 0, "SELECT thread_id FROM main_threads WHERE process_id = ?",
                sql_int(time.process_id));
    time.thread_id = main_id;
    if (read_thread(lines, doctor, time) && !heaviest_line(lines)->waits_for_others)
        return;
    time.thread_id = thread_of_steps(doctor->sql, time.process_id, time.range.from);
    CLEANUP(lines_free) struct lines other = {0};
    if (time.thread_id == main_id || !read_thread(&other, doctor, time))
        return;
    struct lines passed_over = *lines;
    *lines = other;
    other = passed_over;
}

enum line_outcome finding_name_line(struct finding *finding, struct doctor *doctor,
                                    struct sampled_time time)
{
    CLEANUP(lines_free) struct lines lines = {0};
    if (!read_thread(&lines, doctor, time))
        read_loop(&lines, doctor, time);
    if (lines.count == 0)
        return NOT_SAMPLED;
    const struct line *line = heaviest_line(&lines);
    finding->stacks_ts = line->ts;
    if (excess_of(line) / LEAST_SAMPLES < lines.period)
        return TOO_FEW_SAMPLES;
    describe(finding, line);
    return LINE_NAMED;
}
