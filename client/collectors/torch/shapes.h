#pragma once

#include "client/collectors/torch/collector.h"

/* Gives the span that has just begun the arguments `shapes` and `dtype`. */
void shapes_describe(const struct call *call);
