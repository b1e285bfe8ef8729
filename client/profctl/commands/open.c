#include "client/profctl/commands/commands.h"
#include "client/web/open/browser.h"
#include "client/web/open/forward.h"
#include "client/web/open/page.h"
#include "client/web/open/server.h"
#include "client/web/open/trace_file.h"
#include "client/web/open/ui_address.h"

enum {
    BROWSER_CHECK_MILLISECONDS = 100
};

/* The view is closed before the wait, which may be long and must not hold a live session. */
static int fill_site(struct site *site, const struct arguments *arguments, const char *ui)
{
    AUTO_VIEW view = {0};
    int status = view_open_named(&view, arguments);
    if (status != 0)
        return status;
    page_write(&site->page, ui, view.session.summary.name);
    if (site->page.failed)
        return SAY_FAILURE("out of memory");
    return trace_file_export(&view, &site->trace);
}

static int announce(const char *address, uint16_t port, bool starts_browser)
{
    if (forward_is_likely_needed())
        forward_explain(port);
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
    struct browser browser = {0};
    if (status == 0 && starts_browser) {
        site->is_secret_exposed = true;
        browser_start(&browser, address);
    }
    while (status == 0 && !server->has_delivered) {
        int timeout = browser_is_running(&browser) ? BROWSER_CHECK_MILLISECONDS : -1;
        status = server_take_turn(server, site, timeout);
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
    AUTO_SITE site = {.trace.file = -1};
    int status = ui_address_choose(arguments, &ui);
    if (status == 0)
        status = option_integer(arguments, OPTION_PORT, 0, UINT16_MAX, &port);
    if (status == 0)
        status = server_listen(&server, (uint16_t)port);
    if (status == 0)
        status = site_choose_secret(&site);
    if (status == 0)
        status = fill_site(&site, arguments, ui);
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
