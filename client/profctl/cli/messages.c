#include "client/profctl/cli/messages.h"

#include "common/clock.h"
#include "common/units.h"
#include "common/utf8.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#define FIRST_PROGRESS (400 * MILLISECOND)
#define PROGRESS_PERIOD (100 * MILLISECOND)

struct notices unsaid = {.on_progress = progress_show};

static int64_t progress_start;
static int64_t next_progress;
static bool is_progress_shown;
static struct buffer *diverted;

void messages_divert(struct buffer *latest)
{
    diverted = latest;
}

void progress_show(const char *what, uint64_t done, uint64_t total)
{
    int64_t now = monotonic_now();
    if (progress_start == 0) {
        progress_start = now;
        next_progress = isatty(STDERR_FILENO) ? now + FIRST_PROGRESS : INT64_MAX;
    }
    if (now < next_progress || diverted)
        return;
    next_progress = now + PROGRESS_PERIOD;
    is_progress_shown = true;
    if (total > 0)
        fprintf(stderr, "\r%s: %d%%\033[K", what, (int)(MIN(done, total) * 100 / total));
    else
        fprintf(stderr, "\r%s: %s\033[K", what, format_duration(now - progress_start).text);
}

void progress_clear(void)
{
    if (is_progress_shown)
        fputs("\r\033[K", stderr);
    is_progress_shown = false;
}

static void write_line(const char *prefix, const char *format, va_list arguments)
{
    char message[4096];
    vsnprintf(message, sizeof message, format, arguments);
    if (diverted) {
        buffer_clear(diverted);
        utf8_append_printable(diverted, text_of(message));
        return;
    }
    AUTO_BUFFER line = {0};
    utf8_append_printable(&line, text_of(message));
    progress_clear();
    fflush(stdout);
    fprintf(stderr, "%s%s\n", prefix, buffer_string(&line));
}

void say(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    write_line("profctl: ", format, arguments);
    va_end(arguments);
}

void say_more(const char *format, ...)
{
    if (diverted)
        return;
    va_list arguments;
    va_start(arguments, format);
    write_line("  ", format, arguments);
    va_end(arguments);
}

void say_notices(struct notices *notices)
{
    progress_clear();
    FOR_EACH_STRING (line, &notices->lines)
        (line[0] == NOTICE_DETAIL ? say_more : say)("%s", line + 1);
    buffer_clear(&notices->lines);
}

int say_outcome(int result)
{
    say_notices(&unsaid);
    return result >= 0 ? 0 : result == -EINVAL ? EXIT_USAGE : EXIT_FAILURE;
}
