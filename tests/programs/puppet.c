/* Makes the calls that it reads from standard input, and answers each line with one number. */
#include <profd.h>

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static char *rest_of_command;

static const char *word(void)
{
    const char *next = strtok_r(NULL, " \n", &rest_of_command);
    return next ? next : "";
}

static long long number(void)
{
    return strtoll(word(), NULL, 0);
}

static profd_name_t name(void)
{
    return profd_name("test", word());
}

static const void *address(void)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the blocks are made up */
    return (const void *)(uintptr_t)number();
}

static bool emit_span_call(const char *verb)
{
    if (strcmp(verb, "begin") == 0) {
        profd_begin(name());
    } else if (strcmp(verb, "text") == 0) {
        profd_begin_text("test", word());
    } else if (strcmp(verb, "end") == 0) {
        profd_end();
    } else if (strcmp(verb, "span") == 0) {
        profd_begin(name());
        profd_end();
    } else if (strcmp(verb, "arg") == 0) {
        const char *key = word();
        profd_arg_int(key, number());
    } else if (strcmp(verb, "next") == 0) {
        profd_arg_next();
    } else if (strcmp(verb, "burst") == 0) {
        for (long long pairs = number(); pairs > 0; pairs--) {
            PROFD_SCOPE("test", "outer");
            PROFD_SCOPE("test", "inner");
        }
    } else {
        return false;
    }
    return true;
}

static bool emit_paired_call(const char *verb)
{
    if (strncmp(verb, "async_", strlen("async_")) == 0) {
        profd_name_t handle = name();
        (strcmp(verb, "async_begin") == 0 ? profd_async_begin
                                          : profd_async_end)(handle, (uint64_t)number());
    } else if (strcmp(verb, "out") == 0) {
        profd_flow_out((uint64_t)number());
    } else if (strcmp(verb, "in") == 0) {
        profd_flow_in((uint64_t)number());
    } else if (strcmp(verb, "alloc") == 0) {
        const char *pool = word();
        const void *block = address();
        profd_alloc(pool, block, (uint64_t)number());
    } else if (strcmp(verb, "free") == 0) {
        const char *pool = word();
        profd_free(pool, address());
    } else {
        return false;
    }
    return true;
}

static bool emit_point_call(const char *verb)
{
    if (strcmp(verb, "instant") == 0) {
        profd_instant(name());
    } else if (strcmp(verb, "counter") == 0) {
        profd_name_t handle = name();
        profd_counter(handle, strtod(word(), NULL));
    } else if (strcmp(verb, "step") == 0) {
        profd_step(number());
    } else if (strcmp(verb, "step_end") == 0) {
        profd_step_end();
    } else if (strcmp(verb, "error") == 0) {
        profd_error(word());
    } else {
        return false;
    }
    return true;
}

static long long obey(const char *verb)
{
    if (strcmp(verb, "flush") == 0)
        return profd_flush((int)number());
    if (strcmp(verb, "now") == 0) {
        struct timespec now;
        clock_gettime(CLOCK_MONOTONIC, &now);
        return now.tv_sec * 1000000000LL + now.tv_nsec;
    }
    if (strcmp(verb, "close_all") == 0) {
        for (int file = STDERR_FILENO + 1; file < 2048; file++)
            close(file);
    } else if (!emit_span_call(verb) && !emit_paired_call(verb) && !emit_point_call(verb)) {
        fprintf(stderr, "puppet: there is no command '%s'\n", verb);
        exit(2);
    }
    return 0;
}

int main(void)
{
    static char line[65536];
    while (fgets(line, sizeof line, stdin)) {
        long long result = 0;
        for (char *rest = line, *command = NULL; (command = strsep(&rest, ";"));) {
            const char *verb = strtok_r(command, " \n", &rest_of_command);
            result = verb ? obey(verb) : result;
        }
        printf("%lld\n", result);
        fflush(stdout);
    }
    return 0;
}
