#include "client/profctl/window.h"

#include "client/profctl/messages.h"
#include "client/profctl/step_window.h"
#include "common/clock.h"

#include <inttypes.h>

struct short_text format_ts(int64_t ts)
{
    struct short_text result;
    snprintf(result.text, sizeof result.text, "@%" PRId64 ".%09" PRId64, ts / SECOND, ts % SECOND);
    return result;
}

static int option_time(const struct arguments *arguments, enum option option,
                       struct typed_time *time)
{
    const char *text = option_value(arguments, option);
    if (!text || parse_time(text, clock_read(CLOCK_REALTIME), time) == 0)
        return 0;
    say("--%s '%s' is not a time", option_name(option), text);
    say_more("a time is +12.5s (after the session's start), -5m (before its end), 14:03:20,");
    say_more("2026-03-01T14:03:20Z, or @1798170000.123456789 (seconds since 1970)");
    return EXIT_USAGE;
}

static int parse_steps(const char *text, struct window_options *window)
{
    window->has_steps = true;
    window->first_step = INT64_MIN;
    window->last_step = INT64_MAX;
    const char *dots = strstr(text, "..");
    AUTO_FREE char *first = strndup(text, dots ? (size_t)(dots - text) : strlen(text));
    const char *last = dots ? dots + 2 : text;
    if (!first || (!first[0] && !last[0]) ||
        (first[0] && parse_integer(first, &window->first_step) < 0) ||
        (last[0] && parse_integer(last, &window->last_step) < 0))
        return SAY_USAGE(
            "--steps '%s' is not a range of steps; write 100..110, 100, 100.. or ..110", text);
    if (window->first_step > window->last_step)
        return SAY_USAGE("--steps '%s' runs backwards; write %s..%s", text, last, first);
    return 0;
}

int window_parse(const struct arguments *arguments, struct window_options *window)
{
    bool has_ends = option_value(arguments, OPTION_FROM) || option_value(arguments, OPTION_TO);
    bool has_last = option_value(arguments, OPTION_LAST);
    const char *steps = option_value(arguments, OPTION_STEPS);
    *window = (struct window_options){.from = {TIME_AFTER_START, 0},
                                      .to = {TIME_BEFORE_END, 0},
                                      .has_middle = option_value(arguments, OPTION_AROUND),
                                      .width = 10 * SECOND};
    window->is_given = has_ends || has_last || window->has_middle || steps;
    if (has_ends + has_last + window->has_middle > 1)
        return SAY_USAGE("give only one of --from and --to, --last, and --around");
    if (option_value(arguments, OPTION_WIDTH) && !window->has_middle)
        return SAY_USAGE("--width goes with --around TIME");
    if (has_last)
        window->from.base = TIME_BEFORE_END;
    if (option_duration(arguments, OPTION_LAST, &window->from.nanoseconds) ||
        option_duration(arguments, OPTION_WIDTH, &window->width) ||
        option_time(arguments, OPTION_FROM, &window->from) ||
        option_time(arguments, OPTION_TO, &window->to) ||
        option_time(arguments, OPTION_AROUND, &window->middle))
        return EXIT_USAGE;
    return steps ? parse_steps(steps, window) : 0;
}

static int64_t resolve_time(struct typed_time time, const struct session_summary *session,
                            struct reader *reader)
{
    if (time.base == TIME_AFTER_START)
        return saturating_add(session->start_ts, time.nanoseconds);
    if (time.base == TIME_BEFORE_END)
        return session->last_ts - time.nanoseconds;
    return time.base == TIME_WALL_CLOCK ? reader_ts_at_wall_time(reader, time.nanoseconds)
                                        : time.nanoseconds;
}

static void say_extent(const struct session_summary *session, struct reader *reader)
{
    say_more("session %s runs for %s, from %s to %s", session->name,
             format_duration(session->last_ts - session->start_ts).text,
             format_time(reader_wall_time_at(reader, session->start_ts)).text,
             format_time(reader_wall_time_at(reader, session->last_ts)).text);
}

/* A time that was left out gives way to the one that was given. */
static bool is_left_out(struct typed_time time, enum time_base base)
{
    return time.base == base && time.nanoseconds == 0;
}

int window_resolve(const struct window_options *window, const struct session_summary *session,
                   struct reader *reader)
{
    int64_t from = resolve_time(window->from, session, reader);
    int64_t to = resolve_time(window->to, session, reader);
    if (window->has_middle) {
        from = saturating_add(resolve_time(window->middle, session, reader), -(window->width / 2));
        to = saturating_add(from, window->width);
    }
    if (from > to && !is_left_out(window->from, TIME_AFTER_START) &&
        !is_left_out(window->to, TIME_BEFORE_END)) {
        say("the window ends %s before it starts; --from must be the earlier time",
            format_duration(saturating_add(from, -to)).text);
        say_extent(session, reader);
        return EXIT_USAGE;
    }
    if (from < session->start_ts || to > session->last_ts || from > to) {
        bool is_outside = to <= session->start_ts || from >= session->last_ts;
        say("%s", is_outside ? "the window is outside the session, so it is empty"
                             : "the window reaches outside the session, and is cut to it");
        say_extent(session, reader);
    }
    struct selection *selection = &reader->selection;
    selection->from = CLAMP(from, session->start_ts, session->last_ts);
    selection->to = CLAMP(to, selection->from, session->last_ts);
    return window->has_steps ? step_window_narrow(reader, window->first_step, window->last_step)
                             : 0;
}
