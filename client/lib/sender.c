#include "client/lib/sender.h"

#include "client/include/profd_python.h"
#include "client/lib/allowance.h"
#include "client/lib/gpu.h"
#include "client/lib/modules.h"
#include "client/lib/pump.h"
#include "client/lib/shared_memory.h"
#include "client/lib/slots.h"

#include <dirent.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#define RECORDING_PERIOD (100 * MILLISECOND)
#define PERIOD_WITHOUT_BELL (5 * MILLISECOND)
#define IDLE_PERIOD SECOND

/* The longest that exit is held up. It waits for the daemon only if that cannot salvage, or has
 * just gone away; and then not to the last, so as to leave time for connecting. */
#define EXIT_PATIENCE (200 * MILLISECOND)
#define RESTART_MARGIN (50 * MILLISECOND)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* "pump": after modules, before slots */

enum duty {
    DUTY_WORKING,
    DUTY_DISMISSED,
    DUTY_AWAY,
    DUTY_NONE, /* the process has no room for it */
};

static struct {
    struct pump pump;
    enum duty duty;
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
    return LOAD_RELAXED(sender.is_draining) && LOAD_RELAXED(sender.duty) != DUTY_AWAY;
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
    if (allowance.may_have_bell &&
        socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair) == 0) {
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

/* Another thread may take the bytes that this one polls for, so the wait is short. It grows with
 * the time waited, or hundreds of waiting processes would starve the daemon that they wait for. */
static void wait_longer_unlocked(int64_t since, int64_t deadline)
{
    int64_t now = monotonic_now();
    int64_t pause = CLAMP((now - since) / 4, MILLISECOND / 2, RECORDING_PERIOD);
    struct pollfd wait = socket_wait();
    sender_unlock();
    poll(&wait, 1, milliseconds_until(MIN(deadline, now + pause)));
    sender_lock();
}

static void wait_unlocked(int64_t deadline)
{
    wait_longer_unlocked(monotonic_now(), deadline);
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
    for (; pump_expects_daemon(pump) && monotonic_now() < deadline - RESTART_MARGIN; run_pump()) {
        wait_longer_unlocked(deadline - EXIT_PATIENCE, deadline - RESTART_MARGIN);
        pump->next_connect = 0;
    }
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
                      !starts_with(name, HELPER_THREAD_PREFIX);
    }
    if (tasks)
        closedir(tasks);
    return others == 1;
}

static bool change_duty(enum duty from, enum duty to)
{
    return __atomic_compare_exchange_n(&sender.duty, &from, to, false, __ATOMIC_ACQ_REL,
                                       __ATOMIC_ACQUIRE);
}

static void *run_sender(void *unused)
{
    profd_thread_v1 = (struct profd_thread *)&guest_ignored_thread;
    prctl(PR_SET_NAME, HELPER_THREAD_PREFIX "sender");
    guest_give_up_real_time();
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
        int64_t next_round = monotonic_now() + (is_recording ? RECORDING_PERIOD : IDLE_PERIOD);
        if (is_recording && bell.listening.number < 0)
            next_round = monotonic_now() + PERIOD_WITHOUT_BELL;
        if (pump_expects_daemon(&sender.pump))
            next_round = MIN(next_round, sender.pump.next_connect);
        struct pollfd waits[] = {socket_wait(), {bell.listening.number, POLLIN, 0}};
        sender_unlock();

        /* A mutex is not fair, and a fork must not wait for a whole backlog. */
        if (has_more && LOAD_RELAXED(sender.lock_waiters) > 0)
            sleep_for(50 * MICROSECOND);
        if (LOAD_ACQUIRE(sender.is_exit_wanted) && !LOAD_RELAXED(sender.is_exit_done)) {
            prepare_for_exit();
            continue;
        }
        if (change_duty(DUTY_DISMISSED, DUTY_AWAY))
            return unused;
        if (has_more)
            continue;
        if (program_has_ended())
            break;
        poll(waits, COUNT_OF(waits), milliseconds_until(next_round));
    }
    gpu_end_thread();
    prepare_for_exit();
    STORE_RELAXED(sender.is_draining, false);
    STORE_RELEASE(sender.has_ended, true);
    return unused;
}

