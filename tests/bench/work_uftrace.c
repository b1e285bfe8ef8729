/* For uftrace a span is a call, in a program built with -pg. */
#define DEFINE_PAIR(outer, inner)                                                                  \
    __attribute__((noinline)) void operation_##inner(long value)                                   \
    {                                                                                              \
        __asm__ volatile("" : : "r"(value));                                                       \
    }                                                                                              \
    __attribute__((noinline)) void operation_##outer(long value)                                   \
    {                                                                                              \
        operation_##inner(value);                                                                  \
        __asm__ volatile("");                                                                      \
    }
#define PAIR(outer, inner) operation_##outer(round);
#define PAIR_WITH PAIR
#include "tests/bench/work.h"

UNTRACED int main(int count, char **arguments)
{
    return do_work(count, arguments);
}
