/* A data loader as frameworks have them: a forked worker makes batches, and a thread collects them
 * for the training loop. */
#pragma once

#include "dataset.h"

struct loader *loader_start(int batch_count);

/* The caller gives each batch back with loader_release. */
struct batch *loader_next(struct loader *loader);
void loader_release(struct batch *batch);

void loader_stop(struct loader *loader);
