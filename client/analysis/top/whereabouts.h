/* Where in its Python each process of a snapshot was last sampled. */
#pragma once

#include "client/analysis/top/snapshot.h"

/* Failures are left in the reader. */
void snapshot_add_whereabouts(struct snapshot *snapshot, struct reader *reader,
                              const struct selection *window);
