/*
 * The realistic work that every tool is measured on. Four threads each repeat a step of 5,000
 * spans, in trees up to four deep, with 1,000 names in no simple order. Half the names have an
 * integer and one of 40 shapes. The first thread marks the steps and launches 400 kernels in each,
 * with 200 names.
 *
 * The file that includes this defines the three functions that are declared below. Usage of the
 * program: MIX SPANS. It prints its emitting threads' CPU time for each span, in nanoseconds, and
 * then how many spans had arguments, the sum of their integers and that of their shapes' lengths.
 */
#pragma once

#include "tests/bench/program.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum {
    THREADS = 4,
    NAMES = 1000,
    SHAPES = 40,
    KERNEL_NAMES = 200,
    DEEPEST = 4,
    STEP_SPANS = 5000,
    STEP_KERNELS = 400,
};

struct operation {
    int name;
    int descendants;   /* they follow it in the step */
    const char *shape; /* for odd names, which also have an integer */
    int kernel;        /* the name of the one that it launches, or -1 */
};

/* Each span calls run_inside between its begin and its end. */
static void emit_span(const struct operation *operation, long sequence);
static void emit_kernel(int name, long duration);
static void emit_step(long number);

static struct operation plans[THREADS][STEP_SPANS];
static char shapes[SHAPES][48];
static long steps;
static long long spent[THREADS];
static __thread long next_sequence;

UNTRACED static inline void run_each(const struct operation *first, int count)
{
    for (int index = 0; index < count; index += 1 + first[index].descendants)
        emit_span(&first[index], next_sequence++);
}

UNTRACED static inline void run_inside(const struct operation *operation)
{
    if (operation->kernel >= 0)
        emit_kernel(operation->kernel, 20 + next_sequence % 37);
    run_each(operation + 1, operation->descendants);
}

/* The same for every tool and every run. */
UNTRACED static int random_below(int bound)
{
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (int)(state >> 33) % bound;
}

UNTRACED static void plan_trees(struct operation *first, int count, int depth)
{
    for (int index = 0; index < count; index += 1 + first[index].descendants) {
        int name = random_below(NAMES);
        int room = count - index < 8 ? count - index : 8;
        first[index] = (struct operation){name, depth < DEEPEST ? random_below(room) : 0,
                                          name % 2 ? shapes[random_below(SHAPES)] : NULL, -1};
        plan_trees(&first[index + 1], first[index].descendants, depth + 1);
    }
}

UNTRACED static void plan(void)
{
    for (int index = 0; index < SHAPES; index++)
        snprintf(shapes[index], sizeof shapes[index], "[[32, %d, 768], [768, %d]]", 64 * index,
                 128 * index);
    for (int thread = 0; thread < THREADS; thread++)
        plan_trees(plans[thread], STEP_SPANS, 1);
    for (int index = 0; index < STEP_KERNELS; index++)
        plans[0][index * STEP_SPANS / STEP_KERNELS].kernel = random_below(KERNEL_NAMES);
}

UNTRACED static void *run_steps(void *result)
{
    long thread = (long long *)result - spent;
    long long start = nanoseconds_of(CLOCK_THREAD_CPUTIME_ID);
    for (long step = 0; step < steps; step++) {
        if (thread == 0)
            emit_step(step);
        run_each(plans[thread], STEP_SPANS);
    }
    spent[thread] = nanoseconds_of(CLOCK_THREAD_CPUTIME_ID) - start;
    return NULL;
}

/* A span's integer is its place among all those of its thread. */
UNTRACED static void print_arguments(void)
{
    long long count = 0;
    long long integers = 0;
    long long lengths = 0;
    for (int thread = 0; thread < THREADS; thread++) {
        for (int index = 0; index < STEP_SPANS; index++) {
            const char *shape = plans[thread][index].shape;
            if (!shape)
                continue;
            count += steps;
            integers += steps * index + STEP_SPANS * steps * (steps - 1) / 2;
            lengths += steps * (long)strlen(shape);
        }
    }
    printf("%lld %lld %lld\n", count, integers, lengths);
}

UNTRACED static int do_mix(int count, char **arguments)
{
    long spans = count > 1 ? positive_number(arguments[1]) : 0;
    steps = spans / THREADS / STEP_SPANS;
    if (steps == 0 || steps * THREADS * STEP_SPANS != spans)
        errx(2, "the count of spans must be a multiple of %d", THREADS * STEP_SPANS);
    plan();
    pthread_t threads[THREADS];
    for (int thread = 0; thread < THREADS; thread++) {
        if (pthread_create(&threads[thread], NULL, run_steps, &spent[thread]) != 0)
            errx(1, "cannot start a thread");
    }
    long long total = 0;
    for (int thread = 0; thread < THREADS; thread++) {
        pthread_join(threads[thread], NULL);
        total += spent[thread];
    }
    printf("%.3f\n", (double)total / (double)spans);
    print_arguments();
    return 0;
}
