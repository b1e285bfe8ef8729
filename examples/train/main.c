/* Trains a small network to tell three spirals apart. Usage: train [STEPS] */
#include "loader.h"
#include "network.h"

#include <profd.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    DEFAULT_STEPS = 1000,
    REPORTS = 5,
};

static struct result take_step(struct network *network, struct loader *loader)
{
    PROFD_SCOPE("train", "train step");
    struct batch *batch = loader_next(loader);
    struct result result = network_train(network, batch);
    loader_release(batch);
    return result;
}

int main(int count, char **arguments)
{
    long steps = count > 1 ? strtol(arguments[1], NULL, 10) : DEFAULT_STEPS;
    if (steps < REPORTS || steps > 1000000000) {
        fprintf(stderr, "usage: train [STEPS], with %d steps or more\n", REPORTS);
        return 2;
    }
    profd_name_t loss = profd_name("train", "loss");
    profd_name_t accuracy = profd_name("train", "accuracy");
    struct loader *loader = loader_start((int)steps);
    struct network *network = network_new();
    for (long step = 0; step < steps; step++) {
        profd_step(step);
        struct result result = take_step(network, loader);
        profd_counter(loss, result.loss);
        profd_counter(accuracy, result.accuracy);
        if (step % (steps / REPORTS) == 0 || step == steps - 1)
            printf("step %4ld  loss %.3f  accuracy %3.0f%%\n", step, result.loss,
                   100 * result.accuracy);
    }
    profd_step_end();
    loader_stop(loader);
    network_free(network);
    return 0;
}
