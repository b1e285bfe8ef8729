#include "client/profctl/cli/installation.h"
#include "client/profctl/commands/commands.h"
#include "client/profctl/control/view.h"

#include <unistd.h>

/* The shell reads escapes inside double quotes, and nothing else there. */
static void append_load_command(struct buffer *command, struct text extension)
{
    buffer_append_string(command, ".load \"");
    for (size_t index = 0; index < extension.size; index++) {
        unsigned char byte = (unsigned char)extension.data[index];
        if (byte == '"' || byte == '\\' || byte < ' ')
            buffer_printf(command, "\\%03o", byte);
        else
            buffer_append_byte(command, (char)byte);
    }
    buffer_append_byte(command, '"');
}

static int find_session(const struct arguments *arguments, struct buffer *path)
{
    AUTO_VIEW view = {.takes_plain_export = true};
    int status = view_open_named(&view, arguments);
    if (status != 0)
        return status;
    if (view.private_copy)
        return SAY_FAILURE("the shell needs a file; make one with `profctl save %s -o FILE`",
                           view.session.summary.name);
    if (!view.session.is_plain_export)
        gaps_report_for(&view.session.reader, &view.selection, &unsaid);
    say_notices(&unsaid);
    const char *found = buffer_string(&view.path);
    buffer_printf(path, "%s%s", found[0] == '/' ? "" : "./", found);
    return 0;
}

static int shell(const struct arguments *arguments)
{
    AUTO_BUFFER path = {0};
    int status = find_session(arguments, &path);
    if (status != 0)
        return status;
    AUTO_BUFFER extension = {0};
    installation_path(&extension, "lib/profd/profd.so");
    if (access(buffer_string(&extension), R_OK) < 0)
        return SAY_FAILURE("cannot read %s: %m; install profd again", extension.data);
    AUTO_BUFFER load = {0};
    append_load_command(&load, buffer_text(&extension));
    if (isatty(STDIN_FILENO))
        say(".tables does not list spans and the other event tables; SELECT * FROM readme does");
    execlp("sqlite3", "sqlite3", "-readonly", "-header", "-cmd", ".timeout 5000", "-cmd",
           buffer_string(&load), buffer_string(&path), NULL);
    return SAY_FAILURE(
        "cannot run sqlite3: %m; install the sqlite3 package, or use `profctl query`");
}

const struct command command_shell = {
    .name = "shell",
    .operands = "[SESSION]",
    .summary = "open a session in the sqlite3 shell",
    .description =
        "Opens a session read-only in sqlite3, with the extension that gives it `spans`\n"
        "and the other event tables.\n",
    .examples = "  profctl shell\n"
                "  profctl shell baseline < analysis.sql\n",
    .options = TAKES(SESSION) | TAKES(DIR),
    .most_operands = 1,
    .run = shell,
};
