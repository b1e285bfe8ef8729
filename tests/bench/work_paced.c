/*
 * work_paced KIND PROCESSES RATE SECONDS: each process emits RATE spans a second, with 200 names,
 * nested up to three deep. It prints how many they emitted together.
 *
 *   plain  spans alone
 *   model  each has an integer and a shape, and takes up to 2 us; each step has a counter
 *   churn  a model in which one span in 50 has a name of its own, and one in 100 a new thread
 */
#include <profd.h>

#include "tests/bench/program.h"

#include <pthread.h>
#include <stdbool.h>
#include <string.h>

#define SECOND 1000000000LL
#define NAP (SECOND / 50)

enum {
    NAMES = 200,
    SHAPES = 40,
    GROUP = 4, /* a span, its two children, and one grandchild */
    GROUPS_PER_STEP = 2500,
};

static profd_name_t names[NAMES];
static char shapes[SHAPES][48];
static bool is_model;
static bool churns;
static long long serial;
static long long groups;
static long long duration;

static long long now(void)
{
    return nanoseconds_of(CLOCK_MONOTONIC);
}

static void sleep_until(long long time)
{
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME,
                    &(struct timespec){time / SECOND, time % SECOND}, NULL);
}

static void begin(void)
{
    char name[64];
    if (churns && serial % 50 == 0) {
        snprintf(name, sizeof name, "request %d.%lld", getpid(), serial);
        profd_begin_text("bench", name);
    } else {
        profd_begin(names[serial % NAMES]);
    }
    serial++;
    if (!is_model)
        return;
    profd_arg_int("sequence", serial);
    profd_arg_string("shapes", shapes[serial * 7 % NAMES % SHAPES]);
    for (long long end = now() + random() % 2000; now() < end;)
        continue;
}

static void *emit_group(void *unused)
{
    begin();
    begin();
    profd_end();
    begin();
    begin();
    profd_end();
    profd_end();
    profd_end();
    return unused;
}

static void emit_next(long long group)
{
    bool starts_step = group % GROUPS_PER_STEP == 0;
    if (starts_step && is_model) {
        profd_step(group / GROUPS_PER_STEP);
        profd_counter(profd_name("bench", "loss"), 1.0 / (double)(group + 1));
    }
    pthread_t thread;
    if (churns && group % 100 == 0 && pthread_create(&thread, NULL, emit_group, NULL) == 0)
        pthread_join(thread, NULL);
    else
        emit_group(NULL);
}

static void work(long process)
{
    srandom((unsigned)process + 1);
    for (int index = 0; index < NAMES; index++) {
        char name[32];
        snprintf(name, sizeof name, "aten::operator_%d", index);
        names[index] = profd_name("bench", name);
    }
    for (int index = 0; index < SHAPES; index++)
        snprintf(shapes[index], sizeof shapes[index], "[[32, %d, 768], [768, %d]]", 64 * index,
                 128 * index);
    profd_flush(60000);
    long long start = now();
    long long group = 0;
    for (long long elapsed = 0; elapsed < duration;) {
        elapsed += groups > 0 ? NAP : duration;
        sleep_until(start + elapsed);
        for (; group < groups * (elapsed / NAP) / (duration / NAP); group++)
            emit_next(group);
    }
    profd_step_end();
}

int main(int count, char **arguments)
{
    if (count != 5)
        errx(2, "usage: work_paced plain|model|churn PROCESSES RATE SECONDS");
    churns = strcmp(arguments[1], "churn") == 0;
    is_model = churns || strcmp(arguments[1], "model") == 0;
    long processes = positive_number(arguments[2]);
    long long seconds = strtoll(arguments[4], NULL, 10);
    groups = strtoll(arguments[3], NULL, 10) * seconds / GROUP;
    duration = seconds * SECOND;
    in_processes(processes, work);
    printf("%lld\n", processes * groups * GROUP);
    return 0;
}
