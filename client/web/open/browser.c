#include "client/web/open/browser.h"

#include "common/locations.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#define REMEDY "open the address yourself, or set BROWSER"

bool browser_has_display(void)
{
    return environment_value("DISPLAY") || environment_value("WAYLAND_DISPLAY");
}

bool browser_exists(void)
{
    return environment_value("BROWSER") || browser_has_display();
}

static const char *commands(void)
{
    return environment_value("BROWSER") ? getenv("BROWSER") : "xdg-open";
}

static void append_command(struct buffer *script, const char *command, const char *address)
{
    bool places_address = strstr(command, "%s") != NULL;
    for (const char *mark; (mark = strstr(command, "%s")); command = mark + 2)
        buffer_printf(script, "%.*s%s", (int)(mark - command), command, address);
    buffer_printf(script, "%s %s", command, places_address ? "" : address);
}

/* By custom, BROWSER holds commands between colons, to be tried in turn. */
static void write_script(struct buffer *script, const char *address)
{
    AUTO_FREE char *list = strdup(commands());
    buffer_append_string(script, "false");
    for (char *rest = list, *command; (command = strsep(&rest, ":"));) {
        if (!command[0])
            continue;
        buffer_append_string(script, " || ");
        append_command(script, command, address);
    }
}

/* The browser outlives profctl, so it shares neither its pipes nor its Ctrl-C. */
static int spawn_detached(pid_t *pid, const char *script)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        posix_spawn_file_actions_addopen(&actions, stream, "/dev/null", O_RDWR, 0);
    sigset_t signals;
    sigfillset(&signals);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigdefault(&attributes, &signals);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF);
    const char *words[] = {"sh", "-c", script, NULL};
    int error = posix_spawn(pid, "/bin/sh", &actions, &attributes, (char **)words, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return -error;
}

pid_t browser_start(const char *address, struct notices *notices)
{
    AUTO_BUFFER script = {0};
    write_script(&script, address);
    pid_t pid = 0;
    int error = spawn_detached(&pid, buffer_string(&script));
    if (error < 0)
        NOTICE(notices, "cannot run '%s': %s; " REMEDY, commands(), strerror(-error));
    return error < 0 ? 0 : pid;
}

bool browser_is_running(pid_t *browser, struct notices *notices)
{
    if (*browser == 0)
        return false;
    int status = 0;
    if (waitpid(*browser, &status, WNOHANG) == 0)
        return true;
    *browser = 0;
    if (status != 0)
        NOTICE(notices, "'%s' %s; " REMEDY, commands(),
               WIFEXITED(status) && WEXITSTATUS(status) == 127 ? "was not found" : "failed");
    return false;
}
