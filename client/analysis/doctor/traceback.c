#include "client/analysis/doctor/traceback.h"

#define BEFORE_FILE "  File \""
#define BEFORE_LINE "\", line "
#define BEFORE_FUNCTION ", in "

static const char *next_line(const char *line)
{
    line += strcspn(line, "\n");
    return line + (*line == '\n');
}

static bool parse_frame(const char *line, struct stack_frame *frame)
{
    line += strspn(line, " ") > 2 ? strspn(line, " ") - 2 : 0;
    if (!starts_with(line, BEFORE_FILE))
        return false;
    const char *file = line + strlen(BEFORE_FILE);
    const char *file_end = memmem(file, strcspn(file, "\n"), BEFORE_LINE, strlen(BEFORE_LINE));
    if (!file_end)
        return false;
    char *rest = NULL;
    int64_t number = strtoll(file_end + strlen(BEFORE_LINE), &rest, 10);
    if (!starts_with(rest, BEFORE_FUNCTION))
        return false;
    rest += strlen(BEFORE_FUNCTION);
    *frame = (struct stack_frame){.function = {rest, strcspn(rest, "\n")},
                                  .file = {file, (size_t)(file_end - file)},
                                  .line = number};
    frame->is_users = file_is_users(frame->file);
    return true;
}

bool traceback_find_frame(const char *traceback, enum code_kind least, struct stack_frame *frame)
{
    bool is_found = false;
    for (const char *line = traceback; *line; line = next_line(line)) {
        struct stack_frame parsed;
        if (parse_frame(line, &parsed) && code_kind_of(&parsed) >= least) {
            bool is_within = is_found && function_is_comprehension(parsed.function) &&
                             text_equal(parsed.file, frame->file) && parsed.line >= frame->line;
            parsed.function = is_within ? frame->function : parsed.function;
            *frame = parsed;
            is_found = true;
        }
    }
    return is_found;
}

const char *traceback_quoted_message(const char *message)
{
    const char *quoted = NULL;
    bool is_after_frame = false;
    for (const char *line = message; *line; line = next_line(line)) {
        struct stack_frame frame;
        if (parse_frame(line, &frame)) {
            is_after_frame = true;
        } else if (is_after_frame && *line != ' ' && *line != '\n') {
            quoted = line;
            is_after_frame = false;
        }
    }
    return quoted;
}

static bool line_has(const char *line, const char *phrase)
{
    size_t size = strlen(phrase);
    for (; *line && *line != '\n'; line++) {
        if (strncasecmp(line, phrase, size) == 0)
            return true;
    }
    return false;
}

bool traceback_says(const char *text, const char *const *phrases)
{
    for (const char *line = text; *line; line = next_line(line)) {
        for (const char *const *phrase = phrases; *line != ' ' && *phrase; phrase++) {
            if (line_has(line, *phrase))
                return true;
        }
    }
    return false;
}
