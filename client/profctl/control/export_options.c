#include "client/profctl/control/export_options.h"

#include "client/profctl/cli/messages.h"
#include "schema/codec/stack_event.h"

int export_choose_format(const struct arguments *arguments, const struct export_format **format)
{
    const char *path = option_value(arguments, OPTION_OUTPUT);
    if (!path)
        return SAY_USAGE("say where to write: -o trace.json, or -o - for standard output");
    int chosen = -1;
    if (option_choice(arguments, OPTION_TRACE_FORMAT, &chosen) != 0)
        return EXIT_USAGE;
    *format = chosen >= 0 ? export_formats[chosen] : export_format_for(path);
    if (!*format)
        *format = export_format_nearest(path);
    return say_outcome(file_name_check(path, &(*format)->file, chosen >= 0, &unsaid));
}

static int add_state(const char *name, unsigned *states)
{
    for (enum sample_state state = STATE_ON_CPU; state < STATE_END; state++) {
        if (strcmp(name, sample_state_name(state)) == 0) {
            *states |= 1U << state;
            return 0;
        }
    }
    return SAY_USAGE("--state '%s' is not one of %s", name, option_choices(OPTION_STATE));
}

int export_choose_states(const struct arguments *arguments, const struct export_format *format,
                         unsigned *states)
{
    const struct words *lists = &arguments->values[OPTION_STATE];
    if (!format->is_profile && lists->count > 0)
        return SAY_USAGE("--state is for a profile of stack samples; leave it out, or use "
                         "-o stacks.folded or -o stacks.pprof");
    if (format->is_profile && arguments_have_any(arguments, TAKES(CATEGORY) | TAKES(MIN_DUR)))
        return SAY_USAGE("--category and --min-dur choose spans, and a profile has only stack "
                         "samples; leave them out, or choose samples with --state");
    for (size_t index = 0; index < lists->count; index++) {
        AUTO_FREE char *copy = strdup(lists->items[index]);
        if (!copy)
            return SAY_FAILURE("out of memory");
        for (char *rest = copy, *name = NULL; (name = strsep(&rest, ","));) {
            if (add_state(name, states) != 0)
                return EXIT_USAGE;
        }
    }
    return 0;
}

int export_prepare(const struct arguments *arguments, const struct export_format **format,
                   struct output *output)
{
    unsigned states = 0;
    if (export_choose_format(arguments, format) != 0 ||
        export_choose_states(arguments, *format, &states) != 0)
        return EXIT_USAGE;
    const char *path = option_value(arguments, OPTION_OUTPUT);
    return say_outcome(output_create(output, path, (*format)->file.is_database, &unsaid));
}

void say_exported(struct export_result *result)
{
    const char *things = result->is_profile
                             ? plural(result->events, "stack sample", "stack samples")
                             : plural(result->events, "event", "events");
    say("wrote %s: %s %s over %s, %s", result->path, format_count(result->events).text, things,
        format_duration(result->duration).text, format_size(result->size).text);
    say_notices(&result->caveats);
}

int export_and_say(struct view *view, const struct export_format *format, struct output *output)
{
    AUTO_EXPORT_RESULT result = {0};
    struct export_job job = {&view->session, &view->selection, .output = output, .result = &result,
                             .notices = &unsaid};
    int status = export_choose_states(view->arguments, format, &job.states);
    if (status == 0)
        status = say_outcome(export_file(format, &job));
    if (status == 0)
        say_exported(&result);
    return status;
}
