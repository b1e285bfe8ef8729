#include "tests/fuzz/fuzz.h"

#include <stdio.h>

int LLVMFuzzerInitialize(int *argument_count, char ***arguments);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* fuzz.mk renames this function and its calls, so libFuzzer itself keeps the real clock. */
int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
    (void)clock_id;
    *tp = timespec_of(FUZZ_NOW);
    return 0;
}

void fuzz_fail(const char *file, int line, const char *condition, const char *detail)
{
    fprintf(stderr, "%s:%d: failed: %s\n%s\n", file, line, condition, detail);
    abort();
}

void fuzz_add_seed(struct text seed)
{
    static unsigned count;
    const char *folder = getenv("PROFD_FUZZ_SEEDS");
    if (!folder)
        return;
    AUTO_BUFFER path = {0};
    buffer_printf(&path, "%s/seed-%u", folder, count++);
    FILE *file = fopen(buffer_string(&path), "we");
    REQUIRE_OR_SAY(file, buffer_string(&path));
    REQUIRE(fwrite(seed.data, 1, seed.size, file) == seed.size);
    REQUIRE(fclose(file) == 0);
}

int LLVMFuzzerInitialize(int *argument_count, char ***arguments)
{
    (void)argument_count;
    (void)arguments;
    /* A zone with daylight saving that needs no file. */
    setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3", 1);
    tzset();
    fuzz_add_seeds();
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_one((struct text){(const char *)data, size});
    return 0;
}
