#include "client/profctl/cli/grid.h"

#define ELLIPSIS "\xe2\x80\xa6"

enum {
    GAP = 2,
    WIDEST_COLUMN = 72,
};

/* Returns the width of what it appended. */
static size_t append_cut(struct buffer *output, const char *text, size_t width)
{
    struct shown_part part = shown_part_of(text, width);
    bool is_cut = text[part.size] != '\0' && width > 0;
    if (is_cut)
        part = shown_part_of(text, width - 1);
    buffer_append(output, text, part.size);
    buffer_append_string(output, is_cut ? ELLIPSIS : "");
    return part.width + is_cut;
}

void page_add_line(struct page *page, enum line_style style, const char *text)
{
    static const char *const starts[] = {"", "\033[1m", "\033[31m"};
    if (page->line_count++ >= page->height)
        return;
    /* Erasing comes first, as after a full line it would take the last character. */
    if (page->has_escapes)
        buffer_printf(&page->text, "\033[2K%s", starts[style]);
    append_cut(&page->text, text, page->width);
    buffer_append_string(&page->text, page->has_escapes ? "\033[m\n" : "\n");
}

struct short_text format_share(double share)
{
    struct short_text shown = {""};
    if (share >= 0)
        snprintf(shown.text, sizeof shown.text, "%.0f%%", 100 * share);
    return shown;
}

void grid_add_row(struct grid *grid, enum line_style style, const struct cell *cells)
{
    buffer_append_byte(&grid->styles, (char)style);
    for (size_t column = 0; column < grid->column_count; column++) {
        size_t start = grid->cells.size;
        cell_append_shown(&grid->cells, &cells[column]);
        buffer_append_byte(&grid->cells, '\0');
        size_t width = grid->cells.failed ? 0 : shown_width(grid->cells.data + start);
        if (width > 0)
            width = MAX(width, strlen(grid->columns[column].heading));
        grid->widths[column] = CLAMP(width, grid->widths[column], WIDEST_COLUMN);
    }
}

static size_t narrowest(const struct grid *grid, size_t column)
{
    size_t least = grid->columns[column].least_width;
    return least > 0 ? MIN(least, grid->widths[column]) : grid->widths[column];
}

static size_t total_width(const struct grid *grid, bool when_cut)
{
    size_t total = 0;
    for (size_t column = 0; column < grid->column_count; column++) {
        if (grid->widths[column] > 0)
            total +=
                (total > 0 ? GAP : 0) + (when_cut ? narrowest(grid, column) : grid->widths[column]);
    }
    return total;
}

/* False if only one is left. */
static bool drop_column(struct grid *grid)
{
    size_t chosen = 0;
    size_t shown = 0;
    for (size_t column = 0; column < grid->column_count; column++) {
        if (grid->widths[column] > 0 &&
            (shown++ == 0 || grid->columns[column].importance < grid->columns[chosen].importance))
            chosen = column;
    }
    if (shown > 1)
        grid->widths[chosen] = 0;
    return shown > 1;
}

/* False if none can be narrower. */
static bool narrow_column(struct grid *grid)
{
    size_t chosen = 0;
    size_t most_spare = 0;
    for (size_t column = 0; column < grid->column_count; column++) {
        size_t spare = grid->widths[column] - narrowest(grid, column);
        chosen = spare > most_spare ? column : chosen;
        most_spare = MAX(most_spare, spare);
    }
    grid->widths[chosen] -= most_spare > 0;
    return most_spare > 0;
}

static void draw_row(const struct grid *grid, struct page *page, enum line_style style,
                     const char *const *texts)
{
    AUTO_BUFFER line = {0};
    for (size_t column = 0; column < grid->column_count; column++) {
        size_t width = grid->widths[column];
        if (width == 0)
            continue;
        if (grid->columns[column].least_width == 0)
            buffer_printf(&line, "%*s", (int)width, texts[column]);
        else
            buffer_printf(&line, "%*s", (int)(width - append_cut(&line, texts[column], width)), "");
        buffer_printf(&line, "%*s", GAP, "");
    }
    while (line.size > 0 && line.data[line.size - 1] == ' ')
        line.size--;
    page_add_line(page, style, buffer_string(&line));
}

void grid_draw(struct grid *grid, struct page *page)
{
    page->text.failed |= grid->cells.failed || grid->styles.failed;
    if (grid->styles.size == 0 || page->text.failed)
        return;
    while (total_width(grid, true) > page->width && drop_column(grid))
        continue;
    while (total_width(grid, false) > page->width && narrow_column(grid))
        continue;
    const char *texts[GRID_MOST_COLUMNS] = {0};
    for (size_t column = 0; column < grid->column_count; column++)
        texts[column] = grid->columns[column].heading;
    draw_row(grid, page, LINE_HEADING, texts);
    const char *next = grid->cells.data;
    for (size_t row = 0; row < grid->styles.size; row++) {
        for (size_t column = 0; column < grid->column_count; column++, next += strlen(next) + 1)
            texts[column] = next;
        draw_row(grid, page, (enum line_style)grid->styles.data[row], texts);
    }
}

void grid_free(struct grid *grid)
{
    buffer_free(&grid->cells);
    buffer_free(&grid->styles);
}
