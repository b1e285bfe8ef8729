/* Programs with a fault that the doctor should find: `ailments CASE sick|well [WORD...]`. */
#include <dlfcn.h>
#include <profd.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static bool is_sick;
static char **words;

static void *do_nothing(void *argument)
{
    return argument;
}

static __attribute__((noinline)) void fetch_in_a_new_thread(void)
{
    PROFD_SCOPE("test", "fetch");
    pthread_t thread;
    pthread_create(&thread, NULL, do_nothing, NULL);
    pthread_join(thread, NULL);
}

static void *wait_at(void *barrier)
{
    pthread_barrier_wait(barrier);
    return NULL;
}

static void churn(void)
{
    enum {
        THREADS = 200
    };
    if (is_sick) {
        for (int index = 0; index < THREADS; index++)
            fetch_in_a_new_thread();
        return;
    }
    pthread_t pool[THREADS];
    pthread_barrier_t barrier;
    pthread_barrier_init(&barrier, NULL, THREADS + 1);
    for (int index = 0; index < THREADS; index++)
        pthread_create(&pool[index], NULL, wait_at, &barrier);
    wait_at(&barrier);
    for (int index = 0; index < THREADS; index++)
        pthread_join(pool[index], NULL);
}

static double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static void work_in_a_team(void)
{
    PROFD_SCOPE("test", "work");
    double end = seconds_now() + 4;
#pragma omp parallel num_threads(is_sick ? 4 : 1)
    while (seconds_now() < end)
        continue;
}

/* On one core: two workers with a team each, or one worker alone. */
static void crowd(void)
{
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    if (is_sick)
        fork();
    work_in_a_team();
    wait(NULL);
}

static void free_in(const char *span, void *block)
{
    profd_begin_text("test", span);
    profd_free("heap", block);
    profd_end();
}

static void frees(void)
{
    static char blocks[4];
    profd_flush(60000);
    for (int step = 0; step < 3; step++) {
        profd_step(step);
        PROFD_BEGIN("test", "make");
        profd_alloc("heap", &blocks[step], 1);
        PROFD_END();
        free_in("release", &blocks[step]);
        if (is_sick)
            free_in("clean up", &blocks[step]);
    }
    if (is_sick)
        free_in("stray", &blocks[3]);
}

/* The well one keeps blocks too, in a cache that is full after a third of the steps. */
static void leak(void)
{
    static char blocks[2][90];
    for (int step = 0; step < 90; step++) {
        profd_step(step);
        PROFD_BEGIN("test", "forward");
        profd_alloc("heap", &blocks[0][step], 8 << 20);
        PROFD_END();
        PROFD_BEGIN("test", "remember");
        profd_alloc("heap", &blocks[1][step], 1 << 20);
        PROFD_END();
        if (!is_sick && step >= 30)
            profd_free("heap", &blocks[1][step - 30]);
        profd_free("heap", &blocks[0][step]);
    }
    profd_step_end();
}

static void swell(void)
{
    enum {
        STEPS = 100,
        SIZE = 2 << 20
    };
    volatile char *memory = malloc((size_t)STEPS * SIZE);
    for (size_t step = 0; memory && step < STEPS; step++) {
        profd_step((int64_t)step);
        for (size_t at = 0; at < SIZE; at += 1024)
            memory[(is_sick ? step * SIZE : 0) + at] = 1;
        usleep(25000);
    }
    profd_step_end();
    free((void *)memory);
}

static void *run_operator(void *argument)
{
    PROFD_SCOPE("test", "convolution");
    profd_flow_in(1);
    if (!words[0])
        profd_flow_out(2);
    return argument;
}

/* With a word, the operator sends no flow back, and the wait begins before it. */
static void wait_for_work(void)
{
    PROFD_SCOPE("test", "epoch");
    PROFD_BEGIN("test", "push");
    profd_flow_out(1);
    PROFD_END();
    PROFD_SCOPE("test", "wait_to_read");
    pthread_t thread;
    pthread_create(&thread, NULL, run_operator, NULL);
    pthread_join(thread, NULL);
    if (!words[0])
        profd_flow_in(2);
    for (int index = 0; is_sick && index < 3; index++) {
        char message[32];
        snprintf(message, sizeof message, "bad shape %d", index);
        profd_error(message);
    }
}

/* The well one leaves as a multiprocessing worker does. It is reaped late, so that any kernel can
 * tell the daemon how it ended. */
static void die(void)
{
    if (fork() == 0) {
        profd_step(7);
        PROFD_BEGIN("test", "epoch");
        PROFD_BEGIN("test", "backward");
        if (words[0])
            profd_error(words[0]);
        profd_flush(60000);
        if (is_sick)
            raise(SIGKILL);
        _exit(0);
    }
    waitid(P_ALL, 0, &(siginfo_t){0}, WEXITED | WNOWAIT);
    profd_flush(60000);
    profd_flush(60000);
    wait(NULL);
}

static void nest(void)
{
    int depth = is_sick ? 1030 : 1000;
    profd_flush(60000);
    for (int index = 0; index < depth; index++)
        PROFD_BEGIN("test", "level");
    for (int index = 0; index < depth; index++)
        PROFD_END();
}

/* Loads each word. `FROM=TO` renames a file instead. */
static void load(void)
{
    PROFD_SCOPE("test", "load");
    for (char **word = words; *word; word++) {
        char *equals = strchr(*word, '=');
        if (equals)
            *equals = '\0';
        if (equals ? rename(*word, equals + 1) != 0 : !dlopen(*word, RTLD_NOW))
            exit(1);
        profd_flush(60000);
    }
    usleep(50000);
}

int main(int count, char **arguments)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {{"churn", churn}, {"crowd", crowd}, {"frees", frees},
                 {"leak", leak},   {"swell", swell}, {"wait", wait_for_work},
                 {"die", die},     {"nest", nest},   {"load", load}};
    for (size_t index = 0; count >= 3 && index < sizeof cases / sizeof *cases; index++) {
        if (strcmp(arguments[1], cases[index].name) != 0)
            continue;
        is_sick = strcmp(arguments[2], "sick") == 0;
        words = arguments + 3;
        cases[index].run();
        return 0;
    }
    return 2;
}
