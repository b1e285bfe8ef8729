/*
 * serial_job THREADS [DIGITS]: numbers its spans, so that a test can tell which were stored.
 *
 * Each thread stays inside a span "thread", and emits spans "work" whose argument `serial` is its
 * own index plus a multiple of THREADS. With DIGITS that is a string of such a size, which fills
 * queues sooner. Commands come as they do for puppet.c.
 */
#include <profd.h>

#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    MAX_THREADS = 16,
    MAX_DIGITS = 4000,
    NAP_MICROSECONDS = 500,
};

static int thread_count;
static int digits;
static atomic_llong *finished; /* by thread */
static atomic_llong targets[MAX_THREADS];
static atomic_int spans_between_naps;

static void emit_span(long long serial)
{
    PROFD_SCOPE("test", "work");
    if (digits == 0) {
        profd_arg_int("serial", serial);
        return;
    }
    char text[MAX_DIGITS + 1];
    snprintf(text, sizeof text, "%0*lld", digits, serial);
    profd_arg_string("serial", text);
}

static void *work(void *target)
{
    long index = (atomic_llong *)target - targets;
    while (targets[index] == 0)
        usleep(NAP_MICROSECONDS);
    PROFD_BEGIN("test", "thread");
    for (;;) {
        for (int count = 0; count < spans_between_naps && finished[index] < targets[index];
             count++) {
            emit_span(finished[index] * thread_count + index);
            finished[index]++;
        }
        usleep(NAP_MICROSECONDS);
    }
    return NULL;
}

/* Lets each thread emit so many more, and returns at once. */
static void allow(long long count, int pace)
{
    spans_between_naps = pace;
    for (int index = 0; index < thread_count; index++)
        targets[index] += count;
}

static long long await_threads(long long more)
{
    long long total = 0;
    for (int index = 0; index < thread_count; index++) {
        long long wanted = more > 0 ? finished[index] + more : LLONG_MAX;
        while (finished[index] < wanted && finished[index] < targets[index])
            usleep(NAP_MICROSECONDS);
        total += finished[index];
    }
    return total;
}

/* A thread may be past its check of the target, so each gets a last few to do. */
static long long halt(void)
{
    long long furthest = 0;
    int pace = atomic_exchange(&spans_between_naps, 0);
    for (int index = 0; index < thread_count; index++)
        furthest = finished[index] > furthest ? finished[index] : furthest;
    for (int index = 0; index < thread_count; index++)
        targets[index] = furthest + 2;
    spans_between_naps = pace;
    return await_threads(0);
}

/* The counts go into a file, where they outlive the process. */
static void keep_counts_in_file(void)
{
    size_t size = (size_t)thread_count * sizeof *finished;
    int file = open("finished", O_RDWR | O_CREAT | O_TRUNC, 0600);
    if (file < 0 || ftruncate(file, (off_t)size) < 0 ||
        mmap(finished, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0) == MAP_FAILED)
        exit(1);
    close(file);
}

static long long obey(const char *verb, long long number)
{
    if (strcmp(verb, "emit") == 0) {
        allow(number, 200);
        return await_threads(0);
    }
    if (strcmp(verb, "run") == 0) {
        allow(INT_MAX, (int)number);
        return await_threads(1);
    }
    if (strcmp(verb, "await") == 0)
        return await_threads(number);
    if (strcmp(verb, "halt") == 0)
        return halt();
    if (strcmp(verb, "flush") == 0)
        return profd_flush((int)number);
    if (strcmp(verb, "signal") == 0) {
        signal((int)number, SIG_DFL);
        return raise((int)number);
    }
    if (strcmp(verb, "_exit") == 0)
        _exit((int)number);
    fprintf(stderr, "serial_job: there is no command '%s'\n", verb);
    exit(2);
}

int main(int count, char **words)
{
    thread_count = count > 1 ? (int)strtol(words[1], NULL, 10) : 0;
    digits = count > 2 ? (int)strtol(words[2], NULL, 10) : 0;
    finished =
        mmap(NULL, sizeof targets, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (thread_count < 1 || thread_count > MAX_THREADS || finished == MAP_FAILED)
        return 2;
    if (getenv("KEEP_COUNTS"))
        keep_counts_in_file();
    for (int index = 0; index < thread_count; index++) {
        pthread_t thread;
        if (pthread_create(&thread, NULL, work, &targets[index]) != 0)
            return 1;
        pthread_detach(thread);
    }
    for (char line[256]; fgets(line, sizeof line, stdin);) {
        char *operand = line;
        const char *verb = strsep(&operand, " \n");
        printf("%lld\n", obey(verb, operand ? strtoll(operand, NULL, 10) : 0));
        fflush(stdout);
    }
    return 0;
}
