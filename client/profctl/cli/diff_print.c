#include "client/profctl/cli/diff_print.h"

#include "client/profctl/cli/messages.h"
#include "common/utf8.h"

#include <inttypes.h>
#include <math.h>

enum {
    MOST_NAME_BYTES = 120,
    MOST_VALUE_BYTES = 2000,
    MOST_RANK_BYTES = 32,
};

static const struct {
    const char *kind;
    const char *title;
    const char *columns[2]; /* the last of a table of times */
} sections[SECTION_COUNT] = {
    [SECTION_STEP] = {"step", "Step time", {"steps", "verdict"}},
    [SECTION_PART] = {"part", "Where the difference is,", {"part", "in"}},
    [SECTION_RANK] = {"rank", "Ranks"},
    [SECTION_LIBRARY] = {"library", "Libraries"},
    [SECTION_VERSION] = {"version", "Versions"},
    [SECTION_DRIVER] = {"driver", "Driver"},
    [SECTION_GPU] = {"gpu", "GPUs"},
    [SECTION_THREADS] = {"threads", "Threads and processes"},
    [SECTION_ENVIRONMENT] = {"environment", "Environment"},
    [SECTION_COMMAND] = {"command", "Command"},
    [SECTION_FUNCTION] = {"function", "Functions, by estimated self time", {"function", "line"}},
    [SECTION_OPERATION] = {"operation", "Operations, by self time", {"calls", "name"}},
    [SECTION_GPU_WORK] = {"kernel", "Kernels and copies, by time", {"calls", "name"}},
    [SECTION_MOVED_LIBRARY] = {"library", "Libraries of the same build at another path"},
};

static bool is_timed(enum diff_section section)
{
    return sections[section].columns[0];
}

static bool has_no_rank(const struct diff_row *row)
{
    return text_equal(buffer_text(&row->ranks), text_of("none"));
}

static size_t count_in_section(const struct diff *diff, size_t first)
{
    size_t end = first;
    while (end < diff->row_count && diff->rows[end].section == diff->rows[first].section)
        end++;
    return end - first;
}

/* Parts have been cut already, and in such a way that they add up. */
static size_t limit_of(enum diff_section section, size_t limit)
{
    return section == SECTION_PART ? SIZE_MAX : limit;
}

static int64_t nanoseconds_of(double time)
{
    return llround(fmin(time, 0x1p62));
}

static int64_t change_of(const struct diff_row *row)
{
    return nanoseconds_of(row->times[1]) - nanoseconds_of(row->times[0]);
}

static struct cell time_cell(double time)
{
    return cell_number(time < 0 ? CELL_NULL : CELL_DURATION, nanoseconds_of(time));
}

/* ---- For reading ---- */

static void append_cut(struct buffer *line, struct text text, size_t most)
{
    struct text kept = text.size > most ? utf8_cut(text, most).kept : text;
    buffer_append(line, kept.data, kept.size);
    buffer_append_string(line, kept.size < text.size ? "..." : "");
}

static void print_line(struct buffer *line)
{
    print_labelled("", buffer_text(line));
    buffer_clear(line);
}

static void append_ranks(struct buffer *line, const struct diff_row *row)
{
    struct text ranks = buffer_text(&row->ranks);
    if (row->is_of_all_ranks) {
        buffer_append_string(line, "all");
    } else if (ranks.size <= MOST_RANK_BYTES) {
        buffer_append(line, ranks.data, ranks.size);
    } else {
        const char *comma = memrchr(ranks.data, ',', MOST_RANK_BYTES);
        buffer_append(line, ranks.data, comma ? (size_t)(comma - ranks.data) : 0);
        buffer_printf(line, ",... (%zu)", row->rank_count);
    }
}

