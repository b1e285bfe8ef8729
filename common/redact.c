#include "common/redact.h"

#include "common/secrets.h"

/* Secrets are sought in the text without its quotes and escapes, and replaced in the text itself.
 */
struct redaction {
    struct buffer *output;
    struct text text;
    size_t copied;
    bool has_changed;
    struct buffer plain;
    struct buffer places; /* for each byte of `plain`, the size_t that says where it is in `text` */
};

static void hide(struct redaction *redaction, size_t from, size_t to)
{
    const char *text = redaction->text.data;
    buffer_append(redaction->output, text + redaction->copied, from - redaction->copied);
    buffer_append_string(redaction->output, REDACTED);
    redaction->copied = to;
    redaction->has_changed |= !text_equal((struct text){text + from, to - from}, text_of(REDACTED));
}

static void hide_in_text(struct redaction *redaction, bool is_of_arguments)
{
    struct secret_search search = {redaction->text, is_of_arguments};
    for (struct text secret; (secret = secrets_next(&search)).size > 0;)
        hide(redaction, search.position - secret.size, search.position);
}

/* `plain` ends in a NUL, so every secret has a place after it. */
static void hide_in_plain(struct redaction *redaction, bool is_of_arguments)
{
    redaction->output->failed |= redaction->plain.failed || redaction->places.failed;
    struct secret_search search = {buffer_text(&redaction->plain), is_of_arguments};
    const size_t *places = (const size_t *)redaction->places.data;
    for (struct text secret;
         places && !redaction->output->failed && (secret = secrets_next(&search)).size;)
        hide(redaction, places[search.position - secret.size], places[search.position]);
    buffer_clear(&redaction->plain);
    buffer_clear(&redaction->places);
}

static void add_plain(struct redaction *redaction, char byte, size_t place)
{
    buffer_append_byte(&redaction->plain, byte);
    buffer_append(&redaction->places, &place, sizeof place);
}

static void hide_in_command(struct redaction *redaction)
{
    static const char inner_quote[] = "'\\''";
    const size_t inner_size = strlen(inner_quote);
    struct text text = redaction->text;
    bool is_quoted = false;
    for (size_t at = 0; at < text.size; at++) {
        char byte = text.data[at];
        if (is_quoted && text.size - at >= inner_size &&
            memcmp(text.data + at, inner_quote, inner_size) == 0) {
            add_plain(redaction, byte, at);
            at += inner_size - 1;
        } else if (byte == '\'' && !is_quoted) {
            is_quoted = true;
        } else if (byte == (is_quoted ? '\'' : ' ')) {
            add_plain(redaction, '\0', at);
            at += is_quoted;
            is_quoted = false;
        } else {
            add_plain(redaction, byte, at);
        }
    }
    add_plain(redaction, '\0', text.size);
    hide_in_plain(redaction, true);
}

/* No rule looks at a character that \u stands for, so any byte serves that is not ASCII. */
static char unescape(char letter)
{
    static const char letters[] = "ntrbfu";
    const char *found = letter ? strchr(letters, letter) : NULL;
    if (!found)
        return letter;
    return "\n\t\r\b\f\x80"[found - letters];
}

/* `at` is after the opening quote. Returns the place of the closing one. */
static size_t add_json_string(struct redaction *redaction, size_t at)
{
    struct text text = redaction->text;
    while (at < text.size && text.data[at] != '"') {
        bool is_escape = text.data[at] == '\\' && at + 1 < text.size;
        if (is_escape) {
            add_plain(redaction, unescape(text.data[at + 1]), at);
            at += text.data[at + 1] == 'u' ? strlen("\\u0000") : 2;
        } else {
            add_plain(redaction, text.data[at], at);
            at++;
        }
    }
    add_plain(redaction, '\0', MIN(at, text.size));
    return at;
}

static void hide_in_json(struct redaction *redaction, bool is_of_arguments)
{
    for (size_t at = 0; at < redaction->text.size; at++) {
        if (redaction->text.data[at] != '"')
            continue;
        at = add_json_string(redaction, at + 1);
        if (!is_of_arguments)
            hide_in_plain(redaction, false);
    }
    hide_in_plain(redaction, true);
}

bool redact(struct buffer *output, struct text text, enum text_form form)
{
    struct redaction redaction = {output, text};
    if (form == FORM_TEXT || form == FORM_ARGUMENTS)
        hide_in_text(&redaction, form == FORM_ARGUMENTS);
    else if (form == FORM_COMMAND)
        hide_in_command(&redaction);
    else
        hide_in_json(&redaction, form == FORM_JSON_ARGUMENTS);
    if (!output->failed)
        buffer_append(output, text.data + redaction.copied, text.size - redaction.copied);
    buffer_free(&redaction.plain);
    buffer_free(&redaction.places);
    return redaction.has_changed;
}
