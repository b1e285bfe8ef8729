/* What the fuzzers share. Each NAME_fuzz.c defines fuzz_add_seeds and fuzz_one. */
#pragma once

#include "common/buffer.h"
#include "common/clock.h"

/* What every clock shows to the code under test. */
#define FUZZ_NOW HOUR

/* Calls fuzz_add_seed with sound inputs, for libFuzzer to start from. */
void fuzz_add_seeds(void);

void fuzz_one(struct text input);

void fuzz_add_seed(struct text seed);

_Noreturn void fuzz_fail(const char *file, int line, const char *condition, const char *detail);

/* The detail is evaluated only after the condition has failed. */
#define REQUIRE_OR_SAY(condition, detail)                                                          \
    ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition, detail))
#define REQUIRE(condition) REQUIRE_OR_SAY(condition, "")
