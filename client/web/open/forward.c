#include "client/web/open/browser.h"

#include <ifaddrs.h>
#include <limits.h>
#include <netdb.h>
#include <pwd.h>
#include <stdio.h>
#include <unistd.h>

/* The end of the SSH connection at which the user logged in. */
struct login {
    char address[64];
    char port[6];
};

static bool find_login(struct login *login)
{
    const char *connection = getenv("SSH_CONNECTION");
    return connection &&
           sscanf(connection, "%*s %*s %63[0-9a-fA-F.:] %5[0-9]", login->address, login->port) == 2;
}

bool forward_is_likely_needed(void)
{
    return getenv("SSH_CONNECTION") || !browser_has_display();
}

static bool has_address(const struct ifaddrs *interface, const char *address)
{
    char text[NI_MAXHOST];
    return interface->ifa_addr &&
           getnameinfo(interface->ifa_addr, sizeof(struct sockaddr_in6), text, sizeof text, NULL, 0,
                       NI_NUMERICHOST) == 0 &&
           strcmp(text, address) == 0;
}

/* A scheduler hands the login node's environment on to the node that runs the job. */
static bool is_on_another_host(const struct login *login)
{
    struct ifaddrs *interfaces = NULL;
    if (getifaddrs(&interfaces) < 0)
        return false;
    bool is_here = false;
    for (const struct ifaddrs *each = interfaces; each && !is_here; each = each->ifa_next)
        is_here = has_address(each, login->address);
    freeifaddrs(interfaces);
    return !is_here;
}

/* The line is there to be pasted into a shell. */
static bool is_plain_word(const char *word)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-";
    return word[0] && word[0] != '-' && word[strspn(word, plain)] == '\0';
}

static void append_user(struct buffer *line)
{
    const struct passwd *user = getpwuid(getuid());
    if (user && is_plain_word(user->pw_name))
        buffer_printf(line, "%s@", user->pw_name);
}

static void append_this_host(struct buffer *line)
{
    char name[HOST_NAME_MAX + 1] = "";
    gethostname(name, sizeof name - 1);
    append_user(line);
    buffer_append_string(line, is_plain_word(name) ? name : "HOST");
}

static void append_login(struct buffer *line, const struct login *login)
{
    if (strcmp(login->port, "22") != 0)
        buffer_printf(line, "-p %s ", login->port);
    append_user(line);
    buffer_append_string(line, login->address);
}

static void append_jump(struct buffer *line, const struct login *login)
{
    buffer_append_string(line, "-J ");
    append_user(line);
    buffer_printf(line, strchr(login->address, ':') ? "'[%s]':%s " : "%s:%s ", login->address,
                  login->port);
}

static void append_destination(struct buffer *line)
{
    struct login login;
    if (!find_login(&login)) {
        append_this_host(line);
    } else if (is_on_another_host(&login)) {
        append_jump(line, &login);
        append_this_host(line);
    } else {
        append_login(line, &login);
    }
}

void forward_explain(uint16_t port, struct notices *notices)
{
    AUTO_BUFFER destination = {0};
    append_destination(&destination);
    NOTICE(notices,
           "if your browser is on another machine, first run this there, with the host as you know "
           "it:");
    NOTICE_MORE(notices, "ssh -N -L %u:127.0.0.1:%u %s", port, port, buffer_string(&destination));
}
