/* Running programs from tests. Strings that are returned last until the test ends. */
#pragma once

#include "common/base.h"

#include <stdio.h>
#include <sys/types.h>

#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

const char *format(const char *pattern, ...) PRINTF_LIKE(1);

/* Something that `make` built, such as "bin/profd". */
const char *built(const char *relative);

/* A file of the repository, such as "tests/tools/check_trace.py". */
const char *in_source(const char *relative);

/* It is killed if the test ends first. */
struct process {
    pid_t pid;
    FILE *input;
    FILE *output;
    int errors;
};

struct outcome {
    int status; /* 128 plus the signal if one ended it */
    const char *output;
    const char *errors;
    long peak_kib;
};

struct process process_start(const char *const *words);

/* Without its newline. The test fails if there is none. */
const char *process_read_line(struct process *process);

/* Closes its input, and waits. */
struct outcome process_finish(struct process *process);

struct outcome run(const char *const *words);

/* The test fails unless it exits with 0. */
struct outcome run_ok(const char *const *words);

/* Stops it with SIGSTOP, and returns once it has stopped. */
void process_freeze(const struct process *process);

const char *read_file(const char *path, size_t *size);
void write_file(const char *path, const void *data, size_t size);
