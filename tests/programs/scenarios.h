/* Small programs, each named for what it puts the library through. Usage: scenarios NAME [WORD] */
#pragma once

#include <profd.h>

#include <err.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

struct scenario {
    const char *name;
    void (*run)(const char *word);
};

/* Each list ends with an entry without a name. */
extern const struct scenario event_scenarios[];
extern const struct scenario process_scenarios[];

#define CHECK(condition) ((condition) ? (void)0 : errx(1, "line %d: %s", __LINE__, #condition))

pthread_t start_thread(void *(*run)(void *), void *context);
void wait_for_child(pid_t child);
int64_t monotonic_nanoseconds(void);

/* A field of /proc/self/status, such as "VmHWM:". */
long own_status(const char *field);
