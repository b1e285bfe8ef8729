#include "client/web/report/data.h"

#include "common/json.h"
#include "common/utf8.h"

static void begin_value(struct buffer *data, const char *key)
{
    if (data->size > 0 && !strchr("[{", data->data[data->size - 1]))
        buffer_append_byte(data, ',');
    if (key)
        buffer_printf(data, "\"%s\":", key);
}

void data_open(struct buffer *data, const char *key, char bracket)
{
    begin_value(data, key);
    buffer_append_byte(data, bracket);
}

void data_close(struct buffer *data, char bracket)
{
    buffer_append_byte(data, bracket);
}

void data_integer(struct buffer *data, const char *key, int64_t value)
{
    begin_value(data, key);
    json_append_integer(data, value);
}

void data_integers(struct buffer *data, const int64_t *values, size_t count)
{
    data_open(data, NULL, '[');
    for (size_t index = 0; index < count; index++)
        data_integer(data, NULL, values[index]);
    data_close(data, ']');
}

/* Only "<" can end a script element or change how it is read. */
static void append_escaped(struct buffer *data, struct cut_text cut)
{
    AUTO_BUFFER text = {0};
    AUTO_BUFFER json = {0};
    buffer_append(&text, cut.kept.data, cut.kept.size);
    buffer_append_string(&text, cut.size > cut.kept.size ? UTF8_CUT_MARK : "");
    json_append_string(&json, buffer_text(&text));
    for (size_t at = 0; at < json.size; at++) {
        if (json.data[at] == '<')
            buffer_append_string(data, "\\u003c");
        else
            buffer_append_byte(data, json.data[at]);
    }
    data->failed |= text.failed || json.failed;
}

void data_text(struct buffer *data, const char *key, struct text text, size_t most_size)
{
    begin_value(data, key);
    size_t start = data->size;
    for (size_t limit = most_size - 2;; limit = limit * 3 / 4) {
        append_escaped(data, text.size <= limit ? (struct cut_text){text, text.size}
                                                : utf8_cut(text, limit));
        if (data->size - start <= most_size || limit < 2 * UTF8_CUT_MARK_SIZE)
            return;
        data->size = start;
    }
}
