/* For each line of its input, emits a span and prints the time from just before it. */
#include <profd.h>

#include "tests/bench/program.h"

int main(void)
{
    profd_flush(10000);
    for (char line[64]; fgets(line, sizeof line, stdin);) {
        long long before = nanoseconds_of(CLOCK_MONOTONIC);
        PROFD_BEGIN("bench", "probe");
        PROFD_END();
        printf("%lld\n", before);
        fflush(stdout);
    }
    return 0;
}
