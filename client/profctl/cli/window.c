#include "client/profctl/cli/window.h"

#include "client/profctl/cli/messages.h"
#include "common/clock.h"
#include "common/json.h"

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

int window_parse_steps(const struct arguments *arguments, enum option option, struct window *window)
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

int window_parse(const struct arguments *arguments, struct window *window)
{
    bool has_ends = option_value(arguments, OPTION_FROM) || option_value(arguments, OPTION_TO);
    bool has_last = option_value(arguments, OPTION_LAST);
    const char *steps = option_value(arguments, OPTION_STEPS);
    *window = (struct window){.from = {TIME_AFTER_START, 0},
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

static int append_list(struct buffer *json, const struct arguments *arguments, enum option option)
{
    const struct words *values = &arguments->values[option];
    for (size_t index = 0; index < values->count; index++) {
        AUTO_FREE char *copy = strdup(values->items[index]);
        for (char *rest = copy, *word = NULL; (word = strsep(&rest, ","));) {
            int64_t number = 0;
            if (option != OPTION_HOST && parse_integer(word, &number) < 0)
                return SAY_USAGE("--%s '%s' is not a number, nor a list such as 0,3",
                                 option_name(option), values->items[index]);
            buffer_append_byte(json, json->size ? ',' : '[');
            if (option == OPTION_HOST)
                json_append_string(json, text_of(word));
            else
                json_append_integer(json, number);
        }
    }
    buffer_append_string(json, json->size ? "]" : "");
    return 0;
}

int selection_request_parse(const struct arguments *arguments, struct selection_request *request)
{
    request->categories = arguments->values[OPTION_CATEGORY].items;
    request->category_count = arguments->values[OPTION_CATEGORY].count;
    request->filter.job = option_value(arguments, OPTION_JOB);
    if (window_parse(arguments, &request->window) ||
        option_duration(arguments, OPTION_MIN_DUR, &request->least_dur) ||
        append_list(&request->filter.ranks, arguments, OPTION_RANK) ||
        append_list(&request->filter.pids, arguments, OPTION_PID) ||
        append_list(&request->filter.hosts, arguments, OPTION_HOST))
        return EXIT_USAGE;
    return 0;
}

int clock_offsets_parse(const struct arguments *arguments, struct clock_offset *offsets)
{
    for (size_t index = 0; index < arguments->values[OPTION_OFFSET].count; index++) {
        const char *text = arguments->values[OPTION_OFFSET].items[index];
        const char *equals = strrchr(text, '=');
        int64_t amount = 0;
        if (!equals || equals == text ||
            parse_duration(equals + 1 + (equals[1] == '+' || equals[1] == '-'), &amount) < 0 ||
            amount > MOST_CLOCK_OFFSET)
            return SAY_USAGE("--offset '%s' is not a host or session and what to add to its times; "
                             "write node7=-1.5ms",
                             text);
        offsets[index] = (struct clock_offset){{text, (size_t)(equals - text)},
                                               equals[1] == '-' ? -amount : amount};
    }
    return 0;
}
