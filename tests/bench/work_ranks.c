/*
 * work_ranks RANKS STEPS OPERATORS: a training job at full speed, with a process for each rank. A
 * step has a loss, a collective, and four phases of OPERATORS spans each. Those have 200 names and
 * are nested two deep, and one in eight has an integer.
 */
#include <profd.h>

#include "tests/bench/program.h"

enum {
    PHASES = 4,
    PHASE_NAMES = 50,
};

static profd_name_t phases[PHASES];
static profd_name_t names[PHASES][PHASE_NAMES];
static long steps;
static long operators;

static void look_up_names(void)
{
    const char *phase_names[PHASES] = {"data", "forward", "backward", "optimizer"};
    for (int phase = 0; phase < PHASES; phase++) {
        phases[phase] = profd_name("train", phase_names[phase]);
        for (int index = 0; index < PHASE_NAMES; index++) {
            char name[32];
            snprintf(name, sizeof name, "aten::operator_%d", phase * PHASE_NAMES + index);
            names[phase][index] = profd_name("cpu_op", name);
        }
    }
}

static void run_phase(int phase)
{
    profd_begin(phases[phase]);
    for (long index = 0; index < operators; index += 2) {
        profd_begin(names[phase][index % PHASE_NAMES]);
        if (index % 8 == 0)
            profd_arg_int("n", index);
        if (index + 1 < operators) {
            profd_begin(names[phase][(index + 1) % PHASE_NAMES]);
            profd_end();
        }
        profd_end();
    }
    profd_end();
}

static void train(long rank)
{
    char number[24];
    snprintf(number, sizeof number, "%ld", rank);
    setenv("RANK", number, 1);
    look_up_names();
    profd_name_t loss = profd_name("train", "loss");
    profd_flush(60000);
    for (long step = 0; step < steps; step++) {
        profd_step(step);
        for (int phase = 0; phase < PHASES; phase++)
            run_phase(phase);
        PROFD_BEGIN("comm", "all_reduce");
        profd_arg_string("group", "0");
        profd_arg_int("seq", step);
        PROFD_END();
        profd_counter(loss, 1.0 / (double)(step + 1));
    }
    profd_step_end();
}

int main(int count, char **arguments)
{
    if (count != 4)
        errx(2, "usage: work_ranks RANKS STEPS OPERATORS");
    steps = positive_number(arguments[2]);
    operators = positive_number(arguments[3]);
    in_processes(positive_number(arguments[1]), train);
    return 0;
}
