/*
 * history_session FILE SECONDS MIB PACE NAMES: writes the rolling session of 8 ranks, with the
 * retention of `recent` and that budget. It prints the events sent, the most bytes that the session
 * took, and the number of the first slow step.
 *
 * At a PACE of 1, a step takes 250 ms and has 10,000 spans of NAMES names and more, and stacks are
 * sampled 20 times a second. At any other, all of that takes so many times as long, and a step has
 * 350 spans. One rank is late in a step at a twentieth of the time, and then once in 7,000 steps.
 * From half time on, each update takes twice as long.
 */
#include "tests/bench/doctor/hour.h"
#include "tests/bench/program.h"

enum {
    STEPS_TO_NEXT_DELAY = 7001
};

static int64_t first_slow = -1;

static void plant(struct step *step)
{
    if (first_slow < 0 && step->start - START >= job.length / 20 && step->number >= 30)
        first_slow = step->number;
    bool is_slow = first_slow >= 0 && (step->number - first_slow) % STEPS_TO_NEXT_DELAY == 0;
    step->delay = is_slow ? paced(600 * MILLISECOND) : 0;
    step->has_slow_update = step->start - START >= job.length / 2;
}

struct job job;

int main(int count, char **arguments)
{
    if (count != 6)
        errx(2, "usage: history_session FILE SECONDS MIB PACE NAMES");
    int64_t pace = positive_number(arguments[4]);
    job = (struct job){
        .length = positive_number(arguments[2]) * SECOND,
        .percent = 245 * pace,
        .operators = pace == 1 ? 55 : 0,
        .names = (int)positive_number(arguments[5]),
        .sample_period = 50 * MILLISECOND * pace,
        .counter_period = SECOND * pace,
        .commit_period = 250 * MILLISECOND * pace,
        .retention = {true, DAY, positive_number(arguments[3]) * (int64_t)MIB, 7 * DAY, 7 * DAY},
        .plant = plant,
    };
    int64_t peak_bytes = job_write(arguments[1], "history");
    printf("%lld %lld %lld\n", (long long)events_sent, (long long)peak_bytes,
           (long long)first_slow);
    return 0;
}
