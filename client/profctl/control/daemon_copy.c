#include "client/profctl/control/daemon_copy.h"

#include "client/profctl/cli/messages.h"
#include "common/temporary_file.h"

#include <signal.h>
#include <unistd.h>

/* A copy takes as long as it takes. */
#define COPY_PATIENCE DAY

/* Room for what a `Save` points to. */
struct save_message {
    Profd__Save save;
    Profd__Time times[2];
    Profd__Number steps[2];
    Profd__StacksWanted for_stacks;
};

static Profd__Time *describe_time(Profd__Time *message, struct typed_time time, int64_t shift)
{
    profd__time__init(message);
    message->origin = (Profd__TimeBase)time.base;
    message->nanoseconds = time.nanoseconds;
    message->shift = shift;
    return message;
}

static void describe_window(const struct window *window, struct save_message *message)
{
    Profd__Save *save = &message->save;
    int64_t before = window->width / 2;
    if (window->has_middle) {
        save->from = describe_time(&message->times[0], window->middle, -before);
        save->to = describe_time(&message->times[1], window->middle, window->width - before);
    } else {
        if (!time_is_left_out(window->from, TIME_AFTER_START))
            save->from = describe_time(&message->times[0], window->from, 0);
        save->to = describe_time(&message->times[1], window->to, 0);
    }
    if (!window->has_steps)
        return;
    profd__number__init(save->first_step = &message->steps[0]);
    profd__number__init(save->last_step = &message->steps[1]);
    save->first_step->value = window->first_step;
    save->last_step->value = window->last_step;
}

static int request_copy(struct daemon_link *link, const char *session, const struct window *window,
                        struct save_message *message, uint64_t *size)
{
    describe_window(window, message);
    Profd__Request request = daemon_request(PROFD__COMMAND__SAVE, session);
    request.save = &message->save;
    /* A named copy is of a window that has been flushed already. */
    request.wants_dumps = link->wants_dumps && !message->save.name[0];
    const Profd__Reply *reply =
        daemon_link_exchange_within(link, &request, COPY_PATIENCE, &link->replies);
    *size = reply ? reply->size : 0;
    return daemon_link_report(link, reply);
}

int daemon_copy_save(struct daemon_link *link, const char *session,
                     const struct selection *selection, const char *name, uint64_t *size)
{
    const struct hash_map *processes = selection->processes;
    AUTO_FREE int64_t *ids = calloc(processes ? processes->count + 1 : 1, sizeof *ids);
    if (!ids)
        return SAY_FAILURE("out of memory");
    struct save_message message = {PROFD__SAVE__INIT};
    size_t position = 0;
    for (struct map_key key; processes && hash_map_next(processes, &position, &key);)
        ids[message.save.n_process_ids++] = (int64_t)key.first;
    message.save.process_ids = ids;
    message.save.name = (char *)name;
    struct window window = {.from = {TIME_STORED, selection->from},
                            .to = {TIME_STORED, selection->to}};
    return request_copy(link, session, &window, &message, size);
}

/* ---- Over the socket ---- */

static int report_unwritable(void)
{
    return SAY_FAILURE("cannot keep a copy in %s: %m; TMPDIR chooses another folder",
                       temporary_folder());
}

static int receive(struct daemon_link *link, uint64_t size, FILE *file)
{
    Profd__Request request = daemon_request(PROFD__COMMAND__FETCH, "");
    for (uint64_t received = 0;;) {
        CLEANUP(message_arena_free) struct message_arena memory = {0};
        const Profd__Reply *reply =
            daemon_link_exchange_within(link, &request, COPY_PATIENCE, &memory);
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

static void describe_stacks(struct process_filter *filter, struct save_message *message)
{
    Profd__StacksWanted *wanted = message->save.for_stacks = &message->for_stacks;
    profd__stacks_wanted__init(wanted);
    wanted->job = (char *)(filter->job ? filter->job : "");
    wanted->ranks = (char *)buffer_string(&filter->ranks);
    wanted->pids = (char *)buffer_string(&filter->pids);
    wanted->hosts = (char *)buffer_string(&filter->hosts);
}

int daemon_copy_fetch(struct daemon_link *link, const char *session, const struct window *window,
                      struct process_filter *for_stacks, FILE **file)
{
    signal(SIGXFSZ, SIG_IGN);
    int descriptor = temporary_file_open(temporary_folder());
    *file = descriptor < 0 ? NULL : fdopen(descriptor, "w+");
    if (descriptor >= 0 && !*file)
        close(descriptor);
    if (!*file)
        return report_unwritable();
    struct save_message message = {PROFD__SAVE__INIT};
    if (for_stacks)
        describe_stacks(for_stacks, &message);
    uint64_t size = 0;
    if (request_copy(link, session, window, &message, &size) != 0)
        return EXIT_FAILURE;
    say("this has only your own processes, as you are not in the group %s", link->status->group);
    return receive(link, size, *file);
}
