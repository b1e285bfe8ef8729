#include "client/lib/sender.h"

#include "client/include/profd_threads.h"
#include "client/lib/modules.h"
#include "client/lib/pump.h"
#include "client/lib/shared_memory.h"
#include "client/lib/slots.h"

#include <dirent.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#define THREAD_NAME "profd-sender"
#define RECORDING_PERIOD (100 * MILLISECOND)
#define IDLE_PERIOD SECOND

/* The longest that exit is held up. It waits for the daemon only if that cannot salvage. */
#define EXIT_PATIENCE (200 * MILLISECOND)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* "pump": after modules, before slots */

static struct {
    struct pump pump;
    bool is_asleep;
    bool is_draining;
    bool is_exit_wanted;
    bool is_exit_done;
    bool has_ended;
    unsigned lock_waiters;
} sender;

/* A pair of sockets: unlike a pipe it cannot raise SIGPIPE, and unlike an eventfd it has an inode
 * by which to tell that it is still ours. The lock guards the pair alone and is never waited for
 * by an emitting thread. */
static struct {
    pthread_mutex_t lock;
    struct descriptor listening;
    struct descriptor ringing;
} bell = {PTHREAD_MUTEX_INITIALIZER, {.number = -1}, {.number = -1}};

void sender_lock(void)
{
    __atomic_fetch_add(&sender.lock_waiters, 1, __ATOMIC_RELAXED);
    pthread_mutex_lock(&lock);
    __atomic_fetch_sub(&sender.lock_waiters, 1, __ATOMIC_RELAXED);
}

void sender_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

bool sender_is_draining(void)
{
    return LOAD_RELAXED(sender.is_draining);
}

static void close_bell(void)
{
    descriptor_close(&bell.listening);
    descriptor_close(&bell.ringing);
}

static void renew_bell(void)
{
    pthread_mutex_lock(&bell.lock);
    close_bell();
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair) == 0) {
        bell.listening = descriptor_adopt(pair[0]);
        bell.ringing = descriptor_adopt(pair[1]);
    }
    pthread_mutex_unlock(&bell.lock);
}

static void silence_bell(void)
{
    char byte = 0;
    if (!descriptor_is_ours(&bell.listening) || !descriptor_is_ours(&bell.ringing))
        renew_bell();
    else
        recv(bell.listening.number, &byte, 1, MSG_DONTWAIT);
}

static void ring_bell(void)
{
    if (pthread_mutex_trylock(&bell.lock) != 0)
        return;
    if (descriptor_is_ours(&bell.ringing))
        send(bell.ringing.number, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
    pthread_mutex_unlock(&bell.lock);
}

void sender_wake(void)
{
    if (!LOAD_RELAXED(sender.is_asleep) ||
        !__atomic_exchange_n(&sender.is_asleep, false, __ATOMIC_ACQ_REL))
        return;
    GUEST_SECTION(guest);
    ring_bell();
}

static bool run_pump(void)
{
    bool has_more = pump_run(&sender.pump);
    STORE_RELAXED(sender.is_draining, link_is_open(&sender.pump.link));
    return has_more;
}

static struct pollfd socket_wait(void)
{
    const struct link *link = &sender.pump.link;
    return (struct pollfd){link->socket.number, POLLIN | (link_has_unsent(link) ? POLLOUT : 0), 0};
}

/* Another thread may take the bytes that this one polls for, so the wait is short. */
static void wait_unlocked(int64_t deadline)
{
    struct pollfd wait = socket_wait();
    sender_unlock();
    poll(&wait, 1, MIN(milliseconds_until(deadline), 1));
    sender_lock();
}

static bool can_be_salvaged(const struct link *link)
{
    return !LOAD_RELAXED(shared_memory.header->has_private_slots) &&
           (link->has_control ? link->can_salvage : descriptor_is_ours(&shared_memory.memfd));
}

/* One round catches the last libraries and names, and a daemon that has just come back. */
static void prepare_for_exit(void)
{
    struct pump *pump = &sender.pump;
    int64_t deadline = monotonic_now() + EXIT_PATIENCE;
    modules_scan(true);
    sender_lock();
    pump->next_connect = 0;
    pump->is_exiting = true;
    pump_request_flush(pump);
    run_pump();
    while (link_is_open(&pump->link) && !can_be_salvaged(&pump->link) &&
           monotonic_now() < deadline) {
        if (pump->flushed_time >= pump->flush_time && !link_has_unsent(&pump->link))
            pump_say_goodbye(pump);
        else if (!run_pump())
            wait_unlocked(deadline);
    }
    sender_unlock();
    STORE_RELEASE(sender.is_exit_done, true);
}

/* A thread inherits its creator's policy, and a real-time sender could starve the job. */
static void give_up_real_time(void)
{
    int policy = sched_getscheduler(0);
    if (policy == SCHED_FIFO || policy == SCHED_RR)
        sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){0});
}

/* After pthread_exit in main, a process lives for as long as any thread does, so senders (there
 * is one for each copy of the library) must not outlast the program's threads. */