static void print_side(const struct diff *diff, const struct diff_side *side)
{
    AUTO_BUFFER line = {0};
    buffer_printf(&line, "%c: %s", side->letter, side->input.name);
    if (side->launch_count > 1)
        buffer_printf(&line, ", one of its %zu jobs", side->launch_count);
    if (side->numbered_ranks == 1)
        buffer_printf(&line, ", rank %" PRId64, side->first_rank);
    else if (side->numbered_ranks > 1)
        buffer_printf(&line, ", %s ranks", format_count((int64_t)side->numbered_ranks).text);
    if (diff->is_by_step)
        buffer_printf(&line, ", steps %" PRId64 "..%" PRId64 "%s", side->first_step,
                      side->last_step, side->warmup_count > 0 ? " (after warm-up)" : "");
    print_line(&line);
}

static void append_count(struct buffer *text, double count)
{
    buffer_printf(text, "%.*f", count >= 100 || fabs(count - round(count)) < 0.001 ? 0 : 2, count);
}

static void append_change(struct buffer *text, const struct diff_row *row)
{
    buffer_printf(text, "%s%s", change_of(row) < 0 ? "-" : "+",
                  format_duration(llabs(change_of(row))).text);
}

static void append_place(struct buffer *text, const struct diff_row *row)
{
    buffer_append(text, row->category.data, row->category.size);
    if (row->line > 0)
        buffer_printf(text, ":%" PRId64, row->line);
}

static void add_part(struct table *table, const struct diff_row *row)
{
    AUTO_BUFFER ranks = {0};
    AUTO_BUFFER change = {0};
    AUTO_BUFFER part = {0};
    AUTO_BUFFER place = {0};
    bool is_rest = row->part == PART_END;
    append_ranks(&ranks, row);
    append_change(&change, row);
    buffer_append_string(&part, is_rest ? "the rest"
                                : row->part == PART_USER_CODE && row->name.size > 0
                                    ? "your code"
                                    : part_title(row->part));
    if (row->has_foremost_rank)
        buffer_printf(&part, ", most on rank %" PRId64, row->foremost_rank);
    if (!is_rest && !row->is_difference)
        buffer_printf(&part, " (%s)", row->verdict);
    append_cut(&place, row->name, MOST_NAME_BYTES);
    if (row->category.size > 0) {
        buffer_append_string(&place, " (");
        append_place(&place, row);
        buffer_append_byte(&place, ')');
    }
    struct cell cells[] = {
        cell_text(buffer_text(&ranks)),
        time_cell(row->times[0]),
        time_cell(row->times[1]),
        cell_text(buffer_text(&change)),
        row->error < 0 ? cell_string(is_rest ? "-" : "unknown") : time_cell(row->error),
        cell_text(buffer_text(&part)),
        place.size > 0 ? cell_text(buffer_text(&place)) : cell_string("-"),
    };
    table_add_row(table, cells + COUNT_OF(cells) - table->column_count);
}

static void add_timing(const struct diff *diff, struct table *table, const struct diff_row *row)
{
    AUTO_BUFFER change = {0};
    AUTO_BUFFER counts = {0};
    AUTO_BUFFER ranks = {0};
    AUTO_BUFFER name = {0};
    append_change(&change, row);
    if (row->times[0] > 0)
        buffer_printf(&change, " (%+.1f%%)", 100 * (double)change_of(row) / row->times[0]);
    append_count(&counts, row->counts[0]);
    AUTO_BUFFER later = {0};
    append_count(&later, row->counts[1]);
    if (!text_equal(buffer_text(&counts), buffer_text(&later)))
        buffer_printf(&counts, " -> %s", buffer_string(&later));
    append_ranks(&ranks, row);
    bool is_step = row->section == SECTION_STEP;
    append_cut(&name, is_step ? text_of(row->verdict) : row->name, MOST_NAME_BYTES);
    bool is_function = row->section == SECTION_FUNCTION;
    AUTO_BUFFER place = {0};
    append_place(&place, row);
    struct cell cells[] = {
        cell_text(buffer_text(&ranks)),
        time_cell(row->times[0]),
        time_cell(row->times[1]),
        cell_text(buffer_text(&change)),
        row->error < 0 ? cell_string("unknown") : time_cell(row->error),
        is_step && !diff->is_by_step ? cell_string("-")
                                     : cell_text(buffer_text(is_function ? &name : &counts)),
        cell_text(buffer_text(is_function ? &place : &name)),
    };
    table_add_row(table, cells + COUNT_OF(cells) - table->column_count);
}

