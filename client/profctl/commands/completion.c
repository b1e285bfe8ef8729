/*
 * `profctl --complete WORD... PREFIX`, which the shells' completions call. The words are those of
 * the command line between `profctl` and the one that is being typed.
 *
 * The first line says what the shell should add by itself: "nothing", "files", "folders", or
 * "command N" if another program's command line starts at word N, counted from 1. Each further line
 * is a candidate.
 */
#include "client/profctl/commands/commands.h"
#include "client/profctl/control/catalog.h"
#include "schema/session/session_file.h"

#include <unistd.h>

/* A daemon that does not answer must not hold up the shell. */
enum {
    PATIENCE_SECONDS = 3
};

/* What the finished words say. */
struct line {
    const struct command *command;
    struct arguments arguments; /* they point into the words */
    enum option awaited;        /* the option whose value comes next, else OPTION_COUNT */
    bool has_ended_options;
    size_t program_place; /* where another program's command line starts, else 0 */
    const char *prefix;
};

static void offer(const struct line *line, const char *candidate)
{
    if (starts_with(candidate, line->prefix))
        puts(candidate);
}

static void offer_options(const struct line *line)
{
    for (enum option option = 0; option < OPTION_COUNT; option++) {
        char spelling[64];
        snprintf(spelling, sizeof spelling, "--%s", option_name(option));
        if (command_takes(line->command, option))
            offer(line, spelling);
    }
    offer(line, "--help");
}

static void offer_choices(const struct line *line, const char *choices)
{
    AUTO_FREE char *copy = strdup(choices);
    for (char *rest = copy; rest;)
        offer(line, strsep(&rest, "|"));
}

static void offer_sessions(const struct line *line)
{
    AUTO_DAEMON_LINK link = {&line->arguments, UNPRIVILEGED_LAST};
    AUTO_BUFFER folder = {0};
    AUTO_BUFFER names = {0};
    fflush(stdout);
    alarm(PATIENCE_SECONDS);
    if (catalog_folder(&link, &folder) != 0)
        return;
    /* An unprivileged user may not list the service's folder, but may read `recent` through the
     * daemon. */
    if (session_list(buffer_string(&folder), &names) < 0 &&
        daemon_link_find_session(&link, SESSION_RECENT))
        offer(line, SESSION_RECENT);
    FOR_EACH_STRING (name, &names)
        offer(line, name);
}

static void complete_value(const struct line *line)
{
    const char *kind = option_value_name(line->awaited);
    bool is_session = strcmp(kind, "SESSION") == 0;
    if (is_session || strcmp(kind, "FILE") == 0 || strcmp(kind, "PATH") == 0)
        puts("files");
    else
        puts(strcmp(kind, "DIR") == 0 ? "folders" : "nothing");
    if (is_session)
        offer_sessions(line);
    if (option_choices(line->awaited))
        offer_choices(line, option_choices(line->awaited));
}

/* An operand is a session unless it is called FILE, and no file if it is called NAME. */
static void complete_operand(const struct line *line)
{
    const char *operands = line->command->operands;
    puts(starts_with(operands, "[NAME") ? "nothing" : "files");
    if (!starts_with(operands, "FILE"))
        offer_sessions(line);
}

static void read_word(struct line *line, char **word, size_t place)
{
    char *attached = NULL;
    if (line->awaited != OPTION_COUNT) {
        /* bash makes three words of --dir=x. */
        if (strcmp(*word, "=") == 0)
            return;
        line->arguments.values[line->awaited] = (struct words){word, 1, 0};
        line->awaited = OPTION_COUNT;
    } else if (!line->has_ended_options && strcmp(*word, "--") == 0) {
        line->has_ended_options = true;
    } else if (!line->has_ended_options && (*word)[0] == '-' && (*word)[1]) {
        enum option option = command_find_option(line->command, *word, &attached);
        if (option != OPTION_COUNT && attached) {
            *word = attached;
            line->arguments.values[option] = (struct words){word, 1, 0};
        } else if (option != OPTION_COUNT && option_value_name(option)[0]) {
            line->awaited = option;
        }
    } else if (line->command->operands_end_options) {
        line->program_place = place;
    }
}

static void complete_arguments(const struct line *line, size_t place)
{
    bool wants_option = line->prefix[0] == '-' && !line->has_ended_options;
    if (line->program_place) {
        printf("command %zu\n", line->program_place);
    } else if (line->awaited != OPTION_COUNT) {
        complete_value(line);
    } else if (wants_option || line->command->most_operands == 0) {
        puts("nothing");
        offer_options(line);
    } else if (line->command->operands_end_options) {
        printf("command %zu\n", place);
    } else {
        complete_operand(line);
    }
}

int completion_print(const struct command *const *commands, size_t command_count, char **words)
{
    /* Until the command is named, only the options that all of them take are known. */
    static const struct command unnamed;
    struct line line = {.command = &unnamed, .awaited = OPTION_COUNT};
    size_t place = 1;
    for (; words[1]; words++, place++) {
        bool may_be_name = line.command == &unnamed && line.awaited == OPTION_COUNT;
        if (!line.program_place)
            read_word(&line, words, place);
        for (size_t index = 0; may_be_name && index < command_count; index++) {
            if (strcmp(commands[index]->name, *words) == 0)
                line.command = commands[index];
        }
    }
    line.prefix = *words;
    if (line.command != &unnamed || line.awaited != OPTION_COUNT || line.prefix[0] == '-') {
        complete_arguments(&line, place);
        return 0;
    }
    puts("nothing");
    for (size_t index = 0; index < command_count; index++)
        offer(&line, commands[index]->name);
    return 0;
}
