#include "client/profctl/commands/commands.h"
#include "client/profctl/control/export_options.h"
#include "client/profctl/control/view.h"
#include "client/web/open/browser.h"
#include "client/web/open/page.h"
#include "client/web/open/server.h"
#include "common/temporary_file.h"

#include <fcntl.h>
#include <signal.h>

enum {
    BROWSER_CHECK_MILLISECONDS = 100
};

/* The file never has a name, and so vanishes however the process ends. */
static int export_trace(struct view *view, struct site *site)
{
    site->trace_file = temporary_file_open(temporary_folder());
    if (site->trace_file < 0)
        return SAY_FAILURE("cannot write a temporary trace in %s: %m; set TMPDIR to a folder that "
                           "exists and is yours",
                           temporary_folder());
    /* Publishing an output closes it, so it gets a descriptor of its own. */
    AUTO_OUTPUT output = {.shown_path = "a temporary trace"};
    output.file = fcntl(site->trace_file, F_DUPFD_CLOEXEC, 0);
    output.is_open = output.file >= 0;
    if (!output.is_open)
        return SAY_FAILURE("cannot write a temporary trace: %m; raise `ulimit -n`");
    signal(SIGXFSZ, SIG_IGN);
    int status = export_and_say(view, &chrome_format, &output);
    if (output.error != 0)
        say_more("set TMPDIR to a folder with more room than %s, or try a shorter window",
                 temporary_folder());
    site->trace_size = output.file_size;
    return status;
}

/* The view is closed before the wait, which may be long and must not hold a live session. */
static int fill_site(struct site *site, const struct arguments *arguments, const char *ui)
{
    AUTO_VIEW view = {0};
    int status = view_open_named(&view, arguments);
    if (status != 0)
        return status;
    page_write(&site->page, ui, view.session.summary.name);
    return site->page.failed ? SAY_FAILURE("out of memory") : export_trace(&view, site);
}

static int announce(const char *address, uint16_t port, bool starts_browser)
{
    if (forward_is_likely_needed())
        forward_explain(port, &unsaid);
    say_notices(&unsaid);
    say("%s; waiting until it has the trace, or for Ctrl-C",
        starts_browser ? "opening this address in a browser" : "open this address in a browser");
    puts(address);
    return fflush(stdout) == 0 ? 0 : SAY_FAILURE("cannot write to standard output: %m");
}

static int serve(struct server *server, struct site *site, bool starts_browser)
{
    char address[128];
    snprintf(address, sizeof address, "http://127.0.0.1:%u%s", server->port, site->secret_path);
    int status = announce(address, server->port, starts_browser);
    pid_t browser = 0;
    if (status == 0 && starts_browser) {
        site->is_secret_exposed = true;
        browser = browser_start(address, &unsaid);
    }
    while (status == 0 && !server->has_delivered) {
        int timeout = browser_is_running(&browser, &unsaid) ? BROWSER_CHECK_MILLISECONDS : -1;
        say_notices(&unsaid);
        status = say_outcome(server_take_turn(server, site, timeout, &unsaid));
    }
    if (status == 0)
        say("the Perfetto UI has the trace");
    return status;
}

static int open_in_browser(const struct arguments *arguments)
{
    const char *ui = NULL;
    int64_t port = 0;
    AUTO_SERVER server = {.listener = -1};
    AUTO_SITE site = {.trace_file = -1};
    if (say_outcome(ui_address_choose(option_value(arguments, OPTION_UI), &ui, &unsaid)) ||
        option_integer(arguments, OPTION_PORT, 0, UINT16_MAX, &port))
        return EXIT_USAGE;
    if (say_outcome(server_listen(&server, (uint16_t)port, &unsaid)) ||
        say_outcome(site_choose_secret(&site, &unsaid)))
        return EXIT_FAILURE;
    int status = fill_site(&site, arguments, ui);
    if (status != 0)
        return status;
    return serve(&server, &site, !option_value(arguments, OPTION_NO_BROWSER) && browser_exists());
}

const struct command command_open = {
    .name = "open",
    .operands = "[SESSION]...",
    .summary = "show a window in the Perfetto UI, in a browser",
    .description =
        "Exports a window and hands it to the Perfetto UI in your browser, from a secret address\n"
        "on 127.0.0.1. On a remote host it prints the `ssh -L` line that leads there. It ends\n"
        "once the UI has the trace, and leaves no file behind.\n",
    .examples = "  profctl open\n"
                "  profctl open baseline --steps 100..110 --rank 0\n"
                "  profctl open --last 30s --port 9100 --no-browser\n"
                "  profctl open --ui http://localhost:10000\n",
    .options = TAKES(UI) | TAKES(PORT) | TAKES(NO_BROWSER) | TAKES_READING,
    .most_operands = SIZE_MAX,
    .run = open_in_browser,
};
