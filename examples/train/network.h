/* A small multi-layer perceptron, trained by gradient descent with momentum. */
#pragma once

#include "dataset.h"

struct result {
    float loss;
    float accuracy;
};

struct network *network_new(void);
void network_free(struct network *network);

struct result network_train(struct network *network, const struct batch *batch);
