/* The work that every tool is measured on: spans with 50 static names, nested two deep.
 *
 * The file that includes this defines SPAN_BEGIN(number), SPAN_BEGIN_WITH(number, integer) and
 * SPAN_END() first. Usage of the program: WORK SPANS [int]. It prints its emitting thread's CPU
 * time for each span, in nanoseconds. */
#pragma once

#include "tests/bench/program.h"

#ifndef PAIR
#define PAIR(outer, inner)                                                                         \
    SPAN_BEGIN(outer);                                                                             \
    SPAN_BEGIN(inner);                                                                             \
    SPAN_END();                                                                                    \
    SPAN_END();
#define PAIR_WITH(outer, inner)                                                                    \
    SPAN_BEGIN_WITH(outer, round);                                                                 \
    SPAN_BEGIN_WITH(inner, round);                                                                 \
    SPAN_END();                                                                                    \
    SPAN_END();
#endif

#define FIVE_PAIRS(pair, tens)                                                                     \
    pair(tens##0, tens##1) pair(tens##2, tens##3) pair(tens##4, tens##5) pair(tens##6, tens##7)    \
        pair(tens##8, tens##9)
#define FIFTY_SPANS(pair)                                                                          \
    FIVE_PAIRS(pair, 1)                                                                            \
    FIVE_PAIRS(pair, 2) FIVE_PAIRS(pair, 3) FIVE_PAIRS(pair, 4) FIVE_PAIRS(pair, 5)

#ifdef DEFINE_PAIR
FIFTY_SPANS(DEFINE_PAIR)
#endif

UNTRACED __attribute__((noinline)) static void emit_plain(long rounds)
{
    for (long round = 0; round < rounds; round++) {
        FIFTY_SPANS(PAIR)
    }
}

UNTRACED __attribute__((noinline)) static void emit_with_integer(long rounds)
{
    for (long round = 0; round < rounds; round++) {
        FIFTY_SPANS(PAIR_WITH)
    }
}

UNTRACED static int do_work(int count, char **arguments)
{
    long spans = count > 1 ? strtol(arguments[1], NULL, 10) : 0;
    if (spans <= 0 || spans % 50 != 0) {
        fputs("the count of spans must be a multiple of 50\n", stderr);
        return 2;
    }
    long long start = nanoseconds_of(CLOCK_THREAD_CPUTIME_ID);
    (count > 2 ? emit_with_integer : emit_plain)(spans / 50);
    printf("%.3f\n", (double)(nanoseconds_of(CLOCK_THREAD_CPUTIME_ID) - start) / (double)spans);
    return 0;
}
