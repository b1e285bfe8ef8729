#include "client/analysis/doctor/findings.h"

#include "client/profctl/cli/sql_table.h"
#include "client/profctl/control/export_command.h"
#include "common/json.h"

struct finding *findings_add(struct findings *findings, const char *kind)
{
    struct finding *finding =
        ARRAY_RESERVE(findings->items, findings->capacity, findings->count + 1)
            ? calloc(1, sizeof *finding)
            : NULL;
    findings->failed |= !finding;
    if (!finding)
        return &findings->spare;
    finding->kind = kind;
    return findings->items[findings->count++] = finding;
}

static void finding_free(struct finding *finding)
{
    buffer_free(&finding->summary);
    buffer_free(&finding->advice);
    buffer_free(&finding->json);
    buffer_free(&finding->text);
}

void findings_free(struct findings *findings)
{
    for (size_t index = 0; index < findings->count; index++) {
        finding_free(findings->items[index]);
        free(findings->items[index]);
    }
    finding_free(&findings->spare);
    free(findings->items);
}

/* ---- Evidence ---- */

static void append_key(struct buffer *json, const char *key)
{
    if (json->size > 0 && json->data[json->size - 1] != '{')
        buffer_append_byte(json, ',');
    json_append_string(json, text_of(key));
    buffer_append_byte(json, ':');
}

static void add_pair(struct finding *finding, const char *before, const char *key, struct cell cell)
{
    append_key(&finding->json, key);
    cell_append_json(&finding->json, &cell);
    if (cell.kind == CELL_NULL)
        return;
    buffer_printf(&finding->text, "%s%s: ", before, key);
    cell_append_shown(&finding->text, &cell);
}

void finding_add_cell(struct finding *finding, const char *key, struct cell cell)
{
    add_pair(finding, "", key, cell);
    if (cell.kind != CELL_NULL)
        buffer_append_byte(&finding->text, '\n');
}

static bool has_last_word(const char *key, const char *word)
{
    const char *last = strrchr(key, '_');
    return strcmp(last ? last + 1 : key, word) == 0;
}

static struct cell cell_of(sqlite3_stmt *row, int column)
{
    struct cell cell = sql_table_cell(row, column);
    const char *key = sqlite3_column_name(row, column);
    if (cell.kind == CELL_INTEGER && has_last_word(key, "dur"))
        cell.kind = CELL_DURATION;
    else if (cell.kind == CELL_INTEGER && has_last_word(key, "ts"))
        cell.kind = CELL_TIME;
    else if (cell.kind == CELL_INTEGER && has_last_word(key, "bytes"))
        cell.kind = CELL_SIZE;
    return cell;
}

void finding_add_row(struct finding *finding, sqlite3_stmt *row)
{
    finding_add_columns(finding, row, 0);
}

void finding_add_columns(struct finding *finding, sqlite3_stmt *row, int first)
{
    for (int column = first; column < sqlite3_column_count(row); column++)
        finding_add_cell(finding, sqlite3_column_name(row, column), cell_of(row, column));
}

void finding_add_rows(struct finding *finding, const char *key, struct sql *sql, sqlite3_stmt *rows)
{
    append_key(&finding->json, key);
    buffer_append_byte(&finding->json, '[');
    for (size_t count = 0; sql_next(sql, rows); count++) {
        if (count == 0)
            buffer_printf(&finding->text, "%s:\n", key);
        buffer_append_string(&finding->json, count > 0 ? ",{" : "{");
        size_t start = finding->text.size;
        for (int column = 0; column < sqlite3_column_count(rows); column++)
            add_pair(finding, finding->text.size == start ? "  " : ", ",
                     sqlite3_column_name(rows, column), cell_of(rows, column));
        buffer_append_byte(&finding->json, '}');
        buffer_append_byte(&finding->text, '\n');
    }
    buffer_append_byte(&finding->json, ']');
}

/* ---- As a whole ---- */

void finding_append_command(struct buffer *line, const struct finding *finding,
                            const struct view *view)
{
    AUTO_BUFFER file = {0};
    buffer_printf(&file, "%s.json", finding->kind);
    export_command_append(line, view, finding->window, buffer_string(&file));
}

void findings_append_json(struct buffer *json, const struct findings *findings,
                          const struct view *view)
{
    buffer_append_byte(json, '[');
    for (size_t index = 0; index < findings->count; index++) {
        const struct finding *finding = findings->items[index];
        AUTO_BUFFER command = {0};
        finding_append_command(&command, finding, view);
        buffer_printf(json, "%s\n{\"kind\":\"%s\",\"summary\":", index > 0 ? "," : "",
                      finding->kind);
        json_append_string(json, buffer_text(&finding->summary));
        buffer_printf(json, ",\"fatal\":%s,\"cost\":%lld,\"evidence\":{",
                      finding->is_fatal ? "true" : "false", (long long)finding->cost);
        buffer_append(json, finding->json.data, finding->json.size);
        buffer_append_string(json, "},\"advice\":");
        json_append_string(json, buffer_text(&finding->advice));
        buffer_append_string(json, ",\"command\":");
        json_append_string(json, buffer_text(&command));
        buffer_append_byte(json, '}');
        json->failed |= command.failed || finding->json.failed;
    }
    buffer_append_string(json, findings->count > 0 ? "\n]" : "]");
}
