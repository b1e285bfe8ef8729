#include "client/profctl/control/private_copy.h"

#include "client/profctl/cli/messages.h"
#include "common/temporary_file.h"

#include <signal.h>
#include <unistd.h>

static FILE *open_nameless(void)
{
    int file = temporary_file_open(temporary_folder());
    if (file < 0)
        return NULL;
    FILE *stream = fdopen(file, "w+");
    if (!stream)
        close(file);
    return stream;
}

static int report_unwritable(void)
{
    return SAY_FAILURE("cannot keep a copy in %s: %m; TMPDIR chooses another folder",
                       temporary_folder());
}

static int receive(struct daemon_link *link, uint64_t size, FILE *file)
{
    Profd__Request request = PROFD__REQUEST__INIT;
    request.command = PROFD__COMMAND__FETCH;
    for (uint64_t received = 0;;) {
        CLEANUP(message_arena_free) struct message_arena memory = {0};
        const Profd__Reply *reply = daemon_link_exchange_slowly(link, &request, &memory);
        if (daemon_link_report(link, reply) != 0)
            return EXIT_FAILURE;
        if (reply->data.len == 0)
            return received == size ? 0 : SAY_FAILURE("the daemon's copy was cut short; try again");
        if (fwrite(reply->data.data, reply->data.len, 1, file) != 1 || fflush(file) != 0)
            return report_unwritable();
        received += reply->data.len;
        progress_show("fetching", received, size);
    }
}

int private_copy_fetch(struct daemon_link *link, const char *session,
                       const struct window_options *window, FILE **file)
{
    signal(SIGXFSZ, SIG_IGN);
    *file = open_nameless();
    if (!*file)
        return report_unwritable();
    struct window_request wanted;
    window_describe(window, &wanted);
    Profd__Request request = PROFD__REQUEST__INIT;
    request.command = PROFD__COMMAND__SAVE;
    request.session = (char *)session;
    request.save = &wanted.save;
    const Profd__Reply *reply = daemon_link_exchange_slowly(link, &request, &link->replies);
    if (daemon_link_report(link, reply) != 0)
        return EXIT_FAILURE;
    say("this has only your own processes, as you are not in the group %s", link->status->group);
    return receive(link, reply->size, *file);
}
