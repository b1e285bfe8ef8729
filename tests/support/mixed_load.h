/* A load for tests/support/simulation.h, with every kind of event, across threads and ticks. */
#pragma once

void mixed_load(void);
