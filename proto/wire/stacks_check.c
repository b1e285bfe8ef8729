#include "proto/wire/stacks_check.h"

#include "common/clock.h"
#include "proto/wire/wire_limits.h"

#define SHORTEST_PERIOD (SECOND / MAX_SAMPLE_RATE)
#define LONGEST_PERIOD DAY

static const char *check_thread(const Profd__Stacks *stacks, const Profd__ThreadStack *thread)
{
    if ((unsigned)thread->state > PROFD__THREAD_STATE__STATE_UNKNOWN)
        return "a thread's state is unknown";
    if (thread->n_function > MAX_STACK_DEPTH || thread->native.len > MAX_STRING_SIZE)
        return "a stack is too deep";
    if (thread->n_file != thread->n_function || thread->n_line != thread->n_function)
        return "a stack's columns differ in length";
    bool has_strings = thread->system_call <= stacks->n_strings;
    for (size_t index = 0; index < thread->n_function; index++)
        has_strings &= MAX(thread->function[index], thread->file[index]) < stacks->n_strings;
    return has_strings ? NULL : "a stack has a string that is not there";
}

const char *stacks_check(const Profd__Stacks *stacks, uint64_t latest)
{
    if (stacks->start > latest || stacks->time > latest)
        return "its stacks are from the future";
    if (stacks->n_samples > MAX_SAMPLED_THREADS || stacks->n_dumps > MAX_SAMPLED_THREADS)
        return "it has the stacks of too many threads";
    const char *broken = NULL;
    for (size_t index = 0; index < stacks->n_samples && !broken; index++) {
        if (stacks->samples[index]->state != PROFD__THREAD_STATE__NOT_SAMPLED &&
            (stacks->period < SHORTEST_PERIOD || stacks->period > LONGEST_PERIOD))
            return "the period of its samples is out of range";
        broken = check_thread(stacks, stacks->samples[index]);
    }
    for (size_t index = 0; index < stacks->n_dumps && !broken; index++)
        broken = check_thread(stacks, stacks->dumps[index]);
    return broken;
}
