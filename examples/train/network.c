#include "network.h"

#include <err.h>
#include <math.h>
#include <profd.h>
#include <stdlib.h>
#include <string.h>

enum {
    HIDDEN = 48,
    LAYERS = 3,
};

#define LEARNING_RATE 0.05F
#define MOMENTUM 0.9F

struct matrix {
    int rows;
    int columns;
    float *values;
};

/* The last row of the weights is the bias. */
struct layer {
    struct matrix weights;
    struct matrix gradient;
    struct matrix velocity;
};

struct network {
    struct layer layers[LAYERS];
};

static float *at(struct matrix matrix, int row, int column)
{
    return &matrix.values[row * matrix.columns + column];
}

static struct matrix matrix_new(const char *pool, int rows, int columns)
{
    size_t count = (size_t)rows * (size_t)columns;
    float *values = calloc(count, sizeof *values);
    if (!values)
        errx(EXIT_FAILURE, "out of memory");
    profd_alloc(pool, values, count * sizeof *values);
    return (struct matrix){rows, columns, values};
}

static void matrix_free(const char *pool, struct matrix matrix)
{
    profd_free(pool, matrix.values);
    free(matrix.values);
}

struct network *network_new(void)
{
    PROFD_SCOPE("model", "initialise");
    static const int widths[LAYERS + 1] = {INPUTS, HIDDEN, HIDDEN, CLASSES};
    struct network *network = malloc(sizeof *network);
    if (!network)
        errx(EXIT_FAILURE, "out of memory");
    uint64_t random = 1;
    for (int index = 0; index < LAYERS; index++) {
        struct layer *layer = &network->layers[index];
        int inputs = widths[index];
        int outputs = widths[index + 1];
        layer->weights = matrix_new("parameters", inputs + 1, outputs);
        layer->gradient = matrix_new("parameters", inputs + 1, outputs);
        layer->velocity = matrix_new("parameters", inputs + 1, outputs);
        for (int weight = 0; weight < inputs * outputs; weight++)
            layer->weights.values[weight] = random_uniform(&random) * sqrtf(6 / (float)inputs);
    }
    return network;
}

void network_free(struct network *network)
{
    for (int index = 0; index < LAYERS; index++) {
        matrix_free("parameters", network->layers[index].weights);
        matrix_free("parameters", network->layers[index].gradient);
        matrix_free("parameters", network->layers[index].velocity);
    }
    free(network);
}

static struct matrix linear(const struct layer *layer, struct matrix input)
{
    PROFD_SCOPE("op", "linear");
    profd_arg_int("inputs", input.columns);
    profd_arg_int("outputs", layer->weights.columns);
    struct matrix output = matrix_new("activations", input.rows, layer->weights.columns);
    for (int row = 0; row < input.rows; row++) {
        for (int inner = 0; inner <= input.columns; inner++) {
            float value = inner < input.columns ? *at(input, row, inner) : 1;
            for (int column = 0; column < output.columns; column++)
                *at(output, row, column) += value * *at(layer->weights, inner, column);
        }
    }
    return output;
}

static void relu(struct matrix matrix)
{
    PROFD_SCOPE("op", "relu");
    for (int index = 0; index < matrix.rows * matrix.columns; index++)
        matrix.values[index] = fmaxf(matrix.values[index], 0);
}

/* Turns the scores into the gradient of the loss with respect to them. */
static struct result cross_entropy(struct matrix scores, const int *labels)
{
    PROFD_SCOPE("op", "cross entropy");
    struct result result = {0};
    float share = 1 / (float)scores.rows;
    for (int row = 0; row < scores.rows; row++) {
        float *score = at(scores, row, 0);
        float largest = fmaxf(score[0], fmaxf(score[1], score[2]));
        result.accuracy += score[labels[row]] == largest ? share : 0;
        float sum = 0;
        for (int label = 0; label < CLASSES; label++)
            sum += expf(score[label] - largest);
        result.loss += (logf(sum) + largest - score[labels[row]]) * share;
        for (int label = 0; label < CLASSES; label++)
            score[label] =
                (expf(score[label] - largest) / sum - (label == labels[row] ? 1.0F : 0)) * share;
    }
    return result;
}

/* Overwrites `input`, which came out of a relu, with the gradient from before that relu. */
static void linear_backward(struct layer *layer, struct matrix input, struct matrix output_gradient)
{
    PROFD_SCOPE("op", "linear backward");
    for (int row = 0; row < input.rows; row++) {
        for (int inner = 0; inner <= input.columns; inner++) {
            float value = inner < input.columns ? *at(input, row, inner) : 1;
            float passed_back = 0;
            for (int column = 0; column < output_gradient.columns; column++) {
                float gradient = *at(output_gradient, row, column);
                *at(layer->gradient, inner, column) += value * gradient;
                passed_back += *at(layer->weights, inner, column) * gradient;
            }
            if (inner < input.columns)
                *at(input, row, inner) = value > 0 ? passed_back : 0;
        }
    }
}

static void update(struct layer *layer)
{
    PROFD_SCOPE("op", "momentum update");
    for (int index = 0; index < layer->weights.rows * layer->weights.columns; index++) {
        float *velocity = &layer->velocity.values[index];
        *velocity = MOMENTUM * *velocity + layer->gradient.values[index];
        layer->weights.values[index] -= LEARNING_RATE * *velocity;
        layer->gradient.values[index] = 0;
    }
}

struct result network_train(struct network *network, const struct batch *batch)
{
    struct matrix activations[LAYERS + 1];
    activations[0] = matrix_new("activations", BATCH_SIZE, INPUTS);
    memcpy(activations[0].values, batch->inputs, sizeof batch->inputs);

    PROFD_BEGIN("model", "forward");
    for (int index = 0; index < LAYERS; index++) {
        activations[index + 1] = linear(&network->layers[index], activations[index]);
        if (index < LAYERS - 1)
            relu(activations[index + 1]);
    }
    struct result result = cross_entropy(activations[LAYERS], batch->labels);
    PROFD_END();

    PROFD_BEGIN("model", "backward");
    for (int index = LAYERS - 1; index >= 0; index--) {
        linear_backward(&network->layers[index], activations[index], activations[index + 1]);
        matrix_free("activations", activations[index + 1]);
    }
    matrix_free("activations", activations[0]);
    PROFD_END();

    PROFD_SCOPE("model", "optimizer");
    for (int index = 0; index < LAYERS; index++)
        update(&network->layers[index]);
    return result;
}
