#include "daemon/base/log.h"

#include "common/clock.h"
#include "common/units.h"
#include "common/utf8.h"
#include "daemon/base/threads.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MESSAGES_PER_PERIOD = 20
};

#define PERIOD (10 * SECOND)

/* The variable is inherited by programs whose messages go elsewhere, so it names the stream. */
static bool goes_to_journal(void)
{
    const char *stream = getenv("JOURNAL_STREAM");
    struct stat status;
    if (!stream || fstat(STDERR_FILENO, &status) < 0)
        return false;
    char own[64];
    snprintf(own, sizeof own, "%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
    return strcmp(stream, own) == 0;
}

static void write_line(const char *format, va_list arguments)
{
    char message[2048];
    vsnprintf(message, sizeof message, format, arguments);
    AUTO_BUFFER line = {0};
    /* The journal adds the time and the name itself. */
    if (!goes_to_journal())
        buffer_printf(&line, "%s profd: ", format_time(clock_read(CLOCK_REALTIME)).text);
    utf8_append_printable(&line, text_of(message));
    fprintf(stderr, "%s\n", buffer_string(&line));
}

void log_message(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    write_line(format, arguments);
    va_end(arguments);
}

static bool is_allowed(void)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static int64_t period_end;
    static unsigned count;
    AUTO_LOCK(&lock);
    if (monotonic_now() >= period_end) {
        if (count > MESSAGES_PER_PERIOD)
            log_message("%u more messages like these were left out", count - MESSAGES_PER_PERIOD);
        period_end = monotonic_now() + PERIOD;
        count = 0;
    }
    return ++count <= MESSAGES_PER_PERIOD;
}

void log_limited(const char *format, ...)
{
    if (!is_allowed())
        return;
    va_list arguments;
    va_start(arguments, format);
    write_line(format, arguments);
    va_end(arguments);
}
