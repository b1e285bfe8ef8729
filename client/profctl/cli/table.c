#include "client/profctl/cli/table.h"

#include "client/profctl/cli/messages.h"
#include "common/json.h"
#include "common/string_table.h"
#include "common/utf8.h"

#include <unistd.h>
#include <wchar.h>

#define MAX_HELD_BYTES (4 * MIB)

enum {
    MAX_HELD_ROWS = 2000,
    MAX_COLUMN_WIDTH = 72,
};

static void append_hexadecimal(struct buffer *output, struct text bytes)
{
    for (size_t index = 0; index < bytes.size; index++)
        buffer_printf(output, "%02x", (unsigned char)bytes.data[index]);
}

static void append_plain_number(struct buffer *output, const struct cell *cell)
{
    if (cell->kind == CELL_REAL)
        decimal_append_double(output, cell->real);
    else if (cell->kind == CELL_BOOLEAN)
        buffer_append_string(output, cell->integer ? "true" : "false");
    else if (cell->kind == CELL_BLOB)
        append_hexadecimal(output, cell->text);
    else if (cell->kind != CELL_NULL)
        json_append_integer(output, cell->integer);
}

/* ---- Aligned ---- */

void cell_append_shown(struct buffer *output, const struct cell *cell)
{
    static struct short_text (*const formats[])(int64_t) = {format_count, format_duration,
                                                            format_size, format_time};
    if (cell->kind == CELL_TEXT || cell->kind == CELL_JSON)
        utf8_append_printable(output, cell->text);
    else if (cell->kind == CELL_BOOLEAN)
        buffer_append_string(output, cell->integer ? "yes" : "no");
    else if (cell->kind >= CELL_COUNT)
        buffer_append_string(output, formats[cell->kind - CELL_COUNT](cell->integer).text);
    else
        append_plain_number(output, cell);
}

void print_labelled(const char *label, struct text text)
{
    AUTO_BUFFER safe = {0};
    utf8_append_printable(&safe, text);
    printf("%s%s\n", label, buffer_string(&safe));
}

struct shown_part shown_part_of(const char *text, size_t most_width)
{
    struct shown_part part = {0};
    mbstate_t state = {0};
    for (size_t left = strlen(text); left > 0;) {
        wchar_t character = 0;
        size_t size = mbrtowc(&character, text + part.size, left, &state);
        size = size <= left ? size : 1;
        int columns = wcwidth(character);
        size_t width = part.width + (columns >= 0 ? (size_t)columns : 1);
        if (width > most_width)
            break;
        part = (struct shown_part){part.size + size, width};
        left -= size;
    }
    return part;
}

static void hold_cell(struct table *table, size_t column, const struct cell *cell)
{
    size_t start = table->held.size;
    cell_append_shown(&table->held, cell);
    buffer_append_byte(&table->held, '\0');
    struct table_column_state *state = &table->columns[column];
    if (table->is_streaming || table->held.failed)
        return;
    size_t width = shown_width(table->held.data + start);
    state->width = CLAMP(width, state->width, MAX_COLUMN_WIDTH);
    state->is_numeric |=
        cell->kind == CELL_REAL || (cell->kind >= CELL_INTEGER && cell->kind != CELL_TIME);
}

static void print_held(struct table *table)
{
    table->is_streaming = true;
    progress_clear();
    size_t column = 0;
    int owed_spaces = 0;
    for (size_t at = 0; at < table->held.size && !table->held.failed;) {
        const char *text = table->held.data + at;
        const struct table_column_state *state = &table->columns[column];
        size_t width = shown_width(text);
        int padding = (int)(state->width - MIN(width, state->width));
        owed_spaces += state->is_numeric ? padding : 0;
        if (text[0]) {
            printf("%*s%s", owed_spaces, "", text);
            owed_spaces = 0;
        }
        owed_spaces += 2 + (state->is_numeric ? 0 : padding);
        if (++column == table->column_count) {
            putchar('\n');
            column = 0;
            owed_spaces = 0;
        }
        at += strlen(text) + 1;
    }
    table->held.size = 0;
}

/* ---- CSV and JSON ---- */

/* A spreadsheet would run such text as a formula; an apostrophe keeps it text. */
static bool looks_like_formula(struct text text)
{
    return text.size > 1 && text.data[0] && strchr("=+-@\t\r", text.data[0]);
}

static void append_csv_text(struct buffer *line, struct text text)
{
    AUTO_BUFFER safe = {0};
    buffer_append_string(&safe, looks_like_formula(text) ? "'" : "");
    static int is_terminal = -1;
    if (is_terminal < 0)
        is_terminal = isatty(STDOUT_FILENO);
    (is_terminal ? utf8_append_printable : utf8_append_repaired)(&safe, text);
    bool needs_quotes = safe.size == 0 || strcspn(buffer_string(&safe), "\",\r\n") < safe.size;
    buffer_append_string(line, needs_quotes ? "\"" : "");
    for (size_t index = 0; index < safe.size; index++) {
        if (safe.data[index] == '"')
            buffer_append_byte(line, '"');
        buffer_append_byte(line, safe.data[index]);
    }
    buffer_append_string(line, needs_quotes ? "\"" : "");
    line->failed |= safe.failed;
}

