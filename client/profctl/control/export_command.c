#include "client/profctl/control/export_command.h"

/* So that a POSIX shell reads it back as it is. */
static void shell_append_word(struct buffer *line, const char *word)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                                "0123456789_-+=.,:/@%";
    bool needs_quotes = !word[0] || word[strspn(word, plain)];
    buffer_append_string(line, needs_quotes ? " '" : " ");
    for (; *word; word++) {
        if (*word == '\'')
            buffer_append_string(line, "'\\''");
        else
            buffer_append_byte(line, *word);
    }
    buffer_append_string(line, needs_quotes ? "'" : "");
}

static void append_option(struct buffer *line, const struct arguments *arguments,
                          enum option option)
{
    for (size_t index = 0; index < arguments->values[option].count; index++) {
        buffer_printf(line, " --%s", option_name(option));
        if (option != OPTION_SKIP_UNREADABLE && option != OPTION_ALIGN)
            shell_append_word(line, arguments->values[option].items[index]);
    }
}

void view_command_begin(struct buffer *line, const char *command, const struct view *view)
{
    static const enum option kept[] = {
        OPTION_SOCKET, OPTION_DIR,  OPTION_ALIGN, OPTION_OFFSET, OPTION_SKIP_UNREADABLE,
        OPTION_JOB,    OPTION_RANK, OPTION_PID,   OPTION_HOST};
    buffer_printf(line, "profctl %s", command);
    FOR_EACH_STRING (name, &view->named) {
        buffer_append_string(line, name[0] == '-' ? " -s" : "");
        shell_append_word(line, name);
    }
    for (size_t index = 0; index < COUNT_OF(kept); index++)
        append_option(line, view->arguments, kept[index]);
}

void export_command_begin(struct buffer *line, const struct view *view)
{
    view_command_begin(line, "export", view);
}
