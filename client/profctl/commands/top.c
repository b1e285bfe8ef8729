#include "client/profctl/cli/terminal.h"
#include "client/profctl/cli/top_frame.h"
#include "client/profctl/commands/commands.h"
#include "client/profctl/control/top_watch.h"

#include <signal.h>
#include <stdio_ext.h>

#define LEAST_INTERVAL (100 * MILLISECOND)

struct pace {
    int64_t interval;
    int64_t frames; /* 0 if it was not given */
};

static void draw(struct watch *watch, struct page *page)
{
    const char *problem = buffer_string(&watch->problem);
    if (!problem[0] && watch->is_interrupted)
        problem = "no daemon is recording this session";
    frame_draw(&watch->snapshot, watch_state(watch), problem, page);
}

static void print_frame(struct watch *watch)
{
    struct page page = {terminal_page().width, SIZE_MAX};
    draw(watch, &page);
    fputs(buffer_string(&page.text), stdout);
    buffer_free(&page.text);
}

/* False if the user quits before the deadline. */
static bool show_frame_until(struct watch *watch, int64_t deadline)
{
    enum terminal_event event = TERMINAL_NEEDS_DRAWING;
    while (event == TERMINAL_NEEDS_DRAWING) {
        struct page page = terminal_page();
        page.has_escapes = true;
        draw(watch, &page);
        terminal_show(&page);
        buffer_free(&page.text);
        event = terminal_wait(deadline);
    }
    return event != TERMINAL_QUIT;
}

static void follow_on_screen(struct watch *watch, struct pace pace)
{
    terminal_enter();
    int64_t frame = 1;
    for (; frame != pace.frames; frame++) {
        if (!show_frame_until(watch, saturating_add(monotonic_now(), pace.interval)))
            break;
        if (watch->is_live)
            watch_look_again(watch);
    }
    terminal_leave();
    if (frame == pace.frames)
        print_frame(watch);
}

/* A reader that has had enough is no failure. */
static bool is_still_read(void)
{
    if (fflush(stdout) == 0 && !ferror(stdout))
        return true;
    if (errno == EPIPE) {
        __fpurge(stdout);
        clearerr(stdout);
    }
    return false;
}

static int print_frames(struct watch *watch, struct pace pace, enum table_format format)
{
    signal(SIGPIPE, SIG_IGN);
    AUTO_TABLE table = frame_new_table(format);
    for (int64_t frame = 1;; frame++) {
        if (format == TABLE_ALIGNED) {
            fputs(frame > 1 ? "\n" : "", stdout);
            print_frame(watch);
        } else if (watch->problem.size > 0) {
            say("%s", buffer_string(&watch->problem));
        } else {
            frame_add_to_table(&watch->snapshot, &table);
        }
        if (!is_still_read() || frame >= pace.frames || !watch->is_live ||
            terminal_wait(saturating_add(monotonic_now(), pace.interval)) == TERMINAL_QUIT)
            break;
        watch_look_again(watch);
    }
    int status = format == TABLE_ALIGNED ? 0 : table_end(&table);
    is_still_read();
    return status;
}

static int top(const struct arguments *arguments)
{
    enum table_format format = arguments->format;
    struct pace pace = {.interval = SECOND};
    if (option_duration(arguments, OPTION_INTERVAL, &pace.interval) ||
        option_integer(arguments, OPTION_FRAMES, 1, INT32_MAX, &pace.frames))
        return EXIT_USAGE;
    if (pace.interval < LEAST_INTERVAL)
        return SAY_USAGE("--interval must be at least 100ms, as events are stored no more often");
    CLEANUP(watch_free) struct watch watch = {0};
    int status = watch_begin(&watch, arguments);
    if (status != 0)
        return status;
    if (!watch.is_live || format != TABLE_ALIGNED || pace.frames == 1 || !terminal_has_screen())
        return print_frames(&watch, pace, format);
    follow_on_screen(&watch, pace);
    return 0;
}

const struct command command_top = {
    .name = "top",
    .operands = "[SESSION]",
    .summary = "watch processes and ranks as they run",
    .description =
        "Shows each process's step, step time, GPU use, losses, innermost span and Python\n"
        "function, and the busiest functions and spans of the last 5 s. On a terminal it goes on\n"
        "until you press q. Into a pipe, or with --format csv or json, it prints one frame, or as\n"
        "many as --count says. A stopped session or a window gives one frame.\n",
    .examples = "  profctl top\n"
                "  profctl top recent --job 881234 --interval 5s\n"
                "  profctl top --count 60 --format csv > minute.csv\n",
    .options = TAKES(SESSION) | TAKES(INTERVAL) | TAKES(FRAMES) | TAKES(TABLE_FORMAT) | TAKES(DIR) |
               TAKES_WINDOW | TAKES_PROCESSES,
    .most_operands = 1,
    .prefers_live = true,
    .run = top,
};
