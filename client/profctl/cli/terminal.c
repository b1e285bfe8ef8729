#include "client/profctl/cli/terminal.h"

#include "common/clock.h"
#include "common/locations.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

/* The alternate screen, with no cursor and no wrapping. */
#define ENTER "\033[?1049h\033[?25l\033[?7l"
#define LEAVE "\033[m\033[?7h\033[?25h\033[?1049l"

static const int leaving_signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP};

static struct termios usual_modes;
static bool has_keyboard;
static volatile sig_atomic_t is_entered;
static volatile sig_atomic_t needs_drawing;

bool terminal_has_screen(void)
{
    const char *kind = environment_value("TERM");
    return isatty(STDOUT_FILENO) && kind && strcmp(kind, "dumb") != 0;
}

struct page terminal_page(void)
{
    struct winsize size = {0};
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) < 0)
        return (struct page){SIZE_MAX, SIZE_MAX};
    return (struct page){size.ws_col ? size.ws_col : 80U, size.ws_row ? size.ws_row : 24U};
}

/* This and the three after it also run in signal handlers. */
static void put(struct text text)
{
    while (text.size > 0) {
        ssize_t size = write(STDOUT_FILENO, text.data, text.size);
        if (size <= 0)
            return;
        text = (struct text){text.data + size, text.size - (size_t)size};
    }
}

static void take_screen(void)
{
    struct termios modes = usual_modes;
    modes.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
    modes.c_cc[VMIN] = 1;
    modes.c_cc[VTIME] = 0;
    is_entered = needs_drawing = true;
    if (has_keyboard)
        tcsetattr(STDIN_FILENO, TCSANOW, &modes);
    put(text_of(ENTER));
}

/* Under a parent that stops first, the shell may have the terminal again, with modes of its own. */
static void restore_modes(void)
{
    sigset_t held;
    sigset_t usual;
    sigemptyset(&held);
    sigaddset(&held, SIGTTOU);
    sigprocmask(SIG_BLOCK, &held, &usual);
    pid_t owner = tcgetpgrp(STDIN_FILENO);
    if (owner < 0 || owner == getpgrp())
        tcsetattr(STDIN_FILENO, TCSANOW, &usual_modes);
    sigprocmask(SIG_SETMASK, &usual, NULL);
}

void terminal_leave(void)
{
    if (!is_entered)
        return;
    put(text_of(LEAVE));
    if (has_keyboard)
        restore_modes();
    is_entered = false;
}

/* Lets the signal do what it would have done, which returns only if that was to stop. */
static void leave_for_signal(int number)
{
    int saved_errno = errno;
    bool was_entered = is_entered;
    terminal_leave();
    struct sigaction own;
    sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, &own);
    raise(number);
    sigaction(number, &own, NULL);
    if (was_entered)
        take_screen();
    errno = saved_errno;
}

static void note_resize(int number)
{
    (void)number;
    needs_drawing = true;
}

static void handle(int number, void (*handler)(int))
{
    struct sigaction action;
    if (sigaction(number, NULL, &action) == 0 && action.sa_handler != SIG_IGN)
        sigaction(number,
                  &(struct sigaction){.sa_handler = handler, .sa_flags = SA_RESTART | SA_NODEFER},
                  NULL);
}

void terminal_enter(void)
{
    has_keyboard = tcgetattr(STDIN_FILENO, &usual_modes) == 0;
    for (size_t index = 0; index < COUNT_OF(leaving_signals); index++)
        handle(leaving_signals[index], leave_for_signal);
    handle(SIGWINCH, note_resize);
    take_screen();
}

void terminal_show(const struct page *page)
{
    AUTO_BUFFER screen = {0};
    buffer_append_string(&screen, "\033[H");
    /* A newline on the last line would scroll. */
    bool is_full = page->line_count >= page->height && page->text.size > 0;
    buffer_append(&screen, page->text.data, page->text.size - is_full);
    buffer_append_string(&screen, is_full ? "" : "\033[J");
    put(buffer_text(&screen));
}

static bool is_told_to_quit(void)
{
    char keys[64];
    ssize_t count = read(STDIN_FILENO, keys, sizeof keys);
    return count <= 0 || memchr(keys, 'q', (size_t)count) || memchr(keys, 'Q', (size_t)count);
}

enum terminal_event terminal_wait(int64_t deadline)
{
    /* These get through only in ppoll, so that none can come just before it and be missed. */
    sigset_t held;
    sigset_t usual;
    sigemptyset(&held);
    sigaddset(&held, SIGWINCH);
    sigaddset(&held, SIGTSTP);
    sigprocmask(SIG_BLOCK, &held, &usual);
    bool has_quit = false;
    for (bool is_first = true;
         !has_quit && !needs_drawing && (is_first || monotonic_now() < deadline);
         is_first = false) {
        struct pollfd files[] = {{is_entered && has_keyboard ? STDIN_FILENO : -1, POLLIN},
                                 {STDOUT_FILENO, 0}};
        struct timespec left = timespec_of(CLAMP(deadline - monotonic_now(), 0, DAY));
        if (ppoll(files, COUNT_OF(files), &left, &usual) > 0)
            has_quit = files[1].revents != 0 || is_told_to_quit();
    }
    bool must_draw = needs_drawing;
    needs_drawing = false;
    sigprocmask(SIG_SETMASK, &usual, NULL);
    if (has_quit)
        return TERMINAL_QUIT;
    return must_draw ? TERMINAL_NEEDS_DRAWING : TERMINAL_TIME_IS_UP;
}