static void append_csv_cell(struct buffer *line, size_t column, const struct cell *cell)
{
    buffer_append_string(line, column > 0 ? "," : "");
    if (cell->kind == CELL_TEXT || cell->kind == CELL_JSON)
        append_csv_text(line, cell->text);
    else
        append_plain_number(line, cell);
}

static void append_json_cell(struct buffer *line, struct text key, const struct cell *cell)
{
    buffer_append(line, key.data, key.size);
    const char *quote = cell->kind == CELL_BLOB ? "\"" : "";
    buffer_append_string(line, quote);
    if (cell->kind == CELL_TEXT)
        json_append_string(line, cell->text);
    else if (cell->kind == CELL_JSON)
        buffer_append(line, cell->text.data, cell->text.size);
    else if (cell->kind == CELL_REAL)
        json_append_double(line, cell->real);
    else if (cell->kind == CELL_NULL)
        buffer_append_string(line, "null");
    else
        append_plain_number(line, cell);
    buffer_append_string(line, quote);
}

static void print_line(struct table *table)
{
    if (isatty(STDOUT_FILENO))
        progress_clear();
    if (!table->line.failed)
        fwrite(buffer_text(&table->line).data, 1, table->line.size, stdout);
    table->line.size = 0;
}

static void choose_json_keys(struct table *table, const char *const *names)
{
    CLEANUP(string_table_free) struct string_table taken = {0};
    for (size_t column = 0; column < table->column_count; column++) {
        AUTO_BUFFER name = {0};
        utf8_append_repaired(&name, text_of(names[column]));
        size_t stem_size = name.size;
        for (int copy = 2; (size_t)string_table_intern(&taken, buffer_text(&name)) < column;
             copy++) {
            name.size = stem_size;
            buffer_printf(&name, "_%d", copy);
        }
        struct buffer *key = &table->columns[column].key;
        buffer_append_string(key, column > 0 ? "," : "{");
        json_append_string(key, buffer_text(&name));
        buffer_append_byte(key, ':');
        table->line.failed |= key->failed || name.failed;
    }
}

/* ---- Any format ---- */

struct table table_new(enum table_format format, const char *const *names, size_t count)
{
    struct table table = {.format = format, .columns = calloc(count + 1, sizeof *table.columns)};
    table.line.failed = !table.columns;
    table.column_count = table.columns ? count : 0;
    for (size_t column = 0; column < table.column_count; column++) {
        struct cell heading = cell_text(text_of(names[column]));
        if (format == TABLE_ALIGNED)
            hold_cell(&table, column, &heading);
        else if (format == TABLE_CSV)
            append_csv_cell(&table.line, column, &heading);
    }
    if (format == TABLE_JSON)
        choose_json_keys(&table, names);
    if (format != TABLE_ALIGNED)
        buffer_append_string(&table.line, format == TABLE_JSON ? "[" : "\n");
    return table;
}

void table_add_row(struct table *table, const struct cell *cells)
{
    if (table->format == TABLE_JSON)
        buffer_append_string(&table->line, table->row_count > 0 ? ",\n" : "\n");
    for (size_t column = 0; column < table->column_count; column++) {
        if (table->format == TABLE_ALIGNED)
            hold_cell(table, column, &cells[column]);
        else if (table->format == TABLE_CSV)
            append_csv_cell(&table->line, column, &cells[column]);
        else
            append_json_cell(&table->line, buffer_text(&table->columns[column].key),
                             &cells[column]);
    }
    /* Readers of CSV drop a blank line. */
    if (table->format == TABLE_CSV && table->column_count == 1 && cells[0].kind == CELL_NULL)
        buffer_append_string(&table->line, "\"\"");
    table->row_count++;
    if (table->format != TABLE_ALIGNED)
        buffer_append_string(&table->line, table->format == TABLE_JSON ? "}" : "\n");
    if (table->line.size > 64 * KIB)
        print_line(table);
    if (table->format == TABLE_ALIGNED &&
        (table->row_count % MAX_HELD_ROWS == 0 || table->held.size > MAX_HELD_BYTES))
        print_held(table);
}

void table_flush(struct table *table)
{
    print_held(table);
    print_line(table);
}

int table_end(struct table *table)
{
    if (table->format == TABLE_JSON)
        buffer_append_string(&table->line, table->row_count > 0 ? "\n]\n" : "]\n");
    table_flush(table);
    return table->line.failed || table->held.failed ? SAY_FAILURE("out of memory") : 0;
}

void table_free(struct table *table)
{
    for (size_t column = 0; column < table->column_count; column++)
        buffer_free(&table->columns[column].key);
    free(table->columns);
    buffer_free(&table->held);
    buffer_free(&table->line);
}
