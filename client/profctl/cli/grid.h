/* Lines and tables that fit a terminal's width. */
#pragma once

#include "client/profctl/cli/table.h"

enum {
    GRID_MOST_COLUMNS = 12
};

enum line_style {
    LINE_PLAIN,
    LINE_HEADING,
    LINE_ALARMING,
};

/* Each line ends with a newline. */
struct page {
    size_t width; /* SIZE_MAX for no limit, as for the height */
    size_t height;
    bool has_escapes;
    size_t line_count;
    struct buffer text;
};

/* Cuts printable text to the width. A line past the height is left out. */
void page_add_line(struct page *page, enum line_style style, const char *text);

/* Such as "12%". Empty if it is negative. */
struct short_text format_share(double share);

struct grid_column {
    const char *heading;
    int importance;     /* the least important go first when the page is too narrow */
    size_t least_width; /* of text, which is cut no shorter than this; 0 for a figure */
};

/* Start it with the first two members. A column whose cells are all empty is not shown. */
struct grid {
    const struct grid_column *columns;
    size_t column_count;
    struct buffer cells; /* each followed by a NUL */
    struct buffer styles;
    size_t widths[GRID_MOST_COLUMNS];
};

void grid_add_row(struct grid *grid, enum line_style style, const struct cell *cells);
void grid_draw(struct grid *grid, struct page *page);
void grid_free(struct grid *grid);
