#include "client/profctl/control/export_options.h"

#include "client/profctl/cli/messages.h"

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
        *format = &chrome_format;
    return say_outcome(file_name_check(path, &(*format)->file, chosen >= 0, &unsaid));
}

int export_prepare(const struct arguments *arguments, const struct export_format **format,
                   struct output *output)
{
    if (export_choose_format(arguments, format) != 0)
        return EXIT_USAGE;
    const char *path = option_value(arguments, OPTION_OUTPUT);
    return say_outcome(output_create(output, path, (*format)->file.is_database, &unsaid));
}

void say_exported(struct export_result *result)
{
    say("wrote %s: %s %s over %s, %s", result->path, format_count(result->events).text,
        plural(result->events, "event", "events"), format_duration(result->duration).text,
        format_size(result->size).text);
    say_notices(&result->caveats);
}

int export_and_say(struct view *view, const struct export_format *format, struct output *output)
{
    AUTO_EXPORT_RESULT result = {0};
    struct export_job job = {&view->session, &view->selection, .output = output, .result = &result,
                             .notices = &unsaid};
    int status = say_outcome(export_file(format, &job));
    if (status == 0)
        say_exported(&result);
    return status;
}