static int print_timings(const struct diff *diff, const struct diff_row *rows, size_t count)
{
    const char *const *own = sections[rows->section].columns;
    const char *columns[] = {"ranks", "A", "B", "change", "noise", own[0], own[1]};
    size_t skipped = diff->pair_count == 1;
    AUTO_TABLE table = table_new(TABLE_ALIGNED, columns + skipped, COUNT_OF(columns) - skipped);
    for (const struct diff_row *row = rows; row < rows + count; row++) {
        if (row->section == SECTION_PART)
            add_part(&table, row);
        else if (!row->is_repeat)
            add_timing(diff, &table, row);
    }
    return table_end(&table);
}

static void print_value(const struct diff_row *row, size_t side)
{
    AUTO_BUFFER line = {0};
    const struct buffer *value = &row->values[side];
    buffer_printf(&line, "  %c: %s", (int)('A' + side),
                  !value->data       ? "(none)"
                  : value->size == 0 ? "(empty)"
                                     : "");
    append_cut(&line, buffer_text(value), MOST_VALUE_BYTES);
    const struct buffer *details[] = {&row->versions[side], &row->build_ids[side]};
    for (size_t index = 0; index < COUNT_OF(details); index++) {
        if (details[index]->size > 0)
            buffer_append_string(&line, index == 0 ? "  version " : "  build ");
        append_cut(&line, buffer_text(details[index]), MOST_VALUE_BYTES);
    }
    print_line(&line);
}

static void print_fact(const struct diff *diff, const struct diff_row *row)
{
    AUTO_BUFFER line = {0};
    append_cut(&line, row->name, MOST_NAME_BYTES);
    if (has_no_rank(row) && !row->is_of_all_ranks) {
        buffer_append_string(&line, " without a rank");
    } else if (diff->pair_count > 1 || row->section == SECTION_RANK) {
        buffer_append_string(&line, row->is_of_all_ranks ? " of "
                                                         : plural((int64_t)row->rank_count,
                                                                  " of rank ", " of ranks "));
        append_ranks(&line, row);
        buffer_append_string(&line, row->is_of_all_ranks ? " ranks" : "");
    }
    buffer_printf(&line, ": %s", row->verdict);
    print_line(&line);
    for (size_t side = 0; side < 2 && row->section != SECTION_RANK; side++)
        print_value(row, side);
}

static int print_section(const struct diff *diff, const struct diff_row *rows, size_t count,
                         size_t limit)
{
    enum diff_section section = rows->section;
    size_t repeats = 0;
    while (repeats < count && rows[repeats].is_repeat)
        repeats++;
    if (repeats == count)
        return 0;
    limit = limit_of(section, limit + repeats);
    if (section == SECTION_STEP)
        printf("\n%s\n", diff->is_by_step ? sections[section].title : "Duration");
    else if (is_timed(section))
        printf("\n%s %s\n", sections[section].title, diff->is_by_step ? "for each step" : "in all");
    else
        printf("\n%s\n", sections[section].title);
    int status = is_timed(section) ? print_timings(diff, rows, MIN(count, limit)) : 0;
    for (size_t index = 0; !is_timed(section) && index < MIN(count, limit); index++)
        print_fact(diff, &rows[index]);
    if (count > limit)
        printf("and %zu more; --limit %zu shows all\n", count - limit, count - repeats);
    return status;
}

