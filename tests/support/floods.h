/* Loads for a simulation that each fill a session with one kind of thing. */
#pragma once

#include "tests/support/simulation.h"

/* How many of it each makes in a tick. */
extern int flood_rate;

void flood_spans(void);
void flood_names(void);
void flood_threads(void);
void flood_counters(void);
void flood_steps(void);
void flood_errors(void);
void flood_long_spans(void);

/* This one is called before a tick, and not in it. */
void flood_processes(void);

void one_span(void);
