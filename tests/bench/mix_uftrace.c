/* For uftrace a name is a function, in a program built with -pg. */
#include "tests/bench/mix.h"

#define TRACED __attribute__((noinline)) void
#define KEEP(value) __asm__ volatile("" : : "r"(value))

/* clang-format off */
#define TEN(pair, p) pair(p##0) pair(p##1) pair(p##2) pair(p##3) pair(p##4) \
                     pair(p##5) pair(p##6) pair(p##7) pair(p##8) pair(p##9)
#define HUNDRED(pair, p) TEN(pair, p##0) TEN(pair, p##1) TEN(pair, p##2) TEN(pair, p##3) \
    TEN(pair, p##4) TEN(pair, p##5) TEN(pair, p##6) TEN(pair, p##7) TEN(pair, p##8) TEN(pair, p##9)
#define ALL_PAIRS(pair) HUNDRED(pair, 1) HUNDRED(pair, 2) HUNDRED(pair, 3) HUNDRED(pair, 4) \
                        HUNDRED(pair, 5)
/* clang-format on */

#define DEFINE(function, number)                                                                   \
    TRACED function(long sequence, const char *shape, const struct operation *operation)           \
    {                                                                                              \
        run_inside_call(sequence, shape, operation);                                               \
        KEEP(number);                                                                              \
    }
#define DEFINE_PAIR(number)                                                                        \
    DEFINE(operation_bare_##number, number) DEFINE(operation_shaped_##number, -(number))
#define LIST_PAIR(number) operation_bare_##number, operation_shaped_##number,

UNTRACED __attribute__((noinline)) static void run_inside_call(long sequence, const char *shape,
                                                               const struct operation *operation)
{
    KEEP(sequence);
    KEEP(shape);
    run_inside(operation);
}

ALL_PAIRS(DEFINE_PAIR)

static void (*const functions[NAMES])(long, const char *,
                                      const struct operation *) = {ALL_PAIRS(LIST_PAIR)};

TRACED launch_kernel(long name, long duration)
{
    KEEP(name);
    KEEP(duration);
}

TRACED begin_step(long number)
{
    KEEP(number);
}

UNTRACED static void emit_span(const struct operation *operation, long sequence)
{
    functions[operation->name](sequence, operation->shape, operation);
}

UNTRACED static void emit_kernel(int name, long duration)
{
    launch_kernel(name, duration);
}

UNTRACED static void emit_step(long number)
{
    begin_step(number);
}

UNTRACED int main(int count, char **arguments)
{
    return do_mix(count, arguments);
}
