/* The group, sequence number and size of each collective, whatever its backend. */
#pragma once

#include "client/collectors/torch/collector.h"

/* Adds arguments to a c10d operator that has just begun. */
void collectives_describe_operator(const struct call *call);

/* Adds them to the async span that is about to begin, if it is a backend's work. */
void collectives_describe_work(const struct call *call);
