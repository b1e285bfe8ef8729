/*
 * hour_session FILE SECONDS: writes the session of 8 ranks whose steps take 100 ms and have about
 * 350 spans. In the last tenth of the time one rank is 40 ms late in each step, so that the doctor
 * has something to explain.
 */
#include "tests/bench/doctor/hour.h"
#include "tests/bench/program.h"

static void plant(struct step *step)
{
    step->delay = step->start - START > job.length / 10 * 9 ? 40 * MILLISECOND : 0;
}

struct job job = {.percent = 100,
                  .sample_period = 50 * MILLISECOND,
                  .counter_period = SECOND,
                  .commit_period = 250 * MILLISECOND,
                  .plant = plant};

int main(int count, char **arguments)
{
    if (count != 3)
        errx(2, "usage: hour_session FILE SECONDS");
    job.length = positive_number(arguments[2]) * SECOND;
    job_write(arguments[1], "hour");
    return 0;
}