static bool program_has_ended(void)
{
    struct process_status status;
    if (slots_main_thread_is_attached() || procfs_process_status(0, &status) < 0 ||
        status.state != 'Z')
        return false;
    DIR *tasks = opendir("/proc/self/task");
    size_t others = 0;
    for (struct dirent *task = NULL; tasks && others < 2 && (task = readdir(tasks));) {
        char name[TASK_NAME_SIZE] = "";
        if (task->d_name[0] != '.')
            others += procfs_thread_name((pid_t)strtol(task->d_name, NULL, 10), name) < 0 ||
                      strcmp(name, THREAD_NAME) != 0;
    }
    if (tasks)
        closedir(tasks);
    return others == 1;
}

static void *run_sender(void *unused)
{
    profd_thread_v1 = (struct profd_thread *)&guest_ignored_thread;
    prctl(PR_SET_NAME, THREAD_NAME);
    give_up_real_time();
    for (;;) {
        modules_scan(true);
        sender_lock();
        silence_bell();
        /* Set first, so that a ring that fills during the round rings the bell. */
        STORE_RELEASE(sender.is_asleep, true);
        bool has_more = run_pump();
        bool is_recording = pump_is_recording(&sender.pump);
        if (is_recording && queue_free_size() < MAX_FRAME_SIZE)
            STORE_RELEASE(sender.is_asleep, false);
        struct pollfd waits[] = {socket_wait(), {bell.listening.number, POLLIN, 0}};
        sender_unlock();

        /* A mutex is not fair, and a fork must not wait for a whole backlog. */
        if (has_more && LOAD_RELAXED(sender.lock_waiters) > 0)
            sleep_for(50 * MICROSECOND);
        if (LOAD_ACQUIRE(sender.is_exit_wanted) && !LOAD_RELAXED(sender.is_exit_done)) {
            prepare_for_exit();
            continue;
        }
        if (has_more)
            continue;
        if (program_has_ended())
            break;
        poll(waits, COUNT_OF(waits),
             (int)((is_recording ? RECORDING_PERIOD : IDLE_PERIOD) / MILLISECOND));
    }
    prepare_for_exit();
    STORE_RELAXED(sender.is_draining, false);
    STORE_RELEASE(sender.has_ended, true);
    return unused;
}

static int create_thread(void)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): it is a mark, and is never followed */
    int error = pthread_create(&thread, NULL, run_sender, (void *)PROFD_SENDER_ARGUMENT);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error == 0)
        pthread_detach(thread);
    return -error;
}

int sender_start(bool is_forked)
{
    modules_scan(true);
    int result = pump_open(&sender.pump, is_forked);
    if (result < 0)
        return result;
    renew_bell();
    sender.is_draining = link_is_open(&sender.pump.link);
    return create_thread();
}

void sender_drop(void)
{
    pump_close(&sender.pump);
    close_bell();
    /* Another thread may have been ringing at the fork. */
    pthread_mutex_init(&bell.lock, NULL);
    memset(&sender, 0, sizeof sender);
}

static int flush_locked(int64_t deadline)
{
    struct pump *pump = &sender.pump;
    if (pump->next_connect != INT64_MAX)
        pump->next_connect = 0;
    pump->is_exiting = false;
    pump_request_flush(pump);
    int64_t wanted = pump->flush_time;
    uint64_t sequence = UINT64_MAX;
    for (;;) {
        bool has_more = run_pump();
        if (sequence == UINT64_MAX && pump->flushed_time >= wanted)
            sequence = pump->flushed_sequence;
        if (!link_is_open(&pump->link))
            return -ENOTCONN;
        if (pump->link.has_control && pump->link.queue.acknowledged >= sequence) {
            bool write_failed = pump->link.write_failed;
            pump->link.write_failed = false;
            return write_failed ? -EIO : 0;
        }
        if (monotonic_now() >= deadline)
            return -ETIMEDOUT;
        if (!has_more)
            wait_unlocked(deadline);
    }
}

int sender_flush(int64_t deadline)
{
    modules_scan(false);
    sender_lock();
    int result = flush_locked(deadline);
    sender_unlock();
    /* The sender may be asleep on a socket that has since been replaced. */
    sender_wake();
    return result;
}

void sender_at_exit(void)
{
    struct region_header *header = shared_memory.header;
    /* The work is the sender's: exit may have been called by a signal handler, on a thread that
     * holds malloc's lock or one of ours. */
    if (LOAD_ACQUIRE(header->epoch) != 0 && !LOAD_ACQUIRE(sender.has_ended)) {
        int64_t deadline = monotonic_now() + EXIT_PATIENCE;
        STORE_RELEASE(sender.is_exit_wanted, true);
        ring_bell();
        while (!LOAD_ACQUIRE(sender.is_exit_done) && monotonic_now() < deadline)
            sleep_for(50 * MICROSECOND);
    }
    STORE_RELAXED(header->exit_time, monotonic_now());
}
