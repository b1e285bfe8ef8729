/* Prints rows as an aligned table, CSV or JSON, in bounded memory. */
#pragma once

#include "client/profctl/cli/options.h"
#include "schema/session/reader.h"

/* In CSV and JSON the kinds from CELL_COUNT on are plain integers: nanoseconds, or bytes. */
enum cell_kind {
    CELL_NULL,
    CELL_TEXT,
    CELL_JSON, /* text, but a value in its own right in JSON */
    CELL_BLOB,
    CELL_REAL,
    CELL_BOOLEAN,
    CELL_INTEGER,
    CELL_COUNT,
    CELL_DURATION,
    CELL_SIZE,
    CELL_TIME,
};

struct cell {
    enum cell_kind kind;
    int64_t integer;
    double real;
    struct text text;
};

static inline struct cell cell_text(struct text text)
{
    return (struct cell){.kind = CELL_TEXT, .text = text};
}

static inline struct cell cell_unless_empty(struct text text)
{
    return text.size > 0 ? cell_text(text) : (struct cell){0};
}

static inline struct cell cell_string(const char *string)
{
    return cell_unless_empty(text_of(string ? string : ""));
}

static inline struct cell cell_number(enum cell_kind kind, int64_t value)
{
    return (struct cell){.kind = kind, .integer = value};
}

/* A pid, a rank or a step's number, which may be NO_LABEL. */
static inline struct cell cell_label(int64_t label)
{
    return cell_number(label == NO_LABEL ? CELL_NULL : CELL_INTEGER, label);
}

struct table_column_state {
    struct buffer key; /* for JSON: quoted, and unlike any other column's */
    size_t width;
    bool is_numeric;
};

struct table {
    enum table_format format;
    struct table_column_state *columns;
    size_t column_count;
    size_t row_count;
    struct buffer held; /* the first rows of an aligned table, which decide its widths */
    struct buffer line;
    bool is_streaming;
};

/* The names are copied. */
struct table table_new(enum table_format format, const char *const *names, size_t count);

#define AUTO_TABLE CLEANUP(table_free) struct table

/* Gives an exit status. Only here is a lack of memory said. */
int table_end(struct table *table);

void table_add_row(struct table *table, const struct cell *cells);

/* Prints the rows so far. */
void table_flush(struct table *table);

/* Prints nothing more, so that JSON which was cut short by an error does not parse. */
void table_free(struct table *table);

/* One line, with the text made safe for the terminal. */
void print_labelled(const char *label, struct text text);

/* Appends the cell as an aligned table would show it. */
void cell_append_shown(struct buffer *output, const struct cell *cell);

/* As much of printable text's start as fits in that many columns of a terminal. */
struct shown_part {
    size_t size;
    size_t width;
};

struct shown_part shown_part_of(const char *text, size_t most_width);

static inline size_t shown_width(const char *text)
{
    return shown_part_of(text, SIZE_MAX).width;
}