static int print_for_reading(const struct diff *diff, size_t limit)
{
    progress_clear();
    print_side(diff, &diff->sides[0]);
    print_side(diff, &diff->sides[1]);
    for (size_t first = 0, count; (count = count_in_section(diff, first)) > 0; first += count) {
        if (print_section(diff, &diff->rows[first], count, limit) != 0)
            return EXIT_FAILURE;
    }
    bool differs = false;
    bool has_parts = false;
    for (size_t index = 0; index < diff->row_count; index++) {
        differs |= diff->rows[index].is_difference;
        has_parts |= diff->rows[index].section == SECTION_PART;
    }
    const struct buffer *notes = &diff->notes.lines;
    if (!differs)
        printf("\nNo difference was found%s.\n", has_parts ? " that is beyond the noise" : "");
    else if (notes->size > 0)
        putchar('\n');
    FOR_EACH_STRING (note, notes)
        puts(note + 1);
    return 0;
}

/* ---- As data ---- */

static struct cell value_cell(const struct diff_row *row, size_t side)
{
    if (is_timed(row->section))
        return time_cell(row->times[side]);
    return row->values[side].data ? cell_text(buffer_text(&row->values[side])) : (struct cell){0};
}

static struct cell count_cell(const struct diff_row *row, size_t side)
{
    double count = row->counts[side];
    bool has_one = is_timed(row->section) && row->section != SECTION_FUNCTION &&
                   row->section != SECTION_PART && (row->section != SECTION_STEP || count > 0);
    return (struct cell){has_one ? CELL_REAL : CELL_NULL, .real = round(count * 1e6) / 1e6};
}

static void add_data_row(const struct diff *diff, struct table *table, const struct diff_row *row)
{
    bool is_part = row->section == SECTION_PART;
    bool is_function = row->section == SECTION_FUNCTION || is_part;
    bool is_duration = row->section == SECTION_STEP && !diff->is_by_step;
    struct cell cells[] = {
        cell_string(is_duration ? "duration" : sections[row->section].kind),
        is_part ? cell_string(row->part == PART_END ? "rest" : part_name(row->part))
                : cell_text(row->name),
        is_function ? (struct cell){0} : cell_unless_empty(row->category),
        has_no_rank(row) ? (struct cell){0} : cell_unless_empty(buffer_text(&row->ranks)),
        cell_string(row->verdict),
        value_cell(row, 0),
        value_cell(row, 1),
        cell_number(is_timed(row->section) ? CELL_DURATION : CELL_NULL, change_of(row)),
        time_cell(is_timed(row->section) ? row->error : -1),
        count_cell(row, 0),
        count_cell(row, 1),
        cell_unless_empty(buffer_text(&row->versions[0])),
        cell_unless_empty(buffer_text(&row->versions[1])),
        cell_unless_empty(buffer_text(&row->build_ids[0])),
        cell_unless_empty(buffer_text(&row->build_ids[1])),
        is_function ? cell_unless_empty(row->category) : (struct cell){0},
        cell_label(row->line > 0 ? row->line : NO_LABEL),
        is_function ? cell_unless_empty(row->name) : (struct cell){0},
        cell_label(row->has_foremost_rank ? row->foremost_rank : NO_LABEL),
    };
    table_add_row(table, cells);
}

static int print_as_data(struct diff *diff, enum table_format format, size_t limit)
{
    static const char *const columns[] = {
        "kind",       "name",  "category", "ranks",    "verdict",     "a",         "b",
        "change",     "noise", "a_count",  "b_count",  "a_version",   "b_version", "a_build_id",
        "b_build_id", "file",  "line",     "function", "most_on_rank"};
    say_notices(&diff->notes);
    AUTO_TABLE table = table_new(format, columns, COUNT_OF(columns));
    for (size_t first = 0, count; (count = count_in_section(diff, first)) > 0; first += count) {
        for (size_t index = 0; index < MIN(count, limit_of(diff->rows[first].section, limit));
             index++)
            add_data_row(diff, &table, &diff->rows[first + index]);
    }
    return table_end(&table);
}

int diff_print(struct diff *diff, enum table_format format, size_t limit)
{
    return format == TABLE_ALIGNED ? print_for_reading(diff, limit)
                                   : print_as_data(diff, format, limit);
}
