#include "client/profctl/cli/window.h"

#include "client/analysis/session/step_window.h"
#include "client/profctl/cli/messages.h"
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

int window_parse_steps(const struct arguments *arguments, enum option option,
                       struct window_options *window)
{
    const char *text = option_value(arguments, option);
    if (!text)
        return 0;
    window->has_steps = true;
    window->first_step = INT64_MIN;
    window->last_step = INT64_MAX;
    const char *dots = strstr(text, "..");
    AUTO_FREE char *first = strndup(text, dots ? (size_t)(dots - text) : strlen(text));
    const char *last = dots ? dots + 2 : text;
    if (!first || (!first[0] && !last[0]) ||
        (first[0] && parse_integer(first, &window->first_step) < 0) ||
        (last[0] && parse_integer(last, &window->last_step) < 0))
        return SAY_USAGE("--%s '%s' is not a range of steps; write 100..110, 100, 100.. or ..110",
                         option_name(option), text);
    if (window->first_step > window->last_step)
        return SAY_USAGE("--%s '%s' runs backwards; write %s..%s", option_name(option), text, last,
                         first);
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
    bool is_moment = option_value(arguments, OPTION_AT);
    window->is_given = has_ends || has_last || window->has_middle || steps;
    if (is_moment && window->is_given)
        return SAY_USAGE("give either --at or a window");
    window->is_given |= is_moment;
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
    if (is_moment) {
        window->has_middle = true;
        return option_time(arguments, OPTION_AT, &window->middle);
    }
    return window_parse_steps(arguments, OPTION_STEPS, window);
}

static void say_extent(const struct session_summary *session, struct reader *reader)
{
    say_more(reader->members ? "the %s run for %s, from %s to %s"
                             : "session %s runs for %s, from %s to %s",
             session->name, format_duration(session->last_ts - session->first_ts).text,
             format_time(reader_wall_time_at(reader, session->first_ts)).text,
             format_time(reader_wall_time_at(reader, session->last_ts)).text);
}

/* A time that was left out gives way to the one that was given. */
static bool is_left_out(struct typed_time time, enum time_base base)
{
    return time.base == base && time.nanoseconds == 0;
}

static Profd__Time *describe_time(Profd__Time *message, struct typed_time time, int64_t shift)
{
    profd__time__init(message);
    message->origin = (Profd__TimeBase)time.base;
    message->nanoseconds = time.nanoseconds;
    message->shift = shift;
    return message;
}

void window_describe(const struct window_options *window, struct window_request *request)
{
    Profd__Save *save = &request->save;
    profd__save__init(save);
    int64_t before = window->width / 2;
    if (window->has_middle) {
        save->from = describe_time(&request->times[0], window->middle, -before);
        save->to = describe_time(&request->times[1], window->middle, window->width - before);
    } else {
        if (!is_left_out(window->from, TIME_AFTER_START))
            save->from = describe_time(&request->times[0], window->from, 0);
        save->to = describe_time(&request->times[1], window->to, 0);
    }
    if (!window->has_steps)
        return;
    profd__number__init(save->first_step = &request->steps[0]);
    profd__number__init(save->last_step = &request->steps[1]);
    save->first_step->value = window->first_step;
    save->last_step->value = window->last_step;
}

struct time_range window_times(const struct window_options *window,
                               const struct session_summary *session, struct reader *reader)
{
    int64_t from = reader_resolve_time(reader, session, window->from);
    int64_t to = reader_resolve_time(reader, session, window->to);
    if (is_left_out(window->from, TIME_AFTER_START))
        from = MIN(session->first_ts, MAX(to, session->start_ts));
    if (window->has_middle) {
        from = saturating_add(reader_resolve_time(reader, session, window->middle),
                              -(window->width / 2));
        to = saturating_add(from, window->width);
    }
    return (struct time_range){from, to};
}

int window_resolve(const struct window_options *window, const struct session_summary *session,
                   struct reader *reader)
{
    struct time_range times = window_times(window, session, reader);
    int64_t from = times.from;
    int64_t to = times.to;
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
