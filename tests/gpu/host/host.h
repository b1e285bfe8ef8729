/*
 * A CUDA program and its driver in one, for the fake libcupti. Usage: gpu_host [LIBCUPTI]
 *
 * It loads that library privately, as a Python wheel does. Like tests/programs/puppet.c, it obeys
 * commands from standard input, separated by semicolons, and answers each line with one number,
 * once the line's work on the device has ended. Times are in nanoseconds.
 */
#pragma once

#include "tests/gpu/fake_cupti/control.h"

struct command {
    const char *verb;
    int64_t (*obey)(void);
};

/* Each ends with an empty one. */
extern const struct command cuda_commands[];
extern const struct command replay_commands[];

/* The program fails if none is loaded. */
const struct fake_cupti *cupti(void);

/* The rest of the command that the thread is obeying. */
const char *word(void);
int64_t number(void);
const char *all_words(void);

int64_t obey_all(char *commands, const char *separators);
_Noreturn void fail(const char *what, const char *detail);

/* Records the activity, and makes wait_for_device wait for it. */
void submit(const struct fake_activity *activity);
void wait_for_device(void);

/* Of a further thread. Each has its own, as with per-thread default streams. */
void use_stream(uint32_t wanted);
