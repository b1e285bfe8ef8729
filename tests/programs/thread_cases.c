/* Ways to create and end threads. Usage: thread_cases CASE [COUNT] */
#include <profd.h>

#include <dlfcn.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <threads.h>
#include <time.h>
#include <unistd.h>

#define EXPECT(condition)                                                                          \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "line %d: %s\n", __LINE__, #condition);                                \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)

static long count;
static sem_t has_started;
static sem_t may_end;

static pthread_t start(void *(*routine)(void *), void *argument, size_t stack_size)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    if (stack_size > 0)
        pthread_attr_setstacksize(&attributes, stack_size);
    pthread_t thread;
    EXPECT(pthread_create(&thread, &attributes, routine, argument) == 0);
    pthread_attr_destroy(&attributes);
    return thread;
}

static void *join(pthread_t thread)
{
    void *result = NULL;
    EXPECT(pthread_join(thread, &result) == 0);
    return result;
}

static void say_and_wait(const char *line)
{
    puts(line);
    fflush(stdout);
    for (int letter = 0; letter != EOF && letter != '\n';)
        letter = getchar();
}

static void name_self(const char *name)
{
    if (name)
        pthread_setname_np(pthread_self(), name);
}

static void *only_return(void *name)
{
    name_self(name);
    return name;
}

static void *call_exit(void *name)
{
    name_self(name);
    pthread_exit(name);
}

static void *idle(void *name)
{
    name_self(name);
    sem_post(&has_started);
    while (sem_wait(&may_end) != 0)
        continue;
    return NULL;
}

static void *emit(void *name)
{
    name_self(name);
    PROFD_SCOPE("test", "work");
    profd_arg_int("own_tid", gettid());
    profd_instant(profd_name("test", "mark"));
    return NULL;
}

static void *create_another(void *name)
{
    name_self(name);
    PROFD_SCOPE("test", "inner");
    return join(start(only_return, "grandchild", 0));
}

static int c11_routine(void *name)
{
    name_self(name);
    return -7;
}

static void endings(void)
{
    PROFD_SCOPE("test", "outer");
    EXPECT(strcmp(join(start(only_return, "returns", 0)), "returns") == 0);
    EXPECT(strcmp(join(start(call_exit, "exits", 0)), "exits") == 0);
    join(start(emit, "emits", 0));
    join(start(create_another, "creates", 0));

    pthread_t cancelled = start(idle, "cancelled", 0);
    sem_wait(&has_started);
    pthread_cancel(cancelled);
    EXPECT(join(cancelled) == PTHREAD_CANCELED);

    start(idle, "outlives", 0);
    sem_wait(&has_started);
}

static void c11(void)
{
    thrd_t thread;
    int result = 0;
    EXPECT(thrd_create(&thread, c11_routine, "c11") == thrd_success);
    EXPECT(thrd_join(thread, &result) == thrd_success && result == -7);
}

static void failure(void)
{
    cpu_set_t no_such_processor;
    CPU_ZERO(&no_such_processor);
    CPU_SET(CPU_SETSIZE - 1, &no_such_processor);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setaffinity_np(&attributes, sizeof no_such_processor, &no_such_processor);
    pthread_t thread;
    EXPECT(pthread_create(&thread, &attributes, only_return, "never") == EINVAL);
    pthread_attr_destroy(&attributes);
    join(start(only_return, "after", 0));
}

/* The child ends by the return of its one thread, whose birth was the parent's. */
static void *fork_and_create(void *name)
{
    name_self(name);
    pid_t child = fork();
    if (child == 0)
        return join(start(only_return, "in child", 0));
    int status = -1;
    EXPECT(waitpid(child, &status, 0) == child && status == 0);
    return NULL;
}

static void forking(void)
{
    join(start(fork_and_create, "forks", 0));
}

static void small_stack(void)
{
    join(start(create_another, "small", PTHREAD_STACK_MIN));
}