/* Returns what kept it from starting, or NULL. */
static const char *start_sending(void)
{
    if (!pump_take_memory(&sender.pump))
        return "a shortage of memory";
    sender_lock();
    bool has_thread = guest_start_thread(run_sender) == 0;
    if (has_thread) {
        pump_connect(&sender.pump);
        renew_bell();
        STORE_RELAXED(sender.is_draining, link_is_open(&sender.pump.link));
    }
    sender_unlock();
    return has_thread ? NULL : "a limit on threads (ulimit -u, or the cgroup's)";
}

static void say_hello_only(const char *obstacle)
{
    char gap[256];
    snprintf(gap, sizeof gap,
             "%s left a process no room to send its events; those that fit its rings are stored "
             "when it ends, and the rest are lost; raise that limit",
             obstacle);
    guest_debug("%s", gap);
    profd_collector_set_property("missing_sender", gap);
    sender.duty = DUTY_NONE;
    pump_drop_memory(&sender.pump);
    pump_connect(&sender.pump);
    link_close(&sender.pump.link);
    if (!allowance.may_keep_descriptors) {
        slots_add_spare();
        descriptor_close(&shared_memory.memfd);
    }
}

int sender_start(bool is_forked)
{
    modules_scan(true);
    int result = pump_open(&sender.pump, is_forked);
    if (result < 0)
        return result;
    const char *obstacle = allowance.obstacle ? allowance.obstacle : start_sending();
    if (obstacle)
        say_hello_only(obstacle);
    return 0;
}

static int64_t count_threads(void)
{
    struct process_status status;
    return procfs_process_status(0, &status) == 0 ? status.thread_count : 0;
}

bool sender_dismiss(void)
{
    if (count_threads() != 2 || !change_duty(DUTY_WORKING, DUTY_DISMISSED))
        return false;
    ring_bell();
    int64_t deadline = monotonic_now() + EXIT_PATIENCE;
    while (count_threads() == 2 && monotonic_now() < deadline)
        sleep_for(50 * MICROSECOND);
    return true;
}

void sender_recall(void)
{
    if (change_duty(DUTY_DISMISSED, DUTY_WORKING) || !change_duty(DUTY_AWAY, DUTY_WORKING))
        return;
    if (guest_start_thread(run_sender) < 0)
        STORE_RELEASE(sender.duty, DUTY_AWAY);
}

void sender_drop(void)
{
    pump_close(&sender.pump);
    close_bell();
    gpu_drop();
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
            wait_longer_unlocked(wanted, deadline);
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

void sender_await_control(int64_t deadline)
{
    const struct link *link = &sender.pump.link;
    sender_lock();
    for (run_pump(); link_is_open(link) && !link->has_control && monotonic_now() < deadline;
         run_pump())
        wait_unlocked(deadline);
    sender_unlock();
}

static int send_gpu_locked(int64_t deadline)
{
    struct pump *pump = &sender.pump;
    for (;;) {
        bool has_more = run_pump();
        if (!pump->gpu)
            return 0;
        if (!pump_is_recording(pump))
            return -ENOTCONN;
        if (has_more)
            continue;
        if (!link_is_open(&pump->link) || monotonic_now() >= deadline)
            return -ENOBUFS;
        wait_unlocked(deadline);
    }
}

int sender_send_gpu(Profd__Gpu *report, int64_t deadline)
{
    sender_lock();
    sender.pump.gpu = report;
    int result = send_gpu_locked(deadline);
    sender.pump.gpu = NULL;
    bool has_unsent = link_has_unsent(&sender.pump.link);
    sender_unlock();
    if (has_unsent)
        sender_wake();
    return result;
}

void sender_at_exit(void)
{
    struct region_header *header = shared_memory.header;
    /* The work is the sender's: exit may have been called by a signal handler, on a thread that
     * holds malloc's lock or one of ours. */
    if (LOAD_ACQUIRE(header->epoch) != 0 && !LOAD_ACQUIRE(sender.has_ended) &&
        LOAD_ACQUIRE(sender.duty) < DUTY_AWAY) {
        int64_t deadline = monotonic_now() + EXIT_PATIENCE;
        STORE_RELEASE(sender.is_exit_wanted, true);
        ring_bell();
        while (!LOAD_ACQUIRE(sender.is_exit_done) && monotonic_now() < deadline)
            sleep_for(50 * MICROSECOND);
    }
    STORE_RELAXED(header->exit_time, monotonic_now());
}
