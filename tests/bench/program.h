/* What the benchmark's programs share: clocks, arguments and child processes. */
#pragma once

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define UNTRACED __attribute__((no_instrument_function))

UNTRACED static inline long long nanoseconds_of(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

UNTRACED static inline long positive_number(const char *text)
{
    long number = strtol(text, NULL, 10);
    if (number <= 0)
        errx(2, "%s is not a positive number", text);
    return number;
}

/* Runs `work` in so many processes at once, and waits for them all. */
UNTRACED static inline void in_processes(long count, void (*work)(long index))
{
    for (long index = 0; index < count; index++) {
        pid_t child = fork();
        if (child < 0)
            err(1, "fork");
        if (child == 0) {
            work(index);
            exit(0);
        }
    }
    for (int status = 0; wait(&status) > 0;) {
        if (status != 0)
            errx(1, "a process ended with status %d", status);
    }
}