static long resident_kib(void)
{
    char line[128] = "";
    FILE *file = fopen("/proc/self/statm", "r");
    EXPECT(file && fgets(line, sizeof line, file) && fclose(file) == 0);
    return strtol(strchr(line, ' '), NULL, 10) * (sysconf(_SC_PAGESIZE) / 1024);
}

/* Prints what they add to the resident size, and then one more thread emits. */
static void crowd(void)
{
    profd_instant(profd_name("test", "start"));
    long before = resident_kib();
    for (long index = 0; index < count; index++) {
        start(idle, "idle", 256 << 10);
        sem_wait(&has_started);
    }
    char line[32];
    snprintf(line, sizeof line, "%ld", resident_kib() - before);
    say_and_wait(line);
    join(start(emit, "emits", 0));
}

/* Four at a time. Prints the nanoseconds that each took. */
static void churn_with(void *(*routine)(void *))
{
    struct timespec from;
    struct timespec to;
    clock_gettime(CLOCK_MONOTONIC, &from);
    for (long done = 0; done < count; done += 4) {
        pthread_t threads[4];
        for (int index = 0; index < 4; index++)
            threads[index] = start(routine, NULL, 0);
        for (int index = 0; index < 4; index++)
            join(threads[index]);
    }
    clock_gettime(CLOCK_MONOTONIC, &to);
    printf("%ld\n", ((to.tv_sec - from.tv_sec) * 1000000000 + to.tv_nsec - from.tv_nsec) / count);
}

static void churn(void)
{
    churn_with(emit);
}

static void silent_churn(void)
{
    churn_with(only_return);
}

/* Only libprofd's sender calls this, between its rounds, so the program can hold that up. */
static pthread_mutex_t sender_gate = PTHREAD_MUTEX_INITIALIZER;
static sem_t sender_is_at_gate;

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved */
int ppoll(struct pollfd *waits, nfds_t wait_count, const struct timespec *timeout,
          const sigset_t *mask)
{
    sem_post(&sender_is_at_gate);
    pthread_mutex_lock(&sender_gate);
    pthread_mutex_unlock(&sender_gate);
    return ((__typeof__(ppoll) *)dlsym(RTLD_NEXT, "ppoll"))(waits, wait_count, timeout, mask);
}

static void churn_unsent(void)
{
    pthread_mutex_lock(&sender_gate);
    profd_instant(profd_name("test", "start"));
    sem_wait(&sender_is_at_gate);
    silent_churn();
    pthread_mutex_unlock(&sender_gate);
}

/* Each bit of `path` picks one of two calls, so each path makes a stack of its own. */
static __attribute__((noinline)) void descend(int depth, unsigned path)
{
    static volatile int turns[2];
    if (depth == 0) {
        join(start(only_return, NULL, 0));
    } else if (path >> (depth - 1) & 1) {
        descend(depth - 1, path);
        turns[0]++;
    } else {
        descend(depth - 1, path);
        turns[1]--;
    }
}

static void many_stacks(void)
{
    for (unsigned path = 0; path < 2048; path++)
        descend(31, path);
    PROFD_SCOPE("test", "afterwards");
}

static void churn_when_told(void)
{
    join(start(only_return, NULL, 0));
    say_and_wait("ready");
    silent_churn();
    say_and_wait("done");
}

int main(int argument_count, char **arguments)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {{"endings", endings},
                 {"c11", c11},
                 {"failure", failure},
                 {"forking", forking},
                 {"small_stack", small_stack},
                 {"crowd", crowd},
                 {"churn", churn},
                 {"churn_unsent", churn_unsent},
                 {"many_stacks", many_stacks},
                 {"silent_churn", silent_churn},
                 {"churn_when_told", churn_when_told}};
    sem_init(&has_started, 0, 0);
    sem_init(&may_end, 0, 0);
    sem_init(&sender_is_at_gate, 0, 0);
    count = argument_count > 2 ? strtol(arguments[2], NULL, 10) : 4;
    for (size_t index = 0; argument_count > 1 && index < sizeof cases / sizeof *cases; index++) {
        if (strcmp(arguments[1], cases[index].name) == 0) {
            cases[index].run();
            return 0;
        }
    }
    return 2;
}
